/* The plans of one stage that were used last. Thread-safe. */
#ifndef INFERD_RUNTIME_PLAN_CACHE_H
#define INFERD_RUNTIME_PLAN_CACHE_H

#include "engine/base/arena.h"

#include <stdint.h>

enum { PLAN_CACHE_SIZE = 64, GPU_PLAN_CACHE_SIZE = 512 };

struct plan;
struct plan_cache;

struct plan_key {
    const void *bytes;
    size_t size_bytes;
    uint64_t hash;
};

struct plan_cache *plan_cache_create(struct arena *arena, bool uses_gpu);
void plan_cache_release(struct plan_cache *cache);

/* A reference to the plan for this key, or NULL. */
struct plan *plan_cache_find(struct plan_cache *cache, const struct plan_key *key);

/* Takes a reference of its own, and may evict another plan. */
void plan_cache_add(struct plan_cache *cache, struct plan *plan);

/* Adds to both. */
void plan_cache_count(struct plan_cache *cache, uint64_t *hits, uint64_t *misses);

#endif
