/* From a sheet to the boxes of one image. */
#ifndef INFERD_PROCESSING_DETECT_BOXES_H
#define INFERD_PROCESSING_DETECT_BOXES_H

#include "server/processing/detect/detector.h"

struct box {
    float corners[4]; /* left, top, right and bottom */
    float score;
    int64_t class;
    int64_t place; /* among the model's boxes */
};

struct boxes {
    struct box *items; /* in the request's arena */
    int64_t count;
};

/* Those that pass the threshold and are not suppressed, in the pixels of the upright original. */
bool boxes_find(struct boxes *boxes, const struct detector *detector, const struct sheet *sheet,
                int64_t image, const struct frame *frame, const struct work *work);

#endif
