/*
 * A number is first estimated in double arithmetic, eight digits at a time. That settles a narrow
 * float unless it lies next to the midpoint of two of them, and only then is strtod asked.
 */
#include "server/common/json/decimal.h"
#include "server/common/json/number.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* Up to this many digits, the estimate is rounded at most 16 times, by 2^-53 each. */
enum { MAX_ESTIMATED_DIGITS = 48 };
#define ESTIMATE_ERROR 0x1p-48

struct decimal {
    const char *text; /* after the sign */
    bool negative;
    double digits; /* all of them as one integer: exact below 2^53 */
    int64_t digit_count, exponent;
};

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* The number that eight digits spell, one in each byte, with the first in the lowest. */
static inline uint32_t join_digits(uint64_t word)
{
    word = (word * (1 + (10 << 8)) >> 8) & UINT64_C(0x00ff00ff00ff00ff);
    word = (word * (1 + (100 << 16)) >> 16) & UINT64_C(0x0000ffff0000ffff);
    return word * (1 + (UINT64_C(10000) << 32)) >> 32;
}

ALWAYS_INLINE const char *take_fraction(const char *at, const char *end, double *digits)
{
    while (end - at > 8) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        word ^= EACH_BYTE('0');
        uint64_t others = (word | (word + EACH_BYTE(0x80 - 10))) & EACH_BYTE(0x80);
        if (others) {
            int count = __builtin_ctzll(others) / 8;
            /* In two steps, because the whole word goes when there is no digit. */
            *digits = *digits * powers_of_ten[count] + join_digits(word << (56 - 8 * count) << 8);
            return at + count;
        }
        *digits = *digits * 1e8 + join_digits(word);
        at += 8;
    }
    for (; at < end && is_digit(*at); at++)
        *digits = *digits * 10 + (*at - '0');
    return at;
}

ALWAYS_INLINE const char *take_exponent(const char *at, const char *end, int64_t *exponent)
{
    bool negative = at < end && *at == '-';
    at += negative || (at < end && *at == '+');
    const char *first = at;
    int64_t value = 0;
    for (; at < end && is_digit(*at); at++)
        value = min_i64(value * 10 + (*at - '0'), INT64_C(1) << 48);
    *exponent += negative ? -value : value;
    return at > first ? at : NULL;
}

/* Returns the end of the number, or NULL if JSON's grammar has none at `at`. */
ALWAYS_INLINE const char *take_decimal(const char *at, const char *end, struct decimal *decimal)
{
    decimal->negative = at < end && *at == '-';
    decimal->text = at += decimal->negative;
    if (at == end || !is_digit(*at))
        return NULL;
    double digits = *at++ - '0';
    for (; at < end && is_digit(*at); at++) {
        if (digits == 0)
            return NULL;
        digits = digits * 10 + (*at - '0');
    }
    decimal->digit_count = at - decimal->text;
    decimal->exponent = 0;
    if (at < end && *at == '.') {
        const char *fraction = at + 1;
        at = take_fraction(fraction, end, &digits);
        if (at == fraction)
            return NULL;
        decimal->digit_count += at - fraction;
        decimal->exponent = fraction - at;
    }
    decimal->digits = digits;
    return at < end && (*at | 0x20) == 'e' ? take_exponent(at + 1, end, &decimal->exponent) : at;
}

static bool take_word(const char **cursor, const char *end, const char *word)
{
    size_t length = strlen(word);
    bool found = (size_t)(end - *cursor) >= length && memcmp(*cursor, word, length) == 0;
    *cursor += found ? length : 0;
    return found;
}

static enum number_status read_word(const char **cursor, const char *end, enum dtype dtype,
                                    void *element)
{
    const char *at = *cursor;
    double sign = take_word(&at, end, "-") ? -1 : 1, value;
    if (take_word(&at, end, "NaN"))
        value = NAN;
    else if (take_word(&at, end, "Infinity") || take_word(&at, end, "Inf"))
        value = sign * INFINITY;
    else
        return NUMBER_MALFORMED;
    *cursor = at;
    if (!dtype_in(dtype, DTYPES_FLOAT))
        return NUMBER_NOT_WHOLE;
    tensor_set(&(struct tensor){.dtype = dtype, .data = element}, 0, value);
    return NUMBER_OK;
}

/* Of the two doubles around the number, the odd one: rounding it again is like rounding once. */
static double round_to_odd(const char *text)
{
    fesetround(FE_DOWNWARD);
    double below = strtod(text, NULL);
    fesetround(FE_UPWARD);
    double above = strtod(text, NULL);
    fesetround(FE_TONEAREST);
    uint64_t bits;
    memcpy(&bits, &below, sizeof bits);
    return bits & 1 ? below : above;
}

ALWAYS_INLINE uint32_t round_to_narrow(const struct decimal *decimal, enum dtype dtype)
{
    if (decimal->digit_count <= MAX_ESTIMATED_DIGITS &&
        is_within(decimal->exponent, MAX_POWER_OF_TEN)) {
        double estimate = times_power_of_ten(decimal->digits, decimal->exponent);
        uint32_t bits = narrow_from_double(dtype, estimate * (1 - ESTIMATE_ERROR));
        if (bits == narrow_from_double(dtype, estimate * (1 + ESTIMATE_ERROR)))
            return bits;
    }
    return narrow_from_double(dtype, round_to_odd(decimal->text));
}

ALWAYS_INLINE enum number_status store_narrow(const struct decimal *decimal, enum dtype dtype,
                                              void *element)
{
    uint32_t bits = round_to_narrow(decimal, dtype);
    if (dtype == DTYPE_F32)
        *(uint32_t *)element = bits | (uint32_t)decimal->negative << 31;
    else
        *(uint16_t *)element = bits | decimal->negative << 15;
    return isinf(narrow_to_double(dtype, bits)) ? NUMBER_OUT_OF_RANGE : NUMBER_OK;
}

static enum number_status store_double(const struct decimal *decimal, double *element)
{
    bool exact = decimal->digits < 0x1p53 && is_within(decimal->exponent, MAX_EXACT_POWER_OF_TEN);
    double value = exact ? times_power_of_ten(decimal->digits, decimal->exponent)
                         : strtod(decimal->text, NULL);
    *element = decimal->negative ? -value : value;
    return isinf(value) ? NUMBER_OUT_OF_RANGE : NUMBER_OK;
}

static enum number_status whole_magnitude(const struct decimal *decimal, uint64_t *magnitude)
{
    int64_t whole_count = decimal->digit_count + decimal->exponent;
    const char *at = decimal->text;
    *magnitude = 0;
    for (int64_t i = 0; i < decimal->digit_count || (*magnitude && i < whole_count); i++) {
        int digit = 0;
        if (i < decimal->digit_count) {
            at += *at == '.';
            digit = *at++ - '0';
        }
        if (i >= whole_count && digit)
            return NUMBER_NOT_WHOLE;
        if (i < whole_count && (__builtin_mul_overflow(*magnitude, 10, magnitude) ||
                                __builtin_add_overflow(*magnitude, digit, magnitude)))
            return NUMBER_OUT_OF_RANGE;
    }
    return NUMBER_OK;
}

static enum number_status store_integer(const struct decimal *decimal, enum dtype dtype,
                                        void *element)
{
    uint64_t magnitude;
    if (decimal->exponent == 0 && decimal->digits < 0x1p53) {
        magnitude = (int64_t)decimal->digits;
    } else {
        enum number_status status = whole_magnitude(decimal, &magnitude);
        if (status != NUMBER_OK)
            return status;
    }
    bool is_signed = dtype_in(dtype, DTYPES_SIGNED);
    uint64_t highest = UINT64_MAX >> (64 - 8 * dtype_size(dtype) + is_signed);
    if (magnitude > (!decimal->negative ? highest : is_signed ? highest + 1 : 0))
        return NUMBER_OUT_OF_RANGE;
    uint64_t value = decimal->negative ? -magnitude : magnitude;
    switch (dtype_size(dtype)) {
    case 1: *(uint8_t *)element = value; break;
    case 2: *(uint16_t *)element = value; break;
    case 4: *(uint32_t *)element = value; break;
    default: *(uint64_t *)element = value;
    }
    return NUMBER_OK;
}

enum number_status number_read(const char **cursor, const char *end, enum dtype dtype,
                               void *element)
{
    if (dtype == DTYPE_BOOL) {
        bool value = take_word(cursor, end, "true");
        *(uint8_t *)element = value;
        return value || take_word(cursor, end, "false") ? NUMBER_OK : NUMBER_MALFORMED;
    }
    struct decimal decimal;
    const char *after = take_decimal(*cursor, end, &decimal);
    if (!after)
        return read_word(cursor, end, dtype, element);
    *cursor = after;
    if (dtype_in(dtype, DTYPES_INTEGER))
        return store_integer(&decimal, dtype, element);
    return dtype == DTYPE_F64 ? store_double(&decimal, element)
                              : store_narrow(&decimal, dtype, element);
}

int64_t number_read_floats(const char **cursor, const char *end, float *elements, int64_t max_count)
{
    const char *at = *cursor;
    int64_t count = 0;
    for (struct decimal decimal; count < max_count; count++) {
        const char *after = take_decimal(at, end, &decimal);
        if (!after || store_narrow(&decimal, DTYPE_F32, &elements[count]) != NUMBER_OK)
            break;
        *cursor = after;
        if (end - after < 2 || *after != ',')
            return count + 1;
        at = after + 1;
        if (*at == ' ')
            at++;
    }
    return count;
}
