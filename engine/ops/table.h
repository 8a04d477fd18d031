/* The table of operators. Each family keeps its rows beside its code, and table.c lists those. */
#ifndef INFERD_OPS_TABLE_H
#define INFERD_OPS_TABLE_H

#include "engine/graph/op.h"

/* NULL if there is none. */
const struct op *op_find(const char *name);

/* Every operator in turn, then NULL. */
const struct op *op_at(int index);

#endif
