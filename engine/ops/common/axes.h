/* Lists of axes and other small inputs, for shape rules and batch-axis rules alike. */
#ifndef INFERD_OPS_COMMON_AXES_H
#define INFERD_OPS_COMMON_AXES_H

#include "engine/graph/op.h"

struct axes {
    bool is_known; /* false at load if they are computed; then only `count` is set */
    int count;     /* -1 if not even that is known */
    int list[MAX_RANK];
    bool has[MAX_RANK];
};

/* Adds an axis, which may be negative. Fails if it is out of range or there already. */
bool axes_add(const struct call *call, struct axes *axes, int64_t axis, int rank);

/* The axes that an input lists. One that is left out lists none. */
bool axes_read(const struct call *call, int input, int rank, struct axes *axes);

/* The same for a node that `infer` has accepted. */
struct axes axes_of(const struct node *node, int input, int rank);

/* 0 to count - 1 */
struct axes axes_first(int count);

/* What the load knows of one element of some integers, as a dim. */
int64_t value_element_dim(const struct value *value, int64_t index);

/* As call_dim, for a batch-axis rule. */
int64_t node_dim(const struct node *node, int input, int64_t index);

/* The node's "axis" attribute, on its first input, for a node that `infer` has accepted. */
int node_axis(const struct node *node);

/* Sets a rank, with dimensions that are all unknown. Fails past MAX_RANK. */
bool set_rank(const struct call *call, struct shape *shape, int64_t rank);

/* The shape whose dimensions an input lists, none of them negative. */
bool read_shape(const struct call *call, int input, struct shape *shape);

/* A batch-axis rule for operators that work along the "axis" of input 0, and keep the others. */
int batch_across_axis(const struct node *node, int input, int axis, int output);

#endif
