/*
 * The kernels multiply unsigned bytes, and would copy signed ones. Those that a QuantizeLinear
 * makes may as well be unsigned from the start, with a zero point that is 128 greater.
 */
#include "engine/ops/network/quantize.h"
#include "engine/passes/passes.h"

/* It is the same input of the node that makes the bytes, and of all that may use them. */
enum { ZERO_POINT = 2 };

static bool find_zero(const struct node *node, double *zero)
{
    *zero = 0;
    return !node->inputs[ZERO_POINT] || value_as_scalar(node->inputs[ZERO_POINT], zero);
}

static bool only_subtracts_zero(struct use use)
{
    return use.input == 0 &&
           (node_is(use.node, "ConvInteger") || node_is(use.node, "MatMulInteger") ||
            (node_is(use.node, "DequantizeLinear") && node_converts_bytes(use.node))) &&
           find_zero(use.node, &(double){0});
}

static void shift_zero(struct builder *builder, struct node *node)
{
    double zero;
    find_zero(node, &zero);
    node_set_input(builder->graph, node, ZERO_POINT, emit_scalar(builder, DTYPE_U8, zero + 128));
}

void use_unsigned(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        struct quantization y;
        if (!node_is(node, "QuantizeLinear") || !quantization_of(node, &y) || y.dtype != DTYPE_I8)
            continue;
        struct value *bytes = node->outputs[0];
        bool may_change = true;
        for (int i = 0; i < bytes->user_count; i++)
            may_change &= only_subtracts_zero(bytes->uses[i]);
        if (!may_change)
            continue;
        builder_aim(builder, node);
        for (int i = 0; i < bytes->user_count; i++)
            shift_zero(builder, bytes->uses[i].node);
        value_replace(builder->graph, bytes,
                      emit(builder, "QuantizeLinear", node->inputs[0], node->inputs[1],
                           emit_scalar(builder, DTYPE_U8, y.zero + 128)));
    }
}
