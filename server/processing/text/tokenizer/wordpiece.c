/* Vocabularies that are only looked up: of whole words, and of the longest pieces. */
#include "server/processing/text/tokenizer/words.h"

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct letters letters)
{
    int32_t id = ABSENT;
    return longest_match(&vocabulary->ids, TRIE_ROOT, letters, &id) == letters.count ? id : ABSENT;
}

void encode_word_level(struct encoder *encoder, struct letters word, struct text scratch[2])
{
    (void)scratch;
    const struct vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    int32_t id = vocabulary_find(vocabulary, word);
    encoder_emit(encoder, id == ABSENT ? vocabulary->unknown_id : id, word, false);
}

void encode_wordpiece(struct encoder *encoder, struct letters word, struct text scratch[2])
{
    (void)scratch;
    const struct vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    size_t length_before = encoder->tokens->length;
    int64_t done = 0;
    while (done < word.count && word.count <= vocabulary->longest_word) {
        int32_t id = ABSENT, node = done ? vocabulary->continuation_node : TRIE_ROOT;
        int64_t length = longest_match(&vocabulary->ids, node, letters_after(word, done), &id);
        if (!length)
            break;
        encoder_emit(encoder, id, letters_part(word, done, done + length), false);
        done += length;
    }
    if (done < word.count) {
        encoder->tokens->length = length_before;
        encoder_emit(encoder, vocabulary->unknown_id, word, false);
    }
}
