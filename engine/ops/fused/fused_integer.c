/* The quantized layers that passes make. */
#include "engine/ops/fused/fused_integer.h"

#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/network/conv.h"
#include "engine/ops/network/matmul.h"
#include "engine/ops/network/quantize.h"
#include "engine/ops/table.h"

#include <math.h>

static void set_rounded(const struct tensor *y, int64_t index, float value, int64_t zero)
{
    double low, high, level = rintf(value) + (double)zero;
    doubles_range(y->dtype, &low, &high);
    tensor_set(y, index, level > high ? high : level > low ? level : low);
}

/* ---- IntegerConv and IntegerMatMul ----------------------------------------------------------- */

static bool is_conv(const struct call *call)
{
    return node_is(call->node, "IntegerConv");
}

/* Calls the shape rule or the code of the plain operator, on the inputs that it knows. */
static bool call_plain(const struct call *call, bool runs, struct tensor *sums)
{
    const struct op *op = op_find(is_conv(call) ? "ConvInteger" : "MatMulInteger");
    struct call plain = *call;
    plain.in = (const struct tensor *[]){call->in[LAYER_X], call->in[LAYER_W],
                                         call->in[LAYER_X_ZERO], call->in[LAYER_W_ZERO]};
    plain.out = &sums;
    return (runs ? op->run : op->infer)(&plain);
}

static bool infer_layer(const struct call *call)
{
    const struct tensor *zero = call->in[LAYER_Y_ZERO];
    call->out[0]->dtype = zero ? zero->dtype : call->in[LAYER_SCALES] ? DTYPE_F32 : DTYPE_I32;
    return call->in[LAYER_X]->shape.rank == RANK_UNKNOWN ||
           (call_plain(call, false, call->out[0]) &&
            expect_shape(call, LAYER_RESIDUAL, "the residual", &call->out[0]->shape));
}

static float element(const struct call *call, int input, int64_t index, float absent)
{
    return call->in[input] ? ((const float *)call->in[input]->data)[index] : absent;
}

static void finish_sum(const struct call *call, int64_t index, int64_t column, uint32_t sum)
{
    const struct tensor *y = call->out[0], *offsets = call->in[LAYER_OFFSETS];
    sum += offsets ? (uint32_t)tensor_get_int(offsets, column) : 0;
    if (y->dtype == DTYPE_I32) {
        tensor_set_int(y, index, sum);
        return;
    }
    float scale = element(call, LAYER_X_SCALE, 0, 1) * element(call, LAYER_SCALES, column, 1);
    float value = fmaf((float)(int32_t)sum, scale, element(call, LAYER_BIAS, column, 0)) +
                  element(call, LAYER_RESIDUAL, index, 0);
    value = (float)activation_apply(&call->node->activation, value);
    if (y->dtype == DTYPE_F32)
        tensor_set(y, index, value);
    else
        set_rounded(y, index, value, tensor_get_int(call->in[LAYER_Y_ZERO], 0));
}

static bool run_layer(const struct call *call)
{
    const struct shape *shape = &call->out[0]->shape;
    int64_t count = shape_count(shape);
    struct tensor sums = {DTYPE_I32, *shape, call_scratch(call, count, sizeof(int32_t))};
    if (!sums.data || !call_plain(call, true, &sums))
        return false;
    int axis = is_conv(call) && !attr_int(call->node, "channels_last") ? 1 : shape->rank - 1;
    int64_t inner = shape_span(shape, axis + 1, shape->rank);
    for (int64_t i = 0; i < count; i++)
        finish_sum(call, i, i / inner % shape->dims[axis], ((const uint32_t *)sums.data)[i]);
    return true;
}

/* ---- IntegerAdd ------------------------------------------------------------------------------ */

static bool infer_add(const struct call *call)
{
    call->out[0]->shape = call->in[0]->shape;
    return expect_shape(call, 1, "B", &call->in[0]->shape);
}

/* round(activation((a - a_zero) * a_scale + (b - b_zero) * b_scale)) + y_zero, saturated. */
static bool run_add(const struct call *call)
{
    const struct node *node = call->node;
    int64_t a_zero = attr_int(node, "a_zero"), b_zero = attr_int(node, "b_zero"),
            y_zero = attr_int(node, "y_zero");
    float a_scale = attr_float(node, "a_scale"), b_scale = attr_float(node, "b_scale");
    for (int64_t i = 0, count = tensor_count(call->out[0]); i < count; i++) {
        float sum = fmaf((float)(tensor_get_int(call->in[0], i) - a_zero), a_scale,
                         (float)(tensor_get_int(call->in[1], i) - b_zero) * b_scale);
        set_rounded(call->out[0], i, (float)activation_apply(&node->activation, sum), y_zero);
    }
    return true;
}

#define LAYER                                                                                     \
    "T U f? f? T? U? w? f? f? V? -> a", .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_BYTE},         \
                                        .flags = OP_INTERNAL | OP_ANY_RANK, .infer = infer_layer, \
                                        .run = run_layer

const struct op fused_integer_ops[] = {
    {"IntegerConv", LAYER, .attributes = CONV_ATTRIBUTES "channels_last:i=0", .flops = conv_flops},
    {"IntegerMatMul", LAYER, .flops = product_flops},
    {"IntegerAdd", "T U -> @to", .types = {DTYPES_BYTE, DTYPES_BYTE},
     .attributes = "a_scale:f! a_zero:i! b_scale:f! b_zero:i! y_zero:i! to:i!",
     .flags = OP_INTERNAL, .infer = infer_add, .run = run_add},
    {0},
};
