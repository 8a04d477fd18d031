/* Rules so plain that operators of several families have the same one. */
#ifndef INFERD_OPS_COMMON_RULES_H
#define INFERD_OPS_COMMON_RULES_H

#include "engine/graph/op.h"

/* The result is input 0 itself, and no node is left. */
bool import_identity(struct builder *builder, struct node *node, struct value **results);

/* Output 0 is a scalar; has the shape of input 0; has that, and the node's "axis" is in range. */
bool infer_scalar(const struct call *call);
bool infer_same_shape(const struct call *call);
bool infer_along_axis(const struct call *call);

/* Rows stay on whichever axis of input 0 has them, and no other input may have any. */
int batch_with_first_input(const struct node *node, int input, int axis, int output);

/* Batch-axis rules that keep rows apart along axis 0: of the first input alone, and of them all. */
int batch_in_first_input(const struct node *node, int input, int axis, int output);
int batch_in_every_input(const struct node *node, int input, int axis, int output);

#endif
