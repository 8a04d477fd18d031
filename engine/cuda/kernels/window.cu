/* Kernels that make each element from a few neighbours: pooling, depthwise Conv and Resize. */
#include "engine/cuda/kernels/device.cuh"

/* ---- Sliding windows ------------------------------------------------------------------------- */

struct window_axis_job {
    divisor output, dilation;
    int32_t input, kernel, stride, pad_before, pad_after;
};

struct slide_job {
    enum slide_kind kind;
    uint32_t packs, channels;
    divisor packs_in_pixel;
    window_axis_job height, width;
    const void *x, *weights, *bias, *residual;
    void *y;
    struct activation activation;
};

/* Tap k of an output reads input start + k * dilation. Those from `first` to `end` exist. */
struct taps {
    int32_t start, first, end;
    int32_t with_pads; /* how many lie in the input or its pads */
};

DEVICE taps taps_of(const window_axis_job &axis, uint32_t output)
{
    int32_t start = (int32_t)output * axis.stride - axis.pad_before;
    auto count_below = [&](int32_t limit) {
        int32_t count = limit > start ? quotient(limit - start - 1, axis.dilation) + 1 : 0;
        return smaller(count, axis.kernel);
    };
    return {start, count_below(0), count_below(axis.input),
            count_below(axis.input + axis.pad_after)};
}

/* Calls visit(x, tap) for the packs of one window, from this channel of this image. */
template <enum dtype DTYPE, int WIDTH, class Visit>
DEVICE void each_tap(const slide_job &job, uint32_t image, uint32_t channel, const taps &rows,
                     const taps &columns, Visit visit)
{
    for (int32_t i = rows.first; i < rows.end; i++) {
        uint32_t row = image * job.height.input + rows.start + i * job.height.dilation.value;
#pragma unroll 3
        for (int32_t j = columns.first; j < columns.end; j++) {
            uint32_t pixel = row * job.width.input + columns.start + j * job.width.dilation.value;
            visit(load_floats<WIDTH>(job.x, DTYPE, pixel * job.channels + channel),
                  (uint32_t)i * job.width.kernel + j);
        }
    }
}

/* A thread takes some channels of one pixel. The windows that overlap meet in the cache. */
template <enum dtype DTYPE, int WIDTH> KERNEL(slide_window, slide_job)
{
    uint32_t image = thread_number();
    if (image >= job.packs)
        return;
    uint32_t index = image * WIDTH, channel = take_digit(image, job.packs_in_pixel) * WIDTH;
    taps columns = taps_of(job.width, take_digit(image, job.width.output));
    taps rows = taps_of(job.height, take_digit(image, job.height.output));
    auto y = repeat<WIDTH>(job.kind == SLIDE_MAX ? -INFINITY : 0.f);

    if (job.kind == SLIDE_DEPTHWISE) {
        each_tap<DTYPE, WIDTH>(job, image, channel, rows, columns, [&](auto x, uint32_t tap) {
            auto weights = load_floats<WIDTH>(job.weights, DTYPE, tap * job.channels + channel);
            for_unrolled(i, WIDTH)
                y.at[i] += x.at[i] * weights.at[i];
        });
        y = finish_sums<DTYPE>(y, job.bias, channel, job.residual, index, job.activation);
    } else {
        each_tap<DTYPE, WIDTH>(job, image, channel, rows, columns, [&](auto x, uint32_t) {
            for_unrolled(i, WIDTH)
                y.at[i] = job.kind == SLIDE_MAX ? larger(y.at[i], x.at[i]) : y.at[i] + x.at[i];
        });
        float count = job.kind == SLIDE_AVERAGE
                          ? (float)(rows.end - rows.first) * (float)(columns.end - columns.first)
                          : (float)rows.with_pads * (float)columns.with_pads;
        for_unrolled(i, WIDTH)
            if (job.kind != SLIDE_MAX && count > 0)
                y.at[i] /= count;
    }
    store_floats(job.y, DTYPE, index, y);
}

/* False unless every place along the axis, those in the pads too, fits in 32 bits. */
static bool narrow_axis(const slide_axis &axis, window_axis_job *job)
{
    int64_t span = axis.pad_before + axis.input + axis.pad_after;
    if (max_i64(span, max_i64(axis.kernel, max_i64(axis.stride, axis.dilation))) > INT32_MAX ||
        (axis.output - 1) * axis.stride > INT32_MAX)
        return false;
    *job = {divisor_of(axis.output), divisor_of(axis.dilation), (int32_t)axis.input,
            (int32_t)axis.kernel,    (int32_t)axis.stride,      (int32_t)axis.pad_before,
            (int32_t)axis.pad_after};
    return true;
}

int launch_slide(CUstream_st *stream, const struct slide *slide)
{
    int64_t planes = slide->batch * slide->channels;
    int64_t count = planes * slide->height.output * slide->width.output;
    if (count == 0)
        return 0;
    enum dtype dtype = slide->dtype;
    bool is_wide = slide->channels % WIDE == 0 && can_be_wide(slide->x, dtype) &&
                   can_be_wide(slide->weights, dtype) && can_be_wide(slide->bias, dtype) &&
                   can_be_wide(slide->residual, dtype) && can_be_wide(slide->y, dtype);
    int width = is_wide ? WIDE : 1;
    int64_t inputs = planes * slide->height.input * slide->width.input;
    int64_t weights =
        slide->weights ? slide->channels * slide->height.kernel * slide->width.kernel : 0;
    window_axis_job height, across;
    if (max_i64(count, max_i64(inputs, weights)) > LAUNCH_MAX_ELEMENTS ||
        !narrow_axis(slide->height, &height) || !narrow_axis(slide->width, &across))
        return LAUNCH_TOO_LARGE;
    slide_job job = {slide->kind,
                     (uint32_t)(count / width),
                     (uint32_t)slide->channels,
                     divisor_of(slide->channels / width),
                     height,
                     across,
                     slide->x,
                     slide->weights,
                     slide->bias,
                     slide->residual,
                     slide->y,
                     slide->activation};
    return launch_threads(FLOAT_KERNEL(slide_window, dtype, is_wide), stream, job.packs, job);
}

/* ---- Resampling ------------------------------------------------------------------------------ */

struct resample_job : resampling {
    uint32_t packs;
    divisor packs_in_slice, output;
    int32_t input;
};

DEVICE double nearest_to(enum resample_filter filter, double source)
{
    switch (filter) {
    case RESAMPLE_ROUND_DOWN: return ceil(source - 0.5);
    case RESAMPLE_ROUND_UP: return floor(source + 0.5);
    case RESAMPLE_CEIL: return ceil(source);
    default: return floor(source);
    }
}

DEVICE float weight_at(const resample_job &job, float distance)
{
    float x = fabsf(distance), a = job.cubic_a;
    if (job.filter == RESAMPLE_LINEAR)
        return 1 - x;
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

template <int WIDTH> KERNEL(resample_axis, resample_job)
{
    uint32_t outer = thread_number();
    if (outer >= job.packs)
        return;
    uint32_t index = outer * WIDTH, inner = take_digit(outer, job.packs_in_slice) * WIDTH;
    double source = (take_digit(outer, job.output) * job.step + job.start) / job.denominator;
    auto clamp = [&](int64_t i) { return i < 0 ? 0 : smaller(i, (int64_t)job.input - 1); };
    auto read = [&](int64_t i) {
        uint32_t slice = outer * job.input + (uint32_t)clamp(i);
        return load_floats<WIDTH>(job.x.data, job.x.dtype,
                                  slice * job.packs_in_slice.value * WIDTH + inner);
    };
    if (job.filter < RESAMPLE_LINEAR) {
        store_floats(job.y.data, job.y.dtype, index, read((int64_t)nearest_to(job.filter, source)));
        return;
    }

    /* A tap beyond an edge reads the element at that edge. */
    float radius = (job.filter == RESAMPLE_CUBIC ? 2 : 1) * job.stretch, total = 0;
    double whole = floor(source);
    float part = (float)(source - whole);
    int64_t low = (int64_t)whole + (int64_t)floorf(part - radius) + 1;
    int64_t high = (int64_t)whole + (int64_t)ceilf(part + radius) - 1;
    bool excludes = job.excludes_outside && clamp(low) < clamp(high);
    auto y = repeat<WIDTH>(0.f);
    for (int64_t i = excludes ? clamp(low) : low; i <= (excludes ? clamp(high) : high); i++) {
        float weight = weight_at(job, ((float)(i - (int64_t)whole) - part) / job.stretch);
        auto x = read(i);
        for_unrolled(k, WIDTH)
            y.at[k] += weight * x.at[k];
        total += weight;
    }
    for_unrolled(k, WIDTH)
        y.at[k] /= total;
    store_floats(job.y.data, job.y.dtype, index, y);
}

int launch_resampling(CUstream_st *stream, const struct resampling *resampling)
{
    const tensor *x = &resampling->x, *y = &resampling->y;
    int64_t count = tensor_count(y), axis = resampling->axis;
    if (count == 0 || max_i64(count, tensor_count(x)) > LAUNCH_MAX_ELEMENTS)
        return count ? LAUNCH_TOO_LARGE : 0;
    int64_t slice = shape_span(&x->shape, axis + 1, x->shape.rank);
    bool is_wide =
        slice % WIDE == 0 && can_be_wide(x->data, x->dtype) && can_be_wide(y->data, y->dtype);
    int width = is_wide ? WIDE : 1;
    resample_job job = {*resampling, (uint32_t)(count / width), divisor_of(slice / width),
                        divisor_of(y->shape.dims[axis]), (int32_t)x->shape.dims[axis]};
    return launch_threads(either(is_wide, resample_axis<WIDE>, resample_axis<1>), stream, job.packs,
                          job);
}
