/*
 * Forest, the operator that every ensemble of trees becomes. It has one kind of split, and gives
 * [rows, targets]: the weights of the leaves that a row reaches, added in the order of the trees.
 */
#ifndef INFERD_OPS_ML_FOREST_H
#define INFERD_OPS_ML_FOREST_H

#include "engine/ops/builder.h"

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
    FOREST_TARGETS, /* [leaves, width]; a leaf that has fewer is padded with a target past the last
                     */
    FOREST_WEIGHTS, /* of the same shape */
};

enum combination { COMBINE_SUM, COMBINE_MIN, COMBINE_MAX };

/* ---- Building one ---------------------------------------------------------------------------- */

/* Numbered as in TreeEnsemble. */
enum test { TEST_LEQ, TEST_LT, TEST_GTE, TEST_GT, TEST_EQ, TEST_NEQ, TEST_MEMBER };

/* A split as a file has it. */
struct branch {
    enum test test;
    int32_t feature, if_true, if_false;
    bool missing_is_true;
    int32_t member_count;
    double threshold;
    const double *members;
};

struct leaf_weight {
    int32_t leaf, target;
    double weight;
};

/* Every link, feature, leaf and target is in range. */
struct ensemble {
    enum dtype dtype;
    enum combination combination;
    int32_t tree_count, branch_count, leaf_count, weight_count, target_count;
    int32_t *roots;
    struct branch *branches;
    struct leaf_weight *weights;
};

/* Fails the builder if a tree has a cycle. */
struct value *emit_forest(struct builder *builder, struct value *x,
                          const struct ensemble *ensemble);

/* Zeroed room for the lists of an ensemble, which lasts until unused constants are dropped. */
#define ensemble_new(builder, type, count) ((type *)ensemble_room(builder, count, sizeof(type)))
void *ensemble_room(struct builder *builder, int64_t count, size_t item_bytes);

#endif
