/* Gathers and scatters, and the segments, partitions and counts that are made of them. */
#include "engine/import/tensorflow/ops/rows.h"

#include <float.h>
#include <math.h>

/* ---- Gathers --------------------------------------------------------------------------------- */

/* GatherND indexes the axis after the `shared` ones, so those before `axis` are put out of its way.
 */
static bool gather_by_rows(struct tf_node *node, struct value *indices, int64_t axis,
                           int64_t shared)
{
    struct builder *builder = node->builder;
    int rank = tf_rank(node, 0), index_rank = tf_rank(node, 1);
    axis += axis < 0 ? rank : 0;
    builder_expect_range(builder, "batch_dims", shared, 0, index_rank);
    builder_expect_range(builder, "axis", axis, shared, rank - 1);
    builder_expect_range(builder, "the rank", rank - 1 + index_rank - shared, 0, MAX_RANK);
    if (builder->failed)
        return false;
    int64_t perm[MAX_RANK], between = axis - shared, own = index_rank - shared;
    for (int i = 0; i < rank; i++)
        perm[i] = i < shared || i > axis ? i : i == shared ? axis : i - 1;
    struct value *y = emit_with(builder, "GatherND", ATTRS(ATTR_INT("batch_dims", shared)),
                                emit_reordered(builder, node->in[0], perm, rank),
                                emit_unsqueeze(builder, indices, INTS(-1)));
    rank += (int)own - 1;
    for (int i = 0; i < rank; i++)
        perm[i] = i < shared || i >= axis + own ? i : i < axis ? i + own : i - between;
    node->out[0] = emit_reordered(builder, y, perm, rank);
    return true;
}

static bool lower_gather(struct tf_node *node)
{
    int64_t shared = tf_int(node, "batch_dims", 0);
    shared += shared < 0 ? tf_rank(node, 1) : 0;
    int64_t axis = node->input_count > 2 ? tf_number(node, 2, "axis") : shared;
    struct value *indices = emit_indices(node->builder, node->in[1]);
    if (shared != 0)
        return gather_by_rows(node, indices, axis, shared);
    node->out[0] = emit_gather(node->builder, node->in[0], indices, axis);
    return true;
}

static bool has_own_policy(struct tf_node *node)
{
    return strcmp(tf_string(node, "bad_indices_policy", ""), "IGNORE") == 0 &&
           !builder_refuse(node->builder, "ignoring bad indices is not supported");
}

static bool lower_gather_nd(struct tf_node *node)
{
    node->in[1] = emit_indices(node->builder, node->in[1]);
    return !has_own_policy(node) && tf_lower_plainly(node);
}

/* ---- Scatters -------------------------------------------------------------------------------- */

static struct value *emit_scatter(struct builder *builder, const char *reduction, struct value *x,
                                  struct value *indices, struct value *updates)
{
    return emit_with(builder, "ScatterND", ATTRS(ATTR_STRING("reduction", reduction)), x, indices,
                     updates);
}

/* The variant says whether it subtracts. */
static bool lower_scatter(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *indices = emit_indices(builder, node->in[1]), *updates = node->in[2];
    node->out[0] = emit_scatter(builder, node->op->onto, node->in[0], indices,
                                node->op->variant ? emit(builder, "Neg", updates) : updates);
    return !has_own_policy(node);
}

static bool lower_scatter_into_zeros(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *zeros = emit_filled(builder, node->in[1], 0, emit_list(builder, node->in[2]));
    node->out[0] =
        emit_scatter(builder, "add", zeros, emit_indices(builder, node->in[0]), node->in[1]);
    return !has_own_policy(node);
}

static bool lower_invert_permutation(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *places = emit_count_to(builder, emit(builder, "Shape", x));
    places = emit_cast_like(builder, places, x);
    struct value *y = emit(builder, "ScatterElements", x, emit_indices(builder, x), places);
    node->out[0] =
        emit_required(builder, y, emit(builder, "Equal", emit_gather(builder, y, x, 0), places),
                      "the places of a permutation must differ");
    return true;
}

/* ---- Segments -------------------------------------------------------------------------------- */

/* One more than the greatest of some indices, or 0. */
static struct value *emit_bound(struct builder *builder, struct value *indices)
{
    struct value *greatest = emit(builder, "ReduceMax", emit_list(builder, indices));
    return emit_by(builder, "Add", emit_by(builder, "Max", greatest, -1), 1);
}

/* Combines the items of x, which the first `rank` axes number, into `count` that start so. */
static struct value *emit_segments(struct builder *builder, const char *reduction,
                                   struct value *start, struct value *x, int rank,
                                   struct value *ids, struct value *count)
{
    struct value *shape =
        emit_concat(builder, 0, VALUES(count, emit_dims(builder, x, rank, MAX_RANK)));
    return emit_scatter(builder, reduction, emit(builder, "Expand", start, shape),
                        emit_unsqueeze(builder, ids, INTS(-1)), x);
}

/* What changes nothing under a reduction. For extremes TensorFlow takes the last finite number. */
static struct value *emit_neutral(struct builder *builder, const char *reduction, struct value *x)
{
    bool is_max = strcmp(reduction, "max") == 0;
    if (!is_max && strcmp(reduction, "min") != 0)
        return emit_scalar_like(builder, x, strcmp(reduction, "mul") == 0);
    enum dtype dtype = x->tensor.dtype;
    if (dtype_in(dtype, DTYPES_INTEGER)) {
        struct value *neutral = emit_scalar(builder, dtype, 0);
        uint64_t least = dtype_in(dtype, DTYPES_SIGNED) ? ~0ull << (8 * dtype_size(dtype) - 1) : 0;
        tensor_set_int(&neutral->tensor, 0, (int64_t)(is_max ? least : ~least));
        return neutral;
    }
    double most = dtype == DTYPE_F64    ? DBL_MAX
                  : dtype == DTYPE_F16  ? 65504
                  : dtype == DTYPE_BF16 ? 0x1.fep127
                                        : FLT_MAX;
    return emit_scalar_like(builder, x, is_max ? -most : most);
}

/* Items with a negative id go to a segment in front, which is then cut off. */
static bool lower_unsorted_segments(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *ids = emit_cast(builder, node->in[1], DTYPE_I64);
    struct value *count = emit_not_negative(builder, emit_list(builder, node->in[2]),
                                            "a number of segments must not be negative");
    count = emit_by(builder, "Add", count, 1);
    ids = emit_by(builder, "Max", emit_by(builder, "Add", ids, 1), 0);
    struct value *y =
        emit_segments(builder, node->op->onto, emit_neutral(builder, node->op->onto, x), x,
                      tf_rank(node, 1), ids, count);
    node->out[0] = emit_slice(builder, y, 0, emit_int(builder, 1), count);
    return true;
}

enum { AS_IT_IS, MEAN, OVER_ROOT, ZERO_IF_EMPTY };

static struct value *emit_sorted_segments(struct tf_node *node, struct value *x, struct value *ids,
                                          struct value *count)
{
    struct builder *builder = node->builder;
    const char *reduction = node->op->onto;
    ids = emit_rising(builder, emit_list(builder, ids));
    count = count ? emit_list(builder, count) : emit_bound(builder, ids);
    struct value *y =
        emit_segments(builder, reduction, emit_neutral(builder, reduction, x), x, 1, ids, count);
    if (node->op->variant == AS_IT_IS)
        return y;

    struct value *zero = emit_scalar_like(builder, x, 0);
    struct value *ones = emit_filled(builder, x, 1, emit(builder, "Shape", ids));
    struct value *sizes = emit_segments(builder, "add", zero, ones, 1, ids, count);
    sizes = emit(builder, "Unsqueeze", sizes, emit_axes_from(builder, x, 1));
    if (node->op->variant == ZERO_IF_EMPTY)
        return emit(builder, "Where", emit(builder, "Equal", sizes, zero), zero, y);
    sizes = emit_by(builder, "Max", sizes, 1);
    return emit(builder, "Div", y,
                node->op->variant == MEAN ? sizes : emit(builder, "Sqrt", sizes));
}

static bool lower_segments(struct tf_node *node)
{
    node->out[0] = emit_sorted_segments(node, node->in[0], node->in[1], NULL);
    return true;
}

static bool lower_sparse_segments(struct tf_node *node)
{
    struct value *chosen =
        emit_gather(node->builder, node->in[0], emit_indices(node->builder, node->in[1]), 0);
    node->out[0] =
        emit_sorted_segments(node, chosen, node->in[2], node->input_count > 3 ? node->in[3] : NULL);
    return true;
}

/* Numbers that are too large go to a last bin, which is then cut off. The variant joins all rows.
 */
static bool lower_bincount(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = emit_cast(builder, node->in[0], DTYPE_I64), *weights = node->in[2];
    struct value *size = emit_list(builder, node->in[1]);
    x = node->op->variant || value_rank(x) == 0 ? emit_list(builder, x) : x;
    x = emit(builder, "Min", emit_indices(builder, x), size);
    bool is_binary = tf_bool(node, "binary_output", false);
    struct value *shape = emit(builder, "Shape", x);
    bool has_weights = known_dim(emit(builder, "Size", weights)) != 0;
    struct value *lengths = lengths_behind_ids(node->in[0], node->in[1]);
    if (lengths && !is_binary && !has_weights) {
        node->out[0] = emit_cast_like(builder, lengths, weights);
        return true;
    }
    if (is_binary || !has_weights)
        weights = emit_filled(builder, weights, 1, shape);
    struct value *bins = emit_concat(
        builder, 0, VALUES(emit_dims(builder, x, 0, -1), emit_by(builder, "Add", size, 1)));
    const struct attr *attrs =
        ATTRS(ATTR_INT("axis", -1), ATTR_STRING("reduction", is_binary ? "none" : "add"));
    struct value *y =
        emit_with(builder, "ScatterElements", attrs, emit_filled(builder, weights, 0, bins), x,
                  emit_reshape(builder, weights, &shape, 1));
    node->out[0] = emit_slice(builder, y, -1, emit_int(builder, 0), size);
    return true;
}

/* ---- Partitions ------------------------------------------------------------------------------ */

/* Joins the first `rank` axes, which the ids have. */
static struct value *emit_items(struct builder *builder, struct value *x, int rank)
{
    return emit_reshape(
        builder, x, VALUES(emit_span(builder, x, 0, rank), emit_dims(builder, x, rank, MAX_RANK)));
}

static bool lower_partition(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *items = emit_items(builder, node->in[0], tf_rank(node, 1));
    struct value *ids = emit_indices(builder, emit_list(builder, node->in[1]));
    ids = emit_required(builder, ids, emit_by(builder, "Less", ids, node->output_count),
                        "partitions must be below their number");
    for (int i = 0; i < node->output_count; i++)
        node->out[i] = emit_with(builder, "Compress", ATTRS(ATTR_INT("axis", 0)), items,
                                 emit_by(builder, "Equal", ids, i));
    return true;
}

static bool lower_stitch(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int count = node->input_count / 2;
    struct value **ids = node->in, **items = node->in + count;
    for (int i = 0; i < count; i++) {
        items[i] = emit_items(builder, items[i], tf_rank(node, i));
        ids[i] = emit_list(builder, ids[i]);
    }
    struct value *all = emit_indices(builder, emit_concat(builder, 0, ids, count));
    node->out[0] =
        emit_segments(builder, "none", emit_scalar_like(builder, items[0], 0),
                      emit_concat(builder, 0, items, count), 1, all, emit_bound(builder, all));
    return true;
}

const struct tf_op tf_indexing_ops[] = {
    {"Gather", lower_gather, 2},
    {"GatherV2", lower_gather, 3},
    {"ResourceGather", lower_gather, 2},
    {"GatherNd", lower_gather_nd, 2, "GatherND"},
    {"ResourceGatherNd", lower_gather_nd, 2, "GatherND"},
    {"InvertPermutation", lower_invert_permutation, 1},
    {"ScatterNd", lower_scatter_into_zeros, 3},
    {"TensorScatterAdd", lower_scatter, 3, "add"},
    {"TensorScatterMax", lower_scatter, 3, "max"},
    {"TensorScatterMin", lower_scatter, 3, "min"},
    {"TensorScatterSub", lower_scatter, 3, "add", true},
    {"TensorScatterUpdate", lower_scatter, 3, "none"},
    {"UnsortedSegmentMax", lower_unsorted_segments, 3, "max"},
    {"UnsortedSegmentMin", lower_unsorted_segments, 3, "min"},
    {"UnsortedSegmentProd", lower_unsorted_segments, 3, "mul"},
    {"UnsortedSegmentSum", lower_unsorted_segments, 3, "add"},
    {"SegmentMax", lower_segments, 2, "max", ZERO_IF_EMPTY},
    {"SegmentMean", lower_segments, 2, "add", MEAN},
    {"SegmentMin", lower_segments, 2, "min", ZERO_IF_EMPTY},
    {"SegmentProd", lower_segments, 2, "mul"},
    {"SegmentSum", lower_segments, 2, "add"},
    {"SparseSegmentMean", lower_sparse_segments, 3, "add", MEAN},
    {"SparseSegmentMeanWithNumSegments", lower_sparse_segments, 4, "add", MEAN},
    {"SparseSegmentSqrtN", lower_sparse_segments, 3, "add", OVER_ROOT},
    {"SparseSegmentSqrtNWithNumSegments", lower_sparse_segments, 4, "add", OVER_ROOT},
    {"SparseSegmentSum", lower_sparse_segments, 3, "add"},
    {"SparseSegmentSumWithNumSegments", lower_sparse_segments, 4, "add"},
    {"Bincount", lower_bincount, 3, .variant = true},
    {"DenseBincount", lower_bincount, 3},
    {"DynamicPartition", lower_partition, 2, .outputs = "outputs*num_partitions"},
    {"DynamicStitch", lower_stitch, 2},
    {"ParallelDynamicStitch", lower_stitch, 2},
    {0},
};
