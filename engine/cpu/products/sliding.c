/* Windows that keep the channels apart, a row at a time: depthwise convolution and pooling. */
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/geometry.h"
#include "engine/cpu/taps.h"

#include <string.h>

/* Neighbouring rows share inputs, which can then come from L1. */
enum { ROWS_AT_ONCE = 4 };

static void list_inputs(const struct slider *slider, int64_t index, struct window_row *row)
{
    const struct window_axis *axes = slider->window->axes;
    int64_t y = index % axes[HEIGHT].output, plane = index / axes[HEIGHT].output;
    int64_t z = plane % axes[DEPTH].output, image = plane / axes[DEPTH].output;
    struct tap_range deep = taps_between(&axes[DEPTH], z, 0, axes[DEPTH].input);
    struct tap_range high = taps_between(&axes[HEIGHT], y, 0, axes[HEIGHT].input);
    row->input_count = 0;
    for (int64_t i = 0; i < deep.count; i++) {
        int64_t in_plane = image * axes[DEPTH].input + deep.first_input + i * axes[DEPTH].dilation;
        for (int64_t j = 0; j < high.count; j++, row->input_count++) {
            int64_t in_row =
                in_plane * axes[HEIGHT].input + high.first_input + j * axes[HEIGHT].dilation;
            row->inputs[row->input_count] =
                slider->input + in_row % slider->ring_rows * axes[WIDTH].input * row->channels;
            row->first_taps[row->input_count] =
                ((deep.first + i) * axes[HEIGHT].kernel + high.first + j) * axes[WIDTH].kernel;
        }
    }
    row->counted_rows = counted_taps(&axes[DEPTH], z, row->counts_padding) *
                        counted_taps(&axes[HEIGHT], y, row->counts_padding);
}

void slider_run(const struct slider *slider, int64_t begin, int64_t end, float *strip, int lane)
{
    int64_t length = slider->row.axis->output * slider->row.channels;
    float *output = strip ? strip : slider->row.output + begin * length;
    while (begin < end && !parallel_is_cancelled()) {
        struct window_row rows[ROWS_AT_ONCE];
        int count = (int)min_i64(end - begin, ROWS_AT_ONCE);
        for (int i = 0; i < count; i++, begin++, output += length) {
            int64_t list = (lane * ROWS_AT_ONCE + i) * slider->list_length;
            rows[i] = slider->row;
            rows[i].inputs += list;
            rows[i].first_taps += list;
            rows[i].output = output;
            rows[i].epilogue = epilogue_at(slider->row.epilogue, begin * length, 0);
            list_inputs(slider, begin, &rows[i]);
        }
        slider->routine(rows, count);
    }
}

static void run_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    slider_run(context, begin, end, NULL, lane);
}

static bool run(const struct call *call)
{
    struct slider slider;
    if (!slider_of(call, &slider))
        return false;
    const struct window_axis *axes = slider.window->axes;
    parallel_arithmetic(call->team, slider.window->batch * axes[DEPTH].output * axes[HEIGHT].output,
                        slider.row_cost, run_rows, &slider);
    return true;
}

static void plan_window(const struct call *call, struct kernel_plan *plan)
{
    struct window window, *kept = arena_new(plan->arena, struct window, 1);
    (node_is(call->node, "Conv") ? window_of_conv : window_of_pool)(call, &window);
    *kept = window_in_3d(&window);
    plan->params = kept;
}

/* ---- Depthwise convolution ------------------------------------------------------------------- */

struct depthwise {
    const struct routines *routines;
    int64_t channels, taps, floats;
    const float *weights; /* NULL unless they are constant */
};

static void pack(const struct depthwise *conv, const float *w, float *packed)
{
    int lanes = conv->routines->lanes;
    memset(packed, 0, conv->floats * sizeof(float));
    for (int64_t channel = 0; channel < conv->channels; channel += lanes)
        conv->routines->transpose(w + channel * conv->taps, conv->taps,
                                  packed + channel * conv->taps, lanes,
                                  min_i64(lanes, conv->channels - channel), conv->taps);
}

static bool accepts_depthwise(const struct node *node)
{
    const struct shape *w = conv_weight_shape(node);
    return w && w->dims[1] == 1 && w->dims[0] == attr_int(node, "group");
}

static bool prepare_depthwise(struct preparation *preparation)
{
    const struct tensor *w = &preparation->node->inputs[1]->tensor;
    struct depthwise *conv = arena_new(preparation->arena, struct depthwise, 1);
    *conv = (struct depthwise){routines_of(preparation->backend), w->shape.dims[0],
                               shape_span(&w->shape, 2, w->shape.rank)};
    conv->floats = round_up(conv->channels, conv->routines->lanes) * conv->taps;
    preparation->state = conv;
    if (!w->data)
        return true;
    bool is_new;
    float *packed = pack_floats(preparation, 1, "depthwise", 0, conv->floats, &is_new);
    if (packed && is_new)
        pack(conv, w->data, packed);
    conv->weights = packed;
    return packed;
}

static bool set_up_depthwise(const struct call *call, struct slider *slider)
{
    const struct depthwise *conv = call->state;
    slider->routine = conv->routines->depthwise;
    slider->row = (struct window_row){
        .weights = conv->weights, .taps = conv->taps, .epilogue = epilogue_of(call)};
    if (conv->weights)
        return true;
    float *packed = call_scratch(call, conv->floats, sizeof(float));
    if (packed)
        pack(conv, call->in[1]->data, packed);
    slider->row.weights = packed;
    return packed;
}

const struct kernel cpu_depthwise = {
    "depthwise", accepts_depthwise, prepare_depthwise, plan_window, run, INPUT(INPUT_RESIDUAL)};

/* ---- Pooling --------------------------------------------------------------------------------- */

static bool accepts_pool(const struct node *node)
{
    bool is_pool =
        node_is_f32(node, "AveragePool") || (node_is_f32(node, "MaxPool") && !node->outputs[1]);
    return is_pool && attr_int(node, "channels_last") &&
           attr_find(node, "kernel_shape")->count <= WINDOW_AXES;
}

static void set_up_pool(const struct call *call, struct slider *slider)
{
    const struct routines *routines = call->state;
    slider->routine = node_is(call->node, "MaxPool") ? routines->max_pool : routines->average_pool;
    slider->row.counts_padding = attr_int(call->node, "count_include_pad");
}

const struct kernel cpu_pool = {"pool", accepts_pool, prepare_routines, plan_window, run};

/* ---- Either ---------------------------------------------------------------------------------- */

bool slider_of(const struct call *call, struct slider *slider)
{
    const struct window *window = call->params;
    const struct window_axis *axes = window->axes;
    *slider = (struct slider){window, .input = call->in[0]->data, .ring_rows = INT64_MAX};
    if (!node_is(call->node, "Conv"))
        set_up_pool(call, slider);
    else if (!set_up_depthwise(call, slider))
        return false;
    struct window_row *row = &slider->row;
    row->axis = &axes[WIDTH];
    row->channels = window->in_channels;
    row->output = call->out[0]->data;
    int64_t most_rows = min_i64(axes[DEPTH].kernel, axes[DEPTH].input) *
                        min_i64(axes[HEIGHT].kernel, axes[HEIGHT].input);
    slider->row_cost =
        (double)((axes[WIDTH].output + most_rows * axes[WIDTH].input) * row->channels);
    slider->list_length = round_up(most_rows + 1, 16);
    int64_t lists = slider->list_length * ROWS_AT_ONCE * team_lanes(call->team);
    return (row->inputs = call_scratch(call, lists, sizeof *row->inputs)) &&
           (row->first_taps = call_scratch(call, lists, sizeof *row->first_taps));
}
