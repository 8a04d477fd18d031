/*
 * Adds nodes to a graph, for the importer, lowerings and passes. Each new node is checked, imported
 * and inferred at once, and a small result that is already known comes back as a constant.
 *
 * A failure is sticky: it sets the error, and from then on nodes give values of which nothing is
 * known. So a lowering emits all that it needs, and its caller looks once.
 */
#ifndef INFERD_OPS_BUILDER_H
#define INFERD_OPS_BUILDER_H

#include "engine/graph/op.h"

struct builder {
    struct graph *graph;
    struct node *before; /* where new nodes go; NULL is the end */
    const char *name;    /* of new nodes: that of the node in the file that they come from */
    struct error *error;
    bool failed;
};

/* False, for a node that is invalid. */
#define builder_fail(builder, ...) error_fail((builder)->error, ERROR_INVALID, __VA_ARGS__)

/* False, for one that is unsupported. An earlier failure is kept, as it may be the cause. */
#define builder_refuse(builder, ...)   \
    ((builder)->failed ? error_false() \
                       : error_fail((builder)->error, ERROR_UNSUPPORTED, __VA_ARGS__))

/* Lists written in place. */
#define ATTRS(...) ((const struct attr[]){__VA_ARGS__, {0}})
#define LIST_OF(type, ...) \
    (type[]){__VA_ARGS__}, (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define VALUES(...) LIST_OF(struct value *, __VA_ARGS__)
#define INTS(...) LIST_OF(const int64_t, __VA_ARGS__)

/*
 * A node of the newest opset: emit(builder, "Add", x, y), or with attributes
 * emit_with(builder, "Cast", ATTRS(ATTR_INT("to", DTYPE_F32)), x). Optional inputs may be NULL.
 */
#define emit(builder, op, ...) emit_with(builder, op, NULL, __VA_ARGS__)
#define emit_with(builder, op, attrs, ...) emit_node(builder, op, attrs, VALUES(__VA_ARGS__), 1)[0]

/* The general form. `attrs` ends with a zeroed one, or is NULL. Returns the outputs. */
struct value **emit_node(struct builder *builder, const char *op, const struct attr *attrs,
                         struct value *const *inputs, int input_count, int output_count);

/* Constants. A list of INT64: emit_ints(builder, INTS(0, -1)). */
struct value *emit_ints(struct builder *builder, const int64_t *ints, int count);
struct value *emit_scalar(struct builder *builder, enum dtype dtype, double scalar);

/* A scalar of the same type as `like`, even if that is not known yet. */
struct value *emit_scalar_like(struct builder *builder, struct value *like, double scalar);

struct value *emit_cast(struct builder *builder, struct value *value, enum dtype dtype);

/* One that only restores the file's type. From FP32 to 16 bits, widen_halves may see through it. */
struct value *emit_implied_cast(struct builder *builder, struct value *value, enum dtype dtype);

/* Whether a node does arithmetic, and does not just move, inspect or convert elements. */
bool node_computes(const struct node *node);

/* emit_transpose(builder, x, INTS(1, 0)) */
struct value *emit_transpose(struct builder *builder, struct value *value, const int64_t *perm,
                             int rank);

/*
 * For the importer: takes in a node whose inputs, outputs and attributes are as its file has them.
 * Returns the values that stand for its outputs.
 */
struct value **builder_adopt(struct builder *builder, struct node *node);

#endif
