#include "server/protocol/codec/writer.h"

#include "server/common/json/number.h"
#include "server/common/utf8.h"

static void write_escaped(struct text *text, struct span string)
{
    size_t start = text->length, plain = 0;
    unsigned char all_bits = 0;
    text_puts(text, "\"");
    for (size_t i = 0; i < string.size; i++) {
        unsigned char byte = string.data[i];
        all_bits |= byte;
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        text_append(text, string.data + plain, i - plain);
        text_printf(text, byte < ' ' ? "\\u%04x" : "\\%c", byte);
        plain = i + 1;
    }
    if (plain < string.size)
        text_append(text, string.data + plain, string.size - plain);
    text_puts(text, "\"");
    if (all_bits > 0x7F && !text->failed)
        utf8_repair(text->data + start);
}

/* Most strings are names and labels, with nothing to escape or repair. */
void write_text(struct text *text, struct span string)
{
    char *room = text_reserve(text, string.size + 2);
    if (!room)
        return;
    for (size_t i = 0; i < string.size; i++) {
        signed char byte = (signed char)string.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\') {
            write_escaped(text, string);
            return;
        }
        room[i + 1] = byte;
    }
    room[0] = room[string.size + 1] = '"';
    text_commit(text, string.size + 2);
}

void write_string(struct text *text, const char *string)
{
    write_text(text, span_of(string));
}

void write_key(struct text *text, const char *key)
{
    write_string(text, key);
    text_puts(text, ":");
}

void write_comma(struct text *text, int64_t index)
{
    text_append(text, ",", index > 0);
}

void write_number(struct text *text, enum dtype dtype, const void *element)
{
    char *room = text_reserve(text, NUMBER_MAX_BYTES);
    if (room)
        text_commit(text, number_write(room, dtype, element) - room);
}

void write_integer(struct text *text, int64_t value)
{
    write_number(text, DTYPE_I64, &value);
}

static void write_numbers(struct text *text, enum dtype dtype, const char *data, int64_t count)
{
    enum { AT_ONCE = 256 };
    size_t size = dtype_size(dtype);
    for (int64_t i = 0; i < count;) {
        int64_t stop = min_i64(i + AT_ONCE, count);
        char *room = text_reserve(text, (stop - i) * (NUMBER_MAX_BYTES + 1)), *at = room;
        if (!room)
            return;
        for (; i < stop; i++) {
            *at = ',';
            at = number_write(at + (i > 0), dtype, data + i * size);
        }
        text_commit(text, at - room);
    }
}

static void write_strings(struct text *text, const struct span *strings, int64_t count, bool wraps)
{
    for (int64_t i = 0; i < count && !text->failed; i++) {
        write_comma(text, i);
        if (!wraps && utf8_is_valid(strings[i])) {
            write_text(text, strings[i]);
        } else {
            text_puts(text, "{\"b64\":\"");
            base64_encode(strings[i], text);
            text_puts(text, "\"}");
        }
    }
}

static void write_elements(struct text *text, const struct tensor *tensor, int64_t first,
                           int64_t count, bool wraps)
{
    const void *data = (const char *)tensor->data + first * dtype_size(tensor->dtype);
    if (tensor->dtype == DTYPE_BYTES)
        write_strings(text, data, count, wraps);
    else
        write_numbers(text, tensor->dtype, data, count);
}

/* The block that spans `axis` and those after it, and is number `index` among such blocks. */
static void write_block(struct text *text, const struct tensor *tensor, int axis, int64_t index,
                        bool wraps)
{
    if (axis == tensor->shape.rank) {
        write_elements(text, tensor, index, 1, wraps);
        return;
    }
    int64_t length = tensor->shape.dims[axis];
    text_puts(text, "[");
    if (axis + 1 < tensor->shape.rank) {
        for (int64_t i = 0; i < length && !text->failed; i++) {
            write_comma(text, i);
            write_block(text, tensor, axis + 1, index * length + i, wraps);
        }
    } else if (length > 0) {
        write_elements(text, tensor, index * length, length, wraps);
    }
    text_puts(text, "]");
}

void write_shape(struct text *text, const struct shape *shape)
{
    write_tensor(text, &(struct tensor){DTYPE_I64, {1, {shape->rank}}, (void *)shape->dims});
}

void write_make_room(struct text *text, const struct tensor *tensor)
{
    int axis = 0;
    while (axis < tensor->shape.rank && tensor->shape.dims[axis] > 0)
        axis++;
    text_reserve(text, 2 * shape_span(&tensor->shape, 0, axis));
}

void write_tensor(struct text *text, const struct tensor *tensor)
{
    write_make_room(text, tensor);
    write_block(text, tensor, 0, 0, false);
}

void write_row(struct text *text, const struct tensor *tensor, int64_t row, bool wraps_strings)
{
    write_block(text, tensor, row != WHOLE_TENSOR, max_i64(row, 0), wraps_strings);
}
