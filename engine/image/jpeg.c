/* JPEG, through libjpeg-turbo. */
#include "engine/image/codec.h"
#include "engine/image/metadata.h"

#include <stdio.h> /* which jpeglib.h needs, and does not include */

#include <jpeglib.h>
#include <setjmp.h>

#include <jerror.h> /* whose codes depend on what jpeglib.h defines */

enum {
    /* Encoders write about ten. Each scan is a pass over the image, and may be a few bytes long. */
    MAX_SCANS = 100,

    /* Chroma is interpolated from neighbours, so the edge of a cropped decode is not to be used. */
    CROP_MARGIN = 16,

    MAX_SHRINK = DCTSIZE, /* a block becomes one pixel */

    MAX_EXIF_BYTES = 1 << 20, /* the standard allows one segment, of 64 KB */
};

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_error;
    struct error *error;
    const struct team *team;
    bool may_end;   /* the file may stop without its end marker, since lost pixels will show */
    bool has_ended; /* and it did */
};

static void on_error(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    switch (reader->has_ended ? JWRN_JPEG_EOF : jpeg->err->msg_code) {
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
    struct reader *reader = jpeg->client_data;
    int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF && reader->may_end && !reader->has_ended)
        reader->has_ended = true;
    else if (level < 0 &&
             (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
              code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC))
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
    if (!team_goes_on(reader->team, reader->error))
        longjmp(reader->on_error, 1);
}

/* The caller has zeroed the reader and set `on_error`, and destroys `jpeg` in any case. */
static void reader_open(struct reader *reader, const struct image_file *file)
{
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->jpeg.client_data = reader;
    jpeg_create_decompress(&reader->jpeg);
    jpeg_mem_src(&reader->jpeg, file->bytes, file->size_bytes);
}

/*
 * Stands in for jpeg_save_markers, whose cost grows with the square of the number of segments. EXIF
 * may run on over several, and of XMP the last counts.
 */
static bool find_orientation(const struct image_file *file, int *orientation, struct error *error)
{
    enum { FIRST_SEGMENT = 0xC0, START_OF_SCAN = 0xDA, METADATA = JPEG_APP0 + 1 };
    static const char xmp_prefix[] = "http://ns.adobe.com/xap/1.0/";
    struct text exif = {0};
    struct block xmp = {0};
    for (size_t at = 2; at + 4 <= file->size_bytes;) {
        const uint8_t *segment = file->bytes + at;
        int marker = segment[1];
        if (segment[0] != 0xFF || marker == 0xFF || marker < FIRST_SEGMENT ||
            (marker >= JPEG_RST0 && marker < JPEG_EOI)) {
            at++; /* filler, or a marker that has no length */
            continue;
        }
        struct block data = {segment + 4, max_i64((segment[2] << 8 | segment[3]) - 2, 0)};
        at += 4 + data.size_bytes;
        if (marker == START_OF_SCAN || at > file->size_bytes)
            break;
        if (marker == METADATA && block_skip(&data, xmp_prefix, sizeof xmp_prefix))
            xmp = data;
        else if (marker == METADATA && block_skip(&data, EXIF_PREFIX, sizeof EXIF_PREFIX) &&
                 exif.length < MAX_EXIF_BYTES)
            text_append(&exif, data.bytes, data.size_bytes);
    }
    *orientation = orientation_read(block_of_text(&exif), xmp);
    bool failed = exif.failed;
    text_free(&exif);
    return !failed || error_no_memory(error);
}

/* With several scans, libjpeg keeps every coefficient until the last. */
static size_t coefficient_bytes(struct jpeg_decompress_struct *jpeg)
{
    size_t blocks = 0;
    for (int c = 0; c < jpeg->num_components; c++)
        blocks += (size_t)jpeg->comp_info[c].width_in_blocks * jpeg->comp_info[c].height_in_blocks;
    return jpeg_has_multiple_scans(jpeg) ? blocks * sizeof(JBLOCK) : 0;
}

static bool read_header(struct reader *reader, struct image_file *file)
{
    if (setjmp(reader->on_error))
        return false;
    reader_open(reader, file);
    jpeg_read_header(&reader->jpeg, TRUE);
    file->size = (struct image_size){reader->jpeg.image_height, reader->jpeg.image_width};
    file->channels = reader->jpeg.num_components == 1 ? 1 : 3;
    file->scratch_bytes = coefficient_bytes(&reader->jpeg);
    return true;
}

static bool probe(struct image_file *file, struct error *error)
{
    struct reader reader = {.error = error};
    bool ok = read_header(&reader, file);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

/* The inks are usually stored inverted, as Photoshop writes them. */
static void cmyk_to_rgb(uint32_t *pixels, size_t count, bool is_inverted, uint32_t rounding)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t pixel = is_inverted ? pixels[i] : ~pixels[i];
        uint32_t rgb[3], white = pixel_channel(pixel, 3);
        for (int c = 0; c < 3; c++)
            rgb[c] = (pixel_channel(pixel, c) * white + rounding) / 255;
        pixels[i] = pixel_make(rgb[RED], rgb[GREEN], rgb[BLUE]);
    }
}

/* The row starts with a byte for each pixel. */
static void grey_to_rgb(uint32_t *pixels, size_t count)
{
    while (count-- > 0) {
        uint32_t level = ((const uint8_t *)pixels)[count];
        pixels[count] = pixel_make(level, level, level);
    }
}

static bool read_rows(struct jpeg_decompress_struct *jpeg, bool as_tf, struct row_sink *sink)
{
    int margin = as_tf ? 0 : CROP_MARGIN; /* TensorFlow does use that edge */
    JDIMENSION left = max_i64(sink->needed.left - margin, 0);
    JDIMENSION width = min_i64(sink->needed.right + margin, jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);

    /* Skipping to the end would hide a cut-off file. */
    for (int y = 0; y < (int)jpeg->output_height; y++) {
        uint32_t *row = (uint32_t *)sink->row + left;
        jpeg_read_scanlines(jpeg, &(JSAMPROW){(JSAMPROW)row}, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            cmyk_to_rgb(row, width, !as_tf || jpeg->saw_Adobe_marker, as_tf ? 0 : 127);
        else if (jpeg->out_color_space == JCS_GRAYSCALE)
            grey_to_rgb(row, width);
        if (!sink->take(sink, y))
            return false;
    }
    return true;
}

/* A file that is cut between two scans gives no warning, but lacks a colour or some detail. */
static bool has_all_scans(const struct reader *reader)
{
    const struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    for (int c = 0; c < jpeg->num_components; c++) {
        if (!jpeg->comp_info[c].quant_table)
            return false;
        /* One that has its end marker may have been written with less detail on purpose. */
        for (int k = 0; jpeg->progressive_mode && reader->has_ended && k < DCTSIZE2; k++)
            if (jpeg->coef_bits[c][k] != 0)
                return false;
    }
    return true;
}

static bool read_image(struct reader *reader, const struct image_file *file, struct row_sink *sink)
{
    if (setjmp(reader->on_error))
        return false;
    reader_open(reader, file);
    reader->progress.progress_monitor = on_progress;
    reader->jpeg.progress = &reader->progress;
    jpeg_read_header(&reader->jpeg, TRUE);
    if (reader->jpeg.out_color_space != JCS_CMYK)
        reader->jpeg.out_color_space = file->decoding.is_grey ? JCS_GRAYSCALE : JCS_EXT_RGBA;
    reader->jpeg.dct_method = file->decoding.uses_fast_dct ? JDCT_IFAST : JDCT_ISLOW;
    reader->jpeg.do_fancy_upsampling = !file->decoding.repeats_chroma;
    reader->jpeg.scale_denom = file->shrink;
    reader->may_end = !reader->jpeg.arith_code; /* whose decoder makes up zeros in silence */
    jpeg_start_decompress(&reader->jpeg);
    if (!has_all_scans(reader))
        return error_fail(reader->error, ERROR_INVALID, "the JPEG is cut off");
    return read_rows(&reader->jpeg, file->decoding.takes_inks_as_tf, sink);
}

static bool decode(const struct image_file *file, struct row_sink *sink)
{
    struct reader reader = {.error = sink->error, .team = sink->team};
    bool ok = read_image(&reader, file, sink);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

const struct image_codec jpeg_codec = {probe, find_orientation, decode, MAX_SHRINK};
