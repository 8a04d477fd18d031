/* What the lowerings of quantized products share. */
#ifndef INFERD_OPS_NETWORK_INTEGER_H
#define INFERD_OPS_NETWORK_INTEGER_H

#include "engine/ops/builder.h"
#include "engine/ops/network/quantize.h"

/* Quantizes INT32 sums whose unit is `scale`, which is FP32. */
struct value *emit_requantized(struct builder *builder, struct value *sums, struct value *scale,
                               struct value *y_scale, struct value *y_zero_point);

#endif
