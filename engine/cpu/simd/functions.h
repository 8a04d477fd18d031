/*
 * Elementary functions of a vector, within a few parts in ten million. The polynomials are minimax
 * fits over the ranges that are named. NaN gives NaN. Denormals must be flushed.
 */
#ifndef INFERD_CPU_SIMD_FUNCTIONS_H
#define INFERD_CPU_SIMD_FUNCTIONS_H

#include "engine/cpu/simd/simd.h"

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

INLINE vec vec_gelu(vec x)
{
    vec size = vec_min(vec_of(NORMAL_TAIL_END), vec_abs(x));
    return vec_fma(-size, vec_normal_tail(size), vec_max(vec_of(0), x));
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
INLINE vec vec_gelu_tanh(vec x)
{
    const float scale = -2 * LOG2_E * 0.797884561f;
    return x / (1 + vec_exp2(x * vec_polynomial(x * x, scale * 0.044715f, scale)));
}

#endif
