/* Small integer helpers. */
#ifndef INFERD_BASE_NUMBERS_H
#define INFERD_BASE_NUMBERS_H

#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t clamp_i64(int64_t x, int64_t low, int64_t high)
{
    return min_i64(max_i64(x, low), high);
}

/* For a >= 0 and b > 0. */
static inline int64_t div_up(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

static inline int64_t round_up(int64_t a, int64_t multiple)
{
    return div_up(a, multiple) * multiple;
}

#endif
