#ifndef INFERD_COMMON_UTF8_H
#define INFERD_COMMON_UTF8_H

#include <stdbool.h>

/*
 * The bytes in the character that starts here, or 0 if none does; overlong forms and surrogates are
 * none. It reads no further than the first ASCII byte.
 */
int utf8_length(const char *string);

/* Replaces each byte that is not part of a character with '?'. Returns true if there was none. */
bool utf8_repair(char *string);

/* The string after its byte order mark, if it has one. */
const char *utf8_skip_mark(const char *string);

#endif
