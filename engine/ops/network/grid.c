/* GridSample and AffineGrid. A grid's coordinates run from -1 to 1, with the last axis first. */
#include "engine/graph/op.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/network/resize_geometry.h"
#include "engine/ops/network/sampling.h"

#include <math.h>

/* ---- GridSample ------------------------------------------------------------------------------ */

static bool infer_grid_sample(const struct call *call)
{
    if (!expect_rank(call, 0, "X", 3, MAX_RANK))
        return false;
    const struct shape *x = &call->in[0]->shape, *grid = &call->in[1]->shape;
    if (!expect_rank(call, 1, "the grid", x->rank, x->rank))
        return false;
    struct shape expected = *grid, *y = &call->out[0]->shape;
    expected.dims[0] = x->dims[0];
    expected.dims[x->rank - 1] = x->rank - 2;
    *y = *x;
    for (int i = 2; i < x->rank; i++)
        y->dims[i] = grid->dims[i - 1];
    return expect_shape(call, 1, "the grid", &expected);
}

/* The element that stands for a place outside the input, or -1 for a zero. */
static int64_t pad(const struct sampler *sampler, int64_t place, int64_t size)
{
    if (place >= 0 && place < size)
        return place;
    if (sampler->padding == PADDING_ZEROS || size == 0)
        return -1;
    if (sampler->padding == PADDING_BORDER || size == 1)
        return clamp_i64(place, 0, size - 1);
    int64_t period = 2 * (size - sampler->align_corners);
    place = (place % period + period) % period;
    return place < size ? place : period - place - !sampler->align_corners;
}

void sampler_place(struct sampler *sampler, int axis, float coordinate)
{
    int64_t size = sampler->sizes[axis];
    double source = sampler->align_corners ? (coordinate + 1) / 2 * (float)(size - 1)
                                           : ((coordinate + 1) * (float)size - 1) / 2;
    source = fmin(fmax(source, -0x1p50), 0x1p50); /* NaN too lands far outside */
    int count = sampler->mode == SAMPLING_NEAREST ? 1 : sampler->mode == SAMPLING_LINEAR ? 2 : 4;
    int64_t first = count == 1 ? (int64_t)rint(source) : (int64_t)floor(source) + 1 - count / 2;

    struct axis_taps *taps = &sampler->taps[axis];
    taps->count = 0;
    for (int64_t i = first; i < first + count; i++) {
        double distance = fabs((double)i - source);
        taps->places[taps->count] = pad(sampler, i, size);
        taps->weights[taps->count] = count == 1   ? 1
                                     : count == 2 ? 1 - distance
                                                  : resize_cubic_weight(distance, -0.75);
        taps->count += taps->places[taps->count] >= 0;
    }
}

static double sample(const struct sampler *sampler, const double *plane, int axis, int64_t at)
{
    const struct axis_taps *taps = &sampler->taps[axis];
    double sum = 0;
    for (int i = 0; i < taps->count; i++) {
        int64_t next = at * sampler->sizes[axis] + taps->places[i];
        sum += taps->weights[i] *
               (axis + 1 == sampler->rank ? plane[next] : sample(sampler, plane, axis + 1, next));
    }
    return sum;
}

/* The fourth and fifth modes are the names that opset 16 has for the first two. */
struct sampler sampler_of(const struct call *call)
{
    const struct shape *x = &call->in[0]->shape;
    return (struct sampler){x->rank - 2, x->dims + 2, attr_choice(call->node, "mode") % 3,
                            attr_choice(call->node, "padding_mode"),
                            attr_int(call->node, "align_corners")};
}

static bool run_grid_sample(const struct call *call)
{
    const struct shape *x = &call->in[0]->shape;
    struct sampler sampler = sampler_of(call);
    int64_t channels = x->dims[1], size = shape_span(x, 2, x->rank);
    int64_t points = shape_span(&call->out[0]->shape, 2, x->rank);
    double *image = doubles_scratch(call, channels * size),
           *results = doubles_scratch(call, channels);
    if (!image || !results)
        return false;
    for (int64_t n = 0; n < x->dims[0]; n++) {
        doubles_read(call->in[0], n * channels * size, 1, channels * size, image);
        for (int64_t point = 0; point < points; point++) {
            if (!call_goes_on(call))
                return false;
            int64_t last = (n * points + point + 1) * sampler.rank - 1;
            for (int axis = 0; axis < sampler.rank; axis++)
                sampler_place(&sampler, axis, (float)tensor_get(call->in[1], last - axis));
            for (int64_t c = 0; c < channels; c++)
                results[c] = sample(&sampler, image + c * size, 0, 0);
            doubles_write(call->out[0], n * channels * points + point, points, channels, results);
        }
    }
    return true;
}

/* ---- AffineGrid ------------------------------------------------------------------------------ */

static bool infer_affine_grid(const struct call *call)
{
    int64_t length = call_length(call, 1);
    if (!expect_dim(call, "the length of size", length, 4, 5))
        return false;
    if (!dim_is_constant(length))
        return true;
    int rank = (int)length - 2;
    int64_t batch = call_dim(call, 1, 0);
    if (!expect_dim(call, "the batch size", batch, 0, MAX_ELEMENTS) ||
        !expect_shape(call, 0, "theta", SHAPE(batch, rank, rank + 1)))
        return false;
    struct shape *grid = &call->out[0]->shape;
    *grid = (struct shape){rank + 2, {input_dim(call, 0, 0)}};
    grid->dims[rank + 1] = rank;
    for (int i = 1; i <= rank; i++) {
        grid->dims[i] = call_dim(call, 1, i + 1);
        if (!expect_dim(call, "a size", grid->dims[i], 0, MAX_ELEMENTS))
            return false;
    }
    return true;
}

static bool run_affine_grid(const struct call *call)
{
    const struct shape *grid = &call->out[0]->shape;
    int rank = grid->rank - 2, width = rank + 1;
    bool align_corners = attr_int(call->node, "align_corners");
    const double *theta = doubles_of(call, 0);
    if (!theta)
        return false;
    for (int64_t i = 0; i < shape_span(grid, 0, rank + 1); i++) {
        if (!call_goes_on(call))
            return false;
        double point[MAX_RANK];
        int64_t rest = i;
        for (int k = 0; k < rank; k++) {
            int64_t size = grid->dims[rank - k];
            double place = (double)(rest % size);
            point[k] = align_corners ? 2 * place / (double)max_i64(size - 1, 1) - 1
                                     : (2 * place + 1) / (double)size - 1;
            rest /= size;
        }
        point[rank] = 1;
        for (int k = 0; k < rank; k++)
            tensor_set(call->out[0], i * rank + k,
                       doubles_dot(theta + (rest * rank + k) * width, point, width));
    }
    return true;
}

const struct op grid_ops[] = {
    {"GridSample", "T U -> T", .types = {DTYPES_PLAIN, DTYPES_FLOAT},
     .attributes = "mode:s=linear|cubic|nearest|bilinear|bicubic align_corners:i=0 "
                   "padding_mode:s=zeros|border|reflection",
     .infer = infer_grid_sample, .run = run_grid_sample, .batch_axis = batch_in_every_input},
    {"AffineGrid", "T l -> T", .types = {DTYPES_FLOAT}, .attributes = "align_corners:i=0",
     .shape_inputs = INPUT(1), .flags = OP_TAKES_BATCH_SIZE, .infer = infer_affine_grid,
     .run = run_affine_grid, .batch_axis = batch_in_first_input},
    {0},
};
