/*
 * Turns a mask into the lengths that cuDNN's attention takes, and computes attention plainly: for
 * the rows whose mask is no length, and to check cuDNN.
 */
#include "engine/cuda/kernels/audit.cuh"

/* What the oldest exports add to hide a key. The Softmax leaves nothing of it. */
constexpr float HIDING = -1e4f;

struct attending_job : attending {
    uint32_t blocks_in_row, mask_parts;
    uint32_t mask_lines; /* of a row, without those that are broadcast */
    divisor by_keys, by_mask_queries;
    int32_t *differs;
    int64_t step;
};

static attending_job job_of(const attending &attending)
{
    attending_job job = {attending};
    int64_t queries = job.mask.strides[2] ? job.queries : 1;
    job.mask_lines = (job.mask.strides[1] ? job.heads : 1) * queries;
    job.mask_parts = min_i64(div_up(job.mask_lines * job.keys, 4 * BLOCK), ATTENDING_PARTS);
    job.by_keys = divisor_of(job.keys);
    job.by_mask_queries = divisor_of(queries);
    return job;
}

DEVICE int64_t line_of(const attended &part, int64_t row, int64_t head, int64_t token)
{
    return row * part.strides[0] + head * part.strides[1] + token * part.strides[2];
}

DEVICE float mask_at(const attending_job &job, int64_t line, int64_t key)
{
    return job.mask.data ? ((const float *)job.mask.data)[line + key * job.mask.strides[3]] : 0;
}

/* ---- Masks ----------------------------------------------------------------------------------- */

/* A row is regular if its first line shows some keys and then hides the rest, as all lines do. */
KERNEL(read_mask, attending_job)
{
    __shared__ int32_t is_irregular;
    uint32_t row = blockIdx.x / job.mask_parts, part = blockIdx.x % job.mask_parts;
    int64_t first = line_of(job.mask, row, 0, 0);
    if (threadIdx.x == 0)
        is_irregular = 0;
    __syncthreads();
    bool is_regular = true;
    for (uint32_t index = part * BLOCK + threadIdx.x; index < job.mask_lines * job.keys;
         index += job.mask_parts * BLOCK) {
        uint32_t line = index, key = take_digit(line, job.by_keys);
        uint32_t head = line, query = take_digit(head, job.by_mask_queries);
        float value = mask_at(job, line_of(job.mask, row, head, query), key);
        bool is_shown = mask_at(job, first, key) == 0;
        is_regular &= is_shown ? value == 0 : value <= HIDING && key > 0;
        if (line > 0)
            continue;
        bool shows_next = key + 1 < job.keys && mask_at(job, first, key + 1) == 0;
        is_regular &= is_shown || !shows_next;
        /* Several threads may write the count of an irregular row, and any will do. */
        if (!shows_next && (is_shown || key == 0))
            job.key_counts[row] = (int32_t)key + 1;
    }
    if (!is_regular)
        is_irregular = 1;
    __syncthreads();
    if (threadIdx.x == 0)
        job.is_irregular[row * ATTENDING_PARTS + part] = is_irregular;
    if (threadIdx.x == 0 && part == 0)
        job.query_counts[row] = (int32_t)job.queries;
    if (part == 0 && threadIdx.x >= job.mask_parts && threadIdx.x < ATTENDING_PARTS)
        job.is_irregular[row * ATTENDING_PARTS + threadIdx.x] = 0;
}

int launch_mask_reading(CUstream_st *stream, const struct attending *attending)
{
    attending_job job = job_of(*attending);
    return launch_blocks(read_mask, stream, job.rows * job.mask_parts, job);
}

/* ---- Plain attention ------------------------------------------------------------------------- */

struct mixture {
    float values[ATTENDING_MAX_DEPTH];
    float size; /* the weighted mean of each key's largest value */
};

/* One query, by one thread. The sums so far are scaled down whenever a higher score comes. */
DEVICE void attend(const attending_job &job, int64_t row, int64_t head, int64_t query, mixture &y)
{
    float q[ATTENDING_MAX_DEPTH], peak = -INFINITY, sum = 0;
    for (int i = 0; i < job.depth; i++)
        q[i] = load<float>(job.q.data, job.dtype, line_of(job.q, row, head, query) + i);
    y = {};
    for (int64_t key = 0; key < job.keys; key++) {
        int64_t k = line_of(job.k, row, head, key), v = line_of(job.v, row, head, key);
        float score = 0, largest = 0;
        for (int i = 0; i < job.depth; i += WIDE) {
            auto some = load_floats<WIDE>(job.k.data, job.dtype, k + i);
            for_unrolled(n, WIDE)
                score += q[i + n] * some.at[n];
        }
        score = fmaf(score, job.scale, mask_at(job, line_of(job.mask, row, head, query), key));
        if (score == -INFINITY)
            continue;
        float kept = score > peak ? expf(peak - score) : 1;
        peak = fmaxf(peak, score);
        float weight = expf(score - peak);
        for (int i = 0; i < job.width; i += WIDE) {
            auto some = load_floats<WIDE>(job.v.data, job.dtype, v + i);
            for_unrolled(n, WIDE) {
                y.values[i + n] = y.values[i + n] * kept + weight * some.at[n];
                largest = fmaxf(largest, fabsf(some.at[n]));
            }
        }
        sum = sum * kept + weight;
        y.size = y.size * kept + weight * largest;
    }
    for (int i = 0; i < job.width; i++)
        y.values[i] = job.nan_to_zero && !(sum > 0) ? 0 : y.values[i] / sum;
    y.size /= sum;
}

KERNEL(attend_irregular_rows, attending_job)
{
    uint32_t row = blockIdx.x / job.blocks_in_row;
    bool is_irregular = false;
    for (uint32_t part = 0; part < job.mask_parts; part++)
        is_irregular |= job.is_irregular[row * ATTENDING_PARTS + part];
    for (int64_t index = blockIdx.x % job.blocks_in_row * BLOCK + threadIdx.x;
         is_irregular && index < job.heads * job.queries; index += job.blocks_in_row * BLOCK) {
        int64_t head = index / job.queries, query = index % job.queries;
        mixture y;
        attend(job, row, head, query, y);
        for (int i = 0; i < job.width; i++)
            store(job.y.data, job.dtype, line_of(job.y, row, head, query) + i, y.values[i]);
    }
}

/* As a rule no row is flagged, so the blocks are few. */
int launch_irregular_rows(CUstream_st *stream, const struct attending *attending)
{
    attending_job job = job_of(*attending);
    job.blocks_in_row = min_i64(div_up(job.heads * job.queries, BLOCK), 32);
    return launch_blocks(attend_irregular_rows, stream, job.rows * job.blocks_in_row, job);
}

KERNEL(audit_attention, attending_job)
{
    int64_t number = thread_number() * job.step, query = number % job.queries;
    int64_t head = number / job.queries % job.heads, row = number / job.queries / job.heads;
    if (row >= job.rows)
        return;
    int64_t line = line_of(job.y, row, head, query);
    if (!job.differs) {
        for (int i = 0; i < job.width; i++)
            store(job.y.data, job.dtype, line + i, NAN);
        return;
    }
    mixture y;
    attend(job, row, head, query, y);
    float room = y.size * 2 * rounding_of(job.dtype) + noise_of(job.dtype);
    for (int i = 0; room < INFINITY && i < job.width; i++)
        if (!(fabsf(load<float>(job.y.data, job.dtype, line + i) - y.values[i]) <= room))
            *job.differs = 1;
}

int launch_attention_audit(CUstream_st *stream, const struct attending *attending, int32_t *differs)
{
    attending_job job = job_of(*attending);
    int64_t count = job.rows * job.heads * job.queries;
    job.differs = differs;
    job.step = audit_step(count, job.keys * (job.depth + job.width));
    return launch_threads(audit_attention, stream, div_up(count, job.step), job);
}
