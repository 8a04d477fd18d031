#ifndef INFERD_GRAPH_VERIFY_H
#define INFERD_GRAPH_VERIFY_H

#include "engine/graph/graph.h"

/*
 * Checks what every pass must preserve: each value is made before it is used, lists of users match
 * the nodes, and types agree with the operators. A failure is a bug in inferd, not in the model.
 */
bool graph_verify(const struct graph *graph, struct error *error);

#endif
