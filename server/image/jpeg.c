/* JPEG, through libjpeg-turbo. */
#include "server/image/codec.h"

#include <stdio.h> /* which jpeglib.h needs, and does not include */

#include <jerror.h>
#include <jpeglib.h>
#include <setjmp.h>
#include <string.h>

enum {
    /* Encoders write about ten. Each scan is a pass over the image, and may be a few bytes long. */
    MAX_SCANS = 100,

    /* Chroma is interpolated from neighbours, so the edge of a cropped decode is not to be used. */
    CROP_MARGIN = 16,
};

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_error;
    struct error *error;
};

static void on_error(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    switch (jpeg->err->msg_code) {
    case JERR_OUT_OF_MEMORY: error_no_memory(reader->error); break;
    case JWRN_JPEG_EOF: error_set(reader->error, ERROR_INVALID, "the JPEG is cut off"); break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
        error_set(reader->error, ERROR_UNSUPPORTED, "this kind of JPEG is not supported: %s",
                  message);
        break;
    default: error_set(reader->error, ERROR_INVALID, "the JPEG is broken: %s", message);
    }
    longjmp(reader->on_error, 1);
}

/* After these warnings libjpeg would make pixels up. The others are harmless quirks of cameras. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number > MAX_SCANS) {
        error_set(reader->error, ERROR_LIMIT, "the JPEG is over the fixed limit of %d scans",
                  MAX_SCANS);
        longjmp(reader->on_error, 1);
    }
}

/* The caller has zeroed the reader and set `on_error`, and destroys `jpeg` in any case. */
static void reader_open(struct reader *reader, const struct image_file *file)
{
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->jpeg.client_data = reader;
    jpeg_create_decompress(&reader->jpeg);
    reader->progress.progress_monitor = on_progress;
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, file->bytes, file->size_bytes);
}

/* Stands in for jpeg_save_markers, whose cost grows with the square of the number of segments. */
static bool find_orientation(struct image_file *file, struct error *error)
{
    enum { START_OF_SCAN = 0xDA, EXIF_SEGMENT = JPEG_APP0 + 1 };
    for (size_t at = 2; at + 10 <= file->size_bytes;) {
        const uint8_t *segment = file->bytes + at;
        if (segment[0] != 0xFF || segment[1] == 0xFF || segment[1] == 0) {
            at++; /* filler */
            continue;
        }
        size_t length = segment[2] << 8 | segment[3];
        at += 2 + length;
        if (segment[1] == START_OF_SCAN || at > file->size_bytes)
            break;
        if (segment[1] == EXIF_SEGMENT && length >= 8 && memcmp(segment + 4, "Exif\0", 6) == 0)
            return exif_read_orientation(file, segment + 4, length - 2, error);
    }
    return true;
}

static bool read_header(struct reader *reader, struct image_file *file)
{
    if (setjmp(reader->on_error))
        return false;
    reader_open(reader, file);
    jpeg_read_header(&reader->jpeg, TRUE);
    file->size = (struct image_size){reader->jpeg.image_height, reader->jpeg.image_width};
    return true;
}

static bool probe(struct image_file *file, struct error *error)
{
    struct reader reader = {.error = error};
    bool ok = read_header(&reader, file) && find_orientation(file, error);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

/* The inks are stored inverted, as Photoshop writes them and as every reader expects. */
static void cmyk_to_rgb(uint32_t *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t rgb[3], white = pixel_channel(pixels[i], 3);
        for (int c = 0; c < 3; c++)
            rgb[c] = (pixel_channel(pixels[i], c) * white + 127) / 255;
        pixels[i] = pixel_make(rgb[RED], rgb[GREEN], rgb[BLUE]);
    }
}

static void read_rows(struct jpeg_decompress_struct *jpeg, struct region needed, uint32_t *pixels)
{
    JDIMENSION left = max_i64(needed.left - CROP_MARGIN, 0);
    JDIMENSION width = min_i64(needed.right + CROP_MARGIN, jpeg->image_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);

    /* Skipping to the end would hide a cut-off file, so unneeded rows overwrite one another. */
    while (jpeg->output_scanline < jpeg->output_height) {
        int64_t y = clamp_i64(jpeg->output_scanline, needed.top, needed.bottom);
        uint32_t *row = pixels + y * jpeg->image_width + left;
        jpeg_read_scanlines(jpeg, &(JSAMPROW){(JSAMPROW)row}, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            cmyk_to_rgb(row, width);
    }
}

static bool read_image(struct reader *reader, const struct image_file *file, struct region needed,
                       uint32_t *pixels)
{
    if (setjmp(reader->on_error))
        return false;
    reader_open(reader, file);
    jpeg_read_header(&reader->jpeg, TRUE);
    if (reader->jpeg.out_color_space != JCS_CMYK)
        reader->jpeg.out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(&reader->jpeg);
    read_rows(&reader->jpeg, needed, pixels);
    return true;
}

static bool decode(const struct image_file *file, struct region needed, uint32_t *pixels,
                   struct error *error)
{
    struct reader reader = {.error = error};
    bool ok = read_image(&reader, file, needed, pixels);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

const struct image_codec jpeg_codec = {probe, decode};
