/*
 * Stands in for NVIDIA's header of this name, and for what nvcc defines by itself, so that a C++
 * compiler can build our kernels for the host. It has only what they use. The C++ library is not
 * needed.
 */
#ifndef INFERD_TESTS_CUDA_FP16_H
#define INFERD_TESTS_CUDA_FP16_H

extern "C" {
#include "engine/base/dtype.h"
#include "tests/gpu/shim/shim.h"
}

#include <stdlib.h>
#include <string.h>

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __forceinline__ inline
#define __shared__ static /* one block runs at a time */

/* The C++ library's headers write __attribute__((__noinline__)), so they come first. */
#include <math.h>
#define __noinline__

#define threadIdx shim_thread
#define blockIdx shim_block
#define __syncthreads shim_barrier
#define __shfl_xor_sync shim_shuffle_xor

struct __half {
    uint16_t bits;

    __half() = default;
    explicit __half(float value) : bits(f16_from_double(value))
    {
    }
    explicit operator float() const
    {
        return f16_to_float(bits);
    }
};

static inline uint32_t __umulhi(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)a * b >> 32);
}

static inline int32_t __float_as_int(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

struct dim3 {
    uint32_t x;

    explicit dim3(uint32_t size) : x(size)
    {
    }
};

template <class Job>
static int cudaLaunchKernel(void (*kernel)(Job), dim3 blocks, dim3 threads, void **arguments,
                            size_t /* shared_bytes */, CUstream_st *stream)
{
    struct launch {
        void (*kernel)(Job);
        uint32_t blocks, threads;
        Job job;

        static void run_thread(const void *self)
        {
            ((const launch *)self)->kernel(((const launch *)self)->job);
        }
        static void run(const void *self)
        {
            shim_run(((const launch *)self)->blocks, ((const launch *)self)->threads, run_thread,
                     self);
        }
    } closure = {kernel, blocks.x, threads.x, *(const Job *)arguments[0]};
    static_assert(sizeof(Job) <= 4096, "a kernel's arguments are limited");
    return host_enqueue(stream, launch::run, &closure, sizeof closure);
}

#endif
