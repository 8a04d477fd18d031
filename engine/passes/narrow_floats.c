/*
 * Convolutions, matrix products and attention get 16-bit copies of their inputs. What follows them
 * stays so if it moves, adds, gates or normalizes. Powers, quotients, exponentials, sums along
 * an axis and recurrent layers need more range or digits, and stay in FP32.
 */
#include "engine/passes/passes.h"

#include "engine/ops/fused/chain.h"
#include "engine/ops/fused/fused_attention.h"

#include <math.h>

#define LARGEST_HALF 65504.0

struct narrowing {
    enum dtype dtype;
    node_filter *filter;
    const void *context;
    struct builder builder;
    int first_new_id;
};

/* The narrow value that this pass widened to make `value`, or NULL. */
static struct value *narrow_source(const struct narrowing *narrowing, const struct value *value)
{
    const struct node *cast = value_made_by(value, "Cast");
    return cast && value->id >= narrowing->first_new_id ? cast->inputs[0] : NULL;
}

/*
 * Two kinds of MatMul only follow. An outer product gains nothing, and makes the angles of rotary
 * embeddings, which need their digits. What is added to a product of two variables is likely a
 * mask.
 */
static bool leads(const struct node *node)
{
    if (!node_is(node, "MatMul"))
        return node_is(node, "Conv") || node_is(node, "FusedAttention");
    const struct shape *left = &node->inputs[0]->tensor.shape;
    bool is_outer = left->rank > 0 && left->dims[left->rank - 1] == 1;
    bool is_masked = !value_is_constant(node->inputs[1]) && node->inputs[node->input_count - 1];
    return !is_outer && !is_masked;
}

static bool keeps_range(const struct link *link)
{
    if (link->kind != LINK_BINARY)
        return link->kind == LINK_ACTIVATION;
    bool is_square = link->binary == BINARY_MUL && link->a.kind == link->b.kind &&
                     link->a.index == link->b.index;
    return link->binary != BINARY_DIV && !is_square && fabsf(link->a.scalar) <= LARGEST_HALF &&
           fabsf(link->b.scalar) <= LARGEST_HALF;
}

static bool may_follow(const struct node *node)
{
    struct link links[CHAIN_MAX_LINKS] = {0};
    if (node_is(node, "Mul") && node->inputs[0] == node->inputs[1])
        return false;
    int count = node_is(node, "Chain") ? chain_links(node, links) : link_of(node, links);
    for (int i = 0; i < count; i++)
        if (!keeps_range(&links[i]))
            return false;
    return count > 0 || node->op->flags & OP_VIEW || node->op->moved_inputs ||
           node_is_any(node, "MatMul", "MaxPool", "AveragePool", "ReduceMean", "LayerNormalization",
                       "Softmax", "Resize");
}

/* A mask stays in FP32, as its large negative numbers would become infinite. So do coordinates. */
static bool is_operand(const struct node *node, int input)
{
    const struct value *value = node->inputs[input];
    return value && value->tensor.dtype == DTYPE_F32 && !(node->op->shape_inputs & INPUT(input)) &&
           !(node_is(node, "FusedAttention") && input == ATTENTION_MASK) &&
           !(node_is(node, "Resize") && input > 0);
}

static bool fits(const struct tensor *constant)
{
    const float *data = constant->data;
    for (int64_t i = 0, count = tensor_count(constant); i < count; i++)
        if (fabsf(data[i]) > LARGEST_HALF && isfinite(data[i]))
            return false;
    return true;
}

static bool should_narrow(const struct narrowing *narrowing, const struct node *node)
{
    bool is_leader = leads(node), follows = false;
    if (!is_leader && !may_follow(node))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (!is_operand(node, i))
            continue;
        if (value_is_constant(input) ? narrowing->dtype == DTYPE_F16 && !fits(&input->tensor)
                                     : !is_leader && !narrow_source(narrowing, input))
            return false;
        follows |= !value_is_constant(input);
    }
    return follows && (node->op->flags & OP_VIEW || narrowing->filter(node, narrowing->context));
}

static void narrow(struct narrowing *narrowing, struct node *node)
{
    struct builder *builder = &narrowing->builder;
    builder_aim(builder, node);
    for (int i = 0; i < node->input_count; i++) {
        if (!is_operand(node, i))
            continue;
        struct value *source = narrow_source(narrowing, node->inputs[i]);
        node_set_input(builder->graph, node, i,
                       source ? source : emit_cast(builder, node->inputs[i], narrowing->dtype));
    }
    struct value **old = node_renew_outputs(builder, node);
    for (int i = 0; i < node->output_count; i++)
        if (old[i])
            value_replace(builder->graph, old[i],
                          emit_cast(builder, node->outputs[i], old[i]->tensor.dtype));
}

bool narrow_floats(struct graph *graph, enum dtype dtype, node_filter *filter, const void *context,
                   struct error *error)
{
    struct narrowing narrowing = {
        dtype, filter, context, {graph, .error = error}, graph->value_count};
    graph_each_node(node, graph) {
        if (node->op->flags & OP_READS_SHAPE && narrow_source(&narrowing, node->inputs[0]))
            node_set_input(graph, node, 0, narrow_source(&narrowing, node->inputs[0]));
        else if (should_narrow(&narrowing, node))
            narrow(&narrowing, node);
        for (int i = 0; node->op->flags & OP_DYNAMIC && i < node->attr_count; i++)
            if (node->attrs[i].kind == ATTR_KIND_GRAPH &&
                !narrow_floats(node->attrs[i].graph, dtype, filter, context, error))
                return false;
    }
    return !narrowing.builder.failed;
}
