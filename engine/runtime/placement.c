#include "engine/runtime/placement.h"

#include <fnmatch.h>

static bool is_control_flow(const struct node *node)
{
    return node->op->flags & OP_DYNAMIC && node_has_subgraph(node);
}

/* A node that fuses several layers answers to the name of each. */
static bool matches(const char *glob, const struct node *fused)
{
    const struct attr *body = is_control_flow(fused) ? NULL : attr_find(fused, "body");
    for (const struct node *node = body ? body->graph->first : NULL; node; node = node->next)
        if (matches(glob, node))
            return true;
    return fnmatch(glob, fused->name, 0) == 0;
}

/* If and Loop stay, as the steps inside them are placed one by one. */
struct placement placement_of(const struct node *node, const struct model_options *options)
{
    for (int i = 0; i < options->placement_count && !is_control_flow(node); i++)
        if (matches(options->placements[i].glob, node))
            return options->placements[i];
    return (struct placement){"*", ANY_DEVICE, options->gpu};
}

/* They point into the host's memory, and only the operators' own code knows them. */
static bool reads_strings(const struct node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->tensor.dtype == DTYPE_BYTES)
            return true;
    return false;
}

bool placement_needs_kernel(const struct node *node)
{
    return !node->is_misshapen && !reads_strings(node) &&
           !(node->op->flags & (OP_VIEW | OP_DYNAMIC | OP_RANDOM));
}

bool placement_is_on_gpu(const struct node *node, const struct model_options *options)
{
    const struct gpu *gpu = placement_of(node, options).gpu;
    return gpu && placement_needs_kernel(node) && gpu->backend->select(gpu->backend, node);
}

bool placement_uses_gpu(const struct model_options *options)
{
    for (int i = 0; i < options->placement_count; i++)
        if (options->placements[i].gpu)
            return true;
    return options->gpu != NULL;
}

static bool matches_origin(const char *glob, const struct node *node)
{
    for (const char *const *name = node->origins; name && *name; name++)
        if (fnmatch(glob, *name, 0) == 0)
            return true;
    return false;
}

static const struct node *find_match(const char *glob, const struct graph *graph,
                                     bool (*is_match)(const char *, const struct node *))
{
    graph_each_node(node, graph)
        if (is_match(glob, node))
            return node;
    const struct node *found = NULL;
    for (struct graph *child = graph->first_child; child && !found; child = child->next_sibling)
        found = find_match(glob, child, is_match);
    return found;
}

bool placements_check(const struct graph *graph, const struct model_options *options,
                      struct text *warnings, struct error *error)
{
    for (int i = 0; i < options->placement_count; i++) {
        const char *glob = options->placements[i].glob;
        if (find_match(glob, graph, matches))
            continue;
        const struct node *heir = find_match(glob, graph, matches_origin);
        if (!heir)
            return error_fail(error, ERROR_INVALID,
                              "the placement '%s' matches no node of the optimized graph; 'inferd "
                              "inspect' lists them",
                              glob);
        text_printf(warnings, "the placement '%s' has no effect, as its node is fused into '%s'\n",
                    glob, heir->name);
    }
    return true;
}
