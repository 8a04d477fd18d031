#include "engine/cuda/device.h"

#include "engine/cuda/library_kernels.h"
#include "engine/cuda/nodes/nodes.h"
#include "engine/cuda/nvml.h"
#include "engine/cuda/status.h"
#include "engine/cuda/stream.h"

#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_CAPABILITY = 75 }; /* CUDA 13 compiles for nothing older */
enum { USUAL_PATIENCE_S = 60 };

static const struct kernel *select_kernel(const struct backend *backend, const struct node *node)
{
    (void)backend;
    return cuda_own_kernel(node) ?: cuda_library_kernel(node);
}

static void *allocate(const struct backend *backend, size_t size_bytes)
{
    struct device *device = device_of(backend);
    void *memory = NULL;
    if (device->has_hung)
        return NULL;
    pthread_mutex_lock(&device->recording_lock);
    if (cudaSetDevice(device->gpu.index) != cudaSuccess ||
        cudaMalloc(&memory, size_bytes ? size_bytes : 1) != cudaSuccess)
        memory = NULL;
    cudaGetLastError();
    pthread_mutex_unlock(&device->recording_lock);
    return memory;
}

static void release(const struct backend *backend, void *memory)
{
    struct device *device = device_of(backend);
    if (device->has_hung)
        return;
    pthread_mutex_lock(&device->recording_lock);
    cudaSetDevice(device->gpu.index);
    cudaFree(memory);
    cudaGetLastError();
    pthread_mutex_unlock(&device->recording_lock);
}

/* One kernel of ours shows that the card has code to run, and a stream that the libraries start. */
static bool try_device(struct device *device, struct error *error)
{
    struct stream *stream = cuda_streams.open(&device->backend, error);
    if (!stream)
        return false;
    struct strided_copy zeros = {{1, {1}}, 4, .to = stream->workspace, .to_strides = {1}};
    cudaError_t status = launch_copy(stream->queue, &zeros);
    bool works = cuda_check(status, "launch a kernel (cudaLaunchKernel)", error) &&
                 stream_drain(stream, error);
    cuda_streams.close(stream);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion)
        error_set(error, ERROR_UNSUPPORTED,
                  "this build has no code that the driver can run on the %s: %s. Update the "
                  "driver, or build inferd with the card's architecture in CUDA_TARGETS",
                  device->gpu.name, cudaGetErrorString(status));
    return works;
}

/* On these cards, before CUDA 13.2, it can be wrong while another stream uses Tensor Memory. */
static const char *known_faults(const struct device *device)
{
    enum { CUBLAS_OF_CUDA_13_2 = 130300 };
    int major = device->gpu.capability / 10;
    return (major == 10 || major == 11) && cublasLtGetVersion() < CUBLAS_OF_CUDA_13_2 ? "cublas:66"
                                                                                      : "";
}

static bool read_variables(struct device *device, struct error *error)
{
    const char *timeout = getenv("INFERD_GPU_TIMEOUT_S");
    char *end = "";
    double seconds = timeout && *timeout ? strtod(timeout, &end) : USUAL_PATIENCE_S;
    if (*end || !(seconds > 0 && seconds <= 1e6))
        return error_fail(error, ERROR_INVALID,
                          "INFERD_GPU_TIMEOUT_S must be a number of seconds, up to a million");
    device->patience_ns = (int64_t)(seconds * 1e9);
    return choices_ban(&device->choices, getenv("INFERD_GPU_BAN") ?: "", error) ||
           error_wrap(error, "INFERD_GPU_BAN");
}

const struct gpu *device_open(int index, struct error *error)
{
    struct cudaDeviceProp card;
    char bus_id[32];
    if (!cuda_check(cudaGetDeviceProperties(&card, index),
                    "describe the device (cudaGetDeviceProperties)", error) ||
        !cuda_check(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, index), "find its bus", error))
        return NULL;
    if (card.major * 10 + card.minor < OLDEST_CAPABILITY) {
        error_set(error, ERROR_UNSUPPORTED,
                  "the %s is too old: it has compute capability %d.%d, and CUDA 13 needs 7.5 or "
                  "later. Use a newer card, or run the model on the CPU",
                  card.name, card.major, card.minor);
        return NULL;
    }
    struct device *device = calloc(1, sizeof *device);
    if (!device) {
        error_no_memory(error);
        return NULL;
    }
    device->backend = (struct backend){"cuda", select_kernel, allocate, release, &cuda_streams};
    device->gpu = (struct gpu){index, "", card.totalGlobalMem, &device->backend,
                               card.major * 10 + card.minor};
    snprintf(device->gpu.name, sizeof device->gpu.name, "%.48s, compute capability %d.%d",
             card.name, card.major, card.minor);
    device->nvml = nvml_find(bus_id);
    device->recording_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    device->busy_lock = device->choices.lock = device->compiled_lock =
        (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (choices_ban(&device->choices, known_faults(device), error) &&
        read_variables(device, error) && try_device(device, error))
        return &device->gpu;
    free(device);
    return NULL;
}

int64_t device_count_busy(struct device *device, int change)
{
    pthread_mutex_lock(&device->busy_lock);
    int64_t now_ns = clock_now_ns();
    if (device->busy_streams > 0)
        device->busy_ns += now_ns - device->counted_until_ns;
    device->counted_until_ns = now_ns;
    device->busy_streams += change;
    int64_t busy_ns = device->busy_ns;
    pthread_mutex_unlock(&device->busy_lock);
    return busy_ns;
}

/* NVML only samples the last fraction of a second, so it cannot give a total of busy time. */
struct gpu_usage device_usage(const struct gpu *gpu)
{
    struct device *device = device_of(gpu->backend);
    return (struct gpu_usage){(double)device_count_busy(device, 0) / 1e9,
                              nvml_utilization(device->nvml), nvml_used_bytes(device->nvml)};
}
