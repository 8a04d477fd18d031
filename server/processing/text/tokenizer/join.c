#include "server/processing/text/tokenizer/join.h"

#include "server/processing/text/tokenizer/tokenizer.h"

#include <stdlib.h>

enum { METASPACE = 0x2581 };

/* WordPiece's decoder puts no space before these. */
static bool clings(struct span token)
{
    static const char *const STARTS[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (int i = 0; i < COUNT_OF(STARTS); i++)
        if (span_starts(token, STARTS[i]))
            return true;
    return false;
}

static void put_piece(struct span token, struct span continuation, bool is_first, struct text *out)
{
    bool goes_on = continuation.size && token.size >= continuation.size &&
                   !memcmp(token.data, continuation.data, continuation.size);
    if (!is_first && goes_on)
        token = span_after(token, continuation.size);
    else if (!is_first && !clings(token))
        text_puts(out, " ");
    text_append(out, token.data, token.size);
}

/* A token with a character that spells no byte, as an added one may have, stands for itself. */
static void put_bytes(struct span token, struct text *out)
{
    size_t length_before = out->length;
    for (struct span rest = token; rest.size;) {
        uint32_t character = take_character(&rest);
        int byte = character < 0x100 ? (int)character : 0;
        while (byte < 0x100 && byte_spelling(byte) != character)
            byte++;
        if (byte == 0x100) {
            out->length = length_before;
            text_append(out, token.data, token.size);
            return;
        }
        text_append(out, &(char){(char)byte}, 1);
    }
}

static void put_with_spaces(struct span token, bool is_first, struct text *out)
{
    while (token.size) {
        uint32_t character = take_character(&token);
        if (character != METASPACE || !is_first)
            put_character(out, character == METASPACE ? ' ' : character);
    }
}

static bool spells_bytes(const struct tokenizer *tokenizer)
{
    for (int i = 0; i < tokenizer->pre_tokenizer.count; i++)
        if (tokenizer->pre_tokenizer.items[i].rewrite == spell_bytes)
            return true;
    return false;
}

static void put_token(const struct tokenizer *tokenizer, struct span token, bool is_first,
                      struct text *out)
{
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct span mark = vocabulary->word_end;
    bool ends_word = mark.size && token.size >= mark.size &&
                     span_equal(span_after(token, token.size - mark.size), mark);
    token.size -= ends_word ? mark.size : 0;
    if (vocabulary->byte_ids && token.size == strlen("<0x00>") && span_starts(token, "<0x"))
        text_append(out, &(char){(char)strtol((char[]){token.data[3], token.data[4], 0}, NULL, 16)},
                    1);
    else if (spells_bytes(tokenizer))
        put_bytes(token, out);
    else if (vocabulary->continuation.size || vocabulary->kind == WORD_LEVEL)
        put_piece(token, vocabulary->continuation, is_first, out);
    else
        put_with_spaces(token, is_first, out);
    if (ends_word)
        text_puts(out, " ");
}

void tokenizer_join(const struct tokenizer *tokenizer, const struct span *tokens, int64_t count,
                    struct text *text)
{
    struct text bytes = {.account = text->account};
    for (int64_t i = 0; i < count; i++)
        put_token(tokenizer, tokens[i], i == 0, &bytes);
    /* Tokens may hold parts of a character. */
    for (struct span rest = {bytes.data, bytes.length}; rest.size;)
        put_character(text, take_character(&rest));
    text->failed |= bytes.failed;
    text_free(&bytes);
}
