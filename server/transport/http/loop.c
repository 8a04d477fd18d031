/*
 * A network thread. It drives the library round by round, so that the requests of one round reach
 * the workers together.
 */
#include "server/common/thread.h"
#include "server/transport/http/server.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* ---- Connections ----------------------------------------------------------------------------- */

struct peer *peer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void peer_stop_pacing(struct peer *peer)
{
    if (peer->has_had_large_reply)
        return;
    peer->has_had_large_reply = true;
    socket_stop_pacing(
        peer->client.fd,
        MHD_get_connection_info(peer->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
}

void peer_park(struct peer *peer)
{
    struct loop *loop = peer->loop;
    if (!loop->parked)
        loop->retry_ns = clock_now_ns() + ROOM_RETRY_MS * NS_PER_MS;
    peer->next = loop->parked;
    loop->parked = peer;
    MHD_suspend_connection(peer->connection);
}

void peer_resume(struct peer *peer)
{
    struct loop *loop = peer->loop;
    peer->next = loop->woken;
    while (!atomic_compare_exchange_weak(&loop->woken, &peer->next, peer))
        continue;
    if (atomic_exchange(&loop->is_asleep, false))
        loop_wake(loop);
}

/* Before the handshake. If this fails, so does that. */
static void give_certificate(struct peer *peer)
{
    const struct http_server *server = peer->loop->server;
    peer->certificate = server->has_tls ? secrets_acquire_certificate(server->door->secrets) : NULL;
    if (!peer->certificate)
        return;
    gnutls_session_t session =
        MHD_get_connection_info(peer->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, peer->certificate->credentials);
}

static struct peer *open_peer(struct loop *loop, struct MHD_Connection *connection)
{
    struct http_server *server = loop->server;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct peer *peer = malloc(sizeof *peer);
    if (!peer) {
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    *peer = (struct peer){.loop = loop, .connection = connection};
    budget_count(CONNECTION_MEMORY_BYTES);
    crowd_join(server->crowd, &peer->client, fd, false);
    give_certificate(peer);
    return peer;
}

static void close_peer(struct peer *peer)
{
    struct http_server *server = peer->loop->server;
    crowd_leave(server->crowd, &peer->client);
    client_report(&peer->client, &server->front, NULL);
    peer->loop->has_closed_one = true;
    certificate_release(peer->certificate);
    free(peer);
    budget_count(-CONNECTION_MEMORY_BYTES);
}

void loop_notify_connection(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_ConnectionNotificationCode event)
{
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *state = open_peer(context, connection);
    else if (*state)
        close_peer(*state);
}

/* ---- Rounds ---------------------------------------------------------------------------------- */

static void await_events(struct loop *loop, int epoll_fd)
{
    int64_t wait_ms = loop->parked ? ROOM_RETRY_MS : INT_MAX;
    MHD_UNSIGNED_LONG_LONG most_ms;
    if (MHD_get_timeout(loop->daemon, &most_ms) && most_ms < (uint64_t)wait_ms)
        wait_ms = (int64_t)most_ms;
    /* A daemon that was at its limit listens again only in its next round. */
    if (wait_ms == 0 || loop->has_closed_one)
        return;
    struct pollfd events[] = {{epoll_fd, POLLIN}, {loop->bell, POLLIN}};
    loop->is_asleep = true;
    if (!loop->woken)
        poll(events, COUNT_OF(events), (int)wait_ms);
    loop->is_asleep = false;
    if (events[1].revents)
        eventfd_read(loop->bell, &(eventfd_t){0});
}

static void resume_all(struct peer *first)
{
    for (struct peer *peer = first; peer; peer = peer->next)
        MHD_resume_connection(peer->connection);
}

static void run_round(struct loop *loop)
{
    resume_all(atomic_exchange(&loop->woken, NULL));
    if (loop->parked && clock_now_ns() >= loop->retry_ns) {
        resume_all(loop->parked);
        loop->parked = NULL;
    }
    loop->has_closed_one = false;
    service_begin_burst();
    MHD_run(loop->daemon);
    service_end_burst(loop->server->front.service);
}

static void *loop_main(void *argument)
{
    struct loop *loop = argument;
    int epoll_fd = MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int listener = -1;
    crowd_mark_network_thread();
    while (!loop->server->is_finished) {
        await_events(loop, epoll_fd);
        if (loop->server->is_deaf && listener < 0)
            listener = MHD_quiesce_daemon(loop->daemon);
        run_round(loop);
    }
    if (listener >= 0)
        close(listener);
    return NULL;
}

bool loop_start(struct loop *loop, struct error *error)
{
    loop->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->bell < 0)
        error_set(error, ERROR_SYSTEM, "cannot start a network thread: %s", strerror(errno));
    else if (thread_start(&loop->thread, "network", loop_main, loop, error))
        return true;
    else
        close(loop->bell);
    MHD_stop_daemon(loop->daemon);
    return false;
}

void loop_wake(struct loop *loop)
{
    eventfd_write(loop->bell, 1);
}

void loop_join(struct loop *loop)
{
    loop_wake(loop);
    pthread_join(loop->thread, NULL);
    MHD_stop_daemon(loop->daemon);
    close(loop->bell);
}
