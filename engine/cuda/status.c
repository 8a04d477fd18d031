#include "engine/cuda/status.h"

/* Those after which, by CUDA's own account, the process must be started again. */
static bool is_sticky(cudaError_t status)
{
    switch (status) {
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorContained:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice: return true;
    default: return false;
    }
}

bool cuda_check(cudaError_t status, const char *what, struct error *error)
{
    if (status == cudaSuccess)
        return true;
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation)
        return error_fail(error, ERROR_BUSY, "cannot %s: the GPU is out of memory", what);
    return error_fail(error, is_sticky(status) ? ERROR_FATAL : ERROR_SYSTEM,
                      "cannot %s: %s (CUDA error %d)", what, cudaGetErrorString(status), status);
}

bool cudnn_check(cudnnStatus_t status, const char *what, struct error *error)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return true;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        return error_fail(error, ERROR_BUSY, "cuDNN cannot %s: out of memory", what);
    char detail[400] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    if (status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED)
        return error_fail(error, ERROR_SYSTEM,
                          "cuDNN cannot %s, as one of its libraries does not load. Put the folder "
                          "with all of them first in LD_LIBRARY_PATH. %s",
                          what, detail);
    bool is_refusal = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
    return error_fail(error, is_refusal ? ERROR_UNSUPPORTED : ERROR_SYSTEM,
                      "cuDNN cannot %s: %s%s%s", what, cudnnGetErrorString(status),
                      *detail ? ", " : "", detail);
}

bool cublas_check(cublasStatus_t status, const char *what, struct error *error)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return true;
    enum error_code code = status == CUBLAS_STATUS_ALLOC_FAILED    ? ERROR_BUSY
                           : status == CUBLAS_STATUS_NOT_SUPPORTED ? ERROR_UNSUPPORTED
                                                                   : ERROR_SYSTEM;
    return error_fail(error, code, "cuBLASLt cannot %s: %s", what, cublasLtGetStatusString(status));
}
