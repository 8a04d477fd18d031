/*
 * Resizes as Pillow does, to the bit: across and then down, with weights in 22-bit fixed point and
 * a rounding to 8 bits after each pass. Most models were trained on its output.
 */
#ifndef INFERD_IMAGE_RESAMPLE_H
#define INFERD_IMAGE_RESAMPLE_H

#include "server/image/codec.h"

/* The source positions that one output position is a weighted sum of. */
struct taps {
    int first, count;
    const int32_t *weights;
};

/* One axis of a resize, or the part of it that is kept. */
struct resample_axis {
    int count;
    struct taps *taps;            /* for each of `count` output positions */
    int source_first, source_end; /* all that they read */
};

/* Positions `first` on of an axis that goes from `from` pixels to `to`. False if memory is short.
 */
bool resample_axis_init(struct resample_axis *axis, const struct image_config *config, int from,
                        int to, int first, int count, struct arena *arena);

/* An image in any orientation: the pixel at (x, y) is origin[x * step_x + y * step_y]. */
struct pixel_view {
    const uint32_t *origin;
    ptrdiff_t step_x, step_y;
};

/* Writes `y->count` rows of `x->count` pixels, without alpha. False if memory is short. */
bool resample(struct pixel_view source, const struct resample_axis *x,
              const struct resample_axis *y, uint32_t *result, ptrdiff_t result_stride,
              struct arena *arena);

#endif
