/*
 * Phrases that lowerings share. They work whatever is known at load: a size is a value, a list of
 * INT64, which is a constant where it can be.
 */
#ifndef INFERD_OPS_LOWERING_H
#define INFERD_OPS_LOWERING_H

#include "engine/ops/builder.h"

/* For a lowering that depends on the rank: refuses a value whose rank is unknown. */
bool builder_needs_rank(struct builder *builder, const struct value *value, const char *name);

/* Fails unless the rank is this one, or unknown. */
bool builder_expect_rank(struct builder *builder, const struct value *value, const char *name,
                         int rank);

/* For a phrase that returns a value: fails the builder if a number is out of range. */
void builder_expect_range(struct builder *builder, const char *name, int64_t number, int64_t least,
                          int64_t most);

/* The node's attributes, as emit_node takes them. */
const struct attr *attrs_of(struct builder *builder, const struct node *node);

/* A list of one integer. */
struct value *emit_int(struct builder *builder, int64_t number);

/* Dimensions `from` to `to` - 1, where negative ones count from the end; one; their product. */
struct value *emit_dims(struct builder *builder, struct value *value, int from, int to);
struct value *emit_dim(struct builder *builder, struct value *value, int axis);
struct value *emit_span(struct builder *builder, struct value *value, int from, int to);

/* The list of the axes from `first` on; a negative one counts from the end. */
struct value *emit_axes_from(struct builder *builder, struct value *value, int64_t first);

/* 0, 1, ... up to a size. */
struct value *emit_count_to(struct builder *builder, struct value *size);

struct value *emit_concat(struct builder *builder, int axis, struct value *const *parts, int count);

/* Reshapes to these lists of sizes, one after the other. A 0 is a size like any other. */
struct value *emit_reshape(struct builder *builder, struct value *value, struct value *const *sizes,
                           int count);

struct value *emit_unsqueeze(struct builder *builder, struct value *value, const int64_t *axes,
                             int count);
struct value *emit_slice(struct builder *builder, struct value *value, int axis,
                         struct value *start, struct value *end);

/* emit(builder, op, x, number), for a number of the type of x. */
struct value *emit_by(struct builder *builder, const char *op, struct value *x, double number);

/* Gives x, and fails a run in which `holds`, of the same shape, is ever false. */
struct value *emit_required(struct builder *builder, struct value *x, struct value *holds,
                            const char *rule);

struct value *emit_gather(struct builder *builder, struct value *x, struct value *indices,
                          int64_t axis);

/* Exchanges two axes. */
struct value *emit_swapped(struct builder *builder, struct value *x, int rank, int a, int b);

/* Applies an operator that works along the last axis to all the axes from `axis` on, as one. */
struct value *emit_over_trailing_axes(struct builder *builder, const char *op, struct value *value,
                                      int64_t axis);

/* Shapes values, one for each channel, so that they broadcast along axis 1 of `like`. */
struct value *emit_per_channel(struct builder *builder, struct value *value, struct value *like);

/* FP32 if it is a 16-bit float, which would round after every step. Accepts NULL. */
struct value *emit_widened(struct builder *builder, struct value *value);
struct value *emit_cast_like(struct builder *builder, struct value *value, struct value *like);

/* The `import` of Softmax and its like, which before opset 13 took all axes from `axis` as one. */
bool import_over_trailing_axes(struct builder *builder, struct node *node, struct value **results);

/* The `import` of an operator whose input 1 is a set of axes: a constant may name one twice. */
bool import_set_of_axes(struct builder *builder, struct node *node, struct value **results);

#endif
