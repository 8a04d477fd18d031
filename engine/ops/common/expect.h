/* Checks for shape rules. Each fails only what is certainly wrong, and says what is right. */
#ifndef INFERD_OPS_COMMON_EXPECT_H
#define INFERD_OPS_COMMON_EXPECT_H

#include "engine/graph/call.h"

#define SHAPE(...) \
    (&(struct shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* One dimension of an input, whose rank is above `axis` or unknown. */
static inline int64_t input_dim(const struct call *call, int input, int axis)
{
    const struct shape *shape = &call->in[input]->shape;
    return shape->rank == RANK_UNKNOWN ? DIM_UNKNOWN : shape->dims[axis];
}

/* An input that is left out passes these. DIM_UNKNOWN in `shape` matches any size. */
bool expect_rank(const struct call *call, int input, const char *name, int least, int most);
bool expect_shape(const struct call *call, int input, const char *name, const struct shape *shape);
bool expect_one_element(const struct call *call, int input, const char *name);
bool expect_length(const struct call *call, int input, const char *name, int64_t length);

/* For an attribute, or an element of a shape input that is known. */
bool expect_range(struct error *error, const char *name, int64_t number, int64_t least,
                  int64_t most);

/* The same for a dim, which passes if it is not a constant. */
bool expect_dim(const struct call *call, const char *name, int64_t dim, int64_t least,
                int64_t most);

#endif
