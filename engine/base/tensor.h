/* Dense row-major tensors. A tensor never owns its data. */
#ifndef INFERD_BASE_TENSOR_H
#define INFERD_BASE_TENSOR_H

#include "engine/base/dtype.h"

enum { MAX_RANK = 8, RANK_UNKNOWN = -1 };

/* Past this a shape is refused, so that no product of its dimensions and a size can overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 46)

struct shape {
    int rank;
    int64_t dims[MAX_RANK];
};

struct tensor {
    enum dtype dtype;
    struct shape shape;
    void *data;
};

/* No dimension is negative, and the product of those that are not 0 is at most MAX_ELEMENTS. */
bool shape_is_valid(const struct shape *shape);
bool shape_equal(const struct shape *a, const struct shape *b);

/* These need a valid shape. shape_span is the product of dims[from] to dims[to - 1]. */
int64_t shape_span(const struct shape *shape, int from, int to);
int64_t shape_count(const struct shape *shape);
void shape_strides(const struct shape *shape, int64_t strides[MAX_RANK]); /* in elements */
int64_t tensor_count(const struct tensor *tensor);
size_t tensor_bytes(const struct tensor *tensor);

/* "[1,3,?]", for a message. A negative dimension is free. It lives until the end of the block. */
#define shape_string(shape) shape_format(shape, (char[SHAPE_STRING_BYTES]){0})
enum { SHAPE_STRING_BYTES = MAX_RANK * 21 + 3 };
char *shape_format(const struct shape *shape, char string[SHAPE_STRING_BYTES]);

/*
 * One element of any type, converted as Cast does. Integers wrap, so a UINT64 passes through an
 * int64_t whole. A float is cut toward zero, and NaN becomes 0.
 */
double tensor_get(const struct tensor *tensor, int64_t index);
int64_t tensor_get_int(const struct tensor *tensor, int64_t index);
void tensor_set(const struct tensor *tensor, int64_t index, double value);
void tensor_set_int(const struct tensor *tensor, int64_t index, int64_t value);

#endif
