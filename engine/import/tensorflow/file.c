/* The file, and the tensors in it. */
#include "engine/import/tensorflow/reader.h"

#include "engine/import/impostor.h"
#include "engine/import/outline.h"

void *tf_unpack(struct import *import, const ProtobufCMessageDescriptor *type, const char *what)
{
    const struct file *file = &import->file;
    struct error *error = import->error;
    if (import->parsed)
        return import->parsed;
    const char *impostor = impostor_model(file);
    if (impostor)
        error_set(error, ERROR_INVALID, "it is %s", impostor);
    else if (file->size_bytes > OUTLINE_MAX_FILE_BYTES)
        error_set(error, ERROR_INVALID, "it is larger than the 2 GB that protobuf allows");
    else
        import->parsed = outline_unpack(import, type);
    if (!import->parsed && error->code == ERROR_INVALID)
        error_prefix(error, "%s is not %s", file->path, what);
    return import->parsed;
}

bool take_varint(struct span *bytes, uint64_t *value)
{
    struct wire wire = {*bytes, &(bool){false}};
    bool ok = wire_take_varint(&wire, value);
    *bytes = wire.rest;
    return ok;
}

bool read_tensor_type(struct reader *reader, int32_t dtype, const Tf__Shape *shape,
                      struct tensor *type)
{
    struct builder builder = {.error = reader->error};
    type->dtype = tf_dtype(&builder, dtype);
    type->shape = shape ? tf_shape(&builder, shape) : (struct shape){0};
    return !builder.failed &&
           ((type->shape.rank != RANK_UNKNOWN && shape_is_valid(&type->shape)) ||
            reader_fail(reader, "a tensor has the shape %s", shape_string(&type->shape)));
}

bool unpack_strings(struct reader *reader, struct span bytes, size_t gap,
                    const struct tensor *strings)
{
    struct span *items = strings->data;
    int64_t count = tensor_count(strings);
    uint64_t total = 0, length;
    for (int64_t i = 0; i < count; i++) {
        if (!take_varint(&bytes, &length) || length > bytes.size || (total += length) > bytes.size)
            return reader_fail(reader, "its strings are cut off");
        items[i].size = length;
    }
    if (total + gap != bytes.size)
        return reader_fail(reader, "its strings do not have the lengths that it gives");
    const char *text = arena_copy(reader->import->graph->arena, bytes.data + gap, total);
    for (int64_t i = 0; i < count; text += items[i++].size)
        items[i].data = text;
    return true;
}

/* ---- Literals -------------------------------------------------------------------------------- */

static bool fill_from_content(struct reader *reader, const Tf__Tensor *proto, size_t size_bytes,
                              const struct tensor *tensor)
{
    void *to = tensor->dtype == DTYPE_BYTES ? arena_alloc(reader->arena, size_bytes, 1)
                                            : blob_populate(tensor->data);
    if (!proto->raw_length)
        memcpy(to, proto->content.data, size_bytes);
    else if (!file_read(&reader->import->file, proto->raw_offset, to, size_bytes, reader->error))
        return false;
    for (size_t i = 0; tensor->dtype == DTYPE_BOOL && i < size_bytes; i++)
        ((uint8_t *)to)[i] = ((uint8_t *)to)[i] != 0;
    return tensor->dtype != DTYPE_BYTES ||
           unpack_strings(reader, (struct span){to, size_bytes}, 0, tensor);
}

/* Copies as many of the listed elements as fit, and returns how many that is. */
static size_t fill_from_list(struct reader *reader, const Tf__Tensor *proto,
                             const struct tensor *tensor)
{
    struct {
        const void *items;
        size_t count, item_bytes;
    } list = {proto->ints, proto->n_ints, 4};
    typedef __typeof__(list) listed;
    switch (tensor->dtype) {
    case DTYPE_F32: list = (listed){proto->floats, proto->n_floats, 4}; break;
    case DTYPE_F64: list = (listed){proto->doubles, proto->n_doubles, 8}; break;
    case DTYPE_I64: list = (listed){proto->int64s, proto->n_int64s, 8}; break;
    case DTYPE_U32: list = (listed){proto->uint32s, proto->n_uint32s, 4}; break;
    case DTYPE_U64: list = (listed){proto->uint64s, proto->n_uint64s, 8}; break;
    case DTYPE_F16:
    case DTYPE_BF16: list = (listed){proto->halves, proto->n_halves, 4}; break;
    case DTYPE_BOOL: list = (listed){proto->bools, proto->n_bools, sizeof *proto->bools}; break;
    case DTYPE_BYTES: list.count = proto->n_strings; break;
    default: break;
    }
    size_t count = (size_t)min_i64((int64_t)list.count, tensor_count(tensor));
    size_t size = dtype_size(tensor->dtype);
    for (size_t i = 0; i < count; i++) {
        char *to = (char *)tensor->data + i * size;
        if (tensor->dtype == DTYPE_BYTES) {
            ProtobufCBinaryData string = proto->strings[i];
            *(struct span *)to = (struct span){
                string.len ? arena_copy(reader->import->graph->arena, string.data, string.len) : "",
                string.len};
        } else {
            memcpy(to, (const char *)list.items + i * list.item_bytes, size); /* the low bytes */
        }
    }
    return count;
}

struct value *read_literal(struct reader *reader, const Tf__Tensor *proto)
{
    struct tensor type = {0};
    if (!read_tensor_type(reader, proto->dtype, proto->shape, &type))
        return NULL;
    size_t content_bytes = proto->raw_length ?: proto->content.len,
           size_bytes = tensor_bytes(&type);
    bool fits = type.dtype == DTYPE_BYTES ? content_bytes >= (size_t)tensor_count(&type)
                                          : content_bytes == size_bytes;
    if (content_bytes > 0 && (!fits || content_bytes > reader->import->file.size_bytes)) {
        reader_fail(reader, "a tensor of %s %s has %zu bytes", dtype_name(type.dtype),
                    shape_string(&type.shape), content_bytes);
        return NULL;
    }
    struct value *value = graph_add_constant(reader->import->graph, type.dtype, &type.shape);
    if (content_bytes > 0)
        return fill_from_content(reader, proto, content_bytes, &value->tensor) ? value : NULL;

    /* A short list repeats its last element, and an empty one stands for zeros. */
    char *data = value->tensor.data;
    size_t each = dtype_size(type.dtype), at = each * fill_from_list(reader, proto, &value->tensor);
    if (at == 0)
        memset(data, 0, size_bytes);
    for (; at > 0 && at < size_bytes; at += each)
        memcpy(data + at, data + at - each, each);
    return value;
}
