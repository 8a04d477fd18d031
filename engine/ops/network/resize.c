/* Resize, and Upsample, which becomes Resize at import. */
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/resize_geometry.h"

#include <math.h>
#include <string.h>

/* ---- Import and shapes ----------------------------------------------------------------------- */

/* Upsample, and Resize of opset 10, take scales alone and have no choice of coordinates. */
static bool import_upsample(struct builder *builder, struct node *node, struct value **results)
{
    int mode = attr_choice(node, "mode");
    const struct attr *attrs =
        ATTRS(ATTR_STRING("mode", mode == RESIZE_NEAREST ? "nearest" : "linear"),
              ATTR_STRING("coordinate_transformation_mode", "asymmetric"),
              ATTR_STRING("nearest_mode", "floor_unless_shrinking"));
    results[0] = emit_with(builder, "Resize", attrs, node->inputs[0], NULL, node->inputs[1]);
    return true;
}

static bool import_resize(struct builder *builder, struct node *node, struct value **results)
{
    if (node->opset < 11)
        return import_upsample(builder, node, results);

    /* An empty tensor stands for an input that is left out. */
    bool crops = resize_crops(node);
    for (int i = RESIZE_ROI; i <= RESIZE_SIZES; i++) {
        const struct value *input = node->inputs[i];
        if (input && ((i == RESIZE_ROI && !crops) || shape_same(&input->tensor.shape, SHAPE(0))))
            node_set_input(builder->graph, node, i, NULL);
    }
    return true;
}

static bool infer_resize(const struct call *call)
{
    struct resize resize;
    if (call->in[RESIZE_X]->shape.rank == RANK_UNKNOWN)
        return true;
    if (!resize_of(call, &resize))
        return false;
    call->out[0]->shape.rank = resize.rank;
    for (int i = 0; i < resize.rank; i++)
        call->out[0]->shape.dims[i] = resize.axes[i].output;
    return true;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* The taps of every output along one axis. */
struct filter {
    int64_t width;
    int64_t *firsts, *counts;
    double *weights;
};

static bool filter_of(const struct call *call, const struct resize *resize, int axis,
                      struct filter *filter)
{
    int64_t outputs = resize->axes[axis].output;
    filter->width = resize_most_taps(resize, axis);
    if (!(filter->firsts = call_scratch(call, outputs, sizeof(int64_t))) ||
        !(filter->counts = call_scratch(call, outputs, sizeof(int64_t))) ||
        !(filter->weights = doubles_scratch(call, outputs * filter->width)))
        return false;
    for (int64_t i = 0; i < outputs && !team_is_cancelled(call->team); i++)
        filter->counts[i] =
            resize_taps(resize, axis, i, &filter->firsts[i], filter->weights + i * filter->width);
    return call_goes_on(call);
}

/* Nearest moves elements as they are, so it suits every type. */
struct picking {
    const struct call *call;
    const struct resize *resize;
    struct filter filters[MAX_RANK];
    int64_t in_strides[MAX_RANK], out_strides[MAX_RANK];
    int depth; /* the axes from this one on do not change */
    size_t element_bytes, block_bytes;
};

static void pick(const struct picking *picking, int axis, int64_t from, int64_t to)
{
    const struct tensor *x = picking->call->in[RESIZE_X], *y = picking->call->out[0];
    if (axis == picking->depth) {
        memcpy((char *)y->data + to * picking->element_bytes,
               (const char *)x->data + from * picking->element_bytes, picking->block_bytes);
        return;
    }
    const struct filter *filter = &picking->filters[axis];
    bool changes = picking->resize->axes[axis].changes;
    for (int64_t i = 0; i < y->shape.dims[axis]; i++, to += picking->out_strides[axis]) {
        if (team_is_cancelled(picking->call->team))
            return;
        if (!changes || filter->counts[i] > 0) {
            int64_t source = changes ? filter->firsts[i] : i;
            pick(picking, axis + 1, from + source * picking->in_strides[axis], to);
            continue;
        }
        double outside = attr_float(picking->call->node, "extrapolation_value");
        for (int64_t k = 0; k < picking->out_strides[axis]; k++)
            tensor_set(y, to + k, outside);
    }
}

static bool run_nearest(const struct call *call, const struct resize *resize)
{
    struct picking picking = {call, resize, .element_bytes = dtype_size(call->out[0]->dtype)};
    for (int i = 0; i < resize->rank; i++) {
        if (!resize->axes[i].changes)
            continue;
        if (!filter_of(call, resize, i, &picking.filters[i]))
            return false;
        picking.depth = i + 1;
    }
    shape_strides(&call->in[RESIZE_X]->shape, picking.in_strides);
    shape_strides(&call->out[0]->shape, picking.out_strides);
    picking.block_bytes =
        shape_span(&call->out[0]->shape, picking.depth, resize->rank) * picking.element_bytes;
    pick(&picking, 0, 0, 0);
    return call_goes_on(call);
}

/* Resamples one axis of `from`, which has this shape, and updates the shape. */
static bool resample(const struct call *call, const struct resize *resize, int axis,
                     struct shape *shape, const double *from, double *to)
{
    struct filter filter;
    if (!filter_of(call, resize, axis, &filter))
        return false;
    const struct resize_axis *along = &resize->axes[axis];
    int64_t outer = shape_span(shape, 0, axis), inner = shape_span(shape, axis + 1, shape->rank);
    double outside = attr_float(call->node, "extrapolation_value");
    for (int64_t block = 0; block < outer; block++, from += along->input * inner)
        for (int64_t i = 0; i < along->output; i++) {
            if (!call_goes_on(call))
                return false;
            const double *weights = filter.weights + i * filter.width;
            const double *taps = from + filter.firsts[i] * inner;
            for (int64_t j = 0; j < inner; j++) {
                double sum = filter.counts[i] ? 0 : outside;
                for (int64_t k = 0; k < filter.counts[i]; k++)
                    sum += weights[k] * taps[k * inner + j];
                *to++ = sum;
            }
        }
    shape->dims[axis] = along->output;
    return true;
}

/* As in ONNX Runtime, plain linear interpolation cuts toward zero and the other filters round. */
static void make_integers(const struct resize *resize, enum dtype dtype, double *values,
                          int64_t count)
{
    bool cuts = resize->mode == RESIZE_LINEAR && !resize->antialias;
    double low, high;
    doubles_range(dtype, &low, &high);
    for (int64_t i = 0; i < count; i++) {
        double value = cuts ? trunc(values[i] + copysign(1e-7, values[i])) : round(values[i]);
        values[i] = fmin(fmax(value, low), high);
    }
}

static bool run_resize(const struct call *call)
{
    struct resize resize;
    if (!resize_of(call, &resize))
        return false;
    if (resize.mode == RESIZE_NEAREST)
        return run_nearest(call, &resize);

    const struct tensor *x = call->in[RESIZE_X], *y = call->out[0];
    int64_t count = tensor_count(y), most = max_i64(tensor_count(x), count);
    double *values = doubles_scratch(call, most), *spare = doubles_scratch(call, most);
    if (!values || !spare)
        return false;
    doubles_read(x, 0, 1, tensor_count(x), values);

    /* The axes that shrink go first, so that nothing between is larger than both ends. */
    struct shape shape = x->shape;
    for (int growing = 0; growing < 2; growing++)
        for (int i = resize.rank - 1; i >= 0; i--) {
            const struct resize_axis *axis = &resize.axes[i];
            if (!axis->changes || (axis->output > axis->input) != growing)
                continue;
            double *result = spare;
            if (!resample(call, &resize, i, &shape, values, result))
                return false;
            spare = values;
            values = result;
        }
    if (dtype_in(y->dtype, DTYPES_INTEGER))
        make_integers(&resize, y->dtype, values, count);
    doubles_write(y, 0, 1, count, values);
    return true;
}

/* The shape rule keeps a symbol only where the scale is exactly 1. */
static int batch_axis_resize(const struct node *node, int input, int axis, int output)
{
    if (input != RESIZE_X)
        return BATCH_MIXED;
    const struct shape *x = &node->inputs[RESIZE_X]->tensor.shape;
    if (!dim_same(x->dims[axis], node->outputs[output]->tensor.shape.dims[axis]))
        return BATCH_MIXED;

    const struct value *roi = node->inputs[RESIZE_ROI];
    const struct attr *given = attr_find(node, "axes");
    bool all = !given || given->count == 0;
    int count = all ? x->rank : given->count;
    for (int i = 0; roi && i < count; i++)
        if ((all ? i : axis_of(given->ints[i], x->rank)) == axis &&
            (!value_is_constant(roi) || tensor_count(&roi->tensor) != 2 * count ||
             tensor_get(&roi->tensor, i) != 0 || tensor_get(&roi->tensor, count + i) != 1))
            return BATCH_MIXED;
    return axis;
}

const struct op resize_ops[] = {
    {"Resize", "T U? f? l? -> T", .types = {DTYPES_PLAIN, DTYPES_FLOAT},
     .attributes = "mode:s=nearest|linear|cubic axes:I antialias:i=0 exclude_outside:i=0 "
                   "cubic_coeff_a:f=-0.75 extrapolation_value:f=0 "
                   "keep_aspect_ratio_policy:s=stretch|not_larger|not_smaller "
                   "nearest_mode:s=round_prefer_floor|round_prefer_ceil|floor|ceil|"
                   "floor_unless_shrinking "
                   "coordinate_transformation_mode:s=half_pixel|half_pixel_symmetric|"
                   "pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|"
                   "tf_crop_and_resize",
     .shape_inputs = INPUT(RESIZE_SCALES) | INPUT(RESIZE_SIZES),
     .flags = OP_ANY_RANK | OP_TAKES_BATCH_SIZE, .import = import_resize, .infer = infer_resize,
     .run = run_resize, .batch_axis = batch_axis_resize},
    {"Upsample", "T f -> T", .attributes = "mode:s=nearest|linear|bilinear scales:F>1",
     .import = import_upsample},
    {0},
};
