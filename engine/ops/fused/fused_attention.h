/*
 * FusedAttention, which a pass makes of Softmax(scale * Q K + mask) V. Here K has a column for each
 * key. Q, K and V each go through a Transpose first, and the result through one after. With
 * nan_to_zero, a row of the Softmax that is NaN counts as 0. With per_text, a query sees only the
 * keys of its own text, in a run that has a pack. With a joined_axis, Q, K and V are the thirds
 * of their inputs along it, so that all three may be one tensor.
 */
#ifndef INFERD_OPS_FUSED_FUSED_ATTENTION_H
#define INFERD_OPS_FUSED_FUSED_ATTENTION_H

#include "engine/graph/call.h"
#include "engine/ops/common/walk.h"

enum attention_part {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_MASK,
    ATTENTION_Y,
    ATTENTION_PARTS
};

/* One matrix. Along an axis that is broadcast, the stride is 0. */
struct attention_matrix {
    int64_t offset, row_stride, column_stride;
};

struct fused_attention {
    struct shape heads; /* all the axes but the last two */
    int64_t queries, depth, keys, width;
    float scale;
    bool nan_to_zero, is_per_text;
    struct view views[ATTENTION_PARTS];
};

/* For shapes that are known, and that `infer` has accepted. */
struct fused_attention fused_attention_of(const struct call *call);

/* Queries and the keys that they see, both from `start` on. With no pack, that is all of them. */
struct attention_text {
    int64_t start, queries, keys;
};

int attention_text_count(const struct fused_attention *attention, const struct call *call);
struct attention_text attention_text(const struct fused_attention *attention,
                                     const struct call *call, int index);
struct attention_matrix attention_text_matrix(const struct fused_attention *attention,
                                              enum attention_part part, struct attention_text text,
                                              int64_t head);

/* Of all heads and texts. */
double attention_score_count(const struct fused_attention *attention, const struct call *call);

#endif
