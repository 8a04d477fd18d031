/* One request and its reply, between libmicrohttpd and the API. */
#include "server/common/header.h"
#include "server/common/log.h"
#include "server/transport/http/server.h"

#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /*
     * Many clients write their whole body before they read, and would see a reset rather than an
     * early refusal. So a refused body is read and dropped, up to this much past the limit.
     */
    MAX_DISCARD_BYTES = 256 << 20,

    MAX_ID_BYTES = 128,
    MAX_AUTHORITY_BYTES = 300, /* more than any name and port */
};

struct exchange {
    struct http_server *server;
    struct MHD_Connection *connection;
    struct peer *peer;
    int fd;
    struct call *call;
    const char *method, *path;
    int64_t started_ns, announced_bytes, received_bytes;
    bool is_started, is_answered, has_hung_up, is_misframed;
    char id[MAX_ID_BYTES + 1]; /* empty if there is none */

    /*
     * Set by the call's end and by call_start()'s return. If that is first, the connection sleeps.
     */
    atomic_bool has_met;
};

static const char *header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

/* ---- Connections ----------------------------------------------------------------------------- */

/* A client that has only closed its own half, and still waits for the reply, looks the same. */
static bool has_left(void *context)
{
    const struct exchange *exchange = context;
    struct pollfd socket = {exchange->fd, POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

/* ---- The reply ------------------------------------------------------------------------------- */

/* The library reads trailers as loosely as headers, so what follows them is not trusted. */
static bool is_last_on_connection(const struct exchange *exchange)
{
    const struct http_server *server = exchange->server;
    return server->is_stopping || server->api.service->is_draining ||
           peer_is_surplus(exchange->peer) || exchange->is_misframed ||
           MHD_get_connection_values(exchange->connection, MHD_FOOTER_KIND, NULL, NULL) > 0;
}

static enum MHD_Result answer(struct exchange *exchange)
{
    struct http_server *server = exchange->server;
    const struct api_reply *reply = call_reply(exchange->call);
    struct MHD_Response *response = MHD_create_response_from_buffer(
        reply->body_bytes, (void *)reply->body, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    bool ok = true;
    for (int i = 0; i < reply->header_count; i++)
        ok &= MHD_add_response_header(response, reply->headers[i].name, reply->headers[i].value);
    if (*exchange->id)
        MHD_add_response_header(response, "X-Request-Id", exchange->id);
    if (server->settings->cors_origin)
        cors_add_headers(response, server->door, header(exchange, "Origin"),
                         strcmp(exchange->method, "OPTIONS") == 0);
    if (is_last_on_connection(exchange))
        MHD_add_response_header(response, "Connection", "close");
    exchange->is_answered = ok && MHD_queue_response(exchange->connection, reply->status, response);
    MHD_destroy_response(response);
    if (exchange->is_answered && exchange->is_started) {
        atomic_store_explicit(&server->last_activity_ns, clock_now_ns(), memory_order_relaxed);
        atomic_fetch_add(&server->sending_count, 1);
        atomic_fetch_sub(&server->running_count, 1);
    }
    return exchange->is_answered ? MHD_YES : MHD_NO;
}

/* ---- The headers ----------------------------------------------------------------------------- */

static bool is_plain_id(const char *id)
{
    size_t length = 0;
    while (isgraph((unsigned char)id[length]))
        length++;
    return length > 0 && length <= MAX_ID_BYTES && !id[length];
}

static void choose_id(struct exchange *exchange)
{
    struct http_server *server = exchange->server;
    const char *id = header(exchange, "X-Request-Id");
    if (id && is_plain_id(id))
        snprintf(exchange->id, sizeof exchange->id, "%s", id);
    else if (server->settings->access_log)
        snprintf(exchange->id, sizeof exchange->id, "%08" PRIx32 "-%" PRIu64, server->id_prefix,
                 atomic_fetch_add(&server->id_count, 1) + 1);
}

/* The path of a target, which may be a whole URL. `authority` then gets its host. */
static const char *split_target(const char *target, char authority[MAX_AUTHORITY_BYTES])
{
    if (strncasecmp(target, "http://", 7) != 0 && strncasecmp(target, "https://", 8) != 0)
        return target;
    const char *host = strchr(target, '/') + 2, *path = strchrnul(host, '/');
    if (path - host >= MAX_AUTHORITY_BYTES)
        return target;
    snprintf(authority, MAX_AUTHORITY_BYTES, "%.*s", (int)(path - host), host);
    return *path ? path : "/";
}

static const char *look_up(void *exchange, const char *name)
{
    return header(exchange, name);
}

static void admit(struct exchange *exchange, const char *authority)
{
    const struct http_server *server = exchange->server;
    const char *method = exchange->method;
    struct visitor visitor = {
        .header = look_up,
        .context = exchange,
        .authority = *authority ? authority : NULL,
        .is_on_loopback = server->is_on_loopback,
        .only_reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ||
                      strcmp(method, "OPTIONS") == 0,
        .is_public = call_is_public(exchange->call),
    };
    struct denial denial;
    if (!door_admits(server->door, &visitor, &denial))
        call_refuse(exchange->call, denial.reason, "%s", denial.message);
    else if (!visitor.is_public && peer_is_surplus(exchange->peer))
        call_refuse(exchange->call, REFUSAL_CONNECTIONS,
                    "%" PRId64 " connections are already open (--max-connections); try again",
                    server->max_connections);
    else
        call_admit(exchange->call);
}

static int64_t max_received_bytes(const struct exchange *exchange)
{
    return exchange->server->settings->max_body_bytes + MAX_DISCARD_BYTES;
}

/* The body is not read, since nobody can say where it ends. */
static enum MHD_Result refuse_framing(struct exchange *exchange, const char *flaw)
{
    exchange->is_misframed = true;
    call_refuse(exchange->call, REFUSAL_FRAMING, "the request is ambiguous: %s", flaw);
    return answer(exchange);
}

static enum MHD_Result begin(struct exchange *exchange, const char *version)
{
    char authority[MAX_AUTHORITY_BYTES] = "";
    const char *length = header(exchange, "Content-Length"), *expect = header(exchange, "Expect");
    struct api_request request = {
        .method = exchange->method,
        .path = split_target(exchange->path, authority),
        .format =
            MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, "format"),
        .content_type = header(exchange, "Content-Type"),
        .content_encoding = header(exchange, "Content-Encoding"),
        .accept_encoding = header(exchange, "Accept-Encoding"),
        .json_length = header(exchange, JSON_LENGTH_HEADER),
        .announced_bytes = length ? max_i64(header_count(span_of(length)), 0) : 0,
    };
    exchange->announced_bytes = request.announced_bytes;
    exchange->fd = MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                       ->connect_fd;
    exchange->call = call_create(&exchange->server->api, &request);
    if (!exchange->call)
        return MHD_NO;
    choose_id(exchange);
    const char *flaw = framing_flaw(exchange->connection, exchange->method, version);
    if (flaw)
        return refuse_framing(exchange, flaw);
    admit(exchange, authority);
    bool is_waiting = expect && strcasecmp(expect, "100-continue") == 0;
    bool skips_body = is_waiting || request.announced_bytes > max_received_bytes(exchange);
    return call_reply(exchange->call)->status && skips_body ? answer(exchange) : MHD_YES;
}

/* ---- The body -------------------------------------------------------------------------------- */

/* The library misses a close that comes with the last bytes, and would hold the body until idle. */
static void watch_for_hang_up(struct exchange *exchange)
{
    if (exchange->received_bytes == exchange->announced_bytes || !has_left(exchange))
        return;
    exchange->has_hung_up = true;
    MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)SHORT_TIMEOUT_S);
}

/* The library cannot send a reply in the middle of a body: the only quick way out is to close. */
static enum MHD_Result receive(struct exchange *exchange, const char *bytes, size_t *size_bytes)
{
    int64_t now_ns = clock_now_ns(), timeout_s = exchange->server->settings->read_timeout_s;
    atomic_store_explicit(&exchange->server->last_activity_ns, now_ns, memory_order_relaxed);
    if (now_ns - exchange->started_ns > timeout_s * 1000000000) {
        call_refuse(exchange->call, REFUSAL_SLOW_CLIENT,
                    "the body took more than %" PRId64 " s to arrive (--read-timeout-s)",
                    timeout_s);
        return MHD_NO;
    }
    call_append(exchange->call, bytes, *size_bytes);
    exchange->received_bytes += *size_bytes;
    *size_bytes = 0;
    watch_for_hang_up(exchange);
    return exchange->received_bytes > max_received_bytes(exchange) ? MHD_NO : MHD_YES;
}

/* ---- Running --------------------------------------------------------------------------------- */

static void wake(void *context)
{
    struct exchange *exchange = context;
    struct http_server *server = exchange->server;
    if (!atomic_exchange(&exchange->has_met, true))
        return;
    /* The exchange may end before this call returns, but the loop must not. */
    atomic_fetch_add(&server->running_count, 1);
    peer_resume(exchange->peer);
    atomic_fetch_sub(&server->running_count, 1);
}

static enum MHD_Result start(struct exchange *exchange)
{
    exchange->is_started = true;
    atomic_fetch_add(&exchange->server->running_count, 1);
    if (exchange->server->is_closed)
        return MHD_NO;
    call_start(exchange->call, &(struct call_hooks){wake, has_left, exchange});
    if (atomic_exchange(&exchange->has_met, true))
        return answer(exchange);
    MHD_suspend_connection(exchange->connection);
    return MHD_YES;
}

enum MHD_Result exchange_handle(void *context, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *bytes,
                                size_t *size_bytes, void **state)
{
    struct exchange *exchange = *state;
    if (exchange && *size_bytes)
        return receive(exchange, bytes, size_bytes);
    if (exchange)
        return exchange->is_started ? answer(exchange) : start(exchange);

    struct peer *peer = peer_of(connection);
    *state = exchange = peer ? malloc(sizeof *exchange) : NULL;
    if (!exchange)
        return MHD_NO;
    peer_await_headers(peer, false);
    *exchange = (struct exchange){context,          connection,   peer,
                                  .method = method, .path = path, .started_ns = clock_now_ns()};
    atomic_fetch_add(&exchange->server->open_count, 1);
    atomic_store_explicit(&exchange->server->last_activity_ns, exchange->started_ns,
                          memory_order_relaxed);
    return begin(exchange, version);
}

/* ---- The end --------------------------------------------------------------------------------- */

static void log_access(const struct exchange *exchange)
{
    const struct api_reply *reply = call_reply(exchange->call);
    const struct sockaddr *address =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    char client[NI_MAXHOST] = "";
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    getnameinfo(address, size, client, sizeof client, NULL, 0, NI_NUMERICHOST);
    int64_t duration_us = (clock_now_ns() - exchange->started_ns) / 1000;
    const struct log_field fields[] = {
        {"id", exchange->id},
        {"client", client},
        {"method", exchange->method},
        {"path", exchange->path},
        {"status", .number = reply->status ? reply->status : STATUS_CLIENT_LEFT},
        {"request_bytes", .number = exchange->received_bytes},
        {"reply_bytes", .number = exchange->is_answered ? reply->body_bytes : 0},
        {"duration_ms", .number = (double)duration_us / 1000},
    };
    log_fields(LOG_INFO, "request", fields, COUNT_OF(fields));
}

void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode cause)
{
    (void)connection;
    struct http_server *server = context;
    struct exchange *exchange = *state;
    if (!exchange)
        return;
    if (exchange->call && cause == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED && !exchange->has_hung_up)
        call_refuse(exchange->call, REFUSAL_SLOW_CLIENT,
                    "the body stopped for %" PRId64 " s (--idle-timeout-s)",
                    server->settings->idle_timeout_s);
    if (exchange->call && server->settings->access_log)
        log_access(exchange);
    call_free(exchange->call);
    atomic_fetch_sub(exchange->is_answered ? &server->sending_count : &server->running_count,
                     exchange->is_started);
    atomic_fetch_sub(&server->open_count, 1);
    peer_await_headers(exchange->peer, true);
    free(exchange);
    *state = NULL;
}
