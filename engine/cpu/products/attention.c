/*
 * FusedAttention. A core packs the keys and values of a head, then takes the queries a few at a
 * time, so that their scores stay in its cache from the first product to the second.
 */
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/gemm.h"
#include "engine/ops/fused/fused_attention.h"

/* Whole tiles of either height. */
enum { QUERIES_AT_ONCE = 48 };

/* An exponential and the passes around it. */
enum { SCORE_COST = 2 };

/* An item is some of the queries of one head. */
struct job {
    const struct call *call;
    struct panels keys, values;
    int64_t parts_of_head, score_stride, lane_floats;
    float *scratch;
    int64_t *packed_heads; /* whose keys and values each lane has */
};

static void pack(const struct panels *panels, const float *data, struct attention_matrix matrix,
                 float *packed)
{
    bool is_transposed = matrix.column_stride != 1 && panels->columns > 1;
    panels_pack(panels, data + matrix.offset,
                is_transposed ? matrix.column_stride : matrix.row_stride, is_transposed, packed);
}

static void attend(const struct job *job, const struct attention_matrix *at, int64_t first,
                   int64_t count, const float *keys, const float *values, float *scores)
{
    const struct call *call = job->call;
    const struct fused_attention *attention = call->params;
    const struct routines *routines = call->state;
    const struct attention_matrix *q = &at[ATTENTION_Q], *mask = &at[ATTENTION_MASK],
                                  *y = &at[ATTENTION_Y];
    gemm_run_here(&(struct gemm){
        gemm_matrix(input_floats(call, ATTENTION_Q) + q->offset + first * q->row_stride, count,
                    q->row_stride),
        job->keys, keys, scores, job->score_stride});

    float factors[QUERIES_AT_ONCE];
    const float *masks = input_floats(call, ATTENTION_MASK);
    routines->weigh_scores(&(struct score_block){
        scores, count, attention->keys, job->score_stride, attention->scale,
        masks ? masks + mask->offset + first * mask->row_stride : NULL, mask->row_stride,
        mask->column_stride == 0, attention->nan_to_zero, factors});

    /* The results are fewer than the weights, so it is they that are divided by the sum. */
    float *results = (float *)call->out[0]->data + y->offset + first * y->row_stride;
    gemm_run_here(&(struct gemm){gemm_matrix(scores, count, job->score_stride), job->values, values,
                                 results, y->row_stride});
    for (int64_t i = 0; i < count; i++)
        routines->blend(results + i * y->row_stride, &factors[i], 1, attention->width,
                        results + i * y->row_stride);
}

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct job *job = context;
    const struct fused_attention *attention = job->call->params;
    float *keys = job->scratch + lane * job->lane_floats, *values = keys + job->keys.floats,
          *scores = values + job->values.floats;
    for (int64_t item = begin; item < end; item++) {
        int64_t head = item / job->parts_of_head, part = item % job->parts_of_head;
        struct attention_matrix at[ATTENTION_PARTS];
        for (int i = 0; i < ATTENTION_PARTS; i++)
            at[i] = attention_matrix(attention, i, head);
        if (job->packed_heads[lane] != head) {
            job->packed_heads[lane] = head;
            pack(&job->keys, input_floats(job->call, ATTENTION_K), at[ATTENTION_K], keys);
            pack(&job->values, input_floats(job->call, ATTENTION_V), at[ATTENTION_V], values);
        }
        int64_t first = part * QUERIES_AT_ONCE;
        attend(job, at, first, min_i64(QUERIES_AT_ONCE, attention->queries - first), keys, values,
               scores);
    }
}

static bool accepts(const struct node *node)
{
    return node_is(node, "FusedAttention") && node->outputs[0]->tensor.dtype == DTYPE_F32;
}

/* Declines empty products, and keys that are broadcast from key to key. */
static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct fused_attention *attention = arena_new(plan->arena, struct fused_attention, 1);
    *attention = fused_attention_of(call);
    plan->params = attention;
    int columns = attention->heads.rank + 1;
    bool repeats = attention->views[ATTENTION_K].strides[columns] == 0;
    plan->declined =
        attention->depth == 0 || attention->keys == 0 || (attention->keys > 1 && repeats);
}

static bool run(const struct call *call)
{
    const struct fused_attention *attention = call->params;
    struct job job = {call, panels_of(call->state, attention->depth, attention->keys),
                      panels_of(call->state, attention->keys, attention->width),
                      div_up(attention->queries, QUERIES_AT_ONCE),
                      round_up(attention->keys, 16) | 16};
    int64_t rows = min_i64(attention->queries, QUERIES_AT_ONCE);
    job.lane_floats = round_up(job.keys.floats + job.values.floats + rows * job.score_stride, 16);
    job.scratch = call_scratch(call, job.lane_floats, team_lanes(call->team) * sizeof(float));
    job.packed_heads = call_scratch(call, team_lanes(call->team), sizeof(int64_t));
    if (!job.scratch || !job.packed_heads)
        return false;
    for (int lane = 0; lane < team_lanes(call->team); lane++)
        job.packed_heads[lane] = -1;
    double cost =
        (double)(job.keys.floats + job.values.floats) * (1 + (double)rows * MULTIPLY_ADD_COST) +
        (double)(rows * attention->keys * SCORE_COST);
    parallel_arithmetic(call->team, shape_count(&attention->heads) * job.parts_of_head, cost,
                        run_items, &job);
    return true;
}

const struct kernel cpu_attention = {"attention", accepts, gemm_prepare, plan, run};
