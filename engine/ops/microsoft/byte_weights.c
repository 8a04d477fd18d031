/* Layers of floats whose weights are bytes, as ONNX Runtime's dynamic quantization leaves them. */
#include "engine/ops/microsoft/microsoft.h"
#include "engine/ops/network/integer.h"
#include "engine/ops/network/recurrent.h"

struct value *emit_scaled_product(struct builder *builder, struct quantized a, struct quantized b)
{
    struct value *sums = emit(builder, "MatMulInteger", a.bytes, b.bytes, a.zero, b.zero);
    return emit(
        builder, "Mul", emit_cast(builder, sums, DTYPE_F32),
        emit(builder, "Mul", emit_widened(builder, a.scale), emit_widened(builder, b.scale)));
}

static struct quantized emit_quantized(struct builder *builder, struct value *x)
{
    struct value **parts = emit_node(builder, "DynamicQuantizeLinear", NULL, &x, 1, 3);
    return (struct quantized){parts[0], parts[1], parts[2]};
}

static bool import_dynamic_product(struct builder *builder, struct node *node,
                                   struct value **results)
{
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    struct value **in = node->inputs;
    struct value *y = emit_scaled_product(builder, emit_quantized(builder, in[A]),
                                          (struct quantized){in[B], in[B_SCALE], in[B_ZERO]});
    results[0] = emit_plus(builder, y, in[BIAS]);
    return true;
}

static bool import_scaled_product(struct builder *builder, struct node *node,
                                  struct value **results)
{
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    struct value **in = node->inputs;
    struct value *y =
        emit_scaled_product(builder, (struct quantized){in[A], in[A_SCALE], in[A_ZERO]},
                            (struct quantized){in[B], in[B_SCALE], in[B_ZERO]});
    results[0] = emit_cast_like(builder, emit_plus(builder, y, emit_widened(builder, in[BIAS])),
                                in[A_SCALE]);
    return true;
}

/* The bytes are [directions, inputs, gates], with a scale for each direction or for each gate. */
static struct value *recurrent_weights(struct builder *builder, struct value *bytes,
                                       struct value *const *scale_and_zero)
{
    struct value *shape = emit_concat(
        builder, 0, VALUES(emit_dim(builder, bytes, 0), emit_ints(builder, INTS(1, -1))));
    struct value *zero = emit(builder, "Reshape", scale_and_zero[1], shape);
    struct value *levels = emit(builder, "Sub", emit_cast(builder, bytes, DTYPE_F32),
                                emit_cast(builder, zero, DTYPE_F32));
    return emit_transpose(
        builder, emit(builder, "Mul", levels, emit(builder, "Reshape", scale_and_zero[0], shape)),
        INTS(0, 2, 1));
}

static bool import_lstm(struct builder *builder, struct node *node, struct value **results)
{
    enum { W_SCALE = RECURRENT_PEEPHOLES + 1, R_SCALE = W_SCALE + 2 };
    struct value **in = node->inputs, *inputs[W_SCALE];
    for (int i = 0; i < W_SCALE; i++)
        inputs[i] = in[i];
    struct quantized x = emit_quantized(builder, in[RECURRENT_X]);
    inputs[RECURRENT_X] = emit(builder, "DequantizeLinear", x.bytes, x.scale, x.zero);
    inputs[RECURRENT_W] = recurrent_weights(builder, in[RECURRENT_W], in + W_SCALE);
    inputs[RECURRENT_R] = recurrent_weights(builder, in[RECURRENT_R], in + R_SCALE);
    attr_set(builder->graph, node, ATTR_INT("rounds_state", 1));
    struct value **outputs =
        emit_node(builder, "LSTM", attrs_of(builder, node), inputs, W_SCALE, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        results[i] = outputs[i];
    return true;
}

const struct op byte_weights_ops[] = {
    {DOMAIN "DynamicQuantizeMatMul", "f T f T? f? -> f", .types = {DTYPES_BYTE},
     .import = import_dynamic_product},
    {DOMAIN "MatMulIntegerToFloat", "T U V V T? U? V? -> V",
     .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_FLOAT}, .import = import_scaled_product},
    {DOMAIN "DynamicQuantizeLSTM", "f T T f? w? f? f? f? f T f T -> f? f? f?",
     .types = {DTYPES_BYTE},
     .attributes = "direction:s=forward|reverse|bidirectional hidden_size:i clip:f activations:S "
                   "activation_alpha:F activation_beta:F input_forget:i=0",
     .import = import_lstm},
    {0},
};
