/* Merges Transposes that follow each other, and turns those that move no element into views. */
#include "engine/passes/passes.h"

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

static void replace_by_views(struct builder *builder, struct node *node)
{
    const int64_t *perm = transpose_perm(node);
    const struct shape *shape = &node->outputs[0]->tensor.shape;
    int64_t removed[MAX_RANK], inserted[MAX_RANK], last_kept = -1;
    int count = 0;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] == 1) {
            removed[count] = perm[i];
            inserted[count++] = i;
        } else if (perm[i] < last_kept) {
            return;
        } else {
            last_kept = perm[i];
        }
    }
    struct value *bare =
        emit(builder, "Squeeze", node->inputs[0], emit_ints(builder, removed, count));
    value_replace(builder->graph, node->outputs[0],
                  emit(builder, "Unsqueeze", bare, emit_ints(builder, inserted, count)));
}

void simplify_transposes(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        builder_aim(builder, node);
        if (node_is(node, "Shape") && transpose_perm(node->inputs[0]->producer))
            shape_before_transpose(builder, node);
        else if (transpose_perm(node) && !merge_transpose(builder, node))
            replace_by_views(builder, node);
    }
}
