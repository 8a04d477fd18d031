/*
 * The state that gRPC's files share. A pump is a thread, and has connections. A connection has
 * rpcs, which are its streams, and each message of an rpc is a parcel. All of these belong to their
 * pump; a worker only hands a parcel back.
 */
#ifndef INFERD_TRANSPORT_GRPC_SERVER_H
#define INFERD_TRANSPORT_GRPC_SERVER_H

#include "server/transport/access.h"
#include "server/transport/crowd.h"
#include "server/transport/door.h"
#include "server/transport/listener.h"

#include <netinet/in.h>
#include <nghttp2/nghttp2.h>

enum {
    MAX_STREAMS = 512,             /* of a connection; a client holds back any more */
    MAX_METADATA_BYTES = 16 << 10, /* of a call, with 32 for each header, as HTTP/2 counts */
    MAX_PARCELS = 32,              /* of a stream, until their replies are sent */

    PREFIX_BYTES = 5, /* of a message: whether it is compressed, and its length */
    READ_BYTES = 128 << 10,
    WRITE_BYTES = 128 << 10,
    FRAME_BYTES = 32 << 10, /* more than any that is sent */
};

struct parcel {
    struct rpc *rpc;
    struct parcel *next, *next_woken;
    struct exchange *exchange;
    int64_t started_ns, size_bytes, received_bytes;
    int64_t held_bytes;     /* as its connection has counted them: none while it runs */
    int64_t overhead_bytes; /* what its exchange has not charged */
    int64_t ready_ns, sent_bytes;
    bool is_compressed, is_admitted, is_running;
    bool is_refused;  /* so that even a stream ends */
    bool is_old_news; /* to a watch, and so neither sent nor logged */
};

/* The headers of a call: a name and a value for each, with a NUL byte after both. */
struct metadata {
    uint64_t name_lengths; /* a bit for each: most names that are looked for are absent */
    size_t length, counted_bytes;
    char *bytes;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of its two ways */
struct rpc {
    struct connection *connection;
    struct rpc *previous, *next;
    int32_t stream_id;
    struct metadata metadata;
    const char *path;
    struct method_info method;
    int64_t deadline_ns; /* or 0 */

    /* The way in. */
    uint8_t prefix[PREFIX_BYTES];
    int prefix_bytes;
    struct parcel *arriving;
    int64_t awaited_ns;   /* since when the client owes the rest of a message, or 0 */
    int64_t parked_ns;    /* since when `arriving` waits for room, or 0 */
    struct text backlog;  /* what came while it could take nothing, */
    size_t backlog_start; /* from here on */
    bool has_all_input;
    bool is_deaf; /* it takes no more, and ends when its parcels have */

    /* The way out. */
    struct parcel *first, *last;
    int parcel_count;
    int64_t moved_ns;
    bool has_head, is_deferred, is_reset;
    const char *http_status; /* if not 200 */
    enum grpc_status status; /* that it ends with, unless a parcel fails */
    const char *reason;      /* for that status: a literal, or NULL */

    char id[MAX_ID_BYTES + 1];
    struct watched *watched; /* for CALL_WATCH */
    atomic_bool is_closed;   /* its stream is gone, and it lasts until its parcels are back */
};

/* What a watch asks again and again, and what it was last told. */
struct watched {
    size_t question_bytes, answer_bytes;
    char question[PREFIX_BYTES + MAX_PUBLIC_MESSAGE_BYTES], answer[16];
};

enum connection_state {
    CONNECTION_NEW, /* until it has said something, after any TLS handshake */
    CONNECTION_OPEN,
    CONNECTION_WARNED,    /* it was told to start no more calls, but some may be on their way */
    CONNECTION_LEAVING,   /* its calls are the last */
    CONNECTION_LINGERING, /* all is written, and must not be lost to a reset */
    CONNECTION_CLOSED,    /* it lasts until its rpcs are gone */
};

struct connection {
    struct client client;
    struct pump *pump;
    struct connection *previous, *next, *next_touched;
    union {
        struct sockaddr any;
        struct sockaddr_in6 v6;
    } address;
    struct certificate *certificate; /* these two are NULL without TLS */
    gnutls_session_t tls;
    nghttp2_session *session;

    enum connection_state state;
    int64_t state_ns;  /* when that began */
    int64_t active_ns; /* when it last had a call */
    int64_t heard_ns;  /* when some of a message last came */
    uint32_t events;   /* that epoll waits for */
    bool is_touched, is_shaking_hands, came_in_drain, has_heard_warning;

    struct rpc *first;
    int rpc_count, parked_count;
    bool can_resume; /* an rpc has a backlog, and room for it */

    char *unsent; /* what the socket did not take */
    size_t unsent_start, unsent_end;
    int64_t blocked_ns; /* since when it has taken none of that */

    struct account account;
    int64_t overhead_bytes, paid_bytes; /* of its rpcs and parcels, and what is charged of that */
    int64_t parcel_bytes;               /* that their exchanges hold while the client is awaited */
    bool is_in_debt;
    bool has_key; /* or needs none */

    struct metadata metadata; /* of the call that is arriving, in `room` */
    char room[MAX_METADATA_BYTES];
};

struct pump {
    struct grpc_server *server;
    pthread_t thread;
    int epoll, bell;
    atomic_bool is_asleep, has_seen_stop;
    struct parcel *_Atomic woken; /* a stack of those whose replies are ready */

    /* The rest is the thread's own. */
    int64_t now_ns, tick_ns, retry_ns;
    struct connection *first;
    struct connection *touched; /* a stack of those that this round must settle */
    int connection_count, parked_count;
    bool owes_listener; /* it could not accept, and tries again at the next tick */

    char *input, *output; /* READ_BYTES, and WRITE_BYTES and a frame */
    size_t output_bytes;
};

struct grpc_server {
    struct front front;
    const struct settings *settings;
    const struct door *door;
    struct crowd *crowd;
    struct listener listener;

    /* A connection lives long, so they take turns at the listener. */
    int pump_count;
    struct pump pumps[MAX_HTTP_THREADS];

    _Atomic int64_t stop_ns; /* when the listener was shut, or 0 */
    atomic_bool is_finished; /* the pumps end */
};

/* ---- pump.c ---------------------------------------------------------------------------------- */

/* Close it even if this fails. */
bool pump_open(struct pump *pump, struct grpc_server *server, struct error *error);
void pump_close(struct pump *pump);

/* The body of its thread, until the server is finished; and one round of that. */
void *pump_run(void *argument);
void pump_turn(struct pump *pump, bool may_sleep);

/* Any thread may call these three. The first has it look at the server's flags. */
void pump_wake(struct pump *pump);
void pump_give_listener(struct pump *pump);
void pump_hand_back(struct pump *pump, struct parcel *parcel);

/* ---- connection.c ---------------------------------------------------------------------------- */

/* Takes the socket, and closes it on failure. */
void connection_open(struct pump *pump, int fd, const struct sockaddr_in6 *address);
void connection_close(struct connection *connection);

/* Has it settled at the end of this round. */
void connection_touch(struct connection *connection);

void connection_read(struct connection *connection);

/* Writes what it can, and tells the crowd and epoll how things stand. It may be freed. */
void connection_settle(struct connection *connection);

/* ---- upkeep.c -------------------------------------------------------------------------------- */

/* Tells the crowd what it waits for, and charges what it holds. False if it must be closed. */
bool connection_survey(struct connection *connection);

/* Whether the client owes any rpc but this one some bytes, or room for a reply. */
bool connection_awaits_others(const struct rpc *rpc);

/* The two steps of leaving. The second is for when the client has heard the first. */
void connection_warn(struct connection *connection);
void connection_dismiss(struct connection *connection);

/* Timeouts, watches and the stop. */
void connection_tick(struct connection *connection);

/* ---- session.c ------------------------------------------------------------------------------- */

bool session_open(struct connection *connection);

/* NULL if there is none. The name may be in any case. */
const char *metadata_find(const struct metadata *metadata, const char *name);

/* ---- rpc.c ----------------------------------------------------------------------------------- */

/* For the connection's metadata. NULL if there is no memory. */
struct rpc *rpc_open(struct connection *connection, int32_t stream_id);

/* Checks its head, and asks the door. */
void rpc_begin(struct rpc *rpc);

void rpc_receive(struct rpc *rpc, struct span bytes);
void rpc_end_input(struct rpc *rpc);

/* Whether it may begin another message. */
bool rpc_has_room(const struct rpc *rpc);

/* Goes on with its backlog, if it can. */
void rpc_resume(struct rpc *rpc);

/* Asks a watch's question again. */
void rpc_repeat(struct rpc *rpc);

/* Ends it once the whole messages are answered. The second is for a slow client, and is logged. */
void rpc_end(struct rpc *rpc, enum grpc_status status, const char *reason);
void rpc_cut_off(struct rpc *rpc, const char *reason);

/* Its stream is gone. It is freed now, or by a later call once no parcel runs. */
void rpc_close(struct rpc *rpc);

/* ---- parcel.c -------------------------------------------------------------------------------- */

/* Makes it the rpc's arriving one. NULL if there is no memory. */
struct parcel *parcel_open(struct rpc *rpc, int64_t size_bytes, bool is_compressed);
void parcel_free(struct parcel *parcel);

/* Both are false if it must wait for room. Either may leave it with its reply, an error. */
bool parcel_admit(struct parcel *parcel);
bool parcel_append(struct parcel *parcel, struct span bytes);

/* Puts it in the rpc's queue. Its pump later gets it back, and passes it to the second. */
void parcel_start(struct parcel *parcel);
void parcel_return(struct parcel *parcel);

/* Whether its reply is the rpc's last word, rather than a message. */
bool parcel_ends_rpc(const struct parcel *parcel);

/* ---- answer.c -------------------------------------------------------------------------------- */

/* Has the library send whatever has become ready. */
void rpc_answer(struct rpc *rpc);

/* Empty if it has none. All the messages of a stream share it. */
const char *rpc_id(struct rpc *rpc);

void rpc_drop_first(struct rpc *rpc);

/* The library's callback. */
int answer_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *head,
                     size_t length, nghttp2_data_source *source, void *context);

#endif
