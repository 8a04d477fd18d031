/* MaxPool of channels-last bytes. */
#include "engine/cpu/narrow/extensions.h"
#include "engine/cpu/parallel.h"
#include "engine/ops/network/quantize.h"

/* Without its last axis, the window's pixels are rows. */
struct pooling {
    const struct call *call;
    struct window rows;
    struct window_axis along;
    struct window_tap **taps; /* a list for each lane */
};

static void pool_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct pooling *job = context;
    const struct narrow_routines *routines = job->call->state;
    const struct tensor *x = job->call->in[0];
    int64_t channels = job->rows.in_channels, rows = window_output_size(&job->rows);
    int64_t image_bytes = shape_span(&x->shape, 1, x->shape.rank);
    for (int64_t i = begin; i < end && !parallel_is_cancelled(); i++)
        routines->max_bytes(&(struct byte_pool_row){
            &job->along, channels, levels_of(x->dtype, 0).flip,
            (const uint8_t *)x->data + i / rows * image_bytes, job->taps[lane],
            window_taps(&job->rows, i % rows, job->taps[lane]),
            (uint8_t *)job->call->out[0]->data + i * job->along.output * channels});
}

static bool accepts_pool(const struct node *node)
{
    return node_is(node, "MaxPool") && dtype_in(node->inputs[0]->tensor.dtype, DTYPES_BYTE) &&
           attr_int(node, "channels_last") && !node->outputs[1];
}

static bool run_pool(const struct call *call)
{
    int lanes = team_lanes(call->team);
    struct pooling job = {call, .taps = call_scratch(call, lanes, sizeof(struct window_tap *))};
    if (!job.taps || !window_of_pool(call, &job.rows))
        return false;
    job.along = job.rows.axes[--job.rows.rank];
    for (int i = 0; i < lanes; i++)
        if (!(job.taps[i] = window_taps_scratch(call, &job.rows)))
            return false;
    parallel_for(call->team, job.rows.batch * window_output_size(&job.rows),
                 (double)(job.along.input * job.rows.in_channels), pool_rows, &job);
    return true;
}

const struct kernel cpu_int8_pool = {"int8-pool", accepts_pool, prepare_narrow_routines, NULL,
                                     run_pool};
