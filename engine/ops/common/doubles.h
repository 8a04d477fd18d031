/* Reference code computes in double whatever the type: it reads rows, works, and writes rows. */
#ifndef INFERD_OPS_COMMON_DOUBLES_H
#define INFERD_OPS_COMMON_DOUBLES_H

#include "engine/graph/call.h"

/*
 * The `count` elements of a tensor that lie `stride` apart from `first` on. A value that an integer
 * type cannot hold is written as some other value.
 */
void doubles_read(const struct tensor *tensor, int64_t first, int64_t stride, int64_t count,
                  double *values);
void doubles_write(const struct tensor *tensor, int64_t first, int64_t stride, int64_t count,
                   const double *values);

/*
 * Writes sums of a Conv or MatMul to its output, after what is fused into it: the residual, which
 * is input 3, and then the activation.
 */
void doubles_finish(const struct call *call, int64_t first, int64_t stride, int64_t count,
                    double *sums);

/* Scratch, as from call_scratch: unset, and holding a whole input. */
double *doubles_scratch(const struct call *call, int64_t count);
double *doubles_of(const struct call *call, int input);

/* Scratch that holds an optional input of `count` elements, or `fallback` for each. */
double *doubles_or(const struct call *call, int input, int64_t count, double fallback);

/* The least and the greatest value of an integer type. */
void doubles_range(enum dtype dtype, double *low, double *high);

double doubles_dot(const double *a, const double *b, int64_t count);

#endif
