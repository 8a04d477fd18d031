/*
 * Who may call: the one check that every request passes before it is routed. It knows no transport,
 * and sees a request only through its headers.
 */
#ifndef INFERD_TRANSPORT_DOOR_H
#define INFERD_TRANSPORT_DOOR_H

#include "server/metrics/metrics.h"
#include "server/transport/secrets.h"

/* What all transports share. */
struct door {
    const struct settings *settings;
    struct secrets *secrets;
};

struct visitor {
    /* The value of a header, whose name is in lower case, or NULL. */
    const char *(*header)(void *context, const char *name);
    void *context;

    const char *authority; /* the host that it names outside Host, as :authority does, or NULL */
    bool is_on_loopback;   /* the transport listens on such an address */
    bool only_reads;       /* it changes nothing and runs no model */
    bool is_public;        /* it needs no key */
};

struct denial {
    enum refusal reason;
    char message[320];
};

/* Checks the settings and reads the secrets. Close it even if that fails. */
bool door_open(struct door *door, const struct settings *settings, struct error *error);
void door_close(struct door *door);

/* Any thread may call it. */
bool door_admits(const struct door *door, const struct visitor *visitor, struct denial *denial);

/* Whether --cors-origin names this origin, or all. */
bool door_allows_origin(const struct door *door, const char *origin);

/* A transport keeps one for each header of a request, since most that are asked for are absent. */
static inline uint64_t name_length_bit(size_t length)
{
    return UINT64_C(1) << length % 64;
}

#endif
