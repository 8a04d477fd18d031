/* Dense row-major tensors. A tensor never owns its data. */
#ifndef INFERD_BASE_TENSOR_H
#define INFERD_BASE_TENSOR_H

#include "engine/base/arena.h"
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

/* A scalar, or a list of one: clients and exporters write either for the other. */
static inline bool shape_is_one_number(const struct shape *shape)
{
    return shape->rank == 0 || (shape->rank == 1 && shape->dims[0] == 1);
}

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
 * int64_t whole. A float is cut toward zero, and NaN becomes 0. A string reads as 0, and is set to
 * the empty one, as it is by zeroed memory.
 */
double tensor_get(const struct tensor *tensor, int64_t index);
int64_t tensor_get_int(const struct tensor *tensor, int64_t index);
void tensor_set(const struct tensor *tensor, int64_t index, double value);
void tensor_set_int(const struct tensor *tensor, int64_t index, int64_t value);

/* The length of all its strings together, or SIZE_MAX. 0 for any other type. */
size_t tensor_string_bytes(const struct tensor *tensor);

/*
 * Copies the elements of `from` to `to`, and the bytes of any strings to the arena, so that the
 * copy outlives whatever those belonged to. `to` may be `from` itself; if its data is NULL, that
 * comes from the arena too. False if memory is short.
 */
bool tensor_copy(struct tensor *to, const struct tensor *from, struct arena *arena);

/* Made-up elements lie evenly between these. Integers are cut, and a string is such a digit. */
struct spread {
    double from, to;
};

/* Gives a tensor of a valid shape made-up data in the arena. False if memory is short. */
bool tensor_make_up(struct tensor *tensor, struct spread spread, uint32_t seed,
                    struct arena *arena);

/*
 * Whether a string is one of those, by its address, so no request's is. An operator that parses
 * strings takes it for a file of its kind, and makes that up too.
 */
bool string_is_made_up(const char *data);

/* The relative L2 error of floats. It is infinite if shapes differ, or any other elements. */
double tensor_difference(const struct tensor *actual, const struct tensor *expected);

#endif
