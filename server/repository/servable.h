/* A servable is one loaded version of a model. It never changes, and any thread may use it. */
#ifndef INFERD_REPOSITORY_SERVABLE_H
#define INFERD_REPOSITORY_SERVABLE_H

#include "server/processing/image/image.h"
#include "server/repository/classify.h"
#include "server/scheduler/scheduler.h"

struct servable {
    const char *name;
    int64_t version;
    uint64_t devices;              /* a bit for each that it runs on */
    struct model *const *replicas; /* by device */
    const struct model *model;     /* the one that stands for all: a GPU's, if there is one */
    int model_device;
    const struct model_info *info;
    const char *precision; /* as in the config: "fp32" */

    const struct image_config *image; /* never NULL; zeroed if there is no `image` block */
    struct classify_config classify;
    struct string_list labels; /* valid UTF-8; there may be none, or fewer than the classes */

    int max_batch_size;   /* 0 if requests are never merged */
    bool runs_row_by_row; /* the model has a fixed batch of 1, but a request may have many rows */

    const struct batching *batching;
    struct queue *queue;
    struct series *series;
};

/* Takes one more reference. */
struct servable *servable_retain(struct servable *servable);

/* The last release frees the model, so end a task first. Accepts NULL. */
void servable_release(struct servable *servable);

#endif
