/* One message, and the exchange that answers it. */
#include "server/transport/grpc/server.h"

#include <stdlib.h>

enum {
    PARCEL_BYTES = 7 << 10, /* with what an exchange takes before it charges anything */

    /* A connection is not read while it waits for room, which its other calls must not suffer from.
     */
    SHARED_WAIT_MS = 100,
};

static struct grpc_server *server_of(const struct parcel *parcel)
{
    return parcel->rpc->connection->pump->server;
}

/* Each message says for itself whether it is compressed. */
static const char *look_up(void *context, const char *name)
{
    const struct parcel *parcel = context;
    if (strcasecmp(name, "content-encoding") != 0)
        return metadata_find(&parcel->rpc->metadata, name);
    return parcel->is_compressed ? metadata_find(&parcel->rpc->metadata, "grpc-encoding") : NULL;
}

static void hold(struct parcel *parcel, int64_t held_bytes)
{
    parcel->rpc->connection->parcel_bytes += held_bytes - parcel->held_bytes;
    parcel->held_bytes = held_bytes;
}

static void owe(struct parcel *parcel, int64_t overhead_bytes)
{
    parcel->rpc->connection->overhead_bytes += overhead_bytes - parcel->overhead_bytes;
    parcel->overhead_bytes = overhead_bytes;
}

struct parcel *parcel_open(struct rpc *rpc, int64_t size_bytes, bool is_compressed)
{
    struct connection *connection = rpc->connection;
    struct parcel *parcel = malloc(sizeof *parcel);
    if (!parcel)
        return NULL;
    *parcel = (struct parcel){rpc, .started_ns = connection->pump->now_ns, .size_bytes = size_bytes,
                              .is_compressed = is_compressed};
    struct request_head head = {"POST",
                                rpc->path,
                                size_bytes,
                                look_up,
                                .peer = parcel,
                                .is_grpc = true,
                                .deadline_ns = rpc->deadline_ns};
    if (!(parcel->exchange = exchange_open(&server_of(parcel)->front, &head))) {
        free(parcel);
        return NULL;
    }
    owe(parcel, PARCEL_BYTES);
    return rpc->arriving = parcel;
}

static void log_access(const struct parcel *parcel)
{
    struct rpc *rpc = parcel->rpc;
    access_log(&(struct access){
        .id = rpc_id(rpc),
        .method = "POST",
        .path = rpc->path,
        .address = &rpc->connection->address.any,
        .exchange = parcel->exchange,
        .request_bytes = parcel->received_bytes,
        .reply_bytes = max_i64(parcel->sent_bytes - PREFIX_BYTES, 0),
        .started_ns = parcel->started_ns,
    });
}

void parcel_free(struct parcel *parcel)
{
    struct connection *connection = parcel->rpc->connection;
    struct grpc_server *server = server_of(parcel);
    client_report(&connection->client, &server->front, parcel->exchange);
    if (server->settings->access_log && !parcel->is_old_news)
        log_access(parcel);
    exchange_free(parcel->exchange);
    hold(parcel, 0);
    owe(parcel, 0);
    if (!parcel->is_old_news)
        connection->active_ns = connection->pump->now_ns;
    free(parcel);
}

/* ---- Arriving -------------------------------------------------------------------------------- */

static int64_t waited_ns(const struct parcel *parcel)
{
    const struct rpc *rpc = parcel->rpc;
    return rpc->parked_ns ? rpc->connection->pump->now_ns - rpc->parked_ns : 0;
}

/* If there is no room and none is coming, the exchange will refuse the bytes itself. */
static bool must_wait_for_bytes(const struct parcel *parcel, int64_t size_bytes)
{
    int64_t missing_bytes = exchange_missing_bytes(parcel->exchange, size_bytes);
    return crowd_find_bytes(server_of(parcel)->crowd, missing_bytes, waited_ns(parcel)) ==
               ROOM_SOON &&
           (waited_ns(parcel) < SHARED_WAIT_MS * NS_PER_MS ||
            !connection_awaits_others(parcel->rpc));
}

bool parcel_admit(struct parcel *parcel)
{
    if (parcel->is_admitted)
        return true;
    struct connection *connection = parcel->rpc->connection;
    struct crowd *crowd = server_of(parcel)->crowd;
    enum room seat = parcel->rpc->method.is_public
                         ? ROOM_READY
                         : crowd_find_seat(crowd, &connection->client, waited_ns(parcel));
    if (seat == ROOM_NONE) {
        crowd_refuse_seat(crowd, parcel->exchange);
        parcel->is_refused = true;
        connection_warn(connection);
    } else if (seat == ROOM_SOON || must_wait_for_bytes(parcel, parcel->size_bytes)) {
        return false;
    } else {
        exchange_admit(parcel->exchange);
    }
    return parcel->is_admitted = true;
}

bool parcel_append(struct parcel *parcel, struct span bytes)
{
    if (!bytes.size)
        return true;
    if (must_wait_for_bytes(parcel, (int64_t)bytes.size))
        return false;
    exchange_append(parcel->exchange, bytes.data, bytes.size);
    parcel->received_bytes += (int64_t)bytes.size;
    hold(parcel, exchange_held_bytes(parcel->exchange));
    return true;
}

bool parcel_ends_rpc(const struct parcel *parcel)
{
    const struct reply *reply = exchange_reply(parcel->exchange);
    return reply->grpc_status != GRPC_OK && reply->status &&
           (parcel->is_refused || reply->body.size == 0);
}

/* ---- Running --------------------------------------------------------------------------------- */

static bool has_left(void *context)
{
    const struct parcel *parcel = context;
    return parcel->rpc->is_closed;
}

/* The parcel may be freed as soon as it is handed back, but the pump lasts while it is counted. */
static void finish(void *context)
{
    struct parcel *parcel = context;
    struct crowd *crowd = server_of(parcel)->crowd;
    pump_hand_back(parcel->rpc->connection->pump, parcel);
    atomic_fetch_sub(&crowd->served_count, 1);
}

void parcel_start(struct parcel *parcel)
{
    struct rpc *rpc = parcel->rpc;
    struct crowd *crowd = server_of(parcel)->crowd;
    *(rpc->first ? &rpc->last->next : &rpc->first) = parcel;
    rpc->last = parcel;
    rpc->parcel_count++;
    rpc->arriving = NULL;
    rpc->awaited_ns = 0;
    parcel->is_running = true;
    hold(parcel, 0);
    atomic_fetch_add(&crowd->served_count, 1);
    if (crowd->is_closed)
        exchange_refuse(parcel->exchange, REFUSAL_CONNECTIONS, "the server is shutting down");
    exchange_start(parcel->exchange, &(struct exchange_hooks){finish, has_left, parcel});
}

static bool is_old_news(struct watched *watched, const struct reply *reply)
{
    if (reply->grpc_status != GRPC_OK || reply->body.size > sizeof watched->answer)
        return false;
    if (span_equal(reply->body, (struct span){watched->answer, watched->answer_bytes}))
        return true;
    memcpy(watched->answer, reply->body.data, watched->answer_bytes = reply->body.size);
    return false;
}

void parcel_return(struct parcel *parcel)
{
    struct rpc *rpc = parcel->rpc;
    const struct reply *reply = exchange_reply(parcel->exchange);
    connection_touch(rpc->connection);
    parcel->is_running = false;
    parcel->ready_ns = rpc->connection->pump->now_ns;
    hold(parcel, exchange_held_bytes(parcel->exchange));
    /* An exchange charges only an inference's reply, but a connection may have hundreds of others.
     */
    owe(parcel, PARCEL_BYTES + max_i64((int64_t)reply->body.size - parcel->held_bytes, 0));
    if (rpc->is_closed) {
        rpc_close(rpc);
        return;
    }
    if (rpc->watched && (parcel->is_old_news = is_old_news(rpc->watched, reply)))
        rpc_drop_first(rpc);
    rpc_answer(rpc);
}
