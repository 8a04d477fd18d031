/*
 * A scale, shift or activation is free in the layer that makes its input, but a Reshape or a Concat
 * of channels may lie between them. This moves it up past those.
 */
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"

/* It bounds the search for a layer, and how often the parts of a Concat are multiplied. */
enum { MOST_STEPS = 6, MOST_PARTS = 8 };

static int64_t channels_of(const struct value *value)
{
    return value->tensor.shape.dims[value_rank(value) - 1];
}

/* The input that a node maps element by element, if all else is constant for a channel; or -1. */
static int mapped_input(const struct node *node)
{
    if (!node || !node->outputs[0] || node->outputs[0]->tensor.dtype != DTYPE_F32 ||
        value_rank(node->outputs[0]) < 1)
        return -1;
    if (activation_of(node, &(struct activation){0}))
        return 0;
    bool commutes = node_is(node, "Mul") || node_is(node, "Add");
    if (!commutes && !node_is(node, "Div") && !node_is(node, "Sub"))
        return -1;
    int side = commutes && value_is_constant(node->inputs[0]);
    const struct value *x = node->inputs[side], *by = node->inputs[!side];
    return value_is_constant(by) && value_rank(x) >= 1 &&
                   broadcasts_along(by, value_rank(x), value_rank(x) - 1, channels_of(x))
               ? side
               : -1;
}

static bool keeps_channels(const struct node *node)
{
    const struct value *x = node->input_count > 0 ? node->inputs[0] : NULL;
    return node->op->flags & OP_VIEW && x && value_rank(x) >= 1 &&
           value_rank(node->outputs[0]) >= 1 && dim_is_constant(channels_of(x)) &&
           channels_of(x) == channels_of(node->outputs[0]);
}

static bool joins_channels(const struct node *node)
{
    int rank = node_is(node, "Concat") ? value_rank(node->outputs[0]) : 0;
    return rank >= 1 && node->input_count <= MOST_PARTS &&
           axis_of(attr_int(node, "axis"), rank) == rank - 1;
}

/* Whether nothing but the way to a map leads from layers that can still take it. */
static bool comes_from_layers(const struct value *value, int steps)
{
    const struct node *node = value->producer;
    if (!node || !has_one_reader(value) || steps == 0 || value_rank(value) < 1 ||
        !dim_is_constant(channels_of(value)))
        return false;
    if (node_is(node, "Conv") || node_is(node, "MatMul"))
        return node_is(node, "MatMul") || attr_int(node, "channels_last");
    if (joins_channels(node)) {
        for (int i = 0; i < node->input_count; i++)
            if (!comes_from_layers(node->inputs[i], steps - 1))
                return false;
        return true;
    }
    int side = keeps_channels(node) ? 0 : mapped_input(node);
    return side >= 0 && !activation_of(node, &(struct activation){0}) &&
           comes_from_layers(node->inputs[side], steps - 1);
}

/* Applies the map to `x`, which is its input's channels from `first` on, as far up as it can go. */
static struct value *lift(struct builder *builder, const struct node *map, struct value *x,
                          int64_t first)
{
    struct node *node = x->producer;
    if (keeps_channels(node) || joins_channels(node)) {
        for (int i = 0; i < (joins_channels(node) ? node->input_count : 1); i++) {
            struct value *part = node->inputs[i];
            builder->before = node;
            node_set_input(builder->graph, node, i, lift(builder, map, part, first));
            first += channels_of(part);
        }
        return x;
    }
    int side = mapped_input(map);
    struct value **inputs =
        arena_copy(builder->graph->arena, map->inputs, map->input_count * sizeof *inputs);
    inputs[side] = x;
    if (!activation_of(map, &(struct activation){0})) {
        const struct tensor *all = &map->inputs[!side]->tensor;
        inputs[!side] =
            graph_add_constant(builder->graph, DTYPE_F32, &(struct shape){1, {channels_of(x)}});
        for (int64_t i = 0; i < channels_of(x); i++)
            tensor_set(&inputs[!side]->tensor, i, tensor_get(all, (first + i) % tensor_count(all)));
    }
    return emit_copy(builder, map, inputs);
}

/* A bias for each head and channel, after a Reshape has parted a layer's channels into heads. */
static void lift_past_heads(struct builder *builder, struct node *sum)
{
    struct value *heads = sum->inputs[0], *bias = sum->inputs[1];
    struct node *view = value_made_by(heads, "Reshape");
    int extra = value_rank(heads) - value_rank(bias);
    if (!view || !has_one_reader(heads) || !value_is_constant(bias) || extra < 0 ||
        !comes_from_layers(view->inputs[0], 1) ||
        channels_of(view->inputs[0]) != tensor_count(&bias->tensor))
        return;
    for (int i = 0; i < value_rank(bias); i++)
        if (bias->tensor.shape.dims[i] != heads->tensor.shape.dims[extra + i])
            return;
    builder_aim(builder, view);
    bias = emit(builder, "Reshape", bias, emit_int(builder, -1));
    node_set_input(builder->graph, view, 0, emit(builder, "Add", view->inputs[0], bias));
    value_replace(builder->graph, sum->outputs[0], heads);
    graph_remove_node(builder->graph, sum);
}

/* So that a residual finds its layer. */
static void skip_undone_views(struct graph *graph, struct node *view)
{
    struct value *x = view->inputs[0];
    for (int steps = 0; steps < MOST_STEPS && x->producer && x->producer->op->flags & OP_VIEW;
         steps++) {
        x = x->producer->inputs[0];
        if (shape_same(&x->tensor.shape, &view->outputs[0]->tensor.shape)) {
            value_replace(graph, view->outputs[0], x);
            /* At once, since what follows goes by how many users a value has. */
            for (struct node *before; view != x->producer && view->outputs[0]->user_count == 0;
                 view = before) {
                before = view->inputs[0]->producer;
                graph_remove_node(graph, view);
            }
            return;
        }
    }
}

void lift_maps(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        int side = node->output_count == 1 ? mapped_input(node) : -1;
        struct value *x = side < 0 ? NULL : node->inputs[side];
        if (node->output_count == 1 && keeps_channels(node)) {
            skip_undone_views(builder->graph, node);
        } else if (x && comes_from_layers(x, MOST_STEPS) &&
                   (keeps_channels(x->producer) || joins_channels(x->producer))) {
            lift(builder, node, x, 0);
            value_replace(builder->graph, node->outputs[0], x);
            graph_remove_node(builder->graph, node);
        } else if (node_is(node, "Add")) {
            lift_past_heads(builder, node);
        }
    }
}
