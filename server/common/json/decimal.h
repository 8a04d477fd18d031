/* What reading and writing floats share. */
#ifndef INFERD_COMMON_JSON_DECIMAL_H
#define INFERD_COMMON_JSON_DECIMAL_H

#include "engine/engine.h"

#include <string.h>

enum { MAX_POWER_OF_TEN = 69, MAX_EXACT_POWER_OF_TEN = 22 };

#define TEN_POWERS(n)                                                                         \
    1e##n##0, 1e##n##1, 1e##n##2, 1e##n##3, 1e##n##4, 1e##n##5, 1e##n##6, 1e##n##7, 1e##n##8, \
        1e##n##9
static const double powers_of_ten[MAX_POWER_OF_TEN + 1] = {
    TEN_POWERS(0), TEN_POWERS(1), TEN_POWERS(2), TEN_POWERS(3),
    TEN_POWERS(4), TEN_POWERS(5), TEN_POWERS(6),
};
#undef TEN_POWERS

static inline bool is_within(int64_t exponent, int64_t limit)
{
    return exponent >= -limit && exponent <= limit;
}

static inline double times_power_of_ten(double value, int64_t exponent)
{
    return exponent < 0 ? value / powers_of_ten[-exponent] : value * powers_of_ten[exponent];
}

/* A narrow float is an FP32, FP16 or BF16. These go between its bits and a double. */
static inline uint32_t narrow_from_double(enum dtype dtype, double value)
{
    if (dtype != DTYPE_F32)
        return dtype == DTYPE_F16 ? f16_from_double(value) : bf16_from_double(value);
    float rounded = (float)value;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    return bits;
}

static inline double narrow_to_double(enum dtype dtype, uint32_t bits)
{
    if (dtype != DTYPE_F32)
        return dtype == DTYPE_F16 ? f16_to_float(bits) : bf16_to_float(bits);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
