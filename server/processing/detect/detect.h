/* The objects in images, which the `detect` block governs. */
#ifndef INFERD_PROCESSING_DETECT_H
#define INFERD_PROCESSING_DETECT_H

#include "server/processing/findings/findings.h"

/* FP32 [findings, 4]: left, top, right and bottom, in the pixels of the upright original. */
#define FACT_BOXES "boxes"

/* A request may give these scalars, in place of the block's keys. */
#define FACT_THRESHOLD "threshold" /* FP64 */
#define FACT_IOU "iou"             /* FP64 */
#define FACT_MAX_BOXES "max_boxes" /* INT64 */

#endif
