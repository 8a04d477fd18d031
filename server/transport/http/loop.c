/*
 * A network thread. It drives the library round by round, so that the requests of one round reach
 * the workers together, and it keeps the time that the library does not: that of the headers.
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

struct peer {
    struct loop *loop;
    struct MHD_Connection *connection;
    int fd;
    bool is_surplus;
    int64_t silent_since_ns; /* 0 unless it is in the loop's list */
    struct peer *previous, *next;
    struct peer *next_woken;
    struct certificate *certificate; /* NULL without TLS */
};

/* ---- Connections ----------------------------------------------------------------------------- */

struct peer *peer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void peer_await_headers(struct peer *peer, bool awaits)
{
    struct loop *loop = peer->loop;
    if (peer->silent_since_ns) {
        *(peer->previous ? &peer->previous->next : &loop->first_silent) = peer->next;
        *(peer->next ? &peer->next->previous : &loop->last_silent) = peer->previous;
    }
    peer->silent_since_ns = awaits ? clock_now_ns() : 0;
    if (awaits) {
        peer->previous = loop->last_silent;
        peer->next = NULL;
        *(peer->previous ? &peer->previous->next : &loop->first_silent) = peer;
        loop->last_silent = peer;
    }
}

bool peer_is_surplus(const struct peer *peer)
{
    return peer->is_surplus;
}

void peer_resume(struct peer *peer)
{
    struct loop *loop = peer->loop;
    peer->next_woken = loop->woken;
    while (!atomic_compare_exchange_weak(&loop->woken, &peer->next_woken, peer))
        continue;
    if (atomic_exchange(&loop->is_asleep, false))
        loop_wake(loop);
}

/* Before the handshake. If this fails, so does that. */
static void give_certificate(struct peer *peer)
{
    peer->certificate = secrets_acquire_certificate(peer->loop->server->door->secrets);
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
    *peer =
        (struct peer){loop, connection, fd, server->connection_count++ >= server->max_connections};
    if (peer->is_surplus) {
        server->connection_count--;
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT,
                                  (unsigned)SHORT_TIMEOUT_S);
    }
    give_certificate(peer);
    peer_await_headers(peer, true);
    return peer;
}

static void close_peer(struct peer *peer)
{
    peer_await_headers(peer, false);
    peer->loop->server->connection_count -= !peer->is_surplus;
    peer->loop->has_closed_one = true;
    certificate_release(peer->certificate);
    free(peer);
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

/*
 * Each byte restarts the library's own timeout, so a trickle would hold a connection for days.
 * Returns the time until the next is due.
 */
static int64_t drop_silent_peers(struct loop *loop)
{
    int64_t oldest_ns = clock_now_ns() - loop->server->settings->idle_timeout_s * 1000000000;
    for (struct peer *peer; (peer = loop->first_silent); peer_await_headers(peer, false)) {
        if (peer->silent_since_ns > oldest_ns)
            return peer->silent_since_ns - oldest_ns;
        shutdown(peer->fd, SHUT_RDWR);
    }
    return INT64_MAX;
}

static void await_events(struct loop *loop, int epoll_fd)
{
    int64_t wait_ms = min_i64(drop_silent_peers(loop) / 1000000 + 1, INT_MAX);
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

static void run_round(struct loop *loop)
{
    for (struct peer *peer = atomic_exchange(&loop->woken, NULL); peer; peer = peer->next_woken)
        MHD_resume_connection(peer->connection);
    loop->has_closed_one = false;
    scheduler_begin_burst();
    MHD_run(loop->daemon);
    scheduler_end_burst(loop->server->front.service->scheduler);
}

static void *loop_main(void *argument)
{
    struct loop *loop = argument;
    int epoll_fd = MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int listener = -1;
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
