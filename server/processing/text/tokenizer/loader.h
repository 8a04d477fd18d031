/* What the parts of a tokenizer's load share. Each function sets the loader's error if it fails. */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_LOADER_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_LOADER_H

#include "server/common/config.h"
#include "server/processing/text/tokenizer/tokenizer.h"

enum { MAX_TOKENIZER_BYTES = 256 << 20, MAX_TOKEN_ID = (1 << 22) - 1 };

enum document {
    TOKENIZER_JSON,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS_MAP,
    ADDED_TOKENS_JSON,
    MODEL_CONFIG,
    DOCUMENT_COUNT
};

/* Transformers' classes of tokenizer that have settings of their own. */
enum family { OTHER_FAMILY, BERT_FAMILY, MPNET_FAMILY, ROBERTA_FAMILY, GPT2_FAMILY };

struct loader {
    struct tokenizer *tokenizer;
    const char *folder;
    bool lowercase;
    enum family family;

    /* Both are guarded. The second, and all below, is freed after the load. */
    struct arena *arena, scratch;
    struct config documents[DOCUMENT_COUNT]; /* zeroed for a file that is not there */
    struct trie added_ids;                   /* by their content */
    struct text buffer;
    struct encoder encoder;
    struct error *error;
};

/* ---- documents.c ----------------------------------------------------------------------------- */

const char *loader_path(struct loader *loader, const char *name);

/*
 * Reads JSON as Python writes it, with infinities, vast integers and repeated keys. The bulk of a
 * tokenizer.json, model.vocab and model.merges, is left in the source, and stands as its offset.
 */
bool loader_read_document(struct loader *loader, enum document document, const char *name);

static inline struct config_value loader_get(const struct loader *loader, enum document document,
                                             const char *key)
{
    return config_get(config_root(&loader->documents[document]), key);
}

/* A string that must be there, as long-lived as the document. */
bool loader_string(struct loader *loader, struct config_value value, struct span *string);

/* Fails with "<name> is not built", and what is. Always false. */
bool loader_refuse(struct loader *loader, struct config_value value, const char *built);

/* ---- vocabulary.c ---------------------------------------------------------------------------- */

bool read_json_vocabulary(struct loader *loader);
bool read_vocab_txt(struct loader *loader, struct span unknown_token);
bool read_vocab_json_and_merges(struct loader *loader);

/* Notes how an id is spelt. */
void spell_token(struct loader *loader, int32_t id, struct span spelling);

/* ---- components.c ---------------------------------------------------------------------------- */

bool read_normalizer(struct loader *loader, struct config_value value);
bool read_pre_tokenizer(struct loader *loader, struct config_value value);

/* The same for a family that needs no tokenizer.json. */
bool add_usual_rules(struct loader *loader);

/* ---- templates.c ----------------------------------------------------------------------------- */

bool read_post_processor(struct loader *loader, struct config_value value);

/* BERT's templates, or else RoBERTa's. */
void set_usual_templates(struct loader *loader, int32_t first_id, int32_t separator_id,
                         bool is_bert);
void set_bare_templates(struct loader *loader);

/* ---- added.c --------------------------------------------------------------------------------- */

/* What the files, or else the family, have for a key such as "unk_token". It may be empty. */
struct span special_token(const struct loader *loader, const char *key);

/* Of a token that was added, or is in the vocabulary. Else ABSENT. */
int32_t loader_find(const struct loader *loader, struct span token);

/* After the vocabulary and the normalizer. */
bool read_added_tokens(struct loader *loader);

#endif
