/*
 * Follows the axis that a TopK has sorted, or the lone choice of an ArgMax, until something sums
 * over it. So what only picks experts, tokens or neighbours leaves no mark on the scores.
 */
#include "engine/graph/ranked.h"

#include "engine/graph/op.h"

#include <string.h>

/* A value's mark is one of these, or else its sorted axis, counted back from -1. */
enum { UNRANKED = 0, CHOICE = 1 };

static bool is_one_for_each_row(const struct value *value)
{
    const struct shape *shape = &value->tensor.shape;
    return shape->rank != RANK_UNKNOWN && dim_product(shape, shape->rank > 0, shape->rank) == 1;
}

static bool is_searched(const struct value *value)
{
    for (int i = 0; i < value->user_count; i++)
        if (node_is_any(value->uses[i].node, "ArgMax", "ArgMin", "TopK"))
            return true;
    return false;
}

/* Whether `best` has one of each row of a softmax, or of scores whose best place is sought. */
static bool is_best_score(const struct value *best, const struct value *scores)
{
    if (!scores || value_rank(scores) > 2 || !is_one_for_each_row(best))
        return false;
    const struct node *maker = scores->producer;
    int64_t rows = value_rank(best) > 0 ? best->tensor.shape.dims[0] : 1;
    return (rows == 1 || rows == scores->tensor.shape.dims[0]) &&
           (is_searched(scores) || node_is(maker, "Softmax") ||
            (node_is_any(maker, "Sigmoid", "LogSoftmax") && is_searched(maker->inputs[0])));
}

/* A class may be looked up in a list of names or numbers. A row of a table is no choice. */
static bool looks_up_choice(const struct node *node, const struct value *result)
{
    if (dtype_in(result->tensor.dtype, DTYPES_FLOAT))
        return is_best_score(result, node->inputs[0]);
    return value_rank(result) <= value_rank(node->inputs[1]) || is_one_for_each_row(result);
}

static bool keeps_choice(const struct node *node, int input, const struct value *result)
{
    if (input == 1 && node_is_any(node, "Gather", "GatherElements", "GatherND"))
        return looks_up_choice(node, result);
    if (node_is(node, "Resize"))
        return input == 0 && strcmp(attr_string(node, "mode"), "nearest") == 0;
    if (!(node->op->flags & OP_ELEMENTWISE))
        return input == 0 && (node->op->moved_inputs & INPUT(0)
                                  ? !node_is(node, "Concat")
                                  : node_is_any(node, "QuantizeLinear", "DequantizeLinear"));
    for (int i = 0; i < node->input_count; i++)
        if (i != input && node->inputs[i] && !value_as_scalar(node->inputs[i], &(double){0}))
            return false;
    return result->tensor.dtype != DTYPE_BOOL; /* a test of it is a yes or a no */
}

/* The last axis of a view that ends or starts where the sorted one does. */
static int axis_in_view(const struct shape *from, int axis, const struct shape *to)
{
    int64_t before = dim_product(from, 0, from->rank + axis);
    int64_t after = dim_product(from, from->rank + axis + 1, from->rank);
    for (int i = to->rank - 1; i >= 0; i--)
        if (to->dims[i] != 1 &&
            (dim_product(to, i + 1, to->rank) == after || dim_same(dim_product(to, 0, i), before)))
            return i - to->rank;
    return UNRANKED;
}

static bool knows_ranks(const struct node *node)
{
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const struct value *value =
            i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
        if (value && value_rank(value) == RANK_UNKNOWN)
            return false;
    }
    return !node->is_misshapen;
}

static int follow_axis(const struct node *node, int input, int axis, int output)
{
    const struct shape *from = &node->inputs[input]->tensor.shape;
    const struct shape *to = &node->outputs[output]->tensor.shape;
    bool is_view = input == 0 && node->op->flags & OP_VIEW;
    if (node->op->flags & OP_ELEMENTWISE ||
        node_is_any(node, "Softmax", "LogSoftmax", "LpNormalization", "CumSum", "Slice", "Split",
                    "Concat", "GatherElements", "QuantizeLinear", "DequantizeLinear") ||
        (input == 0 && node_is_any(node, "Pad", "Resize", "Expand", "Tile")))
        return axis;
    if (!knows_ranks(node) || from->rank + axis < 0)
        return is_view || node_is(node, "Gather") ? axis : UNRANKED;
    if (is_view)
        return axis_in_view(from, axis, to);
    int kept = node->op->batch_axis ? node->op->batch_axis(node, input, from->rank + axis, output)
                                    : BATCH_MIXED;
    if (kept != BATCH_MIXED)
        return kept - to->rank;
    /* Some of the sorted axis, or one place of it. */
    if (input == 0 && node_is(node, "Gather"))
        return to->rank == from->rank                       ? axis
               : is_one_for_each_row(node->outputs[output]) ? CHOICE
                                                            : UNRANKED;
    return UNRANKED;
}

static int mark_of(const struct node *node, int output, const int *marks)
{
    if (node_is_any(node, "ArgMax", "ArgMin") ||
        (node_is(node, "ReduceMax") && is_best_score(node->outputs[output], node->inputs[0])))
        return CHOICE;
    if (node_is(node, "TopK")) {
        double k;
        if (output == 1 && value_as_scalar(node->inputs[1], &k) && k == 1)
            return CHOICE;
        int axis = (int)attr_int(node, "axis"), rank = value_rank(node->inputs[0]);
        return axis < 0 ? axis : axis < rank ? axis - rank : -1;
    }
    int mark = UNRANKED;
    for (int i = 0; i < node->input_count && mark == UNRANKED; i++) {
        int given = node->inputs[i] ? marks[node->inputs[i]->id] : UNRANKED;
        if (given == CHOICE)
            mark = keeps_choice(node, i, node->outputs[output]) ? CHOICE : UNRANKED;
        else if (given != UNRANKED)
            mark = follow_axis(node, i, given, output);
    }
    return mark;
}

/* An axis of one place has no order. Beside an axis of classes, it is only a way to pool. */
static int settle(int mark, const struct value *value)
{
    const struct shape *shape = &value->tensor.shape;
    if (mark >= 0 || shape->rank + mark < 0 || shape->dims[shape->rank + mark] != 1)
        return mark;
    return is_one_for_each_row(value) ? CHOICE : UNRANKED;
}

static int *follow(const struct graph *graph, struct value *const *given, const int *outer);

/* A Loop's body first yields whether to go on. A stack of its turns keeps their marks. */
static void follow_subgraphs(const struct node *node, int *marks)
{
    bool is_loop = node_is(node, "Loop");
    struct value *const *given = node->inputs + !is_loop;
    for (int branch = 0; branch < 2 - is_loop; branch++) {
        const char *name = is_loop ? "body" : branch ? "else_branch" : "then_branch";
        const struct graph *graph = attr_find(node, name)->graph;
        const int *yielded = follow(graph, given, marks) + is_loop;
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] && yielded[i] != UNRANKED)
                marks[node->outputs[i]->id] = yielded[i];
        given += graph->input_count;
    }
}

/* The marks of a graph's outputs. Its inputs are the values `given`, if any, with marks `outer`. */
static int *follow(const struct graph *graph, struct value *const *given, const int *outer)
{
    int *marks = arena_new(graph->arena, int, graph->value_count);
    for (int i = 0; given && i < graph->input_count; i++)
        marks[graph->inputs[i]->id] = given[i] ? outer[given[i]->id] : UNRANKED;
    graph_each_node(node, graph) {
        if (node_is_any(node, "If", "Loop")) {
            follow_subgraphs(node, marks);
            continue;
        }
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                marks[node->outputs[i]->id] = settle(mark_of(node, i, marks), node->outputs[i]);
    }
    int *outputs = arena_new(graph->arena, int, graph->sink.input_count);
    for (int i = 0; i < graph->sink.input_count; i++)
        outputs[i] = marks[graph->sink.inputs[i]->id];
    return outputs;
}

/* Rows may come in any order, as after a sort by length: each still has all of its classes. */
static bool only_orders_rows(int mark, const struct value *value)
{
    const struct shape *shape = &value->tensor.shape;
    return shape->rank > 1 && mark == -shape->rank &&
           !(dim_is_constant(shape->dims[0]) && is_one_for_each_row(value));
}

bool *ranked_outputs(const struct graph *graph)
{
    const int *marks = follow(graph, NULL, NULL);
    bool *are_ranked = arena_new(graph->arena, bool, graph->sink.input_count);
    for (int i = 0; i < graph->sink.input_count; i++)
        are_ranked[i] = marks[i] != UNRANKED && !only_orders_rows(marks[i], graph->sink.inputs[i]);
    return are_ranked;
}
