/*
 * Poolings, and convolutions with few channels to a group, do so little with each element that they
 * wait for memory. This joins one with the layers on either side, so that what passes between them
 * can stay in cache.
 */
#include "engine/ops/fused/strips.h"
#include "engine/passes/passes.h"

/* In floats. A smaller image stays in cache anyway, and more weights would not stay there. */
enum { LEAST_IMAGE = 100000, MOST_WEIGHTS = 65536 };

/* From here on a window over the channels has enough arithmetic to hide its memory behind. */
enum { MANY_CHANNELS = 16 };

/* In a group of a middle layer that is convolved directly: on any CPU, and with wide vectors. */
enum { FEW_CHANNELS = 8, MOST_DIRECT_CHANNELS = 64 };

/* Past this, padding or dilation makes a window too tall for a strip. */
enum { MOST_REACH = 32 };

static bool is_image_layer(const struct node *node)
{
    return attr_int(node, "channels_last") && value_rank(node->outputs[0]) == 4 &&
           node->outputs[0]->tensor.dtype == DTYPE_F32 && !value_is_constant(node->inputs[0]) &&
           attr_is_at_most(node, "pads", MOST_REACH) &&
           attr_is_at_most(node, "dilations", MOST_REACH);
}

/* The shape of the weights of a Conv that could be a layer; else NULL. */
static const int64_t *weights_of(const struct node *node)
{
    if (!node_is(node, "Conv") || !is_image_layer(node) ||
        !value_is_constant(node->inputs[WEIGHTS]) ||
        (node->inputs[BIAS] && !value_is_constant(node->inputs[BIAS])))
        return NULL;
    const struct tensor *w = &node->inputs[WEIGHTS]->tensor;
    return tensor_count(w) > 0 && tensor_count(w) <= MOST_WEIGHTS ? w->shape.dims : NULL;
}

static bool is_middle(const struct node *node, bool is_wide)
{
    if (node_is(node, "MaxPool") || node_is(node, "AveragePool"))
        return is_image_layer(node) && (node->output_count == 1 || !node->outputs[1]);
    const int64_t *w = weights_of(node);
    if (!w || node->inputs[RESIDUAL])
        return false;
    int64_t groups = attr_int(node, "group"), channels = max_i64(w[0] / groups, w[1]);
    if (groups > 1 && channels <= FEW_CHANNELS)
        return true;
    /* With a stride of 1, Winograd's method is faster. */
    return is_wide && w[3] == 3 && attr_is_at_most(node, "strides", 2) &&
           attr_is_at_most(node, "dilations", 1) && channels <= MOST_DIRECT_CHANNELS &&
           !attr_is_at_most(node, "strides", 1);
}

static bool can_go_before(const struct node *node)
{
    const int64_t *w = weights_of(node);
    return w && attr_int(node, "group") == 1 && !node->inputs[RESIDUAL] &&
           (w[2] * w[3] == 1 || w[1] < MANY_CHANNELS);
}

static bool can_go_after(const struct node *node)
{
    const int64_t *w = weights_of(node);
    return w && attr_int(node, "group") == 1 && w[2] * w[3] == 1 &&
           attr_is_at_most(node, "strides", 1) && attr_is_at_most(node, "pads", 0);
}

static bool is_worth_keeping_in_cache(const struct value *value)
{
    int64_t floats = dim_product(&value->tensor.shape, 1, 4);
    return value->user_count == 1 && (!dim_is_constant(floats) || floats >= LEAST_IMAGE);
}

static void fuse(struct builder *builder, struct node **layers, int count, int middle)
{
    struct node *last = layers[count - 1];
    struct value *x = layers[0]->inputs[0],
                 *residual = node_is(last, "Conv") ? last->inputs[RESIDUAL] : NULL;
    struct builder inner = builder_for_body(builder);
    struct value *y = body_add_input(inner.graph, x);
    for (int i = 0; i < count && !inner.failed; i++) {
        struct value *inputs[RESIDUAL + 1] = {y};
        for (int j = 1; j < layers[i]->input_count; j++) {
            const struct value *value = layers[i]->inputs[j];
            if (value)
                inputs[j] = j == RESIDUAL ? body_add_input(inner.graph, value)
                                          : graph_share_constant(inner.graph, &value->tensor);
        }
        y = emit_copy(&inner, layers[i], inputs);
    }
    graph_add_output(inner.graph, y);
    builder->failed |= inner.failed;
    builder_aim(builder, last);
    const struct attr *attrs =
        ATTRS({"body", ATTR_KIND_GRAPH, .graph = inner.graph}, ATTR_INT("middle", middle));
    value_replace(builder->graph, last->outputs[0],
                  emit_with(builder, "Strips", attrs, x, residual));
}

static void fuse_all(struct builder *builder, bool is_wide)
{
    /* Subgraphs are left alone, the bodies that this pass makes among them. */
    if (builder->graph->parent)
        return;
    graph_each_node(node, builder->graph) {
        if (!is_middle(node, is_wide))
            continue;
        struct node *layers[STRIPS_MAX_LAYERS], *before = node->inputs[0]->producer,
                                                *after = value_sole_user(node->outputs[0]);
        int count = 0;
        if (can_go_before(before) && is_worth_keeping_in_cache(node->inputs[0]))
            layers[count++] = before;
        int middle = count;
        layers[count++] = node;
        if (can_go_after(after) && after->inputs[0] == node->outputs[0] &&
            (count > 1 || is_worth_keeping_in_cache(node->outputs[0])))
            layers[count++] = after;
        if (count > 1)
            fuse(builder, layers, count, middle);
    }
}

void fuse_strips(struct builder *builder)
{
    fuse_all(builder, false);
}

void fuse_wide_strips(struct builder *builder)
{
    fuse_all(builder, true);
}
