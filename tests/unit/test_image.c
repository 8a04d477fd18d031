/* Configs, bindings and damaged files. The pixels are compared with Pillow's over HTTP. */
#include "server/processing/image/image.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <jpeglib.h>
#include <png.h>
#include <webp/encode.h>

enum { WIDTH = 37, HEIGHT = 23 };

static const struct port nchw = {"x", DTYPE_F32, {4, {-1, 3, 16, 16}}};
static const struct port free_size = {"x", DTYPE_F32, {4, {-1, 3, -1, -1}}};
static const struct port bytes_nhwc = {"x", DTYPE_U8, {4, {-1, -1, -1, 3}}};

static bool bind_json(struct image_transform *transform, const char *block,
                      const struct port *input, struct error *error)
{
    char json[256];
    snprintf(json, sizeof json, "{\"image\": %s}", block);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    struct config document = {0};
    struct image_config config;
    bool ok = config_read_string(&document, "config.json", json, error) &&
              image_config_read(config_get(config_root(&document), "image"), &config, error) &&
              image_transform_bind(transform, &config, input, error);
    config_free(&document);
    return ok;
}

static void assert_mentions(const struct error *error, const char *words)
{
    if (!strstr(error->message, words))
        fail_msg("\"%s\" lacks \"%s\"", error->message, words);
}

static void test_mistakes_are_named(void **state)
{
    (void)state;
    const struct port grey = {"x", DTYPE_F32, {4, {-1, 1, 8, 8}}};
    const struct port vague = {"x", DTYPE_F32, {4, {-1, -1, -1, -1}}};
    const struct port flat = {"x", DTYPE_F32, {2, {-1, 784}}};
    const struct port integers = {"x", DTYPE_I64, {4, {-1, 3, 8, 8}}};
    const struct {
        const char *block;
        const struct port *input;
        const char *words;
    } cases[] = {
        {"null", &nchw, "which library each preset reproduces"},
        {"{'perset': 'imagenet'}", &nchw, "preset"},
        {"{'preset': 'keras'}", &nchw, "keras_tf"},
        {"{'size': 0}", &nchw, "image.size"},
        {"{'size': [1, 2, 3]}", &nchw, "image.size"},
        {"{'size': 32}", &nchw, "image.size gives another"},
        {"{'preset': 'imagenet', 'crop': 224}", &nchw, "image.crop gives another"},
        {"{'preset': 'imagenet', 'crop': false}", &nchw, "image.crop gives another"},
        {"{'preset': 'imagenet', 'size': [256, 300]}", &nchw, "shorter side"},
        {"{'resize': 'none', 'size': 16}", &nchw, "has no use"},
        {"{'max_size': 99}", &nchw, "image.max_size"},
        {"{'pad_multiple': 32}", &free_size, "image.pad_multiple"},
        {"{'preset': 'yolo', 'pad_multiple': 32}", &nchw, "a free height and width"},
        {"{'resize': 'letterbox'}", &free_size, "image.size is needed"},
        {"{'mean': [1, 2]}", &nchw, "image.mean"},
        {"{'std': [1, 0, 1]}", &nchw, "image.std"},
        {"{'mean': 0.45, 'std': 0.22}", &nchw, "scale of 1"},
        {"{'preset': 'imagenet', 'mean': 120, 'std': 58}", &nchw, "do not suit"},
        {"{'background': 256}", &nchw, "image.background"},
        {"{'scale': 0.5}", &bytes_nhwc, "levels from 0 to 255"},
        {"{'preset': 'imagenet'}", &grey, "one channel"},
        {"{'layout': 'nhwc'}", &nchw, "1 or 3 channels"},
        {"{'layout': 'chw'}", &nchw, "3 axes"},
        {"{}", &vague, "image.layout to nchw or nhwc"},
        {"{}", &flat, "3 or 4 axes"},
        {"{}", &integers, "float and UINT8"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct image_transform transform;
        struct error error;
        assert_false(bind_json(&transform, cases[i].block, cases[i].input, &error));
        assert_int_equal(error.code, ERROR_INVALID);
        assert_mentions(&error, cases[i].words);
    }
}

static void test_layout_follows_the_shape(void **state)
{
    (void)state;
    const struct {
        struct port input;
        enum image_layout layout;
    } cases[] = {
        {{.shape = {4, {1, 3, 224, 224}}}, IMAGE_NCHW},
        {{.shape = {4, {-1, 28, 28, 1}}}, IMAGE_NHWC},
        {{.shape = {4, {-1, -1, -1, -1}}, .dim_names = {"batch", "num_channels"}}, IMAGE_NCHW},
        {{.shape = {3, {3, -1, -1}}}, IMAGE_CHW},
        {{.shape = {3, {-1, -1, 3}}}, IMAGE_HWC},
        {{.shape = {3, {-1, 28, 28}}}, IMAGE_NHW},
        {{.shape = {4, {-1, 3, 3, 3}}}, IMAGE_AUTO},
        {{.shape = {2, {-1, 784}}}, IMAGE_AUTO},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(image_layout_of(&cases[i].input), cases[i].layout);
}

static void test_preset_scales_to_the_model(void **state)
{
    (void)state;
    const struct port inception = {"x", DTYPE_F32, {4, {-1, 3, 299, 299}}};
    struct image_transform transform;
    struct error error;
    assert_true(bind_json(&transform, "{'preset': 'imagenet'}", &inception, &error));
    assert_int_equal(transform.config.size.width, 342);
    assert_int_equal(transform.config.crop.width, 299);
}

/* ---- Files ----------------------------------------------------------------------------------- */

static uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

enum coding { BASELINE, PROGRESSIVE, SCAN_PER_COLOR, ARITHMETIC };

static struct text encode_jpeg(uint8_t *rgb, enum coding coding)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long size_bytes = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size_bytes);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    if (coding == PROGRESSIVE)
        jpeg_simple_progression(&jpeg);
    static const jpeg_scan_info scans[] = {{1, {0}, 0, 63}, {1, {1}, 0, 63}, {1, {2}, 0, 63}};
    if (coding == SCAN_PER_COLOR) {
        jpeg.scan_info = scans;
        jpeg.num_scans = COUNT_OF(scans);
    }
    jpeg.arith_code = coding == ARITHMETIC;
    jpeg_start_compress(&jpeg, TRUE);
    static const char exif[] = "Exif\0\0II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0";
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, (const JOCTET *)exif, sizeof exif);
    for (int y = 0; y < HEIGHT; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){rgb + y * WIDTH * 3}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (struct text){(char *)bytes, size_bytes};
}

static struct text encode_png(const uint8_t *rgb)
{
    png_image png = {.version = PNG_IMAGE_VERSION, WIDTH, HEIGHT, PNG_FORMAT_RGB};
    struct text file = {.length = PNG_IMAGE_PNG_SIZE_MAX(png)};
    file.data = malloc(file.length);
    assert_true(png_image_write_to_memory(&png, file.data, &file.length, 0, rgb, 0, NULL));
    return file;
}

static struct text encode_webp(const uint8_t *rgb)
{
    uint8_t *bytes;
    size_t size_bytes = WebPEncodeRGB(rgb, WIDTH, HEIGHT, WIDTH * 3, 50, &bytes);
    struct text file = {0};
    text_append(&file, bytes, size_bytes);
    WebPFree(bytes);
    return file;
}

enum { FILE_KINDS = 4 };

static struct text noise_file(int kind)
{
    uint8_t rgb[HEIGHT * WIDTH * 3];
    uint64_t random = 1;
    for (size_t i = 0; i < sizeof rgb; i++)
        rgb[i] = next_random(&random) % 32;
    return kind < 2 ? encode_jpeg(rgb, kind) : kind == 2 ? encode_png(rgb) : encode_webp(rgb);
}

/* Works on a copy of the exact size, so that a sanitizer sees any read past its end. */
static bool convert_copy(const struct image_transform *transform, const char *bytes,
                         size_t size_bytes, struct error *error)
{
    char *copy = memcpy(malloc(max_i64(size_bytes, 1)), bytes, size_bytes);
    float row[3 * 16 * 16];
    struct image_plan plan;
    bool ok = image_plan(&plan, transform, copy, size_bytes, 100000, error) &&
              image_convert(&plan, transform, row, &(struct team){0}, error);
    free(copy);
    return ok;
}

/* The crop keeps only the middle, so most of these cuts are in rows that the tensor never sees. */
static void test_every_cut_in_the_pixels_is_an_error(void **state)
{
    (void)state;
    struct image_transform transform;
    struct error error;
    assert_true(bind_json(&transform, "{'size': 64, 'crop': 16}", &nchw, &error));
    for (int kind = 0; kind < FILE_KINDS; kind++) {
        struct text file = noise_file(kind);
        assert_true(convert_copy(&transform, file.data, file.length, &error));
        /* After the pixels come JPEG's end marker, or two checksums and PNG's IEND. */
        size_t whole = file.length - (kind < 2 ? 2 : kind == 2 ? 20 : 0);
        assert_true(convert_copy(&transform, file.data, whole, &error));
        /* The code that ends a deflate block may have the last two bytes to itself. */
        for (size_t length = 0; length < whole - (kind == 2 ? 2 : 0); length++) {
            assert_false(convert_copy(&transform, file.data, length, &error));
            assert_int_equal(error.code, ERROR_INVALID);
        }
        text_free(&file);
    }
}

/* libjpeg goes on after each of these, and fills what is lost with grey. */
static void test_a_jpeg_with_made_up_pixels_is_an_error(void **state)
{
    (void)state;
    struct image_transform transform;
    struct error error;
    assert_true(bind_json(&transform, "{}", &nchw, &error));
    uint8_t rgb[HEIGHT * WIDTH * 3];
    for (size_t i = 0; i < sizeof rgb; i++)
        rgb[i] = (uint8_t)(i * i);
    for (enum coding coding = SCAN_PER_COLOR; coding <= ARITHMETIC; coding++) {
        struct text file = encode_jpeg(rgb, coding);
        assert_true(convert_copy(&transform, file.data, file.length, &error));
        for (size_t length = 0; length < file.length - 2; length++)
            assert_false(convert_copy(&transform, file.data, length, &error));
        char *scan = memmem(file.data, file.length, "\xFF\xDA", 2);
        if (coding == SCAN_PER_COLOR) {
            char *second = memmem(scan + 2, file.data + file.length - scan - 2, "\xFF\xDA", 2);
            second[1] = (char)JPEG_EOI;
        } else {
            for (int i = 14; i < 78; i++)
                scan[i] = (char)(i % 2 ? 0 : 0xFF);
        }
        assert_false(convert_copy(&transform, file.data, file.length, &error));
        assert_int_equal(error.code, ERROR_INVALID);
        text_free(&file);
    }
}

static void test_damage_is_the_senders_error(void **state)
{
    (void)state;
    struct image_transform transform;
    struct error error;
    assert_true(bind_json(&transform, "{'preset': 'clip'}", &nchw, &error));
    uint64_t random = 2;
    for (int kind = 0; kind < FILE_KINDS; kind++) {
        struct text file = noise_file(kind);
        int refused = 0;
        for (int trial = 0; trial < 1000; trial++) {
            char *byte = &file.data[next_random(&random) % file.length], intact = *byte;
            *byte = (char)next_random(&random);
            if (!convert_copy(&transform, file.data, file.length, &error)) {
                assert_true(error.code == ERROR_INVALID || error.code == ERROR_UNSUPPORTED ||
                            error.code == ERROR_LIMIT);
                refused++;
            }
            *byte = intact;
        }
        assert_true(refused > 0);
        text_free(&file);
    }
}

static void test_pixel_limit_holds_for_file_and_tensor(void **state)
{
    (void)state;
    struct image_transform same, larger;
    struct image_plan plan;
    struct error error;
    assert_true(bind_json(&same, "null", &bytes_nhwc, &error));
    assert_true(bind_json(&larger, "{'size': 100}", &bytes_nhwc, &error));
    for (int kind = 0; kind < FILE_KINDS; kind++) {
        struct text file = noise_file(kind);
        assert_true(image_plan(&plan, &same, file.data, file.length, WIDTH * HEIGHT, &error));
        assert_int_equal(plan.row_bytes, WIDTH * HEIGHT * 3);
        assert_false(image_plan(&plan, &same, file.data, file.length, WIDTH * HEIGHT - 1, &error));
        assert_int_equal(error.code, ERROR_LIMIT);
        assert_false(image_plan(&plan, &larger, file.data, file.length, 9999, &error));
        assert_mentions(&error, "--max-image-pixels");
        text_free(&file);
    }
}

static size_t bytes_to_decode(const char *block, const struct port *input, const char *file,
                              size_t size_bytes)
{
    struct image_transform transform;
    struct image_plan plan;
    struct error error;
    assert_true(bind_json(&transform, block, input, &error));
    assert_true(image_plan(&plan, &transform, file, size_bytes, 100000000, &error));
    return plan.decode_bytes;
}

static void test_the_plan_counts_what_decoding_holds(void **state)
{
    (void)state;
    /* A progressive JPEG has 5x3 blocks of luma and twice 3x2 of chroma, each of 128 bytes. */
    const size_t whole_bytes[FILE_KINDS] = {0, 27 * 128, 0, WIDTH * HEIGHT * 4};
    size_t rows_bytes = 0;
    for (int kind = 0; kind < FILE_KINDS; kind++) {
        struct text file = noise_file(kind);
        size_t size_bytes = bytes_to_decode("{}", &nchw, file.data, file.length);
        rows_bytes = rows_bytes ?: size_bytes;
        assert_int_equal(size_bytes, rows_bytes + whole_bytes[kind]);
        text_free(&file);
    }
    /* 4096x4096, of 16 bits. */
    char deep[] = "\x89PNG\r\n\x1a\n\0\0\0\15IHDR\0\0\20\0\0\0\20\0\20\0\0\0\0....";
    size_t plain_bytes = bytes_to_decode("{}", &nchw, deep, sizeof deep);
    assert_in_range(plain_bytes, 4096 * 8, 3 << 20);
    deep[28] = 1; /* interlaced */
    assert_int_equal(bytes_to_decode("{}", &nchw, deep, sizeof deep),
                     plain_bytes + 4096 * 2048 * 8);
}

static void test_a_cancelled_decoding_stops(void **state)
{
    (void)state;
    struct image_transform transform;
    struct image_plan plan;
    struct error error;
    float row[3 * 16 * 16];
    assert_true(bind_json(&transform, "{}", &nchw, &error));
    for (int kind = 0; kind < FILE_KINDS; kind++) {
        struct text file = noise_file(kind);
        struct team team = {.cancel = &(struct cancel){ERROR_DEADLINE}};
        assert_true(image_plan(&plan, &transform, file.data, file.length, 1000, &error));
        assert_false(image_convert(&plan, &transform, row, &team, &error));
        assert_int_equal(error.code, ERROR_DEADLINE);
        text_free(&file);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_mistakes_are_named),
        cmocka_unit_test(test_layout_follows_the_shape),
        cmocka_unit_test(test_preset_scales_to_the_model),
        cmocka_unit_test(test_every_cut_in_the_pixels_is_an_error),
        cmocka_unit_test(test_a_jpeg_with_made_up_pixels_is_an_error),
        cmocka_unit_test(test_damage_is_the_senders_error),
        cmocka_unit_test(test_pixel_limit_holds_for_file_and_tensor),
        cmocka_unit_test(test_the_plan_counts_what_decoding_holds),
        cmocka_unit_test(test_a_cancelled_decoding_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
