#include "engine/passes/transposes.h"

#include "engine/ops/lowering.h"

const int64_t *transpose_perm(const struct node *node)
{
    if (!node_is(node, "Transpose") || value_rank(node->outputs[0]) == RANK_UNKNOWN)
        return NULL;
    const struct attr *perm = attr_find(node, "perm");
    return perm && perm->count == value_rank(node->outputs[0]) ? perm->ints : NULL;
}

static bool is_identity(const int64_t *perm, int rank)
{
    for (int i = 0; i < rank; i++)
        if (perm[i] != i)
            return false;
    return true;
}

struct value *emit_permuted(struct builder *builder, struct value *value, const int64_t *perm,
                            int rank)
{
    const int64_t *earlier = value_rank(value) == rank ? transpose_perm(value->producer) : NULL;
    int64_t merged[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        merged[i] = earlier ? earlier[perm[i]] : perm[i];
    if (earlier)
        value = value->producer->inputs[0];
    return is_identity(merged, rank) ? value : emit_transpose(builder, value, merged, rank);
}

bool merge_transpose(struct builder *builder, struct node *node)
{
    const int64_t *perm = transpose_perm(node);
    int rank = value_rank(node->outputs[0]);
    if (!transpose_perm(node->inputs[0]->producer) && !is_identity(perm, rank))
        return false;
    value_replace(builder->graph, node->outputs[0],
                  emit_permuted(builder, node->inputs[0], perm, rank));
    return true;
}

void shape_before_transpose(struct builder *builder, struct node *node)
{
    const struct node *transpose = node->inputs[0]->producer;
    int rank = value_rank(node->inputs[0]);
    int64_t start = attr_int(node, "start"), count = node->outputs[0]->tensor.shape.dims[0];
    start = clamp_i64(start < 0 ? start + rank : start, 0, rank);
    struct value *shape = emit(builder, "Shape", transpose->inputs[0]);
    struct value *axes = emit_ints(builder, transpose_perm(transpose) + start, (int)count);
    value_replace(builder->graph, node->outputs[0], emit(builder, "Gather", shape, axes));
}

/* ---- Past a Reshape that only splits axes, or only joins them -------------------------------- */

/*
 * Whether each axis i of `coarse` is certainly the axes of `fine` from starts[i] to the next start.
 */
static bool find_groups(const struct shape *coarse, const struct shape *fine,
                        int starts[MAX_RANK + 1])
{
    if (coarse->rank < 1 || fine->rank <= coarse->rank)
        return false;
    starts[0] = 0;
    for (int i = 0; i < coarse->rank; i++) {
        int end = i + 1 == coarse->rank ? fine->rank : starts[i] + 1;
        int last_end = fine->rank - (coarse->rank - 1 - i);
        while (end <= last_end && !dim_same(dim_product(fine, starts[i], end), coarse->dims[i]))
            end++;
        if (end > last_end)
            return false;
        starts[i + 1] = end;
    }
    return true;
}

/* The fine axes, with their groups in this order. */
static void spread(const int64_t *order, int rank, const int *starts, int64_t *axes)
{
    for (int i = 0; i < rank; i++)
        for (int axis = starts[order[i]]; axis < starts[order[i] + 1]; axis++)
            *axes++ = axis;
}

static void invert(const int64_t *perm, int rank, int64_t *inverse)
{
    for (int i = 0; i < rank; i++)
        inverse[perm[i]] = i;
}

void split_before_transpose(struct builder *builder, const struct node *reshape)
{
    const struct node *transpose = reshape->inputs[0]->producer;
    const struct shape *coarse = &reshape->inputs[0]->tensor.shape,
                       *fine = &reshape->outputs[0]->tensor.shape;
    int starts[MAX_RANK + 1];
    if (!find_groups(coarse, fine, starts))
        return;
    int64_t order[MAX_RANK] = {0}, axes[MAX_RANK] = {0}, back[MAX_RANK] = {0};
    invert(transpose_perm(transpose), coarse->rank, order);
    struct value *x = transpose->inputs[0], *sizes[MAX_RANK];
    for (int i = 0; i < coarse->rank; i++) {
        int first = starts[order[i]], count = starts[order[i] + 1] - first;
        for (int axis = first; count > 1 && axis < first + count; axis++)
            if (!dim_is_constant(fine->dims[axis]))
                return;
        sizes[i] =
            count > 1 ? emit_ints(builder, fine->dims + first, count) : emit_dim(builder, x, i);
    }
    spread(order, coarse->rank, starts, axes);
    invert(axes, fine->rank, back);
    x = emit_reshape(builder, x, sizes, coarse->rank);
    value_replace(builder->graph, reshape->outputs[0], emit_permuted(builder, x, back, fine->rank));
}

void join_after_transpose(struct builder *builder, const struct node *reshape, const int64_t *perm)
{
    const struct shape *fine = &reshape->inputs[0]->tensor.shape,
                       *coarse = &reshape->outputs[0]->tensor.shape;
    int starts[MAX_RANK + 1];
    if (!find_groups(coarse, fine, starts) || starts[1] != 1)
        return;
    int64_t axes[MAX_RANK] = {0}, back[MAX_RANK] = {0};
    spread(perm, coarse->rank, starts, axes);
    struct value *x = emit_permuted(builder, reshape->inputs[0], axes, fine->rank),
                 *sizes[MAX_RANK];
    for (int i = 0, first = 0; i < coarse->rank; i++) {
        int end = first + starts[perm[i] + 1] - starts[perm[i]];
        sizes[i] = emit_dim(builder, x, first++);
        while (first < end)
            sizes[i] = emit(builder, "Mul", sizes[i], emit_dim(builder, x, first++));
    }
    invert(perm, coarse->rank, back);
    x = emit_reshape(builder, x, sizes, coarse->rank);
    value_replace(builder->graph, reshape->outputs[0],
                  emit_permuted(builder, x, back, coarse->rank));
}
