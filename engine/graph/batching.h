/*
 * Whether different clients' rows may share a run. A free first axis proves nothing: a Softmax over
 * it, or a reduction over everything, mixes one client's data into another's answer. So the axis is
 * followed from the inputs to the outputs, by each operator's rule.
 */
#ifndef INFERD_GRAPH_BATCHING_H
#define INFERD_GRAPH_BATCHING_H

#include "engine/graph/graph.h"

/*
 * NULL if the graph keeps rows apart; else the reason, in the graph's arena. It leaves the graph
 * inferred for inputs that all have the same number of rows, so infer it again afterwards.
 */
const char *batching_obstacle(struct graph *graph);

#endif
