/* Elementwise nodes, and chains of them: each becomes the steps of one launch. */
#include "engine/cuda/nodes/nodes.h"
#include "engine/ops/fused/chain.h"

#define INTEGERS (LAUNCH_DTYPES & ~LAUNCH_FLOATS)

static const struct function {
    const char *op;
    enum map_function function;
    uint32_t dtypes; /* of the first input */
} functions[] = {
    {"Cast", MAP_IDENTITY, LAUNCH_DTYPES},
    {"Abs", MAP_ABS, LAUNCH_DTYPES},
    {"Neg", MAP_NEG, LAUNCH_DTYPES},
    {"Sign", MAP_SIGN, LAUNCH_DTYPES},
    {"Add", MAP_ADD, LAUNCH_DTYPES},
    {"Sub", MAP_SUB, LAUNCH_DTYPES},
    {"Mul", MAP_MUL, LAUNCH_DTYPES},
    {"Div", MAP_DIV, LAUNCH_DTYPES},
    {"Min", MAP_MIN, LAUNCH_DTYPES},
    {"Max", MAP_MAX, LAUNCH_DTYPES},
    {"Equal", MAP_EQUAL, LAUNCH_DTYPES},
    {"Less", MAP_LESS, LAUNCH_DTYPES},
    {"LessOrEqual", MAP_LESS_OR_EQUAL, LAUNCH_DTYPES},
    {"Greater", MAP_GREATER, LAUNCH_DTYPES},
    {"GreaterOrEqual", MAP_GREATER_OR_EQUAL, LAUNCH_DTYPES},
    {"Where", MAP_WHERE, LAUNCH_DTYPES},
    {"Relu", MAP_MAX, INTEGERS}, /* an operand that is left out is 0 */
    {"Not", MAP_NOT, INTEGERS},
    {"And", MAP_AND, INTEGERS},
    {"Or", MAP_OR, INTEGERS},
    {"Xor", MAP_XOR, INTEGERS},
    {"BitwiseAnd", MAP_AND, INTEGERS},
    {"BitwiseOr", MAP_OR, INTEGERS},
    {"BitwiseXor", MAP_XOR, INTEGERS},
    {"Mod", MAP_MOD, INTEGERS},
    {"Ceil", MAP_CEIL, LAUNCH_FLOATS},
    {"Celu", MAP_CELU, LAUNCH_FLOATS},
    {"Cos", MAP_COS, LAUNCH_FLOATS},
    {"Elu", MAP_ELU, LAUNCH_FLOATS},
    {"Selu", MAP_ELU, LAUNCH_FLOATS},
    {"Erf", MAP_ERF, LAUNCH_FLOATS},
    {"Exp", MAP_EXP, LAUNCH_FLOATS},
    {"Floor", MAP_FLOOR, LAUNCH_FLOATS},
    {"IsNaN", MAP_IS_NAN, LAUNCH_FLOATS},
    {"Log", MAP_LOG, LAUNCH_FLOATS},
    {"Mish", MAP_MISH, LAUNCH_FLOATS},
    {"Pow", MAP_POW, LAUNCH_FLOATS},
    {"PRelu", MAP_PRELU, LAUNCH_FLOATS},
    {"Reciprocal", MAP_RECIPROCAL, LAUNCH_FLOATS},
    {"Round", MAP_ROUND, LAUNCH_FLOATS},
    {"Sin", MAP_SIN, LAUNCH_FLOATS},
    {"Softplus", MAP_SOFTPLUS, LAUNCH_FLOATS},
    {"Sqrt", MAP_SQRT, LAUNCH_FLOATS},
};

/* To divide an integer by 0 is an error, which only the CPU reports. */
static bool may_divide_by_zero(const struct node *node)
{
    if (!(node_is(node, "Div") || node_is(node, "Mod")) || works_on(node, LAUNCH_FLOATS))
        return false;
    const struct tensor *divisor = &node->inputs[1]->tensor;
    for (int64_t i = 0; divisor->data && i < tensor_count(divisor); i++)
        if (tensor_get_int(divisor, i) == 0)
            return true;
    return !divisor->data;
}

/* Sets all but the operands. */
static bool function_of(const struct node *node, struct map_step *step)
{
    step->function = MAP_ACTIVATION;
    if (works_on(node, LAUNCH_FLOATS) && activation_of(node, &step->activation))
        return true;
    step->activation.alpha = attr_float(node, "alpha");
    step->activation.beta = node_is(node, "Selu") ? attr_float(node, "gamma") : 1;
    for (int i = 0; i < COUNT_OF(functions); i++) {
        if (node_is(node, functions[i].op) && works_on(node, functions[i].dtypes)) {
            step->function = attr_int(node, "fmod") ? MAP_FMOD : functions[i].function;
            return !may_divide_by_zero(node);
        }
    }
    return false;
}

/* With bounds that an activation cannot hold. */
static void map_clip(const struct node *node, struct element_map *map)
{
    map->steps[0] = (struct map_step){MAP_IDENTITY, .operands = {{MAP_INPUT, 0}}};
    for (int i = 1; i <= 2; i++) {
        if (!node->inputs[i])
            continue;
        int last = map->step_count++ - 1;
        map->steps[last + 1] = (struct map_step){i == 1 ? MAP_MAX : MAP_MIN,
                                                 .operands = {{MAP_STEP, last}, {MAP_INPUT, i}}};
    }
}

static bool map_node(const struct node *node, struct element_map *map)
{
    struct map_step *step = &map->steps[map->step_count++];
    if (!function_of(node, step)) {
        if (!node_is(node, "Clip"))
            return false;
        map_clip(node, map);
        return true;
    }
    if (step->function == MAP_ACTIVATION)
        map->input_count = 1;
    for (int i = 0; i < map->input_count; i++)
        step->operands[i] = (struct map_operand){MAP_INPUT, i};
    return true;
}

static struct map_operand operand_from(struct source source)
{
    static const enum map_source sources[] = {
        [SOURCE_INPUT] = MAP_INPUT, [SOURCE_LINK] = MAP_STEP, [SOURCE_SCALAR] = MAP_CONSTANT};
    return (struct map_operand){sources[source.kind], source.index, source.scalar};
}

static bool map_chain(const struct node *chain, struct element_map *map)
{
    _Static_assert((int)CHAIN_MAX_LINKS <= MAP_MAX_STEPS, "each link is a step");
    struct link links[CHAIN_MAX_LINKS];
    chain_links(chain, links);
    graph_each_node(node, attr_find(chain, "body")->graph) {
        const struct link *link = &links[map->step_count];
        struct map_step *step = &map->steps[map->step_count++];
        if (!function_of(node, step))
            return false;
        step->operands[0] = operand_from(link->a);
        if (link->kind == LINK_BINARY)
            step->operands[1] = operand_from(link->b);
        else if (step->function == MAP_POW)
            step->operands[1].constant = link->unary.kind == UNARY_SQUARE ? 2 : 3;
    }
    return true;
}

static bool map_of(const struct node *node, struct element_map *map)
{
    *map = (struct element_map){node->input_count};
    if (!(node->op->flags & OP_ELEMENTWISE) || node->input_count > MAP_MAX_INPUTS ||
        !has_only_dtypes(node, LAUNCH_DTYPES))
        return false;
    return node_is(node, "Chain") ? map_chain(node, map) : map_node(node, map);
}

static bool accepts(const struct node *node)
{
    return map_of(node, &(struct element_map){0});
}

static bool prepare(struct preparation *preparation)
{
    struct element_map *map = arena_new(preparation->arena, struct element_map, 1);
    preparation->state = map;
    return map_of(preparation->node, map);
}

static bool run(const struct call *call)
{
    struct element_map map = *(const struct element_map *)call->state;
    for (int i = 0; i < map.input_count; i++)
        map.inputs[i] = call->in[call->in[i] ? i : 0]; /* no step reads a bound that is left out */
    map.y = call->out[0];
    return cuda_launched(call, launch_map(cuda_stream(call), &map));
}

const struct kernel cuda_elementwise = {"elementwise", accepts, prepare, NULL, run, ALL_INPUTS};

/* ---- Range ----------------------------------------------------------------------------------- */

static bool accepts_range(const struct node *node)
{
    return node_is(node, "Range") && works_on(node, LAUNCH_DTYPES);
}

static bool run_range(const struct call *call)
{
    return cuda_launched(call,
                         launch_range(cuda_stream(call), call->out[0], call->in[0], call->in[2]));
}

const struct kernel cuda_range = {"range", accepts_range, .run = run_range};
