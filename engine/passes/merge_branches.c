/*
 * Networks such as RepVGG are trained with a sum of branches on one image: convolutions of several
 * sizes, and the image itself. All are linear, so their sum is one convolution.
 */
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"

#include <math.h>
#include <string.h>

enum { RANK = 4, MOST_MAPS = 4 };

/* gain * conv(x) + shift, for each channel. Without a Conv, it is x itself. */
struct branch {
    struct value *x;
    const struct node *conv;
    double sign;
    int map_count;
    const struct node *maps[MOST_MAPS]; /* each a Mul or an Add of a constant; the last first */
};

static int64_t window_attr(const struct node *conv, const char *name, int index, int64_t absent)
{
    const struct attr *attr = conv ? attr_find(conv, name) : NULL;
    return attr && index < attr->count ? attr->ints[index] : absent;
}

static int64_t kernel_of(const struct node *conv, int axis)
{
    return conv ? conv->inputs[WEIGHTS]->tensor.shape.dims[2 + axis] : 1;
}

static bool is_plain_conv(const struct node *node)
{
    return node_is(node, "Conv") && attr_int(node, "channels_last") && !node->activation.kind &&
           strcmp(attr_string(node, "auto_pad"), "NOTSET") == 0 && !node->inputs[RESIDUAL] &&
           value_is_constant(node->inputs[WEIGHTS]) && node->inputs[WEIGHTS]->user_count == 1 &&
           tensor_count(&node->inputs[WEIGHTS]->tensor) > 0 &&
           (!node->inputs[BIAS] || value_is_constant(node->inputs[BIAS]));
}

static const struct value *constant_of(const struct node *map)
{
    return map->inputs[value_is_constant(map->inputs[1])];
}

static bool is_mild_map(const struct node *node, const struct shape *shape)
{
    if ((!node_is(node, "Mul") && !node_is(node, "Add")) || !value_is_constant(constant_of(node)) ||
        !broadcasts_along(constant_of(node), RANK, RANK - 1, shape->dims[RANK - 1]) ||
        !shape_same(&node->inputs[!value_is_constant(node->inputs[1])]->tensor.shape, shape))
        return false;
    double largest = 0;
    const struct tensor *by = &constant_of(node)->tensor;
    for (int64_t i = 0; i < tensor_count(by); i++)
        largest = isnan(tensor_get(by, i)) ? INFINITY : fmax(largest, fabs(tensor_get(by, i)));
    return node_is(node, "Mul") ? is_moderate(largest) : largest <= LARGEST_SHIFT;
}

static struct branch branch_of(struct value *value, double sign)
{
    struct branch branch = {value, NULL, sign};
    while (branch.x->user_count == 1 && branch.map_count < MOST_MAPS &&
           is_mild_map(branch.x->producer, &value->tensor.shape)) {
        const struct node *map = branch.maps[branch.map_count++] = branch.x->producer;
        branch.x = map->inputs[!value_is_constant(map->inputs[1])];
    }
    if (branch.x->user_count == 1 && is_plain_conv(branch.x->producer)) {
        branch.conv = branch.x->producer;
        branch.x = branch.conv->inputs[0];
    }
    return branch;
}

/* Where the window of `small`, which may be NULL, starts within that of `large`. */
static bool find_corner(const struct node *large, const struct node *small, int64_t corner[2])
{
    for (int axis = 0; axis < 2; axis++) {
        int64_t dilation = window_attr(large, "dilations", axis, 1);
        int64_t before = window_attr(large, "pads", axis, 0) - window_attr(small, "pads", axis, 0);
        int64_t after =
            window_attr(large, "pads", 2 + axis, 0) - window_attr(small, "pads", 2 + axis, 0);
        int64_t spare = kernel_of(large, axis) - kernel_of(small, axis);
        if (window_attr(large, "strides", axis, 1) != window_attr(small, "strides", axis, 1) ||
            (kernel_of(small, axis) > 1 && window_attr(small, "dilations", axis, 1) != dilation) ||
            before < 0 || after < 0 || before % dilation || before + after != spare * dilation)
            return false;
        corner[axis] = before / dilation;
    }
    const int64_t *w = large->inputs[WEIGHTS]->tensor.shape.dims;
    /* In a narrower precision, a pointwise layer would round the image that it passes on. */
    return small ? attr_int(small, "group") == attr_int(large, "group")
                 : w[0] == w[1] * attr_int(large, "group") && w[2] * w[3] > 1;
}

static void add_branch(const struct branch *branch, const int64_t corner[2], struct tensor *weights,
                       float *biases)
{
    const int64_t *dims = weights->shape.dims;
    const struct node *conv = branch->conv;
    const float *w = conv ? conv->inputs[WEIGHTS]->tensor.data : NULL;
    int64_t height = kernel_of(conv, 0), width = kernel_of(conv, 1);
    for (int64_t channel = 0; channel < dims[0]; channel++) {
        double gain = branch->sign, shift = 0;
        for (int i = 0; i < branch->map_count; i++) {
            const struct tensor *by = &constant_of(branch->maps[i])->tensor;
            double number = tensor_get(by, channel % tensor_count(by));
            shift += node_is(branch->maps[i], "Add") ? gain * number : 0;
            gain *= node_is(branch->maps[i], "Mul") ? number : 1;
        }
        if (conv && conv->inputs[BIAS])
            shift += gain * tensor_get(&conv->inputs[BIAS]->tensor, channel);
        biases[channel] += (float)shift;
        for (int64_t input = 0; input < dims[1]; input++) {
            float *to = (float *)weights->data +
                        ((channel * dims[1] + input) * dims[2] + corner[0]) * dims[3] + corner[1];
            for (int64_t i = 0; i < height * width; i++)
                to[i / width * dims[3] + i % width] +=
                    (float)(gain * (conv ? (double)*w++ : input == channel % dims[1]));
        }
    }
}

/* At once, since the next sum goes by how many users a value has. */
static void remove_branch(struct graph *graph, const struct branch *branch)
{
    for (int i = 0; i < branch->map_count; i++)
        graph_remove_node(graph, (struct node *)branch->maps[i]);
    if (branch->conv)
        graph_remove_node(graph, (struct node *)branch->conv);
}

static bool merge(struct builder *builder, struct node *sum, const struct branch *large,
                  const struct branch *small)
{
    int64_t corner[2];
    if (!large->conv || large->x != small->x || !find_corner(large->conv, small->conv, corner))
        return false;
    const struct shape *shape = &large->conv->inputs[WEIGHTS]->tensor.shape;
    struct value *weights = graph_add_constant(builder->graph, DTYPE_F32, shape);
    struct value *biases =
        graph_add_constant(builder->graph, DTYPE_F32, &(struct shape){1, {shape->dims[0]}});
    memset(weights->tensor.data, 0, tensor_bytes(&weights->tensor));
    memset(biases->tensor.data, 0, tensor_bytes(&biases->tensor));
    add_branch(large, (int64_t[2]){0}, &weights->tensor, biases->tensor.data);
    add_branch(small, corner, &weights->tensor, biases->tensor.data);
    builder_aim(builder, sum);
    struct value *merged =
        emit_copy(builder, large->conv, (struct value *[]){large->x, weights, biases, NULL});
    value_replace(builder->graph, sum->outputs[0], merged);
    graph_remove_node(builder->graph, sum);
    remove_branch(builder->graph, large);
    remove_branch(builder->graph, small);
    return true;
}

void merge_branches(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        if ((!node_is(node, "Add") && !node_is(node, "Sub")) ||
            value_rank(node->inputs[0]) != RANK || value_rank(node->inputs[1]) != RANK ||
            node->outputs[0]->tensor.dtype != DTYPE_F32 ||
            !dim_same(node->inputs[0]->tensor.shape.dims[RANK - 1],
                      node->inputs[1]->tensor.shape.dims[RANK - 1]))
            continue;
        struct branch left = branch_of(node->inputs[0], 1),
                      right = branch_of(node->inputs[1], node_is(node, "Sub") ? -1 : 1);
        if (!merge(builder, node, &left, &right))
            merge(builder, node, &right, &left);
    }
}
