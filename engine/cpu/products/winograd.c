/*
 * 3x3 convolution by Winograd's method: 2.25 or 4 multiplications for each output in place of 9, or
 * 6.25 with a stride of 2. A block of tiles is transformed, multiplied at each point by that
 * point's matrix of weights, and transformed back, all within one core's cache.
 */
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/geometry.h"

#include <math.h>

/* ---- The cost model -------------------------------------------------------------------------- */

/* In multiply-adds: fetching a weight from memory, and transforming one channel of one point. */
#define FETCH_COST 28.0
#define TRANSFORM_COST 12.0
#define STRIDED_TRANSFORM_COST 6.0

/* A narrower group would leave most of each vector empty. */
enum { LEAST_GROUP_COLUMNS = 16 };

/* Arithmetic hides the fetching of weights, or the reverse. */
static double cost_of(enum winograd_form form, double height, double width, double in_channels,
                      double out_channels)
{
    struct winograd_sizes sizes = winograd_sizes(form);
    double tiles = ceil(height / sizes.side) * ceil(width / sizes.side);
    double products = tiles * sizes.points * sizes.points,
           fetches = sizes.weights * sizes.weights * FETCH_COST;
    double transform = form == WINOGRAD_STRIDED ? STRIDED_TRANSFORM_COST : TRANSFORM_COST;
    return in_channels * out_channels * fmax(products + fetches / 8, fetches) +
           (form ? products * (in_channels + out_channels) * transform : 0);
}

static bool is_all(const struct node *node, const char *name, int64_t expected)
{
    const struct attr *attr = attr_find(node, name);
    return attr ? attr->count == 2 && attr->ints[0] == expected && attr->ints[1] == expected
                : expected == 1;
}

/*
 * The weights are transformed at load, so the choice is made for one image. If its size is not
 * known, it is guessed from the channels, as networks double those each time that they halve it.
 */
static enum winograd_form best_form(const struct node *node)
{
    const struct shape *w = &node->inputs[1]->tensor.shape, *y = &node->outputs[0]->tensor.shape;
    int64_t groups = attr_int(node, "group"), columns = w->dims[0] / groups;
    double size[2], in_channels = (double)w->dims[1], out_channels = (double)columns;
    if (groups > 1 && columns < LEAST_GROUP_COLUMNS)
        return WINOGRAD_NONE;
    for (int i = 0; i < 2; i++)
        size[i] = y->rank == 4 && dim_is_constant(y->dims[1 + i])
                      ? (double)y->dims[1 + i]
                      : ceil(4096 / fmin(in_channels, out_channels) / (double)groups);
    enum winograd_form best = WINOGRAD_NONE;
    /* A larger tile takes more memory and is less exact, so it has to win clearly. */
    for (enum winograd_form form = WINOGRAD_2; form <= WINOGRAD_STRIDED; form++)
        if (is_all(node, "strides", winograd_sizes(form).stride) &&
            cost_of(form, size[0], size[1], in_channels, out_channels) <
                0.9 * cost_of(best, size[0], size[1], in_channels, out_channels))
            best = form;
    return best;
}

static bool accepts(const struct node *node)
{
    const struct shape *w = conv_weight_shape(node);
    return w && w->rank == 4 && w->dims[2] == 3 && w->dims[3] == 3 &&
           value_is_constant(node->inputs[1]) && is_all(node, "dilations", 1) && best_form(node);
}

/* ---- Weights --------------------------------------------------------------------------------- */

struct winograd {
    enum winograd_form form;
    struct winograd_sizes sizes;
    int points;
    int64_t groups, group_floats;
    struct panels panels; /* of one point of one group */
    const float *weights;
};

static void pack(const struct winograd *conv, const float *w, float *packed)
{
    const struct panels *panels = &conv->panels;
    for (int64_t panel = 0; panel < panels->count; panel++) {
        int64_t stride = panel_stride(panels, panel);
        int64_t most = PACKING_FLOATS / (9 * stride);
        float taps[PACKING_FLOATS] = {0};
        struct winograd_tile tile = {conv->form, stride, .point_stride = panels->floats,
                                     .row_stride = 3 * stride, .pixel_stride = stride};
        for (int64_t channel = 0; channel < panels->depth; channel++) {
            if (channel % most == 0)
                panels->routines->transpose(
                    w + (panel * panels->width * panels->depth + channel) * 9, panels->depth * 9,
                    taps, stride, panel_columns(panels, panel),
                    9 * min_i64(most, panels->depth - channel));
            tile.points = packed + panel_offset(panels, panel) + channel * stride;
            panels->routines->winograd_weights(&tile, taps + channel % most * 9 * stride);
        }
    }
}

static bool prepare(struct preparation *preparation)
{
    const struct tensor *w = &preparation->node->inputs[1]->tensor;
    struct winograd *conv = arena_new(preparation->arena, struct winograd, 1);
    conv->form = best_form(preparation->node);
    conv->sizes = winograd_sizes(conv->form);
    conv->points = conv->sizes.points * conv->sizes.points;
    conv->groups = attr_int(preparation->node, "group");
    conv->panels = panels_of(routines_of(preparation->backend), w->shape.dims[1],
                             w->shape.dims[0] / conv->groups);
    conv->group_floats = conv->sizes.weights * conv->sizes.weights * conv->panels.floats;
    bool is_new;
    float *packed = pack_floats(preparation, 1, "winograd", 4 * conv->groups + conv->form,
                                conv->groups * conv->group_floats, &is_new);
    if (!packed)
        return false;
    for (int64_t group = 0; is_new && group < conv->groups; group++)
        pack(conv, (const float *)w->data + group * (tensor_count(w) / conv->groups),
             packed + group * conv->group_floats);
    conv->weights = packed;
    preparation->state = conv;
    return gemm_prepare(preparation);
}

/* ---- Running --------------------------------------------------------------------------------- */

/* With fewer tiles than this in a block, weights cannot be fetched as fast as they are used. */
enum { LEAST_BLOCK_TILES = 48 };

/* In each row of pixels, for one call of the activation. */
enum { ACTIVATED_FLOATS = 512 };

/*
 * An item is a block of tiles, a group and a range of its panels. A lane has a slot for each point
 * and one more: the inputs of point p are in slot p + 1, and its products go to slot p, which is
 * still in cache.
 */
struct job {
    const struct call *call;
    const struct window *window;
    struct row_strides strides;
    int64_t down, across, tiles; /* down and across one image, and in the batch */
    int64_t blocks, panel_parts;
    int64_t group; /* in a lane's own copy */
    int64_t tile_stride, slot_floats;
    float *slots;
    int64_t flag_stride;
    bool *are_direct; /* for each lane, and each tile of its block */
};

/* The bits of those of `count` places from `first` on that lie in an axis of this size. */
static uint32_t places_inside(int64_t first, int count, int64_t size)
{
    return (1U << clamp_i64(size - first, 0, count)) - (1U << clamp_i64(-first, 0, count));
}

/* Without its points. */
static struct winograd_tile input_tile(const struct job *job, int64_t index)
{
    const struct winograd *conv = job->call->state;
    const struct window *window = job->window;
    const struct window_axis *high = &window->axes[0], *wide = &window->axes[1];
    int64_t step = conv->sizes.side * conv->sizes.stride;
    int64_t x = index % job->across * step - wide->pad_before, band = index / job->across;
    int64_t y = band % job->down * step - high->pad_before, image = band / job->down;
    return (struct winograd_tile){conv->form,
                                  conv->panels.depth,
                                  .point_stride = job->slot_floats,
                                  .offset = ((image * high->input + y) * wide->input + x) *
                                                job->strides.input +
                                            job->group * conv->panels.depth,
                                  .row_stride = wide->input * job->strides.input,
                                  .pixel_stride = job->strides.input,
                                  .rows = places_inside(y, conv->sizes.points, high->input),
                                  .columns = places_inside(x, conv->sizes.points, wide->input)};
}

static void transform_inputs(const struct job *job, int64_t first, int64_t count, float *slots,
                             bool *are_direct)
{
    const struct winograd *conv = job->call->state;
    for (int64_t i = 0; i < count; i++) {
        struct winograd_tile tile = input_tile(job, first + i);
        tile.points = slots + job->slot_floats + i * job->tile_stride;
        are_direct[i] = !conv->panels.routines->winograd_input(&tile, job->call->in[0]->data);
    }
}

/* The last two points of the strided form have the same weights. */
static const float *weights_of(const struct job *job, int point)
{
    const struct winograd *conv = job->call->state;
    int64_t last = conv->sizes.weights - 1, y = min_i64(point / conv->sizes.points, last),
            x = min_i64(point % conv->sizes.points, last);
    return conv->weights + job->group * conv->group_floats +
           (y * conv->sizes.weights + x) * conv->panels.floats;
}

/* Replaces the products of a tile that the transforms cannot carry. */
static void convolve_directly(const struct job *job, int64_t index, struct gemm_part part,
                              float *points)
{
    const struct winograd *conv = job->call->state;
    const struct panels *panels = &conv->panels;
    struct winograd_tile tile = input_tile(job, index);
    for (int64_t panel = part.panel; panel < part.panel_end; panel++) {
        tile.points = points + panel * panels->width;
        panels->routines->winograd_direct(
            &tile, job->call->in[0]->data,
            &(struct winograd_panel){weights_of(job, 0) + panel_offset(panels, panel),
                                     panels->floats, panel_stride(panels, panel)});
    }
}

static void multiply(const struct job *job, struct gemm_part part, float *slots)
{
    const struct winograd *conv = job->call->state;
    struct gemm gemm = {gemm_matrix(NULL, part.row_end, job->tile_stride), conv->panels,
                        .c_stride = job->tile_stride};
    for (int point = 0; point < conv->points; point++) {
        gemm.c = slots + point * job->slot_floats;
        gemm.a.data = gemm.c + job->slot_floats;
        gemm.b = weights_of(job, point);
        gemm.next =
            weights_of(job, (point + 1) % conv->points) + panel_offset(&conv->panels, part.panel);
        gemm.next_bytes = conv->panels.depth * conv->panels.width * sizeof(float);
        gemm_run_part(&gemm, part);
    }
}

static void transform_outputs(const struct job *job, int64_t first, struct gemm_part part,
                              float *slots, const bool *are_direct)
{
    const struct winograd *conv = job->call->state;
    const struct window *window = job->window;
    int64_t height = window->axes[0].output, width = window->axes[1].output;
    int64_t column = part.panel * conv->panels.width,
            end = min_i64(part.panel_end * conv->panels.width, conv->panels.columns);
    int64_t channel = job->group * conv->panels.columns + column;
    struct epilogue epilogue = epilogue_at(epilogue_of(job->call), 0, channel);
    struct winograd_tile tile = {conv->form,
                                 end - column,
                                 slots + column,
                                 job->slot_floats,
                                 .row_stride = width * job->strides.output,
                                 .pixel_stride = job->strides.output};
    enum activation_kind kind = epilogue.activation.kind;
    int64_t last = first + part.row_end - 1, waiting = 0;
    for (int64_t i = first; i <= last; i++, tile.points += job->tile_stride) {
        int64_t x = i % job->across * conv->sizes.side, band = i / job->across;
        int64_t y = band % job->down * conv->sizes.side, image = band / job->down;
        tile.offset = (image * height + y) * tile.row_stride + x * tile.pixel_stride + channel;
        tile.rows = places_inside(y, conv->sizes.side, height);
        tile.columns = places_inside(x, conv->sizes.side, width);
        tile.is_direct = are_direct[i - first];
        if (tile.is_direct)
            convolve_directly(job, i, part, tile.points - column);
        conv->panels.routines->winograd_output(&tile, job->call->out[0]->data, &epilogue);
        if (kind == ACTIVATION_NONE || kind == ACTIVATION_CLIP)
            continue;
        /* Several tiles at once where they are small, though not so many that they leave L1. */
        int64_t pixels = waiting + __builtin_popcount(tile.columns);
        float *corner =
            (float *)job->call->out[0]->data + tile.offset - waiting * tile.pixel_stride;
        waiting = pixels;
        if (i < last && x + conv->sizes.side < width && pixels * tile.channels < ACTIVATED_FLOATS)
            continue;
        for (int64_t row = 0; tile.rows >> row & 1; row++, corner += tile.row_stride)
            conv->panels.routines->activate(&epilogue.activation, corner, corner, pixels,
                                            tile.channels, tile.pixel_stride);
        waiting = 0;
    }
}

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    struct job own = *(const struct job *)context, *job = &own;
    const struct winograd *conv = job->call->state;
    int64_t floats = (conv->points + 1) * job->slot_floats;
    float *slots =
        team_own_memory(job->call->team, floats * sizeof(float)) ?: job->slots + lane * floats;
    bool *are_direct = job->are_direct + lane * job->flag_stride;
    for (int64_t item = begin; item < end; item++) {
        int64_t block = item / job->panel_parts / conv->groups, across = item % job->panel_parts;
        job->group = item / job->panel_parts % conv->groups;
        int64_t first = part_start(job->tiles, job->blocks, block);
        struct gemm_part part = {0, part_start(job->tiles, job->blocks, block + 1) - first,
                                 part_start(conv->panels.count, job->panel_parts, across),
                                 part_start(conv->panels.count, job->panel_parts, across + 1)};
        transform_inputs(job, first, part.row_end, slots, are_direct);
        multiply(job, part, slots);
        transform_outputs(job, first, part, slots, are_direct);
    }
}

struct geometry {
    struct window window;
    struct row_strides strides;
};

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct geometry *geometry = arena_new(plan->arena, struct geometry, 1);
    window_of_conv(call, &geometry->window);
    offer_row_strides(call, plan, &geometry->strides);
    plan->params = geometry;
}

/*
 * Cores that share a block each transform its inputs, which costs less than fetching all weights.
 */
static void share_out(struct job *job, const struct winograd *conv, int64_t lanes)
{
    int64_t tile_bytes = (conv->points + 1) * job->tile_stride * (int64_t)sizeof(float);
    int64_t block_tiles = max_i64(l2_cache_bytes() / 2 / tile_bytes, LEAST_BLOCK_TILES);
    job->blocks = max_i64((job->tiles + block_tiles / 2) / block_tiles, 1);
    lanes = div_up(lanes, conv->groups);
    job->panel_parts = clamp_i64(lanes / job->blocks, 1, conv->panels.count);
    job->blocks = min_i64(round_up(job->blocks, lanes / job->panel_parts), job->tiles);
}

static bool run(const struct call *call)
{
    const struct winograd *conv = call->state;
    const struct geometry *geometry = call->params;
    const struct window *window = &geometry->window;
    struct job job = {call, window, geometry->strides,
                      div_up(window->axes[0].output, conv->sizes.side),
                      div_up(window->axes[1].output, conv->sizes.side)};
    job.tiles = window->batch * job.down * job.across;
    job.tile_stride = round_up(max_i64(conv->panels.depth, conv->panels.columns), 16);
    int64_t lanes = team_lanes(call->team);
    double cost = (double)(job.tiles * conv->groups) * conv->points * (double)conv->panels.floats *
                  MULTIPLY_ADD_COST;
    share_out(&job, conv, min_i64(lanes, parallel_parts(call->team, cost)));
    /* An odd number of cache lines spreads the points of a tile over the sets of the cache. */
    job.slot_floats = div_up(job.tiles, job.blocks) * job.tile_stride | 16;
    job.slots = call_scratch(call, lanes * (conv->points + 1) * job.slot_floats, sizeof(float));
    int64_t items = job.blocks * conv->groups * job.panel_parts;
    job.flag_stride = round_up(div_up(job.tiles, job.blocks), 64);
    if (!job.slots || !(job.are_direct = call_scratch(call, lanes * job.flag_stride, sizeof(bool))))
        return false;
    parallel_arithmetic(call->team, items, cost / (double)items, run_items, &job);
    return true;
}

const struct kernel cpu_winograd = {"winograd", accepts, prepare, plan, run, INPUT(INPUT_RESIDUAL)};
