#include "engine/runtime/plan_cache.h"

#include "engine/base/cache.h"
#include "engine/runtime/plan.h"

#include <string.h>

enum { IDLE_BYTES = 8 << 20 };

struct plan_cache {
    struct cache memory; /* first, so that either leads to the other */
    size_t size_bytes;
    uint64_t hits, misses;
    int count, capacity;
    struct plan **plans; /* the latest first */
};

static void empty(struct cache *memory)
{
    struct plan_cache *cache = (struct plan_cache *)memory;
    while (cache->count > 0)
        plan_release(cache->plans[--cache->count]);
    cache->size_bytes = 0;
}

static void leave(struct plan_cache *cache, bool is_needed)
{
    cache_leave(&cache->memory, cache->size_bytes, is_needed ? cache->size_bytes : 0);
}

/* A GPU's recordings go with their plans, so those stay however long they are idle. */
struct plan_cache *plan_cache_create(struct arena *arena, bool uses_gpu)
{
    struct plan_cache *cache = arena_new(arena, struct plan_cache, 1);
    cache->memory = (struct cache){empty, uses_gpu ? SIZE_MAX : IDLE_BYTES};
    cache->capacity = uses_gpu ? GPU_PLAN_CACHE_SIZE : PLAN_CACHE_SIZE;
    cache->plans = arena_new(arena, struct plan *, cache->capacity);
    return cache;
}

void plan_cache_release(struct plan_cache *cache)
{
    cache_close(&cache->memory);
    empty(&cache->memory);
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
    cache_enter(&cache->memory);
    for (int i = 0; !plan && i < cache->count; i++) {
        if (same_key(&cache->plans[i]->key, key)) {
            plan = cache->plans[i];
            put_first(cache, i, plan);
        }
    }
    ++*(plan ? &cache->hits : &cache->misses);
    leave(cache, true);
    return plan;
}

void plan_cache_add(struct plan_cache *cache, struct plan *plan)
{
    /* Two workers may have planned one shape at once. The spare plan ages out like any other. */
    cache_enter(&cache->memory);
    struct plan *evicted = cache->count == cache->capacity ? cache->plans[--cache->count] : NULL;
    put_first(cache, cache->count++, plan);
    cache->size_bytes += plan->memory.size_bytes - (evicted ? evicted->memory.size_bytes : 0);
    leave(cache, true);
    if (evicted)
        plan_release(evicted);
}

void plan_cache_count(struct plan_cache *cache, uint64_t *hits, uint64_t *misses)
{
    cache_enter(&cache->memory);
    *hits += cache->hits;
    *misses += cache->misses;
    leave(cache, false);
}
