/* The traceparent header, new ids, and sampling. */
#include "server/tracing/tracer.h"

#include <sys/random.h>

static const char DIGITS[] = "0123456789abcdef";

static bool is_zero(const uint8_t *bytes, int count)
{
    static const uint8_t ZEROS[TRACE_ID_BYTES];
    return memcmp(bytes, ZEROS, count) == 0;
}

/* Takes so many bytes in lower-case hexadecimal, and the dash or the end after them. */
static bool take_field(struct span *rest, uint8_t *bytes, size_t count)
{
    size_t length = 2 * count;
    if (rest->size < length || strspn(rest->data, DIGITS) != length ||
        (rest->size > length && rest->data[length] != '-'))
        return false;
    for (size_t i = 0; i < length; i++)
        bytes[i / 2] = (uint8_t)(bytes[i / 2] << 4 | (strchr(DIGITS, rest->data[i]) - DIGITS));
    *rest = span_after(*rest, length + (rest->size > length));
    return true;
}

struct trace trace_read(const char *traceparent)
{
    enum { FIRST_VERSION_BYTES = 55, NO_VERSION = 0xff, SAMPLED = 1 };
    struct trace trace = {0};
    struct span header = span_trim(span_of(traceparent ?: "")), rest = header;
    uint8_t version = 0, flags = 0;
    /* A later version may have more fields. */
    if (!take_field(&rest, &version, 1) || !take_field(&rest, trace.id, TRACE_ID_BYTES) ||
        !take_field(&rest, trace.parent, SPAN_ID_BYTES) || !take_field(&rest, &flags, 1) ||
        version == NO_VERSION || (version == 0 && header.size != FIRST_VERSION_BYTES) ||
        is_zero(trace.id, TRACE_ID_BYTES) || is_zero(trace.parent, SPAN_ID_BYTES))
        return (struct trace){0};
    trace.is_sampled = flags & SAMPLED;
    return trace;
}

bool trace_has_parent(const struct trace *trace)
{
    return !is_zero(trace->parent, SPAN_ID_BYTES);
}

const char *trace_format_id(const struct trace *trace, char string[TRACE_ID_STRING_BYTES])
{
    char *at = string;
    for (int i = 0; i < TRACE_ID_BYTES; i++) {
        *at++ = DIGITS[trace->id[i] >> 4];
        *at++ = DIGITS[trace->id[i] & 15];
    }
    *at = '\0';
    return is_zero(trace->id, TRACE_ID_BYTES) ? NULL : string;
}

/* A system call for every request would show in a small model's rate. */
void trace_draw_id(uint8_t *id, size_t size_bytes)
{
    static _Thread_local struct {
        uint8_t bytes[256]; /* getrandom() gives this many whole, and is never interrupted */
        size_t left;
    } stock;
    if (stock.left < size_bytes)
        stock.left = (size_t)max_i64(getrandom(stock.bytes, sizeof stock.bytes, 0), 0);
    stock.left -= (size_t)min_i64((int64_t)size_bytes, (int64_t)stock.left);
    memcpy(id, stock.bytes + stock.left, size_bytes);
}

/* By the last half of the id, as OpenTelemetry's own libraries do, so that all of them agree. */
void tracer_sample(const struct tracer *tracer, struct trace *trace)
{
    const struct trace_settings *settings = &tracer->settings;
    if (!trace_has_parent(trace))
        trace_draw_id(trace->id, TRACE_ID_BYTES);
    else if (settings->follows_parent)
        return;
    uint64_t point = 0;
    for (int i = TRACE_ID_BYTES / 2; i < TRACE_ID_BYTES; i++)
        point = point << 8 | trace->id[i];
    trace->is_sampled = (double)(point >> 11) * 0x1p-53 < settings->ratio;
}
