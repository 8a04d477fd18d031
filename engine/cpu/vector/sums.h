/* What becomes of the sums of a narrow product, while they are in registers. */
#ifndef INFERD_CPU_VECTOR_SUMS_H
#define INFERD_CPU_VECTOR_SUMS_H

/*
 * These would give each address of a tile a variable of its own, for which there are no registers.
 * So a microkernel includes this file first.
 */
#if !defined(__clang__)
#pragma GCC optimize("no-ivopts", "no-tree-pre", "no-code-hoisting")
#endif

#include "engine/cpu/vector/levels.h"

/* A block's output, with all that is the same for each of its tiles. */
struct finishing {
    struct dot_output y;
    int64_t columns;
    struct rounding rounding;
    struct clip clip;
};

INLINE struct finishing finishing_of(const struct dot_output *y, int64_t columns)
{
    const struct activation *activation = &y->epilogue.activation;
    return (struct finishing){*y, columns, rounding_of(y->levels, activation), clip_of(activation)};
}

/* A tile has `rows` by `vectors` sums. Both are constants, and `row` is the first in its block. */
#define SUMS_PARAMETERS \
    int rows, int vectors, ivec sums[][DOT_MAX_VECTORS], const struct finishing *f, int64_t row
#define SUMS rows, vectors, sums, f, row

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a statement */
#define EACH_SUM(statement)                   \
    do {                                      \
        UNROLL                                \
        for (int r = 0; r < rows; r++) {      \
            UNROLL                            \
            for (int v = 0; v < vectors; v++) \
                statement;                    \
        }                                     \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

INLINE int64_t lanes_of(int vectors, int vector, const struct finishing *f)
{
    return vector + 1 < vectors ? LANES : f->columns - vector * LANES;
}

INLINE void subtract_zeros(SUMS_PARAMETERS)
{
    EACH_SUM(sums[r][v] = (ivec)((uvec)sums[r][v] - (uvec)ivec_load(f->y.w_zeros + v * LANES) *
                                                        (uint32_t)f->y.row_sums[row + r]));
}

INLINE vec scaled(vec sum, const struct finishing *f, int vector)
{
    return vec_fma(sum, vec_load(f->y.scales + vector * LANES),
                   vec_load(f->y.epilogue.bias + vector * LANES));
}

INLINE vec scaled_by_row(vec sum, struct scaling scaling, const float *weight_sums, int vector)
{
    return vec_fma(vec_of(-scaling.zero), vec_load(weight_sums + vector * LANES), sum) *
           scaling.scale;
}

/* For sums that are FP32 by now, or are to be stored as they are. It prefetches for the next tile.
 */
INLINE void store_words(SUMS_PARAMETERS)
{
    int64_t stride = f->y.stride, at = row * stride;
    const float *addend = f->y.epilogue.addend;
    float *y = (float *)f->y.data + at;
    if (addend)
        EACH_SUM(sums[r][v] =
                     (ivec)((vec)sums[r][v] + vec_load_n(addend + at + r * stride + v * LANES,
                                                         lanes_of(vectors, v, f))));
    if (f->y.epilogue.activation.kind == ACTIVATION_CLIP)
        EACH_SUM(sums[r][v] =
                     (ivec)vec_clip((vec)sums[r][v], vec_of(f->clip.low), vec_of(f->clip.high)));
    uintptr_t ahead = (uintptr_t)(addend ? addend + at : y) + rows * stride * sizeof *y;
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            vec_store_n(y + r * stride + v * LANES, (vec)sums[r][v], lanes_of(vectors, v, f));
            if (v * sizeof(vec) % 64 == 0)
                __builtin_prefetch((const void *)(ahead + (r * stride + v * LANES) * sizeof *y));
        }
    }
}

INLINE void store_bytes(bool is_plain, SUMS_PARAMETERS)
{
    uint8_t *to = (uint8_t *)f->y.data + row * f->y.stride;
    EACH_SUM(sums[r][v] = (ivec)scaled(vec_of_ints(sums[r][v]), f, v));
    UNROLL
    for (int r = 0; r < rows; r++) {
        vec y[4];
        UNROLL
        for (int v = 0; v < vectors; v++)
            y[v] = (vec)sums[r][v];
        ivec_store_first(to + r * f->y.stride,
                         ivec_in_order(packed_bytes(vectors, y, f->rounding, is_plain)), f->columns,
                         vectors * LANES);
    }
}

/* Stores INT32 sums, in the type of the output. */
INLINE void finish_sums(SUMS_PARAMETERS)
{
    if (f->y.row_sums)
        subtract_zeros(SUMS);
    if (f->y.dtype == DTYPE_U8 || f->y.dtype == DTYPE_I8) {
        if (f->rounding.is_plain)
            store_bytes(true, SUMS);
        else
            store_bytes(false, SUMS);
        return;
    }
    if (f->y.dtype == DTYPE_F32) {
        EACH_SUM(sums[r][v] = (ivec)vec_of_ints(sums[r][v]));
        if (f->y.scalings)
            EACH_SUM(sums[r][v] = (ivec)scaled_by_row((vec)sums[r][v], f->y.scalings[row + r],
                                                      f->y.weight_sums, v));
        EACH_SUM(sums[r][v] = (ivec)scaled((vec)sums[r][v], f, v));
    }
    store_words(SUMS);
}

#endif
