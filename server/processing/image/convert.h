/* What comes before and after the resampler, for each depth of pixel. */
#ifndef INFERD_PROCESSING_IMAGE_CONVERT_H
#define INFERD_PROCESSING_IMAGE_CONVERT_H

#include "server/processing/image/image.h"
#include "server/processing/image/layout.h"
#include "server/processing/image/resample.h"

/* A resized image, seen upright: the pixel at (x, y) is at origin + x * step_x + y * step_y. */
struct view {
    const char *origin;
    ptrdiff_t step_x, step_y; /* in bytes */
    struct image_size size;
};

/* Where that goes in its tensor, counted in values. The rest is padding. */
struct target {
    void *values;
    int64_t corner, step_x, step_y, step_channel;
    int64_t pixel_count; /* with the padding */
    bool is_padded;
};

/* Blends alpha and takes the luma, as far as the transform asks. 8-bit pixels stay in place. */
void levels_flatten(const struct image_transform *transform, uint32_t *pixels, int count);
void deep_flatten(const struct image_transform *transform, const struct deep_pixel *pixels,
                  int count, void *result);

/* Pads and normalizes. */
void levels_write(const struct image_transform *transform, struct view view, struct target target);
void deep_write(const struct image_transform *transform, struct view view, struct target target);

/* About the most that image_convert takes from the budget. */
size_t convert_bytes(const struct image_plan *plan);

#endif
