/* The steps that compare a request's rows with each other. */
#ifndef INFERD_PROCESSING_COMPARISONS_H
#define INFERD_PROCESSING_COMPARISONS_H

#include "server/processing/processor.h"

/* `scores` is a value with one number for each row. The pipeline has FACT_TOP_K and the like. */
void bind_relevance(const struct binding *binding, int scores);

/* It does nothing to a pipeline that has no FACT_EMBEDDING. */
void bind_similarities(const struct binding *binding);

#endif
