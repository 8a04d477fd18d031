/* Requests whose items are texts, in whichever protocol. */
#ifndef INFERD_PROTOCOL_TEXTS_H
#define INFERD_PROTOCOL_TEXTS_H

#include "server/protocol/fields.h"

struct texts {
    int64_t count;
    struct span *first;
    struct span *second; /* NULL if none is a pair; `data` is NULL for one that is not */
    bool is_list;
};

/* What an item may be, besides a string. */
enum text_form {
    TEXTS_PLAIN,
    TEXTS_DOCUMENTS, /* {"text": "a"}, whose other keys are the client's own */
    TEXTS_PAIRS,     /* ["a"], ["a", "b"] or {"text": "a", "text_pair": "b"} */
    TEXTS_ONE_PAIR,  /* the same, but a bare list of strings is one item, and not many */
};

/* Reads one item or a list of them from the bookmark of `key`, which must have been there. */
bool texts_read(struct exchange *exchange, struct scanner scanner, const char *key,
                enum text_form form, struct texts *texts);
bool texts_give(struct exchange *exchange, const struct texts *texts);

/* Gives each text as the second of a pair, and wants FACT_RANKING and FACT_RELEVANCE. */
bool texts_rank(struct exchange *exchange, struct span query, const struct texts *texts);

/* The tokens that the model was given, over all rows. */
int64_t texts_token_count(const struct exchange *exchange);

/* How texts are cut and prompted; that, and what is kept of their vectors; and "model". */
extern const struct field TEXT_FIELDS[], EMBEDDING_FIELDS[];
#define MODEL_FIELD            \
    {                          \
        "model", FIELD_SKIPPED \
    }

extern const struct need TOKENIZER, EMBEDDER, RERANKER, TEXT_CLASSIFIER;

#endif
