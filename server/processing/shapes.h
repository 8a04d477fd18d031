/* When one shape will do for another. */
#ifndef INFERD_PROCESSING_SHAPES_H
#define INFERD_PROCESSING_SHAPES_H

#include "engine/engine.h"

/* A free size, or an unknown rank, agrees with any. */
static inline bool shapes_may_be_same(const struct shape *a, const struct shape *b)
{
    for (int axis = 0; axis < a->rank && a->rank == b->rank; axis++)
        if (a->dims[axis] >= 0 && b->dims[axis] >= 0 && a->dims[axis] != b->dims[axis])
            return false;
    return a->rank == b->rank || a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN;
}

#endif
