/*
 * Lets a convolution do the zero padding that Keras and timm write as a Pad before it, and a
 * MaxPool that after a Relu. A Pad of nothing goes.
 */
#include "engine/passes/passes.h"

#include <string.h>

enum { DATA, PADS, FILL, AXES };

/*
 * Adds a Pad's amounts to a convolution's, which has the starts of its axes and then their ends.
 * The convolution may have one more axis, at `added`.
 */
static bool add_pads(const struct node *pad, int rank, int added, int first_spatial, int64_t *pads)
{
    const struct value *axes = pad->inputs[AXES];
    const struct tensor *amounts = &pad->inputs[PADS]->tensor;
    int64_t count = tensor_count(amounts) / 2;
    for (int64_t i = 0; i < 2 * count; i++) {
        int64_t amount = tensor_get_int(amounts, i);
        int axis = axis_of(axes ? tensor_get_int(&axes->tensor, i % count) : i % count,
                           value_rank(pad->outputs[0]));
        axis += (axis >= added) - first_spatial;
        if (amount == 0)
            continue;
        if (amount < 0 || amount > INT16_MAX || axis < 0 || axis >= rank - 2)
            return false;
        pads[i / count * (rank - 2) + axis] += amount;
    }
    return true;
}

static bool pads_with_zeros(const struct node *pad)
{
    double fill = 0;
    return pad && value_rank(pad->outputs[0]) >= 3 &&
           strcmp(attr_string(pad, "mode"), "constant") == 0 &&
           value_is_constant(pad->inputs[PADS]) &&
           (!pad->inputs[AXES] || value_is_constant(pad->inputs[AXES])) &&
           (!pad->inputs[FILL] || value_as_scalar(pad->inputs[FILL], &fill)) && fill == 0;
}

static bool pads_nothing(const struct node *node)
{
    bool is_empty = node_is(node, "Pad") && value_is_constant(node->inputs[PADS]) &&
                    shape_same(&node->inputs[DATA]->tensor.shape, &node->outputs[0]->tensor.shape);
    for (int64_t i = 0; is_empty && i < tensor_count(&node->inputs[PADS]->tensor); i++)
        is_empty = tensor_get_int(&node->inputs[PADS]->tensor, i) == 0;
    return is_empty;
}

/* A zero then changes no maximum, as long as each window also holds a pixel. */
static bool zeros_never_win(const struct node *pool, const struct value *x, const int64_t *pads,
                            int count)
{
    const struct attr *kernel = attr_find(pool, "kernel_shape");
    const struct attr *dilations = attr_find(pool, "dilations");
    struct activation clip;
    bool holds = x->producer && activation_of(x->producer, &clip) && clip.kind == ACTIVATION_CLIP &&
                 clip.alpha >= 0 && clip.beta >= 0 && !attr_int(pool, "ceil_mode") &&
                 !pool->outputs[1];
    for (int i = 0; holds && i < count; i++)
        holds = pads[i] < kernel->ints[i % kernel->count] &&
                (!dilations || dilations->count == 0 || dilations->ints[i % kernel->count] == 1);
    return holds;
}

/* TensorFlow gives a sequence an axis of size 1, and convolves it as an image. */
static bool fold(struct builder *builder, struct node *node)
{
    const struct node *view = value_made_by(node->inputs[0], "Unsqueeze");
    const struct node *pad = value_made_by((view ?: node)->inputs[0], "Pad");
    const char *auto_pad = attr_string(node, "auto_pad");
    int rank = value_rank(node->inputs[0]), count = 2 * (rank - 2);
    double added = MAX_RANK;
    if (!pads_with_zeros(pad) || rank < 3 || node->is_misshapen ||
        (view && !value_as_scalar(view->inputs[1], &added)) ||
        strncmp(auto_pad, "SAME", strlen("SAME")) == 0)
        return false;
    int64_t pads[2 * MAX_RANK] = {0};
    const struct attr *own = attr_find(node, "pads");
    if (own && own->count == count && strcmp(auto_pad, "VALID") != 0)
        memcpy(pads, own->ints, count * sizeof *pads);
    struct value *x = pad->inputs[DATA];
    if (!add_pads(pad, rank, axis_of((int64_t)added, rank), attr_int(node, "channels_last") ? 1 : 2,
                  pads) ||
        (node_is(node, "MaxPool") && !zeros_never_win(node, x, pads, count)))
        return false;
    attr_set(builder->graph, node, ATTR_STRING("auto_pad", "NOTSET"));
    attr_set(builder->graph, node, ATTR_INTS("pads", pads, count));
    builder_aim(builder, node);
    node_set_input(builder->graph, node, 0,
                   view ? emit(builder, "Unsqueeze", x, view->inputs[1]) : x);
    return true;
}

void fold_pads(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        if (pads_nothing(node))
            value_replace(builder->graph, node->outputs[0], node->inputs[DATA]);
        for (bool folds = node_is(node, "Conv") || node_is(node, "MaxPool"); folds;)
            folds = fold(builder, node);
    }
}
