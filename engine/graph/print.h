#ifndef INFERD_GRAPH_PRINT_H
#define INFERD_GRAPH_PRINT_H

#include "engine/base/text.h"
#include "engine/graph/graph.h"

/* "%7: FP32[s1,10] = MatMul+Relu(%5, FP32[64,10]) 'fc'", with no line end. */
void node_print(const struct node *node, struct text *text);

/* "%0: FP32[s1,64], %1: INT64[s2]". Accepts NULL for one that is left out. */
void values_print(struct value *const *values, int count, struct text *text);

#endif
