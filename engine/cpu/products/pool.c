/* MaxPool and AveragePool. */
#include "engine/cpu/products/sliding.h"

static bool accepts(const struct node *node)
{
    bool is_pool =
        node_is_f32(node, "AveragePool") || (node_is_f32(node, "MaxPool") && !node->outputs[1]);
    return is_pool && attr_int(node, "channels_last") &&
           attr_find(node, "kernel_shape")->count <= WINDOW_AXES;
}

bool pool_slider(const struct call *call, struct slider *slider)
{
    const struct routines *routines = call->state;
    if (!slider_start(call, slider))
        return false;
    slider->routine = node_is(call->node, "MaxPool") ? routines->max_pool : routines->average_pool;
    slider->row.counts_padding = attr_int(call->node, "count_include_pad");
    return true;
}

static bool run(const struct call *call)
{
    struct slider slider;
    if (!pool_slider(call, &slider))
        return false;
    slider_run_all(&slider, call->team);
    return true;
}

const struct kernel cpu_pool = {"pool", accepts, prepare_routines, slider_plan, run};
