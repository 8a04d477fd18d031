/* One request and its reply, between libmicrohttpd and its exchange. */
#include "server/common/header.h"
#include "server/transport/access.h"
#include "server/transport/http/server.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum {
    /*
     * Many clients write their whole body before they read, and would see a reset rather than an
     * early refusal. So a refused body is read and dropped, up to this much past the limit.
     */
    MAX_DISCARD_BYTES = 256 << 20,

    LARGE_REPLY_BYTES = 64 << 10,
    HUNG_UP_TIMEOUT_S = 2,
    MAX_AUTHORITY_BYTES = 300, /* more than any name and port */
};

struct request {
    struct http_server *server;
    struct MHD_Connection *connection;
    struct peer *peer;
    struct exchange *exchange;
    const char *method, *path;
    uint64_t name_lengths; /* of its headers: most that are looked for are absent */
    int64_t started_ns, announced_bytes, received_bytes;
    int queued_bytes;  /* that are known to wait in the socket */
    int64_t parked_ns; /* when it began to wait for room, or 0 */
    bool is_admitted, is_served, is_started, is_answered, has_hung_up;
    bool is_last;              /* on its connection */
    char id[MAX_ID_BYTES + 1]; /* empty if there is none */

    /*
     * Set by the exchange's end and by exchange_start()'s return. If that is first, the connection
     * sleeps.
     */
    atomic_bool has_met;
};

static const char *header(const struct request *request, const char *name)
{
    size_t length = strlen(name);
    const char *value = NULL;
    if (request->name_lengths & name_length_bit(length))
        MHD_lookup_connection_value_n(request->connection, MHD_HEADER_KIND, name, length, &value,
                                      NULL);
    return value;
}

/* ---- Connections ----------------------------------------------------------------------------- */

/* A client that has only closed its own half, and still waits for the reply, looks the same. */
static bool has_left(void *context)
{
    const struct request *request = context;
    struct pollfd socket = {request->peer->client.fd, POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

/* A stop waits for a request that is being served. False if it is too late for that. */
static bool begin_serving(struct request *request)
{
    struct crowd *crowd = request->server->crowd;
    request->is_served = true;
    atomic_fetch_add(&crowd->served_count, 1);
    client_enter(&request->peer->client, PHASE_SERVED, request->started_ns, 0);
    return !crowd->is_closed;
}

static void enter(struct request *request, enum phase phase, int64_t since_ns, int64_t size_bytes)
{
    client_enter(&request->peer->client, phase, since_ns, size_bytes);
    if (request->is_served)
        atomic_fetch_sub(&request->server->crowd->served_count, 1);
    request->is_served = false;
}

/* ---- Waiting for room ------------------------------------------------------------------------ */

static int64_t waited_ns(const struct request *request)
{
    return request->parked_ns ? clock_now_ns() - request->parked_ns : 0;
}

/* If there is none, the exchange will refuse the bytes itself. */
static enum room find_bytes(struct request *request, int64_t size_bytes)
{
    return crowd_find_bytes(request->server->crowd,
                            exchange_missing_bytes(request->exchange, size_bytes),
                            waited_ns(request));
}

/* One that only trickles goes on falling behind, or waiting for room would shield it. */
static enum MHD_Result park(struct request *request, bool is_trickling)
{
    request->parked_ns = request->parked_ns ?: clock_now_ns();
    if (!begin_serving(request))
        return MHD_NO;
    if (is_trickling)
        client_enter(&request->peer->client, PHASE_RECEIVING, request->started_ns,
                     request->announced_bytes);
    peer_park(request->peer);
    return MHD_YES;
}

/* ---- The reply ------------------------------------------------------------------------------- */

/* The library reads trailers as loosely as headers, so what follows them is not trusted. */
static bool is_last_on_connection(const struct request *request)
{
    const struct http_server *server = request->server;
    return server->crowd->is_stopping || server->front.service->is_draining || request->is_last ||
           MHD_get_connection_values(request->connection, MHD_FOOTER_KIND, NULL, NULL) > 0;
}

static struct MHD_Response *create_response(const struct reply *reply)
{
    if (reply->tail_count == 0)
        return MHD_create_response_from_buffer(reply->body.size, (void *)reply->body.data,
                                               MHD_RESPMEM_PERSISTENT);
    struct MHD_IoVec parts[1 + MAX_REPLY_TAILS] = {{reply->body.data, reply->body.size}};
    for (int i = 0; i < reply->tail_count; i++)
        parts[1 + i] = (struct MHD_IoVec){reply->tails[i].data, reply->tails[i].size};
    return MHD_create_response_from_iovec(parts, 1 + reply->tail_count, NULL, NULL);
}

static enum MHD_Result answer(struct request *request)
{
    struct http_server *server = request->server;
    const struct reply *reply = exchange_reply(request->exchange);
    struct MHD_Response *response = create_response(reply);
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
    int64_t size_bytes = reply_body_bytes(reply);
    if (size_bytes >= LARGE_REPLY_BYTES)
        peer_stop_pacing(request->peer);
    client_hold(&request->peer->client,
                max_i64(exchange_held_bytes(request->exchange), size_bytes));
    enter(request, PHASE_SENDING, clock_now_ns(), size_bytes);
    return request->is_answered ? MHD_YES : MHD_NO;
}

/* ---- The headers ----------------------------------------------------------------------------- */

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

struct parameter_walk {
    parameter_visitor *visit;
    void *context;
};

static enum MHD_Result visit_parameter(void *context, enum MHD_ValueKind kind, const char *key,
                                       const char *value)
{
    (void)kind;
    const struct parameter_walk *walk = context;
    walk->visit(walk->context, key, value ?: "");
    return MHD_YES;
}

static void each_parameter(void *peer, parameter_visitor *visit, void *context)
{
    const struct request *request = peer;
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, visit_parameter,
                              &(struct parameter_walk){visit, context});
}

static void ask_door(struct request *request, const char *authority)
{
    const struct http_server *server = request->server;
    const char *method = request->method;
    struct visitor visitor = {
        .header = look_up,
        .context = request,
        .authority = *authority ? authority : NULL,
        .is_on_loopback = server->listener.is_on_loopback,
        .only_reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ||
                      strcmp(method, "OPTIONS") == 0,
        .is_public = exchange_is_public(request->exchange),
    };
    struct denial denial;
    if (!door_admits(server->door, &visitor, &denial))
        exchange_refuse(request->exchange, denial.reason, "%s", denial.message);
}

static int64_t max_received_bytes(const struct request *request)
{
    return request->server->settings->max_body_bytes + MAX_DISCARD_BYTES;
}

/* False if it must wait for room. */
static bool admit(struct request *request)
{
    struct crowd *crowd = request->server->crowd;
    enum room seat = exchange_is_public(request->exchange)
                         ? ROOM_READY
                         : crowd_find_seat(crowd, &request->peer->client, waited_ns(request));
    if (seat == ROOM_NONE) {
        request->is_last = true;
        crowd_refuse_seat(crowd, request->exchange);
        return true;
    }
    if (seat == ROOM_SOON || find_bytes(request, request->announced_bytes) == ROOM_SOON)
        return false;
    exchange_admit(request->exchange);
    return true;
}

static enum MHD_Result await_body(struct request *request)
{
    const struct reply *reply = exchange_reply(request->exchange);
    if (!reply->status && !admit(request))
        return park(request, false);
    request->is_admitted = true;
    request->parked_ns = 0;
    const char *expect = reply->status ? header(request, "Expect") : NULL;
    bool is_waiting = expect && strcasecmp(expect, "100-continue") == 0;
    bool skips_body = is_waiting || request->announced_bytes > max_received_bytes(request);
    return reply->status && skips_body ? answer(request) : MHD_YES;
}

/* The body is not read, since nobody can say where it ends. */
static enum MHD_Result refuse_framing(struct request *request, const char *flaw)
{
    request->is_last = true;
    exchange_refuse(request->exchange, REFUSAL_FRAMING, "the request is ambiguous: %s", flaw);
    return answer(request);
}

static enum MHD_Result begin(struct request *request, const char *version)
{
    char authority[MAX_AUTHORITY_BYTES] = "";
    const char *flaw =
        framing_flaw(request->connection, request->method, version, &request->name_lengths);
    const char *length = header(request, "Content-Length");
    struct request_head head = {
        .method = request->method,
        .path = split_target(request->path, authority),
        .header = look_up,
        .each_parameter = each_parameter,
        .peer = request,
        .announced_bytes = length ? max_i64(header_count(span_of(length)), 0) : 0,
    };
    request->announced_bytes = head.announced_bytes;
    enter(request, PHASE_RECEIVING, request->started_ns, request->announced_bytes);
    request->exchange = exchange_open(&request->server->front, &head);
    if (!request->exchange)
        return MHD_NO;
    access_choose_id(request->id, header(request, "X-Request-Id"),
                     request->server->settings->access_log);
    if (flaw)
        return refuse_framing(request, flaw);
    ask_door(request, authority);
    return await_body(request);
}

/* ---- The body -------------------------------------------------------------------------------- */

/* The library misses a close that comes with the last bytes, and would hold the body until idle. */
static void watch_for_hang_up(struct request *request, int64_t piece_bytes)
{
    if (request->received_bytes == request->announced_bytes)
        return;
    /* These are not the last while more are queued, which spares most pieces a system call. */
    request->queued_bytes -= (int)piece_bytes;
    if (request->queued_bytes <= 0 && request->announced_bytes > 0 && !request->peer->certificate)
        ioctl(request->peer->client.fd, FIONREAD, &request->queued_bytes);
    if (request->queued_bytes > 0)
        return;
    request->queued_bytes = 0;
    if (!has_left(request))
        return;
    request->has_hung_up = true;
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)HUNG_UP_TIMEOUT_S);
}

/* The library cannot send a reply in the middle of a body: the only quick way out is to close. */
static enum MHD_Result receive(struct request *request, const char *bytes, size_t *size_bytes)
{
    int64_t piece_bytes = (int64_t)*size_bytes;
    if (request->peer->client.cut)
        return MHD_NO;
    if (find_bytes(request, piece_bytes) == ROOM_SOON)
        return park(request, piece_bytes < TRICKLE_BYTES &&
                                 request->received_bytes + piece_bytes != request->announced_bytes);
    request->parked_ns = 0;
    exchange_append(request->exchange, bytes, *size_bytes);
    client_hold(&request->peer->client, exchange_held_bytes(request->exchange));
    request->received_bytes += *size_bytes;
    *size_bytes = 0;
    watch_for_hang_up(request, piece_bytes);
    return request->received_bytes > max_received_bytes(request) ? MHD_NO : MHD_YES;
}

/* ---- Running --------------------------------------------------------------------------------- */

static void wake(void *context)
{
    struct request *request = context;
    struct crowd *crowd = request->server->crowd;
    if (!atomic_exchange(&request->has_met, true))
        return;
    /* The request may end before this call returns, but the loop must not. */
    atomic_fetch_add(&crowd->served_count, 1);
    peer_resume(request->peer);
    atomic_fetch_sub(&crowd->served_count, 1);
}

static enum MHD_Result start(struct request *request)
{
    request->is_started = true;
    if (!begin_serving(request))
        return MHD_NO;
    exchange_start(request->exchange, &(struct exchange_hooks){wake, has_left, request});
    if (atomic_exchange(&request->has_met, true))
        return answer(request);
    MHD_suspend_connection(request->connection);
    return MHD_YES;
}

static enum MHD_Result go_on(struct request *request, const char *bytes, size_t *size_bytes)
{
    if (request->is_started)
        return answer(request);
    if (request->parked_ns)
        enter(request, PHASE_RECEIVING, request->started_ns, request->announced_bytes);
    if (!request->is_admitted)
        return await_body(request);
    return *size_bytes ? receive(request, bytes, size_bytes) : start(request);
}

enum MHD_Result request_handle(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *bytes,
                               size_t *size_bytes, void **state)
{
    struct request *request = *state;
    if (request)
        return go_on(request, bytes, size_bytes);

    struct peer *peer = peer_of(connection);
    *state = request = peer ? malloc(sizeof *request) : NULL;
    if (!request)
        return MHD_NO;
    *request = (struct request){context,          connection,   peer,
                                .method = method, .path = path, .started_ns = clock_now_ns()};
    return begin(request, version);
}

/* ---- The end --------------------------------------------------------------------------------- */

static void log_access(const struct request *request)
{
    const struct reply *reply = exchange_reply(request->exchange);
    access_log(&(struct access){
        .id = request->id,
        .method = request->method,
        .path = request->path,
        .address = MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
                       ->client_addr,
        .exchange = request->exchange,
        .request_bytes = request->received_bytes,
        .reply_bytes = request->is_answered ? reply_body_bytes(reply) : 0,
        .started_ns = request->started_ns,
    });
}

void request_end(void *context, struct MHD_Connection *connection, void **state,
                 enum MHD_RequestTerminationCode cause)
{
    (void)connection;
    struct http_server *server = context;
    struct request *request = *state;
    if (!request)
        return;
    struct client *client = &request->peer->client;
    if (request->exchange && cause == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED &&
        !request->has_hung_up && !client->cut)
        exchange_cut_off(request->exchange, "nothing moved for too long (--idle-timeout-s)");
    client_report(client, &server->front, request->exchange);
    if (request->exchange && server->settings->access_log)
        log_access(request);
    exchange_free(request->exchange);
    client_hold(client, 0);
    enter(request, PHASE_IDLE, clock_now_ns(), 0);
    free(request);
    *state = NULL;
}
