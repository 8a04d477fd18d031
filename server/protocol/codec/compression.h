/* The gzip and deflate content codings. */
#ifndef INFERD_PROTOCOL_CODEC_COMPRESSION_H
#define INFERD_PROTOCOL_CODEC_COMPRESSION_H

#include "engine/engine.h"

enum coding { CODING_IDENTITY, CODING_GZIP, CODING_DEFLATE, CODING_UNKNOWN };

enum coding coding_from_name(struct span name);
const char *coding_name(enum coding coding);

/* The one that an Accept-Encoding header prefers, among those that are known. */
enum coding coding_accepted(const char *header);

/* Both append. Either coding may be inflated, and more than `max_bytes` of it is an ERROR_LIMIT. */
bool compression_inflate(struct span bytes, size_t max_bytes, struct text *out,
                         struct error *error);
bool compression_deflate(struct span bytes, enum coding coding, struct text *out,
                         struct error *error);

#endif
