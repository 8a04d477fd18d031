/* Layers that ONNX Runtime's optimizers join with a bias, an activation or a Transpose. */
#include "engine/ops/microsoft/microsoft.h"
#include "engine/ops/network/conv.h"
#include "engine/ops/network/integer.h"

#include <string.h>

/* ---- Activations ----------------------------------------------------------------------------- */

enum { EXACT, BY_TANH };

static struct value *emit_gelu(struct builder *builder, struct value *x, int form)
{
    return emit_with(builder, "Gelu", ATTRS(ATTR_STRING("approximate", form ? "tanh" : "none")), x);
}

static bool import_gelu(struct builder *builder, struct node *node, struct value **results)
{
    struct value *bias = node->input_count > 1 ? node->inputs[1] : NULL;
    results[0] = emit_gelu(builder, emit_plus(builder, node->inputs[0], bias), node->op->variant);
    return true;
}

static bool import_product_gelu(struct builder *builder, struct node *node, struct value **results)
{
    struct value *y = emit(builder, "MatMul", node->inputs[0], node->inputs[1]);
    results[0] = emit_gelu(builder, emit_plus(builder, y, node->inputs[2]), BY_TANH);
    return true;
}

static bool import_quick_gelu(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = emit_with(builder, "Swish", attrs_of(builder, node), node->inputs[0]);
    return true;
}

/* The second half of the last axis gates the first. */
static bool import_split_gelu(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = emit(builder, "Add", node->inputs[0], node->inputs[1]);
    struct value **halves = emit_node(
        builder, "Split", ATTRS(ATTR_INT("axis", -1), ATTR_INT("num_outputs", 2)), &x, 1, 2);
    results[0] = emit(builder, "Mul", halves[0], emit_gelu(builder, halves[1], EXACT));
    return true;
}

static bool import_bias_add(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = emit(builder, "Add", emit(builder, "Add", node->inputs[0], node->inputs[1]),
                      node->inputs[2]);
    return true;
}

/* Takes a node's activation off it. Returns its name, which is "" for none. */
static const char *take_activation(struct node *node)
{
    const char *name = attr_choice(node, "activation") ? attr_string(node, "activation") : "";
    attr_remove(node, "activation");
    return name;
}

/* ---- Convolutions ---------------------------------------------------------------------------- */

static bool import_fused_conv(struct builder *builder, struct node *node, struct value **results)
{
    const char *op = take_activation(node);
    const struct attr *list = attr_find(node, "activation_params");
    const float *given = list ? list->floats : NULL;
    bool is_clip = strcmp(op, "Clip") == 0;
    int count = is_clip || strcmp(op, "HardSigmoid") == 0 ? 2 : strcmp(op, "LeakyRelu") == 0;
    if (count > (list ? list->count : 0))
        return builder_fail(builder, "%s needs %d activation_params", op, count);
    struct attr attrs[3] = {0};
    for (int i = 0; i < count; i++)
        attrs[i] = ATTR_FLOAT(is_clip ? (i ? "max" : "min") : (i ? "beta" : "alpha"), given[i]);
    attr_remove(node, "activation_params");
    struct value *y = emit_node(builder, "Conv", attrs_of(builder, node), node->inputs, 3, 1)[0];
    y = emit_plus(builder, y, node->inputs[3]);
    results[0] = *op ? emit_with(builder, op, attrs, y) : y;
    return true;
}

static struct value *move_channels(struct builder *builder, struct value *x, bool to_last)
{
    if (!builder_needs_rank(builder, x, "the input")) {
        builder->failed = true;
        return x;
    }
    int rank = value_rank(x);
    int64_t perm[MAX_RANK] = {0};
    for (int i = 1; i < rank; i++)
        perm[i] = to_last ? i % (rank - 1) + 1 : i > 1 ? i - 1 : rank - 1;
    return emit_transpose(builder, x, perm, rank);
}

struct value *emit_channels_last(struct builder *builder, struct value *x)
{
    return move_channels(builder, x, true);
}

struct value *emit_channels_first(struct builder *builder, struct value *x)
{
    return move_channels(builder, x, false);
}

/* The first `variant` inputs have their channels last. The pass channels_last undoes all this. */
static bool import_nhwc(struct builder *builder, struct node *node, struct value **results)
{
    struct value *inputs[3];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] =
            i < node->op->variant ? emit_channels_first(builder, node->inputs[i]) : node->inputs[i];
    results[0] = emit_channels_last(
        builder, emit_node(builder, node->op->name + strlen(DOMAIN "Nhwc"), attrs_of(builder, node),
                           inputs, node->input_count, 1)[0]);
    return true;
}

/* ---- Products -------------------------------------------------------------------------------- */

static bool import_fused_gemm(struct builder *builder, struct node *node, struct value **results)
{
    static const char *const names[] = {"activation_alpha", "activation_beta", "activation_gamma"};
    const char *op = take_activation(node);
    struct attr attrs[COUNT_OF(names) + 1] = {0};
    for (int i = 0, count = 0; i < COUNT_OF(names); i++) {
        if (attr_find(node, names[i]))
            attrs[count++] = ATTR_FLOAT(strchr(names[i], '_') + 1, attr_float(node, names[i]));
        attr_remove(node, names[i]);
    }
    struct value *y = emit_node(builder, "Gemm", attrs_of(builder, node), node->inputs, 3, 1)[0];
    results[0] = *op ? emit_with(builder, op, attrs, y) : y;
    return true;
}

/* One attribute moves the first axis behind the batch, and the other then swaps the last two. */
static struct value *operand_of(struct builder *builder, const struct node *node, int input)
{
    struct value *x = node->inputs[input];
    bool swaps = attr_int(node, input ? "transB" : "transA");
    bool rolls = attr_int(node, input ? "transBatchB" : "transBatchA");
    if ((swaps || rolls) && !builder_needs_rank(builder, x, input ? "B" : "A"))
        builder->failed = true;
    int rank = value_rank(x);
    if (rank < 2 || (!swaps && !rolls))
        return x;
    int64_t perm[MAX_RANK];
    for (int i = 0; i < rank - 2; i++)
        perm[i] = i + rolls;
    perm[rank - 2 + swaps] = rolls ? 0 : rank - 2;
    perm[rank - 1 - swaps] = rank - 1;
    return emit_transpose(builder, x, perm, rank);
}

static bool import_fused_matmul(struct builder *builder, struct node *node, struct value **results)
{
    struct value *y =
        emit(builder, "MatMul", operand_of(builder, node, 0), operand_of(builder, node, 1));
    float alpha = attr_float(node, "alpha");
    results[0] = alpha == 1 ? y : emit_by(builder, "Mul", y, alpha);
    return true;
}

#define FLOATS .types = {DTYPES_FLOAT}
#define PRODUCT "alpha:f=1 transA:i=0 transB:i=0"
#define ACTIVATIONS " activation:s=none|Relu|LeakyRelu|Sigmoid|HardSigmoid|HardSwish|Tanh"

const struct op layers_ops[] = {
    {DOMAIN "Gelu", "T -> T", FLOATS, .import = import_gelu},
    {DOMAIN "BiasGelu", "T T -> T", FLOATS, .import = import_gelu},
    {DOMAIN "FastGelu", "T T? -> T", FLOATS, .variant = BY_TANH, .import = import_gelu},
    {DOMAIN "GemmFastGelu", "T T T? -> T", FLOATS, .import = import_product_gelu},
    {DOMAIN "QuickGelu", "T -> T", FLOATS, .attributes = "alpha:f=1.702",
     .import = import_quick_gelu},
    {DOMAIN "BiasSplitGelu", "T T -> T", FLOATS, .import = import_split_gelu},
    {DOMAIN "BiasAdd", "T T T -> T", FLOATS, .import = import_bias_add},
    {DOMAIN "FusedConv", "T T T? T? -> T", FLOATS,
     .attributes = CONV_ATTRIBUTES ACTIVATIONS "|Clip activation_params:F",
     .import = import_fused_conv},
    {DOMAIN "NhwcConv", "T T T? -> T", FLOATS, .attributes = CONV_ATTRIBUTES, .variant = 2,
     .import = import_nhwc},
    {DOMAIN "NhwcMaxPool", "T -> T", .types = {DTYPES_BYTE},
     .attributes = WINDOW_ATTRIBUTES "kernel_shape:I! dilations:I ceil_mode:i", .variant = 1,
     .import = import_nhwc},
    {DOMAIN "FusedGemm", "T T T? -> T", FLOATS,
     .attributes = PRODUCT " beta:f=1" ACTIVATIONS "|Elu|Selu|Softplus|Softsign|ThresholdedRelu "
                           "activation_alpha:f activation_beta:f activation_gamma:f",
     .import = import_fused_gemm},
    {DOMAIN "FusedMatMul", "T T -> T", FLOATS,
     .attributes = PRODUCT " transBatchA:i=0 transBatchB:i=0", .import = import_fused_matmul},
    {DOMAIN "TransposeMatMul", "T T -> T", FLOATS, .attributes = PRODUCT,
     .import = import_fused_matmul},
    {0},
};
