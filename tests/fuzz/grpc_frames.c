/*
 * What a client sends on one connection, after HTTP/2's preface. The first byte says how it is cut
 * into reads, whether the client waits for its replies, and whether the server stops meanwhile.
 */
#include "server/transport/grpc/server.h"
#include "tests/fuzz/service.h"

#include <unistd.h>

enum { WAITS = 1, STOPS = 2, FLAG_BITS = 2 };

static struct grpc_server server;
static struct door door;
static struct crowd crowd;

/* This thread is the pump, and nothing comes by way of the listener. */
static void open_server(void)
{
    struct error error;
    server = (struct grpc_server){{&service}, &settings, &door, &crowd, .pump_count = 1};
    REQUIRE(door_open(&door, &settings, &error) && crowd_start(&crowd, &settings, &error) &&
            listener_open(&server.listener, "127.0.0.1", 0, "", &error) &&
            pump_open(server.pumps, &server, &error));
    crowd_mark_network_thread();
    log_configure(LOG_ERROR, LOG_TEXT);
}

static bool is_any_running(const struct pump *pump)
{
    for (const struct rpc *rpc = pump->first ? pump->first->first : NULL; rpc; rpc = rpc->next)
        for (const struct parcel *parcel = rpc->first; parcel; parcel = parcel->next)
            if (parcel->is_running)
                return true;
    return false;
}

static void turn(int client, bool waits)
{
    static char replies[1 << 16];
    struct pump *pump = server.pumps;
    pump->tick_ns = 0;
    for (pump_turn(pump, false); waits && is_any_running(pump);)
        pump_turn(pump, true);
    while (client >= 0 && read(client, replies, sizeof replies) > 0)
        continue;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    int ends[2];
    if (size_bytes == 0)
        return 0;
    if (!server.pump_count)
        open_server();
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    connection_open(server.pumps, ends[1], &(struct sockaddr_in6){AF_INET6});
    send(ends[0], NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN, MSG_NOSIGNAL);
    size_t step = 1 + (bytes[0] >> FLAG_BITS) * (bytes[0] >> FLAG_BITS) + size_bytes / 30;
    for (size_t at = 1; at < size_bytes; at += step) {
        send(ends[0], bytes + at, min_i64(step, size_bytes - at), MSG_NOSIGNAL);
        server.stop_ns = bytes[0] & STOPS && at > size_bytes / 2 ? clock_now_ns() : 0;
        turn(ends[0], bytes[0] & WAITS);
    }
    close(ends[0]);
    while (server.pumps->first)
        turn(-1, true);
    server.stop_ns = 0;
    REQUIRE(budget_usage().accounts_bytes == 0 && server.pumps->parked_count == 0);
    REQUIRE(!crowd.first && crowd.staying_count == 0 && crowd.seated_count == 0);
    return 0;
}
