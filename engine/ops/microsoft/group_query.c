/* GroupQueryAttention, with its cache, and the rotation of queries and keys. */
#include "engine/ops/common/expect.h"
#include "engine/ops/microsoft/microsoft.h"

/* ---- RotaryEmbedding ------------------------------------------------------------------------- */

/* Positions are [batch, length], or one number, at which every row starts. */
static struct value *all_positions(struct builder *builder, struct value *given,
                                   struct value *length)
{
    if (value_rank(given) == 2)
        return given;
    struct value *first = emit_reshape(builder, given, VALUES(emit_ints(builder, INTS(1, 1))));
    return emit(builder, "Add", first, emit_count_to(builder, length));
}

/* The tables are [positions, pairs]. As much of each head is turned as they have pairs for. */
static struct value *emit_rotated(struct builder *builder, struct value *x,
                                  struct value *const *tables, struct value *positions,
                                  bool is_interleaved)
{
    int64_t pairs = value_rank(tables[0]) == 2 ? tables[0]->tensor.shape.dims[1] : DIM_UNKNOWN;
    struct value *edge =
        emit(builder, "Mul", emit_dim(builder, tables[0], 1), emit_int(builder, 2));
    const struct attr *attrs = ATTRS(ATTR_INT("interleaved", is_interleaved));
    if (value_rank(x) == 4 && dim_same(x->tensor.shape.dims[3], dim_mul(pairs, 2)))
        return emit_with(builder, "RotaryEmbedding", attrs, x, tables[0], tables[1], positions);
    struct value *turned = emit_slice(builder, x, 3, emit_int(builder, 0), edge);
    turned = emit_with(builder, "RotaryEmbedding", attrs, turned, tables[0], tables[1], positions);
    return emit_concat(builder, 3,
                       VALUES(turned, emit_slice(builder, x, 3, edge, emit_dim(builder, x, 3))));
}

static bool import_rotary(struct builder *builder, struct node *node, struct value **results)
{
    enum { X, POSITIONS, COSINES, SINES };
    struct value **in = node->inputs, *x = in[X], *tables[] = {in[COSINES], in[SINES]};
    int64_t heads = attr_int(node, "num_heads"), turned = attr_int(node, "rotary_embedding_dim");
    if (attr_int(node, "is_packed_batching") || attr_float(node, "scale") != 1)
        return builder_refuse(builder, "is_packed_batching and scale are not supported; export "
                                       "without them");
    if (!builder_needs_rank(builder, x, "the input") ||
        !builder_needs_rank(builder, in[POSITIONS], "position_ids") ||
        !expect_range(builder->error, "rotary_embedding_dim", turned, 0, INT32_MAX))
        return false;
    for (int i = 0; turned && i < 2; i++)
        tables[i] =
            emit_slice(builder, tables[i], 1, emit_int(builder, 0), emit_int(builder, turned / 2));
    bool is_packed = value_rank(x) == 3;
    if (is_packed) {
        /* With nothing turned in part, the tables tell the size of a head. */
        builder_expect_range(builder, "num_heads", heads, turned > 0, INT32_MAX);
        struct value *width = emit_dim(builder, x, 2);
        struct value *size =
            turned ? emit(builder, "Div", width, emit_int(builder, heads))
                   : emit(builder, "Mul", emit_dim(builder, tables[0], 1), emit_int(builder, 2));
        x = emit_reshape(
            builder, x,
            VALUES(emit_dims(builder, x, 0, 2), emit(builder, "Div", width, size), size));
        x = emit_transpose(builder, x, INTS(0, 2, 1, 3));
    }
    struct value *y = emit_rotated(builder, x, tables,
                                   all_positions(builder, in[POSITIONS], emit_dim(builder, x, 2)),
                                   attr_int(node, "interleaved"));
    results[0] = is_packed ? emit_reshape(builder, emit_transpose(builder, y, INTS(0, 2, 1, 3)),
                                          VALUES(emit(builder, "Shape", in[X])))
                           : y;
    return true;
}

/* ---- GroupQueryAttention --------------------------------------------------------------------- */

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS, /* for each row, the place of its last real key */
    TOTAL,     /* the most keys that a row may have */
    COSINES,
    SINES,
    POSITIONS,
    BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE
};

/* With no key, the query holds all three, head after head. */
static void find_heads(struct builder *builder, const struct node *node, struct value **heads)
{
    int64_t counts[] = {attr_int(node, "num_heads"), attr_int(node, "kv_num_heads"),
                        attr_int(node, "kv_num_heads")};
    struct value *query = node->inputs[QUERY], *start = emit_int(builder, 0);
    struct value *size = emit(builder, "Div", emit_dim(builder, query, 2),
                              emit_int(builder, counts[QUERY] + 2 * counts[KEY]));
    for (int i = QUERY; i <= VALUE; i++) {
        struct value *x = node->inputs[i];
        if (!node->inputs[KEY]) {
            struct value *end = emit(builder, "Add", start,
                                     emit(builder, "Mul", size, emit_int(builder, counts[i])));
            x = emit_slice(builder, query, 2, start, end);
            start = end;
        } else if (i != QUERY) { /* it fails unless each query comes with one of them */
            x = emit_reshape(builder, x,
                             VALUES(emit_dims(builder, query, 0, 2), emit_dim(builder, x, 2)));
        }
        heads[i] = emit_heads(builder, emit_widened(builder, x), counts[i]);
    }
}

/* As [batch, 1]. The cache and the bias are padded below, and no row may reach into that. */
static struct value *last_keys_of(struct builder *builder, const struct node *node)
{
    struct value *const *in = node->inputs;
    struct value *last_keys =
        emit_reshape(builder, emit_cast(builder, in[LAST_KEYS], DTYPE_I64),
                     VALUES(emit_dim(builder, in[QUERY], 0), emit_int(builder, 1)));
    struct value *past = in[PAST_KEY] ? emit(builder, "Min", emit_dim(builder, in[PAST_KEY], 2),
                                             emit_dim(builder, in[PAST_VALUE], 2))
                                      : NULL;
    struct value *given = emit_plus(builder, emit_dim(builder, in[QUERY], 1), past);
    struct value *fits = emit(builder, "And", emit_by(builder, "GreaterOrEqual", last_keys, 0),
                              emit(builder, "Less", last_keys, given));
    last_keys = emit_required(
        builder, last_keys, fits,
        "each of seqlens_k must be 0 or more, and below the number of past and new keys");
    if (!in[BIAS])
        return last_keys;
    return emit_required(builder, last_keys,
                         emit(builder, "Less", last_keys, emit_dim(builder, in[BIAS], 3)),
                         "each of seqlens_k must be below the width of attention_bias");
}

/* What the lengths of a run come to. */
struct lengths {
    struct value *fresh;    /* the number of queries, and of the keys that come with them */
    struct value *room;     /* in the cache */
    struct value *is_first; /* the run starts afresh, whatever the cache holds */
    struct value *kept;     /* of each row's past, as [batch, 1]; NULL if there is no past */
};

static struct lengths lengths_of(struct builder *builder, const struct node *node,
                                 struct value *last_keys)
{
    struct value *fresh = emit_dim(builder, node->inputs[QUERY], 1), *one = emit_int(builder, 1);
    if (!node->inputs[PAST_KEY])
        return (struct lengths){fresh, fresh, emit_scalar(builder, DTYPE_BOOL, 1)};
    struct value *total =
        emit_reshape(builder, emit_cast(builder, node->inputs[TOTAL], DTYPE_I64), &one, 1);
    struct value *is_first = emit(builder, "Equal", total, fresh);
    struct value *kept = emit(builder, "Sub", last_keys, emit(builder, "Sub", fresh, one));
    return (struct lengths){
        fresh, emit(builder, "Max", total, emit_dim(builder, node->inputs[PAST_KEY], 2)), is_first,
        emit(builder, "Where", is_first, emit_int(builder, 0), kept)};
}

/* In a first run, every row counts up from the first position that is given. */
static struct value *positions_of(struct builder *builder, struct value *given,
                                  struct lengths lengths)
{
    struct value *first = emit(builder, "GatherND", given, emit_ints(builder, INTS(0, 0)));
    struct value *all = emit(builder, "Where", lengths.is_first,
                             all_positions(builder, first, lengths.fresh), given);
    return emit_required(builder, all, emit_by(builder, "GreaterOrEqual", all, 0),
                         "position_ids must not be negative");
}

/* With zeros at the end of an axis, up to a size. */
static struct value *padded_to(struct builder *builder, struct value *x, int axis,
                               struct value *size)
{
    struct value *missing = emit(builder, "Sub", size, emit_dim(builder, x, axis));
    return emit(builder, "Pad", emit_widened(builder, x),
                emit_concat(builder, 0, VALUES(emit_int(builder, 0), missing)), NULL,
                emit_int(builder, axis));
}

/* Each row has what it keeps of its past, then the new ones, and then zeros. */
static struct value *emit_cache(struct builder *builder, struct value *past, struct value *fresh,
                                struct lengths lengths)
{
    struct value *cache = padded_to(builder, past, 2, lengths.room);
    struct value *is_kept = emit(builder, "Less", emit_places(builder, lengths.room),
                                 emit_unsqueeze(builder, lengths.kept, INTS(2, 3)));
    cache = emit(builder, "Where", is_kept, cache, emit_scalar_like(builder, cache, 0));
    return emit(builder, "TensorScatter", cache, fresh,
                emit(builder, "Squeeze", lengths.kept, emit_int(builder, 1)));
}

/* A query in a row's padding counts as its last real one, so that it too sees a key. */
static struct value *bias_of(struct builder *builder, const struct node *node, struct value *places,
                             struct value *last_keys, const struct attention *attention)
{
    struct value *room = emit_dim(builder, attention->k, 2), *keys = emit_count_to(builder, room);
    places = emit_unsqueeze(builder, emit(builder, "Min", places, last_keys), INTS(1, 3));
    struct value *is_seen = emit(builder, "LessOrEqual", keys, places);
    int64_t window = attr_int(node, "local_window_size");
    if (window > 0)
        is_seen = emit(builder, "And", is_seen,
                       emit(builder, "Greater", keys,
                            emit(builder, "Sub", places, emit_int(builder, window))));
    struct value *bias =
        node->inputs[BIAS] ? padded_to(builder, node->inputs[BIAS], 3, room) : NULL;
    return emit_hiding(builder, is_seen, bias, attention->q);
}

static struct value *sinks_of(struct builder *builder, const struct node *node, struct value *like)
{
    struct value *sinks = emit_widened(builder, node->inputs[SINKS]);
    if (!sinks && attr_int(node, "smooth_softmax") != 1)
        return NULL;
    return emit_reshape(
        builder, sinks ? sinks : emit_scalar_like(builder, like, 0),
        VALUES(emit_ints(builder, INTS(1, sinks ? attr_int(node, "num_heads") : 1, 1, 1))));
}

static bool check_group_query(struct builder *builder, const struct node *node)
{
    struct value *const *in = node->inputs;
    int64_t heads = attr_int(node, "num_heads"), kv_heads = attr_int(node, "kv_num_heads");
    if (in[KEY_SCALE] || in[VALUE_SCALE])
        return builder_refuse(builder, "a quantized cache is not supported; export without it");
    if (attr_int(node, "local_window_size") == 0)
        return builder_fail(builder, "local_window_size is 0, so no key is seen");
    if (!in[KEY] != !in[VALUE] || !in[PAST_KEY] != !in[PAST_VALUE])
        return builder_fail(builder, "keys and values must come together");
    if (attr_int(node, "do_rotary") && (!in[COSINES] || !in[SINES]))
        return builder_fail(builder, "do_rotary needs cos_cache and sin_cache");
    return expect_range(builder->error, "num_heads", heads, 1, INT32_MAX) &&
           expect_range(builder->error, "kv_num_heads", kv_heads, 1, heads) &&
           (heads % kv_heads == 0 ||
            builder_fail(builder, "num_heads is not a multiple of kv_num_heads")) &&
           builder_expect_rank(builder, in[QUERY], "query", 3) &&
           builder_expect_rank(builder, in[PAST_KEY], "past_key", 4) &&
           builder_expect_rank(builder, in[BIAS], "attention_bias", 4);
}

static bool import_group_query(struct builder *builder, struct node *node, struct value **results)
{
    if (!check_group_query(builder, node))
        return false;
    struct value **in = node->inputs, *heads[3];
    find_heads(builder, node, heads);
    struct value *last_keys = last_keys_of(builder, node);
    struct lengths lengths = lengths_of(builder, node, last_keys);
    struct value *places =
        emit_plus(builder, emit_unsqueeze(builder, emit_count_to(builder, lengths.fresh), INTS(0)),
                  lengths.kept);
    for (int i = QUERY; i <= KEY && attr_int(node, "do_rotary"); i++)
        heads[i] =
            emit_rotated(builder, heads[i],
                         (struct value *[]){emit_widened(builder, in[COSINES]),
                                            emit_widened(builder, in[SINES])},
                         in[POSITIONS] ? positions_of(builder, in[POSITIONS], lengths) : places,
                         attr_int(node, "rotary_interleaved"));
    for (int i = KEY; i <= VALUE && lengths.kept; i++)
        heads[i] = emit_cache(builder, in[PAST_KEY + i - KEY], heads[i], lengths);

    struct attention attention = {heads[QUERY],
                                  heads[KEY],
                                  heads[VALUE],
                                  attr_int(node, "num_heads") / attr_int(node, "kv_num_heads"),
                                  attr_float(node, "scale"),
                                  attr_float(node, "softcap"),
                                  .sinks = sinks_of(builder, node, heads[QUERY])};
    attention.bias = bias_of(builder, node, places, last_keys, &attention);
    heads[QUERY] = emit_attention(builder, &attention);
    for (int i = QUERY; i <= VALUE; i++)
        results[i] = emit_cast_like(builder, heads[i], in[QUERY]);
    return true;
}

const struct op group_query_ops[] = {
    {DOMAIN "RotaryEmbedding", "T l T T -> T", .types = {DTYPES_FLOAT},
     .attributes = "interleaved:i=0 num_heads:i=0 rotary_embedding_dim:i=0 scale:f=1 "
                   "is_packed_batching:i=0",
     .import = import_rotary},
    {DOMAIN "GroupQueryAttention", "T T? T? T? T? w w T? T? l? T? T? f? f? -> T T? T? T?",
     .types = {DTYPES_FLOAT},
     .attributes = "num_heads:i! kv_num_heads:i! scale:f softcap:f local_window_size:i=-1 "
                   "do_rotary:i=0 rotary_interleaved:i=0 smooth_softmax:i=0 qk_output:i=0 "
                   "k_quant_type:s=NONE v_quant_type:s=NONE kv_cache_bit_width:i",
     .import = import_group_query},
    {0},
};
