/*
 * A Conv or MatMul of two dequantized operands becomes one of the integers themselves, times both
 * scales. This has to come before folding, which would turn the weights into floats.
 */
#include "engine/ops/fused/fused_integer.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/quantize.h"
#include "engine/passes/passes.h"
#include "engine/passes/transposes.h"

enum { SCALE = 1, ZERO_POINT };

/* A longer sum of products of bytes could overflow INT32. */
enum { MOST_DEPTH = INT32_MAX / (255 * 255) };

/* Quantization-aware training leaves float weights, and a QuantizeLinear for each. */
static bool will_be_constant(const struct value *value)
{
    const struct node *quantize = value_made_by(value, "QuantizeLinear");
    for (int i = 0; quantize && i < quantize->input_count; i++)
        if (quantize->inputs[i] && !value_is_constant(quantize->inputs[i]))
            return false;
    return quantize || value_is_constant(value);
}

/* Whether a node dequantizes constant bytes, with one scale or with one for each column. */
static bool dequantizes_weights(const struct node *node, int column_axis)
{
    if (!node_is(node, "DequantizeLinear") || attr_int(node, "block_size"))
        return false;
    const struct value *w = node->inputs[0], *scale = node->inputs[SCALE];
    const struct shape *shape = &w->tensor.shape;
    if (!dtype_in(w->tensor.dtype, DTYPES_BYTE) || !will_be_constant(w) ||
        !value_is_constant(scale) || scale->tensor.dtype != DTYPE_F32 ||
        (node->inputs[ZERO_POINT] && !value_is_constant(node->inputs[ZERO_POINT])) ||
        shape->rank < 2 || !shape_is_constant(shape) || shape_count(shape) == 0)
        return false;
    return shape_count(shape) / shape->dims[column_axis] <= MOST_DEPTH &&
           (shape_is_one_number(&scale->tensor.shape) ||
            axis_of(attr_int(node, "axis"), shape->rank) == column_axis);
}

static void lower(struct builder *builder, struct node *node)
{
    bool is_conv = node_is(node, "Conv");
    const struct node *x = node->inputs[0]->producer, *w = node->inputs[1]->producer;
    const int64_t *perm = is_conv || value_rank(node->inputs[1]) != 2 ? NULL : transpose_perm(w);
    bool is_transposed = perm && perm[0] == 1;
    w = is_transposed ? w->inputs[0]->producer : w;
    if (!node_is(x, "DequantizeLinear") || !node_converts_bytes(x) ||
        !dequantizes_weights(w, !is_conv && !is_transposed))
        return;

    builder_aim(builder, node);
    attr_remove(node, "channels_last");
    struct value *weights = w->inputs[0], *bias = node->inputs[BIAS];
    struct value *sums = emit_with(
        builder, is_conv ? "ConvInteger" : "MatMulInteger", attrs_of(builder, node), x->inputs[0],
        is_transposed ? emit_transpose(builder, weights, INTS(1, 0)) : weights,
        x->inputs[ZERO_POINT], w->inputs[ZERO_POINT]);
    struct value *scale = emit(builder, "Mul", x->inputs[SCALE], w->inputs[SCALE]);
    if (value_rank(scale) == 1)
        scale = emit_per_channel(builder, scale, weights);
    struct value *y = emit(builder, "Mul", emit_cast(builder, sums, DTYPE_F32), scale);
    if (bias)
        y = emit(builder, "Add", y, emit_per_channel(builder, bias, weights));
    value_replace(builder->graph, node->outputs[0], y);
}

void lower_qdq(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        bool is_layer = node_is(node, "Conv")
                            ? groups_suit_integers(node) && !attr_int(node, "channels_last")
                            : node_is(node, "MatMul") && value_rank(node->inputs[1]) == 2;
        if (is_layer && !node->inputs[RESIDUAL] && value_rank(node->inputs[0]) != RANK_UNKNOWN &&
            value_rank(node->outputs[0]) != RANK_UNKNOWN)
            lower(builder, node);
    }
}
