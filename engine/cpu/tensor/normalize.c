/* Softmax, LogSoftmax and LayerNormalization. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/tensor/folding.h"

/* ---- Softmax --------------------------------------------------------------------------------- */

static bool accepts_softmax(const struct node *node)
{
    return node_is_f32(node, "Softmax") || node_is_f32(node, "LogSoftmax");
}

static void plan_softmax(const struct call *call, struct kernel_plan *plan)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    struct folding *folding = arena_new(plan->arena, struct folding, 1);
    *folding = folding_of(shape, axis, axis + 1);
    plan->params = folding;
}

static void softmax_lines(const void *context, const struct lines *lines)
{
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct folding *folding = call->params;
    bool is_log = node_is(call->node, "LogSoftmax");
    const float *x = input_floats(call, 0) + lines->offset;
    float *y = (float *)call->out[0]->data + lines->offset;
    if (folding->inner > 1)
        routines->softmax_columns(x, y, folding->length, lines->count, folding->inner, is_log);
    else
        for (int64_t at = 0; at < lines->count * folding->length; at += folding->length)
            routines->softmax_row(x + at, y + at, folding->length, is_log);
}

static bool run_softmax(const struct call *call)
{
    folding_for(call->team, call->params, 3, softmax_lines, call);
    return true;
}

const struct kernel cpu_softmax = {"softmax",    accepts_softmax, prepare_routines,
                                   plan_softmax, run_softmax,     INPUT(0)};

/* ---- LayerNormalization ---------------------------------------------------------------------- */

static bool accepts_layer_norm(const struct node *node)
{
    return node_is_f32(node, "LayerNormalization") && !node->outputs[1] && !node->outputs[2];
}

static void plan_layer_norm(const struct call *call, struct kernel_plan *plan)
{
    const struct shape *shape = &call->in[0]->shape;
    struct folding *folding = arena_new(plan->arena, struct folding, 1);
    *folding = folding_of(shape, axis_of(attr_int(call->node, "axis"), shape->rank), shape->rank);
    plan->params = folding;
}

static void normalize_lines(const void *context, const struct lines *lines)
{
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct folding *folding = call->params;
    routines->normalize(input_floats(call, 0) + lines->offset,
                        (float *)call->out[0]->data + lines->offset, lines->count, folding->length,
                        input_floats(call, 1), input_floats(call, 2),
                        attr_float(call->node, "epsilon"));
}

static bool run_layer_norm(const struct call *call)
{
    folding_for(call->team, call->params, 2, normalize_lines, call);
    return true;
}

const struct kernel cpu_layer_norm = {"layer-norm",    accepts_layer_norm, prepare_routines,
                                      plan_layer_norm, run_layer_norm,     INPUT(0)};
