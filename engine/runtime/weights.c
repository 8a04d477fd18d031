#include "engine/runtime/weights.h"

struct packed {
    const struct backend *backend;
    void *memory, *allocation; /* the second is NULL for a later piece of a slab */
    struct packed *next;
};

void *host_allocate(const struct backend *backend, size_t size_bytes)
{
    (void)backend;
    return blob_alloc(size_bytes);
}

void host_release(const struct backend *backend, void *memory)
{
    (void)backend;
    blob_release(memory);
}

/*
 * Past a model's first megabyte, weights on the host share slabs. They then lie on huge pages, and
 * in the order of their use, so that a layer can prefetch for the next.
 */
enum { SLABS_FROM_BYTES = 1 << 20, LARGEST_SLAB_BYTES = 32 << 20 };

static void find_room(struct weights *weights, struct packed *packed, size_t size_bytes)
{
    const struct backend *backend = packed->backend;
    if (backend->streams || weights->size_bytes < SLABS_FROM_BYTES ||
        size_bytes > 2 * HUGE_PAGE_BYTES) {
        packed->memory = packed->allocation = backend->allocate(backend, size_bytes);
        return;
    }
    size_bytes = round_up((int64_t)size_bytes, CACHE_LINE_BYTES);
    if (!weights->spare || size_bytes > weights->spare_bytes) {
        int64_t wanted = min_i64(2 * (int64_t)weights->size_bytes, LARGEST_SLAB_BYTES);
        size_t slab_bytes = round_up(wanted, HUGE_PAGE_BYTES);
        if (!(packed->allocation = backend->allocate(backend, slab_bytes)))
            return;
        weights->spare = packed->allocation;
        weights->spare_bytes = slab_bytes;
    }
    packed->memory = weights->spare;
    weights->spare += size_bytes;
    weights->spare_bytes -= size_bytes;
}

void *preparation_pack(struct preparation *preparation, int input, const char *layout,
                       size_t size_bytes, bool *is_new)
{
    struct weights *weights = preparation->weights;
    const struct backend *backend = preparation->backend;
    const void *constant = preparation->node->inputs[input];
    const char *key = arena_printf(preparation->arena, "%p %p %zu %s", (const void *)backend,
                                   constant, size_bytes, layout);
    struct packed *packed = map_get(&weights->by_key, key);
    *is_new = !packed;
    if (!packed) {
        packed = arena_new(preparation->arena, struct packed, 1);
        map_put(&weights->by_key, preparation->arena, key, packed);
        *packed = (struct packed){backend, .next = weights->all};
        weights->all = packed;
        weights->size_bytes += size_bytes;
        find_room(weights, packed, size_bytes);
    }
    if (!packed->memory)
        error_no_memory(preparation->error);
    return packed->memory;
}

const void *preparation_upload(struct preparation *preparation, int input, const char *layout,
                               const void *bytes, size_t size_bytes)
{
    struct channel *channel = preparation->weights->channels;
    while (channel->gpu->backend != preparation->backend)
        channel = channel->next;
    bool is_new;
    void *memory = preparation_pack(preparation, input, layout, size_bytes ?: 1, &is_new);
    if (!memory)
        channel_fail_allocation(channel, size_bytes, preparation->error);
    else if (is_new && size_bytes > 0 &&
             !channel->functions->upload(channel->stream, memory, bytes, size_bytes,
                                         preparation->error))
        return NULL;
    return memory;
}

bool weights_finish(struct weights *weights, struct error *error)
{
    bool ok = true;
    for (struct channel *channel = weights->channels; channel; channel = channel->next)
        ok = channel_finish(channel, ok, error);
    channels_close(&weights->channels);
    return ok;
}

void weights_release(struct weights *weights)
{
    channels_close(&weights->channels);
    for (struct packed *packed = weights->all; packed; packed = packed->next)
        if (packed->allocation)
            packed->backend->release(packed->backend, packed->allocation);
}
