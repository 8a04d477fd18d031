/* The library's session, and its callbacks for what arrives. Each is given the connection. */
#include "server/transport/grpc/server.h"

enum {
    /* A stream's bounds its backlog. The connection's is given back as soon as bytes arrive. */
    STREAM_WINDOW_BYTES = 2 << 20,
    CONNECTION_WINDOW_BYTES = 16 << 20,

    HEADER_OVERHEAD_BYTES = 32,

    /*
     * A call whose client has reset it counts until its work ends, which bounds what resets cost.
     * So the library's own limit on them, which honest timeouts would reach, is out of the way.
     */
    MAX_RPCS = 4 * MAX_STREAMS,
    RESETS_PER_SECOND = 1000000,
};

/* ---- Metadata -------------------------------------------------------------------------------- */

const char *metadata_find(const struct metadata *metadata, const char *name)
{
    size_t length = strlen(name);
    if (!(metadata->name_lengths & name_length_bit(length)))
        return NULL;
    for (const char *at = metadata->bytes; at < metadata->bytes + metadata->length;) {
        size_t own_length = strlen(at);
        const char *value = at + own_length + 1;
        if (own_length == length && strcasecmp(at, name) == 0)
            return value;
        at = value + strlen(value) + 1;
    }
    return NULL;
}

static bool opens_call(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    (void)frame;
    struct connection *connection = context;
    connection->metadata = (struct metadata){.bytes = connection->room};
    return 0;
}

/* The library has checked that neither holds a NUL, and has put one after each. */
static int take_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                       size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                       void *context)
{
    (void)session;
    (void)frame;
    (void)flags;
    struct metadata *metadata = &((struct connection *)context)->metadata;
    metadata->counted_bytes += name_length + value_length + HEADER_OVERHEAD_BYTES;
    /* A few bytes can stand for megabytes, all of which the library would check. */
    if (metadata->counted_bytes > (size_t)16 * MAX_METADATA_BYTES)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (metadata->counted_bytes > MAX_METADATA_BYTES)
        return 0;
    char *end = mempcpy(metadata->bytes + metadata->length, name, name_length + 1);
    metadata->length = (char *)mempcpy(end, value, value_length + 1) - metadata->bytes;
    metadata->name_lengths |= name_length_bit(name_length);
    return 0;
}

/* ---- Frames ---------------------------------------------------------------------------------- */

static struct rpc *open_call(struct connection *connection, int32_t stream_id)
{
    /* The library would pass on a call that the last GOAWAY disowns, until that has been sent. */
    bool is_welcome = connection->state < CONNECTION_LEAVING && connection->rpc_count < MAX_RPCS;
    struct rpc *rpc = is_welcome ? rpc_open(connection, stream_id) : NULL;
    if (!rpc) {
        nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, stream_id,
                                  NGHTTP2_REFUSED_STREAM);
        return NULL;
    }
    nghttp2_session_set_stream_user_data(connection->session, stream_id, rpc);
    rpc_begin(rpc);
    return rpc;
}

static int take_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct connection *connection = context;
    const nghttp2_frame_hd *head = &frame->hd;
    if (head->type == NGHTTP2_PING && head->flags & NGHTTP2_FLAG_ACK)
        connection->has_heard_warning = connection->state == CONNECTION_WARNED;
    if (head->type != NGHTTP2_HEADERS && head->type != NGHTTP2_DATA)
        return 0;
    struct rpc *rpc = opens_call(frame)
                          ? open_call(connection, head->stream_id)
                          : nghttp2_session_get_stream_user_data(session, head->stream_id);
    if (rpc && head->flags & NGHTTP2_FLAG_END_STREAM)
        rpc_end_input(rpc);
    return 0;
}

static int take_data(nghttp2_session *session, uint8_t flags, int32_t stream_id,
                     const uint8_t *bytes, size_t size_bytes, void *connection)
{
    (void)flags;
    (void)connection;
    struct rpc *rpc = nghttp2_session_get_stream_user_data(session, stream_id);
    if (rpc)
        rpc_receive(rpc, (struct span){(const char *)bytes, size_bytes});
    return nghttp2_session_consume_connection(session, size_bytes) ? NGHTTP2_ERR_CALLBACK_FAILURE
                                                                   : 0;
}

/* A client that has its status while it still sends is told to stop. */
static int follow_frame(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    (void)connection;
    const nghttp2_frame_hd *head = &frame->hd;
    if (head->type == NGHTTP2_HEADERS && head->flags & NGHTTP2_FLAG_END_STREAM &&
        nghttp2_session_get_stream_remote_close(session, head->stream_id) == 0)
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, head->stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static int close_stream(nghttp2_session *session, int32_t stream_id, uint32_t cause,
                        void *connection)
{
    (void)cause;
    (void)connection;
    struct rpc *rpc = nghttp2_session_get_stream_user_data(session, stream_id);
    if (rpc)
        rpc_close(rpc);
    return 0;
}

static bool create(struct connection *connection, nghttp2_session_callbacks *callbacks,
                   nghttp2_option *option)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, take_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, take_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, answer_send_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, follow_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, close_stream);
    nghttp2_option_set_no_auto_window_update(option, true);
    nghttp2_option_set_no_closed_streams(option, true);
    nghttp2_option_set_stream_reset_rate_limit(option, RESETS_PER_SECOND, RESETS_PER_SECOND);
    return nghttp2_session_server_new2(&connection->session, callbacks, connection, option) == 0;
}

bool session_open(struct connection *connection)
{
    static const nghttp2_settings_entry OFFER[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, MAX_METADATA_BYTES},
    };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    bool ok = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0 &&
              create(connection, callbacks, option);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    return ok &&
           nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, OFFER,
                                   COUNT_OF(OFFER)) == 0 &&
           nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0,
                                                 CONNECTION_WINDOW_BYTES) == 0;
}
