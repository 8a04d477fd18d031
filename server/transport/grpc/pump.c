/*
 * A network thread. In a round it reads all that has come, so that those requests reach the workers
 * together, and then writes to each connection once.
 */
#include "server/transport/grpc/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MAX_EVENTS = 128, MAX_ACCEPTED = 24, TICK_MS = 250, STOPPING_TICK_MS = 10 };

static bool watch(struct pump *pump, int operation, int fd, uint32_t events, void *tag)
{
    return epoll_ctl(pump->epoll, operation, fd, &(struct epoll_event){events, {tag}}) == 0;
}

bool pump_open(struct pump *pump, struct grpc_server *server, struct error *error)
{
    *pump = (struct pump){server, .epoll = epoll_create1(EPOLL_CLOEXEC),
                          .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                          .input = malloc(READ_BYTES), .output = malloc(WRITE_BYTES + FRAME_BYTES)};
    return (pump->input && pump->output && watch(pump, EPOLL_CTL_ADD, pump->bell, EPOLLIN, pump) &&
            watch(pump, EPOLL_CTL_ADD, server->listener.fd, EPOLLONESHOT, server)) ||
           error_fail(error, ERROR_SYSTEM, "cannot start a network thread: %s", strerror(errno));
}

void pump_close(struct pump *pump)
{
    close(pump->epoll);
    close(pump->bell);
    free(pump->input);
    free(pump->output);
}

void pump_wake(struct pump *pump)
{
    eventfd_write(pump->bell, 1);
}

void pump_hand_back(struct pump *pump, struct parcel *parcel)
{
    parcel->next_woken = pump->woken;
    while (!atomic_compare_exchange_weak(&pump->woken, &parcel->next_woken, parcel))
        continue;
    if (atomic_exchange(&pump->is_asleep, false))
        pump_wake(pump);
}

void pump_give_listener(struct pump *pump)
{
    watch(pump, EPOLL_CTL_MOD, pump->server->listener.fd, EPOLLIN | EPOLLONESHOT, pump->server);
}

/* A few clients that come at once go to several pumps, and a crowd is not kept waiting. */
static void accept_some(struct pump *pump)
{
    struct grpc_server *server = pump->server;
    int fd = 0;
    if (server->stop_ns)
        return;
    for (int64_t left = min_i64(1 + pump->connection_count / 4, MAX_ACCEPTED); left > 0 && fd >= 0;
         left--) {
        struct sockaddr_in6 address = {0};
        fd = accept4(server->listener.fd, (struct sockaddr *)&address, &(socklen_t){sizeof address},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            connection_open(pump, fd, &address);
    }
    pump->owes_listener = fd < 0 && errno != EAGAIN && errno != ECONNABORTED;
    if (!pump->owes_listener)
        pump_give_listener(&server->pumps[(pump - server->pumps + 1) % server->pump_count]);
}

/* ---- Rounds ---------------------------------------------------------------------------------- */

static int patience_ms(const struct pump *pump)
{
    if (pump->woken || pump->touched)
        return 0;
    if (pump->parked_count > 0)
        return ROOM_RETRY_MS;
    if (!pump->first && !pump->owes_listener)
        return -1;
    return (int)max_i64(div_up(pump->tick_ns - pump->now_ns, NS_PER_MS), 0);
}

static void take_events(struct pump *pump, const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        void *tag = events[i].data.ptr;
        if (tag == pump) {
            eventfd_read(pump->bell, &(eventfd_t){0});
        } else if (tag == pump->server) {
            accept_some(pump);
        } else {
            struct connection *connection = tag;
            connection_touch(connection);
            if (events[i].events != EPOLLOUT || connection->is_shaking_hands)
                connection_read(connection);
        }
    }
}

static void tick(struct pump *pump, bool is_stopping)
{
    pump->tick_ns = pump->now_ns + (is_stopping ? STOPPING_TICK_MS : TICK_MS) * NS_PER_MS;
    for (struct connection *connection = pump->first; connection; connection = connection->next)
        connection_tick(connection);
    if (pump->owes_listener)
        accept_some(pump);
}

static void resume_rpcs(struct pump *pump)
{
    bool retries = pump->parked_count > 0 && pump->now_ns >= pump->retry_ns;
    if (retries)
        pump->retry_ns = pump->now_ns + ROOM_RETRY_MS * NS_PER_MS;
    for (struct connection *connection = pump->first; retries && connection;
         connection = connection->next) {
        if (connection->parked_count > 0) {
            connection->can_resume = true;
            connection_touch(connection);
        }
    }
    for (struct connection *connection = pump->touched; connection;
         connection = connection->next_touched)
        for (struct rpc *rpc = connection->first; connection->can_resume && rpc; rpc = rpc->next)
            rpc_resume(rpc);
}

static void settle_all(struct pump *pump)
{
    for (struct parcel *parcel = atomic_exchange(&pump->woken, NULL), *next; parcel;
         parcel = next) {
        next = parcel->next_woken;
        parcel_return(parcel);
    }
    struct connection *touched = pump->touched;
    pump->touched = NULL;
    for (struct connection *connection = touched, *next; connection; connection = next) {
        next = connection->next_touched;
        connection_settle(connection);
    }
}

void pump_turn(struct pump *pump, bool may_sleep)
{
    struct epoll_event events[MAX_EVENTS];
    pump->is_asleep = true;
    int count = epoll_wait(pump->epoll, events, MAX_EVENTS, may_sleep ? patience_ms(pump) : 0);
    pump->is_asleep = false;
    pump->now_ns = clock_now_ns();
    bool is_stopping = pump->server->stop_ns;
    service_begin_burst();
    take_events(pump, events, count);
    resume_rpcs(pump);
    if (pump->now_ns >= pump->tick_ns || is_stopping != pump->has_seen_stop)
        tick(pump, is_stopping);
    service_end_burst(pump->server->front.service);
    settle_all(pump);
    if (is_stopping)
        pump->has_seen_stop = true;
}

void *pump_run(void *argument)
{
    struct pump *pump = argument;
    crowd_mark_network_thread();
    while (!pump->server->is_finished)
        pump_turn(pump, true);
    /* No parcel runs by now, so each connection is freed as it settles. */
    for (struct connection *connection = pump->first; connection; connection = connection->next)
        connection_close(connection);
    settle_all(pump);
    return NULL;
}
