/*
 * Forest, the operator that every ensemble of trees becomes. It has one kind of split, and gives
 * [rows, targets]: the weights of the leaves that a row reaches, added in the order of the trees.
 */
#ifndef INFERD_OPS_ML_FOREST_H
#define INFERD_OPS_ML_FOREST_H

#include "engine/graph/op.h"

/* A link leads to a split, by its place, or if it is negative to the leaf at ~link. */
static inline bool link_is_leaf(int32_t link)
{
    return link < 0;
}

/* A row goes left if its feature is at most the threshold, which none is if that is NaN. */
struct split {
    int32_t feature;
    int32_t missing_side; /* the link that NaN takes */
    int32_t links[2];     /* left and right; they form no cycle, but may meet */
};

/* All but the first are constants. X, the thresholds and the weights are all FP32, or all FP64. */
enum {
    FOREST_X,
    FOREST_SPLITS,
    FOREST_THRESHOLDS,
    FOREST_ROOTS,   /* a link for each tree */
    FOREST_TARGETS, /* [leaves, width], padded with a target past the last */
    FOREST_WEIGHTS, /* of the same shape */
};

enum combination { COMBINE_SUM, COMBINE_MIN, COMBINE_MAX };

#endif
