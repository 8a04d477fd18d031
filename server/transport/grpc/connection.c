/* A connection's socket: bytes between it, or its TLS, and the library. */
#include "server/common/log.h"
#include "server/transport/grpc/server.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    CONNECTION_BYTES = 48 << 10, /* with the library's session */
    RECORD_BYTES = 16 << 10,     /* of TLS */

    /* A connection reads and writes at most so many buffers before the others have their turn. */
    TURNS = 8,
};

/* ---- Opening and closing --------------------------------------------------------------------- */

static bool start_tls(struct connection *connection)
{
    static const gnutls_datum_t H2 = {(unsigned char *)"h2", 2};
    connection->certificate = secrets_acquire_certificate(connection->pump->server->door->secrets);
    if (!connection->certificate)
        return true;
    if (gnutls_init(&connection->tls, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL) < 0) {
        connection->tls = NULL;
        return false;
    }
    gnutls_session_t tls = connection->tls;
    connection->is_shaking_hands = true;
    gnutls_transport_set_int(tls, connection->client.fd);
    return gnutls_priority_set_direct(tls, TLS_PRIORITIES, NULL) == 0 &&
           gnutls_credentials_set(tls, GNUTLS_CRD_CERTIFICATE,
                                  connection->certificate->credentials) == 0 &&
           gnutls_alpn_set_protocols(tls, &H2, 1, GNUTLS_ALPN_MANDATORY) == 0;
}

void connection_open(struct pump *pump, int fd, const struct sockaddr_in6 *address)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    memset(connection, 0, offsetof(struct connection, room));
    connection->pump = pump;
    connection->address.v6 = *address;
    connection->state_ns = connection->active_ns = pump->now_ns;
    connection->has_key = !pump->server->settings->api_key_file;
    connection->came_in_drain = pump->server->front.service->is_draining;
    connection->next = pump->first;
    if (connection->next)
        connection->next->previous = connection;
    pump->first = connection;
    pump->connection_count++;
    budget_count(CONNECTION_BYTES);
    crowd_join(pump->server->crowd, &connection->client, fd, true);

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* An open stream may be silent for ever, so only the kernel can find that its client died. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    socket_stop_pacing(fd, &connection->address.any);
    struct epoll_event event = {connection->events = EPOLLIN, {connection}};
    if (!start_tls(connection) || !session_open(connection) ||
        epoll_ctl(pump->epoll, EPOLL_CTL_ADD, fd, &event) != 0)
        connection_close(connection);
}

static void drop_unsent(struct connection *connection)
{
    connection->overhead_bytes -= (int64_t)connection->unsent_end;
    free(connection->unsent);
    connection->unsent = NULL;
    connection->unsent_start = connection->unsent_end = 0;
}

void connection_close(struct connection *connection)
{
    struct grpc_server *server = connection->pump->server;
    if (connection->state == CONNECTION_CLOSED)
        return;
    connection->state = CONNECTION_CLOSED;
    connection_touch(connection);
    for (struct rpc *rpc = connection->first, *next; rpc; rpc = next) {
        next = rpc->next;
        rpc_close(rpc);
    }
    drop_unsent(connection);
    budget_give(&connection->account, connection->paid_bytes);
    crowd_leave(server->crowd, &connection->client);
    client_report(&connection->client, &server->front, NULL);
    nghttp2_session_del(connection->session);
    if (connection->tls)
        gnutls_deinit(connection->tls);
    certificate_release(connection->certificate);
    /* A child that is being started may have a copy, which would keep it in epoll's list. */
    epoll_ctl(connection->pump->epoll, EPOLL_CTL_DEL, connection->client.fd, NULL);
    close(connection->client.fd);
}

static void free_connection(struct connection *connection)
{
    *(connection->previous ? &connection->previous->next : &connection->pump->first) =
        connection->next;
    if (connection->next)
        connection->next->previous = connection->previous;
    connection->pump->connection_count--;
    free(connection);
    budget_count(-CONNECTION_BYTES);
}

void connection_touch(struct connection *connection)
{
    if (connection->is_touched)
        return;
    connection->is_touched = true;
    connection->next_touched = connection->pump->touched;
    connection->pump->touched = connection;
}

/* ---- Bytes ----------------------------------------------------------------------------------- */

/* Each of the next two returns how many bytes moved, which may be none, or else this. */
enum { BROKEN = -1 };

static ssize_t receive(struct connection *connection, char *bytes)
{
    if (!connection->tls || connection->state == CONNECTION_LINGERING) {
        ssize_t count = recv(connection->client.fd, bytes, READ_BYTES, 0);
        return count > 0 ? count : count < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : BROKEN;
    }
    /* Only whole records are read, so that none is left where epoll cannot see it. */
    ssize_t total = 0, count = 1;
    while (count > 0 && READ_BYTES - total >= RECORD_BYTES)
        if ((count = gnutls_record_recv(connection->tls, bytes + total, RECORD_BYTES)) > 0)
            total += count;
    return total > 0 || count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED ? total : BROKEN;
}

static ssize_t transmit(struct connection *connection, const char *bytes, size_t size_bytes)
{
    if (!connection->tls) {
        ssize_t count = send(connection->client.fd, bytes, size_bytes, MSG_NOSIGNAL);
        return count >= 0 ? count : errno == EAGAIN || errno == EINTR ? 0 : BROKEN;
    }
    ssize_t total = 0, count = 1;
    while (count > 0 && (size_t)total < size_bytes)
        if ((count = gnutls_record_send(connection->tls, bytes + total, size_bytes - total)) > 0)
            total += count;
    return count > 0 || count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED ? total : BROKEN;
}

static bool shake_hands(struct connection *connection)
{
    int status = gnutls_handshake(connection->tls);
    connection->is_shaking_hands = status < 0;
    if (status >= 0 || !gnutls_error_is_fatal(status))
        return true;
    log_printf(LOG_DEBUG, "a TLS handshake for gRPC failed: %s", gnutls_strerror(status));
    gnutls_alert_send_appropriate(connection->tls, status);
    return false;
}

static bool feed(struct connection *connection, size_t size_bytes)
{
    static const char ADVICE[] = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\n"
                                 "Connection: close\r\n\r\n"
                                 "{\"error\":\"this port is gRPC's; REST has another\"}\n";
    if (connection->state == CONNECTION_LINGERING)
        return true;
    if (connection->state == CONNECTION_NEW)
        connection->state = CONNECTION_OPEN;
    ssize_t status = nghttp2_session_mem_recv(connection->session,
                                              (uint8_t *)connection->pump->input, size_bytes);
    if (status == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
        transmit(connection, ADVICE, strlen(ADVICE));
    if (status < 0)
        log_printf(LOG_DEBUG, "libnghttp2: %s", nghttp2_strerror((int)status));
    /* Refusals and acknowledgements pile up for a client that asks and does not read. */
    return status >= 0 && nghttp2_session_get_outbound_queue_size(connection->session) <=
                              READ_BYTES / 8 + (size_t)4 * MAX_STREAMS;
}

void connection_read(struct connection *connection)
{
    bool ok = !connection->client.cut && (!connection->is_shaking_hands || shake_hands(connection));
    ssize_t count = READ_BYTES;
    for (int turn = 0; ok && !connection->is_shaking_hands && count > READ_BYTES - RECORD_BYTES &&
                       turn < TURNS && (turn == 0 || connection->parked_count == 0);
         turn++) {
        count = receive(connection, connection->pump->input);
        ok = count == 0 || (count > 0 && feed(connection, count));
    }
    if (!ok)
        connection_close(connection);
    else if (connection->has_heard_warning)
        connection_dismiss(connection);
}

/* Fills the pump's buffer with frames. Those of data come by way of answer_send_data(). */
static bool gather(struct connection *connection)
{
    struct pump *pump = connection->pump;
    for (pump->output_bytes = 0; pump->output_bytes < WRITE_BYTES;) {
        const uint8_t *bytes;
        ssize_t count = nghttp2_session_mem_send(connection->session, &bytes);
        if (count <= 0 || count > FRAME_BYTES)
            return count == 0;
        memcpy(pump->output + pump->output_bytes, bytes, count);
        pump->output_bytes += count;
    }
    return true;
}

static bool send_unsent(struct connection *connection)
{
    ssize_t count = transmit(connection, connection->unsent + connection->unsent_start,
                             connection->unsent_end - connection->unsent_start);
    if (count <= 0)
        return count == 0;
    connection->blocked_ns = connection->pump->now_ns;
    if ((connection->unsent_start += count) == connection->unsent_end)
        drop_unsent(connection);
    return true;
}

static bool keep_unsent(struct connection *connection, const char *bytes, size_t size_bytes)
{
    if (!(connection->unsent = malloc(size_bytes)))
        return false;
    memcpy(connection->unsent, bytes, size_bytes);
    connection->unsent_end = size_bytes;
    connection->overhead_bytes += (int64_t)size_bytes;
    connection->blocked_ns = connection->pump->now_ns;
    return true;
}

static bool flush(struct connection *connection)
{
    struct pump *pump = connection->pump;
    if (connection->unsent && !send_unsent(connection))
        return false;
    for (int turn = 0; !connection->unsent; turn++) {
        if (turn == TURNS) {
            connection_touch(connection);
            break;
        }
        ssize_t count = !gather(connection) ? BROKEN
                        : pump->output_bytes
                            ? transmit(connection, pump->output, pump->output_bytes)
                            : 0;
        if (count == BROKEN)
            return false;
        if ((size_t)count < pump->output_bytes)
            return keep_unsent(connection, pump->output + count, pump->output_bytes - count);
        if (count < WRITE_BYTES)
            break;
    }
    return true;
}

/* ---- The end of a round ---------------------------------------------------------------------- */

static void linger_if_done(struct connection *connection)
{
    if (connection->unsent || nghttp2_session_want_read(connection->session) ||
        nghttp2_session_want_write(connection->session))
        return;
    for (struct rpc *rpc = connection->first, *next; rpc; rpc = next) {
        next = rpc->next;
        rpc_close(rpc);
    }
    if (connection->tls)
        gnutls_bye(connection->tls, GNUTLS_SHUT_WR);
    shutdown(connection->client.fd, SHUT_WR);
    connection->state = CONNECTION_LINGERING;
    connection->state_ns = connection->pump->now_ns;
}

/* While an rpc waits for room, what follows it is better left in the kernel. */
static bool watch_socket(struct connection *connection)
{
    uint32_t events =
        (connection->parked_count > 0 ? 0 : EPOLLIN) | (connection->unsent ? EPOLLOUT : 0);
    if (connection->is_shaking_hands && gnutls_record_get_direction(connection->tls) == 1)
        events = EPOLLOUT;
    if (events == connection->events)
        return true;
    struct epoll_event event = {connection->events = events, {connection}};
    return epoll_ctl(connection->pump->epoll, EPOLL_CTL_MOD, connection->client.fd, &event) == 0;
}

void connection_settle(struct connection *connection)
{
    connection->is_touched = false;
    if (connection->state == CONNECTION_CLOSED) {
        if (!connection->first)
            free_connection(connection);
        return;
    }
    bool is_talking =
        connection->state != CONNECTION_NEW && connection->state != CONNECTION_LINGERING;
    bool ok = !is_talking || flush(connection);
    if (ok && is_talking)
        linger_if_done(connection);
    if (!ok || !connection_survey(connection) || !watch_socket(connection))
        connection_close(connection);
}
