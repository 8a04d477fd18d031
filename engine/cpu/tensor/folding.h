/* A tensor seen as [outer, length, inner], for kernels that work along lines of that length. */
#ifndef INFERD_CPU_TENSOR_FOLDING_H
#define INFERD_CPU_TENSOR_FOLDING_H

#include "engine/base/pool.h"
#include "engine/base/tensor.h"

struct folding {
    int64_t outer, length, inner;
};

/* The lines run through the axes from `from` to `to` - 1. */
struct folding folding_of(const struct shape *shape, int from, int to);

/* Where `inner` is 1, rows that follow each other. Otherwise, adjacent columns of one matrix. */
struct lines {
    int64_t first, count; /* numbered as the elements of [outer, inner] are */
    int64_t offset;       /* of the first one's first element */
    int lane;
};

typedef void lines_task(const void *context, const struct lines *lines);

/* Shares all the lines among cores, as parallel_arithmetic does. The cost is that of an element. */
void folding_for(const struct team *team, const struct folding *folding, double cost,
                 lines_task *task, const void *context);

#endif
