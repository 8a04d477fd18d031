/* Pooling and depthwise Conv in one or two dimensions, and Resize. */
#include "engine/cuda/nodes/nodes.h"
#include "engine/ops/common/window.h"
#include "engine/ops/network/resize_geometry.h"

#include <stdlib.h>
#include <string.h>

static struct slide_axis slide_axis_of(const struct window *window, int from_end)
{
    if (from_end > window->rank)
        return (struct slide_axis){1, 1, 1, 1, 1};
    const struct window_axis *axis = &window->axes[window->rank - from_end];
    return (struct slide_axis){axis->input,    axis->output,     axis->kernel,   axis->stride,
                               axis->dilation, axis->pad_before, axis->pad_after};
}

/* With the channels first, each is an image of its own. */
static struct slide slide_of(const struct call *call, const struct window *window)
{
    return (struct slide){
        .dtype = call->in[0]->dtype,
        .batch = window->batch * (window->channels_last ? 1 : window->in_channels),
        .channels = window->channels_last ? window->in_channels : 1,
        .height = slide_axis_of(window, 2),
        .width = slide_axis_of(window, 1),
        .x = call->in[0]->data,
        .y = call->out[0]->data,
    };
}

/* ---- Pooling --------------------------------------------------------------------------------- */

static bool accepts_pool(const struct node *node)
{
    return (node_is(node, "AveragePool") || (node_is(node, "MaxPool") && !node->outputs[1])) &&
           works_on(node, LAUNCH_FLOATS) && attr_find(node, "kernel_shape")->count <= 2;
}

static bool run_pool(const struct call *call)
{
    struct window window;
    if (!window_of_pool(call, &window))
        return false;
    struct slide slide = slide_of(call, &window);
    slide.kind = node_is(call->node, "MaxPool")              ? SLIDE_MAX
                 : attr_int(call->node, "count_include_pad") ? SLIDE_AVERAGE_WITH_PADS
                                                             : SLIDE_AVERAGE;
    return cuda_launched(call, launch_slide(cuda_stream(call), &slide));
}

const struct kernel cuda_pool = {"pool", accepts_pool, .run = run_pool};

/* ---- Depthwise convolution ------------------------------------------------------------------- */

static bool accepts_depthwise(const struct node *node)
{
    if (!node_is(node, "Conv") || !works_on(node, LAUNCH_FLOATS) ||
        !attr_int(node, "channels_last") || !value_is_constant(node->inputs[INPUT_W]))
        return false;
    const struct shape *w = &node->inputs[INPUT_W]->tensor.shape;
    return (w->rank == 3 || w->rank == 4) && shape_count(w) > 0 && w->dims[1] == 1 &&
           w->dims[0] == attr_int(node, "group");
}

static bool prepare_depthwise(struct preparation *preparation)
{
    const struct tensor *w = &preparation->node->inputs[INPUT_W]->tensor;
    int64_t channels = w->shape.dims[0], taps = tensor_count(w) / channels;
    size_t item_bytes = dtype_size(w->dtype);
    const char *layout = arena_printf(preparation->arena, "depthwise %s", shape_string(&w->shape));
    char *packed = malloc(tensor_bytes(w));
    if (!packed)
        return error_no_memory(preparation->error);
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t channel = 0; channel < channels; channel++)
            memcpy(packed + (tap * channels + channel) * item_bytes,
                   (const char *)w->data + (channel * taps + tap) * item_bytes, item_bytes);
    preparation->state = preparation_upload(preparation, INPUT_W, layout, packed, tensor_bytes(w));
    preparation->packed_inputs = INPUT(INPUT_W);
    free(packed);
    return preparation->state;
}

static bool run_depthwise(const struct call *call)
{
    struct window window;
    if (!window_of_conv(call, &window))
        return false;
    struct slide slide = slide_of(call, &window);
    slide.kind = SLIDE_DEPTHWISE;
    slide.weights = call->state;
    slide.bias = data_or_null(call->in[INPUT_BIAS]);
    slide.residual = data_or_null(call->in[INPUT_RESIDUAL]);
    slide.activation = call->node->activation;
    return cuda_launched(call, launch_slide(cuda_stream(call), &slide));
}

const struct kernel cuda_depthwise = {"depthwise", accepts_depthwise, prepare_depthwise,
                                      .run = run_depthwise, INPUT(INPUT_RESIDUAL)};

/* ---- Resize ---------------------------------------------------------------------------------- */

/* A launch for each axis that changes. Between two, the tensor is FP32 in the scratch. */
struct passes {
    int count;
    struct resampling list[MAX_RANK];
    size_t offsets_bytes[MAX_RANK];
};

static bool accepts_resize(const struct node *node)
{
    return node_is(node, "Resize") && works_on(node, LAUNCH_FLOATS) &&
           strcmp(attr_string(node, "coordinate_transformation_mode"), "tf_crop_and_resize") != 0;
}

static struct resampling pass_along(const struct resize *resize, int axis)
{
    const struct resize_axis *along = &resize->axes[axis];
    const enum resample_filter roundings[] = {
        RESAMPLE_ROUND_DOWN, RESAMPLE_ROUND_UP, RESAMPLE_FLOOR, RESAMPLE_CEIL,
        resize_shrinks(along) ? RESAMPLE_CEIL : RESAMPLE_FLOOR};
    struct resize_line line = resize_line_of(resize, axis);
    return (struct resampling){
        .axis = axis,
        .step = line.step,
        .start = line.start,
        .denominator = line.divisor,
        .filter = resize->mode == RESIZE_NEAREST  ? roundings[resize->rounding]
                  : resize->mode == RESIZE_LINEAR ? RESAMPLE_LINEAR
                                                  : RESAMPLE_CUBIC,
        .stretch = (float)resize_stretch(resize, along),
        .cubic_a = resize->cubic_a,
        .excludes_outside = resize->exclude_outside,
    };
}

/* The axes that shrink go first, so that nothing between is larger than both ends. */
static void plan_resize(const struct call *call, struct kernel_plan *plan)
{
    struct passes *passes = arena_new(plan->arena, struct passes, 1);
    struct resize resize;
    resize_of(call, &resize);
    struct tensor last = {DTYPE_F32, call->in[0]->shape};
    for (int growing = 0; growing < 2; growing++) {
        for (int axis = resize.rank - 1; axis >= 0; axis--) {
            const struct resize_axis *along = &resize.axes[axis];
            if (!along->changes || (along->output > along->input) != growing)
                continue;
            passes->offsets_bytes[passes->count] = plan->device_scratch_bytes;
            if (passes->count > 0)
                plan->device_scratch_bytes += round_up((int64_t)tensor_bytes(&last), 256);
            struct resampling *pass = &passes->list[passes->count++];
            *pass = pass_along(&resize, axis);
            last.shape.dims[axis] = along->output;
            pass->y = last;
        }
    }
    plan->params = passes;
}

static bool run_resize(const struct call *call)
{
    const struct passes *passes = call->params;
    if (passes->count == 0)
        return cuda_launched(call, launch_cast(cuda_stream(call), call->out[0], call->in[0]));
    struct tensor last = *call->in[0];
    for (int i = 0; i < passes->count; i++) {
        struct resampling pass = passes->list[i];
        pass.x = last;
        if (i + 1 < passes->count)
            pass.y.data = (char *)call->device_scratch + passes->offsets_bytes[i + 1];
        else
            pass.y = *call->out[0];
        if (!cuda_launched(call, launch_resampling(cuda_stream(call), &pass)))
            return false;
        last = pass.y;
    }
    return true;
}

const struct kernel cuda_resize = {"resize", accepts_resize, NULL, plan_resize, run_resize};
