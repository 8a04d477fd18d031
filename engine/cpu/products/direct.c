/*
 * Convolutions whose matrices would be too narrow or too shallow to multiply well: depthwise ones,
 * those with small groups, and the first few of a network.
 */
#include "engine/cpu/products/sliding.h"

#include <string.h>

/* In channels: half of the widest vector, all of it, and the colours of an image. */
enum { NARROW = 8, WIDE = 16, SHALLOW = 4 };

/* Of inputs times outputs in a group. The weights for two vectors of those then stay in L1. */
enum { MOST_PAIRS = 2048 };

struct direct {
    const struct routines *routines;
    struct filter filter; /* it has no weights unless they are constant */
    int64_t width, floats;
};

/* From [output][input][row of the window][tap] to the layout of `struct filter`. */
static void pack(const struct direct *conv, const float *w, float *packed)
{
    const struct filter *filter = &conv->filter;
    int64_t lanes = conv->routines->lanes, ways = filter->group_inputs;
    int64_t depth = ways * filter->taps, outputs = filter->groups * filter->group_outputs;
    int64_t set = filter->joined * filter->group_outputs;
    memset(packed, 0, conv->floats * sizeof(float));
    for (int64_t output = 0, count; output < outputs; output += count, packed += depth * lanes) {
        count = min_i64(min_i64(lanes, set - output % set), outputs - output);
        if (ways == 1) {
            conv->routines->transpose(w + output * depth, depth, packed, lanes, count, depth);
            continue;
        }
        for (int64_t at = 0; at < depth; at += conv->width) {
            int64_t way = at / filter->taps, tap = at % filter->taps;
            conv->routines->transpose(w + output * depth + at, depth,
                                      packed + (tap * ways + way * conv->width) * lanes, lanes,
                                      count, conv->width);
        }
    }
}

static bool accepts_depthwise(const struct node *node)
{
    const struct shape *w = conv_weight_shape(node);
    return w && w->dims[1] == 1 && w->dims[0] == attr_int(node, "group");
}

static int64_t last_of(const struct node *node, const char *name)
{
    const struct attr *attr = attr_find(node, name);
    return attr && attr->count > 0 ? attr->ints[attr->count - 1] : 1;
}

static bool has_usual_window(const struct node *node, const struct shape *w)
{
    return w->dims[w->rank - 1] == 3 && last_of(node, "strides") <= 2 &&
           last_of(node, "dilations") == 1;
}

static bool accepts_narrow(const struct node *node)
{
    const struct shape *w = conv_weight_shape(node);
    int64_t groups = attr_int(node, "group");
    return w && w->dims[0] / groups <= NARROW &&
           ((groups > 1 && w->dims[1] <= NARROW) || has_usual_window(node, w));
}

static bool accepts_wide(const struct node *node)
{
    const struct shape *w = conv_weight_shape(node);
    int64_t outputs = w ? w->dims[0] / attr_int(node, "group") : 0;
    return w && has_usual_window(node, w) &&
           (outputs <= WIDE || w->dims[1] <= SHALLOW || outputs * w->dims[1] <= MOST_PAIRS);
}

static bool prepare(struct preparation *preparation)
{
    const struct tensor *w = &preparation->node->inputs[1]->tensor;
    const struct routines *routines = routines_of(preparation->backend);
    int64_t groups = attr_int(preparation->node, "group"), inputs = w->shape.dims[1],
            outputs = w->shape.dims[0] / groups;
    struct filter filter = {NULL,    shape_span(&w->shape, 2, w->shape.rank),
                            groups,  inputs,
                            outputs, max_i64(routines->lanes / max_i64(inputs, outputs), 1)};
    if (groups == 1 && inputs * outputs > 1)
        filter.joined = 1;
    int64_t vectors = div_up(groups, filter.joined) * div_up(outputs, routines->lanes);
    struct direct *conv = arena_new(preparation->arena, struct direct, 1);
    *conv = (struct direct){routines, filter, w->shape.dims[w->shape.rank - 1],
                            vectors * routines->lanes * inputs * filter.taps};
    preparation->state = conv;
    if (!w->data)
        return true;
    bool is_new;
    float *packed = pack_floats(preparation, 1, "direct", groups, conv->floats, &is_new);
    if (packed && is_new)
        pack(conv, w->data, packed);
    conv->filter.weights = packed;
    return packed;
}

bool direct_slider(const struct call *call, struct slider *slider)
{
    const struct direct *conv = call->state;
    if (!slider_start(call, slider))
        return false;
    slider->routine = conv->routines->direct;
    slider->row.filter = conv->filter;
    slider->row.epilogue = epilogue_of(call);
    slider->row_cost += (double)(slider->row.axis->output * conv->floats) * MULTIPLY_ADD_COST;
    if (conv->filter.weights)
        return true;
    float *packed = call_scratch(call, conv->floats, sizeof(float));
    if (packed)
        pack(conv, call->in[1]->data, packed);
    slider->row.filter.weights = packed;
    return packed;
}

static bool run(const struct call *call)
{
    struct slider slider;
    if (!direct_slider(call, &slider))
        return false;
    slider_run_all(&slider, call->team);
    return true;
}

const struct kernel cpu_depthwise = {"depthwise", accepts_depthwise,    prepare, slider_plan,
                                     run,         INPUT(INPUT_RESIDUAL)};
const struct kernel cpu_direct = {"direct", accepts_narrow,       prepare, slider_plan,
                                  run,      INPUT(INPUT_RESIDUAL)};
const struct kernel cpu_wide_direct = {"direct",    accepts_wide, prepare,
                                       slider_plan, run,          INPUT(INPUT_RESIDUAL)};
