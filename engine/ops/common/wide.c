#include "engine/ops/common/wide.h"

#include <math.h>

#define EACH(statement)                 \
    for (int64_t i = 0; i < count; i++) \
    statement

void wide_read(union wide *to, enum wide_kind kind, const struct tensor *from, int64_t at,
               int64_t step, int64_t count)
{
    /* The types that models compute in have loops of their own. */
    enum dtype dtype = from->dtype;
    const void *data = from->data;
    if (kind == WIDE_FLOAT && dtype == DTYPE_F32)
        EACH(to[i].f = ((const float *)data)[at + i * step]);
    else if (kind == WIDE_FLOAT)
        EACH(to[i].f = tensor_get(from, at + i * step));
    else if (dtype == DTYPE_I64)
        EACH(to[i].i = ((const int64_t *)data)[at + i * step]);
    else if (dtype == DTYPE_I32)
        EACH(to[i].i = ((const int32_t *)data)[at + i * step]);
    else if (dtype == DTYPE_BOOL || dtype == DTYPE_U8)
        EACH(to[i].i = ((const uint8_t *)data)[at + i * step]);
    else
        EACH(to[i].i = tensor_get_int(from, at + i * step));
}

void wide_write(const struct tensor *to, int64_t at, const union wide *from, enum wide_kind kind,
                int64_t count)
{
    enum dtype dtype = to->dtype;
    void *data = to->data;
    if (kind == WIDE_FLOAT && dtype == DTYPE_F32)
        EACH(((float *)data)[at + i] = (float)from[i].f);
    else if (kind == WIDE_FLOAT && dtype == DTYPE_BOOL)
        EACH(((uint8_t *)data)[at + i] = from[i].f != 0);
    else if (kind == WIDE_FLOAT)
        EACH(tensor_set(to, at + i, from[i].f));
    else if (dtype == DTYPE_I64)
        EACH(((int64_t *)data)[at + i] = from[i].i);
    else if (dtype == DTYPE_I32)
        EACH(((uint32_t *)data)[at + i] = (uint32_t)from[i].u);
    else if (dtype == DTYPE_BOOL)
        EACH(((uint8_t *)data)[at + i] = from[i].i != 0);
    else if (kind == WIDE_SIGNED && dtype == DTYPE_F32)
        EACH(((float *)data)[at + i] = (float)from[i].i);
    else if (kind == WIDE_UNSIGNED && dtype_in(dtype, DTYPES_FLOAT))
        EACH(tensor_set(to, at + i, (double)from[i].u));
    else
        EACH(tensor_set_int(to, at + i, from[i].i));
}

/* One case of a switch: x = expression, where `a` and `b` are one member of x and y. */
#define COMBINE(type, member, expression)      \
    for (int64_t i = 0; i < count; i++) {      \
        type a = x[i].member, b = y[i].member; \
        x[i].member = (expression);            \
    }                                          \
    break
#define FLOATS(expression) COMBINE(double, f, expression)
#define SIGNED(expression) COMBINE(int64_t, i, expression)
#define UNSIGNED(expression) COMBINE(uint64_t, u, expression)

static double float_mod(double a, double b)
{
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static double log_add_exp(double a, double b)
{
    if (a == b) /* equal infinities have no difference */
        return a + M_LN2;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

static void combine_floats(enum wide_op op, union wide *restrict x, const union wide *restrict y,
                           int64_t count)
{
    switch (op) {
    case WIDE_ADD: FLOATS(a + b);
    case WIDE_SUB: FLOATS(a - b);
    case WIDE_MUL: FLOATS(a * b);
    case WIDE_DIV: FLOATS(a / b);
    case WIDE_MOD: FLOATS(float_mod(a, b));
    case WIDE_FMOD: FLOATS(fmod(a, b));
    case WIDE_POW: FLOATS(b == 2 ? a * a : b == 3 ? a * a * a : pow(a, b));
    case WIDE_MIN: FLOATS(isnan(b) ? b : b < a ? b : a);
    case WIDE_MAX: FLOATS(isnan(b) ? b : b > a ? b : a);
    case WIDE_ATAN2: FLOATS(atan2(a, b));
    case WIDE_PRELU: FLOATS(a < 0 ? a * b : a);
    case WIDE_EQUAL: FLOATS(a == b);
    case WIDE_LESS: FLOATS(a < b);
    case WIDE_LESS_EQUAL: FLOATS(a <= b);
    case WIDE_GREATER: FLOATS(a > b);
    case WIDE_GREATER_EQUAL: FLOATS(a >= b);
    case WIDE_LOG_ADD_EXP: FLOATS(log_add_exp(a, b));
    default: break;
    }
}

static uint64_t unsigned_power(uint64_t base, uint64_t exponent)
{
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

static void combine_unsigned(enum wide_op op, union wide *restrict x, const union wide *restrict y,
                             int64_t count)
{
    switch (op) {
    case WIDE_ADD: UNSIGNED(a + b);
    case WIDE_SUB: UNSIGNED(a - b);
    case WIDE_MUL: UNSIGNED(a * b);
    case WIDE_DIV: UNSIGNED(b ? a / b : 0);
    case WIDE_MOD:
    case WIDE_FMOD: UNSIGNED(b ? a % b : 0);
    case WIDE_POW: UNSIGNED(unsigned_power(a, b));
    case WIDE_MIN: UNSIGNED(b < a ? b : a);
    case WIDE_MAX: UNSIGNED(b > a ? b : a);
    case WIDE_EQUAL: UNSIGNED(a == b);
    case WIDE_LESS: UNSIGNED(a < b);
    case WIDE_LESS_EQUAL: UNSIGNED(a <= b);
    case WIDE_GREATER: UNSIGNED(a > b);
    case WIDE_GREATER_EQUAL: UNSIGNED(a >= b);
    case WIDE_AND: UNSIGNED(a & b);
    case WIDE_OR: UNSIGNED(a | b);
    case WIDE_XOR: UNSIGNED(a ^ b);
    case WIDE_SHIFT_LEFT: UNSIGNED(b < 64 ? a << b : 0);
    case WIDE_SHIFT_RIGHT: UNSIGNED(b < 64 ? a >> b : 0);
    default: break;
    }
}

static int64_t wrapping_mul(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

/* INT64_MIN over -1 would trap, here and in the quotient. */
static int64_t signed_fmod(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

static int64_t signed_mod(int64_t a, int64_t b)
{
    int64_t rest = signed_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t signed_power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    return (int64_t)unsigned_power(base, exponent);
}

static void combine_signed(enum wide_op op, union wide *restrict x, const union wide *restrict y,
                           int64_t count)
{
    switch (op) {
    case WIDE_DIV: SIGNED(b == 0 || b == -1 ? wrapping_mul(a, b) : a / b);
    case WIDE_MOD: SIGNED(signed_mod(a, b));
    case WIDE_FMOD: SIGNED(signed_fmod(a, b));
    case WIDE_POW: SIGNED(signed_power(a, b));
    case WIDE_MIN: SIGNED(b < a ? b : a);
    case WIDE_MAX: SIGNED(b > a ? b : a);
    case WIDE_PRELU: SIGNED(a < 0 ? wrapping_mul(a, b) : a);
    case WIDE_LESS: SIGNED(a < b);
    case WIDE_LESS_EQUAL: SIGNED(a <= b);
    case WIDE_GREATER: SIGNED(a > b);
    case WIDE_GREATER_EQUAL: SIGNED(a >= b);
    case WIDE_SHIFT_RIGHT: SIGNED(a >> (b < 0 || b > 63 ? 63 : b));
    default: combine_unsigned(op, x, y, count); /* the same bits, and overflow is defined */
    }
}

void wide_combine(enum wide_op op, enum wide_kind kind, union wide *restrict x,
                  const union wide *restrict y, int64_t count)
{
    switch (kind) {
    case WIDE_FLOAT: combine_floats(op, x, y, count); break;
    case WIDE_SIGNED: combine_signed(op, x, y, count); break;
    case WIDE_UNSIGNED: combine_unsigned(op, x, y, count); break;
    }
}
