#include "engine/cpu/vector/vector.h"

enum { VECTORS = 4 };

INLINE ivec load_integers(const int32_t *from)
{
    return (ivec)vec_load((const float *)from);
}

void ROUTINE(order_keys)(int32_t *keys, int64_t count, int32_t missing_key)
{
    for (int64_t i = 0; i < count; i += LANES) {
        ivec bits = load_integers(keys + i), magnitude = bits & INT32_MAX, sign = bits >> 31;
        vec_store((float *)keys + i,
                  vec_select(magnitude > INFINITY_BITS, (vec)((ivec){0} + missing_key),
                             (vec)((magnitude ^ sign) - sign)));
    }
}

INLINE ivec close_exits(ivec open, ivec keys, const struct crown_split *split)
{
#if defined(SIMD_AVX512)
    __mmask16 is_above =
        _mm512_cmplt_epi32_mask(_mm512_set1_epi32(split->threshold), (__m512i)keys);
    return (ivec)_mm512_mask_andnot_epi32((__m512i)open, is_above,
                                          _mm512_set1_epi32((int32_t)split->closes), (__m512i)open);
#else
    return open & ~((keys > split->threshold) & (int32_t)split->closes);
#endif
}

/* The place of the lowest bit is the exponent of the float that it makes. */
INLINE vec first_exit(ivec open, const int32_t *exits)
{
    typedef uint32_t words __attribute__((vector_size(sizeof(ivec))));
    ivec lowest = open & (ivec)(-(words)open);
    ivec place = ((ivec) __builtin_convertvector(lowest, vec) >> 23 & 0xff) - 127;
    vec found = vec_permute((vec)load_integers(exits), place);
    UNROLL
    for (int32_t first = LANES; first < CROWN_WORD_BITS; first += LANES)
        found = vec_select(place >= first, vec_permute((vec)load_integers(exits + first), place),
                           found);
    return found;
}

INLINE void descend(const struct crown *crown, const int32_t *keys, int64_t stride, float *results,
                    int vectors)
{
    vec found[VECTORS] = {0};
    for (const struct crown_word *word = crown->words + crown->word_count; word-- > crown->words;) {
        ivec open[VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            open[v] = ~(ivec){0};
        for (int32_t i = 0; i < word->split_count; i++) {
            const int32_t *column = keys + word->splits[i].column * stride;
            UNROLL
            for (int v = 0; v < vectors; v++)
                open[v] = close_exits(open[v], load_integers(column + v * LANES), &word->splits[i]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            found[v] = vec_select(open[v] != 0, first_exit(open[v], word->exits), found[v]);
    }
    UNROLL
    for (int v = 0; v < vectors; v++) {
        float *to = results + v * LANES;
        vec_store(to, crown->adds_weights ? vec_load(to) + found[v] : found[v]);
    }
}

void ROUTINE(descend)(const struct crown *crown, const int32_t *keys, int64_t stride, int64_t rows,
                      void *results)
{
    int64_t row = 0;
    for (; rows - row > (VECTORS - 1) * LANES; row += VECTORS * LANES)
        descend(crown, keys + row, stride, (float *)results + row, VECTORS);
    for (; row < rows; row += LANES)
        descend(crown, keys + row, stride, (float *)results + row, 1);
}
