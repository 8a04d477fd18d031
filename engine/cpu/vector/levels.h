/* From floats to the levels of a byte, and back. */
#ifndef INFERD_CPU_VECTOR_LEVELS_H
#define INFERD_CPU_VECTOR_LEVELS_H

#include "engine/cpu/narrow.h"
#include "engine/cpu/simd/narrow.h"
#include "engine/cpu/vector/vector.h"

typedef uint8_t byte_vec __attribute__((vector_size(sizeof(vec))));

/* For what is compiled with the instructions themselves too. */
#if defined(SIMD_VNNI)
#define DOTS_NAME(name) SIMD_NAME(name##_vnni)
#elif defined(SIMD_BF16)
#define DOTS_NAME(name) SIMD_NAME(name##_native)
#else
#define DOTS_NAME SIMD_NAME
#endif

void DOTS_NAME(slide_bytes)(const struct slide_block *block);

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

/* It is plain if packing does it all, as after a Relu whose range was measured. */
struct rounding {
    struct levels levels;
    int least, most;
    bool is_plain;
};

INLINE int level_of(float x, int zero)
{
    float low = (float)-zero, high = (float)(UINT8_MAX - zero);
    return (int)(((x < low ? low : x < high ? x : high) + ROUNDING_SHIFT) - ROUNDING_SHIFT) + zero;
}

INLINE struct rounding rounding_of(struct levels levels, const struct activation *activation)
{
    struct clip clip = clip_of(activation);
    int least = level_of(clip.low, levels.zero), most = level_of(clip.high, levels.zero);
    return (struct rounding){levels, least, most, !levels.zero && !least && most == UINT8_MAX};
}

/* As vec_pack_to_bytes, of the first `vectors` of x. */
INLINE ivec packed_bytes(int vectors, vec x[4], struct rounding rounding, bool is_plain)
{
    UNROLL
    for (int v = vectors; v < 4; v++)
        x[v] = x[v % vectors];
    ivec bytes = is_plain
                     ? vec_pack_to_bytes(x, 0, 0, UINT8_MAX)
                     : vec_pack_to_bytes(x, rounding.levels.zero, rounding.least, rounding.most);
    return (ivec)((byte_vec)bytes ^ (uint8_t)rounding.levels.flip);
}

/* The same for any floats, and in their order. */
INLINE ivec rounded_bytes(int vectors, vec x[4], struct rounding rounding)
{
    UNROLL
    for (int v = 0; v < vectors; v++)
        x[v] = vec_min(vec_of(UINT8_MAX), x[v]);
    return ivec_in_order(packed_bytes(vectors, x, rounding, false));
}

/* Stores `count` bytes. The expression gives the `n` values from `i` on. */
#define STORE_ROUNDED(to, count, rounding, expression)                              \
    do {                                                                            \
        int64_t i = 0, n = LANES;                                                   \
        vec four[4];                                                                \
        while (i + 4 * LANES <= (count)) {                                          \
            UNROLL                                                                  \
            for (int v = 0; v < 4; v++, i += LANES)                                 \
                four[v] = expression;                                               \
            ivec_store((to) + i - 4 * LANES, rounded_bytes(4, four, rounding));     \
        }                                                                           \
        for (; (n = min_i64((count)-i, LANES)) > 0; i += LANES) {                   \
            four[0] = expression;                                                   \
            ivec_store_first((to) + i, rounded_bytes(1, four, rounding), n, LANES); \
        }                                                                           \
    } while (0)

/* In the lowest bits of 2^23, a byte needs no conversion. */
INLINE vec load_level(const uint8_t *from, struct levels levels, int64_t n)
{
    ivec bits = ivec_load_bytes(from, n) ^ ((ivec)vec_of(0x1p23f) | levels.flip);
    return (vec)bits - (0x1p23f + (float)levels.zero);
}

#endif
