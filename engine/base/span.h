/* Borrowed bytes, which need not end in a NUL. */
#ifndef INFERD_BASE_SPAN_H
#define INFERD_BASE_SPAN_H

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

struct span {
    const char *data;
    size_t size;
};

static inline struct span span_of(const char *string)
{
    return (struct span){string, strlen(string)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

static inline bool span_is(struct span span, const char *string)
{
    return span_equal(span, span_of(string));
}

static inline bool span_is_any_case(struct span span, const char *string)
{
    return span.size == strlen(string) && !strncasecmp(span.data, string, span.size);
}

static inline bool span_starts(struct span span, const char *prefix)
{
    return span.size >= strlen(prefix) && !memcmp(span.data, prefix, strlen(prefix));
}

static inline bool span_contains(struct span span, const char *string)
{
    return memmem(span.data, span.size, string, strlen(string)) != NULL;
}

/* What follows the first `count` bytes, of which there must be as many. */
static inline struct span span_after(struct span span, size_t count)
{
    return (struct span){span.data + count, span.size - count};
}

static inline struct span span_trim(struct span span)
{
    while (span.size && isspace((unsigned char)span.data[0]))
        span = span_after(span, 1);
    while (span.size && isspace((unsigned char)span.data[span.size - 1]))
        span.size--;
    return span;
}

static inline struct span span_without_bom(struct span span)
{
    return span_after(span, span_starts(span, "\xef\xbb\xbf") ? 3 : 0);
}

/* Of UTF-8: the bytes that continue no character. */
static inline int64_t span_count_characters(struct span span)
{
    int64_t count = 0;
    for (size_t i = 0; i < span.size; i++)
        count += (span.data[i] & 0xC0) != 0x80;
    return count;
}

/* The arguments of a "%.*s" that quotes a client's text, cut so that the message still fits. */
#define SPAN_QUOTE(span) (int)((span).size < 80 ? (span).size : 80), (span).data

#endif
