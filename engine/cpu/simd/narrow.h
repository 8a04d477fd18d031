/*
 * Vectors of bytes and of BF16. A lane holds a word of four bytes or of two BF16.
 *
 *   ivec_load_bytes(from, n)         the first n bytes, one to a lane, or LANES if n >= LANES
 *   ivec_load_words(from, n)         the first n lanes, where 0 < n <= LANES
 *   ivec_store_bytes(to, x, n)       the low byte of each lane
 *   ivec_store_first(to, x, n, most) the first n bytes, where 0 < n <= most, which is a constant
 *   ivec_max, ivec_max_unsigned      lane by lane
 *   ivec_largest(x)                  over the lanes
 *   ivec_store_halves(to, x, n)      the low half of each lane
 *   vec_pack_to_bytes(x, zero, ...)  four vectors below 2^31, rounded, plus `zero`, as bytes from
 *                                    `low` to `high`. NaN gives `low`. Four lanes of each take
 *                                    turns
 *   ivec_in_order(x)                 puts those bytes in the order of the floats
 *   ivec_interleave_bytes(x)         of four vectors: a word gets the same byte of each. Four bytes
 *                                    go to each vector in turn, which packing would undo
 *   ivec_gather_quads(x)             puts the lanes of four vectors in that order...
 *   ivec_scatter_quads(x)            ...and back
 *   ivec_add_dots(&sum, a, b)        vpdpbusd: adds four products of unsigned a and signed b
 *   ivec_add_double_dots(&sum, ...)  two of those
 *   ivec_add_any_dots(&sum, a, b)    one that is exact for any b, even if DOTS_ARE_SHORT
 *   vec_store_bf16(to, x, n)         rounded to nearest even
 *   ivec_add_bf16_dots(&sum, a, b)   vdpbf16ps: adds two products of BF16 to the bits of a float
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

INLINE ivec ivec_load_words(const void *from, int64_t n)
{
#if defined(SIMD_AVX512)
    return (ivec)_mm512_maskz_loadu_epi32(first_lanes(n), from);
#elif defined(SIMD_AVX2)
    return n == LANES ? ivec_load(from) : (ivec)_mm256_maskload_epi32(from, first_lanes(n));
#else
    ivec x = {0};
    memcpy(&x, from, n * sizeof(int32_t));
    return x;
#endif
}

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

INLINE void ivec_store_first(uint8_t *to, ivec x, int64_t n, int64_t most)
{
    if (most <= 16)
        _mm_mask_storeu_epi8(to, first_lanes(n), _mm512_castsi512_si128((__m512i)x));
    else if (most <= 32)
        _mm256_mask_storeu_epi8(to, UINT32_MAX >> (32 - n), _mm512_castsi512_si256((__m512i)x));
    else
        _mm512_mask_storeu_epi8(to, UINT64_MAX >> (64 - n), (__m512i)x);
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

/* It calls nothing, or the caller's registers would have to be saved. */
INLINE void ivec_store_first(uint8_t *to, ivec x, int64_t n, int64_t most)
{
    if (n == most) {
        memcpy(to, &x, most);
        return;
    }
    uint8_t bytes[sizeof x], *from = bytes;
    ivec_store(bytes, x);
    UNROLL
    for (int size = 16; size > 0; size /= 2)
        if (size < most && n & size)
            memcpy(to, from, size), to += size, from += size;
}

INLINE void ivec_store_halves(uint16_t *to, ivec x, int64_t n)
{
    for (int i = 0; i < LANES && i < n; i++)
        memcpy(to + i, &(uint16_t){(uint16_t)x[i]}, sizeof *to); /* it may lie over floats */
}

#endif

#if defined(SIMD_GENERIC)

INLINE ivec vec_pack_to_bytes(const vec x[4], int zero, int low, int high)
{
    uint8_t bytes[sizeof(vec)];
    for (int i = 0; i < 4; i++) {
        vec shifted =
            vec_min(vec_max(x[i], vec_of((float)(low - zero))), vec_of((float)(high - zero))) +
            ROUNDING_SHIFT;
        ivec_store_bytes(bytes + i * LANES, (ivec)shifted + zero, LANES);
    }
    return ivec_load(bytes);
}

INLINE void ivec_interleave_bytes(ivec x[4])
{
    uint8_t from[4][sizeof(vec)], to[sizeof(vec)][4];
    memcpy(from, x, sizeof from);
    for (size_t i = 0; i < sizeof from; i++)
        to[i / 4][i % 4] = from[i % 4][i / 4];
    memcpy(x, to, sizeof to);
}

#define ivec_in_order(x) (x)
#define ivec_gather_quads(x) (void)(x)
#define ivec_scatter_quads(x) (void)(x)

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

#define IS_KNOWN_TO_BE(x, number) (__builtin_constant_p(x) && (x) == (number))

INLINE ivec vec_pack_to_bytes(const vec x[4], int zero, int low, int high)
{
    x86_ivec shorts[2];
    UNROLL
    for (int i = 0; i < 2; i++) {
        shorts[i] = X86(packs_epi32)(X86(cvtps_epi32)(x[2 * i]), X86(cvtps_epi32)(x[2 * i + 1]));
        if (!IS_KNOWN_TO_BE(zero, 0))
            shorts[i] = X86(adds_epi16)(shorts[i], X86(set1_epi16)((int16_t)zero));
    }
    x86_ivec bytes = X86(packus_epi16)(shorts[0], shorts[1]);
    if (!IS_KNOWN_TO_BE(low, 0))
        bytes = X86(max_epu8)(bytes, X86(set1_epi8)((char)low));
    if (!IS_KNOWN_TO_BE(high, UINT8_MAX))
        bytes = X86(min_epu8)(bytes, X86(set1_epi8)((char)high));
    return (ivec)bytes;
}

INLINE ivec ivec_in_order(ivec x)
{
#if defined(SIMD_AVX512)
    return (ivec)vec_permute((vec)x, (ivec){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
#else
    return (ivec)vec_permute((vec)x, (ivec){0, 4, 1, 5, 2, 6, 3, 7});
#endif
}

INLINE void ivec_interleave_bytes(ivec x[4])
{
    x86_ivec low[2], high[2];
    UNROLL
    for (int i = 0; i < 2; i++) {
        low[i] = X86(unpacklo_epi8)((x86_ivec)x[2 * i], (x86_ivec)x[2 * i + 1]);
        high[i] = X86(unpackhi_epi8)((x86_ivec)x[2 * i], (x86_ivec)x[2 * i + 1]);
    }
    x[0] = (ivec)X86(unpacklo_epi16)(low[0], low[1]);
    x[1] = (ivec)X86(unpackhi_epi16)(low[0], low[1]);
    x[2] = (ivec)X86(unpacklo_epi16)(high[0], high[1]);
    x[3] = (ivec)X86(unpackhi_epi16)(high[0], high[1]);
}

/* These two take the even quarters or halves of two vectors, and the odd ones. */
#if defined(SIMD_AVX512)
#define EVEN_QUADS(a, b) (ivec) _mm512_shuffle_i32x4((__m512i)(a), (__m512i)(b), 0x88)
#define ODD_QUADS(a, b) (ivec) _mm512_shuffle_i32x4((__m512i)(a), (__m512i)(b), 0xdd)
#else
#define EVEN_QUADS(a, b) (ivec) _mm256_permute2x128_si256((__m256i)(a), (__m256i)(b), 0x20)
#define ODD_QUADS(a, b) (ivec) _mm256_permute2x128_si256((__m256i)(a), (__m256i)(b), 0x31)
#endif

/* Of the runs of four lanes, counted through all four vectors, the even ones come first. */
INLINE void deal_quads(int times, ivec x[4])
{
    UNROLL
    for (int i = 0; i < times; i++) {
        ivec a = x[0], b = x[1], c = x[2], d = x[3];
        x[0] = EVEN_QUADS(a, b), x[1] = EVEN_QUADS(c, d);
        x[2] = ODD_QUADS(a, b), x[3] = ODD_QUADS(c, d);
    }
}

INLINE void ivec_gather_quads(ivec x[4])
{
    deal_quads(2, x);
}

INLINE void ivec_scatter_quads(ivec x[4])
{
    deal_quads(LANES / 8, x);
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

/*
 * Adds both products in each lane, which fit in 16 bits. Compilers do not find these instructions.
 */
INLINE ivec add_pairs(ivec sum, short_vec a, short_vec b)
{
#if !defined(SIMD_GENERIC)
    return (ivec)((uvec)sum + (uvec)X86(madd_epi16)((x86_ivec)a, (x86_ivec)b));
#elif defined(__SSE2__)
    return (ivec)((uvec)sum + (uvec)_mm_madd_epi16((__m128i)a, (__m128i)b));
#elif defined(__aarch64__)
    return (ivec)vpadalq_s16((int32x4_t)sum, (int16x8_t)(a * b));
#else
    ivec pairs = (ivec)(a * b);
    return (ivec)((uvec)sum + (uvec)(((ivec)((uvec)pairs << 16) >> 16) + (pairs >> 16)));
#endif
}

INLINE void ivec_add_any_dots(ivec *sum, ivec a, ivec b)
{
#if defined(SIMD_VNNI) && defined(SIMD_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#elif defined(SIMD_VNNI)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
#else
    *sum = add_pairs(*sum, (short_vec)a & UINT8_MAX, even_bytes(b));
    *sum = add_pairs(*sum, (short_vec)((unsigned_short_vec)a >> 8), odd_bytes(b));
#endif
}

#if defined(SIMD_VNNI) || defined(SIMD_GENERIC)

#define DOTS_ARE_SHORT false
#define ivec_add_dots ivec_add_any_dots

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

/* A NaN could round to infinity or to 0, so it is cut off and made quiet. */
INLINE void vec_store_bf16(uint16_t *to, vec x, int64_t n)
{
#if defined(SIMD_BF16)
    __m256i halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x));
    _mm256_mask_storeu_epi16(to, first_lanes(n), halves);
#else
    uvec bits = (uvec)x, is_nan = (uvec)((ivec)vec_abs(x) > 0x7f800000);
    uvec rounding = (0x7fff + (bits >> 16 & 1)) & ~is_nan;
    ivec_store_halves(to, (ivec)(((bits + rounding) | (is_nan & 0x400000)) >> 16), n);
#endif
}

/* The upper pair comes first, and each sum is rounded. The emulation needs denormals flushed. */
INLINE void ivec_add_bf16_dots(ivec *sum, ivec a, ivec b)
{
#if defined(SIMD_BF16)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#else
    vec floats = (vec)*sum;
    vec_add_product(&floats, (vec)(a & ~UINT16_MAX), (vec)(b & ~UINT16_MAX));
    vec_add_product(&floats, (vec)((uvec)a << 16), (vec)((uvec)b << 16));
    *sum = (ivec)floats;
#endif
}

#endif
