/* Byte-pair encoding: neighbours merge, the lowest rank first, and the leftmost of equals. */
#include "server/processing/text/tokenizer/words.h"

struct symbol {
    int32_t id;
    int32_t size_bytes; /* 0 once it is part of the one before */
    int32_t previous, next;
};

/* ---- A heap of possible merges, each with its rank above its place --------------------------- */

static void push(struct text *heap, uint64_t merge)
{
    text_append(heap, &merge, sizeof merge);
    if (heap->failed)
        return;
    uint64_t *merges = (uint64_t *)heap->data;
    size_t at = heap->length / sizeof merge - 1;
    for (; at > 0 && merges[(at - 1) / 2] > merge; at = (at - 1) / 2)
        merges[at] = merges[(at - 1) / 2];
    merges[at] = merge;
}

static uint64_t pop(struct text *heap)
{
    uint64_t *merges = (uint64_t *)heap->data, first = merges[0];
    size_t count = (heap->length -= sizeof first) / sizeof first, at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && merges[child + 1] < merges[child];
        if (merges[child] >= merges[count])
            break;
        merges[at] = merges[child];
    }
    merges[at] = merges[count];
    return first;
}

/* ---- A word ---------------------------------------------------------------------------------- */

static void add_symbol(struct text *symbols, int32_t id, int32_t size_bytes)
{
    int32_t place = (int32_t)(symbols->length / sizeof(struct symbol));
    text_append(symbols, &(struct symbol){id, size_bytes, place - 1, place + 1},
                sizeof(struct symbol));
}

static void spell(const struct vocabulary *vocabulary, struct letters word, struct text *symbols)
{
    const struct trie *ids = &vocabulary->ids;
    bool was_unknown = false;
    for (int64_t i = 0; i < word.count && !symbols->failed; i++) {
        int32_t node =
            trie_step(ids, i ? vocabulary->continuation_node : TRIE_ROOT, word.at[i].code);
        int32_t id =
            trie_value(ids, i + 1 < word.count ? node : trie_walk(ids, node, vocabulary->word_end));
        uint8_t bytes[4];
        int size_bytes = u8_uctomb(bytes, word.at[i].code, sizeof bytes);
        if (id != ABSENT)
            add_symbol(symbols, id, size_bytes);
        else if (vocabulary->byte_ids)
            for (int k = 0; k < size_bytes; k++)
                add_symbol(symbols, vocabulary->byte_ids[bytes[k]], 1);
        else if (vocabulary->unknown_id == ABSENT)
            continue;
        else if (was_unknown && vocabulary->fuses_unknowns)
            ((struct symbol *)(symbols->data + symbols->length))[-1].size_bytes += size_bytes;
        else
            add_symbol(symbols, vocabulary->unknown_id, size_bytes);
        was_unknown = id == ABSENT;
    }
}

/* That of the merge of a symbol with the next, or ABSENT. */
static int32_t rank_at(const struct vocabulary *vocabulary, const struct symbol *symbols,
                       int32_t place)
{
    if (place == ABSENT || !symbols[place].size_bytes || symbols[place].next == ABSENT)
        return ABSENT;
    return pair_map_get(&vocabulary->ranks, symbols[place].id, symbols[symbols[place].next].id);
}

static void offer(const struct vocabulary *vocabulary, const struct symbol *symbols, int32_t place,
                  struct text *heap)
{
    int32_t rank = rank_at(vocabulary, symbols, place);
    if (rank != ABSENT)
        push(heap, (uint64_t)rank << 32 | (uint32_t)place);
}

static void merge_all(const struct encoder *encoder, struct symbol *symbols, int32_t count,
                      struct text *heap)
{
    const struct vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    symbols[count - 1].next = ABSENT;
    for (int32_t place = 0; place < count; place++)
        offer(vocabulary, symbols, place, heap);
    while (heap->length && !team_is_cancelled(encoder->team)) {
        uint64_t merge = pop(heap);
        int32_t place = (int32_t)(merge & UINT32_MAX), id = vocabulary->merged_ids[merge >> 32];
        int32_t rank = rank_at(vocabulary, symbols, place);
        if (rank == ABSENT || vocabulary->merged_ids[rank] != id)
            continue; /* one of the two has merged otherwise since */
        struct symbol *left = &symbols[place], *right = &symbols[left->next];
        *left =
            (struct symbol){id, left->size_bytes + right->size_bytes, left->previous, right->next};
        right->size_bytes = 0;
        if (left->next != ABSENT)
            symbols[left->next].previous = place;
        offer(vocabulary, symbols, left->previous, heap);
        offer(vocabulary, symbols, place, heap);
    }
}

/* A token has each letter that it has a byte of. */
static void emit_all(struct encoder *encoder, const struct symbol *symbols, struct letters word)
{
    int64_t last = 0, done_bytes = 0, through_last_bytes = character_bytes(word.at->code);
    for (int32_t place = 0; place != ABSENT; place = symbols[place].next) {
        int64_t first = last + (done_bytes == through_last_bytes);
        done_bytes += symbols[place].size_bytes;
        while (through_last_bytes < done_bytes)
            through_last_bytes += character_bytes(word.at[++last].code);
        encoder_emit(encoder, symbols[place].id, letters_part(word, first, last + 1), false);
    }
}

void encode_bpe(struct encoder *encoder, struct letters word, struct text scratch[2])
{
    const struct vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    int32_t id = vocabulary->takes_whole_words ? vocabulary_find(vocabulary, word) : ABSENT;
    if (id != ABSENT) {
        encoder_emit(encoder, id, word, false);
        return;
    }
    spell(vocabulary, word, &scratch[0]);
    struct symbol *symbols = (struct symbol *)scratch[0].data;
    if (!scratch[0].length)
        return;
    merge_all(encoder, symbols, (int32_t)(scratch[0].length / sizeof *symbols), &scratch[1]);
    emit_all(encoder, symbols, word);
}
