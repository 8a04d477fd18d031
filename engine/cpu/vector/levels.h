/* From floats to the levels of a byte, and back. */
#ifndef INFERD_CPU_VECTOR_LEVELS_H
#define INFERD_CPU_VECTOR_LEVELS_H

#include "engine/cpu/narrow.h"
#include "engine/cpu/simd/narrow.h"
#include "engine/cpu/vector/vector.h"

typedef uint8_t byte_vec __attribute__((vector_size(sizeof(vec))));

/* As DECLARE_ROUTINE. */
#define DECLARE_NARROW(name) __typeof__(*narrow_routines_generic.name) ROUTINE(name)

DECLARE_NARROW(subtract_zeros);
DECLARE_NARROW(store_floats);
DECLARE_NARROW(store_bf16);
DECLARE_NARROW(store_bytes);

/* Makes a call for each vector of `count` lanes, at `i`. For all but the last, `n` is LANES. */
#define EACH_VECTOR(count, call)                   \
    do {                                           \
        int64_t i = 0;                             \
        for (; i + LANES <= (count); i += LANES) { \
            const int64_t n = LANES;               \
            (call);                                \
        }                                          \
        for (int64_t n = (count)-i; n > 0; n = 0)  \
            (call);                                \
    } while (0)

/* The limit is before the zero point is added, and `least` after. */
struct rounding {
    vec high;
    struct levels levels;
    int least;
};

INLINE struct rounding rounding_of(struct levels levels, const struct activation *activation)
{
    vec low = vec_of((float)-levels.zero), high = vec_of((float)(UINT8_MAX - levels.zero));
    struct clip clip = clip_of(activation);
    high = vec_clip(vec_of(clip.high), low, high);
    low = vec_clip(vec_of(clip.low), low, high);
    int least = (((ivec)(low + ROUNDING_SHIFT))[0] + levels.zero) & UINT8_MAX;
    return (struct rounding){high, levels, least};
}

/* The bytes of the first `vectors` of x come first. NaN becomes the lowest level. */
INLINE ivec rounded_bytes(int vectors, vec x[4], struct rounding rounding)
{
    UNROLL
    for (int v = 0; v < 4; v++)
        x[v] = v < vectors ? vec_min(rounding.high, x[v]) : x[v % vectors];
    ivec bytes = vec_round_to_bytes(x, rounding.levels.zero, rounding.least);
    return (ivec)((byte_vec)bytes ^ (uint8_t)rounding.levels.flip);
}

/* Stores `count` bytes. The expression gives the `n` values from `i` on. */
#define STORE_ROUNDED(to, count, rounding, expression)                          \
    do {                                                                        \
        int64_t i = 0, n = LANES;                                               \
        vec four[4];                                                            \
        while (i + 4 * LANES <= (count)) {                                      \
            UNROLL                                                              \
            for (int v = 0; v < 4; v++, i += LANES)                             \
                four[v] = expression;                                           \
            ivec_store((to) + i - 4 * LANES, rounded_bytes(4, four, rounding)); \
        }                                                                       \
        for (; (n = min_i64((count)-i, LANES)) > 0; i += LANES) {               \
            four[0] = expression;                                               \
            ivec_store_first((to) + i, rounded_bytes(1, four, rounding), n);    \
        }                                                                       \
    } while (0)

/* In the lowest bits of 2^23, a byte needs no conversion. */
INLINE vec load_level(const uint8_t *from, struct levels levels, int64_t n)
{
    ivec bits = ivec_load_bytes(from, n) ^ ((ivec)vec_of(0x1p23f) | levels.flip);
    return (vec)bits - (0x1p23f + (float)levels.zero);
}

/* To nearest even. A NaN could round to infinity or to 0, so it is cut off and made quiet. */
INLINE ivec bf16_of(vec x)
{
    uvec bits = (uvec)x, is_nan = (uvec)((ivec)vec_abs(x) > 0x7f800000);
    uvec rounding = (0x7fff + (bits >> 16 & 1)) & ~is_nan;
    return (ivec)(((bits + rounding) | (is_nan & 0x400000)) >> 16);
}

#endif
