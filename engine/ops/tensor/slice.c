/* Operators that cut tensors apart, and join them. */
#include "engine/graph/infer.h"
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/tensor/moves.h"

#include <inttypes.h>
#include <string.h>

/* ---- Slice ----------------------------------------------------------------------------------- */

enum { DATA, STARTS, ENDS, AXES, STEPS };

struct range {
    int64_t start, step, count;
};

static struct range range_of(int64_t start, int64_t end, int64_t step, int64_t size)
{
    start += start < 0 ? size : 0;
    end += end < 0 ? size : 0;
    int64_t length;
    if (step > 0) {
        start = clamp_i64(start, 0, size);
        length = clamp_i64(end, 0, size) - start;
    } else {
        start = clamp_i64(start, 0, size - 1);
        length = start - clamp_i64(end, -1, size - 1);
    }
    return (struct range){start, step, length > 0 ? div_up(length, imaxabs(step)) : 0};
}

/* Exporters write "to the end" as the largest integer, of 32 bits or of 64. */
static bool is_past_end(int64_t index, int64_t size)
{
    return index >= INT32_MAX || dim_same(index, size);
}

static int64_t sliced_dim(int64_t start, int64_t end, int64_t step, int64_t size)
{
    if (!dim_is_constant(step))
        return DIM_UNKNOWN;
    if (dim_is_constant(start) && dim_is_constant(end) && dim_is_constant(size))
        return range_of(start, end, step, size).count;
    bool is_whole = step > 0 ? start == 0 && is_past_end(end, size)
                             : (start == -1 || is_past_end(start, size)) && dim_is_constant(end) &&
                                   end <= -INT32_MAX;
    return is_whole ? dim_div(size, imaxabs(step)) : DIM_UNKNOWN;
}

static int64_t slice_step(const struct call *call, int index)
{
    return call->in[STEPS] ? call_dim(call, STEPS, index) : 1;
}

static bool read_slice_axes(const struct call *call, struct axes *axes)
{
    int rank = call->in[DATA]->shape.rank;
    int64_t count = call_length(call, STARTS);
    if (count > rank)
        return call_fail(call, "there are %" PRId64 " starts, but the rank is %d", count, rank);
    if (!expect_length(call, ENDS, "ends", count) || !expect_length(call, AXES, "axes", count) ||
        !expect_length(call, STEPS, "steps", count))
        return false;
    if (call->in[AXES])
        return axes_read(call, AXES, rank, axes);
    *axes = dim_is_constant(count) ? axes_first((int)count) : (struct axes){0};
    return true;
}

static bool infer_slice(const struct call *call)
{
    const struct shape *from = &call->in[DATA]->shape;
    struct shape *to = &call->out[0]->shape;
    struct axes axes;
    if (!read_slice_axes(call, &axes))
        return false;
    if (!axes.is_known)
        return set_rank(call, to, from->rank);
    for (int input = STARTS; input <= STEPS; input++)
        if (!expect_length(call, input, "starts, ends or steps", axes.count))
            return false;
    *to = *from;
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.list[i];
        if (slice_step(call, i) == 0)
            return call_fail(call, "the step for axis %d is 0", axis);
        to->dims[axis] = sliced_dim(call_dim(call, STARTS, i), call_dim(call, ENDS, i),
                                    slice_step(call, i), from->dims[axis]);
    }
    return true;
}

struct view view_of_slice(const struct call *call)
{
    const struct shape *from = &call->in[DATA]->shape;
    struct view view = view_dense(from);
    struct axes axes = {0};
    read_slice_axes(call, &axes);
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.list[i];
        struct range range = range_of(call_dim(call, STARTS, i), call_dim(call, ENDS, i),
                                      slice_step(call, i), from->dims[axis]);
        view.start += range.start * view.strides[axis];
        view.strides[axis] *= range.count > 1 ? range.step : 1; /* an unused step may be huge */
    }
    return view;
}

static bool run_slice(const struct call *call)
{
    struct view view = view_of_slice(call);
    copy_view(call->out[0], call->in[DATA], &call->out[0]->shape, &view);
    return true;
}

/* The rows' axis must stay whole and in order, and no other bound may depend on their number. */
static int batch_slice(const struct node *node, int input, int axis, int output)
{
    const struct shape *from = &node->inputs[DATA]->tensor.shape;
    if (input != DATA ||
        !dim_same(from->dims[axis], node->outputs[output]->tensor.shape.dims[axis]))
        return BATCH_MIXED;
    int count =
        (int)dim_product(&node->inputs[STARTS]->tensor.shape, 0, value_rank(node->inputs[STARTS]));
    struct axes axes = node->inputs[AXES] ? axes_of(node, AXES, from->rank) : axes_first(count);
    for (int i = 0; i < axes.count; i++) {
        int64_t step = node->inputs[STEPS] ? node_dim(node, STEPS, i) : 1;
        bool by_rows = dim_has_symbol(node_dim(node, STARTS, i), ROWS_SYMBOL) ||
                       dim_has_symbol(node_dim(node, ENDS, i), ROWS_SYMBOL) ||
                       dim_has_symbol(step, ROWS_SYMBOL);
        if (axes.list[i] == axis ? step != 1 : by_rows)
            return BATCH_MIXED;
    }
    return axis;
}

/* ---- Concat and Split ------------------------------------------------------------------------ */

static bool infer_concat(const struct call *call)
{
    const struct shape *first = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), first->rank, &axis))
        return false;
    *to = *first;
    for (int input = 1; input < call->node->input_count; input++) {
        const struct shape *shape = &call->in[input]->shape;
        bool fits = shape->rank == to->rank;
        for (int i = 0; fits && i < to->rank; i++)
            fits = i == axis || dim_merge(to->dims[i], shape->dims[i], &to->dims[i]);
        if (!fits)
            return call_fail(call, "%s and %s cannot be joined along axis %d", shape_string(first),
                             shape_string(shape), axis);
        to->dims[axis] = dim_add(to->dims[axis], shape->dims[axis]);
    }
    return true;
}

static bool run_concat(const struct call *call)
{
    int axis = axis_of(attr_int(call->node, "axis"), call->out[0]->shape.rank);
    int64_t offset = 0;
    for (int i = 0; i < call->node->input_count; i++) {
        copy_part(call->out[0], call->in[i], axis, offset, true);
        offset += call->in[i]->shape.dims[axis];
    }
    return true;
}

static int batch_concat(const struct node *node, int input, int axis, int output)
{
    (void)input;
    return node->input_count == 1 ? axis : batch_across_axis(node, 0, axis, output);
}

/* With no list of sizes the parts are equal, but for a smaller last one. */
static int64_t part_size(const struct call *call, int64_t whole, int index)
{
    int count = call->node->output_count;
    if (call_length(call, 1) != 0)
        return call_dim(call, 1, index);
    if (!dim_is_constant(whole))
        return dim_div(whole, count);
    int64_t size = div_up(whole, count);
    return index < count - 1 ? size : whole - size * index;
}

static bool check_part_count(const struct call *call, int64_t whole)
{
    int count = call->node->output_count;
    const struct attr *stated = attr_find(call->node, "num_outputs");
    if (stated && stated->i != count)
        return call_fail(call, "num_outputs is %" PRId64 ", but there are %d", stated->i, count);
    if (call_length(call, 1) != 0)
        return expect_length(call, 1, "split", count);
    if (!stated && dim_is_constant(whole) && whole % count != 0)
        return call_fail(call, "%" PRId64 " does not split into %d equal parts", whole, count);
    return true;
}

static bool infer_split(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), from->rank, &axis) ||
        !check_part_count(call, from->dims[axis]))
        return false;
    int64_t whole = from->dims[axis], sum = 0;
    int64_t most = dim_is_constant(whole) ? whole : MAX_ELEMENTS;
    for (int i = 0; i < call->node->output_count; i++) {
        int64_t size = part_size(call, whole, i);
        if (!expect_dim(call, "the size of a part", size, 0, most))
            return false;
        sum = dim_add(sum, size);
        if (sum > most)
            return call_fail(call, "the parts add up to more than %" PRId64, most);
        call->out[i]->shape = *from;
        call->out[i]->shape.dims[axis] = size;
    }
    if (dim_differ(sum, whole))
        return call_fail(call, "the parts add up to %" PRId64 ", but axis %d has size %" PRId64,
                         sum, axis, whole);
    return true;
}

int64_t split_part_size(const struct call *call, int output)
{
    const struct shape *whole = &call->in[0]->shape;
    return part_size(call, whole->dims[axis_of(attr_int(call->node, "axis"), whole->rank)], output);
}

static bool run_split(const struct call *call)
{
    const struct tensor *whole = call->in[0];
    int axis = axis_of(attr_int(call->node, "axis"), whole->shape.rank);
    int64_t offset = 0;
    for (int i = 0; i < call->node->output_count; i++) {
        if (call->out[i])
            copy_part(whole, call->out[i], axis, offset, false);
        offset += split_part_size(call, i);
    }
    return true;
}

const struct op slice_ops[] = {
    {"Slice", "T i i i? i? -> T", .types = {DTYPES_TENSOR},
     .attributes = "starts:I>1 ends:I>2 axes:I>3", .shape_inputs = ALL_INPUTS & ~INPUT(DATA),
     .moved_inputs = INPUT(DATA), .flags = OP_TAKES_BATCH_SIZE, .infer = infer_slice,
     .run = run_slice, .batch_axis = batch_slice},
    {"Concat", "T* -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i!",
     .moved_inputs = ALL_INPUTS, .infer = infer_concat, .run = run_concat,
     .batch_axis = batch_concat},
    {"Split", "T i? -> T*", .types = {DTYPES_TENSOR},
     .attributes = "axis:i=0 num_outputs:i split:I>1", .shape_inputs = INPUT(1),
     .moved_inputs = INPUT(0), .infer = infer_split, .run = run_split,
     .batch_axis = batch_across_axis},
    {0},
};
