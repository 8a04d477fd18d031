/* The real cuDNN plans for a card that it is given a description of, in place of a handle. */
#include "tests/gpu/nvidia/descriptors.h"

#include "engine/base/numbers.h"
#include "tests/gpu/nvidia/machine.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

REPLACES(cudnnBackendSetAttribute);
REPLACES(cudnnBackendGetAttribute);
REPLACES(cudnnBackendFinalize);
REPLACES(cudnnBackendDestroyDescriptor);

/* Some engines try to start cuBLASLt, which leaks when it finds no driver. */
static void excuse_leaks(bool is_excused)
{
#ifdef __SANITIZE_ADDRESS__
    (is_excused ? __lsan_disable : __lsan_enable)();
#endif
    (void)is_excused;
}

cudnnStatus_t STAND_IN(cudnnBackendFinalize)(descriptor finished)
{
    excuse_leaks(true);
    cudnnStatus_t status = REAL(cudnnBackendFinalize)(finished);
    excuse_leaks(false);
    return status;
}

/* ---- The card -------------------------------------------------------------------------------- */

/* From NVIDIA's data sheets, and the limits of each compute capability. */
static struct card {
    const char *name;
    int capability, multiprocessors, clock_mhz, memory_clock_mhz, bus_bits, memory_gib, cache_mib;
    int threads_per_multiprocessor, blocks_per_multiprocessor, shared_kib, reserved_shared_bytes;
    descriptor described;
} cards[] = {
    {"Tesla T4", 75, 40, 1590, 5001, 256, 16, 4, 1024, 16, 64, 0},
    {"NVIDIA A100", 80, 108, 1410, 1593, 5120, 80, 40, 2048, 32, 163, 1024},
    {"NVIDIA H100", 90, 132, 1980, 2619, 5120, 80, 50, 2048, 32, 227, 1024},
};

static void describe(struct card *card)
{
    char json[2048];
    int length = snprintf(
        json, sizeof json,
        "{\"deviceName\": \"%s\", \"deviceVer\": %d0, \"multiProcessorCount\": %d,"
        " \"smClockRateKHz\": %d000, \"memClockRateKHz\": %d000, \"memoryBusWidth\": %d,"
        " \"totalGlobalMem\": %lld, \"l2CacheSize\": %d, \"maxThreadsPerSM\": %d,"
        " \"maxCtasPerSM\": %d, \"maxSharedMemoryPerBlockOptin\": %d,"
        " \"reservedSharedMemoryPerBlock\": %d, \"driverVer\": 13000, \"cudaDeviceId\": 0,"
        " \"pciDeviceId\": 0, \"isTccDriver\": 0, \"supportCoopLaunch\": 1, \"warpSize\": 32,"
        " \"maxGridSize\": [2147483647, 65535, 65535], \"maxBlockSize\": [1024, 1024, 64],"
        " \"maxThreadsPerBlock\": 1024, \"regsPerBlock\": 65536, \"maxRegistersPerSM\": 65536,"
        " \"maxSharedMemoryPerBlock\": 49152, \"oversizedSharedMemoryPerBlock\": 0,"
        " \"smCountOrigin\": 0}",
        card->name, card->capability, card->multiprocessors, card->clock_mhz,
        card->memory_clock_mhz, card->bus_bits, (long long)card->memory_gib << 30,
        card->cache_mib << 20, card->threads_per_multiprocessor, card->blocks_per_multiprocessor,
        card->shared_kib << 10, card->reserved_shared_bytes);
    ASK(cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card->described));
    ASK(REAL(cudnnBackendSetAttribute)(card->described, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, length, json));
    ASK(cudnnBackendFinalize(card->described));
}

static void describe_all(void)
{
    for (int i = 0; i < COUNT_OF(cards); i++)
        describe(&cards[i]);
}

/* The newest that the machine's capability reaches. */
static cudnnStatus_t attach_card(descriptor to, cudnnBackendAttributeName_t name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_all);
    const struct card *card = &cards[COUNT_OF(cards) - 1];
    while (card > cards && card->capability > machine.capability)
        card--;
    return REAL(cudnnBackendSetAttribute)(to, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                          &card->described);
}

/* ---- Attributes ------------------------------------------------------------------------------ */

enum { BUCKETS = 1021 };

static struct attribute {
    struct attribute *next;
    descriptor of;
    cudnnBackendAttributeName_t name;
    int64_t count;
    size_t size_bytes;
    char values[];
} * buckets[BUCKETS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t size_of(cudnnBackendAttributeType_t type)
{
    switch (type) {
    case CUDNN_TYPE_BOOLEAN: return sizeof(bool);
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
    }
}

static void remember(descriptor of, cudnnBackendAttributeName_t name,
                     cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    struct attribute **bucket = &buckets[(uintptr_t)of % BUCKETS];
    struct attribute *attribute = malloc(sizeof *attribute + count * size_of(type));
    require(attribute, "the host has memory");
    pthread_mutex_lock(&lock);
    *attribute = (struct attribute){*bucket, of, name, count, count * size_of(type)};
    memcpy(attribute->values, values, attribute->size_bytes);
    *bucket = attribute;
    pthread_mutex_unlock(&lock);
}

int64_t descriptor_recall(descriptor from, cudnnBackendAttributeName_t name, void *values)
{
    pthread_mutex_lock(&lock);
    const struct attribute *attribute = buckets[(uintptr_t)from % BUCKETS];
    while (attribute && (attribute->of != from || attribute->name != name))
        attribute = attribute->next;
    if (attribute)
        memcpy(values, attribute->values, attribute->size_bytes);
    pthread_mutex_unlock(&lock);
    return attribute ? attribute->count : 0;
}

descriptor descriptor_link(descriptor from, cudnnBackendAttributeName_t name)
{
    descriptor to = NULL;
    descriptor_recall(from, name, &to);
    return to;
}

enum dtype descriptor_dtype(descriptor tensor)
{
    cudnnDataType_t type = CUDNN_DATA_FLOAT;
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, &type);
    switch (type) {
    case CUDNN_DATA_HALF: return DTYPE_F16;
    case CUDNN_DATA_BFLOAT16: return DTYPE_BF16;
    case CUDNN_DATA_INT32: return DTYPE_I32;
    default: return DTYPE_F32;
    }
}

descriptor descriptor_graph(descriptor plan)
{
    descriptor configuration = descriptor_link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    descriptor engine = descriptor_link(configuration, CUDNN_ATTR_ENGINECFG_ENGINE);
    return engine ? descriptor_link(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH)
                  : descriptor_link(configuration, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
}

cudnnStatus_t STAND_IN(cudnnBackendSetAttribute)(descriptor on, cudnnBackendAttributeName_t name,
                                                 cudnnBackendAttributeType_t type, int64_t count,
                                                 const void *values)
{
    if (type == CUDNN_TYPE_HANDLE) {
        require((*(const cudnnHandle_t *)values)->device == current_device(),
                "a handle is used on its device");
        return name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE
                   ? attach_card(on, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP)
                   : CUDNN_STATUS_SUCCESS;
    }
    if (name == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH) {
        machine.heuristics++;
        ASK(attach_card(on, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP));
    } else if (name == CUDNN_ATTR_ENGINE_OPERATION_GRAPH) {
        ASK(attach_card(on, CUDNN_ATTR_ENGINE_DEVICEPROP));
    }
    cudnnStatus_t status = REAL(cudnnBackendSetAttribute)(on, name, type, count, values);
    if (status == CUDNN_STATUS_SUCCESS)
        remember(on, name, type, count, values);
    return status;
}

/* A heuristic's results are for its graph. */
cudnnStatus_t STAND_IN(cudnnBackendGetAttribute)(descriptor from, cudnnBackendAttributeName_t name,
                                                 cudnnBackendAttributeType_t type, int64_t most,
                                                 int64_t *count, void *values)
{
    for (int64_t i = 0; name == CUDNN_ATTR_ENGINEHEUR_RESULTS && i < most; i++)
        remember(((descriptor *)values)[i], CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, type, 1,
                 &(descriptor){descriptor_link(from, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)});
    excuse_leaks(true);
    cudnnStatus_t status = REAL(cudnnBackendGetAttribute)(from, name, type, most, count, values);
    excuse_leaks(false);
    return status;
}

cudnnStatus_t STAND_IN(cudnnBackendDestroyDescriptor)(descriptor destroyed)
{
    descriptor_destroyed(destroyed);
    pthread_mutex_lock(&lock);
    for (struct attribute **link = &buckets[(uintptr_t)destroyed % BUCKETS], *each;
         (each = *link);) {
        if (each->of == destroyed) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
    pthread_mutex_unlock(&lock);
    return REAL(cudnnBackendDestroyDescriptor)(destroyed);
}
