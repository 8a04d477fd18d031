/* Stands in for NVIDIA's header of this name, as cuda_fp16.h does. */
#ifndef INFERD_TESTS_CUDA_BF16_H
#define INFERD_TESTS_CUDA_BF16_H

#include "tests/gpu/shim/cuda_fp16.h"

struct __nv_bfloat16 {
    uint16_t bits;

    __nv_bfloat16() = default;
    explicit __nv_bfloat16(float value) : bits(bf16_from_double(value))
    {
    }
    explicit operator float() const
    {
        return bf16_to_float(bits);
    }
};

#endif
