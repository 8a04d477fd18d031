/* The two messages of a gRPC exchange, in whichever protocol. */
#ifndef INFERD_PROTOCOL_MESSAGE_H
#define INFERD_PROTOCOL_MESSAGE_H

#include "server/protocol/codec/wire_writer.h"
#include "server/protocol/inputs.h"

#include <protobuf-c/protobuf-c.h>

/* ---- The request ----------------------------------------------------------------------------- */

/* For exchange_open(). */
void message_prepare_body(struct exchange *exchange);

/* A reader need not look for garbled bytes: they fail the exchange, before any model runs. */
struct wire message_of(struct exchange *exchange);

/* False, with the error set, if a reader has met such bytes. */
bool message_is_sound(struct exchange *exchange);

/* Completes a shape whose first axes have been read, and checks it against the input's limit. */
bool message_check_shape(struct exchange *exchange, const struct input *input, int64_t rank,
                         struct shape *shape);

/*
 * Gives an input its elements from a repeated field, as wire_read_list() reads them. They are files
 * if its reader says so. With `fills`, as in TensorFlow, a short list repeats its last element, and
 * an empty one stands for zeros.
 */
bool message_read_input(struct exchange *exchange, struct input *input, const struct shape *shape,
                        struct wire wire, int number, bool fills);

/* ---- The reply ------------------------------------------------------------------------------- */

/* `tensor_bytes` is the size of what may be lent to the writer. */
struct wire_writer message_begin_reply(struct exchange *exchange, size_t tensor_bytes);
bool message_end_reply(struct exchange *exchange, const struct wire_writer *writer);

/* The whole reply, from protobuf's JSON form. It takes the reference, and NULL is a failure. */
bool message_reply_json(struct exchange *exchange, const ProtobufCMessageDescriptor *type,
                        json_t *json);

#endif
