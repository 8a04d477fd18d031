#include "engine/base/cache.h"

#include "engine/base/budget.h"
#include "engine/base/clock.h"

enum {
    SMALLEST_LISTED_BYTES = 128 << 10,
    OVERSIZE_FACTOR = 4,
    TICK_S = 1,
    IDLE_TICKS = 3,
    BRIEF_USE_NS = 2000000,
};

/* Its holder only ever tries a cache's lock, so the holder of that may wait for this one. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct cache *first;
static _Atomic int64_t tick;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_bool is_asked;
    bool is_stopping;
} tidier = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

void cache_list(struct cache *cache)
{
    pthread_mutex_lock(&list_lock);
    cache->next = first;
    cache->link = &first;
    if (first)
        first->link = &cache->next;
    first = cache;
    cache->is_listed = true;
    pthread_mutex_unlock(&list_lock);
}

/* What is freed was not taken by the job that this thread may be in. */
static void empty(struct cache *cache)
{
    struct budget_job *job = budget_switch(NULL);
    cache->empty(cache);
    cache->kept_bytes = 0;
    cache->is_oversized = false;
    budget_switch(job);
}

static bool is_large(const struct cache *cache)
{
    return cache->kept_bytes >= SMALLEST_LISTED_BYTES && cache->kept_bytes > cache->idle_bytes;
}

static bool is_stale(const struct cache *cache)
{
    return is_large(cache) && tick - cache->needed_tick >= IDLE_TICKS;
}

void cache_enter(struct cache *cache)
{
    pthread_mutex_lock(&cache->lock);
}

void cache_leave(struct cache *cache, size_t kept_bytes, size_t needed_bytes)
{
    bool is_oversized = needed_bytes < kept_bytes / OVERSIZE_FACTOR;
    atomic_store_explicit(&cache->is_oversized, is_oversized, memory_order_relaxed);
    if (!is_oversized || !is_large(cache))
        cache->needed_tick = tick;
    cache->kept_bytes = kept_bytes;
    /* A stream of small runs would otherwise keep what one large run left. */
    if (is_stale(cache))
        empty(cache);
    if (!cache->is_listed && cache->kept_bytes >= SMALLEST_LISTED_BYTES)
        cache_list(cache);
    if (is_large(cache))
        caches_ask_to_tidy();
    pthread_mutex_unlock(&cache->lock);
}

void cache_close(struct cache *cache)
{
    pthread_mutex_lock(&list_lock);
    if (cache->link)
        *cache->link = cache->next;
    if (cache->next)
        cache->next->link = cache->link;
    pthread_mutex_unlock(&list_lock);
    pthread_mutex_destroy(&cache->lock);
}

/* One that was last used for far less than it holds is worth a moment's wait. */
static bool try_to_enter(struct cache *cache, bool may_wait)
{
    if (!may_wait || !cache->is_oversized)
        return pthread_mutex_trylock(&cache->lock) == 0;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += BRIEF_USE_NS;
    until.tv_sec += until.tv_nsec / NS_PER_S;
    until.tv_nsec %= NS_PER_S;
    return pthread_mutex_timedlock(&cache->lock, &until) == 0;
}

/* Returns whether any is left that may go stale. */
static bool sweep(bool takes_all)
{
    bool has_more = false;
    pthread_mutex_lock(&list_lock);
    for (struct cache *cache = first; cache; cache = cache->next) {
        if (!try_to_enter(cache, takes_all)) {
            has_more = true;
            continue;
        }
        if (takes_all ? cache->kept_bytes >= SMALLEST_LISTED_BYTES : is_stale(cache))
            empty(cache);
        has_more |= is_large(cache);
        pthread_mutex_unlock(&cache->lock);
    }
    pthread_mutex_unlock(&list_lock);
    return has_more;
}

void caches_reclaim(void)
{
    sweep(true);
}

/* ---- The tidying thread ---------------------------------------------------------------------- */

/* False when it is time to stop. */
static bool await_tick(bool has_more)
{
    pthread_mutex_lock(&tidier.lock);
    while (!has_more && !tidier.is_asked && !tidier.is_stopping)
        pthread_cond_wait(&tidier.wake, &tidier.lock);
    tidier.is_asked = true;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += TICK_S;
    while (!tidier.is_stopping &&
           pthread_cond_clockwait(&tidier.wake, &tidier.lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    bool goes_on = !tidier.is_stopping;
    tidier.is_stopping = false;
    pthread_mutex_unlock(&tidier.lock);
    return goes_on;
}

void *caches_tidy(void *unused)
{
    for (bool has_more = false; await_tick(has_more);) {
        tick++;
        /* While there is more, it stays asked, and nobody has to wake it. */
        if (!has_more)
            tidier.is_asked = false;
        has_more = sweep(false);
        has_more |= budget_tidy();
    }
    return unused;
}

void caches_ask_to_tidy(void)
{
    if (tidier.is_asked)
        return;
    pthread_mutex_lock(&tidier.lock);
    tidier.is_asked = true;
    pthread_cond_signal(&tidier.wake);
    pthread_mutex_unlock(&tidier.lock);
}

void caches_stop_tidying(void)
{
    pthread_mutex_lock(&tidier.lock);
    tidier.is_stopping = true;
    pthread_cond_signal(&tidier.wake);
    pthread_mutex_unlock(&tidier.lock);
}
