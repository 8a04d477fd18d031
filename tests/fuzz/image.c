/* The input is an image file, for a UINT8 input and for a float one, which keeps 16 bits. */
#include "server/processing/image/image.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { SIDE = 8, VALUES = 3 * SIDE * SIDE, MAX_PIXELS = 1 << 16 };

static struct image_transform bytes_pipeline, floats_pipeline;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    static const struct port bytes = {"x", DTYPE_U8, {4, {-1, SIDE, SIDE, 3}}};
    static const struct port floats = {"x", DTYPE_F32, {4, {-1, 3, SIDE, SIDE}}};
    struct image_config config = {.scale = 1, .std = {1, 1, 1}, .present = true};
    struct error error;
    config.resize = RESIZE_SHORTER_SIDE;
    REQUIRE(image_transform_bind(&bytes_pipeline, &config, &bytes, &error));
    config.resize = RESIZE_LETTERBOX;
    config.filter = FILTER_BICUBIC;
    config.has_background = config.fast_decode = true;
    REQUIRE(image_transform_bind(&floats_pipeline, &config, &floats, &error));
    return 0;
}

static bool convert(const struct image_transform *transform, const uint8_t *bytes,
                    size_t size_bytes, void *row)
{
    struct image_plan plan;
    struct error error = {0};
    if (image_plan(&plan, transform, bytes, size_bytes, MAX_PIXELS, &error) &&
        image_convert(&plan, transform, row, &(struct team){0}, &error))
        return true;
    REQUIRE(error.code == ERROR_INVALID || error.code == ERROR_UNSUPPORTED ||
            error.code == ERROR_LIMIT);
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    uint8_t levels[VALUES];
    float values[VALUES];
    memset(values, 0xFF, sizeof values); /* NaN, so that a value that is not written shows */
    bool ok = convert(&floats_pipeline, bytes, size_bytes, values);
    REQUIRE(ok == convert(&bytes_pipeline, bytes, size_bytes, levels));
    for (int i = 0; ok && i < VALUES; i++)
        REQUIRE(values[i] >= 0 && values[i] <= 255);
    return 0;
}
