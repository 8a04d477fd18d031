/* Each switch is there twice: outside the loop to make its kind a constant, and inside to act. */
#include "engine/cpu/vector/vector.h"

INLINE void activate(enum activation_kind kind, struct activation activation, const float *x,
                     float *y, int64_t rows, int64_t columns, int64_t stride)
{
    int64_t whole = columns & -LANES, lanes = columns - whole;
    float alpha = activation.alpha, beta = activation.beta;
    for (int64_t row = 0; row < rows; row++, x += stride, y += stride) {
        for (int64_t i = 0; i < whole; i += LANES)
            vec_store(y + i, activated(kind, vec_load(x + i), alpha, beta));
        if (lanes > 0)
            vec_store_n(y + whole, activated(kind, vec_load_n(x + whole, lanes), alpha, beta),
                        lanes);
    }
}

void ROUTINE(activate)(const struct activation *activation, const float *x, float *y, int64_t rows,
                       int64_t columns, int64_t stride)
{
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
#define CASE(kind) \
    case kind: activate(kind, *activation, x, y, rows, columns, stride); break;
    switch (activation->kind) {
        CASE(ACTIVATION_NONE)
        CASE(ACTIVATION_CLIP)
        CASE(ACTIVATION_LEAKY_RELU)
        CASE(ACTIVATION_SIGMOID)
        CASE(ACTIVATION_TANH)
        CASE(ACTIVATION_SWISH)
        CASE(ACTIVATION_HARD_SIGMOID)
        CASE(ACTIVATION_HARD_SWISH)
        CASE(ACTIVATION_GELU)
        CASE(ACTIVATION_GELU_TANH)
    }
#undef CASE
}

INLINE vec mapped(enum unary_kind kind, struct unary unary, vec x)
{
    switch (kind) {
    case UNARY_ABS: return vec_abs(x);
    case UNARY_NEG: return -x;
    case UNARY_SQUARE: return x * x;
    case UNARY_CUBE: return x * x * x;
    case UNARY_SQRT: return vec_sqrt(x);
    case UNARY_RECIPROCAL: return 1 / x;
    case UNARY_EXP: return vec_exp(x);
    case UNARY_ERF: return vec_erf(x);
    case UNARY_LOG: return vec_log(x);
    case UNARY_SOFTPLUS: return vec_softplus(x);
    case UNARY_MISH: return vec_mish(x);
    case UNARY_SIGN: return vec_sign(x);
    case UNARY_FLOOR: return vec_floor(x);
    case UNARY_CEIL: return -vec_floor(-x);
    case UNARY_ROUND: return vec_round(x);
    case UNARY_SIN: return vec_wave(x, false);
    case UNARY_COS: return vec_wave(x, true);
    case UNARY_ELU:
        return vec_if_less(x, vec_of(0), vec_expm1(x * unary.rate) * unary.below, x * unary.above);
    }
    return x;
}

INLINE void map(enum unary_kind kind, struct unary unary, const float *x, float *y, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_n(y + i, mapped(kind, unary, vec_load_n(x + i, count - i)), count - i);
}

void ROUTINE(unary)(const struct unary *unary, const float *x, float *y, int64_t count)
{
#define CASE(kind) \
    case kind: map(kind, *unary, x, y, count); break;
    switch (unary->kind) {
        CASE(UNARY_ABS)
        CASE(UNARY_NEG)
        CASE(UNARY_SQUARE)
        CASE(UNARY_CUBE)
        CASE(UNARY_SQRT)
        CASE(UNARY_RECIPROCAL)
        CASE(UNARY_EXP)
        CASE(UNARY_ERF)
        CASE(UNARY_LOG)
        CASE(UNARY_SOFTPLUS)
        CASE(UNARY_MISH)
        CASE(UNARY_SIGN)
        CASE(UNARY_FLOOR)
        CASE(UNARY_CEIL)
        CASE(UNARY_ROUND)
        CASE(UNARY_SIN)
        CASE(UNARY_COS)
        CASE(UNARY_ELU)
    }
#undef CASE
}

INLINE vec combined(enum binary_kind kind, vec a, vec b)
{
    switch (kind) {
    case BINARY_ADD: return a + b;
    case BINARY_SUB: return a - b;
    case BINARY_MUL: return a * b;
    case BINARY_DIV: return a / b;
    case BINARY_MIN: return vec_keep_nan(a, vec_min(a, b));
    case BINARY_MAX: return vec_keep_nan(a, vec_max(a, b));
    case BINARY_PRELU: return vec_if_less(a, vec_of(0), a * b, a);
    }
    return a;
}

INLINE vec operand_at(const float *row, int64_t step, int64_t column, int64_t lanes)
{
    return step ? vec_load_n(row + column, lanes) : vec_of(*row);
}

INLINE void binary(enum binary_kind kind, struct binary_block block)
{
    for (int64_t row = 0; row < block.rows; row++) {
        const float *a = block.a.data + row * block.a.stride,
                    *b = block.b.data + row * block.b.stride;
        float *output = block.output + row * block.columns;
        int64_t i = 0;
        if (block.a.step && block.b.step)
            for (; i + LANES <= block.columns; i += LANES)
                vec_store(output + i, combined(kind, vec_load(a + i), vec_load(b + i)));
        for (; i + LANES <= block.columns; i += LANES)
            vec_store(output + i, combined(kind, operand_at(a, block.a.step, i, LANES),
                                           operand_at(b, block.b.step, i, LANES)));
        int64_t left = block.columns - i;
        if (left > 0)
            vec_store_n(output + i,
                        combined(kind, operand_at(a, block.a.step, i, left),
                                 operand_at(b, block.b.step, i, left)),
                        left);
    }
}

void ROUTINE(binary)(const struct binary_block *block)
{
#define CASE(kind) \
    case kind: binary(kind, *block); break;
    switch (block->kind) {
        CASE(BINARY_ADD)
        CASE(BINARY_SUB)
        CASE(BINARY_MUL)
        CASE(BINARY_DIV)
        CASE(BINARY_MIN)
        CASE(BINARY_MAX)
        CASE(BINARY_PRELU)
    }
#undef CASE
}
