#include "engine/cpu/products/sliding.h"

#include "engine/cpu/taps.h"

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
                slider->input + in_row % slider->ring_rows * axes[WIDTH].input * row->input_stride;
            row->first_taps[row->input_count] =
                ((deep.first + i) * axes[HEIGHT].kernel + high.first + j) * axes[WIDTH].kernel;
        }
    }
    row->counted_rows = counted_taps(&axes[DEPTH], z, row->counts_padding) *
                        counted_taps(&axes[HEIGHT], y, row->counts_padding);
}

void slider_run(const struct slider *slider, int64_t begin, int64_t end, float *strip, int lane)
{
    int64_t length = slider->row.axis->output * slider->row.output_stride;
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

void slider_run_all(const struct slider *slider, const struct team *team)
{
    const struct window_axis *axes = slider->window->axes;
    parallel_arithmetic(team, slider->window->batch * axes[DEPTH].output * axes[HEIGHT].output,
                        slider->row_cost, run_rows, slider);
}

struct sliding {
    struct window window;
    struct row_strides strides;
};

void slider_plan(const struct call *call, struct kernel_plan *plan)
{
    struct sliding *sliding = arena_new(plan->arena, struct sliding, 1);
    struct window window;
    (node_is(call->node, "Conv") ? window_of_conv : window_of_pool)(call, &window);
    sliding->window = window_in_3d(&window);
    offer_row_strides(call, plan, &sliding->strides);
    plan->params = sliding;
}

bool slider_start(const struct call *call, struct slider *slider)
{
    const struct sliding *sliding = call->params;
    const struct window_axis *axes = sliding->window.axes;
    const struct shape *shape = &call->out[0]->shape;
    *slider = (struct slider){&sliding->window, .input = call->in[0]->data, .ring_rows = INT64_MAX};
    struct window_row *row = &slider->row;
    *row = (struct window_row){&axes[WIDTH], shape->dims[shape->rank - 1], sliding->strides.input,
                               sliding->strides.output, .output = call->out[0]->data};
    int64_t most_rows = min_i64(axes[DEPTH].kernel, axes[DEPTH].input) *
                        min_i64(axes[HEIGHT].kernel, axes[HEIGHT].input);
    slider->row_cost = (double)(axes[WIDTH].output * row->channels +
                                most_rows * axes[WIDTH].input * sliding->window.in_channels);
    slider->list_length = round_up(most_rows + 1, 16);
    int64_t lists = slider->list_length * ROWS_AT_ONCE * team_lanes(call->team);
    return (row->inputs = call_scratch(call, lists, sizeof *row->inputs)) &&
           (row->first_taps = call_scratch(call, lists, sizeof *row->first_taps));
}
