/* Which outputs a graph has ranked itself, so that the place of an element is not its class. */
#ifndef INFERD_GRAPH_RANKED_H
#define INFERD_GRAPH_RANKED_H

#include "engine/graph/graph.h"

/*
 * For each output of a simplified graph whose shapes are inferred, in its arena: whether it holds
 * sorted scores, the best ones, or their classes.
 */
bool *ranked_outputs(const struct graph *graph);

#endif
