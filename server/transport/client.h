/* One connection, whatever its transport: what it holds, and how far it is behind. */
#ifndef INFERD_TRANSPORT_CLIENT_H
#define INFERD_TRANSPORT_CLIENT_H

#include "server/protocol/exchange.h"

/* Less than this of a body, at once or in a second, is no progress. */
enum { TRICKLE_BYTES = 4096 };

enum phase {
    PHASE_IDLE,      /* until a request's headers are whole, a TLS handshake included */
    PHASE_RECEIVING, /* a body, even one that is dropped */
    PHASE_SERVED,    /* the client waits for the server, and so cannot be behind */
    PHASE_SENDING,
};

/* Why a connection was cut off. */
enum cut {
    CUT_NONE,
    CUT_FOR_CONNECTION,
    CUT_FOR_MEMORY,
    CUT_FOR_STOP,
    CUT_SILENT,
    CUT_LATE_BODY,
};

struct client {
    int fd;

    /* It has many requests at once. Its transport keeps their timeouts, and counts their bytes. */
    bool is_multiplexed;

    /* Its network thread writes these with no lock, and the others read them. */
    _Atomic enum phase phase;
    _Atomic int64_t since_ns;
    _Atomic int64_t size_bytes; /* of what is to move in this phase, if that is known */
    _Atomic int64_t held_bytes;
    _Atomic int64_t received_bytes, sent_bytes; /* of messages alone, if it is multiplexed */
    bool is_reported;

    /* Written under the lock of the crowd. */
    atomic_bool has_seat;
    _Atomic enum cut cut;
    struct client *previous, *next;
    struct pace {
        int64_t since_ns;                /* of the phase that the rest is about */
        int64_t sampled_ns, moved_bytes; /* as the kernel counts them */
        int64_t kept_until_ns;           /* when the least rate would have moved as much */
    } pace;
};

static inline void client_hold(struct client *client, int64_t held_bytes)
{
    atomic_store_explicit(&client->held_bytes, held_bytes, memory_order_relaxed);
}

static inline void client_count(_Atomic int64_t *total, int64_t more)
{
    atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + more,
                          memory_order_relaxed);
}

static inline void client_enter(struct client *client, enum phase phase, int64_t since_ns,
                                int64_t size_bytes)
{
    atomic_store_explicit(&client->since_ns, since_ns, memory_order_relaxed);
    atomic_store_explicit(&client->size_bytes, size_bytes, memory_order_relaxed);
    atomic_store_explicit(&client->phase, phase, memory_order_release);
}

/* What the kernel has yet to deliver. */
int client_unacknowledged_bytes(const struct client *client);

/* How long it has been idle, or how far it is behind the least rate. Under the crowd's lock. */
int64_t client_lag_ns(struct client *client, int64_t now_ns);

/* Whether it is the server that is behind, with bytes that it has not read yet. */
bool client_is_unheard(const struct client *client);

/* Its network thread then finds it closed. Under the crowd's lock. */
void client_cut(struct client *client, enum cut cut);

/* Logs and counts a cut, once. `exchange` is the one that it ended, or NULL. */
void client_report(struct client *client, struct front *front, struct exchange *exchange);

#endif
