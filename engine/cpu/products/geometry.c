/* The geometry and padding of a convolution, for every type of kernel. */
#include "engine/cpu/products/geometry.h"

#include "engine/cpu/parallel.h"

#include <string.h>

/* Padding is real memory here, so a window that reaches much further is left to the reference. */
enum { MAX_REACH = 256 };

struct window window_in_3d(const struct window *window)
{
    struct window result = *window;
    int missing = WINDOW_AXES - window->rank;
    result.rank = WINDOW_AXES;
    for (int i = 0; i < WINDOW_AXES; i++)
        result.axes[i] =
            i < missing ? (struct window_axis){1, 1, 1, 1, 1} : window->axes[i - missing];
    return result;
}

static bool reaches_far(const struct node *node, const char *name)
{
    const struct attr *attr = attr_find(node, name);
    for (int i = 0; attr && i < attr->count; i++)
        if (attr->ints[i] > MAX_REACH)
            return true;
    return false;
}

const struct shape *conv_window_shape(const struct node *node)
{
    if (!attr_int(node, "channels_last") || reaches_far(node, "pads") ||
        reaches_far(node, "dilations"))
        return NULL;
    const struct shape *shape = &node->inputs[1]->tensor.shape;
    bool fits = shape->rank >= 3 && shape->rank <= 2 + WINDOW_AXES && shape_is_constant(shape);
    return fits && shape_count(shape) > 0 ? shape : NULL;
}

const struct shape *conv_weight_shape(const struct node *node)
{
    return node_is_f32(node, "Conv") ? conv_window_shape(node) : NULL;
}

static void list_taps(struct conv_geometry *geometry, const int64_t *strides, struct arena *arena)
{
    const struct window_axis *axes = geometry->window.axes;
    /* Neighbouring pixels make one long tap, which matters where the channels are few. */
    bool is_dense = geometry->window.groups == 1 && axes[WIDTH].dilation == 1;
    int64_t across = is_dense ? 1 : axes[WIDTH].kernel;
    geometry->input.taps = axes[DEPTH].kernel * axes[HEIGHT].kernel * across;
    int64_t *offsets = arena_new(arena, int64_t, geometry->input.taps);
    geometry->input.tap_offsets = offsets;
    for (int64_t z = 0; z < axes[DEPTH].kernel; z++)
        for (int64_t y = 0; y < axes[HEIGHT].kernel; y++)
            for (int64_t x = 0; x < across; x++)
                *offsets++ = z * axes[DEPTH].dilation * strides[DEPTH] +
                             y * axes[HEIGHT].dilation * strides[HEIGHT] +
                             x * axes[WIDTH].dilation * strides[WIDTH];
}

void conv_plan(const struct call *call, struct kernel_plan *plan)
{
    struct conv_geometry *geometry = arena_new(plan->arena, struct conv_geometry, 1);
    plan->params = geometry;
    struct window window;
    window_of_conv(call, &window);
    geometry->window = window = window_in_3d(&window);
    geometry->strides = (struct row_strides){window.in_channels, window.out_channels};
    geometry->image = (struct shape){5, {[0] = window.batch, [4] = window.in_channels}};
    for (int i = 0; i < WINDOW_AXES; i++) {
        const struct window_axis *axis = &window.axes[i];
        int64_t reach = (axis->output - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
        geometry->image.dims[1 + i] = max_i64(reach, axis->pad_before + axis->input);
        geometry->is_padded |= geometry->image.dims[1 + i] > axis->input;
    }
    if (!shape_is_valid(&geometry->image))
        return;

    int64_t strides[MAX_RANK];
    shape_strides(&geometry->image, strides);
    geometry->input = (struct gemm_input){NULL, 1 + WINDOW_AXES, {window.batch}, {strides[0]}};
    for (int i = 0; i < WINDOW_AXES; i++) {
        geometry->input.counts[1 + i] = window.axes[i].output;
        geometry->input.strides[1 + i] =
            window.axes[i].output > 1 ? window.axes[i].stride * strides[1 + i] : 0;
    }
    list_taps(geometry, strides + 1, plan->arena);
}

struct padding {
    const struct conv_geometry *geometry;
    const struct staging *staging;
    const struct tensor *from;
    char *to;
};

static void pad_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct padding *padding = context;
    const struct staging *staging = padding->staging;
    const struct window_axis *axes = padding->geometry->window.axes;
    const int64_t *dims = padding->geometry->image.dims;
    int64_t stride = padding->geometry->strides.input, pixel_bytes = dims[4] * staging->item_bytes;
    int64_t pieces = stride == dims[4] ? 1 : axes[WIDTH].input;
    int64_t count = stride == dims[4] ? axes[WIDTH].input * dims[4] : dims[4];
    int64_t length = dims[3] * pixel_bytes, before = axes[WIDTH].pad_before * pixel_bytes,
            inside = axes[WIDTH].input * pixel_bytes;
    for (int64_t row = begin; row < end; row++) {
        int64_t y = row % dims[2] - axes[HEIGHT].pad_before, plane = row / dims[2];
        int64_t z = plane % dims[1] - axes[DEPTH].pad_before, image = plane / dims[1];
        char *to = padding->to + row * length;
        if (y < 0 || y >= axes[HEIGHT].input || z < 0 || z >= axes[DEPTH].input || inside == 0) {
            memset(to, staging->fill, length);
            continue;
        }
        int64_t source = (image * axes[DEPTH].input + z) * axes[HEIGHT].input + y;
        memset(to, staging->fill, before);
        for (int64_t piece = 0; piece < pieces; piece++)
            staging_copy(staging, padding->from, (source * axes[WIDTH].input + piece) * stride,
                         count, to + before + piece * pixel_bytes);
        memset(to + before + inside, staging->fill, length - before - inside);
    }
}

const void *conv_padded_image(const struct call *call, const struct staging *staging)
{
    const struct conv_geometry *geometry = call->params;
    const struct shape *image = &geometry->image;
    if (!shape_is_valid(image)) {
        error_set(call->error, ERROR_LIMIT, "the padded input is too large");
        return NULL;
    }
    struct padding padding = {geometry, staging, call->in[0],
                              staging_scratch(staging, call, shape_count(image))};
    if (padding.to)
        parallel_for(call->team, shape_span(image, 0, 3), shape_span(image, 3, 5), pad_rows,
                     &padding);
    return padding.to;
}
