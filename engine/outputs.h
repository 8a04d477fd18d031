/* What a load finds out about a model's outputs, for those who must read them. */
#ifndef INFERD_OUTPUTS_H
#define INFERD_OUTPUTS_H

#include "engine/engine.h"
#include "engine/graph/graph.h"

/* Which are probabilities, and which are quantized. It needs the graph as it was imported. */
void outputs_find_meanings(const struct graph *graph, struct port *ports);

/* What a file declares of an output is never checked, so it stays only where nothing is known. */
void outputs_take_shapes(const struct graph *graph, struct port *ports);

/* It needs the graph simplified, with its shapes inferred. */
void outputs_find_ranked(const struct graph *graph, struct port *ports);

/* Whether each row of a trial's result is shares of 1, however the graph came by them. */
bool output_has_shares(const struct tensor *result, enum precision precision, bool has_classes);

#endif
