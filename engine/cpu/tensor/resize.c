/* Resize, an axis at a time: each new slice is a weighted sum of a few old ones. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/ops/network/resize_geometry.h"

#include <string.h>

/* Fewer would not repay the table for the last axis. */
enum { LEAST_ROWS = 4 };

/* The tensor is seen as [outer, the axis, inner]. */
struct job {
    const struct routines *routines;
    const float *from;
    float *to;
    int64_t input, output, inner, most_taps;
    struct taps {
        int64_t first, count;
    } * taps;
    float *weights;               /* most_taps for each output */
    struct stretching stretching; /* the same, for the last axis, if it has `starts` */
};

static bool list_taps(const struct call *call, int axis, struct job *job)
{
    job->most_taps = resize_most_taps(call->params, axis);
    double *weights = call_scratch(call, job->most_taps, sizeof(double));
    if (!weights || !(job->taps = call_scratch(call, job->output, sizeof *job->taps)) ||
        !(job->weights = call_scratch(call, job->output, job->most_taps * sizeof(float))))
        return false;
    for (int64_t i = 0; i < job->output; i++) {
        if (!call_goes_on(call))
            return false;
        job->taps[i].count = resize_taps(call->params, axis, i, &job->taps[i].first, weights);
        for (int64_t k = 0; k < job->taps[i].count; k++)
            job->weights[i * job->most_taps + k] = (float)weights[k];
    }
    return true;
}

/* Leaves the table without `starts` if some vector's inputs lie too far apart. */
static bool list_vectors(const struct call *call, struct job *job)
{
    int64_t lanes = job->routines->lanes, vectors = div_up(job->output, lanes);
    struct stretching table = {job->input, job->output, job->most_taps};
    int64_t count = vectors * table.taps * lanes;
    if (!(table.starts = call_scratch(call, vectors, sizeof *table.starts)) ||
        !(table.places = call_scratch(call, count, sizeof *table.places)) ||
        !(table.weights = call_scratch(call, count, sizeof *table.weights)))
        return false;
    for (int64_t i = 0; i < vectors * lanes; i++) {
        int64_t output = min_i64(i, job->output - 1), *start = &table.starts[i / lanes];
        struct taps taps = job->taps[output];
        *start = i % lanes ? *start : taps.first;
        if (taps.first < *start || taps.first + taps.count > *start + lanes)
            return true;
        for (int64_t k = 0; k < table.taps; k++) {
            int64_t at = (i / lanes * table.taps + k) * lanes + i % lanes;
            table.places[at] = k < taps.count ? (int32_t)(taps.first + k - *start) : -1;
            table.weights[at] = k < taps.count ? job->weights[output * table.taps + k] : 0;
        }
    }
    job->stretching = table;
    return true;
}

static void stretch_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    job->routines->stretch(&job->stretching, job->from + begin * job->input,
                           job->to + begin * job->output, end - begin);
}

static void resize_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    int64_t outer = begin / job->output, index = begin % job->output;
    for (int64_t item = begin; item < end; item++) {
        struct taps taps = job->taps[index];
        const float *from = job->from + (outer * job->input + taps.first) * job->inner;
        const float *weights = job->weights + index * job->most_taps;
        if (job->inner > 1) {
            job->routines->blend(from, weights, taps.count, job->inner,
                                 job->to + item * job->inner);
        } else {
            float sum = from[0] * weights[0];
            for (int64_t k = 1; k < taps.count; k++)
                sum += from[k] * weights[k];
            job->to[item] = sum;
        }
        if (++index == job->output) {
            index = 0;
            outer++;
        }
    }
}

/* Inner axes are the slow ones, so they take their turn when the tensor is at its smallest. */
static int order_axes(const struct resize *resize, int order[MAX_RANK])
{
    int count = 0;
    for (int axis = 0; axis < resize->rank; axis++)
        if (resize->axes[axis].changes && resize->axes[axis].output < resize->axes[axis].input)
            order[count++] = axis;
    for (int axis = resize->rank - 1; axis >= 0; axis--)
        if (resize->axes[axis].changes && resize->axes[axis].output >= resize->axes[axis].input)
            order[count++] = axis;
    return count;
}

static bool accepts(const struct node *node)
{
    return node_is_f32(node, "Resize") &&
           strcmp(attr_string(node, "coordinate_transformation_mode"), "tf_crop_and_resize") != 0;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct resize *resize = arena_new(plan->arena, struct resize, 1);
    resize_of(call, resize);
    plan->params = resize;
    plan->declined = tensor_count(call->in[0]) == 0;
}

static bool run(const struct call *call)
{
    const struct resize *resize = call->params;
    struct shape shape = call->in[0]->shape;
    const float *from = call->in[0]->data;
    int order[MAX_RANK], count = order_axes(resize, order);
    if (count == 0)
        memcpy(call->out[0]->data, from, tensor_bytes(call->out[0]));
    for (int i = 0; i < count; i++) {
        int axis = order[i];
        struct job job = {call->state,
                          from,
                          call->out[0]->data,
                          shape.dims[axis],
                          resize->axes[axis].output,
                          shape_span(&shape, axis + 1, shape.rank)};
        shape.dims[axis] = job.output;
        int64_t outer = shape_span(&shape, 0, axis);
        bool has_rows = job.inner == 1 && outer >= LEAST_ROWS && job.output > job.input;
        if (!list_taps(call, axis, &job) || (has_rows && !list_vectors(call, &job)) ||
            (i + 1 < count && !(job.to = call_scratch(call, shape_count(&shape), sizeof(float)))))
            return false;
        /* A nearest neighbour is a copy, and keeps its denormals. */
        __typeof__(parallel_for) *loop =
            resize->mode == RESIZE_NEAREST ? parallel_for : parallel_arithmetic;
        if (job.stretching.starts)
            loop(call->team, outer, (double)(job.output * job.most_taps), stretch_rows, &job);
        else
            loop(call->team, outer * job.output, (double)((job.inner + 4) * job.most_taps),
                 resize_range, &job);
        from = job.to;
    }
    return true;
}

const struct kernel cpu_resize = {"resize", accepts, prepare_routines, plan, run};
