/*
 * Squeeze-and-excite scales each channel of an image, and a pointwise Conv follows. If the image is
 * large, it is cheaper to scale the weights: each image is then multiplied by a matrix of its own.
 */
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"

/*
 * The weights are scaled and then packed in each run, so the image must be this many times larger.
 */
enum { LEAST_RATIO = 16 };

static bool is_pointwise(const struct node *node)
{
    if (!node_is(node, "Conv") || !attr_int(node, "channels_last") ||
        attr_int(node, "group") != 1 || node->outputs[0]->tensor.dtype != DTYPE_F32 ||
        value_rank(node->outputs[0]) != 4 || !value_is_constant(node->inputs[WEIGHTS]))
        return false;
    const struct tensor *w = &node->inputs[WEIGHTS]->tensor;
    return tensor_count(w) > 0 && shape_span(&w->shape, 2, 4) == 1 &&
           attr_is_at_most(node, "strides", 1) && attr_is_at_most(node, "pads", 0);
}

/* Any other factor could take the weights out of range, where it would not take the image. */
static bool is_from_0_to_1(const struct value *value)
{
    const struct node *node = value->producer;
    if (!node)
        return false;
    if (node->op->flags & OP_VIEW || node_is(node, "Transpose"))
        return is_from_0_to_1(node->inputs[0]);
    struct activation activation = node->activation;
    activation_of(node, &activation);
    return activation.kind == ACTIVATION_SIGMOID || activation.kind == ACTIVATION_HARD_SIGMOID;
}

static bool is_gate_of(const struct value *gate, const struct value *x, const struct node *conv)
{
    const int64_t *dims = x->tensor.shape.dims, *w = conv->inputs[WEIGHTS]->tensor.shape.dims;
    return value_rank(x) == 4 && dims[3] == w[1] && is_from_0_to_1(gate) &&
           shape_same(&gate->tensor.shape, &(struct shape){4, {dims[0], 1, 1, dims[3]}}) &&
           dim_product(&x->tensor.shape, 1, 3) >= LEAST_RATIO * w[0];
}

static struct value *emit_matrices(struct builder *builder, struct value *value, int64_t rows,
                                   int64_t columns)
{
    return value ? emit_reshape(
                       builder, value,
                       VALUES(emit_dim(builder, value, 0), emit_ints(builder, INTS(rows, columns))))
                 : NULL;
}

static void fold(struct builder *builder, struct node *conv, struct value *x, struct value *gate)
{
    const struct tensor *w = &conv->inputs[WEIGHTS]->tensor;
    int64_t outputs = w->shape.dims[0], inputs = w->shape.dims[1],
            pixels = dim_product(&x->tensor.shape, 1, 3);
    struct value *turned =
        graph_add_constant(builder->graph, DTYPE_F32, &(struct shape){2, {inputs, outputs}});
    for (int64_t i = 0; i < inputs * outputs; i++)
        tensor_set(&turned->tensor, i, tensor_get(w, i % outputs * inputs + i / outputs));

    builder_aim(builder, conv);
    struct value *scaled = emit(builder, "Mul", turned, emit_matrices(builder, gate, inputs, 1));
    struct value *rows = emit_matrices(builder, x, pixels, inputs);
    struct value *residual = emit_matrices(builder, conv->inputs[RESIDUAL], pixels, outputs);
    struct value *y = emit(builder, "MatMul", rows, scaled, conv->inputs[BIAS], residual);
    if (y->producer)
        y->producer->activation = conv->activation;
    y = emit_reshape(builder, y, VALUES(emit_dims(builder, x, 0, 3), emit_int(builder, outputs)));
    value_replace(builder->graph, conv->outputs[0], y);
}

void fold_gates(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        const struct node *product = is_pointwise(node) && node->inputs[0]->user_count == 1
                                         ? value_made_by(node->inputs[0], "Mul")
                                         : NULL;
        for (int side = 0; product && side < 2; side++)
            if (is_gate_of(product->inputs[side], product->inputs[!side], node) &&
                !value_is_constant(product->inputs[!side]))
                fold(builder, node, product->inputs[!side], product->inputs[side]);
    }
}
