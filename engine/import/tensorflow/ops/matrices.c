/* Products of matrices, and their diagonals. */
#include "engine/import/tensorflow/ops/phrases.h"

static bool lower_matmul(struct tf_node *node)
{
    static const char *const flags[] = {"transpose_a", "transpose_b", "adj_x", "adj_y"};
    struct builder *builder = node->builder;
    bool is_batch = node->op->variant;
    for (int i = 0; i < 2; i++) {
        if (tf_attr(node->proto, "Tout"))
            node->in[i] = emit_cast(builder, node->in[i], tf_type(node, "Tout", DTYPE_F32));
        if (!tf_bool(node, flags[2 * is_batch + i], false))
            continue;
        int rank = is_batch ? tf_rank(node, i) : 2;
        builder_expect_range(builder, "the rank", rank, 2, MAX_RANK);
        if (builder->failed)
            return false;
        node->in[i] = emit_swapped(builder, node->in[i], rank, rank - 2, rank - 1);
    }
    node->out[0] = emit(builder, "MatMul", node->in[0], node->in[1]);
    return true;
}

static bool lower_einsum(struct tf_node *node)
{
    const struct attr *attrs = ATTRS(ATTR_STRING("equation", tf_string(node, "equation", "")));
    node->out[0] = emit_node(node->builder, "Einsum", attrs, node->in, node->input_count, 1)[0];
    return true;
}

/* A negative number of diagonals keeps them all. */
static bool lower_band(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    for (int upper = 1; upper >= 0; upper--) {
        struct value *kept = emit_cast(builder, node->in[2 - upper], DTYPE_I64);
        struct value *all = emit_scalar(builder, DTYPE_I64, (double)MAX_ELEMENTS);
        kept = emit(builder, "Where", emit_by(builder, "Less", kept, 0), all, kept);
        if (known_dim(kept) != MAX_ELEMENTS)
            x = emit_with(builder, "Trilu", ATTRS(ATTR_INT("upper", upper)), x,
                          upper ? emit(builder, "Neg", kept) : kept);
    }
    node->out[0] = x;
    return true;
}

/* The first versions of these have no input for the diagonal's number. */
static bool is_main_diagonal(struct tf_node *node, int input)
{
    return node->input_count <= input || tf_number(node, input, "k") == 0 ||
           builder_refuse(node->builder, "only the main diagonal is supported");
}

/* Matrices of this size with a diagonal, and `rest` elsewhere. */
static struct value *emit_diagonal(struct builder *builder, struct value *diagonal,
                                   struct value *rows, struct value *columns, struct value *rest)
{
    struct value *is_on = emit(builder, "Equal", emit_count_to(builder, columns),
                               emit_unsqueeze(builder, emit_count_to(builder, rows), INTS(1)));
    diagonal = emit_padded_to(builder, diagonal, columns);
    return emit(builder, "Where", is_on, emit_unsqueeze(builder, diagonal, INTS(-2)), rest);
}

static bool lower_diagonal(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *sizes[2];
    bool has_sizes = node->input_count > 4;
    for (int i = 0; i < 2; i++)
        sizes[i] = has_sizes && tf_number(node, 2 + i, "size") != -1
                       ? emit_list(builder, node->in[2 + i])
                       : emit_dim(builder, x, -1);
    node->out[0] = emit_diagonal(builder, x, sizes[0], sizes[1],
                                 has_sizes ? node->in[4] : emit_scalar_like(builder, x, 0));
    return !builder->failed && is_main_diagonal(node, 1);
}

static bool lower_set_diagonal(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    node->out[0] =
        emit_diagonal(builder, node->in[1], emit_dim(builder, x, -2), emit_dim(builder, x, -1), x);
    return is_main_diagonal(node, 2);
}

static bool lower_diagonal_part(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int64_t k = node->input_count > 1 ? tf_number(node, 1, "k") : 0;
    builder_expect_range(builder, "k", k, -MAX_ELEMENTS, MAX_ELEMENTS);
    if (builder->failed)
        return false;
    struct value *x =
        emit_slice(builder, node->in[0], k < 0 ? -2 : -1, emit_int(builder, k < 0 ? -k : k),
                   emit_int(builder, MAX_ELEMENTS));
    struct value *side = emit(builder, "Min", emit_dim(builder, x, -2), emit_dim(builder, x, -1));
    for (int axis = -2; axis < 0; axis++)
        x = emit_slice(builder, x, axis, emit_int(builder, 0), side);
    node->out[0] = emit_with(builder, "Einsum", ATTRS(ATTR_STRING("equation", "...ii->...i")), x);
    return true;
}

/* Diag and DiagPart are the same for one matrix, and differ for more axes. */
static bool lower_plain_diagonal(struct tf_node *node)
{
    int rank = node->op->variant;
    if (tf_rank(node, 0) != rank)
        return builder_refuse(node->builder, "only the diagonal of a matrix is supported");
    return rank == 1 ? lower_diagonal(node) : lower_diagonal_part(node);
}

static bool lower_cross(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *turns[] = {emit_ints(builder, INTS(1, 2, 0)), emit_ints(builder, INTS(2, 0, 1))};
    struct value *terms[2];
    for (int i = 0; i < 2; i++)
        terms[i] = emit(builder, "Mul", emit_gather(builder, node->in[0], turns[i], -1),
                        emit_gather(builder, node->in[1], turns[!i], -1));
    node->out[0] = emit(builder, "Sub", terms[0], terms[1]);
    return true;
}

const struct tf_op tf_matrices_ops[] = {
    {"MatMul", lower_matmul, 2},
    {"BatchMatMul", lower_matmul, 2, .variant = true},
    {"BatchMatMulV2", lower_matmul, 2, .variant = true},
    {"BatchMatMulV3", lower_matmul, 2, .variant = true},
    {"Einsum", lower_einsum, 1},
    {"Cross", lower_cross, 2},
    {"Diag", lower_plain_diagonal, 1, .variant = 1},
    {"DiagPart", lower_plain_diagonal, 1, .variant = 2},
    {"MatrixBandPart", lower_band, 3},
    {"MatrixDeterminant", tf_lower_plainly, 1, "Det"},
    {"MatrixDiag", lower_diagonal, 1},
    {"MatrixDiagV2", lower_diagonal, 5},
    {"MatrixDiagV3", lower_diagonal, 5},
    {"MatrixDiagPart", lower_diagonal_part, 1},
    {"MatrixDiagPartV2", lower_diagonal_part, 3},
    {"MatrixDiagPartV3", lower_diagonal_part, 3},
    {"MatrixSetDiag", lower_set_diagonal, 2},
    {"MatrixSetDiagV2", lower_set_diagonal, 3},
    {"MatrixSetDiagV3", lower_set_diagonal, 3},
    {0},
};
