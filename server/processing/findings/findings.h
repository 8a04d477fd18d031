/*
 * What a detector, a segmenter and a tagger have in common: each finds any number of things in an
 * item, which is an image or a text. Their facts are of the whole pipeline, and list the findings
 * of all items end to end.
 */
#ifndef INFERD_PROCESSING_FINDINGS_H
#define INFERD_PROCESSING_FINDINGS_H

#include "server/processing/pipeline.h"

#define FACT_FOUND_COUNTS "found_counts" /* INT64 [items] */
#define FACT_FOUND_LABELS "found_labels" /* BYTES [findings]; its index for a class with no label */
#define FACT_FOUND_SCORES "found_scores" /* FP32 [findings]; a segmenter has none */

#endif
