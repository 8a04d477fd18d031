/* Writes protobuf. The field numbers are those of the .proto files beside each protocol. */
#ifndef INFERD_PROTOCOL_CODEC_WIRE_WRITER_H
#define INFERD_PROTOCOL_CODEC_WIRE_WRITER_H

#include "engine/engine.h"

enum {
    MAX_LOANS = 7,
    LEAST_LOAN_BYTES = 128 << 10, /* less is quicker to copy than to send by itself */
};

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
