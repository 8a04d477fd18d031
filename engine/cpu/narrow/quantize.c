/* Quantizing and dequantizing, for bytes with one scale for the whole tensor. */
#include "engine/ops/network/quantize.h"
#include "engine/cpu/narrow/extensions.h"
#include "engine/cpu/parallel.h"

static struct levels levels_at(enum dtype dtype, const struct tensor *zero_point)
{
    return levels_of(dtype, zero_point ? (int)tensor_get_int(zero_point, 0) : 0);
}

struct conversion {
    const struct narrow_routines *routines;
    const struct tensor *x, *y, *scale, *zero_point;
};

static void convert_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct conversion *job = context;
    float scale = *(const float *)job->scale->data;
    if (job->x->dtype == DTYPE_F32)
        job->routines->quantize((const float *)job->x->data + begin,
                                (uint8_t *)job->y->data + begin, end - begin, scale,
                                levels_at(job->y->dtype, job->zero_point));
    else
        job->routines->dequantize((const uint8_t *)job->x->data + begin,
                                  (float *)job->y->data + begin, end - begin, scale,
                                  levels_at(job->x->dtype, job->zero_point));
}

static bool accepts_conversion(const struct node *node)
{
    return node_converts_bytes(node) || (node_is(node, "DynamicQuantizeLinear") &&
                                         node->outputs[0] && node->outputs[1] && node->outputs[2]);
}

/* Lanes are far apart, so that they share no cache line. */
struct range {
    _Alignas(64) float least;
    float greatest;
};

struct search {
    const struct call *call;
    struct range *ranges; /* one a lane */
};

static void search_range(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct search *search = context;
    const struct narrow_routines *routines = search->call->state;
    routines->widen_range(input_floats(search->call, 0) + begin, end - begin,
                          &search->ranges[lane].least, &search->ranges[lane].greatest);
}

static bool choose_scale(const struct call *call)
{
    int lanes = team_lanes(call->team);
    struct search search = {call, call_scratch(call, lanes, sizeof(struct range))};
    if (!search.ranges)
        return false;
    for (int i = 0; i < lanes; i++)
        search.ranges[i] = (struct range){0};
    parallel_for(call->team, tensor_count(call->in[0]), 0.5, search_range, &search);
    struct range all = {0};
    for (const struct range *range = search.ranges; range < search.ranges + lanes; range++) {
        all.least = range->least < all.least ? range->least : all.least;
        all.greatest = range->greatest > all.greatest ? range->greatest : all.greatest;
    }
    quantize_choose_scale(call, all.least, all.greatest);
    return true;
}

static bool run_conversion(const struct call *call)
{
    bool is_dynamic = call->node->input_count == 1;
    if (is_dynamic && !choose_scale(call))
        return false;
    struct conversion job = {call->state, call->in[0], call->out[0],
                             is_dynamic ? call->out[1] : call->in[1],
                             is_dynamic ? call->out[2] : call->in[2]};
    parallel_for(call->team, tensor_count(job.x), 1, convert_range, &job);
    return true;
}

const struct kernel cpu_quantize = {"quantize", accepts_conversion, prepare_narrow_routines, NULL,
                                    run_conversion};
