/* How each kind of vocabulary makes tokens of one word, which is not empty. */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_WORDS_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_WORDS_H

#include "server/processing/text/tokenizer/tokenizer.h"

/* Each is given two empty lists to work in. It just returns if one fails, or if it is cancelled. */
typedef void word_encoder(struct encoder *encoder, struct letters word, struct text scratch[2]);

word_encoder encode_wordpiece, encode_bpe, encode_unigram, encode_word_level;

/* Adds the token that these letters make. The first of a word is firm in any case. */
void encoder_emit(struct encoder *encoder, int32_t id, struct letters letters, bool is_firm);

/* The id of exactly these letters, or ABSENT. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct letters letters);

/* How many letters the longest key has that goes on from `node`, or 0. It sets `value`. */
static inline int64_t longest_match(const struct trie *trie, int32_t node, struct letters rest,
                                    int32_t *value)
{
    int64_t length = 0;
    for (int64_t i = 0; i < rest.count && (node = trie_step(trie, node, rest.at[i].code)) != ABSENT;
         i++) {
        if (trie_value(trie, node) != ABSENT) {
            *value = trie_value(trie, node);
            length = i + 1;
        }
    }
    return length;
}

#endif
