/*
 * Vectors of floats, for the files of engine/cpu/vector. The arithmetic, comparison and bit
 * operators are the compiler's own. The header of an instruction set adds the rest:
 *
 *   LANES, REGISTERS          the floats in a vector, and the number of vector registers
 *   vec_of(x)                 x in every lane
 *   vec_load_n, vec_store_n   the first n lanes, or all if n >= LANES; other lanes load as 0
 *   vec_fma(a, b, c)          a * b + c
 *   vec_add_product(&c, a, b) the same, in c's own register: left to choose, GCC spills sums
 *   vec_min, vec_max          these give their second operand if either is NaN
 *   vec_if_less(a, b, x, y)   a < b ? x : y
 *   vec_keep_nan(x, y)        NaN where x is, and y elsewhere
 *   vec_sum, vec_largest      over the lanes
 *   vec_sqrt
 *   vec_permute(x, places)    lane i is that of x at places[i] % LANES
 *   vec_split(x, &whole)      x less the nearest integer, which is kept in a form for...
 *   vec_ldexp(x, whole)       ...x * 2^whole
 *   vec_transpose(rows)       a square of LANES vectors, in place
 */
#ifndef INFERD_CPU_SIMD_SIMD_H
#define INFERD_CPU_SIMD_SIMD_H

#include <stdint.h>
#include <string.h>

/*
 * For functions and loops whose arguments are constants, so that their arrays become registers.
 * A sanitizer would take minutes to instrument all the copies, and learn nothing more from them.
 */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(SIMD_AVX512)
#include "engine/cpu/simd/avx512.h"
#elif defined(SIMD_AVX2)
#include "engine/cpu/simd/avx2.h"
#else
#include "engine/cpu/simd/generic.h"
#endif

typedef float unaligned_vec __attribute__((vector_size(sizeof(vec)), aligned(4)));

/* As many as a `vec` has. They fill two registers, so no function takes or returns them. */
typedef double doubles __attribute__((vector_size(2 * sizeof(vec))));

INLINE vec vec_load(const float *from)
{
    return *(const unaligned_vec *)from;
}

INLINE void vec_store(float *to, vec x)
{
    *(unaligned_vec *)to = x;
}

INLINE vec vec_abs(vec x)
{
    return (vec)((ivec)x & INT32_MAX);
}

/* x in the lanes where a comparison of integers was true, and y in the rest. */
INLINE vec vec_select(ivec is_true, vec x, vec y)
{
    return (vec)(((ivec)x & is_true) | ((ivec)y & ~is_true));
}

/* For a magnitude that is not negative. */
INLINE vec vec_copy_sign(vec magnitude, vec sign)
{
    return (vec)((ivec)magnitude | ((ivec)sign & INT32_MIN));
}

/* NaN stays NaN. */
INLINE vec vec_clip(vec x, vec low, vec high)
{
    return vec_min(high, vec_max(low, x));
}

INLINE ivec vec_lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* The first n lanes of x, and the rest of `other`. */
INLINE vec vec_first_n(vec x, int64_t n, vec other)
{
    return n >= LANES ? x : vec_select(vec_lane_numbers() < (int32_t)n, x, other);
}

#endif
