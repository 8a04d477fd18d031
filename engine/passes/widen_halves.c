/*
 * Computes FP16 and BF16 networks in FP32. Arithmetic gets FP32 copies of its inputs, and what
 * follows it stays in FP32 until a result is needed in the model's own type. What only moves 16-bit
 * floats is left alone, so a table of embeddings keeps its size.
 */
#include "engine/passes/passes.h"

static bool is_half(const struct value *value)
{
    return value && dtype_in(value->tensor.dtype, DTYPES_HALF);
}

/* The FP32 value that `value` stands for, or NULL. A Cast that the file asks for does round. */
static struct value *wide_source(const struct value *value)
{
    const struct node *cast = is_half(value) ? value_made_by(value, "Cast") : NULL;
    return cast && attr_int(cast, "implied") && cast->inputs[0]->tensor.dtype == DTYPE_F32
               ? cast->inputs[0]
               : NULL;
}

static struct value *emit_wide(struct builder *builder, struct value *value)
{
    return wide_source(value) ? wide_source(value) : emit_cast(builder, value, DTYPE_F32);
}

static void widen_input(struct builder *builder, struct node *node, int input)
{
    node_set_input(builder->graph, node, input, emit_wide(builder, node->inputs[input]));
}

static void narrow_outputs(struct builder *builder, struct node *node)
{
    struct value **old = node_renew_outputs(builder, node);
    for (int i = 0; i < node->output_count; i++)
        if (old[i])
            value_replace(builder->graph, old[i],
                          is_half(old[i])
                              ? emit_implied_cast(builder, node->outputs[i], old[i]->tensor.dtype)
                              : node->outputs[i]);
}

/* ---- If and Loop ----------------------------------------------------------------------------- */

/* The Casts that these two leave in a subgraph go when the pass comes to it. */
static void widen_parameter(struct builder *builder, struct graph *body, int index)
{
    struct builder inner = {body, body->first, builder->name, builder->error};
    struct value *input = body->inputs[index], *stand_in = graph_add_value(body);
    enum dtype dtype = input->tensor.dtype;
    value_replace(body, input, stand_in);
    input->tensor.dtype = DTYPE_F32;
    value_replace(body, stand_in, emit_implied_cast(&inner, input, dtype));
    builder->failed |= inner.failed;
}

static void widen_result(struct builder *builder, struct graph *body, int index)
{
    struct builder inner = {body, NULL, builder->name, builder->error};
    widen_input(&inner, &body->sink, index);
    builder->failed |= inner.failed;
}

/* The inputs of `body` are those of the node from `first` on. */
static void widen_captured(struct builder *builder, struct node *node, struct graph *body,
                           int first)
{
    for (int i = 0; i < body->input_count; i++) {
        if (wide_source(node->inputs[first + i]) && is_half(body->inputs[i])) {
            widen_input(builder, node, first + i);
            widen_parameter(builder, body, i);
        }
    }
}

static void widen_if(struct builder *builder, struct node *node)
{
    struct graph *then = attr_find(node, "then_branch")->graph,
                 *otherwise = attr_find(node, "else_branch")->graph;
    widen_captured(builder, node, then, 1);
    widen_captured(builder, node, otherwise, 1 + then->input_count);
    for (int i = 0; i < node->output_count; i++) {
        if (is_half(then->sink.inputs[i]) && is_half(otherwise->sink.inputs[i])) {
            widen_result(builder, then, i);
            widen_result(builder, otherwise, i);
        }
    }
}

/* The trip count and the condition come before the carried values; in the results, the latter. */
static void widen_loop(struct builder *builder, struct node *node)
{
    struct graph *body = attr_find(node, "body")->graph;
    int carried = (int)attr_int(node, "carried");
    for (int i = 0; i < node->output_count; i++) {
        if (!is_half(body->sink.inputs[1 + i]) || (i < carried && !is_half(body->inputs[2 + i])))
            continue;
        if (i < carried) {
            widen_input(builder, node, 2 + i);
            widen_parameter(builder, body, 2 + i);
        }
        widen_result(builder, body, 1 + i);
    }
    widen_captured(builder, node, body, 0);
}

/* ---- Other nodes ----------------------------------------------------------------------------- */

static bool reads_sequence(const struct node *node)
{
    return node_is_any(node, "SequenceAt", "ConcatFromSequence", "SequenceLength");
}

/* Such a sequence meets no other, and so can change its type alone. */
static bool makes_local_sequence(const struct node *node)
{
    bool is_local = node_is(node, "SplitToSequence") || node_is(node, "SequenceConstruct");
    for (int i = 0; is_local && i < node->outputs[0]->user_count; i++)
        is_local = reads_sequence(node->outputs[0]->uses[i].node);
    return is_local;
}

/* These need the model's own type, or put it where no Cast can follow. */
static bool keeps_type(const struct node *node)
{
    if (node_is_any(node, "BitCast", "CastLike", "Optional"))
        return true;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && !dtype_in(node->outputs[i]->tensor.dtype, DTYPES_TENSOR))
            return !makes_local_sequence(node);
    return false;
}

static bool should_widen(const struct node *node)
{
    if (reads_sequence(node))
        return is_half(node->outputs[0]) && node->inputs[0]->item_dtype == DTYPE_F32;
    for (int i = 0; !keeps_type(node) && i < node->input_count; i++)
        if (is_half(node->inputs[i]) && (node_computes(node) || wide_source(node->inputs[i])))
            return true;
    return false;
}

void widen_halves(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        builder_aim(builder, node);
        if (node_is(node, "If") || node_is(node, "Loop")) {
            (node_is(node, "If") ? widen_if : widen_loop)(builder, node);
            narrow_outputs(builder, node);
        } else if (node_is(node, "Cast") && attr_int(node, "to") == DTYPE_F32 &&
                   wide_source(node->inputs[0])) {
            value_replace(builder->graph, node->outputs[0], wide_source(node->inputs[0]));
        } else if (should_widen(node)) {
            for (int i = 0; i < node->input_count; i++)
                if (is_half(node->inputs[i]))
                    widen_input(builder, node, i);
            narrow_outputs(builder, node);
        }
    }
}
