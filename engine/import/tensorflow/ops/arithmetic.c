/* Operators that work element by element. */
#include "engine/import/tensorflow/ops/phrases.h"

#include <math.h>

static bool is_float(const struct value *x)
{
    return dtype_in(x->tensor.dtype, DTYPES_FLOAT);
}

/* ---- Of one number --------------------------------------------------------------------------- */

static bool lower_square(struct tf_node *node)
{
    node->out[0] = emit(node->builder, "Mul", node->in[0], node->in[0]);
    return true;
}

static bool lower_rsqrt(struct tf_node *node)
{
    node->out[0] = emit(node->builder, "Reciprocal", emit(node->builder, "Sqrt", node->in[0]));
    return true;
}

/* Integers are round already. */
static bool lower_round(struct tf_node *node)
{
    node->out[0] = node->in[0];
    return dtype_in(node->in[0]->tensor.dtype, DTYPES_INTEGER) || tf_lower_plainly(node);
}

static bool lower_is_finite(struct tf_node *node)
{
    node->out[0] =
        emit_by(node->builder, "Less", emit(node->builder, "Abs", node->in[0]), INFINITY);
    return true;
}

static bool lower_relu6(struct tf_node *node)
{
    struct value *x = node->in[0];
    node->out[0] = emit(node->builder, "Clip", x, emit_scalar_like(node->builder, x, 0),
                        emit_scalar_like(node->builder, x, 6));
    return true;
}

static bool lower_leaky_relu(struct tf_node *node)
{
    node->out[0] =
        emit_with(node->builder, "LeakyRelu",
                  ATTRS(ATTR_FLOAT("alpha", tf_float(node, "alpha", 0.2f))), node->in[0]);
    return true;
}

static bool lower_cast(struct tf_node *node)
{
    if (tf_bool(node, "Truncate", false))
        return builder_refuse(node->builder, "Truncate is not supported");
    node->out[0] = emit_cast(node->builder, node->in[0], tf_type(node, "DstT", DTYPE_F32));
    return true;
}

static bool lower_bitcast(struct tf_node *node)
{
    enum dtype to = tf_type(node, "type", DTYPE_F32);
    if (dtype_size(to) != dtype_size(node->in[0]->tensor.dtype))
        return builder_refuse(node->builder, "only types of one width are supported");
    node->out[0] = emit_with(node->builder, "BitCast", ATTRS(ATTR_INT("to", to)), node->in[0]);
    return true;
}

/* ---- Of two ---------------------------------------------------------------------------------- */

static bool lower_add(struct tf_node *node)
{
    bool joins = node->in[0]->tensor.dtype == DTYPE_BYTES;
    node->out[0] = emit(node->builder, joins ? "StringConcat" : "Add", node->in[0], node->in[1]);
    return true;
}

static bool lower_sum(struct tf_node *node)
{
    node->out[0] = node->in[0];
    for (int i = 1; i < node->input_count; i++)
        node->out[0] = emit(node->builder, "Add", node->out[0], node->in[i]);
    return true;
}

static bool lower_squared_difference(struct tf_node *node)
{
    struct value *difference = emit(node->builder, "Sub", node->in[0], node->in[1]);
    node->out[0] = emit(node->builder, "Mul", difference, difference);
    return true;
}

static bool as_bound(const struct value *value, double *bound)
{
    return value && value_rank(value) == 0 && value_as_scalar(value, bound) && !isnan(*bound);
}

/* tf.math.bincount clamps the greatest of all rows between two lengths, which Keras makes equal. */
static bool is_at_least(const struct value *x, const struct value *bound)
{
    const struct node *floor = value_rank(x) == 0 ? value_made_by(x, "Max") : NULL;
    if (!floor || value_rank(bound) != 0)
        return false;
    int64_t least = known_dim(floor->inputs[0]), most = known_dim(bound);
    return dim_same(least, most) || (dim_is_constant(most) && least >= most);
}

/* Beside a constant this is a Clip, which a layer can apply. tf.clip_by_value is two of them. */
static bool lower_extreme(struct tf_node *node)
{
    double bound, high;
    int side = as_bound(node->in[0], &bound);
    struct value *x = node->in[side], *other = node->in[!side];
    bool is_min = strcmp(node->op->onto, "Min") == 0;
    if (is_min && is_at_least(node->in[1], node->in[0])) {
        node->out[0] = node->in[0];
        return true;
    }
    if (!is_float(x) || !as_bound(other, &bound))
        return tf_lower_plainly(node);
    const struct node *clip = value_made_by(x, "Clip");
    if (is_min)
        node->out[0] = emit(node->builder, "Clip", x, NULL, other);
    else if (clip && !clip->inputs[1] && as_bound(clip->inputs[2], &high) && bound <= high)
        node->out[0] = emit(node->builder, "Clip", clip->inputs[0], other, clip->inputs[2]);
    else
        node->out[0] = emit(node->builder, "Clip", x, other);
    return true;
}

static bool lower_clip(struct tf_node *node)
{
    node->out[0] = emit(node->builder, "Max", emit(node->builder, "Min", node->in[0], node->in[2]),
                        node->in[1]);
    return true;
}

/* Our Div cuts integers toward zero. Symbols are followed through it, but not through Mod. */
static bool lower_floor_div(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *y = node->in[1], *quotient = emit(builder, "Div", x, y);
    if (is_float(x)) {
        node->out[0] = emit(builder, "Floor", quotient);
    } else if (holds_sizes(x) && holds_sizes(y)) {
        node->out[0] = quotient;
    } else {
        struct value *cut = emit_with(builder, "Mod", ATTRS(ATTR_INT("fmod", 1)), x, y);
        struct value *agrees = emit(builder, "Equal", cut, emit(builder, "Mod", x, y));
        node->out[0] =
            emit(builder, "Where", agrees, quotient, emit_by(builder, "Sub", quotient, 1));
    }
    return true;
}

static bool lower_power(struct tf_node *node)
{
    if (dtype_in(node->in[1]->tensor.dtype, DTYPES_SIGNED))
        node->in[1] = emit_not_negative(node->builder, node->in[1],
                                        "the powers of integers must not be negative");
    return tf_lower_plainly(node);
}

static bool lower_truncate_div(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *y = emit(builder, "Div", node->in[0], node->in[1]);
    node->out[0] = !is_float(y) ? y
                                : emit(builder, "Where", emit_by(builder, "Less", y, 0),
                                       emit(builder, "Ceil", y), emit(builder, "Floor", y));
    return true;
}

static bool lower_truncate_mod(struct tf_node *node)
{
    node->out[0] =
        emit_with(node->builder, "Mod", ATTRS(ATTR_INT("fmod", 1)), node->in[0], node->in[1]);
    return true;
}

/* The row's operator, but 0 wherever the input that its variant names is 0. */
static bool lower_unless_zero(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *y = node->in[1];
    const char *op = node->op->onto;
    struct value *result = strncmp(op, "Log", 3) == 0
                               ? emit(builder, "Mul", x, emit(builder, op, y))
                               : emit(builder, op, x, y);
    struct value *is_zero = emit_by(builder, "Equal", node->in[node->op->variant], 0);
    node->out[0] = emit(builder, "Where", is_zero, emit_scalar_like(builder, x, 0), result);
    return true;
}

static bool lower_shift(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *by = emit_by(builder, "Max", node->in[1], 0);
    by = emit_by(builder, "Min", by, 8 * (double)dtype_size(x->tensor.dtype) - 1);
    node->out[0] =
        emit_with(builder, "BitShift", ATTRS(ATTR_STRING("direction", node->op->onto)), x, by);
    return true;
}

/* ---- Truth ----------------------------------------------------------------------------------- */

static bool lower_not_equal(struct tf_node *node)
{
    node->out[0] =
        emit(node->builder, "Not", emit(node->builder, "Equal", node->in[0], node->in[1]));
    return true;
}

static bool lower_approximate_equal(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *gap = emit(builder, "Abs", emit(builder, "Sub", node->in[0], node->in[1]));
    node->out[0] = emit_by(builder, "Less", gap, tf_float(node, "tolerance", 1e-5f));
    return true;
}

/* A list of conditions lines up with the first axis. */
static bool lower_select(struct tf_node *node)
{
    static const int64_t later_axes[MAX_RANK] = {1, 2, 3, 4, 5, 6, 7};
    int rank = tf_rank(node, 0) == 1 ? tf_rank(node, 1) : 0;
    if (rank > 1)
        node->in[0] = emit_unsqueeze(node->builder, node->in[0], later_axes, rank - 1);
    return tf_lower_plainly(node);
}

/* Keras joins attention's mask to a tensor of trues, which only makes it as large as the scores. */
static bool lower_broadcast_select(struct tf_node *node)
{
    const struct node *both = value_made_by(node->in[0], "And");
    if (both && is_filled_with(both->inputs[0], 1) &&
        shape_same(&both->inputs[0]->tensor.shape, &node->in[1]->tensor.shape))
        node->in[0] = both->inputs[1];
    return tf_lower_plainly(node);
}

#define SAME(name, inputs)                   \
    {                                        \
        name, tf_lower_plainly, inputs, name \
    }

const struct tf_op tf_arithmetic_ops[] = {
    SAME("Abs", 1),
    SAME("Acos", 1),
    SAME("Acosh", 1),
    SAME("Asin", 1),
    SAME("Asinh", 1),
    SAME("Atan", 1),
    SAME("Atanh", 1),
    SAME("Ceil", 1),
    SAME("Cos", 1),
    SAME("Cosh", 1),
    SAME("Elu", 1),
    SAME("Erf", 1),
    SAME("Erfc", 1),
    SAME("Exp", 1),
    SAME("Expm1", 1),
    SAME("Floor", 1),
    SAME("IsInf", 1),
    SAME("Lgamma", 1),
    SAME("Log", 1),
    SAME("Log1p", 1),
    SAME("Neg", 1),
    SAME("Reciprocal", 1),
    SAME("Relu", 1),
    SAME("Selu", 1),
    SAME("Sigmoid", 1),
    SAME("Sign", 1),
    SAME("Sin", 1),
    SAME("Sinh", 1),
    SAME("Softplus", 1),
    SAME("Softsign", 1),
    SAME("Sqrt", 1),
    SAME("Tan", 1),
    SAME("Tanh", 1),
    {"Bitcast", lower_bitcast, 1},
    {"Cast", lower_cast, 1},
    {"Inv", tf_lower_plainly, 1, "Reciprocal"},
    {"Invert", tf_lower_plainly, 1, "BitwiseNot"},
    {"IsFinite", lower_is_finite, 1},
    {"IsNan", tf_lower_plainly, 1, "IsNaN"},
    {"LeakyRelu", lower_leaky_relu, 1},
    {"LogicalNot", tf_lower_plainly, 1, "Not"},
    {"Relu6", lower_relu6, 1},
    {"Rint", lower_round, 1, "Round"},
    {"Round", lower_round, 1, "Round"},
    {"Rsqrt", lower_rsqrt, 1},
    {"Square", lower_square, 1},

    SAME("Atan2", 2),
    SAME("BitwiseAnd", 2),
    SAME("BitwiseOr", 2),
    SAME("BitwiseXor", 2),
    SAME("Div", 2),
    SAME("Mul", 2),
    SAME("Sub", 2),
    {"AccumulateNV2", lower_sum, 1},
    {"Add", lower_add, 2},
    {"AddN", lower_sum, 1},
    {"AddV2", lower_add, 2},
    {"ClipByValue", lower_clip, 3},
    {"DivNoNan", lower_unless_zero, 2, "Div", 1},
    {"FloorDiv", lower_floor_div, 2},
    {"FloorMod", tf_lower_plainly, 2, "Mod"},
    {"LeftShift", lower_shift, 2, "LEFT"},
    {"Maximum", lower_extreme, 2, "Max"},
    {"Minimum", lower_extreme, 2, "Min"},
    {"Mod", lower_truncate_mod, 2},
    {"MulNoNan", lower_unless_zero, 2, "Mul", 1},
    {"Pow", lower_power, 2, "Pow"},
    {"RealDiv", tf_lower_plainly, 2, "Div"},
    {"RightShift", lower_shift, 2, "RIGHT"},
    {"SquaredDifference", lower_squared_difference, 2},
    {"TruncateDiv", lower_truncate_div, 2},
    {"TruncateMod", lower_truncate_mod, 2},
    {"Xdivy", lower_unless_zero, 2, "Div", 0},
    {"Xlog1py", lower_unless_zero, 2, "Log1p", 0},
    {"Xlogy", lower_unless_zero, 2, "Log", 0},

    SAME("Equal", 2),
    SAME("Greater", 2),
    SAME("Less", 2),
    {"ApproximateEqual", lower_approximate_equal, 2},
    {"GreaterEqual", tf_lower_plainly, 2, "GreaterOrEqual"},
    {"LessEqual", tf_lower_plainly, 2, "LessOrEqual"},
    {"LogicalAnd", tf_lower_plainly, 2, "And"},
    {"LogicalOr", tf_lower_plainly, 2, "Or"},
    {"NotEqual", lower_not_equal, 2},
    {"Select", lower_select, 3, "Where"},
    {"SelectV2", lower_broadcast_select, 3, "Where"},
    {0},
};
