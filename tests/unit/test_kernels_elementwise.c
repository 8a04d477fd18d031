/* Our GPU kernels that work element by element, run on the host. */
#include "engine/passes/passes.h"
#include "tests/gpu/kernel_sweep.h"

#include <math.h>

#define NUMBERS (LAUNCH_DTYPES & ~DTYPES(BOOL))
#define INTEGERS (NUMBERS & ~LAUNCH_FLOATS)
#define SIGNED (NUMBERS & ~DTYPES(U8))

struct function {
    const char *op;
    uint32_t dtypes;
};

static struct shape any_shape(struct fixture *fixture)
{
    return kernel_shape(fixture, (int)fixture_random(fixture, 0, 5), 1200);
}

/* Some shape that broadcasts to `whole`. */
static struct shape part_of(struct fixture *fixture, const struct shape *whole)
{
    if (fixture_random(fixture, 0, 2) == 0)
        return *whole;
    struct shape part = {(int)fixture_random(fixture, 0, whole->rank)};
    for (int i = 0; i < part.rank; i++)
        part.dims[i] = fixture_random(fixture, 0, 2) ? whole->dims[whole->rank - part.rank + i] : 1;
    return part;
}

/* Integers reach far enough to wrap, or else stay near enough to be equal often. */
static struct value *operand(struct fixture *fixture, enum dtype dtype, const struct shape *whole)
{
    struct shape shape = part_of(fixture, whole);
    double reach = dtype_in(dtype, INTEGERS) && fixture_random(fixture, 0, 1) ? 0x1p61 : 4;
    struct value *value = kernel_input(fixture, dtype, &shape, -reach, reach);
    if (shape_count(&shape) > 20)
        kernel_spoil(fixture, value);
    return value;
}

static const struct function unary[] = {
    {"Abs", NUMBERS}, {"Neg", SIGNED}, {"Sign", NUMBERS}, {"Relu", SIGNED}, {"Not", DTYPES(BOOL)},
    {"Ceil"},         {"Celu"},        {"Cos"},           {"Elu"},          {"Erf"},
    {"Exp"},          {"Floor"},       {"Gelu"},          {"HardSigmoid"},  {"HardSwish"},
    {"IsNaN"},        {"LeakyRelu"},   {"Log"},           {"Mish"},         {"Reciprocal"},
    {"Round"},        {"Selu"},        {"Sigmoid"},       {"Sin"},          {"Softplus"},
    {"Sqrt"},         {"Swish"},       {"Tanh"},
};

static void of_one_input(struct fixture *fixture, int seed)
{
    const struct function *function = &unary[seed % COUNT_OF(unary)];
    struct shape shape = any_shape(fixture);
    struct value *x =
        operand(fixture, kernel_dtype(fixture, function->dtypes ?: LAUNCH_FLOATS), &shape);
    struct value *y = emit(&fixture->builder, function->op, x);
    struct graph *graph = fixture->builder.graph;
    if (attr_find(y->producer, "alpha") && fixture_random(fixture, 0, 1))
        attr_set(graph, y->producer, ATTR_FLOAT("alpha", 0.6f));
    if (attr_find(y->producer, "approximate") && fixture_random(fixture, 0, 1))
        y = emit_with(&fixture->builder, "Gelu", ATTRS(ATTR_STRING("approximate", "tanh")), x);
    kernel_check(fixture, y, "elementwise", 1e-5);
}

static const struct function binary[] = {
    {"Add", NUMBERS},
    {"Sub", NUMBERS},
    {"Mul", NUMBERS},
    {"Div", LAUNCH_FLOATS},
    {"Min", NUMBERS},
    {"Max", NUMBERS},
    {"Equal", LAUNCH_DTYPES},
    {"Less", NUMBERS},
    {"LessOrEqual", NUMBERS},
    {"Greater", NUMBERS},
    {"GreaterOrEqual", NUMBERS},
    {"And", DTYPES(BOOL)},
    {"Or", DTYPES(BOOL)},
    {"Xor", DTYPES(BOOL)},
    {"BitwiseAnd", INTEGERS},
    {"BitwiseOr", INTEGERS},
    {"BitwiseXor", INTEGERS},
    {"PRelu", LAUNCH_FLOATS},
};

static void of_two_inputs(struct fixture *fixture, int seed)
{
    const struct function *function = &binary[seed % COUNT_OF(binary)];
    enum dtype dtype = kernel_dtype(fixture, function->dtypes);
    struct shape shape = any_shape(fixture);
    struct value *a = operand(fixture, dtype, &shape), *b = operand(fixture, dtype, &shape);
    if (tensor_count(&a->tensor) > 0)
        tensor_set(kernel_data(fixture, a), 0, tensor_get(kernel_data(fixture, b), 0));
    kernel_check(fixture, emit(&fixture->builder, function->op, a, b), "elementwise", 1e-7);
}

static void powers(struct fixture *fixture, int seed)
{
    struct shape shape = any_shape(fixture), part = part_of(fixture, &shape);
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_FLOATS);
    struct value *x = kernel_input(fixture, dtype, &shape, -2, 4);
    struct value *power = kernel_input(fixture, seed % 2 ? dtype : DTYPE_I64, &part, -2, 4);
    kernel_check(fixture, emit(&fixture->builder, "Pow", x, power), "elementwise", 1e-6);
}

static void integer_divisions(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    struct shape shape = any_shape(fixture);
    enum dtype dtype = kernel_dtype(fixture, INTEGERS);
    struct value *x = operand(fixture, dtype, &shape);
    tensor_set_int(kernel_data(fixture, x), 0, INT64_MIN);
    struct value *by = emit_scalar(builder, dtype, (double)sweep_pick(fixture, -7, -1, 1, 3));
    struct value *y = seed % 3 == 0
                          ? emit(builder, "Div", x, by)
                          : emit_with(builder, "Mod", ATTRS(ATTR_INT("fmod", seed % 3 - 1)), x, by);
    kernel_check(fixture, y, "elementwise", 0);

    assert_null(cuda_own_kernel(emit(builder, "Div", x, x)->producer));
    assert_null(cuda_own_kernel(emit(builder, "Mod", x, emit_scalar(builder, dtype, 0))->producer));
}

static void clips(struct fixture *fixture, int seed)
{
    (void)seed;
    struct shape shape = any_shape(fixture);
    enum dtype dtype = kernel_dtype(fixture, NUMBERS);
    struct value *x = operand(fixture, dtype, &shape), *bounds[2];
    for (int i = 0; i < 2; i++) {
        int64_t form = fixture_random(fixture, 0, 2);
        bounds[i] = form == 0   ? NULL
                    : form == 1 ? emit_scalar(&fixture->builder, dtype, 3 * i - 1)
                                : kernel_input(fixture, dtype, &(struct shape){0}, -3, 3);
    }
    kernel_check(fixture, emit(&fixture->builder, "Clip", x, bounds[0], bounds[1]), "elementwise",
                 0);
}

static void choices(struct fixture *fixture, int seed)
{
    (void)seed;
    struct shape shape = any_shape(fixture);
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_DTYPES);
    struct value *condition = operand(fixture, DTYPE_BOOL, &shape);
    struct value *a = operand(fixture, dtype, &shape), *b = operand(fixture, dtype, &shape);
    kernel_check(fixture, emit(&fixture->builder, "Where", condition, a, b), "elementwise", 0);
}

static void casts(struct fixture *fixture, int seed)
{
    (void)seed;
    struct shape shape = any_shape(fixture);
    enum dtype from = kernel_dtype(fixture, LAUNCH_DTYPES);
    enum dtype to = kernel_dtype(fixture, LAUNCH_DTYPES & ~(UINT32_C(1) << from));
    double reach = ldexp(1, (int)sweep_pick(fixture, 1, 9, 17, 33, from == DTYPE_F32 ? 64 : 61));
    struct value *x = kernel_input(fixture, from, &shape, -reach, reach);
    kernel_spoil(fixture, x);
    kernel_check(fixture, emit_cast(&fixture->builder, x, to), "elementwise", 0);
}

/* Each link takes the one before it, and some input, constant or earlier link. */
static void chains(struct fixture *fixture, int seed)
{
    static const char *const ops[] = {"Add",  "Sub", "Mul", "Max", "Min",  "PRelu", "Pow",
                                      "Tanh", "Erf", "Elu", "Abs", "Gelu", "Relu"};
    struct builder *builder = &fixture->builder;
    struct shape shape = any_shape(fixture), part = part_of(fixture, &shape);
    struct value *values[MAP_MAX_STEPS + 3] = {emit_scalar(builder, DTYPE_F32, 0.75),
                                               fixture_input(fixture, &part),
                                               fixture_input(fixture, &shape)};
    int count = 3;
    for (int64_t links = fixture_random(fixture, 2, MAP_MAX_STEPS); links > 0; links--, count++) {
        int64_t op = fixture_random(fixture, 0, COUNT_OF(ops) - 1);
        struct value *a = values[count - 1], *b = values[fixture_random(fixture, 0, count - 1)];
        values[count] = op > 6 ? emit(builder, ops[op], a)
                        : op == 6
                            ? emit(builder, "Pow", a, emit_scalar(builder, DTYPE_F32, 2 + seed % 2))
                        : op < 5 && fixture_random(fixture, 0, 1) ? emit(builder, ops[op], b, a)
                                                                  : emit(builder, ops[op], a, b);
    }
    graph_add_output(builder->graph, values[count - 1]);
    fuse_chains(builder);
    graph_prune(builder->graph);
    struct value *y = builder->graph->sink.inputs[0];
    assert_true(node_is(y->producer, "Chain"));
    kernel_check(fixture, y, "elementwise", 1e-4);
}

static void ranges(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_FLOATS | DTYPES(I32) | DTYPES(I64));
    double sign = seed % 2 ? 1 : -1;
    struct value *start = kernel_input(fixture, dtype, &(struct shape){0}, -9, 9);
    struct value *y = emit(builder, "Range", start, emit_scalar(builder, dtype, sign * 900),
                           emit_scalar(builder, dtype, sign * 2.3));
    kernel_check(fixture, y, "range", 1e-7);
}

/* It has no node of its own: it ends those that NVIDIA's libraries run. */
static void epilogues(struct fixture *fixture, int seed)
{
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_FLOATS);
    struct shape shape = kernel_shape(fixture, 2, 1200);
    const struct tensor *operands[4];
    for (int i = 0; i < 4; i++)
        operands[i] = kernel_data(
            fixture, kernel_input(fixture, dtype, i == 1 ? SHAPE(shape.dims[1]) : &shape, -3, 3));
    const struct tensor *x = operands[0], *y = operands[sweep_pick(fixture, 0, 2, 3)];
    const struct tensor *bias = fixture_random(fixture, 0, 2) ? operands[1] : NULL;
    const struct tensor *residual = fixture_random(fixture, 0, 2) ? operands[2] : NULL;
    struct activation activation = {seed % (ACTIVATION_GELU_TANH + 1), 0.25f, 0.5f};

    double *expected = arena_new(&fixture->arena, double, shape_count(&shape));
    for (int64_t i = 0; i < shape_count(&shape); i++)
        expected[i] = activation_apply(
            &activation, tensor_get(x, i) + (bias ? tensor_get(bias, i % shape.dims[1]) : 0) +
                             (residual ? tensor_get(residual, i) : 0));
    struct epilogue epilogue = {dtype,
                                shape.dims[0],
                                shape.dims[1],
                                x->data,
                                bias ? bias->data : NULL,
                                residual ? residual->data : NULL,
                                y->data,
                                activation};
    assert_int_equal(launch_epilogue(NULL, &epilogue), 0);
    kernel_finish_launches();
    for (int64_t i = 0; i < shape_count(&shape); i++)
        assert_true(fabs(tensor_get(y, i) - expected[i]) <=
                    (kernel_rounding(dtype) / 2 + 1e-6) * (1 + fabs(expected[i])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        KERNEL_SWEEP(of_one_input, 16 * COUNT_OF(unary)),
        KERNEL_SWEEP(of_two_inputs, 24 * COUNT_OF(binary)),
        KERNEL_SWEEP(powers, 30),
        KERNEL_SWEEP(integer_divisions, 90),
        KERNEL_SWEEP(clips, 100),
        KERNEL_SWEEP(choices, 60),
        KERNEL_SWEEP(casts, 250),
        KERNEL_SWEEP(chains, 100),
        KERNEL_SWEEP(ranges, 20),
        KERNEL_SWEEP(epilogues, 150),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
