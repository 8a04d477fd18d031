/* The step that makes an input from its FACT_FILES, which are images. */
#ifndef INFERD_PROCESSING_IMAGE_STEP_H
#define INFERD_PROCESSING_IMAGE_STEP_H

#include "server/processing/image/image.h"
#include "server/processing/pipeline.h"

/* A fact of that input: FP64, with a row of these for each image. See struct image_plan. */
#define FACT_PLACEMENT "placement"

enum placement_column {
    PLACED_WIDTH,
    PLACED_HEIGHT,
    PLACED_SCALE_X,
    PLACED_SCALE_Y,
    PLACED_OFFSET_X,
    PLACED_OFFSET_Y,
    PLACED_COUNT
};

/* NULL if the input takes no images. */
const struct image_transform *image_transform_of(const struct pipeline *pipeline, int input);

/* The first input that takes images, or NO_VALUE. */
int pipeline_image_input(const struct pipeline *pipeline);

#endif
