/*
 * Softmax and layer normalization. A warp takes a short row, and a block a long one. Each thread
 * keeps its first KEPT packs in registers, and reads any others again on each pass. It writes only
 * what it has read itself, so the output may be the input.
 */
#include "engine/cuda/kernels/layout.cuh"

constexpr int KEPT = 8;

struct row_job {
    uint32_t rows, length;
    int thread_shift; /* a row has 1 << this many threads */
};

template <class Job>
static int launch_rows(void (*kernel)(Job), CUstream_st *stream, int64_t rows, int64_t length,
                       bool is_wide, Job job)
{
    int64_t count = rows * length;
    if (count == 0 || count > LAUNCH_MAX_ELEMENTS)
        return count ? LAUNCH_TOO_LARGE : 0;
    int threads = length <= WARP * KEPT * (is_wide ? WIDE : 1) ? WARP : BLOCK;
    (row_job &)job = {(uint32_t)rows, (uint32_t)length, __builtin_ctz(threads)};
    return launch_blocks(kernel, stream, div_up(rows, BLOCK / threads), job);
}

DEVICE uint32_t row_number(const row_job &job)
{
    return blockIdx.x * (BLOCK >> job.thread_shift) + (threadIdx.x >> job.thread_shift);
}

/* Calls visit(column, k) for each pack of this thread. Past the first KEPT, k is KEPT. */
template <int WIDTH, class Visit> DEVICE void each_pack(const row_job &job, Visit visit)
{
    uint32_t threads = 1u << job.thread_shift, column = (threadIdx.x & (threads - 1)) * WIDTH;
#pragma unroll
    for (int k = 0; k < KEPT; k++, column += threads * WIDTH)
        if (column < job.length)
            visit(column, k);
#pragma unroll 1
    for (; column < job.length; column += threads * WIDTH)
        visit(column, KEPT);
}

/* All the threads of a row call it, and all get the same result. */
template <class Combine> DEVICE float across_row(const row_job &job, float value, Combine combine)
{
    __shared__ float of_warps[BLOCK / WARP];
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(UINT32_MAX, value, distance));
    if (1 << job.thread_shift == WARP)
        return value;

    if (threadIdx.x % WARP == 0)
        of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
#pragma unroll
    for (int warp = 1; warp < BLOCK / WARP; warp++)
        value = combine(value, of_warps[warp]);
    __syncthreads(); /* the next call writes the array again */
    return value;
}

DEVICE float sum_of_row(const row_job &job, float value)
{
    return across_row(job, value, [](float a, float b) { return a + b; });
}

/* ---- Softmax --------------------------------------------------------------------------------- */

struct softmax_job : row_job {
    const void *scores, *mask;
    void *weights;
    enum dtype weights_dtype, mask_dtype;
    int64_t row_stride;
    layout mask_rows;
    int32_t mask_step;
    float scale;
    bool nan_to_zero, logarithm;
};

template <int WIDTH>
DEVICE pack<float, WIDTH> add_mask(const softmax_job &job, pack<float, WIDTH> scores,
                                   int32_t mask_start, uint32_t column)
{
    int32_t at = mask_start + (int32_t)column * job.mask_step;
    auto mask = job.mask ? load_floats<WIDTH>(job.mask, job.mask_dtype, at) : repeat<WIDTH>(0.f);
    for_unrolled(i, WIDTH)
        scores.at[i] = fmaf(scores.at[i], job.scale, mask.at[i]);
    return scores;
}

template <enum dtype DTYPE, int WIDTH> KERNEL(softmax_rows, softmax_job)
{
    uint32_t row = row_number(job);
    if (row >= job.rows) /* whole warps, and only where there is no barrier */
        return;
    int64_t start = row * job.row_stride;
    int32_t mask_start = locate(job.mask_rows, row);
    pack<float, WIDTH> kept[KEPT] = {};
    auto read = [&](uint32_t column) {
        return load_floats<WIDTH>(job.scores, DTYPE, start + column);
    };
    auto scores_at = [&](uint32_t column, int k) {
        return k < KEPT ? kept[k] : add_mask(job, read(column), mask_start, column);
    };

    /* A pass of its own, so that all the loads are under way before one is needed. */
    each_pack<WIDTH>(job, [&](uint32_t column, int k) {
        if (k < KEPT)
            kept[k] = read(column);
    });
    float peak = -INFINITY, sum = 0;
    each_pack<WIDTH>(job, [&](uint32_t column, int k) {
        if (k < KEPT)
            kept[k] = add_mask(job, kept[k], mask_start, column);
        auto scores = scores_at(column, k);
        for_unrolled(i, WIDTH)
            peak = fmaxf(peak, scores.at[i]);
    });
    peak = across_row(job, peak, [](float a, float b) { return fmaxf(a, b); });
    each_pack<WIDTH>(job, [&](uint32_t column, int k) {
        auto scores = scores_at(column, k);
        for_unrolled(i, WIDTH)
            sum += expf(scores.at[i] - peak);
    });
    sum = sum_of_row(job, sum);

    bool is_zero = job.nan_to_zero && isnan(sum);
    float norm = job.logarithm ? logf(sum) : 1 / sum;
    each_pack<WIDTH>(job, [&](uint32_t column, int k) {
        auto weights = scores_at(column, k);
        for_unrolled(i, WIDTH) {
            float x = weights.at[i] - peak;
            weights.at[i] = is_zero ? 0 : job.logarithm ? x - norm : expf(x) * norm;
        }
        store_floats(job.weights, job.weights_dtype, start + column, weights);
    });
}

int launch_masked_softmax(CUstream_st *stream, const struct masked_softmax *softmax)
{
    static const int64_t no_strides[MAX_RANK] = {};
    const int64_t *mask_strides = softmax->mask ? softmax->mask_strides : no_strides;
    struct shape rows = softmax->shape;
    int64_t length = rows.dims[--rows.rank];
    softmax_job job = {{},
                       softmax->scores,
                       softmax->mask,
                       softmax->weights,
                       softmax->weights_dtype,
                       softmax->mask_dtype,
                       softmax->row_stride,
                       {},
                       (int32_t)mask_strides[rows.rank],
                       softmax->scale,
                       softmax->nan_to_zero,
                       softmax->logarithm};
    layout mask;
    if (!layout_of(softmax->shape, mask_strides, &mask) ||
        !layout_of(rows, mask_strides, &job.mask_rows))
        return LAUNCH_TOO_LARGE;
    bool is_wide =
        length % WIDE == 0 && job.row_stride % WIDE == 0 &&
        can_be_wide(job.scores, softmax->scores_dtype) &&
        can_be_wide(job.weights, job.weights_dtype) &&
        (!job.mask || (layout_has_runs(mask, WIDE) && can_be_wide(job.mask, job.mask_dtype)));
    return launch_rows(FLOAT_KERNEL(softmax_rows, softmax->scores_dtype, is_wide), stream,
                       shape_count(&rows), length, is_wide, job);
}

/* Along any other axis a thread takes a line, and its neighbours the neighbouring lines. */
struct lines_job {
    const void *x;
    void *y;
    enum dtype dtype;
    uint32_t lines, length;
    divisor inner;
    bool logarithm;
};

KERNEL(softmax_lines, lines_job)
{
    uint32_t outer = thread_number();
    if (outer >= job.lines)
        return;
    uint32_t step = job.inner.value, first = take_digit(outer, job.inner);
    first += outer * job.length * step;
    auto read = [&](uint32_t i) {
        return load_floats<1>(job.x, job.dtype, first + i * step).at[0];
    };
    float peak = -INFINITY, sum = 0;
    for (uint32_t i = 0; i < job.length; i++)
        peak = fmaxf(peak, read(i));
    for (uint32_t i = 0; i < job.length; i++)
        sum += expf(read(i) - peak);
    float norm = job.logarithm ? logf(sum) : 1 / sum;
    for (uint32_t i = 0; i < job.length; i++) {
        float x = read(i) - peak;
        store_floats(job.y, job.dtype, first + i * step,
                     repeat<1>(job.logarithm ? x - norm : expf(x) * norm));
    }
}

int launch_softmax(CUstream_st *stream, const struct tensor *y, const struct tensor *x, int axis,
                   bool logarithm)
{
    int64_t count = tensor_count(x), length = x->shape.dims[axis];
    int64_t inner = shape_span(&x->shape, axis + 1, x->shape.rank);
    if (count == 0 || count > LAUNCH_MAX_ELEMENTS)
        return count ? LAUNCH_TOO_LARGE : 0;
    if (inner > 1) {
        lines_job job = {x->data,          y->data,           x->dtype, (uint32_t)(count / length),
                         (uint32_t)length, divisor_of(inner), logarithm};
        return launch_threads(softmax_lines, stream, job.lines, job);
    }
    masked_softmax rows = {{2, {count / length, length}}, length, x->dtype, y->dtype};
    rows.scores = x->data;
    rows.weights = y->data;
    rows.scale = 1;
    rows.logarithm = logarithm;
    return launch_masked_softmax(stream, &rows);
}

/* ---- Layer normalization --------------------------------------------------------------------- */

struct norm_job : row_job {
    const void *x, *scale, *bias;
    void *y;
    float epsilon;
};

/* The variance is summed around the mean, as a difference of two sums would cancel. */
template <enum dtype DTYPE, int WIDTH> KERNEL(normalize_rows, norm_job)
{
    uint32_t row = row_number(job);
    if (row >= job.rows) /* whole warps, and only where there is no barrier */
        return;
    uint32_t start = row * job.length;
    pack<float, WIDTH> kept[KEPT] = {};
    auto read = [&](uint32_t column) { return load_floats<WIDTH>(job.x, DTYPE, start + column); };
    each_pack<WIDTH>(job, [&](uint32_t column, int k) {
        if (k < KEPT)
            kept[k] = read(column);
    });
    auto mean_of = [&](auto term) {
        float sum = 0;
        each_pack<WIDTH>(job, [&](uint32_t column, int k) {
            auto x = k < KEPT ? kept[k] : read(column);
            for_unrolled(i, WIDTH)
                sum += term(x.at[i]);
        });
        return sum_of_row(job, sum) / (float)job.length;
    };
    float mean = mean_of([](float x) { return x; });
    float variance = mean_of([&](float x) { return (x - mean) * (x - mean); });

    /* Where the rounding of the mean would show, it is measured too. A row's threads all agree. */
    float rest = 0;
    if (mean * mean > 256 * variance || variance == INFINITY) {
        rest = mean_of([&](float x) { return x - mean; });
        variance = mean_of([&](float x) { return (x - mean - rest) * (x - mean - rest); });
    }
    float inverse = 1 / sqrtf(variance + job.epsilon);

    each_pack<WIDTH>(job, [&](uint32_t column, int k) {
        auto x = k < KEPT ? kept[k] : read(column);
        auto scale = job.scale ? load_floats<WIDTH>(job.scale, DTYPE, column) : repeat<WIDTH>(1.f);
        auto bias = job.bias ? load_floats<WIDTH>(job.bias, DTYPE, column) : repeat<WIDTH>(0.f);
        for_unrolled(i, WIDTH)
            x.at[i] = (x.at[i] - mean - rest) * inverse * scale.at[i] + bias.at[i];
        store_floats(job.y, DTYPE, start + column, x);
    });
}

int launch_layer_norm(CUstream_st *stream, const struct layer_norm *norm)
{
    enum dtype dtype = norm->dtype;
    bool is_wide = norm->length % WIDE == 0 && can_be_wide(norm->x, dtype) &&
                   can_be_wide(norm->scale, dtype) && can_be_wide(norm->bias, dtype) &&
                   can_be_wide(norm->y, dtype);
    norm_job job = {{}, norm->x, norm->scale, norm->bias, norm->y, norm->epsilon};
    return launch_rows(FLOAT_KERNEL(normalize_rows, dtype, is_wide), stream, norm->rows,
                       norm->length, is_wide, job);
}
