/* Replaces what depends on no input by its result. */
#include "engine/passes/passes.h"

#include "engine/graph/fold.h"
#include "engine/graph/infer.h"

/* A result much larger than its inputs, such as a mask of ones, is cheaper to make than to keep. */
static int64_t worth_keeping(const struct node *node)
{
    int64_t count = 256 * 1024;
    for (int i = 0; i < node->input_count; i++)
        if (value_is_constant(node->inputs[i]))
            count += 2 * tensor_count(&node->inputs[i]->tensor);
    return count;
}

void fold_constants(struct builder *builder)
{
    struct graph *graph = builder->graph;
    infer_inputs(graph);
    graph_each_node(node, graph) {
        /* New constants may tell more of the shapes that follow them. */
        if (!infer_node(graph, node, builder->error)) {
            builder->failed = !node_blame(node, builder->error);
            return;
        }
        struct value **results = arena_new(graph->arena, struct value *, node->output_count);
        if (!fold_node(graph, node, worth_keeping(node), results))
            continue;
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                value_replace(graph, node->outputs[i], results[i]);
        for (int i = 0; i < node->input_count; i++)
            node_drop_input(graph, node, i);
        graph_remove_node(graph, node);
    }
}
