/* Completes replies, and turns errors into them. */
#include "server/protocol/protocol.h"

#include "server/common/log.h"
#include "server/protocol/codec/writer.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_LOGGED_PER_SECOND = 20 };

static const int STATUSES[] = {
    [ERROR_NONE] = 500,        [ERROR_INVALID] = 400,
    [ERROR_UNSUPPORTED] = 400, [ERROR_NOT_FOUND] = 404,
    [ERROR_LIMIT] = 413,       [ERROR_BUSY] = 503,
    [ERROR_DEADLINE] = 504,    [ERROR_SYSTEM] = 500,
    [ERROR_FATAL] = 503,       [ERROR_CANCELLED] = STATUS_CLIENT_LEFT,
};

void reply_add_header(struct call *call, const char *name, const char *value)
{
    struct api_reply *reply = &call->reply;
    if (!value || reply->header_count == MAX_REPLY_HEADERS)
        return;
    reply->headers[reply->header_count].name = name;
    reply->headers[reply->header_count++].value = value;
}

static int append_json(const char *bytes, size_t size_bytes, void *text)
{
    text_append(text, bytes, size_bytes);
    return 0;
}

bool reply_json(struct call *call, json_t *json)
{
    size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(15);
    bool ok = json && json_dump_callback(json, append_json, &call->out, flags) == 0;
    json_decref(json);
    text_puts(&call->out, "\n");
    return ok || error_no_memory(&call->error);
}

static void drop(json_t **json)
{
    json_decref(*json);
    *json = NULL;
}

void json_list_add(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0)
        drop(list);
}

void json_object_add(json_t **object, const char *key, json_t *item)
{
    if (json_object_set_new(*object, key, item) != 0)
        drop(object);
}

static void complete(struct call *call, int status, struct span body)
{
    call->reply.status = status;
    call->reply.body = body.data;
    call->reply.body_bytes = body.size;
    if (body.size)
        reply_add_header(call, "Content-Type", call->content_type);
}

void reply_succeed(struct call *call)
{
    if (call->out.failed) {
        error_no_memory(&call->error);
        reply_fail(call);
        return;
    }
    /* The work is done, so a reply is never refused; but while it lasts, new requests may be. */
    atomic_fetch_add(&call->api->inflight_bytes, call->out.length);
    call->held_bytes += call->out.length;
    complete(call, 200, (struct span){text_string(&call->out), call->out.length});
}

static void log_failure(const struct call *call, int status)
{
    struct api *api = call->api;
    int64_t second = clock_now_ns() / 1000000000;
    if (atomic_exchange(&api->log_second, second) != second)
        atomic_store(&api->log_count, 0);
    if (!api->is_quiet && atomic_fetch_add(&api->log_count, 1) < MAX_LOGGED_PER_SECOND)
        log_printf(status == 500 ? LOG_ERROR : LOG_WARNING, "%d for %.20s %.200s: %s", status,
                   call->request.method, call->request.path, call->error.message);
}

void reply_fail(struct call *call)
{
    if (call->reply.status)
        return;
    int status = call->error_status ? call->error_status : STATUSES[call->error.code];
    if (status == 413)
        series_record_refusal(call_series(call), REFUSAL_TOO_LARGE);
    bool is_refusal = call->error.code == ERROR_BUSY || status == 413 || status >= 500;
    if (is_refusal && !call_is_public(call) && !call->client_left)
        log_failure(call, status);

    if (status != 405)
        call->reply.header_count = 0;
    if (status == 401)
        reply_add_header(call, "WWW-Authenticate", "Bearer");
    if (status == 503)
        reply_add_header(call, "Retry-After",
                         arena_printf(&call->arena, "%d", RETRY_AFTER_SECONDS));

    text_free(&call->out);
    text_puts(&call->out, "{\"error\":");
    write_string(&call->out, call->error.message);
    text_puts(&call->out, "}\n");
    call->content_type = "application/json";
    call->reply.error = call->error.message;
    complete(call, status,
             span_of(call->out.failed ? "{\"error\":\"out of memory\"}\n" : call->out.data));
}

void call_refuse(struct call *call, enum refusal reason, const char *format, ...)
{
    if (call->reply.status)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(call->error.message, sizeof call->error.message, format, args);
    va_end(args);
    call->error.code = ERROR_BUSY;
    call->error_status = reason == REFUSAL_UNAUTHORIZED  ? 401
                         : reason == REFUSAL_FORBIDDEN   ? 403
                         : reason == REFUSAL_FRAMING     ? 400
                         : reason == REFUSAL_SLOW_CLIENT ? 408
                                                         : 0;
    series_record_refusal(call_series(call), reason);
    reply_fail(call);
}
