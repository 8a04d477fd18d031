/* Operators that cut strings into rows of items, and that join, count, choose and pad such rows. */
#include "engine/import/tensorflow/ops/rows.h"
#include "engine/ops/strings/lookup.h"

static struct value *string_attr(struct tf_node *node, const char *name)
{
    return emit_string(node->builder, tf_bytes(node, name, ""));
}

/* ---- Cutting and joining --------------------------------------------------------------------- */

/* The variant is that of the older form, whose delimiter is a set of bytes. */
static bool lower_split(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const struct attr *attrs =
        node->op->variant ? ATTRS(ATTR_STRING("at", "any_byte"),
                                  ATTR_INT("skips_empty", tf_bool(node, "skip_empty", true)))
                          : ATTRS(ATTR_INT("max_cuts", tf_int(node, "maxsplit", -1)));
    struct ragged pieces = emit_ragged(builder, "SplitText", attrs, node->in, 2);
    tf_give_sparse(node, emit_sparse(builder, pieces));
    return builder_expect_rank(builder, node->in[0], "the input", 1);
}

static bool lower_grams(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const Tf__AttrList *widths = tf_list(node, "ngram_widths");
    const struct attr *attrs =
        ATTRS(ATTR_INTS("widths", widths->i, (int)widths->n_i),
              ATTR_INT("padding", max_i64(tf_int(node, "pad_width", 0), -1)),
              ATTR_INT("keeps_short", tf_bool(node, "preserve_short_sequences", false)));
    struct ragged grams =
        emit_ragged(builder, "NGrams", attrs,
                    VALUES(node->in[0], emit_lengths_of_splits(builder, node->in[1]),
                           string_attr(node, "separator"), string_attr(node, "left_pad"),
                           string_attr(node, "right_pad")));
    node->out[0] = grams.items;
    node->out[1] = emit_splits(builder, grams.lengths, tf_type(node, "Tsplits", DTYPE_I64));
    return true;
}

/* The axis that is listed first runs fastest. */
static bool lower_reduce_join(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int64_t axes[MAX_RANK], perm[MAX_RANK];
    int rank = tf_rank(node, 0), kept = 0;
    int count = rank < 0 ? -1 : tf_constant_ints(node, 1, "axes", axes, rank);
    bool is_joined[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        if (axes[i] < -rank || axes[i] >= rank || is_joined[axis_of(axes[i], rank)])
            return builder_fail(builder, "an axis is out of range, or comes twice");
        is_joined[perm[rank - 1 - i] = axes[i] = axis_of(axes[i], rank)] = true;
    }
    if (count < 0)
        return false;
    for (int axis = 0; axis < rank; axis++)
        if (!is_joined[axis])
            perm[kept++] = axis;
    struct value *x = rank > 1 ? emit_transpose(builder, node->in[0], perm, rank) : node->in[0];
    struct ragged rows =
        emit_dense_rows(builder, emit_reshape(builder, x,
                                              VALUES(emit_dims(builder, x, 0, kept),
                                                     emit_span(builder, x, kept, MAX_RANK))));
    struct value *y =
        emit(builder, "JoinItems", rows.items, rows.lengths, string_attr(node, "separator"));
    node->out[0] = emit_unsqueeze(builder, y, axes, tf_bool(node, "keep_dims", false) ? count : 0);
    return true;
}

static bool lower_segment_join(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *ids = emit_list(builder, node->in[1]), *order = emit_order(builder, ids);
    node->out[0] =
        emit(builder, "JoinItems", emit_gather(builder, node->in[0], order, 0),
             emit_lengths_of_ids(builder, emit_gather(builder, ids, order, 0), node->in[2]),
             string_attr(node, "separator"));
    return true;
}

/* ---- Unicode --------------------------------------------------------------------------------- */

/* What stands in for a wrong character, or -1 if that is an error. */
static int64_t replacement_of(struct tf_node *node, const char *encoding_attr)
{
    struct span encoding = tf_bytes(node, encoding_attr, "");
    struct span errors = tf_bytes(node, "errors", "replace");
    if ((!span_is_any_case(encoding, "UTF-8") && !span_is_any_case(encoding, "UTF8")) ||
        span_is(errors, "ignore"))
        tf_refuse(node->builder, "only UTF-8 is supported, with errors 'replace' or 'strict'");
    return span_is(errors, "strict") ? -1 : tf_int(node, "replacement_char", 0xFFFD);
}

static bool lower_decode(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *texts = node->in[0];
    if (value_rank(texts) != 1)
        texts = emit(builder, "Reshape", texts, emit_int(builder, -1));
    struct ragged characters =
        emit_ragged(builder, "SplitText", ATTRS(ATTR_STRING("at", "characters")), &texts, 1);
    const struct attr *attrs =
        ATTRS(ATTR_INT("replacement", replacement_of(node, "input_encoding")),
              ATTR_INT("replaces_controls", tf_bool(node, "replace_control_characters", false)));
    node->out[0] = emit_splits(builder, characters.lengths, tf_type(node, "Tsplits", DTYPE_I64));
    node->out[1] = emit_with(builder, "CodePoint", attrs, characters.items);
    return true;
}

/* Whether the splits are 0, 1, ... up to the number of items, as tf.strings.unicode_split's are. */
static bool has_one_in_each_row(const struct value *splits, const struct value *items)
{
    const struct node *scale = value_made_by(splits, "Mul");
    if (scale && known_dim(scale->inputs[1]) == 1)
        splits = scale->inputs[0];
    const struct node *range = value_made_by(splits, "Range");
    const struct node *end = range ? value_made_by(range->inputs[1], "Add") : NULL;
    return end && known_dim(range->inputs[0]) == 0 && known_dim(range->inputs[2]) == 1 &&
           known_dim(end->inputs[1]) == 1 && value_rank(items) == 1 &&
           dim_same(known_dim(end->inputs[0]), items->tensor.shape.dims[0]);
}

static bool lower_encode(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *codes = node->in[0];
    for (struct value *x = codes; x->producer && x->producer->op->flags & OP_VIEW;) {
        x = x->producer->inputs[0];
        codes = value_rank(x) == 1 ? x : codes;
    }
    struct value *y =
        emit_with(builder, "Character",
                  ATTRS(ATTR_INT("replacement", replacement_of(node, "output_encoding"))), codes);
    node->out[0] = has_one_in_each_row(node->in[1], codes)
                       ? y
                       : emit(builder, "JoinItems", y, emit_lengths_of_splits(builder, node->in[1]),
                              emit_string(builder, span_of("")));
    return true;
}

/* ---- Counting -------------------------------------------------------------------------------- */

static void count(struct tf_node *node, struct ragged rows, struct value *size,
                  struct value *weights)
{
    struct builder *builder = node->builder;
    bool is_binary = tf_bool(node, "binary_output", false);
    bool has_weights = !is_binary && known_dim(emit(builder, "Size", weights)) != 0;
    node->out[0] = emit_with(
        builder, "CountItems",
        ATTRS(ATTR_INT("to", tf_type(node, "T", DTYPE_F32)), ATTR_INT("binary", is_binary)),
        rows.items, rows.lengths, has_weights ? weights : NULL, size);
}

static bool lower_ragged_bincount(struct tf_node *node)
{
    count(node, (struct ragged){node->in[1], emit_lengths_of_splits(node->builder, node->in[0])},
          node->in[2], node->in[3]);
    return true;
}

static bool lower_sparse_bincount(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int64_t rank = known_dim(emit(builder, "Size", node->in[2]));
    if (rank != 1 && rank != 2)
        return builder_refuse(builder, "its input must be known to have a rank of 1 or 2");
    count(node,
          rank == 1
              ? emit_dense_rows(builder, node->in[1])
              : emit_sparse_rows(builder, (struct sparse){node->in[0], node->in[1], node->in[2]}),
          node->in[3], node->in[4]);
    return true;
}

/* ---- Ranges and gathers ---------------------------------------------------------------------- */

/* In each row, so many numbers from its start on. Without `steps`, they go up by 1. */
static struct value *emit_runs(struct builder *builder, struct value *starts, struct value *steps,
                               struct value *lengths)
{
    struct value *places = emit(builder, "ItemPlaces", lengths);
    struct value *rows = emit_column(builder, places, 0);
    struct value *offsets = emit_cast_like(builder, emit_column(builder, places, 1), starts);
    if (steps)
        offsets = emit(builder, "Mul", offsets, emit_gather(builder, steps, rows, 0));
    return emit(builder, "Add", emit_gather(builder, starts, rows, 0), offsets);
}

static bool lower_range(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *spans =
        emit_cast(builder, emit(builder, "Sub", node->in[1], node->in[0]), DTYPE_F64);
    struct value *steps = emit_required(
        builder, node->in[2], emit(builder, "Not", emit_by(builder, "Equal", node->in[2], 0)),
        "the steps of a range must not be 0");
    struct value *counts =
        emit(builder, "Ceil", emit(builder, "Div", spans, emit_cast(builder, steps, DTYPE_F64)));
    struct value *lengths = emit_list(builder, emit_by(builder, "Max", counts, 0));
    struct value *rows = emit(builder, "Shape", lengths);
    node->out[0] = emit_splits(builder, lengths, tf_type(node, "Tsplits", DTYPE_I64));
    node->out[1] = emit_runs(builder, emit(builder, "Expand", node->in[0], rows),
                             emit(builder, "Expand", steps, rows), lengths);
    return true;
}

/* The rows that are chosen at one level choose those of the next. */
static bool lower_gather(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int levels = node->input_count - 2;
    if (node->output_count != levels + 1 || value_rank(node->in[levels + 1]) != 1)
        return builder_refuse(builder, "only a list of indices is supported");
    struct value *chosen = emit_indices(builder, emit_list(builder, node->in[levels + 1]));
    for (int level = 0; level < levels; level++) {
        struct value *splits = node->in[level];
        struct value *lengths =
            emit_gather(builder, emit_lengths_of_splits(builder, splits), chosen, 0);
        node->out[level] = emit_splits(builder, lengths, tf_type(node, "Tsplits", DTYPE_I64));
        chosen = emit_runs(builder, emit_gather(builder, emit_list(builder, splits), chosen, 0),
                           NULL, lengths);
    }
    node->out[levels] = emit_gather(builder, node->in[levels], chosen, 0);
    return true;
}

/* ---- Padding --------------------------------------------------------------------------------- */

/* Cuts or pads an axis to a size, unless that is negative. */
static struct value *emit_fitted(struct builder *builder, struct value *x, int axis,
                                 struct value *size, struct value *filling)
{
    if (known_dim(size) == -1 || dim_same(known_dim(size), x->tensor.shape.dims[axis]))
        return x;
    struct value *now = emit_dim(builder, x, axis), *zero = emit_int(builder, 0);
    size = emit(builder, "Where", emit_by(builder, "Less", size, 0), now, size);
    struct value *more = emit(builder, "Max", emit(builder, "Sub", size, now), zero);
    x = emit(builder, "Pad", x, emit_concat(builder, 0, VALUES(zero, more)), filling,
             emit_int(builder, axis));
    return emit_slice(builder, x, axis, zero, size);
}

/* The lengths of each ragged axis, from the outermost in. Returns how many, or -1. */
static int read_partitions(struct tf_node *node, struct value *lengths[MAX_RANK])
{
    enum { FIRST = 3 };
    struct builder *builder = node->builder;
    const Tf__AttrList *kinds = tf_list(node, "row_partition_types");
    struct value *row_count = NULL;
    int count = 0;
    for (int i = 0; i < (int)kinds->n_s; i++) {
        struct span kind = {(const char *)kinds->s[i].data, kinds->s[i].len};
        struct value *given = FIRST + i < node->input_count ? node->in[FIRST + i] : NULL;
        if (given && i == 0 && span_is(kind, "FIRST_DIM_SIZE")) {
            row_count = given;
            continue;
        }
        if (!given || count == MAX_RANK - 1 ||
            !(span_is(kind, "ROW_SPLITS") || (row_count && span_is(kind, "VALUE_ROWIDS"))))
            return -1;
        lengths[count] = span_is(kind, "ROW_SPLITS")
                             ? emit_lengths_of_splits(builder, given)
                             : emit_lengths_of_ids(builder, given, row_count);
        row_count = emit(builder, "ReduceSum", lengths[count++]);
    }
    return count ?: -1;
}

static bool lower_to_tensor(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *lengths[MAX_RANK], *shape = node->in[0], *y = node->in[1];
    int levels = read_partitions(node, lengths);
    if (levels < 0)
        return builder_refuse(builder, "its rows are given in a way that is not supported");
    if (tf_rank(node, 0) < 0 || tf_rank(node, 1) < 0)
        return false;
    bool has_shape = value_rank(shape) > 0; /* a scalar is -1 */
    for (int level = levels; level > 0; level--) {
        int64_t width = has_shape ? known_dim(emit_element(builder, shape, level)) : -1;
        y = emit_with(builder, "PadItems", ATTRS(ATTR_INT("width", max_i64(width, -1))), y,
                      lengths[level - 1], node->in[2]);
    }
    for (int axis = 0; has_shape && axis < value_rank(y); axis++)
        y = emit_fitted(builder, y, axis, emit_element(builder, shape, axis), node->in[2]);
    node->out[0] = y;
    return true;
}

static bool lower_to_sparse(struct tf_node *node)
{
    struct builder *builder = node->builder;
    if (node->input_count != 2 || value_rank(node->in[1]) != 1)
        return builder_refuse(builder, "only ragged tensors of rank 2 are supported");
    struct ragged rows = {node->in[1], emit_lengths_of_splits(builder, node->in[0])};
    tf_give_sparse(node, emit_sparse(builder, rows));
    return true;
}

const struct tf_op tf_ragged_ops[] = {
    {"StringSplit", lower_split, 2, .variant = true, .outputs = "indices values shape"},
    {"StringSplitV2", lower_split, 2, .outputs = "indices values shape"},
    {"StringNGrams", lower_grams, 2, .outputs = "ngrams ngrams_splits"},
    {"ReduceJoin", lower_reduce_join, 2},
    {"UnsortedSegmentJoin", lower_segment_join, 3},
    {"UnicodeDecode", lower_decode, 1, .outputs = "row_splits char_values"},
    {"UnicodeEncode", lower_encode, 2},
    {"RaggedBincount", lower_ragged_bincount, 4},
    {"SparseBincount", lower_sparse_bincount, 5},
    {"RaggedRange", lower_range, 3, .outputs = "rt_nested_splits rt_dense_values"},
    {"RaggedGather", lower_gather, 3,
     .outputs = "output_nested_splits*OUTPUT_RAGGED_RANK output_dense_values"},
    {"RaggedTensorToTensor", lower_to_tensor, 4},
    {"RaggedTensorToSparse", lower_to_sparse, 2,
     .outputs = "sparse_indices sparse_values sparse_dense_shape"},
    {0},
};
