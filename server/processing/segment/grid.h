/* From a model's grid of scores to the class of each pixel of the upright original. */
#ifndef INFERD_PROCESSING_SEGMENT_GRID_H
#define INFERD_PROCESSING_SEGMENT_GRID_H

#include "server/processing/findings/frame.h"

enum grid_kind {
    GRID_SCORES,     /* one for each class */
    GRID_FOREGROUND, /* one score: class 1 where it passes `level`, and else class 0 */
    GRID_CLASSES,    /* the model has chosen them; a negative one is none */
};

enum { NO_CLASS = -1, MAX_CHOSEN_CLASSES = 1 << 16 };

/* One image's part of an output, which covers the model's whole input. Strides count elements. */
struct grid {
    enum grid_kind kind;
    const struct port *port;
    const struct tensor *tensor;
    int64_t first;
    int64_t lengths[2], strides[2]; /* by AXIS_X and AXIS_Y */
    int64_t class_count, class_stride;
    float level;
};

/* Takes the classes of one row of the original. False, with the error set, stops the work. */
typedef bool row_function(void *context, int y, const int32_t *classes);

/*
 * Scores are interpolated as by PyTorch's bilinear mode without align_corners, and chosen classes
 * are taken from the nearest point. What a crop has kept from the model is NO_CLASS.
 */
bool grid_classify(const struct grid *grid, const struct frame *frame, row_function *take,
                   void *context, const struct work *work);

#endif
