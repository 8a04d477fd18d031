/* Tells a file's format from its first bytes, checks its header, and hands it to its codec. */
#include "engine/image/codec.h"

#include <inttypes.h>
#include <string.h>

/* JPEG's own limit. It keeps the resampler's tables and strips small beside the image. */
enum { MAX_SIDE = 65535 };

struct format {
    const char *name;
    const char *signature; /* '?' matches any byte */
    size_t signature_bytes;
    const struct image_codec *codec; /* NULL if the format is only named */
};

#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1

static const struct format formats[] = {
    {"JPEG", SIGNATURE("\xFF\xD8\xFF"), &jpeg_codec},
    {"PNG", SIGNATURE("\x89PNG"), &png_codec},
    {"WebP", SIGNATURE("RIFF????WEBP"), &webp_codec},
    {"GIF", SIGNATURE("GIF8?a")},
    {"BMP", SIGNATURE("BM????\0\0\0\0")},
    {"TIFF", SIGNATURE("II*\0")},
    {"TIFF", SIGNATURE("MM\0*")},
    {"TIFF", SIGNATURE("II+\0")},
    {"TIFF", SIGNATURE("MM\0+")},
    {"HEIC", SIGNATURE("\0???ftyphe")},
    {"HEIF", SIGNATURE("\0???ftypm?f1")},
    {"AVIF", SIGNATURE("\0???ftypavi")},
    {"JPEG 2000", SIGNATURE("\0\0\0\x0CjP  ")},
    {"JPEG 2000", SIGNATURE("\xFF\x4F\xFF\x51")},
    {"JPEG XL", SIGNATURE("\0\0\0\x0CJXL ")},
    {"JPEG XL", SIGNATURE("\xFF\x0A")},
    {"ICO", SIGNATURE("\0\0\1\0?\0")},
    {"PSD", SIGNATURE("8BPS")},
    {"QOI", SIGNATURE("qoif")},
    {"OpenEXR", SIGNATURE("v/1\x01")},
    {"PGM", SIGNATURE("P5\n")},
    {"PPM", SIGNATURE("P6\n")},
    {"PDF", SIGNATURE("%PDF-")},
    {"SVG", SIGNATURE("<svg")},
};

static const struct format *format_find(const char *bytes, size_t size_bytes)
{
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        size_t matched = 0;
        while (matched < format->signature_bytes && matched < size_bytes &&
               (format->signature[matched] == '?' || format->signature[matched] == bytes[matched]))
            matched++;
        if (matched == format->signature_bytes)
            return format;
    }
    return NULL;
}

static _Atomic int64_t pixel_limit = INT64_MAX;

void image_set_max_pixels(int64_t max_pixels)
{
    pixel_limit = max_pixels;
}

int64_t image_max_pixels(void)
{
    return pixel_limit;
}

const char *image_format_name(const void *bytes, size_t size_bytes)
{
    const struct format *format = format_find(bytes, size_bytes);
    return format ? format->name : NULL;
}

bool image_probe(struct image_file *file, const void *bytes, size_t size_bytes, int64_t max_pixels,
                 struct error *error)
{
    const struct format *format = format_find(bytes, size_bytes);
    if (size_bytes == 0)
        return error_fail(error, ERROR_INVALID, "the image file is empty");
    if (!format)
        return error_fail(error, ERROR_INVALID, "not an image: expected a JPEG, PNG or WebP file");
    if (!format->codec)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "%s images are not supported: send JPEG, PNG or WebP", format->name);

    *file = (struct image_file){
        bytes, size_bytes, format->codec, .shrink = 1, format->codec->max_shrink, .orientation = 1};
    if (!format->codec->probe(file, error))
        return false;
    struct image_size size = file->size;
    if ((int64_t)size.width * size.height > max_pixels)
        return error_fail(error, ERROR_LIMIT,
                          "a %s of %dx%d pixels is over the limit of %" PRId64
                          " (--max-image-pixels)",
                          format->name, size.width, size.height, max_pixels);
    if (size.width > MAX_SIDE || size.height > MAX_SIDE)
        return error_fail(error, ERROR_LIMIT,
                          "a %s of %dx%d pixels is over the fixed limit of %d on a side",
                          format->name, size.width, size.height, MAX_SIDE);
    return true;
}

bool image_orient(struct image_file *file, struct error *error)
{
    int orientation = 0;
    bool ok = file->codec->orientation(file, &orientation, error);
    file->orientation = orientation ?: 1;
    return ok;
}

bool image_decode(const struct image_file *file, struct row_sink *sink)
{
    return file->codec->decode(file, sink);
}
