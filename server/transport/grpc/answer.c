/* A call, on its way out: headers, each parcel's reply in their order, and the status. */
#include "server/common/utf8.h"
#include "server/transport/grpc/server.h"

#include <arpa/inet.h>
#include <stdio.h>

enum { MAX_FIELDS = 16, MAX_REASON_BYTES = 1024 };

/* ---- Headers and trailers -------------------------------------------------------------------- */

struct fields {
    size_t count;
    nghttp2_nv items[MAX_FIELDS];
    char reason[MAX_REASON_BYTES];
};

/* The library copies what is no literal, and puts its name in lower case. */
enum { LITERAL = NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE };

static void add(struct fields *fields, const char *name, const char *value, uint8_t flags)
{
    if (fields->count < MAX_FIELDS)
        fields->items[fields->count++] =
            (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), flags};
}

const char *rpc_id(struct rpc *rpc)
{
    if (!*rpc->id)
        access_choose_id(rpc->id, metadata_find(&rpc->metadata, "x-request-id"),
                         rpc->connection->pump->server->settings->access_log);
    return rpc->id;
}

static void add_head(struct fields *fields, struct rpc *rpc)
{
    add(fields, ":status", rpc->http_status ?: "200", LITERAL);
    add(fields, "content-type", "application/grpc", LITERAL);
    if (*rpc_id(rpc))
        add(fields, "x-request-id", rpc->id, NGHTTP2_NV_FLAG_NO_INDEX);
}

/* A long one is cut between two characters. */
static void encode_reason(char encoded[MAX_REASON_BYTES], const char *reason)
{
    char repaired[MAX_REASON_BYTES], *at = encoded;
    snprintf(repaired, sizeof repaired, "%s", reason);
    utf8_repair(repaired);
    for (const unsigned char *c = (const unsigned char *)repaired; *c; c++) {
        bool is_within = (*c & 0xc0) == 0x80;
        if (encoded + MAX_REASON_BYTES - at <= (is_within ? 3 : 4 * 3))
            break;
        bool is_outer_space = *c == ' ' && (at == encoded || !c[1]);
        if (*c < ' ' || *c > '~' || *c == '%' || is_outer_space)
            at += snprintf(at, 4, "%%%02X", *c);
        else
            *at++ = (char)*c;
    }
    while (at > encoded && at[-1] == ' ')
        at--;
    *at = '\0';
}

/* That of the parcel which ends the rpc, if one does. The transport may have a better one. */
static void add_status(struct fields *fields, const struct rpc *rpc, const struct parcel *failed)
{
    static const char NUMBERS[][3] = {"0", "1",  "2",  "3",  "4",  "5",  "6",  "7", "8",
                                      "9", "10", "11", "12", "13", "14", "15", "16"};
    const struct reply *reply = failed ? exchange_reply(failed->exchange) : NULL;
    enum grpc_status status =
        !failed || (failed->is_refused && rpc->status) ? rpc->status : reply->grpc_status;
    const char *reason = failed ? reply->error : rpc->reason;
    add(fields, "grpc-status", NUMBERS[status], LITERAL);
    if (status == GRPC_UNIMPLEMENTED)
        add(fields, "grpc-accept-encoding", "identity,deflate,gzip", LITERAL);
    if (reason) {
        encode_reason(fields->reason, reason);
        add(fields, "grpc-message", fields->reason, NGHTTP2_NV_FLAG_NO_INDEX);
    }
}

/* ---- Messages -------------------------------------------------------------------------------- */

void rpc_drop_first(struct rpc *rpc)
{
    struct parcel *parcel = rpc->first;
    rpc->first = parcel->next;
    rpc->parcel_count--;
    parcel_free(parcel);
}

static ssize_t send_trailers(struct rpc *rpc, const struct parcel *failed, uint32_t *flags)
{
    struct fields fields;
    fields.count = 0;
    add_status(&fields, rpc, failed);
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(rpc->connection->session, rpc->stream_id, fields.items,
                                  fields.count)
               ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE
               : 0;
}

/* Says how much the next frame has. Its bytes go straight to the pump's buffer. */
static ssize_t plan_frame(nghttp2_session *session, int32_t stream_id, uint8_t *buffer,
                          size_t room_bytes, uint32_t *flags, nghttp2_data_source *source,
                          void *context)
{
    (void)session, (void)stream_id, (void)buffer, (void)context;
    struct rpc *rpc = source->ptr;
    const struct parcel *parcel = rpc->first;
    if (parcel ? parcel->is_running : !rpc->is_deaf) {
        rpc->is_deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    if (!parcel || parcel_ends_rpc(parcel))
        return send_trailers(rpc, parcel, flags);
    int64_t left_bytes =
        PREFIX_BYTES + reply_body_bytes(exchange_reply(parcel->exchange)) - parcel->sent_bytes;
    *flags = NGHTTP2_DATA_FLAG_NO_COPY;
    if (left_bytes > (int64_t)room_bytes)
        return (ssize_t)room_bytes;
    return (!parcel->next && rpc->is_deaf ? send_trailers(rpc, NULL, flags) : 0) ?: left_bytes;
}

/* Copies those of a part's bytes that lie in the frame, which starts `skip` bytes on. */
struct cutout {
    char *at;
    size_t skip_bytes, left_bytes;
};

static void copy_part(struct cutout *cutout, struct span part)
{
    size_t skipped = min_i64(cutout->skip_bytes, part.size);
    size_t count = min_i64(cutout->left_bytes, part.size - skipped);
    if (count > 0)
        cutout->at = mempcpy(cutout->at, part.data + skipped, count);
    cutout->skip_bytes -= skipped;
    cutout->left_bytes -= count;
}

int answer_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *head,
                     size_t length, nghttp2_data_source *source, void *context)
{
    enum { HEAD_BYTES = 9 };
    (void)session, (void)frame, (void)context;
    struct rpc *rpc = source->ptr;
    struct pump *pump = rpc->connection->pump;
    struct parcel *parcel = rpc->first;
    const struct reply *reply = exchange_reply(parcel->exchange);
    int64_t size_bytes = reply_body_bytes(reply);
    char prefix[PREFIX_BYTES] = {0};
    memcpy(prefix + 1, &(uint32_t){htonl((uint32_t)size_bytes)}, sizeof(uint32_t));

    struct cutout cutout = {mempcpy(pump->output + pump->output_bytes, head, HEAD_BYTES),
                            parcel->sent_bytes, length};
    copy_part(&cutout, (struct span){prefix, PREFIX_BYTES});
    copy_part(&cutout, reply->body);
    for (int i = 0; i < reply->tail_count; i++)
        copy_part(&cutout, reply->tails[i]);
    pump->output_bytes += HEAD_BYTES + length;

    rpc->moved_ns = pump->now_ns;
    client_count(&rpc->connection->client.sent_bytes, (int64_t)length);
    if ((parcel->sent_bytes += (int64_t)length) == PREFIX_BYTES + size_bytes)
        rpc_drop_first(rpc);
    return pump->output_bytes < WRITE_BYTES ? 0 : NGHTTP2_ERR_PAUSE;
}

/* ---- The whole ------------------------------------------------------------------------------- */

/* A stream's headers go out at once, so only a lone reply can add to them. */
static int send_head(struct rpc *rpc)
{
    const struct parcel *parcel = rpc->first;
    bool has_messages = parcel ? !parcel_ends_rpc(parcel) : !rpc->is_deaf;
    struct fields fields;
    fields.count = 0;
    add_head(&fields, rpc);
    if (!has_messages)
        add_status(&fields, rpc, parcel);
    for (struct reply_header each = {0};
         parcel && reply_next_header(exchange_reply(parcel->exchange), &each);)
        /* Times never repeat, and would only push the others out of the client's table. */
        add(&fields, each.name, each.value,
            strcmp(each.name, TIMING_HEADER) == 0 ? NGHTTP2_NV_FLAG_NO_INDEX : 0);
    rpc->has_head = true;
    return nghttp2_submit_response(
        rpc->connection->session, rpc->stream_id, fields.items, fields.count,
        has_messages ? &(nghttp2_data_provider){{.ptr = rpc}, plan_frame} : NULL);
}

void rpc_answer(struct rpc *rpc)
{
    nghttp2_session *session = rpc->connection->session;
    connection_touch(rpc->connection);
    if (rpc->first && rpc->first->is_running)
        return;
    int status = !rpc->has_head     ? send_head(rpc)
                 : rpc->is_deferred ? nghttp2_session_resume_data(session, rpc->stream_id)
                                    : 0;
    rpc->is_deferred = false;
    if (status != 0)
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, rpc->stream_id,
                                  NGHTTP2_INTERNAL_ERROR);
}
