/* The CPU's elementwise functions, reductions and moves, against the reference. */
#include "tests/unit/support/sweep.h"

#include "engine/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TOLERANCE 1e-6

static const char *const functions[] = {
    "Relu", "LeakyRelu", "Sigmoid", "Tanh",       "Swish", "HardSigmoid", "HardSwish", "Gelu",
    "Abs",  "Neg",       "Sqrt",    "Reciprocal", "Exp",   "Erf",         "Log",       "Softplus",
    "Mish", "Elu",       "Selu",    "Celu",       "Sin",   "Cos"};

static struct value *emit_function(struct fixture *f, int which, struct value *x)
{
    struct builder *builder = &f->builder;
    switch (which - COUNT_OF(functions)) {
    case 0: return emit_with(builder, "Gelu", ATTRS(ATTR_STRING("approximate", "tanh")), x);
    case 1:
        return emit(builder, "Clip", x, emit_scalar(builder, DTYPE_F32, -2),
                    emit_scalar(builder, DTYPE_F32, 6));
    case 2: return emit(builder, "Pow", x, emit_scalar(builder, DTYPE_F32, 2));
    case 3: return emit(builder, "Pow", x, emit_scalar(builder, DTYPE_F32, 3));
    default: return emit(builder, functions[which], x);
    }
}

/* Each scale is checked apart, or large results would hide the errors of small ones. */
static void functions_match_at_every_scale(void **state)
{
    (void)state;
    static const float scales[] = {1e-10f, 1e-3f, 0.6f, 2, 5, 12, 200, 1e10f};
    for (int which = 0; which < COUNT_OF(functions) + 4; which++) {
        for (int i = 0; i < COUNT_OF(scales); i++) {
            struct fixture f;
            fixture_start(&f, i);
            int64_t count = i == 3 ? 20001 : 100 + which;
            struct value *x = fixture_input(&f, SHAPE(count));
            float *data = f.inputs[0].data;
            for (int64_t j = 0; j < count; j++)
                data[j] *= scales[i];
            data[5] = NAN;
            data[6] = INFINITY;
            data[7] = 0;
            /* An exponential magnifies the rounding of its argument. */
            sweep_check(&f, emit_function(&f, which, x), "unary",
                        scales[i] == 200 ? 1e-5 : TOLERANCE, "function %d at scale %g", which,
                        scales[i]);
        }
    }
}

static struct shape random_shape(struct fixture *f, int64_t most_elements)
{
    struct shape shape = {(int)fixture_random(f, 1, 5)};
    int first = (int)fixture_random(f, 0, 4);
    for (int i = 0; i < shape.rank; i++) {
        int64_t size = min_i64(sweep_pick(f, 1, 2, 3, 4, 8, 16, 17, 70, 300), most_elements);
        shape.dims[(first + i) % shape.rank] = size;
        most_elements /= size;
    }
    return shape;
}

/* One case in ten is large enough for two cores. */
static struct shape shape_for(struct fixture *f, int seed)
{
    return random_shape(f, seed % 10 ? 2000 : 70000);
}

static struct value *broadcast_input(struct fixture *f, const struct shape *full)
{
    int dropped = (int)sweep_pick(f, 0, 0, 0, 1, full->rank);
    struct shape shape = {full->rank - dropped};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = fixture_random(f, 0, 3) ? full->dims[dropped + i] : 1;
    return fixture_input(f, &shape);
}

static void arithmetic_broadcasts(void **state)
{
    (void)state;
    static const char *const ops[] = {"Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu"};
    for (int seed = 0; seed < 280; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        struct value *a = broadcast_input(&f, &shape), *b = broadcast_input(&f, &shape);
        if (tensor_count(&f.inputs[seed % 2]) > 1)
            tensor_set(&f.inputs[seed % 2], 1, NAN);
        sweep_check(&f, emit(&f.builder, ops[seed % 7], a, b), "binary", 0, "%s of %s and %s",
                    ops[seed % 7], shape_string(&a->tensor.shape), shape_string(&b->tensor.shape));
    }
}

static void logarithms_tell_denormals_from_zero(void **state)
{
    (void)state;
    const float numbers[] = {1e-40f, 0x1p-149f, -1e-40f, -0.0f, -INFINITY, 1, 3e38f};
    struct fixture f;
    fixture_start(&f, 0);
    struct value *x = fixture_input(&f, SHAPE(COUNT_OF(numbers)));
    memcpy(f.inputs[0].data, numbers, sizeof numbers);
    sweep_check(&f, emit(&f.builder, "Log", x), "unary", TOLERANCE, "Log");
}

static void rounding_is_exact(void **state)
{
    (void)state;
    static const char *const ops[] = {"Floor", "Ceil", "Round", "Sign"};
    const float sizes[] = {0,    1e-40f,     0.49999997f, 0.5f,  1,        1.5f,
                           2.5f, 8388607.5f, 8388609,     3e38f, INFINITY, NAN};
    for (int op = 0; op < COUNT_OF(ops); op++) {
        /* One at a time, as large ones would hide the others. */
        for (int i = 0; i < 2 * COUNT_OF(sizes); i++) {
            struct fixture f;
            fixture_start(&f, 0);
            struct value *x = fixture_input(&f, SHAPE(1));
            float number = *(float *)f.inputs[0].data = i % 2 ? -sizes[i / 2] : sizes[i / 2];
            sweep_check(&f, emit(&f.builder, ops[op], x), "unary", 0, "%s of %g", ops[op], number);
        }
    }
}

static void waves_keep_their_digits_at_large_angles(void **state)
{
    (void)state;
    for (int power = 8; power < 32; power++) {
        struct fixture f;
        fixture_start(&f, power);
        struct value *x = fixture_input(&f, SHAPE(200));
        for (int64_t i = 0; i < 200; i++)
            ((float *)f.inputs[0].data)[i] *= ldexpf(1, power);
        sweep_check(&f, emit(&f.builder, power % 2 ? "Sin" : "Cos", x), "unary", 1e-7, "2^%d",
                    power);
    }
}

/* Each link uses the last, and a binary one any earlier value too, on either side. */
static void chains_match_their_links(void **state)
{
    (void)state;
    static const char *const ops[] = {"Add", "Mul", "Max", "Sub", "Tanh", "Relu", "Neg", "Elu"};
    for (int seed = 0; seed < 100; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        struct value *values[32] = {emit_scalar(&f.builder, DTYPE_F32, 0.75)};
        int count = 1;
        while (count < 2 + seed % 7)
            values[count++] = broadcast_input(&f, &shape);
        values[count++] = fixture_input(&f, &shape);
        if (shape_count(&shape) > 2) {
            tensor_set(&f.inputs[count - 2], 0, NAN);
            tensor_set(&f.inputs[count - 2], 1, seed % 2 ? INFINITY : -INFINITY);
        }
        for (int64_t end = count + sweep_pick(&f, 2, 3, 6, 20); count < end; count++) {
            int64_t op = fixture_random(&f, 0, 7), side = op < 4 && fixture_random(&f, 0, 1);
            struct value *operands[2];
            operands[side] = values[count - 1];
            operands[!side] = values[fixture_random(&f, 0, count - 1)];
            values[count] = emit_node(&f.builder, ops[op], NULL, operands, 1 + (op < 4), 1)[0];
        }
        sweep_check_optimized(&f, values[count - 1], "*Chain*", 1e-5, "seed %d", seed);
    }
}

/* The pass cannot tell that a free axis will be broadcast. */
static void chains_spread_an_operand_of_a_function(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 0);
    struct value *x = fixture_input(&f, SHAPE(5, 1)), *y = fixture_input(&f, SHAPE(5, 40));
    x->tensor.shape.dims[1] = graph_new_symbol(f.builder.graph);
    sweep_check_optimized(&f, emit(&f.builder, "Add", emit(&f.builder, "Exp", x), y), "Chain",
                          TOLERANCE, "a free axis");
}

static void reductions_match(void **state)
{
    (void)state;
    static const char *const ops[] = {"ReduceSum",  "ReduceMean", "ReduceSumSquare",
                                      "ReduceL2",   "ReduceMax",  "ReduceMin",
                                      "ReduceMean", "ReduceL1",   "ReduceLogSumExp"};
    for (int seed = 0; seed < 450; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        struct value *x = fixture_input(&f, &shape);
        /* Sums that cancel would have no digits to compare. */
        for (int64_t i = 0; i < shape_count(&shape); i++)
            ((float *)f.inputs[0].data)[i] += seed % 2 ? 2 : -2;
        if (seed % 4 == 0)
            tensor_set(&f.inputs[0], fixture_random(&f, 0, shape_count(&shape) - 1), NAN);
        int64_t axes[MAX_RANK];
        int count = 0;
        for (int axis = 0; axis < shape.rank; axis++)
            if (fixture_random(&f, 0, 1))
                axes[count++] = axis;
        const struct attr *attrs =
            ATTRS(ATTR_INT("keepdims", fixture_random(&f, 0, 1)),
                  ATTR_INT("noop_with_empty_axes", fixture_random(&f, 0, 1)));
        struct value *y =
            emit_with(&f.builder, ops[seed % 9], attrs, x, emit_ints(&f.builder, axes, count));
        sweep_check(&f, y, "reduce", TOLERANCE, "seed %d, %s", seed, shape_string(&shape));
    }
}

static void sums_of_exponentials_do_not_overflow(void **state)
{
    (void)state;
    const float numbers[4][4] = {{-INFINITY, -INFINITY, -INFINITY, -INFINITY},
                                 {-INFINITY, INFINITY, 1, 2},
                                 {-INFINITY, 900, 899, -900},
                                 {-INFINITY, -700, -INFINITY, -701}};
    for (int axis = 0; axis < 2; axis++) {
        struct fixture f;
        fixture_start(&f, 0);
        struct value *x = fixture_input(&f, SHAPE(4, 4));
        memcpy(f.inputs[0].data, numbers, sizeof numbers);
        sweep_check(&f, emit(&f.builder, "ReduceLogSumExp", x, emit_ints(&f.builder, INTS(axis))),
                    "reduce", TOLERANCE, "axis %d", axis);
    }
}

static void running_sums_are_exact(void **state)
{
    (void)state;
    for (int seed = 0; seed < 100; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        struct value *x = emit(&f.builder, "Neg", fixture_input(&f, &shape)); /* overwritten */
        struct value *axis =
            emit_scalar(&f.builder, DTYPE_I64, (double)fixture_random(&f, -shape.rank, -1));
        const struct attr *attrs = ATTRS(ATTR_INT("exclusive", fixture_random(&f, 0, 1)),
                                         ATTR_INT("reverse", fixture_random(&f, 0, 1)));
        sweep_check(&f, emit_with(&f.builder, "CumSum", attrs, x, axis), "running-sum", 0,
                    "seed %d, %s", seed, shape_string(&shape));
    }
}

/* Half of the cases are full of ties, and of numbers that are hard to order. */
static void extremes_are_found(void **state)
{
    (void)state;
    const float awkward[] = {0, -0.0f, 1e-40f, -1e-40f, 1, -1, INFINITY, -INFINITY, NAN, -NAN};
    for (int seed = 0; seed < 240; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        struct value *x = fixture_input(&f, &shape), *y;
        int64_t kinds = sweep_pick(&f, 0, 0, 0, 4, 8, 10);
        for (int64_t i = 0; kinds && i < shape_count(&shape); i++)
            ((float *)f.inputs[0].data)[i] = awkward[fixture_random(&f, 0, kinds - 1)];
        if (seed % 3 == 0) {
            int64_t k = fixture_random(&f, 1, shape.dims[shape.rank - 1]);
            struct value **top = emit_node(&f.builder, "TopK", ATTRS(ATTR_INT("largest", seed % 2)),
                                           VALUES(x, emit_ints(&f.builder, INTS(k))), 2);
            int64_t first = fixture_random(&f, 0, 1);
            if (fixture_random(&f, 0, 1))
                graph_add_output(f.builder.graph, top[!first]);
            y = top[first];
        } else {
            const struct attr *attrs = ATTRS(ATTR_INT("axis", fixture_random(&f, -shape.rank, -1)));
            y = emit_with(&f.builder, seed % 3 == 1 ? "ArgMax" : "ArgMin", attrs, x);
        }
        sweep_check(&f, y, "extreme", 0, "seed %d, %s", seed, shape_string(&shape));
    }
}

static void softmax_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 100; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        struct value *x = fixture_input(&f, &shape);
        float *data = f.inputs[0].data;
        for (int64_t i = 0; i < shape_count(&shape); i++)
            data[i] = i % 7 == 3 ? -INFINITY : data[i] * 8 - 500;
        const struct attr *attrs = ATTRS(ATTR_INT("axis", fixture_random(&f, -shape.rank, -1)));
        sweep_check(&f, emit_with(&f.builder, seed % 3 ? "Softmax" : "LogSoftmax", attrs, x),
                    "softmax", TOLERANCE, "seed %d, %s", seed, shape_string(&shape));
    }
}

static void layer_normalization_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 60; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        const struct shape *shape = SHAPE(seed % 5 ? 3 : 40, sweep_pick(&f, 1, 5),
                                          sweep_pick(&f, 7, 16, 24, 33, 64, 70, 96, 200));
        struct value *x = fixture_input(&f, shape);
        /* With this mean, a variance from the sum of squares would be off by 1e-3. */
        for (int64_t i = 0; i < shape_count(shape); i++)
            ((float *)f.inputs[0].data)[i] += i / shape_span(shape, 1, 3) % 3 ? 0 : 50;
        const struct shape *inner =
            seed % 2 ? SHAPE(shape->dims[2]) : SHAPE(shape->dims[1], shape->dims[2]);
        struct value *scale = sweep_optional(&f, inner), *shift = sweep_optional(&f, inner);
        struct value *y = emit_with(&f.builder, "LayerNormalization",
                                    ATTRS(ATTR_INT("axis", -inner->rank)), x, scale, shift);
        sweep_check(&f, y, "layer-norm", 3e-5, "seed %d, %s", seed, shape_string(shape));
    }
}

static void resizing_matches(void **state)
{
    (void)state;
    static const char *const modes[] = {"nearest", "linear", "cubic"}, *const coordinates[] = {
                                                                           "half_pixel",
                                                                           "align_corners",
                                                                           "asymmetric"};
    for (int seed = 0; seed < 54; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        const struct shape *shape = SHAPE(2, fixture_random(&f, 4, 9), fixture_random(&f, 4, 9),
                                          sweep_pick(&f, 1, 5, 16, 70));
        struct value *sizes =
            emit_ints(&f.builder, INTS(2, sweep_pick(&f, 2, 3, 10, 24), fixture_random(&f, 1, 20),
                                       seed % 4 ? shape->dims[3] : sweep_pick(&f, 19, 75, 147)));
        const struct attr *attrs =
            ATTRS(ATTR_STRING("mode", modes[seed % 3]),
                  ATTR_STRING("coordinate_transformation_mode", coordinates[seed / 3 % 3]),
                  ATTR_INT("antialias", seed % 3 && seed % 2));
        struct value *y =
            emit_with(&f.builder, "Resize", attrs, fixture_input(&f, shape), NULL, NULL, sizes);
        sweep_check(&f, y, "resize", seed % 3 ? TOLERANCE : 0, "seed %d", seed);
    }
}

static void transposes_move_every_bit(void **state)
{
    (void)state;
    for (int seed = 0; seed < 200; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        int64_t perm[MAX_RANK] = {0};
        for (int i = 0; i < shape.rank; i++) {
            int64_t other = fixture_random(&f, 0, i);
            perm[i] = perm[other];
            perm[other] = i;
        }
        struct value *x = fixture_input(&f, &shape);
        tensor_set(&f.inputs[0], 0, 1e-40);
        sweep_check(&f, emit_transpose(&f.builder, x, perm, shape.rank), "transpose", 0,
                    "seed %d, %s", seed, shape_string(&shape));
    }
}

static void parts_join_and_split(void **state)
{
    (void)state;
    for (int seed = 0; seed < 100; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = shape_for(&f, seed);
        int64_t axis = fixture_random(&f, 0, shape.rank - 1),
                sizes[] = {shape.dims[axis], fixture_random(&f, 0, 1), 1};
        struct value *parts[3];
        for (int i = 0; i < 3; i++) {
            shape.dims[axis] = sizes[i];
            parts[i] = fixture_input(&f, &shape);
        }
        const struct attr *attrs = ATTRS(ATTR_INT("axis", axis - seed % 2 * shape.rank));
        struct value *whole = emit_node(&f.builder, "Concat", attrs, parts, 3, 1)[0];
        struct value *cuts = emit_ints(&f.builder, INTS(sizes[1], sizes[2], sizes[0]));
        struct value **pieces = emit_node(&f.builder, "Split", attrs, VALUES(whole, cuts), 3);
        graph_add_output(f.builder.graph, whole);
        graph_add_output(f.builder.graph, pieces[0]);
        graph_add_output(f.builder.graph, pieces[1]);
        sweep_check(&f, pieces[2], "concat", 0, "seed %d, %s", seed,
                    shape_string(&whole->tensor.shape));
    }
}

static void blocks_move_between_depth_and_space(void **state)
{
    (void)state;
    for (int seed = 0; seed < 18; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t block = fixture_random(&f, 1, 4);
        struct value *x = fixture_input(
            &f, SHAPE(2, 3 * block * block, 2 * block, sweep_pick(&f, 1, 5, 37) * block));
        const struct attr *attrs =
            ATTRS(ATTR_INT("blocksize", block),
                  seed % 3 == 1 ? ATTR_STRING("mode", "CRD") : (struct attr){0});
        sweep_check(&f, emit_with(&f.builder, seed % 3 ? "DepthToSpace" : "SpaceToDepth", attrs, x),
                    "transpose", 0, "seed %d", seed);
    }
}

/* Whole numbers from -50 to 50, as that type has them. */
static struct value *typed(struct fixture *f, struct value *x, enum dtype dtype)
{
    struct value *scaled = emit(&f->builder, "Mul", x, emit_scalar(&f->builder, DTYPE_F32, 50));
    return emit_cast(&f->builder, emit_cast(&f->builder, scaled, DTYPE_I32), dtype);
}

static enum dtype any_dtype(struct fixture *f)
{
    return sweep_pick(f, DTYPE_F32, DTYPE_F32, DTYPE_U8, DTYPE_F16, DTYPE_I64);
}

static void slices_and_expansions_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 100; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *builder = &f.builder;
        struct shape shape = shape_for(&f, seed / 2);
        struct value *x = seed % 2 ? broadcast_input(&f, &shape) : fixture_input(&f, &shape);
        x = typed(&f, x, any_dtype(&f));
        int64_t starts[MAX_RANK], ends[MAX_RANK], steps[MAX_RANK];
        for (int i = 0; i < shape.rank; i++) {
            steps[i] = sweep_pick(&f, 1, 1, 1, 2, -1, -3);
            starts[i] = fixture_random(&f, 0, shape.dims[i] / 3) ^ -(steps[i] < 0);
            ends[i] = steps[i] * INT32_MAX;
        }
        struct value *y =
            seed % 2 ? emit(builder, "Expand", x, emit_ints(builder, shape.dims, shape.rank))
                     : emit(builder, "Slice", x, emit_ints(builder, starts, shape.rank),
                            emit_ints(builder, ends, shape.rank), NULL,
                            emit_ints(builder, steps, shape.rank));
        sweep_check(&f, y, "copy", 0, "seed %d, %s", seed, shape_string(&shape));
    }
}

static void gathering_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 60; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = random_shape(&f, 2000);
        int64_t axis = fixture_random(&f, 0, shape.rank - 1), size = shape.dims[axis];
        struct value *indices = graph_add_constant(
            f.builder.graph, seed % 2 ? DTYPE_I32 : DTYPE_I64, SHAPE(3, seed % 10 ? 1 : 19));
        for (int64_t i = 0; i < tensor_count(&indices->tensor); i++)
            tensor_set_int(&indices->tensor, i, fixture_random(&f, -size, size - 1));
        struct value *x = fixture_input(&f, &shape);
        x = typed(&f, x, any_dtype(&f));
        sweep_check(&f, emit_with(&f.builder, "Gather", ATTRS(ATTR_INT("axis", axis)), x, indices),
                    "gather", 0, "seed %d, %s", seed, shape_string(&shape));
    }
}

/* Every half, the floats halfway between them, and those just to either side. */
static void halves_convert_exactly(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 0);
    struct value *x = fixture_input(&f, SHAPE(1 << 16, 4));
    float *data = f.inputs[0].data;
    for (int i = 0; i < 1 << 16; i++, data += 4) {
        data[0] = f16_to_float(i);
        data[1] = (i & 0x7fff) == 0x7bff ? copysignf(65520, data[0])
                                         : (data[0] + f16_to_float(i + 1)) / 2;
        data[2] = nextafterf(data[1], 0);
        data[3] = nextafterf(data[1], copysignf(INFINITY, data[1]));
    }
    struct value *halves = emit_cast(&f.builder, x, DTYPE_F16);
    graph_add_output(f.builder.graph, emit_cast(&f.builder, halves, DTYPE_F32));
    sweep_check(&f, halves, "mixed-types", 0, "halves");
}

static void mixed_types_broadcast(void **state)
{
    (void)state;
    static const char *const ops[] = {"Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual"};
    for (int seed = 0; seed < 84; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *builder = &f.builder;
        struct shape shape = shape_for(&f, seed);
        struct value *a = broadcast_input(&f, &shape), *c = broadcast_input(&f, &shape);
        struct value *b = emit(builder, "Round", broadcast_input(&f, &shape));
        tensor_set(&f.inputs[0], 0, seed % 3 ? (seed % 3 - 1) * 1e-40 : NAN);
        struct value *condition = emit(builder, ops[seed % 5], a, b);
        enum dtype dtype =
            sweep_pick(&f, DTYPE_BF16, DTYPE_BOOL, DTYPE_U8, DTYPE_I8, DTYPE_I32, DTYPE_I64);
        graph_add_output(builder->graph, condition);
        graph_add_output(builder->graph, emit_cast(builder, typed(&f, c, dtype), DTYPE_F32));
        sweep_check(&f, emit(builder, "Where", condition, seed % 2 ? a : c, seed % 2 ? c : b),
                    "mixed-types", 0, "seed %d, %s", seed, shape_string(&shape));
    }
}

static void the_reference_is_shared_among_cores(void **state)
{
    (void)state;
    for (int seed = 0; seed < 30; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct shape shape = random_shape(&f, 20000);
        struct value *a = typed(&f, broadcast_input(&f, &shape), DTYPE_I64);
        struct value *b = typed(&f, broadcast_input(&f, &shape), DTYPE_I64);
        struct value *y =
            seed % 3 ? emit(&f.builder, "Sub", a, b)
                     : emit(&f.builder, "Clip", a, NULL, emit_scalar(&f.builder, DTYPE_I64, 7));
        sweep_check(&f, y, "threaded-reference", 0, "seed %d, %s", seed, shape_string(&shape));
    }
}

/* Regions reach past the image or are turned over, and the last ones have too many samples. */
static void regions_are_aligned(void **state)
{
    (void)state;
    for (int seed = 0; seed < 24; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct value *x = fixture_input(&f, SHAPE(2, sweep_pick(&f, 1, 3, 17, 70), 9, 12));
        struct value *regions = fixture_input(&f, SHAPE(7, 4));
        struct value *images = graph_add_constant(f.builder.graph, DTYPE_I64, SHAPE(7));
        float *corners = f.inputs[1].data, end = seed < 21 ? 16 : 2000;
        for (int i = 0; i < 28; i++) {
            corners[i] = corners[i] * 10 + (i % 4 < 2 ? 4 : end);
            tensor_set_int(&images->tensor, i / 4, fixture_random(&f, 0, 1));
        }
        const struct attr *attrs =
            ATTRS(ATTR_INT("output_height", sweep_pick(&f, 1, 3, 11)),
                  ATTR_INT("output_width", sweep_pick(&f, 2, 7)),
                  ATTR_INT("sampling_ratio", seed % 3), ATTR_FLOAT("spatial_scale", 0.5f),
                  ATTR_STRING("coordinate_transformation_mode",
                              seed % 2 ? "half_pixel" : "output_half_pixel"));
        sweep_check(&f, emit_with(&f.builder, "RoiAlign", attrs, x, regions, images), "sample",
                    TOLERANCE, "seed %d", seed);
    }
}

static void grids_are_sampled(void **state)
{
    (void)state;
    static const char *const modes[] = {"linear", "cubic", "nearest"};
    static const char *const paddings[] = {"zeros", "border", "reflection"};
    for (int seed = 0; seed < 18; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct value *x =
            fixture_input(&f, SHAPE(2, sweep_pick(&f, 1, 3, 17, 70), sweep_pick(&f, 1, 9), 12));
        struct value *grid = fixture_input(&f, SHAPE(2, 7, sweep_pick(&f, 1, 23), 2));
        for (int64_t i = 0; i < tensor_count(&f.inputs[1]); i++)
            ((float *)f.inputs[1].data)[i] *= i == 3 ? NAN : i == 8 ? INFINITY : 1.4f;
        const struct attr *attrs = ATTRS(ATTR_STRING("mode", modes[seed % 3]),
                                         ATTR_STRING("padding_mode", paddings[seed / 3 % 3]),
                                         ATTR_INT("align_corners", seed % 2));
        sweep_check(&f, emit_with(&f.builder, "GridSample", attrs, x, grid), "sample", TOLERANCE,
                    "seed %d", seed);
    }
}

static void the_environment_can_only_lower_the_instruction_set(void **state)
{
    (void)state;
    unsetenv("INFERD_ISA");
    const char *best = engine_instruction_set();
    setenv("INFERD_ISA", "generic", 1);
    assert_string_equal(engine_instruction_set(), "generic");
    setenv("INFERD_ISA", "avx512", 1);
    assert_string_equal(engine_instruction_set(), best);
    assert_null(cpu_backend("mmx"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_environment_can_only_lower_the_instruction_set),
        cmocka_unit_test(functions_match_at_every_scale),
        cmocka_unit_test(arithmetic_broadcasts),
        cmocka_unit_test(logarithms_tell_denormals_from_zero),
        cmocka_unit_test(rounding_is_exact),
        cmocka_unit_test(waves_keep_their_digits_at_large_angles),
        cmocka_unit_test(chains_match_their_links),
        cmocka_unit_test(chains_spread_an_operand_of_a_function),
        cmocka_unit_test(reductions_match),
        cmocka_unit_test(sums_of_exponentials_do_not_overflow),
        cmocka_unit_test(extremes_are_found),
        cmocka_unit_test(running_sums_are_exact),
        cmocka_unit_test(softmax_matches),
        cmocka_unit_test(resizing_matches),
        cmocka_unit_test(layer_normalization_matches),
        cmocka_unit_test(transposes_move_every_bit),
        cmocka_unit_test(parts_join_and_split),
        cmocka_unit_test(blocks_move_between_depth_and_space),
        cmocka_unit_test(slices_and_expansions_match),
        cmocka_unit_test(gathering_matches),
        cmocka_unit_test(halves_convert_exactly),
        cmocka_unit_test(mixed_types_broadcast),
        cmocka_unit_test(the_reference_is_shared_among_cores),
        cmocka_unit_test(regions_are_aligned),
        cmocka_unit_test(grids_are_sampled),
    };
    return cmocka_run_group_tests(tests, sweep_setup, sweep_teardown);
}
