/* The decoders, one to a file format. They serve image_probe(), image_orient() and image_decode().
 */
#ifndef INFERD_IMAGE_CODEC_H
#define INFERD_IMAGE_CODEC_H

#include "engine/image/pixels.h"

struct image_codec {
    /* Fills in the file's size, `channels`, `is_deep`, `scratch_bytes` and `kept_rows`. */
    bool (*probe)(struct image_file *file, struct error *error);

    /* From 1 to 8, or 0 if the file does not say. */
    bool (*orientation)(const struct image_file *file, int *orientation, struct error *error);

    bool (*decode)(const struct image_file *file, struct row_sink *sink);
    int max_shrink;
};

extern const struct image_codec jpeg_codec, png_codec, webp_codec;

#endif
