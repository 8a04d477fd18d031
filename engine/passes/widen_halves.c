/*
 * The CPU computes in FP32. So a heavy operator on 16-bit floats gets FP32 copies of its inputs,
 * and what follows it stays in FP32 until a result is needed in the model's own type.
 */
#include "engine/passes/passes.h"

#define DTYPES_HALF (DTYPES(F16) | DTYPES(BF16))

static bool is_half(const struct value *value)
{
    return value && dtype_in(value->tensor.dtype, DTYPES_HALF);
}

/* The FP32 value that this pass narrowed to make `value`, or NULL. */
static struct value *wide_source(const struct value *value, int first_new_id)
{
    const struct node *cast = is_half(value) ? value_made_by(value, "Cast") : NULL;
    return cast && value->id >= first_new_id ? cast->inputs[0] : NULL;
}

static bool should_widen(const struct node *node, int first_new_id)
{
    if (node->op->flags & OP_DYNAMIC || node_is(node, "BitCast") || node_is(node, "CastLike"))
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && (node->outputs[i]->tensor.dtype == DTYPE_NONE ||
                                 (node_is(node, "Cast") && is_half(node->outputs[i]))))
            return false;
    for (int i = 0; i < node->input_count; i++)
        if (is_half(node->inputs[i]) &&
            (node->op->flops || wide_source(node->inputs[i], first_new_id)))
            return true;
    return false;
}

static void widen(struct builder *builder, struct node *node, int first_new_id)
{
    struct graph *graph = builder->graph;
    builder_aim(builder, node);
    for (int i = 0; i < node->input_count; i++) {
        struct value *input = node->inputs[i], *wide = wide_source(input, first_new_id);
        if (is_half(input))
            node_set_input(graph, node, i, wide ? wide : emit_cast(builder, input, DTYPE_F32));
    }
    struct value **old = node_renew_outputs(builder, node);
    for (int i = 0; i < node->output_count; i++)
        if (old[i])
            value_replace(graph, old[i],
                          emit_cast(builder, node->outputs[i], old[i]->tensor.dtype));
}

void widen_halves(struct builder *builder)
{
    int first_new_id = builder->graph->value_count;
    graph_each_node(node, builder->graph)
        if (should_widen(node, first_new_id))
            widen(builder, node, first_new_id);
}
