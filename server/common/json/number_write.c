/*
 * The numbers that round to a narrow float form an interval whose ends are doubles. Scaled to nine
 * digits, it holds a few integers, and the one with the most trailing zeros is the shortest text.
 */
#include "server/common/json/decimal.h"
#include "server/common/json/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* More than scaling to nine digits can be off by. */
#define SCALING_ERROR 1e-5

struct decimal {
    uint64_t digits;
    int exponent;
};

static int count_digits(uint64_t value)
{
    int guess = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; /* 1233/4096 is log10(2) */
    return guess + ((value | 1) >= (uint64_t)powers_of_ten[guess]);
}

/* Writes the last `count` digits of `*value`, and takes them off it. */
static char *put_digits(char *text, uint64_t *value, int count)
{
    uint64_t rest = *value;
    for (int i = count - 1; i >= 0; i--, rest /= 10)
        text[i] = '0' + rest % 10;
    *value = rest;
    return text + count;
}

static char *put_unsigned(char *text, uint64_t value)
{
    return put_digits(text, &value, count_digits(value));
}

static char *put_signed(char *text, int64_t value)
{
    *text = '-';
    return put_unsigned(text + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static char *put_word(char *text, const char *word)
{
    return mempcpy(text, word, strlen(word));
}

static char *put_fixed(char *text, uint64_t digits, int whole_count, int fraction_count)
{
    char *end = put_digits(text + whole_count + 1, &digits, fraction_count);
    *put_digits(text, &digits, whole_count) = '.';
    return end - (fraction_count == 0);
}

static char *put_decimal(char *text, struct decimal decimal)
{
    int count = count_digits(decimal.digits), whole_count = count + decimal.exponent;
    if (whole_count < -3 || whole_count > 16) {
        text = put_fixed(text, decimal.digits, 1, count - 1);
        *text = 'e';
        return put_signed(text + 1, whole_count - 1);
    }
    for (; decimal.exponent >= 0; decimal.exponent--)
        decimal.digits *= 10;
    return put_fixed(text, decimal.digits, max_i64(whole_count, 1), -decimal.exponent);
}

static bool reads_back(struct decimal decimal, enum dtype dtype, uint64_t bits)
{
    char text[NUMBER_MAX_BYTES], *end = put_decimal(text, decimal);
    *end = '\0';
    const char *cursor = text;
    union {
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } element = {.u64 = 0};
    return number_read(&cursor, end, dtype, &element) == NUMBER_OK && element.u64 == bits;
}

/* Of the integers from `low` to `high` with the most trailing zeros, the nearest to `value`. */
static struct decimal roundest_between(uint32_t low, uint32_t high, double value)
{
    int zeros = 0;
    for (; (low + 9) / 10 <= high / 10; zeros++) {
        low = (low + 9) / 10;
        high /= 10;
    }
    /* Adding 2^52 leaves no room for a fraction, so this rounds to nearest even. */
    double nearest = value / powers_of_ten[zeros] + 0x1p52 - 0x1p52;
    return (struct decimal){clamp_i64((int64_t)nearest, low, high), zeros};
}

static struct decimal shortest_narrow(enum dtype dtype, uint32_t bits)
{
    double value = narrow_to_double(dtype, bits);
    double below = narrow_to_double(dtype, bits - 1), above = narrow_to_double(dtype, bits + 1);
    above = isinf(above) ? value + (value - below) : above;

    uint64_t wide;
    memcpy(&wide, &value, sizeof wide);
    int shift = 8 - (((int)(wide >> 52) - 1023) * 1233 >> 12);
    double from = times_power_of_ten((below + value) / 2, shift);
    double to = times_power_of_ten((value + above) / 2, shift);
    uint32_t low = (uint32_t)(from - SCALING_ERROR) + 1, high = (uint32_t)(to + SCALING_ERROR);
    for (;;) {
        struct decimal decimal = roundest_between(low, high, times_power_of_ten(value, shift));
        double chosen = (int64_t)decimal.digits * powers_of_ten[decimal.exponent];
        decimal.exponent -= shift;
        bool at_low = chosen<from + SCALING_ERROR, at_high = chosen> to - SCALING_ERROR;
        if (!(at_low || at_high) || reads_back(decimal, dtype, bits))
            return decimal;
        low += at_low;
        high -= at_high;
    }
}

static struct decimal round_to_digits(double value, int count)
{
    char text[NUMBER_MAX_BYTES], *at = text;
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    uint64_t digits = 0;
    for (; *at != 'e'; at++)
        digits = *at == '.' ? digits : digits * 10 + (*at - '0');
    return (struct decimal){digits, (int)strtol(at + 1, NULL, 10) - (count - 1)};
}

static struct decimal shortest_double(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    /* Any text of up to 15 digits survives in a normal double, and 17 always tell two apart. */
    struct decimal decimal;
    for (int count = isnormal(value) ? 15 : 1;; count++) {
        decimal = round_to_digits(value, count);
        if (count == 17 || reads_back(decimal, DTYPE_F64, bits))
            break;
        /* The interval of a power of two reaches further up than down. */
        decimal.digits++;
        if (bits << 12 == 0 && reads_back(decimal, DTYPE_F64, bits))
            break;
    }
    for (; decimal.digits % 10 == 0; decimal.exponent++)
        decimal.digits /= 10;
    return decimal;
}

static char *put_float(char *text, enum dtype dtype, double value)
{
    if (isnan(value))
        return put_word(text, "NaN");
    *text = '-';
    text += signbit(value) != 0;
    value = fabs(value);
    if (value == 0 || isinf(value))
        return put_word(text, value == 0 ? "0.0" : "Infinity");
    if (dtype == DTYPE_F64)
        return put_decimal(text, shortest_double(value));
    return put_decimal(text, shortest_narrow(dtype, narrow_from_double(dtype, value)));
}

char *number_write(char text[NUMBER_MAX_BYTES], enum dtype dtype, const void *element)
{
    if (dtype == DTYPE_F32)
        return put_float(text, dtype, *(const float *)element);
    const struct tensor scalar = {.dtype = dtype, .data = (void *)element};
    if (dtype_in(dtype, DTYPES_FLOAT))
        return put_float(text, dtype, tensor_get(&scalar, 0));
    int64_t value = tensor_get_int(&scalar, 0);
    if (dtype == DTYPE_BOOL)
        return put_word(text, value ? "true" : "false");
    return dtype == DTYPE_U64 ? put_unsigned(text, value) : put_signed(text, value);
}
