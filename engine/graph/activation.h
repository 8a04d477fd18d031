/* The functions of one element that a Conv or MatMul can apply to its result. */
#ifndef INFERD_GRAPH_ACTIVATION_H
#define INFERD_GRAPH_ACTIVATION_H

#include <stdbool.h>

enum activation_kind {
    ACTIVATION_NONE,
    ACTIVATION_CLIP,       /* to [alpha, beta], NaN staying NaN; Relu is [0, infinity] */
    ACTIVATION_LEAKY_RELU, /* alpha * x below 0 */
    ACTIVATION_SIGMOID,
    ACTIVATION_TANH,
    ACTIVATION_SWISH,        /* x * sigmoid(alpha * x) */
    ACTIVATION_HARD_SIGMOID, /* alpha * x + beta, clipped to [0, 1] */
    ACTIVATION_HARD_SWISH,   /* x * hard_sigmoid(x) */
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
};

struct activation {
    enum activation_kind kind;
    float alpha, beta;
};

struct node;

/* Whether a node does nothing but apply an activation to its first input, and which. */
bool activation_of(const struct node *node, struct activation *activation);

double activation_apply(const struct activation *activation, double x);
const char *activation_name(const struct activation *activation);

#endif
