/* Operators that make a tensor from a pattern. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/lowering.h"

#include <math.h>
#include <string.h>

/* ---- ConstantOfShape ------------------------------------------------------------------------- */

static bool import_filled(struct builder *builder, struct node *node, struct value **results)
{
    const struct attr *value = attr_find(node, "value");
    if (value && tensor_count(value->tensor) != 1)
        return builder_fail(builder, "value has shape %s, but must be one number",
                            shape_string(&value->tensor->shape));
    struct value *scalar = emit_scalar(builder, value ? value->tensor->dtype : DTYPE_F32, 0);
    if (value)
        memcpy(scalar->tensor.data, value->tensor->data, tensor_bytes(value->tensor));
    results[0] = emit(builder, "Expand", scalar, node->inputs[0]);
    return true;
}

/* ---- Range ----------------------------------------------------------------------------------- */

enum { START, LIMIT, DELTA };

/* The count may be too large for a shape, which the caller refuses. */
static int64_t count_integers(int64_t start, int64_t limit, int64_t delta)
{
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    uint64_t span = delta > 0 ? (uint64_t)limit - start : (uint64_t)start - limit;
    uint64_t count = (span - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
    return count > INT64_MAX ? INT64_MAX : (int64_t)count;
}

static bool count_known(const struct call *call, int64_t *count)
{
    const struct tensor *const *in = call->in;
    double start = tensor_get(in[START], 0), limit = tensor_get(in[LIMIT], 0);
    double delta = tensor_get(in[DELTA], 0);
    if (delta == 0 || !isfinite(start) || !isfinite(limit) || !isfinite(delta))
        return call_fail(call, "there is no range from %g to %g in steps of %g", start, limit,
                         delta);
    if (dtype_in(in[START]->dtype, DTYPES_INTEGER)) {
        *count = count_integers(tensor_get_int(in[START], 0), tensor_get_int(in[LIMIT], 0),
                                tensor_get_int(in[DELTA], 0));
        return true;
    }
    /* Rounded as ONNX Runtime rounds it, since that decides whether there is one element more. */
    double span = in[START]->dtype == DTYPE_F64 ? limit - start : (float)(limit - start);
    *count = (int64_t)fmin(fmax(ceil(span / delta), 0), 0x1p62);
    return true;
}

static bool infer_range(const struct call *call)
{
    if (!expect_one_element(call, START, "start") || !expect_one_element(call, LIMIT, "limit") ||
        !expect_one_element(call, DELTA, "delta"))
        return false;
    struct shape *to = &call->out[0]->shape;
    *to = (struct shape){1, {DIM_UNKNOWN}};
    if (call->in[START]->data && call->in[LIMIT]->data && call->in[DELTA]->data)
        return count_known(call, &to->dims[0]);
    if (dtype_in(call->in[START]->dtype, DTYPES_INTEGER) && call_dim(call, DELTA, 0) > 0) {
        int64_t span = dim_sub(call_dim(call, LIMIT, 0), call_dim(call, START, 0));
        if (!dim_is_constant(span))
            to->dims[0] = dim_div(span, call_dim(call, DELTA, 0));
    }
    return true;
}

static bool run_range(const struct call *call)
{
    const struct tensor *y = call->out[0];
    enum wide_kind kind = wide_kind_of(y->dtype);
    union wide start, delta;
    wide_read(&start, kind, call->in[START], 0, 0, 1);
    wide_read(&delta, kind, call->in[DELTA], 0, 0, 1);
    for (int64_t i = 0; i < y->shape.dims[0]; i++) {
        if (!call_goes_on(call))
            return false;
        if (kind == WIDE_FLOAT)
            tensor_set(y, i, start.f + (double)i * delta.f);
        else
            tensor_set_int(y, i, (int64_t)(start.u + i * delta.u));
    }
    return true;
}

/* ---- Trilu and EyeLike ----------------------------------------------------------------------- */

static bool infer_trilu(const struct call *call)
{
    call->out[0]->shape = call->in[0]->shape;
    return expect_rank(call, 0, "the input", 2, MAX_RANK) && expect_one_element(call, 1, "k");
}

static bool run_trilu(const struct call *call)
{
    const struct tensor *x = call->in[0], *y = call->out[0];
    int64_t rows = x->shape.dims[x->shape.rank - 2], columns = x->shape.dims[x->shape.rank - 1];
    int64_t k = call->in[1] ? clamp_i64(tensor_get_int(call->in[1], 0), -rows, columns) : 0;
    bool is_upper = attr_int(call->node, "upper");
    memset(y->data, 0, tensor_bytes(y));
    for (int64_t line = 0, lines = tensor_count(x) / columns; line < lines; line++) {
        int64_t diagonal = line % rows + k;
        int64_t first = is_upper ? clamp_i64(diagonal, 0, columns) : 0;
        int64_t end = is_upper ? columns : clamp_i64(diagonal + 1, 0, columns);
        memcpy(element_at(y, line * columns + first), element_at(x, line * columns + first),
               (end - first) * dtype_size(x->dtype));
    }
    return true;
}

static int batch_trilu(const struct node *node, int input, int axis, int output)
{
    (void)output;
    return input == 0 && axis < value_rank(node->inputs[0]) - 2 ? axis : BATCH_MIXED;
}

/* A diagonal is what the upper and lower triangles have in common. */
static bool import_eye(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0];
    if (!builder_expect_rank(builder, x, "the input", 2))
        return false;
    enum dtype dtype = attr_int(node, "dtype");
    struct value *one = dtype ? emit_scalar(builder, dtype, 1) : emit_scalar_like(builder, x, 1);
    struct value *k = emit_ints(builder, INTS(attr_int(node, "k")));
    struct value *ones = emit(builder, "Expand", one, emit(builder, "Shape", x));
    results[0] = emit_with(builder, "Trilu", ATTRS(ATTR_INT("upper", 0)),
                           emit(builder, "Trilu", ones, k), k);
    return true;
}

/* ---- OneHot ---------------------------------------------------------------------------------- */

enum { INDICES, DEPTH, OFF_AND_ON };

static bool infer_one_hot(const struct call *call)
{
    const struct shape *from = &call->in[INDICES]->shape;
    struct shape *to = &call->out[0]->shape;
    int axis;
    if (!expect_one_element(call, DEPTH, "depth") ||
        !expect_length(call, OFF_AND_ON, "values", 2) || !set_rank(call, to, from->rank + 1) ||
        !call_axis(call, attr_int(call->node, "axis"), to->rank, &axis))
        return false;
    int64_t depth = call_dim(call, DEPTH, 0);
    if (!expect_dim(call, "depth", depth, 1, MAX_ELEMENTS))
        return false;
    for (int i = 0; i < to->rank; i++)
        to->dims[i] = i == axis ? depth : from->dims[i - (i > axis)];
    return true;
}

static bool run_one_hot(const struct call *call)
{
    const struct tensor *y = call->out[0], *values = call->in[OFF_AND_ON];
    int axis = axis_of(attr_int(call->node, "axis"), y->shape.rank);
    int64_t depth = y->shape.dims[axis], inner = shape_span(&y->shape, axis + 1, y->shape.rank);
    size_t size = dtype_size(y->dtype);
    enum { FILLED_AT_ONCE = 1 << 20 };
    for (int64_t at = 0, count = tensor_count(y); at < count; at += FILLED_AT_ONCE) {
        if (!call_goes_on(call))
            return false;
        copy_strided(element_at(y, at), values->data, 0, min_i64(count - at, FILLED_AT_ONCE), size);
    }
    for (int64_t o = 0, outer = shape_span(&y->shape, 0, axis); o < outer; o++) {
        for (int64_t i = 0; i < inner; i++) {
            int64_t index = tensor_get_int(call->in[INDICES], o * inner + i);
            index += index < 0 ? depth : 0;
            if (index >= 0 && index < depth)
                memcpy(element_at(y, (o * depth + index) * inner + i), element_at(values, 1), size);
        }
    }
    return true;
}

static int batch_one_hot(const struct node *node, int input, int axis, int output)
{
    int added = axis_of(attr_int(node, "axis"), value_rank(node->outputs[output]));
    return input == INDICES ? axis + (axis >= added) : BATCH_MIXED;
}

const struct op generate_ops[] = {
    {"ConstantOfShape", "i -> a", .attributes = "value:t", .import = import_filled},
    {"Range", "T T T -> T", .types = {DTYPES_FLOAT | DTYPES_SIGNED}, .attributes = "stash_type:i=1",
     .shape_inputs = ALL_INPUTS, .infer = infer_range, .run = run_range},
    {"Trilu", "T i? -> T", .types = {DTYPES_TENSOR}, .attributes = "upper:i=1",
     .moved_inputs = INPUT(0), .infer = infer_trilu, .run = run_trilu, .batch_axis = batch_trilu},
    {"EyeLike", "T -> @dtype", .attributes = "dtype:i k:i=0", .import = import_eye},
    {"OneHot", "U V T -> T", .types = {DTYPES_TENSOR, DTYPES_NUMBER, DTYPES_NUMBER},
     .attributes = "axis:i=-1", .shape_inputs = INPUT(DEPTH), .moved_inputs = INPUT(OFF_AND_ON),
     .infer = infer_one_hot, .run = run_one_hot, .batch_axis = batch_one_hot},
    {0},
};
