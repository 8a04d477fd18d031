/* FP32 reductions. Each run of adjacent axes is a stage, which reduces the result of the last. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/tensor/folding.h"
#include "engine/ops/common/axes.h"

static const struct reduction {
    const char *op;
    enum reduction_kind first, later; /* of the stages */
    bool takes_root;
} reductions[] = {
    {"ReduceSum", REDUCTION_SUM, REDUCTION_SUM},
    {"ReduceMean", REDUCTION_MEAN, REDUCTION_MEAN},
    {"ReduceL1", REDUCTION_SUM_OF_MAGNITUDES, REDUCTION_SUM},
    {"ReduceSumSquare", REDUCTION_SUM_OF_SQUARES, REDUCTION_SUM},
    {"ReduceL2", REDUCTION_SUM_OF_SQUARES, REDUCTION_SUM, .takes_root = true},
    {"ReduceMax", REDUCTION_MAX, REDUCTION_MAX},
    {"ReduceMin", REDUCTION_MIN, REDUCTION_MIN},
    {"ReduceLogSumExp", REDUCTION_LOG_SUM_EXP, REDUCTION_LOG_SUM_EXP},
};

static const struct reduction *reduction_of(const struct node *node)
{
    for (int i = 0; i < COUNT_OF(reductions); i++)
        if (node_is_f32(node, reductions[i].op))
            return &reductions[i];
    return NULL;
}

static bool accepts(const struct node *node)
{
    return reduction_of(node);
}

struct stages {
    const struct reduction *reduction;
    int count;
    struct folding foldings[MAX_RANK];
};

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct shape shape = call->in[0]->shape;
    struct axes axes;
    axes_read(call, 1, shape.rank, &axes);
    if (axes.count == 0 && !attr_int(call->node, "noop_with_empty_axes"))
        axes = axes_first(shape.rank);
    plan->declined = shape_count(&shape) == 0;

    struct stages *stages = arena_new(plan->arena, struct stages, 1);
    *stages = (struct stages){reduction_of(call->node)};
    for (int from = 0, to; from < shape.rank; from = to + 1) {
        for (to = from; to < shape.rank && (axes.has[to] || shape.dims[to] == 1);)
            to++;
        if (shape_span(&shape, from, to) > 1)
            stages->foldings[stages->count++] = folding_of(&shape, from, to);
        for (int axis = from; axis < to; axis++)
            shape.dims[axis] = 1;
    }
    if (stages->count == 0)
        stages->foldings[stages->count++] = folding_of(&shape, 0, 0);
    plan->params = stages;
}

struct stage {
    const struct routines *routines;
    const struct folding *folding;
    enum reduction_kind kind;
    float scale;
    bool takes_root;
    const float *x;
    float *y;
};

static void reduce_lines(const void *context, const struct lines *lines)
{
    const struct stage *stage = context;
    int64_t length = stage->folding->length, inner = stage->folding->inner;
    const float *x = stage->x + lines->offset;
    float *y = stage->y + lines->first;
    if (inner == 1)
        stage->routines->reduce_rows(&(struct reduction_block){stage->kind, x, lines->count, length,
                                                               length, stage->scale, y});
    else
        stage->routines->reduce_columns(&(struct reduction_block){
            stage->kind, x, length, lines->count, inner, stage->scale, y});
    if (stage->takes_root)
        stage->routines->unary(&(struct unary){UNARY_SQRT}, y, y, lines->count);
}

static bool run(const struct call *call)
{
    const struct stages *stages = call->params;
    const struct reduction *reduction = stages->reduction;
    const float *x = input_floats(call, 0);
    for (int i = 0; i < stages->count; i++) {
        const struct folding *folding = &stages->foldings[i];
        bool is_last = i == stages->count - 1;
        float *y = is_last ? call->out[0]->data
                           : call_scratch(call, folding->outer * folding->inner, sizeof(float));
        if (!y)
            return false;
        struct stage stage = {call->state,
                              folding,
                              i == 0 ? reduction->first : reduction->later,
                              reduction->first == REDUCTION_MEAN ? 1 / (float)folding->length : 1,
                              is_last && reduction->takes_root,
                              x,
                              y};
        folding_for(call->team, folding, 1, reduce_lines, &stage);
        x = y;
    }
    return true;
}

const struct kernel cpu_reduce = {"reduce", accepts, prepare_routines, plan, run};
