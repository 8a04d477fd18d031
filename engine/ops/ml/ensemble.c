/* Checks an ensemble of trees, and rewrites its seven kinds of test as Forest's one. */
#include "engine/ops/ml/ensemble.h"

#include "engine/ops/common/expect.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void *ensemble_room(struct builder *builder, int64_t count, size_t item_bytes)
{
    const struct tensor *room =
        &graph_add_constant(builder->graph, DTYPE_U8, SHAPE(count, (int64_t)item_bytes))->tensor;
    return memset(room->data, 0, tensor_bytes(room));
}

/* How many branches lead to each. Links to leaves are counted at -1. */
static int32_t *count_parents(struct builder *builder, const struct ensemble *ensemble)
{
    int32_t *parents = ensemble_new(builder, int32_t, ensemble->branch_count + 1) + 1;
    for (int32_t i = 0; i < ensemble->branch_count; i++) {
        parents[max_i64(ensemble->branches[i].if_true, -1)]++;
        parents[max_i64(ensemble->branches[i].if_false, -1)]++;
    }
    return parents;
}

/* A branch is taken once all its parents are, so one on a cycle never is: then this is -1. */
static int32_t find_depth(struct builder *builder, const struct ensemble *ensemble)
{
    int32_t *waits = count_parents(builder, ensemble);
    int32_t *queue = ensemble_new(builder, int32_t, ensemble->branch_count), count = 0, depth = 0;
    for (int32_t i = 0; i < ensemble->branch_count; i++)
        if (waits[i] == 0)
            queue[count++] = i;
    for (int32_t next = 0; next < count; depth++) {
        for (int32_t end = count; next < end; next++) {
            const struct branch *branch = &ensemble->branches[queue[next]];
            if (!link_is_leaf(branch->if_true) && --waits[branch->if_true] == 0)
                queue[count++] = branch->if_true;
            if (!link_is_leaf(branch->if_false) && --waits[branch->if_false] == 0)
                queue[count++] = branch->if_false;
        }
    }
    return count == ensemble->branch_count ? depth : -1;
}

/* ---- Splits ---------------------------------------------------------------------------------- */

/* Each branch becomes the split of its own place. Any others that it needs come after all those. */
struct rewriting {
    const struct ensemble *ensemble;
    const struct tensor *splits, *thresholds;
    int32_t count;
    bool *is_absorbed;
    double *members;
};

/* The threshold for `x < number`. */
static double just_below(const struct rewriting *rewriting, double number)
{
    if (number == -INFINITY)
        return NAN;
    return rewriting->ensemble->dtype == DTYPE_F32 ? nextafterf((float)number, -INFINITY)
                                                   : nextafter(number, -INFINITY);
}

static int32_t set_split(const struct rewriting *rewriting, int32_t place, double threshold,
                         struct split split)
{
    ((struct split *)rewriting->splits->data)[place] = split;
    tensor_set(rewriting->thresholds, place, threshold);
    return place;
}

/* A search among sorted members, which starts at `place`, or at a new split if that is -1. */
static int32_t add_search(struct rewriting *rewriting, const struct branch *set, int32_t place,
                          const double *members, int32_t count)
{
    if (count == 0)
        return set->if_false;
    int32_t half = count / 2, own = place < 0 ? rewriting->count++ : place;
    int32_t upper = rewriting->count++;
    int32_t below = add_search(rewriting, set, -1, members, half);
    int32_t above = add_search(rewriting, set, -1, members + half + 1, count - half - 1);
    set_split(rewriting, upper, members[half],
              (struct split){set->feature, 0, {set->if_true, above}});
    return set_split(rewriting, own, just_below(rewriting, members[half]),
                     (struct split){set->feature, set->missing_is_true, {below, upper}});
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* LightGBM's exporter writes a set of categories as a chain of tests that share their true side. */
static bool continues(const struct ensemble *ensemble, const struct branch *branch)
{
    if (branch->test != TEST_EQ || link_is_leaf(branch->if_false))
        return false;
    const struct branch *next = &ensemble->branches[branch->if_false];
    return next->test == TEST_EQ && next->feature == branch->feature &&
           next->if_true == branch->if_true;
}

static bool *find_absorbed(struct builder *builder, const struct ensemble *ensemble)
{
    int32_t *parents = count_parents(builder, ensemble);
    for (int32_t i = 0; i < ensemble->tree_count; i++)
        parents[max_i64(ensemble->roots[i], -1)]++;
    bool *is_absorbed = ensemble_new(builder, bool, ensemble->branch_count);
    for (int32_t i = 0; i < ensemble->branch_count; i++) {
        const struct branch *branch = &ensemble->branches[i];
        if (continues(ensemble, branch) && parents[branch->if_false] == 1)
            is_absorbed[branch->if_false] = true;
    }
    return is_absorbed;
}

static void add_set(struct rewriting *rewriting, int32_t place)
{
    const struct branch *branch = &rewriting->ensemble->branches[place];
    struct branch set = *branch;
    double *members = rewriting->members;
    int32_t count = branch->member_count;
    if (count)
        memcpy(members, branch->members, count * sizeof *members);
    while (branch->test != TEST_MEMBER) {
        members[count] = branch->threshold;
        count += !isnan(branch->threshold);
        set.missing_is_true |= branch->missing_is_true;
        set.if_false = branch->if_false;
        if (link_is_leaf(set.if_false) || !rewriting->is_absorbed[set.if_false])
            break;
        branch = &rewriting->ensemble->branches[set.if_false];
    }
    if (set.test == TEST_NEQ) /* NaN differs from everything */
        set = (struct branch){.feature = set.feature, set.if_false, set.if_true};
    qsort(members, count, sizeof *members, compare_numbers);
    if (count > 0)
        add_search(rewriting, &set, place, members, count);
    else
        set_split(rewriting, place, NAN,
                  (struct split){set.feature, !set.missing_is_true, {set.if_true, set.if_false}});
}

static void add_comparison(const struct rewriting *rewriting, int32_t place)
{
    const struct branch *branch = &rewriting->ensemble->branches[place];
    enum test test = isnan(branch->threshold) ? TEST_LEQ : branch->test;
    int true_side = test == TEST_GT || test == TEST_GTE;
    struct split split = {branch->feature, branch->missing_is_true == true_side};
    split.links[true_side] = branch->if_true;
    split.links[!true_side] = branch->if_false;
    set_split(rewriting, place,
              test == TEST_LT || test == TEST_GTE ? just_below(rewriting, branch->threshold)
                                                  : branch->threshold,
              split);
}

/* Returns the number of features that a row needs. */
static int32_t emit_splits(struct builder *builder, const struct ensemble *ensemble,
                           struct value **inputs)
{
    int64_t members = 0;
    int32_t features = 0;
    for (int32_t i = 0; i < ensemble->branch_count; i++) {
        members += ensemble->branches[i].member_count + (ensemble->branches[i].test >= TEST_EQ);
        features = (int32_t)max_i64(features, ensemble->branches[i].feature + 1);
    }
    int64_t most = ensemble->branch_count + 2 * members;
    if (!expect_range(builder->error, "the number of splits", most, 0, INT32_MAX))
        return -1;
    inputs[FOREST_SPLITS] = graph_add_constant(builder->graph, DTYPE_I32, SHAPE(most, 4));
    inputs[FOREST_THRESHOLDS] = graph_add_constant(builder->graph, ensemble->dtype, SHAPE(most));
    struct tensor *splits = &inputs[FOREST_SPLITS]->tensor;
    struct tensor *thresholds = &inputs[FOREST_THRESHOLDS]->tensor;
    struct rewriting rewriting = {ensemble,
                                  splits,
                                  thresholds,
                                  ensemble->branch_count,
                                  find_absorbed(builder, ensemble),
                                  ensemble_new(builder, double, members)};
    for (int32_t i = 0; i < ensemble->branch_count; i++) {
        bool is_set = ensemble->branches[i].test >= TEST_EQ && !rewriting.is_absorbed[i];
        is_set ? add_set(&rewriting, i) : add_comparison(&rewriting, i);
    }
    splits->shape.dims[0] = thresholds->shape.dims[0] = rewriting.count;
    return features;
}

/* ---- Leaves ---------------------------------------------------------------------------------- */

/* A forest's leaf has a weight for each class, and most of them are 0. */
static bool has_effect(const struct ensemble *ensemble, const struct leaf_weight *weight)
{
    return ensemble->combination != COMBINE_SUM || weight->weight != 0;
}

static void emit_leaves(struct builder *builder, const struct ensemble *ensemble,
                        struct value **inputs)
{
    int32_t *counts = ensemble_new(builder, int32_t, ensemble->leaf_count);
    const struct leaf_weight *end = ensemble->weights + ensemble->weight_count;
    int64_t width = 1;
    for (const struct leaf_weight *weight = ensemble->weights; weight < end; weight++)
        width = max_i64(width, counts[weight->leaf] += has_effect(ensemble, weight));
    builder->failed |= !expect_range(builder->error, "the number of weights",
                                     ensemble->leaf_count * width, 0, INT32_MAX);
    if (builder->failed)
        return;
    const struct shape *shape = SHAPE(ensemble->leaf_count, width);
    inputs[FOREST_TARGETS] = graph_add_constant(builder->graph, DTYPE_I32, shape);
    inputs[FOREST_WEIGHTS] = graph_add_constant(builder->graph, ensemble->dtype, shape);
    int32_t *targets = inputs[FOREST_TARGETS]->tensor.data;
    const struct tensor *weights = &inputs[FOREST_WEIGHTS]->tensor;
    memset(weights->data, 0, tensor_bytes(weights));
    for (int64_t i = 0; i < shape_count(shape); i++)
        targets[i] = ensemble->target_count;
    for (const struct leaf_weight *weight = end; weight-- > ensemble->weights;) {
        if (!has_effect(ensemble, weight))
            continue;
        int64_t place = weight->leaf * width + --counts[weight->leaf];
        targets[place] = weight->target;
        tensor_set(weights, place, weight->weight);
    }
}

/* The furthest from 0, on the side of `sign`, that any target can come. */
static float find_bound(const struct ensemble *ensemble, const struct tensor *weights, double sign)
{
    double most = 0;
    for (int64_t leaf = 0, at = 0; leaf < weights->shape.dims[0]; leaf++) {
        double sum = 0;
        for (int64_t i = 0; i < weights->shape.dims[1]; i++)
            sum += fmax(sign * tensor_get(weights, at++), 0);
        most = fmax(most, sum);
    }
    return (float)(sign * most * ensemble->tree_count);
}

struct value *emit_forest(struct builder *builder, struct value *x, const struct ensemble *ensemble)
{
    static const char *const combinations[] = {"sum", "min", "max"};
    struct value *inputs[FOREST_WEIGHTS + 1] = {x};
    int32_t depth = find_depth(builder, ensemble);
    int32_t features = depth < 0 ? -1 : emit_splits(builder, ensemble, inputs);
    if (depth < 0)
        builder_fail(builder, "a tree has a cycle: some node is its own descendant");
    builder->failed |= features < 0;
    emit_leaves(builder, ensemble, inputs);
    if (builder->failed)
        return graph_add_value(builder->graph);
    inputs[FOREST_ROOTS] =
        graph_add_constant(builder->graph, DTYPE_I32, SHAPE(ensemble->tree_count));
    memcpy(inputs[FOREST_ROOTS]->tensor.data, ensemble->roots,
           ensemble->tree_count * sizeof *ensemble->roots);
    const struct tensor *weights = &inputs[FOREST_WEIGHTS]->tensor;
    return emit_node(builder, "Forest",
                     ATTRS(ATTR_STRING("combination", combinations[ensemble->combination]),
                           ATTR_INT("features", features),
                           ATTR_INT("targets", ensemble->target_count), ATTR_INT("depth", depth),
                           ATTR_FLOAT("low", find_bound(ensemble, weights, -1)),
                           ATTR_FLOAT("high", find_bound(ensemble, weights, 1))),
                     inputs, COUNT_OF(inputs), 1)[0];
}
