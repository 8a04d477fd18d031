/*
 * Turns ConvTranspose into Conv. With a stride of s, the outputs fall into s phases along each
 * axis, and each phase is an ordinary convolution with the taps that land in it. One Conv computes
 * all the phases as further channels, and a Transpose deals them out to their pixels.
 */
#include "engine/ops/lowering.h"
#include "engine/ops/window.h"
#include "engine/passes/passes.h"

#include <string.h>

/* A phase has zeros for the taps that it lacks. With more than this, the reference is as quick. */
enum { MOST_GROWTH = 16 };

struct phases {
    struct window window;
    int64_t count; /* over all axes */

    /* Of one phase. */
    int64_t taps[MAX_SPATIAL_RANK], dilations[MAX_SPATIAL_RANK];
};

/* Where a tap of the ConvTranspose lies among those of its phase. */
static int64_t place_in_phase(const struct phases *phases, int axis, int64_t tap)
{
    const struct window_axis *along = &phases->window.axes[axis];
    return tap * along->dilation / along->stride / phases->dilations[axis];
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
        if (axis->input == 0 || axis->pad_before < 0 || axis->pad_after < 0)
            return false;
        /* A dilation of whole strides stays one. Any other becomes zeros between the taps. */
        phases->dilations[i] = axis->dilation % axis->stride ? 1 : axis->dilation / axis->stride;
        phases->taps[i] = place_in_phase(phases, i, axis->kernel - 1) + 1;
        growth *= (double)axis->stride * (double)phases->taps[i] / (double)axis->kernel;
        if (growth > MOST_GROWTH)
            return false;
        phases->count *= axis->stride;
    }
    return true;
}

/* From [group][input][output][tap] to [group][phase][output][input][tap of the phase, reversed]. */
static struct value *split_weights(struct graph *graph, const struct phases *phases,
                                   const struct tensor *w)
{
    const struct window *window = &phases->window;
    int64_t inputs = w->shape.dims[0] / window->groups, outputs = w->shape.dims[1];
    struct shape shape = {w->shape.rank, {window->groups * phases->count * outputs, inputs}};
    memcpy(shape.dims + 2, phases->taps, window->rank * sizeof(int64_t));
    struct value *split = graph_add_constant(graph, DTYPE_F32, &shape);
    memset(split->tensor.data, 0, tensor_bytes(&split->tensor));
    int64_t old_taps = window_kernel_size(window), new_taps = shape_span(&shape, 2, shape.rank);
    for (int64_t old_tap = 0; old_tap < old_taps; old_tap++) {
        int64_t phase = 0, tap = 0;
        for (int i = 0; i < window->rank; i++) {
            const struct window_axis *axis = &window->axes[i];
            int64_t k = old_tap / shape_span(&w->shape, 3 + i, w->shape.rank) % axis->kernel;
            phase = phase * axis->stride + k * axis->dilation % axis->stride;
            tap = (tap + 1) * phases->taps[i] - 1 - place_in_phase(phases, i, k);
        }
        for (int64_t input = 0; input < w->shape.dims[0]; input++) {
            const float *from = (float *)w->data + input * outputs * old_taps + old_tap;
            int64_t first = (input / inputs * phases->count + phase) * outputs;
            float *to =
                (float *)split->tensor.data + (first * inputs + input % inputs) * new_taps + tap;
            for (int64_t output = 0; output < outputs; output++)
                to[output * inputs * new_taps] = from[output * old_taps];
        }
    }
    return split;
}

static struct value *emit_phase_bias(struct builder *builder, const struct phases *phases,
                                     struct value *bias)
{
    if (!bias)
        return NULL;
    bias = emit(builder, "Reshape", bias, emit_ints(builder, INTS(phases->window.groups, -1)));
    bias = emit(builder, "Tile", bias, emit_ints(builder, INTS(1, phases->count)));
    return emit(builder, "Reshape", bias, emit_int(builder, -1));
}

/* From [image][pixel...][group][phase...][channel] to [image][pixel, phase]...[group, channel]. */
static struct value *emit_interleaved(struct builder *builder, const struct window *window,
                                      struct value *y)
{
    int rank = window->rank, first_phase = rank + 1 + (window->groups > 1),
        last = first_phase + rank;
    int64_t apart[MAX_RANK] = {0}, perm[MAX_RANK] = {0};
    struct value *joined[MAX_RANK] = {emit_dim(builder, y, 0)};
    apart[rank + 1] = window->groups;
    perm[2 * rank + 1] = rank + 1;
    for (int i = 0; i < rank; i++) {
        apart[first_phase + i] = window->axes[i].stride;
        perm[1 + 2 * i] = 1 + i;
        perm[2 + 2 * i] = first_phase + i;
        joined[1 + i] = emit(builder, "Mul", emit_dim(builder, y, 1 + i),
                             emit_int(builder, window->axes[i].stride));
    }
    apart[last] = window->out_channels / window->groups;
    perm[last] = last;
    joined[rank + 1] = emit_int(builder, window->out_channels);
    y = emit(builder, "Reshape", y, emit_ints(builder, apart, last + 1));
    return emit_reshape(builder, emit_transpose(builder, y, perm, last + 1), joined, rank + 2);
}

static struct value *emit_phases(struct builder *builder, const struct node *node,
                                 const struct phases *phases)
{
    const struct window *window = &phases->window;
    const struct attr *extra = attr_find(node, "output_padding");
    int rank = window->rank;
    int64_t pads[2 * MAX_SPATIAL_RANK] = {0}, starts[MAX_RANK] = {0}, ends[MAX_RANK] = {0},
                     axes[MAX_RANK] = {0};
    int64_t to_last[MAX_RANK] = {0}, to_first[MAX_RANK] = {0, rank + 1};
    bool crops = false;
    for (int i = 0; i < rank; i++) {
        const struct window_axis *axis = &window->axes[i];
        int64_t reach = (phases->taps[i] - 1) * phases->dilations[i] + 1;
        int64_t beyond = (axis->kernel - 1) * axis->dilation + 1 +
                         (extra && extra->count ? extra->ints[i] : 0) - axis->pad_after -
                         reach * axis->stride;
        /* Whole strides of a crop come off the Conv's padding, and are never computed. */
        int64_t fewer = min_i64(axis->pad_before / axis->stride, reach - 1);
        int64_t more =
            beyond > 0 ? div_up(beyond, axis->stride) : -min_i64(-beyond / axis->stride, reach - 1);
        int64_t surplus = more * axis->stride - beyond;
        pads[i] = reach - 1 - fewer;
        pads[rank + i] = reach - 1 + more;
        starts[i] = axis->pad_before - fewer * axis->stride;
        ends[i] = surplus > 0 ? -surplus : INT64_MAX;
        crops |= starts[i] > 0 || surplus > 0;
        axes[i] = to_first[2 + i] = 1 + i;
        to_last[1 + i] = 2 + i;
    }
    to_last[rank + 1] = 1;
    struct value *w = split_weights(builder->graph, phases, &node->inputs[1]->tensor);
    struct value *y =
        emit_with(builder, "Conv",
                  ATTRS(ATTR_INT("group", window->groups), ATTR_INTS("pads", pads, 2 * rank),
                        ATTR_INTS("dilations", phases->dilations, rank)),
                  node->inputs[0], w, emit_phase_bias(builder, phases, node->inputs[2]));
    y = emit_interleaved(builder, window, emit_transpose(builder, y, to_last, rank + 2));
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
