/* The decoders, one to a file format. */
#ifndef INFERD_IMAGE_CODEC_H
#define INFERD_IMAGE_CODEC_H

#include "server/image/image.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* A pixel is a uint32_t with a byte for each of these, from the lowest up. */
enum { RED, GREEN, BLUE, ALPHA };
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "decoders write pixels as bytes");

static inline uint32_t pixel_channel(uint32_t pixel, int channel)
{
    return pixel >> 8 * channel & 0xFF;
}

static inline uint32_t pixel_make(uint32_t red, uint32_t green, uint32_t blue)
{
    return red | green << 8 | blue << 16 | UINT32_C(0xFF) << 24;
}

/* The columns from `left` up to `right`, in the rows from `top` up to `bottom`. */
struct region {
    int left, top, right, bottom;
};

struct image_codec {
    /* Fills in the file's size and orientation. */
    bool (*probe)(struct image_file *file, struct error *error);

    /*
     * `pixels` has room for the whole image, as stored. Only those in `needed` must be written, but
     * damage anywhere in the file is an error.
     */
    bool (*decode)(const struct image_file *file, struct region needed, uint32_t *pixels,
                   struct error *error);
};

extern const struct image_codec jpeg_codec, png_codec, webp_codec;

/* Takes the file's orientation from an EXIF block, if that has a valid one. */
bool exif_read_orientation(struct image_file *file, const uint8_t *exif, size_t size_bytes,
                           struct error *error);

#endif
