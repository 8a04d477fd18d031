/* One way to call a model: a pipeline, and the graph that it is built around. It never changes. */
#ifndef INFERD_REPOSITORY_SERVABLE_SIGNATURE_H
#define INFERD_REPOSITORY_SERVABLE_SIGNATURE_H

#include "server/processing/pipeline.h"
#include "server/scheduler/scheduler.h"

struct signature {
    const char *name;
    struct pipeline pipeline;
    struct queue *queue; /* that its requests are admitted to */
    const struct batching *batching;

    uint64_t devices;          /* a bit for each that it runs on */
    const struct model *model; /* the copy that stands for all: a GPU's, if there is one */
    int model_device;

    const struct signature_info *declared; /* what a SavedModel says of it; else NULL */

    /* Why it is not served, or NULL, as for any default. Then it has no pipeline or queue. */
    const char *refusal;

    const struct ensemble *ensemble; /* if set, it has this in place of a model and devices */
};

/* 0 if its requests are never merged. */
static inline int signature_max_batch_size(const struct signature *signature)
{
    return signature->batching->rule == ROWS_MERGED ? signature->batching->max_size : 0;
}

#endif
