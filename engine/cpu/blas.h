/* OpenBLAS: the matrix product for FP64, and for CPUs that have no microkernel of ours. */
#ifndef INFERD_CPU_BLAS_H
#define INFERD_CPU_BLAS_H

#include "engine/cpu/routines.h"

/* Loads the library on first use. The other functions need this to have succeeded. */
bool blas_load(struct error *error);

/* All of a block but its activation. Any number of threads may call these at once. */
void blas_gemm_block(const struct gemm_block *block, int64_t b_stride);

/* c += a * b, for dense matrices. It goes a block at a time, and stops if its loop is cancelled. */
void blas_add_product_f64(int rows, int columns, int depth, const double *a, const double *b,
                          double *c);

#endif
