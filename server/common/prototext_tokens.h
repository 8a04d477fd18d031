/* The words, numbers, strings and signs of protobuf's text format. */
#ifndef INFERD_COMMON_PROTOTEXT_TOKENS_H
#define INFERD_COMMON_PROTOTEXT_TOKENS_H

#include "engine/engine.h"

struct tokens {
    const char *path;
    const char *at; /* the text ends with its only NUL byte */
    int line;
    struct error *error;
};

/* Moves past spaces and comments, and returns the byte there. */
char tokens_peek(struct tokens *tokens);

/* Takes the sign if it is next. */
bool tokens_take(struct tokens *tokens, char sign);

/* A name, or a number without its sign. It is empty if neither is next. */
struct span tokens_take_word(struct tokens *tokens);

bool tokens_has_string(struct tokens *tokens);

/* Appends the bytes of the strings that stand next to each other. */
bool tokens_take_string(struct tokens *tokens, struct text *bytes);

/* Each is false. The first says what is there instead. */
bool tokens_expect(struct tokens *tokens, const char *key, const char *expected);
#define tokens_fail(tokens, ...)                             \
    (error_set((tokens)->error, ERROR_INVALID, __VA_ARGS__), \
     error_wrap((tokens)->error, "%s:%d", (tokens)->path, (tokens)->line))

#endif
