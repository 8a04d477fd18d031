/* The variables of huggingface_hub, with its defaults. */
#ifndef INFERD_HUB_ENVIRONMENT_H
#define INFERD_HUB_ENVIRONMENT_H

#include "engine/engine.h"

struct hub_environment {
    const char *endpoint, *cache;
    const char *token_path;   /* NULL if there is no home */
    const char *certificates; /* NULL for the system's */
    long timeout_s;           /* of a silence */
    bool is_offline, hides_progress;
};

/* Both take a guarded arena. */
bool hub_environment_read(struct hub_environment *environment, struct arena *arena,
                          struct error *error);

/* The header's line, or NULL if there is no token. */
bool hub_read_authorization(const struct hub_environment *environment, struct arena *arena,
                            const char **line, struct error *error);

#endif
