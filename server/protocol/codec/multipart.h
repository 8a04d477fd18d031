/* Splits a multipart body (RFC 7578) that is all in memory. Parts point into it. */
#ifndef INFERD_PROTOCOL_CODEC_MULTIPART_H
#define INFERD_PROTOCOL_CODEC_MULTIPART_H

#include "engine/engine.h"

enum { MAX_BOUNDARY_BYTES = 200 }; /* the standard's own limit is 70 */

struct multipart {
    struct span rest; /* after the last boundary */
    char delimiter[MAX_BOUNDARY_BYTES + 3];
    size_t delimiter_bytes;
};

struct part {
    struct span name, filename; /* empty if there is none */
    struct span content;
};

/* `content_type` may be NULL. */
bool is_multipart(const char *content_type);
bool multipart_start(struct multipart *multipart, const char *content_type, struct span body,
                     struct error *error);

/* False after the last part, and then the error's code is ERROR_NONE. */
bool multipart_next(struct multipart *multipart, struct part *part, struct error *error);

#endif
