#include "engine/ops/network/heads.h"

#include <math.h>

struct value *emit_split_heads(struct builder *builder, struct value *x, int64_t heads,
                               const char *name)
{
    builder_expect_range(builder, name, heads, 1, INT32_MAX);
    struct value *count = emit_int(builder, heads);
    return emit_reshape(builder, x,
                        VALUES(emit_dims(builder, x, 0, 2), count,
                               emit(builder, "Div", emit_dim(builder, x, 2), count)));
}

struct value *emit_usual_scale(struct builder *builder, struct value *query)
{
    struct value *size = emit(builder, "Squeeze", emit_dim(builder, query, 3));
    return emit(builder, "Reciprocal", emit(builder, "Sqrt", emit_cast_like(builder, size, query)));
}

struct value *emit_hiding(struct builder *builder, struct value *is_seen, struct value *bias,
                          struct value *like)
{
    return emit(builder, "Where", is_seen, bias ? bias : emit_scalar_like(builder, like, 0),
                emit_scalar_like(builder, like, -INFINITY));
}

struct value *emit_capped(struct builder *builder, struct value *scores, float softcap)
{
    if (!(softcap > 0))
        return scores;
    struct value *cap = emit_scalar_like(builder, scores, softcap);
    return emit(builder, "Mul", emit(builder, "Tanh", emit(builder, "Div", scores, cap)), cap);
}
