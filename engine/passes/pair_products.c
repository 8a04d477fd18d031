/* Marks the products whose weights are large enough to repay scaling each row of their input. */
#include "engine/passes/passes.h"

enum { LEAST_DEPTH = 96, LEAST_COLUMNS = 96 };

static bool is_pointwise(const struct node *node)
{
    if (!node_is(node, "Conv") || attr_int(node, "group") != 1 || value_rank(node->inputs[1]) < 3)
        return false;
    const struct attr *pads = attr_find(node, "pads");
    for (int i = 0; pads && i < pads->count; i++)
        if (pads->ints[i] != 0)
            return false;
    return dim_product(&node->inputs[1]->tensor.shape, 2, value_rank(node->inputs[1])) == 1;
}

static bool is_large(const struct node *node)
{
    bool is_conv = is_pointwise(node);
    const struct value *weights = is_conv || node_is(node, "MatMul") ? node->inputs[1] : NULL;
    if (!value_is_constant(weights) || weights->tensor.dtype != DTYPE_F32 ||
        (!is_conv && value_rank(weights) != 2))
        return false;
    int64_t columns = weights->tensor.shape.dims[!is_conv];
    return columns >= LEAST_COLUMNS && tensor_count(&weights->tensor) / columns >= LEAST_DEPTH;
}

void pair_products(struct builder *builder)
{
    if (node_is(builder->graph->owner, "Strips"))
        return;
    graph_each_node(node, builder->graph)
        if (is_large(node))
            attr_set(builder->graph, node, ATTR_INT("paired", 1));
}
