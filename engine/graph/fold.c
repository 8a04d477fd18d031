#include "engine/graph/fold.h"

#include "engine/graph/infer.h"

static bool content_is_constant(const struct value *value)
{
    for (int64_t i = 0; value->content && i < tensor_count(&value->tensor); i++)
        if (!dim_is_constant(value->content[i]))
            return false;
    return value->content != NULL;
}

static bool fold_content(struct graph *graph, const struct node *node, struct value **results)
{
    for (int k = 0; k < node->output_count; k++)
        if (!node->outputs[k] || !content_is_constant(node->outputs[k]))
            return false;
    for (int k = 0; k < node->output_count; k++) {
        const struct value *value = node->outputs[k];
        results[k] = graph_add_constant(graph, value->tensor.dtype, &value->tensor.shape);
        for (int64_t i = 0; i < tensor_count(&value->tensor); i++)
            tensor_set_int(&results[k]->tensor, i, value->content[i]);
    }
    return true;
}

/* The number of elements that running a node would make, or -1 if it cannot run now. */
static int64_t count_results(const struct node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !value_is_constant(node->inputs[i]))
            return -1;
    if (node_has_subgraph(node) || node->is_misshapen || node->op->flags & OP_RANDOM)
        return -1;
    int64_t count = 0;
    for (int i = 0; i < node->output_count; i++) {
        const struct tensor *out = node->outputs[i] ? &node->outputs[i]->tensor : NULL;
        if (out && !dtype_in(out->dtype, DTYPES_TENSOR))
            return -1;
        if (out && !(node->op->flags & OP_DYNAMIC)) {
            if (!shape_is_constant(&out->shape))
                return -1;
            count += tensor_count(out);
        }
    }
    return count;
}

/* The graph takes the strings of a result, if they are few: one may have been repeated. */
static bool keep_strings(struct graph *graph, struct tensor *result, int64_t max_bytes)
{
    if (result->dtype != DTYPE_BYTES)
        return true;
    /* A failure must not abandon the workspace. */
    jmp_buf *guard = graph->arena->on_failure;
    graph->arena->on_failure = NULL;
    bool ok = tensor_string_bytes(result) <= (size_t)max_bytes &&
              tensor_copy(result, result, graph->arena);
    graph->arena->on_failure = guard;
    return ok;
}

static bool run_node(struct graph *graph, const struct node *node, int64_t count, int64_t most,
                     struct value **results)
{
    struct error problem = {0};
    struct call call = infer_prepare(graph, node, &problem);
    struct tensor **out = arena_new(graph->arena, struct tensor *, node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        results[i] = node->outputs[i] ? graph_add_value(graph) : NULL;
        if (results[i]) {
            results[i]->tensor = node->outputs[i]->tensor;
            out[i] = &results[i]->tensor;
        }
    }

    struct workspace workspace = {.limit_bytes = graph->memory_limit_bytes};
    call.out = out;
    call.workspace = &workspace;
    call.team = &(struct team){0};
    bool dynamic = node->op->flags & OP_DYNAMIC, ok = true;
    for (int i = 0; ok && !dynamic && i < node->output_count; i++)
        ok = !out[i] || call_allocate(&call, i, &out[i]->shape);
    ok = ok && ((!dynamic && count == 0) || node->op->run(&call));
    for (int i = 0; ok && i < node->output_count; i++)
        ok = !out[i] || keep_strings(graph, out[i], most);
    workspace_free(&workspace);

    for (int i = 0; !ok && i < node->output_count; i++) {
        if (results[i])
            value_release(results[i]);
        results[i] = NULL;
    }
    /* What a model becomes must not depend on how full the server was. */
    if (!ok && problem.code == ERROR_BUSY)
        arena_abandon(graph->arena);
    return ok;
}

bool fold_node(struct graph *graph, const struct node *node, int64_t max_elements,
               struct value **results)
{
    if (fold_content(graph, node, results))
        return true;
    int64_t count = count_results(node);
    if (count >= 0 && node->op->flags & OP_VIEW) {
        struct tensor view = node->outputs[0]->tensor;
        view.data = node->inputs[0]->tensor.data;
        results[0] = graph_share_constant(graph, &view);
        return true;
    }
    return count >= 0 && count <= max_elements &&
           run_node(graph, node, count, max_elements, results);
}
