/* Recognizes the activations and the layer normalization that exporters spell out. */
#include "engine/passes/passes.h"

#include <math.h>

enum { MAX_FACTORS = 4, MAX_DEPTH = 6 };

/* Exporters order and group the factors of a product as they like, so products are flattened. */
struct product {
    double constant;
    int count;
    struct value *factors[MAX_FACTORS];
};

static bool is_near(double a, double b)
{
    return fabs(a - b) <= 1e-6 * fabs(b);
}

/* One that broadcasts without changing a shape. */
static bool as_scalar(const struct value *value, double *scalar)
{
    return value && value_rank(value) == 0 && value_as_scalar(value, scalar);
}

static bool is_scalar(const struct value *value, double expected)
{
    double scalar;
    return as_scalar(value, &scalar) && is_near(scalar, expected);
}

static bool multiply(struct product *product, struct value *value, int depth)
{
    double scalar;
    if (as_scalar(value, &scalar) && is_moderate(scalar)) {
        product->constant *= scalar;
        return true;
    }
    /* A value with other uses stays whole, which is how x survives even if it is a product. */
    const struct node *node = value->producer;
    if (depth == 0 || (depth < MAX_DEPTH && value->user_count == 1)) {
        if (node_is(node, "Mul"))
            return multiply(product, node->inputs[0], depth + 1) &&
                   multiply(product, node->inputs[1], depth + 1);
        if (node_is(node, "Neg")) {
            product->constant = -product->constant;
            return multiply(product, node->inputs[0], depth + 1);
        }
        if (node_is(node, "Div") && as_scalar(node->inputs[1], &scalar) && is_moderate(scalar)) {
            product->constant /= scalar;
            return multiply(product, node->inputs[0], depth + 1);
        }
        if (node_is(node, "Pow") && as_scalar(node->inputs[1], &scalar) &&
            (scalar == 2 || scalar == 3)) {
            for (int i = 0; i < scalar && product->count < MAX_FACTORS; i++)
                product->factors[product->count++] = node->inputs[0];
            return product->count < MAX_FACTORS;
        }
    }
    if (product->count == MAX_FACTORS)
        return false;
    product->factors[product->count++] = value;
    return true;
}

/* Whether `value` is a constant times x to this power. */
static bool is_power(struct value *value, const struct value *x, int power, double *constant)
{
    struct product product = {1};
    bool is =
        value && multiply(&product, value, value == x ? MAX_DEPTH : 0) && product.count == power;
    for (int i = 0; is && i < power; i++)
        is = product.factors[i] == x;
    *constant = product.constant;
    return is;
}

static struct value *argument_of(const struct value *value, const char *op)
{
    const struct node *node = value_made_by(value, op);
    return node ? node->inputs[0] : NULL;
}

/* What `value` adds to a constant, or NULL. */
static struct value *addend_of(const struct value *value, double constant)
{
    const struct node *sum = value_made_by(value, "Add");
    for (int i = 0; sum && i < 2; i++)
        if (is_scalar(sum->inputs[i], constant))
            return sum->inputs[1 - i];
    return NULL;
}

/* ---- x times a gate -------------------------------------------------------------------------- */

static bool is_hard_gate(const struct value *x, const struct value *gate, double constant)
{
    struct activation found;
    if (!gate->producer || !activation_of(gate->producer, &found))
        return false;
    const struct value *argument = gate->producer->inputs[0];
    if (found.kind == ACTIVATION_HARD_SIGMOID)
        return argument == x && constant == 1 && is_near(found.alpha, 1.0 / 6) &&
               found.beta == 0.5f;
    return found.kind == ACTIVATION_CLIP && found.alpha == 0 && found.beta == 6 &&
           addend_of(argument, 3) == x && is_near(constant, 1.0 / 6);
}

/* sqrt(2 / pi) * (x + 0.044715 * x^3) */
static bool is_gelu_cubic(struct value *value, const struct value *x)
{
    struct product product = {1};
    if (!value || !multiply(&product, value, 0) || product.count != 1 ||
        !is_near(product.constant, sqrt(M_2_PI)))
        return false;
    const struct node *sum = value_made_by(product.factors[0], "Add");
    double constant;
    for (int i = 0; sum && i < 2; i++)
        if (sum->inputs[i] == x && is_power(sum->inputs[1 - i], x, 3, &constant))
            return is_near(constant, 0.044715);
    return false;
}

static struct value *fuse_gate(struct builder *builder, struct value *x, struct value *gate,
                               double constant)
{
    double scale;
    if (constant == 1 && is_power(argument_of(gate, "Sigmoid"), x, 1, &scale))
        return emit_with(builder, "Swish", ATTRS(ATTR_FLOAT("alpha", (float)scale)), x);
    if (is_hard_gate(x, gate, constant))
        return emit(builder, "HardSwish", x);
    if (constant != 0.5)
        return NULL;
    if (is_power(argument_of(addend_of(gate, 1), "Erf"), x, 1, &scale) && is_near(scale, M_SQRT1_2))
        return emit(builder, "Gelu", x);
    if (is_power(argument_of(gate, "Erfc"), x, 1, &scale) && is_near(scale, -M_SQRT1_2))
        return emit(builder, "Gelu", x);
    if (is_gelu_cubic(argument_of(addend_of(gate, 1), "Tanh"), x))
        return emit_with(builder, "Gelu", ATTRS(ATTR_STRING("approximate", "tanh")), x);
    return NULL;
}

/* A constant times Clip(slope * x + offset, 0, 1 / constant) */
static struct value *fuse_hard_sigmoid(struct builder *builder, const struct value *clipped,
                                       double constant)
{
    struct activation clip;
    const struct node *sum = value_made_by(argument_of(clipped, "Clip"), "Add");
    double offset;
    struct product line = {1};
    if (!sum || !activation_of(clipped->producer, &clip) || clip.alpha != 0 || clip.beta <= 0 ||
        !is_near(clip.beta * constant, 1) || !as_scalar(sum->inputs[1], &offset) ||
        !is_moderate(offset))
        return NULL;
    if (!multiply(&line, sum->inputs[0], 1) || line.count != 1)
        line = (struct product){1, 1, {sum->inputs[0]}};
    const struct attr *attrs = ATTRS(ATTR_FLOAT("alpha", (float)(line.constant * constant)),
                                     ATTR_FLOAT("beta", (float)(offset * constant)));
    return emit_with(builder, "HardSigmoid", attrs, line.factors[0]);
}

static struct value *fuse_activation(struct builder *builder, struct value *value)
{
    struct product product = {1};
    struct value *fused = NULL;
    if (!multiply(&product, value, 0))
        return NULL;
    if (product.count == 1)
        return fuse_hard_sigmoid(builder, product.factors[0], product.constant);
    for (int i = 0; !fused && product.count == 2 && i < 2; i++)
        fused = fuse_gate(builder, product.factors[i], product.factors[1 - i], product.constant);
    return fused;
}

/* ---- (x - mean) / sqrt(variance + epsilon) --------------------------------------------------- */

/* What `value` is the mean of along the last axis, or NULL. */
static struct value *mean_of(const struct value *value)
{
    const struct node *mean = value_made_by(value, "ReduceMean");
    double axis;
    if (!mean || !attr_int(mean, "keepdims") || !value_as_scalar(mean->inputs[1], &axis))
        return NULL;
    return axis == -1 || (axis >= 0 && axis == value_rank(value) - 1) ? mean->inputs[0] : NULL;
}

static struct value *base_of_square(struct value *value)
{
    struct product product = {1};
    bool is = value && multiply(&product, value, 0) && product.constant == 1 && product.count == 2;
    return is && product.factors[0] == product.factors[1] ? product.factors[0] : NULL;
}

/* The x of x - mean(x), or NULL. */
static struct value *uncentred(const struct value *value)
{
    const struct node *difference = value_made_by(value, "Sub");
    return difference && mean_of(difference->inputs[1]) == difference->inputs[0]
               ? difference->inputs[0]
               : NULL;
}

/* What `value` is the variance of. TensorFlow's is mean(y^2) - mean(y)^2, and at least 0. */
static struct value *variance_of(const struct value *value)
{
    const struct node *clip = value_made_by(value, "Clip");
    if (clip && is_scalar(clip->inputs[1], 0) && !clip->inputs[2])
        value = clip->inputs[0];
    const struct node *difference = value_made_by(value, "Sub");
    struct value *y = base_of_square(mean_of(difference ? difference->inputs[0] : value));
    if (!difference)
        return uncentred(y);
    return y && y == mean_of(base_of_square(difference->inputs[1])) ? uncentred(y) ?: y : NULL;
}

struct norm {
    struct value *x, *gain; /* which may be NULL */
    double epsilon;
};

/* Sqrt(variance + epsilon) */
static bool match_deviation(const struct value *value, struct norm *norm)
{
    const struct node *sum = value_made_by(argument_of(value, "Sqrt"), "Add");
    norm->x = sum ? variance_of(sum->inputs[0]) : NULL;
    return norm->x && as_scalar(sum->inputs[1], &norm->epsilon);
}

/* One over the deviation, perhaps times a constant gain. */
static bool match_scale(const struct value *value, struct norm *norm)
{
    const struct node *product = value_made_by(value, "Mul");
    norm->gain = product && value_is_constant(product->inputs[1]) ? product->inputs[1] : NULL;
    return match_deviation(argument_of(norm->gain ? product->inputs[0] : value, "Reciprocal"),
                           norm);
}

static struct value *emit_norm(struct builder *builder, const struct norm *norm)
{
    struct value *y = emit_with(builder, "LayerNormalization",
                                ATTRS(ATTR_FLOAT("epsilon", (float)norm->epsilon)), norm->x);
    return norm->gain ? emit(builder, "Mul", y, norm->gain) : y;
}

/* What `value` multiplies by `scale`, or NULL. */
static struct value *scaled_by(const struct value *value, const struct value *scale)
{
    const struct node *product = value_made_by(value, "Mul");
    return product && product->inputs[1] == scale ? product->inputs[0] : NULL;
}

/* x * scale + (offset - mean * scale), as tf.nn.batch_normalization and Keras write it. */
static struct value *fuse_spread_norm(struct builder *builder, const struct node *sum)
{
    struct norm norm;
    const struct node *product = value_made_by(sum->inputs[0], "Mul");
    const struct node *shift = sum->inputs[1]->producer;
    if (!product || !match_scale(product->inputs[1], &norm) || product->inputs[0] != norm.x)
        return NULL;
    bool subtracts = node_is(shift, "Sub"), has_offset = subtracts || node_is(shift, "Add");
    struct value *mean =
        scaled_by(has_offset ? shift->inputs[subtracts] : sum->inputs[1], product->inputs[1]);
    if (mean_of(subtracts ? mean : argument_of(mean, "Neg")) != norm.x)
        return NULL;
    struct value *y = emit_norm(builder, &norm);
    return has_offset ? emit(builder, "Add", y, shift->inputs[!subtracts]) : y;
}

static struct value *fuse_layer_norm(struct builder *builder, const struct node *node)
{
    if (node_is(node, "Add"))
        return fuse_spread_norm(builder, node);
    struct norm norm = {0};
    bool matches = node_is(node, "Div") ? match_deviation(node->inputs[1], &norm)
                                        : match_scale(node->inputs[1], &norm);
    return matches && uncentred(node->inputs[0]) == norm.x ? emit_norm(builder, &norm) : NULL;
}

/* ONNX's version converter flattens the input of an old Softmax, even for the last axis alone. */
static void unwrap_softmax(struct builder *builder, const struct node *reshape)
{
    const struct node *softmax = value_made_by(reshape->inputs[0], "Softmax");
    const struct node *flatten = softmax ? value_made_by(softmax->inputs[0], "Flatten") : NULL;
    struct value *x = flatten ? flatten->inputs[0] : NULL;
    if (x && value_rank(x) > 0 &&
        shape_same(&x->tensor.shape, &reshape->outputs[0]->tensor.shape) &&
        axis_of(attr_int(flatten, "axis"), value_rank(x)) == value_rank(x) - 1 &&
        axis_of(attr_int(softmax, "axis"), 2) == 1)
        value_replace(builder->graph, reshape->outputs[0], emit(builder, "Softmax", x));
}

void fuse_patterns(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        builder_aim(builder, node);
        if (node_is(node, "Reshape"))
            unwrap_softmax(builder, node);
        bool multiplies = node_is(node, "Mul") || node_is(node, "Div"),
             clips = node_is(node, "Clip");
        if ((!multiplies && !clips && !node_is(node, "Add")) ||
            node->outputs[0]->tensor.dtype != DTYPE_F32)
            continue;
        struct value *fused =
            multiplies || clips ? fuse_activation(builder, node->outputs[0]) : NULL;
        if (!fused && !clips)
            fused = fuse_layer_norm(builder, node);
        if (fused)
            value_replace(builder->graph, node->outputs[0], fused);
    }
}
