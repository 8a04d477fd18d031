/* Which axis of a tensor is which. */
#ifndef INFERD_PROCESSING_IMAGE_LAYOUT_H
#define INFERD_PROCESSING_IMAGE_LAYOUT_H

#include "server/processing/image/image.h"

struct layout_axes {
    int rank;
    int batch, channels, height, width; /* -1 if there is no such axis */
};

static inline struct layout_axes layout_axes(enum image_layout layout)
{
    static const struct layout_axes axes[] = {
        [IMAGE_NCHW] = {4, 0, 1, 2, 3}, [IMAGE_NHWC] = {4, 0, 3, 1, 2},
        [IMAGE_NHW] = {3, 0, -1, 1, 2}, [IMAGE_CHW] = {3, -1, 0, 1, 2},
        [IMAGE_HWC] = {3, -1, 2, 0, 1},
    };
    return axes[layout];
}

#endif
