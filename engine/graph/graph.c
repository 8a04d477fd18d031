#include "engine/graph/graph.h"

#include "engine/base/blob.h"
#include "engine/graph/op.h"
#include "engine/graph/origin.h"

#include <string.h>

struct graph *graph_create(struct arena *arena, size_t memory_limit_bytes)
{
    struct graph *graph = arena_new(arena, struct graph, 1);
    graph->arena = arena;
    graph->memory_limit_bytes = memory_limit_bytes;
    return graph;
}

struct graph *graph_create_child(struct graph *parent)
{
    struct graph *graph = graph_create(parent->arena, parent->memory_limit_bytes);
    graph->parent = parent;
    graph->next_sibling = parent->first_child;
    if (graph->next_sibling)
        graph->next_sibling->link = &graph->next_sibling;
    graph->link = &parent->first_child;
    parent->first_child = graph;
    return graph;
}

void graph_release(struct graph *graph)
{
    while (graph->first_child)
        graph_release(graph->first_child);
    for (int i = 0; i < graph->value_count; i++)
        value_release(graph->values[i]);
    if (graph->parent)
        *graph->link = graph->next_sibling;
    if (graph->next_sibling)
        graph->next_sibling->link = graph->link;
}

/* ---- Values ---------------------------------------------------------------------------------- */

struct value *graph_add_value(struct graph *graph)
{
    struct value *value = arena_new(graph->arena, struct value, 1);
    value->id = graph->value_count;
    value->tensor.shape.rank = RANK_UNKNOWN;
    graph->values = arena_grow(graph->arena, graph->values, graph->value_count, sizeof value);
    graph->values[graph->value_count++] = value;
    return value;
}

struct value *graph_add_input(struct graph *graph, const char *name)
{
    struct value *value = graph_add_value(graph);
    value->is_input = true;
    value->name = name ? arena_printf(graph->arena, "%s", name) : NULL;
    graph->inputs = arena_grow(graph->arena, graph->inputs, graph->input_count, sizeof value);
    graph->inputs[graph->input_count++] = value;
    return value;
}

struct value *graph_add_input_like(struct graph *graph, const struct value *like)
{
    struct value *value = graph_add_input(graph, like->name);
    value->tensor = (struct tensor){like->tensor.dtype, like->tensor.shape};
    value->item_dtype = like->item_dtype;
    struct shape *shape = &value->tensor.shape;
    for (int i = 0; i < shape->rank; i++)
        if (!dim_is_constant(shape->dims[i]))
            shape->dims[i] = graph_new_symbol(graph);
    return value;
}

void graph_add_output(struct graph *graph, struct value *value)
{
    struct node *sink = &graph->sink;
    sink->inputs = arena_grow(graph->arena, sink->inputs, sink->input_count, sizeof value);
    sink->use_places = arena_grow(graph->arena, sink->use_places, sink->input_count, sizeof(int));
    node_set_input(graph, sink, sink->input_count++, value);
}

struct value *graph_add_constant(struct graph *graph, enum dtype dtype, const struct shape *shape)
{
    struct value *value = graph_add_value(graph);
    value->tensor = (struct tensor){dtype, *shape};
    size_t size_bytes = tensor_bytes(&value->tensor);
    /* Past the budget too, it is the budget that refuses, and says why. */
    if (size_bytes <= graph->memory_limit_bytes || size_bytes > (size_t)budget_limit().size_bytes)
        value->tensor.data = blob_alloc(size_bytes);
    if (!value->tensor.data)
        arena_abandon(graph->arena);
    return value;
}

struct value *graph_share_constant(struct graph *graph, const struct tensor *tensor)
{
    struct value *value = graph_add_value(graph);
    value->tensor = *tensor;
    blob_retain(tensor->data);
    return value;
}

int64_t graph_new_symbol(struct graph *graph)
{
    return graph->symbol_count < DIM_MAX_SYMBOL ? dim_symbol(++graph->symbol_count) : DIM_UNKNOWN;
}

void value_generalize(struct value *value, const struct value *other)
{
    if (value->tensor.dtype != other->tensor.dtype)
        value->tensor.dtype = DTYPE_NONE;
    if (value->item_dtype != other->item_dtype)
        value->item_dtype = DTYPE_NONE;
    struct shape *shape = &value->tensor.shape;
    if (shape->rank != value_rank(other))
        shape->rank = RANK_UNKNOWN;
    for (int i = 0; i < shape->rank; i++)
        if (!dim_is_constant(shape->dims[i]) || shape->dims[i] != other->tensor.shape.dims[i])
            shape->dims[i] = DIM_UNKNOWN;
}

void value_release(struct value *value)
{
    blob_release(value->tensor.data);
    value->tensor.data = NULL;
}

void value_replace(struct graph *graph, struct value *old, struct value *new)
{
    if (old == new)
        return;
    if (!new->name)
        new->name = old->name;
    while (old->user_count > 0) {
        struct use use = old->uses[old->user_count - 1];
        node_set_input(graph, use.node, use.input, new);
    }
    old->heir = new->producer;
}

bool value_as_scalar(const struct value *value, double *scalar)
{
    if (!value_is_constant(value) || tensor_count(&value->tensor) != 1 ||
        value->tensor.dtype == DTYPE_BYTES)
        return false;
    *scalar = tensor_get(&value->tensor, 0);
    return true;
}

struct node *value_made_by(const struct value *value, const char *op)
{
    return value && node_is(value->producer, op) ? value->producer : NULL;
}

const struct value *value_under_views(const struct value *value)
{
    while (value && value->producer && value->producer->op->flags & OP_VIEW)
        value = value->producer->inputs[0];
    return value;
}

struct node *value_sole_user(const struct value *value)
{
    return value->user_count == 1 && value->uses[0].node->op ? value->uses[0].node : NULL;
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

static void link_node(struct graph *graph, struct node *node, struct node *before)
{
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

static void unlink_node(struct graph *graph, struct node *node)
{
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
}

struct node *graph_add_node(struct graph *graph, const struct op *op, int input_count,
                            int output_count, struct node *before)
{
    struct node *node = arena_new(graph->arena, struct node, 1);
    *node = (struct node){
        .op = op,
        .name = "",
        .opset = OPSET_NEWEST,
        .inputs = arena_new(graph->arena, struct value *, input_count),
        .outputs = arena_new(graph->arena, struct value *, output_count),
        .input_count = input_count,
        .output_count = output_count,
        .use_places = arena_new(graph->arena, int, input_count),
    };
    link_node(graph, node, before);
    return node;
}

void graph_remove_node(struct graph *graph, struct node *node)
{
    origins_bequeath(node);
    for (int i = 0; i < node->input_count; i++)
        node_set_input(graph, node, i, NULL);
    for (int i = 0; i < node->attr_count; i++)
        if (node->attrs[i].kind == ATTR_KIND_GRAPH)
            graph_release(node->attrs[i].graph);
    unlink_node(graph, node);
}

void graph_move_node(struct graph *graph, struct node *node, struct node *before)
{
    unlink_node(graph, node);
    link_node(graph, node, before);
}

void graph_prune(struct graph *graph)
{
    graph_each_node_reversed(node, graph) {
        bool used = false;
        for (int i = 0; i < node->output_count; i++)
            used |= node->outputs[i] && node->outputs[i]->user_count > 0;
        if (!used)
            graph_remove_node(graph, node);
    }
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->user_count == 0)
            value_release(graph->values[i]);
}

void node_set_input(struct graph *graph, struct node *node, int index, struct value *value)
{
    struct value *old = node->inputs[index];
    if (old) {
        int place = node->use_places[index];
        struct use moved = old->uses[place] = old->uses[--old->user_count];
        moved.node->use_places[moved.input] = place;
        old->heir = node;
    }
    node->inputs[index] = value;
    if (!value)
        return;
    if (value->user_count == value->user_capacity) {
        value->uses = arena_grow(graph->arena, value->uses, value->user_count, sizeof *value->uses);
        value->user_capacity = value->user_count ? 2 * value->user_count : 1;
    }
    node->use_places[index] = value->user_count;
    value->uses[value->user_count++] = (struct use){node, index};
}

void node_drop_input(struct graph *graph, struct node *node, int index)
{
    struct value *old = node->inputs[index];
    node_set_input(graph, node, index, NULL);
    if (old && old->user_count == 0)
        value_release(old);
}

struct value *node_add_output(struct graph *graph, struct node *node, int index)
{
    struct value *value = graph_add_value(graph);
    value->producer = node;
    node->outputs[index] = value;
    return value;
}

bool node_has_subgraph(const struct node *node)
{
    for (int i = 0; i < node->attr_count; i++)
        if (node->attrs[i].kind == ATTR_KIND_GRAPH)
            return true;
    return false;
}

bool node_is(const struct node *node, const char *op)
{
    return node && node->op && strcmp(node->op->name, op) == 0;
}

bool node_is_among(const struct node *node, const char *const *ops)
{
    while (*ops && !node_is(node, *ops))
        ops++;
    return *ops;
}
