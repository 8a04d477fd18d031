/* The module's entry, and the checks that say why no GPU can be used. */
#include "engine/cuda/nvml.h"
#include "engine/cuda/stream.h"
#include "engine/runtime/gpu_module.h"

#include <dlfcn.h>
#include <stdio.h>

/* Up to 9.15, cuDNN gets some large 3-D convolutions wrong. This is the oldest that is tested. */
enum { OLDEST_DRIVER = 13000, OLDEST_CUDNN = 91900 };

#define NEEDED_DRIVER "an NVIDIA driver of release 580 or later"
#define CUDNN_FIX                                                                               \
    "Install cuDNN 9.19 or later for CUDA 13, and put the folder with all its libraries first " \
    "in LD_LIBRARY_PATH"

struct versions {
    int driver, runtime;        /* 13010 is CUDA 13.1; a driver of 0 is none */
    int cudnn, cudnn_runtime;   /* 91901 is cuDNN 9.19.1; 0 if it cannot be loaded */
    int cublas;                 /* 130100 is 13.1.0 */
    const char *driver_release; /* may be NULL */
    char cudnn_failure[256];
};

static void find_versions(struct versions *found)
{
    cudaDriverGetVersion(&found->driver);
    cudaRuntimeGetVersion(&found->runtime);
    found->driver_release = nvml_start();
    found->cublas = (int)cublasLtGetVersion();
    /* libcudnn.so only loads the other parts, and ends the process if it cannot find this one. */
    if (dlopen("libcudnn_graph.so.9", RTLD_LAZY | RTLD_LOCAL)) {
        found->cudnn = (int)cudnnGetVersion();
        found->cudnn_runtime = (int)cudnnGetCudartVersion();
    } else {
        snprintf(found->cudnn_failure, sizeof found->cudnn_failure, "%s", dlerror());
    }
}

#define CUDA_PARTS(version) (version) / 1000, (version) % 1000 / 10
#define LIBRARY_PARTS(version) (version) / 10000, (version) % 10000 / 100, (version) % 100

static void describe(const struct versions *found, struct gpu_survey *survey)
{
    char driver[128] = "no driver", cudnn[48] = "no cuDNN";
    if (found->driver)
        snprintf(driver, sizeof driver, "driver %s%sfor CUDA %d.%d",
                 found->driver_release ? found->driver_release : "",
                 found->driver_release ? " " : "", CUDA_PARTS(found->driver));
    if (found->cudnn)
        snprintf(cudnn, sizeof cudnn, "cuDNN %d.%d.%d", LIBRARY_PARTS(found->cudnn));
    snprintf(survey->versions, sizeof survey->versions,
             "%s, CUDA runtime %d.%d, %s, cuBLASLt %d.%d.%d", driver, CUDA_PARTS(found->runtime),
             cudnn, LIBRARY_PARTS(found->cublas));
}

static bool check_driver(const struct versions *found, int *count, struct error *error)
{
    /* CUDA's own message would blame an old driver. */
    if (found->driver == 0)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "no NVIDIA driver was found (libcuda.so.1). Install " NEEDED_DRIVER
                          ", and start a container with '--gpus all'");
    if (found->driver < OLDEST_DRIVER)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the NVIDIA driver is too old: it is for CUDA %d.%d, and inferd needs "
                          "CUDA 13.0. Install " NEEDED_DRIVER,
                          CUDA_PARTS(found->driver));
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaErrorNoDevice || (status == cudaSuccess && *count == 0))
        return error_fail(error, ERROR_NOT_FOUND,
                          "the NVIDIA driver shows this process no GPU. Check nvidia-smi, "
                          "CUDA_VISIBLE_DEVICES, and the GPUs given to the container");
    /* CUDA starts once in a process, so only a restart finds the machine ready. */
    if (status == cudaErrorSystemNotReady)
        return error_fail(error, ERROR_FATAL,
                          "the GPUs are not ready (CUDA error 802), though nvidia-smi may work. On "
                          "a machine with NVSwitch, start nvidia-fabricmanager before inferd");
    if (status == cudaErrorUnknown)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the NVIDIA driver does not start (CUDA error 999), though nvidia-smi "
                          "may work. It needs the kernel module nvidia-uvm and /dev/nvidia-uvm, "
                          "which 'nvidia-modprobe -u -c 0' makes as root");
    if (status != cudaSuccess)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the NVIDIA driver, which is for CUDA %d.%d, does not start: %s (CUDA "
                          "error %d). Check that nvidia-smi works, restart the machine if the "
                          "driver was updated, and keep CUDA's stubs out of LD_LIBRARY_PATH",
                          CUDA_PARTS(found->driver), cudaGetErrorString(status), status);
    return true;
}

static bool check_cudnn(const struct versions *found, struct error *error)
{
    if (found->cudnn == 0)
        return error_fail(error, ERROR_UNSUPPORTED, "a part of cuDNN is missing: %s. " CUDNN_FIX,
                          found->cudnn_failure);
    if (found->cudnn < OLDEST_CUDNN)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the cuDNN that was found is %d.%d.%d, and older ones than 9.19 may "
                          "compute convolutions wrongly. " CUDNN_FIX,
                          LIBRARY_PARTS(found->cudnn));
    if (found->cudnn_runtime / 1000 != found->runtime / 1000)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the cuDNN that was found is %d.%d.%d for CUDA %d. " CUDNN_FIX,
                          LIBRARY_PARTS(found->cudnn), found->cudnn_runtime / 1000);
    static const struct {
        const char *name;
        cudnnStatus_t (*check)(void);
    } parts[] = {{"graph", cudnnGraphVersionCheck},
                 {"ops", cudnnOpsVersionCheck},
                 {"cnn", cudnnCnnVersionCheck},
                 {"adv", cudnnAdvVersionCheck}};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        cudnnStatus_t status = parts[i].check();
        if (status != CUDNN_STATUS_SUCCESS)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "libcudnn_%s.so.9 is missing, or is not from cuDNN %d.%d.%d like "
                              "the rest (%s). " CUDNN_FIX,
                              parts[i].name, LIBRARY_PARTS(found->cudnn),
                              cudnnGetErrorString(status));
    }
    return true;
}

static bool start(struct gpu_survey *survey, struct error *error)
{
    struct versions found = {0};
    find_versions(&found);
    describe(&found, survey);
    return check_driver(&found, &survey->count, error) && check_cudnn(&found, error);
}

const struct gpu_module inferd_gpu_module = {INFERD_VERSION, start, device_open, device_usage};
