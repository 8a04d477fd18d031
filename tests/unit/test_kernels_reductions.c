/* Our GPU kernels that combine elements, along axes or in windows, run on the host. */
#include "engine/ops/common/walk.h"
#include "tests/gpu/kernel_sweep.h"

#include <math.h>

#define NUMBERS (LAUNCH_DTYPES & ~DTYPES(BOOL))

/* On both sides of what a warp keeps in registers, and of what a block does, narrow and wide. */
static int64_t row_length(int seed)
{
    static const int64_t lengths[] = {1,   3,    32,   33,   128,  197,  255, 257,
                                      384, 1024, 1028, 2047, 2049, 8192, 8200};
    return lengths[seed % COUNT_OF(lengths)];
}

static int64_t row_count(struct fixture *fixture, int64_t length)
{
    return fixture_random(fixture, 1, length > 1024 ? 2 : length > 256 ? 9 : 19);
}

/* ---- Rows ------------------------------------------------------------------------------------ */

static void check_softmax(struct fixture *fixture, const struct shape *shape, int64_t axis)
{
    double middle = (double)sweep_pick(fixture, 0, 200, -200);
    struct value *x =
        kernel_input(fixture, kernel_dtype(fixture, LAUNCH_FLOATS), shape, middle - 5, middle + 5);
    if (fixture_random(fixture, 0, 3) == 0)
        kernel_spoil(fixture, x);
    const char *op = fixture_random(fixture, 0, 2) ? "Softmax" : "LogSoftmax";
    kernel_check(fixture, emit_with(&fixture->builder, op, ATTRS(ATTR_INT("axis", axis)), x),
                 "softmax", 1e-5);
}

static void softmax_of_rows(struct fixture *fixture, int seed)
{
    check_softmax(fixture, SHAPE(row_count(fixture, row_length(seed)), row_length(seed)), -1);
}

static void softmax_along_any_axis(struct fixture *fixture, int seed)
{
    struct shape shape = kernel_shape(fixture, 4, 1500);
    check_softmax(fixture, &shape, seed % 4);
}

static void expect_weights(const struct masked_softmax *softmax, const struct tensor *scores,
                           const struct tensor *mask, int64_t row, double *expected)
{
    const int64_t *dims = softmax->shape.dims, *strides = softmax->mask_strides;
    int64_t first = row / dims[1] * strides[0] + row % dims[1] * strides[1];
    double peak = -INFINITY, sum = 0;
    for (int64_t i = 0; i < dims[2]; i++) {
        expected[i] = tensor_get(scores, row * softmax->row_stride + i) * softmax->scale +
                      tensor_get(mask, first + i * strides[2]);
        peak = fmax(peak, expected[i]);
    }
    for (int64_t i = 0; i < dims[2]; i++)
        sum += expected[i] = exp(expected[i] - peak);
    for (int64_t i = 0; i < dims[2]; i++)
        expected[i] = softmax->nan_to_zero && isnan(sum) ? 0 : expected[i] / sum;
}

/* Attention launches it between two products. What lies between the rows must stay as it was. */
static void masked_softmax(struct fixture *fixture, int seed)
{
    int64_t length = row_length(seed), stride = length + sweep_pick(fixture, 0, 1, 4);
    struct shape shape = {3, {length > 1024 ? 1 : 3, length > 256 ? 2 : 5, length}}, masks = shape;
    for (int i = 0; i < 3; i++)
        masks.dims[i] = fixture_random(fixture, 0, i == 2 ? 5 : 1) ? masks.dims[i] : 1;
    const struct tensor *operands[3];
    for (int i = 0; i < 3; i++) {
        const struct shape *of = i == 0 ? &masks : SHAPE(shape.dims[0] * shape.dims[1], stride);
        operands[i] = kernel_data(
            fixture, kernel_input(fixture, kernel_dtype(fixture, LAUNCH_FLOATS), of, -6, 6));
    }
    const struct tensor *mask = operands[0], *scores = operands[1], *y = operands[1 + seed % 2];
    for (int64_t i = 0; i < tensor_count(mask); i++)
        if (fixture_random(fixture, 0, 3) == 0 || (seed % 4 == 0 && i < masks.dims[2]))
            tensor_set(mask, i, -INFINITY);

    struct masked_softmax softmax = {
        shape,        stride,  scores->dtype, y->dtype,      mask->dtype,
        scores->data, y->data, mask->data,    .scale = 0.3f, fixture_random(fixture, 0, 1)};
    for (int i = 0; i < 3; i++)
        softmax.mask_strides[i] = view_broadcast(&masks, &shape).strides[i];
    double *expected = arena_new(&fixture->arena, double, tensor_count(y));
    for (int64_t i = 0; i < tensor_count(y); i++)
        expected[i] = tensor_get(y, i);
    for (int64_t row = 0; row < y->shape.dims[0]; row++)
        expect_weights(&softmax, scores, mask, row, expected + row * stride);
    assert_int_equal(launch_masked_softmax(NULL, &softmax), 0);
    kernel_finish_launches();
    for (int64_t i = 0; i < tensor_count(y); i++) {
        double error = fabs(tensor_get(y, i) - expected[i]), size = fabs(expected[i]);
        assert_true(isnan(expected[i])      ? isnan(tensor_get(y, i))
                    : y->dtype != DTYPE_F32 ? error <= kernel_rounding(y->dtype) * size + 1e-7
                                            : error <= 1e-5 * size);
    }
}

static void layer_norm(struct fixture *fixture, int seed)
{
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_FLOATS);
    int64_t length = row_length(seed), half = length % 2 ? 1 : 2;
    struct value *x = kernel_input(fixture, dtype,
                                   SHAPE(row_count(fixture, length), half, length / half), 20, 24);
    struct value *operands[2] = {0};
    for (int i = 0; i < 2; i++)
        if (fixture_random(fixture, 0, 3))
            operands[i] = kernel_input(fixture, dtype, SHAPE(half, length / half), -2, 2);
    const struct attr *attrs = ATTRS(ATTR_INT("axis", 1), ATTR_FLOAT("epsilon", 0.1f));
    kernel_check(
        fixture,
        emit_with(&fixture->builder, "LayerNormalization", attrs, x, operands[0], operands[1]),
        "layer-norm", 5e-5);
}

/* All equal, or a few steps of a float apart. */
static struct value *nearly_equal(struct fixture *fixture, int seed, int64_t length)
{
    return kernel_input(fixture, DTYPE_F32, SHAPE(3, length), 77.7, seed % 2 ? 77.7 : 77.7001);
}

static void layer_norm_of_a_large_mean(struct fixture *fixture, int seed)
{
    struct value *x = nearly_equal(fixture, seed, (int64_t[]){384, 7, 1001, 9000}[seed / 2]);
    kernel_check(
        fixture,
        emit_with(&fixture->builder, "LayerNormalization", ATTRS(ATTR_FLOAT("epsilon", 1e-12f)), x),
        "layer-norm", seed % 2 ? 0 : 5e-5);
}

static void mean_of_close_terms_is_exact(struct fixture *fixture, int seed)
{
    struct value *x = nearly_equal(fixture, seed, (int64_t[]){384, 7, 1001, 13001}[seed / 2]);
    kernel_check(fixture,
                 emit(&fixture->builder, "ReduceMean", x, emit_ints(&fixture->builder, INTS(1))),
                 "reduce", 0);
}

/* ---- Reductions ------------------------------------------------------------------------------ */

/* One time in three, so long along some axis that the terms are cut into parts. */
static struct shape shape_to_reduce(struct fixture *fixture, int *long_axis)
{
    int rank = (int)fixture_random(fixture, 1, 4);
    bool is_long = fixture_random(fixture, 0, 2) == 0;
    struct shape shape = kernel_shape(fixture, rank, is_long ? 40 : 1500);
    *long_axis = (int)fixture_random(fixture, 0, rank - 1);
    if (is_long)
        shape.dims[*long_axis] *= fixture_random(fixture, 9000, 13000) / shape_count(&shape);
    return shape;
}

static const struct {
    const char *op;
    uint32_t dtypes;
    double low, high;
} reducers[] = {
    {"ReduceSum", NUMBERS, -1, 3},
    {"ReduceMean", NUMBERS, -9, 90},
    {"ReduceProd", NUMBERS, 1, 1.0005},
    {"ReduceProd", DTYPES(I64), 1, 3},
    {"ReduceMin", LAUNCH_DTYPES, 5, 30000},
    {"ReduceMax", LAUNCH_DTYPES, -30000, -5},
    {"ReduceL1", NUMBERS, -3, 3},
    {"ReduceSumSquare", NUMBERS, -2, 2},
    {"ReduceL2", LAUNCH_FLOATS, -3, 3},
    {"ReduceLogSum", LAUNCH_FLOATS, 2, 3},
    {"ReduceLogSumExp", LAUNCH_FLOATS, 100, 120},
};

static void reductions(struct fixture *fixture, int seed)
{
    int long_axis, which = seed % COUNT_OF(reducers), count = 0;
    struct shape shape = shape_to_reduce(fixture, &long_axis);
    if (fixture_random(fixture, 0, 15) == 0)
        shape.dims[long_axis] = 0;
    struct value *x = kernel_input(fixture, kernel_dtype(fixture, reducers[which].dtypes), &shape,
                                   reducers[which].low, reducers[which].high);
    if (fixture_random(fixture, 0, 5) == 0)
        kernel_spoil(fixture, x);
    int64_t axes[MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        if (fixture_random(fixture, 0, 5) < (axis == long_axis ? 5 : 2))
            axes[count++] = axis;
    const struct attr *attrs =
        ATTRS(ATTR_INT("keepdims", fixture_random(fixture, 0, 1)),
              ATTR_INT("noop_with_empty_axes", fixture_random(fixture, 0, 1)));
    struct builder *builder = &fixture->builder;
    kernel_check(fixture,
                 emit_with(builder, reducers[which].op, attrs, x, emit_ints(builder, axes, count)),
                 "reduce", 1e-5);
}

static void choices(struct fixture *fixture, int seed)
{
    int axis;
    struct shape shape = shape_to_reduce(fixture, &axis);
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_DTYPES & ~DTYPES(I64));
    double reach = fixture_random(fixture, 0, 1) ? 3 : 0x1p31;
    struct value *x = kernel_input(fixture, dtype, &shape, -reach, seed % 3 ? reach : 0);
    if (fixture_random(fixture, 0, 1))
        kernel_spoil(fixture, x);
    const struct attr *attrs =
        ATTRS(ATTR_INT("axis", axis), ATTR_INT("select_last_index", fixture_random(fixture, 0, 1)));
    kernel_check(fixture, emit_with(&fixture->builder, seed % 2 ? "ArgMax" : "ArgMin", attrs, x),
                 "reduce", 0);
}

static void choice_among_none(struct fixture *fixture, int seed)
{
    (void)seed;
    struct value *y = emit(&fixture->builder, "ArgMax", fixture_input(fixture, SHAPE(0, 3)));
    assert_false(kernel_try(fixture, y, &(struct launch_fault){0}));
    assert_int_equal(fixture->error.code, ERROR_INVALID);
}

static void running_sums(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    struct shape shape = kernel_shape(fixture, 3, 3000);
    struct value *x = kernel_input(fixture, kernel_dtype(fixture, NUMBERS), &shape, -50, 100);
    const struct attr *attrs =
        ATTRS(ATTR_INT("exclusive", seed & 1), ATTR_INT("reverse", seed >> 1 & 1));
    struct value *axis = emit_scalar(builder, DTYPE_I64, seed % 3 - 1);
    kernel_check(fixture, emit_with(builder, "CumSum", attrs, x, axis), "running-sum", 1e-7);
}

/* ---- Windows --------------------------------------------------------------------------------- */

struct geometry {
    int rank;
    struct shape x;
    int64_t kernel[2], strides[2], dilations[2], pads[4];
};

static struct geometry any_geometry(struct fixture *fixture, int64_t channels, bool channels_last)
{
    int rank = fixture_random(fixture, 0, 3) ? 2 : 1;
    struct geometry geometry = {rank, {rank + 2, {fixture_random(fixture, 1, 2)}}};
    geometry.x.dims[channels_last ? rank + 1 : 1] = channels;
    for (int i = 0; i < rank; i++) {
        int64_t kernel = geometry.kernel[i] = sweep_pick(fixture, 1, 2, 3, 3, 5);
        geometry.strides[i] = sweep_pick(fixture, 1, 1, 2, 3);
        geometry.dilations[i] = sweep_pick(fixture, 1, 1, 2, 3);
        geometry.pads[i] = fixture_random(fixture, 0, kernel - 1);
        geometry.pads[rank + i] = fixture_random(fixture, 0, kernel - 1);
        int64_t least =
            (kernel - 1) * geometry.dilations[i] + 1 - geometry.pads[i] - geometry.pads[rank + i];
        geometry.x.dims[i + 2 - channels_last] = max_i64(least, 1) + fixture_random(fixture, 0, 8);
    }
    return geometry;
}

#define GEOMETRY_ATTRS(g)                                                                         \
    ATTR_INTS("kernel_shape", (g).kernel, (g).rank), ATTR_INTS("strides", (g).strides, (g).rank), \
        ATTR_INTS("dilations", (g).dilations, (g).rank), ATTR_INTS("pads", (g).pads, 2 * (g).rank)

static void pools(struct fixture *fixture, int seed)
{
    bool is_max = seed % 3 == 0, channels_last = fixture_random(fixture, 0, 3);
    struct geometry geometry =
        any_geometry(fixture, sweep_pick(fixture, 1, 3, 4, 12), channels_last);
    struct value *x =
        kernel_input(fixture, kernel_dtype(fixture, LAUNCH_FLOATS), &geometry.x, -3, -1);
    if (fixture_random(fixture, 0, 3) == 0)
        kernel_spoil(fixture, x);
    const struct attr *attrs =
        ATTRS(GEOMETRY_ATTRS(geometry), ATTR_INT("channels_last", channels_last),
              ATTR_INT("ceil_mode", fixture_random(fixture, 0, 1)),
              is_max ? (struct attr){0} : ATTR_INT("count_include_pad", seed % 3 - 1));
    kernel_check(fixture,
                 emit_with(&fixture->builder, is_max ? "MaxPool" : "AveragePool", attrs, x), "pool",
                 is_max ? 0 : 1e-6);
}

static void depthwise(struct fixture *fixture, int seed)
{
    (void)seed;
    struct builder *builder = &fixture->builder;
    enum dtype dtype = kernel_dtype(fixture, LAUNCH_FLOATS);
    int64_t channels = sweep_pick(fixture, 1, 3, 4, 12);
    struct geometry geometry = any_geometry(fixture, channels, true);
    struct shape shape = {geometry.rank + 2, {channels, 1, geometry.kernel[0], geometry.kernel[1]}};
    struct value *x = kernel_input(fixture, dtype, &geometry.x, -1, 1);
    struct value *w = graph_add_constant(builder->graph, dtype, &shape), *bias = NULL;
    for (int64_t i = 0; i < shape_count(&shape); i++)
        tensor_set(&w->tensor, i, (double)fixture_random(fixture, -99, 99) / 70);
    if (fixture_random(fixture, 0, 2))
        bias = kernel_input(fixture, dtype, SHAPE(channels), -1, 1);
    const struct attr *attrs =
        ATTRS(GEOMETRY_ATTRS(geometry), ATTR_INT("channels_last", 1), ATTR_INT("group", channels));
    struct value *y = emit_with(builder, "Conv", attrs, x, w, bias);
    if (fixture_random(fixture, 0, 1))
        node_set_input(builder->graph, y->producer, 3,
                       kernel_input(fixture, dtype, &y->tensor.shape, -1, 1));
    sweep_activate(fixture, y);
    kernel_check(fixture, y, "depthwise", 1e-5);
}

static void resizes(struct fixture *fixture, int seed)
{
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    static const char *const coordinates[] = {"half_pixel", "pytorch_half_pixel", "align_corners",
                                              "asymmetric", "tf_half_pixel_for_nn"};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", "floor_unless_shrinking"};
    struct builder *builder = &fixture->builder;
    struct shape shape = kernel_shape(fixture, 4, 400), sizes = shape;
    struct value *x = kernel_input(fixture, kernel_dtype(fixture, LAUNCH_FLOATS), &shape, 1, 3);
    struct value *scales = graph_add_constant(builder->graph, DTYPE_F32, SHAPE(4));
    for (int i = 0; i < 4; i++) {
        double scale = (double)sweep_pick(fixture, 100, 100, 100, 100, 26, 50, 70, 150, 200) / 100;
        tensor_set(&scales->tensor, i, scale);
        sizes.dims[i] = (int64_t)ceil(scale * (double)shape.dims[i]);
    }
    const struct attr *attrs =
        ATTRS(ATTR_STRING("mode", modes[seed % 3]),
              ATTR_STRING("coordinate_transformation_mode", coordinates[seed / 3 % 5]),
              ATTR_STRING("nearest_mode", roundings[seed / 15 % 5]),
              ATTR_INT("antialias", fixture_random(fixture, 0, 1)),
              ATTR_INT("exclude_outside", fixture_random(fixture, 0, 1)));
    struct value *y =
        fixture_random(fixture, 0, 1)
            ? emit_with(builder, "Resize", attrs, x, NULL, scales)
            : emit_with(builder, "Resize", attrs, x, NULL, NULL, emit_ints(builder, sizes.dims, 4));
    kernel_check(fixture, y, "resize", seed % 3 ? 1e-5 : 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        KERNEL_SWEEP(softmax_of_rows, 60),
        KERNEL_SWEEP(softmax_along_any_axis, 24),
        KERNEL_SWEEP(masked_softmax, 90),
        KERNEL_SWEEP(layer_norm, 60),
        KERNEL_SWEEP(reductions, 330),
        KERNEL_SWEEP(choices, 100),
        KERNEL_SWEEP(choice_among_none, 1),
        KERNEL_SWEEP(running_sums, 48),
        KERNEL_SWEEP(pools, 150),
        KERNEL_SWEEP(depthwise, 100),
        KERNEL_SWEEP(resizes, 300),
        KERNEL_SWEEP(layer_norm_of_a_large_mean, 8),
        KERNEL_SWEEP(mean_of_close_terms_is_exact, 8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
