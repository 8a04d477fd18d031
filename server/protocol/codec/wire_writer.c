#include "server/protocol/codec/wire_writer.h"

#include "server/common/utf8.h"

enum { MAX_LENGTH_BYTES = 5 };

static char *write_varint(char *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at = (char)value;
    return at + 1;
}

static void put_pair(struct wire_writer *writer, uint32_t key, uint64_t value)
{
    char bytes[2 * MAX_VARINT_BYTES];
    text_append(writer->out, bytes, write_varint(write_varint(bytes, key), value) - bytes);
}

void wire_put_integer(struct wire_writer *writer, int number, uint64_t value)
{
    put_pair(writer, WIRE_VARINT(number), value);
}

void wire_put_float(struct wire_writer *writer, int number, float value)
{
    char key[MAX_VARINT_BYTES];
    text_append(writer->out, key, write_varint(key, WIRE_FIXED32(number)) - key);
    text_append(writer->out, &value, sizeof value);
}

void wire_put_bytes(struct wire_writer *writer, int number, struct span bytes)
{
    put_pair(writer, WIRE_BYTES(number), bytes.size);
    text_append(writer->out, bytes.data, bytes.size);
}

void wire_put_text(struct wire_writer *writer, int number, struct span text)
{
    wire_put_bytes(writer, number, text);
    if (writer->out->failed)
        return;
    char *end = writer->out->data + writer->out->length;
    for (char *part = end - text.size; part < end; part += strlen(part) + 1)
        utf8_repair(part);
}

void wire_lend_bytes(struct wire_writer *writer, int number, struct span bytes)
{
    if (!writer->may_borrow || bytes.size < LEAST_LOAN_BYTES || writer->loan_count == MAX_LOANS) {
        wire_put_bytes(writer, number, bytes);
        return;
    }
    put_pair(writer, WIRE_BYTES(number), bytes.size);
    writer->loans[writer->loan_count++] = (struct wire_loan){writer->out->length, bytes};
    writer->borrowed_bytes += bytes.size;
}

static void put_varints(struct text *out, const struct tensor *list)
{
    char chunk[256 * MAX_VARINT_BYTES];
    for (int64_t i = 0, count = list->shape.dims[0]; i < count && !out->failed;) {
        char *at = chunk;
        for (; i < count && at + MAX_VARINT_BYTES <= chunk + sizeof chunk; i++)
            at = write_varint(at, (uint64_t)tensor_get_int(list, i));
        text_append(out, chunk, at - chunk);
    }
}

void wire_put_list(struct wire_writer *writer, int number, enum dtype dtype, const void *elements,
                   int64_t count)
{
    if (dtype == DTYPE_BYTES) {
        for (int64_t i = 0; i < count; i++)
            wire_put_bytes(writer, number, ((const struct span *)elements)[i]);
    } else if (count > 0 && dtype_in(dtype, DTYPES(F32) | DTYPES(F64))) {
        wire_lend_bytes(writer, number, (struct span){elements, count * dtype_size(dtype)});
    } else if (count > 0) {
        enum dtype as = dtype_in(dtype, DTYPES_FLOAT) ? DTYPE_U16 : dtype;
        struct wire_mark mark = wire_open(writer, number);
        put_varints(writer->out, &(struct tensor){as, {1, {count}}, (void *)elements});
        wire_close(writer, mark);
    }
}

struct wire_mark wire_open(struct wire_writer *writer, int number)
{
    put_pair(writer, WIRE_BYTES(number), UINT32_MAX); /* room for any length */
    return (struct wire_mark){writer->out->length, writer->borrowed_bytes};
}

/* Short content moves up to its length. A long one's length is padded, as any reader allows. */
void wire_close(struct wire_writer *writer, struct wire_mark mark)
{
    struct text *out = writer->out;
    if (out->failed)
        return;
    char *length = out->data + mark.offset - MAX_LENGTH_BYTES;
    size_t size_bytes = out->length - mark.offset + writer->borrowed_bytes - mark.borrowed_bytes;
    if (size_bytes < LEAST_LOAN_BYTES) {
        char *content = write_varint(length, size_bytes);
        memmove(content, out->data + mark.offset, size_bytes + 1);
        out->length = content + size_bytes - out->data;
        return;
    }
    for (int i = 0; i < MAX_LENGTH_BYTES; i++)
        length[i] = (char)((size_bytes >> 7 * i & 0x7f) | (i + 1 < MAX_LENGTH_BYTES ? 0x80 : 0));
}
