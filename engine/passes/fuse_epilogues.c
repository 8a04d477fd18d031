/*
 * Has a Conv or MatMul add its residual and apply its activation while the result is in registers.
 */
#include "engine/ops/fused/fused_integer.h"
#include "engine/passes/passes.h"

/* The node that makes `value`, if nothing else reads it and the node can still take more work. */
static struct node *open_layer(const struct value *value)
{
    struct node *node = value->producer;
    bool is_layer =
        node_is_any(node, "Conv", "MatMul", "LowBitMatMul") || node_is_integer_layer(node);
    return is_layer && has_one_reader(value) && value->tensor.dtype == DTYPE_F32 &&
                   !node->activation.kind
               ? node
               : NULL;
}

static void absorb(struct graph *graph, struct node *layer, struct node *node)
{
    value_replace(graph, node->outputs[0], layer->outputs[0]);
    graph_remove_node(graph, node);
}

/* Other layers have got theirs from fold_scales, which must be able to scale their weights. */
static bool fuse_bias(struct graph *graph, struct node *sum)
{
    for (int i = 0; i < 2; i++) {
        struct node *layer = open_layer(sum->inputs[i]);
        struct value *bias = sum->inputs[1 - i];
        const struct shape *shape = &sum->inputs[i]->tensor.shape;
        if (node_is(layer, "LowBitMatMul") && !layer->inputs[BIAS] && !layer->inputs[RESIDUAL] &&
            value_is_constant(bias) && value_rank(bias) == 1 && shape->rank > 0 &&
            bias->tensor.shape.dims[0] == shape->dims[shape->rank - 1]) {
            node_set_input(graph, layer, BIAS, bias);
            absorb(graph, layer, sum);
            return true;
        }
    }
    return false;
}

static void fuse_residual(struct graph *graph, struct node *sum)
{
    if (!shape_same(&sum->inputs[0]->tensor.shape, &sum->inputs[1]->tensor.shape))
        return;
    for (int i = 0; i < 2; i++) {
        struct node *layer = open_layer(sum->inputs[i]);
        if (layer && !layer->inputs[RESIDUAL] && sum->inputs[i]->user_count == 1) {
            /* To after whatever makes the residual. */
            graph_move_node(graph, layer, sum);
            node_set_input(graph, layer, RESIDUAL, sum->inputs[1 - i]);
            absorb(graph, layer, sum);
            return;
        }
    }
}

void fuse_epilogues(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        struct activation activation;
        struct node *layer;
        if (node_is(node, "Add")) {
            if (!fuse_bias(builder->graph, node))
                fuse_residual(builder->graph, node);
        } else if (activation_of(node, &activation) && (layer = open_layer(node->inputs[0]))) {
            layer->activation = activation;
            absorb(builder->graph, layer, node);
        }
    }
}
