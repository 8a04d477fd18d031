/* Parses protobuf that anyone may have written. protobuf-c limits neither nesting nor memory. */
#ifndef INFERD_BASE_PROTOBUF_H
#define INFERD_BASE_PROTOBUF_H

#include "engine/base/arena.h"
#include "engine/base/error.h"
#include "engine/base/span.h"

#include <protobuf-c/protobuf-c.h>

/*
 * The message is in the arena, and keeps nothing of `bytes`. NULL on failure, even if the arena is
 * guarded. An ERROR_INVALID says what is wrong with "it".
 */
void *protobuf_unpack(const ProtobufCMessageDescriptor *type, struct span bytes,
                      struct arena *arena, struct error *error);

#endif
