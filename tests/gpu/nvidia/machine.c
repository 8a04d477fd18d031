/* The driver, the devices, NVML, and the libraries' versions and handles. */
#include "tests/gpu/nvidia/machine.h"

#include "engine/base/numbers.h"

#include <cudnn.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct machine machine = {13000, 2, 90, 91900, 13010, .memory_bytes = (size_t)8 << 30};

static _Thread_local int current;
static _Thread_local cudaError_t last_error;

static int64_t word(const char *key, int64_t otherwise)
{
    const char *found = strstr(getenv("INFERD_FAKE_GPU") ?: "", key);
    return found ? strtoll(found + strlen(key), NULL, 10) : otherwise;
}

__attribute__((constructor)) static void read_settings(void)
{
    machine.capability = (int)word("capability=", machine.capability);
    machine.start_status = word("start_status=", cudaSuccess);
    machine.refuses_graphs = word("no_graphs=", false);
    machine.loses_nans = word("loses_nans=", false);
    machine.attention_ns = word("attention_ns=", 0);
    machine.product_row_ns = word("product_row_ns=", 0);
    machine.faults =
        (struct faults){word("wrong_convolutions_from=", 0), word("wrong_products_from=", 0),
                        word("wrong_attention_from=", 0), word("spares_slow=", false)};
    machine.hanging_byte_count = word("hangs_on_copy_of=", 0);
}

void rule_broken(const char *rule)
{
    fprintf(stderr, "The module broke a rule of CUDA: %s\n", rule);
    abort();
}

int current_device(void)
{
    return current;
}

cudaError_t status_of(cudaError_t status)
{
    status = machine.lost ? machine.lost : status;
    if (status != cudaSuccess)
        last_error = status;
    return status;
}

double element_get(const void *data, enum dtype dtype, int64_t index, bool as_tf32)
{
    if (dtype == DTYPE_F16)
        return f16_to_float(((const uint16_t *)data)[index]);
    if (dtype == DTYPE_BF16)
        return bf16_to_float(((const uint16_t *)data)[index]);
    union {
        float value;
        uint32_t bits;
    } element = {((const float *)data)[index]};
    if (as_tf32)
        element.bits &= ~UINT32_C(0x1fff);
    return element.value;
}

void element_set(void *data, enum dtype dtype, int64_t index, double value)
{
    if (dtype == DTYPE_F16)
        ((uint16_t *)data)[index] = f16_from_double(value);
    else if (dtype == DTYPE_BF16)
        ((uint16_t *)data)[index] = bf16_from_double(value);
    else
        ((float *)data)[index] = (float)value;
}

/* ---- The runtime ----------------------------------------------------------------------------- */

cudaError_t cudaGetLastError(void)
{
    cudaError_t status = last_error;
    last_error = machine.lost;
    return status;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error ? "the stand-in failed" : "no error";
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = machine.driver_version;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (machine.start_status == cudaSuccess)
        *count = machine.device_count;
    return status_of(machine.start_status);
}

cudaError_t cudaSetDevice(int device)
{
    require(device >= 0 && device < machine.device_count, "a device exists");
    current = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    (void)device;
    *prop = (struct cudaDeviceProp){"Host H100", .major = machine.capability / 10,
                                    .minor = machine.capability % 10,
                                    .totalGlobalMem = machine.memory_bytes};
    return status_of(cudaSuccess);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    snprintf(pciBusId, len, "0000:0%d:00.0", device);
    return status_of(cudaSuccess);
}

/* ---- cuDNN's version and handle -------------------------------------------------------------- */

REPLACES(cudnnGetVersion);
size_t STAND_IN(cudnnGetVersion)(void)
{
    require(!machine.missing_library || !strstr(machine.missing_library, "cudnn_graph"),
            "cuDNN is not called without its graph library");
    return machine.cudnn_version;
}

REPLACES(cudnnGetCudartVersion);
size_t STAND_IN(cudnnGetCudartVersion)(void)
{
    return machine.cudnn_runtime_version;
}

REPLACES(cudnnAdvVersionCheck);
cudnnStatus_t STAND_IN(cudnnAdvVersionCheck)(void)
{
    return machine.missing_library && strstr(machine.missing_library, "cudnn_adv")
               ? CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE
               : CUDNN_STATUS_SUCCESS;
}

REPLACES(cudnnCreate);
cudnnStatus_t STAND_IN(cudnnCreate)(cudnnHandle_t *handle)
{
    *handle = calloc(1, sizeof **handle);
    require(*handle, "the host has memory");
    (*handle)->device = current;
    return CUDNN_STATUS_SUCCESS;
}

REPLACES(cudnnSetStream);
cudnnStatus_t STAND_IN(cudnnSetStream)(cudnnHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

REPLACES(cudnnDestroy);
cudnnStatus_t STAND_IN(cudnnDestroy)(cudnnHandle_t handle)
{
    synchronize_device();
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

/* ---- NVML ------------------------------------------------------------------------------------ */

enum { NVML_NOT_SUPPORTED = 3 };

static int nvml_init(void)
{
    return 0;
}

static int nvml_version(char *version, unsigned length)
{
    snprintf(version, length, "580.1");
    return 0;
}

static int nvml_handle(const char *bus_id, void **handle)
{
    *handle = (void *)&machine.used_bytes[bus_id[6] - '0'];
    return 0;
}

/* The second card is as under MIG. */
static int nvml_rates(const void *handle, unsigned gpu_and_memory[2])
{
    memcpy(gpu_and_memory, (unsigned[]){40, 10}, sizeof(unsigned[2]));
    return handle == (void *)machine.used_bytes ? 0 : NVML_NOT_SUPPORTED;
}

static int nvml_memory(const _Atomic int64_t *handle, unsigned long long total_free_used[3])
{
    total_free_used[0] = machine.memory_bytes;
    total_free_used[1] = machine.memory_bytes - *handle;
    total_free_used[2] = *handle;
    return 0;
}

static const struct {
    const char *name;
    void *function;
} nvml[] = {
    {"nvmlInit_v2", nvml_init},
    {"nvmlSystemGetDriverVersion", nvml_version},
    {"nvmlDeviceGetHandleByPciBusId_v2", nvml_handle},
    {"nvmlDeviceGetUtilizationRates", nvml_rates},
    {"nvmlDeviceGetMemoryInfo", nvml_memory},
};

REPLACES(dlopen);
void *STAND_IN(dlopen)(const char *name, int flags)
{
    if (machine.missing_library && strcmp(name, machine.missing_library) == 0)
        return REAL(dlopen)("/nowhere/library.so", flags);
    return strcmp(name, "libnvidia-ml.so.1") == 0 ? (void *)nvml : REAL(dlopen)(name, flags);
}

REPLACES(dlsym);
void *STAND_IN(dlsym)(void *restrict library, const char *restrict name)
{
    if (library != nvml)
        return REAL(dlsym)(library, name);
    for (int i = 0; i < COUNT_OF(nvml); i++)
        if (strcmp(nvml[i].name, name) == 0)
            return nvml[i].function;
    return NULL;
}
