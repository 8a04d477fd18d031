#include "server/protocol/codec/writer.h"

#include "server/common/utf8.h"
#include "server/protocol/codec/number.h"

void write_string(struct text *text, const char *string)
{
    size_t start = text->length;
    text_puts(text, "\"");
    for (const char *at = string;; string = ++at) {
        while ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
            at++;
        text_append(text, string, at - string);
        if (!*at)
            break;
        text_printf(text, *at < ' ' ? "\\u%04x" : "\\%c", *at);
    }
    text_puts(text, "\"");
    if (!text->failed)
        utf8_repair(text->data + start);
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

/* The block that spans `axis` and those after it, and is number `index` among such blocks. */
static void write_block(struct text *text, const struct tensor *tensor, int axis, int64_t index)
{
    const char *data = tensor->data;
    if (axis == tensor->shape.rank) {
        write_number(text, tensor->dtype, data + index * dtype_size(tensor->dtype));
        return;
    }
    int64_t length = tensor->shape.dims[axis];
    text_puts(text, "[");
    if (axis + 1 < tensor->shape.rank) {
        for (int64_t i = 0; i < length && !text->failed; i++) {
            write_comma(text, i);
            write_block(text, tensor, axis + 1, index * length + i);
        }
    } else if (length > 0) {
        write_numbers(text, tensor->dtype, data + index * length * dtype_size(tensor->dtype),
                      length);
    }
    text_puts(text, "]");
}

void write_shape(struct text *text, const struct shape *shape)
{
    write_tensor(text, &(struct tensor){DTYPE_I64, {1, {shape->rank}}, (void *)shape->dims});
}

void write_tensor(struct text *text, const struct tensor *tensor)
{
    write_block(text, tensor, 0, 0);
}

void write_row(struct text *text, const struct tensor *tensor, int64_t row)
{
    write_block(text, tensor, 1, row);
}
