#include "engine/cuda/nodes/call.h"

#include "engine/cuda/status.h"
#include "engine/cuda/stream.h"

struct CUstream_st *cuda_stream(const struct call *call)
{
    return call->stream->queue;
}

struct launch_fault *cuda_fault(const struct call *call)
{
    return call->stream->fault;
}

bool cuda_launched(const struct call *call, int status)
{
    if (status == LAUNCH_TOO_LARGE)
        return error_fail(call->error, ERROR_LIMIT,
                          "on a GPU, a tensor may have at most %d elements", LAUNCH_MAX_ELEMENTS);
    return cuda_check(status, "launch a kernel (cudaLaunchKernel)", call->error);
}
