/* The CPU's kernels for bytes and BF16, and the passes that lead to them, against the reference. */
#include "tests/unit/support/sweep.h"

#include "engine/cpu/cpu.h"
#include "engine/cpu/narrow/extensions.h"
#include "engine/passes/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A level that lies halfway may round either way, in a few of a thousand elements. */
#define LEVEL_TOLERANCE 2e-3

static enum dtype pick_type(struct fixture *f)
{
    return (enum dtype)sweep_pick(f, DTYPE_U8, DTYPE_I8);
}

static int64_t lowest_of(enum dtype dtype)
{
    return dtype == DTYPE_I8 ? INT8_MIN : 0;
}

static struct value *zero_points(struct fixture *f, enum dtype dtype, const struct shape *shape)
{
    return fixture_integers(f, dtype, shape, lowest_of(dtype), lowest_of(dtype) + UINT8_MAX);
}

static struct value *zero_point(struct fixture *f, enum dtype dtype)
{
    return zero_points(f, dtype, &(struct shape){0});
}

/* Half of the inputs are all at the top of their range, where a short sum would overflow. */
static struct value *byte_input(struct fixture *f, enum dtype dtype, const struct shape *shape)
{
    struct value *value = fixture_input(f, shape);
    struct tensor *input = &f->inputs[f->builder.graph->input_count - 1];
    value->tensor.dtype = input->dtype = dtype;
    int64_t least = sweep_pick(f, 0, UINT8_MAX - 1);
    for (int64_t i = 0; i < shape_count(shape); i++)
        tensor_set_int(input, i, lowest_of(dtype) + fixture_random(f, least, UINT8_MAX));
    return value;
}

/* From those that never spill, through those that seldom do, to those that always do. */
static struct value *byte_weights(struct fixture *f, enum dtype dtype, const struct shape *shape)
{
    int64_t middle = lowest_of(dtype) + 128, reach = sweep_pick(f, 10, 33, 37, 64, 66, 128);
    struct value *w = fixture_integers(f, dtype, shape, middle - reach, middle + reach - 1);
    for (int64_t outliers = sweep_pick(f, 0, 0, 3); outliers > 0; outliers--)
        tensor_set_int(&w->tensor, fixture_random(f, 0, shape_count(shape) - 1),
                       middle + sweep_pick(f, INT8_MIN, INT8_MAX));
    return w;
}

static struct value *weight_zeros(struct fixture *f, enum dtype dtype, int64_t columns)
{
    switch (fixture_random(f, 0, 3)) {
    case 0: return zero_point(f, dtype);
    case 1: return zero_points(f, dtype, SHAPE(columns));
    default: return dtype == DTYPE_I8 ? NULL : emit_scalar(&f->builder, dtype, 128);
    }
}

/* ---- Products of bytes ----------------------------------------------------------------------- */

static struct value *emit_product(struct fixture *f, int64_t rows, int64_t depth, int64_t columns)
{
    enum dtype x = pick_type(f), w = pick_type(f);
    return emit(&f->builder, "MatMulInteger", byte_input(f, x, SHAPE(rows, depth)),
                byte_weights(f, w, SHAPE(depth, columns)), zero_point(f, x),
                weight_zeros(f, w, columns));
}

static void products_are_exact(void **state)
{
    (void)state;
    for (int seed = 0; seed < 200; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t rows = seed % 40 ? 1 + seed % 14 : 530, depth = fixture_random(&f, 1, 70);
        int64_t columns = sweep_pick(&f, 1, 8, 9, 16, 17, 32, 41, 64, 65, 144);
        sweep_check_optimized(&f, emit_product(&f, rows, depth, columns), "IntegerMatMul", 0,
                              "seed %d", seed);
    }
}

/* The limit is 128 for the weights that are added in 16 bits: two, or four. */
static void sums_on_the_edge_of_16_bits_are_exact(void **state)
{
    (void)state;
    static const int8_t groups[][4] = {
        {64, 64, 0, 0},   {64, 65, 0, 0},     {-64, -64, 0, 0},        {-64, -65, 0, 0},
        {32, 32, 32, 32}, {32, 32, 32, 33},   {-32, -32, -32, -33},    {127, -128, 127, -128},
        {127, 1, 1, 0},   {-128, 0, 0, -128}, {-128, -128, -128, -128}};
    for (int i = 0; i < COUNT_OF(groups); i++) {
        struct fixture f;
        fixture_start(&f, 1);
        struct value *x = byte_input(&f, DTYPE_U8, SHAPE(7, 64));
        memset(f.inputs[0].data, UINT8_MAX, tensor_bytes(&f.inputs[0]));
        struct value *w = fixture_integers(&f, DTYPE_I8, SHAPE(64, 1), 0, 0);
        for (int j = 0; j < 4; j++)
            tensor_set_int(&w->tensor, 10 + j / 2 * 4 + j % 2, groups[i][j]);
        sweep_check_optimized(&f, emit(&f.builder, "MatMulInteger", x, w), "IntegerMatMul", 0,
                              "group %d", i);
    }
}

static void shared_weights_keep_their_own_zero_points(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 3);
    struct value *w = byte_weights(&f, DTYPE_U8, SHAPE(40, 20)), *y = NULL;
    struct value *zeros[] = {zero_point(&f, DTYPE_U8), zero_point(&f, DTYPE_U8)};
    for (int i = 0; i < 3; i++) {
        if (y)
            graph_add_output(f.builder.graph, y);
        y = emit(&f.builder, "MatMulInteger", byte_input(&f, DTYPE_U8, SHAPE(5, 40)), w,
                 zero_point(&f, DTYPE_U8), zeros[i % 2]);
    }
    sweep_check_optimized(&f, y, "IntegerMatMul IntegerMatMul IntegerMatMul", 0, "shared");
}

struct windows {
    struct shape x, w; /* channels first */
    int64_t strides[3], dilations[3], pads[6];
};

static struct windows random_windows(struct fixture *f, int64_t channels, int64_t filters)
{
    int rank = (int)sweep_pick(f, 1, 2, 2, 3);
    struct windows windows = {{rank + 2, {fixture_random(f, 1, 2), channels}},
                              {rank + 2, {filters, channels}}};
    for (int i = 0; i < rank; i++) {
        int64_t kernel = windows.w.dims[2 + i] = fixture_random(f, 1, 3);
        windows.strides[i] = sweep_pick(f, 1, 1, 2);
        windows.dilations[i] = sweep_pick(f, 1, 1, 2);
        windows.pads[i] = fixture_random(f, 0, kernel - 1);
        windows.pads[rank + i] = fixture_random(f, 0, kernel - 1);
        windows.x.dims[2 + i] = 2 * kernel + fixture_random(f, 0, 6 / rank);
    }
    return windows;
}

static void put_channels_last(struct shape *x)
{
    int64_t channels = x->dims[1];
    memmove(x->dims + 1, x->dims + 2, (x->rank - 2) * sizeof *x->dims);
    x->dims[x->rank - 1] = channels;
}

#define SLIDING(windows)                                                   \
    ATTR_INTS("strides", (windows).strides, (windows).x.rank - 2),         \
        ATTR_INTS("dilations", (windows).dilations, (windows).x.rank - 2), \
        ATTR_INTS("pads", (windows).pads, 2 * ((windows).x.rank - 2))

static void convolutions_are_exact(void **state)
{
    (void)state;
    for (int seed = 0; seed < 100; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t channels = sweep_pick(&f, 2, 3, 4, 8, 13), filters = sweep_pick(&f, 2, 16, 35, 70);
        struct windows windows = random_windows(&f, channels, filters);
        enum dtype x = pick_type(&f), w = pick_type(&f);
        struct value *y = emit_with(&f.builder, "ConvInteger", ATTRS(SLIDING(windows)),
                                    byte_input(&f, x, &windows.x), byte_weights(&f, w, &windows.w),
                                    zero_point(&f, x), weight_zeros(&f, w, filters));
        sweep_check_optimized(&f, y, "Transpose IntegerConv?( Transpose)", 0, "seed %d", seed);
    }
}

static struct value *emit_float(struct fixture *f, double number)
{
    return emit_scalar(&f->builder, DTYPE_F32, number);
}

/* Scales of few bits make every step exact, whether the result is sums, floats or bytes. */
static void depthwise_layers_are_exact(void **state)
{
    (void)state;
    for (int seed = 0; seed < 240; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *b = &f.builder;
        int64_t channels = sweep_pick(&f, 2, 16, 23, 32, 50, 64, 128, 150);
        struct windows windows;
        do
            windows = random_windows(&f, channels, channels);
        while (windows.x.rank > 4);
        for (int i = 0; seed % 2 && i < windows.x.rank - 2; i++)
            windows.w.dims[2 + i] = seed % 4 == 1 ? 5 : 3, windows.x.dims[2 + i] = 9 + seed % 7;
        windows.w.dims[1] = 1;
        enum dtype x = pick_type(&f), w = pick_type(&f);
        struct value *y =
            emit_with(b, "ConvInteger", ATTRS(SLIDING(windows), ATTR_INT("group", channels)),
                      byte_input(&f, x, &windows.x), byte_weights(&f, w, &windows.w),
                      zero_point(&f, x), weight_zeros(&f, w, channels));
        struct shape list = {windows.x.rank - 1, {channels, 1, 1, 1}};
        if (seed % 3 > 0)
            y = emit(b, "Mul", emit_cast(b, y, DTYPE_F32),
                     fixture_integers(&f, DTYPE_F32, &list, 1, 2));
        if (seed % 3 > 1)
            y = emit(b, "QuantizeLinear", y, emit_float(&f, 512),
                     sweep_pick(&f, 0, 1) ? zero_point(&f, pick_type(&f)) : NULL);
        sweep_check_optimized(&f, y, "Transpose IntegerConv?( Transpose)", 0, "seed %d", seed);
    }
}

static void grouped_layers_run_in_floats(void **state)
{
    (void)state;
    for (int seed = 0; seed < 10; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct windows windows = random_windows(&f, 20, 20);
        windows.w.dims[1] = 2;
        enum dtype x = pick_type(&f), w = pick_type(&f);
        struct value *y =
            emit_with(&f.builder, "ConvInteger", ATTRS(SLIDING(windows), ATTR_INT("group", 10)),
                      byte_input(&f, x, &windows.x), byte_weights(&f, w, &windows.w),
                      zero_point(&f, x), weight_zeros(&f, w, 20));
        y = emit(&f.builder, "Add", y, emit_scalar(&f.builder, DTYPE_I32, 1000));
        sweep_check_optimized(&f, emit_cast(&f.builder, y, DTYPE_F32),
                              "DequantizeLinear Transpose Conv Transpose", 0, "seed %d", seed);
    }
}

static void requantized_layers_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 40; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *b = &f.builder;
        int64_t columns = sweep_pick(&f, 9, 23, 32, 41, 64, 100);
        struct value *y = emit(b, "Add", emit_product(&f, 29, 24, columns),
                               fixture_integers(&f, DTYPE_I32, SHAPE(columns), -9999, 9999));
        y = emit(b, "Mul", emit_cast(b, y, DTYPE_F32), fixture_constant(&f, SHAPE(columns)));
        y = emit(b, "Add", fixture_constant(&f, SHAPE(1, columns)), y);
        if (seed % 2)
            y = emit(b, "Clip", y, emit_float(&f, -2000), emit_float(&f, 9000));
        y = emit(b, "QuantizeLinear", y, emit_float(&f, 170),
                 seed % 3 ? zero_point(&f, pick_type(&f)) : NULL);
        sweep_check_optimized(&f, y, "IntegerMatMul", LEVEL_TOLERANCE, "seed %d", seed);
    }
}

/* Kernels round through INT32, so results that may lie beyond it are not rounded by the layer. */
static void huge_results_saturate(void **state)
{
    (void)state;
    struct fixture f;
    fixture_start(&f, 1);
    struct value *y = emit_cast(&f.builder, emit_product(&f, 7, 40, 64), DTYPE_F32);
    y = emit(&f.builder, "QuantizeLinear", y, emit_float(&f, 1e-9), zero_point(&f, DTYPE_U8));
    sweep_check_optimized(&f, y, "IntegerMatMul QuantizeLinear", 0, "huge");
}

static void signed_bytes_within_a_graph_become_unsigned(void **state)
{
    (void)state;
    for (int seed = 0; seed < 8; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *b = &f.builder;
        struct value *scale = emit_float(&f, 0.0078125), *zero = zero_point(&f, DTYPE_I8);
        struct value *x = emit(b, "QuantizeLinear", fixture_input(&f, SHAPE(9, 40)), scale, zero);
        struct value *y = emit(b, "MatMulInteger", x, byte_weights(&f, DTYPE_I8, SHAPE(40, 20)),
                               seed % 2 ? zero : NULL);
        graph_add_output(b->graph, emit(b, "DequantizeLinear", x, scale, seed % 4 ? zero : NULL));
        graph_add_output(b->graph, y);
        struct tensor before[2], after[2];
        fixture_run(&f, NULL, NULL, before);
        assert_true(passes_run(b->graph, PHASE_CPU, NULL, &f.error));
        assert_int_equal(b->graph->first->outputs[0]->tensor.dtype, DTYPE_U8);
        fixture_run(&f, cpu_backend(NULL), NULL, after);
        for (int i = 0; i < 2; i++)
            assert_true(relative_error(&after[i], &before[i]) == 0);
        fixture_end(&f);
    }
}

static void dynamic_layers_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 12; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct builder *b = &f.builder;
        int64_t rows = sweep_pick(&f, 1, 9, 300), columns = sweep_pick(&f, 5, 70);
        struct value **x = emit_node(b, "DynamicQuantizeLinear", NULL,
                                     VALUES(fixture_input(&f, SHAPE(2, rows, 61))), 3);
        struct value *y =
            emit(b, "MatMulInteger", x[0], byte_weights(&f, DTYPE_U8, SHAPE(61, columns)), x[2],
                 weight_zeros(&f, DTYPE_U8, columns));
        y = emit(b, "Mul", emit_cast(b, y, DTYPE_F32), emit(b, "Mul", x[1], emit_float(&f, 0.01)));
        y = emit(b, "Add", y, fixture_constant(&f, SHAPE(columns)));
        y = emit(b, seed % 2 ? "Relu" : "Tanh",
                 emit(b, "Add", y, fixture_input(&f, &y->tensor.shape)));
        sweep_check_optimized(&f, y, "DynamicQuantizeLinear IntegerMatMul", 3e-6, "seed %d", seed);
    }
}

/* ---- Floats that are rounded as they come -----------------------------------------------------
 */

/* Rows of any size and sign, and one that is all 0. */
static struct value *uneven_input(struct fixture *f, const struct shape *shape)
{
    struct value *x = fixture_input(f, shape);
    float *data = f->inputs[f->builder.graph->input_count - 1].data;
    int64_t width = shape->dims[shape->rank - 1];
    for (int64_t row = 0; row < shape_count(shape); row += width) {
        float scale = (float)sweep_pick(f, 0, 1, 1, 2, 5), shift = (float)sweep_pick(f, -1, 0, 1);
        for (int64_t i = row; i < row + width; i++)
            data[i] = (data[i] + shift) * scale;
    }
    return x;
}

static void rounded_layers_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 120; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t channels = sweep_pick(&f, 1, 3, 16, 37, 70),
                columns = sweep_pick(&f, 3, 32, 64, 83);
        struct windows windows = random_windows(&f, channels, columns);
        for (int i = 0; seed % 3 == 1 && i < 3; i++)
            windows.w.dims[2 + i] = 1, windows.pads[i] = windows.pads[3 + i] = 0;
        put_channels_last(&windows.x);
        bool is_conv = seed % 3;
        struct attr is_short = ATTR_INT("is_short", sweep_pick(&f, 0, 1));
        struct value *y =
            emit_with(&f.builder, is_conv ? "DynamicConv" : "DynamicMatMul",
                      is_conv ? ATTRS(SLIDING(windows), is_short) : ATTRS(is_short),
                      uneven_input(&f, seed % 30 ? &windows.x : SHAPE(700, channels)),
                      fixture_constant(&f, is_conv ? &windows.w : SHAPE(channels, columns)),
                      sweep_optional(&f, SHAPE(columns)));
        node_set_input(f.builder.graph, y->producer, 3, sweep_optional(&f, &y->tensor.shape));
        sweep_activate(&f, y);
        sweep_check(&f, y, "int8-dynamic", 2e-5, "seed %d", seed);
    }
}

/* It spoils its own row or image, as the sweep finds by the places of the NaNs. */
static void a_float_that_is_not_finite_is_not_hidden(void **state)
{
    (void)state;
    static const float odd_ones[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (int i = 0; i < 2 * COUNT_OF(odd_ones); i++) {
        struct fixture f;
        fixture_start(&f, i);
        struct value *x = fixture_input(&f, SHAPE(2, 3, 50));
        ((float *)f.inputs[0].data)[fixture_random(&f, 0, 49)] = odd_ones[i / 2];
        struct value *y =
            emit(&f.builder, "DynamicConv", x, fixture_constant(&f, SHAPE(5, 50, 1 + i % 2)));
        graph_add_output(f.builder.graph, y);
        struct tensor result;
        fixture_run(&f, NULL, NULL, &result);
        for (int64_t j = 0; j < tensor_count(&result); j++)
            assert_int_equal(!!isnan(tensor_get(&result, j)), j < (i % 2 ? 10 : 5));
        sweep_check(&f, y, "int8-dynamic", 2e-5, "case %d", i);
    }
}

/* ---- Between the products -------------------------------------------------------------------- */

static void conversions_are_exact(void **state)
{
    (void)state;
    static const float odd_ones[] = {0.125f, 0.375f, -0.125f, NAN, INFINITY, -INFINITY, 1e30f};
    for (int seed = 0; seed < 40; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t count = seed ? 7 + 5 * seed : 40000;
        struct value *x = fixture_input(&f, SHAPE(count)), *zero = zero_point(&f, pick_type(&f));
        memcpy((float *)f.inputs[0].data + fixture_random(&f, 0, count - 7), odd_ones,
               sizeof odd_ones);
        struct value *scale = emit_float(&f, seed % 2 ? 0.25 : 0.006);
        struct value *y = emit(&f.builder, "QuantizeLinear", x, scale, zero);
        graph_add_output(f.builder.graph, emit(&f.builder, "DequantizeLinear", y, scale, zero));
        sweep_check(&f, y, "quantize", 0, "seed %d", seed);
    }
}

static struct value *dequantized_input(struct fixture *f, const struct shape *shape, double scale)
{
    enum dtype dtype = pick_type(f);
    return emit(&f->builder, "DequantizeLinear", byte_input(f, dtype, shape), emit_float(f, scale),
                zero_point(f, dtype));
}

/* Scales of few bits make every step exact, and many sums halfway. */
static void sums_of_bytes_are_exact(void **state)
{
    (void)state;
    for (int seed = 0; seed < 40; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        const struct shape *shape = SHAPE(3, seed ? 3 * seed : 15000);
        struct value *y = emit(&f.builder, "Add", dequantized_input(&f, shape, 0.75),
                               dequantized_input(&f, shape, 1.25));
        y = seed % 2 ? emit(&f.builder, "Relu", y) : y;
        y = emit(&f.builder, "QuantizeLinear", y, emit_float(&f, 2), zero_point(&f, pick_type(&f)));
        sweep_check_optimized(&f, y, "IntegerAdd", 0, "seed %d", seed);
    }
}

static void pooling_keeps_the_bytes(void **state)
{
    (void)state;
    for (int seed = 0; seed < 40; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct windows windows = random_windows(&f, sweep_pick(&f, 3, 16, 64, 83), 1);
        put_channels_last(&windows.x);
        const struct attr *attrs =
            ATTRS(SLIDING(windows), ATTR_INT("channels_last", 1), ATTR_INT("ceil_mode", seed % 2),
                  ATTR_INTS("kernel_shape", windows.w.dims + 2, windows.w.rank - 2));
        struct value *x = dequantized_input(&f, &windows.x, 0.3), **in = x->producer->inputs;
        struct value *y = emit(&f.builder, "QuantizeLinear",
                               emit_with(&f.builder, "MaxPool", attrs, x), in[1], in[2]);
        sweep_check_optimized(&f, y, "MaxPool", 0, "seed %d", seed);
    }
}

/* ---- BF16 ------------------------------------------------------------------------------------ */

static void bf16_layers_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 80; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        int64_t channels = sweep_pick(&f, 2, 8, 14), columns = sweep_pick(&f, 3, 16, 41, 64, 70);
        struct windows windows = random_windows(&f, channels, columns);
        put_channels_last(&windows.x);
        bool is_conv = seed % 2;
        struct value *y =
            emit_with(&f.builder, is_conv ? "Bf16Conv" : "Bf16MatMul",
                      is_conv ? ATTRS(SLIDING(windows), ATTR_INT("channels_last", 1)) : NULL,
                      fixture_input(&f, &windows.x),
                      fixture_constant(&f, is_conv ? &windows.w : SHAPE(channels, columns)),
                      sweep_optional(&f, SHAPE(columns)));
        node_set_input(f.builder.graph, y->producer, 3, sweep_optional(&f, &y->tensor.shape));
        sweep_activate(&f, y);
        sweep_check(&f, y, "bf16", 3e-6, "seed %d", seed);
    }
}

static struct value *emit_dense_layers(struct fixture *f, int count)
{
    struct value *y = fixture_input(f, SHAPE(31, 70));
    for (int i = 0; i < count; i++) {
        y = emit(&f->builder, "MatMul", y, fixture_constant(f, SHAPE(70, 70)));
        y = emit(&f->builder, i % 2 ? "Relu" : "Tanh", y);
    }
    return y;
}

static void storing_bf16_between_layers_changes_nothing(void **state)
{
    (void)state;
    struct fixture f[2];
    struct tensor outputs[2][FIXTURE_MAX_PORTS];
    for (int keeps_floats = 0; keeps_floats < 2; keeps_floats++) {
        struct fixture *each = &f[keeps_floats];
        fixture_start(each, 5);
        struct graph *graph = each->builder.graph;
        graph_add_output(graph, emit_dense_layers(each, 3));
        graph_each_node(node, graph)
            if (keeps_floats && !node_is(node, "MatMul"))
                graph_add_output(graph, node->outputs[0]);
        assert_true(passes_run(graph, PHASE_CPU | PHASE_BF16, NULL, &each->error));
        assert_int_equal(graph->first->outputs[0]->tensor.dtype,
                         keeps_floats ? DTYPE_F32 : DTYPE_BF16);
        fixture_run(each, cpu_backend(NULL), NULL, outputs[keeps_floats]);
    }
    assert_true(relative_error(outputs[0], outputs[1]) == 0);
    fixture_end(&f[0]);
    fixture_end(&f[1]);
}

/* The second product comes first, each sum is rounded to even, and a denormal counts as 0. */
static void bf16_follows_the_instruction(void **state)
{
    (void)state;
    static const float cases[][4] = {
        /* two inputs and the bias, with weights of 1; the result */
        {-1, 0x1p-24f, 1, 0}, {0x1p-24f, -1, 1, 0x1p-24f},  {0x1p-127f, 0x1p-127f, 0, 0},
        {0x1.01p0f, 0, 0, 1}, {0x1.03p0f, 0, 0, 0x1.04p0f}, {0x1.fffp127f, 0, 0, INFINITY},
        {NAN, 0, 0, NAN},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct fixture f;
        fixture_start(&f, 1);
        struct value *x = fixture_input(&f, SHAPE(1, 2));
        memcpy(f.inputs[0].data, cases[i], 2 * sizeof(float));
        struct value *bias = fixture_constant(&f, SHAPE(1));
        tensor_set(&bias->tensor, 0, cases[i][2]);
        graph_add_output(f.builder.graph,
                         emit(&f.builder, "Bf16MatMul", x,
                              fixture_integers(&f, DTYPE_F32, SHAPE(2, 1), 1, 1), bias));
        struct tensor y;
        fixture_run(&f, cpu_backend(NULL), NULL, &y);
        double result = tensor_get(&y, 0);
        if (isnan(cases[i][3]) ? !isnan(result) : result != cases[i][3])
            fail_msg("case %d gives %a", i, result);
        fixture_end(&f);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_exact),
        cmocka_unit_test(sums_on_the_edge_of_16_bits_are_exact),
        cmocka_unit_test(shared_weights_keep_their_own_zero_points),
        cmocka_unit_test(convolutions_are_exact),
        cmocka_unit_test(depthwise_layers_are_exact),
        cmocka_unit_test(grouped_layers_run_in_floats),
        cmocka_unit_test(requantized_layers_match),
        cmocka_unit_test(huge_results_saturate),
        cmocka_unit_test(signed_bytes_within_a_graph_become_unsigned),
        cmocka_unit_test(dynamic_layers_match),
        cmocka_unit_test(rounded_layers_match),
        cmocka_unit_test(a_float_that_is_not_finite_is_not_hidden),
        cmocka_unit_test(conversions_are_exact),
        cmocka_unit_test(sums_of_bytes_are_exact),
        cmocka_unit_test(pooling_keeps_the_bytes),
        cmocka_unit_test(bf16_layers_match),
        cmocka_unit_test(storing_bf16_between_layers_changes_nothing),
        cmocka_unit_test(bf16_follows_the_instruction),
    };
    /* Every CPU with AVX512_BF16 has VNNI too. */
    const struct backend *best = cpu_backend(NULL);
    int failed = 0;
    if (byte_dots_of(best) != narrow_routines_of(best)->byte_dots)
        failed = cmocka_run_group_tests_name("native", tests, sweep_setup, sweep_teardown);
    setenv("INFERD_EMULATE", "1", 1);
    return failed + cmocka_run_group_tests_name("emulated", tests, sweep_setup, sweep_teardown);
}
