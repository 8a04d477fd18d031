#include "server/protocol/tfserving/example_writer.h"

#include "server/protocol/codec/tensor_reader.h"
#include "server/protocol/codec/wire_writer.h"

static enum dtype type_of_next(struct scanner ahead)
{
    ahead.at += scan_peek(&ahead) == '[';
    char first = scan_peek(&ahead);
    if (first == '"' || first == '{')
        return DTYPE_BYTES;
    if (first == 't' || first == 'f')
        return DTYPE_BOOL;
    const char *after = ahead.at + strspn(ahead.at, "-0123456789");
    return *after && strchr(".eENI", *after) ? DTYPE_F32 : DTYPE_I64;
}

/* An empty list has no type, and so is a Feature of no kind. */
static void put_feature(struct wire_writer *writer, struct span key, const struct tensor *values)
{
    struct wire_mark entry = wire_open(writer, FEATURES);
    wire_put_bytes(writer, MAP_KEY, key);
    struct wire_mark feature = wire_open(writer, MAP_VALUE);
    if (tensor_count(values) > 0) {
        struct wire_mark list = wire_open(writer, values->dtype == DTYPE_BYTES ? BYTES_LIST
                                                  : values->dtype == DTYPE_F32 ? FLOAT_LIST
                                                                               : INT64_LIST);
        wire_put_list(writer, LIST_VALUES, values->dtype, values->data, tensor_count(values));
        wire_close(writer, list);
    }
    wire_close(writer, feature);
    wire_close(writer, entry);
}

static bool write_feature(struct wire_writer *writer, struct scanner *scanner, struct span key,
                          size_t max_bytes)
{
    struct tensor_reader reader = tensor_reader_start(type_of_next(*scanner), max_bytes);
    reader.account = writer->out->account;
    bool ok = tensor_read(&reader, scanner) &&
              (reader.shape.rank <= 1 ||
               error_fail(scanner->error, ERROR_INVALID, "it must be a value or a flat list"));
    struct tensor values = tensor_reader_result(&reader);
    if (ok && values.dtype != reader.dtype)
        ok = error_fail(scanner->error, ERROR_INVALID, "it mixes numbers and bytes");
    if (ok)
        put_feature(writer, key, &values);
    tensor_reader_free(&reader);
    return ok || error_wrap(scanner->error, "feature '%.*s'", SPAN_QUOTE(key));
}

bool example_write(struct text *out, struct scanner *scanner, const char *what, size_t max_bytes)
{
    struct wire_writer writer = {out};
    struct wire_mark features = wire_open(&writer, EXAMPLE_FEATURES);
    struct span key;
    for (scan_object(scanner, what); scan_member(scanner, &key);)
        if (!scan_null(scanner)) /* which leaves the feature out */
            write_feature(&writer, scanner, key, max_bytes);
    wire_close(&writer, features);
    return scan_ok(scanner) && (!out->failed || error_no_memory(scanner->error));
}
