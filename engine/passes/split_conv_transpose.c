/*
 * Turns ConvTranspose into Conv. With a stride of s, the outputs fall into s phases along each
 * axis, and each phase is an ordinary convolution with the taps that land in it. Phases that read
 * the same pixels are further channels of one Conv, and a Transpose deals all out to their pixels.
 * No phase is filled out with zeros to be like another, as those would make NaN of an infinity.
 */
#include "engine/ops/common/window.h"
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"

#include <math.h>

/* Past these, the strides are mostly gaps or the graph too large, and the reference is left. */
enum { MOST_GROWTH = 16, MOST_TAPS = 1024, MOST_CONVS = 256 };

/* The taps of one phase along one axis. Each adds an input to the stride `place` further on. */
struct taps {
    int64_t count, first, step; /* among those of the ConvTranspose */
    int64_t first_place, last_place, dilation;
};

struct phases {
    struct window window;
    int64_t count; /* over all axes */
    bool are_alike;

    /* Every Conv makes the strides from `skipped` to `extra` past the input's size. */
    int64_t skipped[MAX_SPATIAL_RANK], extra[MAX_SPATIAL_RANK];
};

static struct taps taps_along(const struct window_axis *axis, int64_t phase)
{
    struct taps taps = {.step = 1};
    for (int64_t k = 0; k < axis->kernel; k++) {
        if (k * axis->dilation % axis->stride != phase)
            continue;
        taps.first = taps.count == 0 ? k : taps.first;
        taps.step = taps.count++ == 1 ? k - taps.first : taps.step;
        taps.last_place = k * axis->dilation / axis->stride;
    }
    taps.first_place = taps.first * axis->dilation / axis->stride;
    taps.dilation = taps.count > 1 ? taps.step * axis->dilation / axis->stride : 1;
    return taps;
}

/* Returns how many the phase has in all. */
static int64_t taps_of(const struct window *window, int64_t phase, struct taps *taps)
{
    int64_t count = 1;
    for (int i = window->rank - 1; i >= 0; phase /= window->axes[i--].stride) {
        taps[i] = taps_along(&window->axes[i], phase % window->axes[i].stride);
        count *= taps[i].count;
    }
    return count;
}

/* How many phases, from this one on, read the same pixels. */
static int64_t count_alike(const struct phases *phases, int64_t first)
{
    struct taps a[MAX_SPATIAL_RANK] = {0}, b[MAX_SPATIAL_RANK] = {0};
    int64_t count = taps_of(&phases->window, first, a), end = first + 1;
    for (; end < phases->count && taps_of(&phases->window, end, b) == count; end++)
        for (int i = 0; count > 0 && i < phases->window.rank; i++)
            if (a[i].first_place != b[i].first_place || a[i].last_place != b[i].last_place)
                return end - first;
    return end - first;
}

/* Groups come first in the channels of a Conv, so they take all the phases at once, or one. */
static int64_t count_in_conv(const struct phases *phases, int64_t first)
{
    return phases->are_alike || phases->window.groups == 1 ? count_alike(phases, first) : 1;
}

static bool phases_of(const struct node *node, struct phases *phases)
{
    if (!node_is(node, "ConvTranspose") || node->inputs[0]->tensor.dtype != DTYPE_F32 ||
        !value_is_constant(node->inputs[1]) || tensor_count(&node->inputs[1]->tensor) == 0)
        return false;
    const struct tensor *in[] = {&node->inputs[0]->tensor, &node->inputs[1]->tensor, NULL};
    struct window *window = &phases->window;
    if (!window_of_conv_transpose(&(struct call){node, in, .error = &(struct error){0}}, window) ||
        2 * window->rank + 2 + (window->groups > 1) > MAX_RANK)
        return false;
    phases->count = 1;
    double growth = 1;
    for (int i = 0; i < window->rank; i++) {
        const struct window_axis *axis = &window->axes[i];
        growth *= fmax((double)axis->stride / (double)axis->kernel, 1);
        if (axis->input == 0 || axis->pad_before < 0 || axis->pad_after < 0 ||
            axis->kernel > MOST_TAPS || growth > MOST_GROWTH ||
            (axis->dilation % axis->stride && axis->dilation > MOST_GROWTH * axis->stride))
            return false;
        phases->count *= axis->stride;
    }
    phases->are_alike = count_alike(phases, 0) == phases->count;
    int64_t phase = 0;
    for (int i = 0; i < MOST_CONVS && phase < phases->count; i++)
        phase += count_in_conv(phases, phase);
    return phase == phases->count;
}

/* Whole strides of a crop come off the padding of the Convs, and are never computed. */
static void choose_span(struct phases *phases, int i, int64_t beyond)
{
    const struct window_axis *axis = &phases->window.axes[i];
    phases->skipped[i] = axis->pad_before / axis->stride;
    phases->extra[i] = beyond > 0 ? div_up(beyond, axis->stride) : beyond / axis->stride;
    for (int64_t phase = 0; phase < axis->stride; phase++) {
        struct taps taps = taps_along(axis, phase);
        if (taps.count > 0) {
            phases->skipped[i] = min_i64(phases->skipped[i], taps.last_place);
            phases->extra[i] = max_i64(phases->extra[i], taps.first_place);
        }
    }
}

/* From [group][input][output][tap] to [group][phase][output][input][tap of the phase, reversed]. */
static struct value *split_weights(struct graph *graph, const struct window *window,
                                   const struct tensor *w, int64_t first_phase, int64_t count)
{
    struct taps taps[MAX_SPATIAL_RANK] = {0};
    int64_t inputs = w->shape.dims[0] / window->groups, outputs = w->shape.dims[1];
    int64_t old_taps = window_kernel_size(window), new_taps = taps_of(window, first_phase, taps);
    struct shape shape = {w->shape.rank, {window->groups * count * outputs, inputs}};
    for (int i = 0; i < window->rank; i++)
        shape.dims[2 + i] = taps[i].count;
    struct value *split = graph_add_constant(graph, DTYPE_F32, &shape);
    for (int64_t index = 0; index < count * new_taps; index++) {
        int64_t phase = index / new_taps, tap = index % new_taps, old_tap = 0;
        if (tap == 0)
            taps_of(window, first_phase + phase, taps);
        for (int i = 0; i < window->rank; i++) {
            int64_t k = (new_taps - 1 - tap) / shape_span(&shape, 3 + i, shape.rank);
            old_tap = old_tap * window->axes[i].kernel + taps[i].first +
                      k % shape.dims[2 + i] * taps[i].step;
        }
        for (int64_t input = 0; input < w->shape.dims[0]; input++) {
            const float *from = (float *)w->data + input * outputs * old_taps + old_tap;
            int64_t first = (input / inputs * count + phase) * outputs;
            float *to =
                (float *)split->tensor.data + (first * inputs + input % inputs) * new_taps + tap;
            for (int64_t output = 0; output < outputs; output++)
                to[output * inputs * new_taps] = from[output * old_taps];
        }
    }
    return split;
}

static struct value *emit_phase_bias(struct builder *builder, const struct window *window,
                                     struct value *bias, int64_t count)
{
    if (!bias)
        return NULL;
    bias = emit(builder, "Reshape", bias, emit_ints(builder, INTS(window->groups, -1)));
    bias = emit(builder, "Tile", bias, emit_ints(builder, INTS(1, count)));
    return emit(builder, "Reshape", bias, emit_int(builder, -1));
}

/* Some phases, channels-last. If no tap lands in them they are the bias, in the shape of `like`. */
static struct value *emit_part(struct builder *builder, const struct node *node,
                               const struct phases *phases, int64_t first, int64_t count,
                               struct value *like)
{
    const struct window *window = &phases->window;
    int rank = window->rank;
    struct value *bias = emit_phase_bias(builder, window, node->inputs[2], count);
    struct taps taps[MAX_SPATIAL_RANK] = {0};
    if (taps_of(window, first, taps) == 0)
        return emit(builder, "Expand", bias ? bias : emit_scalar(builder, DTYPE_F32, 0),
                    emit_concat(builder, 0,
                                VALUES(emit_dims(builder, like, 0, rank + 1),
                                       emit_int(builder, count * window->out_channels))));
    int64_t pads[2 * MAX_SPATIAL_RANK] = {0}, dilations[MAX_SPATIAL_RANK] = {0};
    int64_t to_last[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        pads[i] = taps[i].last_place - phases->skipped[i];
        pads[rank + i] = phases->extra[i] - taps[i].first_place;
        dilations[i] = taps[i].dilation;
        to_last[1 + i] = 2 + i;
    }
    to_last[rank + 1] = 1;
    struct value *w = split_weights(builder->graph, window, &node->inputs[1]->tensor, first, count);
    struct value *y =
        emit_with(builder, "Conv",
                  ATTRS(ATTR_INT("group", window->groups), ATTR_INTS("pads", pads, 2 * rank),
                        ATTR_INTS("dilations", dilations, rank)),
                  node->inputs[0], w, bias);
    return emit_transpose(builder, y, to_last, rank + 2);
}

/* From [image][pixel...][group][phase...][channel] to [image][pixel, phase]...[group, channel]. */
static struct value *emit_interleaved(struct builder *builder, const struct window *window,
                                      int64_t groups, struct value *y)
{
    int rank = window->rank, first_phase = rank + 1 + (groups > 1), last = first_phase + rank;
    int64_t apart[MAX_RANK] = {0}, perm[MAX_RANK] = {0};
    struct value *joined[MAX_RANK] = {emit_dim(builder, y, 0)};
    apart[rank + 1] = groups;
    perm[2 * rank + 1] = rank + 1;
    for (int i = 0; i < rank; i++) {
        apart[first_phase + i] = window->axes[i].stride;
        perm[1 + 2 * i] = 1 + i;
        perm[2 + 2 * i] = first_phase + i;
        joined[1 + i] = emit(builder, "Mul", emit_dim(builder, y, 1 + i),
                             emit_int(builder, window->axes[i].stride));
    }
    apart[last] = window->out_channels / groups;
    perm[last] = last;
    joined[rank + 1] = emit_int(builder, window->out_channels);
    y = emit(builder, "Reshape", y, emit_ints(builder, apart, last + 1));
    return emit_reshape(builder, emit_transpose(builder, y, perm, last + 1), joined, rank + 2);
}

static struct value *emit_phases(struct builder *builder, const struct node *node,
                                 struct phases *phases)
{
    const struct window *window = &phases->window;
    const struct attr *padding = attr_find(node, "output_padding");
    int rank = window->rank, part_count = 0;
    int64_t starts[MAX_RANK] = {0}, ends[MAX_RANK] = {0}, axes[MAX_RANK] = {0};
    int64_t to_first[MAX_RANK] = {0, rank + 1};
    bool crops = false;
    for (int i = 0; i < rank; i++) {
        const struct window_axis *axis = &window->axes[i];
        int64_t beyond = (axis->kernel - 1) * axis->dilation + 1 +
                         (padding && padding->count ? padding->ints[i] : 0) - axis->pad_after -
                         axis->stride;
        choose_span(phases, i, beyond);
        int64_t surplus = phases->extra[i] * axis->stride - beyond;
        starts[i] = axis->pad_before - phases->skipped[i] * axis->stride;
        ends[i] = surplus > 0 ? -surplus : INT64_MAX;
        crops |= starts[i] > 0 || surplus > 0;
        axes[i] = to_first[2 + i] = 1 + i;
    }
    struct value *parts[MOST_CONVS] = {0};
    for (int64_t first = 0, count; first < phases->count; first += count) {
        count = count_in_conv(phases, first);
        parts[part_count++] = emit_part(builder, node, phases, first, count, parts[0]);
    }
    struct value *y = part_count > 1 ? emit_concat(builder, rank + 1, parts, part_count) : parts[0];
    y = emit_interleaved(builder, window, part_count > 1 ? 1 : window->groups, y);
    if (crops)
        y = emit(builder, "Slice", y, emit_ints(builder, starts, rank),
                 emit_ints(builder, ends, rank), emit_ints(builder, axes, rank));
    return emit_transpose(builder, y, to_first, rank + 2);
}

void split_conv_transpose(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        struct phases phases;
        if (!phases_of(node, &phases))
            continue;
        builder_aim(builder, node);
        value_replace(builder->graph, node->outputs[0], emit_phases(builder, node, &phases));
    }
}
