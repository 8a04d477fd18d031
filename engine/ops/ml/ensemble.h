/* An ensemble of trees as a file has it, and how it becomes a Forest. */
#ifndef INFERD_OPS_ML_ENSEMBLE_H
#define INFERD_OPS_ML_ENSEMBLE_H

#include "engine/ops/builder.h"
#include "engine/ops/ml/forest.h"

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
