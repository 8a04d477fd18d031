/* Conv and its relatives on floats: ConvTranspose, DeformConv and Col2Im. */
#include "engine/ops/network/conv.h"

#include "engine/graph/op.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* One image at a time. A patch is what one filter sees at one pixel, laid out as the filter is. */
struct convolution {
    struct window window;
    int64_t in_size, out_size, kernel_size;
    int64_t group_channels, group_filters, patch_size;
    double *weights, *bias, *image, *patch, *sums;
    struct window_tap *taps;
};

/* `window` is set, and slides over the image. */
static bool convolution_begin(const struct call *call, struct convolution *conv)
{
    const struct window *window = &conv->window;
    conv->in_size = window_input_size(window);
    conv->out_size = window_output_size(window);
    conv->kernel_size = window_kernel_size(window);
    conv->group_channels = window->in_channels / window->groups;
    conv->group_filters = window->out_channels / window->groups;
    conv->patch_size = conv->group_channels * conv->kernel_size;
    return (conv->weights = doubles_of(call, 1)) &&
           (conv->image = doubles_scratch(call, window->in_channels * conv->in_size)) &&
           (conv->patch = doubles_scratch(call, conv->patch_size)) &&
           (conv->sums = doubles_scratch(call, window->out_channels)) &&
           (conv->taps = window_taps_scratch(call, window));
}

static void read_image(const struct call *call, const struct convolution *conv, int64_t n)
{
    int64_t size = conv->window.in_channels * conv->in_size;
    doubles_read(call->in[0], n * size, 1, size, conv->image);
}

static void apply_filters(const struct convolution *conv, int64_t group)
{
    for (int64_t m = group * conv->group_filters; m < (group + 1) * conv->group_filters; m++)
        conv->sums[m] =
            conv->bias[m] +
            doubles_dot(conv->patch, conv->weights + m * conv->patch_size, conv->patch_size);
}

double conv_flops(const struct call *call)
{
    const struct shape *w = &call->in[1]->shape;
    return 2.0 * (double)tensor_count(call->out[0]) * (double)shape_span(w, 1, w->rank);
}

/* ---- Conv ------------------------------------------------------------------------------------ */

static bool infer_conv(const struct call *call)
{
    struct window window;
    if (call->in[1]->shape.rank == RANK_UNKNOWN)
        return true;
    if (!window_of_conv(call, &window))
        return false;
    call->out[0]->shape = window_output_shape(&window);
    return expect_shape(call, 2, "B", SHAPE(window.out_channels)) &&
           expect_shape(call, 3, "the residual", &call->out[0]->shape);
}

static void convolve_pixel(const struct convolution *conv, int64_t pixel)
{
    const struct window *window = &conv->window;
    struct window_steps steps = window_steps(window, window->in_channels, conv->in_size);
    int64_t count = window_taps(window, pixel, conv->taps);
    if (count < conv->kernel_size)
        memset(conv->patch, 0, conv->patch_size * sizeof(double));
    for (int64_t group = 0; group < window->groups; group++) {
        for (int64_t c = 0; c < conv->group_channels; c++) {
            const double *plane = conv->image + (group * conv->group_channels + c) * steps.channel;
            double *patch = conv->patch + c * conv->kernel_size;
            for (const struct window_tap *tap = conv->taps; tap < conv->taps + count; tap++)
                patch[tap->kernel] = plane[tap->pixel * steps.pixel];
        }
        apply_filters(conv, group);
    }
}

static bool run_conv(const struct call *call)
{
    struct convolution conv;
    if (!window_of_conv(call, &conv.window) || !convolution_begin(call, &conv))
        return false;
    int64_t filters = conv.window.out_channels;
    if (!(conv.bias = doubles_or(call, 2, filters, 0)))
        return false;

    struct window_steps steps = window_steps(&conv.window, filters, conv.out_size);
    for (int64_t n = 0; n < conv.window.batch; n++) {
        read_image(call, &conv, n);
        for (int64_t pixel = 0; pixel < conv.out_size; pixel++) {
            if (!call_goes_on(call))
                return false;
            convolve_pixel(&conv, pixel);
            doubles_finish(call, n * filters * conv.out_size + pixel * steps.pixel, steps.channel,
                           filters, conv.sums);
        }
    }
    return true;
}

static int batch_axis_conv(const struct node *node, int input, int axis, int output)
{
    return batch_in_first_input(node, input == 3 ? 0 : input, axis, output);
}

/* ---- ConvTranspose --------------------------------------------------------------------------- */

static bool infer_conv_transpose(const struct call *call)
{
    struct window window;
    if (call->in[1]->shape.rank == RANK_UNKNOWN)
        return true;
    if (!window_of_conv_transpose(call, &window))
        return false;
    call->out[0]->shape = window_output_shape(&window);
    return expect_shape(call, 2, "B", SHAPE(window.out_channels));
}

/* Conv backwards: `sums` holds one pixel of X, and `image` gathers the output. */
static void scatter_pixel(const struct convolution *conv, int64_t pixel)
{
    int64_t count = window_taps(&conv->window, pixel, conv->taps);
    int64_t depth = conv->group_filters;
    for (int64_t m = 0; m < conv->window.in_channels; m++) {
        const double *x = conv->sums + m / conv->group_channels * depth;
        const double *weights = conv->weights + m * conv->kernel_size * depth;
        double *plane = conv->image + m * conv->in_size;
        for (const struct window_tap *tap = conv->taps; tap < conv->taps + count; tap++)
            plane[tap->pixel] += doubles_dot(x, weights + tap->kernel * depth, depth);
    }
}

static bool run_conv_transpose(const struct call *call)
{
    struct window window;
    if (!window_of_conv_transpose(call, &window))
        return false;
    struct convolution conv = {window_reversed(&window)};
    if (!convolution_begin(call, &conv) ||
        !(conv.bias = doubles_or(call, 2, window.out_channels, 0)))
        return false;

    /* The axis that is summed over, W's first, goes last. */
    int64_t depth = conv.group_filters;
    for (int64_t i = 0; i < window.groups * conv.patch_size; i++)
        doubles_read(call->in[1],
                     i / conv.patch_size * depth * conv.patch_size + i % conv.patch_size,
                     conv.patch_size, depth, conv.weights + i * depth);

    int64_t x_size = conv.out_size, y_size = conv.in_size, y_count = window.out_channels * y_size;
    for (int64_t n = 0; n < window.batch; n++) {
        for (int64_t i = 0; i < y_count; i++)
            conv.image[i] = conv.bias[i / y_size];
        for (int64_t pixel = 0; pixel < x_size; pixel++) {
            if (!call_goes_on(call))
                return false;
            doubles_read(call->in[0], n * window.in_channels * x_size + pixel, x_size,
                         window.in_channels, conv.sums);
            scatter_pixel(&conv, pixel);
        }
        doubles_write(call->out[0], n * y_count, 1, y_count, conv.image);
    }
    return true;
}

static double flops_conv_transpose(const struct call *call)
{
    const struct shape *w = &call->in[1]->shape;
    return 2.0 * (double)tensor_count(call->in[0]) * (double)shape_span(w, 1, w->rank);
}

/* ---- DeformConv ------------------------------------------------------------------------------ */

enum { DEFORM_OFFSET = 2, DEFORM_BIAS, DEFORM_MASK };

static bool infer_deform_conv(const struct call *call)
{
    struct window window;
    int64_t groups = attr_int(call->node, "offset_group");
    if (!window_of_conv(call, &window) ||
        !expect_range(call->error, "offset_group", groups, 1, INT32_MAX))
        return false;
    if (dim_is_constant(window.in_channels) && window.in_channels % groups != 0)
        return call_fail(call, "%" PRId64 " channels do not divide into %" PRId64 " offset groups",
                         window.in_channels, groups);

    const struct shape *w = &call->in[1]->shape;
    struct shape mask = call->out[0]->shape = window_output_shape(&window), offset = mask;
    mask.dims[1] = dim_mul(groups, dim_product(w, 2, w->rank));
    offset.dims[1] = dim_mul(mask.dims[1], window.rank);
    if (shape_is_constant(w) && !dim_is_constant(offset.dims[1]))
        return error_fail(call->error, ERROR_LIMIT, "it would need too many offsets");
    return expect_shape(call, DEFORM_OFFSET, "offset", &offset) &&
           expect_shape(call, DEFORM_BIAS, "B", SHAPE(window.out_channels)) &&
           expect_shape(call, DEFORM_MASK, "mask", &mask);
}

/* Linear interpolation along axes `axis` on, with zeros all around the plane. */
static double sample(const struct window *window, const double *plane, const double *place,
                     int axis, int64_t at)
{
    if (axis == window->rank)
        return plane[at];
    int64_t size = window->axes[axis].input;
    if (!(place[axis] > -1 && place[axis] < (double)size))
        return 0;
    int64_t low = (int64_t)floor(place[axis]);
    double fraction = place[axis] - (double)low, sum = 0;
    if (low >= 0)
        sum += (1 - fraction) * sample(window, plane, place, axis + 1, at * size + low);
    if (low + 1 < size)
        sum += fraction * sample(window, plane, place, axis + 1, at * size + low + 1);
    return sum;
}

/* Turns the offsets of one pixel's taps into places in the input. */
static void displace(const struct convolution *conv, int64_t pixel, int64_t count, double *places)
{
    const struct window *window = &conv->window;
    for (int64_t t = 0; t < count; t++) {
        int64_t tap = t % conv->kernel_size, output = pixel;
        for (int i = window->rank - 1; i >= 0; i--) {
            const struct window_axis *axis = &window->axes[i];
            places[t * window->rank + i] +=
                (double)(output % axis->output * axis->stride +
                         tap % axis->kernel * axis->dilation - axis->pad_before);
            output /= axis->output;
            tap /= axis->kernel;
        }
    }
}

static void deform_pixel(const struct convolution *conv, int64_t offset_groups,
                         const double *places, const double *mask)
{
    const struct window *window = &conv->window;
    for (int64_t group = 0; group < window->groups; group++) {
        double *patch = conv->patch;
        for (int64_t c = group * conv->group_channels; c < (group + 1) * conv->group_channels;
             c++) {
            int64_t first = c / (window->in_channels / offset_groups) * conv->kernel_size;
            for (int64_t t = first; t < first + conv->kernel_size; t++)
                *patch++ = mask[t] * sample(window, conv->image + c * conv->in_size,
                                            places + t * window->rank, 0, 0);
        }
        apply_filters(conv, group);
    }
}

static bool run_deform_conv(const struct call *call)
{
    struct convolution conv;
    if (!window_of_conv(call, &conv.window) || !convolution_begin(call, &conv))
        return false;
    int64_t groups = attr_int(call->node, "offset_group"), taps = groups * conv.kernel_size;
    int64_t filters = conv.window.out_channels, size = conv.out_size;
    int64_t offsets = taps * conv.window.rank;
    double *places = doubles_scratch(call, offsets), *mask = doubles_or(call, DEFORM_MASK, taps, 1);
    if (!places || !mask || !(conv.bias = doubles_or(call, DEFORM_BIAS, filters, 0)))
        return false;

    for (int64_t n = 0; n < conv.window.batch; n++) {
        read_image(call, &conv, n);
        for (int64_t pixel = 0; pixel < size; pixel++) {
            if (!call_goes_on(call))
                return false;
            doubles_read(call->in[DEFORM_OFFSET], n * offsets * size + pixel, size, offsets,
                         places);
            if (call->in[DEFORM_MASK])
                doubles_read(call->in[DEFORM_MASK], n * taps * size + pixel, size, taps, mask);
            displace(&conv, pixel, taps, places);
            deform_pixel(&conv, groups, places, mask);
            doubles_write(call->out[0], n * filters * size + pixel, size, filters, conv.sums);
        }
    }
    return true;
}

static int batch_axis_deform_conv(const struct node *node, int input, int axis, int output)
{
    bool has_rows = input == DEFORM_OFFSET || input == DEFORM_MASK;
    return batch_in_first_input(node, has_rows ? 0 : input, axis, output);
}

/* ---- Col2Im ---------------------------------------------------------------------------------- */

/* The window that would cut the output into the input's columns. Its rank may be unknown. */
static bool window_of_col2im(const struct call *call, struct window *window)
{
    int64_t rank = call_length(call, 1);
    *window = (struct window){RANK_UNKNOWN};
    if (!expect_rank(call, 0, "the input", 3, 3) ||
        !expect_dim(call, "the length of image_shape", rank, 1, MAX_SPATIAL_RANK) ||
        !expect_shape(call, 2, "block_shape", SHAPE(rank)))
        return false;
    if (!dim_is_constant(rank) || !dim_is_constant(call_length(call, 2)))
        return true;
    window->rank = (int)rank;
    for (int i = 0; i < rank; i++) {
        window->axes[i].input = call_dim(call, 1, i);
        window->axes[i].kernel = call_dim(call, 2, i);
    }
    return window_slide(call, window);
}

static bool infer_col2im(const struct call *call)
{
    struct window window;
    if (!window_of_col2im(call, &window))
        return false;
    if (window.rank == RANK_UNKNOWN)
        return true;
    const int64_t *x = call->in[0]->shape.dims;
    struct shape block = {window.rank}, places = {window.rank};
    for (int i = 0; i < window.rank; i++) {
        block.dims[i] = window.axes[i].kernel;
        places.dims[i] = window.axes[i].output;
    }
    if ((shape_is_constant(&block) && !shape_is_valid(&block)) ||
        (shape_is_constant(&places) && !shape_is_valid(&places)))
        return error_fail(call->error, ERROR_LIMIT, "the image or the block is too large");

    int64_t taps = dim_product(&block, 0, block.rank);
    if (dim_is_constant(x[1]) && dim_is_constant(taps) && x[1] % taps != 0)
        return call_fail(call, "the input's %" PRId64 " rows do not divide into blocks of %" PRId64,
                         x[1], taps);
    window = window_reversed(&window);
    window.batch = x[0];
    window.out_channels = dim_div(x[1], taps);
    call->out[0]->shape = window_output_shape(&window);
    return expect_shape(call, 0, "the input",
                        SHAPE(x[0], x[1], dim_product(&places, 0, places.rank)));
}

static bool run_col2im(const struct call *call)
{
    struct window window;
    if (!window_of_col2im(call, &window))
        return false;
    int64_t size = window_input_size(&window), columns = window_output_size(&window);
    int64_t plane_count = window_kernel_size(&window) * columns;
    double *image = doubles_scratch(call, size), *blocks = doubles_scratch(call, plane_count);
    struct window_tap *taps = window_taps_scratch(call, &window);
    if (!image || !blocks || !taps)
        return false;
    for (int64_t plane = 0; plane < shape_span(&call->out[0]->shape, 0, 2); plane++) {
        memset(image, 0, size * sizeof(double));
        doubles_read(call->in[0], plane * plane_count, 1, plane_count, blocks);
        for (int64_t column = 0; column < columns; column++)
            for (int64_t t = window_taps(&window, column, taps) - 1; t >= 0; t--)
                image[taps[t].pixel] += blocks[taps[t].kernel * columns + column];
        doubles_write(call->out[0], plane * size, 1, size, image);
    }
    return true;
}

const struct op conv_ops[] = {
    {"Conv", "T T T? ~T? -> T", .types = {DTYPES_FLOAT},
     .attributes = CONV_ATTRIBUTES "~channels_last:i=0 ~paired:i", .flags = OP_ANY_RANK,
     .infer = infer_conv, .run = run_conv, .batch_axis = batch_axis_conv, .flops = conv_flops},
    {"ConvTranspose", "T T T? -> T", .types = {DTYPES_FLOAT},
     .attributes = CONV_ATTRIBUTES "output_padding:I output_shape:I", .flags = OP_ANY_RANK,
     .infer = infer_conv_transpose, .run = run_conv_transpose, .batch_axis = batch_in_first_input,
     .flops = flops_conv_transpose},
    {"DeformConv", "T T T T? T? -> T", .types = {DTYPES_FLOAT},
     .attributes = CONV_ATTRIBUTES "offset_group:i=1", .infer = infer_deform_conv,
     .run = run_deform_conv, .batch_axis = batch_axis_deform_conv, .flops = conv_flops},
    {"Col2Im", "T l l -> T", .types = {DTYPES_NUMBER}, .attributes = "dilations:I pads:I strides:I",
     .shape_inputs = INPUT(1) | INPUT(2), .infer = infer_col2im, .run = run_col2im,
     .batch_axis = batch_in_first_input},
    {0},
};
