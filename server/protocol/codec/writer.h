/* Appends JSON to a text, straight from a tensor's memory. */
#ifndef INFERD_PROTOCOL_CODEC_WRITER_H
#define INFERD_PROTOCOL_CODEC_WRITER_H

#include "engine/engine.h"

/* In quotes. A byte that is not UTF-8 becomes '?'. */
void write_string(struct text *text, const char *string);

/* "key": */
void write_key(struct text *text, const char *key);

/* A comma, before every item but the one with index 0. */
void write_comma(struct text *text, int64_t index);

void write_number(struct text *text, enum dtype dtype, const void *element);
void write_integer(struct text *text, int64_t value);
void write_shape(struct text *text, const struct shape *shape);

/* As lists nested like its shape; a scalar is a bare number. */
void write_tensor(struct text *text, const struct tensor *tensor);

/* The same for one index of axis 0. */
void write_row(struct text *text, const struct tensor *tensor, int64_t row);

#endif
