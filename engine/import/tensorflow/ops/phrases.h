/* Phrases that the numeric lowerings share. A size is a list of one INT64, as in lowering.h. */
#ifndef INFERD_IMPORT_TENSORFLOW_OPS_PHRASES_H
#define INFERD_IMPORT_TENSORFLOW_OPS_PHRASES_H

#include "engine/import/tensorflow/lowering.h"

/* The rank of an input. It is negative, with the node refused, if that is not known. */
int tf_rank(struct tf_node *node, int input);

/* An input that is one constant integer. Any other fails the builder, and reads as 0. */
int64_t tf_number(struct tf_node *node, int input, const char *name);

/* Whether `data_format` puts the channels last. */
bool tf_is_channels_last(struct tf_node *node);

/* From the node's `data_format` to channels first, and back. */
struct value *tf_to_first(struct tf_node *node, struct value *x, int rank);
struct value *tf_from_first(struct tf_node *node, struct value *x, int rank);

/* Integers of any type and shape as a list of INT64, and one of such a list as a size. */
struct value *emit_list(struct builder *builder, struct value *ints);
struct value *emit_element(struct builder *builder, struct value *list, int64_t index);

/* What the load knows of a value with one integer, as a dim. */
int64_t known_dim(const struct value *size);

/* Whether a value is a constant or a Fill that holds this number alone. */
bool is_filled_with(const struct value *value, double number);

/* emit_transpose, left out if it moves no axis. */
struct value *emit_reordered(struct builder *builder, struct value *x, const int64_t *perm,
                             int rank);

/* A tensor of this shape and of the type of `like`. */
struct value *emit_filled(struct builder *builder, struct value *like, double number,
                          struct value *shape);

/* Pads with zeros, or with `fill`, by TensorFlow's amounts: [axes, 2], from the axis `first` on. */
struct value *emit_padded(struct builder *builder, struct value *x, struct value *amounts,
                          int first, struct value *fill);

/* Makes the last axis this long, with zeros at its end. */
struct value *emit_padded_to(struct builder *builder, struct value *x, struct value *size);

#endif
