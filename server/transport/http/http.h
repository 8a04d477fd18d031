/*
 * The HTTP daemon. Its threads move bytes and ask the door; each request then becomes an exchange,
 * and its connection sleeps until the reply is ready.
 */
#ifndef INFERD_TRANSPORT_HTTP_H
#define INFERD_TRANSPORT_HTTP_H

#include "server/transport/crowd.h"
#include "server/transport/door.h"

struct http_server;

struct http_place {
    const char *host;
    int port;
    const char *flag;   /* that gives the port, for messages */
    bool only_monitors; /* it answers only for health and metrics */
};

/* All but `place` must outlive it. NULL on failure. */
struct http_server *http_start(struct service *service, const struct http_place *place,
                               const struct door *door, struct crowd *crowd, struct error *error);

/* The port that was really taken. */
int http_port(const struct http_server *server);
const char *http_url(const struct http_server *server);

/* Stops listening, answers every request that was accepted, and frees it all. Accepts NULL. */
void http_stop(struct http_server *server);

#endif
