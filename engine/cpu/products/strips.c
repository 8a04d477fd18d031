/*
 * Strips. Each core takes a band of output rows and goes down it. The first layer fills a ring of
 * rows just ahead of the window, and the last one empties a strip just behind it.
 */
#include "engine/ops/fused/strips.h"
#include "engine/cpu/products/sliding.h"
#include "engine/cpu/taps.h"

struct layers {
    int middle;
    const struct kernel *kernels[STRIPS_MAX_LAYERS];
    const void *states[STRIPS_MAX_LAYERS];
};

static bool accepts(const struct node *outer)
{
    if (!node_is(outer, "Strips"))
        return false;
    graph_each_node(node, attr_find(outer, "body")->graph)
        if (node_is(node, "Conv") ? !conv_weight_shape(node) : !cpu_pool.accepts(node))
            return false;
    return true;
}

static const struct kernel *kernel_of(const struct backend *backend, const struct node *layer,
                                      bool is_middle)
{
    if (!node_is(layer, "Conv"))
        return &cpu_pool;
    const struct kernel *alone = backend->select(backend, layer);
    return is_middle || alone == &cpu_direct || alone == &cpu_wide_direct ? &cpu_direct : &cpu_conv;
}

/* The body is prepared later as any graph is, and then finds these same weights packed. */
static bool prepare(struct preparation *preparation)
{
    struct layers *layers = arena_new(preparation->arena, struct layers, 1);
    layers->middle = (int)attr_int(preparation->node, "middle");
    int i = 0;
    graph_each_node(node, attr_find(preparation->node, "body")->graph) {
        struct preparation inner = *preparation;
        inner.node = node;
        layers->kernels[i] = kernel_of(preparation->backend, node, i == layers->middle);
        if (!layers->kernels[i]->prepare(&inner))
            return false;
        layers->states[i++] = inner.state;
    }
    preparation->state = layers;
    return true;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    const struct layers *layers = call->state;
    const void **params = arena_new(plan->arena, const void *, STRIPS_MAX_LAYERS);
    struct strips strips;
    strips_of(call, &strips);
    for (int i = 0; i < strips.count; i++) {
        struct kernel_plan inner = {plan->arena};
        layers->kernels[i]->plan(&strips.calls[i], &inner);
        params[i] = inner.params;
        if (i == 0) {
            plan->input_strides = inner.input_strides;
            plan->strided_input_count = inner.strided_input_count;
        }
        plan->output_stride = inner.output_stride; /* that of the last */
    }
    plan->params = params;
}

/* Rows count through the whole batch. */
struct job {
    bool has_first, has_last;
    struct gemm first, last;
    struct slider slider, direct_first; /* that, if it has a routine, is in place of `first` */
    const struct window_axis *high, *wide;
    int64_t strip_rows, ring_floats, strip_floats;
    int64_t rows, bands;
    const struct team *team;
    float *scratch;
};

/* Runs the first layer for the rows from `begin` to `end - 1`. */
static void fill_ring(const struct job *job, float *ring, int64_t begin, int64_t end, int lane)
{
    struct gemm gemm = job->first;
    int64_t width = job->wide->input;
    for (int64_t rows; begin < end; begin += rows) {
        int64_t slot = begin % job->slider.ring_rows;
        rows = min_i64(end - begin, job->slider.ring_rows - slot);
        gemm.a.first_row = begin * width;
        gemm.c = ring + slot * width * job->slider.row.input_stride;
        if (job->direct_first.routine)
            slider_run(&job->direct_first, begin, begin + rows, gemm.c, lane);
        else
            gemm_run_part(&gemm, (struct gemm_part){0, rows * width, 0, gemm.panels.count});
    }
}

static void empty_strip(const struct job *job, const float *strip, int64_t row, int64_t rows)
{
    struct gemm gemm = job->last;
    int64_t offset = row * job->wide->output * gemm.c_stride;
    gemm.a = gemm_matrix(strip, rows * job->wide->output, gemm.panels.depth);
    gemm.c += offset;
    gemm.epilogue = epilogue_at(gemm.epilogue, offset, 0);
    gemm_run_here(&gemm);
}

static int64_t reach_of(const struct window_axis *axis, int64_t outputs)
{
    return (outputs - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

static void run_bands(const void *context, int64_t first_band, int64_t end_band, int lane)
{
    const struct job *job = context;
    const struct window_axis *high = job->high;
    int64_t floats = job->ring_floats + job->strip_floats;
    float *ring =
        team_own_memory(job->team, floats * sizeof(float)) ?: job->scratch + lane * floats;
    float *strip = ring + job->ring_floats;
    struct slider slider = job->slider;
    if (job->has_first)
        slider.input = ring;
    int64_t end = part_start(job->rows, job->bands, end_band), filled = 0;
    for (int64_t row = part_start(job->rows, job->bands, first_band), rows;
         row < end && !parallel_is_cancelled(); row += rows) {
        int64_t y = row % high->output, image = row / high->output * high->input;
        rows = min_i64(job->strip_rows, min_i64(end - row, high->output - y));
        if (job->has_first) {
            int64_t top = y * high->stride - high->pad_before;
            int64_t needed = image + clamp_i64(top + reach_of(high, rows), 0, high->input);
            fill_ring(job, ring, max_i64(filled, image + max_i64(top, 0)), needed, lane);
            filled = needed;
        }
        slider_run(&slider, row, row + rows, job->has_last ? strip : NULL, lane);
        if (job->has_last)
            empty_strip(job, strip, row, rows);
    }
}

/* The ring and the strip take a quarter of L2 between them, if one row of output lets them. */
static void size_buffers(struct job *job)
{
    int64_t in_row = job->has_first ? job->wide->input * job->slider.row.input_stride : 0;
    int64_t out_row = job->has_last ? job->wide->output * job->slider.row.channels : 0;
    int64_t room = l2_cache_bytes() / 4 / (int64_t)sizeof(float) -
                   min_i64(reach_of(job->high, 0), job->high->input) * in_row;
    int64_t row_floats = min_i64(job->high->stride, job->high->input) * in_row + out_row;
    int64_t most_rows = clamp_i64(room / max_i64(row_floats, 1), 1, job->high->output);
    job->strip_rows = div_up(job->high->output, div_up(job->high->output, most_rows));
    if (job->has_first)
        job->slider.ring_rows = min_i64(reach_of(job->high, job->strip_rows), job->high->input);
    job->ring_floats = job->has_first ? round_up(job->slider.ring_rows * in_row, 16) : 0;
    job->strip_floats = round_up(job->strip_rows * out_row, 16);
}

static bool run(const struct call *call)
{
    const struct layers *layers = call->state;
    struct strips strips;
    if (!strips_of(call, &strips))
        return false;
    for (int i = 0; i < strips.count; i++) {
        strips.calls[i].state = layers->states[i];
        strips.calls[i].params = ((const void *const *)call->params)[i];
    }
    struct job job = {layers->middle > 0, layers->middle + 1 < strips.count, .team = call->team};
    if (job.has_first &&
        !(layers->kernels[0] == &cpu_direct ? direct_slider(&strips.calls[0], &job.direct_first)
                                            : conv_as_product(&strips.calls[0], &job.first)))
        return false;
    bool pools = layers->kernels[layers->middle] == &cpu_pool;
    if (!(pools ? pool_slider : direct_slider)(&strips.calls[layers->middle], &job.slider) ||
        (job.has_last && !conv_as_product(&strips.calls[strips.count - 1], &job.last)))
        return false;
    job.high = &job.slider.window->axes[HEIGHT];
    job.wide = &job.slider.window->axes[WIDTH];
    size_buffers(&job);
    job.scratch = call_scratch(call, job.ring_floats + job.strip_floats,
                               team_lanes(call->team) * sizeof(float));
    if (!job.scratch)
        return false;

    /* Neighbouring bands both compute the rows between them, so one image makes few bands. */
    int64_t images = job.slider.window->batch;
    job.rows = images * job.high->output;
    job.bands = min_i64(job.rows, team_lanes(call->team) * images);
    parallel_arithmetic(call->team, job.bands,
                        job.slider.row_cost * (double)job.rows / (double)job.bands, run_bands,
                        &job);
    return true;
}

const struct kernel cpu_strips = {"strips", accepts, prepare, plan, run, INPUT(1)};
