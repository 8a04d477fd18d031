#include "server/protocol/codec/body.h"

#include <inttypes.h>
#include <stdalign.h>

/* Addresses are taken in steps, so that a length that is only claimed costs few of them. */
enum { FIRST_STEP_BYTES = 1 << 20, GROWTH = 8 };

static size_t padding_bytes(const struct body *body)
{
    return -(size_t)max_i64(body->head_bytes, 0) % alignof(max_align_t);
}

static void start_storing(const struct body *body, struct text *text, size_t expected_bytes)
{
    static const char padding[alignof(max_align_t)];
    text_expect(text, padding_bytes(body) + expected_bytes);
    text_append(text, padding, padding_bytes(body));
}

/* The steps are counted down from the whole, so that growing moves at most a seventh of it. */
static int64_t next_step_bytes(const struct body *body, int64_t needed_bytes)
{
    int64_t size_bytes = body->announced_bytes;
    while (size_bytes > max_i64(needed_bytes * GROWTH, FIRST_STEP_BYTES))
        size_bytes = div_up(size_bytes, GROWTH);
    return max_i64(size_bytes, needed_bytes);
}

bool body_check_size(const struct body *body, int64_t size_bytes, struct error *error)
{
    return size_bytes <= body->max_bytes ||
           error_fail(error, ERROR_LIMIT, "the body is larger than %" PRId64 " bytes (%s)",
                      body->max_bytes, body->limit_name);
}

bool body_append(struct body *body, const void *bytes, size_t size_bytes, struct error *error)
{
    struct text *text = &body->stored;
    int64_t received = (int64_t)body_bytes(body).size;
    if (!body_check_size(body, received + (int64_t)size_bytes, error))
        return false;
    if (!text->data)
        start_storing(body, text, next_step_bytes(body, (int64_t)size_bytes));
    else if (text->capacity - text->length <= size_bytes)
        text_expect(text, next_step_bytes(body, received + (int64_t)size_bytes) - received);
    text_append(text, bytes, size_bytes);
    return !text->failed || error_no_memory(error);
}

bool body_unpack(struct body *body, struct error *error)
{
    struct span packed = body_bytes(body);
    if (body->coding == CODING_IDENTITY || !packed.size)
        return true;
    struct text plain = {.account = body->stored.account};
    start_storing(body, &plain, 0);
    bool ok = compression_inflate(packed, body->max_bytes, &plain, error);
    text_free(&body->stored);
    body->stored = plain;
    body->coding = CODING_IDENTITY;
    return ok;
}

struct span body_bytes(const struct body *body)
{
    const struct text *text = &body->stored;
    if (text->length <= padding_bytes(body))
        return span_of("");
    return span_after((struct span){text->data, text->length}, padding_bytes(body));
}

struct span body_head(const struct body *body)
{
    struct span head = body_bytes(body);
    if (body->head_bytes >= 0)
        head.size = min_i64(head.size, body->head_bytes);
    return head;
}
