/* Where the time of a model's runs goes, step by step. It assumes that nothing else is running. */
#ifndef INFERD_INFERENCE_PROFILE_H
#define INFERD_INFERENCE_PROFILE_H

#include "server/scheduler/scheduler.h"

struct profile;

/* NULL when memory is short. Only a profile that `is_traced` has events for profile_trace(). */
struct profile *profile_create(const struct scheduler *scheduler, bool is_traced);
void profile_free(struct profile *profile); /* accepts NULL */

/* One thread at a time: call profile_step() from a task's on_step, and end each run. */
void profile_step(struct profile *profile, const struct step_profile *step);
void profile_end_run(struct profile *profile, const struct task *task);

/*
 * The reports give the mean of the runs, less the time that went into measuring them, and the
 * device and core of a step's last run. They need the model to be loaded still.
 */
void profile_write_table(struct profile *profile, struct text *text);
json_t *profile_json(struct profile *profile); /* NULL when memory is short */

/* The first few runs as a Chrome trace, with a track for each worker. */
json_t *profile_trace(const struct profile *profile);

#endif
