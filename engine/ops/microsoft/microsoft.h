/* What the lowerings of ONNX Runtime's own operators share. */
#ifndef INFERD_OPS_MICROSOFT_MICROSOFT_H
#define INFERD_OPS_MICROSOFT_MICROSOFT_H

#include "engine/ops/lowering.h"
#include "engine/ops/network/heads.h"

#define DOMAIN "com.microsoft."

/* x + term, where the term may be NULL. */
static inline struct value *emit_plus(struct builder *builder, struct value *x, struct value *term)
{
    return term ? emit(builder, "Add", x, term) : x;
}

/* Axis 1 to the end and back, for a value whose rank is known. */
struct value *emit_channels_last(struct builder *builder, struct value *x);
struct value *emit_channels_first(struct builder *builder, struct value *x);

/* Bytes, and what makes numbers of them. The zero point may be NULL. */
struct quantized {
    struct value *bytes, *scale, *zero;
};

/* The product in FP32, in the steps that fuse_integers makes one layer of. */
struct value *emit_scaled_product(struct builder *builder, struct quantized a, struct quantized b);

/* ---- heads.c: the parts of every attention operator ---- */

/* Queries, keys and values as [batch, heads, length, size]. */
struct attention {
    struct value *q, *k, *v;
    int64_t group; /* the heads of q that share each of k and v, if more than 1 */
    float scale;   /* 0 is the usual one */
    float softcap;

    /* Optional. The bias has four axes, and a sink is a score for each head that has no value. */
    struct value *bias, *sinks;

    struct value *scores; /* set by emit_attention: with the bias, before the Softmax */
};

/* [batch, length, heads * size] to [batch, heads, length, size] */
struct value *emit_heads(struct builder *builder, struct value *x, int64_t heads);

/* A column of the numbers below a size, to compare with a row of them. */
struct value *emit_places(struct builder *builder, struct value *size);

/* The result as [batch, length, heads * size], in the steps that fuse_attention looks for. */
struct value *emit_attention(struct builder *builder, struct attention *attention);

#endif
