/*
 * IntegerConv and IntegerMatMul are ConvInteger and MatMulInteger with what follows them. The
 * result is the last of these that has its inputs:
 *
 *   INT32   sums = (x - x_zero)(w - w_zero) + offsets
 *   FP32    y = activation(sums * (x_scale * scales) + bias + residual)
 *   bytes   round(y) + y_zero, saturated; here there is no residual, only a clip, and y is
 *           within the range of INT32 before that
 *
 * The weights are constant, and the lists have an entry for each column or output channel.
 */
#ifndef INFERD_OPS_FUSED_FUSED_INTEGER_H
#define INFERD_OPS_FUSED_FUSED_INTEGER_H

#include "engine/graph/graph.h"

/* The first four are as in Conv and MatMul. */
enum {
    LAYER_X,
    LAYER_W,
    LAYER_BIAS,
    LAYER_RESIDUAL,
    LAYER_X_ZERO,
    LAYER_W_ZERO,
    LAYER_OFFSETS,
    LAYER_SCALES,
    LAYER_X_SCALE,
    LAYER_Y_ZERO,
    LAYER_INPUTS
};

enum { MOST_DEPTHWISE_HEIGHT = 10 };

/* Whether a layer could have a convolution's groups: one, or in up to two dimensions one for each
 * channel. */
static inline bool groups_suit_integers(const struct node *conv)
{
    const struct shape *w = &conv->inputs[LAYER_W]->tensor.shape;
    int64_t groups = attr_int(conv, "group");
    return groups == 1 ||
           ((w->rank == 3 || (w->rank == 4 && w->dims[2] <= MOST_DEPTHWISE_HEIGHT)) &&
            w->dims[0] == groups && w->dims[1] == 1);
}

static inline bool node_is_integer_layer(const struct node *node)
{
    return node_is(node, "IntegerConv") || node_is(node, "IntegerMatMul");
}

#endif
