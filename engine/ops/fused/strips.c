#include "engine/ops/fused/strips.h"

#include "engine/graph/infer.h"

static const struct graph *body_of(const struct call *call)
{
    return attr_find(call->node, "body")->graph;
}

bool strips_of(const struct call *call, struct strips *strips)
{
    const struct tensor *last = call->in[0];
    strips->count = 0;
    graph_each_node(node, body_of(call)) {
        int layer = strips->count++;
        for (int i = 0; i < node->input_count; i++) {
            const struct value *value = node->inputs[i];
            strips->in[layer][i] = !value   ? NULL
                                   : i == 0 ? last
                                   : i == 3 ? call->in[1]
                                            : &value->tensor;
        }
        for (int i = 0; i < node->output_count; i++)
            strips->out[layer][i] = &strips->results[layer][i];
        struct call *inner = &strips->calls[layer];
        *inner = *call;
        inner->node = node;
        inner->in = strips->in[layer];
        inner->out = strips->out[layer];
        if (!infer_call(inner))
            return node_blame(node, call->error);
        last = inner->out[0];
    }
    strips->results[strips->count - 1][0].data = call->out[0]->data;
    return true;
}

static bool infer(const struct call *call)
{
    struct strips strips;
    if (!strips_of(call, &strips))
        return false;
    call->out[0]->shape = strips.results[strips.count - 1][0].shape;
    return true;
}

/* A back end that packs the weights of the body must have a kernel for this node too. */
static bool run(const struct call *call)
{
    struct strips strips;
    if (!strips_of(call, &strips))
        return false;
    for (int i = 0; i < strips.count; i++) {
        const struct call *layer = &strips.calls[i];
        struct tensor *y = layer->out[0];
        if (node_is(layer->node, "Conv") && !layer->in[1]->data)
            return error_fail(call->error, ERROR_UNSUPPORTED,
                              "disable the pass fuse_strips on this device");
        if (i + 1 < strips.count && !(y->data = call_scratch(call, tensor_count(y), sizeof(float))))
            return false;
        strips.out[i][1] = NULL;
        if (tensor_count(y) > 0 && !layer->node->op->run(layer))
            return false;
    }
    return true;
}

static double flops(const struct call *call)
{
    struct strips strips;
    double sum = 0;
    for (int i = 0, ok = strips_of(call, &strips); ok && i < strips.count; i++)
        sum += strips.calls[i].node->op->flops(&strips.calls[i]);
    return sum;
}

const struct op strips_ops[] = {
    {"Strips", "f f? -> f", .attributes = "body:g! middle:i!", .flags = OP_INTERNAL | OP_ANY_RANK,
     .infer = infer, .run = run, .flops = flops},
    {0},
};
