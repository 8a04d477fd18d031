/* Which pixels a resize reads, and their weights. They are Pillow's, in 22-bit fixed point. */
#ifndef INFERD_PROCESSING_IMAGE_TAPS_H
#define INFERD_PROCESSING_IMAGE_TAPS_H

#include "server/processing/image/image.h"

enum { WEIGHT_BITS = 22 };

/* The source positions that one output position is a weighted sum of. */
struct taps {
    int first, count;
    int32_t *weights;
};

/* One axis of a resize. */
struct resample_axis {
    int from, to;     /* its length before and after */
    int first, count; /* the positions that are wanted of `to` */

    /* The picture's length in `from`, whose last stored pixel it may fill only in part. */
    double extent;
    bool is_mirrored; /* the file holds it backwards */

    /* For each wanted position. Sources and results are both in the file's direction. */
    struct taps *taps;
    int source_first, source_end; /* all that they read */
};

/* Fills in the last three members from the others. False if memory is short. */
bool resample_axis_prepare(struct resample_axis *axis, const struct image_config *config,
                           struct arena *arena);

#endif
