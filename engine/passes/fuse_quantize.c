/* Keeps values in bytes from one quantized layer to the next, by fusing each QuantizeLinear. */
#include "engine/ops/fused/fused_integer.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/quantize.h"
#include "engine/passes/passes.h"
#include "engine/passes/transposes.h"

#include <math.h>

/* Between a DequantizeLinear and the QuantizeLinear that undoes it. */
enum { MOST_STEPS = 4 };

static bool is_dequantized(const struct value *value, struct quantization *quantization)
{
    return value_made_by(value, "DequantizeLinear") &&
           quantization_of(value->producer, quantization);
}

/* A clip that acts on levels as this one does on floats. */
static struct activation clip_in_levels(struct activation clip, float scale)
{
    return (struct activation){clip.kind, clip.alpha / scale, clip.beta / scale};
}

static void divide_input(struct builder *builder, struct node *layer, int input, float scale)
{
    if (!layer->inputs[input])
        return;
    const struct tensor *old = &layer->inputs[input]->tensor;
    struct value *new = graph_add_constant(builder->graph, DTYPE_F32, &old->shape);
    for (int64_t i = 0; i < tensor_count(old); i++)
        tensor_set(&new->tensor, i, tensor_get(old, i) / scale);
    node_set_input(builder->graph, layer, input, new);
}

static double magnitude_at(const struct node *layer, int input, int64_t column)
{
    return layer->inputs[input] ? fabs(tensor_get(&layer->inputs[input]->tensor, column)) : 0;
}

/* No result of a layer is further than this from 0. */
static double reach_of(const struct node *layer)
{
    if (layer->inputs[LAYER_X_SCALE] || !layer->inputs[LAYER_SCALES])
        return INFINITY;
    int64_t columns = tensor_count(&layer->inputs[LAYER_SCALES]->tensor);
    double sums = (double)tensor_count(&layer->inputs[LAYER_W]->tensor) / (double)columns *
                  UINT8_MAX * UINT8_MAX;
    double most = 0;
    for (int64_t i = 0; i < columns; i++)
        most = fmax(most, (sums + magnitude_at(layer, LAYER_OFFSETS, i)) *
                                  magnitude_at(layer, LAYER_SCALES, i) +
                              magnitude_at(layer, LAYER_BIAS, i));
    return most;
}

/* These return what stands for the quantized `x`, or NULL. */
static struct value *into_layer(struct builder *builder, struct value *x, struct quantization y)
{
    struct node *layer = x->producer;
    if (!node_is_integer_layer(layer) || x->user_count != 1 || layer->inputs[LAYER_RESIDUAL] ||
        layer->activation.kind > ACTIVATION_CLIP || !(reach_of(layer) / y.scale < 0x1p30))
        return NULL;
    divide_input(builder, layer, LAYER_SCALES, y.scale);
    divide_input(builder, layer, LAYER_BIAS, y.scale);
    layer->activation = clip_in_levels(layer->activation, y.scale);
    node_set_input(builder->graph, layer, LAYER_Y_ZERO, emit_scalar(builder, y.dtype, y.zero));
    node_renew_outputs(builder, layer);
    return layer->outputs[0];
}

static struct value *into_sum(struct builder *builder, struct value *x, struct quantization y)
{
    struct activation clip = {ACTIVATION_NONE};
    if (x->producer && x->user_count == 1 && activation_of(x->producer, &clip))
        x = x->producer->inputs[0];
    const struct node *sum = value_made_by(x, "Add");
    struct quantization a, b;
    if (!sum || x->user_count != 1 || clip.kind > ACTIVATION_CLIP ||
        !is_dequantized(sum->inputs[0], &a) || !is_dequantized(sum->inputs[1], &b) ||
        !shape_same(&sum->inputs[0]->tensor.shape, &sum->inputs[1]->tensor.shape))
        return NULL;
    builder->name = sum->name;
    struct value *result =
        emit_with(builder, "IntegerAdd",
                  ATTRS(ATTR_FLOAT("a_scale", a.scale / y.scale), ATTR_INT("a_zero", a.zero),
                        ATTR_FLOAT("b_scale", b.scale / y.scale), ATTR_INT("b_zero", b.zero),
                        ATTR_INT("y_zero", y.zero), ATTR_INT("to", y.dtype)),
                  sum->inputs[0]->producer->inputs[0], sum->inputs[1]->producer->inputs[0]);
    if (!result->producer)
        return NULL; /* it was folded, and so without the clip */
    result->producer->activation = clip_in_levels(clip, y.scale);
    return result;
}

/* A view or a MaxPool between a conversion and its inverse can take the bytes as they are. */
static struct value *from_bytes(struct builder *builder, struct value *x, struct quantization y,
                                int steps)
{
    struct quantization before;
    const struct node *node = x->producer;
    if (is_dequantized(x, &before))
        return before.dtype == y.dtype && before.scale == y.scale && before.zero == y.zero
                   ? node->inputs[0]
                   : NULL;
    if (!node || steps == MOST_STEPS || x != node->outputs[0] ||
        !(node->op->flags & OP_VIEW || node_is(node, "MaxPool")))
        return NULL;
    struct value *bytes = from_bytes(builder, node->inputs[0], y, steps + 1);
    if (!bytes)
        return NULL;
    struct value **inputs =
        arena_copy(builder->graph->arena, node->inputs, node->input_count * sizeof(struct value *));
    inputs[0] = bytes;
    return emit_copy(builder, node, inputs);
}

/* Floats transpose faster than bytes do, and the Transpose may cancel one that made them. */
static void transpose_first(struct builder *builder, struct node *transpose)
{
    struct value *bytes = transpose->inputs[0];
    struct node *node = bytes->producer;
    if (bytes->user_count != 1 || !node || bytes != node->outputs[0] ||
        !(node_is(node, "DynamicQuantizeLinear") ||
          (node_is(node, "QuantizeLinear") && node_converts_bytes(node))))
        return;
    builder_aim(builder, node);
    node_set_input(builder->graph, node, 0,
                   emit_permuted(builder, node->inputs[0], transpose_perm(transpose),
                                 value_rank(transpose->outputs[0])));
    struct value **old = node_renew_outputs(builder, node);
    old[0] = transpose->outputs[0];
    for (int i = 0; i < node->output_count; i++)
        if (old[i])
            value_replace(builder->graph, old[i], node->outputs[i]);
}

void fuse_quantize(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        struct quantization y;
        if (transpose_perm(node))
            transpose_first(builder, node);
        if (!node_is(node, "QuantizeLinear") || !quantization_of(node, &y))
            continue;
        builder_aim(builder, node);
        struct value *x = node->inputs[0], *bytes;
        if ((bytes = into_layer(builder, x, y)) || (bytes = into_sum(builder, x, y)) ||
            (bytes = from_bytes(builder, x, y, 0)))
            value_replace(builder->graph, node->outputs[0], bytes);
    }
}
