/* Takes a call that carries tensors through its stages: parse, decode, run and write. */
#ifndef INFERD_PROTOCOL_INFERENCE_H
#define INFERD_PROTOCOL_INFERENCE_H

#include "server/protocol/protocol.h"

/* Returns at once. The call ends in call_finish, on this thread or on a worker. */
void inference_start(struct call *call);

#endif
