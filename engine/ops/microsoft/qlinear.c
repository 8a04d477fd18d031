/*
 * The operators that ONNX Runtime's static quantization writes. Most are a standard operator
 * between DequantizeLinear and QuantizeLinear.
 */
#include "engine/ops/microsoft/microsoft.h"
#include "engine/ops/network/conv.h"
#include "engine/ops/network/integer.h"

#include <string.h>

#define QLINEAR DOMAIN "QLinear"

/* Three inputs: integers, their scale and their zero point. */
static struct value *dequantize(struct builder *builder, struct value *const *inputs)
{
    return emit(builder, "DequantizeLinear", inputs[0], inputs[1], inputs[2]);
}

/* The last two inputs are the result's scale and zero point. */
static struct value *quantize(struct builder *builder, const struct node *node, struct value *y)
{
    struct value *scale = node->inputs[node->input_count - 2];
    struct value *zero = node->inputs[node->input_count - 1];
    return emit(builder, "QuantizeLinear", y, scale,
                zero ? zero : emit_scalar_like(builder, node->inputs[0], 0));
}

static bool import_standard(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = emit_node(builder, node->op->name + strlen(DOMAIN), attrs_of(builder, node),
                           node->inputs, node->input_count, 1)[0];
    return true;
}

/* The operands follow `variant` inputs that are not quantized. */
static bool import_qlinear(struct builder *builder, struct node *node, struct value **results)
{
    struct value *operands[3] = {node->inputs[0]};
    int count = node->op->variant;
    for (int i = count; i < node->input_count - 2; i += 3)
        operands[count++] = dequantize(builder, node->inputs + i);
    const char *op = node->op->name + strlen(QLINEAR);
    results[0] = quantize(builder, node,
                          emit_node(builder, op, attrs_of(builder, node), operands, count, 1)[0]);
    return true;
}

static bool import_global_pool(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = dequantize(builder, node->inputs), *axes = emit_axes_from(builder, x, 2);
    if (attr_int(node, "channels_last"))
        axes = emit(builder, "Sub", axes, emit_int(builder, 1));
    results[0] = quantize(builder, node, emit(builder, "ReduceMean", x, axes));
    return true;
}

static bool import_softmax(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = dequantize(builder, node->inputs);
    int64_t axis = attr_int(node, "axis");
    struct value *y = attr_int(node, "opset") < 13
                          ? emit_over_trailing_axes(builder, "Softmax", x, axis)
                          : emit_with(builder, "Softmax", ATTRS(ATTR_INT("axis", axis)), x);
    results[0] = quantize(builder, node, y);
    return true;
}

/* Here the result's scale and zero point come first. */
static bool import_concat(struct builder *builder, struct node *node, struct value **results)
{
    int count = node->input_count / 3;
    if (node->input_count % 3 != 2)
        return builder_fail(builder, "it has %d inputs, but needs 2 and then 3 for each tensor",
                            node->input_count);
    struct value **parts = arena_new(builder->graph->arena, struct value *, count);
    for (int i = 0; i < count; i++)
        parts[i] = dequantize(builder, node->inputs + 2 + 3 * i);
    struct value *joined =
        emit_node(builder, "Concat", attrs_of(builder, node), parts, count, 1)[0];
    results[0] = emit(builder, "QuantizeLinear", joined, node->inputs[0], node->inputs[1]);
    return true;
}

static bool import_conv(struct builder *builder, struct node *node, struct value **results)
{
    bool is_last = attr_int(node, "channels_last");
    attr_remove(node, "channels_last");
    if (is_last)
        node_set_input(builder->graph, node, 0, emit_channels_first(builder, node->inputs[0]));
    import_standard(builder, node, results);
    results[0] = is_last ? emit_channels_last(builder, results[0]) : results[0];
    return true;
}

/* With no scale for the result, that is FP32. */
static bool import_gemm(struct builder *builder, struct node *node, struct value **results)
{
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, C, Y_SCALE, Y_ZERO };
    struct value **in = node->inputs, *a = in[A], *b = in[B];
    if (!builder_expect_rank(builder, a, "A", 2) || !builder_expect_rank(builder, b, "B", 2))
        return false;
    if (!in[Y_SCALE] != !in[Y_ZERO])
        return builder_fail(builder, "it needs both y_scale and y_zero_point, or neither");
    a = attr_int(node, "transA") ? emit_transpose(builder, a, INTS(1, 0)) : a;
    b = attr_int(node, "transB") ? emit_transpose(builder, b, INTS(1, 0)) : b;
    struct value *sums = emit(builder, "MatMulInteger", a, b, in[A_ZERO], in[B_ZERO]);
    sums = in[C] ? emit(builder, "Add", sums, in[C]) : sums;
    struct value *scale = emit(builder, "Mul", in[A_SCALE],
                               emit_scalar(builder, DTYPE_F32, attr_float(node, "alpha")));
    scale = emit(builder, "Mul", scale, in[B_SCALE]);
    results[0] = in[Y_SCALE] ? emit_requantized(builder, sums, scale, in[Y_SCALE], in[Y_ZERO])
                             : emit(builder, "Mul", emit_cast(builder, sums, DTYPE_F32), scale);
    return true;
}

#define UNARY "T f T? f T? -> T", .types = {DTYPES_BYTE}
#define BINARY "T f T? T f T? f T? -> T", .types = {DTYPES_BYTE}

const struct op qlinear_ops[] = {
    {DOMAIN "QuantizeLinear", "T T U? -> a", .types = {DTYPES_FLOAT, DTYPES_INTEGER},
     .attributes = "axis:i", .import = import_standard},
    {DOMAIN "DequantizeLinear", "T U T? -> U", .types = {DTYPES_INTEGER, DTYPES_FLOAT},
     .attributes = "axis:i", .import = import_standard},
    {DOMAIN "QGemm", "T f T U f U w? f? V? -> a", .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_BYTE},
     .attributes = "alpha:f=1 transA:i=0 transB:i=0", .import = import_gemm},
    {QLINEAR "Conv", "T f T U f U f V w? -> V", .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_BYTE},
     .attributes = CONV_ATTRIBUTES "channels_last:i=0", .import = import_conv},
    {QLINEAR "Add", BINARY, .import = import_qlinear},
    {QLINEAR "Mul", BINARY, .import = import_qlinear},
    {QLINEAR "Sigmoid", UNARY, .import = import_qlinear},
    {QLINEAR "LeakyRelu", UNARY, .attributes = "alpha:f", .import = import_qlinear},
    {QLINEAR "AveragePool", UNARY,
     .attributes =
         WINDOW_ATTRIBUTES "kernel_shape:I! ceil_mode:i count_include_pad:i channels_last:i",
     .import = import_qlinear},
    {QLINEAR "Where", "b T f T T f T f T -> T", .types = {DTYPES_BYTE}, .variant = 1,
     .import = import_qlinear},
    {QLINEAR "GlobalAveragePool", UNARY, .attributes = "channels_last:i=0",
     .import = import_global_pool},
    {QLINEAR "Softmax", UNARY, .attributes = "axis:i=-1 opset:i!", .import = import_softmax},
    {QLINEAR "Concat", "f T a* -> T", .types = {DTYPES_BYTE}, .attributes = "axis:i!",
     .import = import_concat},
    {0},
};
