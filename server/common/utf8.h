#ifndef INFERD_COMMON_UTF8_H
#define INFERD_COMMON_UTF8_H

#include "engine/engine.h"

#include <jansson.h>
#include <unistr.h>

/* Whether it steers a terminal, breaks a line, or changes the order in which text is shown. */
bool utf8_is_control(uint32_t character);

bool utf8_is_valid(struct span text);

/* Replaces each byte that is not part of a character with '?'. Returns true if there was none. */
bool utf8_repair(char *string);

/* A JSON string of a repaired copy, for names that come from a file. NULL if memory is short. */
json_t *utf8_json(const char *string);
json_t *utf8_json_n(const char *string, size_t length);

/* Reads a file of text into an empty `text`, without its byte order mark. */
bool utf8_read_file(struct text *text, const char *path, size_t max_bytes, struct error *error);

#endif
