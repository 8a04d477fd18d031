/* The state that the daemon's files share. */
#ifndef INFERD_HTTP_SERVER_H
#define INFERD_HTTP_SERVER_H

#include "server/api/api.h"
#include "server/http/access.h"

#include <microhttpd.h>

struct http_server {
    struct api api;
    const struct settings *settings;
    struct bearer_key key;
    struct text tls_cert, tls_key;

    int listener, port;
    int64_t max_connections;

    /* Each has one thread. They share the listener, and take connections as they are free to. */
    int daemon_count;
    struct MHD_Daemon *daemons[MAX_HTTP_THREADS];

    _Atomic int64_t connection_count;
    _Atomic int64_t open_count;    /* requests, from their headers to the end of their reply */
    _Atomic int64_t running_count; /* those that await a reply, and workers that are waking one */
    _Atomic int64_t sending_count; /* those whose reply is on its way */
    _Atomic int64_t last_activity_ns;
    atomic_bool is_stopping; /* every reply closes its connection */
    atomic_bool is_closed;   /* no request may start, so no connection is suspended again */

    uint32_t id_prefix;
    _Atomic uint64_t id_count;
};

/* libmicrohttpd's callbacks, each given the server. */
enum MHD_Result exchange_handle(void *context, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *bytes,
                                size_t *size_bytes, void **state);
void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode cause);
void connection_notify(void *context, struct MHD_Connection *connection, void **state,
                       enum MHD_ConnectionNotificationCode event);

#endif
