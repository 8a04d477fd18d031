#ifndef INFERD_PROTOCOL_HINTS_H
#define INFERD_PROTOCOL_HINTS_H

#include "server/protocol/protocol.h"

/* Adds the likely fix to the call's error, which says that the input's shape is wrong. */
void hint_at_shape(struct call *call, const struct input *input);

#endif
