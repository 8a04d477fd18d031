/* Softmax and LogSoftmax. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/lowering.h"

#include <math.h>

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
            if (!call_goes_on(call))
                return false;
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

#define SOFTMAX(logarithm)                                                                  \
    .attributes = "axis:i=-1", .variant = (logarithm), .import = import_over_trailing_axes, \
    .infer = infer_along_axis, .run = run_softmax, .batch_axis = batch_across_axis,         \
    .flops = flops_softmax

const struct op softmax_ops[] = {
    {"Softmax", "T -> T", .types = {DTYPES_FLOAT}, SOFTMAX(false)},
    {"LogSoftmax", "T -> T", .types = {DTYPES_FLOAT}, SOFTMAX(true)},
    {0},
};
