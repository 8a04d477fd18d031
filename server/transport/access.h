/* Request ids, and the access log. */
#ifndef INFERD_TRANSPORT_ACCESS_H
#define INFERD_TRANSPORT_ACCESS_H

#include "server/protocol/exchange.h"

#include <sys/socket.h>

enum { MAX_ID_BYTES = 128 };

/* The client's own id if it is plain text; else a new one if `is_needed`; else an empty one. */
void access_choose_id(char id[MAX_ID_BYTES + 1], const char *offered, bool is_needed);

struct access {
    const char *id, *method, *path;
    const struct sockaddr *address;
    struct exchange *exchange;
    int64_t request_bytes, reply_bytes, started_ns;
};

void access_log(const struct access *access);

#endif
