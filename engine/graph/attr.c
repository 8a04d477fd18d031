/* Reading and setting a node's attributes. */
#include "engine/graph/graph.h"

#include "engine/graph/conform.h"

#include <string.h>

static struct attr *find(const struct node *node, const char *name)
{
    for (int i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0)
            return &node->attrs[i];
    return NULL;
}

const struct attr *attr_find(const struct node *node, const char *name)
{
    return find(node, name);
}

int64_t attr_int(const struct node *node, const char *name)
{
    const struct attr *attr = find(node, name);
    return attr ? attr->i : 0;
}

float attr_float(const struct node *node, const char *name)
{
    const struct attr *attr = find(node, name);
    return attr ? attr->f : 0;
}

const char *attr_string(const struct node *node, const char *name)
{
    const struct attr *attr = find(node, name);
    return attr ? attr->s : "";
}

int attr_choice(const struct node *node, const char *name)
{
    return (int)attr_int(node, name);
}

bool attr_is_at_most(const struct node *node, const char *name, int64_t most)
{
    const struct attr *attr = find(node, name);
    for (int i = 0; attr && i < attr->count; i++)
        if (attr->ints[i] > most)
            return false;
    return true;
}

static void copy_payload(struct graph *graph, struct attr *attr)
{
    struct arena *arena = graph->arena;
    if (attr->kind == ATTR_KIND_STRING) {
        attr->s = arena_printf(arena, "%s", attr->s);
    } else if (attr->kind == ATTR_KIND_INTS) {
        attr->ints = arena_copy(arena, attr->ints, attr->count * sizeof *attr->ints);
    } else if (attr->kind == ATTR_KIND_FLOATS) {
        attr->floats = arena_copy(arena, attr->floats, attr->count * sizeof *attr->floats);
    } else if (attr->kind == ATTR_KIND_STRINGS) {
        const char **strings = arena_new(arena, const char *, attr->count);
        for (int i = 0; i < attr->count; i++)
            strings[i] = arena_printf(arena, "%s", attr->strings[i]);
        attr->strings = strings;
    } else if (attr->kind == ATTR_KIND_TENSOR) {
        /* The blob of a constant goes when no node has it as an input. */
        struct tensor *tensor = arena_copy(arena, attr->tensor, sizeof *tensor);
        tensor->data = arena_copy(arena, tensor->data, tensor_bytes(tensor));
        attr->tensor = tensor;
    }
}

void attr_set(struct graph *graph, struct node *node, struct attr attr)
{
    if (!attr.is_lent)
        copy_payload(graph, &attr);
    attr.name = arena_copy(graph->arena, attr.name, strlen(attr.name));
    if (attr.kind == ATTR_KIND_STRING)
        attr.i = conform_choice(node->op, attr.name, attr.s);
    if (attr.kind == ATTR_KIND_GRAPH)
        attr.graph->owner = node;

    struct attr *place = find(node, attr.name);
    if (!place) {
        node->attrs = arena_grow(graph->arena, node->attrs, node->attr_count, sizeof attr);
        place = &node->attrs[node->attr_count++];
    }
    *place = attr;
}

void attr_remove(struct node *node, const char *name)
{
    struct attr *attr = find(node, name);
    if (attr)
        *attr = node->attrs[--node->attr_count];
}

struct value *attr_to_constant(struct graph *graph, const struct attr *attr, enum dtype float_dtype)
{
    if (attr->kind == ATTR_KIND_TENSOR) {
        struct value *value = graph_add_constant(graph, attr->tensor->dtype, &attr->tensor->shape);
        memcpy(value->tensor.data, attr->tensor->data, tensor_bytes(attr->tensor));
        return value;
    }
    bool is_list = attr->kind == ATTR_KIND_INTS || attr->kind == ATTR_KIND_FLOATS;
    bool is_int = attr->kind == ATTR_KIND_INTS || attr->kind == ATTR_KIND_INT;
    struct shape shape = {is_list, {attr->count}};
    struct value *value = graph_add_constant(graph, is_int ? DTYPE_I64 : float_dtype, &shape);
    for (int64_t i = 0; i < shape_count(&shape); i++) {
        if (is_int)
            tensor_set_int(&value->tensor, i, is_list ? attr->ints[i] : attr->i);
        else
            tensor_set(&value->tensor, i, is_list ? attr->floats[i] : attr->f);
    }
    return value;
}
