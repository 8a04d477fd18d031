/* Between floats and quantized integers. Each step rounds to FP32, as it does in ONNX Runtime. */
#include "engine/ops/network/quantize.h"

#include "engine/ops/common/axes.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#include <math.h>

#define QUANTIZED (DTYPES(I8) | DTYPES(U8) | DTYPES(I16) | DTYPES(U16))

enum { SCALE = 1, ZERO_POINT };
enum { RUN_LENGTH = 256 };

bool node_converts_bytes(const struct node *node)
{
    bool quantizes = node_is(node, "QuantizeLinear");
    if (!quantizes && !node_is(node, "DequantizeLinear"))
        return false;
    const struct tensor *x = &node->inputs[0]->tensor, *y = &node->outputs[0]->tensor;
    const struct tensor *scale = &node->inputs[SCALE]->tensor;
    int64_t precision = attr_int(node, "precision");
    return (quantizes ? x : y)->dtype == DTYPE_F32 &&
           dtype_in((quantizes ? y : x)->dtype, DTYPES_BYTE) && scale->dtype == DTYPE_F32 &&
           shape_is_one_number(&scale->shape) && (precision == 0 || precision == DTYPE_F32);
}

bool quantization_of(const struct node *node, struct quantization *quantization)
{
    double scale, zero = 0;
    if (!node_converts_bytes(node) || !value_as_scalar(node->inputs[SCALE], &scale) ||
        (node->inputs[ZERO_POINT] && !value_as_scalar(node->inputs[ZERO_POINT], &zero)))
        return false;
    const struct value *bytes =
        node_is(node, "QuantizeLinear") ? node->outputs[0] : node->inputs[0];
    *quantization = (struct quantization){bytes->tensor.dtype, (float)scale, (int)zero};
    return scale > 1e-15 && scale < 1e15;
}

static bool infer_granularity(const struct call *call)
{
    const struct shape *x = &call->in[0]->shape, *scale = &call->in[SCALE]->shape;
    int64_t block = attr_int(call->node, "block_size");
    call->out[0]->shape = *x;
    if (!expect_range(call->error, "block_size", block, 0, MAX_ELEMENTS))
        return false;
    if (shape_is_one_number(scale))
        return expect_one_element(call, ZERO_POINT, "the zero point");
    if (x->rank == RANK_UNKNOWN || !shape_is_constant(scale))
        return true;

    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), x->rank, &axis))
        return false;
    int64_t length = x->dims[axis];
    struct shape expected = block ? *x : *SHAPE(length);
    if (block)
        expected.dims[axis] = dim_is_constant(length) ? div_up(length, block) : DIM_UNKNOWN;
    return expect_shape(call, SCALE, "the scale", &expected) &&
           expect_shape(call, ZERO_POINT, "the zero point", scale);
}

static bool infer_quantize(const struct call *call)
{
    const struct tensor *zero = call->in[ZERO_POINT];
    enum dtype *dtype = &call->out[0]->dtype;
    if (!attr_int(call->node, "output_dtype"))
        *dtype = zero ? zero->dtype : DTYPE_U8;
    if (*dtype != DTYPE_NONE && !dtype_in(*dtype, QUANTIZED))
        return call_fail(call, "it cannot quantize to %s", dtype_name(*dtype));
    if (zero && zero->dtype != DTYPE_NONE && zero->dtype != *dtype)
        return call_fail(call, "output_dtype is %s, but the zero point is %s", dtype_name(*dtype),
                         dtype_name(zero->dtype));
    return infer_granularity(call);
}

static bool infer_dequantize(const struct call *call)
{
    enum dtype *dtype = &call->out[0]->dtype;
    if (!attr_int(call->node, "output_dtype"))
        *dtype = call->in[SCALE]->dtype;
    else if (!dtype_in(*dtype, DTYPES_FLOAT))
        return call_fail(call, "it cannot dequantize to %s", dtype_name(*dtype));
    return infer_granularity(call);
}

static double divide(double x, double scale, int64_t precision)
{
    if (precision == DTYPE_F16)
        return f16_to_float(f16_from_double(x / scale));
    if (precision == DTYPE_BF16)
        return bf16_to_float(bf16_from_double(x / scale));
    return precision == DTYPE_F64 ? x / scale : (float)(x / scale);
}

/* One conversion in either direction: from integers, unless the output is of integers. */
struct conversion {
    const struct tensor *from, *to, *scales, *zeros;
    int64_t precision;
};

/* `count` elements from `first`, whose scales start at `parameter` and lie `step` apart. */
static void convert(const struct conversion *job, int64_t first, int64_t count, int64_t parameter,
                    int64_t step)
{
    double values[RUN_LENGTH], scales[RUN_LENGTH], zeros[RUN_LENGTH], low, high;
    bool quantizes = dtype_in(job->to->dtype, QUANTIZED);
    doubles_range(job->to->dtype, &low, &high);
    for (int64_t done = 0; done < count; done += RUN_LENGTH) {
        int64_t length = min_i64(count - done, RUN_LENGTH);
        if (step || done == 0) {
            doubles_read(job->scales, parameter + done, step, length, scales);
            for (int64_t i = 0; i < length; i++)
                zeros[i] = job->zeros ? tensor_get(job->zeros, parameter + done + i * step) : 0;
        }
        doubles_read(job->from, first + done, 1, length, values);
        for (int64_t i = 0; i < length; i++) {
            if (quantizes) {
                double level = rint(divide(values[i], scales[i], job->precision)) + zeros[i];
                values[i] = level > high ? high : level > low ? level : low;
            } else {
                values[i] = (float)(values[i] - zeros[i]) * (float)scales[i];
            }
        }
        doubles_write(job->to, first + done, 1, length, values);
    }
}

static bool run_conversion(const struct call *call)
{
    struct conversion job = {call->in[0], call->out[0], call->in[SCALE], call->in[ZERO_POINT],
                             attr_int(call->node, "precision")};
    const struct shape *shape = &job.from->shape;
    if (shape_is_one_number(&job.scales->shape)) {
        convert(&job, 0, shape_count(shape), 0, 0);
        return true;
    }
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    int64_t length = shape->dims[axis], inner = shape_span(shape, axis + 1, shape->rank);
    int64_t block = attr_int(call->node, "block_size");
    for (int64_t outer = 0; outer < shape_span(shape, 0, axis); outer++) {
        if (!block && inner == 1) {
            convert(&job, outer * length, length, 0, 1);
            continue;
        }
        for (int64_t i = 0; i < length; i++) {
            int64_t parameter = block ? (outer * div_up(length, block) + i / block) * inner : i;
            convert(&job, (outer * length + i) * inner, inner, parameter, block != 0);
        }
    }
    return true;
}

static int batch_axis_conversion(const struct node *node, int input, int axis, int output)
{
    (void)output;
    if (shape_is_one_number(&node->inputs[SCALE]->tensor.shape))
        return input == 0 ? axis : BATCH_MIXED;
    bool has_same_axes = input == 0 || attr_int(node, "block_size") != 0;
    return has_same_axes && axis != node_axis(node) ? axis : BATCH_MIXED;
}

static bool infer_dynamic_quantize(const struct call *call)
{
    for (int i = 0; i < 3; i++) {
        call->out[i]->dtype = i == SCALE ? DTYPE_F32 : DTYPE_U8;
        call->out[i]->shape = i == 0 ? call->in[0]->shape : (struct shape){0};
    }
    return true;
}

void quantize_choose_scale(const struct call *call, float least, float greatest)
{
    float *scale = call->out[SCALE]->data;
    *scale = greatest == least ? 1 : (greatest - least) / UINT8_MAX;
    tensor_set(call->out[ZERO_POINT], 0, rintf(fminf(-least / *scale, UINT8_MAX)));
}

/* The range is that of the whole tensor, so this operator mixes rows. */
static bool run_dynamic_quantize(const struct call *call)
{
    const float *x = call->in[0]->data;
    int64_t count = tensor_count(call->in[0]);
    float least = 0, greatest = 0;
    for (int64_t i = 0; i < count; i++) {
        least = x[i] < least ? x[i] : least;
        greatest = x[i] > greatest ? x[i] : greatest;
    }
    quantize_choose_scale(call, least, greatest);
    struct conversion job = {call->in[0], call->out[0], call->out[SCALE], call->out[ZERO_POINT]};
    convert(&job, 0, count, 0, 0);
    return true;
}

#define CONVERSION_ATTRIBUTES "axis:i=1 block_size:i=0 output_dtype:i=0"

const struct op quantize_ops[] = {
    {"QuantizeLinear", "T U V? -> @output_dtype",
     .types = {DTYPES_FLOAT | DTYPES(I32), DTYPES_FLOAT | DTYPES(I32), QUANTIZED},
     .attributes = CONVERSION_ATTRIBUTES " saturate:i=1 precision:i=0", .flags = OP_ANY_RANK,
     .infer = infer_quantize, .run = run_conversion, .batch_axis = batch_axis_conversion},
    {"DequantizeLinear", "T U T? -> @output_dtype",
     .types = {QUANTIZED | DTYPES(I32), DTYPES_FLOAT}, .attributes = CONVERSION_ATTRIBUTES,
     .flags = OP_ANY_RANK, .infer = infer_dequantize, .run = run_conversion,
     .batch_axis = batch_axis_conversion},
    {"DynamicQuantizeLinear", "f -> a f a", .flags = OP_ANY_RANK, .infer = infer_dynamic_quantize,
     .run = run_dynamic_quantize},
    {0},
};
