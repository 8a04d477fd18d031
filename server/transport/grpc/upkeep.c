/* A connection's standing in the crowd, its memory, its timeouts, and its leaving. */
#include "server/transport/grpc/server.h"

enum {
    /* A connection's calls may take this much with no charge, and with no key no more. */
    ALLOWANCE_BYTES = 64 << 10,

    /* The wait for a client to hear that it must leave, and to close once it has read all. */
    FAREWELL_MS = 1000,

    /* At a stop, a stream that is never between two messages goes on for this long. */
    STREAM_GRACE_MS = 2000,
};

static bool has_passed(const struct connection *connection, int64_t since_ns, int64_t duration_ms)
{
    return connection->pump->now_ns - since_ns >= duration_ms * NS_PER_MS;
}

/* ---- The crowd ------------------------------------------------------------------------------- */

static bool is_sending(const struct rpc *rpc)
{
    return rpc->first && !rpc->first->is_running;
}

/* One that only trickles goes on falling behind, or waiting for room would shield it. */
static bool is_receiving(const struct rpc *rpc)
{
    const struct parcel *parcel = rpc->arriving;
    int64_t waiting_bytes = (int64_t)(rpc->backlog.length - rpc->backlog_start);
    if (!rpc->parked_ns)
        return rpc->awaited_ns;
    return parcel->received_bytes > 0 && waiting_bytes < TRICKLE_BYTES &&
           parcel->received_bytes + waiting_bytes < parcel->size_bytes;
}

bool connection_awaits_others(const struct rpc *rpc)
{
    for (const struct rpc *other = rpc->connection->first; other; other = other->next)
        if (other != rpc && !other->is_closed && (is_sending(other) || is_receiving(other)))
            return true;
    return false;
}

/* What a connection has waited for the longest speaks for it. */
struct standing {
    enum phase phase;
    int64_t since_ns, size_bytes;
};

static void consider(struct standing *oldest, struct standing next)
{
    if (oldest->phase == PHASE_IDLE || oldest->phase == PHASE_SERVED ||
        (next.phase != PHASE_SERVED && next.since_ns < oldest->since_ns))
        *oldest = next;
}

/* If the budget has no room for it, no more is taken on until it has. */
static bool pay(struct connection *connection)
{
    int64_t due_bytes = connection->overhead_bytes / ALLOWANCE_BYTES * ALLOWANCE_BYTES;
    int64_t change_bytes = due_bytes - connection->paid_bytes;
    if (change_bytes > 0 && !connection->has_key)
        return false;
    connection->is_in_debt = change_bytes > 0 && !budget_take(&connection->account, change_bytes);
    if (change_bytes < 0)
        budget_give(&connection->account, -change_bytes);
    if (!connection->is_in_debt)
        connection->paid_bytes = due_bytes;
    return true;
}

/* A stop waits for each step, none of which takes long. */
static bool is_taking_leave(const struct connection *connection)
{
    return connection->pump->server->stop_ns && connection->state >= CONNECTION_WARNED &&
           !has_passed(connection, connection->state_ns, (int64_t)2 * FAREWELL_MS);
}

bool connection_survey(struct connection *connection)
{
    struct standing oldest = {PHASE_IDLE, connection->active_ns};
    const struct standing served = {PHASE_SERVED, connection->pump->now_ns};
    bool ok = pay(connection);
    connection->can_resume = false;
    for (const struct rpc *rpc = connection->first; rpc; rpc = rpc->next) {
        if (rpc->is_closed)
            continue;
        if (is_sending(rpc))
            consider(&oldest, (struct standing){PHASE_SENDING, rpc->first->ready_ns});
        if (is_receiving(rpc))
            consider(&oldest, (struct standing){PHASE_RECEIVING, rpc->awaited_ns,
                                                rpc->arriving ? rpc->arriving->size_bytes : 0});
        if (rpc->first || rpc->parked_ns)
            consider(&oldest, served);
        connection->can_resume |= rpc->backlog.length && !rpc->parked_ns && rpc_has_room(rpc);
    }
    if (connection->can_resume)
        connection_touch(connection);
    if (connection->unsent)
        consider(&oldest, (struct standing){PHASE_SENDING, connection->active_ns});
    if (connection->state == CONNECTION_LINGERING &&
        client_unacknowledged_bytes(&connection->client) > 0)
        consider(&oldest, (struct standing){PHASE_SENDING, connection->state_ns});
    if (connection->can_resume || is_taking_leave(connection))
        consider(&oldest, served);
    client_hold(&connection->client, connection->parcel_bytes + connection->account.held_bytes);
    client_enter(&connection->client, oldest.phase, oldest.since_ns, oldest.size_bytes);
    return ok;
}

/* ---- Leaving --------------------------------------------------------------------------------- */

static void enter(struct connection *connection, enum connection_state state)
{
    connection->state = state;
    connection->state_ns = connection->pump->now_ns;
    connection_touch(connection);
}

/* The answer to the ping comes after every call that the client began before it was warned. */
void connection_warn(struct connection *connection)
{
    if (connection->state != CONNECTION_OPEN)
        return;
    nghttp2_submit_shutdown_notice(connection->session);
    nghttp2_submit_ping(connection->session, NGHTTP2_FLAG_NONE, NULL);
    enter(connection, CONNECTION_WARNED);
}

void connection_dismiss(struct connection *connection)
{
    if (connection->state != CONNECTION_WARNED)
        return;
    nghttp2_submit_goaway(connection->session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(connection->session),
                          NGHTTP2_NO_ERROR, NULL, 0);
    enter(connection, CONNECTION_LEAVING);
}

/* ---- Time ------------------------------------------------------------------------------------ */

static bool has_to_stop(const struct rpc *rpc)
{
    const struct connection *connection = rpc->connection;
    int64_t stop_ns = connection->pump->server->stop_ns;
    if (!stop_ns || connection->state != CONNECTION_LEAVING || rpc->method.form == CALL_UNARY)
        return false;
    return !(rpc->awaited_ns || rpc->backlog.length) ||
           has_passed(connection, stop_ns, STREAM_GRACE_MS);
}

static void check_rpc(struct rpc *rpc)
{
    struct connection *connection = rpc->connection;
    const struct settings *settings = connection->pump->server->settings;
    if (is_sending(rpc) && !rpc->is_reset &&
        has_passed(connection, max_i64(rpc->moved_ns, rpc->first->ready_ns),
                   settings->idle_timeout_s * 1000)) {
        exchange_cut_off(rpc->first->exchange, "nothing moved for too long (--idle-timeout-s)");
        nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, rpc->stream_id,
                                  NGHTTP2_CANCEL);
        rpc->is_reset = true;
        connection_touch(connection);
    } else if (rpc->is_deaf) {
        return;
    } else if (rpc->deadline_ns && has_passed(connection, rpc->deadline_ns, 0)) {
        rpc_end(rpc, GRPC_DEADLINE_EXCEEDED, "the call's deadline has passed");
    } else if (rpc->awaited_ns &&
               has_passed(connection, rpc->awaited_ns, settings->read_timeout_s * 1000)) {
        rpc_cut_off(rpc, "the message took too long to arrive (--read-timeout-s)");
    } else if (rpc->awaited_ns &&
               has_passed(connection, max_i64(rpc->awaited_ns, connection->heard_ns),
                          settings->idle_timeout_s * 1000)) {
        rpc_cut_off(rpc, "nothing moved for too long (--idle-timeout-s)");
    } else if (has_to_stop(rpc)) {
        rpc_end(rpc, GRPC_UNAVAILABLE, "the server is shutting down");
    } else if (rpc->watched && rpc->has_all_input && !rpc->first) {
        rpc_repeat(rpc);
    }
}

static bool is_over(const struct connection *connection)
{
    int64_t idle_ms = connection->pump->server->settings->idle_timeout_s * 1000;
    if (connection->state == CONNECTION_NEW)
        return has_passed(connection, connection->state_ns, idle_ms);
    if (connection->state != CONNECTION_LINGERING)
        return connection->unsent && has_passed(connection, connection->blocked_ns, idle_ms);
    return has_passed(connection, connection->state_ns, idle_ms) ||
           (has_passed(connection, connection->active_ns, FAREWELL_MS) &&
            client_unacknowledged_bytes(&connection->client) == 0);
}

void connection_tick(struct connection *connection)
{
    const struct grpc_server *server = connection->pump->server;
    if (connection->state == CONNECTION_CLOSED)
        return;
    if (is_over(connection)) {
        connection_close(connection);
        return;
    }
    for (struct rpc *rpc = connection->first; rpc; rpc = rpc->next)
        if (!rpc->is_closed)
            check_rpc(rpc);
    /* One that came back after it was sent away has nowhere else to go. */
    if (server->stop_ns || (server->front.service->is_draining && !connection->came_in_drain) ||
        (!connection->first &&
         has_passed(connection, connection->active_ns, server->settings->idle_timeout_s * 1000)))
        connection_warn(connection);
    if (has_passed(connection, connection->state_ns, FAREWELL_MS))
        connection_dismiss(connection);
    if (server->stop_ns || connection->state == CONNECTION_LINGERING || connection->is_in_debt)
        connection_touch(connection);
}
