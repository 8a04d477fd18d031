/* The class of each pixel of an image, as a mask for each class that has any. */
#ifndef INFERD_PROCESSING_SEGMENT_H
#define INFERD_PROCESSING_SEGMENT_H

#include "server/processing/findings/findings.h"

/* BYTES [findings]: grey PNG files of the upright original's size, with levels of 0 and 255. */
#define FACT_MASKS "masks"

/* A request may give this FP64 scalar: the probability that a model of one class must pass. */
#define FACT_MASK_THRESHOLD "mask_threshold"

#endif
