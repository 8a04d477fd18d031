/* Tensors in all the ways that a file stores them. */
#include "engine/import/onnx/importer.h"

#include "engine/base/blob.h"

#include <stdlib.h>
#include <string.h>

enum { LOCATION_EXTERNAL = 1 };

static bool read_shape(const int64_t *dims, size_t rank, struct shape *shape, struct error *error)
{
    if (rank > MAX_RANK)
        return error_fail(error, ERROR_UNSUPPORTED, "its rank is %zu, and the limit is %d", rank,
                          MAX_RANK);
    shape->rank = (int)rank;
    for (size_t i = 0; i < rank; i++)
        shape->dims[i] = dims[i];
    return shape_is_valid(shape) ||
           error_fail(error, ERROR_INVALID, "its shape %s is not possible", shape_string(shape));
}

/* ---- External data --------------------------------------------------------------------------- */

static const char *external_entry(const Onnx__Tensor *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (strcmp(or_empty(proto->external_data[i]->key), key) == 0)
            return proto->external_data[i]->value;
    return NULL;
}

static bool external_number(const Onnx__Tensor *proto, const char *key, size_t *number,
                            struct error *error)
{
    const char *text = external_entry(proto, key);
    if (!text)
        return true;
    char *end;
    *number = strtoull(text, &end, 10);
    return (*text >= '0' && *text <= '9' && !*end) ||
           error_fail(error, ERROR_INVALID, "the %s of its data is \"%s\"", key, text);
}

bool tensor_find_external(const Onnx__Tensor *proto, struct external_data *external)
{
    struct error unused;
    struct tensor type = {proto->data_type};
    *external = (struct external_data){or_empty(external_entry(proto, "location"))};
    if (proto->data_location != LOCATION_EXTERNAL || !dtype_in(proto->data_type, DTYPES_PLAIN) ||
        !read_shape(proto->dims, proto->n_dims, &type.shape, &unused))
        return false;
    external->size_bytes = tensor_bytes(&type);
    return external_number(proto, "offset", &external->offset, &unused);
}

static struct value *read_external(struct importer *importer, struct graph *graph,
                                   const Onnx__Tensor *proto, const struct tensor *type)
{
    struct external_data data = {or_empty(external_entry(proto, "location"))};
    return external_number(proto, "offset", &data.offset, importer->error) &&
                   external_number(proto, "length", &data.size_bytes, importer->error)
               ? import_read_external(importer->import, graph, &data, type)
               : NULL;
}

/* ---- Data in the file ------------------------------------------------------------------------ */

/* The elements, each in the low bytes of an item that may be wider. */
struct items {
    const void *data;
    size_t count, item_bytes;
};

static struct items find_items(const Onnx__Tensor *proto, enum dtype dtype)
{
    size_t raw_bytes = proto->raw_length ? proto->raw_length : proto->raw_data.len;
    if (raw_bytes > 0)
        return (struct items){proto->raw_data.data, raw_bytes / dtype_size(dtype),
                              dtype_size(dtype)};
    switch (dtype) {
    case DTYPE_F32: return (struct items){proto->float_data, proto->n_float_data, 4};
    case DTYPE_F64: return (struct items){proto->double_data, proto->n_double_data, 8};
    case DTYPE_I64: return (struct items){proto->int64_data, proto->n_int64_data, 8};
    case DTYPE_U32:
    case DTYPE_U64: return (struct items){proto->uint64_data, proto->n_uint64_data, 8};
    default: return (struct items){proto->int32_data, proto->n_int32_data, 4};
    }
}

const void *tensor_find_items(const Onnx__Tensor *proto, size_t *size_bytes)
{
    struct items items = {0};
    if (dtype_in(proto->data_type, DTYPES_PLAIN) && !proto->raw_length)
        items = find_items(proto, proto->data_type);
    *size_bytes = items.count * items.item_bytes;
    return items.data;
}

static struct value *read_internal(struct importer *importer, struct graph *graph,
                                   const Onnx__Tensor *proto, const struct tensor *type)
{
    struct error *error = importer->error;
    const struct file *file = &importer->import->file;
    if (proto->raw_offset > file->size_bytes ||
        proto->raw_length > file->size_bytes - proto->raw_offset) {
        error_set(error, ERROR_INVALID, "its data is past the end of the file");
        return NULL;
    }
    struct items items = find_items(proto, type->dtype);
    if (items.count != (size_t)tensor_count(type)) {
        error_set(error, ERROR_INVALID, "it has %zu elements, but its shape is %s", items.count,
                  shape_string(&type->shape));
        return NULL;
    }
    struct value *value = graph_add_constant(graph, type->dtype, &type->shape);
    size_t size = dtype_size(type->dtype);
    if (proto->raw_length)
        return file_read(file, proto->raw_offset, blob_populate(value->tensor.data),
                         size * items.count, error)
                   ? value
                   : NULL;
    if (size == items.item_bytes && items.count > 0)
        memcpy(value->tensor.data, items.data, size * items.count);
    else
        for (size_t i = 0; i < items.count; i++)
            memcpy((char *)value->tensor.data + i * size,
                   (const char *)items.data + i * items.item_bytes, size);
    return value;
}

static struct value *read_strings(struct importer *importer, struct graph *graph,
                                  const Onnx__Tensor *proto, const struct tensor *type)
{
    if (proto->n_string_data != (size_t)tensor_count(type)) {
        error_set(importer->error, ERROR_INVALID,
                  "it has %zu elements in string_data, but its shape is %s", proto->n_string_data,
                  shape_string(&type->shape));
        return NULL;
    }
    struct value *value = graph_add_constant(graph, DTYPE_BYTES, &type->shape);
    struct span *strings = value->tensor.data;
    for (size_t i = 0; i < proto->n_string_data; i++)
        strings[i] = (struct span){(char *)proto->string_data[i].data, proto->string_data[i].len};
    tensor_copy(&value->tensor, &value->tensor, graph->arena);
    return value;
}

struct value *import_tensor(struct importer *importer, struct graph *graph,
                            const Onnx__Tensor *proto)
{
    struct error *error = importer->error;
    if (!dtype_in(proto->data_type, DTYPES_TENSOR)) {
        error_set(error, ERROR_UNSUPPORTED,
                  "the type %s is not supported; export with standard number types",
                  dtype_foreign_name(proto->data_type));
        return NULL;
    }
    struct tensor type = {proto->data_type};
    if (!read_shape(proto->dims, proto->n_dims, &type.shape, error))
        return NULL;
    if (type.dtype == DTYPE_BYTES && proto->data_location != LOCATION_EXTERNAL)
        return read_strings(importer, graph, proto, &type);
    struct value *value = proto->data_location == LOCATION_EXTERNAL
                              ? read_external(importer, graph, proto, &type)
                              : read_internal(importer, graph, proto, &type);
    if (value && type.dtype == DTYPE_BOOL)
        for (int64_t i = 0; i < tensor_count(&type); i++)
            tensor_set_int(&value->tensor, i, tensor_get_int(&value->tensor, i));
    return value;
}

/* ---- Integers of 4 and 2 bits ---------------------------------------------------------------- */

enum { TYPE_UINT4 = 21, TYPE_INT4, TYPE_UINT2 = 25, TYPE_INT2 };

int tensor_low_bits(const Onnx__Tensor *proto)
{
    int type = proto->data_type;
    return type == TYPE_UINT4 || type == TYPE_INT4   ? 4
           : type == TYPE_UINT2 || type == TYPE_INT2 ? 2
                                                     : 0;
}

/* The bytes that hold them, as a list. Its length is kept in `length`. */
static bool as_bytes(const Onnx__Tensor *proto, struct shape *shape, int64_t *length,
                     Onnx__Tensor *bytes, struct error *error)
{
    if (!read_shape(proto->dims, proto->n_dims, shape, error))
        return false;
    *length = div_up(shape_count(shape) * tensor_low_bits(proto), 8);
    *bytes = *proto;
    bytes->data_type = DTYPE_U8;
    bytes->dims = length;
    bytes->n_dims = 1;
    return true;
}

struct value *import_low_bit_tensor(struct importer *importer, struct graph *graph,
                                    const Onnx__Tensor *proto)
{
    struct shape shape;
    Onnx__Tensor list;
    struct value *bytes = as_bytes(proto, &shape, &(int64_t){0}, &list, importer->error)
                              ? import_tensor(importer, graph, &list)
                              : NULL;
    if (!bytes)
        return NULL;
    struct value *value = graph_add_constant(graph, DTYPE_I8, &shape);
    int bits = tensor_low_bits(proto);
    int sign = proto->data_type == TYPE_INT4 || proto->data_type == TYPE_INT2 ? 1 << (bits - 1) : 0;
    const uint8_t *from = bytes->tensor.data;
    int8_t *to = value->tensor.data;
    for (int64_t i = 0, count = shape_count(&shape); i < count; i++)
        to[i] =
            (int8_t)(((from[i * bits >> 3] >> (i * bits & 7) & ((1 << bits) - 1)) ^ sign) - sign);
    value_release(bytes);
    return value;
}

/* ---- Sparse tensors -------------------------------------------------------------------------- */

/* An element's place, from one flat index or from a row of coordinates; -1 if out of range. */
static int64_t sparse_place(const struct tensor *indices, int64_t element,
                            const struct shape *shape)
{
    struct shape flat = {1, {shape_count(shape)}};
    if (indices->shape.rank == 1)
        shape = &flat;
    int64_t place = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t index = tensor_get_int(indices, element * shape->rank + axis);
        if (index < 0 || index >= shape->dims[axis])
            return -1;
        place = place * shape->dims[axis] + index;
    }
    return place;
}

static bool scatter(const struct tensor *values, const struct tensor *indices,
                    const struct tensor *dense)
{
    int64_t count = tensor_count(values);
    if (indices->dtype == DTYPE_BYTES ||
        tensor_count(indices) != count * (indices->shape.rank == 1 ? 1 : dense->shape.rank))
        return false;
    size_t size = dtype_size(dense->dtype);
    memset(dense->data, 0, tensor_bytes(dense));
    for (int64_t i = 0; i < count; i++) {
        int64_t place = sparse_place(indices, i, &dense->shape);
        if (place < 0)
            return false;
        memcpy((char *)dense->data + place * size, (const char *)values->data + i * size, size);
    }
    return true;
}

struct value *import_sparse_tensor(struct importer *importer, struct graph *graph,
                                   const Onnx__SparseTensor *proto)
{
    if (proto->values && proto->indices) {
        struct value *values = import_tensor(importer, graph, proto->values);
        struct value *indices = values ? import_tensor(importer, graph, proto->indices) : NULL;
        struct shape shape;
        if (!indices || !read_shape(proto->dims, proto->n_dims, &shape, importer->error))
            return NULL;
        struct value *dense = graph_add_constant(graph, values->tensor.dtype, &shape);
        if (scatter(&values->tensor, &indices->tensor, &dense->tensor))
            return dense;
    }
    error_set(importer->error, ERROR_INVALID, "its sparse indices do not fit its shape");
    return NULL;
}
