/* Every Gather and Scatter: each finds places in its data, then reads or writes them. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/lowering.h"

#include <inttypes.h>
#include <string.h>

enum { DATA, INDICES, UPDATES };
enum { GATHER, SCATTER };

static bool is_scatter(const struct node *node)
{
    return node->op->variant == SCATTER;
}

/* Reads up to WIDE_RUN indices into an axis, and adds `stride` times each to `places`. */
static bool add_indices(const struct call *call, int64_t *places, int64_t count, int64_t at,
                        int64_t step, int axis, int64_t stride)
{
    int64_t size = call->in[DATA]->shape.dims[axis];
    union wide indices[WIDE_RUN];
    wide_read(indices, WIDE_SIGNED, call->in[INDICES], at, step, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[i].i;
        if (index < -size || index >= size)
            return call_fail(
                call, "index %" PRId64 " is out of the range [%" PRId64 ", %" PRId64 "] of axis %d",
                index, -size, size - 1, axis);
        places[i] += (index < 0 ? index + size : index) * stride;
    }
    return true;
}

static void reduce_slab(const struct call *call, enum wide_op op, int64_t to, int64_t from,
                        int64_t slab)
{
    const struct tensor *y = call->out[0];
    enum wide_kind kind = wide_kind_of(y->dtype);
    union wide old[WIDE_RUN], update[WIDE_RUN];
    for (int64_t at = 0; at < slab; at += WIDE_RUN) {
        int64_t count = min_i64(slab - at, WIDE_RUN);
        wide_read(old, kind, y, to + at, 1, count);
        wide_read(update, kind, call->in[UPDATES], from + at, 1, count);
        wide_combine(op, kind, old, update, count);
        wide_write(y, to + at, old, kind, count);
    }
}

/*
 * Moves slabs of `slab` elements between `places` in the data and consecutive places, from `at`, in
 * the gathered result or the updates. All places count slabs.
 */
static void transfer(const struct call *call, const int64_t *places, int64_t count, int64_t at,
                     int64_t slab)
{
    static const enum wide_op reductions[] = {WIDE_ADD, WIDE_MUL, WIDE_MAX, WIDE_MIN};
    const struct tensor *y = call->out[0];
    size_t slab_bytes = slab * dtype_size(y->dtype);
    int reduction = attr_choice(call->node, "reduction");
    if (!is_scatter(call->node))
        copy_indexed(element_at(y, at * slab), call->in[DATA]->data, places, count, slab_bytes);
    else if (reduction == 0)
        copy_scattered(y->data, element_at(call->in[UPDATES], at * slab), places, count,
                       slab_bytes);
    else
        for (int64_t i = 0; i < count; i++)
            reduce_slab(call, reductions[reduction - 1], places[i] * slab, (at + i) * slab, slab);
}

static void copy_data_if_scatter(const struct call *call)
{
    if (is_scatter(call->node))
        memcpy(call->out[0]->data, call->in[DATA]->data, tensor_bytes(call->in[DATA]));
}

/* `gathered` is the shape of what the indices select. */
static bool set_result(const struct call *call, const struct shape *gathered)
{
    if (call->in[DATA]->dtype == DTYPE_BYTES && attr_choice(call->node, "reduction") != 0)
        return error_fail(call->error, ERROR_UNSUPPORTED,
                          "the type STRING is not supported with a reduction; move that step to "
                          "the client");
    call->out[0]->shape = is_scatter(call->node) ? call->in[DATA]->shape : *gathered;
    return !is_scatter(call->node) || expect_shape(call, UPDATES, "updates", gathered);
}

static int64_t operand_dim(const struct node *node, int input, int axis)
{
    return node->inputs[input]->tensor.shape.dims[axis];
}

/* ---- Means ----------------------------------------------------------------------------------- */

/* In place of the node's data and updates. Each stands for itself, or if it is a scalar for all. */
static struct value *scatter_sums(struct builder *builder, const struct node *node,
                                  struct value *data, struct value *updates)
{
    return emit_with(
        builder, node->op->name, attrs_of(builder, node),
        emit(builder, "Expand", data, emit(builder, "Shape", node->inputs[DATA])),
        node->inputs[INDICES],
        emit(builder, "Expand", updates, emit(builder, "Shape", node->inputs[UPDATES])));
}

/* Of the data and its updates. Integers are summed in 64 bits, and their mean is rounded down. */
static bool import_mean(struct builder *builder, struct node *node, struct value **results)
{
    struct value *data = node->inputs[DATA];
    enum dtype given = data->tensor.dtype;
    if (strcmp(attr_string(node, "reduction"), "mean") != 0)
        return true;
    if (!dtype_in(given, DTYPES_NUMBER))
        return builder_fail(builder, "a mean needs numbers, of a type that is known at load");
    attr_set(builder->graph, node, ATTR_STRING("reduction", "add"));
    enum dtype wide = dtype_in(given, DTYPES_FLOAT)    ? DTYPE_F64
                      : dtype_in(given, DTYPES_SIGNED) ? DTYPE_I64
                                                       : DTYPE_U64;
    struct value *one = emit_scalar(builder, wide, 1),
                 *counts = scatter_sums(builder, node, one, one);
    struct value *sums = scatter_sums(builder, node, emit_cast(builder, data, wide),
                                      emit_cast(builder, node->inputs[UPDATES], wide));
    if (wide == DTYPE_I64)
        sums = emit(builder, "Sub", sums, emit(builder, "Mod", sums, counts));
    results[0] = emit_cast(builder, emit(builder, "Div", sums, counts), given);
    return true;
}

/* ---- Gather ---------------------------------------------------------------------------------- */

static bool infer_gather(const struct call *call)
{
    const struct shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    struct shape *to = &call->out[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), data->rank, &axis) ||
        !set_rank(call, to, data->rank - 1 + indices->rank))
        return false;
    for (int i = 0; i < to->rank; i++)
        to->dims[i] = i < axis                   ? data->dims[i]
                      : i < axis + indices->rank ? indices->dims[i - axis]
                                                 : data->dims[i - indices->rank + 1];
    return true;
}

static bool run_gather(const struct call *call)
{
    const struct tensor *data = call->in[DATA];
    int axis = axis_of(attr_int(call->node, "axis"), data->shape.rank);
    int64_t outer = shape_span(&data->shape, 0, axis), total = tensor_count(call->in[INDICES]);
    int64_t slab = shape_span(&data->shape, axis + 1, data->shape.rank);
    int64_t places[WIDE_RUN];
    for (int64_t at = 0; at < total; at += WIDE_RUN) {
        int64_t count = min_i64(total - at, WIDE_RUN);
        memset(places, 0, count * sizeof *places);
        if (!add_indices(call, places, count, at, 1, axis, 1))
            return false;
        for (int64_t o = 0; o < outer; o++)
            copy_indexed(element_at(call->out[0], (o * total + at) * slab),
                         element_at(data, o * data->shape.dims[axis] * slab), places, count,
                         slab * dtype_size(data->dtype));
    }
    return true;
}

static int batch_gather(const struct node *node, int input, int axis, int output)
{
    (void)output;
    int indexed = node_axis(node);
    if (input == INDICES)
        return indexed + axis;
    if (axis == indexed)
        return BATCH_MIXED;
    return axis < indexed ? axis : axis - 1 + value_rank(node->inputs[INDICES]);
}

/* ---- GatherElements and ScatterElements ------------------------------------------------------ */

static bool infer_elements(const struct call *call)
{
    const struct shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), data->rank, &axis))
        return false;
    bool fits = indices->rank == data->rank;
    for (int i = 0; fits && i < data->rank; i++)
        fits = i == axis || !dim_is_constant(data->dims[i]) || indices->dims[i] <= data->dims[i];
    if (!fits)
        return call_fail(call, "indices of shape %s do not fit data of shape %s",
                         shape_string(indices), shape_string(data));
    return set_result(call, indices);
}

static bool run_elements(const struct call *call)
{
    const struct shape *data = &call->in[DATA]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), data->rank);
    struct view view = view_dense(data);
    int64_t stride = view.strides[axis], places[WIDE_RUN];
    view.strides[axis] = 0;
    copy_data_if_scatter(call);

    struct walk walk;
    walk_start(&walk, &call->in[INDICES]->shape, &view, 1, WIDE_RUN);
    while (walk_next(&walk)) {
        if (!call_goes_on(call))
            return false;
        for (int64_t i = 0; i < walk.length; i++)
            places[i] = walk.at[0] + i * walk.step[0];
        if (!add_indices(call, places, walk.length, walk.position, 1, axis, stride))
            return false;
        transfer(call, places, walk.length, walk.position, 1);
    }
    return true;
}

static int batch_elements(const struct node *node, int input, int axis, int output)
{
    (void)output;
    if (axis == node_axis(node))
        return input == INDICES && !is_scatter(node) ? axis : BATCH_MIXED;
    /* Along any other axis, row i of the indices meets row i of the data. */
    return dim_same(operand_dim(node, DATA, axis), operand_dim(node, INDICES, axis)) ? axis
                                                                                     : BATCH_MIXED;
}

/* The name that ScatterElements had until opset 11. */
static bool import_scatter(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = emit_node(builder, "ScatterElements",
                           ATTRS(ATTR_INT("axis", attr_int(node, "axis"))), node->inputs, 3, 1)[0];
    return true;
}

/* ---- GatherND and ScatterND ------------------------------------------------------------------ */

static bool infer_nd(const struct call *call)
{
    const struct shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    int64_t shared = attr_int(call->node, "batch_dims");
    if (shared < 0 || shared >= min_i64(data->rank, indices->rank))
        return call_fail(
            call,
            "data of rank %d and indices of rank %d must each have more axes than the %" PRId64
            " batch_dims",
            data->rank, indices->rank, shared);
    int last = indices->rank - 1;
    int64_t width = indices->dims[last];
    bool fits = width <= data->rank - shared;
    for (int i = 0; i < shared; i++)
        fits &= !dim_differ(data->dims[i], indices->dims[i]);
    if (!fits)
        return call_fail(call, "indices of shape %s do not fit data of shape %s",
                         shape_string(indices), shape_string(data));
    if (!dim_is_constant(width)) {
        if (is_scatter(call->node))
            call->out[0]->shape = *data;
        return true;
    }
    struct shape gathered;
    if (!set_rank(call, &gathered, last + data->rank - shared - width))
        return false;
    for (int i = 0; i < gathered.rank; i++)
        gathered.dims[i] = i < last ? indices->dims[i] : data->dims[i - last + shared + width];
    return set_result(call, &gathered);
}

static bool run_nd(const struct call *call)
{
    const struct shape *data = &call->in[DATA]->shape, *indices = &call->in[INDICES]->shape;
    int shared = (int)attr_int(call->node, "batch_dims"), last = indices->rank - 1;
    int width = (int)indices->dims[last], end = shared + width;

    /* Over the index tuples, with the first slab that each may reach. */
    struct shape tuples = *indices;
    tuples.rank = last;
    struct view view = {0};
    for (int i = 0; i < shared; i++)
        view.strides[i] = shape_span(data, i + 1, end);
    copy_data_if_scatter(call);

    int64_t places[WIDE_RUN];
    struct walk walk;
    walk_start(&walk, &tuples, &view, 1, WIDE_RUN);
    while (walk_next(&walk)) {
        if (!call_goes_on(call))
            return false;
        for (int64_t i = 0; i < walk.length; i++)
            places[i] = walk.at[0] + i * walk.step[0];
        for (int i = 0; i < width; i++)
            if (!add_indices(call, places, walk.length, walk.position * width + i, width,
                             shared + i, shape_span(data, shared + i + 1, end)))
                return false;
        transfer(call, places, walk.length, walk.position, shape_span(data, end, data->rank));
    }
    return true;
}

static int batch_nd(const struct node *node, int input, int axis, int output)
{
    (void)output;
    int shared = (int)attr_int(node, "batch_dims"), last = value_rank(node->inputs[INDICES]) - 1;
    int64_t width = operand_dim(node, INDICES, last);
    if (!dim_is_constant(width))
        return BATCH_MIXED;
    int end = shared + (int)width;
    if (is_scatter(node)) {
        if (input == DATA)
            return axis >= end ? axis : BATCH_MIXED;
        return input == UPDATES && axis >= last ? axis - last + end : BATCH_MIXED;
    }
    if (axis < shared)
        return dim_same(operand_dim(node, DATA, axis), operand_dim(node, INDICES, axis))
                   ? axis
                   : BATCH_MIXED;
    if (input == INDICES)
        return axis < last ? axis : BATCH_MIXED;
    return axis >= end ? axis - end + last : BATCH_MIXED;
}

/* ---- TensorScatter --------------------------------------------------------------------------- */

enum { CACHE, UPDATE, WRITE_INDICES };

static bool infer_cache(const struct call *call)
{
    const struct shape *cache = &call->in[CACHE]->shape, *update = &call->in[UPDATE]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), cache->rank, &axis))
        return false;
    if (axis == 0)
        return call_fail(call, "axis cannot be 0, which is the batch");
    struct shape expected = *cache;
    expected.dims[axis] = DIM_UNKNOWN;
    int64_t room = dim_is_constant(cache->dims[axis]) ? cache->dims[axis] : MAX_ELEMENTS;
    if (!expect_shape(call, UPDATE, "update", &expected) ||
        !expect_dim(call, "the length of the update", update->dims[axis], 0, room))
        return false;
    call->out[0]->shape = *cache;
    return expect_length(call, WRITE_INDICES, "write_indices", cache->dims[0]);
}

static bool run_cache(const struct call *call)
{
    const struct tensor *update = call->in[UPDATE], *y = call->out[0];
    int axis = axis_of(attr_int(call->node, "axis"), y->shape.rank);
    int64_t room = y->shape.dims[axis], length = update->shape.dims[axis];
    int64_t per_row = shape_span(&y->shape, 1, axis),
            slab = shape_span(&y->shape, axis + 1, y->shape.rank);
    size_t slab_bytes = slab * dtype_size(y->dtype);
    bool is_circular = attr_choice(call->node, "mode");
    memcpy(y->data, call->in[CACHE]->data, tensor_bytes(y));
    for (int64_t line = 0; length > 0 && line < y->shape.dims[0] * per_row; line++) {
        int64_t start =
            call->in[WRITE_INDICES] ? tensor_get_int(call->in[WRITE_INDICES], line / per_row) : 0;
        if (is_circular)
            start = (start % room + room) % room;
        else if (!expect_range(call->error, "a write index", start, 0, room - length))
            return false;
        int64_t head = min_i64(length, room - start);
        char *to = element_at(y, line * room * slab),
             *from = element_at(update, line * length * slab);
        memcpy(to + start * slab_bytes, from, head * slab_bytes);
        memcpy(to, from + head * slab_bytes, (length - head) * slab_bytes);
    }
    return true;
}

static int batch_cache(const struct node *node, int input, int axis, int output)
{
    return input == WRITE_INDICES ? 0 : batch_across_axis(node, 0, axis, output);
}

#define REDUCTION "reduction:s=none|add|mul|max|min|mean"

const struct op gather_ops[] = {
    {"Gather", "T i -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i=0",
     .moved_inputs = INPUT(DATA), .infer = infer_gather, .run = run_gather,
     .batch_axis = batch_gather},
    {"GatherElements", "T i -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i=0",
     .moved_inputs = INPUT(DATA), .variant = GATHER, .infer = infer_elements, .run = run_elements,
     .batch_axis = batch_elements},
    {"GatherND", "T i -> T", .types = {DTYPES_TENSOR}, .attributes = "batch_dims:i=0",
     .moved_inputs = INPUT(DATA), .variant = GATHER, .infer = infer_nd, .run = run_nd,
     .batch_axis = batch_nd},
    {"Scatter", "T i T -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i=0",
     .import = import_scatter},
    {"ScatterElements", "T i T -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i=0 " REDUCTION,
     .variant = SCATTER, .import = import_mean, .infer = infer_elements, .run = run_elements,
     .batch_axis = batch_elements},
    {"ScatterND", "T i T -> T", .types = {DTYPES_TENSOR}, .attributes = REDUCTION,
     .variant = SCATTER, .import = import_mean, .infer = infer_nd, .run = run_nd,
     .batch_axis = batch_nd},
    {"TensorScatter", "T T i? -> T", .types = {DTYPES_TENSOR},
     .attributes = "axis:i=-2 mode:s=linear|circular", .moved_inputs = INPUT(CACHE) | INPUT(UPDATE),
     .infer = infer_cache, .run = run_cache, .batch_axis = batch_cache},
    {0},
};
