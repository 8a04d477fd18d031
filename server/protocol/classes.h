/* The best classes of each row, for the protocols that send them. */
#ifndef INFERD_PROTOCOL_CLASSES_H
#define INFERD_PROTOCOL_CLASSES_H

#include "server/protocol/protocol.h"

/* Wants FACT_LABELS and FACT_SCORES, or says that the model has none. */
bool classes_want(struct exchange *exchange);

/* [{"label": "cat", "score": 0.9}, ...] for a lone row, or else a list of those. */
bool classes_write(struct exchange *exchange, bool is_list);

#endif
