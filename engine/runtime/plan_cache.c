#include "engine/runtime/plan_cache.h"

#include "engine/runtime/plan.h"

#include <pthread.h>
#include <string.h>

struct plan_cache {
    pthread_mutex_t lock;
    uint64_t hits, misses;
    int count;
    struct plan *plans[PLAN_CACHE_SIZE]; /* the latest first */
};

struct plan_cache *plan_cache_create(struct arena *arena)
{
    struct plan_cache *cache = arena_new(arena, struct plan_cache, 1);
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void plan_cache_release(struct plan_cache *cache)
{
    for (int i = 0; i < cache->count; i++)
        plan_release(cache->plans[i]);
    pthread_mutex_destroy(&cache->lock);
}

static bool same_key(const struct plan_key *a, const struct plan_key *b)
{
    return a->hash == b->hash && a->size_bytes == b->size_bytes &&
           memcmp(a->bytes, b->bytes, a->size_bytes) == 0;
}

static void put_first(struct plan_cache *cache, int from, struct plan *plan)
{
    memmove(cache->plans + 1, cache->plans, from * sizeof plan);
    cache->plans[0] = plan;
    atomic_fetch_add(&plan->references, 1);
}

struct plan *plan_cache_find(struct plan_cache *cache, const struct plan_key *key)
{
    struct plan *plan = NULL;
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; !plan && i < cache->count; i++) {
        if (same_key(&cache->plans[i]->key, key)) {
            plan = cache->plans[i];
            put_first(cache, i, plan);
        }
    }
    ++*(plan ? &cache->hits : &cache->misses);
    pthread_mutex_unlock(&cache->lock);
    return plan;
}

void plan_cache_add(struct plan_cache *cache, struct plan *plan)
{
    /* Two workers may have planned one shape at once. The spare plan ages out like any other. */
    pthread_mutex_lock(&cache->lock);
    struct plan *evicted = cache->count == PLAN_CACHE_SIZE ? cache->plans[--cache->count] : NULL;
    put_first(cache, cache->count++, plan);
    pthread_mutex_unlock(&cache->lock);
    if (evicted)
        plan_release(evicted);
}

void plan_cache_count(struct plan_cache *cache, uint64_t *hits, uint64_t *misses)
{
    pthread_mutex_lock(&cache->lock);
    *hits += cache->hits;
    *misses += cache->misses;
    pthread_mutex_unlock(&cache->lock);
}
