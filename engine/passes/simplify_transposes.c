/* Merges Transposes that follow each other, and turns those that move no element into views. */
#include "engine/passes/passes.h"

#include "engine/passes/transposes.h"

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
