#include "engine/base/tensor.h"

#include "engine/base/span.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

bool shape_is_valid(const struct shape *shape)
{
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return false;
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i];
        if (dim < 0 || __builtin_mul_overflow(count, dim ? dim : 1, &count) || count > MAX_ELEMENTS)
            return false;
    }
    return true;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

int64_t shape_span(const struct shape *shape, int from, int to)
{
    int64_t count = 1;
    for (int i = from; i < to; i++)
        count *= shape->dims[i];
    return count;
}

int64_t shape_count(const struct shape *shape)
{
    return shape_span(shape, 0, shape->rank);
}

void shape_strides(const struct shape *shape, int64_t strides[MAX_RANK])
{
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= shape->dims[i];
    }
}

int64_t tensor_count(const struct tensor *tensor)
{
    return shape_count(&tensor->shape);
}

size_t tensor_bytes(const struct tensor *tensor)
{
    return (size_t)tensor_count(tensor) * dtype_size(tensor->dtype);
}

char *shape_format(const struct shape *shape, char string[SHAPE_STRING_BYTES])
{
    char *end = string + sprintf(string, shape->rank == RANK_UNKNOWN ? "[..." : "[");
    for (int i = 0; i < shape->rank; i++) {
        if (i > 0)
            *end++ = ',';
        end += shape->dims[i] < 0 ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape->dims[i]);
    }
    sprintf(end, "]");
    return string;
}

/* C leaves the conversion of a float that does not fit undefined. */
static int64_t truncate_to_int(double value)
{
    if (isnan(value))
        return 0;
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

double tensor_get(const struct tensor *tensor, int64_t index)
{
    const void *data = tensor->data;
    switch (tensor->dtype) {
    case DTYPE_F32: return ((const float *)data)[index];
    case DTYPE_F64: return ((const double *)data)[index];
    case DTYPE_F16: return f16_to_float(((const uint16_t *)data)[index]);
    case DTYPE_BF16: return bf16_to_float(((const uint16_t *)data)[index]);
    case DTYPE_U64: return (double)((const uint64_t *)data)[index];
    default: return (double)tensor_get_int(tensor, index);
    }
}

int64_t tensor_get_int(const struct tensor *tensor, int64_t index)
{
    const void *data = tensor->data;
    switch (tensor->dtype) {
    case DTYPE_BOOL:
    case DTYPE_U8: return ((const uint8_t *)data)[index];
    case DTYPE_I8: return ((const int8_t *)data)[index];
    case DTYPE_U16: return ((const uint16_t *)data)[index];
    case DTYPE_I16: return ((const int16_t *)data)[index];
    case DTYPE_U32: return ((const uint32_t *)data)[index];
    case DTYPE_I32: return ((const int32_t *)data)[index];
    case DTYPE_U64:
    case DTYPE_I64: return ((const int64_t *)data)[index];
    default:
        return dtype_in(tensor->dtype, DTYPES_FLOAT) ? truncate_to_int(tensor_get(tensor, index))
                                                     : 0;
    }
}

void tensor_set(const struct tensor *tensor, int64_t index, double value)
{
    void *data = tensor->data;
    switch (tensor->dtype) {
    case DTYPE_F32: ((float *)data)[index] = (float)value; break;
    case DTYPE_F64: ((double *)data)[index] = value; break;
    case DTYPE_F16: ((uint16_t *)data)[index] = f16_from_double(value); break;
    case DTYPE_BF16: ((uint16_t *)data)[index] = bf16_from_double(value); break;
    case DTYPE_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    case DTYPE_U64:
        ((uint64_t *)data)[index] = value >= 0x1p64   ? UINT64_MAX
                                    : value >= 0x1p63 ? (uint64_t)value
                                                      : (uint64_t)truncate_to_int(value);
        break;
    default: tensor_set_int(tensor, index, truncate_to_int(value));
    }
}

void tensor_set_int(const struct tensor *tensor, int64_t index, int64_t value)
{
    void *data = tensor->data;
    switch (tensor->dtype) {
    case DTYPE_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    case DTYPE_U8:
    case DTYPE_I8: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case DTYPE_U16:
    case DTYPE_I16: ((uint16_t *)data)[index] = (uint16_t)value; break;
    case DTYPE_U32:
    case DTYPE_I32: ((uint32_t *)data)[index] = (uint32_t)value; break;
    case DTYPE_U64:
    case DTYPE_I64: ((int64_t *)data)[index] = value; break;
    case DTYPE_BYTES: ((struct span *)data)[index] = span_of(""); break;
    /* Not by way of a double, which would round twice. */
    case DTYPE_F32: ((float *)data)[index] = (float)value; break;
    default:
        if (dtype_in(tensor->dtype, DTYPES_FLOAT))
            tensor_set(tensor, index, (double)value);
    }
}

/* ---- Whole tensors --------------------------------------------------------------------------- */

static int64_t string_count(const struct tensor *tensor)
{
    return tensor->dtype == DTYPE_BYTES ? tensor_count(tensor) : 0;
}

size_t tensor_string_bytes(const struct tensor *tensor)
{
    const struct span *strings = tensor->data;
    size_t size_bytes = 0;
    for (int64_t i = 0, count = string_count(tensor); i < count; i++)
        if (__builtin_add_overflow(size_bytes, strings[i].size, &size_bytes))
            return SIZE_MAX;
    return size_bytes;
}

bool tensor_copy(struct tensor *to, const struct tensor *from, struct arena *arena)
{
    size_t size_bytes = tensor_bytes(from);
    *to = (struct tensor){from->dtype, from->shape, to->data ?: arena_alloc(arena, size_bytes, 1)};
    if (!to->data)
        return false;
    if (size_bytes > 0 && to->data != from->data)
        memcpy(to->data, from->data, size_bytes);
    int64_t count = string_count(to);
    if (count == 0)
        return true;
    char *next = arena_alloc(arena, tensor_string_bytes(to), 1);
    struct span *strings = to->data;
    for (int64_t i = 0; next && i < count; i++) {
        if (strings[i].size > 0)
            memcpy(next, strings[i].data, strings[i].size);
        strings[i].data = next;
        next += strings[i].size;
    }
    return next != NULL;
}

static const char digits[] = "0123456789";

bool string_is_made_up(const char *data)
{
    return (uintptr_t)data - (uintptr_t)digits < sizeof digits - 1;
}

bool tensor_make_up(struct tensor *tensor, struct spread spread, uint32_t seed, struct arena *arena)
{
    if (!(tensor->data = arena_alloc(arena, tensor_bytes(tensor), 1)))
        return false;
    uint32_t state = 1 + seed;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        state = state * 1664525 + 1013904223;
        double value = spread.from + (spread.to - spread.from) * ((state >> 8) / 0x1p24);
        if (dtype_in(tensor->dtype, DTYPES_FLOAT))
            tensor_set(tensor, i, value);
        else if (tensor->dtype == DTYPE_BYTES)
            ((struct span *)tensor->data)[i] = (struct span){&digits[(int)fabs(value) % 10], 1};
        else
            tensor_set_int(tensor, i, (int64_t)value);
    }
    return true;
}

static bool are_identical(const struct tensor *a, const struct tensor *b)
{
    if (a->dtype != b->dtype)
        return false;
    if (a->dtype != DTYPE_BYTES)
        return span_equal((struct span){a->data, tensor_bytes(a)},
                          (struct span){b->data, tensor_bytes(b)});
    for (int64_t i = 0, count = tensor_count(a); i < count; i++)
        if (!span_equal(((const struct span *)a->data)[i], ((const struct span *)b->data)[i]))
            return false;
    return true;
}

double tensor_difference(const struct tensor *actual, const struct tensor *expected)
{
    if (!shape_equal(&actual->shape, &expected->shape))
        return INFINITY;
    if (!dtype_in(expected->dtype, DTYPES_FLOAT))
        return are_identical(actual, expected) ? 0 : INFINITY;
    /* The usual case, which is far quicker to see. */
    if (are_identical(actual, expected))
        return 0;
    double difference = 0, norm = 0;
    for (int64_t i = 0, count = tensor_count(expected); i < count; i++) {
        double x = tensor_get(actual, i), y = tensor_get(expected, i);
        if (x != y && !(isnan(x) && isnan(y)))
            difference += (x - y) * (x - y);
        norm += isfinite(y) ? y * y : 0;
    }
    return isnan(difference) ? INFINITY : difference == 0 ? 0 : sqrt(difference / norm);
}
