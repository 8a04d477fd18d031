#include "engine/outputs.h"

#include "engine/graph/bounds.h"
#include "engine/graph/op.h"
#include "engine/graph/ranked.h"
#include "engine/runtime/samples.h"

#include <math.h>
#include <string.h>

/* By id, the QuantizeLinear whose elements a value holds, in whatever shape; or NULL. */
static const struct node **find_quantizers(const struct graph *graph)
{
    const struct node **quantizers =
        arena_new(graph->arena, const struct node *, graph->value_count);
    graph_each_node(node, graph) {
        if (node_is(node, "QuantizeLinear") && node->outputs[0])
            quantizers[node->outputs[0]->id] = node;
        else if ((node->op->flags & OP_VIEW || node_is(node, "Transpose")) && node->outputs[0])
            quantizers[node->outputs[0]->id] = quantizers[node->inputs[0]->id];
    }
    return quantizers;
}

static void take_quantization(const struct node *node, struct port *port)
{
    if (node && (!value_as_scalar(node->inputs[1], &port->scale) ||
                 (node->inputs[2] && !value_as_scalar(node->inputs[2], &port->zero_point))))
        port->scale = 0;
}

void outputs_find_meanings(const struct graph *graph, struct port *ports)
{
    const struct bounds *bounds = bounds_of_outputs(graph);
    const struct node **quantizers = find_quantizers(graph);
    for (int i = 0; i < graph->sink.input_count; i++) {
        struct port *port = &ports[i];
        double low = bounds[i].low, high = bounds[i].high;
        take_quantization(quantizers[graph->sink.inputs[i]->id], port);
        bool is_percentage = !port->scale && low == 0 && fabs(high / 100 - 1) < BOUNDS_ROUNDING;
        port->scale = is_percentage ? 0.01 : port->scale;
        port->is_probability =
            port->dtype != DTYPE_BYTES &&
            (is_percentage || (low >= -BOUNDS_ROUNDING && high <= 1 + BOUNDS_ROUNDING));
    }
}

void outputs_take_shapes(const struct graph *graph, struct port *ports)
{
    for (int i = 0; i < graph->sink.input_count; i++) {
        const struct value *value = graph->sink.inputs[i];
        struct port *port = &ports[i];
        if (value_rank(value) == RANK_UNKNOWN)
            continue;
        if (value_rank(value) != port->shape.rank)
            memset(port->dim_names, 0, sizeof port->dim_names);
        port->shape = value->tensor.shape;
        for (int axis = 0; axis < port->shape.rank; axis++) {
            if (dim_is_constant(port->shape.dims[axis]))
                port->dim_names[axis] = NULL;
            else
                port->shape.dims[axis] = -1;
        }
    }
}

void outputs_find_ranked(const struct graph *graph, struct port *ports)
{
    const bool *are_ranked = ranked_outputs(graph);
    for (int i = 0; i < graph->sink.input_count; i++)
        ports[i].is_ranked = are_ranked[i];
}

bool output_has_shares(const struct tensor *result, enum precision precision, bool has_classes)
{
    const struct shape *shape = &result->shape;
    int64_t width = shape_span(shape, shape->rank > 1, shape->rank), count = tensor_count(result);
    if (!dtype_in(result->dtype, DTYPES_FLOAT) || width < 2)
        return false;
    double tolerance =
        tensor_tolerance(result, precision) / (dtype_size(result->dtype) > 2 ? 10 : 1);
    bool has_fraction = false; /* made-up integers are 0 or 1, and may add up to 1 by chance */
    for (int64_t first = 0; first < count; first += width) {
        double sum = 0;
        for (int64_t i = first; i < first + width; i++) {
            double share = tensor_get(result, i);
            if (share < 0)
                return false;
            has_fraction |= share > 0 && share < 1;
            sum += share;
        }
        if (!(fabs(sum - 1) <= tolerance))
            return false;
    }
    return has_fraction || has_classes;
}
