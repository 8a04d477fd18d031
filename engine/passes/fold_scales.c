/*
 * Folds a per-channel scale or shift into the weights and bias of the layer before it. That covers
 * batch normalization, which import has made a Mul and an Add, and the bias of a dense layer.
 */
#include "engine/passes/passes.h"

#include "engine/passes/transposes.h"

#include <float.h>
#include <math.h>

/* A network whose channels are last has one after each layer, and one before the next. */
enum { MOST_TRANSPOSES = 3 };

/* Where a layer has its output channels. */
struct layer {
    struct node *node;
    int output_axis, weight_axis; /* the first is after any Transposes */
    int64_t channels;
};

static bool as_layer(struct value *value, struct layer *layer, int transposes)
{
    struct node *node = value->producer;
    int rank = value_rank(value);
    if (!node || !has_one_reader(value) || value != node->outputs[0] || rank < 1 ||
        value->tensor.dtype != DTYPE_F32 || node->activation.kind)
        return false;
    const int64_t *perm = transpose_perm(node);
    if (perm) {
        if (transposes == 0 || !as_layer(node->inputs[0], layer, transposes - 1))
            return false;
        int axis = 0;
        while (perm[axis] != layer->output_axis)
            axis++;
        layer->output_axis = axis;
        return true;
    }
    *layer = (struct layer){node, rank - 1};
    if (node_is(node, "Conv") || (node_is(node, "ConvTranspose") && attr_int(node, "group") == 1)) {
        layer->output_axis = attr_int(node, "channels_last") ? rank - 1 : 1;
        layer->weight_axis = node_is(node, "ConvTranspose");
    } else if (node_is(node, "MatMul") && value_rank(node->inputs[WEIGHTS]) == 2) {
        layer->weight_axis = 1;
    } else if (!node_is(node, "LayerNormalization") ||
               axis_of(attr_int(node, "axis"), rank) != rank - 1) {
        return false;
    }
    layer->channels = value->tensor.shape.dims[layer->output_axis];
    for (int i = WEIGHTS; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        int axis = i == WEIGHTS ? layer->weight_axis : 0;
        if (input && (i > BIAS || !value_is_constant(input) || value_rank(input) <= axis ||
                      input->tensor.shape.dims[axis] != layer->channels ||
                      (node_is(node, "LayerNormalization") && value_rank(input) != 1)))
            return false;
    }
    return layer->channels > 0;
}

static bool is_per_channel(const struct value *value, const struct layer *layer, bool divides)
{
    if (!value_is_constant(value) || !broadcasts_along(value, value_rank(layer->node->outputs[0]),
                                                       layer->output_axis, layer->channels))
        return false;
    const struct tensor *tensor = &value->tensor;
    for (int64_t i = 0; i < tensor_count(tensor); i++)
        if (!isfinite(tensor_get(tensor, i)) || (divides && tensor_get(tensor, i) == 0))
            return false;
    return true;
}

static float largest_magnitude(const struct value *constant)
{
    const float *data = constant ? constant->tensor.data : NULL;
    float largest = 0;
    for (int64_t i = 0, count = data ? tensor_count(&constant->tensor) : 0; i < count; i++)
        largest = fabsf(data[i]) > largest ? fabsf(data[i]) : largest;
    return largest;
}

/* It goes by the largest factor, as those of a network's dead channels are all but 0. */
static bool can_scale(const struct layer *layer, const struct tensor *by, bool divides)
{
    double largest = 0;
    for (int64_t i = 0; i < tensor_count(by); i++)
        largest = fmax(largest, fabs(divides ? 1 / tensor_get(by, i) : tensor_get(by, i)));
    return is_moderate(largest) &&
           (largest <= 1 || largest * largest_magnitude(layer->node->inputs[WEIGHTS]) <= FLT_MAX);
}

/* A large shift rounds the sums away, as a mask is meant to, and a later one cannot undo that. */
static bool can_shift(const struct layer *layer, const struct value *by)
{
    return largest_magnitude(by) <= LARGEST_SHIFT &&
           largest_magnitude(layer->node->inputs[BIAS]) <= LARGEST_SHIFT;
}

/* Applies `op` to an input of the layer, which reads as `absent` if it is left out. */
static void update(struct graph *graph, const struct layer *layer, int input, float absent, char op,
                   const struct tensor *by)
{
    const struct value *old = layer->node->inputs[input];
    struct shape shape = old ? old->tensor.shape : (struct shape){1, {layer->channels}};
    struct value *new = graph_add_constant(graph, DTYPE_F32, &shape);
    int64_t inner = shape_span(&shape, (input == WEIGHTS ? layer->weight_axis : 0) + 1, shape.rank);
    const float *from = old ? old->tensor.data : NULL, *operands = by->data;
    float *to = new->tensor.data;
    int64_t operand_count = tensor_count(by);
    for (int64_t i = 0, run = 0, count = shape_count(&shape); i < count; run++) {
        run = run < operand_count ? run : 0;
        float operand = operands[run];
        for (int64_t end = i + inner; i < end; i++) {
            float x = from ? from[i] : absent;
            to[i] = op == 'M'   ? x * operand
                    : op == 'D' ? x / operand
                    : op == 'A' ? x + operand
                                : x - operand;
        }
    }
    node_drop_input(graph, layer->node, input);
    node_set_input(graph, layer->node, input, new);
}

static bool fold(struct graph *graph, struct node *node, int side)
{
    struct layer layer;
    const struct value *operand = node->inputs[1 - side];
    if (!as_layer(node->inputs[side], &layer, MOST_TRANSPOSES) ||
        !is_per_channel(operand, &layer, node_is(node, "Div")))
        return false;
    char op = node->op->name[0];
    bool scales = op == 'M' || op == 'D';
    const struct value *weights = layer.node->inputs[WEIGHTS];
    if (scales && weights && weights->user_count > 1)
        return false; /* each layer would get a copy */
    if (scales ? !can_scale(&layer, &operand->tensor, op == 'D') : !can_shift(&layer, operand))
        return false;
    if (scales)
        update(graph, &layer, WEIGHTS, 1, op, &operand->tensor);
    if (!scales || layer.node->inputs[BIAS])
        update(graph, &layer, BIAS, 0, op, &operand->tensor);
    value_replace(graph, node->outputs[0], node->inputs[side]);
    graph_remove_node(graph, node);
    return true;
}

void fold_scales(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        bool commutes = node_is(node, "Mul") || node_is(node, "Add");
        if ((commutes || node_is(node, "Div") || node_is(node, "Sub")) &&
            !fold(builder->graph, node, 0) && commutes)
            fold(builder->graph, node, 1);
    }
}
