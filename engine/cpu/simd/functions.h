/*
 * Elementary functions of a vector, within a few parts in ten million. The polynomials are minimax
 * fits over the ranges that are named. NaN gives NaN. Denormals must be flushed.
 */
#ifndef INFERD_CPU_SIMD_FUNCTIONS_H
#define INFERD_CPU_SIMD_FUNCTIONS_H

#include "engine/cpu/simd/simd.h"

#include <math.h>
#include <stdbool.h>

#define LOG2_E 1.44269504f

/* The coefficients start with that of the highest power. */
#define vec_polynomial(x, ...) \
    vec_horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec vec_horner(vec x, const float *coefficients, int count)
{
    vec sum = vec_of(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_of(coefficients[i]));
    return sum;
}

/* May overflow from 127.5 on. */
INLINE vec vec_exp2(vec x)
{
    vec whole, fraction = vec_split(x, &whole);
    return vec_ldexp(vec_polynomial(fraction, 0.00132647459f, 0.00967152044f, 0.0555073395f,
                                    0.240222424f, 0.693147004f, 1),
                     whole);
}

INLINE vec vec_exp(vec x)
{
    return vec_exp2(vec_fma(x, vec_of(LOG2_E), vec_of(-1))) * 2;
}

/* exp(x) - 1, which near 0 is Taylor's series. */
INLINE vec vec_expm1(vec x)
{
    vec small =
        vec_polynomial(x, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1);
    return vec_if_less(vec_abs(x), vec_of(0.5f), small * x, vec_exp(x) - 1);
}

/* log(1 + x) for x from -0.5 to 1, by the series of 2 atanh(x / (2 + x)). */
INLINE vec vec_log1p(vec x)
{
    vec s = x / (2 + x);
    return s *
           vec_polynomial(s * s, 2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2);
}

/* Works on the bits, since the logarithm of a denormal is far from that of 0. */
INLINE vec vec_log(vec x)
{
    const int32_t root_of_half = 0x3f3504f3, infinity = 0x7f800000;
    ivec size = (ivec)vec_abs(x), is_denormal = size < 1 << 23;
    ivec bits = (ivec)vec_select(is_denormal, __builtin_convertvector(size, vec), (vec)size);
    ivec above = bits - root_of_half, exponent = (above >> 23) - (is_denormal & 149);
    vec result = vec_fma(__builtin_convertvector(exponent, vec), vec_of(1 / LOG2_E),
                         vec_log1p((vec)((above & 0x7fffff) + root_of_half) - 1));
    result = vec_select((ivec)x < 0, vec_of(NAN), vec_select(size >= infinity, x, result));
    return vec_select(size == 0, vec_of(-INFINITY), result);
}

INLINE vec vec_softplus(vec x)
{
    return vec_max(vec_of(0), x) + vec_log1p(vec_exp2(vec_abs(x) * -LOG2_E));
}

/* With e for exp(x), the tanh of the softplus is n / (n + 2), where n = e * (e + 2). */
INLINE vec vec_mish(vec x)
{
    vec e = vec_exp(vec_min(vec_of(20), x)), n = e * (e + 2);
    return x * (n / (n + 2));
}

INLINE vec vec_sigmoid(vec x)
{
    return 1 / (1 + vec_exp2(x * -LOG2_E));
}

/* Below 0.5 the quotient would lose its leading digits, so a polynomial takes over. */
INLINE vec vec_tanh(vec x)
{
    vec size = vec_abs(x);
    vec small =
        vec_polynomial(x * x, 0.0172568001f, -0.0530528724f, 0.133259863f, -0.333331496f, 1);
    vec large = 1 - 2 / (1 + vec_exp2(size * (2 * LOG2_E)));
    return vec_copy_sign(vec_if_less(size, vec_of(0.5f), small * size, large), x);
}

/* These three are exact. They go by the bits where a flushed denormal would change the result. */
INLINE vec vec_sign(vec x)
{
    vec sign = vec_select((ivec)vec_abs(x) == 0, x, vec_copy_sign(vec_of(1), x));
    return vec_keep_nan(x, sign);
}

/* From 2^23 on, every float is an integer. Halves go to the even one. */
INLINE vec vec_round(vec x)
{
    vec size = vec_abs(x), shift = vec_of(0x1p23f);
    return vec_copy_sign(vec_if_less(size, shift, (size + shift) - shift, size), x);
}

INLINE vec vec_floor(vec x)
{
    vec nearest = vec_round(x);
    ivec growth = (ivec)vec_abs(nearest) - (ivec)vec_abs(x), is_negative = (ivec)x < 0;
    return vec_select(((growth < 0) & is_negative) | ((growth > 0) & ~is_negative), nearest - 1,
                      nearest);
}

/*
 * The sine or the cosine, by Taylor's series within a quarter turn. It takes doubles to find a
 * large angle's place in its turn, and from 2^24 on, the C library.
 */
INLINE vec vec_wave(vec x, bool is_cosine)
{
    const int32_t limit = 0x4b800000;
    ivec is_huge = (ivec)vec_abs(x) >= limit;
    doubles half_turns =
        __builtin_convertvector(vec_select(is_huge, vec_of(0), x), doubles) * M_1_PI;
    if (is_cosine)
        half_turns += 0.5;
    doubles whole = (half_turns + 0x1.8p52) - 0x1.8p52, angle = (half_turns - whole) * M_PI;
    doubles square = angle * angle, sum = square * (1.0 / 6227020800) - 1.0 / 39916800;
    sum = ((sum * square + 1.0 / 362880) * square - 1.0 / 5040) * square + 1.0 / 120;
    sum = (sum * square - 1.0 / 6) * square + 1;
    vec y = __builtin_convertvector(sum * angle, vec);
    y = vec_select((__builtin_convertvector(whole, ivec) & 1) != 0, -y, y);
    if (vec_sum(vec_select(is_huge, vec_of(1), vec_of(0))) > 0)
        for (int lane = 0; lane < LANES; lane++)
            y[lane] = !is_huge[lane] ? y[lane] : is_cosine ? cosf(x[lane]) : sinf(x[lane]);
    return y;
}

#define NORMAL_TAIL_END 9.0f

/* The area of the normal distribution above x, for x from 0 to NORMAL_TAIL_END. */
INLINE vec vec_normal_tail(vec x)
{
    return vec_exp2(vec_polynomial(x, 2.38616085e-05f, -0.000689341105f, 0.00782350264f,
                                   -0.0530276634f, -0.459041506f, -1.15112185f, -1));
}

INLINE vec vec_erf(vec x)
{
    vec size = vec_abs(x);
    vec small = vec_polynomial(x * x, -0.0243891105f, 0.112456225f, -0.376107335f, 1.12837899f);
    vec tail = vec_normal_tail(vec_min(vec_of(NORMAL_TAIL_END), size * 1.41421356f));
    vec large = vec_fma(tail, vec_of(-2), vec_of(1));
    return vec_copy_sign(vec_if_less(size, vec_of(0.5f), small * size, large), x);
}

/* Minus infinity gives NaN, as it does in the formula. */
INLINE vec vec_gelu(vec x)
{
    vec size = vec_min(vec_of(NORMAL_TAIL_END), vec_abs(x));
    vec relu = vec_if_less(x, vec_of(0), x * 0, x);
    return vec_fma(-size, vec_normal_tail(size), relu);
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
INLINE vec vec_gelu_tanh(vec x)
{
    const float scale = -2 * LOG2_E * 0.797884561f;
    return x / (1 + vec_exp2(x * vec_polynomial(x * x, scale * 0.044715f, scale)));
}

#endif
