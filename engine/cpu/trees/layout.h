/*
 * How the kernel for Forest keeps its trees. A feature becomes a key: an integer in the order of
 * the floats, with NaN at one end. So a split is one comparison, and a feature has a column of keys
 * for each side that its missing values take.
 */
#ifndef INFERD_CPU_TREES_LAYOUT_H
#define INFERD_CPU_TREES_LAYOUT_H

#include "engine/cpu/kernels.h"

#include <string.h>

struct column {
    int32_t feature, missing_key;
};

/* A link to a leaf is ~ the place of its first weight. */
struct keyed_split {
    int32_t column, threshold, links[2];
};

struct weight {
    int32_t target;
    float value;
};

struct tree {
    int32_t root;
    int32_t target; /* if its crown adds weights */
    struct crown crown;
};

struct layout {
    const struct routines *routines;
    int64_t tree_count, column_count, leaf_width;
    const struct tree *trees;
    const struct column *columns; /* in the order of their features */
    const struct keyed_split *splits;
    const struct weight *weights;
    double row_cost; /* as parallel_for counts */
    bool is_all_crowns;
};

static inline int32_t key_of(float x, int32_t missing_key)
{
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t magnitude = bits & INT32_MAX, sign = bits >> 31;
    return magnitude > INFINITY_BITS ? missing_key : (magnitude ^ sign) - sign;
}

/* The kernel's `prepare`, whose state is a `struct layout`. */
bool layout_prepare(struct preparation *preparation);

#endif
