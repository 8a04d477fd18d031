/* What passes and kernels know of QuantizeLinear and its relatives. */
#ifndef INFERD_OPS_NETWORK_QUANTIZE_H
#define INFERD_OPS_NETWORK_QUANTIZE_H

#include "engine/graph/op.h"

/* Whether it is QuantizeLinear or DequantizeLinear between FP32 and bytes, with one scale. */
bool node_converts_bytes(const struct node *node);

struct quantization {
    enum dtype dtype;
    float scale;
    int zero;
};

/* The same, with constants: a zero point, and a scale that is positive and far from the limits. */
bool quantization_of(const struct node *node, struct quantization *quantization);

/* Sets the scale and zero point of a call to DynamicQuantizeLinear. The range includes 0. */
void quantize_choose_scale(const struct call *call, float least, float greatest);

#endif
