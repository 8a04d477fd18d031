/* A request's body: stored as it arrives, and then inflated. */
#ifndef INFERD_PROTOCOL_CODEC_BODY_H
#define INFERD_PROTOCOL_CODEC_BODY_H

#include "server/common/json/scanner.h"
#include "server/protocol/codec/compression.h"

/* Set all but the last before the first byte. */
struct body {
    int64_t announced_bytes, max_bytes;
    const char *limit_name;
    enum coding coding;

    /* If not negative, only so many bytes need parsing. What follows is aligned for any type. */
    int64_t head_bytes;
    struct text stored;
};

bool body_check_size(const struct body *body, int64_t size_bytes, struct error *error);
bool body_append(struct body *body, const void *bytes, size_t size_bytes, struct error *error);

/* Inflates it, unless there is no need. */
bool body_unpack(struct body *body, struct error *error);

/* All of it, which a NUL byte follows; and the part that needs parsing. */
struct span body_bytes(const struct body *body);
struct span body_head(const struct body *body);

#endif
