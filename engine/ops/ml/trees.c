/* Reads the tree ensembles of ai.onnx.ml: the two of its opsets 1 to 4, and the one of opset 5. */
#include "engine/ops/ml/ensemble.h"
#include "engine/ops/ml/ml.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Numbered as in TreeEnsemble. */
enum aggregate { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX };

/* Far more than any model has, and few enough that counts of them fit in 32 bits. */
enum { MAX_PLACE = 1 << 29 };

struct reader {
    struct builder *builder;
    const struct node *node;
    struct ensemble ensemble;
};

/* ---- Lists. Each is NULL, or empty, once the builder has failed ------------------------------ */

static bool has_list(const struct reader *reader, const char *name, int64_t length)
{
    struct builder *builder = reader->builder;
    builder->failed = builder->failed || !expect_list(builder, reader->node, name, length);
    return !builder->failed && length > 0;
}

static const int64_t *read_ints(const struct reader *reader, const char *name, int64_t length)
{
    return has_list(reader, name, length) ? attr_find(reader->node, name)->ints : NULL;
}

/* Each is from 0 to `end` - 1. */
static const int64_t *read_places(const struct reader *reader, const char *name, int64_t length,
                                  int64_t end)
{
    const int64_t *places = read_ints(reader, name, length);
    for (int64_t i = 0; places && i < length; i++)
        if (places[i] < 0 || places[i] >= end)
            builder_expect_range(reader->builder, name, places[i], 0, end - 1);
    return places;
}

/* From opset 3 on, a list of floats may be a tensor under another name. */
static const char *name_in_use(const struct reader *reader, const char *name)
{
    const char *other = arena_printf(reader->builder->graph->arena, "%s_as_tensor", name);
    return list_length(reader->node, other) > 0 ? other : name;
}

static struct tensor read_numbers(const struct reader *reader, const char *name, int64_t length)
{
    name = name_in_use(reader, name);
    if (!has_list(reader, name, length))
        return (struct tensor){DTYPE_F32, {1, {0}}};
    const struct attr *attr = attr_find(reader->node, name);
    return attr->kind == ATTR_KIND_TENSOR
               ? *attr->tensor
               : (struct tensor){DTYPE_F32, {1, {length}}, (void *)attr->floats};
}

static const int64_t *read_missing(const struct reader *reader, int64_t length)
{
    const char *name = "nodes_missing_value_tracks_true";
    return list_length(reader->node, name) ? read_ints(reader, name, length) : NULL;
}

/* ---- What all three share -------------------------------------------------------------------- */

static struct reader start_reading(struct builder *builder, const struct node *node,
                                   int64_t targets)
{
    builder_expect_range(builder, "the number of targets", targets, 1, MAX_PLACE);
    bool has_doubles = node->inputs[0]->tensor.dtype == DTYPE_F64;
    for (int i = 0; i < node->attr_count; i++) {
        const struct attr *attr = &node->attrs[i];
        builder_expect_range(builder, "a list's length", list_length(node, attr->name), 0,
                             MAX_PLACE);
        has_doubles |= attr->kind == ATTR_KIND_TENSOR && attr->tensor->dtype == DTYPE_F64 &&
                       !strstr(attr->name, "hitrates");
    }
    return (struct reader){
        builder, node, {has_doubles ? DTYPE_F64 : DTYPE_F32, .target_count = (int32_t)targets}};
}

/* The trees' scores, and then any base values. */
static struct value *emit_scores(struct reader *reader, enum aggregate aggregate)
{
    struct builder *builder = reader->builder;
    struct ensemble *ensemble = &reader->ensemble;
    ensemble->combination = aggregate == AGGREGATE_MIN   ? COMBINE_MIN
                            : aggregate == AGGREGATE_MAX ? COMBINE_MAX
                                                         : COMBINE_SUM;
    struct value *y =
        emit_forest(builder, emit_features(builder, reader->node, ensemble->dtype), ensemble);
    if (aggregate == AGGREGATE_AVERAGE)
        y = emit(builder, "Div", y, emit_scalar(builder, ensemble->dtype, ensemble->tree_count));
    const char *name = name_in_use(reader, "base_values");
    int count = list_length(reader->node, name);
    if (count == 0)
        return y;
    struct value *bases =
        emit_cast(builder, emit_attr_list(builder, reader->node, name), ensemble->dtype);
    /* A classifier may have one for its first class alone, or two for its only score. */
    if (count <= 2 && node_is(reader->node, ML "TreeEnsembleClassifier"))
        bases = emit(builder, "Pad", bases,
                     emit_ints(builder, INTS(0, ensemble->target_count - count)));
    else
        has_list(reader, name, ensemble->target_count);
    return emit(builder, "Add", y, bases);
}

/* ---- Opsets 1 to 4, in which leaves are nodes too, and all go by a tree's id and their own --- */

struct node_id {
    int64_t tree, node;
    int32_t link, place; /* the second is in the lists of the file */
};

struct directory {
    struct node_id *ids; /* sorted */
    int32_t count;
};

static int compare_ids(const void *left, const void *right)
{
    const struct node_id *a = left, *b = right;
    if (a->tree != b->tree)
        return a->tree < b->tree ? -1 : 1;
    return (a->node > b->node) - (a->node < b->node);
}

static bool find_link(const struct reader *reader, struct directory directory, int64_t tree,
                      int64_t node, int32_t *link)
{
    const struct node_id *found = bsearch(&(struct node_id){tree, node}, directory.ids,
                                          directory.count, sizeof *found, compare_ids);
    *link = found ? found->link : 0;
    return found || builder_fail(reader->builder,
                                 "a child or a weight is out of range: tree %" PRId64
                                 " has no node %" PRId64,
                                 tree, node);
}

/* Gives each node its link, and each branch its test. */
static bool read_modes(struct reader *reader, struct directory directory)
{
    static const char *const modes[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    struct ensemble *ensemble = &reader->ensemble;
    const char *const *names = attr_find(reader->node, "nodes_modes")->strings;
    ensemble->branches = ensemble_new(reader->builder, struct branch, directory.count);
    for (int32_t i = 0; i < directory.count; i++) {
        int mode = 0;
        while (mode < COUNT_OF(modes) && strcmp(names[i], modes[mode]) != 0)
            mode++;
        if (mode == COUNT_OF(modes))
            return builder_fail(reader->builder, "'%.40s' is no mode of a node", names[i]);
        bool is_leaf = mode > TEST_NEQ;
        directory.ids[i].link = is_leaf ? ~ensemble->leaf_count++ : ensemble->branch_count++;
        if (!is_leaf)
            ensemble->branches[directory.ids[i].link].test = mode;
    }
    return true;
}

/* A tree's root is the first of its nodes in the file, and the trees are in their roots' order. */
static bool find_roots(struct reader *reader, struct directory directory)
{
    struct ensemble *ensemble = &reader->ensemble;
    const struct node_id **roots =
        ensemble_new(reader->builder, const struct node_id *, directory.count);
    const struct node_id *first = directory.ids, *end = directory.ids + directory.count;
    for (const struct node_id *id = first + 1; id <= end; id++) {
        if (id < end && compare_ids(id, id - 1) == 0)
            return builder_fail(reader->builder, "tree %" PRId64 " has two nodes %" PRId64,
                                id->tree, id->node);
        if (id == end || id->tree != first->tree) {
            roots[first->place] = first;
            ensemble->tree_count++;
            first = id;
        } else if (id->place < first->place) {
            first = id;
        }
    }
    int32_t *link = ensemble->roots = ensemble_new(reader->builder, int32_t, ensemble->tree_count);
    for (int32_t i = 0; i < directory.count; i++)
        if (roots[i])
            *link++ = roots[i]->link;
    return true;
}

static bool read_nodes(struct reader *reader, struct directory *directory)
{
    int32_t count = list_length(reader->node, "nodes_modes");
    builder_expect_range(reader->builder, "the number of nodes", count, 1, MAX_PLACE);
    const int64_t *trees = read_ints(reader, "nodes_treeids", count);
    const int64_t *nodes = read_ints(reader, "nodes_nodeids", count);
    const int64_t *features = read_ints(reader, "nodes_featureids", count);
    const int64_t *trues = read_ints(reader, "nodes_truenodeids", count);
    const int64_t *falses = read_ints(reader, "nodes_falsenodeids", count);
    const int64_t *missing = read_missing(reader, count);
    struct tensor thresholds = read_numbers(reader, "nodes_values", count);
    if (reader->builder->failed)
        return false;
    *directory = (struct directory){ensemble_new(reader->builder, struct node_id, count), count};
    for (int32_t i = 0; i < count; i++)
        directory->ids[i] = (struct node_id){trees[i], nodes[i], .place = i};
    if (!read_modes(reader, *directory))
        return false;
    qsort(directory->ids, count, sizeof *directory->ids, compare_ids);
    for (const struct node_id *id = directory->ids; id < directory->ids + count; id++) {
        if (link_is_leaf(id->link))
            continue;
        struct branch *branch = &reader->ensemble.branches[id->link];
        int32_t i = id->place;
        if (!expect_range(reader->builder->error, "nodes_featureids", features[i], 0, MAX_PLACE) ||
            !find_link(reader, *directory, id->tree, trues[i], &branch->if_true) ||
            !find_link(reader, *directory, id->tree, falses[i], &branch->if_false))
            return false;
        branch->feature = (int32_t)features[i];
        branch->threshold = tensor_get(&thresholds, i);
        branch->missing_is_true = missing && missing[i];
    }
    return find_roots(reader, *directory);
}

/* `kind` starts the names of the leaves' lists. Old exporters weigh branches too, to no effect. */
static bool read_trees(struct reader *reader, const char *kind)
{
    struct arena *arena = reader->builder->graph->arena;
    struct ensemble *ensemble = &reader->ensemble;
    const char *ids = arena_printf(arena, "%s_ids", kind);
    int32_t count = list_length(reader->node, ids);
    const int64_t *targets = read_places(reader, ids, count, ensemble->target_count);
    const int64_t *trees = read_ints(reader, arena_printf(arena, "%s_treeids", kind), count);
    const int64_t *nodes = read_ints(reader, arena_printf(arena, "%s_nodeids", kind), count);
    struct tensor weights = read_numbers(reader, arena_printf(arena, "%s_weights", kind), count);
    struct directory directory;
    if (!read_nodes(reader, &directory))
        return false;
    ensemble->weights = ensemble_new(reader->builder, struct leaf_weight, count);
    for (int32_t i = 0, link; i < count; i++) {
        if (!find_link(reader, directory, trees[i], nodes[i], &link))
            return false;
        if (link_is_leaf(link))
            ensemble->weights[ensemble->weight_count++] =
                (struct leaf_weight){~link, (int32_t)targets[i], tensor_get(&weights, i)};
    }
    return true;
}

static bool import_regressor(struct builder *builder, struct node *node, struct value **results)
{
    static const enum aggregate aggregates[] = {AGGREGATE_SUM, AGGREGATE_AVERAGE, AGGREGATE_MIN,
                                                AGGREGATE_MAX};
    int64_t targets = attr_int(node, "n_targets");
    struct reader reader = start_reading(builder, node, targets);
    if (!read_trees(&reader, "target"))
        return false;
    struct value *scores =
        emit_scores(&reader, aggregates[attr_choice(node, "aggregate_function")]);
    results[0] =
        emit_transformed(builder, node, emit_cast(builder, scores, DTYPE_F32), targets == 1);
    return true;
}

/*
 * For two classes, exporters weigh only the first, and mean the second. If no weight is negative,
 * the score is that class's share of the votes, and otherwise its margin.
 */
static void classify_by_one_score(struct reader *reader, struct value *classes,
                                  struct value **results)
{
    struct builder *builder = reader->builder;
    enum transform transform = transform_of(reader->node);
    bool is_share = transform != TRANSFORM_LOGISTIC && tensor_count(&classes->tensor) == 2;
    for (int32_t i = 0; i < reader->ensemble.weight_count; i++)
        is_share &= reader->ensemble.weights[i].weight >= 0;
    reader->ensemble.target_count = 1;
    struct value *score = emit_scores(reader, AGGREGATE_SUM);
    results[0] = emit_class_by_bar(builder, classes, score, is_share ? 0.5 : 0);
    results[1] =
        emit_transformed(builder, reader->node, emit_cast(builder, score, DTYPE_F32), true);
    if (tensor_count(&classes->tensor) == 1)
        return;
    results[1] = emit_both_classes(builder, results[1], is_share && transform != TRANSFORM_PROBIT);
    if (transform == TRANSFORM_LOGISTIC)
        results[1] = emit(builder, "Sigmoid", results[1]);
}

static bool import_classifier(struct builder *builder, struct node *node, struct value **results)
{
    struct value *classes = emit_classes(builder, node);
    if (!classes)
        return false;
    int64_t count = tensor_count(&classes->tensor);
    struct reader reader = start_reading(builder, node, count);
    if (!read_trees(&reader, "class"))
        return false;
    bool has_one_score = count <= 2;
    for (int32_t i = 0; i < reader.ensemble.weight_count; i++)
        has_one_score &= reader.ensemble.weights[i].target == 0;
    if (has_one_score) {
        classify_by_one_score(&reader, classes, results);
        return true;
    }
    struct value *scores = emit_scores(&reader, AGGREGATE_SUM);
    results[0] = emit_best_class(builder, classes, scores);
    results[1] = emit_transformed(builder, node, emit_cast(builder, scores, DTYPE_F32), count == 1);
    return true;
}

/* ---- Opset 5, in which branches and leaves go by their places -------------------------------- */

static void read_leaves(struct reader *reader)
{
    struct ensemble *ensemble = &reader->ensemble;
    int32_t count = list_length(reader->node, "leaf_targetids");
    const int64_t *targets = read_places(reader, "leaf_targetids", count, ensemble->target_count);
    struct tensor weights = read_numbers(reader, "leaf_weights", count);
    if (reader->builder->failed)
        return;
    ensemble->leaf_count = ensemble->weight_count = count;
    ensemble->weights = ensemble_new(reader->builder, struct leaf_weight, count);
    for (int32_t i = 0; i < count; i++)
        ensemble->weights[i] =
            (struct leaf_weight){i, (int32_t)targets[i], tensor_get(&weights, i)};
}

static int32_t make_link(const struct reader *reader, int64_t place, bool is_leaf)
{
    int32_t count = is_leaf ? reader->ensemble.leaf_count : reader->ensemble.branch_count;
    builder_expect_range(reader->builder, is_leaf ? "a leaf" : "a child", place, 0, count - 1);
    return is_leaf ? ~(int32_t)place : (int32_t)place;
}

/* The sets come in the order of their branches, and each ends with NaN. */
static bool read_members(const struct reader *reader)
{
    int32_t count = list_length(reader->node, "membership_values"), at = 0;
    struct tensor values = read_numbers(reader, "membership_values", count);
    double *members = ensemble_new(reader->builder, double, count);
    for (int32_t i = 0; i < reader->ensemble.branch_count; i++) {
        struct branch *branch = &reader->ensemble.branches[i];
        if (branch->test != TEST_MEMBER)
            continue;
        if (at >= count)
            return builder_fail(reader->builder, "'membership_values' has no set for node %d", i);
        branch->members = members + at;
        for (; at < count && !isnan(members[at] = tensor_get(&values, at)); at++)
            branch->member_count++;
        at++;
    }
    return true;
}

static bool read_branches(struct reader *reader)
{
    struct builder *builder = reader->builder;
    int32_t count = reader->ensemble.branch_count = list_length(reader->node, "nodes_modes");
    const int64_t *features = read_places(reader, "nodes_featureids", count, MAX_PLACE);
    const int64_t *trues = read_ints(reader, "nodes_truenodeids", count);
    const int64_t *true_leaves = read_ints(reader, "nodes_trueleafs", count);
    const int64_t *falses = read_ints(reader, "nodes_falsenodeids", count);
    const int64_t *false_leaves = read_ints(reader, "nodes_falseleafs", count);
    const int64_t *missing = read_missing(reader, count);
    struct tensor thresholds = read_numbers(reader, "nodes_splits", count);
    struct tensor modes = read_numbers(reader, "nodes_modes", count);
    if (builder->failed)
        return false;
    reader->ensemble.branches = ensemble_new(builder, struct branch, count);
    for (int32_t i = 0; i < count; i++) {
        int64_t mode = tensor_get_int(&modes, i);
        builder_expect_range(builder, "nodes_modes", mode, TEST_LEQ, TEST_MEMBER);
        reader->ensemble.branches[i] = (struct branch){
            (enum test)mode,
            (int32_t)features[i],
            make_link(reader, trues[i], true_leaves[i]),
            make_link(reader, falses[i], false_leaves[i]),
            missing && missing[i],
            .threshold = tensor_get(&thresholds, i),
        };
    }
    return !builder->failed && read_members(reader);
}

static bool import_ensemble(struct builder *builder, struct node *node, struct value **results)
{
    int64_t targets = attr_int(node, "n_targets"), aggregate = attr_int(node, "aggregate_function");
    struct reader reader = start_reading(builder, node, targets);
    struct ensemble *ensemble = &reader.ensemble;
    builder_expect_range(builder, "aggregate_function", aggregate, 0, AGGREGATE_MAX);
    builder_expect_range(builder, "post_transform", attr_int(node, "post_transform"), 0,
                         TRANSFORM_PROBIT);
    ensemble->tree_count = list_length(node, "tree_roots");
    const int64_t *roots =
        read_places(&reader, "tree_roots", ensemble->tree_count, list_length(node, "nodes_modes"));
    read_leaves(&reader);
    if (!read_branches(&reader))
        return false;
    ensemble->roots = ensemble_new(builder, int32_t, ensemble->tree_count);
    for (int32_t i = 0; i < ensemble->tree_count; i++)
        ensemble->roots[i] = (int32_t)roots[i];
    struct value *scores = emit_scores(&reader, (enum aggregate)aggregate);
    results[0] =
        emit_cast_like(builder, emit_transformed(builder, node, scores, false), node->inputs[0]);
    return true;
}

/* The hit rates are only hints. */
#define NODES                                                                            \
    POST_TRANSFORM                                                                       \
    "base_values:F base_values_as_tensor:t nodes_falsenodeids:I nodes_featureids:I "     \
    "nodes_hitrates:F nodes_hitrates_as_tensor:t nodes_missing_value_tracks_true:I "     \
    "nodes_modes:S! nodes_nodeids:I nodes_treeids:I nodes_truenodeids:I nodes_values:F " \
    "nodes_values_as_tensor:t "

const struct op trees_ops[] = {
    {ML "TreeEnsembleRegressor", "T -> f", .types = {DTYPES_FEATURE},
     .attributes = NODES "aggregate_function:s=SUM|AVERAGE|MIN|MAX n_targets:i! target_ids:I "
                         "target_nodeids:I target_treeids:I target_weights:F "
                         "target_weights_as_tensor:t",
     .import = import_regressor},
    {ML "TreeEnsembleClassifier", "T -> t f", .types = {DTYPES_FEATURE},
     .attributes = NODES "class_ids:I class_nodeids:I class_treeids:I class_weights:F "
                         "class_weights_as_tensor:t classlabels_int64s:I classlabels_strings:S",
     .import = import_classifier},
    {ML "TreeEnsemble", "T -> T", .types = {DTYPES(F16) | DTYPES(F32) | DTYPES(F64)},
     .attributes = "aggregate_function:i=1 post_transform:i=0 n_targets:i! tree_roots:I! "
                   "leaf_targetids:I! leaf_weights:t! membership_values:t nodes_falseleafs:I! "
                   "nodes_falsenodeids:I! nodes_featureids:I! nodes_hitrates:t "
                   "nodes_missing_value_tracks_true:I nodes_modes:t! nodes_splits:t! "
                   "nodes_trueleafs:I! nodes_truenodeids:I!",
     .import = import_ensemble},
    {0},
};
