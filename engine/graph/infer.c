#include "engine/graph/infer.h"

#include "engine/graph/conform.h"
#include "engine/graph/follow.h"

static bool inputs_are_typed(const struct call *call)
{
    for (int i = 0; i < call->node->input_count; i++) {
        const struct tensor *in = call->in[i];
        if (in && (in->dtype == DTYPE_NONE || in->shape.rank == RANK_UNKNOWN))
            return false;
    }
    return true;
}

static bool broadcast_inputs(const struct call *call)
{
    struct shape *shape = &call->out[0]->shape;
    shape->rank = 0;
    for (int i = 0; i < call->node->input_count; i++)
        if (call->in[i] && !shape_broadcast(shape, &call->in[i]->shape, shape))
            return call_fail(call, "the shapes %s and %s do not broadcast", shape_string(shape),
                             shape_string(&call->in[i]->shape));
    return true;
}

static bool check_output(const struct call *call, const struct shape *shape)
{
    struct shape known = *shape;
    for (int i = 0; i < known.rank; i++) {
        if (!dim_is_constant(known.dims[i]))
            known.dims[i] = 1;
        else if (known.dims[i] < 0)
            return call_fail(call, "dimension %d of an output would be negative", i);
    }
    return known.rank == RANK_UNKNOWN || shape_is_valid(&known) ||
           error_fail(call->error, ERROR_LIMIT, "an output of shape %s is too large",
                      shape_string(shape));
}

bool infer_call(const struct call *call)
{
    const struct node *node = call->node;
    const struct op *op = node->op;
    for (int i = 0; i < node->output_count; i++)
        *call->out[i] = (struct tensor){.shape.rank = RANK_UNKNOWN};
    if (!conform_types(call) || (op->flags & OP_ELEMENTWISE && !broadcast_inputs(call)))
        return false;
    if (op->infer && (op->flags & OP_ANY_RANK || inputs_are_typed(call)) && !op->infer(call))
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (!check_output(call, &call->out[i]->shape))
            return false;
    return true;
}

struct call infer_prepare(struct graph *graph, const struct node *node, struct error *error)
{
    const struct tensor **in = arena_new(graph->arena, const struct tensor *, node->input_count);
    struct tensor **out = arena_new(graph->arena, struct tensor *, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    for (int i = 0; i < node->output_count; i++)
        out[i] = node->outputs[i] ? &node->outputs[i]->tensor
                                  : arena_new(graph->arena, struct tensor, 1);
    return (struct call){node, in, out, error};
}

bool infer_node(struct graph *graph, struct node *node, struct error *error)
{
    struct call call = infer_prepare(graph, node, error);
    bool ok = infer_call(&call);
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        node->outputs[i]->content = NULL;
        struct shape *shape = &node->outputs[i]->tensor.shape;
        if (!ok)
            shape->rank = RANK_UNKNOWN;
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->dims[axis] == DIM_UNKNOWN)
                shape->dims[axis] = graph_new_symbol(graph);
    }
    if (ok)
        follow_content(graph, &call);
    node->is_misshapen = !ok;
    return ok || (graph->parent && error->code == ERROR_INVALID && conform_types(&call));
}

void infer_inputs(struct graph *graph)
{
    graph->symbol_count = ROWS_SYMBOL;
    for (int i = 0; i < graph->input_count; i++) {
        struct shape *shape = &graph->inputs[i]->tensor.shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (!dim_is_constant(shape->dims[axis]))
                shape->dims[axis] = graph_new_symbol(graph);
    }
}

bool infer_graph(struct graph *graph, struct error *error)
{
    for (struct graph *child = graph->first_child; child; child = child->next_sibling)
        if (!infer_graph(child, error))
            return false;
    infer_inputs(graph);
    graph_each_node(node, graph)
        if (!infer_node(graph, node, error))
            return node_blame(node, error);
    return true;
}

bool node_blame(const struct node *node, struct error *error)
{
    return error_wrap(error, "node '%s' (%s)", node->name, node->op->name);
}
