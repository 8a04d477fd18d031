/* Ways of merging Transposes, and of moving them to where they may merge. */
#ifndef INFERD_PASSES_TRANSPOSES_H
#define INFERD_PASSES_TRANSPOSES_H

#include "engine/ops/builder.h"

/* The permutation of a Transpose, if the node is one and it is known; else NULL. */
const int64_t *transpose_perm(const struct node *node);

/* emit_transpose, merged with a Transpose that makes `value`, and left out if that cancels it. */
struct value *emit_permuted(struct builder *builder, struct value *value, const int64_t *perm,
                            int rank);

/* Does that for a Transpose that is already there. Returns whether anything changed. */
bool merge_transpose(struct builder *builder, struct node *node);

/*
 * For a Reshape of a Transpose. If it only splits axes, the first puts the Transpose after it. If
 * it only joins axes past the batch, the second has it write them in the order `perm`, with a
 * Transpose back. Either way one Transpose may then merge with the next.
 */
void split_before_transpose(struct builder *builder, const struct node *reshape);
void join_after_transpose(struct builder *builder, const struct node *reshape, const int64_t *perm);

/* Has a Shape of a Transpose look at its input, so that it is not computed for its shape alone. */
void shape_before_transpose(struct builder *builder, struct node *node);

#endif
