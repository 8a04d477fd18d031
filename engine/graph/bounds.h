/* The least and the most that a value's elements can be, whatever the inputs. */
#ifndef INFERD_GRAPH_BOUNDS_H
#define INFERD_GRAPH_BOUNDS_H

#include "engine/graph/graph.h"

/* The weights of a mean, rounded to floats, may add up to a little more than 1. */
#define BOUNDS_ROUNDING 1e-3

/* Either may be infinite. Those of a quantized value are in the numbers that it stands for. */
struct bounds {
    double low, high;
};

/* Those of each output of a graph as it was imported, in its arena. */
struct bounds *bounds_of_outputs(const struct graph *graph);

#endif
