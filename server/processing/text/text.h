/* The facts that lead from texts to a model's inputs. All are of the whole pipeline. */
#ifndef INFERD_PROCESSING_TEXT_TEXT_H
#define INFERD_PROCESSING_TEXT_TEXT_H

#include "server/processing/pipeline.h"
#include "server/processing/text/tokenizer/join.h"

/* ---- What a request gives -------------------------------------------------------------------- */

/* BYTES [rows], in UTF-8. A pipeline has this fact, and the rest, only if it takes text. */
#define FACT_TEXTS "text"

/*
 * The others are optional. The second texts of pairs are BYTES [rows], whose `data` is NULL in a
 * row that is no pair. A lone first text, such as a query, goes with each of them.
 */
#define FACT_SECOND_TEXTS "text_pair"

/* Scalars. */
#define FACT_PROMPT_NAME "prompt_name"       /* BYTES: one of text.prompts, for text.prompt */
#define FACT_TRUNCATE "truncate"             /* BOOL, for text.truncate: cut, or else refuse */
#define FACT_TRUNCATE_LEFT "truncate_left"   /* BOOL: keep the end of a text that is cut */
#define FACT_SPECIAL_TOKENS "special_tokens" /* BOOL: add [CLS] and the like; true if absent */
#define FACT_UNLIMITED "unlimited"           /* BOOL: neither cut nor refuse; no model will run */
#define FACT_MAX_TOKENS "max_tokens"         /* INT64: a limit, if it is under the model's */
#define FACT_SECOND_MAX_TOKENS "second_max_tokens" /* INT64: a second text is first cut to this */

/*
 * An INT64 scalar. With it, a lone text that is too long is not cut, but becomes several rows, each
 * of which repeats so many tokens of the one before.
 */
#define FACT_OVERLAP "overlap"

/* ---- What is made of them -------------------------------------------------------------------- */

/* INT64 [rows]. */
#define FACT_TOKEN_COUNTS "token_counts"
#define FACT_PROMPT_COUNTS "prompt_counts" /* the prompt's tokens and those before it, or 0 */
#define FACT_ROW_TEXTS "row_texts"         /* the text that each is from: see FACT_OVERLAP */

/* An INT64 scalar: the rows that were cut. */
#define FACT_TRUNCATED "truncated"

/*
 * These are [tokens], with the rows end to end and no padding. The model's inputs are made of them,
 * as [rows, length], padded on the right.
 */
#define FACT_TOKEN_IDS "token_ids"       /* INT32 */
#define FACT_TOKEN_TYPES "token_types"   /* INT32 */
#define FACT_TOKENS "tokens"             /* BYTES, as the vocabulary spells them */
#define FACT_SPECIAL_MASK "special_mask" /* BOOL: the template put it there */

/*
 * INT32 [tokens, 2]: the bytes where each starts and ends in its own text, which does not include
 * the prompt. Both are 0 for the template's tokens and the prompt's.
 */
#define FACT_OFFSETS "offsets"

/* ---- What holds for every request ------------------------------------------------------------ */

struct text_info {
    const struct tokenizer *tokenizer;
    int max_tokens;       /* of a row, with the template's */
    bool truncate;        /* unless the request says otherwise */
    int ids, mask, types; /* the inputs that are made; the last two may be NO_VALUE */
    int32_t unknown_id;   /* or -1 */

    /* What a token within a word starts with, such as "##"; empty if the vocabulary has none. */
    struct span continuation;
};

/* NULL if the pipeline takes no text. */
const struct text_info *text_info_of(const struct pipeline *pipeline);

#endif
