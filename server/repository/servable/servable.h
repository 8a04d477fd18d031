/* A servable is one loaded version of a model. It never changes, and any thread may use it. */
#ifndef INFERD_REPOSITORY_SERVABLE_H
#define INFERD_REPOSITORY_SERVABLE_H

#include "server/repository/servable/signature.h"

enum { VERSION_LATEST = -1 };

struct servable {
    const char *name;
    int64_t version;
    const char *precision; /* as in the config: "fp32" */
    int label_count;
    int64_t held_bytes; /* of the budget, once it was loaded */
    struct series *series;

    /* Its config.pbtxt, or NULL: only what fits the model, and with the ports by name. */
    json_t *triton_config;

    struct names signature_names;
    const struct signature *signatures; /* one for each of those; the first is the default */
};

/* Takes one more reference. */
struct servable *servable_retain(struct servable *servable);

/* The last release frees the model, so end a task first. Accepts NULL. */
void servable_release(struct servable *servable);

#endif
