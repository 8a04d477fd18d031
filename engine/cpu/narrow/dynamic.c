/*
 * DynamicConv and DynamicMatMul. The weights are rounded at load, and X just before the product.
 * Each row of the result then has a scaling of its own:
 *
 *   y = (sum x w  -  x0 sum w) * x_scale * w_scale
 */
#include "engine/ops/fused/dynamic.h"
#include "engine/cpu/narrow/dots.h"
#include "engine/cpu/parallel.h"

/* Of rounding a float, which is read twice. */
#define ROUNDING_COST 1.0

struct layer {
    const struct node *node;
    const struct narrow_routines *narrow;
    struct dot_matrix matrix;
    bool scales_images;
    float *scales, *weight_sums; /* by column */
};

static bool accepts(const struct node *node)
{
    return node_is_dynamic_layer(node) && dot_matrix_fits(node);
}

static void round_column(void *context, int64_t column, void *weights, int64_t depth)
{
    const struct layer *layer = context;
    layer->scales[column] = dynamic_round_weights(layer->node, weights, depth);
    int32_t sum = 0;
    for (int64_t i = 0; i < depth; i++)
        sum += ((const int8_t *)weights)[i];
    layer->weight_sums[column] = (float)sum;
}

static bool prepare(struct preparation *preparation)
{
    const struct node *node = preparation->node;
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    *layer = (struct layer){node, narrow_routines_of(preparation->backend),
                            dot_matrix_of(byte_dots_of(preparation->backend), preparation),
                            dynamic_scales_images(node)};
    preparation->state = layer;

    int64_t columns = round_up(layer->matrix.columns, DOT_MAX_COLUMNS);
    bool is_new;
    if (!(layer->scales = pack_floats(preparation, 1, "scales", 0, 2 * columns, &is_new)))
        return false;
    layer->weight_sums = layer->scales + columns;
    if (is_new)
        memset(layer->scales, 0, 2 * columns * sizeof(float));
    return dot_matrix_pack(&layer->matrix, preparation, "rounded", round_column, layer);
}

struct run {
    const struct call *call;
    const struct layer *layer;
    struct gemm_input floats; /* X, as the product would read it */
    uint8_t *bytes;
    struct scaling *scalings; /* for each row of the result */
};

/* ---- A scale for each row -------------------------------------------------------------------- */

static void round_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct run *run = context;
    int64_t depth = run->layer->matrix.depth, offsets[96];
    for (int64_t row = begin, count; row < end; row += count) {
        count = min_i64(end - row, COUNT_OF(offsets));
        gemm_locate_rows(&run->floats, row, count, offsets);
        run->layer->narrow->round_rows(run->floats.data, offsets, count, depth,
                                       run->bytes + row * depth, run->scalings + row);
    }
}

static bool read_rows(struct run *run, struct gemm_input *a)
{
    int64_t rows = gemm_row_count(a), depth = run->layer->matrix.depth;
    if (!(run->bytes = call_scratch(run->call, rows * depth + WORD_BYTES, 1)))
        return false;
    parallel_arithmetic(run->call->team, rows, (double)depth * ROUNDING_COST, round_rows, run);
    *a = gemm_matrix((const void *)run->bytes, rows, depth);
    return true;
}

/* ---- A scale for each image ------------------------------------------------------------------ */

/* A line is a row of pixels. The extents are those of each line, and the scalings of each image. */
struct images {
    const struct run *run;
    const struct conv_geometry *geometry;
    int64_t lines, line_floats;
    struct extent *extents;
    struct scaling *scalings;
};

static void measure_lines(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct images *images = context;
    for (int64_t line = begin; line < end; line++)
        images->extents[line] = images->run->layer->narrow->find_extent(
            images->run->floats.data + line * images->line_floats, images->line_floats);
}

static void scale_image(const struct images *images, int64_t image)
{
    struct extent all = {0};
    for (int64_t line = image * images->lines; line < (image + 1) * images->lines; line++) {
        all.above = (int32_t)max_i64(all.above, images->extents[line].above);
        all.below = (int32_t)max_i64(all.below, images->extents[line].below);
    }
    struct scaling scaling = images->scalings[image] = scaling_of(all);
    int64_t pixels = window_output_size(&images->geometry->window);
    for (int64_t i = 0; i < pixels; i++)
        images->run->scalings[image * pixels + i] = scaling;
}

/* These lines are those of the padded image, whose padding is the level of 0. */
static void round_lines(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct images *images = context;
    const struct window_axis *axes = images->geometry->window.axes;
    const int64_t *dims = images->geometry->image.dims;
    int64_t length = dims[3] * dims[4], before = axes[WIDTH].pad_before * dims[4];
    for (int64_t line = begin; line < end; line++) {
        int64_t y = line % dims[2] - axes[HEIGHT].pad_before, plane = line / dims[2];
        int64_t z = plane % dims[1] - axes[DEPTH].pad_before, image = plane / dims[1];
        uint8_t *to = images->run->bytes + line * length;
        memset(to, (int)images->scalings[image].zero, length);
        if (y < 0 || y >= axes[HEIGHT].input || z < 0 || z >= axes[DEPTH].input)
            continue;
        int64_t source = (image * axes[DEPTH].input + z) * axes[HEIGHT].input + y;
        images->run->layer->narrow->round_floats(
            images->run->floats.data + source * images->line_floats, to + before,
            images->line_floats, images->scalings[image]);
    }
}

static bool read_images(struct run *run, struct gemm_input *a)
{
    const struct call *call = run->call;
    const struct conv_geometry *geometry = call->params;
    const struct window *window = &geometry->window;
    struct images images = {run, geometry, window->axes[DEPTH].input * window->axes[HEIGHT].input,
                            window->axes[WIDTH].input * window->in_channels};
    if (!(images.extents =
              call_scratch(call, window->batch * images.lines, sizeof(struct extent))) ||
        !(images.scalings = call_scratch(call, window->batch, sizeof(struct scaling))) ||
        !(run->bytes = call_scratch(call, shape_count(&geometry->image) + WORD_BYTES, 1)))
        return false;
    double cost = (double)images.line_floats * ROUNDING_COST / 2;
    parallel_for(call->team, window->batch * images.lines, cost, measure_lines, &images);
    if (!call_goes_on(call))
        return false;
    for (int64_t image = 0; image < window->batch; image++)
        scale_image(&images, image);
    parallel_arithmetic(call->team, shape_span(&geometry->image, 0, 3), cost, round_lines, &images);
    a->data = (const void *)run->bytes;
    return true;
}

/* ---- The product ----------------------------------------------------------------------------- */

static bool run_layer(const struct call *call)
{
    const struct layer *layer = call->state;
    const struct conv_geometry *geometry = call->params;
    if (layer->matrix.is_conv && !shape_is_valid(&geometry->image))
        return error_fail(call->error, ERROR_LIMIT, "the padded input is too large");
    struct dot_product product = {&layer->matrix, dot_rows_of(&layer->matrix, call),
                                  dot_output_of(call)};
    struct dot_output *y = &product.output;
    struct run run = {call, layer, product.a};
    y->scales = layer->scales;
    y->weight_sums = layer->weight_sums;
    y->scalings = run.scalings =
        call_scratch(call, gemm_row_count(&run.floats), sizeof(struct scaling));
    if (!y->scalings || !(y->start = dot_column_list(call, NULL)) ||
        !(y->epilogue.bias = dot_column_list(call, call->in[INPUT_BIAS])) ||
        !(layer->scales_images ? read_images : read_rows)(&run, &product.a))
        return false;
    dot_product_run(&product, call->team);
    return true;
}

const struct kernel cpu_dynamic = {"int8-dynamic", accepts,   prepare,
                                   dot_plan,       run_layer, INPUT(INPUT_RESIDUAL)};
