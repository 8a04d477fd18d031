/*
 * A cache is memory that is kept only for speed: a worker's arena, plans, spare buffers. It is
 * emptied when the budget runs short, and when it has not been needed for a few seconds.
 */
#ifndef INFERD_BASE_CACHE_H
#define INFERD_BASE_CACHE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ready to use when zeroed and given `empty`. It must not move. */
struct cache {
    void (*empty)(struct cache *cache); /* called by any thread, but never while it is entered */
    size_t idle_bytes;                  /* so much may stay, however long it is not needed */

    pthread_mutex_t lock;
    size_t kept_bytes;
    int64_t needed_tick;
    atomic_bool is_oversized;
    struct cache *next, **link;
    bool is_listed;
};

/* Its memory may be used between these two, by one thread at a time. */
void cache_enter(struct cache *cache);
void cache_leave(struct cache *cache, size_t kept_bytes, size_t needed_bytes);

/* cache_leave() does this in time. Do it first for a cache that another's `empty` enters. */
void cache_list(struct cache *cache);

/* Before its owner frees it. */
void cache_close(struct cache *cache);

/* Empties all that are not in use. */
void caches_reclaim(void);

/* The body of a thread that returns idle memory to the system. It sleeps while there is none. */
void *caches_tidy(void *unused);
void caches_ask_to_tidy(void);
void caches_stop_tidying(void);

#endif
