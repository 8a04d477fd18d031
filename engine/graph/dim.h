/*
 * Dimensions as far as they are known at load: a constant, a positive constant times up to three
 * symbols, or unknown. A symbol stands for a size, so it is never negative. There is no solver.
 *
 * All three forms fit in an int64_t, where a constant is itself. So one `struct shape` and one
 * shape rule serve both the load and the planner, which sees constants only.
 */
#ifndef INFERD_GRAPH_DIM_H
#define INFERD_GRAPH_DIM_H

#include "engine/base/tensor.h"

#define DIM_UNKNOWN INT64_MIN
#define DIM_LEAST_CONSTANT (INT64_MIN / 2)
enum { DIM_MAX_SYMBOL = 1023 };

static inline bool dim_is_constant(int64_t dim)
{
    return dim >= DIM_LEAST_CONSTANT;
}

/* Certainly equal, and certainly unequal. Both may be false. */
static inline bool dim_same(int64_t a, int64_t b)
{
    return a == b && a != DIM_UNKNOWN;
}

static inline bool dim_differ(int64_t a, int64_t b)
{
    return a != b && dim_is_constant(a) && dim_is_constant(b);
}

/* Symbols count from 1. Past DIM_MAX_SYMBOL the result is DIM_UNKNOWN. */
int64_t dim_symbol(int symbol);
bool dim_has_symbol(int64_t dim, int symbol);

/* DIM_UNKNOWN where the result has no form or overflows, and where a division is not exact. */
int64_t dim_add(int64_t a, int64_t b);
int64_t dim_sub(int64_t a, int64_t b);
int64_t dim_mul(int64_t a, int64_t b);
int64_t dim_div(int64_t a, int64_t b);

/* The product of dims[from] to dims[to - 1]. */
int64_t dim_product(const struct shape *shape, int from, int to);

/* The product of `a` over that of `b`. Factors cancel first, so each product may have no form. */
int64_t dim_quotient(const int64_t *a, int a_count, const int64_t *b, int b_count);

/* Of two dimensions that must be equal, the one that says more. False if they cannot be equal. */
bool dim_merge(int64_t a, int64_t b, int64_t *merged);

/* NumPy's broadcasting. `result` may be an operand. False if the shapes cannot broadcast. */
bool shape_broadcast(const struct shape *a, const struct shape *b, struct shape *result);

bool shape_is_constant(const struct shape *shape);
bool shape_same(const struct shape *a, const struct shape *b); /* certainly equal */

/* Whether what is known of the type and shape of one tensor may also be true of the other. */
bool tensor_fits(const struct tensor *a, const struct tensor *b);

/* "12*s1*s2". The string has room for DIM_STRING_BYTES. */
enum { DIM_STRING_BYTES = 48 };
char *dim_format(int64_t dim, char *string);

#endif
