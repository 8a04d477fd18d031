/*
 * One thread's use of one GPU: a stream, arenas, and recordings of work that it has done before.
 */
#ifndef INFERD_RUNTIME_CHANNEL_H
#define INFERD_RUNTIME_CHANNEL_H

#include "engine/runtime/backend.h"

enum { CHANNEL_REPLAYS = 1024, CHANNEL_ARENAS = 4 };

/* Consecutive steps of one plan that have run on a channel. */
struct replay {
    uint64_t plan_serial;
    int first_step;
    int runs;
    uint64_t last_use;
    const char *arena; /* whose addresses it holds */
    struct recording *recording;
};

struct channel {
    struct channel *next;
    const struct gpu *gpu;
    const struct stream_functions *functions;
    struct stream *stream;

    /*
     * From the smallest up. A plan takes the first that is large enough, so one that a rehearsal
     * has used keeps its recordings when a larger one is added.
     */
    struct device_arena {
        char *memory;
        size_t size_bytes;
        bool is_rehearsed;
    } arenas[CHANNEL_ARENAS];
    int arena_count;
    char *arena;         /* that of the plan that is running */
    size_t needed_bytes; /* the most since executor_take_usage */

    uint64_t use_count;
    struct replay replays[CHANNEL_REPLAYS];
};

/* The one for a GPU in a list, or NULL. */
struct channel *channel_find(struct channel *list, const struct gpu *gpu);

/* The same, added to the list if it is missing. NULL, with the error set, on failure. */
struct channel *channel_open(struct channel **list, const struct gpu *gpu, struct error *error);
void channels_close(struct channel **list);

/* Sets `arena` to one that is at least this large. The stream must be idle. */
bool channel_reserve(struct channel *channel, size_t size_bytes, bool is_rehearsal,
                     struct error *error);

/* The size of an arena that is a large share of the GPU, and that no rehearsal needed; or 0. */
size_t channel_spare_bytes(const struct channel *channel);

/* Gives that one back. The stream must be idle. */
void channel_trim(struct channel *channel);

/* The entry for these steps, which may take the place of the one that was used longest ago. */
struct replay *channel_replay(struct channel *channel, uint64_t plan_serial, int first_step);

/* Waits for the stream after work that went well or, if not `ok`, has set the error already. */
bool channel_finish(struct channel *channel, bool ok, struct error *error);

/* For an allocation that failed. False. */
bool channel_fail_allocation(struct channel *channel, size_t size_bytes, struct error *error);

#endif
