/* The losses of classifiers. */
#include "engine/ops/builder.h"
#include "engine/ops/common/expect.h"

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

#define LOSS_ATTRIBUTES "reduction:s=mean|sum|none ignore_index:i"

const struct op loss_ops[] = {
    {"NegativeLogLikelihoodLoss", "T i T? -> T", .types = {DTYPES_FLOAT},
     .attributes = LOSS_ATTRIBUTES, .infer = infer_likelihood_loss, .run = run_likelihood_loss,
     .batch_axis = batch_axis_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", "T i T? -> T T?", .types = {DTYPES_FLOAT},
     .attributes = LOSS_ATTRIBUTES, .import = import_cross_entropy_loss},
    {0},
};
