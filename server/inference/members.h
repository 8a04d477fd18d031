/*
 * One run of an ensemble. Each member is an inference of its own, so it shares batches with the
 * member's other callers. It starts as soon as its inputs are made, and reads them where they lie.
 * Its memory is freed once all who read its outputs have ended.
 */
#ifndef INFERD_INFERENCE_MEMBERS_H
#define INFERD_INFERENCE_MEMBERS_H

#include "server/inference/inference.h"
#include "server/repository/servable/ensemble.h"

/*
 * Opens the members that the wanted outputs need. The request keeps those versions, and is refused
 * now or never. It borrows `is_wanted`. NULL on failure.
 */
struct members *members_open(struct inference *whole, const struct ensemble *ensemble,
                             const struct tensor *inputs, const bool *is_wanted);

/* Returns at once. When no member is under way any more, the whole's task calls `callback`. */
void members_start(struct members *members, task_callback *callback);

/* Gives the outputs to the whole's arena, or returns NULL with its error set. */
const struct tensor *members_outputs(struct members *members);

/* Frees all else that the members hold. */
void members_close(struct members *members);

#endif
