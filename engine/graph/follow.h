/*
 * Follows the elements of small integer tensors through the graph as dims, which is how an
 * exporter's Shape-Gather-Concat chain tells a Reshape's shape at load.
 */
#ifndef INFERD_GRAPH_FOLLOW_H
#define INFERD_GRAPH_FOLLOW_H

#include "engine/graph/op.h"

/* Sets the `content` of the outputs of a node that has just been inferred, where it can. */
void follow_content(struct graph *graph, const struct call *call);

#endif
