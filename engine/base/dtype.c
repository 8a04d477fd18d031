#include "engine/base/dtype.h"

#include "engine/base/numbers.h"
#include "engine/base/span.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size_bytes;
} dtypes[DTYPE_SEQUENCE + 1] = {
    [DTYPE_NONE] = {"?", 0},
    [DTYPE_BOOL] = {"BOOL", 1},
    [DTYPE_F16] = {"FP16", 2},
    [DTYPE_BF16] = {"BF16", 2},
    [DTYPE_F32] = {"FP32", 4},
    [DTYPE_F64] = {"FP64", 8},
    [DTYPE_I8] = {"INT8", 1},
    [DTYPE_U8] = {"UINT8", 1},
    [DTYPE_I16] = {"INT16", 2},
    [DTYPE_U16] = {"UINT16", 2},
    [DTYPE_I32] = {"INT32", 4},
    [DTYPE_U32] = {"UINT32", 4},
    [DTYPE_I64] = {"INT64", 8},
    [DTYPE_U64] = {"UINT64", 8},
    [DTYPE_BYTES] = {"BYTES", sizeof(struct span)},
    [DTYPE_SEQUENCE] = {"sequence", 0},
};

size_t dtype_size(enum dtype dtype)
{
    return dtypes[dtype].size_bytes;
}

const char *dtype_name(enum dtype dtype)
{
    return dtypes[dtype].name;
}

const char *dtype_foreign_name(int64_t number)
{
    static const char *const names[] = {
        [8] = "STRING",          [14] = "COMPLEX64",      [15] = "COMPLEX128",
        [17] = "FLOAT8E4M3FN",   [18] = "FLOAT8E4M3FNUZ", [19] = "FLOAT8E5M2",
        [20] = "FLOAT8E5M2FNUZ", [21] = "UINT4",          [22] = "INT4",
        [23] = "FLOAT4E2M1",     [24] = "FLOAT8E8M0",     [25] = "UINT2",
        [26] = "INT2",           [27] = "FLOAT6E2M3",     [28] = "FLOAT6E3M2",
    };
    return number >= 0 && number < COUNT_OF(names) && names[number] ? names[number] : "UNDEFINED";
}

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float f16_to_float(uint16_t bits)
{
    uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 0    ? (float)fraction * 0x1p-24f
                      : exponent == 31 ? float_from_bits(0x7f800000 | fraction << 13)
                                       : float_from_bits((exponent + 112) << 23 | fraction << 13);
    return bits >> 15 ? -magnitude : magnitude;
}

float bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

static uint16_t narrow(double value, int fraction_bits)
{
    unsigned sign = signbit(value) ? 0x8000 : 0;
    unsigned infinity = 0x7fffu >> fraction_bits << fraction_bits;
    if (isnan(value))
        return sign | infinity | 1u << (fraction_bits - 1);
    int bias = (int)(infinity >> fraction_bits) / 2;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023, dropped = 52 - fraction_bits;
    if (exponent > bias)
        return sign | infinity;
    if (exponent < 1 - bias) {
        dropped += 1 - bias - exponent;
        exponent = 1 - bias;
    }
    if (dropped > 53)
        return sign;
    /* The leading one adds itself to the exponent field, and so does a carry from rounding. */
    uint64_t significand = bits << 12 >> 12 | UINT64_C(1) << 52;
    significand += (UINT64_C(1) << (dropped - 1)) - 1 + (significand >> dropped & 1);
    return sign | (((unsigned)(exponent + bias - 1) << fraction_bits) + (significand >> dropped));
}

uint16_t f16_from_double(double value)
{
    return narrow(value, 10);
}

uint16_t bf16_from_double(double value)
{
    return narrow(value, 7);
}
