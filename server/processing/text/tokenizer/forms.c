/* Unicode's four normal forms. The library's own would lose the letters' origins. */
#include "server/processing/text/tokenizer/rules.h"

#include <stdlib.h>
#include <uninorm.h>

/* Nothing below the first decomposes, and nothing below the second joins what precedes it. */
enum { FIRST_DECOMPOSED = 0xA0, FIRST_COMBINING = 0x300 };

static int class_of(const struct letter *letter)
{
    return letter->code < FIRST_COMBINING ? 0 : uc_combining_class(letter->code);
}

static void add_decomposed(struct text *out, uint32_t code, bool is_compatible, int32_t change)
{
    ucs4_t parts[UC_DECOMPOSITION_MAX_LENGTH];
    int tag = UC_DECOMP_CANONICAL;
    int count = code < FIRST_DECOMPOSED ? 0 : uc_decomposition(code, &tag, parts);
    if (count <= 0 || (tag != UC_DECOMP_CANONICAL && !is_compatible)) {
        letters_add(out, code, (struct letter){.start = change});
        return;
    }
    for (int i = 0; i < count; i++)
        add_decomposed(out, parts[i], is_compatible, i ? 1 : change);
}

/* `end` holds the place meanwhile, which makes the sort stable. */
static int compare_marks(const void *left, const void *right)
{
    const struct letter *a = left, *b = right;
    return class_of(a) - class_of(b) ?: a->end - b->end;
}

static void order_marks(struct letter *letters, int64_t count)
{
    for (int64_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && class_of(&letters[end]); end++)
            letters[end].end = (int32_t)(end - first);
        if (end - first > 1)
            qsort(letters + first, end - first, sizeof *letters, compare_marks);
    }
}

/* Returns how many are left. */
static int64_t compose(struct letter *letters, int64_t count)
{
    struct letter *starter = NULL, *end = letters;
    for (const struct letter *letter = letters; letter < letters + count; letter++) {
        int class = class_of(letter);
        bool is_reachable = starter && (starter == end - 1 || class_of(end - 1) < class);
        uint32_t joined = is_reachable && letter->code >= FIRST_COMBINING
                              ? uc_composition(starter->code, letter->code)
                              : 0;
        if (joined) {
            *starter = (struct letter){joined, starter->start + letter->start - 1};
            continue;
        }
        starter = class == 0 ? end : starter;
        *end++ = *letter;
    }
    return end - letters;
}

static void normalize(struct letters in, struct text *out, bool is_compatible, bool is_composed)
{
    for (int64_t i = 0; i < in.count; i++)
        add_decomposed(out, in.at[i].code, is_compatible, 0);
    if (out->failed)
        return;
    struct letter *letters = (struct letter *)out->data;
    order_marks(letters, letters_in(out).count);
    if (is_composed)
        out->length = compose(letters, letters_in(out).count) * sizeof *letters;
    settle_origins(in, out);
}

#define FORM(name, is_compatible, is_composed)                                                    \
    void name(const struct rule *rule, struct letters in, struct text *out, struct text *scratch) \
    {                                                                                             \
        (void)rule, (void)scratch;                                                                \
        normalize(in, out, is_compatible, is_composed);                                           \
    }

FORM(to_nfd, false, false)
FORM(to_nfkd, true, false)
FORM(to_nfc, false, true)
FORM(to_nfkc, true, true)
