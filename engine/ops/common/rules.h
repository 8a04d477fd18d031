/* Rules so plain that operators of several families have the same one. */
#ifndef INFERD_OPS_COMMON_RULES_H
#define INFERD_OPS_COMMON_RULES_H

#include "engine/graph/op.h"

/* The result is input 0 itself, and no node is left. */
bool import_identity(struct builder *builder, struct node *node, struct value **results);

bool infer_scalar(const struct call *call);

/* Rows stay on whichever axis of input 0 has them, and no other input may have any. */
int batch_with_first_input(const struct node *node, int input, int axis, int output);

#endif
