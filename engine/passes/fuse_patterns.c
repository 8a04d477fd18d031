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
    if (is_gelu_cubic(argument_of(addend_of(gate, 1), "Tanh"), x))
        return emit_with(builder, "Gelu", ATTRS(ATTR_STRING("approximate", "tanh")), x);
    return NULL;
}

static struct value *fuse_activation(struct builder *builder, struct value *value)
{
    struct product product = {1};
    struct value *fused = NULL;
    if (multiply(&product, value, 0) && product.count == 2)
        for (int i = 0; !fused && i < 2; i++)
            fused =
                fuse_gate(builder, product.factors[i], product.factors[1 - i], product.constant);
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

static struct value *fuse_layer_norm(struct builder *builder, const struct node *quotient)
{
    struct value *centred = quotient->inputs[0];
    const struct node *difference = value_made_by(centred, "Sub");
    const struct node *sum = value_made_by(argument_of(quotient->inputs[1], "Sqrt"), "Add");
    double epsilon, scale;
    if (!difference || !sum || mean_of(difference->inputs[1]) != difference->inputs[0] ||
        !as_scalar(sum->inputs[1], &epsilon) ||
        !is_power(mean_of(sum->inputs[0]), centred, 2, &scale) || scale != 1)
        return NULL;
    return emit_with(builder, "LayerNormalization", ATTRS(ATTR_FLOAT("epsilon", (float)epsilon)),
                     difference->inputs[0]);
}

void fuse_patterns(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        if ((!node_is(node, "Mul") && !node_is(node, "Div")) ||
            node->outputs[0]->tensor.dtype != DTYPE_F32)
            continue;
        builder_aim(builder, node);
        struct value *fused = fuse_activation(builder, node->outputs[0]);
        if (!fused && node_is(node, "Div"))
            fused = fuse_layer_norm(builder, node);
        if (fused)
            value_replace(builder->graph, node->outputs[0], fused);
    }
}
