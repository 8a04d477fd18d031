/* Triton's binary tensors: little-endian and row-major, one after another behind the JSON. */
#ifndef INFERD_PROTOCOL_OIP_BINARY_H
#define INFERD_PROTOCOL_OIP_BINARY_H

#include "server/protocol/protocol.h"

enum { SIZE_UNSTATED = -1 };

/*
 * Takes one input, whose shape is valid, off the front of `rest`. An aligned tensor is used where
 * it lies. `size_bytes` is what the request says that it takes, or SIZE_UNSTATED.
 */
bool binary_read_input(struct call *call, struct input *input, const struct shape *shape,
                       int64_t size_bytes, struct span *rest);

/* The raw mode, with no JSON: the body is the model's only input. */
bool binary_read_body(struct call *call);

#endif
