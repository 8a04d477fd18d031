/* Operators that find the greatest or least elements along an axis. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/order.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/lowering.h"

#include <string.h>

enum { ARG_MAX, ARG_MIN, HARDMAX };

/* Input 0 as lines along the node's axis, with room for the keys of one. */
struct lines {
    int64_t count, length, stride;
    uint64_t *keys;
};

static bool start_lines(const struct call *call, struct lines *lines)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    lines->length = shape->dims[axis];
    lines->stride = shape_span(shape, axis + 1, shape->rank);
    lines->count = shape_span(shape, 0, axis) * lines->stride;
    lines->keys = call_scratch(call, lines->length, sizeof *lines->keys);
    return lines->keys;
}

/* The first element of a line, in a tensor whose lines have this length. */
static int64_t line_start(const struct lines *lines, int64_t line, int64_t length)
{
    int64_t inner = line % lines->stride;
    return (line - inner) * length + inner;
}

/* ---- ArgMax, ArgMin and Hardmax -------------------------------------------------------------- */

static bool infer_arg(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), from->rank, &axis))
        return false;
    to->rank = 0;
    for (int i = 0; i < from->rank; i++)
        if (i != axis || attr_int(call->node, "keepdims"))
            to->dims[to->rank++] = i == axis ? 1 : from->dims[i];
    return true;
}

static int64_t place_of_least(const uint64_t *keys, int64_t count, bool prefer_last)
{
    int64_t best = 0;
    uint64_t least = keys[0];
    for (int64_t i = 1; i < count; i++)
        if (keys[i] < least || (prefer_last && keys[i] == least))
            best = i, least = keys[i];
    return best;
}

static bool run_arg(const struct call *call)
{
    int variant = call->node->op->variant;
    bool prefer_last = attr_int(call->node, "select_last_index");
    struct lines lines;
    if (!start_lines(call, &lines))
        return false;
    if (lines.length == 0)
        return call_fail(call, "the axis is empty, so there is no element to choose");
    if (variant == HARDMAX)
        memset(call->out[0]->data, 0, tensor_bytes(call->out[0]));
    for (int64_t line = 0; line < lines.count; line++) {
        if (!call_goes_on(call))
            return false;
        int64_t start = line_start(&lines, line, lines.length);
        order_keys(lines.keys, call->in[0], start, lines.stride, lines.length, variant != ARG_MIN);
        int64_t best = place_of_least(lines.keys, lines.length, prefer_last);
        if (variant == HARDMAX)
            tensor_set(call->out[0], start + best * lines.stride, 1);
        else
            tensor_set_int(call->out[0], line, best);
    }
    return true;
}

static int batch_arg(const struct node *node, int input, int axis, int output)
{
    bool moves = axis > node_axis(node) && !attr_int(node, "keepdims");
    return moves ? axis - 1 : batch_across_axis(node, input, axis, output);
}

/* ---- TopK ------------------------------------------------------------------------------------ */

static bool infer_top(const struct call *call)
{
    struct shape shape = call->in[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), shape.rank, &axis) ||
        !expect_one_element(call, 1, "K"))
        return false;
    int64_t most = dim_is_constant(shape.dims[axis]) ? shape.dims[axis] : MAX_ELEMENTS;
    shape.dims[axis] = call_dim(call, 1, 0);
    call->out[0]->shape = call->out[1]->shape = shape;
    return expect_dim(call, "K", shape.dims[axis], 0, most);
}

/* Always sorted, which `sorted` = 0 allows. */
static bool run_top(const struct call *call)
{
    const struct tensor *x = call->in[0], *values = call->out[0], *indices = call->out[1];
    int64_t k = call_dim(call, 1, 0), *order = call_scratch(call, k, sizeof *order);
    bool largest = attr_int(call->node, "largest");
    struct lines lines;
    if (!order || !start_lines(call, &lines))
        return false;
    for (int64_t line = 0; line < lines.count; line++) {
        if (!call_goes_on(call))
            return false;
        int64_t from = line_start(&lines, line, lines.length), to = line_start(&lines, line, k);
        order_keys(lines.keys, x, from, lines.stride, lines.length, largest);
        if (!order_least(order, k, lines.keys, lines.length, 1, call->team->cancel))
            return call_goes_on(call);
        for (int64_t i = 0; i < k; i++, to += lines.stride) {
            if (values)
                memcpy(element_at(values, to), element_at(x, from + order[i] * lines.stride),
                       dtype_size(x->dtype));
            if (indices)
                tensor_set_int(indices, to, order[i]);
        }
    }
    return true;
}

#define ARG(op_name, which)                                                              \
    {                                                                                    \
        .name = (op_name), .signature = "T -> l",                                        \
        .attributes = "axis:i=0 keepdims:i=1 select_last_index:i=0", .variant = (which), \
        .infer = infer_arg, .run = run_arg, .batch_axis = batch_arg                      \
    }

const struct op extreme_ops[] = {
    ARG("ArgMax", ARG_MAX),
    ARG("ArgMin", ARG_MIN),
    {"Hardmax", "T -> T", .types = {DTYPES_FLOAT}, .attributes = "axis:i=-1", .variant = HARDMAX,
     .import = import_over_trailing_axes, .infer = infer_along_axis, .run = run_arg,
     .batch_axis = batch_across_axis},
    {"TopK", "T i -> T l", .types = {DTYPES_NUMBER},
     .attributes = "axis:i=-1 largest:i=1 sorted:i=1 k:i>1", .shape_inputs = INPUT(1),
     .infer = infer_top, .run = run_top, .batch_axis = batch_across_axis},
    {0},
};
