/*
 * Between the wire and protobuf's JSON form, by a schema, so that what REST says of a model needs
 * no second telling. Keys are the fields' own names. Floats are left out, as no schema needs them.
 */
#ifndef INFERD_PROTOCOL_CODEC_WIRE_JSON_H
#define INFERD_PROTOCOL_CODEC_WIRE_JSON_H

#include "server/protocol/codec/wire_writer.h"

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* Writes the members of an object that the type has fields for. */
void wire_put_json(struct wire_writer *writer, const ProtobufCMessageDescriptor *type,
                   json_t *object);

/* Integers become numbers. The type must not hold itself. NULL if memory is short. */
json_t *wire_read_json(struct wire wire, const ProtobufCMessageDescriptor *type);

#endif
