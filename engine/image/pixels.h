/* The pixels of an image file, which are decoded a row at a time. */
#ifndef INFERD_IMAGE_PIXELS_H
#define INFERD_IMAGE_PIXELS_H

#include "engine/image/file.h"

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

/* The luma of ITU-R BT.601, with weights of 16 bits. */
enum { LUMA_RED = 19595, LUMA_GREEN = 38470, LUMA_BLUE = 7471 };

static inline uint32_t luma_of(uint32_t red, uint32_t green, uint32_t blue)
{
    return (LUMA_RED * red + LUMA_GREEN * green + LUMA_BLUE * blue + 0x8000) >> 16;
}

/* A pixel of a file that `is_deep`. */
struct deep_pixel {
    uint16_t channels[4];
};

static inline size_t pixel_bytes(const struct image_file *file)
{
    return file->is_deep ? sizeof(struct deep_pixel) : sizeof(uint32_t);
}

/* The columns from `left` up to `right`, in the rows from `top` up to `bottom`. */
struct image_region {
    int left, top, right, bottom;
};

static inline int decoded_length(const struct image_file *file, int stored_length)
{
    return (stored_length + file->shrink - 1) / file->shrink;
}

static inline struct image_size decoded_size(const struct image_file *file)
{
    return (struct image_size){decoded_length(file, file->size.height),
                               decoded_length(file, file->size.width)};
}

/* Takes a file's rows, as they are stored, from the top down. */
struct row_sink {
    struct image_region needed; /* no other pixel is read */
    void *row;                  /* room for the whole of the next one */

    /* Says that `row` holds row `y`, and changes it. False if the work is cancelled. */
    bool (*take)(struct row_sink *sink, int y);

    struct arena *arena; /* for a file's `kept_rows` */
    const struct team *team;
    struct error *error;
};

/* Gives at least the needed rows. Damage anywhere in the file is an error. */
bool image_decode(const struct image_file *file, struct row_sink *sink);

#endif
