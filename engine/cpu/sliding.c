/* Windows that keep the channels apart, a row at a time: depthwise convolution and pooling. */
#include "engine/cpu/convolution.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/taps.h"

#include <string.h>

struct job {
    const struct window *window;
    void (*routine)(const struct window_row *row);
    struct window_row row; /* what all rows have in common */
    const float *input;
    int64_t list_length; /* of `inputs` and `first_taps`, for each lane */
};

static void list_inputs(const struct job *job, int64_t index, struct window_row *row)
{
    const struct window_axis *axes = job->window->axes;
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
            row->inputs[row->input_count] = job->input + in_row * axes[WIDTH].input * row->channels;
            row->first_taps[row->input_count] =
                ((deep.first + i) * axes[HEIGHT].kernel + high.first + j) * axes[WIDTH].kernel;
        }
    }
    row->counted_rows = counted_taps(&axes[DEPTH], z, row->counts_padding) *
                        counted_taps(&axes[HEIGHT], y, row->counts_padding);
}

static void run_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct job *job = context;
    struct window_row row = job->row;
    row.inputs += lane * job->list_length;
    row.first_taps += lane * job->list_length;
    for (int64_t index = begin; index < end; index++) {
        int64_t offset = index * row.axis->output * row.channels;
        list_inputs(job, index, &row);
        row.output = job->row.output + offset;
        row.epilogue = epilogue_at(job->row.epilogue, offset, 0);
        job->routine(&row);
    }
}

static bool slide(const struct call *call, void (*routine)(const struct window_row *),
                  struct window_row row)
{
    const struct window *window = call->params;
    const struct window_axis *axes = window->axes;
    int64_t most_rows = min_i64(axes[DEPTH].kernel, axes[DEPTH].input) *
                        min_i64(axes[HEIGHT].kernel, axes[HEIGHT].input);
    int64_t list_length = round_up(most_rows + 1, 16), lists = list_length * team_lanes(call->team);
    row.axis = &axes[WIDTH];
    row.channels = window->in_channels;
    row.output = call->out[0]->data;
    if (!(row.inputs = call_scratch(call, lists, sizeof *row.inputs)) ||
        !(row.first_taps = call_scratch(call, lists, sizeof *row.first_taps)))
        return false;
    struct job job = {window, routine, row, call->in[0]->data, list_length};
    parallel_arithmetic(call->team, window->batch * axes[DEPTH].output * axes[HEIGHT].output,
                        (axes[WIDTH].output + most_rows * axes[WIDTH].input) * row.channels,
                        run_rows, &job);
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

static bool run_depthwise(const struct call *call)
{
    const struct depthwise *conv = call->state;
    struct window_row row = {
        .weights = conv->weights, .taps = conv->taps, .epilogue = epilogue_of(call)};
    if (!row.weights) {
        float *packed = call_scratch(call, conv->floats, sizeof(float));
        if (!packed)
            return false;
        pack(conv, call->in[1]->data, packed);
        row.weights = packed;
    }
    return slide(call, conv->routines->depthwise, row);
}

const struct kernel cpu_depthwise = {"depthwise", accepts_depthwise, prepare_depthwise,
                                     plan_window, run_depthwise,     INPUT(INPUT_RESIDUAL)};

/* ---- Pooling --------------------------------------------------------------------------------- */

static bool accepts_pool(const struct node *node)
{
    bool is_pool =
        node_is_f32(node, "AveragePool") || (node_is_f32(node, "MaxPool") && !node->outputs[1]);
    return is_pool && attr_int(node, "channels_last") &&
           attr_find(node, "kernel_shape")->count <= WINDOW_AXES;
}

static bool run_pool(const struct call *call)
{
    const struct routines *routines = call->state;
    struct window_row row = {.counts_padding = attr_int(call->node, "count_include_pad")};
    return slide(call, node_is(call->node, "MaxPool") ? routines->max_pool : routines->average_pool,
                 row);
}

const struct kernel cpu_pool = {"pool", accepts_pool, prepare_routines, plan_window, run_pool};
