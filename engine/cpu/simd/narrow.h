/*
 * Vectors of bytes and of BF16. A lane holds a word of four bytes or of two BF16.
 *
 *   ivec_load_bytes(from, n)         the first n bytes, one to a lane, or LANES if n >= LANES
 *   ivec_store_bytes(to, x, n)       the low byte of each lane
 *   ivec_store_first(to, x, n)       the first n bytes of the vector, which has no fewer
 *   ivec_max, ivec_max_unsigned      lane by lane
 *   ivec_largest(x)                  over the lanes
 *   ivec_store_halves(to, x, n)      the low half of each lane
 *   vec_round_to_bytes(x, zero, low) four vectors, rounded, plus `zero`, as bytes from `low` up.
 *                                    None may be above 255, and NaN gives `low`
 *   ivec_add_dots(&sum, a, b)        vpdpbusd: adds four products of unsigned a and signed b
 *   ivec_add_double_dots(&sum, ...)  two of those
 *   vec_add_dots(&sum, a, b)         vdpbf16ps: adds two products of BF16
 *
 * SIMD_VNNI and SIMD_BF16 choose those instructions over their emulations, and change nothing else.
 */
#ifndef INFERD_CPU_SIMD_NARROW_H
#define INFERD_CPU_SIMD_NARROW_H

#include "engine/cpu/simd/simd.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));
typedef int16_t short_vec __attribute__((vector_size(sizeof(vec))));
typedef uint16_t unsigned_short_vec __attribute__((vector_size(sizeof(vec))));
typedef int32_t unaligned_ivec __attribute__((vector_size(sizeof(vec)), aligned(1), may_alias));

/* Added to a small float, this rounds it half to even, into the lowest bits. */
#define ROUNDING_SHIFT 0x1.8p23f

INLINE ivec ivec_load(const void *from)
{
    return *(const unaligned_ivec *)from;
}

INLINE void ivec_store(void *to, ivec x)
{
    *(unaligned_ivec *)to = x;
}

INLINE ivec ivec_of_word(const void *from)
{
    int32_t word;
    memcpy(&word, from, sizeof word);
    return (ivec){0} + word;
}

INLINE vec vec_of_ints(ivec x)
{
    return __builtin_convertvector(x, vec);
}

/* The signed bytes at even and at odd places. */
INLINE short_vec even_bytes(ivec x)
{
    return (short_vec)((unsigned_short_vec)x << 8) >> 8;
}

INLINE short_vec odd_bytes(ivec x)
{
    return (short_vec)x >> 8;
}

/* ---- Loads and stores ------------------------------------------------------------------------ */

#if defined(SIMD_AVX512)

INLINE ivec ivec_load_bytes(const uint8_t *from, int64_t n)
{
    return (ivec)_mm512_cvtepu8_epi32(n >= LANES ? _mm_loadu_si128((const void *)from)
                                                 : _mm_maskz_loadu_epi8(first_lanes(n), from));
}

INLINE void ivec_store_bytes(uint8_t *to, ivec x, int64_t n)
{
    if (n >= LANES)
        _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)x));
    else
        _mm512_mask_cvtepi32_storeu_epi8(to, first_lanes(n), (__m512i)x);
}

INLINE void ivec_store_first(uint8_t *to, ivec x, int64_t n)
{
    if (__builtin_constant_p(n) && n == sizeof x)
        ivec_store(to, x);
    else
        _mm512_mask_storeu_epi8(to, UINT64_MAX >> (sizeof x - n), (__m512i)x);
}

INLINE void ivec_store_halves(uint16_t *to, ivec x, int64_t n)
{
    _mm512_mask_cvtepi32_storeu_epi16(to, first_lanes(n < LANES ? n : LANES), (__m512i)x);
}

#else

INLINE ivec ivec_load_bytes(const uint8_t *from, int64_t n)
{
#if defined(SIMD_AVX2)
    if (n >= LANES)
        return (ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
#endif
    ivec x = {0};
    for (int i = 0; i < LANES && i < n; i++)
        x[i] = from[i];
    return x;
}

#if defined(SIMD_AVX2)
INLINE __m128i pack_halves(ivec x)
{
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                            _mm256_extracti128_si256((__m256i)x, 1));
}
#endif

INLINE void ivec_store_bytes(uint8_t *to, ivec x, int64_t n)
{
#if defined(SIMD_AVX2)
    if (n >= LANES) {
        __m128i halves = pack_halves(x & UINT8_MAX);
        _mm_storel_epi64((void *)to, _mm_packus_epi16(halves, halves));
        return;
    }
#endif
    for (int i = 0; i < LANES && i < n; i++)
        to[i] = (uint8_t)x[i];
}

INLINE void ivec_store_first(uint8_t *to, ivec x, int64_t n)
{
    if (n == LANES)
        memcpy(to, &x, LANES);
    else
        memcpy(to, &x, n);
}

INLINE void ivec_store_halves(uint16_t *to, ivec x, int64_t n)
{
    for (int i = 0; i < LANES && i < n; i++)
        memcpy(to + i, &(uint16_t){(uint16_t)x[i]}, sizeof *to); /* it may lie over floats */
}

#endif

#if defined(SIMD_GENERIC)

INLINE ivec vec_round_to_bytes(const vec x[4], int zero, int low)
{
    uint8_t bytes[sizeof(vec)];
    for (int i = 0; i < 4; i++) {
        vec shifted = vec_max(x[i], vec_of((float)(low - zero))) + ROUNDING_SHIFT;
        ivec_store_bytes(bytes + i * LANES, (ivec)shifted + zero, LANES);
    }
    return ivec_load(bytes);
}

INLINE ivec ivec_max(ivec a, ivec b)
{
    return (ivec)vec_select(a > b, (vec)a, (vec)b);
}

INLINE ivec ivec_max_unsigned(ivec a, ivec b)
{
    return (ivec)vec_select((uvec)a > (uvec)b, (vec)a, (vec)b);
}

#else

#if defined(SIMD_AVX512)
#define X86(name) _mm512_##name
#else
#define X86(name) _mm256_##name
#endif

typedef __typeof__(X86(set1_epi16)(0)) x86_ivec;

/* Packing works within 16 bytes, and so interleaves the words of the four. */
INLINE ivec vec_round_to_bytes(const vec x[4], int zero, int low)
{
    x86_ivec shorts[2], zeros = X86(set1_epi16)((int16_t)zero);
    UNROLL
    for (int i = 0; i < 2; i++)
        shorts[i] = X86(adds_epi16)(
            X86(packs_epi32)(X86(cvtps_epi32)(x[2 * i]), X86(cvtps_epi32)(x[2 * i + 1])), zeros);
    ivec bytes =
        (ivec)X86(max_epu8)(X86(packus_epi16)(shorts[0], shorts[1]), X86(set1_epi8)((char)low));
    ivec lanes = vec_lane_numbers();
    return (ivec)vec_permute((vec)bytes, lanes % (LANES / 4) * 4 + lanes / (LANES / 4));
}

INLINE ivec ivec_max(ivec a, ivec b)
{
    return (ivec)X86(max_epi32)((x86_ivec)a, (x86_ivec)b);
}

INLINE ivec ivec_max_unsigned(ivec a, ivec b)
{
    return (ivec)X86(max_epu32)((x86_ivec)a, (x86_ivec)b);
}

#endif

INLINE int32_t ivec_largest(ivec x)
{
#if defined(SIMD_AVX512)
    return _mm512_reduce_max_epi32((__m512i)x);
#else
    UNROLL
    for (int step = LANES / 2; step > 0; step /= 2)
        x = ivec_max(x, (ivec)vec_permute((vec)x, vec_lane_numbers() ^ step));
    return x[0];
#endif
}

/* ---- Products of bytes ----------------------------------------------------------------------- */

#if defined(SIMD_GENERIC)

/*
 * Adds both products in each lane, which fit in 16 bits. Compilers do not find these instructions.
 */
INLINE ivec add_pairs(ivec sum, short_vec a, short_vec b)
{
#if defined(__SSE2__)
    return (ivec)((uvec)sum + (uvec)_mm_madd_epi16((__m128i)a, (__m128i)b));
#elif defined(__aarch64__)
    return (ivec)vpadalq_s16((int32x4_t)sum, (int16x8_t)(a * b));
#else
    ivec pairs = (ivec)(a * b);
    return (ivec)((uvec)sum + (uvec)(((ivec)((uvec)pairs << 16) >> 16) + (pairs >> 16)));
#endif
}

#endif

#if defined(SIMD_VNNI) || defined(SIMD_GENERIC)

#define DOTS_ARE_SHORT false

INLINE void ivec_add_dots(ivec *sum, ivec a, ivec b)
{
#if defined(SIMD_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#elif defined(SIMD_AVX2)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
#else
    *sum = add_pairs(*sum, (short_vec)a & UINT8_MAX, even_bytes(b));
    *sum = add_pairs(*sum, (short_vec)((unsigned_short_vec)a >> 8), odd_bytes(b));
#endif
}

INLINE void ivec_add_double_dots(ivec *sum, ivec a, const void *b, ivec next_a, const void *next_b)
{
    ivec_add_dots(sum, a, ivec_load(b));
    ivec_add_dots(sum, next_a, ivec_load(next_b));
}

#else

/*
 * Here the products in each half of a word are first added in 16 bits. So these are exact only if
 * the positive weights that meet there come to 128 at most, and the negative ones too.
 */
#define DOTS_ARE_SHORT true

INLINE void ivec_add_dots(ivec *sum, ivec a, ivec b)
{
    ivec part;
    __asm__("vpmaddubsw %3, %2, %1\n\t"
            "vpmaddwd %4, %1, %1\n\t"
            "vpaddd %1, %0, %0"
            : "+v"(*sum), "=&v"(part)
            : "v"(a), "v"(b), "v"((short_vec){0} + 1));
}

/* Five instructions in place of six. There are no registers left for the weights. */
INLINE void ivec_add_double_dots(ivec *sum, ivec a, const void *b, ivec next_a, const void *next_b)
{
    ivec part, next_part;
    __asm__("vpmaddubsw %4, %3, %1\n\t"
            "vpmaddubsw %6, %5, %2\n\t"
            "vpaddw %2, %1, %1\n\t"
            "vpmaddwd %7, %1, %1\n\t"
            "vpaddd %1, %0, %0"
            : "+v"(*sum), "=&v"(part), "=&v"(next_part)
            : "v"(a), "m"(*(const unaligned_ivec *)b), "v"(next_a),
              "m"(*(const unaligned_ivec *)next_b), "v"((short_vec){0} + 1));
}

#endif

/* ---- Products of BF16 ------------------------------------------------------------------------ */

/* The upper pair comes first, and each sum is rounded. The emulation needs denormals flushed. */
INLINE void vec_add_dots(vec *sum, ivec a, ivec b)
{
#if defined(SIMD_BF16)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#else
    vec_add_product(sum, (vec)(a & ~UINT16_MAX), (vec)(b & ~UINT16_MAX));
    vec_add_product(sum, (vec)((uvec)a << 16), (vec)((uvec)b << 16));
#endif
}

#endif
