/*
 * Protobuf's wire format, read in place. protobuf-c would copy every tensor and every string, and
 * cut a name at a NUL.
 */
#ifndef INFERD_BASE_WIRE_H
#define INFERD_BASE_WIRE_H

#include "engine/base/dtype.h"
#include "engine/base/error.h"
#include "engine/base/span.h"

/* The key of a field, by its number. One of another type is unknown, as it is to protobuf. */
#define WIRE_VARINT(number) ((uint32_t)(number) << 3 | 0)
#define WIRE_FIXED64(number) ((uint32_t)(number) << 3 | 1)
#define WIRE_BYTES(number) ((uint32_t)(number) << 3 | 2)
#define WIRE_FIXED32(number) ((uint32_t)(number) << 3 | 5)

enum { MAX_VARINT_BYTES = 10 };

/* A map is a repeated message of these two. */
enum { MAP_KEY = 1, MAP_VALUE };

/* What is left of a message. Bytes that are no protobuf end it early, and set the flag. */
struct wire {
    struct span rest;
    bool *is_garbled;
};

struct wire_field {
    uint32_t key;
    uint64_t integer;    /* of a varint, or the bits of a fixed field */
    struct wire content; /* of bytes, a string or a message */
};

/* False at the end. */
bool wire_next(struct wire *wire, struct wire_field *field);
bool wire_take_varint(struct wire *wire, uint64_t *value);

/* The same for the items of one repeated field of bytes or messages. */
bool wire_next_of(struct wire *wire, int number, struct wire *item);

/* The last field with that key, which is the one that counts. Its key is 0 if there is none. */
struct wire_field wire_find(struct wire wire, uint32_t key);

static inline struct wire wire_message(struct wire wire, int number)
{
    return wire_find(wire, WIRE_BYTES(number)).content;
}

static inline struct span wire_string(struct wire wire, int number)
{
    return wire_message(wire, number).rest;
}

/* Whether its top level has so few fields that it is walked in no time, however large it is. */
bool wire_is_brief(struct span message);

/*
 * A repeated field, packed or not, as elements of `dtype`: BYTES are borrowed, and 16-bit floats
 * come as their bits. Stores the first `capacity`, and returns how many there are; or -1, with the
 * error set, if the type cannot hold one.
 */
int64_t wire_read_list(struct wire wire, int number, enum dtype dtype, void *elements,
                       int64_t capacity, struct error *error);

#endif
