/* Turns errors and refusals into replies, and logs and counts them. */
#include "server/protocol/protocol.h"

#include "server/common/log.h"
#include "server/protocol/codec/writer.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_LOGGED_PER_SECOND = 20 };

#define RETRY_AFTER_SECONDS "1"

/* Where the exchange is counted. */
static struct series *series_of(const struct exchange *exchange)
{
    const struct servable *servable = exchange->inference.servable;
    return servable ? servable->series : metrics_unmatched(exchange->front->service->metrics);
}

void reply_write_error(struct exchange *exchange)
{
    text_puts(&exchange->out, "{\"error\":");
    write_string(&exchange->out, exchange->error.message);
    text_puts(&exchange->out, "}\n");
}

static bool may_log(struct front *front)
{
    int64_t second = clock_now_ns() / 1000000000;
    if (atomic_exchange(&front->log_second, second) != second)
        atomic_store(&front->log_count, 0);
    return atomic_fetch_add(&front->log_count, 1) < MAX_LOGGED_PER_SECOND;
}

static void log_failure(const struct exchange *exchange)
{
    struct front *front = exchange->front;
    int status = exchange->reply.status;
    if (front->is_local || exchange_is_public(exchange) || exchange->client_left)
        return;
    struct trace trace = trace_read(exchange_header(exchange, TRACE_HEADER));
    const char *id = trace_format_id(front->service->tracer ? &exchange->trace : &trace,
                                     (char[TRACE_ID_STRING_BYTES]){0});
    if (may_log(front))
        log_printf(status == 500 ? LOG_ERROR : LOG_WARNING, "%d for %.20s %.200s%s%s: %s", status,
                   exchange->head.method, exchange->head.path, id ? " in trace " : "", id ?: "",
                   exchange->error.message);
}

static void add_error_headers(struct exchange *exchange)
{
    if (exchange->error.code == ERROR_UNAUTHENTICATED)
        reply_add_header(exchange, "WWW-Authenticate", "Bearer");
    if (exchange->reply.status == 503)
        reply_add_header(exchange, "Retry-After", RETRY_AFTER_SECONDS);
    reply_add_header(exchange, "Content-Type", "application/json");
}

static void complete_error(struct exchange *exchange)
{
    struct reply *reply = &exchange->reply;
    enum error_code code = exchange->error.code ?: ERROR_SYSTEM;
    reply->status = OUTCOMES[code].http_status;
    reply->grpc_status = reply->grpc_status ?: OUTCOMES[code].grpc_status;
    reply->error = exchange->error.message;
    reply->tail_count = 0;
    if (code != ERROR_WRONG_METHOD) {
        text_free(&reply->headers);
        reply->headers.account = NULL;
    }
    if (exchange->inference.servable)
        reply_add_count(exchange, VERSION_HEADER, exchange->inference.servable->version);
    if (!exchange->head.is_grpc)
        add_error_headers(exchange);

    /* The lack of room may be the very error. */
    struct text *out = &exchange->out;
    text_free(out);
    out->account = NULL;
    if (exchange->target.protocol->write_error)
        exchange->target.protocol->write_error(exchange);
    reply->body = (struct span){text_string(out), out->length};
    if (out->failed)
        reply->body = span_of(exchange->head.is_grpc ? "" : "{\"error\":\"out of memory\"}\n");
}

void reply_fail(struct exchange *exchange)
{
    if (exchange->reply.status)
        return;
    enum error_code code = exchange->error.code;
    if (code == ERROR_LIMIT)
        series_record_refusal(series_of(exchange), REFUSAL_TOO_LARGE);
    else if (code == ERROR_BUSY && exchange->account.was_refused)
        series_record_refusal(series_of(exchange), REFUSAL_BYTES_IN_FLIGHT);
    complete_error(exchange);
    if (code == ERROR_LIMIT || exchange->reply.status >= 500)
        log_failure(exchange);
}

void exchange_refuse(struct exchange *exchange, enum refusal reason, const char *format, ...)
{
    static const enum error_code CODES[REFUSAL_COUNT] = {
        [REFUSAL_TOO_LARGE] = ERROR_LIMIT,
        [REFUSAL_UNAUTHORIZED] = ERROR_UNAUTHENTICATED,
        [REFUSAL_FORBIDDEN] = ERROR_FORBIDDEN,
        [REFUSAL_FRAMING] = ERROR_INVALID,
    };
    if (exchange->reply.status)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(exchange->error.message, sizeof exchange->error.message, format, args);
    va_end(args);
    exchange->error.code = CODES[reason] ?: ERROR_BUSY;
    series_record_refusal(series_of(exchange), reason);
    complete_error(exchange);
    log_failure(exchange);
    text_free(&exchange->body.stored);
}

void exchange_cut_off(struct exchange *exchange, const char *reason)
{
    series_record_refusal(series_of(exchange), REFUSAL_SLOW_CLIENT);
    if (may_log(exchange->front))
        log_printf(LOG_WARNING, "cut off a slow client of %.20s %.200s: %s", exchange->head.method,
                   exchange->head.path, reason);
    if (exchange->reply.status)
        return;
    error_set(&exchange->error, ERROR_TOO_SLOW, "%s", reason);
    complete_error(exchange);
}

void front_cut_off(struct front *front, const char *reason)
{
    series_record_refusal(metrics_unmatched(front->service->metrics), REFUSAL_SLOW_CLIENT);
    if (may_log(front))
        log_printf(LOG_WARNING, "cut off an idle connection: %s", reason);
}
