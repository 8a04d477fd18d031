/*
 * Reductions and running sums. A block holds several outputs, and for each some threads that share
 * its terms. Where that would leave most of the GPU idle, the terms are cut into parts, and a
 * second launch reduces the parts' totals.
 */
#include "engine/cuda/kernels/layout.cuh"

/* About as many blocks as the largest GPUs hold at once, and loads that a thread has under way. */
constexpr int BUSY_BLOCKS = 1024, LOADS = 4;

struct reduce_job {
    enum reduction_kind kind;
    const void *x;
    void *y;
    enum dtype x_dtype, y_dtype;
    layout outputs, terms;
    bool reads_totals, writes_totals, prefers_last;
    int64_t all_terms, whole_identity;
    float identity;

    bool terms_are_neighbours; /* then so are the threads of one output */
    int lane_shift;            /* an output has 1 << this many threads */
    divisor blocks_in_part;
    uint32_t parts, terms_in_part;
};

/* ---- Arithmetic ------------------------------------------------------------------------------ */

DEVICE bool is_choice(enum reduction_kind kind)
{
    return kind == REDUCE_ARG_MAX || kind == REDUCE_ARG_MIN;
}

/* Integers in the order of the floats. NaN is the greatest, and the two zeros are one. */
DEVICE int32_t rank_of(float x)
{
    int32_t size = __float_as_int(x) & INT32_MAX;
    return x != x ? INT32_MAX : x < 0 ? -size : size;
}

/* ArgMax and ArgMin find the largest of these: the element's rank, and below it its place. */
DEVICE int64_t key_of(const reduce_job &job, int32_t offset, uint32_t place)
{
    bool is_whole = !is_float(job.x_dtype);
    int64_t rank = is_whole ? load<int64_t>(job.x, job.x_dtype, offset)
                            : rank_of(load<float>(job.x, job.x_dtype, offset));
    return (job.kind == REDUCE_ARG_MIN ? ~rank : rank) * (INT64_C(1) << 32) +
           (job.prefers_last ? place : ~place);
}

template <class Value> DEVICE Value term_of(enum reduction_kind kind, Value x)
{
    if (kind == REDUCE_L2 || kind == REDUCE_SUM_SQUARE)
        return times(x, x);
    return kind == REDUCE_L1 ? magnitude(x) : x;
}

DEVICE float log_add_exp(float a, float b)
{
    if (a == b) /* equal infinities have no difference */
        return a + (float)M_LN2;
    return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

template <class Value> DEVICE Value combine(enum reduction_kind kind, Value a, Value b)
{
    switch (kind) {
    case REDUCE_PROD: return times(a, b);
    case REDUCE_MIN: return smaller(a, b);
    case REDUCE_MAX:
    case REDUCE_ARG_MAX:
    case REDUCE_ARG_MIN: return larger(a, b);
    case REDUCE_LOG_SUM_EXP: return (Value)log_add_exp((float)a, (float)b);
    default: return plus(a, b);
    }
}

DEVICE float finish(const reduce_job &job, float total)
{
    switch (job.kind) {
    case REDUCE_L2: return sqrtf(total);
    case REDUCE_LOG_SUM: return logf(total);
    default: return total;
    }
}

/* A mean is summed in doubles: a normalization may magnify the least error in it. */
DEVICE float finish(const reduce_job &job, double total)
{
    return (float)(total / (double)job.all_terms);
}

DEVICE double combine(enum reduction_kind, double a, double b)
{
    return a + b;
}

DEVICE double term_of(enum reduction_kind, double x)
{
    return x;
}

DEVICE int64_t finish(const reduce_job &job, int64_t total)
{
    if (is_choice(job.kind))
        return job.prefers_last ? (uint32_t)total : ~(uint32_t)total;
    return job.kind == REDUCE_MEAN && job.all_terms > 0 ? total / job.all_terms : total;
}

/* ---- Reductions ------------------------------------------------------------------------------ */

/* Floats come with their DTYPE. Integers and keys have DTYPE_NONE. */
template <class Value, enum dtype DTYPE>
DEVICE Value read_term(const reduce_job &job, int32_t first, uint32_t place)
{
    int32_t offset = first + locate(job.terms, place);
    if constexpr (DTYPE == DTYPE_F64)
        return ((const double *)job.x)[offset];
    else if constexpr (DTYPE != DTYPE_NONE)
        return load<Value>(job.x, DTYPE, offset);
    else if (is_choice(job.kind) && !job.reads_totals)
        return key_of(job, offset, place);
    else
        return load<Value>(job.x, job.x_dtype, offset);
}

template <class Value, enum dtype DTYPE>
DEVICE Value total_of(const reduce_job &job, uint32_t output, uint32_t place, uint32_t end)
{
    Value total = DTYPE == DTYPE_NONE ? (Value)job.whole_identity : (Value)job.identity;
    if (output >= job.outputs.count)
        return total;
    int32_t first = locate(job.outputs, output);
    uint32_t lanes = 1u << job.lane_shift;
    for (; place < end; place += LOADS * lanes) {
        Value x[LOADS] = {};
        for_unrolled(i, LOADS)
            if (place + i * lanes < end)
                x[i] = read_term<Value, DTYPE>(job, first, place + i * lanes);
        for_unrolled(i, LOADS)
            if (place + i * lanes < end)
                total = combine(job.kind, total, job.reads_totals ? x[i] : term_of(job.kind, x[i]));
    }
    return total;
}

template <class Value, enum dtype DTYPE> KERNEL(reduce_terms, reduce_job)
{
    __shared__ Value totals[BLOCK];
    uint32_t thread = threadIdx.x, lanes = 1u << job.lane_shift, columns = BLOCK >> job.lane_shift;
    uint32_t lane = job.terms_are_neighbours ? thread & (lanes - 1) : thread * lanes / BLOCK;
    uint32_t column = job.terms_are_neighbours ? thread >> job.lane_shift : thread & (columns - 1);
    uint32_t part = blockIdx.x, output = take_digit(part, job.blocks_in_part) * columns + column;
    uint32_t begin = part * job.terms_in_part;
    uint32_t end = smaller(begin + job.terms_in_part, job.terms.count);
    totals[thread] = total_of<Value, DTYPE>(job, output, begin + lane, end);

    uint32_t lane_stride = job.terms_are_neighbours ? 1 : columns;
    for (uint32_t half = lanes / 2; half > 0; half /= 2) {
        __syncthreads();
        if (lane < half)
            totals[thread] = combine(job.kind, totals[thread], totals[thread + half * lane_stride]);
    }
    if (lane != 0 || output >= job.outputs.count)
        return;
    if (job.writes_totals)
        ((Value *)job.y)[(int64_t)part * job.outputs.count + output] = totals[thread];
    else
        store(job.y, job.y_dtype, output, finish(job, totals[thread]));
}

static bool is_on_floats(const struct reduction *reduction)
{
    return is_float(reduction->y->dtype);
}

static enum dtype dtype_of_totals(const struct reduction *reduction)
{
    if (!is_on_floats(reduction))
        return DTYPE_I64;
    return reduction->kind == REDUCE_MEAN ? DTYPE_F64 : DTYPE_F32;
}

static void set_identity(reduce_job *job)
{
    bool is_signed = dtype_in(job->y_dtype, DTYPES_SIGNED);
    int64_t greatest = (int64_t)(UINT64_MAX >> (64 - 8 * dtype_size(job->y_dtype) + is_signed));
    switch (job->kind) {
    case REDUCE_PROD:
        job->identity = 1;
        job->whole_identity = 1;
        break;
    case REDUCE_MIN:
        job->identity = INFINITY;
        job->whole_identity = greatest;
        break;
    case REDUCE_MAX:
    case REDUCE_LOG_SUM_EXP:
    case REDUCE_ARG_MAX:
    case REDUCE_ARG_MIN:
        job->identity = -INFINITY;
        job->whole_identity = is_signed ? ~greatest : 0;
        break;
    default: break;
    }
}

/* Shares the work out. Neighbouring threads read neighbouring elements. */
static void arrange(reduce_job *job, bool may_cut)
{
    int64_t outputs = job->outputs.count, terms = job->terms.count;
    job->terms_are_neighbours = job->terms.strides[0] == 1;
    int least_columns = job->terms_are_neighbours ? 1 : min_i64(job->outputs.dims[0].value, WARP);
    int lanes = 1;
    while (lanes * LOADS < terms && 2 * lanes * least_columns <= BLOCK)
        lanes *= 2;
    int64_t blocks = div_up(outputs, BLOCK / lanes);
    int64_t worthwhile_parts = terms / (4 * LOADS * lanes);
    job->lane_shift = __builtin_ctz(lanes);
    job->blocks_in_part = divisor_of(blocks);
    job->parts =
        may_cut && blocks ? max_i64(min_i64(BUSY_BLOCKS / blocks, worthwhile_parts), 1) : 1;
    job->terms_in_part = div_up(terms, job->parts);
}

static bool job_of(const struct reduction *reduction, reduce_job *job)
{
    const tensor *x = reduction->x, *y = reduction->y;
    struct shape outputs = x->shape, terms = x->shape;
    for (int i = 0; i < x->shape.rank; i++)
        (reduction->is_reduced[i] ? outputs : terms).dims[i] = 1;
    int64_t strides[MAX_RANK];
    shape_strides(&x->shape, strides);
    *job = {reduction->kind, x->data, y->data, x->dtype, y->dtype};
    if (tensor_count(x) > LAUNCH_MAX_ELEMENTS || !layout_of(outputs, strides, &job->outputs) ||
        !layout_of(terms, strides, &job->terms))
        return false;
    job->prefers_last = reduction->prefers_last;
    job->all_terms = job->terms.count;
    set_identity(job);
    arrange(job, true);
    return true;
}

template <class Value> static auto reducer_of_floats(enum dtype dtype)
{
    return either(dtype == DTYPE_F16, reduce_terms<Value, DTYPE_F16>,
                  either(dtype == DTYPE_BF16, reduce_terms<Value, DTYPE_BF16>,
                         reduce_terms<Value, DTYPE_F32>));
}

static int launch_job(CUstream_st *stream, const struct reduction *reduction, const reduce_job &job)
{
    auto on_floats = reducer_of_floats<float>(job.x_dtype);
    if (job.kind == REDUCE_MEAN)
        on_floats = either(job.x_dtype == DTYPE_F64, reduce_terms<double, DTYPE_F64>,
                           reducer_of_floats<double>(job.x_dtype));
    return launch_blocks(
        either(is_on_floats(reduction), on_floats, reduce_terms<int64_t, DTYPE_NONE>), stream,
        (int64_t)job.blocks_in_part.value * job.parts, job);
}

size_t reduction_scratch_bytes(const struct reduction *reduction)
{
    reduce_job job;
    if (!job_of(reduction, &job) || job.parts == 1)
        return 0;
    return dtype_size(dtype_of_totals(reduction)) * job.parts * job.outputs.count;
}

int launch_reduction(CUstream_st *stream, const struct reduction *reduction, void *scratch)
{
    reduce_job first;
    if (!job_of(reduction, &first))
        return LAUNCH_TOO_LARGE;
    if (first.parts == 1)
        return launch_job(stream, reduction, first);

    reduce_job second = first;
    second.x = first.y = scratch;
    second.x_dtype = dtype_of_totals(reduction);
    second.reads_totals = first.writes_totals = true;
    uint32_t outputs = first.outputs.count;
    second.outputs = {outputs, 1, {divisor_of(outputs)}, {1}};
    second.terms = {first.parts, 1, {divisor_of(first.parts)}, {(int32_t)outputs}};
    arrange(&second, false);
    int status = launch_job(stream, reduction, first);
    return status ? status : launch_job(stream, reduction, second);
}

/* ---- Running sums ---------------------------------------------------------------------------- */

struct running_job {
    const void *x;
    void *y;
    enum dtype dtype;
    uint32_t lines, length;
    divisor inner;
    bool is_exclusive, is_reverse;
};

/* A thread takes a line. The total has 64 bits, so that floats do not drift and integers wrap. */
template <class Value, class Total> KERNEL(sum_lines, running_job)
{
    uint32_t outer = thread_number();
    if (outer >= job.lines)
        return;
    uint32_t step = job.inner.value, first = take_digit(outer, job.inner);
    first += outer * job.length * step;
    Total total = 0;
    for (uint32_t i = 0; i < job.length; i++) {
        uint32_t at = first + (job.is_reverse ? job.length - 1 - i : i) * step;
        Total before = total;
        total += (Total)load<Value>(job.x, job.dtype, at);
        store(job.y, job.dtype, at, (Value)(job.is_exclusive ? before : total));
    }
}

int launch_running_sum(CUstream_st *stream, const struct running_sum *sum)
{
    const tensor *x = sum->x;
    int64_t count = tensor_count(x), length = x->shape.dims[sum->axis];
    if (count == 0 || count > LAUNCH_MAX_ELEMENTS)
        return count ? LAUNCH_TOO_LARGE : 0;
    running_job job = {
        x->data,           sum->y->data,
        x->dtype,          (uint32_t)(count / length),
        (uint32_t)length,  divisor_of(shape_span(&x->shape, sum->axis + 1, x->shape.rank)),
        sum->is_exclusive, sum->is_reverse};
    auto kernel =
        either(is_float(x->dtype), sum_lines<float, double>, sum_lines<int64_t, uint64_t>);
    return launch_threads(kernel, stream, job.lines, job);
}
