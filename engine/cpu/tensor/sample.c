/*
 * RoiAlign and GridSample. Each result is a weighted sum of a few pixels, so the images are turned
 * to channels-last, and a core turns its results back a run of them at a time.
 */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/ops/network/sampling.h"

enum { RUN_POINTS = 64 };

/* Of working out the taps of a point. */
enum { POINT_COST = 200 };

/* Along one axis of a bin. More are left to the reference, which can stop within a bin. */
enum { MOST_SAMPLES = 64 };

/* An item is a run of the points of one region, or of one image's grid. */
struct job {
    const struct call *call;
    const struct routines *routines;
    int64_t channels, pixels, points, runs;
    int64_t strides[2]; /* of the rows and columns of `images` */
    float *images, *results;
    struct region *regions;
};

static void turn_images(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    for (int64_t count; begin < end; begin += count) {
        int64_t pixel = begin % job->pixels;
        count = min_i64(min_i64(end - begin, job->pixels - pixel), RUN_POINTS);
        job->routines->transpose(
            input_floats(job->call, 0) + (begin - pixel) * job->channels + pixel, job->pixels,
            job->images + begin * job->channels, job->channels, job->channels, count);
    }
}

struct taps {
    struct samples_along along;
    int64_t offsets[2 * MOST_SAMPLES];
    float weights[2 * MOST_SAMPLES];
};

static void clear_taps(struct taps *taps)
{
    taps->along = (struct samples_along){0, taps->offsets, taps->weights};
}

/* Neighbouring samples share pixels. */
static void add_tap(struct taps *taps, int64_t offset, double weight)
{
    int64_t count = taps->along.count, i = max_i64(count - 2, 0);
    while (i < count && taps->offsets[i] != offset)
        i++;
    taps->offsets[i] = offset;
    taps->weights[i] = (float)weight + (i < count ? taps->weights[i] : 0);
    taps->along.count += i == count;
}

static void find_bin(const struct job *job, struct samples samples, int axis, int64_t bin,
                     struct taps *taps)
{
    samples.start += (float)bin * samples.length;
    clear_taps(taps);
    for (int64_t i = 0; i < samples.count; i++) {
        struct neighbours near;
        for (int side = 0, is_inside = neighbours_of(&samples, i, &near); is_inside && side < 2;
             side++)
            add_tap(taps, near.places[side] * job->strides[axis],
                    near.weights[side] / (double)samples.count);
    }
}

static void align_run(const struct job *job, int64_t index, int64_t first, int64_t count,
                      float *results)
{
    const struct region *region = &job->regions[index];
    struct samples high = samples_of(job->call->node, region, 0, 0),
                   wide = samples_of(job->call->node, region, 1, 0);
    int64_t y = first / region->bins[1], x = first % region->bins[1];
    struct taps rows, columns;
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || x == 0)
            find_bin(job, high, 0, y++, &rows);
        find_bin(job, wide, 1, x, &columns);
        x = x + 1 < region->bins[1] ? x + 1 : 0;
        job->routines->sample(job->images + region->image * job->pixels * job->channels,
                              &rows.along, &columns.along, job->channels,
                              results + i * job->channels);
    }
}

static void sample_run(const struct job *job, int64_t image, int64_t first, int64_t count,
                       float *results)
{
    struct sampler sampler = sampler_of(job->call);
    const float *grid = input_floats(job->call, 1) + 2 * (image * job->points + first);
    for (int64_t i = 0; i < count; i++) {
        struct taps taps[2];
        for (int axis = 0; axis < 2; axis++) {
            const struct axis_taps *found = &sampler.taps[axis];
            sampler_place(&sampler, axis, grid[2 * i + 1 - axis]);
            clear_taps(&taps[axis]);
            for (int k = 0; k < found->count; k++)
                add_tap(&taps[axis], found->places[k] * job->strides[axis], found->weights[k]);
        }
        job->routines->sample(job->images + image * job->pixels * job->channels, &taps[0].along,
                              &taps[1].along, job->channels, results + i * job->channels);
    }
}

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct job *job = context;
    float *results = job->results + lane * RUN_POINTS * job->channels;
    for (int64_t item = begin; item < end; item++) {
        int64_t index = item / job->runs, first = item % job->runs * RUN_POINTS;
        int64_t count = min_i64(RUN_POINTS, job->points - first);
        (job->regions ? align_run : sample_run)(job, index, first, count, results);
        job->routines->transpose(results, job->channels,
                                 (float *)job->call->out[0]->data +
                                     index * job->channels * job->points + first,
                                 job->points, count, job->channels);
    }
}

static bool run_job(const struct call *call, struct region *regions)
{
    const int64_t *x = call->in[0]->shape.dims, *y = call->out[0]->shape.dims;
    struct job job = {call,
                      call->state,
                      x[1],
                      x[2] * x[3],
                      y[2] * y[3],
                      div_up(y[2] * y[3], RUN_POINTS),
                      {x[3] * x[1], x[1]},
                      .regions = regions};
    if (!(job.images = call_scratch(call, tensor_count(call->in[0]), sizeof(float))) ||
        !(job.results = call_scratch(call, RUN_POINTS * job.channels,
                                     team_lanes(call->team) * sizeof(float))))
        return false;
    parallel_for(call->team, x[0] * job.pixels, 2 * (double)job.channels, turn_images, &job);
    double cost = (double)(min_i64(job.points, RUN_POINTS) * (POINT_COST + 4 * job.channels));
    parallel_arithmetic(call->team, y[0] * job.runs, cost, run_items, &job);
    return true;
}

static bool run(const struct call *call)
{
    if (node_is(call->node, "GridSample"))
        return run_job(call, NULL);
    int64_t count = call->out[0]->shape.dims[0];
    struct region *regions = call_scratch(call, count, sizeof *regions);
    for (int64_t i = 0; regions && i < count; i++) {
        if (!region_read(call, tensor_get_int(call->in[2], i), 4 * i, &regions[i]))
            return false;
        for (int axis = 0; axis < 2; axis++)
            if (samples_of(call->node, &regions[i], axis, 0).count > MOST_SAMPLES)
                return call->node->op->run(call);
    }
    return regions && run_job(call, regions);
}

static bool accepts(const struct node *node)
{
    if (node_is_f32(node, "RoiAlign"))
        return attr_choice(node, "mode") == 0;
    return node_is_f32(node, "GridSample") && value_rank(node->inputs[0]) == 4 &&
           node->inputs[1]->tensor.dtype == DTYPE_F32;
}

const struct kernel cpu_sample = {"sample", accepts, prepare_routines, NULL, run};
