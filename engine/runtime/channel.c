#include "engine/runtime/channel.h"

#include <stdlib.h>
#include <string.h>

struct channel *channel_find(struct channel *list, const struct gpu *gpu)
{
    while (list && list->gpu != gpu)
        list = list->next;
    return list;
}

struct channel *channel_open(struct channel **list, const struct gpu *gpu, struct error *error)
{
    struct channel *channel = channel_find(*list, gpu);
    if (channel)
        return channel;
    channel = calloc(1, sizeof *channel);
    if (!channel) {
        error_no_memory(error);
        return NULL;
    }
    channel->gpu = gpu;
    channel->functions = gpu->backend->streams;
    channel->stream = channel->functions->open(gpu->backend, error);
    if (!channel->stream) {
        error_prefix(error, "gpu:%d", gpu->index);
        free(channel);
        return NULL;
    }
    channel->next = *list;
    return *list = channel;
}

static void forget(const struct channel *channel, struct replay *replay)
{
    if (replay->recording)
        channel->functions->forget(channel->stream, replay->recording);
    *replay = (struct replay){0};
}

/* Recordings hold addresses in an arena, so they go with it. */
static void release_arena(struct channel *channel, int index)
{
    struct device_arena *arena = &channel->arenas[index];
    for (int i = 0; i < CHANNEL_REPLAYS; i++)
        if (channel->replays[i].arena == arena->memory)
            forget(channel, &channel->replays[i]);
    channel->gpu->backend->release(channel->gpu->backend, arena->memory);
    memmove(arena, arena + 1, (--channel->arena_count - index) * sizeof *arena);
}

static void release_arenas(struct channel *channel)
{
    while (channel->arena_count > 0)
        release_arena(channel, 0);
}

void channels_close(struct channel **list)
{
    for (struct channel *channel; (channel = *list); free(channel)) {
        *list = channel->next;
        channel->functions->wait(channel->stream, &(struct error){0});
        release_arenas(channel);
        channel->functions->close(channel->stream);
    }
}

static bool allocate_arena(struct channel *channel, size_t size_bytes)
{
    char *memory = channel->gpu->backend->allocate(channel->gpu->backend, size_bytes);
    if (memory)
        channel->arenas[channel->arena_count++] = (struct device_arena){memory, size_bytes};
    return memory;
}

static bool add_arena(struct channel *channel, size_t size_bytes, struct error *error)
{
    const struct gpu *gpu = channel->gpu;
    if (size_bytes > gpu->memory_bytes)
        return error_fail(error, ERROR_LIMIT, "the run needs %zu MB on gpu:%d, which has %zu MB",
                          size_bytes >> 20, gpu->index, gpu->memory_bytes >> 20);
    for (int i = channel->arena_count - 1; i >= 0; i--)
        if (!channel->arenas[i].is_rehearsed || (i == 0 && channel->arena_count == CHANNEL_ARENAS))
            release_arena(channel, i);
    /* With room for inputs that grow a little at a time, if there is any. */
    if (allocate_arena(channel, size_bytes + size_bytes / 4) || allocate_arena(channel, size_bytes))
        return true;
    release_arenas(channel);
    caches_reclaim(); /* which trims the channels of idle workers */
    return allocate_arena(channel, size_bytes) ||
           channel_fail_allocation(channel, size_bytes, error);
}

bool channel_reserve(struct channel *channel, size_t size_bytes, bool is_rehearsal,
                     struct error *error)
{
    /* Each of the workers keeps such an arena for good. */
    if (is_rehearsal && size_bytes > channel->gpu->memory_bytes / 4)
        return error_fail(error, ERROR_LIMIT, "it needs over a quarter of the memory of gpu:%d",
                          channel->gpu->index);
    int index = 0;
    while (index < channel->arena_count && channel->arenas[index].size_bytes < size_bytes)
        index++;
    if (index == channel->arena_count && !add_arena(channel, size_bytes, error))
        return false;
    struct device_arena *arena = &channel->arenas[min_i64(index, channel->arena_count - 1)];
    arena->is_rehearsed |= is_rehearsal;
    channel->arena = arena->memory;
    channel->needed_bytes = max_i64((int64_t)channel->needed_bytes, (int64_t)size_bytes);
    return true;
}

size_t channel_spare_bytes(const struct channel *channel)
{
    if (channel->arena_count == 0)
        return 0;
    const struct device_arena *last = &channel->arenas[channel->arena_count - 1];
    bool is_large = last->size_bytes > channel->gpu->memory_bytes / 8;
    return is_large && !last->is_rehearsed ? last->size_bytes : 0;
}

void channel_trim(struct channel *channel)
{
    if (channel_spare_bytes(channel) > 0)
        release_arena(channel, channel->arena_count - 1);
}

struct replay *channel_replay(struct channel *channel, uint64_t plan_serial, int first_step)
{
    struct replay *replay = channel->replays, *oldest = replay, *end = replay + CHANNEL_REPLAYS;
    for (; replay < end && (replay->plan_serial != plan_serial ||
                            replay->first_step != first_step || replay->arena != channel->arena);
         replay++)
        if (replay->last_use < oldest->last_use)
            oldest = replay;
    if (replay == end) {
        replay = oldest;
        forget(channel, replay);
        *replay = (struct replay){plan_serial, first_step, .arena = channel->arena};
    }
    replay->last_use = ++channel->use_count;
    return replay;
}

bool channel_finish(struct channel *channel, bool ok, struct error *error)
{
    struct error late;
    if (channel->functions->wait(channel->stream, &late))
        return ok;
    /* The first news of a loss names the step that met it. */
    if (ok || (late.code == ERROR_FATAL && error->code != ERROR_FATAL))
        *error = late;
    return false;
}

bool channel_fail_allocation(struct channel *channel, size_t size_bytes, struct error *error)
{
    error_set(error, ERROR_BUSY, "out of memory on gpu:%d, which has no room for %.1f MB more",
              channel->gpu->index, (double)size_bytes / (1 << 20));
    return channel_finish(channel, false, error); /* a lost device allocates nothing either */
}
