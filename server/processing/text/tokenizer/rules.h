/* What a tokenizer does to a text before it looks words up: it rewrites it, and splits it. */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_RULES_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_RULES_H

#include "server/processing/text/tokenizer/letters.h"

/* ---- Patterns -------------------------------------------------------------------------------- */

/* How many letters match at the start of `rest`, which is not empty. */
typedef int64_t matcher(struct letters rest);

struct pattern {
    matcher *match; /* or NULL, for the literal */
    struct letters literal;
};

int64_t pattern_match(const struct pattern *pattern, struct letters rest);

/* NULL unless it is one of the regular expressions that are known by their text. */
matcher *matcher_of_regex(const char *regex);

matcher match_space, match_punctuation, match_digit, match_word_or_symbols, match_gpt2;

/* ---- Rules ----------------------------------------------------------------------------------- */

/* SentencePiece's table of replacements: a double-array trie of bytes, and the strings. */
struct charsmap {
    const uint32_t *units;
    uint32_t unit_count;
    struct span replacements; /* each ends with a NUL */
};

/* It borrows the bytes, which are aligned. False if they are no such table. */
bool charsmap_open(struct charsmap *map, struct span bytes);

/* What a split does with the matches of its pattern. */
enum behavior { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS };

struct rule;

/* Appends letters to `out`. `in` is not empty. `scratch` is empty, and the function's to use. */
typedef void rewriter(const struct rule *rule, struct letters in, struct text *out,
                      struct text *scratch);

struct rule {
    rewriter *rewrite; /* or NULL, for a split */
    struct pattern pattern;
    enum behavior behavior;
    bool is_inverted;       /* what lies between the matches counts as the matches */
    struct letters content; /* that is put in */
    struct charsmap charsmap;
};

enum { MAX_RULES = 24 };

struct rules {
    int count;
    struct rule items[MAX_RULES];
};

/* A character at a time. */
rewriter clean_for_bert, clean_for_nmt, space_ideographs, drop_nonspacing_marks, drop_marks,
    to_lowercase, spell_bytes;

rewriter strip_left, strip_right, replace_matches, prepend;

/* They prepend one character unless it is there; the second, only where the whole text starts. */
rewriter ensure_prefix, ensure_first_prefix;

rewriter to_nfd, to_nfkd, to_nfc, to_nfkc, apply_charsmap;

/*
 * For a rewriter whose letters do not come from one letter each. It leaves a change in `start`: 1
 * for a letter that is put in, 0 for one that takes the place of the next of `in`, and -N for one
 * that takes the place of N more. This gives them their origins, as the `tokenizers` library does.
 */
void settle_origins(struct letters in, struct text *out);

#endif
