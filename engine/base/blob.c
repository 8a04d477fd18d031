#include "engine/base/blob.h"

#include "engine/base/budget.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/*
 * Blobs from MAPPED_BYTES on are mapped directly, so that a release returns them to the system:
 * malloc would keep the weights of an unloaded model. The sanitizers can only watch malloc.
 */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MAPPED_BYTES SIZE_MAX
#else
#define MAPPED_BYTES ((size_t)128 * 1024)
#endif

struct header {
    alignas(CACHE_LINE_BYTES) atomic_int references;
    size_t size_bytes;
    void *mapping;
    size_t mapping_bytes;
};

static struct header *header_of(const void *blob)
{
    return (struct header *)blob - 1;
}

static struct header *map(size_t size_bytes)
{
    /* Untouched slack costs address space only, and lets the blob start on a huge page. */
    size_t slack = size_bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *mapping =
        mmap(NULL, size_bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    struct header *header = (void *)(mapping + (slack ? -(uintptr_t)mapping % slack : 0));
    if (slack)
        madvise(header, size_bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    *header = (struct header){.mapping = mapping, .mapping_bytes = size_bytes + slack};
    return header;
}

static struct header *allocate(size_t size_bytes)
{
    void *memory;
    if (posix_memalign(&memory, alignof(struct header), size_bytes) != 0)
        return NULL;
    struct header *header = memory;
    header->mapping = NULL;
    return header;
}

void *blob_alloc(size_t size_bytes)
{
    if (size_bytes > PTRDIFF_MAX / 2 || !budget_take(NULL, size_bytes))
        return NULL;
    /* An empty blob takes a byte, or a leak checker would not see its address as a reference. */
    size_t total = sizeof(struct header) + (size_bytes ? size_bytes : 1);
    struct header *header = total >= MAPPED_BYTES ? map(total) : allocate(total);
    if (!header) {
        budget_give(NULL, size_bytes);
        return NULL;
    }
    atomic_init(&header->references, 1);
    header->size_bytes = size_bytes;
    return header + 1;
}

void *blob_populate(void *blob)
{
    /* Before Linux 5.14 this fails, and each page comes when it is touched. */
    if (blob && header_of(blob)->mapping)
        madvise(header_of(blob), sizeof(struct header) + blob_size(blob), MADV_POPULATE_WRITE);
    return blob;
}

void *blob_retain(void *blob)
{
    if (blob)
        atomic_fetch_add_explicit(&header_of(blob)->references, 1, memory_order_relaxed);
    return blob;
}

void blob_release(void *blob)
{
    if (!blob)
        return;
    struct header *header = header_of(blob);
    if (atomic_fetch_sub_explicit(&header->references, 1, memory_order_acq_rel) > 1)
        return;
    size_t size_bytes = header->size_bytes;
    if (header->mapping)
        munmap(header->mapping, header->mapping_bytes);
    else
        free(header);
    budget_give(NULL, size_bytes);
}

size_t blob_size(const void *blob)
{
    return header_of(blob)->size_bytes;
}

bool blob_is_shared(const void *blob)
{
    return atomic_load_explicit(&header_of(blob)->references, memory_order_acquire) > 1;
}
