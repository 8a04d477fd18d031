/*
 * Protobuf's wire format, read and written in place. protobuf-c would copy every tensor, and cut a
 * name at a NUL. The field numbers are those of the .proto files beside each protocol.
 */
#ifndef INFERD_PROTOCOL_CODEC_WIRE_H
#define INFERD_PROTOCOL_CODEC_WIRE_H

#include "engine/engine.h"

/* The key of a field, by its number. One of another type is unknown, as it is to protobuf. */
#define WIRE_VARINT(number) ((uint32_t)(number) << 3 | 0)
#define WIRE_FIXED64(number) ((uint32_t)(number) << 3 | 1)
#define WIRE_BYTES(number) ((uint32_t)(number) << 3 | 2)
#define WIRE_FIXED32(number) ((uint32_t)(number) << 3 | 5)

/* A map is a repeated message of these two. */
enum { MAP_KEY = 1, MAP_VALUE };

/* ---- Reading --------------------------------------------------------------------------------- */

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

/* ---- Writing --------------------------------------------------------------------------------- */

enum { MAX_LOANS = 7 };

/* Set `out`, and zero the rest. */
struct wire_writer {
    struct text *out;

    /* If it may, large fields stay where they lie, and each belongs at an offset of `out`. */
    bool may_borrow;
    int loan_count;
    size_t borrowed_bytes;
    struct wire_loan {
        size_t offset;
        struct span bytes;
    } loans[MAX_LOANS];
};

void wire_put_integer(struct wire_writer *writer, int number, uint64_t value);
void wire_put_float(struct wire_writer *writer, int number, float value);
void wire_put_bytes(struct wire_writer *writer, int number, struct span bytes);

static inline void wire_put_string(struct wire_writer *writer, int number, const char *string)
{
    wire_put_bytes(writer, number, span_of(string));
}

/* For a string that may not be UTF-8, which no client would take. Such bytes become '?'. */
void wire_put_text(struct wire_writer *writer, int number, struct span text);

/* For bytes that last as long as the reply. */
void wire_lend_bytes(struct wire_writer *writer, int number, struct span bytes);

/* The inverse of wire_read_list(), packed where it can be. It lends the elements. */
void wire_put_list(struct wire_writer *writer, int number, enum dtype dtype, const void *elements,
                   int64_t count);

/* What is written between these two is the content of one field. */
struct wire_mark {
    size_t offset, borrowed_bytes;
};
struct wire_mark wire_open(struct wire_writer *writer, int number);
void wire_close(struct wire_writer *writer, struct wire_mark mark);

#endif
