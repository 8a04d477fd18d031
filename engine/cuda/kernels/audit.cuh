/* What the audits of the libraries share. launch.h says what an audit does. */
#ifndef INFERD_CUDA_KERNELS_AUDIT_CUH
#define INFERD_CUDA_KERNELS_AUDIT_CUH

#include "engine/cuda/kernels/device.cuh"

/*
 * The distance between the results that are checked, so that they take about 2^31 products in all.
 * It shares no factor with their count, and so meets every place along every axis.
 */
static inline int64_t audit_step(int64_t count, int64_t products_of_each)
{
    auto is_coprime = [](int64_t a, int64_t b) {
        for (int64_t rest; b != 0; a = b, b = rest)
            rest = a % b;
        return a == 1;
    };
    int64_t step = 1 + (int64_t)((double)count * (double)products_of_each / 0x1p31);
    while (!is_coprime(count, step))
        step++;
    return step;
}

/* The relative error of being stored a few times in this type. */
DEVICE float rounding_of(enum dtype dtype)
{
    return dtype == DTYPE_F16 ? 0x1p-9f : dtype == DTYPE_BF16 ? 0x1p-6f : 0x1p-20f;
}

/* An absolute error that means nothing, as where small numbers are flushed to 0. */
DEVICE float noise_of(enum dtype dtype)
{
    return dtype == DTYPE_F16 ? 1e-4f : 1e-6f;
}

#endif
