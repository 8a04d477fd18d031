/*
 * The matrix product in fewer multiplications, by Winograd's inner product:
 *
 *     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two terms are summed once for a row and once for a column. With two thirds of the depth
 * in such pairs, a CPU whose adders stand apart from its multipliers keeps both busy.
 *
 * The sums only keep their digits if a and b are of a size. So each row and column of B, and each
 * row of A, is scaled by a power of two. Whatever that leaves uneven is multiplied plainly.
 */
#ifndef INFERD_CPU_PRODUCTS_PAIRED_H
#define INFERD_CPU_PRODUCTS_PAIRED_H

#include "engine/cpu/cpu.h"
#include "engine/cpu/products/gemm.h"

/* Whether a node is marked for it, and the instruction set has it. */
static inline bool paired_applies(const struct preparation *preparation)
{
    return attr_int(preparation->node, "paired") && cpu_has_wide_vectors(preparation->backend);
}

struct panels paired_panels_of(const struct routines *routines, int64_t depth, int64_t columns);

/* Those of the panels, and of the tables that follow them. */
int64_t paired_floats(const struct panels *panels);

/* Scales a matrix that has been packed in such panels, and fills in its tables. */
bool paired_balance(const struct panels *panels, float *packed, struct error *error);

/* As gemm_run, of one group, for rows of A that are in one piece. */
bool paired_run(const struct gemm *gemm, const struct call *call);

#endif
