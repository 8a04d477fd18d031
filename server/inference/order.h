/* Which steps a request needs, and in what order. */
#ifndef INFERD_INFERENCE_ORDER_H
#define INFERD_INFERENCE_ORDER_H

#include "server/processing/pipeline.h"

/*
 * Lists the steps that lead from the values that are given to those that are wanted, each after
 * those that it needs, and returns how many there are. `steps` has room for twice the pipeline's,
 * and is zeroed. If an input is missing, or a fact of the whole pipeline is given that none of
 * them reads, it returns -1 with the error set.
 */
int order_steps(const struct pipeline *pipeline, const struct tensor *values, const bool *is_wanted,
                int *steps, struct error *error);

/* Whether any of these steps has the value as an input. */
bool steps_read(const struct pipeline *pipeline, const int *steps, int count, int value);

#endif
