/* PNG, through libpng. */
#include "server/image/codec.h"

#include <png.h>
#include <string.h>

/* A chunk is its length, its type, its data and a checksum. The first, IHDR, holds the size. */
enum { SIGNATURE_BYTES = 8, CHUNK_TYPE = 4, CHUNK_DATA = 8, CHUNK_OVERHEAD = 12, IHDR_BYTES = 13 };

/* Walks the chunks, because eXIf may follow the pixels, which libpng would have to decode first. */
static bool probe(struct image_file *file, struct error *error)
{
    bool has_exif = false;
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_OVERHEAD <= file->size_bytes;) {
        const uint8_t *chunk = file->bytes + at, *data = chunk + CHUNK_DATA;
        size_t length = png_get_uint_32(chunk);
        if (length > file->size_bytes - at - CHUNK_OVERHEAD)
            break;
        if (at == SIGNATURE_BYTES) {
            if (memcmp(chunk + CHUNK_TYPE, "IHDR", 4) != 0 || length != IHDR_BYTES)
                return error_fail(error, ERROR_INVALID, "the PNG is broken: it has no header");
            uint32_t width = png_get_uint_32(data), height = png_get_uint_32(data + 4);
            if (width == 0 || height == 0 || (width | height) > PNG_UINT_31_MAX)
                return error_fail(error, ERROR_INVALID, "the PNG is broken: its size is %ux%u",
                                  width, height);
            file->size = (struct image_size){(int)height, (int)width};
        } else if (memcmp(chunk + CHUNK_TYPE, "eXIf", 4) == 0 && !has_exif) {
            has_exif = true;
            if (!exif_read_orientation(file, data, length, error))
                return false;
        } else if (memcmp(chunk + CHUNK_TYPE, "IEND", 4) == 0) {
            break;
        }
        at += CHUNK_OVERHEAD + length;
    }
    /* A file that ends later than its header is left to the decoder, after the size is judged. */
    return file->size.width > 0 || error_fail(error, ERROR_INVALID, "the PNG is cut off");
}

struct source {
    const uint8_t *next, *end;
};

static void on_read(png_structp png, png_bytep bytes, size_t size_bytes)
{
    struct source *source = png_get_io_ptr(png);
    if (size_bytes > (size_t)(source->end - source->next)) {
        error_set(png_get_error_ptr(png), ERROR_INVALID, "the PNG is cut off");
        png_longjmp(png, 1);
    }
    memcpy(bytes, source->next, size_bytes);
    source->next += size_bytes;
}

static void on_error(png_structp png, png_const_charp message)
{
    error_set(png_get_error_ptr(png), ERROR_INVALID, "the PNG is broken: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

static void read_rows(png_structp png, png_infop info, struct image_size size, uint32_t *pixels)
{
    /* Gamma, profiles and text go unread: the levels are used as stored, as in training. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < (size_t)size.height; y++)
            png_read_row(png, (png_bytep)(pixels + y * size.width), NULL);
    png_read_end(png, NULL);
}

static bool read_image(png_structp png, png_infop info, struct image_size size, uint32_t *pixels)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    read_rows(png, info, size, pixels);
    return true;
}

static bool decode(const struct image_file *file, struct region needed, uint32_t *pixels,
                   struct error *error)
{
    (void)needed;
    struct source source = {file->bytes, file->bytes + file->size_bytes};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &source, on_read);
    bool ok = info ? read_image(png, info, file->size, pixels) : error_no_memory(error);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}

const struct image_codec png_codec = {probe, decode};
