/* A profile as a table, as JSON and as a trace. */
#ifndef INFERD_PROTOCOL_CODEC_PROFILE_REPORT_H
#define INFERD_PROTOCOL_CODEC_PROFILE_REPORT_H

#include "server/inference/profile.h"

#include <jansson.h>

/*
 * The reports give the mean of the runs, less the time that went into measuring them, and the
 * device and core of a step's last run. They need the model to be loaded still.
 */
void profile_write_table(struct profile *profile, struct text *text);
json_t *profile_json(struct profile *profile); /* NULL when memory is short */

/* The first few runs as a Chrome trace, with a track for each worker. */
json_t *profile_trace(const struct profile *profile);

#endif
