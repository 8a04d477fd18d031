/*
 * Moves convolutions and poolings to channels-last. Each is wrapped in ordinary Transposes, and the
 * one that leads back is pushed down through whatever does not mind, until it meets its inverse.
 * A graph that was written channels-last has such pairs already, and so ends up the same.
 */
#include "engine/passes/passes.h"

#include "engine/passes/transposes.h"

#include <string.h>

/* The permutation back from N...C to NC...; or, `inverse`, the one there. */
static const int64_t *layout_perm(int rank, bool inverse, int64_t perm[MAX_RANK])
{
    for (int i = 0; i < rank; i++)
        perm[i] = i == 0 ? 0 : inverse ? i % (rank - 1) + 1 : i == 1 ? rank - 1 : i - 1;
    return perm;
}

#define TO_FIRST(rank) layout_perm(rank, false, (int64_t[MAX_RANK]){0})
#define TO_LAST(rank) layout_perm(rank, true, (int64_t[MAX_RANK]){0})

static bool comes_from_channels_last(const struct value *value)
{
    const int64_t *perm = value ? transpose_perm(value->producer) : NULL;
    int rank = perm ? value_rank(value) : 0;
    return rank >= 3 && memcmp(perm, TO_FIRST(rank), rank * sizeof *perm) == 0;
}

static void input_to_last(struct builder *builder, struct node *node, int input, int rank)
{
    struct value *value = node->inputs[input];
    if (!value || value_rank(value) == 0)
        return;
    static const int64_t leading[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (value_rank(value) != RANK_UNKNOWN && value_rank(value) < rank)
        value = emit(builder, "Unsqueeze", value,
                     emit_ints(builder, leading, rank - value_rank(value)));
    node_set_input(builder->graph, node, input, emit_permuted(builder, value, TO_LAST(rank), rank));
}

static void outputs_back(struct builder *builder, struct node *node, const int64_t *perm, int rank)
{
    struct value **old = node_renew_outputs(builder, node);
    for (int i = 0; i < node->output_count; i++)
        if (old[i])
            value_replace(builder->graph, old[i],
                          emit_permuted(builder, node->outputs[i], perm, rank));
}

/* ---- Operators that have a channels-last form ------------------------------------------------ */

static bool wrap(struct builder *builder, struct node *node)
{
    const struct attr *layout = attr_find(node, "channels_last");
    if (!layout || layout->i || (node->output_count > 1 && node->outputs[1]))
        return false;
    int rank = value_rank(node->outputs[0]);
    if (rank < 3 || (node->input_count > 3 && node->inputs[3]))
        return false;
    input_to_last(builder, node, 0, rank);
    attr_set(builder->graph, node, ATTR_INT("channels_last", 1));
    outputs_back(builder, node, TO_FIRST(rank), rank);
    return true;
}

/* ---- Operators that a Transpose can pass ----------------------------------------------------- */

static int moved_axis(int64_t axis, int rank)
{
    return (int)TO_FIRST(rank)[axis_of(axis, rank)];
}

/*
 * Those whose inputs are all alike. To transpose an input that has none pays only if no more gain
 * one than lose one, and a convolution lies ahead.
 */
static void pass_all_inputs(struct builder *builder, struct node *node, bool is_wanted)
{
    int rank = value_rank(node->outputs[0]), saved = 0, added = 0;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (comes_from_channels_last(input) && value_rank(input) == rank)
            saved++;
        else if (input && value_rank(input) == RANK_UNKNOWN)
            return;
        else if (input && value_rank(input) > 0 && !value_is_constant(input))
            added++;
    }
    if (saved == 0 || added > (is_wanted ? saved : 0))
        return;
    for (int i = 0; i < node->input_count; i++)
        input_to_last(builder, node, i, rank);
    if (node_is(node, "Concat"))
        attr_set(builder->graph, node, ATTR_INT("axis", moved_axis(attr_int(node, "axis"), rank)));
    outputs_back(builder, node, TO_FIRST(rank), rank);
}

/* A list of axes as it must read in channels-last. With none given, the first `count` are meant. */
static int moved_axes(const struct tensor *given, int64_t count, int rank, int64_t axes[MAX_RANK])
{
    if (given && !given->data)
        return 0;
    count = given ? tensor_count(given) : count;
    for (int i = 0; count <= rank && i < count; i++) {
        int64_t axis = given ? tensor_get_int(given, i) : i;
        if (axis < -rank || axis >= rank)
            return 0;
        axes[i] = moved_axis(axis, rank);
    }
    return count >= 0 && count <= rank ? (int)count : 0;
}

static int move_axes_input(struct builder *builder, struct node *node, int input, int64_t count,
                           int64_t axes[MAX_RANK])
{
    const struct tensor *given = node->inputs[input] ? &node->inputs[input]->tensor : NULL;
    int moved = moved_axes(given, count, value_rank(node->inputs[0]), axes);
    if (moved)
        node_set_input(builder->graph, node, input, emit_ints(builder, axes, moved));
    return moved;
}

static void pass_reduction(struct builder *builder, struct node *node, int rank)
{
    int64_t axes[MAX_RANK], perm[MAX_RANK];
    int count = move_axes_input(builder, node, 1, 0, axes), kept = 0;
    if (count == 0)
        return;
    unsigned dropped = 0;
    for (int i = 0; i < count && !attr_int(node, "keepdims"); i++)
        dropped |= 1u << axes[i];
    for (int i = 0; i < rank; i++) {
        int axis = moved_axis(i, rank);
        if (!(dropped >> axis & 1))
            perm[kept++] = axis - __builtin_popcount(dropped & ((1u << axis) - 1));
    }
    input_to_last(builder, node, 0, rank);
    outputs_back(builder, node, perm, kept);
}

/* Makes a node that names axes of its first input name them in channels-last, if it can. */
static bool rename_axes(struct builder *builder, struct node *node, int rank)
{
    int64_t axes[MAX_RANK], axis = attr_int(node, "axis");
    bool is_softmax = node_is(node, "Softmax") || node_is(node, "LogSoftmax");
    bool converts = node_is(node, "QuantizeLinear") || node_is(node, "DequantizeLinear");
    if (converts && (attr_int(node, "block_size") || axis < -rank || axis >= rank))
        return false;
    if (node_is(node, "Split") || converts || (is_softmax && axis_of(axis, rank) == 1)) {
        attr_set(builder->graph, node, ATTR_INT("axis", moved_axis(axis, rank)));
        return true;
    }
    if (node_is(node, "Pad"))
        return move_axes_input(builder, node, 3, rank, axes);
    if (node_is(node, "Slice"))
        return value_rank(node->inputs[1]) == 1 &&
               move_axes_input(builder, node, 3, node->inputs[1]->tensor.shape.dims[0], axes);
    if (!node_is(node, "Resize"))
        return false;
    const struct attr *given = attr_find(node, "axes");
    struct tensor list = {
        DTYPE_I64, {1, {given ? given->count : 0}}, given ? (void *)given->ints : NULL};
    int count = moved_axes(given ? &list : NULL, rank, rank, axes);
    if (count)
        attr_set(builder->graph, node, ATTR_INTS("axes", axes, count));
    return count > 0;
}

/* Whether a user may well want it so: a Transpose, or one that also takes another image. */
static bool meets_channels_last(const struct value *value)
{
    for (int i = 0; i < value->user_count; i++) {
        const struct node *user = value->uses[i].node;
        if (node_is_any(user, "Transpose", "Add", "Concat"))
            return true;
    }
    return false;
}

/* Where no layer follows, the Transpose is best done while the image is small. */
static bool enlarges_last_image(const struct node *node, const bool *wanted)
{
    if (!node_is(node, "Resize") || wanted[node->outputs[0]->id] ||
        meets_channels_last(node->outputs[0]))
        return false;
    int rank = value_rank(node->inputs[0]);
    int64_t before = dim_product(&node->inputs[0]->tensor.shape, 2, rank),
            after = dim_product(&node->outputs[0]->tensor.shape, 2, rank);
    return !dim_is_constant(before) || !dim_is_constant(after) || after > before;
}

static void pass_first_input(struct builder *builder, struct node *node)
{
    int rank = value_rank(node->inputs[0]);
    if (node_is(node, "Shape")) {
        shape_before_transpose(builder, node);
    } else if (strncmp(node->op->name, "Reduce", strlen("Reduce")) == 0) {
        pass_reduction(builder, node, rank);
    } else if (rename_axes(builder, node, rank)) {
        input_to_last(builder, node, 0, rank);
        outputs_back(builder, node, TO_FIRST(rank), rank);
    }
}

/* Such as those around a channel shuffle, or between an image and its tokens. */
static void pass_reshape(struct builder *builder, const struct node *node, bool is_wanted)
{
    const struct node *user = value_sole_user(node->outputs[0]);
    const int64_t *next = comes_from_channels_last(node->inputs[0]) ? transpose_perm(user) : NULL;
    int rank = value_rank(node->outputs[0]);
    if (!next && (!is_wanted || rank < 3))
        return;
    if (rank > value_rank(node->inputs[0]))
        split_before_transpose(builder, node);
    else
        join_after_transpose(builder, node, next ? next : TO_LAST(rank));
}

static bool takes_all_alike(const struct node *node)
{
    return node->op->flags & OP_ELEMENTWISE || node_is(node, "Concat");
}

/* By id, the values that reach a convolution or a pooling without a change of rank or meaning. */
static const bool *find_wanted(const struct graph *graph)
{
    bool *wanted = arena_new(graph->arena, bool, graph->value_count);
    graph_each_node_reversed(node, graph) {
        bool passes = takes_all_alike(node) ||
                      node_is_any(node, "Split", "Slice", "Pad", "Resize", "ReduceMean",
                                  "QuantizeLinear", "DequantizeLinear");
        bool leads = false;
        for (int i = 0; passes && i < node->output_count; i++)
            leads |= node->outputs[i] && wanted[node->outputs[i]->id];
        for (int i = 0; (leads || attr_find(node, "channels_last")) && i < node->input_count; i++)
            if (node->inputs[i])
                wanted[node->inputs[i]->id] = true;
    }
    return wanted;
}

void channels_last(struct builder *builder)
{
    const bool *wanted = find_wanted(builder->graph);
    graph_each_node(node, builder->graph) {
        /* In a subgraph, a node that makes no sense for its inputs has outputs of no rank. */
        if (node->input_count == 0 || !node->outputs[0] ||
            value_rank(node->outputs[0]) == RANK_UNKNOWN)
            continue;
        builder_aim(builder, node);
        if (wrap(builder, node))
            continue;
        if (transpose_perm(node))
            merge_transpose(builder, node);
        else if (node_is(node, "Reshape") && transpose_perm(node->inputs[0]->producer))
            pass_reshape(builder, node, wanted[node->outputs[0]->id]);
        else if (takes_all_alike(node))
            pass_all_inputs(builder, node, wanted[node->outputs[0]->id]);
        else if (comes_from_channels_last(node->inputs[0]) && !enlarges_last_image(node, wanted))
            pass_first_input(builder, node);
    }
}
