/* The geometry of a matrix product, as NumPy's matmul defines it. */
#ifndef INFERD_OPS_NETWORK_MATMUL_H
#define INFERD_OPS_NETWORK_MATMUL_H

#include "engine/graph/call.h"

/* Each matrix of the output is [rows, depth] times [depth, columns]; a vector has one of either. */
struct product {
    int64_t rows, depth, columns;
    struct shape batch; /* the output's leading dimensions */
    struct shape output;
};

/* From inputs 0 and 1. It fails as `infer` does. */
bool product_of(const struct call *call, struct product *product);

/* Which of an operand's matrices goes into matrix `index` of the output. */
int64_t product_operand(const struct product *product, const struct shape *operand, int64_t index);

/* The rules of an operator whose inputs 0 and 1 are the operands. */
int product_batch_axis(const struct node *node, int input, int axis, int output);
double product_flops(const struct call *call);

#endif
