/*
 * Arithmetic that is written once for all element types. A run of elements is widened to 64 bits,
 * worked on, and narrowed again: floats then round once, and integers wrap.
 */
#ifndef INFERD_OPS_COMMON_WIDE_H
#define INFERD_OPS_COMMON_WIDE_H

#include "engine/base/tensor.h"

/* A length of run that suits the stack and the first-level cache. */
enum { WIDE_RUN = 256 };

union wide {
    double f;
    int64_t i;
    uint64_t u;
};

/* Only UINT64 is WIDE_UNSIGNED: every other integer, and a bool, fits in an int64_t. */
enum wide_kind { WIDE_FLOAT, WIDE_SIGNED, WIDE_UNSIGNED };

static inline enum wide_kind wide_kind_of(enum dtype dtype)
{
    if (dtype_in(dtype, DTYPES_FLOAT))
        return WIDE_FLOAT;
    return dtype == DTYPE_U64 ? WIDE_UNSIGNED : WIDE_SIGNED;
}

/* Elements at, at + step and so on. Both convert as Cast does. */
void wide_read(union wide *to, enum wide_kind kind, const struct tensor *from, int64_t at,
               int64_t step, int64_t count);
void wide_write(const struct tensor *to, int64_t at, const union wide *from, enum wide_kind kind,
                int64_t count);

enum wide_op {
    WIDE_ADD,
    WIDE_SUB,
    WIDE_MUL,
    WIDE_DIV,  /* an integer over 0 is 0, as are both remainders */
    WIDE_MOD,  /* with the sign of the divisor */
    WIDE_FMOD, /* with the sign of the dividend */
    WIDE_POW,
    WIDE_MIN, /* NaN wins both */
    WIDE_MAX,
    WIDE_PRELU,
    WIDE_EQUAL, /* comparisons give 0 or 1 */
    WIDE_LESS,
    WIDE_LESS_EQUAL,
    WIDE_GREATER,
    WIDE_GREATER_EQUAL,
    WIDE_LOG_ADD_EXP, /* floats only, as is the next */
    WIDE_ATAN2,
    WIDE_AND, /* from here on, integers only */
    WIDE_OR,
    WIDE_XOR,
    WIDE_SHIFT_LEFT,
    WIDE_SHIFT_RIGHT,
};

/* x[i] = x[i] op y[i]. The two runs do not overlap. */
void wide_combine(enum wide_op op, enum wide_kind kind, union wide *restrict x,
                  const union wide *restrict y, int64_t count);

#endif
