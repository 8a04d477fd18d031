/* One request and its reply, between libmicrohttpd and its exchange. */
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

struct request {
    struct http_server *server;
    struct MHD_Connection *connection;
    struct peer *peer;
    int fd;
    struct exchange *exchange;
    const char *method, *path;
    int64_t started_ns, announced_bytes, received_bytes;
    bool is_started, is_answered, has_hung_up, is_misframed;
    char id[MAX_ID_BYTES + 1]; /* empty if there is none */

    /*
     * Set by the exchange's end and by exchange_start()'s return. If that is first, the connection
     * sleeps.
     */
    atomic_bool has_met;
};

static const char *header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

/* ---- Connections ----------------------------------------------------------------------------- */

/* A client that has only closed its own half, and still waits for the reply, looks the same. */
static bool has_left(void *context)
{
    const struct request *request = context;
    struct pollfd socket = {request->fd, POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

/* ---- The reply ------------------------------------------------------------------------------- */

/* The library reads trailers as loosely as headers, so what follows them is not trusted. */
static bool is_last_on_connection(const struct request *request)
{
    const struct http_server *server = request->server;
    return server->is_stopping || server->front.service->is_draining ||
           peer_is_surplus(request->peer) || request->is_misframed ||
           MHD_get_connection_values(request->connection, MHD_FOOTER_KIND, NULL, NULL) > 0;
}

static enum MHD_Result answer(struct request *request)
{
    struct http_server *server = request->server;
    const struct reply *reply = exchange_reply(request->exchange);
    struct MHD_Response *response = MHD_create_response_from_buffer(
        reply->body.size, (void *)reply->body.data, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    bool ok = true;
    for (struct reply_header each = {0}; reply_next_header(reply, &each);)
        ok &= MHD_add_response_header(response, each.name, each.value);
    if (*request->id)
        MHD_add_response_header(response, "X-Request-Id", request->id);
    if (server->settings->cors_origin)
        cors_add_headers(response, server->door, header(request, "Origin"),
                         strcmp(request->method, "OPTIONS") == 0);
    if (is_last_on_connection(request))
        MHD_add_response_header(response, "Connection", "close");
    request->is_answered = ok && MHD_queue_response(request->connection, reply->status, response);
    MHD_destroy_response(response);
    if (request->is_answered && request->is_started) {
        atomic_store_explicit(&server->last_activity_ns, clock_now_ns(), memory_order_relaxed);
        atomic_fetch_add(&server->sending_count, 1);
        atomic_fetch_sub(&server->running_count, 1);
    }
    return request->is_answered ? MHD_YES : MHD_NO;
}

/* ---- The headers ----------------------------------------------------------------------------- */

static bool is_plain_id(const char *id)
{
    size_t length = 0;
    while (isgraph((unsigned char)id[length]))
        length++;
    return length > 0 && length <= MAX_ID_BYTES && !id[length];
}

static void choose_id(struct request *request)
{
    struct http_server *server = request->server;
    const char *id = header(request, "X-Request-Id");
    if (id && is_plain_id(id))
        snprintf(request->id, sizeof request->id, "%s", id);
    else if (server->settings->access_log)
        snprintf(request->id, sizeof request->id, "%08" PRIx32 "-%" PRIu64, server->id_prefix,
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

static const char *look_up(void *request, const char *name)
{
    return header(request, name);
}

static const char *look_up_parameter(void *context, const char *name)
{
    const struct request *request = context;
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

static void admit(struct request *request, const char *authority)
{
    const struct http_server *server = request->server;
    const char *method = request->method;
    struct visitor visitor = {
        .header = look_up,
        .context = request,
        .authority = *authority ? authority : NULL,
        .is_on_loopback = server->is_on_loopback,
        .only_reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ||
                      strcmp(method, "OPTIONS") == 0,
        .is_public = exchange_is_public(request->exchange),
    };
    struct denial denial;
    if (!door_admits(server->door, &visitor, &denial))
        exchange_refuse(request->exchange, denial.reason, "%s", denial.message);
    else if (!visitor.is_public && peer_is_surplus(request->peer))
        exchange_refuse(request->exchange, REFUSAL_CONNECTIONS,
                        "%" PRId64 " connections are already open (--max-connections); try again",
                        server->max_connections);
    else
        exchange_admit(request->exchange);
}

static int64_t max_received_bytes(const struct request *request)
{
    return request->server->settings->max_body_bytes + MAX_DISCARD_BYTES;
}

/* The body is not read, since nobody can say where it ends. */
static enum MHD_Result refuse_framing(struct request *request, const char *flaw)
{
    request->is_misframed = true;
    exchange_refuse(request->exchange, REFUSAL_FRAMING, "the request is ambiguous: %s", flaw);
    return answer(request);
}

static enum MHD_Result begin(struct request *request, const char *version)
{
    char authority[MAX_AUTHORITY_BYTES] = "";
    const char *length = header(request, "Content-Length"), *expect = header(request, "Expect");
    struct request_head head = {
        .method = request->method,
        .path = split_target(request->path, authority),
        .header = look_up,
        .parameter = look_up_parameter,
        .peer = request,
        .announced_bytes = length ? max_i64(header_count(span_of(length)), 0) : 0,
    };
    request->announced_bytes = head.announced_bytes;
    request->fd =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    request->exchange = exchange_open(&request->server->front, &head);
    if (!request->exchange)
        return MHD_NO;
    choose_id(request);
    const char *flaw = framing_flaw(request->connection, request->method, version);
    if (flaw)
        return refuse_framing(request, flaw);
    admit(request, authority);
    bool is_waiting = expect && strcasecmp(expect, "100-continue") == 0;
    bool skips_body = is_waiting || head.announced_bytes > max_received_bytes(request);
    return exchange_reply(request->exchange)->status && skips_body ? answer(request) : MHD_YES;
}

/* ---- The body -------------------------------------------------------------------------------- */

/* The library misses a close that comes with the last bytes, and would hold the body until idle. */
static void watch_for_hang_up(struct request *request)
{
    if (request->received_bytes == request->announced_bytes || !has_left(request))
        return;
    request->has_hung_up = true;
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)SHORT_TIMEOUT_S);
}

/* The library cannot send a reply in the middle of a body: the only quick way out is to close. */
static enum MHD_Result receive(struct request *request, const char *bytes, size_t *size_bytes)
{
    int64_t now_ns = clock_now_ns(), timeout_s = request->server->settings->read_timeout_s;
    atomic_store_explicit(&request->server->last_activity_ns, now_ns, memory_order_relaxed);
    if (now_ns - request->started_ns > timeout_s * 1000000000) {
        exchange_refuse(request->exchange, REFUSAL_SLOW_CLIENT,
                        "the body took more than %" PRId64 " s to arrive (--read-timeout-s)",
                        timeout_s);
        return MHD_NO;
    }
    exchange_append(request->exchange, bytes, *size_bytes);
    request->received_bytes += *size_bytes;
    *size_bytes = 0;
    watch_for_hang_up(request);
    return request->received_bytes > max_received_bytes(request) ? MHD_NO : MHD_YES;
}

/* ---- Running --------------------------------------------------------------------------------- */

static void wake(void *context)
{
    struct request *request = context;
    struct http_server *server = request->server;
    if (!atomic_exchange(&request->has_met, true))
        return;
    /* The request may end before this call returns, but the loop must not. */
    atomic_fetch_add(&server->running_count, 1);
    peer_resume(request->peer);
    atomic_fetch_sub(&server->running_count, 1);
}

static enum MHD_Result start(struct request *request)
{
    request->is_started = true;
    atomic_fetch_add(&request->server->running_count, 1);
    if (request->server->is_closed)
        return MHD_NO;
    exchange_start(request->exchange, &(struct exchange_hooks){wake, has_left, request});
    if (atomic_exchange(&request->has_met, true))
        return answer(request);
    MHD_suspend_connection(request->connection);
    return MHD_YES;
}

enum MHD_Result request_handle(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *bytes,
                               size_t *size_bytes, void **state)
{
    struct request *request = *state;
    if (request && *size_bytes)
        return receive(request, bytes, size_bytes);
    if (request)
        return request->is_started ? answer(request) : start(request);

    struct peer *peer = peer_of(connection);
    *state = request = peer ? malloc(sizeof *request) : NULL;
    if (!request)
        return MHD_NO;
    peer_await_headers(peer, false);
    *request = (struct request){context,          connection,   peer,
                                .method = method, .path = path, .started_ns = clock_now_ns()};
    atomic_fetch_add(&request->server->open_count, 1);
    atomic_store_explicit(&request->server->last_activity_ns, request->started_ns,
                          memory_order_relaxed);
    return begin(request, version);
}

/* ---- The end --------------------------------------------------------------------------------- */

static void log_access(const struct request *request)
{
    const struct reply *reply = exchange_reply(request->exchange);
    const struct sockaddr *address =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    char client[NI_MAXHOST] = "";
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    getnameinfo(address, size, client, sizeof client, NULL, 0, NI_NUMERICHOST);
    int64_t duration_us = (clock_now_ns() - request->started_ns) / 1000;
    const struct log_field fields[] = {
        {"id", request->id},
        {"client", client},
        {"method", request->method},
        {"path", request->path},
        {"status", .number = reply->status ? reply->status : STATUS_CLIENT_LEFT},
        {"request_bytes", .number = request->received_bytes},
        {"reply_bytes", .number = request->is_answered ? reply->body.size : 0},
        {"duration_ms", .number = (double)duration_us / 1000},
    };
    log_fields(LOG_INFO, "request", fields, COUNT_OF(fields));
}

void request_end(void *context, struct MHD_Connection *connection, void **state,
                 enum MHD_RequestTerminationCode cause)
{
    (void)connection;
    struct http_server *server = context;
    struct request *request = *state;
    if (!request)
        return;
    if (request->exchange && cause == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED &&
        !request->has_hung_up)
        exchange_refuse(request->exchange, REFUSAL_SLOW_CLIENT,
                        "the body stopped for %" PRId64 " s (--idle-timeout-s)",
                        server->settings->idle_timeout_s);
    if (request->exchange && server->settings->access_log)
        log_access(request);
    exchange_free(request->exchange);
    atomic_fetch_sub(request->is_answered ? &server->sending_count : &server->running_count,
                     request->is_started);
    atomic_fetch_sub(&server->open_count, 1);
    peer_await_headers(request->peer, true);
    free(request);
    *state = NULL;
}
