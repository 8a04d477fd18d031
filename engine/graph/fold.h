/* Works out at load the results that do not depend on any input's data. */
#ifndef INFERD_GRAPH_FOLD_H
#define INFERD_GRAPH_FOLD_H

#include "engine/graph/op.h"

/*
 * If an inferred node's outputs can be known now, and have at most `max_elements` in all, puts a
 * constant in `results` for each. A node that fails is left to fail when it runs, if it ever does.
 */
bool fold_node(struct graph *graph, const struct node *node, int64_t max_elements,
               struct value **results);

#endif
