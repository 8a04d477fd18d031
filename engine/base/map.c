#include "engine/base/map.h"

#include <string.h>

struct map_entry {
    const char *key;
    void *value;
};

/* FNV-1a. */
uint64_t hash_bytes(const void *bytes, size_t size_bytes)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size_bytes; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash ^ hash >> 32;
}

static struct map_entry *find(const struct map *map, const char *key)
{
    for (size_t i = hash_bytes(key, strlen(key));; i++) {
        struct map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || strcmp(entry->key, key) == 0)
            return entry;
    }
}

void *map_get(const struct map *map, const char *key)
{
    return map->count ? find(map, key)->value : NULL;
}

bool map_put(struct map *map, struct arena *arena, const char *key, void *value)
{
    if (2 * map->count >= map->capacity) {
        struct map old = *map;
        size_t capacity = old.capacity ? 2 * old.capacity : 16;
        struct map_entry *entries = arena_new(arena, struct map_entry, capacity);
        if (!entries)
            return false;
        *map = (struct map){entries, old.count, capacity};
        for (size_t i = 0; i < old.capacity; i++)
            if (old.entries[i].key)
                *find(map, old.entries[i].key) = old.entries[i];
    }
    struct map_entry *entry = find(map, key);
    map->count += !entry->key;
    *entry = (struct map_entry){key, value};
    return true;
}
