/*
 * gRPC, on libnghttp2. Its threads move bytes and ask the door; each message then becomes an
 * exchange, as an HTTP request does.
 */
#ifndef INFERD_TRANSPORT_GRPC_H
#define INFERD_TRANSPORT_GRPC_H

#include "server/transport/crowd.h"
#include "server/transport/door.h"

struct grpc_server;

/* Listens as the service's settings say. All three must outlive it. NULL on failure. */
struct grpc_server *grpc_start(struct service *service, const struct door *door,
                               struct crowd *crowd, struct error *error);

/* The port that was really taken. */
int grpc_port(const struct grpc_server *server);

/*
 * The first stops listening, and tells the clients to leave. It must come before any transport
 * drains the crowd. The second answers every call that was accepted, and frees it all. Both accept
 * NULL.
 */
void grpc_begin_stop(struct grpc_server *server);
void grpc_stop(struct grpc_server *server);

#endif
