/* Appends JSON to a text, straight from a tensor's memory. */
#ifndef INFERD_PROTOCOL_CODEC_WRITER_H
#define INFERD_PROTOCOL_CODEC_WRITER_H

#include "engine/engine.h"

/* In quotes. A byte that is not UTF-8 becomes '?'. */
void write_string(struct text *text, const char *string);
void write_text(struct text *text, struct span string);

/* "key": */
void write_key(struct text *text, const char *key);

/* A comma, before every item but the one with index 0. */
void write_comma(struct text *text, int64_t index);

void write_number(struct text *text, enum dtype dtype, const void *element);
void write_integer(struct text *text, int64_t value);
void write_shape(struct text *text, const struct shape *shape);

/* As nested lists; a scalar is bare. A string that is not UTF-8 becomes {"b64": "..."}. */
void write_tensor(struct text *text, const struct tensor *tensor);

/* The same for one index of axis 0, or for all, and perhaps with every string in that form. */
enum { WHOLE_TENSOR = -1 };
void write_row(struct text *text, const struct tensor *tensor, int64_t row, bool wraps_strings);

/* Fails the text now if it has no room even for the brackets, which an empty tensor has too. */
void write_make_room(struct text *text, const struct tensor *tensor);

#endif
