#include "engine/base/wire.h"

#include "engine/base/numbers.h"

#include <inttypes.h>

enum { BRIEF_FIELD_COUNT = 256 };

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
