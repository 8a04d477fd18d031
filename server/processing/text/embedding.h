/* The one vector that stands for a text or a picture. */
#ifndef INFERD_PROCESSING_TEXT_EMBEDDING_H
#define INFERD_PROCESSING_TEXT_EMBEDDING_H

#include "server/processing/pipeline.h"

/*
 * Of the whole pipeline, if the model extracts features: FP32 [rows, width], pooled and finished as
 * the model's files say. Its port has the full width.
 */
#define FACT_EMBEDDING "embedding"

/*
 * Scalars that a request may give. The first, an INT64, keeps so many of each vector's numbers, and
 * is an ERROR_INVALID unless it is from 1 to the width. The second, a BOOL, says whether what is
 * kept is scaled to length 1, which is otherwise up to the model.
 */
#define FACT_DIMENSIONS "dimensions"
#define FACT_NORMALIZE "normalize"

/* As in "mean" or "cls+max". NULL if there is no FACT_EMBEDDING, and "model" if the graph pools. */
const char *embedding_pooling_name(const struct pipeline *pipeline);

#endif
