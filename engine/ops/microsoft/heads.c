#include "engine/ops/microsoft/microsoft.h"

struct value *emit_heads(struct builder *builder, struct value *x, int64_t heads)
{
    x = emit_split_heads(builder, x, heads, "the number of heads");
    return emit_transpose(builder, x, INTS(0, 2, 1, 3));
}

struct value *emit_places(struct builder *builder, struct value *size)
{
    return emit_unsqueeze(builder, emit_count_to(builder, size), INTS(1));
}

/* Makes axis 1 two: the heads of the keys, and the group that shares each. A 1 becomes 1 and 1. */
static struct value *in_groups(struct builder *builder, struct value *x, int64_t group)
{
    struct value *heads = emit_dim(builder, x, 1);
    struct value *each = emit(builder, "Min", heads, emit_int(builder, group));
    return emit_reshape(builder, x,
                        VALUES(emit_dim(builder, x, 0), emit(builder, "Div", heads, each), each,
                               emit_dims(builder, x, 2, 4)));
}

static struct value *scale_of(struct builder *builder, const struct attention *attention)
{
    if (attention->scale != 0)
        return emit_scalar_like(builder, attention->q, attention->scale);
    return emit_usual_scale(builder, attention->q);
}

/* A sink takes its share of the Softmax as one more key. */
static struct value *weigh_keys(struct builder *builder, struct value *scores, struct value *sinks)
{
    if (!sinks)
        return emit(builder, "Softmax", scores);
    struct value *column =
        emit_concat(builder, 0, VALUES(emit_dims(builder, scores, 0, -1), emit_int(builder, 1)));
    struct value *all =
        emit_concat(builder, -1, VALUES(scores, emit(builder, "Expand", sinks, column)));
    return emit_slice(builder, emit(builder, "Softmax", all), -1, emit_int(builder, 0),
                      emit_dim(builder, scores, -1));
}

struct value *emit_attention(struct builder *builder, struct attention *attention)
{
    struct attention in = *attention;
    struct value **parts[] = {&in.q, &in.bias, &in.sinks};
    if (in.group > 1) {
        for (int i = 0; i < COUNT_OF(parts); i++)
            *parts[i] = *parts[i] ? in_groups(builder, *parts[i], in.group) : NULL;
        in.k = emit_transpose(builder, emit_unsqueeze(builder, in.k, INTS(2)), INTS(0, 1, 2, 4, 3));
        in.v = emit_unsqueeze(builder, in.v, INTS(2));
    } else {
        in.k = emit_transpose(builder, in.k, INTS(0, 1, 3, 2));
    }
    struct value *scores =
        emit(builder, "Mul", emit(builder, "MatMul", in.q, in.k), scale_of(builder, attention));
    attention->scores = emit_plus(builder, emit_capped(builder, scores, in.softcap), in.bias);
    struct value *y =
        emit(builder, "MatMul", weigh_keys(builder, attention->scores, in.sinks), in.v);
    y = in.group > 1 ? emit_transpose(builder, y, INTS(0, 3, 1, 2, 4))
                     : emit_transpose(builder, y, INTS(0, 2, 1, 3));
    return emit_reshape(builder, y,
                        VALUES(emit_dims(builder, y, 0, 2), emit_span(builder, y, 2, MAX_RANK)));
}
