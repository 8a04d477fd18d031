/*
 * What a detector, a segmenter and a tagger have in common: each finds any number of things in an
 * item, which is an image or a text. Their facts are of the whole pipeline, and list the findings
 * of all items end to end.
 */
#ifndef INFERD_PROCESSING_FINDINGS_H
#define INFERD_PROCESSING_FINDINGS_H

#include "server/processing/processor.h"

#define FACT_FOUND_COUNTS "found_counts" /* INT64 [items] */
#define FACT_FOUND_LABELS "found_labels" /* BYTES [findings]; with no label, the index */
#define FACT_FOUND_SCORES "found_scores" /* FP32 [findings]; a segmenter has none */

/* ---- Binding --------------------------------------------------------------------------------- */

/* The outputs of such a step begin with these. */
enum { FOUND_COUNTS, FOUND_LABELS, FOUND_OWN };

/* Adds a fact that a step makes, and one that a request may give. */
int findings_result(const struct binding *binding, const char *name, enum dtype dtype);
int findings_option(const struct binding *binding, const char *name, enum dtype dtype);

/*
 * Adds the step. With a `problem`, the model cannot do its task as it is set up, though its tensors
 * may still be of use: the load warns of it, and the step fails with it before the model runs.
 */
void findings_add_step(const struct binding *binding, struct pipeline_step step,
                       const struct error *problem);

/* Whether the pipeline has such a step, and with no problem. */
bool findings_are_made(const struct pipeline *pipeline);

/* ---- Running --------------------------------------------------------------------------------- */

/* Sets the first FOUND_OWN outputs to no findings. */
bool findings_start(struct tensor *out, int64_t item_count, const struct work *work);

/* Counts one more. A `label` with no data stands for a lack of memory. */
bool findings_add(struct tensor *out, int64_t item, struct span label, const struct work *work);

/* Adds a row to a tensor that began with no data, and 0 for its first dimension. */
bool findings_append(struct tensor *list, const void *row, const struct work *work);

/* The scalar that a request gave, or else `usual`. Accepts NULL. */
static inline double findings_option_or(const struct tensor *option, double usual)
{
    return !option || option->dtype == DTYPE_NONE ? usual : tensor_get(option, 0);
}

/* The number that an element of an output stands for. */
static inline float real_element(const struct port *port, const struct tensor *tensor, int64_t at)
{
    if (tensor->dtype == DTYPE_F32 && !port->scale)
        return ((const float *)tensor->data)[at];
    double element = tensor_get(tensor, at);
    return (float)(port->scale ? (element - port->zero_point) * port->scale : element);
}

#endif
