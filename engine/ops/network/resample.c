/* The resamplings of TensorFlow's that Resize cannot make. Places are in FP32, as they are there.
 */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/network/resize_geometry.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* ---- Resample: one axis, whose outputs lie `step` apart ---------------------------------------
 */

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

static int batch_resample(const struct node *node, int input, int axis, int output)
{
    return input == X ? batch_across_axis(node, input, axis, output) : BATCH_MIXED;
}

/* ---- CropAndResize: boxes as shares of an image, whose channels are last ----------------------
 */

enum { IMAGES, BOXES, OWNERS, CROP_SIZE };

static bool infer_crops(const struct call *call)
{
    if (!expect_rank(call, IMAGES, "the images", 4, 4) ||
        !expect_shape(call, BOXES, "boxes", SHAPE(DIM_UNKNOWN, 4)) ||
        !expect_shape(call, OWNERS, "box_ind", SHAPE(input_dim(call, BOXES, 0))) ||
        !expect_shape(call, CROP_SIZE, "crop_size", SHAPE(2)))
        return false;
    struct shape *shape = &call->out[0]->shape;
    *shape =
        *SHAPE(input_dim(call, BOXES, 0), DIM_UNKNOWN, DIM_UNKNOWN, input_dim(call, IMAGES, 3));
    for (int i = 0; i < 2 && call_length(call, CROP_SIZE) == 2; i++) {
        shape->dims[1 + i] = call_dim(call, CROP_SIZE, i);
        if (!expect_dim(call, "the size of a crop", shape->dims[1 + i], 1, MAX_ELEMENTS))
            return false;
    }
    return true;
}

/* The two inputs around a place along one axis, and the share of the second. */
struct between {
    bool is_inside;
    int64_t low, high;
    float share;
};

static struct between between_of(const struct call *call, const float *box, int axis, int64_t index)
{
    int64_t size = call->in[IMAGES]->shape.dims[axis];
    float last = (float)(size - 1), steps = (float)(call->out[0]->shape.dims[axis] - 1);
    float from = box[axis - 1], to = box[axis + 1];
    float place = steps > 0 ? from * last + (float)index * ((to - from) * last / steps)
                            : 0.5f * (from + to) * last;
    if (!(place >= 0 && place <= last))
        return (struct between){0};
    place = attr_choice(call->node, "method") ? roundf(place) : place;
    return (struct between){true, min_i64((int64_t)place, size - 1),
                            min_i64((int64_t)ceilf(place), size - 1), place - floorf(place)};
}

static void blend(const float *image, const int64_t *dims, struct between row,
                  struct between column, float *restrict y)
{
    const float *top = image + row.low * dims[2] * dims[3];
    const float *bottom = image + row.high * dims[2] * dims[3];
    int64_t left = column.low * dims[3], right = column.high * dims[3];
    for (int64_t c = 0; c < dims[3]; c++) {
        float upper = top[left + c] + (top[right + c] - top[left + c]) * column.share;
        float lower = bottom[left + c] + (bottom[right + c] - bottom[left + c]) * column.share;
        y[c] = upper + (lower - upper) * row.share;
    }
}

static bool run_crops(const struct call *call)
{
    const int64_t *dims = call->in[IMAGES]->shape.dims, *crops = call->out[0]->shape.dims;
    float *y = call->out[0]->data, outside = attr_float(call->node, "outside");
    for (int64_t line = 0; line < crops[0] * crops[1]; line++) {
        int64_t crop = line / crops[1], owner = tensor_get_int(call->in[OWNERS], crop);
        if (!call_goes_on(call) || !expect_range(call->error, "box_ind", owner, 0, dims[0] - 1))
            return false;
        const float *box = (const float *)call->in[BOXES]->data + 4 * crop;
        const float *image =
            (const float *)call->in[IMAGES]->data + owner * dims[1] * dims[2] * dims[3];
        struct between row = between_of(call, box, 1, line % crops[1]);
        for (int64_t i = 0; i < crops[2]; i++, y += dims[3]) {
            struct between column = between_of(call, box, 2, i);
            if (row.is_inside && column.is_inside)
                blend(image, dims, row, column, y);
            else
                for (int64_t c = 0; c < dims[3]; c++)
                    y[c] = outside;
        }
    }
    return true;
}

const struct op resample_ops[] = {
    {"Resample", "f l f f? -> f", .attributes = "axis:i! antialias:i=0 kernel:s=" KERNELS,
     .shape_inputs = INPUT(SIZE), .flags = OP_INTERNAL, .infer = infer_resample,
     .run = run_resample, .batch_axis = batch_resample},
    {"CropAndResize", "f f i i -> f", .attributes = "method:s=bilinear|nearest outside:f=0",
     .shape_inputs = INPUT(CROP_SIZE), .flags = OP_INTERNAL, .infer = infer_crops,
     .run = run_crops},
    {0},
};
