/* Nodes that combine the elements along some axes. */
#include "engine/cuda/nodes/nodes.h"
#include "engine/ops/common/axes.h"

static int axis_in(const struct call *call)
{
    return axis_of(attr_int(call->node, "axis"), call->in[0]->shape.rank);
}

/* ---- Softmax and LayerNormalization ---------------------------------------------------------- */

static bool accepts_softmax(const struct node *node)
{
    return (node_is(node, "Softmax") || node_is(node, "LogSoftmax")) &&
           works_on(node, LAUNCH_FLOATS);
}

static bool run_softmax(const struct call *call)
{
    return cuda_launched(call, launch_softmax(cuda_stream(call), call->out[0], call->in[0],
                                              axis_in(call), node_is(call->node, "LogSoftmax")));
}

const struct kernel cuda_softmax = {"softmax", accepts_softmax, .run = run_softmax, INPUT(0)};

static bool accepts_layer_norm(const struct node *node)
{
    return node_is(node, "LayerNormalization") && works_on(node, LAUNCH_FLOATS) &&
           !node->outputs[1] && !node->outputs[2];
}

static bool run_layer_norm(const struct call *call)
{
    const struct tensor *x = call->in[0];
    struct layer_norm norm = {
        x->dtype,
        shape_span(&x->shape, 0, axis_in(call)),
        shape_span(&x->shape, axis_in(call), x->shape.rank),
        x->data,
        data_or_null(call->in[1]),
        data_or_null(call->in[2]),
        call->out[0]->data,
        attr_float(call->node, "epsilon"),
    };
    return cuda_launched(call, launch_layer_norm(cuda_stream(call), &norm));
}

const struct kernel cuda_layer_norm = {"layer-norm", accepts_layer_norm, .run = run_layer_norm,
                                       INPUT(0)};

/* ---- Reductions ------------------------------------------------------------------------------ */

static int kind_of(const struct node *node)
{
    static const struct {
        const char *op;
        uint32_t dtypes;
    } kinds[] = {
        [REDUCE_SUM] = {"ReduceSum", LAUNCH_DTYPES},
        [REDUCE_MEAN] = {"ReduceMean", LAUNCH_DTYPES},
        [REDUCE_PROD] = {"ReduceProd", LAUNCH_DTYPES},
        [REDUCE_MIN] = {"ReduceMin", LAUNCH_DTYPES},
        [REDUCE_MAX] = {"ReduceMax", LAUNCH_DTYPES},
        [REDUCE_L1] = {"ReduceL1", LAUNCH_DTYPES},
        [REDUCE_SUM_SQUARE] = {"ReduceSumSquare", LAUNCH_DTYPES},
        [REDUCE_L2] = {"ReduceL2", LAUNCH_FLOATS},
        [REDUCE_LOG_SUM] = {"ReduceLogSum", LAUNCH_FLOATS},
        [REDUCE_LOG_SUM_EXP] = {"ReduceLogSumExp", LAUNCH_FLOATS},
        [REDUCE_ARG_MAX] = {"ArgMax", LAUNCH_DTYPES & ~DTYPES(I64)},
        [REDUCE_ARG_MIN] = {"ArgMin", LAUNCH_DTYPES & ~DTYPES(I64)},
    };
    for (int kind = 0; kind < COUNT_OF(kinds); kind++)
        if (node_is(node, kinds[kind].op) && works_on(node, kinds[kind].dtypes))
            return kind;
    return -1;
}

static bool accepts_reduce(const struct node *node)
{
    return kind_of(node) >= 0;
}

static struct reduction reduction_of(const struct call *call)
{
    struct reduction reduction = {kind_of(call->node), call->in[0], call->out[0],
                                  .prefers_last = attr_int(call->node, "select_last_index")};
    if (reduction.kind >= REDUCE_ARG_MAX) {
        reduction.is_reduced[axis_in(call)] = true;
        return reduction;
    }
    struct axes axes = {0};
    axes_read(call, 1, call->in[0]->shape.rank, &axes);
    bool takes_all = axes.count == 0 && !attr_int(call->node, "noop_with_empty_axes");
    for (int i = 0; i < MAX_RANK; i++)
        reduction.is_reduced[i] = takes_all || axes.has[i];
    return reduction;
}

static void plan_reduce(const struct call *call, struct kernel_plan *plan)
{
    struct reduction reduction = reduction_of(call);
    plan->device_scratch_bytes = reduction_scratch_bytes(&reduction);
}

static bool run_reduce(const struct call *call)
{
    struct reduction reduction = reduction_of(call);
    if (reduction.kind >= REDUCE_ARG_MAX && tensor_count(call->in[0]) == 0)
        return call_fail(call, "the axis is empty, so there is no element to choose");
    return cuda_launched(call,
                         launch_reduction(cuda_stream(call), &reduction, call->device_scratch));
}

const struct kernel cuda_reduce = {"reduce", accepts_reduce, NULL, plan_reduce, run_reduce};

static bool accepts_running_sum(const struct node *node)
{
    return node_is(node, "CumSum") && works_on(node, LAUNCH_DTYPES);
}

static bool run_running_sum(const struct call *call)
{
    struct running_sum sum = {call->in[0], call->out[0],
                              axis_of(call_dim(call, 1, 0), call->in[0]->shape.rank),
                              attr_int(call->node, "exclusive"), attr_int(call->node, "reverse")};
    return cuda_launched(call, launch_running_sum(cuda_stream(call), &sum));
}

const struct kernel cuda_running_sum = {"running-sum", accepts_running_sum, .run = run_running_sum,
                                        INPUT(0)};
