/* For `precision: bf16`: picks the products by constant weights that BF16 makes faster. */
#include "engine/ops/table.h"
#include "engine/passes/passes.h"

/* A shallower layer waits for memory, and one that reads an image's colours should keep them. */
enum { LEAST_CHANNELS = 8 };

static void convert(struct graph *graph, struct node *node, const char *op)
{
    node->op = op_find(op);
    attr_set(graph, node, ATTR_INT("to", DTYPE_F32));
}

static bool is_converted(const struct node *node)
{
    return node_is(node, "Bf16Conv") || node_is(node, "Bf16MatMul");
}

/* Every user would round such a value, so it may as well be stored in half the bytes. */
static bool is_only_multiplied(const struct value *value)
{
    for (int i = 0; i < value->user_count; i++) {
        const struct node *user = value->uses[i].node;
        if (!is_converted(user) || user->inputs[BIAS] == value || user->inputs[RESIDUAL] == value)
            return false;
    }
    return true;
}

void use_bf16(struct builder *builder)
{
    /* The layers of Strips run together, on FP32 kernels. */
    if (node_is(builder->graph->owner, "Strips"))
        return;
    graph_each_node(node, builder->graph) {
        bool is_conv = node_is(node, "Conv");
        if ((!is_conv && !node_is(node, "MatMul")) || !value_is_constant(node->inputs[1]))
            continue;
        const struct tensor *w = &node->inputs[1]->tensor;
        bool is_dense = is_conv ? attr_int(node, "group") == 1 && attr_int(node, "channels_last")
                                : w->shape.rank == 2;
        int64_t channels = is_dense ? w->shape.dims[is_conv] : 0;
        if (w->dtype == DTYPE_F32 && channels >= LEAST_CHANNELS && channels % 2 == 0)
            convert(builder->graph, node, is_conv ? "Bf16Conv" : "Bf16MatMul");
    }
    graph_each_node(node, builder->graph) {
        if (!is_converted(node) || node->inputs[RESIDUAL] || !is_only_multiplied(node->outputs[0]))
            continue;
        attr_set(builder->graph, node, ATTR_INT("to", DTYPE_BF16));
        struct value *old = node_renew_outputs(builder, node)[0];
        value_replace(builder->graph, old, node->outputs[0]);
    }
}
