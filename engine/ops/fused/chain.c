#include "engine/ops/fused/chain.h"

#include "engine/graph/infer.h"

/* ---- Links ----------------------------------------------------------------------------------- */

static bool unary_of(const struct node *node, struct unary *unary)
{
    static const char *const names[] = {
        [UNARY_ABS] = "Abs",     [UNARY_NEG] = "Neg",
        [UNARY_SQRT] = "Sqrt",   [UNARY_RECIPROCAL] = "Reciprocal",
        [UNARY_EXP] = "Exp",     [UNARY_ERF] = "Erf",
        [UNARY_LOG] = "Log",     [UNARY_SOFTPLUS] = "Softplus",
        [UNARY_MISH] = "Mish",   [UNARY_SIGN] = "Sign",
        [UNARY_FLOOR] = "Floor", [UNARY_CEIL] = "Ceil",
        [UNARY_ROUND] = "Round", [UNARY_SIN] = "Sin",
        [UNARY_COS] = "Cos",
    };
    for (int kind = 0; kind < COUNT_OF(names); kind++) {
        unary->kind = kind;
        if (names[kind] && node_is(node, names[kind]))
            return true;
    }
    double power;
    if (node_is(node, "Pow") && value_as_scalar(node->inputs[1], &power)) {
        unary->kind = power == 2 ? UNARY_SQUARE : UNARY_CUBE;
        return power == 2 || power == 3;
    }
    float alpha = attr_float(node, "alpha"),
          gamma = node_is(node, "Selu") ? attr_float(node, "gamma") : 1;
    *unary = (struct unary){UNARY_ELU, gamma * alpha, node_is(node, "Celu") ? 1 / alpha : 1, gamma};
    return node_is(node, "Elu") || node_is(node, "Selu") || node_is(node, "Celu");
}

bool link_of(const struct node *node, struct link *link)
{
    static const char *const names[] = {
        [BINARY_ADD] = "Add", [BINARY_SUB] = "Sub", [BINARY_MUL] = "Mul",     [BINARY_DIV] = "Div",
        [BINARY_MIN] = "Min", [BINARY_MAX] = "Max", [BINARY_PRELU] = "PRelu",
    };
    if (!(node->op->flags & OP_ELEMENTWISE))
        return false;
    *link = (struct link){LINK_BINARY, .a = {SOURCE_INPUT, 0}, .b = {SOURCE_INPUT, 1}};
    for (int kind = 0; node->input_count == 2 && kind < COUNT_OF(names); kind++) {
        link->binary = kind;
        if (node_is(node, names[kind]))
            return true;
    }
    link->kind = activation_of(node, &link->activation) ? LINK_ACTIVATION : LINK_UNARY;
    return link->kind == LINK_ACTIVATION || unary_of(node, &link->unary);
}

static struct source source_of(const struct graph *body, const struct value *value)
{
    if (value_is_constant(value))
        return (struct source){SOURCE_SCALAR, .scalar = (float)tensor_get(&value->tensor, 0)};
    int index = 0;
    if (value->is_input) {
        while (body->inputs[index] != value)
            index++;
        return (struct source){SOURCE_INPUT, index};
    }
    for (const struct node *node = body->first; node != value->producer; node = node->next)
        index++;
    return (struct source){SOURCE_LINK, index};
}

int chain_links(const struct node *chain, struct link links[CHAIN_MAX_LINKS])
{
    const struct graph *body = attr_find(chain, "body")->graph;
    int count = 0;
    graph_each_node(node, body) {
        struct link *link = &links[count++];
        link_of(node, link);
        link->a = source_of(body, node->inputs[0]);
        if (link->kind == LINK_BINARY)
            link->b = source_of(body, node->inputs[1]);
    }
    return count;
}

/* ---- The operator ---------------------------------------------------------------------------- */

static void convert(const struct tensor *to, const struct tensor *from)
{
    for (int64_t i = 0, count = tensor_count(from); i < count; i++)
        tensor_set(to, i, tensor_get(from, i));
}

/* `values` has a tensor for each value of the body. */
static bool run_link(const struct call *call, const struct node *link, struct tensor *values)
{
    const struct tensor *in[3] = {0};
    for (int i = 0; i < link->input_count; i++)
        in[i] = link->inputs[i] ? &values[link->inputs[i]->id] : NULL;
    struct tensor *out = &values[link->outputs[0]->id];
    struct call inner = *call;
    inner.node = link;
    inner.in = in;
    inner.out = &out;
    if (!infer_call(&inner))
        return node_blame(link, call->error);
    out->data = call_scratch(call, tensor_count(out), sizeof(float));
    return out->data && link->op->run(&inner);
}

static bool run(const struct call *call)
{
    const struct graph *body = attr_find(call->node, "body")->graph;
    struct tensor *values = call_scratch(call, body->value_count, sizeof *values);
    if (!values)
        return false;
    for (int i = 0; i < body->value_count; i++)
        values[i] = body->values[i]->tensor;
    for (int i = 0; i < body->input_count; i++) {
        struct tensor *input = &values[body->inputs[i]->id];
        input->shape = call->in[i]->shape;
        if (!(input->data = call_scratch(call, tensor_count(input), sizeof(float))))
            return false;
        convert(input, call->in[i]);
    }
    graph_each_node(node, body)
        if (!run_link(call, node, values))
            return false;
    convert(call->out[0], &values[body->sink.inputs[0]->id]);
    return true;
}

static double flops(const struct call *call)
{
    double sum = 0;
    graph_each_node(node, attr_find(call->node, "body")->graph)
        sum += (double)tensor_count(call->out[0]);
    return sum;
}

const struct op chain_ops[] = {
    {"Chain", "T* -> T", .types = {DTYPES(F32) | DTYPES(F16) | DTYPES(BF16)},
     .attributes = "body:g!", .flags = OP_INTERNAL | OP_ELEMENTWISE, .run = run, .flops = flops},
    {0},
};
