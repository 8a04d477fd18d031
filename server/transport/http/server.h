/* The state that the daemon's files share. */
#ifndef INFERD_TRANSPORT_HTTP_SERVER_H
#define INFERD_TRANSPORT_HTTP_SERVER_H

#include "server/transport/crowd.h"
#include "server/transport/door.h"
#include "server/transport/listener.h"

#include <microhttpd.h>
#include <pthread.h>

enum { CONNECTION_MEMORY_BYTES = 32 * 1024 }; /* bounds the headers too */

/* A network thread, and the daemon of the library's that it drives. */
struct loop {
    struct http_server *server;
    struct MHD_Daemon *daemon;
    pthread_t thread;

    int bell; /* an eventfd */
    atomic_bool is_asleep;
    struct peer *_Atomic woken; /* a stack of the connections to resume */

    /* The rest is the thread's own. */
    struct peer *parked; /* a stack of the connections that wait for room */
    int64_t retry_ns;    /* when they ask again */
    bool has_closed_one; /* in this round */
};

struct peer {
    struct client client;
    struct loop *loop;
    struct MHD_Connection *connection;
    struct peer *next;               /* of the woken, or of the parked */
    struct certificate *certificate; /* NULL without TLS */
    bool has_had_large_reply;
};

struct http_server {
    struct front front;
    const struct settings *settings;
    const struct door *door;
    struct crowd *crowd;
    struct listener listener;
    bool has_tls;
    char url[512];

    /* They share the listener, and take connections as they are free to. */
    int loop_count;
    struct loop loops[MAX_HTTP_THREADS];

    atomic_bool is_deaf;     /* the listener is shut down */
    atomic_bool is_finished; /* the loops end */
};

/* ---- loop.c ---------------------------------------------------------------------------------- */

/* Gives the daemon a thread. Either this, if it fails, or loop_join() stops the daemon. */
bool loop_start(struct loop *loop, struct error *error);

/* Has it look at the server's flags. */
void loop_wake(struct loop *loop);

/* The server must be finished. */
void loop_join(struct loop *loop);

/* libmicrohttpd's callback, given the loop. */
void loop_notify_connection(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_ConnectionNotificationCode event);

/* A connection's state. NULL if there was no memory for it, and the connection is being closed. */
struct peer *peer_of(struct MHD_Connection *connection);

/* Before a large reply. */
void peer_stop_pacing(struct peer *peer);

/* Suspends it for ROOM_RETRY_MS. The library then repeats the call in which this was done. */
void peer_park(struct peer *peer);

/* Any thread may call it, for a connection that is suspended by the time that this round ends. */
void peer_resume(struct peer *peer);

/* ---- framing.c and cors.c -------------------------------------------------------------------- */

/*
 * Why a request's head could be read in two ways, or NULL. The strings are the library's own.
 * `name_lengths` gets the bit of each header's name.
 */
const char *framing_flaw(struct MHD_Connection *connection, const char *method, const char *version,
                         uint64_t *name_lengths);

/* For a server with --cors-origin. `origin` is the request's header, or NULL. */
void cors_add_headers(struct MHD_Response *response, const struct door *door, const char *origin,
                      bool is_preflight);

/* ---- request.c: libmicrohttpd's callbacks, each given the server ---------------------------- */

enum MHD_Result request_handle(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *bytes,
                               size_t *size_bytes, void **state);
void request_end(void *context, struct MHD_Connection *connection, void **state,
                 enum MHD_RequestTerminationCode cause);

#endif
