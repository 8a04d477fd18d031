/* Tensors in JSON, base64, multipart bodies and content codings. */
#include "server/protocol/codec/compression.h"
#include "server/protocol/codec/multipart.h"
#include "server/protocol/codec/tensor_reader.h"
#include "server/protocol/codec/writer.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static struct arena arena;
static struct error error;

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static void assert_error(bool ok, enum error_code code, const char *words)
{
    assert_false(ok);
    assert_int_equal(error.code, code);
    if (!strstr(error.message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, error.message);
}

static void assert_span(struct span span, const char *expected)
{
    assert_string_equal(arena_copy(&arena, span.data, span.size), expected);
}

/* "SHAPE TENSOR" as it is written back, or NULL. */
static const char *rewrite(const char *json, enum dtype dtype)
{
    struct scanner scanner = scan_start(span_of(json), 16, &arena, &error);
    struct tensor_reader reader = tensor_reader_start(dtype, 64);
    const char *result = NULL;
    if (tensor_read(&reader, &scanner) && scan_finish(&scanner)) {
        struct text text = {0};
        write_tensor(&text, &(struct tensor){dtype, reader.shape, reader.elements});
        result = arena_printf(&arena, "%s %s", shape_string(&reader.shape), text.data);
        text_free(&text);
    }
    tensor_reader_free(&reader);
    return result;
}

static void test_nesting_gives_the_shape(void **state)
{
    (void)state;
    assert_string_equal(rewrite("7", DTYPE_I32), "[] 7");
    assert_string_equal(rewrite("[]", DTYPE_I32), "[0] []");
    assert_string_equal(rewrite("[[],[]]", DTYPE_I32), "[2,0] [[],[]]");
    assert_string_equal(rewrite("\xef\xbb\xbf [\r\n\t[1 , 2,3],[4,5,6 ] ]\r\n\n", DTYPE_U8),
                        "[2,3] [[1,2,3],[4,5,6]]");
    assert_string_equal(rewrite("[[[true]],[[false]]]", DTYPE_BOOL),
                        "[2,1,1] [[[true]],[[false]]]");
    assert_string_equal(rewrite("[1,-Inf,NaN]", DTYPE_F16), "[3] [1.0,-Infinity,NaN]");
    assert_string_equal(
        rewrite("[[[1,2], [3,4],[5, 6]], [[7 ,8],\n[9,NaN], [1e1,2]]]  ", DTYPE_F32),
        "[2,3,2] [[[1.0,2.0],[3.0,4.0],[5.0,6.0]],[[7.0,8.0],[9.0,NaN],[10.0,2.0]]]");
}

static void test_a_bad_tensor_is_explained(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[[1,2],[3]]", "the one at [1] has length 1, but those before it have 2"},
        {"[[],[3]]", "the one at [1] has length 1, but those before it have 0"},
        {"[[1],2]", "element [1] must be a list"},
        {"[1,[2]]", "element [1] must be a whole number, but is a list"},
        {"[[1,2],[3,1.5]]", "element [1,1] must be a whole number, but is 1.5"},
        {"[0,300]", "element [1] must be a UINT8, from 0 to 255, but is 300"},
        {"[\"1\"]", "but is a string"},
        {"[null]", "but is null"},
        {"[1,]", "line 1, column 4: expected a whole number, but found `]`"},
        {"[1,\n 2 3]", "line 2, column 4: expected `,` or `]`, but found `3`"},
        {"[None]", "found `None`"},
        {"[1", "the JSON ends after 2 bytes"},
        {"[1] x", "expected nothing more"},
        {"[[[[[[[[[1]]]]]]]]]", "at most 8 axes"},
        {"\xff\xfe[", "UTF-16"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_error(rewrite(cases[i][0], DTYPE_U8), ERROR_INVALID, cases[i][1]);
    assert_error(rewrite("[[[[[[[[[[[[[[[[[[[[", DTYPE_U8), ERROR_LIMIT, "more than 16 deep");
    assert_error(rewrite("[[1,2],[3,4],[5,6,7],[8,9]]", DTYPE_F32), ERROR_INVALID,
                 "the one at [2] has length 3");
    assert_error(rewrite("[[1,2],[3,4],[5],[8,9]]", DTYPE_F32), ERROR_INVALID,
                 "the one at [2] has length 1");
    assert_error(rewrite("[[1,2],[3,4],]  ", DTYPE_F32), ERROR_INVALID, "found `]`");
    assert_non_null(rewrite("[1,2,3,4,5,6,7,8]", DTYPE_I64));
    assert_error(rewrite("[1,2,3,4,5,6,7,8,9]", DTYPE_I64), ERROR_LIMIT, "64 bytes");
}

static void test_strings_are_unescaped_and_escaped(void **state)
{
    (void)state;
    struct span string;
    struct scanner scanner =
        scan_start(span_of("\"a\\\"\\/\\n\\u00e9\\u20AC\\ud83d\\ude00\\\\\""), 16, &arena, &error);
    assert_true(scan_string(&scanner, "it", &string) && scan_finish(&scanner));
    assert_span(string, "a\"/\n\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\\");

    scanner = scan_start(span_of("\"\\u12\""), 16, &arena, &error);
    assert_error(scan_string(&scanner, "it", &string), ERROR_INVALID, "a valid escape");

    struct text text = {0};
    write_string(&text, "a\"\\\n\xc3\xa9\xff");
    assert_string_equal(text.data, "\"a\\\"\\\\\\u000a\xc3\xa9?\"");
    text_free(&text);
}

static void test_base64_in_every_form(void **state)
{
    (void)state;
    static const char *const forms[] = {
        "YWI/fn5+YQ==",
        "YWI_fn5-YQ",
        "YW\r\nI/fn5+\nYQ=\n=\n",
        "data:image/png;base64,YWI/fn5+YQ==",
    };
    struct span bytes;
    for (int i = 0; i < COUNT_OF(forms); i++) {
        assert_true(base64_decode(span_of(forms[i]), &arena, &bytes, &error));
        assert_span(bytes, "ab?~~~a");
    }
    static const char *const bad[][2] = {
        {"YWJj*Q==", "character 5"},
        {"YQ==YQ==", "character 5"},
        {"YWJjY", "cut off"},
        {"b'YQ=='", ".decode()"},
    };
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_error(base64_decode(span_of(bad[i][0]), &arena, &bytes, &error), ERROR_INVALID,
                     bad[i][1]);
}

static void test_multipart(void **state)
{
    (void)state;
    const char *type = "Multipart/Form-Data; Boundary=\"a;b\"; charset=utf-8";
    struct span body = span_of("preamble\r\n--a;b\r\n"
                               "content-disposition: form-data; filename=\"x;name=y\"; name=f\r\n"
                               "\r\none\r\n\r\n--a;b  \r\n"
                               "\r\n\r\n--a;b--\r\n");
    struct multipart form;
    struct part part;
    assert_true(is_multipart(type) && multipart_start(&form, type, body, &error));
    assert_true(multipart_next(&form, &part, &error));
    assert_span(part.name, "f");
    assert_span(part.filename, "x;name=y");
    assert_span(part.content, "one\r\n");
    assert_true(multipart_next(&form, &part, &error));
    assert_span(part.content, "");
    assert_false(multipart_next(&form, &part, &error));
    assert_int_equal(error.code, ERROR_NONE);

    assert_true(multipart_start(&form, type, span_of("--a;b\r\n\r\ncut"), &error));
    assert_error(multipart_next(&form, &part, &error), ERROR_INVALID, "ends before");
    assert_error(multipart_start(&form, type, span_of("x"), &error), ERROR_INVALID,
                 "not in the body");
    assert_error(multipart_start(&form, "multipart/form-data", body, &error), ERROR_INVALID,
                 "boundary");
}

static void test_codings(void **state)
{
    (void)state;
    assert_int_equal(coding_accepted("br, deflate;q=0.5, GZIP ; q=0.8"), CODING_GZIP);
    assert_int_equal(coding_accepted("gzip;q=0, deflate"), CODING_DEFLATE);
    assert_int_equal(coding_accepted("gzip;q=0.1, identity"), CODING_IDENTITY);
    assert_int_equal(coding_accepted(",;"), CODING_IDENTITY);

    enum { SIZE = 3 << 20 };
    struct span zeros = {arena_alloc_zeroed(&arena, SIZE, 1), SIZE};
    struct text packed = {0}, plain = {0};
    assert_true(compression_deflate(zeros, CODING_GZIP, &packed, &error));
    assert_true(compression_deflate(span_of("!"), CODING_GZIP, &packed, &error));
    struct span members = {packed.data, packed.length};
    assert_true(compression_inflate(members, SIZE + 1, &plain, &error));
    assert_int_equal(plain.length, SIZE + 1);
    assert_string_equal(plain.data + SIZE, "!");
    assert_error(compression_inflate(members, SIZE, &plain, &error), ERROR_LIMIT, "inflates");
    members.size--;
    assert_error(compression_inflate(members, SIZE + 1, &plain, &error), ERROR_INVALID, "cut off");
    text_free(&packed);
    text_free(&plain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nesting_gives_the_shape),
        cmocka_unit_test(test_a_bad_tensor_is_explained),
        cmocka_unit_test(test_strings_are_unescaped_and_escaped),
        cmocka_unit_test(test_base64_in_every_form),
        cmocka_unit_test(test_multipart),
        cmocka_unit_test(test_codings),
    };
    return cmocka_run_group_tests_name("codec", tests, NULL, free_arena);
}
