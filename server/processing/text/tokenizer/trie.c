#include "server/processing/text/tokenizer/trie.h"

#include "server/processing/text/tokenizer/letters.h"

static void grow(struct pair_map *map, struct arena *arena)
{
    struct pair_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 64;
    map->slots = arena_alloc(arena, map->capacity, sizeof *map->slots);
    memset(map->slots, ABSENT, map->capacity * sizeof *map->slots);
    for (uint32_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value != ABSENT)
            *pair_map_slot(map, old.slots[i].left, old.slots[i].right) = old.slots[i];
}

void pair_map_put(struct pair_map *map, struct arena *arena, int32_t left, int32_t right,
                  int32_t value)
{
    if (map->count >= map->capacity / 8 * 5)
        grow(map, arena);
    struct pair_slot *slot = pair_map_slot(map, left, right);
    map->count += slot->value == ABSENT;
    *slot = (struct pair_slot){left, right, value};
}

void pair_map_move(struct pair_map *map, struct arena *arena)
{
    map->slots = arena_copy(arena, map->slots, map->capacity * sizeof *map->slots);
}

int32_t trie_walk(const struct trie *trie, int32_t node, struct span string)
{
    while (string.size && node != ABSENT)
        node = trie_step(trie, node, take_character(&string));
    return node;
}

void trie_put(struct trie *trie, struct arena *arena, struct span key, int32_t value)
{
    int32_t node = TRIE_ROOT, length = 0;
    for (; key.size; length++) {
        uint32_t character = take_character(&key);
        int32_t next = trie_step(trie, node, character);
        if (next == ABSENT) {
            trie->values = arena_grow(arena, trie->values, trie->edges.count, sizeof *trie->values);
            trie->values[trie->edges.count] = ABSENT;
            next = (int32_t)trie->edges.count + 1;
            pair_map_put(&trie->edges, arena, node, (int32_t)character, next);
        }
        node = next;
    }
    trie->values[node - 1] = value;
    trie->longest = (int32_t)max_i64(trie->longest, length);
}

void trie_move(struct trie *trie, struct arena *arena)
{
    pair_map_move(&trie->edges, arena);
    trie->values = arena_copy(arena, trie->values, trie->edges.count * sizeof *trie->values);
}
