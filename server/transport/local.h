/* A transport with no socket, for the commands that answer for files. */
#ifndef INFERD_TRANSPORT_LOCAL_H
#define INFERD_TRANSPORT_LOCAL_H

#include "server/protocol/exchange.h"

/* An exchange with its whole body, for the caller to start and free. NULL if there is no memory. */
struct exchange *local_open(struct front *front, const struct request_head *head, struct span body);

/* Starts it, and waits for the reply. */
const struct reply *local_run(struct exchange *exchange);

/* Both of those. */
struct exchange *local_exchange(struct front *front, const struct request_head *head,
                                struct span body);

#endif
