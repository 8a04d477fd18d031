#include "engine/ops/network/resize_geometry.h"

#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* In the order of their attributes' choices, in resize.c. */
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

bool resize_crops(const struct node *node)
{
    return attr_choice(node, "coordinate_transformation_mode") == TF_CROP_AND_RESIZE;
}

/* ---- Sizes ----------------------------------------------------------------------------------- */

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
