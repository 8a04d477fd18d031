#include "engine/graph/activation.h"

#include "engine/graph/op.h"

#include <math.h>
#include <string.h>

static bool clip_bound(const struct value *value, float *bound)
{
    double scalar = *bound;
    bool known = !value || (value_rank(value) == 0 && value_as_scalar(value, &scalar));
    *bound = (float)scalar;
    return known && *bound == scalar;
}

bool activation_of(const struct node *node, struct activation *activation)
{
    struct activation found = {ACTIVATION_NONE, attr_float(node, "alpha"),
                               attr_float(node, "beta")};
    if (node_is(node, "Relu")) {
        found = (struct activation){ACTIVATION_CLIP, 0, INFINITY};
    } else if (node_is(node, "Clip")) {
        found = (struct activation){ACTIVATION_CLIP, -INFINITY, INFINITY};
        if (!clip_bound(node->inputs[1], &found.alpha) || !clip_bound(node->inputs[2], &found.beta))
            return false;
    } else if (node_is(node, "LeakyRelu")) {
        found.kind = ACTIVATION_LEAKY_RELU;
    } else if (node_is(node, "Sigmoid")) {
        found.kind = ACTIVATION_SIGMOID;
    } else if (node_is(node, "Tanh")) {
        found.kind = ACTIVATION_TANH;
    } else if (node_is(node, "Swish")) {
        found.kind = ACTIVATION_SWISH;
    } else if (node_is(node, "HardSigmoid")) {
        found.kind = ACTIVATION_HARD_SIGMOID;
    } else if (node_is(node, "HardSwish")) {
        found = (struct activation){ACTIVATION_HARD_SWISH, 1.0f / 6, 0.5f};
    } else if (node_is(node, "Gelu")) {
        bool by_tanh = strcmp(attr_string(node, "approximate"), "tanh") == 0;
        found.kind = by_tanh ? ACTIVATION_GELU_TANH : ACTIVATION_GELU;
    } else {
        return false;
    }
    *activation = found;
    return true;
}

static double clip(double x, double low, double high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

double activation_apply(const struct activation *activation, double x)
{
    double alpha = activation->alpha, beta = activation->beta;
    switch (activation->kind) {
    case ACTIVATION_NONE: break;
    case ACTIVATION_CLIP: return clip(x, alpha, beta);
    case ACTIVATION_LEAKY_RELU: return x < 0 ? alpha * x : x;
    case ACTIVATION_SIGMOID: return sigmoid(x);
    case ACTIVATION_TANH: return tanh(x);
    case ACTIVATION_SWISH: return x * sigmoid(alpha * x);
    case ACTIVATION_HARD_SIGMOID: return clip(alpha * x + beta, 0, 1);
    case ACTIVATION_HARD_SWISH: return x * clip(alpha * x + beta, 0, 1);
    case ACTIVATION_GELU: return x / 2 * erfc(-x * M_SQRT1_2);
    case ACTIVATION_GELU_TANH: return x * sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
    }
    return x;
}

const char *activation_name(const struct activation *activation)
{
    static const char *const names[] = {"",      "Clip",        "LeakyRelu", "Sigmoid", "Tanh",
                                        "Swish", "HardSigmoid", "HardSwish", "Gelu",    "GeluTanh"};
    bool is_relu = activation->kind == ACTIVATION_CLIP && activation->alpha == 0 &&
                   activation->beta == INFINITY;
    return is_relu ? "Relu" : names[activation->kind];
}
