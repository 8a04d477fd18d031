/* Reductions over axes, and running sums and products along one. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/lowering.h"

#include <math.h>

enum reduction { SUM, MEAN, PROD, MIN, MAX, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static enum wide_op op_of(enum reduction reduction)
{
    switch (reduction) {
    case PROD: return WIDE_MUL;
    case MIN: return WIDE_MIN;
    case MAX: return WIDE_MAX;
    case LOG_SUM_EXP: return WIDE_LOG_ADD_EXP;
    default: return WIDE_ADD;
    }
}

/* The result for no elements at all. */
static union wide identity_of(enum wide_op op, enum wide_kind kind, enum dtype dtype)
{
    if (op == WIDE_ADD || op == WIDE_MUL)
        return kind == WIDE_FLOAT ? (union wide){.f = op == WIDE_MUL}
                                  : (union wide){.i = op == WIDE_MUL};
    if (kind == WIDE_FLOAT)
        return (union wide){.f = op == WIDE_MIN ? INFINITY : -INFINITY};
    bool is_signed = dtype_in(dtype, DTYPES_SIGNED);
    uint64_t greatest = UINT64_MAX >> (64 - 8 * dtype_size(dtype) + is_signed);
    return (union wide){.u = op == WIDE_MIN ? greatest : is_signed ? ~greatest : 0};
}

/* ---- Reductions ------------------------------------------------------------------------------ */

static struct axes all_if_none(const struct node *node, struct axes axes, int rank)
{
    return axes.count == 0 && !attr_int(node, "noop_with_empty_axes") ? axes_first(rank) : axes;
}

static struct shape reduced_shape(const struct shape *from, const struct axes *axes, bool keep)
{
    struct shape to = {0};
    for (int i = 0; i < from->rank; i++)
        if (keep || !axes->has[i])
            to.dims[to.rank++] = axes->has[i] ? 1 : from->dims[i];
    return to;
}

static bool infer_reduce(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    bool keep = attr_int(call->node, "keepdims");
    struct axes axes;
    if (!axes_read(call, 1, from->rank, &axes))
        return false;
    if (!axes.is_known)
        return (!keep && axes.count < 0) ||
               set_rank(call, to, from->rank - (keep ? 0 : axes.count));
    axes = all_if_none(call->node, axes, from->rank);
    *to = reduced_shape(from, &axes, keep);
    return true;
}

static void prepare_terms(enum reduction reduction, enum wide_kind kind, union wide *run,
                          int64_t count)
{
    for (int64_t i = 0; reduction == L1 && i < count; i++) {
        if (kind == WIDE_FLOAT)
            run[i].f = fabs(run[i].f);
        else if (kind == WIDE_SIGNED && run[i].i < 0)
            run[i].u = -run[i].u;
    }
    for (int64_t i = 0; (reduction == L2 || reduction == SUM_SQUARE) && i < count; i++) {
        if (kind == WIDE_FLOAT)
            run[i].f *= run[i].f;
        else
            run[i].u *= run[i].u;
    }
}

static void finish_totals(enum reduction reduction, enum wide_kind kind, union wide *totals,
                          int64_t count, int64_t terms)
{
    union wide divisor =
        kind == WIDE_FLOAT ? (union wide){.f = (double)terms} : (union wide){.i = terms};
    for (int64_t i = 0; i < count; i++) {
        if (reduction == MEAN)
            wide_combine(WIDE_DIV, kind, &totals[i], &divisor, 1);
        else if (reduction == L2)
            totals[i].f = sqrt(totals[i].f);
        else if (reduction == LOG_SUM)
            totals[i].f = log(totals[i].f);
    }
}

/* Combines a run into its first element, by halves, so that no step waits for the one before. */
static void fold(enum wide_op op, enum wide_kind kind, union wide *run, int64_t count)
{
    for (; count > 1; count -= count / 2)
        wide_combine(op, kind, run, run + count - count / 2, count / 2);
}

static bool run_reduce(const struct call *call)
{
    const struct tensor *x = call->in[0], *y = call->out[0];
    enum reduction reduction = call->node->op->variant;
    enum wide_op op = op_of(reduction);
    bool needs_floats = reduction == L2 || reduction == LOG_SUM || reduction == LOG_SUM_EXP;
    enum wide_kind kind = needs_floats ? WIDE_FLOAT : wide_kind_of(x->dtype);
    int64_t count = tensor_count(y);
    struct axes axes;
    union wide *totals = call_scratch(call, count, sizeof *totals);
    if (!totals || !axes_read(call, 1, x->shape.rank, &axes))
        return false;
    union wide identity = identity_of(op, kind, x->dtype), run[WIDE_RUN];
    copy_strided(totals, &identity, 0, count, sizeof identity);

    axes = all_if_none(call->node, axes, x->shape.rank);
    struct shape kept = reduced_shape(&x->shape, &axes, true);
    struct view view = view_broadcast(&kept, &x->shape);
    struct walk walk;
    walk_start(&walk, &x->shape, &view, 1, WIDE_RUN);
    while (walk_next(&walk)) {
        if (!call_goes_on(call))
            return false;
        wide_read(run, kind, x, walk.position, 1, walk.length);
        prepare_terms(reduction, kind, run, walk.length);
        if (walk.step[0] == 0)
            fold(op, kind, run, walk.length);
        wide_combine(op, kind, totals + walk.at[0], run, walk.step[0] == 0 ? 1 : walk.length);
    }
    finish_totals(reduction, kind, totals, count, tensor_count(x) / count);
    wide_write(y, 0, totals, kind, count);
    return true;
}

static int batch_reduce(const struct node *node, int input, int axis, int output)
{
    (void)output;
    int rank = value_rank(node->inputs[0]), place = axis;
    struct axes axes = all_if_none(node, axes_of(node, 1, rank), rank);
    if (input != 0 || !axes.is_known || axes.has[axis])
        return BATCH_MIXED;
    for (int i = 0; i < axis && !attr_int(node, "keepdims"); i++)
        place -= axes.has[i];
    return place;
}

static double flops_reduce(const struct call *call)
{
    return (double)tensor_count(call->in[0]);
}

/* ---- CumSum, CumProd and LogCumSumExp -------------------------------------------------------- */

static bool infer_running(const struct call *call)
{
    struct axes axes;
    call->out[0]->shape = call->in[0]->shape;
    return expect_one_element(call, 1, "axis") &&
           axes_read(call, 1, call->in[0]->shape.rank, &axes);
}

/* Runs along the axis for `count` adjacent lines at once. `stride` is negative in reverse. */
static void accumulate(const struct call *call, bool is_exclusive, int64_t at, int64_t stride,
                       int64_t steps, int64_t count)
{
    const struct tensor *x = call->in[0];
    enum wide_op op = op_of(call->node->op->variant);
    enum wide_kind kind = wide_kind_of(x->dtype);
    union wide identity = identity_of(op, kind, x->dtype), totals[WIDE_RUN], run[WIDE_RUN];
    copy_strided(totals, &identity, 0, count, sizeof identity);
    for (int64_t step = 0; step < steps; step++, at += stride) {
        wide_read(run, kind, x, at, 1, count);
        if (is_exclusive)
            wide_write(call->out[0], at, totals, kind, count);
        wide_combine(op, kind, totals, run, count);
        if (!is_exclusive)
            wide_write(call->out[0], at, totals, kind, count);
    }
}

static bool run_running(const struct call *call)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(call_dim(call, 1, 0), shape->rank);
    int64_t steps = shape->dims[axis], inner = shape_span(shape, axis + 1, shape->rank);
    bool is_exclusive = attr_int(call->node, "exclusive"),
         is_reverse = attr_int(call->node, "reverse");
    for (int64_t o = 0, outer = shape_span(shape, 0, axis); o < outer; o++) {
        if (!call_goes_on(call))
            return false;
        int64_t first = (o * steps + (is_reverse ? steps - 1 : 0)) * inner;
        for (int64_t i = 0; i < inner; i += WIDE_RUN)
            accumulate(call, is_exclusive, first + i, is_reverse ? -inner : inner, steps,
                       min_i64(inner - i, WIDE_RUN));
    }
    return true;
}

static int batch_running(const struct node *node, int input, int axis, int output)
{
    (void)output;
    struct axes axes = axes_of(node, 1, value_rank(node->inputs[0]));
    return input == 0 && axes.is_known && !axes.has[axis] ? axis : BATCH_MIXED;
}

#define REDUCE(op_name, set, reduction)                                                           \
    {                                                                                             \
        .name = (op_name), .signature = "T i? -> T", .types = {set},                              \
        .attributes = "axes:I>1 keepdims:i=1 noop_with_empty_axes:i=0", .shape_inputs = INPUT(1), \
        .variant = (reduction), .import = import_set_of_axes, .infer = infer_reduce,              \
        .run = run_reduce, .batch_axis = batch_reduce, .flops = flops_reduce                      \
    }
#define RUNNING(op_name, reduction)                                           \
    {                                                                         \
        .name = (op_name), .signature = "T i -> T", .types = {DTYPES_NUMBER}, \
        .attributes = "exclusive:i=0 reverse:i=0", .shape_inputs = INPUT(1),  \
        .variant = (reduction), .infer = infer_running, .run = run_running,   \
        .batch_axis = batch_running                                           \
    }

const struct op reduce_ops[] = {
    REDUCE("ReduceL1", DTYPES_NUMBER, L1),
    REDUCE("ReduceL2", DTYPES_NUMBER, L2),
    REDUCE("ReduceLogSum", DTYPES_NUMBER, LOG_SUM),
    REDUCE("ReduceLogSumExp", DTYPES_NUMBER, LOG_SUM_EXP),
    REDUCE("ReduceMax", DTYPES_PLAIN, MAX),
    REDUCE("ReduceMean", DTYPES_NUMBER, MEAN),
    REDUCE("ReduceMin", DTYPES_PLAIN, MIN),
    REDUCE("ReduceProd", DTYPES_NUMBER, PROD),
    REDUCE("ReduceSum", DTYPES_NUMBER, SUM),
    REDUCE("ReduceSumSquare", DTYPES_NUMBER, SUM_SQUARE),
    RUNNING("CumProd", PROD),
    RUNNING("CumSum", SUM),
    {"LogCumSumExp", "T ~i -> T", .types = {DTYPES_FLOAT}, .attributes = "axis:i=0>1",
     .shape_inputs = INPUT(1), .variant = LOG_SUM_EXP, .infer = infer_running, .run = run_running,
     .batch_axis = batch_running},
    {0},
};
