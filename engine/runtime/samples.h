/* Made-up inputs for the runs that a load makes, and the comparing of their results. */
#ifndef INFERD_RUNTIME_SAMPLES_H
#define INFERD_RUNTIME_SAMPLES_H

#include "engine/runtime/executor.h"

/* One set of inputs, and what they gave. */
struct sample {
    int64_t rows, free_size; /* of a free first axis, and of any other */
    uint32_t seed;
    struct tensor *inputs, *outputs;
    bool borrows_outputs; /* which then last only until the executor runs again */
};

/* All memory comes from the arena, which must be guarded. */
bool sample_make(struct sample *sample, const struct graph *graph, struct arena *arena,
                 struct error *error);
bool sample_run(struct sample *sample, const struct program *program, struct executor *executor,
                struct arena *arena, struct error *error);

/* Both, with the first free size that the program accepts. If all are refused as invalid, the error
 * is that of the first. */
bool sample_find(struct sample *sample, const struct program *program, struct executor *executor,
                 struct arena *arena, struct error *error);

/* The tensor_difference of two right answers, at most: kernels round and add in their own order. */
double tensor_tolerance(const struct tensor *tensor, enum precision precision);

#endif
