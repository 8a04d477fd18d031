/* Orders to load and unload models, in whichever protocol. */
#ifndef INFERD_PROTOCOL_ORDERS_H
#define INFERD_PROTOCOL_ORDERS_H

#include "server/protocol/protocol.h"

/* If not, the error says so. */
bool orders_are_allowed(struct exchange *exchange);

/* For a ROUTE_LATER. The order is copied, and `write` answers once it has been carried out. */
bool orders_place(struct exchange *exchange, const struct repository_order *order, handler *write);

#endif
