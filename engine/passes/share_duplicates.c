/* Computes once what several nodes compute alike, such as a shape or a transposed input. */
#include "engine/passes/passes.h"

#include "engine/base/map.h"

#include <string.h>

/* What is compared, as text. Anything too long for it is not worth comparing. */
struct key {
    char text[1024];
    size_t length;
};

static bool add(struct key *key, const void *bytes, size_t size_bytes)
{
    if (key->length + 2 * size_bytes + 2 > sizeof key->text)
        return false;
    for (size_t i = 0; i < size_bytes; i++) {
        uint8_t byte = ((const uint8_t *)bytes)[i];
        key->text[key->length++] = (char)('a' + (byte >> 4));
        key->text[key->length++] = (char)('a' + (byte & 15));
    }
    key->text[key->length++] = ',';
    key->text[key->length] = '\0';
    return true;
}

static bool add_value(struct key *key, const struct value *value)
{
    if (!value_is_constant(value) || tensor_bytes(&value->tensor) > 64)
        return add(key, value ? &value->id : NULL, value ? sizeof value->id : 0);
    const struct tensor *tensor = &value->tensor;
    return add(key, &(uint8_t){tensor->dtype}, 1) &&
           add(key, tensor->shape.dims, tensor->shape.rank * sizeof(int64_t)) &&
           add(key, tensor->data, tensor_bytes(tensor));
}

static bool add_attr(struct key *key, const struct attr *attr)
{
    if (!add(key, attr->name, strlen(attr->name)))
        return false;
    switch (attr->kind) {
    case ATTR_KIND_INT: return add(key, &attr->i, sizeof attr->i);
    case ATTR_KIND_FLOAT: return add(key, &attr->f, sizeof attr->f);
    case ATTR_KIND_STRING: return add(key, attr->s, strlen(attr->s));
    case ATTR_KIND_INTS: return add(key, attr->ints, attr->count * sizeof *attr->ints);
    default: return false;
    }
}

static bool describe(const struct node *node, struct key *key)
{
    bool ok = add(key, node->op->name, strlen(node->op->name)) &&
              add(key, &node->input_count, sizeof node->input_count) &&
              add(key, &node->output_count, sizeof node->output_count) && !node->activation.kind;
    for (int i = 0; ok && i < node->input_count; i++)
        ok = add_value(key, node->inputs[i]);
    for (int i = 0; ok && i < node->output_count; i++)
        ok = add(key, "+", node->outputs[i] != NULL);
    for (int i = 0; ok && i < node->attr_count; i++)
        ok = add_attr(key, &node->attrs[i]);
    return ok;
}

void share_duplicates(struct builder *builder)
{
    struct graph *graph = builder->graph;
    struct map seen = {0};
    graph_each_node(node, graph) {
        struct key key;
        key.length = 0;
        if (node->op->flags & OP_RANDOM || !describe(node, &key))
            continue;
        const struct node *first = map_get(&seen, key.text);
        if (!first)
            map_put(&seen, graph->arena, arena_copy(graph->arena, key.text, key.length), node);
        for (int i = 0; first && i < node->output_count; i++)
            if (node->outputs[i])
                value_replace(graph, node->outputs[i], first->outputs[i]);
    }
}
