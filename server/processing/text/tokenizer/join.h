/* From tokens back to text, as far as that can be done. */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_JOIN_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_JOIN_H

#include "engine/engine.h"

struct tokenizer;

/* Appends tokens as text, as Transformers' convert_tokens_to_string() would. */
void tokenizer_join(const struct tokenizer *tokenizer, const struct span *tokens, int64_t count,
                    struct text *text);

#endif
