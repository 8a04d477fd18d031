/* Device memory, pinned memory, and copies between them. */
#include "tests/gpu/nvidia/machine.h"

#include "engine/base/numbers.h"
#include "tests/gpu/shim/shim.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size_bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, size_bytes)
#endif

enum { PINNED = -1, PAGE_BYTES = 65536, MOST_FILLED_BYTES = 4 << 20 };

static struct block {
    char *start;
    size_t size_bytes, mapped_bytes;
    int place; /* a device, or PINNED */
    struct block *next;
} * blocks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool are_exposed;

static void protect(const struct block *block)
{
    if (block->place != PINNED)
        mprotect(block->start, block->mapped_bytes,
                 are_exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void memory_expose(bool is_exposed)
{
    pthread_mutex_lock(&lock);
    are_exposed = is_exposed;
    for (const struct block *block = blocks; block; block = block->next)
        protect(block);
    pthread_mutex_unlock(&lock);
}

static bool lies_in(int place, const void *address, size_t size_bytes)
{
    bool is_inside = false;
    pthread_mutex_lock(&lock);
    for (const struct block *block = blocks; block; block = block->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)block->start;
        is_inside |= block->place == place && offset <= block->size_bytes &&
                     size_bytes <= block->size_bytes - offset;
    }
    pthread_mutex_unlock(&lock);
    return is_inside;
}

void require_on_device(const void *address, size_t size_bytes)
{
    require(lies_in(current_device(), address, size_bytes), "an operand lies on the device in use");
}

static cudaError_t allocate(int place, void **address, size_t size_bytes)
{
    cudaError_t status = status_of_unsafe_call();
    if (status != cudaSuccess)
        return status;
    if (place != PINNED && machine.used_bytes[place] + size_bytes > machine.memory_bytes)
        return status_of(cudaErrorMemoryAllocation);
    size_t mapped_bytes = round_up((int64_t)size_bytes + 1, PAGE_BYTES);
    char *start =
        mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct block *block = malloc(sizeof *block);
    require(block && start != MAP_FAILED, "the host has memory");
    if (size_bytes <= MOST_FILLED_BYTES)
        memset(start, 0xff, size_bytes); /* NaN, in any float */
    ASAN_POISON_MEMORY_REGION(start + size_bytes, mapped_bytes - size_bytes);
    pthread_mutex_lock(&lock);
    *block = (struct block){start, size_bytes, mapped_bytes, place, blocks};
    blocks = block;
    protect(block);
    pthread_mutex_unlock(&lock);
    if (place != PINNED)
        machine.used_bytes[place] += (int64_t)size_bytes;
    *address = start;
    return cudaSuccess;
}

static cudaError_t release(int place, void *address)
{
    if (!address)
        return status_of(cudaSuccess);
    synchronize_device();
    pthread_mutex_lock(&lock);
    struct block **link = &blocks;
    while (*link && (*link)->start != address)
        link = &(*link)->next;
    struct block *block = *link;
    require(block && block->place == place, "memory is freed as it was allocated");
    *link = block->next;
    pthread_mutex_unlock(&lock);
    if (place != PINNED)
        machine.used_bytes[place] -= (int64_t)block->size_bytes;
    ASAN_UNPOISON_MEMORY_REGION(block->start + block->size_bytes,
                                block->mapped_bytes - block->size_bytes);
    munmap(block->start, block->mapped_bytes);
    free(block);
    return status_of(cudaSuccess);
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return allocate(current_device(), devPtr, size);
}

cudaError_t cudaFree(void *devPtr)
{
    return release(current_device(), devPtr);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    (void)flags;
    return allocate(PINNED, pHost, size);
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(PINNED, ptr);
}

struct copy {
    void *to;
    const void *from;
    size_t size_bytes;
};

static void run_copy(const void *closure)
{
    const struct copy *copy = closure;
    memcpy(copy->to, copy->from, copy->size_bytes);
    spend_ns((int64_t)copy->size_bytes / 10);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool is_upload = kind == cudaMemcpyHostToDevice;
    require(lies_in(PINNED, is_upload ? src : dst, count), "a copy that overlaps work is pinned");
    require_on_device(is_upload ? dst : src, count);
    machine.hangs |= count == machine.hanging_byte_count;
    return host_enqueue(stream, run_copy, &(struct copy){dst, src, count}, sizeof(struct copy));
}
