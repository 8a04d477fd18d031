/*
 * Makes one layer of ConvInteger or MatMulInteger and the steps that turn its sums into floats. A
 * product that cannot be such a layer, such as one with groups, is left to the FP32 kernels.
 */
#include "engine/ops/fused/fused_integer.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/quantize.h"
#include "engine/passes/passes.h"

enum { X, W, X_ZERO, W_ZERO };

struct fusion {
    struct builder *builder;
    struct node *last; /* of those taken in so far */
    int rank, column_axis;
    int64_t columns;
    struct value *inputs[LAYER_INPUTS];
};

/* Whether a value broadcasts as one number for each column, or if `columns` is 1, for all. */
static bool is_by_column(const struct fusion *fusion, const struct value *value, int64_t columns)
{
    return broadcasts_along(value, fusion->rank, fusion->column_axis, columns);
}

/* A constant that does so, as a list; else NULL. */
static struct value *column_list(const struct fusion *fusion, const struct value *value)
{
    if (!value_is_constant(value) || !is_by_column(fusion, value, fusion->columns))
        return NULL;
    const struct tensor *from = &value->tensor;
    struct value *list = graph_add_constant(fusion->builder->graph, from->dtype,
                                            &(struct shape){1, {fusion->columns}});
    for (int64_t i = 0; i < fusion->columns; i++)
        tensor_set(&list->tensor, i, tensor_get(from, i % tensor_count(from)));
    return list;
}

/* If only this operator uses the result so far, its other operand. */
static struct value *operand_of(const struct fusion *fusion, const char *op)
{
    const struct value *y = fusion->last->outputs[0];
    const struct node *user = value_sole_user(y);
    return node_is(user, op) ? user->inputs[user->inputs[0] == y] : NULL;
}

static void take_user(struct fusion *fusion)
{
    fusion->last = value_sole_user(fusion->last->outputs[0]);
}

static void take_sum(struct fusion *fusion, int input)
{
    fusion->inputs[input] = column_list(fusion, operand_of(fusion, "Add"));
    if (fusion->inputs[input])
        take_user(fusion);
}

static bool take_cast(struct fusion *fusion)
{
    const struct node *user = value_sole_user(fusion->last->outputs[0]);
    if (!node_is(user, "Cast") || attr_int(user, "to") != DTYPE_F32)
        return false;
    take_user(fusion);
    return true;
}

/* The scale is a constant or, after DynamicQuantizeLinear, a constant times one number. */
static void take_scale(struct fusion *fusion)
{
    struct value *scale = operand_of(fusion, "Mul"), **inputs = fusion->inputs;
    const struct node *product = value_made_by(scale, "Mul");
    inputs[LAYER_SCALES] = column_list(fusion, scale);
    for (int i = 0; product && i < 2 && !inputs[LAYER_SCALES]; i++)
        if (is_by_column(fusion, product->inputs[i], 1) &&
            (inputs[LAYER_SCALES] = column_list(fusion, product->inputs[1 - i])))
            inputs[LAYER_X_SCALE] = product->inputs[i];
    if (inputs[LAYER_SCALES])
        take_user(fusion);
    else
        inputs[LAYER_SCALES] = column_list(fusion, emit_scalar(fusion->builder, DTYPE_F32, 1));
}

static bool is_one_number(const struct value *zero)
{
    return !zero || shape_is_one_number(&zero->tensor.shape);
}

static bool can_be_layer(const struct node *node, bool is_conv)
{
    const struct value *w = node->inputs[W], *zeros = node->inputs[W_ZERO];
    return value_is_constant(w) && tensor_count(&w->tensor) > 0 &&
           (is_conv ? groups_suit_integers(node) : value_rank(w) == 2) &&
           (!zeros || value_is_constant(zeros));
}

static void fuse(struct fusion *fusion, struct node *node, bool is_conv)
{
    struct builder *builder = fusion->builder;
    struct value **inputs = fusion->inputs;
    inputs[LAYER_X] = node->inputs[X];
    inputs[LAYER_W] = node->inputs[W];
    inputs[LAYER_X_ZERO] = node->inputs[X_ZERO];
    inputs[LAYER_W_ZERO] = node->inputs[W_ZERO];
    if (take_cast(fusion)) {
        take_scale(fusion);
        take_sum(fusion, LAYER_BIAS);
    }
    builder_aim(builder, fusion->last);
    builder->name = node->name;
    value_replace(builder->graph, fusion->last->outputs[0],
                  emit_node(builder, is_conv ? "IntegerConv" : "IntegerMatMul",
                            attrs_of(builder, node), inputs, LAYER_INPUTS, 1)[0]);
}

/* Zero points that are a list lie along axis 0. */
static struct value *emit_centered(struct builder *builder, struct value *value, struct value *zero)
{
    struct value *ones = graph_add_constant(builder->graph, DTYPE_F32,
                                            zero ? &zero->tensor.shape : &(struct shape){0});
    for (int64_t i = 0; i < tensor_count(&ones->tensor); i++)
        tensor_set(&ones->tensor, i, 1);
    return emit_with(builder, "DequantizeLinear", ATTRS(ATTR_INT("axis", 0)), value, ones, zero);
}

/* Sums below 2^24 are exact, and larger ones would be rounded by the Cast anyway. */
static void compute_in_floats(struct fusion *fusion, struct node *node, bool is_conv)
{
    struct builder *builder = fusion->builder;
    struct value **in = node->inputs, *offsets = fusion->inputs[LAYER_OFFSETS];
    if (!(is_one_number(in[W_ZERO]) || (is_conv && value_is_constant(in[W_ZERO]))) ||
        !take_cast(fusion))
        return;
    builder_aim(builder, node);
    value_replace(builder->graph, fusion->last->outputs[0],
                  emit_with(builder, is_conv ? "Conv" : "MatMul", attrs_of(builder, node),
                            emit_centered(builder, in[X], in[X_ZERO]),
                            emit_centered(builder, in[W], in[W_ZERO]),
                            offsets ? emit_cast(builder, offsets, DTYPE_F32) : NULL));
}

void fuse_integers(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        bool is_conv = node_is(node, "ConvInteger");
        if ((!is_conv && !node_is(node, "MatMulInteger")) || !is_one_number(node->inputs[X_ZERO]) ||
            value_rank(node->outputs[0]) < 1 || value_rank(node->inputs[W]) < 2)
            continue;
        const struct shape *shape = &node->outputs[0]->tensor.shape;
        struct fusion fusion = {builder, node, shape->rank, is_conv ? 1 : shape->rank - 1};
        fusion.columns = shape->dims[fusion.column_axis];
        if (dim_is_constant(fusion.columns))
            take_sum(&fusion, LAYER_OFFSETS);
        if (can_be_layer(node, is_conv))
            fuse(&fusion, node, is_conv);
        else
            compute_in_floats(&fusion, node, is_conv);
    }
}
