/* PNG, through libpng. A file is taken if its pixels are whole, whatever is wrong around them. */
#include "engine/image/codec.h"
#include "engine/image/png_chunks.h"

#include <png.h>

enum {
    IHDR_BYTES = 13,
    IHDR_DEPTH = 8,
    IHDR_COLOUR = 9,
    IHDR_INTERLACE = 12,
    INTERLACE_PASSES = 7
};

static int count_channels(const struct image_file *file, struct chunk chunk, int colour)
{
    if (colour != PNG_COLOR_TYPE_PALETTE)
        return (colour & PNG_COLOR_MASK_COLOR ? 3 : 1) + !!(colour & PNG_COLOR_MASK_ALPHA);
    while (chunk_next(file, &chunk) && !chunk_is(&chunk, "IDAT"))
        if (chunk_is(&chunk, "tRNS"))
            return 4;
    return 3;
}

/* A file that ends later than its header is left to the decoder, after the size is judged. */
static bool probe(struct image_file *file, struct error *error)
{
    struct chunk header = {0};
    if (!chunk_next(file, &header) || !header.is_whole)
        return error_fail(error, ERROR_INVALID, "the PNG is cut off");
    if (!chunk_is(&header, "IHDR") || header.data.size_bytes != IHDR_BYTES)
        return error_fail(error, ERROR_INVALID, "the PNG is broken: it has no header");
    const uint8_t *data = header.data.bytes;
    uint32_t width = png_get_uint_32(data), height = png_get_uint_32(data + 4);
    if (width == 0 || height == 0 || (width | height) > PNG_UINT_31_MAX)
        return error_fail(error, ERROR_INVALID, "the PNG is broken: its size is %ux%u", width,
                          height);
    file->size = (struct image_size){(int)height, (int)width};
    file->channels = count_channels(file, header, data[IHDR_COLOUR]);
    file->is_deep = data[IHDR_DEPTH] == 16;
    file->kept_rows = data[IHDR_INTERLACE] ? (int)(height - height / 2) : 0;
    return true;
}

struct source {
    const struct image_file *file;
    png_infop info;
    struct chunk chunk; /* the one that libpng is in */
    size_t at;
    bool in_pixels;
};

static bool has_all_rows(png_structp png)
{
    const struct source *source = png_get_io_ptr(png);
    return png_get_current_pass_number(png) == INTERLACE_PASSES ||
           png_get_current_row_number(png) == (uint32_t)source->file->size.height;
}

static _Noreturn void cut_off(png_structp png)
{
    error_set(png_get_error_ptr(png), ERROR_INVALID, "the PNG is cut off");
    png_longjmp(png, 1);
}

/* libpng would drop the whole of a tRNS that has more entries than the palette. */
static uint32_t usable_length(png_structp png, const struct source *source)
{
    png_colorp palette;
    int entries;
    bool has_alphas = chunk_is(&source->chunk, "tRNS") &&
                      png_get_color_type(png, source->info) == PNG_COLOR_TYPE_PALETTE &&
                      png_get_PLTE(png, source->info, &palette, &entries);
    return min_i64(source->chunk.data.size_bytes, has_alphas ? entries : INT64_MAX);
}

/* libpng mixes grey in linear light, if the file says how to get there. */
static bool bears_on_grey(const struct source *source)
{
    return source->file->decoding.is_grey &&
           (chunk_is(&source->chunk, "gAMA") || chunk_is(&source->chunk, "sRGB"));
}

/*
 * Gives libpng the start of the next chunk that bears on the pixels, with the length that is there.
 * Gamma and profiles go unread: the levels are used as stored, as in training.
 */
static void next_header(png_structp png, struct source *source, png_bytep header)
{
    do {
        if (!chunk_next(source->file, &source->chunk))
            cut_off(png);
        source->in_pixels |= chunk_is(&source->chunk, "IDAT");
    } while (!source->in_pixels && !chunk_describes_pixels(&source->chunk) &&
             !bears_on_grey(source));
    memcpy(header, source->chunk.start, CHUNK_DATA);
    png_save_uint_32(header, usable_length(png, source));
    source->at = source->chunk.data.bytes - source->file->bytes;
}

static void on_read(png_structp png, png_bytep bytes, size_t size_bytes)
{
    struct source *source = png_get_io_ptr(png);
    /* What follows the last row may be missing, or inflate without end. */
    if (has_all_rows(png))
        png_longjmp(png, 1);
    if (png_get_io_state(png) & PNG_IO_CHUNK_HDR) {
        next_header(png, source, bytes);
        return;
    }
    if (size_bytes > source->file->size_bytes - source->at)
        cut_off(png);
    memcpy(bytes, source->file->bytes + source->at, size_bytes);
    source->at += size_bytes;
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

/* libpng then gives grey and alpha: it cannot always make RGB of that again. */
static bool mixes_grey(const struct image_file *file)
{
    return file->decoding.is_grey && file->channels > 2;
}

static void spread_grey(uint8_t *row, size_t width, size_t sample_bytes)
{
    while (width-- > 0)
        for (int c = ALPHA; c >= RED; c--)
            memmove(row + (4 * width + c) * sample_bytes,
                    row + (2 * width + (c == ALPHA)) * sample_bytes, sample_bytes);
}

static bool start_reading(png_structp png, png_infop info, const struct image_file *file)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);  /* chunks_check has judged */
    png_set_option(png, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON); /* some writers understate it */
    png_read_info(png, info);
    png_set_expand(png);
    if (file->is_deep)
        png_set_swap(png);
    else
        png_set_scale_16(png);
    if (mixes_grey(file))
        png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    else
        png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
    png_set_interlace_handling(png);
    png_read_update_info(png, info);
    return true;
}

/* A pass leaves a row alone if it has none of its pixels, and `row` may then be NULL. */
static bool read_row(png_structp png, void *row)
{
    if (setjmp(png_jmpbuf(png)))
        return has_all_rows(png);
    png_read_row(png, row, NULL);
    return true;
}

/* Interlacing spreads the even rows over all passes but the last, which is the odd rows. */
static bool read_even_rows(png_structp png, int height, uint8_t *rows, size_t row_bytes,
                           const struct row_sink *sink)
{
    for (int pass = 0; pass < INTERLACE_PASSES - 1; pass++)
        for (int y = 0; y < height; y++)
            if (!read_row(png, y % 2 ? NULL : rows + y / 2 * row_bytes) ||
                !team_goes_on(sink->team, sink->error))
                return false;
    return true;
}

static bool read_rows(png_structp png, const struct image_file *file, struct row_sink *sink)
{
    size_t row_bytes = file->size.width * pixel_bytes(file);
    uint8_t *even_rows = NULL;
    if (file->kept_rows && !(even_rows = arena_alloc(sink->arena, file->kept_rows, row_bytes)))
        return error_no_memory(sink->error);
    if (even_rows && !read_even_rows(png, file->size.height, even_rows, row_bytes, sink))
        return false;
    for (int y = 0; y < file->size.height; y++) {
        if (even_rows && y % 2 == 0)
            memcpy(sink->row, even_rows + y / 2 * row_bytes, row_bytes);
        if (!read_row(png, sink->row))
            return false;
        if (mixes_grey(file))
            spread_grey(sink->row, file->size.width, pixel_bytes(file) / 4);
        if (!sink->take(sink, y))
            return false;
    }
    return true;
}

static bool decode(const struct image_file *file, struct row_sink *sink)
{
    struct error *error = sink->error;
    /* Twice the bytes of the deepest pixels, which leaves room for filter bytes and spare rows. */
    size_t max_bytes = 2 * sizeof(struct deep_pixel) * file->size.width * file->size.height;
    if (!chunks_check(file, max_bytes, error))
        return false;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    struct source source = {file, info};
    png_set_read_fn(png, &source, on_read);
    bool ok = info ? start_reading(png, info, file) && read_rows(png, file, sink)
                   : error_no_memory(error);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}

const struct image_codec png_codec = {probe, chunks_orientation, decode, .max_shrink = 1};
