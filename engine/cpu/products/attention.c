/* FusedAttention. An item of work is a few vectors of the queries of one head, in one text. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/ops/fused/fused_attention.h"

/* An exponential and the passes around it. */
enum { SCORE_COST = 2 };

struct job {
    const struct call *call;
    const struct routines *routines;
    int64_t head_count, lane_floats;
    float *scratch;
};

static int64_t parts_of_head(const struct job *job, struct attention_text text)
{
    return div_up(text.queries, ATTENTION_VECTORS * job->routines->lanes);
}

static struct strided matrix_of(const struct call *call, enum attention_part part,
                                struct attention_text text, int64_t head)
{
    static const float no_mask = 0;
    if (!call->in[part])
        return (struct strided){&no_mask};
    struct attention_matrix matrix = attention_text_matrix(call->params, part, text, head);
    return (struct strided){input_floats(call, part) + matrix.offset, matrix.row_stride,
                            matrix.column_stride};
}

static struct strided transposed(struct strided matrix)
{
    return (struct strided){matrix.data, matrix.column_stride, matrix.row_stride};
}

static void attend(const struct job *job, struct attention_text text, int64_t item, float *scratch)
{
    const struct call *call = job->call;
    const struct fused_attention *attention = call->params;
    int64_t lanes = job->routines->lanes, vectors = div_up(text.queries, lanes);
    int64_t parts = parts_of_head(job, text), head = item / parts, part = item % parts;
    int64_t first = part_start(vectors, parts, part) * lanes;
    int64_t end = min_i64(part_start(vectors, parts, part + 1) * lanes, text.queries);
    struct strided q = matrix_of(call, ATTENTION_Q, text, head);
    struct strided mask = matrix_of(call, ATTENTION_MASK, text, head);
    struct attention_matrix y = attention_text_matrix(attention, ATTENTION_Y, text, head);
    mask.data += first * mask.row_stride;
    job->routines->attend(&(struct attention_block){
        .queries = end - first,
        .keys = text.keys,
        .depth = attention->depth,
        .width = attention->width,
        .q = q.data + first * q.row_stride,
        .q_stride = q.row_stride,
        .k = transposed(matrix_of(call, ATTENTION_K, text, head)),
        .v = transposed(matrix_of(call, ATTENTION_V, text, head)),
        .mask = mask,
        .y = (float *)call->out[0]->data + y.offset + first * y.row_stride,
        .y_stride = y.row_stride,
        .scale = attention->scale,
        .nan_to_zero = attention->nan_to_zero,
        .near_key = mask.row_stride && text.queries == text.keys ? first : 0,
        .scratch = scratch,
    });
}

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct job *job = context;
    for (int index = 0; end > 0; index++) {
        struct attention_text text = attention_text(job->call->params, job->call, index);
        int64_t count = job->head_count * parts_of_head(job, text);
        for (int64_t item = max_i64(begin, 0); item < min_i64(end, count); item++)
            attend(job, text, item, job->scratch + lane * job->lane_floats);
        begin -= count;
        end -= count;
    }
}

static bool accepts(const struct node *node)
{
    return node_is(node, "FusedAttention") && node->outputs[0]->tensor.dtype == DTYPE_F32;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct fused_attention *attention = arena_new(plan->arena, struct fused_attention, 1);
    *attention = fused_attention_of(call);
    plan->params = attention;
    plan->declined = attention->keys == 0;
}

static bool run(const struct call *call)
{
    const struct fused_attention *attention = call->params;
    struct job job = {call, call->state, shape_count(&attention->heads)};
    int64_t rows = ATTENTION_KEYS + attention->depth + round_up(attention->width, 8);
    job.lane_floats =
        round_up(max_i64(rows * ATTENTION_VECTORS * job.routines->lanes, attention->keys), 16);
    if (!(job.scratch =
              call_scratch(call, job.lane_floats, team_lanes(call->team) * sizeof(float))))
        return false;
    int64_t count = 0;
    for (int i = 0; i < attention_text_count(attention, call); i++)
        count += job.head_count * parts_of_head(&job, attention_text(attention, call, i));
    double cost = attention_score_count(attention, call) *
                  (SCORE_COST + (double)(attention->depth + attention->width) * MULTIPLY_ADD_COST);
    parallel_arithmetic(call->team, count, cost / (double)count, run_items, &job);
    return true;
}

const struct kernel cpu_attention = {"attention", accepts, prepare_routines, plan, run};
