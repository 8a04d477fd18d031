#include "engine/ops/common/doubles.h"

#include <math.h>

void doubles_read(const struct tensor *tensor, int64_t first, int64_t stride, int64_t count,
                  double *values)
{
    const float *floats = tensor->data;
    if (tensor->dtype == DTYPE_F32)
        for (int64_t i = 0; i < count; i++)
            values[i] = floats[first + i * stride];
    else if (tensor->dtype == DTYPE_U8)
        for (int64_t i = 0; i < count; i++)
            values[i] = ((const uint8_t *)tensor->data)[first + i * stride];
    else if (tensor->dtype == DTYPE_I8)
        for (int64_t i = 0; i < count; i++)
            values[i] = ((const int8_t *)tensor->data)[first + i * stride];
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = tensor_get(tensor, first + i * stride);
}

void doubles_write(const struct tensor *tensor, int64_t first, int64_t stride, int64_t count,
                   const double *values)
{
    float *floats = tensor->data;
    if (tensor->dtype == DTYPE_F32)
        for (int64_t i = 0; i < count; i++)
            floats[first + i * stride] = (float)values[i];
    else if (dtype_in(tensor->dtype, DTYPES(U8) | DTYPES(I8)))
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)tensor->data)[first + i * stride] =
                fabs(values[i]) < 256 ? (uint8_t)(int)values[i] : 0;
    else
        for (int64_t i = 0; i < count; i++)
            tensor_set(tensor, first + i * stride, values[i]);
}

void doubles_finish(const struct call *call, int64_t first, int64_t stride, int64_t count,
                    double *sums)
{
    if (call->in[3])
        for (int64_t i = 0; i < count; i++)
            sums[i] += tensor_get(call->in[3], first + i * stride);
    if (call->node->activation.kind != ACTIVATION_NONE)
        for (int64_t i = 0; i < count; i++)
            sums[i] = activation_apply(&call->node->activation, sums[i]);
    doubles_write(call->out[0], first, stride, count, sums);
}

double *doubles_scratch(const struct call *call, int64_t count)
{
    return call_scratch(call, count, sizeof(double));
}

double *doubles_of(const struct call *call, int input)
{
    return doubles_or(call, input, tensor_count(call->in[input]), 0);
}

double *doubles_or(const struct call *call, int input, int64_t count, double fallback)
{
    double *values = doubles_scratch(call, count);
    if (values && call->in[input])
        doubles_read(call->in[input], 0, 1, count, values);
    else if (values)
        for (int64_t i = 0; i < count; i++)
            values[i] = fallback;
    return values;
}

void doubles_range(enum dtype dtype, double *low, double *high)
{
    double count = ldexp(1, 8 * (int)dtype_size(dtype));
    *low = dtype_in(dtype, DTYPES_SIGNED) ? -count / 2 : 0;
    *high = *low + count - 1;
}

/* Several sums, so that one addition need not wait for the last. */
double doubles_dot(const double *a, const double *b, int64_t count)
{
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sums[0] += a[i] * b[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
