#include "engine/ops/common/window.h"

#include "engine/ops/common/expect.h"

#include <inttypes.h>

enum auto_pad { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER };

/* On every attribute, so that a product of two cannot overflow. */
#define MAX_EXTENT INT32_MAX

/* ---- Attributes ------------------------------------------------------------------------------ */

/* If the list is absent or empty, each of `values` is `least`. */
static bool read_list(const struct call *call, const char *name, int count, int64_t least,
                      int64_t *values)
{
    const struct attr *attr = attr_find(call->node, name);
    bool given = attr && attr->count > 0;
    if (given && attr->count != count)
        return call_fail(call, "%s has %d values, but needs %d", name, attr->count, count);
    for (int i = 0; i < count; i++) {
        values[i] = given ? attr->ints[i] : least;
        if (!expect_range(call->error, name, values[i], least, MAX_EXTENT))
            return false;
    }
    return true;
}

static bool read_steps(const struct call *call, struct window *window)
{
    int rank = window->rank;
    int64_t strides[MAX_SPATIAL_RANK], dilations[MAX_SPATIAL_RANK], pads[2 * MAX_SPATIAL_RANK];
    if (!read_list(call, "strides", rank, 1, strides) ||
        !read_list(call, "dilations", rank, 1, dilations) ||
        !read_list(call, "pads", 2 * rank, 0, pads))
        return false;
    bool padded = attr_choice(call->node, "auto_pad") == PAD_EXPLICIT;
    for (int i = 0; i < rank; i++) {
        struct window_axis *axis = &window->axes[i];
        if (!expect_dim(call, "the kernel's size", axis->kernel, 1, MAX_EXTENT) ||
            !expect_dim(call, "the input's size", axis->input, 0, MAX_ELEMENTS))
            return false;
        axis->stride = strides[i];
        axis->dilation = dilations[i];
        axis->pad_before = padded ? pads[i] : 0;
        axis->pad_after = padded ? pads[rank + i] : 0;
    }
    return true;
}

/* Takes the batch, the channels and the sizes from X, whose rank may be unknown. */
static bool read_input(const struct call *call, int rank, struct window *window)
{
    *window = (struct window){.rank = rank, .channels_last = attr_int(call->node, "channels_last")};
    if (!expect_rank(call, 0, "X", rank + 2, rank + 2))
        return false;
    struct shape x = call->in[0]->shape;
    if (x.rank == RANK_UNKNOWN)
        for (int i = 0; i < MAX_RANK; i++)
            x.dims[i] = DIM_UNKNOWN;
    window->batch = x.dims[0];
    window->in_channels = x.dims[window->channels_last ? rank + 1 : 1];
    for (int i = 0; i < rank; i++)
        window->axes[i].input = x.dims[i + (window->channels_last ? 1 : 2)];
    return true;
}

/* The same, with the groups, and the kernel's sizes from W. */
static bool read_input_and_weights(const struct call *call, struct window *window)
{
    const struct shape *w = &call->in[1]->shape;
    int64_t stated[MAX_SPATIAL_RANK];
    if (!expect_rank(call, 1, "W", 3, MAX_RANK) || !read_input(call, w->rank - 2, window) ||
        !read_list(call, "kernel_shape", window->rank, 1, stated))
        return false;
    const struct attr *kernel_shape = attr_find(call->node, "kernel_shape");
    for (int i = 0; i < window->rank; i++) {
        int64_t size = kernel_shape && kernel_shape->count ? stated[i] : DIM_UNKNOWN;
        if (!dim_merge(size, w->dims[i + 2], &window->axes[i].kernel))
            return call_fail(call, "kernel_shape does not agree with W, which has shape %s",
                             shape_string(w));
    }
    window->groups = attr_int(call->node, "group");
    if (!expect_range(call->error, "group", window->groups, 1, MAX_EXTENT))
        return false;
    if (dim_is_constant(w->dims[0]) && w->dims[0] % window->groups != 0)
        return call_fail(call, "W has shape %s, which does not divide into %" PRId64 " groups",
                         shape_string(w), window->groups);
    return true;
}

static bool expect_channels(const struct call *call, struct window *window, int64_t channels)
{
    int64_t given = window->in_channels;
    /* A product that overflowed is unknown, which only the load may let pass. */
    bool overflowed = channels == DIM_UNKNOWN && shape_is_constant(&call->in[1]->shape);
    if (!overflowed && dim_merge(given, channels, &window->in_channels))
        return true;
    return call_fail(call, "X has %" PRId64 " channels, but W of shape %s takes %" PRId64,
                     max_i64(given, 0), shape_string(&call->in[1]->shape), max_i64(channels, 0));
}

/* ---- Sizes ----------------------------------------------------------------------------------- */

static int64_t reach_of(const struct window_axis *axis)
{
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* The odd one goes after for SAME_UPPER, and before otherwise. */
static void split_padding(struct window_axis *axis, int64_t total, enum auto_pad mode)
{
    int64_t smaller = total / 2;
    axis->pad_before = mode == PAD_SAME_UPPER ? smaller : total - smaller;
    axis->pad_after = total - axis->pad_before;
}

static void slide_same(struct window_axis *axis, enum auto_pad mode)
{
    bool known = dim_is_constant(axis->input);
    axis->output = known ? div_up(axis->input, axis->stride) : dim_div(axis->input, axis->stride);
    axis->pad_before = axis->pad_after = DIM_UNKNOWN;
    if (known && dim_is_constant(axis->kernel)) {
        int64_t covered = (axis->output - 1) * axis->stride + reach_of(axis);
        split_padding(axis, max_i64(covered - axis->input, 0), mode);
    }
}

static bool slide_padded(const struct call *call, struct window_axis *axis, int index, bool pools)
{
    axis->output = DIM_UNKNOWN;
    if (!dim_is_constant(axis->kernel))
        return true;
    bool ceil_mode = attr_int(call->node, "ceil_mode");
    int64_t gain = axis->pad_before + axis->pad_after - reach_of(axis);
    if (ceil_mode)
        gain += axis->stride - 1;
    /* As in ONNX Runtime, a pooling's only window may hang over the end by less than a stride. */
    int64_t overhang = pools && !ceil_mode ? axis->stride - 1 : 0;

    if (!dim_is_constant(axis->input)) {
        if (gain < 0 && gain >= -axis->stride)
            axis->output = dim_div(axis->input, axis->stride);
    } else if (axis->input + gain >= 0) {
        axis->output = (axis->input + gain) / axis->stride + 1;
        /* Rounding up never adds a window that starts beyond the input. */
        if (ceil_mode && (axis->output - 1) * axis->stride >= axis->input + axis->pad_before)
            axis->output--;
    } else if (axis->input == 0) {
        axis->output = 0;
    } else if (axis->input + gain + overhang >= 0) {
        axis->output = 1;
        if (attr_int(call->node, "counts_overhang"))
            axis->pad_after -= axis->input + gain;
    } else {
        return call_fail(
            call, "spatial axis %d has size %" PRId64 ", but the window needs at least %" PRId64,
            index, axis->input, -gain - overhang);
    }
    return true;
}

static bool slide(const struct call *call, struct window *window, bool pools)
{
    if (!read_steps(call, window))
        return false;
    enum auto_pad mode = attr_choice(call->node, "auto_pad");
    for (int i = 0; i < window->rank; i++) {
        if (mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER)
            slide_same(&window->axes[i], mode);
        else if (!slide_padded(call, &window->axes[i], i, pools))
            return false;
    }
    return true;
}

bool window_slide(const struct call *call, struct window *window)
{
    return slide(call, window, false);
}

bool window_of_conv(const struct call *call, struct window *window)
{
    if (!read_input_and_weights(call, window))
        return false;
    const int64_t *w = call->in[1]->shape.dims;
    window->out_channels = w[0];
    return expect_channels(call, window, dim_mul(w[1], window->groups)) &&
           window_slide(call, window);
}

static bool read_input_and_kernel(const struct call *call, struct window *window)
{
    const struct attr *kernel = attr_find(call->node, "kernel_shape");
    if (!expect_range(call->error, "the length of kernel_shape", kernel->count, 1,
                      MAX_SPATIAL_RANK) ||
        !read_input(call, kernel->count, window))
        return false;
    window->out_channels = window->groups = window->in_channels;
    for (int i = 0; i < window->rank; i++) {
        window->axes[i].kernel = kernel->ints[i];
        if (!expect_range(call->error, "kernel_shape", kernel->ints[i], 1, MAX_EXTENT))
            return false;
    }
    return true;
}

bool window_of_pool(const struct call *call, struct window *window)
{
    return read_input_and_kernel(call, window) && slide(call, window, true);
}

/* `wanted` is the output's size, or DIM_UNKNOWN if that follows from the pads. */
static bool spread_axis(const struct call *call, struct window_axis *axis, int64_t extra,
                        int64_t wanted)
{
    enum auto_pad mode = attr_choice(call->node, "auto_pad");
    int64_t scaled = dim_mul(axis->input, axis->stride);
    if (dim_is_constant(axis->input) && (!dim_is_constant(scaled) || scaled > MAX_ELEMENTS))
        return error_fail(call->error, ERROR_LIMIT, "the output would be too large");
    int64_t gain =
        dim_is_constant(axis->kernel) ? reach_of(axis) + extra - axis->stride : DIM_UNKNOWN;
    int64_t full = dim_add(scaled, gain);

    if (wanted == DIM_UNKNOWN && (mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER)) {
        wanted = scaled;
    } else if (wanted == DIM_UNKNOWN) {
        axis->output = dim_add(scaled, dim_sub(gain, axis->pad_before + axis->pad_after));
        if (axis->input == 0 && dim_is_constant(axis->output))
            axis->output = max_i64(axis->output, 0);
        return expect_dim(call, "the output's size", axis->output, 0, MAX_ELEMENTS);
    }
    axis->output = wanted;
    axis->pad_before = axis->pad_after = DIM_UNKNOWN;
    if (dim_is_constant(full) && dim_is_constant(wanted)) {
        split_padding(axis, max_i64(full - wanted, 0), mode);
        axis->pad_after = full - wanted - axis->pad_before;
    }
    return true;
}

static bool spread(const struct call *call, struct window *window)
{
    int64_t extra[MAX_SPATIAL_RANK] = {0};
    if (!read_steps(call, window) || !read_list(call, "output_padding", window->rank, 0, extra))
        return false;

    /* Some exporters put the batch and the channels in front. */
    const struct attr *shape = attr_find(call->node, "output_shape");
    int given = shape ? shape->count : 0;
    if (given != 0 && given != window->rank && given != window->rank + 2)
        return call_fail(call, "output_shape has %d values, but needs %d", given, window->rank);
    for (int i = 0; i < window->rank; i++) {
        int64_t wanted = given ? shape->ints[given - window->rank + i] : DIM_UNKNOWN;
        if ((given && !expect_range(call->error, "output_shape", wanted, 0, MAX_EXTENT)) ||
            !spread_axis(call, &window->axes[i], extra[i], wanted))
            return false;
    }
    return true;
}

bool window_of_conv_transpose(const struct call *call, struct window *window)
{
    if (!read_input_and_weights(call, window))
        return false;
    const int64_t *w = call->in[1]->shape.dims;
    window->out_channels = dim_mul(w[1], window->groups);
    return expect_channels(call, window, w[0]) && spread(call, window);
}

bool window_of_unpool(const struct call *call, struct window *window)
{
    return read_input_and_kernel(call, window) && spread(call, window);
}

/* ---- Walking --------------------------------------------------------------------------------- */

struct shape window_output_shape(const struct window *window)
{
    struct shape shape = {window->rank + 2, {window->batch}};
    shape.dims[window->channels_last ? window->rank + 1 : 1] = window->out_channels;
    for (int i = 0; i < window->rank; i++)
        shape.dims[i + (window->channels_last ? 1 : 2)] = window->axes[i].output;
    return shape;
}

int64_t window_input_size(const struct window *window)
{
    int64_t size = 1;
    for (int i = 0; i < window->rank; i++)
        size *= window->axes[i].input;
    return size;
}

int64_t window_output_size(const struct window *window)
{
    struct window reversed = window_reversed(window);
    return window_input_size(&reversed);
}

int64_t window_kernel_size(const struct window *window)
{
    int64_t size = 1;
    for (int i = 0; i < window->rank; i++)
        size *= window->axes[i].kernel;
    return size;
}

struct window window_reversed(const struct window *window)
{
    struct window reversed = *window;
    reversed.in_channels = window->out_channels;
    reversed.out_channels = window->in_channels;
    for (int i = 0; i < window->rank; i++) {
        reversed.axes[i].input = window->axes[i].output;
        reversed.axes[i].output = window->axes[i].input;
    }
    return reversed;
}

struct window_tap *window_taps_scratch(const struct call *call, const struct window *window)
{
    int64_t most = 1;
    for (int i = 0; i < window->rank; i++)
        most *= clamp_i64(window->axes[i].input, 1, window->axes[i].kernel);
    return call_scratch(call, most, sizeof(struct window_tap));
}

int64_t window_taps(const struct window *window, int64_t pixel, struct window_tap *taps)
{
    int64_t count = 1, input_step = 1;
    uint64_t kernel_step = 1; /* a pooling's kernel may be too large to number */
    taps[0] = (struct window_tap){0};
    for (int i = window->rank - 1; i >= 0; i--) {
        const struct window_axis *axis = &window->axes[i];
        int64_t start = pixel % axis->output * axis->stride - axis->pad_before;
        int64_t first = div_up(max_i64(-start, 0), axis->dilation);
        int64_t end =
            min_i64(div_up(max_i64(axis->input - start, 0), axis->dilation), axis->kernel);
        if (first >= end)
            return 0;

        /* The taps so far, once for each of this axis; backwards, as they are the first copy. */
        for (int64_t k = end - 1; k >= first; k--)
            for (int64_t t = 0; t < count; t++)
                taps[(k - first) * count + t] =
                    (struct window_tap){taps[t].pixel + (start + k * axis->dilation) * input_step,
                                        (int64_t)(taps[t].kernel + k * kernel_step)};
        count *= end - first;
        pixel /= axis->output;
        input_step *= axis->input;
        kernel_step *= axis->kernel;
    }
    return count;
}
