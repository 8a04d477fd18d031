/*
 * TensorFlow says which row an item is in by indices, row ids or splits, and our operators take
 * lengths. Where the first were made from the second, these phrases go back to those. That saves
 * the work, and lets the load see that rows stay apart.
 */
#ifndef INFERD_IMPORT_TENSORFLOW_OPS_ROWS_H
#define INFERD_IMPORT_TENSORFLOW_OPS_ROWS_H

#include "engine/import/tensorflow/ops/phrases.h"
#include "engine/ops/strings/ragged.h"

struct sparse {
    struct value *indices, *values, *shape;
};

struct sparse emit_sparse(struct builder *builder, struct ragged ragged);
void tf_give_sparse(struct tf_node *node, struct sparse sparse); /* as its first three outputs */
struct value *emit_splits(struct builder *builder, struct value *lengths, enum dtype dtype);

/* The lengths that a sparse tensor, or the ids of so many rows, were made from; or NULL. */
struct value *lengths_behind_sparse(struct sparse sparse);
struct value *lengths_behind_ids(struct value *ids, struct value *row_count);

/* Gives a list of INT64 ids, and fails a run in which one is below 0 or the one before it. */
struct value *emit_rising(struct builder *builder, struct value *ids);

struct value *emit_lengths_of_ids(struct builder *builder, struct value *ids,
                                  struct value *row_count);
struct value *emit_lengths_of_splits(struct builder *builder, struct value *splits);

/* Each row of a matrix, dense or sparse, as a row of items. */
struct ragged emit_dense_rows(struct builder *builder, struct value *matrix);
struct ragged emit_sparse_rows(struct builder *builder, struct sparse sparse);

struct value *emit_column(struct builder *builder, struct value *indices, int column);

/* The places of a list of integers, from the least up. Equal ones stay in their order. */
struct value *emit_order(struct builder *builder, struct value *keys);

#endif
