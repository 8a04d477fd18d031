/* Softmax, LogSoftmax, and the losses that are built on them. */
#include "engine/ops/axes.h"
#include "engine/ops/doubles.h"
#include "engine/ops/expect.h"
#include "engine/ops/lowering.h"

#include <math.h>

/* Before opset 13, all the axes from `axis` on count as one. */
static bool import_softmax(struct builder *builder, struct node *node, struct value **results)
{
    if (node->opset >= 13)
        return true;
    int64_t axis = attr_find(node, "axis")->is_default ? 1 : attr_int(node, "axis");
    results[0] = emit_over_trailing_axes(builder, node->op->name, node->inputs[0], axis);
    return true;
}

static bool infer_softmax(const struct call *call)
{
    int axis;
    call->out[0]->shape = call->in[0]->shape;
    return call_axis(call, attr_int(call->node, "axis"), call->in[0]->shape.rank, &axis);
}

static void softmax(double *row, int64_t length, bool logarithm)
{
    double peak = -INFINITY, sum = 0;
    for (int64_t i = 0; i < length; i++)
        peak = row[i] > peak ? row[i] : peak;
    for (int64_t i = 0; i < length; i++) {
        double power = exp(row[i] - peak);
        row[i] = logarithm ? row[i] - peak : power;
        sum += power;
    }
    double log_sum = log(sum);
    for (int64_t i = 0; i < length; i++)
        row[i] = logarithm ? row[i] - log_sum : row[i] / sum;
}

static bool run_softmax(const struct call *call)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    int64_t length = shape->dims[axis], inner = shape_span(shape, axis + 1, shape->rank);
    int64_t count = shape_count(shape);
    double *row = doubles_scratch(call, length);
    if (!row)
        return false;
    for (int64_t block = 0; block < count; block += length * inner)
        for (int64_t first = block; first < block + inner; first++) {
            doubles_read(call->in[0], first, inner, length, row);
            softmax(row, length, call->node->op->variant);
            doubles_write(call->out[0], first, inner, length, row);
        }
    return true;
}

static double flops_softmax(const struct call *call)
{
    return 5.0 * (double)tensor_count(call->out[0]);
}

/* ---- Losses ---------------------------------------------------------------------------------- */

enum loss_reduction { LOSS_MEAN, LOSS_SUM, LOSS_NONE };

static bool infer_likelihood_loss(const struct call *call)
{
    if (!expect_rank(call, 0, "the input", 2, MAX_RANK))
        return false;
    const struct shape *x = &call->in[0]->shape;
    struct shape targets = {x->rank - 1, {x->dims[0]}};
    for (int i = 1; i < targets.rank; i++)
        targets.dims[i] = x->dims[i + 1];
    call->out[0]->shape =
        attr_choice(call->node, "reduction") == LOSS_NONE ? targets : (struct shape){0};
    return expect_shape(call, 1, "the target", &targets) &&
           expect_shape(call, 2, "the weight", SHAPE(x->dims[1]));
}

static bool run_likelihood_loss(const struct call *call)
{
    const struct tensor *x = call->in[0], *targets = call->in[1], *weights = call->in[2];
    const struct attr *ignored = attr_find(call->node, "ignore_index");
    enum loss_reduction reduction = attr_choice(call->node, "reduction");
    int64_t classes = x->shape.dims[1], inner = shape_span(&x->shape, 2, x->shape.rank);
    int64_t count = tensor_count(targets);
    double total = 0, total_weight = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t target = tensor_get_int(targets, i);
        double loss = 0;
        if (!ignored || target != ignored->i) {
            if (!expect_range(call->error, "a target", target, 0, classes - 1))
                return false;
            double weight = weights ? tensor_get(weights, target) : 1;
            loss = -weight * tensor_get(x, (i / inner * classes + target) * inner + i % inner);
            total += loss;
            total_weight += weight;
        }
        if (reduction == LOSS_NONE)
            tensor_set(call->out[0], i, loss);
    }
    if (reduction != LOSS_NONE)
        tensor_set(call->out[0], 0, reduction == LOSS_MEAN ? total / total_weight : total);
    return true;
}

static int batch_axis_likelihood_loss(const struct node *node, int input, int axis, int output)
{
    (void)output;
    if (attr_choice(node, "reduction") != LOSS_NONE || input == 2 || (input == 0 && axis == 1))
        return BATCH_MIXED;
    return input == 0 && axis > 1 ? axis - 1 : axis;
}

static bool import_cross_entropy_loss(struct builder *builder, struct node *node,
                                      struct value **results)
{
    const struct attr *ignored = attr_find(node, "ignore_index");
    const struct attr *attrs = ATTRS(ATTR_STRING("reduction", attr_string(node, "reduction")),
                                     ignored ? *ignored : (struct attr){0});
    results[1] = emit_with(builder, "LogSoftmax", ATTRS(ATTR_INT("axis", 1)), node->inputs[0]);
    results[0] = emit_with(builder, "NegativeLogLikelihoodLoss", attrs, results[1], node->inputs[1],
                           node->inputs[2]);
    return true;
}

#define SOFTMAX(logarithm)                                                       \
    .attributes = "axis:i=-1", .variant = (logarithm), .import = import_softmax, \
    .infer = infer_softmax, .run = run_softmax, .batch_axis = batch_across_axis, \
    .flops = flops_softmax
#define LOSS_ATTRIBUTES "reduction:s=mean|sum|none ignore_index:i"

const struct op softmax_ops[] = {
    {"Softmax", "T -> T", .types = {DTYPES_FLOAT}, SOFTMAX(false)},
    {"LogSoftmax", "T -> T", .types = {DTYPES_FLOAT}, SOFTMAX(true)},
    {"NegativeLogLikelihoodLoss", "T i T? -> T", .types = {DTYPES_FLOAT},
     .attributes = LOSS_ATTRIBUTES, .infer = infer_likelihood_loss, .run = run_likelihood_loss,
     .batch_axis = batch_axis_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", "T i T? -> T T?", .types = {DTYPES_FLOAT},
     .attributes = LOSS_ATTRIBUTES, .import = import_cross_entropy_loss},
    {0},
};
