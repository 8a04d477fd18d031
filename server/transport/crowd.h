/*
 * The connections of all transports and network threads. When connections or memory run short, or
 * at a stop, those that have stalled are cut off, and those that progress stay.
 *
 * A connection takes a seat with its first request that passes the door. Until then it is a
 * stranger, which can push out only other strangers.
 */
#ifndef INFERD_TRANSPORT_CROWD_H
#define INFERD_TRANSPORT_CROWD_H

#include "server/transport/capacity.h"
#include "server/transport/client.h"

#include <pthread.h>

enum resource { RESOURCE_SOCKETS, RESOURCE_SEATS, RESOURCE_BYTES, RESOURCE_COUNT };

/* How much of a resource is held by clients that the server waits for. Each includes the next. */
struct survey {
    int64_t awaited, lagging, stalled, leaving;
    int64_t taken_ns;
};

struct crowd {
    const struct settings *settings;
    struct capacity capacity;

    /* Taken when a connection opens, is seated or closes, and when room is short. */
    pthread_mutex_t lock;
    struct client *first;
    int64_t staying_count, seated_count; /* neither counts those that were cut off */
    struct survey surveys[RESOURCE_COUNT];

    struct budget_bailiff bailiff; /* for what a request needs once it runs */

    pthread_t warden; /* follows the clients' progress, and keeps their timeouts */
    pthread_cond_t bell;
    bool has_warden, is_dismissed;

    /* Requests in PHASE_SERVED, and threads that are waking one. A transport keeps the count. */
    _Atomic int64_t served_count;
    atomic_bool is_stopping; /* every reply closes its connection */
    atomic_bool is_closed;   /* no request may enter PHASE_SERVED */
};

/* ---- crowd.c --------------------------------------------------------------------------------- */

/* Stop it even if this fails, once every client has left. */
bool crowd_start(struct crowd *crowd, const struct settings *settings, struct error *error);
void crowd_stop(struct crowd *crowd);

/* Each network thread calls it, as it must never wait for memory that it alone can free. */
void crowd_mark_network_thread(void);

/* `fd` must stay open until the client has left. */
void crowd_join(struct crowd *crowd, struct client *client, int fd, bool is_multiplexed);
void crowd_leave(struct crowd *crowd, struct client *client);

enum room {
    ROOM_READY,
    ROOM_SOON, /* ask again in ROOM_RETRY_MS */
    ROOM_NONE,
};

enum { ROOM_RETRY_MS = 5 };

/* Each may cut others off, and never blocks. `waited_ns` is the time since the first ROOM_SOON. */
enum room crowd_find_seat(struct crowd *crowd, struct client *client, int64_t waited_ns);
enum room crowd_find_bytes(struct crowd *crowd, int64_t missing_bytes, int64_t waited_ns);

/* For ROOM_NONE from the first of those. */
void crowd_refuse_seat(const struct crowd *crowd, struct exchange *exchange);

/* ---- eviction.c: all under the lock ---------------------------------------------------------- */

void evict_one(struct crowd *crowd, struct client *client, enum cut cut);

/* Cuts off the stalled, if that frees so much. The bytes come back when their threads notice. */
const struct survey *evict_for(struct crowd *crowd, enum resource resource, int64_t amount);

/* Whether those who may yet prove to have stalled are worth waiting for. */
bool evict_is_likely(const struct survey *survey, int64_t amount, int64_t waited_ns);

/* ---- drain.c --------------------------------------------------------------------------------- */

/* With the listeners shut: returns when all are answered or cut off, and none can start. */
void crowd_drain(struct crowd *crowd);

#endif
