/* A table in a text file, with a line for each key. */
#include "engine/import/tensorflow/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { LINE_NUMBER = -1, WHOLE_LINE = -2 };

static struct span take_line(struct span *text)
{
    const char *end = memchr(text->data, '\n', text->size);
    struct span line = {text->data, end ? (size_t)(end - text->data) : text->size};
    *text = span_after(*text, line.size + (end != NULL));
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    return line;
}

static bool find_column(struct span line, char delimiter, int64_t column, struct span *field)
{
    for (*field = line; column >= 0; column--) {
        const char *end = memchr(line.data, delimiter, line.size);
        if (!end && column > 0)
            return false;
        *field = (struct span){line.data, end ? (size_t)(end - line.data) : line.size};
        line = span_after(line, field->size + (end != NULL));
    }
    return true;
}

static bool parse_number(struct span field, const struct tensor *tensor, int64_t row)
{
    char text[64], *end;
    field = span_trim(field);
    if (field.size == 0 || field.size >= sizeof text)
        return false;
    *(char *)mempcpy(text, field.data, field.size) = '\0';
    errno = 0;
    if (dtype_in(tensor->dtype, DTYPES_FLOAT)) {
        tensor_set(tensor, row, strtod(text, &end));
        return !*end;
    }
    int64_t number = strtoll(text, &end, 10);
    tensor_set_int(tensor, row, number);
    return !*end && !errno && tensor_get_int(tensor, row) == number;
}

static bool read_field(struct reader *reader, const struct vocabulary *vocabulary, int64_t column,
                       struct span line, const struct tensor *tensor, int64_t row)
{
    struct span field;
    if (column == LINE_NUMBER && tensor->dtype != DTYPE_BYTES)
        tensor_set_int(tensor, row, (int64_t)((uint64_t)row + vocabulary->offset));
    else if (column == LINE_NUMBER || column < WHOLE_LINE ||
             !find_column(line, vocabulary->delimiter, column, &field))
        return reader_fail(reader, "it has no column %" PRId64, column);
    else if (tensor->dtype == DTYPE_BYTES)
        ((struct span *)tensor->data)[row] = field;
    else if (!parse_number(field, tensor, row))
        return reader_fail(reader, "'%.*s' is not %s", SPAN_QUOTE(field),
                           dtype_name(tensor->dtype));
    return true;
}

static bool are_same(const struct tensor *tensor, int64_t a, int64_t b)
{
    size_t size = dtype_size(tensor->dtype);
    const char *data = tensor->data;
    return tensor->dtype == DTYPE_BYTES
               ? span_equal(((const struct span *)data)[a], ((const struct span *)data)[b])
               : memcmp(data + a * size, data + b * size, size) == 0;
}

/* `rows` is a hash table of those so far, counted from 1. As in TensorFlow, a pair may repeat. */
static bool check_key(struct reader *reader, struct value *contents[2], int64_t row, int64_t *rows,
                      size_t room)
{
    const struct tensor *keys = &contents[0]->tensor;
    size_t size = dtype_size(keys->dtype);
    struct span key = keys->dtype == DTYPE_BYTES
                          ? ((const struct span *)keys->data)[row]
                          : (struct span){(const char *)keys->data + row * size, size};
    size_t at = hash_bytes(key.data, key.size) % room;
    while (rows[at] && !are_same(keys, rows[at] - 1, row))
        at = (at + 1) % room;
    if (rows[at] && !are_same(&contents[1]->tensor, rows[at] - 1, row))
        return reader_fail(reader, "it repeats the key of line %" PRId64, rows[at]);
    rows[at] = row + 1;
    return true;
}

bool vocabulary_read(struct reader *reader, const struct vocabulary *vocabulary,
                     struct value *contents[2])
{
    struct graph *graph = reader->import->graph;
    const char *path = import_external_path(reader->import, vocabulary->location);
    struct span text;
    if (!import_read_whole(reader->import, vocabulary->location, &text))
        return false;
    if (span_contains(span_trim(text), "\r") && !span_contains(text, "\n"))
        return reader_fail(reader, "the lines of %s end in CR alone; save it with LF", path);
    text = span_without_bom(text);
    text.data = arena_copy(graph->arena, text.data, text.size);
    int64_t count = 0;
    for (struct span rest = text; rest.size > 0 && count != vocabulary->size; count++)
        take_line(&rest);
    if (count < vocabulary->size || count == 0)
        return reader_fail(reader, "%s has %" PRId64 " lines, which is too few; copy it again",
                           path, count);
    for (int i = 0; i < 2; i++)
        contents[i] = graph_add_constant(graph, vocabulary->dtypes[i], &(struct shape){1, {count}});
    size_t room = 2 * count + 1;
    int64_t *rows = arena_new(reader->arena, int64_t, room);
    for (int64_t row = 0; row < count; row++) {
        struct span line = take_line(&text);
        bool ok = line.size > 0 || reader_fail(reader, "it is empty");
        for (int i = 0; ok && i < 2; i++)
            ok = read_field(reader, vocabulary, vocabulary->columns[i], line, &contents[i]->tensor,
                            row);
        if (!ok || !check_key(reader, contents, row, rows, room))
            return error_wrap(reader->error, "line %" PRId64 " of %s", row + 1, path);
    }
    return true;
}
