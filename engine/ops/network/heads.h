/* Phrases that ONNX's attention and ONNX Runtime's share. */
#ifndef INFERD_OPS_NETWORK_HEADS_H
#define INFERD_OPS_NETWORK_HEADS_H

#include "engine/ops/lowering.h"

/* [batch, length, heads * size] to [batch, length, heads, size]. `name` is for errors. */
struct value *emit_split_heads(struct builder *builder, struct value *x, int64_t heads,
                               const char *name);

/* One over the root of a head's size, which is axis 3 of the queries. */
struct value *emit_usual_scale(struct builder *builder, struct value *query);

/* A bias that hides the keys which are not seen. `bias` is for the others, and may be NULL. */
struct value *emit_hiding(struct builder *builder, struct value *is_seen, struct value *bias,
                          struct value *like);

/* Scores squeezed smoothly to within `softcap`, if that is above 0. */
struct value *emit_capped(struct builder *builder, struct value *scores, float softcap);

#endif
