/*
 * Ragged tensors, which are also how sparse ones are made: see OP_MAKES_ITEMS.
 *
 *     SplitText   strings, delimiter? -> items, lengths
 *     PadItems    items, lengths, filling -> the lengths' shape, `width` or the longest, an item's
 *     CountItems  items, lengths, weights?, size -> the lengths' shape and that size: as a bincount
 *     JoinItems   items, lengths, separator -> strings in the lengths' shape
 *     NGrams      items, lengths, separator, left and right padding -> items, lengths
 *     PairItems   lengths, lengths -> the places of every pair among the items of each, and lengths
 *     ItemPlaces  lengths -> [items, rank + 1]: their coordinates, once they are padded
 */
#ifndef INFERD_OPS_STRINGS_RAGGED_H
#define INFERD_OPS_STRINGS_RAGGED_H

#include "engine/ops/builder.h"

struct ragged {
    struct value *items, *lengths;
};

/* A node whose outputs are such a pair. */
struct ragged emit_ragged(struct builder *builder, const char *op, const struct attr *attrs,
                          struct value *const *inputs, int input_count);

/* What was padded to the longest to make a matrix, a length for each of its rows; or NULLs. */
struct ragged ragged_under_padding(struct builder *builder, struct value *matrix,
                                   struct value **filling);

/* For OP_TAKES_ITEMS: input 1, or NULL with the error set if it does not add up to input 0. */
const int64_t *ragged_lengths(const struct call *call);

/* Their rule for rows. */
int batch_in_lengths(const struct node *node, int input, int axis, int output);

#endif
