/* The facts that finish a model's scores, which the `classify` block governs. */
#ifndef INFERD_PROCESSING_RESULTS_H
#define INFERD_PROCESSING_RESULTS_H

#include "server/processing/pipeline.h"

/*
 * Of the whole pipeline. The first two are [rows, best classes]: BYTES, with its index for a class
 * that has no label, and FP32 probabilities. The third is [rows], of the model's own type.
 */
#define FACT_LABELS "labels"
#define FACT_SCORES "scores"
#define FACT_REGRESSION "regression"

/*
 * Of each output of numbers, as it is, with no softmax. A request gives the first, an INT64 scalar.
 * The others are [rows, k], or [k] if the output has no rows: INT64, BYTES whose `data` is NULL
 * where a class has no label, and the output's own type.
 */
#define FACT_TOP_K "top_k"
#define FACT_TOP_CLASSES "top_classes"
#define FACT_TOP_LABELS "top_labels"
#define FACT_TOP_SCORES "top_scores"

/* Whether the model has labels, and scores that FACT_LABELS can be made of. */
bool results_have_named_classes(const struct pipeline *pipeline);

#endif
