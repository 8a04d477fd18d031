/* The CPU's matrix products, against the reference. */
#include "tests/unit/support/sweep.h"

#include "engine/cpu/cpu.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define TOLERANCE 3e-6

static void check_product(struct fixture *f, struct value *a, struct value *b, const char *kernel)
{
    struct value *y = emit(&f->builder, "MatMul", a, b);
    assert_non_null(y->producer);
    const struct shape *shape = &b->tensor.shape;
    if (shape->rank > 1)
        node_set_input(f->builder.graph, y->producer, 2,
                       sweep_optional(f, SHAPE(shape->dims[shape->rank - 1])));
    node_set_input(f->builder.graph, y->producer, 3, sweep_optional(f, &y->tensor.shape));
    sweep_activate(f, y);
    sweep_check(f, y, kernel, TOLERANCE, "%s by %s", shape_string(&a->tensor.shape),
                shape_string(shape));
}

static void check_constant(int64_t rows, int64_t depth, int64_t columns)
{
    struct fixture f;
    fixture_start(&f, rows * 1000 + columns);
    struct value *a = fixture_input(&f, SHAPE(rows, depth));
    check_product(&f, a, fixture_constant(&f, SHAPE(depth, columns)), "matmul");
}

static void every_tile_matches(void **state)
{
    (void)state;
    static const int64_t columns[] = {3, 8, 9, 16, 17, 32, 41, 48, 63, 64, 65, 144, 257};
    for (int64_t rows = 1; rows <= 17; rows++)
        for (int i = 0; i < COUNT_OF(columns); i++)
            check_constant(rows, 2 + (rows + i) % 11, columns[i]);
}

static void blocks_and_parts_match(void **state)
{
    (void)state;
    check_constant(1, 1100, 300);
    check_constant(7, 513, 200);
    check_constant(1100, 20, 33);
    check_constant(300, 600, 9);
    check_constant(70, 64, 330);
}

static void batches_broadcast(void **state)
{
    (void)state;
    const struct shape *operands[][2] = {
        {SHAPE(2, 3, 13, 8), SHAPE(2, 3, 8, 13)},
        {SHAPE(2, 1, 7, 5), SHAPE(3, 5, 70)},
        {SHAPE(3, 4, 9), SHAPE(9, 33)},
        {SHAPE(9), SHAPE(2, 9, 17)},
        {SHAPE(2, 5, 9), SHAPE(9)},
        {SHAPE(6, 530), SHAPE(2, 530, 260)},
        {SHAPE(200, 64), SHAPE(64, 40)},
        {SHAPE(5, 40, 32), SHAPE(5, 32, 80)},
    };
    for (int i = 0; i < COUNT_OF(operands); i++) {
        struct fixture f;
        fixture_start(&f, i);
        struct value *a = fixture_input(&f, operands[i][0]);
        check_product(&f, a, fixture_input(&f, operands[i][1]), "batched-matmul");
    }
}

static void doubles_keep_their_digits(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 1);
    const struct shape *shapes[] = {SHAPE(3, 41, 50), SHAPE(3, 50, 33), SHAPE(33),
                                    SHAPE(3, 41, 33)};
    struct value *in[4];
    for (int i = 0; i < 4; i++)
        in[i] = emit_cast(&f.builder, fixture_input(&f, shapes[i]), DTYPE_F64);
    struct value *y = emit(&f.builder, "MatMul", in[0], in[1], in[2], in[3]);
    y->producer->activation = (struct activation){ACTIVATION_TANH};
    sweep_check(&f, y, "openblas-matmul", 1e-13, "FP64");
}

struct heads {
    int64_t batch, count, queries, keys, depth, width;
};

/*
 * The three ways in which exporters turn [batch, key, head, depth] to have a column for each key.
 */
static struct value *emit_keys(struct fixture *f, struct heads h, int style)
{
    struct builder *builder = &f->builder;
    if (style == 0)
        return fixture_input(f, SHAPE(h.batch, 1, h.depth, h.keys));
    struct value *k = fixture_input(f, SHAPE(h.batch, h.keys, h.count, h.depth));
    if (style == 1)
        return emit_transpose(builder, k, INTS(0, 2, 3, 1));
    k = emit(builder, "Reshape", emit_transpose(builder, k, INTS(0, 2, 1, 3)),
             emit_ints(builder, INTS(-1, h.keys, h.depth)));
    k = emit(builder, "Reshape", emit_transpose(builder, k, INTS(0, 2, 1)),
             emit_ints(builder, INTS(h.batch, h.count, h.depth, h.keys)));
    return emit(builder, "Mul", emit_scalar(builder, DTYPE_F32, 0.7), k);
}

/* A full mask hides all the keys from its first query. */
static struct value *emit_mask(struct fixture *f, struct heads h, int style)
{
    const struct shape *shapes[] = {SHAPE(h.batch, 1, 1, h.keys), SHAPE(h.count, h.queries, h.keys),
                                    SHAPE(h.queries, 1)};
    struct value *mask = fixture_constant(f, shapes[style]);
    for (int64_t i = 0; i < tensor_count(&mask->tensor); i++)
        if (i % 5 == 4 || (style == 1 && i < h.keys))
            tensor_set(&mask->tensor, i, -INFINITY);
    return mask;
}

static void attention_is_fused_and_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 72; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *builder = &f.builder;
        struct heads h = {fixture_random(&f, 1, 2), fixture_random(&f, 2, 3),
                          sweep_pick(&f, 2, 7, 50), sweep_pick(&f, 1, 5, 16, 70),
                          sweep_pick(&f, 1, 8, 19), sweep_pick(&f, 1, 16, 33)};
        if (seed < 2)
            h = (struct heads){1, 2, 100, 530, 4, 4};
        struct value *q = fixture_input(&f, SHAPE(h.batch, h.queries, h.count, h.depth));
        struct value *v = fixture_input(&f, SHAPE(h.batch, h.keys, h.count, h.width));
        struct value *y = emit(builder, "MatMul", emit_transpose(builder, q, INTS(0, 2, 1, 3)),
                               emit_keys(&f, h, seed % 3));
        y = emit(builder, "Div", y, emit_scalar(builder, DTYPE_F32, 0.5));
        if (seed % 4 < 3)
            y = emit(builder, "Add", emit_mask(&f, h, seed % 4), y);
        y = emit(builder, "Softmax", y);
        if (seed / 4 % 2)
            y = emit(builder, "Where", emit(builder, "IsNaN", y),
                     emit_scalar(builder, DTYPE_F32, 0), y);
        y = emit(builder, "MatMul", y, emit_transpose(builder, v, INTS(0, 2, 1, 3)));
        y = seed % 5 ? emit_transpose(builder, y, INTS(0, 2, 1, 3)) : y;
        sweep_check_optimized(&f, y, "FusedAttention", TOLERANCE, "seed %d", seed);
    }
}

/* Whole chunks of keys are then hidden, and past `shown` so are all the keys of a query. */
static void attention_in_a_window_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 12; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *builder = &f.builder;
        int64_t length = fixture_random(&f, 150, 230), reach = sweep_pick(&f, 0, 9, 70);
        int64_t shown = seed % 3 ? length : 60, width = sweep_pick(&f, 16, 40, 50, 100);
        struct value *mask = fixture_constant(&f, SHAPE(seed % 4 ? length : 1, length));
        for (int64_t i = 0; i < tensor_count(&mask->tensor); i++)
            if (llabs(i / length - i % length) > reach || i % length >= shown)
                tensor_set(&mask->tensor, i, seed % 2 ? -INFINITY : -FLT_MAX);
        struct value *q = fixture_input(&f, SHAPE(2, length, 20));
        struct value *k = fixture_input(&f, SHAPE(2, length, 20));
        struct value *v = fixture_input(&f, SHAPE(2, length, width));
        struct value *y = emit(builder, "MatMul", q, emit_transpose(builder, k, INTS(0, 2, 1)));
        y = emit(builder, "MatMul", emit(builder, "Softmax", emit(builder, "Add", y, mask)), v);
        sweep_check_optimized(&f, y, "FusedAttention", TOLERANCE, "seed %d", seed);
    }
}

static void attention_whose_weights_are_wanted_stays_apart(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 1);
    struct value *x = fixture_input(&f, SHAPE(2, 6, 6));
    struct value *weights = emit(&f.builder, "Softmax", emit(&f.builder, "MatMul", x, x));
    graph_add_output(f.builder.graph, weights);
    sweep_check_optimized(&f, emit(&f.builder, "MatMul", weights, x), "MatMul Softmax MatMul",
                          TOLERANCE, "weights");
}

static struct value *pair_up(struct fixture *f, struct value *y)
{
    attr_set(f->builder.graph, y->producer, ATTR_INT("paired", 1));
    return y;
}

/* Without AVX-512 the mark is ignored. */
#define PAIRED(kernel) (cpu_has_wide_vectors(cpu_backend(NULL)) ? "paired-" kernel : (kernel))

static void paired_products_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 40; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t rows = seed < 2 ? 270 : fixture_random(&f, 1, 20);
        int64_t depth = seed < 2 ? 20 : sweep_pick(&f, 1, 2, 47, 96, 529, 1100);
        int64_t columns = sweep_pick(&f, 1, 16, 30, 48, 65, 130);
        struct value *y =
            emit(&f.builder, "MatMul", fixture_input(&f, SHAPE(rows, depth)),
                 fixture_constant(&f, SHAPE(depth, columns)), sweep_optional(&f, SHAPE(columns)),
                 sweep_optional(&f, SHAPE(rows, columns)));
        sweep_activate(&f, y);
        sweep_check(&f, pair_up(&f, y), PAIRED("matmul"), TOLERANCE, "seed %d", seed);
    }
}

static void paired_convolutions_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 8; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t channels = sweep_pick(&f, 33, 130, 600), strides[] = {1 + seed % 2, 1 + seed / 4};
        struct value *y = emit_with(
            &f.builder, "Conv",
            ATTRS(ATTR_INT("channels_last", 1), ATTR_INTS("strides", strides, 2)),
            fixture_input(&f, SHAPE(2, 5, 4, channels)),
            fixture_constant(&f, SHAPE(100, channels, 1, 1)), sweep_optional(&f, SHAPE(100)));
        sweep_check(&f, pair_up(&f, y), PAIRED("conv"), TOLERANCE, "seed %d", seed);
    }
}

static struct value *small_weights(struct fixture *f, const struct shape *shape)
{
    struct value *value = fixture_constant(f, shape);
    for (int64_t i = 0; i < shape_count(shape); i++)
        ((float *)value->tensor.data)[i] /= 8;
    return value;
}

static void recurrent_layers_match(void **state)
{
    (void)state;
    static const char *const ops[] = {"RNN", "GRU", "LSTM"}, *const directions[] = {
                                                                 "forward", "reverse",
                                                                 "bidirectional"};
    static const char *const functions[] = {"HardSigmoid", "Relu", "LeakyRelu",
                                            "Sigmoid",     "Tanh", "Relu"};
    for (int seed = 0; seed < 72; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int cell = seed % 3, ways = seed / 3 % 3 == 2 ? 2 : 1;
        int64_t steps = fixture_random(&f, 1, 5), batch = sweep_pick(&f, 1, 3, 7),
                size = sweep_pick(&f, 5, 16, 64, 131);
        int64_t width = size * (int[]){1, 3, 4}[cell];
        struct value *in[8] = {fixture_input(&f, SHAPE(steps, batch, 30))};
        in[1] = small_weights(&f, SHAPE(ways, width, 30));
        in[2] = small_weights(&f, SHAPE(ways, width, size));
        in[3] = seed % 5 ? fixture_constant(&f, SHAPE(ways, 2 * width)) : NULL;
        in[4] = seed % 2 ? graph_add_constant(f.builder.graph, DTYPE_I32, SHAPE(batch)) : NULL;
        for (int64_t row = 0; in[4] && row < batch; row++)
            tensor_set_int(&in[4]->tensor, row, fixture_random(&f, 0, steps));
        in[5] = sweep_optional(&f, SHAPE(ways, batch, size));
        in[6] = sweep_optional(&f, SHAPE(ways, batch, size));
        in[7] = sweep_optional(&f, SHAPE(ways, 3 * size));
        struct attr attrs[5] = {ATTR_STRING("direction", directions[seed / 3 % 3])},
                    *next = attrs + 1;
        if (cell > 0)
            *next++ = ATTR_INT(cell == 1 ? "linear_before_reset" : "input_forget", seed / 9 % 2);
        if (seed % 4 == 0)
            *next++ = ATTR_FLOAT("clip", 0.7f);
        if (seed >= 54)
            *next = (struct attr){"activations", ATTR_KIND_STRINGS, ways * (cell + 1),
                                  .strings = functions};
        struct value **out =
            emit_node(&f.builder, ops[cell], attrs, in, cell == 2 ? 8 : 6, cell == 2 ? 3 : 2);
        for (int i = 1; i < (cell == 2 ? 3 : 2); i++)
            graph_add_output(f.builder.graph, out[i]);
        sweep_check(&f, seed % 7 < 3 ? pair_up(&f, out[0]) : out[0], "recurrent", TOLERANCE,
                    "seed %d", seed);
    }
}

/* Flushing is what keeps them fast. A product of 1e-10 shows that a core did not flush. */
static void denormal_weights_count_as_zero_in_kernels_only(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 1);
    struct value *a = fixture_input(&f, SHAPE(256, 64)), *b = fixture_constant(&f, SHAPE(64, 64));
    for (int i = 0; i < 256 * 64; i++) {
        tensor_set(&f.inputs[0], i, 1e30);
        tensor_set(&b->tensor, i / 4, 1e-40);
    }
    graph_add_output(f.builder.graph, emit(&f.builder, "MatMul", a, b));
    struct tensor y;
    fixture_run(&f, cpu_backend(NULL), sweep_team(2), &y);
    for (int i = 0; i < 256 * 64; i++)
        assert_true(tensor_get(&y, i) == 0);
    fixture_run(&f, NULL, NULL, &y);
    assert_true(tensor_get(&y, 0) > 0);
    fixture_end(&f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_matches),
        cmocka_unit_test(blocks_and_parts_match),
        cmocka_unit_test(batches_broadcast),
        cmocka_unit_test(doubles_keep_their_digits),
        cmocka_unit_test(attention_is_fused_and_matches),
        cmocka_unit_test(attention_in_a_window_matches),
        cmocka_unit_test(attention_whose_weights_are_wanted_stays_apart),
        cmocka_unit_test(paired_products_match),
        cmocka_unit_test(paired_convolutions_match),
        cmocka_unit_test(recurrent_layers_match),
        cmocka_unit_test(denormal_weights_count_as_zero_in_kernels_only),
    };
    return cmocka_run_group_tests(tests, sweep_setup, sweep_teardown);
}
