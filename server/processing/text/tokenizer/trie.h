/* A map of pairs of numbers, and a trie of characters on top of it. They grow in a guarded arena.
 */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_TRIE_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_TRIE_H

#include "engine/engine.h"

enum { ABSENT = -1, TRIE_ROOT = 0 };

/* Ready to use when zeroed. */
struct pair_map {
    struct pair_slot {
        int32_t left, right, value; /* all are ABSENT in a free one */
    } * slots;
    uint32_t capacity, count;
};

static inline struct pair_slot *pair_map_slot(const struct pair_map *map, int32_t left,
                                              int32_t right)
{
    uint64_t hash = ((uint64_t)left * 0x1F3D5B79 + right) * 0x9E3779B97F4A7C15;
    for (uint32_t at = hash >> 32;; at++) {
        struct pair_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (slot->value == ABSENT || (slot->left == left && slot->right == right))
            return slot;
    }
}

static inline int32_t pair_map_get(const struct pair_map *map, int32_t left, int32_t right)
{
    return map->count ? pair_map_slot(map, left, right)->value : ABSENT;
}

void pair_map_put(struct pair_map *map, struct arena *arena, int32_t left, int32_t right,
                  int32_t value);

/* Copies it to another arena, and so leaves behind the room that it has outgrown. */
void pair_map_move(struct pair_map *map, struct arena *arena);

/* Ready to use when zeroed. Its keys are valid UTF-8, and not empty. */
struct trie {
    struct pair_map edges; /* a node and a character lead to a node */
    int32_t *values;       /* of each node but the root; ABSENT if no key ends there */
    int32_t longest;       /* key, in characters */
};

/* These three take ABSENT for a node, and then return it. */
static inline int32_t trie_step(const struct trie *trie, int32_t node, uint32_t character)
{
    return node == ABSENT ? ABSENT : pair_map_get(&trie->edges, node, (int32_t)character);
}

int32_t trie_walk(const struct trie *trie, int32_t node, struct span string);

static inline int32_t trie_value(const struct trie *trie, int32_t node)
{
    return node > TRIE_ROOT ? trie->values[node - 1] : ABSENT;
}

static inline int32_t trie_get(const struct trie *trie, struct span key)
{
    return trie_value(trie, trie_walk(trie, TRIE_ROOT, key));
}

void trie_put(struct trie *trie, struct arena *arena, struct span key, int32_t value);
void trie_move(struct trie *trie, struct arena *arena);

#endif
