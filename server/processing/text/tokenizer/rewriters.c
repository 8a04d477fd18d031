/* The rewriters that need no table of their own. */
#include "server/processing/text/tokenizer/rules.h"

#include <unicase.h>

/* ---- A character at a time ------------------------------------------------------------------- */

/* Defines a rewriter by what it appends for one letter. */
#define BY_LETTER(name)                                                                           \
    static inline void name##_letter(struct letter letter, struct text *out);                     \
    void name(const struct rule *rule, struct letters in, struct text *out, struct text *scratch) \
    {                                                                                             \
        (void)rule, (void)scratch;                                                                \
        for (int64_t i = 0; i < in.count; i++)                                                    \
            name##_letter(in.at[i], out);                                                         \
    }                                                                                             \
    static inline void name##_letter(struct letter letter, struct text *out)

enum { REPLACEMENT_CHARACTER = 0xFFFD, CAPITAL_I_WITH_DOT = 0x130, COMBINING_DOT_ABOVE = 0x307 };

static bool is_within(uint32_t character, const uint32_t (*ranges)[2], int count)
{
    for (int i = 0; i < count && character >= ranges[i][0]; i++)
        if (character <= ranges[i][1])
            return true;
    return false;
}

BY_LETTER(clean_for_bert)
{
    uint32_t code = letter.code;
    bool is_kept = (code >= ' ' && code < 0x7F) || code == '\t' || code == '\n' || code == '\r' ||
                   (code != REPLACEMENT_CHARACTER &&
                    !is_of(code, UC_CATEGORY_MASK_Cc | UC_CATEGORY_MASK_Cf | UC_CATEGORY_MASK_Co));
    if (is_kept)
        letters_add(out, is_space(code) ? ' ' : code, letter);
}

BY_LETTER(clean_for_nmt)
{
    static const uint32_t DROPPED[][2] = {{1, 8},       {0xB, 0xB},   {0xE, 0x1F},
                                          {0x7F, 0x7F}, {0x8F, 0x8F}, {0x9F, 0x9F}};
    static const uint32_t BLANKS[][2] = {{9, 0xD},         {0x1680, 0x1680}, {0x200B, 0x200F},
                                         {0x2028, 0x2029}, {0x2581, 0x2581}, {0xFEFF, 0xFEFF},
                                         {0xFFFD, 0xFFFD}};
    if (!is_within(letter.code, DROPPED, COUNT_OF(DROPPED)))
        letters_add(out, is_within(letter.code, BLANKS, COUNT_OF(BLANKS)) ? ' ' : letter.code,
                    letter);
}

BY_LETTER(space_ideographs)
{
    static const uint32_t IDEOGRAPHS[][2] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
    };
    bool is_ideograph = is_within(letter.code, IDEOGRAPHS, COUNT_OF(IDEOGRAPHS));
    if (is_ideograph)
        letters_add(out, ' ', letter);
    letters_add(out, letter.code, letter);
    if (is_ideograph)
        letters_add(out, ' ', letter);
}

BY_LETTER(drop_nonspacing_marks)
{
    if (letter.code < 0x80 || !is_of(letter.code, UC_CATEGORY_MASK_Mn))
        letters_add(out, letter.code, letter);
}

BY_LETTER(drop_marks)
{
    if (letter.code < 0x80 || !is_of(letter.code, UC_CATEGORY_MASK_M))
        letters_add(out, letter.code, letter);
}

/* With no regard to the neighbours, so no sigma is final. */
BY_LETTER(to_lowercase)
{
    uint32_t code = letter.code;
    letters_add(out,
                code >= 0x80      ? uc_tolower(code)
                : code - 'A' < 26 ? code | 0x20
                                  : code,
                letter);
    if (code == CAPITAL_I_WITH_DOT)
        letters_add(out, COMBINING_DOT_ABOVE, letter);
}

BY_LETTER(spell_bytes)
{
    uint8_t bytes[4];
    int count = u8_uctomb(bytes, letter.code, sizeof bytes);
    for (int i = 0; i < count; i++)
        letters_add(out, byte_spelling(bytes[i]), letter);
}

/* ---- Whole pieces ---------------------------------------------------------------------------- */

void strip_left(const struct rule *rule, struct letters in, struct text *out, struct text *scratch)
{
    (void)rule, (void)scratch;
    letters_append(out, letters_after(in, letters_run(in, 0, is_space)));
}

void strip_right(const struct rule *rule, struct letters in, struct text *out, struct text *scratch)
{
    (void)rule, (void)scratch;
    letters_append(out, letters_part(in, 0, in.count - letters_last_run(in, is_space)));
}

static void put_content(const struct rule *rule, struct letter origin, struct text *out)
{
    for (int64_t i = 0; i < rule->content.count; i++)
        letters_add(out, rule->content.at[i].code, origin);
}

void replace_matches(const struct rule *rule, struct letters in, struct text *out,
                     struct text *scratch)
{
    (void)scratch;
    while (in.count) {
        int64_t length = pattern_match(&rule->pattern, in);
        if (length)
            put_content(rule, in.at[length - 1], out);
        else
            letters_add(out, in.at->code, *in.at);
        in = letters_after(in, length ?: 1);
    }
}

void prepend(const struct rule *rule, struct letters in, struct text *out, struct text *scratch)
{
    (void)scratch;
    put_content(rule, *in.at, out);
    letters_append(out, in);
}

void ensure_prefix(const struct rule *rule, struct letters in, struct text *out,
                   struct text *scratch)
{
    if (in.at->code == rule->content.at->code)
        letters_append(out, in);
    else
        prepend(rule, in, out, scratch);
}

void ensure_first_prefix(const struct rule *rule, struct letters in, struct text *out,
                         struct text *scratch)
{
    if (in.at->start == 0)
        ensure_prefix(rule, in, out, scratch);
    else
        letters_append(out, in);
}

void settle_origins(struct letters in, struct text *out)
{
    struct letter *letter = (struct letter *)out->data;
    for (int64_t i = 0, next = 0, count = letters_in(out).count; i < count; i++, letter++) {
        int32_t change = letter->start;
        const struct letter *origin = &in.at[clamp_i64(next - (change > 0), 0, in.count - 1)];
        next += change > 0 ? 0 : 1 - change;
        *letter = (struct letter){letter->code, origin->start, origin->end};
    }
}
