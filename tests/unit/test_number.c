/* Numbers in JSON, against the C library's own conversions. */
#include "server/common/json/number.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static uint64_t next_random(uint64_t *state)
{
    uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

union element {
    uint64_t u64;
    uint32_t u32;
    uint16_t u16;
    float f32;
    double f64;
};

static enum number_status try_read(const char *text, enum dtype dtype, union element *element)
{
    const char *cursor = text, *end = text + strlen(text);
    element->u64 = 0;
    enum number_status status = number_read(&cursor, end, dtype, element);
    return cursor == end ? status : NUMBER_MALFORMED;
}

static union element must_read(const char *text, enum dtype dtype)
{
    union element element;
    if (try_read(text, dtype, &element) != NUMBER_OK)
        fail_msg("%s is not read as %s", text, dtype_name(dtype));
    return element;
}

static const char *written(enum dtype dtype, union element element)
{
    static char text[NUMBER_MAX_BYTES];
    *number_write(text, dtype, &element) = '\0';
    return text;
}

static int significant_digits(const char *text)
{
    int count = 0, zeros = 0;
    for (; *text && *text != 'e'; text++) {
        if (*text == '0') {
            zeros += count > 0;
        } else if (*text >= '1' && *text <= '9') {
            count += zeros + 1;
            zeros = 0;
        }
    }
    return count;
}

static void check_like_strtof(const char *text)
{
    union element expected = {.u64 = 0}, actual;
    expected.f32 = strtof(text, NULL);
    enum number_status status = try_read(text, DTYPE_F32, &actual);
    if (isinf(expected.f32) ? status != NUMBER_OUT_OF_RANGE
                            : status != NUMBER_OK || actual.u32 != expected.u32)
        fail_msg("%s is read as %a, and not %a", text, actual.f32, expected.f32);
}

static void test_floats_are_written_as_people_would(void **state)
{
    (void)state;
    static const char *const singles[] = {
        "555557.5",      "9e-7",   "0.96",      "-0.0",       "0.0",  "1.0",
        "100.0",         "0.0001", "1e-5",      "16777216.0", "1e16", "3.4028235e38",
        "1.1754944e-38", "1e-45",  "-Infinity", "Infinity",   "NaN",  "7.038531e-26",
    };
    for (int i = 0; i < COUNT_OF(singles); i++)
        assert_string_equal(written(DTYPE_F32, must_read(singles[i], DTYPE_F32)), singles[i]);
    static const char *const doubles[] = {
        "0.1",
        "0.30000000000000004",
        "5e-324",
        "1.7976931348623157e308",
        "1e23",
        "2.2250738585072014e-308",
        "9007199254740992.0",
        "5.684341886080802e-14",
        "-0.00012345678901234567",
    };
    for (int i = 0; i < COUNT_OF(doubles); i++)
        assert_string_equal(written(DTYPE_F64, must_read(doubles[i], DTYPE_F64)), doubles[i]);
    assert_string_equal(written(DTYPE_F16, must_read("0.1", DTYPE_F16)), "0.1");
    assert_string_equal(written(DTYPE_F16, must_read("65504", DTYPE_F16)), "65500.0");
}

static void test_a_million_floats_come_back(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 1000000; i++) {
        union element element = {.u64 = (uint32_t)next_random(&seed)};
        if (!isfinite(element.f32))
            continue;
        const char *text = written(DTYPE_F32, element);
        if (strtof(text, NULL) != element.f32 || must_read(text, DTYPE_F32).u64 != element.u64)
            fail_msg("%a is written as %s", element.f32, text);
        if (i % 16)
            continue;
        char shorter[64];
        int digits = significant_digits(text);
        snprintf(shorter, sizeof shorter, "%.*e", digits - 2, element.f32);
        if (digits > 1 && strtof(shorter, NULL) == element.f32)
            fail_msg("%s could be %s", text, shorter);
    }
}

static void test_doubles_come_back(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < 20000; i++) {
        union element element = {next_random(&seed)};
        if (!isfinite(element.f64))
            continue;
        const char *text = written(DTYPE_F64, element);
        if (strtod(text, NULL) != element.f64 || must_read(text, DTYPE_F64).u64 != element.u64)
            fail_msg("%a is written as %s", element.f64, text);
    }
}

static void test_every_half_comes_back(void **state)
{
    (void)state;
    for (uint64_t bits = 0; bits <= UINT16_MAX; bits++) {
        union element element = {bits};
        if (!isnan(f16_to_float(bits)))
            assert_int_equal(must_read(written(DTYPE_F16, element), DTYPE_F16).u64, bits);
        if (!isnan(bf16_to_float(bits)))
            assert_int_equal(must_read(written(DTYPE_BF16, element), DTYPE_BF16).u64, bits);
    }
}

/* The hard cases are the midpoints of two floats, and the numbers just to each side of them. */
static void test_reading_rounds_once(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (int i = 0; i < 30000; i++) {
        union element low = {.u64 = next_random(&seed) % 0x7f7fffff};
        double middle = ((double)low.f32 + nextafterf(low.f32, INFINITY)) / 2;
        char text[256];
        snprintf(text, sizeof text, "%.*e", (int)(next_random(&seed) % 60), middle);
        check_like_strtof(text);
        snprintf(text, sizeof text, "%.*f", (int)(next_random(&seed) % 60), -middle);
        check_like_strtof(text);
    }
    static const char *const edges[] = {
        "16777217",
        "16777217.0000000000000000001",
        "3.4028235677973366e38",
        "3.4028235677973367e38",
        "7.006492321624085e-46",
        "7.006492321624086e-46",
        "1e-400",
        "1e400",
        "0e999999999999999999999",
    };
    for (int i = 0; i < COUNT_OF(edges); i++)
        check_like_strtof(edges[i]);
    assert_int_equal(must_read("2049", DTYPE_F16).u64, 0x6800);
    assert_int_equal(must_read("2049.00000000000000000001", DTYPE_F16).u64, 0x6801);
    assert_int_equal(must_read("257.00000000000000000001", DTYPE_BF16).u64, 0x4381);
}

static void test_integers_are_exact(void **state)
{
    (void)state;
    static const struct {
        enum dtype dtype;
        const char *text, *canonical;
    } cases[] = {
        {DTYPE_I64, "9007199254740993"},
        {DTYPE_I64, "9007199254740993.0", "9007199254740993"},
        {DTYPE_I64, "-9223372036854775808"},
        {DTYPE_U64, "18446744073709551615"},
        {DTYPE_U64, "10000000000000000000"},
        {DTYPE_I32, "1e3", "1000"},
        {DTYPE_I32, "1500e-2", "15"},
        {DTYPE_I32, "0.0e99999999999", "0"},
        {DTYPE_U8, "-0", "0"},
        {DTYPE_I8, "-128"},
        {DTYPE_U16, "65535"},
        {DTYPE_BOOL, "true"},
        {DTYPE_BOOL, "false"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(written(cases[i].dtype, must_read(cases[i].text, cases[i].dtype)),
                            cases[i].canonical ? cases[i].canonical : cases[i].text);
}

static void test_what_does_not_fit_is_refused(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum dtype dtype;
        enum number_status status;
    } cases[] = {
        {"1.5", DTYPE_I32, NUMBER_NOT_WHOLE},
        {"1.00000000000000000000001", DTYPE_I64, NUMBER_NOT_WHOLE},
        {"1e-99999999999", DTYPE_I64, NUMBER_NOT_WHOLE},
        {"NaN", DTYPE_I64, NUMBER_NOT_WHOLE},
        {"300", DTYPE_U8, NUMBER_OUT_OF_RANGE},
        {"-1", DTYPE_U64, NUMBER_OUT_OF_RANGE},
        {"128", DTYPE_I8, NUMBER_OUT_OF_RANGE},
        {"-129", DTYPE_I8, NUMBER_OUT_OF_RANGE},
        {"9223372036854775808", DTYPE_I64, NUMBER_OUT_OF_RANGE},
        {"18446744073709551616", DTYPE_U64, NUMBER_OUT_OF_RANGE},
        {"1e99999999999", DTYPE_U64, NUMBER_OUT_OF_RANGE},
        {"65520", DTYPE_F16, NUMBER_OUT_OF_RANGE},
        {"1e309", DTYPE_F64, NUMBER_OUT_OF_RANGE},
        {"1", DTYPE_BOOL, NUMBER_MALFORMED},
    };
    union element element;
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(try_read(cases[i].text, cases[i].dtype, &element), cases[i].status);
    static const char *const malformed[] = {"",   "-",  "+1",  ".5",  "1.",
                                            "01", "1e", "1e+", "0x1", "nan"};
    for (int i = 0; i < COUNT_OF(malformed); i++)
        assert_int_equal(try_read(malformed[i], DTYPE_F32, &element), NUMBER_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_floats_are_written_as_people_would),
        cmocka_unit_test(test_a_million_floats_come_back),
        cmocka_unit_test(test_doubles_come_back),
        cmocka_unit_test(test_every_half_comes_back),
        cmocka_unit_test(test_reading_rounds_once),
        cmocka_unit_test(test_integers_are_exact),
        cmocka_unit_test(test_what_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests_name("number", tests, NULL, NULL);
}
