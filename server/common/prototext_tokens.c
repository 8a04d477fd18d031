#include "server/common/prototext_tokens.h"

#include <unistr.h>

char tokens_peek(struct tokens *tokens)
{
    for (;; tokens->at++) {
        if (*tokens->at == '#')
            tokens->at += strcspn(tokens->at, "\r\n");
        if (!isspace((unsigned char)*tokens->at))
            return *tokens->at;
        tokens->line += *tokens->at == '\n' || (*tokens->at == '\r' && tokens->at[1] != '\n');
    }
}

bool tokens_take(struct tokens *tokens, char sign)
{
    bool is_next = tokens_peek(tokens) == sign;
    tokens->at += is_next;
    return is_next;
}

static struct span word_at(const char *start)
{
    const char *end = start;
    bool is_number = isdigit((unsigned char)*start) || *start == '.';
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '.' ||
           (is_number && (*end == '-' || *end == '+') && tolower((unsigned char)end[-1]) == 'e'))
        end++;
    return (struct span){start, end - start};
}

struct span tokens_take_word(struct tokens *tokens)
{
    tokens_peek(tokens);
    struct span word = word_at(tokens->at);
    tokens->at += word.size;
    return word;
}

bool tokens_has_string(struct tokens *tokens)
{
    return tokens_peek(tokens) == '"' || *tokens->at == '\'';
}

/* Returns how many there were, up to `most`. */
static int take_digits(struct tokens *tokens, int base, int most, uint32_t *number)
{
    static const char DIGITS[] = "0123456789abcdef";
    const char *digit;
    int count = 0;
    for (*number = 0;
         count < most && (digit = memchr(DIGITS, tolower((unsigned char)*tokens->at), base));
         count++, tokens->at++)
        *number = *number * base + (uint32_t)(digit - DIGITS);
    return count;
}

static bool take_character(struct tokens *tokens, int digit_count, struct text *bytes)
{
    uint32_t character, low;
    if (take_digits(tokens, 16, digit_count, &character) < digit_count)
        return false;
    if (character >> 10 == 0xD800 >> 10 && strncmp(tokens->at, "\\u", 2) == 0) {
        tokens->at += 2;
        if (take_digits(tokens, 16, 4, &low) < 4 || low >> 10 != 0xDC00 >> 10)
            return false;
        character = 0x10000 + ((character & 0x3FF) << 10 | (low & 0x3FF));
    }
    uint8_t encoded[4];
    int length = u8_uctomb(encoded, character, sizeof encoded);
    text_append(bytes, encoded, max_i64(length, 0));
    return length > 0;
}

/* After its backslash. */
static bool take_escape(struct tokens *tokens, struct text *bytes)
{
    static const char LETTERS[] = "abfnrtv\\?'\"", MEANINGS[] = "\a\b\f\n\r\t\v\\?'\"";
    uint32_t byte;
    if (take_digits(tokens, 8, 3, &byte) == 0) {
        char letter = *tokens->at;
        if (!letter)
            return false;
        tokens->at++;
        if (letter == 'u' || letter == 'U')
            return take_character(tokens, letter == 'u' ? 4 : 8, bytes);
        if (strchr(LETTERS, letter))
            byte = (unsigned char)MEANINGS[strchr(LETTERS, letter) - LETTERS];
        else if ((letter != 'x' && letter != 'X') || take_digits(tokens, 16, 2, &byte) == 0)
            return false;
    }
    text_append(bytes, &(char){(char)byte}, 1);
    return true;
}

bool tokens_take_string(struct tokens *tokens, struct text *bytes)
{
    while (tokens_has_string(tokens)) {
        const char stops[] = {*tokens->at++, '\\', '\n', '\r', '\0'};
        for (char stop = '\\'; stop != stops[0];) {
            size_t length = strcspn(tokens->at, stops);
            text_append(bytes, tokens->at, length);
            stop = tokens->at[length];
            if (stop != stops[0] && stop != '\\')
                return tokens_fail(tokens, "a string has no closing %c on its line", stops[0]);
            tokens->at += length + 1;
            if (stop == '\\' && !take_escape(tokens, bytes))
                return tokens_fail(tokens, "a string has an escape that means nothing; a backslash "
                                           "is written \\\\");
        }
    }
    return !bytes->failed || error_no_memory(tokens->error);
}

bool tokens_expect(struct tokens *tokens, const char *key, const char *expected)
{
    const char *colon = *key ? ": " : "";
    ucs4_t character;
    if (!tokens_peek(tokens))
        return tokens_fail(tokens, "%s%sexpected %s, but the file ends", key, colon, expected);
    if (u8_strmbtouc(&character, (const uint8_t *)tokens->at) != 1)
        return tokens_fail(tokens,
                           "%s%sexpected %s, but got a character that is not ASCII, such as a "
                           "curly quote or a space that was pasted from a page",
                           key, colon, expected);
    struct span found = {tokens->at, strcspn(tokens->at, " \t\r\n")};
    return tokens_fail(tokens, "%s%sexpected %s, but got %.*s%s", key, colon, expected,
                       SPAN_QUOTE(found), *tokens->at == '/' ? "; a comment starts with #" : "");
}
