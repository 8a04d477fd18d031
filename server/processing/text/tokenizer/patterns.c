/*
 * The patterns that tokenizers split at and replace. The few regular expressions that models use
 * are spelt out here, so that none can take more than linear time.
 */
#include "server/processing/text/tokenizer/rules.h"

#include <unicase.h>

int64_t pattern_match(const struct pattern *pattern, struct letters rest)
{
    if (pattern->match)
        return pattern->match(rest);
    struct letters literal = pattern->literal;
    for (int64_t i = 0; i < literal.count; i++)
        if (i == rest.count || rest.at[i].code != literal.at[i].code)
            return 0;
    return literal.count;
}

/* ---- Kinds of character ---------------------------------------------------------------------- */

static bool is_blank(uint32_t character)
{
    return character == ' ';
}

static bool is_line_end(uint32_t character)
{
    return character == '\r' || character == '\n';
}

static bool is_other(uint32_t character)
{
    return !is_letter(character) && !is_space(character) && !is_number(character);
}

static bool is_symbol(uint32_t character)
{
    return !is_word_part(character) && !is_space(character);
}

int64_t match_space(struct letters rest)
{
    return is_space(rest.at->code);
}

int64_t match_punctuation(struct letters rest)
{
    uint32_t character = rest.at->code;
    return character < 0x80 ? character > ' ' && character < 0x7F && is_other(character)
                            : is_of(character, UC_CATEGORY_MASK_P);
}

int64_t match_digit(struct letters rest)
{
    return is_number(rest.at->code);
}

int64_t match_word_or_symbols(struct letters rest)
{
    return letters_run(rest, 0, is_word_part) ?: letters_run(rest, 0, is_symbol);
}

/* ---- Runs of white space --------------------------------------------------------------------- */

static int64_t match_blanks(struct letters rest)
{
    return letters_run(rest, 0, is_blank);
}

static int64_t match_spaces(struct letters rest)
{
    return letters_run(rest, 0, is_space);
}

static int64_t several(int64_t count)
{
    return count > 1 ? count : 0;
}

static int64_t match_several_blanks(struct letters rest)
{
    return several(match_blanks(rest));
}

static int64_t match_several_spaces(struct letters rest)
{
    return several(match_spaces(rest));
}

static int64_t match_deberta(struct letters rest)
{
    return match_several_spaces(rest) ?: is_line_end(rest.at->code) || rest.at->code == '\t';
}

/* ---- The words of byte-level vocabularies ---------------------------------------------------- */

static int64_t match_ascii(struct letters rest, const char *string, bool is_any_case)
{
    int64_t i = 0;
    for (; string[i]; i++) {
        uint32_t character = i < rest.count ? rest.at[i].code : 0;
        if ((is_any_case ? uc_tolower(uc_toupper(character)) : character) != (uint32_t)string[i])
            return 0;
    }
    return i;
}

static int64_t match_contraction(struct letters rest, bool is_any_case)
{
    static const char *const ENDINGS[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    int64_t length = 0;
    for (int i = 0; rest.at->code == '\'' && !length && i < COUNT_OF(ENDINGS); i++)
        length = match_ascii(rest, ENDINGS[i], is_any_case);
    return length;
}

/* A run of a kind, with the one letter before it if `has_lead`. */
static int64_t match_led_run(struct letters rest, bool has_lead, bool (*is_kind)(uint32_t))
{
    int64_t count = letters_run(rest, has_lead, is_kind);
    return count ? has_lead + count : 0;
}

/* The last of several spaces is left for the word that follows. */
static int64_t match_gap(struct letters rest)
{
    int64_t count = match_spaces(rest);
    return count - (count > 1 && count < rest.count);
}

int64_t match_gpt2(struct letters rest)
{
    bool has_lead = is_blank(rest.at->code);
    int64_t length = match_contraction(rest, false) ?: match_led_run(rest, has_lead, is_letter);
    length = length ?: match_led_run(rest, has_lead, is_number);
    length = length ?: match_led_run(rest, has_lead, is_other);
    return length ?: match_gap(rest);
}

static int64_t match_gpt4(struct letters rest, int64_t most_digits)
{
    uint32_t first = rest.at->code;
    if (is_number(first))
        return letters_run(letters_part(rest, 0, min_i64(rest.count, most_digits)), 0, is_number);
    int64_t length =
        match_contraction(rest, true)
            ?: match_led_run(rest, !is_letter(first) && !is_line_end(first), is_letter);
    if (length)
        return length;
    if ((length = match_led_run(rest, is_blank(first), is_other)))
        return length + letters_run(rest, length, is_line_end);
    for (length = match_spaces(rest); length > 0 && !is_line_end(rest.at[length - 1].code);)
        length--;
    return length ?: match_gap(rest);
}

static int64_t match_qwen(struct letters rest)
{
    return match_gpt4(rest, 1);
}

static int64_t match_llama(struct letters rest)
{
    return match_gpt4(rest, 3);
}

static int64_t match_clip(struct letters rest)
{
    int64_t length = match_contraction(rest, false) ?: letters_run(rest, 0, is_letter);
    length = length ?: match_digit(rest);
    return length ?: letters_run(rest, 0, is_other);
}

static int64_t match_clip_or_mark(struct letters rest)
{
    int64_t length =
        match_ascii(rest, "<|startoftext|>", false) ?: match_ascii(rest, "<|endoftext|>", false);
    return length ?: match_clip(rest);
}

#define CONTRACTION "'s|'t|'re|'ve|'m|'ll|'d"
#define GPT4(digits)                                             \
    "(?i:" CONTRACTION ")|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define CLIP CONTRACTION "|[\\p{L}]+|[\\p{N}]|[^\\s\\p{L}\\p{N}]+"

static const struct {
    const char *regex;
    matcher *match;
} REGEXES[] = {
    {" +", match_blanks},
    {" {2,}", match_several_blanks},
    {"\\s", match_space},
    {"\\s+", match_spaces},
    {"\\s{2,}", match_several_spaces},
    {"\\s{2,}|[\\n\\r\\t]", match_deberta},
    {CONTRACTION "| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+", match_gpt2},
    {GPT4("\\p{N}"), match_qwen},
    {GPT4("\\p{N}{1,3}"), match_llama},
    {CLIP, match_clip},
    {"<\\|startoftext\\|>|<\\|endoftext\\|>|" CLIP, match_clip_or_mark},
};

matcher *matcher_of_regex(const char *regex)
{
    for (int i = 0; i < COUNT_OF(REGEXES); i++)
        if (strcmp(regex, REGEXES[i].regex) == 0)
            return REGEXES[i].match;
    return NULL;
}
