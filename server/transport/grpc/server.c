/* Starts and stops the pumps. */
#include "server/transport/grpc/server.h"

#include "server/common/thread.h"
#include "server/transport/grpc/grpc.h"

#include <poll.h>
#include <stdlib.h>

static bool start_pump(struct grpc_server *server, struct error *error)
{
    struct pump *pump = &server->pumps[server->pump_count];
    if (pump_open(pump, server, error) &&
        thread_start(&pump->thread, "network-grpc", pump_run, pump, error)) {
        server->pump_count++;
        return true;
    }
    pump_close(pump);
    return false;
}

struct grpc_server *grpc_start(struct service *service, const struct door *door,
                               struct crowd *crowd, struct error *error)
{
    const struct settings *settings = service->settings;
    struct grpc_server *server = calloc(1, sizeof *server);
    if (!server) {
        error_no_memory(error);
        return NULL;
    }
    server->front.service = service;
    server->settings = settings;
    server->door = door;
    server->crowd = crowd;
    bool ok = listener_open(
        &server->listener, settings->peer.grpc_host ?: settings->host, (int)settings->grpc_port,
        settings->peer.kind == PEER_TFSERVING ? "--port" : "--grpc-port", error);
    for (int count = capacity_threads_here(settings); ok && server->pump_count < count;)
        ok = start_pump(server, error);
    if (ok) {
        pump_give_listener(server->pumps);
        return server;
    }
    grpc_stop(server);
    return NULL;
}

int grpc_port(const struct grpc_server *server)
{
    return server->listener.port;
}

void grpc_begin_stop(struct grpc_server *server)
{
    if (!server || server->stop_ns)
        return;
    if (server->pump_count > 0)
        listener_await_empty_backlog(&server->listener);
    server->stop_ns = clock_now_ns();
    listener_shut(&server->listener);
    /* Until then, the crowd would take a connection with calls on their way for an idle one. */
    for (struct pump *pump = server->pumps; pump < server->pumps + server->pump_count; pump++)
        for (pump_wake(pump); !pump->has_seen_stop;)
            poll(NULL, 0, 1);
}

void grpc_stop(struct grpc_server *server)
{
    if (!server)
        return;
    grpc_begin_stop(server);
    crowd_drain(server->crowd);
    server->is_finished = true;
    for (int i = 0; i < server->pump_count; i++) {
        pump_wake(&server->pumps[i]);
        pthread_join(server->pumps[i].thread, NULL);
    }
    for (int i = 0; i < server->pump_count; i++)
        pump_close(&server->pumps[i]);
    listener_close(&server->listener);
    free(server);
}
