/* A call, on its way in: its head, and the framing that cuts its bytes into parcels. */
#include "server/common/header.h"
#include "server/transport/grpc/server.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum { STREAM_BYTES = 400 /* the library's */, MAX_TIMEOUT_DIGITS = 8 };

static const char *header(const struct rpc *rpc, const char *name)
{
    return metadata_find(&rpc->metadata, name);
}

static int64_t overhead_bytes(const struct rpc *rpc)
{
    return (int64_t)(STREAM_BYTES + sizeof *rpc + rpc->metadata.length +
                     (rpc->watched ? sizeof *rpc->watched : 0));
}

struct rpc *rpc_open(struct connection *connection, int32_t stream_id)
{
    struct method_info method =
        exchange_find_method(metadata_find(&connection->metadata, ":path") ?: "");
    size_t watched_bytes = method.form == CALL_WATCH ? sizeof(struct watched) : 0;
    struct rpc *rpc = malloc(sizeof *rpc + watched_bytes + connection->metadata.length);
    if (!rpc)
        return NULL;
    *rpc = (struct rpc){connection,      NULL, connection->first, stream_id, connection->metadata,
                        .method = method};
    rpc->watched = watched_bytes ? memset(rpc + 1, 0, watched_bytes) : NULL;
    rpc->metadata.bytes =
        memcpy((char *)(rpc + 1) + watched_bytes, connection->room, rpc->metadata.length);
    rpc->path = header(rpc, ":path") ?: "";
    rpc->awaited_ns = method.form == CALL_STREAM ? 0 : connection->pump->now_ns;
    if (rpc->next)
        rpc->next->previous = rpc;
    connection->first = rpc;
    connection->rpc_count++;
    connection->overhead_bytes += overhead_bytes(rpc);
    return rpc;
}

/* ---- Ending ---------------------------------------------------------------------------------- */

static void set_parked(struct rpc *rpc, bool is_parked)
{
    struct connection *connection = rpc->connection;
    int change = is_parked - (rpc->parked_ns != 0);
    connection->parked_count += change;
    connection->pump->parked_count += change;
    if (change)
        rpc->parked_ns = is_parked ? connection->pump->now_ns : 0;
}

static void deafen(struct rpc *rpc)
{
    rpc->is_deaf = true;
    rpc->awaited_ns = 0;
    set_parked(rpc, false);
    if (rpc->arriving)
        parcel_free(rpc->arriving);
    rpc->arriving = NULL;
}

static void drop_backlog(struct rpc *rpc)
{
    if (rpc->backlog.data || rpc->backlog.failed)
        text_free(&rpc->backlog);
    rpc->backlog_start = 0;
}

void rpc_end(struct rpc *rpc, enum grpc_status status, const char *reason)
{
    rpc->status = status;
    rpc->reason = reason;
    deafen(rpc);
    rpc_answer(rpc);
}

/* The arriving parcel's exchange is the last, and if that fails, its error is the status. */
static void end_with_parcel(struct rpc *rpc)
{
    parcel_start(rpc->arriving);
    deafen(rpc);
}

/* Every refusal goes through an exchange, which logs and counts it. NULL if the rpc has ended. */
static struct exchange *exchange_to_refuse(struct rpc *rpc)
{
    struct parcel *parcel = rpc->arriving ?: parcel_open(rpc, 0, false);
    if (!parcel) {
        rpc_end(rpc, GRPC_UNAVAILABLE, "the server is out of memory");
        return NULL;
    }
    parcel->is_refused = true;
    return parcel->exchange;
}

/* `status` is GRPC_OK for the one that goes with the reason. */
static bool refuse(struct rpc *rpc, enum refusal reason, enum grpc_status status, const char *why)
{
    struct exchange *exchange = exchange_to_refuse(rpc);
    if (exchange) {
        exchange_refuse(exchange, reason, "%s", why);
        rpc->status = status;
        end_with_parcel(rpc);
    }
    return false;
}

void rpc_cut_off(struct rpc *rpc, const char *reason)
{
    struct exchange *exchange = exchange_to_refuse(rpc);
    if (exchange) {
        exchange_cut_off(exchange, reason);
        end_with_parcel(rpc);
    }
}

void rpc_close(struct rpc *rpc)
{
    struct connection *connection = rpc->connection;
    rpc->is_closed = true;
    deafen(rpc);
    drop_backlog(rpc);
    for (struct parcel **link = &rpc->first, *parcel; (parcel = *link);) {
        if (parcel->is_running) {
            link = &parcel->next;
        } else {
            *link = parcel->next;
            parcel_free(parcel);
        }
    }
    if (rpc->first)
        return;
    *(rpc->previous ? &rpc->previous->next : &connection->first) = rpc->next;
    if (rpc->next)
        rpc->next->previous = rpc->previous;
    connection->rpc_count--;
    connection->overhead_bytes -= overhead_bytes(rpc);
    connection->active_ns = connection->pump->now_ns;
    free(rpc);
}

/* ---- The head -------------------------------------------------------------------------------- */

static const char *look_up(void *rpc, const char *name)
{
    return header(rpc, name);
}

static bool ask_door(struct rpc *rpc)
{
    const struct grpc_server *server = rpc->connection->pump->server;
    struct visitor visitor = {look_up, rpc, header(rpc, ":authority"),
                              server->listener.is_on_loopback, .is_public = rpc->method.is_public};
    struct denial denial;
    if (!door_admits(server->door, &visitor, &denial))
        return refuse(rpc, denial.reason, GRPC_OK, denial.message);
    rpc->connection->has_key |= !visitor.is_public;
    return true;
}

static bool read_timeout(struct rpc *rpc)
{
    static const char UNITS[] = "numSMH";
    static const int64_t UNIT_NS[] = {1, 1000, NS_PER_MS, NS_PER_S, 60 * NS_PER_S, 3600 * NS_PER_S};
    const int64_t most_ns = INT64_MAX / 4;
    const char *text = header(rpc, "grpc-timeout");
    if (!text)
        return true;
    size_t digits = strspn(text, "0123456789");
    const char *unit = text[digits] && !text[digits + 1] ? strchr(UNITS, text[digits]) : NULL;
    if (!unit || digits == 0 || digits > MAX_TIMEOUT_DIGITS)
        return refuse(rpc, REFUSAL_FRAMING, GRPC_INTERNAL,
                      "grpc-timeout must be up to 8 digits and a unit, as in 250m");
    int64_t count = header_count((struct span){text, digits}), unit_ns = UNIT_NS[unit - UNITS];
    rpc->deadline_ns = rpc->connection->pump->now_ns + min_i64(count, most_ns / unit_ns) * unit_ns;
    return true;
}

static bool check_head(struct rpc *rpc)
{
    if (rpc->metadata.counted_bytes > MAX_METADATA_BYTES)
        return refuse(rpc, REFUSAL_TOO_LARGE, GRPC_RESOURCE_EXHAUSTED,
                      "the metadata is larger than 16 KB");
    if (!span_starts(span_of(header(rpc, "content-type") ?: ""), "application/grpc"))
        rpc->http_status = "415";
    else if (strcmp(header(rpc, ":method") ?: "", "POST") != 0)
        rpc->http_status = "405";
    if (rpc->http_status)
        return refuse(rpc, REFUSAL_FRAMING, GRPC_INTERNAL,
                      "this port takes only a POST of application/grpc; REST has another");
    const char *encoding = header(rpc, "grpc-encoding");
    if (encoding && strcmp(encoding, "identity") != 0 && strcmp(encoding, "gzip") != 0 &&
        strcmp(encoding, "deflate") != 0)
        return refuse(rpc, REFUSAL_FRAMING, GRPC_UNIMPLEMENTED,
                      "grpc-encoding must be identity, gzip or deflate");
    return read_timeout(rpc);
}

static bool check_debt(struct rpc *rpc)
{
    return !rpc->connection->is_in_debt || rpc->method.is_public ||
           refuse(rpc, REFUSAL_BYTES_IN_FLIGHT, GRPC_OK,
                  "there is no memory for more calls on this connection; try again");
}

void rpc_begin(struct rpc *rpc)
{
    if (!check_head(rpc) || !ask_door(rpc) || !check_debt(rpc))
        return;
    if (rpc->method.form == CALL_STREAM) {
        rpc_answer(rpc);
    } else if (!rpc->method.is_known) {
        struct exchange *exchange = exchange_to_refuse(rpc);
        if (!exchange)
            return;
        exchange_admit(exchange);
        end_with_parcel(rpc);
    }
}

/* ---- Messages -------------------------------------------------------------------------------- */

bool rpc_has_room(const struct rpc *rpc)
{
    return rpc->arriving || rpc->parcel_count < (rpc->connection->is_in_debt ? 1 : MAX_PARCELS);
}

/* False until it is whole, and if it is refused. */
static bool take_prefix(struct rpc *rpc, struct span *rest)
{
    size_t count = min_i64(PREFIX_BYTES - rpc->prefix_bytes, (int64_t)rest->size);
    memcpy(rpc->prefix + rpc->prefix_bytes, rest->data, count);
    *rest = span_after(*rest, count);
    rpc->awaited_ns = rpc->awaited_ns ?: rpc->connection->pump->now_ns;
    if ((rpc->prefix_bytes += (int)count) < PREFIX_BYTES)
        return false;
    rpc->prefix_bytes = 0;
    uint32_t length;
    memcpy(&length, rpc->prefix + 1, sizeof length);
    if (rpc->prefix[0] > 1 ||
        (rpc->prefix[0] && strcmp(header(rpc, "grpc-encoding") ?: "identity", "identity") == 0))
        return refuse(rpc, REFUSAL_FRAMING, GRPC_INTERNAL,
                      "a message starts with 0, or with 1 if grpc-encoding compresses it");
    /* A stream may outlive its key. */
    if (rpc->method.form == CALL_STREAM && !ask_door(rpc))
        return false;
    if (!parcel_open(rpc, ntohl(length), rpc->prefix[0]))
        rpc_end(rpc, GRPC_UNAVAILABLE, "the server is out of memory");
    return !rpc->is_deaf;
}

/* False until it is whole, and if it ends the rpc. */
static bool take_message(struct rpc *rpc, struct span *rest)
{
    struct parcel *parcel = rpc->arriving;
    struct span piece = {rest->data,
                         min_i64(parcel->size_bytes - parcel->received_bytes, (int64_t)rest->size)};
    set_parked(rpc, !parcel_admit(parcel) || !parcel_append(parcel, piece));
    if (rpc->parked_ns)
        return false;
    *rest = span_after(*rest, piece.size);
    if (parcel_ends_rpc(parcel))
        end_with_parcel(rpc);
    return !rpc->is_deaf && parcel->received_bytes == parcel->size_bytes;
}

/* Returns how many of the bytes it could take. */
static size_t parse(struct rpc *rpc, struct span bytes)
{
    struct span rest = bytes;
    while (!rpc->is_deaf &&
           (rpc->arriving || (rest.size && rpc_has_room(rpc) && take_prefix(rpc, &rest))) &&
           take_message(rpc, &rest)) {
        if (rpc->method.form != CALL_STREAM) {
            if (rest.size)
                refuse(rpc, REFUSAL_FRAMING, GRPC_UNIMPLEMENTED, "this method takes one message");
            break;
        }
        parcel_start(rpc->arriving);
    }
    return bytes.size - rest.size;
}

static void finish_input(struct rpc *rpc)
{
    const struct parcel *parcel = rpc->arriving;
    if (!rpc->has_all_input || rpc->is_deaf || rpc->backlog.length || rpc->parked_ns)
        return;
    if (rpc->prefix_bytes || (parcel && parcel->received_bytes < parcel->size_bytes))
        refuse(rpc, REFUSAL_FRAMING, GRPC_INTERNAL, "the call ends in the middle of a message");
    else if (rpc->method.form == CALL_STREAM)
        rpc_end(rpc, GRPC_OK, NULL);
    else if (!parcel)
        refuse(rpc, REFUSAL_FRAMING, GRPC_UNIMPLEMENTED, "this method takes a message");
    else if (rpc->method.form == CALL_WATCH)
        parcel_start(rpc->arriving);
    else
        end_with_parcel(rpc);
}

/* The client may send as much again. */
static size_t take(struct rpc *rpc, struct span bytes)
{
    size_t count = parse(rpc, bytes);
    if (!rpc->is_deaf)
        nghttp2_session_consume_stream(rpc->connection->session, rpc->stream_id, count);
    return count;
}

/* The stream's window bounds it. If room is what it waits for, it is no more than one read. */
static void keep(struct rpc *rpc, struct span bytes)
{
    struct text *backlog = &rpc->backlog;
    if (backlog->charged_bytes == 0)
        backlog->account = rpc->parked_ns ? NULL : &rpc->connection->account;
    text_append(backlog, bytes.data, bytes.size);
    if (backlog->failed)
        refuse(rpc, REFUSAL_BYTES_IN_FLIGHT, GRPC_OK,
               "there is no memory for the messages that wait; try again");
}

void rpc_receive(struct rpc *rpc, struct span bytes)
{
    struct connection *connection = rpc->connection;
    struct watched *watched = rpc->watched;
    if (rpc->is_deaf)
        return;
    connection->heard_ns = connection->pump->now_ns;
    client_count(&connection->client.received_bytes, (int64_t)bytes.size);
    if (watched && watched->question_bytes + bytes.size <= sizeof watched->question) {
        memcpy(watched->question + watched->question_bytes, bytes.data, bytes.size);
        watched->question_bytes += bytes.size;
    }
    if (!rpc->backlog.length && !rpc->parked_ns)
        bytes = span_after(bytes, take(rpc, bytes));
    if (bytes.size && !rpc->is_deaf)
        keep(rpc, bytes);
}

void rpc_end_input(struct rpc *rpc)
{
    rpc->has_all_input = true;
    finish_input(rpc);
}

void rpc_resume(struct rpc *rpc)
{
    struct text *backlog = &rpc->backlog;
    if (!backlog->length && !rpc->parked_ns)
        return;
    struct span all = {text_string(backlog), backlog->length};
    rpc->backlog_start += take(rpc, span_after(all, rpc->backlog_start));
    struct span rest = span_after(all, rpc->backlog_start);
    if (!rest.size || rpc->is_deaf) {
        drop_backlog(rpc);
    } else if (rest.size < rpc->backlog_start) {
        memcpy(backlog->data, rest.data, rest.size);
        backlog->length = rest.size;
        rpc->backlog_start = 0;
    }
    finish_input(rpc);
}

void rpc_repeat(struct rpc *rpc)
{
    parse(rpc, (struct span){rpc->watched->question, rpc->watched->question_bytes});
    finish_input(rpc);
}
