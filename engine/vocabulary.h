/* What a load finds out about a model's strings, for those who must tidy them first. */
#ifndef INFERD_VOCABULARY_H
#define INFERD_VOCABULARY_H

#include "engine/engine.h"
#include "engine/graph/graph.h"

/* Sets `padded_strings`, and each input's `is_free_text`. It needs the graph simplified. */
void vocabulary_describe(const struct graph *graph, struct model_info *info);

#endif
