/* FP32 functions of one element, and of two with broadcasting. */
#include "engine/cpu/grid.h"
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"

/* The cost of an element, on average over the functions. */
enum { FUNCTION_COST = 2 };

/* ---- Of one element -------------------------------------------------------------------------- */

struct function {
    const struct routines *routines;
    bool is_activation;
    struct activation activation;
    enum unary_kind kind;
};

static bool function_of(const struct node *node, struct function *function)
{
    static const char *const names[] = {
        [UNARY_ABS] = "Abs",   [UNARY_NEG] = "Neg",
        [UNARY_SQRT] = "Sqrt", [UNARY_RECIPROCAL] = "Reciprocal",
        [UNARY_EXP] = "Exp",   [UNARY_ERF] = "Erf",
    };
    if (node->input_count == 0 || !node->inputs[0] || node->inputs[0]->tensor.dtype != DTYPE_F32)
        return false;
    function->is_activation = activation_of(node, &function->activation);
    for (int kind = 0; kind < COUNT_OF(names); kind++) {
        function->kind = kind;
        if (names[kind] && node_is(node, names[kind]))
            return true;
    }
    double power;
    if (node_is(node, "Pow") && value_as_scalar(node->inputs[1], &power)) {
        function->kind = power == 2 ? UNARY_SQUARE : UNARY_CUBE;
        return power == 2 || power == 3;
    }
    return function->is_activation;
}

static bool accepts_unary(const struct node *node)
{
    return function_of(node, &(struct function){0});
}

static bool prepare_unary(struct preparation *preparation)
{
    struct function *function = arena_new(preparation->arena, struct function, 1);
    function->routines = routines_of(preparation->backend);
    preparation->state = function;
    return function_of(preparation->node, function);
}

static void run_unary_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct function *function = call->state;
    const float *x = input_floats(call, 0) + begin;
    float *y = (float *)call->out[0]->data + begin;
    if (function->is_activation)
        function->routines->activate(&function->activation, x, y, 1, end - begin, 0);
    else
        function->routines->unary(function->kind, x, y, end - begin);
}

static bool run_unary(const struct call *call)
{
    parallel_arithmetic(call->team, tensor_count(call->out[0]), FUNCTION_COST, run_unary_range,
                        call);
    return true;
}

const struct kernel cpu_unary = {"unary", accepts_unary, prepare_unary, NULL, run_unary, INPUT(0)};

/* ---- Of two ---------------------------------------------------------------------------------- */

static int binary_kind_of(const struct node *node)
{
    static const char *const names[] = {
        [BINARY_ADD] = "Add", [BINARY_SUB] = "Sub", [BINARY_MUL] = "Mul",     [BINARY_DIV] = "Div",
        [BINARY_MIN] = "Min", [BINARY_MAX] = "Max", [BINARY_PRELU] = "PRelu",
    };
    for (int kind = 0; node->input_count == 2 && kind < COUNT_OF(names); kind++)
        if (node_is_f32(node, names[kind]))
            return kind;
    return -1;
}

static bool accepts_binary(const struct node *node)
{
    return binary_kind_of(node) >= 0;
}

struct binary {
    enum binary_kind kind;
    struct grid grid;
};

static void plan_binary(const struct call *call, struct kernel_plan *plan)
{
    const struct shape *shape = &call->out[0]->shape;
    struct view views[] = {view_broadcast(&call->in[0]->shape, shape),
                           view_broadcast(&call->in[1]->shape, shape)};
    struct binary *binary = arena_new(plan->arena, struct binary, 1);
    *binary = (struct binary){binary_kind_of(call->node), grid_of(shape, views, 2)};
    plan->params = binary;
}

static void run_binary_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct binary *binary = call->params;
    const int64_t *steps = binary->grid.strides[0], *strides = binary->grid.strides[1];
    while (begin < end) {
        struct grid_block block = grid_block_at(&binary->grid, begin, end);
        routines->binary(&(struct binary_block){
            binary->kind,
            block.rows,
            block.columns,
            {input_floats(call, 0) + block.offsets[0], strides[0], steps[0]},
            {input_floats(call, 1) + block.offsets[1], strides[1], steps[1]},
            (float *)call->out[0]->data + begin,
        });
        begin += block.rows * block.columns;
    }
}

static bool run_binary(const struct call *call)
{
    parallel_arithmetic(call->team, tensor_count(call->out[0]), 1, run_binary_range, call);
    return true;
}

const struct kernel cpu_binary = {"binary",    accepts_binary, prepare_routines,
                                  plan_binary, run_binary,     INPUT(0) | INPUT(1)};
