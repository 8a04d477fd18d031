/* Marks the products whose weights are large enough to repay scaling each row of their input. */
#include "engine/passes/passes.h"

enum { LEAST_SIDE = 128, LEAST_WEIGHTS = 256 * 384, LEAST_ROWS = 16 };

static bool is_pointwise(const struct node *node)
{
    return node_is(node, "Conv") && attr_int(node, "group") == 1 &&
           value_rank(node->inputs[1]) >= 3 && attr_is_at_most(node, "pads", 0) &&
           dim_product(&node->inputs[1]->tensor.shape, 2, value_rank(node->inputs[1])) == 1;
}

static bool is_recurrent(const struct node *node)
{
    return node_is_any(node, "LSTM", "GRU", "RNN");
}

/* Of a recurrent layer, it is the product of the inputs. */
static bool is_large(const struct node *node)
{
    bool is_conv = is_pointwise(node);
    const struct value *weights =
        is_conv || is_recurrent(node) || node_is(node, "MatMul") ? node->inputs[1] : NULL;
    if (!value_is_constant(weights) || weights->tensor.dtype != DTYPE_F32 ||
        (!is_conv && value_rank(weights) != 2 + is_recurrent(node)))
        return false;
    int64_t columns = weights->tensor.shape.dims[!is_conv];
    const struct shape *shape = &weights->tensor.shape;
    int64_t depth = is_conv ? shape->dims[1] : shape->dims[2 * is_recurrent(node)];
    return min_i64(depth, columns) >= LEAST_SIDE && depth * columns >= LEAST_WEIGHTS;
}

/* As a classifier's head has. It waits for its weights, which come faster in the plain layout. */
static bool has_few_rows(const struct graph *graph, const struct node *node)
{
    const struct shape *shape = &node->inputs[0]->tensor.shape;
    if (shape->rank < 1)
        return false;
    int64_t rows = dim_product(shape, 0, shape->rank - 1);
    for (int i = 0; !dim_is_constant(rows) && i < graph->input_count; i++)
        if (value_rank(graph->inputs[i]) > 0 &&
            dim_same(rows, graph->inputs[i]->tensor.shape.dims[0]))
            return true;
    return dim_is_constant(rows) && rows < LEAST_ROWS;
}

void pair_products(struct builder *builder)
{
    if (node_is(builder->graph->owner, "Strips"))
        return;
    graph_each_node(node, builder->graph)
        if (is_large(node) && !has_few_rows(builder->graph, node))
            attr_set(builder->graph, node, ATTR_INT("paired", 1));
}
