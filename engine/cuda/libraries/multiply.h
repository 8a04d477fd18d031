/* Products of row-major or transposed matrices, through cuBLASLt. Strides count elements. */
#ifndef INFERD_CUDA_LIBRARIES_MULTIPLY_H
#define INFERD_CUDA_LIBRARIES_MULTIPLY_H

#include "engine/cuda/nodes/call.h"

#include <math.h>

/* Matrices at even distances. Either the rows or the columns are contiguous, and do not overlap. */
struct matrices {
    void *data;
    int64_t row_stride, column_stride, matrix_stride;
};

/*
 * y = activation(a b + bias + residual), `count` times. Sums are FP32. No size is past INT32_MAX.
 */
struct multiplication {
    enum dtype dtype, y_dtype; /* both of one type, or 16 bits into FP32 */
    bool allows_tf32;
    int64_t count, rows, depth, columns;
    struct matrices a, b, y; /* the rows of y are contiguous, and it is none of the others */

    /* With any of these, y is dense and has the type of the rest. */
    const void *bias, *residual;
    struct activation activation;
};

bool multiply(const struct call *call, const struct multiplication *multiplication);

static inline bool activation_is_relu(const struct activation *activation)
{
    return activation->kind == ACTIVATION_CLIP && activation->alpha == 0 &&
           activation->beta == INFINITY;
}

/* Launches an epilogue whose `x` is its `y`, unless it would change nothing. */
bool finish_in_place(const struct call *call, const struct epilogue *epilogue);

#endif
