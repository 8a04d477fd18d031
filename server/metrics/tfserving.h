/* TensorFlow Serving's metrics, which are by model and method, and in buckets of its own. */
#ifndef INFERD_METRICS_TFSERVING_H
#define INFERD_METRICS_TFSERVING_H

#include "server/metrics/metrics.h"

/* Those of all the versions of one model. Any thread may record. */
struct tfserving_model;

/* These three need a lock around them. `tree` starts as NULL. The first is NULL without memory. */
struct tfserving_model *tfserving_find_model(void **tree, const char *name);
void tfserving_write(const void *tree, struct text *text);
void tfserving_free(void *tree);

void tfserving_record(struct tfserving_model *model, const struct request_record *record);

#endif
