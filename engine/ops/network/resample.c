/*
 * Resample, for those resamplings of TensorFlow's that Resize cannot make. It works on one axis,
 * whose outputs lie `step` apart. Places are in FP32, as they are there.
 */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/network/resize_geometry.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { X, SIZE, STEP, SHIFT };

/* A stepped one rounds each place to a 1024th, and is never stretched. */
#define KERNELS                                                                      \
    "lanczos1|lanczos3|lanczos5|gaussian|box|triangle|keyscubic|mitchellcubic|area|" \
    "stepped_cubic|stepped_keyscubic"
enum kernel {
    LANCZOS1,
    LANCZOS3,
    LANCZOS5,
    GAUSSIAN,
    BOX,
    TRIANGLE,
    KEYS,
    MITCHELL,
    AREA,
    STEPPED_CUBIC,
    STEPPED_KEYS,
};

static const float RADII[] = {1, 3, 5, 1.5f, 1, 1, 2, 2};

static double weight_at(enum kernel kernel, double x)
{
    double radius = RADII[kernel], turn = M_PI * x;
    if (x >= radius)
        return 0;
    switch (kernel) {
    case GAUSSIAN: return exp(-2 * x * x);
    case BOX: return x < 0.5 ? 1 : x == 0.5 ? 0.5 : 0;
    case TRIANGLE: return 1 - x;
    case KEYS: return resize_cubic_weight(x, -0.5);
    case MITCHELL:
        return x >= 1 ? ((-7 / 18.0 * x + 2) * x - 10 / 3.0) * x + 16 / 9.0
                      : (7 / 6.0 * x - 2) * x * x + 8 / 9.0;
    default: return x <= 1e-3 ? 1 : radius * sin(turn) * sin(turn / radius) / (turn * turn);
    }
}

struct filter {
    enum kernel kernel;
    float step, shift, stretch;
    int64_t size; /* of the input */

    /* For one output. There is room for a weight for each input. */
    int64_t first, count;
    float *weights;
};

/* Starts weights for the inputs from `low` to `high`, as far as those exist. */
static void open_span(struct filter *filter, float low, float high)
{
    double last = (double)filter->size - 1;
    filter->first = (int64_t)fmin(fmax(low, 0), last);
    filter->count = max_i64((int64_t)fmin(fmax(high, 0), last) - filter->first + 1, 0);
    memset(filter->weights, 0, filter->count * sizeof *filter->weights);
}

static void normalize(struct filter *filter)
{
    float total = 0;
    for (int64_t k = 0; k < filter->count; k++)
        total += filter->weights[k];
    for (int64_t k = 0; k < filter->count; k++)
        filter->weights[k] = fabsf(total) < 1000 * FLT_MIN ? 0 : filter->weights[k] / total;
}

static void weigh_by_kernel(struct filter *filter, float output)
{
    float place = (output + 0.5f) * filter->step + filter->shift;
    float reach = RADII[filter->kernel] * filter->stretch;
    open_span(filter, ceilf(place - reach - 0.5f), floorf(place + reach - 0.5f));
    for (int64_t k = 0; place >= 0 && place <= (float)filter->size && k < filter->count; k++) {
        float distance = ((float)(filter->first + k) + 0.5f - place) * (1 / filter->stretch);
        filter->weights[k] = (float)weight_at(filter->kernel, fabsf(distance));
    }
    normalize(filter);
}

/* What lies past the end counts as the last input. */
static void weigh_by_area(struct filter *filter, float output)
{
    float low = output * filter->step, high = (output + 1) * filter->step;
    open_span(filter, floorf(low), ceilf(high) - 1);
    for (int64_t k = 0; k < filter->count; k++) {
        float start = (float)(filter->first + k);
        float end = k == filter->count - 1 ? high : start + 1;
        filter->weights[k] = (end - fmaxf(start, low)) / filter->step;
    }
}

/* Taps past an edge count as that edge, or for Keys's kernel not at all. */
static void weigh_in_steps(struct filter *filter, float output)
{
    bool is_keys = filter->kernel == STEPPED_KEYS;
    float place = is_keys ? (output + 0.5f) * filter->step - 0.5f : output * filter->step;
    float whole = fminf(fmaxf(floorf(place), -1), (float)filter->size);
    float part = rintf((place - whole) * 1024) / 1024;
    open_span(filter, whole - 1, whole + 2);
    for (int k = -1; k <= 2; k++) {
        int64_t tap = (int64_t)whole + k - filter->first;
        if (!is_keys || (tap >= 0 && tap < filter->count))
            filter->weights[clamp_i64(tap, 0, filter->count - 1)] +=
                (float)resize_cubic_weight((float)k - part, is_keys ? -0.5 : -0.75);
    }
    normalize(filter);
}

static bool infer_resample(const struct call *call)
{
    struct shape *shape = &call->out[0]->shape;
    int axis;
    *shape = call->in[X]->shape;
    if (!call_axis(call, attr_int(call->node, "axis"), shape->rank, &axis) ||
        !expect_dim(call, "the input's size", shape->dims[axis], 1, MAX_ELEMENTS) ||
        !expect_one_element(call, SIZE, "size") || !expect_one_element(call, STEP, "step") ||
        !expect_one_element(call, SHIFT, "shift"))
        return false;
    shape->dims[axis] = call_length(call, SIZE) == 1 ? call_dim(call, SIZE, 0) : DIM_UNKNOWN;
    return expect_dim(call, "the size", shape->dims[axis], 1, MAX_ELEMENTS);
}

static void apply(const struct filter *filter, const float *restrict x, float *restrict y,
                  int64_t inner)
{
    memset(y, 0, inner * sizeof *y);
    for (int64_t k = 0; k < filter->count; k++)
        for (int64_t j = 0; j < inner; j++)
            y[j] += filter->weights[k] * x[(filter->first + k) * inner + j];
}

static bool run_resample(const struct call *call)
{
    const struct shape *shape = &call->out[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    struct filter filter = {attr_choice(call->node, "kernel"), (float)tensor_get(call->in[STEP], 0),
                            call->in[SHIFT] ? (float)tensor_get(call->in[SHIFT], 0) : 0,
                            .size = call->in[X]->shape.dims[axis]};
    if (!(filter.step >= 0 && isfinite(filter.step) && isfinite(filter.shift)))
        return call_fail(call, "the scale must be above 0, and the translation finite");
    filter.stretch = attr_int(call->node, "antialias") ? fmaxf(filter.step, 1) : 1;
    if (!(filter.weights = call_scratch(call, filter.size, sizeof *filter.weights)))
        return false;
    const float *x = call->in[X]->data;
    float *y = call->out[0]->data;
    int64_t outer = shape_span(shape, 0, axis), inner = shape_span(shape, axis + 1, shape->rank);
    for (int64_t i = 0; i < shape->dims[axis]; i++) {
        if (!call_goes_on(call))
            return false;
        if (filter.kernel == AREA)
            weigh_by_area(&filter, (float)i);
        else if (filter.kernel > AREA)
            weigh_in_steps(&filter, (float)i);
        else
            weigh_by_kernel(&filter, (float)i);
        for (int64_t o = 0; o < outer; o++)
            apply(&filter, x + o * filter.size * inner, y + (o * shape->dims[axis] + i) * inner,
                  inner);
    }
    return true;
}

const struct op resample_ops[] = {
    {"Resample", "f l f f? -> f", .attributes = "axis:i! antialias:i=0 kernel:s=" KERNELS,
     .shape_inputs = INPUT(SIZE), .flags = OP_INTERNAL, .infer = infer_resample,
     .run = run_resample, .batch_axis = batch_across_axis},
    {0},
};
