#include "engine/ops/lowering.h"

#include "engine/ops/common/expect.h"

bool builder_needs_rank(struct builder *builder, const struct value *value, const char *name)
{
    return value_rank(value) != RANK_UNKNOWN ||
           builder_refuse(
               builder,
               "the rank of %s is not known at load; declare the shapes of the model's "
               "inputs, with names for the dimensions that vary, or put a Reshape before this node",
               name);
}

bool builder_expect_rank(struct builder *builder, const struct value *value, const char *name,
                         int rank)
{
    return !value || value_rank(value) == RANK_UNKNOWN || value_rank(value) == rank ||
           builder_fail(builder, "%s has shape %s, but must have rank %d", name,
                        shape_string(&value->tensor.shape), rank);
}

void builder_expect_range(struct builder *builder, const char *name, int64_t number, int64_t least,
                          int64_t most)
{
    builder->failed = builder->failed || !expect_range(builder->error, name, number, least, most);
}

const struct attr *attrs_of(struct builder *builder, const struct node *node)
{
    struct attr *attrs = arena_new(builder->graph->arena, struct attr, node->attr_count + 1);
    for (int i = 0; i < node->attr_count; i++)
        attrs[i] = node->attrs[i];
    return attrs;
}

struct value *emit_int(struct builder *builder, int64_t number)
{
    return emit_ints(builder, &number, 1);
}

struct value *emit_dims(struct builder *builder, struct value *value, int from, int to)
{
    return emit_with(builder, "Shape", ATTRS(ATTR_INT("start", from), ATTR_INT("end", to)), value);
}

struct value *emit_dim(struct builder *builder, struct value *value, int axis)
{
    return emit_dims(builder, value, axis, axis == -1 ? MAX_RANK : axis + 1);
}

struct value *emit_span(struct builder *builder, struct value *value, int from, int to)
{
    int rank = value_rank(value);
    if (rank == RANK_UNKNOWN)
        return emit(builder, "ReduceProd", emit_dims(builder, value, from, to));

    /* Symbols are followed through Mul. */
    struct value *product = emit_int(builder, 1);
    for (int64_t i = max_i64(axis_of(from, rank), 0); i < min_i64(axis_of(to, rank), rank); i++)
        product = emit(builder, "Mul", product, emit_dim(builder, value, (int)i));
    return product;
}

static struct value *emit_rank(struct builder *builder, struct value *value)
{
    if (value_rank(value) != RANK_UNKNOWN)
        return emit_scalar(builder, DTYPE_I64, value_rank(value));
    return emit(builder, "Size", emit(builder, "Shape", value));
}

struct value *emit_axes_from(struct builder *builder, struct value *value, int64_t first)
{
    struct value *end = first < 0 ? emit_scalar(builder, DTYPE_I64, 0) : emit_rank(builder, value);
    return emit(builder, "Range", emit_scalar(builder, DTYPE_I64, (double)first), end,
                emit_scalar(builder, DTYPE_I64, 1));
}

struct value *emit_count_to(struct builder *builder, struct value *size)
{
    return emit(builder, "Range", emit_scalar(builder, DTYPE_I64, 0),
                emit(builder, "Squeeze", size), emit_scalar(builder, DTYPE_I64, 1));
}

struct value *emit_concat(struct builder *builder, int axis, struct value *const *parts, int count)
{
    if (count == 1)
        return parts[0];
    return emit_node(builder, "Concat", ATTRS(ATTR_INT("axis", axis)), parts, count, 1)[0];
}

struct value *emit_reshape(struct builder *builder, struct value *value, struct value *const *sizes,
                           int count)
{
    struct value *shape =
        count > 0 ? emit_concat(builder, 0, sizes, count) : emit_ints(builder, (int64_t[]){0}, 0);
    return emit_with(builder, "Reshape", ATTRS(ATTR_INT("allowzero", 1)), value, shape);
}

struct value *emit_unsqueeze(struct builder *builder, struct value *value, const int64_t *axes,
                             int count)
{
    return count ? emit(builder, "Unsqueeze", value, emit_ints(builder, axes, count)) : value;
}

struct value *emit_slice(struct builder *builder, struct value *value, int axis,
                         struct value *start, struct value *end)
{
    return emit(builder, "Slice", value, start, end, emit_int(builder, axis));
}

struct value *emit_by(struct builder *builder, const char *op, struct value *x, double number)
{
    return emit(builder, op, x, emit_scalar_like(builder, x, number));
}

struct value *emit_required(struct builder *builder, struct value *x, struct value *holds,
                            const char *rule)
{
    return emit_with(builder, "Require", ATTRS(ATTR_STRING("rule", rule)), x, holds);
}

struct value *emit_gather(struct builder *builder, struct value *x, struct value *indices,
                          int64_t axis)
{
    return emit_with(builder, "Gather", ATTRS(ATTR_INT("axis", axis)), x, indices);
}

struct value *emit_swapped(struct builder *builder, struct value *x, int rank, int a, int b)
{
    int64_t perm[MAX_RANK];
    for (int i = 0; i < rank; i++)
        perm[i] = i == a ? b : i == b ? a : i;
    return emit_transpose(builder, x, perm, rank);
}

struct value *emit_over_trailing_axes(struct builder *builder, const char *op, struct value *value,
                                      int64_t axis)
{
    int rank = value_rank(value), most = rank == RANK_UNKNOWN ? MAX_RANK : rank;
    builder_expect_range(builder, "axis", axis, -most, most - 1);
    if (builder->failed || axis == -1 || (rank != RANK_UNKNOWN && axis == rank - 1))
        return emit(builder, op, value);
    struct value *rows = emit_reshape(builder, value,
                                      VALUES(emit_dims(builder, value, 0, (int)axis),
                                             emit_span(builder, value, (int)axis, MAX_RANK)));
    return emit_reshape(builder, emit(builder, op, rows), VALUES(emit(builder, "Shape", value)));
}

bool import_over_trailing_axes(struct builder *builder, struct node *node, struct value **results)
{
    if (node->opset >= 13)
        return true;
    int64_t axis = attr_find(node, "axis")->is_default ? 1 : attr_int(node, "axis");
    results[0] = emit_over_trailing_axes(builder, node->op->name, node->inputs[0], axis);
    return true;
}

bool import_set_of_axes(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const struct value *given = node->inputs[1];
    int rank = value_rank(node->inputs[0]), count = 0;
    if (!given || !value_is_constant(given))
        return true;
    int64_t axes[MAX_RANK];
    bool has[MAX_RANK] = {0};
    for (int64_t i = 0; i < tensor_count(&given->tensor); i++) {
        int64_t axis = tensor_get_int(&given->tensor, i);
        if (axis < -rank || axis >= rank) /* as all are if the rank is unknown; `infer` judges */
            return true;
        if (!has[axis_of(axis, rank)])
            axes[count++] = axis;
        has[axis_of(axis, rank)] = true;
    }
    if (count < tensor_count(&given->tensor))
        node_set_input(builder->graph, node, 1, emit_ints(builder, axes, count));
    return true;
}

struct value *emit_per_channel(struct builder *builder, struct value *value, struct value *like)
{
    if (value_rank(like) != RANK_UNKNOWN && value_rank(like) <= 2)
        return value;
    struct value *axes = emit_axes_from(builder, like, 2);
    return emit(builder, "Unsqueeze", value, emit(builder, "Sub", axes, emit_int(builder, 1)));
}

struct value *emit_widened(struct builder *builder, struct value *value)
{
    if (value && dtype_in(value->tensor.dtype, DTYPES_HALF))
        return emit_cast(builder, value, DTYPE_F32);
    return value;
}

struct value *emit_cast_like(struct builder *builder, struct value *value, struct value *like)
{
    if (like->tensor.dtype == DTYPE_NONE)
        return emit(builder, "CastLike", value, like);
    return emit_implied_cast(builder, value, like->tensor.dtype);
}
