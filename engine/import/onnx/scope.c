/*
 * Turns names into values. A name is imported when it is first asked for, so initializers that
 * nothing uses are never read, and nodes that a tool left out of order still load.
 */
#include "engine/import/onnx/importer.h"

struct pending_node {
    const Onnx__Node *proto;
    bool started;
};

/* One of these says where the value comes from; none, for an input that was left out. */
struct binding {
    struct value *value;
    Onnx__Tensor *tensor;
    const Onnx__SparseTensor *sparse_tensor;
    struct pending_node *node;
    struct value *widened; /* see scope_resolve_weights */
};

static struct binding *declare(struct scope *scope, const char *name)
{
    struct binding *binding = arena_new(scope->importer->arena, struct binding, 1);
    map_put(&scope->names, scope->importer->arena, or_empty(name), binding);
    return binding;
}

struct scope scope_nested(struct scope *parent, struct frame *frame)
{
    return (struct scope){parent->importer,
                          frame,
                          parent,
                          .opset = parent->opset,
                          .arguments = parent->arguments,
                          .prefix = parent->prefix};
}

void scope_bind(struct scope *scope, const char *name, struct value *value)
{
    declare(scope, name)->value = value;
    if (value && !value->name)
        value->name = arena_printf(scope->frame->builder.graph->arena, "%s", or_empty(name));
}

bool scope_is_absent(const struct scope *scope, const char *name)
{
    for (; *name && scope; scope = scope->parent) {
        const struct binding *binding = map_get(&scope->names, name);
        if (binding)
            return !binding->value && !binding->tensor && !binding->sparse_tensor && !binding->node;
    }
    return !*name;
}

static bool import_initializer(struct scope *scope, const char *name, const struct binding *binding)
{
    struct importer *importer = scope->importer;
    struct graph *graph = scope->frame->builder.graph;
    struct value *value = binding->tensor
                              ? import_tensor(importer, graph, binding->tensor)
                              : import_sparse_tensor(importer, graph, binding->sparse_tensor);
    value = value ? value : problem_note(importer->import, graph, "tensor", name, NULL);
    scope_bind(scope, name, value);
    return value != NULL;
}

static bool import_pending(struct scope *scope, struct pending_node *node)
{
    node->started = true;
    return import_node(scope, node->proto);
}

struct value *scope_resolve(struct scope *scope, const char *name)
{
    name = or_empty(name);
    for (struct scope *owner = scope; owner; owner = owner->parent) {
        const struct binding *binding = map_get(&owner->names, name);
        if (!binding)
            continue;
        if (binding->node && !binding->node->started && !import_pending(owner, binding->node))
            return NULL;
        if ((binding->tensor || binding->sparse_tensor) &&
            !import_initializer(owner, name, binding))
            return NULL;
        binding = map_get(&owner->names, name);
        if (binding->value)
            return frame_capture(scope->frame, owner->frame, binding->value);
        break;
    }
    error_set(scope->importer->error, ERROR_INVALID,
              "'%s' is used, but nothing makes it, or it depends on itself", name);
    return NULL;
}

struct value *scope_resolve_weights(struct scope *scope, const char *name)
{
    struct scope *owner = scope;
    struct binding *binding = NULL;
    while (owner && !(binding = map_get(&owner->names, or_empty(name))))
        owner = owner->parent;
    if (!binding || !binding->tensor || !tensor_low_bits(binding->tensor))
        return scope_resolve(scope, name);
    struct graph *graph = owner->frame->builder.graph;
    if (!binding->widened)
        binding->widened =
            import_low_bit_tensor(scope->importer, graph, binding->tensor)
                ?: problem_note(scope->importer->import, graph, "tensor", name, NULL);
    return binding->widened ? frame_capture(scope->frame, owner->frame, binding->widened) : NULL;
}

bool scope_import_nodes(struct scope *scope, Onnx__Node **nodes, size_t count)
{
    struct pending_node *pending = arena_new(scope->importer->arena, struct pending_node, count);
    for (size_t i = 0; i < count; i++) {
        pending[i].proto = nodes[i];
        for (size_t k = 0; k < nodes[i]->n_output; k++) {
            const char *name = nodes[i]->output[k];
            if (*name && map_get(&scope->names, name))
                return error_fail(scope->importer->error, ERROR_INVALID, "'%s' is made twice",
                                  name);
            declare(scope, name)->node = &pending[i];
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!pending[i].started && !import_pending(scope, &pending[i]))
            return false;
    return true;
}

struct value **scope_import_graph(struct scope *scope, const Onnx__Graph *proto)
{
    for (size_t i = 0; i < proto->n_initializer; i++)
        declare(scope, proto->initializer[i]->name)->tensor = proto->initializer[i];
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const Onnx__SparseTensor *sparse = proto->sparse_initializer[i];
        declare(scope, sparse->values ? sparse->values->name : NULL)->sparse_tensor = sparse;
    }
    if (!scope_import_nodes(scope, proto->node, proto->n_node))
        return NULL;

    struct value **outputs = arena_new(scope->importer->arena, struct value *, proto->n_output);
    for (size_t i = 0; i < proto->n_output; i++) {
        outputs[i] = scope_resolve(scope, proto->output[i]->name);
        if (!outputs[i])
            return NULL;
    }
    return outputs;
}
