/* A transport with no socket, for the commands that answer for files. */
#ifndef INFERD_TRANSPORT_LOCAL_H
#define INFERD_TRANSPORT_LOCAL_H

#include "server/protocol/exchange.h"

/* Waits for the reply. Free the exchange. NULL if there is no memory. */
struct exchange *local_exchange(struct front *front, const struct request_head *head,
                                struct span body);

#endif
