/* For `precision: int8`: picks the products by constant weights that 8 bits make much faster. */
#include "engine/ops/table.h"
#include "engine/passes/passes.h"

/*
 * For each row, a layer rounds `depth` floats and scales `columns` sums. It must have this many
 * weights for each of those, or the work that it adds is too much of the work that it saves.
 */
enum { LEAST_WEIGHTS_A_FLOAT = 28 };

/* A longer sum could overflow INT32. */
enum { MOST_DEPTH = INT32_MAX / (UINT8_MAX * INT8_MAX) };

enum { COLOURS = 3 };

static bool gains_much(const struct node *node, bool is_conv)
{
    const struct tensor *w = &node->inputs[1]->tensor;
    bool is_dense = is_conv ? attr_int(node, "group") == 1 && attr_int(node, "channels_last")
                            : w->shape.rank == 2;
    if (!is_dense || !w->data || w->dtype != DTYPE_F32 || tensor_count(w) == 0)
        return false;
    int64_t columns = w->shape.dims[!is_conv], depth = tensor_count(w) / columns;
    return depth <= MOST_DEPTH && depth * columns >= LEAST_WEIGHTS_A_FLOAT * (depth + columns);
}

static bool reads_colours(const struct node *node)
{
    const struct shape *w = &node->inputs[1]->tensor.shape;
    return w->rank >= 4 && w->dims[1] == COLOURS;
}

/*
 * Features that come from the graph's inputs through no weights may each be in any units. One scale
 * would then round most of them to nothing, which no made-up input shows.
 */
enum source { FROM_CONSTANTS, FROM_INPUTS, FROM_WEIGHTS };

static bool has_weights(const struct node *node)
{
    if (node_is_any(node, "Conv", "MatMul", "LSTM", "GRU", "RNN"))
        return value_is_constant(node->inputs[1]);
    return node_is(node, "Gather") && value_is_constant(node->inputs[0]);
}

static enum source source_of(const struct node *node, const enum source *sources)
{
    enum source most = has_weights(node) ? FROM_WEIGHTS : FROM_CONSTANTS;
    for (int i = 0; i < node->input_count && !(node->op->flags & OP_READS_SHAPE); i++) {
        enum source source = node->inputs[i] ? sources[node->inputs[i]->id] : FROM_CONSTANTS;
        if (source == FROM_INPUTS && node_is(node, "Concat"))
            return source;
        most = source > most ? source : most;
    }
    return most;
}

void use_int8(struct builder *builder)
{
    struct graph *graph = builder->graph;
    enum source *sources = arena_new(graph->arena, enum source, graph->value_count);
    for (int i = 0; i < graph->input_count; i++)
        sources[graph->inputs[i]->id] = FROM_INPUTS;
    int count = 0;
    graph_each_node(node, graph) {
        enum source source = source_of(node, sources);
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                sources[node->outputs[i]->id] = source;
        bool is_conv = node_is(node, "Conv");
        if ((!is_conv && !node_is(node, "MatMul")) || !gains_much(node, is_conv) ||
            (sources[node->inputs[0]->id] == FROM_INPUTS && !reads_colours(node)))
            continue;
        node->op = op_find(is_conv ? "DynamicConv" : "DynamicMatMul");
        if (!graph->parent)
            attr_set(graph, node, ATTR_INT("layer", ++count));
    }
}
