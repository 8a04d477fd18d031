/* Nodes that only move elements, of any type. */
#include "engine/ops/tensor/moves.h"
#include "engine/cuda/nodes/nodes.h"

#include <string.h>

/* Copies the elements of `shape` from a view of one tensor to a view of another. */
static bool copy_between(const struct call *call, const struct shape *shape,
                         const struct tensor *to, const struct view *to_view,
                         const struct tensor *from, const struct view *from_view)
{
    if (shape_count(shape) == 0)
        return true;
    struct strided_copy copy = {*shape, dtype_size(to->dtype),
                                .from = element_at(from, from_view->start),
                                .to = element_at(to, to_view->start)};
    memcpy(copy.from_strides, from_view->strides, sizeof copy.from_strides);
    memcpy(copy.to_strides, to_view->strides, sizeof copy.to_strides);
    return cuda_launched(call, launch_copy(cuda_stream(call), &copy));
}

/* ---- One copy -------------------------------------------------------------------------------- */

static bool accepts_copy(const struct node *node)
{
    return (node_is(node, "Transpose") || node_is(node, "Slice") || node_is(node, "Expand") ||
            node_is(node, "DepthToSpace") || node_is(node, "SpaceToDepth")) &&
           works_on(node, DTYPES_PLAIN);
}

static bool run_copy(const struct call *call)
{
    struct shape shape = call->out[0]->shape;
    struct view from = node_is(call->node, "Slice")    ? view_of_slice(call)
                       : node_is(call->node, "Expand") ? view_broadcast(&call->in[0]->shape, &shape)
                                                       : view_of_permutation(call, &shape);
    struct view to = view_dense(&shape);
    return copy_between(call, &shape, call->out[0], &to, call->in[0], &from);
}

const struct kernel cuda_copy = {"copy", accepts_copy, .run = run_copy};

/* ---- A copy for each part -------------------------------------------------------------------- */

static bool accepts_concat(const struct node *node)
{
    return node_is(node, "Concat") && works_on(node, DTYPES_PLAIN);
}

static bool run_concat(const struct call *call)
{
    const struct tensor *whole = call->out[0];
    int axis = axis_of(attr_int(call->node, "axis"), whole->shape.rank);
    struct view to = view_dense(&whole->shape);
    for (int i = 0; i < call->node->input_count; i++) {
        const struct tensor *part = call->in[i];
        struct view from = view_dense(&part->shape);
        if (!copy_between(call, &part->shape, whole, &to, part, &from))
            return false;
        to.start += part->shape.dims[axis] * to.strides[axis];
    }
    return true;
}

const struct kernel cuda_concat = {"concat", accepts_concat, .run = run_concat};

static bool accepts_split(const struct node *node)
{
    return node_is(node, "Split") && works_on(node, DTYPES_PLAIN);
}

static bool run_split(const struct call *call)
{
    const struct tensor *whole = call->in[0];
    int axis = axis_of(attr_int(call->node, "axis"), whole->shape.rank);
    struct view from = view_dense(&whole->shape);
    for (int i = 0; i < call->node->output_count; i++) {
        const struct tensor *part = call->out[i];
        if (part) {
            struct view to = view_dense(&part->shape);
            if (!copy_between(call, &part->shape, part, &to, whole, &from))
                return false;
        }
        from.start += split_part_size(call, i) * from.strides[axis];
    }
    return true;
}

const struct kernel cuda_split = {"split", accepts_split, .run = run_split};

/* ---- Gather ---------------------------------------------------------------------------------- */

static bool accepts_gather(const struct node *node)
{
    return (node_is(node, "Gather") || node_is(node, "GatherElements") ||
            node_is(node, "GatherND")) &&
           has_only_dtypes(node, DTYPES_PLAIN);
}

static void gather_slabs(struct gathering *gathering, int axis)
{
    const struct shape *data = &gathering->data->shape;
    gathering->tuples =
        (struct shape){2, {shape_span(data, 0, axis), tensor_count(gathering->indices)}};
    gathering->data_strides[0] = shape_span(data, axis, data->rank);
    gathering->index_strides[1] = 1;
    gathering->first_axis = axis;
    gathering->slab = shape_span(data, axis + 1, data->rank);
}

static void gather_elements(struct gathering *gathering, int axis)
{
    gathering->tuples = gathering->indices->shape;
    shape_strides(&gathering->data->shape, gathering->data_strides);
    gathering->data_strides[axis] = 0;
    shape_strides(&gathering->tuples, gathering->index_strides);
    gathering->first_axis = axis;
    gathering->slab = 1;
}

static void gather_by_tuples(struct gathering *gathering, int batch_axes)
{
    const struct shape *data = &gathering->data->shape, *indices = &gathering->indices->shape;
    gathering->tuples = *indices;
    gathering->width = (int)indices->dims[--gathering->tuples.rank];
    for (int i = 0; i < batch_axes; i++)
        gathering->data_strides[i] = shape_span(data, i + 1, data->rank);
    shape_strides(indices, gathering->index_strides);
    gathering->first_axis = batch_axes;
    gathering->slab = shape_span(data, batch_axes + gathering->width, data->rank);
}

static bool run_gather(const struct call *call)
{
    const struct node *node = call->node;
    struct gathering gathering = {
        call->in[0], call->in[1], call->out[0], .width = 1, .fault = cuda_fault(call),
        .node = node};
    int axis = axis_of(attr_int(node, "axis"), call->in[0]->shape.rank);
    if (node_is(node, "Gather"))
        gather_slabs(&gathering, axis);
    else if (node_is(node, "GatherElements"))
        gather_elements(&gathering, axis);
    else
        gather_by_tuples(&gathering, (int)attr_int(node, "batch_dims"));
    return cuda_launched(call, launch_gather(cuda_stream(call), &gathering));
}

const struct kernel cuda_gather = {"gather", accepts_gather, .run = run_gather};

static bool accepts_pick(const struct node *node)
{
    return node_is(node, "PickTokens");
}

static bool run_pick(const struct call *call)
{
    struct tensor x = *call->in[0];
    x.shape = (struct shape){2, {shape_span(&x.shape, 0, 2), x.shape.dims[2]}};
    struct gathering gathering = {
        &x, call->in[1], call->out[0], .width = 1, .fault = cuda_fault(call), .node = call->node};
    gather_slabs(&gathering, 0);
    return cuda_launched(call, launch_gather(cuda_stream(call), &gathering));
}

/* The other list is there only for its shape, but to be recorded a step needs it on the device. */
const struct kernel cuda_pick = {"gather", accepts_pick, .run = run_pick};

/* ---- Pad, Tile and Trilu --------------------------------------------------------------------- */

static bool accepts_pad(const struct node *node)
{
    return (node_is(node, "Pad") || node_is(node, "Tile")) && works_on(node, DTYPES_PLAIN);
}

static bool run_pad(const struct call *call)
{
    const struct tensor *x = call->in[0], *y = call->out[0];
    struct bordering bordering = {x, y, BORDER_OF_REPEATS};
    if (node_is(call->node, "Pad")) {
        bordering.kind = attr_choice(call->node, "mode");
        bordering.constant = data_or_null(call->in[2]);
        pad_widths_before(call, bordering.before);
    }
    for (int i = 0; bordering.kind != BORDER_OF_CONSTANT && i < x->shape.rank; i++)
        if (x->shape.dims[i] <= max_i64(-bordering.before[i], 0) ||
            y->shape.dims[i] <= bordering.before[i])
            return call_fail(call, "axis %d has no elements to make a border from", i);
    return cuda_launched(call, launch_border(cuda_stream(call), &bordering));
}

const struct kernel cuda_pad = {"pad", accepts_pad, .run = run_pad};

/* A recording would keep the first `k` that it met, so that has to be a constant. */
static bool accepts_triangle(const struct node *node)
{
    return node_is(node, "Trilu") && works_on(node, DTYPES_PLAIN) &&
           (!node->inputs[1] || value_is_constant(node->inputs[1]));
}

static bool run_triangle(const struct call *call)
{
    int64_t k = call->in[1] ? tensor_get_int(call->in[1], 0) : 0;
    return cuda_launched(call, launch_triangle(cuda_stream(call), call->out[0], call->in[0], k,
                                               attr_int(call->node, "upper")));
}

const struct kernel cuda_triangle = {"triangle", accepts_triangle, .run = run_triangle,
                                     .overwrites = INPUT(0), .host_inputs = INPUT(1)};
