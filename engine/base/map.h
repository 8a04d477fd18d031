/* A hash map from strings to pointers, in an arena. */
#ifndef INFERD_BASE_MAP_H
#define INFERD_BASE_MAP_H

#include "engine/base/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* Ready to use when zeroed. */
struct map {
    struct map_entry *entries;
    size_t count, capacity;
};

void *map_get(const struct map *map, const char *key); /* NULL if absent */

/* Adds or replaces. The key is borrowed. False if memory is short, in an arena that can fail. */
bool map_put(struct map *map, struct arena *arena, const char *key, void *value);

uint64_t hash_bytes(const void *bytes, size_t size_bytes);

#endif
