/* Crosses: in each row, every choice of one item from each feature, joined as text or as a hash. */
#include "engine/import/tensorflow/ops/rows.h"
#include "engine/ops/strings/lookup.h"

struct cross {
    struct builder *builder;
    struct value *separator; /* NULL for hashes */
    struct value *key;       /* that a hash starts from */

    /* What is crossed so far. While all features are dense it has no lengths, and is a matrix. */
    struct ragged rows;
};

static struct value *emit_joined(const struct cross *cross, struct value *a, struct value *b)
{
    struct builder *builder = cross->builder;
    return cross->separator ? emit(builder, "StringConcat",
                                   emit(builder, "StringConcat", a, cross->separator), b)
                            : emit(builder, "JoinHashes", a, b);
}

/* `feature` is a matrix if it has no lengths. */
static void cross_with(struct cross *cross, struct ragged feature)
{
    struct builder *builder = cross->builder;
    struct ragged *rows = &cross->rows;
    bool is_text = feature.items->tensor.dtype == DTYPE_BYTES;
    if (is_text != !!cross->separator)
        feature.items = emit(builder, is_text ? "Hash" : "Format", feature.items);
    if (!feature.lengths && !builder_expect_rank(builder, feature.items, "a dense feature", 2))
        builder->failed = true;

    if (!rows->items) {
        *rows = feature;
        rows->items = cross->separator ? rows->items : emit_joined(cross, cross->key, rows->items);
    } else if (!rows->lengths && !feature.lengths) {
        struct value *pairs = emit_joined(cross, emit_unsqueeze(builder, rows->items, INTS(2)),
                                          emit_unsqueeze(builder, feature.items, INTS(1)));
        rows->items = emit_reshape(
            builder, pairs, VALUES(emit_dim(builder, pairs, 0), emit_span(builder, pairs, 1, 3)));
    } else {
        *rows = rows->lengths ? *rows : emit_dense_rows(builder, rows->items);
        feature = feature.lengths ? feature : emit_dense_rows(builder, feature.items);
        struct value **pairs =
            emit_node(builder, "PairItems", NULL, VALUES(rows->lengths, feature.lengths), 3);
        *rows = (struct ragged){emit_joined(cross, emit_gather(builder, rows->items, pairs[0], 0),
                                            emit_gather(builder, feature.items, pairs[1], 0)),
                                pairs[2]};
    }
}

/* `order` has a letter for each feature: ragged, sparse or dense. The inputs come by kind. */
static bool emit_cross(struct tf_node *node, struct span order, struct value *separator,
                       struct ragged *result)
{
    struct builder *builder = node->builder;
    struct cross cross = {builder, separator, emit_int(builder, tf_int(node, "hash_key", 0))};
    int64_t ragged = 0, sparse = 0, dense = 0;
    for (size_t i = 0; i < order.size; i++)
        ++*(order.data[i] == 'R' ? &ragged : order.data[i] == 'S' ? &sparse : &dense);
    if (order.size == 0 || 2 * ragged + 3 * sparse + dense > node->input_count)
        return builder_fail(builder, "its inputs are not those of its features");
    struct value **r = node->in, **s = r + 2 * ragged, **d = s + 3 * sparse;
    for (size_t i = 0; i < order.size; i++) {
        if (order.data[i] == 'R') {
            cross_with(&cross, (struct ragged){r[0], emit_lengths_of_splits(builder, r[ragged])});
            r++;
        } else if (order.data[i] == 'S') {
            cross_with(&cross,
                       emit_sparse_rows(builder, (struct sparse){s[0], s[sparse], s[2 * sparse]}));
            s++;
        } else {
            cross_with(&cross, (struct ragged){*d++});
        }
    }
    *result = cross.rows;
    if (!separator)
        result->items = emit_with(
            builder, "Bucket",
            ATTRS(ATTR_INT("count", tf_int(node, "num_buckets", 0) ?: INT64_MAX)), result->items);
    *result = result->lengths ? *result : emit_dense_rows(builder, result->items);
    return true;
}

/* The variant says that the separator is the last input. */
static bool lower_sparse_cross(struct tf_node *node)
{
    size_t sparse = tf_list(node, "sparse_types")->n_type;
    size_t count = sparse + tf_list(node, "dense_types")->n_type;
    char *order = memset(arena_new(node->arena, char, count), 'D', count);
    struct value *separator = node->op->variant ? node->in[node->input_count - 1]
                              : tf_bool(node, "hashed_output", false)
                                  ? NULL
                                  : emit_string(node->builder, span_of("_X_"));
    struct ragged rows;
    if (!emit_cross(node, (struct span){memset(order, 'S', sparse), count}, separator, &rows))
        return false;
    tf_give_sparse(node, emit_sparse(node->builder, rows));
    return true;
}

static bool lower_ragged_cross(struct tf_node *node)
{
    struct value *separator =
        tf_bool(node, "hashed_output", false) ? NULL : emit_string(node->builder, span_of("_X_"));
    struct ragged rows;
    if (!emit_cross(node, tf_bytes(node, "input_order", ""), separator, &rows))
        return false;
    node->out[0] = rows.items;
    node->out[1] =
        emit_splits(node->builder, rows.lengths, tf_type(node, "out_row_splits_type", DTYPE_I64));
    return true;
}

#define SPARSE_OUTPUTS "output_indices output_values output_shape"

const struct tf_op tf_crosses_ops[] = {
    {"SparseCross", lower_sparse_cross, 1, .outputs = SPARSE_OUTPUTS},
    {"SparseCrossV2", lower_sparse_cross, 2, .variant = true, .outputs = SPARSE_OUTPUTS},
    {"RaggedCross", lower_ragged_cross, 1, .outputs = "output_values output_row_splits"},
    {0},
};
