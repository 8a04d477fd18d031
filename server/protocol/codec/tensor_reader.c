#include "server/protocol/codec/tensor_reader.h"

#include "server/common/json/number.h"
#include "server/common/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { LENGTH_UNKNOWN = -1 };

#define position_string(reader, depth) shape_string(position_of(reader, depth, &(struct shape){0}))

static struct shape *position_of(const struct tensor_reader *reader, int depth, struct shape *shape)
{
    shape->rank = depth;
    memcpy(shape->dims, reader->position, sizeof shape->dims);
    return shape;
}

struct tensor_reader tensor_reader_start(enum dtype dtype, size_t max_bytes)
{
    struct tensor_reader reader = {dtype, max_bytes, .shape.rank = RANK_UNKNOWN};
    for (int axis = 0; axis < MAX_RANK; axis++)
        reader.shape.dims[axis] = LENGTH_UNKNOWN;
    return reader;
}

void tensor_reader_free(struct tensor_reader *reader)
{
    buffer_free(reader->elements, reader->capacity);
    budget_give(reader->account, reader->capacity);
    reader->elements = NULL;
    reader->capacity = reader->size_bytes = 0;
}

struct tensor tensor_reader_result(const struct tensor_reader *reader)
{
    static max_align_t nothing;
    return (struct tensor){reader->holds_files ? DTYPE_BYTES : reader->dtype, reader->shape,
                           reader->elements ? (void *)reader->elements : &nothing};
}

/* All of the capacity is charged, so a large one grows by less. Moving it is a matter of pages. */
static bool grow(struct tensor_reader *reader, size_t needed, struct error *error)
{
    enum { LARGE_BYTES = 1 << 20 };
    if (needed > reader->max_bytes)
        return error_fail(error, ERROR_LIMIT,
                          "the tensor is larger than %zu bytes (--max-tensor-bytes)",
                          reader->max_bytes);
    size_t step = reader->capacity < LARGE_BYTES ? reader->capacity + 256 : reader->capacity / 4;
    size_t capacity = clamp_i64(reader->capacity + step, needed, reader->max_bytes);
    if (!budget_take(reader->account, capacity - reader->capacity))
        return error_no_memory(error);
    char *elements = buffer_resize(reader->elements, reader->capacity, capacity);
    if (!elements) {
        budget_give(reader->account, capacity - reader->capacity);
        return error_no_memory(error);
    }
    reader->elements = elements;
    reader->capacity = capacity;
    return true;
}

static inline void *add_element(struct tensor_reader *reader, size_t size, struct error *error)
{
    if (reader->capacity - reader->size_bytes < size &&
        !grow(reader, reader->size_bytes + size, error))
        return NULL;
    reader->size_bytes += size;
    return reader->elements + reader->size_bytes - size;
}

static bool add_span(struct tensor_reader *reader, struct span file, struct error *error)
{
    struct span *element = add_element(reader, sizeof file, error);
    if (element)
        *element = file;
    reader->holds_files = true;
    return element != NULL;
}

bool scan_sees_b64(const struct scanner *scanner)
{
    struct error error = {ERROR_NONE};
    struct scanner ahead = *scanner;
    ahead.error = &error;
    struct span key;
    return scan_peek(&ahead) == '{' && scan_object(&ahead, "a file") && scan_member(&ahead, &key) &&
           span_is(key, "b64") && scan_peek(&ahead) == '"';
}

static bool fail_element(const struct tensor_reader *reader, struct scanner *scanner, int depth,
                         const char *kind)
{
    char what[SHAPE_STRING_BYTES + 16] = "the value";
    if (depth > 0)
        stpcpy(stpcpy(what, "element "), position_string(reader, depth));
    struct span rest = {scanner->at, scanner->end - scanner->at};
    if (reader->dtype != DTYPE_BYTES && span_starts(rest, "\"") &&
        base64_starts_image(span_after(rest, 1)))
        kind = "wrapped as {\"b64\": ...} if it is an image";
    return scan_mismatch(scanner, what, kind);
}

static bool read_text(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    struct span text;
    if (reader->takes_cells && scan_null(scanner))
        return add_span(reader, span_of(""), scanner->error);
    if (scan_peek(scanner) != '"')
        return fail_element(reader, scanner, depth, "a string");
    if (!scan_string(scanner, "a string", &text))
        return false;
    /* Half of a surrogate pair, or text in another encoding, would be taken for other text. */
    if (!utf8_is_valid(text))
        return error_fail(scanner->error, ERROR_INVALID,
                          "the string at %s is not UTF-8; send other bytes as {\"b64\": ...}",
                          position_string(reader, depth));
    return add_span(reader, text, scanner->error);
}

static bool read_file(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    struct span key, text, file;
    bool wrapped = scan_sees_b64(scanner), is_string = reader->dtype == DTYPE_BYTES;
    if (wrapped) {
        scan_object(scanner, "a file");
        scan_member(scanner, &key);
    } else if (is_string) {
        return read_text(reader, scanner, depth);
    } else if (!reader->strings_are_files || scan_peek(scanner) != '"') {
        return fail_element(reader, scanner, depth, "an image in base64");
    }
    if (!scan_string(scanner, "a file", &text))
        return false;
    if (wrapped && scan_member(scanner, &key))
        return error_fail(scanner->error, ERROR_INVALID,
                          "'b64' must be the only key of its object, but '%.*s' follows",
                          SPAN_QUOTE(key));
    if (!scan_ok(scanner) || !base64_decode(text, scanner->arena, &file, scanner->error))
        return false;
    return file.size || is_string ? add_span(reader, file, scanner->error)
                                  : error_fail(scanner->error, ERROR_INVALID, "the image is empty");
}

static const char *kind_of(enum dtype dtype, enum number_status status)
{
    static const char *const ranges[] = {
        [DTYPE_U8] = "a UINT8, from 0 to 255",
        [DTYPE_I8] = "an INT8, from -128 to 127",
        [DTYPE_U16] = "a UINT16, from 0 to 65535",
        [DTYPE_I16] = "an INT16, from -32768 to 32767",
        [DTYPE_U32] = "a UINT32, from 0 to 4294967295",
        [DTYPE_I32] = "an INT32, from -2147483648 to 2147483647",
        [DTYPE_U64] = "a UINT64, from 0 to 2^64-1",
        [DTYPE_I64] = "an INT64, from -2^63 to 2^63-1",
        [DTYPE_F16] = "an FP16, within 65504 of 0",
        [DTYPE_BF16] = "a BF16, within 3.39e38 of 0",
        [DTYPE_F32] = "an FP32, within 3.4e38 of 0",
        [DTYPE_F64] = "an FP64, within 1.79e308 of 0",
    };
    if (dtype == DTYPE_BOOL)
        return "true or false";
    if (status == NUMBER_OUT_OF_RANGE)
        return ranges[dtype];
    return dtype_in(dtype, DTYPES_INTEGER) ? "a whole number" : "a number";
}

/* The words that a table has among its numbers. */
static bool read_word(const struct tensor_reader *reader, struct scanner *scanner, void *element)
{
    const struct tensor scalar = {reader->dtype, .data = element};
    uint8_t is_true;
    if (dtype_in(reader->dtype, DTYPES_FLOAT) && scan_null(scanner))
        tensor_set(&scalar, 0, NAN);
    else if (number_read(&scanner->at, scanner->end, DTYPE_BOOL, &is_true) == NUMBER_OK)
        tensor_set(&scalar, 0, is_true);
    else
        return false;
    return true;
}

static bool read_number(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    void *element = add_element(reader, dtype_size(reader->dtype), scanner->error);
    if (!element)
        return false;
    const char *first = scanner->at;
    enum number_status status = number_read(&scanner->at, scanner->end, reader->dtype, element);
    if (status == NUMBER_OK)
        return true;
    scanner->at = first;
    if (reader->takes_cells && read_word(reader, scanner, element))
        return true;
    if (reader->takes_cells && span_starts((struct span){first, scanner->end - first}, "null"))
        return error_fail(scanner->error, ERROR_INVALID,
                          "it has a null, but %s has no missing value; send one in its place, or "
                          "export the model with floats here",
                          dtype_name(reader->dtype));
    return fail_element(reader, scanner, depth, kind_of(reader->dtype, status));
}

/* Reads at once as many items of an innermost list as is easy, which may be none. */
static int64_t read_floats(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    int64_t room = (reader->capacity - reader->size_bytes) / sizeof(float);
    if (reader->dtype != DTYPE_F32 || depth != reader->shape.rank || reader->holds_files || !room)
        return 0;
    scan_peek(scanner);
    float *elements = (float *)(reader->elements + reader->size_bytes);
    int64_t count = number_read_floats(&scanner->at, scanner->end, elements, room);
    reader->size_bytes += count * sizeof(float);
    return count;
}

/* The same for whole innermost lists, once the first has given their length. Pixels are short ones.
 */
static int64_t read_float_lists(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    if (reader->dtype != DTYPE_F32 || depth + 1 != reader->shape.rank || reader->holds_files)
        return 0;
    int64_t length = reader->shape.dims[depth], count = 0;
    scan_peek(scanner);
    for (const char *at = scanner->at; length > 0 && at < scanner->end && *at++ == '[';) {
        if (reader->capacity - reader->size_bytes < length * sizeof(float))
            break;
        float *elements = (float *)(reader->elements + reader->size_bytes);
        if (number_read_floats(&at, scanner->end, elements, length) < length ||
            scanner->end - at < 3 || *at++ != ']')
            break;
        reader->size_bytes += length * sizeof(float);
        scanner->at = at;
        count++;
        if (*at++ != ',')
            break;
        at += *at == ' ';
    }
    return count;
}

static bool read_value(struct tensor_reader *reader, struct scanner *scanner, int depth);

static bool read_list(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    if (depth == MAX_RANK)
        return scan_skip(scanner) && error_fail(scanner->error, ERROR_INVALID,
                                                "a tensor has at most %d axes, but these lists "
                                                "are nested deeper",
                                                MAX_RANK);
    int64_t *count = &reader->position[depth], *length = &reader->shape.dims[depth];
    *count = 0;
    for (scan_array(scanner, "a tensor"); scan_item(scanner);) {
        int64_t read =
            read_floats(reader, scanner, depth + 1) ?: read_float_lists(reader, scanner, depth + 1);
        *count += read ? read : read_value(reader, scanner, depth + 1);
    }
    if (!scan_ok(scanner))
        return false;
    if (reader->shape.rank == RANK_UNKNOWN)
        reader->shape.rank = depth + 1;
    if (*length != LENGTH_UNKNOWN && *length != *count)
        return error_fail(scanner->error, ERROR_INVALID,
                          "the lists are ragged: the one at %s has length %" PRId64
                          ", but those before it have %" PRId64 "; pad them to one length",
                          position_string(reader, depth), *count, *length);
    *length = *count;
    return true;
}

static bool read_value(struct tensor_reader *reader, struct scanner *scanner, int depth)
{
    bool is_list = scan_peek(scanner) == '[';
    if (reader->shape.rank == RANK_UNKNOWN && !is_list) {
        reader->shape.rank = depth;
        reader->holds_files =
            reader->dtype == DTYPE_BYTES || reader->strings_are_files || scan_sees_b64(scanner);
    }
    if (depth == reader->shape.rank)
        return reader->holds_files ? read_file(reader, scanner, depth)
                                   : read_number(reader, scanner, depth);
    return is_list ? read_list(reader, scanner, depth)
                   : fail_element(reader, scanner, depth, "a list, like those before it");
}

bool tensor_read(struct tensor_reader *reader, struct scanner *scanner)
{
    return scan_ok(scanner) && read_value(reader, scanner, 0);
}

bool tensor_read_row(struct tensor_reader *reader, struct scanner *scanner)
{
    if (!scan_ok(scanner) || !read_value(reader, scanner, 1))
        return false;
    reader->shape.dims[0] = ++reader->position[0];
    return true;
}

bool tensor_reach_row(struct tensor_reader *reader, int64_t row, int64_t width, struct error *error)
{
    for (int64_t *count = &reader->position[0]; *count <= row; ++*count) {
        size_t row_bytes = width * dtype_size(reader->dtype);
        void *elements = add_element(reader, row_bytes, error);
        if (!elements)
            return false;
        memset(elements, 0, row_bytes);
        reader->shape = (struct shape){2, {*count + 1, width}};
    }
    return true;
}

bool tensor_read_cell(struct tensor_reader *reader, struct scanner *scanner, int64_t row,
                      int64_t column)
{
    /* The element is added as if the tensor ended there. */
    size_t size_bytes = reader->size_bytes;
    reader->size_bytes = (row * reader->shape.dims[1] + column) * dtype_size(reader->dtype);
    scan_peek(scanner);
    bool ok = reader->dtype == DTYPE_BYTES ? read_file(reader, scanner, 0)
                                           : read_number(reader, scanner, 0);
    reader->size_bytes = size_bytes;
    return ok;
}

bool tensor_repeat_row(struct tensor_reader *reader, int64_t count, struct error *error)
{
    size_t row_bytes = reader->size_bytes, total;
    if (__builtin_mul_overflow(row_bytes, count, &total))
        total = SIZE_MAX;
    if (total > reader->capacity && !grow(reader, total, error))
        return false;
    for (; reader->size_bytes < total; reader->size_bytes += row_bytes)
        memcpy(reader->elements + reader->size_bytes, reader->elements, row_bytes);
    reader->shape.dims[0] = count;
    return true;
}

bool tensor_add_file(struct tensor_reader *reader, struct span file, struct error *error)
{
    reader->shape = (struct shape){1, {++reader->position[0]}};
    return add_span(reader, file, error);
}
