/* Runs tasks on a model: joins and pads their rows, and cuts the outputs apart again. */
#ifndef INFERD_SCHEDULER_BATCH_H
#define INFERD_SCHEDULER_BATCH_H

#include "server/metrics/metrics.h"
#include "server/scheduler/batching.h"

/*
 * Runs short requests alone, and padded beside a longer one. Answers that differ are an
 * ERROR_INVALID. It fails too if the model refuses the made-up inputs.
 */
bool batching_confirm_padding(const struct batching *batching, const struct model *model,
                              enum precision precision, struct error *error);

/*
 * For a model that takes texts: sets `texts` to the best layout that gives made-up ones the answers
 * that they get alone. It fails only if memory is short.
 */
bool batching_find_text_rule(struct batching *batching, const struct model *model,
                             enum precision precision, struct arena *arena, struct error *error);

/* One thread's memory for runs, which grows to fit. Ready when zeroed, and must not move. */
struct runner {
    struct cache memory; /* first, so that either leads to the other */
    struct executor *executor;
    void *tensors, *staging; /* blobs */
    size_t staged_bytes;     /* by the last run */
};

bool runner_open_stream(struct runner *runner, const struct gpu *gpu, struct error *error);

/* A GPU searches for algorithms in the first run of a shape, and records the second. */
bool runner_rehearse(struct runner *runner, const struct model *model, const struct tensor *inputs,
                     struct run_options options, int run_count, struct error *error);
void runner_free(struct runner *runner);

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
