/*
 * A tokenizer, as Hugging Face's files describe one. A text goes through its added tokens, its
 * normalizer, its pre-tokenizer and its vocabulary. It never changes once it is loaded.
 */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_TOKENIZER_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_TOKENIZER_H

#include "server/processing/text/tokenizer/rules.h"
#include "server/processing/text/tokenizer/trie.h"

enum vocabulary_kind { WORDPIECE, BPE, UNIGRAM, WORD_LEVEL };

struct vocabulary {
    enum vocabulary_kind kind;
    struct trie ids;
    int32_t unknown_id; /* may be ABSENT for BPE, which then drops what it does not know */

    struct span continuation, word_end; /* that mark a piece within a word, and at its end */
    int32_t continuation_node;
    const int32_t *byte_ids; /* of <0x00> to <0xFF>, if they stand in for unknown characters */

    int longest_word; /* WordPiece's */

    /* BPE's. */
    struct pair_map ranks;     /* of the merge of two ids */
    const int32_t *merged_ids; /* by rank */
    bool fuses_unknowns, takes_whole_words;

    /* Unigram's. */
    const double *scores;
    double unknown_score;
};

struct added_token {
    int32_t id;
    bool is_single_word, strips_left, strips_right;
};

/* What goes around the texts of a row. */
struct template
{
    int count, special_count;
    const struct template_item {
        int text; /* 0 or 1, or ABSENT for a special token */
        int32_t id, type;
    } * items;
};

struct tokenizer {
    int32_t added_count;
    struct added_token *added;
    struct trie added_as_typed, added_as_normalized; /* places in that list */
    struct rules normalizer, pre_tokenizer;
    struct vocabulary vocabulary;

    struct template templates[2]; /* for one text, and for a pair */
    bool trims_offsets;           /* of the spaces at the ends of a token... */
    bool keeps_first_space;       /* ...but for one before the first */

    int32_t id_count, pad_id;
    struct span *spellings; /* by id; empty for one that is not used */

    /* What the files say of lengths and positions. The first two are 0 where they say nothing. */
    int max_tokens, position_count, first_position;
    bool truncates_left;
};

/* ---- Loading --------------------------------------------------------------------------------- */

bool tokenizer_is_in(const char *folder);

/* With `lowercase`, the normalizer is made to do so. All that it holds is in the arena. */
const struct tokenizer *tokenizer_load(const char *folder, bool lowercase, struct arena *arena,
                                       struct error *error);

/* ---- Encoding -------------------------------------------------------------------------------- */

struct token {
    int32_t id, word;
    int32_t start, end;                      /* bytes of the text */
    int32_t leading_spaces, trailing_spaces; /* counted only if the tokenizer trims them */
    bool is_firm; /* the tokens before it would be the same, whatever lay far beyond it */
};

/* The tokens of a text, or of one end of it. Ready to use when zeroed, but for its account. */
struct encoding {
    struct text list;
    struct span text;
    bool is_whole;   /* there are no more to be had... */
    bool is_clipped; /* ...if only because the text goes on too far with too few */
};

static inline int64_t encoding_count(const struct encoding *encoding)
{
    return (int64_t)(encoding->list.length / sizeof(struct token));
}

static inline struct token *encoding_at(const struct encoding *encoding, int64_t index)
{
    return (struct token *)encoding->list.data + index;
}

/* The room that one thread needs to encode texts, which is kept from one to the next. */
struct encoder {
    const struct tokenizer *tokenizer;
    const struct team *team;
    struct text *tokens;
    int32_t word;
    struct text buffers[MAX_RULES + 5];
};

struct encoder encoder_start(const struct tokenizer *tokenizer, const struct team *team,
                             struct account *account);
void encoder_free(struct encoder *encoder);

/*
 * Encodes `encoding->text`, which is valid UTF-8 of under 2 GB. Of a long one it may give only the
 * first tokens, or with `from_end` the last, but then there are more than `wanted`.
 */
bool encoder_run(struct encoder *encoder, struct encoding *encoding, int64_t wanted, bool from_end,
                 struct error *error);

/* Appends a string as the normalizer leaves it. */
bool encoder_normalize(struct encoder *encoder, struct span string, struct text *result,
                       struct error *error);

#endif
