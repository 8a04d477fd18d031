/* Operators that read a tensor's shape, or give it another. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/lowering.h"

#include <inttypes.h>

/* ---- Shape and Size: at load, these also run on symbols -------------------------------------- */

static int shape_bound(const struct call *call, const char *name)
{
    int rank = call->in[0]->shape.rank;
    const struct attr *bound = attr_find(call->node, name);
    return bound ? axis_of(clamp_i64(bound->i, -rank, rank), rank) : rank;
}

static bool infer_shape(const struct call *call)
{
    int64_t length = max_i64(shape_bound(call, "end") - shape_bound(call, "start"), 0);
    bool is_known = call->in[0]->shape.rank != RANK_UNKNOWN;
    call->out[0]->shape = (struct shape){1, {is_known ? length : DIM_UNKNOWN}};
    return true;
}

static bool run_shape(const struct call *call)
{
    int start = shape_bound(call, "start");
    for (int i = 0; i < call->out[0]->shape.dims[0]; i++)
        tensor_set_int(call->out[0], i, call->in[0]->shape.dims[start + i]);
    return true;
}

static bool run_size(const struct call *call)
{
    const struct shape *shape = &call->in[0]->shape;
    tensor_set_int(call->out[0], 0, dim_product(shape, 0, shape->rank));
    return true;
}

/* ---- Reshape --------------------------------------------------------------------------------- */

/* What is left of `from` for one axis of `to`. Zeros cancel, so an empty batch reshapes too. */
static int64_t remaining_dim(struct shape from, struct shape to, int axis)
{
    to.dims[axis] = 1;
    for (int i = 0; i < to.rank; i++)
        for (int j = 0; j < from.rank && to.dims[i] == 0; j++)
            if (from.dims[j] == 0)
                to.dims[i] = from.dims[j] = 1;
    return dim_quotient(from.dims, from.rank, to.dims, to.rank);
}

/* Whether a size that is not constant can be 0 only if the tensor is empty. */
static bool is_size_of(int64_t dim, const struct shape *shape)
{
    for (int symbol = 1; symbol <= DIM_MAX_SYMBOL; symbol++) {
        bool is_missing = dim_has_symbol(dim, symbol);
        for (int i = 0; is_missing && i < shape->rank; i++)
            is_missing = !dim_has_symbol(shape->dims[i], symbol);
        if (is_missing)
            return false;
    }
    return true;
}

/*
 * Reads the new shape, with DIM_UNKNOWN for -1. Without allowzero, a size that turns out to be 0
 * copies the input's dimension. So a symbol is taken as the size that it names only if the input
 * would then be empty: batching and fusion must see through the shapes that exporters compute.
 */
static bool read_new_shape(const struct call *call, struct shape *to, bool *is_known)
{
    const struct shape *from = &call->in[0]->shape;
    bool zero_copies = !attr_int(call->node, "allowzero"), has_free = false;
    *is_known = shape_is_constant(from);
    for (int i = 0; i < to->rank; i++) {
        int64_t dim = call_dim(call, 1, i);
        *is_known &= dim_is_constant(dim);
        if (dim_is_constant(dim) && dim < -1)
            return call_fail(call, "the size for axis %d is %" PRId64 ", but must be -1 or more", i,
                             dim);
        if (dim == -1 && has_free)
            return call_fail(call, "the new shape has -1 more than once");
        has_free |= dim == -1;
        if (dim == 0 && zero_copies) {
            if (from->rank != RANK_UNKNOWN && i >= from->rank)
                return call_fail(call, "0 copies axis %d, but the input has rank %d", i,
                                 from->rank);
            dim = i < from->rank ? from->dims[i] : DIM_UNKNOWN;
        }
        if (!dim_is_constant(dim) && zero_copies && !is_size_of(dim, from))
            dim = DIM_UNKNOWN;
        to->dims[i] = dim == -1 ? DIM_UNKNOWN : dim;
    }
    return true;
}

static bool infer_reshape(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    int64_t rank = call_length(call, 1);
    bool is_known;
    if (!dim_is_constant(rank))
        return true;
    if (!set_rank(call, to, rank) || !read_new_shape(call, to, &is_known))
        return false;
    if (from->rank == RANK_UNKNOWN)
        return true;

    int free_axis = 0, free_count = 0;
    for (int i = 0; i < to->rank; i++)
        if (to->dims[i] == DIM_UNKNOWN)
            free_axis = i, free_count++;
    if (free_count == 1)
        to->dims[free_axis] = remaining_dim(*from, *to, free_axis);
    if (is_known && dim_product(from, 0, from->rank) != dim_product(to, 0, to->rank))
        return call_fail(call, "%s cannot be reshaped to %s", shape_string(from), shape_string(to));
    return true;
}

/* ---- Flatten, Squeeze and Unsqueeze ---------------------------------------------------------- */

static bool infer_flatten(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    int64_t axis = attr_int(call->node, "axis");
    if (!expect_range(call->error, "axis", axis, -from->rank, from->rank))
        return false;
    int cut = axis_of(axis, from->rank);
    call->out[0]->shape =
        (struct shape){2, {dim_product(from, 0, cut), dim_product(from, cut, from->rank)}};
    return true;
}

static bool infer_squeeze(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    struct axes axes;
    if (!axes_read(call, 1, from->rank, &axes))
        return false;
    if (!axes.is_known)
        return axes.count < 0 || set_rank(call, to, from->rank - axes.count);
    if (axes.count == 0 && !shape_is_constant(from))
        return true; /* any free dimension may turn out to be 1 */

    to->rank = 0;
    for (int i = 0; i < from->rank; i++) {
        if (axes.has[i] && dim_differ(from->dims[i], 1))
            return call_fail(call, "axis %d of %s does not have size 1", i, shape_string(from));
        if (axes.count > 0 ? !axes.has[i] : from->dims[i] != 1)
            to->dims[to->rank++] = from->dims[i];
    }
    return true;
}

static bool infer_unsqueeze(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    int64_t count = call_length(call, 1);
    struct axes axes;
    if (!dim_is_constant(count))
        return true;
    if (!set_rank(call, to, from->rank + count) || !axes_read(call, 1, to->rank, &axes))
        return false;
    for (int i = 0, next = 0; axes.is_known && i < to->rank; i++)
        to->dims[i] = axes.has[i] ? 1 : from->dims[next++];
    return true;
}

const struct op reshape_ops[] = {
    {"Shape", "T -> l", .types = {DTYPES_TENSOR}, .attributes = "start:i=0 end:i",
     .flags = OP_READS_SHAPE | OP_ANY_RANK, .infer = infer_shape, .run = run_shape},
    {"Size", "T -> l", .types = {DTYPES_TENSOR}, .flags = OP_READS_SHAPE | OP_ANY_RANK,
     .infer = infer_scalar, .run = run_size},
    {"Reshape", "T i -> T", .types = {DTYPES_TENSOR}, .attributes = "allowzero:i=0",
     .shape_inputs = INPUT(1), .moved_inputs = INPUT(0),
     .flags = OP_VIEW | OP_ANY_RANK | OP_TAKES_BATCH_SIZE, .infer = infer_reshape},
    {"Flatten", "T -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i=1",
     .moved_inputs = INPUT(0), .flags = OP_VIEW, .infer = infer_flatten},
    {"Squeeze", "T i? -> T", .types = {DTYPES_TENSOR}, .attributes = "axes:I>1",
     .shape_inputs = INPUT(1), .moved_inputs = INPUT(0), .flags = OP_VIEW,
     .import = import_set_of_axes, .infer = infer_squeeze},
    {"Unsqueeze", "T i -> T", .types = {DTYPES_TENSOR}, .attributes = "axes:I>1",
     .shape_inputs = INPUT(1), .moved_inputs = INPUT(0), .flags = OP_VIEW,
     .infer = infer_unsqueeze},
    {0},
};
