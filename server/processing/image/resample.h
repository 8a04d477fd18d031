/*
 * Resizes as Pillow does, to the bit: one axis and then the other, with weights in 22-bit fixed
 * point and a rounding to 8 bits after each pass. Most models were trained on its output.
 */
#ifndef INFERD_PROCESSING_IMAGE_RESAMPLE_H
#define INFERD_PROCESSING_IMAGE_RESAMPLE_H

#include "server/processing/image/codec.h"

/* The source positions that one output position is a weighted sum of. */
struct taps {
    int first, count;
    const int32_t *weights;
};

/* One axis of a resize. */
struct resample_axis {
    int from, to;     /* its length before and after */
    int first, count; /* the positions that are wanted of `to` */

    struct taps *taps;            /* for each of those */
    int source_first, source_end; /* all that they read */
};

/* Fills in the rest of an axis from its first four members. False if memory is short. */
bool resample_axis_prepare(struct resample_axis *axis, const struct image_config *config,
                           struct arena *arena);

/* As Pillow 13 chooses. The order shows in the result, as each pass clamps. */
static inline bool resample_goes_down_first(const struct resample_axis *x,
                                            const struct resample_axis *y)
{
    return y->from - y->to > 2 * max_i64(x->from - x->to, 0);
}

/* An image in any orientation: the pixel at (x, y) is origin[x * step_x + y * step_y]. */
struct pixel_view {
    uint32_t *origin;
    ptrdiff_t step_x, step_y;
};

/* Writes `y->count` rows of `x->count` pixels, without alpha. False if memory is short. */
bool resample(struct pixel_view source, const struct resample_axis *x,
              const struct resample_axis *y, struct pixel_view result, struct arena *arena);

struct deep_view {
    const struct deep_pixel *origin;
    ptrdiff_t step_x, step_y;
};

/* Flattens, resamples, pads and normalizes into a plan's `row`. False if memory is short. */
bool deep_convert(const struct image_plan *plan, const struct image_transform *transform,
                  struct deep_view source, const struct resample_axis *x,
                  const struct resample_axis *y, void *row, struct arena *arena);

#endif
