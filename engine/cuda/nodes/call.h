/* What a node's kernel needs to launch work. None of this needs NVIDIA's headers. */
#ifndef INFERD_CUDA_NODES_CALL_H
#define INFERD_CUDA_NODES_CALL_H

#include "engine/cuda/kernels/launch.h"
#include "engine/runtime/backend.h"

struct CUstream_st *cuda_stream(const struct call *call);

/* The stream's next wait reports what is written here. */
struct launch_fault *cuda_fault(const struct call *call);

/* Takes what a launch returned. False, with the error set, unless that is 0. */
bool cuda_launched(const struct call *call, int status);

/* Conv and MatMul take their operands in the same places. */
enum { INPUT_W = 1, INPUT_BIAS, INPUT_RESIDUAL };

/* NULL for an input or output that is left out. */
static inline void *data_or_null(const struct tensor *tensor)
{
    return tensor ? tensor->data : NULL;
}

#endif
