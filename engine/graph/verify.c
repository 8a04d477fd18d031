#include "engine/graph/verify.h"

#include "engine/graph/infer.h"

struct tally {
    bool defined;
    int uses;
};

static bool verify_inputs(const struct graph *graph, const struct node *node, struct tally *tallies,
                          struct error *error)
{
    for (int i = 0; i < node->input_count; i++) {
        const struct value *value = node->inputs[i];
        if (!value)
            continue;
        if (value->id >= graph->value_count || graph->values[value->id] != value)
            return error_fail(error, ERROR_SYSTEM, "input %d belongs to another graph", i);
        if (!tallies[value->id].defined && !value_is_constant(value))
            return error_fail(error, ERROR_SYSTEM, "input %d is used before it is made", i);
        tallies[value->id].uses++;
    }
    return true;
}

static bool verify_outputs(const struct graph *graph, struct arena *arena, const struct node *node,
                           struct tally *tallies, struct error *error)
{
    const struct tensor **in = arena_new(arena, const struct tensor *, node->input_count);
    struct tensor **out = arena_new(arena, struct tensor *, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    for (int i = 0; i < node->output_count; i++)
        out[i] = arena_new(arena, struct tensor, 1);
    bool inferred = infer_call(&(struct call){node, in, out, error});
    if (!inferred && !graph->parent)
        return false;

    for (int i = 0; i < node->output_count; i++) {
        const struct value *value = node->outputs[i];
        if (!value)
            continue;
        if (value->producer != node || tallies[value->id].defined)
            return error_fail(error, ERROR_SYSTEM, "output %d is made elsewhere too", i);
        if (inferred && !tensor_fits(&value->tensor, out[i]))
            return error_fail(error, ERROR_SYSTEM, "output %d is %s %s, but is recorded as %s %s",
                              i, dtype_name(out[i]->dtype), shape_string(&out[i]->shape),
                              dtype_name(value->tensor.dtype), shape_string(&value->tensor.shape));
        tallies[value->id].defined = true;
    }
    return true;
}

struct verifier {
    const struct graph *graph;
    struct error *error;
    struct arena arena;
};

static bool verify(void *context)
{
    struct verifier *verifier = context;
    const struct graph *graph = verifier->graph;
    struct arena *arena = &verifier->arena;
    struct error *error = verifier->error;
    struct tally *tallies = arena_new(arena, struct tally, graph->value_count);
    for (int i = 0; i < graph->input_count; i++)
        tallies[graph->inputs[i]->id].defined = true;
    graph_each_node(node, graph)
        if (!verify_inputs(graph, node, tallies, error) ||
            !verify_outputs(graph, arena, node, tallies, error))
            return node_blame(node, error);
    if (!verify_inputs(graph, &graph->sink, tallies, error))
        return error_wrap(error, "the graph's outputs");
    for (int i = 0; i < graph->value_count; i++)
        if (tallies[i].uses != graph->values[i]->user_count)
            return error_fail(error, ERROR_SYSTEM, "value %d has %d uses, but lists %d", i,
                              tallies[i].uses, graph->values[i]->user_count);
    return true;
}

bool graph_verify(const struct graph *graph, struct error *error)
{
    struct verifier verifier = {graph, error};
    bool ok = arena_guard(&verifier.arena, verify, &verifier, error);
    arena_free(&verifier.arena);
    return ok;
}
