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

/* A request may give these INT64 scalars in place of the block's keys: see FACT_TOP_K too. */
#define FACT_ACTIVATION "activation"
enum score_activation { SCORES_SOFTMAX, SCORES_SIGMOID, SCORES_AS_THEY_ARE, SCORES_AUTO };
extern const char *const ACTIVATION_NAMES[]; /* of the first three; it ends with NULL */

/*
 * Of each output of numbers, as it is, with no softmax. A request gives the first, an INT64 scalar.
 * The others are [rows, k], or [k] if the output has no rows: INT64, BYTES whose `data` is NULL
 * where a class has no label, and the output's own type.
 */
#define FACT_TOP_K "top_k"
#define FACT_TOP_CLASSES "top_classes"
#define FACT_TOP_LABELS "top_labels"
#define FACT_TOP_SCORES "top_scores"

/*
 * Of a model that gives a text, or a pair, one score: INT64 and FP32 [best rows], their places from
 * the best down, and the sigmoids of their scores. FACT_TOP_K and FACT_ACTIVATION apply.
 */
#define FACT_RANKING "ranking"
#define FACT_RELEVANCE "relevance"

/* FP32 [rows - 1]: the cosine of the first row's FACT_EMBEDDING with that of each other row. */
#define FACT_SIMILARITIES "similarities"

struct string_list results_labels(const struct pipeline *pipeline);

/* Those that FACT_TOP_LABELS of an output has, if the first of them is that of class 0. */
struct string_list results_top_labels(const struct pipeline *pipeline, int value);

/* Whether the model has scores that FACT_LABELS can be made of; and that, and labels. */
bool results_have_classes(const struct pipeline *pipeline);
bool results_have_named_classes(const struct pipeline *pipeline);

/* What a pipeline's facts show it to be for. That becomes its `task`, once all are bound. */
enum task_kind results_find_task(const struct pipeline *pipeline);

#endif
