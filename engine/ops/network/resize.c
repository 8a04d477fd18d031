/* Resize and Upsample. Coordinates are fractions, so that ties are decided exactly. */
#include "engine/ops/network/resize.h"

#include "engine/ops/common/axes.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum coordinates {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL_FOR_NN,
    TF_CROP_AND_RESIZE,
};
enum rounding { ROUND_PREFER_FLOOR, ROUND_PREFER_CEIL, FLOOR, CEIL, FLOOR_UNLESS_SHRINKING };
enum aspect_policy { STRETCH, NOT_LARGER, NOT_SMALLER };

/* ---- Import ---------------------------------------------------------------------------------- */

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
    bool crops = attr_choice(node, "coordinate_transformation_mode") == TF_CROP_AND_RESIZE;
    for (int i = RESIZE_ROI; i <= RESIZE_SIZES; i++) {
        const struct value *input = node->inputs[i];
        if (input && ((i == RESIZE_ROI && !crops) || shape_same(&input->tensor.shape, SHAPE(0))))
            node_set_input(builder->graph, node, i, NULL);
    }
    return true;
}

/* ---- Geometry -------------------------------------------------------------------------------- */

static double value_of(struct fraction fraction)
{
    return fraction.numerator / fraction.denominator;
}

/* A float cannot hold 0.3 or 1/3, so it stands for the first of its convergents that rounds to it.
 */
static struct fraction fraction_of(float number)
{
    enum { MOST_TERMS = 40 };
    struct fraction before = {1, 0}, now = {floorf(number), 1};
    double rest = number - now.numerator;
    for (int i = 0; i < MOST_TERMS && rest > 0 && (float)value_of(now) != number; i++) {
        double term = floor(1 / rest);
        struct fraction next = {term * now.numerator + before.numerator,
                                term * now.denominator + before.denominator};
        rest = 1 / rest - term;
        before = now;
        now = next;
    }
    return now;
}

/* The axes that roi, scales and sizes speak of. */
static bool list_axes(const struct call *call, int rank, struct axes *listed)
{
    const struct attr *given = attr_find(call->node, "axes");
    int count = given ? given->count : 0;
    *listed = axes_first(count ? 0 : rank);
    for (int i = 0; i < count; i++)
        if (!axes_add(call, listed, given->ints[i], rank))
            return false;
    return true;
}

static bool set_output(const struct call *call, struct resize_axis *axis, double size)
{
    if (!(size <= (double)MAX_ELEMENTS))
        return error_fail(call->error, ERROR_LIMIT, "a size of %g is too large", size);
    axis->output = (int64_t)size;
    return true;
}

static bool apply_scales(const struct call *call, const struct axes *listed, struct resize *resize)
{
    const float *scales = call->in[RESIZE_SCALES]->data;
    for (int i = 0; i < listed->count; i++) {
        struct resize_axis *axis = &resize->axes[listed->list[i]];
        axis->output = DIM_UNKNOWN;
        if (!scales)
            continue;
        float scale = scales[i];
        if (!(scale > 0 && scale <= (float)MAX_ELEMENTS))
            return call_fail(call, "a scale is %g, but must be above 0 and at most %g", scale,
                             (double)MAX_ELEMENTS);
        axis->scale = fraction_of(scale);
        if (dim_is_constant(axis->input) && scale != 1) {
            /* An FP32 product, as in ONNX Runtime, except where that would lose a whole number. */
            bool is_exact = scale == floorf(scale) || axis->input > 1 << FLT_MANT_DIG;
            double size = scale * (double)axis->input;
            if (!set_output(call, axis, is_exact ? size : (float)size))
                return false;
        } else if (scale == floorf(scale)) {
            axis->output = dim_mul(axis->input, (int64_t)scale);
        }
    }
    return true;
}

/* Gives every listed axis the least or the greatest of their scales. */
static bool keep_aspect(const struct call *call, const struct axes *listed, bool known,
                        struct resize *resize)
{
    bool least = attr_choice(call->node, "keep_aspect_ratio_policy") == NOT_LARGER;
    struct fraction scale = {1, 1};
    for (int i = 0; i < listed->count; i++) {
        struct fraction own = resize->axes[listed->list[i]].scale;
        if (i == 0 || (value_of(own) < value_of(scale)) == least)
            scale = own;
    }
    for (int i = 0; i < listed->count; i++) {
        struct resize_axis *axis = &resize->axes[listed->list[i]];
        axis->scale = scale;
        axis->output = DIM_UNKNOWN;
        if (known && !set_output(call, axis,
                                 round(scale.numerator * (double)axis->input / scale.denominator)))
            return false;
    }
    return true;
}

static bool apply_sizes(const struct call *call, const struct axes *listed, struct resize *resize)
{
    bool readable = dim_is_constant(call_length(call, RESIZE_SIZES)), known = true;
    for (int i = 0; i < listed->count; i++) {
        struct resize_axis *axis = &resize->axes[listed->list[i]];
        axis->output = readable ? call_dim(call, RESIZE_SIZES, i) : DIM_UNKNOWN;
        if (!expect_dim(call, "a size", axis->output, 0, axis->input == 0 ? 0 : MAX_ELEMENTS))
            return false;
        known &= dim_is_constant(axis->input) && dim_is_constant(axis->output);
        if (axis->input > 0 && axis->output >= 0)
            axis->scale = (struct fraction){(double)axis->output, (double)axis->input};
    }
    return attr_choice(call->node, "keep_aspect_ratio_policy") == STRETCH ||
           keep_aspect(call, listed, known, resize);
}

/* At load it may be unknown which of the two is the empty one. */
static bool apply_scales_or_sizes(const struct call *call, const struct axes *listed,
                                  struct resize *resize)
{
    int64_t scales = call_length(call, RESIZE_SCALES), sizes = call_length(call, RESIZE_SIZES);
    if ((scales == 0 && sizes == 0 && listed->count > 0) || (scales > 0 && sizes > 0))
        return call_fail(call, "it needs either scales or sizes, and has %s",
                         scales ? "both" : "neither");
    if (scales > 0 || (sizes == 0 && scales != 0))
        return expect_shape(call, RESIZE_SCALES, "scales", SHAPE(listed->count)) &&
               apply_scales(call, listed, resize);
    if (sizes > 0 || scales == 0)
        return expect_shape(call, RESIZE_SIZES, "sizes", SHAPE(listed->count)) &&
               apply_sizes(call, listed, resize);
    for (int i = 0; i < listed->count; i++)
        resize->axes[listed->list[i]].output = DIM_UNKNOWN;
    return true;
}

static bool apply_roi(const struct call *call, const struct axes *listed, struct resize *resize)
{
    const struct tensor *roi = call->in[RESIZE_ROI];
    if (call_length(call, RESIZE_ROI) == 0)
        return true;
    if (!expect_shape(call, RESIZE_ROI, "roi", SHAPE(2 * listed->count)))
        return false;
    for (int i = 0; roi->data && i < listed->count; i++) {
        struct resize_axis *axis = &resize->axes[listed->list[i]];
        axis->roi_start = (float)tensor_get(roi, i);
        axis->roi_end = (float)tensor_get(roi, listed->count + i);
    }
    return true;
}

bool resize_of(const struct call *call, struct resize *resize)
{
    const struct node *node = call->node;
    const struct shape *x = &call->in[RESIZE_X]->shape;
    *resize = (struct resize){
        .mode = attr_choice(node, "mode"),
        .coordinates = attr_choice(node, "coordinate_transformation_mode"),
        .rounding = attr_choice(node, "nearest_mode"),
        .antialias = attr_int(node, "antialias"),
        .exclude_outside = attr_int(node, "exclude_outside"),
        .cubic_a = attr_float(node, "cubic_coeff_a"),
        .rank = x->rank,
    };
    for (int i = 0; i < x->rank; i++)
        resize->axes[i] =
            (struct resize_axis){x->dims[i], x->dims[i], .scale = {1, 1}, .roi_end = 1};
    struct axes listed;
    if (!list_axes(call, x->rank, &listed) || !apply_scales_or_sizes(call, &listed, resize) ||
        !apply_roi(call, &listed, resize))
        return false;

    /* Scales that leave every size as it was are ignored, as in ONNX Runtime and PyTorch. */
    bool resized = false;
    for (int i = 0; i < x->rank; i++)
        resized |= resize->axes[i].input != resize->axes[i].output;
    for (struct resize_axis *axis = resize->axes; axis < resize->axes + x->rank; axis++)
        axis->changes = axis->input != axis->output || (resized && value_of(axis->scale) != 1) ||
                        axis->roi_start != 0 || axis->roi_end != 1;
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

/* ---- Taps ------------------------------------------------------------------------------------ */

static struct resize_line line_of_crop(const struct resize_axis *axis)
{
    struct fraction from = fraction_of(axis->roi_start), to = fraction_of(axis->roi_end);
    double last = (double)axis->input - 1, steps = (double)axis->output - 1;
    double start = from.numerator * to.denominator * last;
    double end = to.numerator * from.denominator * last;
    double divisor = from.denominator * to.denominator;
    return steps > 0 ? (struct resize_line){end - start, start * steps, divisor * steps}
                     : (struct resize_line){0, start + end, 2 * divisor};
}

struct resize_line resize_line_of(const struct resize *resize, int axis)
{
    const struct resize_axis *along = &resize->axes[axis];
    double input = (double)along->input, output = (double)along->output;
    double after = along->scale.numerator, before = along->scale.denominator;
    struct resize_line centered = {2 * before, before - after, 2 * after}, first = {0, 0, 1};
    switch ((enum coordinates)resize->coordinates) {
    case HALF_PIXEL: break;
    case HALF_PIXEL_SYMMETRIC: centered.start += input * after - output * before; break;
    case PYTORCH_HALF_PIXEL: return output > 1 ? centered : first;
    case ALIGN_CORNERS: return output > 1 ? (struct resize_line){input - 1, 0, output - 1} : first;
    case ASYMMETRIC: return (struct resize_line){before, 0, after};
    case TF_HALF_PIXEL_FOR_NN: return (struct resize_line){2 * before, before, 2 * after};
    case TF_CROP_AND_RESIZE: return line_of_crop(along);
    }
    return centered;
}

static double nearest_to(const struct resize *resize, const struct resize_axis *axis, double source)
{
    switch ((enum rounding)resize->rounding) {
    case ROUND_PREFER_FLOOR: return ceil(source - 0.5);
    case ROUND_PREFER_CEIL: return floor(source + 0.5);
    case FLOOR: break;
    case CEIL: return ceil(source);
    case FLOOR_UNLESS_SHRINKING: return resize_shrinks(axis) ? ceil(source) : floor(source);
    }
    return floor(source);
}

double resize_stretch(const struct resize *resize, const struct resize_axis *axis)
{
    return resize->antialias && resize_shrinks(axis) && axis->output > 0
               ? axis->scale.denominator / axis->scale.numerator
               : 1;
}

static double radius_of(const struct resize *resize, const struct resize_axis *axis)
{
    return (resize->mode == RESIZE_CUBIC ? 2 : 1) * resize_stretch(resize, axis);
}

int64_t resize_most_taps(const struct resize *resize, int axis)
{
    const struct resize_axis *along = &resize->axes[axis];
    if (resize->mode == RESIZE_NEAREST)
        return 1;
    return min_i64(2 * (int64_t)ceil(radius_of(resize, along)), along->input);
}

double resize_cubic_weight(double distance, double a)
{
    double x = fabs(distance);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

int64_t resize_taps(const struct resize *resize, int axis, int64_t index, int64_t *first,
                    double *weights)
{
    const struct resize_axis *along = &resize->axes[axis];
    int64_t last = along->input - 1;
    struct resize_line line = resize_line_of(resize, axis);
    double source = ((double)index * line.step + line.start) / line.divisor;
    *first = 0;
    if (resize->coordinates == TF_CROP_AND_RESIZE && !(source >= 0 && source <= (double)last))
        return 0;
    if (resize->mode == RESIZE_NEAREST) {
        *first = clamp_i64((int64_t)nearest_to(resize, along, source), 0, last);
        weights[0] = 1;
        return 1;
    }

    /* A tap beyond an edge adds its weight to the input at that edge. */
    double stretch = resize_stretch(resize, along), radius = radius_of(resize, along), total = 0;
    int64_t low = (int64_t)floor(source - radius) + 1, high = (int64_t)ceil(source + radius) - 1;
    *first = clamp_i64(low, 0, last);
    int64_t count = clamp_i64(high, 0, last) - *first + 1;
    memset(weights, 0, count * sizeof *weights);
    for (int64_t i = low; i <= high; i++) {
        if (resize->exclude_outside && (i < 0 || i > last) && count > 1)
            continue;
        double distance = ((double)i - source) / stretch;
        double weight = resize->mode == RESIZE_CUBIC
                            ? resize_cubic_weight(distance, resize->cubic_a)
                            : 1 - fabs(distance);
        weights[clamp_i64(i, 0, last) - *first] += weight;
        total += weight;
    }
    for (int64_t k = 0; k < count; k++)
        weights[k] /= total;
    return count;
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
