/* Runs tasks on a model: joins and pads their rows, and cuts the outputs apart again. */
#ifndef INFERD_SCHEDULER_BATCH_H
#define INFERD_SCHEDULER_BATCH_H

#include "server/metrics/metrics.h"
#include "server/scheduler/batching.h"
#include "server/scheduler/runner.h"

struct batch {
    const struct batching *batching;
    const struct model *model;
    struct series *series; /* may be NULL */
    struct team team;
    struct task **tasks; /* if more than one, they can be merged */
    int count;

    /* As in run_options. */
    void (*run_on)(void *devices, int device, void (*job)(void *argument, const struct team *team),
                   void *argument);
    void *devices;

    bool is_on_gpu; /* so its shape is rounded up to a bucket */
};

/*
 * Gives each task its outputs, except that a task being split only moves on by one run. If it
 * fails, they all get its error, and may be run again once that is cleared. A task of several that
 * has no room for its outputs fails alone, and the result is then true.
 */
bool batch_run(const struct batch *batch, struct runner *runner);

#endif
