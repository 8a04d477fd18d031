/*
 * SentencePiece's precompiled normalization, as the `tokenizers` library applies it: a short
 * grapheme is replaced whole by the entry of its shortest prefix, and all else goes by character.
 */
#include "server/processing/text/tokenizer/rules.h"

#include <unigbrk.h>

enum { MOST_GRAPHEME_BYTES = 5 };

bool charsmap_open(struct charsmap *map, struct span bytes)
{
    const uint32_t *words = (const uint32_t *)bytes.data;
    if (bytes.size < sizeof *words || words[0] < sizeof *words || words[0] % sizeof *words ||
        words[0] > bytes.size - sizeof *words)
        return false;
    *map = (struct charsmap){words + 1, words[0] / sizeof *words,
                             span_after(bytes, sizeof *words + words[0])};
    return true;
}

static uint32_t unit_at(const struct charsmap *map, uint32_t place)
{
    return place < map->unit_count ? map->units[place] : UINT32_MAX;
}

static uint32_t offset_of(uint32_t unit)
{
    return unit >> 10 << (unit & 1U << 9 ? 8 : 0);
}

/* The replacement of the shortest prefix that has one. Its `data` is NULL if none does. */
static struct span look_up(const struct charsmap *map, struct letters key)
{
    static const uint32_t IS_VALUE = 1U << 31, HAS_VALUE = 1U << 8;
    uint32_t place = offset_of(map->units[0]);
    for (int64_t i = 0; i < key.count; i++) {
        uint8_t bytes[4];
        for (int k = 0, count = u8_uctomb(bytes, key.at[i].code, sizeof bytes); k < count; k++) {
            uint32_t unit = unit_at(map, place ^= bytes[k]);
            if (!bytes[k] || (unit & (IS_VALUE | 0xFF)) != bytes[k])
                return (struct span){NULL};
            place ^= offset_of(unit);
            if (!(unit & HAS_VALUE))
                continue;
            uint32_t index = unit_at(map, place) & ~IS_VALUE;
            if (index >= map->replacements.size)
                return (struct span){NULL};
            struct span rest = span_after(map->replacements, index);
            return (struct span){rest.data, strnlen(rest.data, rest.size)};
        }
    }
    return (struct span){NULL};
}

static bool replace(const struct charsmap *map, struct letters old, struct text *out)
{
    struct span replacement = look_up(map, old);
    if (!replacement.data)
        return false;
    int64_t count = 0;
    for (; replacement.size; count++)
        letters_add(out, take_character(&replacement),
                    (struct letter){.start = count >= old.count});
    if (count < old.count && out->length)
        ((struct letter *)(out->data + out->length))[-1].start -= (int32_t)(old.count - count);
    return true;
}

/* For each letter, whether a grapheme starts with it. NULL if memory is short. */
static const char *find_breaks(struct letters in, struct text *scratch)
{
    uint32_t *codes = (uint32_t *)text_reserve(scratch, in.count * (sizeof *codes + 1));
    if (!codes)
        return NULL;
    for (int64_t i = 0; i < in.count; i++)
        codes[i] = in.at[i].code;
    char *breaks = (char *)(codes + in.count);
    u32_grapheme_breaks(codes, in.count, breaks);
    return breaks;
}

void apply_charsmap(const struct rule *rule, struct letters in, struct text *out,
                    struct text *scratch)
{
    const char *breaks = find_breaks(in, scratch);
    for (int64_t first = 0, end; breaks && first < in.count; first = end) {
        int64_t size_bytes = character_bytes(in.at[first].code);
        for (end = first + 1; end < in.count && !breaks[end]; end++)
            size_bytes += character_bytes(in.at[end].code);
        if (end - first > 1 && size_bytes <= MOST_GRAPHEME_BYTES &&
            replace(&rule->charsmap, letters_part(in, first, end), out))
            continue;
        for (int64_t i = first; i < end; i++)
            if (!replace(&rule->charsmap, letters_part(in, i, i + 1), out))
                letters_add(out, in.at[i].code, (struct letter){0});
    }
    settle_origins(in, out);
}
