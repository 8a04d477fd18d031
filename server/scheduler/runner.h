/* One thread's memory for runs, which grows to fit, and is a cache between them. */
#ifndef INFERD_SCHEDULER_RUNNER_H
#define INFERD_SCHEDULER_RUNNER_H

#include "engine/engine.h"

/* Ready when zeroed, and must not move. */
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

/* A run lies between these two, as do the calls below. */
void runner_enter(struct runner *runner);
void runner_leave(struct runner *runner);

bool runner_has_executor(struct runner *runner, struct error *error); /* makes it the first time */

/* Makes one of its blobs at least so large. The contents are not kept. */
bool runner_reserve(void **blob, size_t size_bytes, struct error *error);

/* Gives back what earlier runs have left. */
void runner_shed(struct runner *runner, bool keeps_outputs);

#endif
