/*
 * IntegerConv and IntegerMatMul are ConvInteger and MatMulInteger with what follows them. The
 * result is the last of these that has its inputs:
 *
 *   INT32   sums = (x - x_zero)(w - w_zero) + offsets
 *   FP32    y = activation(sums * (x_scale * scales) + bias + residual)
 *   bytes   round(y) + y_zero, saturated; here there is no residual, and only a clip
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

static inline bool node_is_integer_layer(const struct node *node)
{
    return node_is(node, "IntegerConv") || node_is(node, "IntegerMatMul");
}

#endif
