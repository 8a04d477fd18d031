#include "server/protocol/codec/wire.h"

#include "server/common/utf8.h"

#include <inttypes.h>

enum {
    MAX_VARINT_BYTES = 10,
    MAX_LENGTH_BYTES = 5,
    BRIEF_FIELD_COUNT = 256,
    LEAST_LOAN_BYTES = 128 << 10, /* less is quicker to copy than to send by itself */
};

/* ---- Reading --------------------------------------------------------------------------------- */

static bool garble(struct wire *wire)
{
    *wire->is_garbled = true;
    wire->rest.size = 0;
    return false;
}

bool wire_take_varint(struct wire *wire, uint64_t *value)
{
    const uint8_t *bytes = (const uint8_t *)wire->rest.data;
    *value = 0;
    for (size_t i = 0; i < wire->rest.size && i < MAX_VARINT_BYTES; i++) {
        *value |= (uint64_t)(bytes[i] & 0x7f) << 7 * i;
        if (bytes[i] < 0x80) {
            wire->rest = span_after(wire->rest, i + 1);
            return true;
        }
    }
    return garble(wire);
}

static bool take_bytes(struct wire *wire, uint64_t size_bytes, struct span *bytes)
{
    if (size_bytes > wire->rest.size)
        return garble(wire);
    *bytes = (struct span){wire->rest.data, size_bytes};
    wire->rest = span_after(wire->rest, size_bytes);
    return true;
}

static bool take_fixed(struct wire *wire, size_t size_bytes, uint64_t *bits)
{
    struct span bytes;
    if (!take_bytes(wire, size_bytes, &bytes))
        return false;
    memcpy(bits, bytes.data, size_bytes);
    return true;
}

bool wire_next(struct wire *wire, struct wire_field *field)
{
    uint64_t key, size_bytes;
    if (!wire->rest.size || !wire_take_varint(wire, &key))
        return false;
    if (key > UINT32_MAX || key >> 3 == 0)
        return garble(wire);
    *field = (struct wire_field){(uint32_t)key, 0, {span_of(""), wire->is_garbled}};
    switch (key & 7) {
    case WIRE_VARINT(0): return wire_take_varint(wire, &field->integer);
    case WIRE_FIXED64(0): return take_fixed(wire, sizeof(uint64_t), &field->integer);
    case WIRE_FIXED32(0): return take_fixed(wire, sizeof(uint32_t), &field->integer);
    case WIRE_BYTES(0):
        return wire_take_varint(wire, &size_bytes) &&
               take_bytes(wire, size_bytes, &field->content.rest);
    default: return garble(wire);
    }
}

bool wire_next_of(struct wire *wire, int number, struct wire *item)
{
    for (struct wire_field field; wire_next(wire, &field);) {
        *item = field.content;
        if (field.key == WIRE_BYTES(number))
            return true;
    }
    return false;
}

struct wire_field wire_find(struct wire wire, uint32_t key)
{
    struct wire_field last = {0, 0, {span_of(""), wire.is_garbled}};
    for (struct wire_field field; wire_next(&wire, &field);)
        if (field.key == key)
            last = field;
    return last;
}

bool wire_is_brief(struct span message)
{
    struct wire wire = {message, &(bool){false}};
    int count = 0;
    for (struct wire_field field; count <= BRIEF_FIELD_COUNT && wire_next(&wire, &field);)
        count++;
    return count <= BRIEF_FIELD_COUNT;
}

static bool is_fixed(enum dtype dtype)
{
    return dtype == DTYPE_F32 || dtype == DTYPE_F64;
}

struct list {
    enum dtype dtype;
    size_t element_bytes;
    char *elements;
    int64_t count, capacity;
};

static void add_elements(struct list *list, const void *elements, int64_t count)
{
    int64_t kept = min_i64(count, list->capacity - list->count);
    if (kept > 0)
        memcpy(list->elements + list->count * list->element_bytes, elements,
               kept * list->element_bytes);
    list->count += count;
}

static bool add_integer(struct list *list, uint64_t value, struct error *error)
{
    int bits = 8 * (int)list->element_bytes;
    bool is_signed = dtype_in(list->dtype, DTYPES_SIGNED);
    if (list->dtype == DTYPE_BOOL)
        value = value != 0;
    else if (bits <= 32) /* protobuf reads the low half, whether or not the sign was extended */
        value = is_signed ? (uint64_t)(int32_t)value : (uint32_t)value;
    if (bits < 32 && (value + (is_signed ? UINT64_C(1) << (bits - 1) : 0)) >> bits)
        return error_fail(error, ERROR_INVALID, "element %" PRId64 " is %d, which %s cannot hold",
                          list->count, (int32_t)value, dtype_name(list->dtype));
    add_elements(list, &value, 1);
    return true;
}

static bool add_packed(struct list *list, struct wire packed, struct error *error)
{
    if (is_fixed(list->dtype)) {
        add_elements(list, packed.rest.data, (int64_t)(packed.rest.size / list->element_bytes));
        *packed.is_garbled |= packed.rest.size % list->element_bytes != 0;
        return true;
    }
    for (uint64_t value; packed.rest.size && wire_take_varint(&packed, &value);)
        if (!add_integer(list, value, error))
            return false;
    return true;
}

int64_t wire_read_list(struct wire wire, int number, enum dtype dtype, void *elements,
                       int64_t capacity, struct error *error)
{
    struct list list = {dtype, dtype_size(dtype), elements, 0, capacity};
    uint32_t lone_key = dtype == DTYPE_F32   ? WIRE_FIXED32(number)
                        : dtype == DTYPE_F64 ? WIRE_FIXED64(number)
                                             : WIRE_VARINT(number);
    bool ok = true;
    for (struct wire_field field; ok && wire_next(&wire, &field);) {
        if (field.key == WIRE_BYTES(number) && dtype == DTYPE_BYTES)
            add_elements(&list, &field.content.rest, 1);
        else if (field.key == WIRE_BYTES(number))
            ok = add_packed(&list, field.content, error);
        else if (field.key == lone_key && is_fixed(dtype))
            add_elements(&list, &field.integer, 1);
        else if (field.key == lone_key && dtype != DTYPE_BYTES)
            ok = add_integer(&list, field.integer, error);
    }
    return ok ? list.count : -1;
}

/* ---- Writing --------------------------------------------------------------------------------- */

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
    } else if (count > 0 && is_fixed(dtype)) {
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
