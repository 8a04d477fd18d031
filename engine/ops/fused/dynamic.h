/*
 * DynamicConv and DynamicMatMul are Conv and MatMul with both operands rounded to 8 bits. All their
 * inputs and their result are FP32. The weights are constant, and get a scale for each column. X
 * gets its scales as it comes: one for each row or pixel or, where a window has several pixels, one
 * for each image. So no row of a batch affects another.
 *
 * `layer` numbers those of the main graph from 1, so that two loads can tell which is which.
 */
#ifndef INFERD_OPS_FUSED_DYNAMIC_H
#define INFERD_OPS_FUSED_DYNAMIC_H

#include "engine/graph/graph.h"

#include <math.h>
#include <string.h>

static inline bool node_is_dynamic_layer(const struct node *node)
{
    return node_is(node, "DynamicConv") || node_is(node, "DynamicMatMul");
}

/* Conv or MatMul. */
const struct op *dynamic_plain_op(const struct node *node);

bool dynamic_scales_images(const struct node *node);

/*
 * Turns a column's weights, in the order [tap][channel], into INT8 levels where they lie. Returns
 * their scale. With `is_short`, the levels are small enough for a CPU without VNNI to add nearly
 * all their products four at a time in 16 bits.
 */
float dynamic_round_weights(const struct node *node, float *weights, int64_t count);

/* How far some floats reach above 0 and below it. As integers, these bits make NaN the greatest. */
struct extent {
    int32_t above, below;
};

/* A float is rounded to the level rint(x * inverse) + zero, and stands for (level - zero) * scale.
 */
struct scaling {
    float scale, zero, inverse;
};

/* Spreads an extent over the levels from 0 to 255. If it is not finite, all stand for NaN. */
static inline struct scaling scaling_of(struct extent extent)
{
    float reach[2];
    memcpy(reach, &extent, sizeof reach);
    float half = reach[0] * 0.5f + reach[1] * 0.5f;
    if (!(half < INFINITY))
        return (struct scaling){NAN};
    float scale = (half > 0x1p-100f ? half : 0x1p-100f) * (2.0f / UINT8_MAX), inverse = 1 / scale;
    return (struct scaling){scale, __builtin_rintf(reach[1] * inverse), inverse};
}

#endif
