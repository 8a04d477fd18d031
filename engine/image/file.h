/* Image files, for the server's processor and for operators alike. */
#ifndef INFERD_IMAGE_FILE_H
#define INFERD_IMAGE_FILE_H

#include "engine/base/arena.h"
#include "engine/base/numbers.h"
#include "engine/base/pool.h"
#include "engine/base/text.h"

/* In pixels. Where a size is asked for, 0 leaves it open. */
struct image_size {
    int height, width;
};

/* "PNG", "JPEG" or "WebP"; "HEIC", "GIF" and others that are refused; NULL if it is no image. */
const char *image_format_name(const void *bytes, size_t size_bytes);

struct image_file {
    const uint8_t *bytes; /* borrowed */
    size_t size_bytes;
    const struct image_codec *codec;
    struct image_size size; /* as stored */
    size_t scratch_bytes;   /* what the decoder allocates for itself, beyond a few rows */
    int kept_rows;          /* that must be decoded before the first can be resampled */
    int shrink, max_shrink; /* powers of two; the caller may have each side divided by the first */
    int orientation;        /* EXIF's, from 1 to 8; it is 1 until image_orient() */
    bool is_deep;           /* of 16 bits a sample; the caller may clear it, to have 8 */
    int channels;           /* as stored: grey, grey and alpha, RGB or RGBA */

    /* For the caller to set. Zeroed, the pixels are Pillow's. */
    struct decoder_options {
        bool is_grey;          /* by the format's own library; WebP and CMYK stay in colour */
        bool uses_fast_dct;    /* libjpeg's less exact one */
        bool repeats_chroma;   /* rather than interpolate it */
        bool takes_inks_as_tf; /* CMYK is rounded down, and inverted only in Adobe's files */
    } decoding;
};

/*
 * Reads the header alone. A format other than PNG, JPEG and WebP is an ERROR_UNSUPPORTED that
 * names it, more than `max_pixels` is an ERROR_LIMIT, and a broken header is an ERROR_INVALID.
 */
bool image_probe(struct image_file *file, const void *bytes, size_t size_bytes, int64_t max_pixels,
                 struct error *error);

/* Reads which way is up, if the file says. */
bool image_orient(struct image_file *file, struct error *error);

/* The process's limit, for images that a graph decodes. Until it is set there is none. */
void image_set_max_pixels(int64_t max_pixels);
int64_t image_max_pixels(void);

#endif
