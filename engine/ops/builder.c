#include "engine/ops/builder.h"

#include "engine/graph/conform.h"
#include "engine/graph/fold.h"
#include "engine/graph/infer.h"
#include "engine/ops/table.h"

#include <string.h>

/* Enough for shapes, pads and scales. Weights are left to the pass that folds constants. */
enum { SMALL_ELEMENTS = 256 };

static bool any_result(const struct node *node, struct value *const *results)
{
    for (int i = 0; i < node->output_count; i++)
        if (results[i])
            return true;
    return false;
}

static bool import(struct builder *builder, struct node *node, struct value **results)
{
    struct call call = infer_prepare(builder->graph, node, builder->error);
    if (!conform_types(&call))
        return false;
    struct builder inner = {builder->graph, node, node->name, builder->error};
    return node->op->import(&inner, node, results) && !inner.failed;
}

bool node_computes(const struct node *node)
{
    return !node->op->moved_inputs && !(node->op->flags & (OP_READS_SHAPE | OP_DYNAMIC)) &&
           !node_is(node, "Cast") && !node_is(node, "BitCast") &&
           !node_is(node, "QuantizeLinear") && !node_is(node, "DequantizeLinear");
}

/* Folded now, its result would be rounded to 16 bits. */
static bool awaits_widening(const struct node *node)
{
    return node->outputs[0] && dtype_in(node->outputs[0]->tensor.dtype, DTYPES_HALF) &&
           (node_computes(node) || attr_int(node, "implied"));
}

/* Leaves `results` empty if the node stays in the graph. */
static bool settle(struct builder *builder, struct node *node, struct value **results)
{
    if (node->op->import && !import(builder, node, results))
        return false;
    if (any_result(node, results)) {
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] && !results[i])
                return builder_refuse(builder, "output %d is not supported; export without it", i);
        return true;
    }
    if (!infer_node(builder->graph, node, builder->error))
        return false;
    if (!awaits_widening(node))
        fold_node(builder->graph, node, SMALL_ELEMENTS, results);
    return true;
}

static struct value **adopt(struct builder *builder, struct node *node, bool is_from_file)
{
    struct graph *graph = builder->graph;
    int asked = node->output_count;
    bool ok = !builder->failed && conform_node(graph, node, is_from_file, builder->error);
    int count = (int)max_i64(asked, node->output_count);
    struct value **results = arena_new(graph->arena, struct value *, count);
    ok = ok && settle(builder, node, results);

    if (ok && !any_result(node, results))
        return memcpy(results, node->outputs, node->output_count * sizeof *results);
    if (!ok) {
        builder->failed = true;
        for (int i = 0; i < count; i++)
            results[i] = graph_add_value(graph);
    }
    graph_remove_node(graph, node);
    return results;
}

struct value **builder_adopt(struct builder *builder, struct node *node)
{
    return adopt(builder, node, true);
}

struct value **emit_node(struct builder *builder, const char *op, const struct attr *attrs,
                         struct value *const *inputs, int input_count, int output_count)
{
    struct graph *graph = builder->graph;
    struct node *node =
        graph_add_node(graph, op_find(op), input_count, output_count, builder->before);
    if (!node->op && !builder->failed) {
        builder_refuse(builder, "it needs the operator %s, which is not supported", op);
        builder->failed = true;
    }
    node->name = builder->name ? builder->name : op;
    for (int i = 0; i < input_count; i++)
        node_set_input(graph, node, i, inputs[i]);
    for (int i = 0; i < output_count; i++)
        node_add_output(graph, node, i);
    for (; node->op && attrs && attrs->name; attrs++)
        attr_set(graph, node, *attrs);
    return adopt(builder, node, false);
}

struct value *emit_ints(struct builder *builder, const int64_t *ints, int count)
{
    return attr_to_constant(builder->graph, &ATTR_INTS("", ints, count), DTYPE_NONE);
}

struct value *emit_scalar(struct builder *builder, enum dtype dtype, double scalar)
{
    struct value *value = graph_add_constant(builder->graph, dtype, &(struct shape){0});
    tensor_set(&value->tensor, 0, scalar);
    return value;
}

struct value *emit_scalar_like(struct builder *builder, struct value *like, double scalar)
{
    if (dtype_in(like->tensor.dtype, DTYPES_HALF))
        return emit_implied_cast(builder, emit_scalar(builder, DTYPE_F32, scalar),
                                 like->tensor.dtype);
    if (like->tensor.dtype != DTYPE_NONE)
        return emit_scalar(builder, like->tensor.dtype, scalar);
    return emit(builder, "CastLike", emit_scalar(builder, DTYPE_F64, scalar), like);
}

struct value *emit_cast(struct builder *builder, struct value *value, enum dtype dtype)
{
    if (value->tensor.dtype == dtype)
        return value;
    return emit_with(builder, "Cast", ATTRS(ATTR_INT("to", dtype)), value);
}

struct value *emit_implied_cast(struct builder *builder, struct value *value, enum dtype dtype)
{
    if (value->tensor.dtype != DTYPE_F32 || !dtype_in(dtype, DTYPES_HALF))
        return emit_cast(builder, value, dtype);
    return emit_with(builder, "Cast", ATTRS(ATTR_INT("to", dtype), ATTR_INT("implied", 1)), value);
}

struct value *emit_transpose(struct builder *builder, struct value *value, const int64_t *perm,
                             int rank)
{
    return emit_with(builder, "Transpose", ATTRS(ATTR_INTS("perm", perm, rank)), value);
}
