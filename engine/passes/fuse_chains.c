/* Joins elementwise nodes whose results only feed each other, so that those never reach memory. */
#include "engine/ops/fused/chain.h"
#include "engine/passes/passes.h"

/* The links are in the reverse of an order in which they can run. */
struct group {
    int link_count, input_count;
    struct node *links[CHAIN_MAX_LINKS];
    struct value *inputs[CHAIN_MAX_INPUTS];
};

/*
 * A node of constants alone is left, as the builder would fold it. So is a Pow whose exponent has
 * axes, as it would become an input of the body and no longer be known.
 */
static bool is_link(const struct node *node)
{
    if (!node || !link_of(node, &(struct link){0}) ||
        (node_is(node, "Pow") && value_rank(node->inputs[1]) != 0))
        return false;
    bool varies = false;
    for (int i = 0; i < node->input_count; i++)
        varies |= node->inputs[i] && !value_is_constant(node->inputs[i]);
    return varies && node->outputs[0]->tensor.dtype == DTYPE_F32 &&
           value_rank(node->outputs[0]) != RANK_UNKNOWN;
}

static bool has_link(const struct group *group, const struct node *node)
{
    for (int i = 0; i < group->link_count; i++)
        if (group->links[i] == node)
            return true;
    return false;
}

static bool is_scalar_constant(const struct value *value)
{
    return value_is_constant(value) && value_rank(value) == 0;
}

static int find_input(const struct group *group, const struct value *value)
{
    int i = 0;
    while (i < group->input_count && group->inputs[i] != value)
        i++;
    return i;
}

/* False, with the group unchanged, if there is no room. */
static bool add_link(struct group *group, struct node *node)
{
    if (group->link_count == CHAIN_MAX_LINKS)
        return false;
    struct group grown = *group;
    grown.links[grown.link_count++] = node;
    int made = find_input(&grown, node->outputs[0]);
    if (made < grown.input_count)
        grown.inputs[made] = grown.inputs[--grown.input_count];
    for (int i = 0; i < node->input_count; i++) {
        struct value *value = node->inputs[i];
        if (!value || is_scalar_constant(value) || find_input(&grown, value) < grown.input_count)
            continue;
        if (grown.input_count == CHAIN_MAX_INPUTS)
            return false;
        grown.inputs[grown.input_count++] = value;
    }
    *group = grown;
    return true;
}

/* A link whose result is broadcast would be worked out again for each copy. */
static bool is_broadcast(const struct shape *shape, const struct shape *to)
{
    for (int i = 0, skipped = to->rank - shape->rank; i < to->rank; i++)
        if (to->dims[i] != 1 && (i < skipped || shape->dims[i - skipped] == 1))
            return true;
    return false;
}

static bool can_join(const struct group *group, const struct value *value)
{
    bool can = is_link(value->producer) &&
               !is_broadcast(&value->tensor.shape, &group->links[0]->outputs[0]->tensor.shape);
    for (int i = 0; can && i < value->user_count; i++)
        can = has_link(group, value->uses[i].node);
    return can;
}

static struct group group_ending_at(struct node *last)
{
    struct group group = {0};
    add_link(&group, last);
    for (int i = 0; i < group.input_count; i++)
        if (can_join(&group, group.inputs[i]) && add_link(&group, group.inputs[i]->producer))
            i = -1;
    return group;
}

/* What stands for a value in the body, where `results` are those of the links. */
static struct value *inner_value(struct graph *body, const struct group *group,
                                 struct value *const *results, const struct value *value)
{
    for (int i = 0; i < group->link_count; i++)
        if (group->links[i] == value->producer)
            return results[i];
    return is_scalar_constant(value) ? graph_share_constant(body, &value->tensor)
                                     : body->inputs[find_input(group, value)];
}

static void fuse(struct builder *builder, const struct group *group)
{
    struct builder inner = builder_for_body(builder);
    for (int i = 0; i < group->input_count; i++)
        body_add_input(inner.graph, group->inputs[i]);
    struct value *results[CHAIN_MAX_LINKS] = {0};
    for (int i = group->link_count - 1; i >= 0; i--) {
        const struct node *link = group->links[i];
        struct value *inputs[3] = {0};
        for (int j = 0; j < link->input_count; j++)
            if (link->inputs[j])
                inputs[j] = inner_value(inner.graph, group, results, link->inputs[j]);
        results[i] = emit_copy(&inner, link, inputs);
    }
    graph_add_output(inner.graph, results[0]);
    builder->failed |= inner.failed;
    builder_aim(builder, group->links[0]);
    const struct attr *attrs = ATTRS({"body", ATTR_KIND_GRAPH, .graph = inner.graph});
    value_replace(builder->graph, group->links[0]->outputs[0],
                  emit_node(builder, "Chain", attrs, group->inputs, group->input_count, 1)[0]);
}

/* Such as the body of a Chain. */
static bool is_subgraph_of_links(const struct graph *graph)
{
    graph_each_node(node, graph)
        if (!link_of(node, &(struct link){0}))
            return false;
    return graph->parent;
}

void fuse_chains(struct builder *builder)
{
    struct graph *graph = builder->graph;
    if (is_subgraph_of_links(graph))
        return;
    for (struct node *node = graph->last; node && !builder->failed; node = node->previous) {
        struct group group = is_link(node) ? group_ending_at(node) : (struct group){0};
        if (group.link_count < 2)
            continue;
        fuse(builder, &group);
        node = node->previous; /* the Chain */
        for (int i = 0; i < group.link_count && !builder->failed; i++)
            graph_remove_node(graph, group.links[i]);
    }
}
