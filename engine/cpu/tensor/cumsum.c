/* CumSum in FP32. The totals are doubles, so a long axis loses no digits. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/tensor/folding.h"

static bool accepts(const struct node *node)
{
    return node_is_f32(node, "CumSum");
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(call_dim(call, 1, 0), shape->rank);
    struct folding *folding = arena_new(plan->arena, struct folding, 1);
    *folding = folding_of(shape, axis, axis + 1);
    plan->params = folding;
}

static void sum_row(const float *x, float *y, int64_t count, int64_t step, bool is_exclusive)
{
    double total = 0;
    for (int64_t i = 0; i != count * step; i += step) {
        double next = total + x[i];
        y[i] = (float)(is_exclusive ? total : next);
        total = next;
    }
}

static void sum_lines(const void *context, const struct lines *lines)
{
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct folding *folding = call->params;
    bool is_exclusive = attr_int(call->node, "exclusive"),
         is_reverse = attr_int(call->node, "reverse");
    int64_t length = folding->length, step = is_reverse ? -folding->inner : folding->inner;
    int64_t first = lines->offset + (is_reverse ? (length - 1) * folding->inner : 0);
    const float *x = input_floats(call, 0) + first;
    float *y = (float *)call->out[0]->data + first;
    if (folding->inner > 1)
        routines->running_sums(x, y, length, lines->count, step, is_exclusive);
    else
        for (int64_t row = 0; row < lines->count; row++)
            sum_row(x + row * length, y + row * length, length, step, is_exclusive);
}

static bool run(const struct call *call)
{
    folding_for(call->team, call->params, 2, sum_lines, call);
    return true;
}

const struct kernel cpu_cumsum = {"running-sum", accepts, prepare_routines, plan, run, INPUT(0)};
