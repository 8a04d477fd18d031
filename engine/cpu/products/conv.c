/*
 * Convolution as a matrix product, with a row for each output pixel. The rows are read in place:
 * once the image is padded, a tap lies at the same offset from every pixel.
 */
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/geometry.h"
#include "engine/cpu/products/paired.h"
#include "engine/cpu/taps.h"

#include <string.h>

/* ---- Weights --------------------------------------------------------------------------------- */

struct conv {
    struct panels panels; /* of one group */
    int64_t groups, in_channels, taps;
    const float *weights; /* NULL unless they are constant */
};

static struct conv conv_of(const struct routines *routines, const struct shape *w, int64_t groups)
{
    int64_t taps = shape_span(w, 2, w->rank);
    return (struct conv){panels_of(routines, taps * w->dims[1], w->dims[0] / groups), groups,
                         w->dims[1], taps};
}

static void pack_panel(const struct conv *conv, const float *w, int64_t panel, float *packed)
{
    const struct panels *panels = &conv->panels;
    int64_t stride = panel_stride(panels, panel), most = PACKING_FLOATS / (conv->taps * stride);
    float turned[PACKING_FLOATS] = {0};
    for (int64_t channel = 0; channel < conv->in_channels; channel += most) {
        int64_t count = min_i64(most, conv->in_channels - channel);
        panels->routines->transpose(
            w + panel * panels->width * panels->depth + channel * conv->taps, panels->depth, turned,
            stride, panel_columns(panels, panel), count * conv->taps);
        for (int64_t tap = 0; tap < conv->taps; tap++)
            panels->routines->copy(turned + tap * stride, conv->taps * stride,
                                   packed + (tap * conv->in_channels + channel) * stride, stride,
                                   count, stride);
    }
}

/* From [column][channel][tap] to rows in the order [tap][channel]. */
static void pack_group(const struct conv *conv, const float *w, float *packed)
{
    const struct panels *panels = &conv->panels;
    if (conv->taps == 1) {
        panels_pack(panels, w, panels->depth, true, packed);
        return;
    }
    if (conv->taps * panels->width <= PACKING_FLOATS) {
        for (int64_t panel = 0; panel < panels->count; panel++)
            pack_panel(conv, w, panel, packed + panel_offset(panels, panel));
        return;
    }
    memset(packed, 0, panels->floats * sizeof(float));
    for (int64_t panel = 0; panel < panels->count; panel++) {
        int64_t stride = panel_stride(panels, panel);
        for (int64_t channel = 0; channel < conv->in_channels; channel++)
            panels->routines->transpose(
                w + panel * panels->width * panels->depth + channel * conv->taps, panels->depth,
                packed + panel_offset(panels, panel) + channel * stride, conv->in_channels * stride,
                panel_columns(panels, panel), conv->taps);
    }
}

static void pack(const struct conv *conv, const float *w, float *packed)
{
    int64_t group_floats = conv->panels.columns * conv->panels.depth;
    for (int64_t group = 0; group < conv->groups; group++)
        pack_group(conv, w + group * group_floats, packed + group * conv->panels.floats);
}

static bool accepts(const struct node *node)
{
    return conv_weight_shape(node);
}

static bool prepare(struct preparation *preparation)
{
    const struct routines *routines = routines_of(preparation->backend);
    const struct tensor *w = &preparation->node->inputs[1]->tensor;
    struct conv *conv = arena_new(preparation->arena, struct conv, 1);
    *conv = conv_of(routines, &w->shape, attr_int(preparation->node, "group"));
    bool is_paired = paired_applies(preparation);
    if (is_paired)
        conv->panels = paired_panels_of(routines, conv->panels.depth, conv->panels.columns);
    preparation->state = conv;
    if (w->data) {
        bool is_new;
        float *packed = pack_floats(
            preparation, 1, is_paired ? "paired conv" : "conv", conv->groups,
            is_paired ? paired_floats(&conv->panels) : conv->groups * conv->panels.floats, &is_new);
        if (!packed)
            return false;
        if (is_new)
            pack(conv, w->data, packed);
        if (is_new && is_paired && !paired_balance(&conv->panels, packed, preparation->error))
            return false;
        conv->weights = packed;
    }
    return gemm_prepare(preparation);
}

/* ---- Running --------------------------------------------------------------------------------- */

/* The bits `each`, shifted by `spacing` for each tap along an axis, where that reads the image. */
static uint32_t live_along(const struct window_axis *axis, int64_t output, int64_t spacing,
                           uint32_t each)
{
    struct tap_range range = taps_between(axis, output, 0, axis->input);
    uint32_t live = 0;
    for (int64_t k = range.first; k < range.first + range.count; k++)
        live |= each << k * spacing;
    return live;
}

/* A wide window may lie mostly in its padding, which is then neither stored nor multiplied. */
static bool skips_padding(const struct conv_geometry *geometry)
{
    const struct window_axis *axes = geometry->window.axes;
    return geometry->is_padded && axes[WIDTH].dilation > 1 &&
           window_kernel_size(&geometry->window) <= 32 && axes[DEPTH].input == 1 &&
           geometry->image.dims[1] == 1 && shape_is_valid(&geometry->image);
}

static bool read_in_place(const struct call *call, struct gemm_input *a)
{
    const struct window *window = &((const struct conv_geometry *)call->params)->window;
    const struct window_axis *high = &window->axes[HEIGHT], *wide = &window->axes[WIDTH];
    int64_t *offsets = call_scratch(call, a->taps, sizeof *offsets);
    uint32_t *live = call_scratch(call, gemm_row_count(a), sizeof *live);
    if (!offsets || !live)
        return false;
    a->tap_offsets = offsets;
    a->live_taps = live;
    int64_t pixel = window->in_channels, line = wide->input * pixel;
    a->strides[0] = high->input * line;
    a->strides[1 + HEIGHT] = high->output > 1 ? high->stride * line : 0;
    for (int64_t y = 0; y < high->kernel; y++)
        for (int64_t x = 0; x < wide->kernel; x++)
            *offsets++ = (y * high->dilation - high->pad_before) * line +
                         (x * wide->dilation - wide->pad_before) * pixel;
    for (int64_t row = 0; row < window->batch * high->output; row++) {
        uint32_t rows = live_along(high, row % high->output, wide->kernel, 1);
        for (int64_t x = 0; x < wide->output; x++)
            *live++ = live_along(wide, x, 1, rows);
    }
    return true;
}

bool conv_as_product(const struct call *call, struct gemm *gemm)
{
    const struct conv *conv = call->state;
    const struct conv_geometry *geometry = call->params;
    *gemm =
        (struct gemm){geometry->input,          conv->panels,     conv->weights, call->out[0]->data,
                      geometry->strides.output, epilogue_of(call)};
    gemm->a.data = call->in[0]->data;
    if (skips_padding(geometry)) {
        if (!read_in_place(call, &gemm->a))
            return false;
    } else if (geometry->is_padded &&
               !(gemm->a.data = conv_padded_image(call, &(struct staging){sizeof(float)}))) {
        return false;
    } else if (!geometry->is_padded && geometry->strides.input != geometry->window.in_channels) {
        for (int axis = 0; axis < gemm->a.rank; axis++)
            gemm->a.strides[axis] =
                gemm->a.strides[axis] / geometry->window.in_channels * geometry->strides.input;
    }
    if (!gemm->b) {
        float *packed = call_scratch(call, conv->groups * conv->panels.floats, sizeof(float));
        if (!packed)
            return false;
        pack(conv, call->in[1]->data, packed);
        gemm->b = packed;
    }
    return true;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    conv_plan(call, plan);
    struct conv_geometry *geometry = (struct conv_geometry *)plan->params;
    offer_row_strides(call, plan, &geometry->strides);
    /* Only the padded copy can close the gaps between the pixels of a window. */
    if (geometry->is_padded ? skips_padding(geometry) : window_kernel_size(&geometry->window) > 1)
        plan->strided_input_count = 0;
}

static bool run(const struct call *call)
{
    const struct conv *conv = call->state;
    struct gemm gemm;
    if (!conv_as_product(call, &gemm))
        return false;
    gemm_look_past(&gemm, conv->groups);
    gemm_run(&gemm, conv->groups, conv->in_channels, call->team);
    return true;
}

static bool accepts_paired(const struct node *node)
{
    return accepts(node) && attr_int(node, "paired");
}

static bool run_paired(const struct call *call)
{
    struct gemm gemm;
    return conv_as_product(call, &gemm) && paired_run(&gemm, call);
}

const struct kernel cpu_paired_conv = {"paired-conv", accepts_paired, prepare,
                                       plan,          run_paired,     INPUT(INPUT_RESIDUAL)};
const struct kernel cpu_conv = {"conv", accepts, prepare, plan, run, INPUT(INPUT_RESIDUAL)};
