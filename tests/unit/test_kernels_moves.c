/* Our GPU kernels that only move elements, run on the host. */
#include "tests/gpu/kernel_sweep.h"

static struct value *any_input(struct fixture *fixture, const struct shape *shape)
{
    uint32_t dtypes = fixture_random(fixture, 0, 1) ? LAUNCH_FLOATS : DTYPES_PLAIN;
    return kernel_input(fixture, kernel_dtype(fixture, dtypes), shape, -30000, 30000);
}

static struct value *input_of_rank(struct fixture *fixture, int least, int most, int64_t elements)
{
    struct shape shape = kernel_shape(fixture, (int)fixture_random(fixture, least, most), elements);
    return any_input(fixture, &shape);
}

static void check_transpose(struct fixture *fixture, struct value *x)
{
    int64_t perm[MAX_RANK] = {0};
    for (int i = 0; i < value_rank(x); i++) {
        int64_t other = fixture_random(fixture, 0, i);
        perm[i] = perm[other];
        perm[other] = i;
    }
    const struct attr *attrs = ATTRS(ATTR_INTS("perm", perm, value_rank(x)));
    kernel_check(fixture, emit_with(&fixture->builder, "Transpose", attrs, x), "copy", 0);
}

static void transposes(struct fixture *fixture, int seed)
{
    (void)seed;
    check_transpose(fixture, input_of_rank(fixture, 2, MAX_RANK, 2000));
}

static void transposes_of_tiles(struct fixture *fixture, int seed)
{
    int64_t rows = sweep_pick(fixture, 16, 32, 33, 70), columns = sweep_pick(fixture, 17, 32, 65);
    check_transpose(
        fixture, any_input(fixture, seed % 2 ? SHAPE(2, rows, columns) : SHAPE(rows, 3, columns)));
}

static void blocks(struct fixture *fixture, int seed)
{
    int64_t block = fixture_random(fixture, 1, 3);
    struct value *x = any_input(fixture, SHAPE(2, 2 * block * block, 3 * block, 4 * block));
    const struct attr *attrs =
        ATTRS(ATTR_INT("blocksize", block),
              seed % 3 ? ATTR_STRING("mode", seed % 3 == 1 ? "DCR" : "CRD") : (struct attr){0});
    kernel_check(fixture,
                 emit_with(&fixture->builder, seed % 3 ? "DepthToSpace" : "SpaceToDepth", attrs, x),
                 "copy", 0);
}

static void slices(struct fixture *fixture, int seed)
{
    (void)seed;
    struct builder *builder = &fixture->builder;
    struct value *x = input_of_rank(fixture, 1, 4, 3000);
    int64_t starts[MAX_RANK], ends[MAX_RANK], steps[MAX_RANK];
    int rank = value_rank(x);
    for (int i = 0; i < rank; i++) {
        int64_t size = x->tensor.shape.dims[i], cut = sweep_pick(fixture, 0, 0, 1, 4) % size;
        steps[i] = sweep_pick(fixture, 1, 1, 1, 2, -1, -3, INT64_MAX);
        starts[i] = steps[i] > 0 ? cut : -1 - cut;
        ends[i] = steps[i] < 0 ? INT64_MIN : size - sweep_pick(fixture, 0, 0, 4) % size;
    }
    kernel_check(fixture,
                 emit(builder, "Slice", x, emit_ints(builder, starts, rank),
                      emit_ints(builder, ends, rank), NULL, emit_ints(builder, steps, rank)),
                 "copy", 0);
}

static void expansions(struct fixture *fixture, int seed)
{
    struct shape whole = kernel_shape(fixture, 4, 2000), part = {seed % 5};
    for (int i = 0; i < part.rank; i++)
        part.dims[i] = fixture_random(fixture, 0, 1) ? whole.dims[4 - part.rank + i] : 1;
    struct value *x = any_input(fixture, &part), *to = emit_ints(&fixture->builder, whole.dims, 4);
    kernel_check(fixture, emit(&fixture->builder, "Expand", x, to), "copy", 0);
}

static void joins_and_splits(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    struct shape shape = kernel_shape(fixture, 3, 400);
    enum dtype dtype = kernel_dtype(fixture, DTYPES_PLAIN);
    int axis = seed % 3, count = (int)fixture_random(fixture, 2, 4);
    const struct attr *attrs = ATTRS(ATTR_INT("axis", axis - 3));
    struct value *parts[4];
    int64_t sizes[4], total = 0;
    for (int i = 0; i < count; i++) {
        total += sizes[i] = shape.dims[axis] = sweep_pick(fixture, 0, 1, 3, 4, 8, 16);
        parts[i] = kernel_input(fixture, dtype, &shape, -100, 100);
    }
    if (seed % 2) {
        kernel_check(fixture, emit_node(builder, "Concat", attrs, parts, count, 1)[0], "concat", 0);
        return;
    }
    shape.dims[axis] = total;
    struct value *whole = any_input(fixture, &shape), *list = emit_ints(builder, sizes, count);
    kernel_check(fixture, emit_node(builder, "Split", attrs, VALUES(whole, list), count)[0],
                 "split", 0);
}

/* ---- Gather ---------------------------------------------------------------------------------- */

static struct value *indices_below(struct fixture *fixture, const struct shape *shape, int64_t size)
{
    return kernel_input(fixture, kernel_dtype(fixture, DTYPES(I32) | DTYPES(I64)), shape,
                        (double)-size, (double)size - 1);
}

static struct value *any_gather(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    struct value *x = input_of_rank(fixture, 1, 4, 600);
    const struct shape *data = &x->tensor.shape;
    int axis = (int)fixture_random(fixture, 0, data->rank - 1);
    struct shape shape = kernel_shape(fixture, (int)fixture_random(fixture, 0, 2), 12);
    if (seed % 3 == 0)
        return emit_with(builder, "Gather", ATTRS(ATTR_INT("axis", axis)), x,
                         indices_below(fixture, &shape, data->dims[axis]));
    if (seed % 3 == 1) {
        shape.rank = data->rank;
        for (int i = 0; i < data->rank; i++)
            shape.dims[i] = fixture_random(fixture, 1, data->dims[i] + (i == axis ? 3 : 0));
        return emit_with(builder, "GatherElements", ATTRS(ATTR_INT("axis", axis)), x,
                         indices_below(fixture, &shape, data->dims[axis]));
    }
    int64_t width = fixture_random(fixture, 1, data->rank - axis);
    shape = *data;
    shape.rank = axis + 2;
    shape.dims[axis] = fixture_random(fixture, 1, 5);
    shape.dims[axis + 1] = width;
    struct value *indices = indices_below(fixture, &shape, 1);
    for (int64_t i = 0; i < shape_count(&shape); i++) {
        int64_t size = data->dims[axis + i % width];
        tensor_set_int(kernel_data(fixture, indices), i, fixture_random(fixture, -size, size - 1));
    }
    return emit_with(builder, "GatherND", ATTRS(ATTR_INT("batch_dims", axis)), x, indices);
}

static void gathers(struct fixture *fixture, int seed)
{
    kernel_check(fixture, any_gather(fixture, seed), "gather", 0);
}

static void wrong_indices(struct fixture *fixture, int seed)
{
    struct value *y = any_gather(fixture, seed);
    const struct node *node = y->producer;
    const struct tensor *indices = kernel_data(fixture, node->inputs[1]);
    int64_t at = fixture_random(fixture, 0, tensor_count(indices) - 1);
    int64_t axis = node_is(node, "GatherND") ? attr_int(node, "batch_dims") +
                                                   at % indices->shape.dims[indices->shape.rank - 1]
                                             : attr_int(node, "axis");
    int64_t size = node->inputs[0]->tensor.shape.dims[axis];
    int64_t wrong = sweep_pick(fixture, size, -size - 1, INT32_MIN, INT32_MAX);
    if (indices->dtype == DTYPE_I64)
        wrong = sweep_pick(fixture, wrong, INT64_C(1) << 32, INT64_MIN, INT64_MAX);
    tensor_set_int(indices, at, wrong);

    struct launch_fault fault;
    assert_true(kernel_try(fixture, y, &fault));
    assert_true(fault.node == node && fault.index == wrong && fault.size == size);
}

static void index_into_nothing(struct fixture *fixture, int seed)
{
    (void)seed;
    struct value *x = fixture_input(fixture, SHAPE(0, 4));
    struct value *y = emit(&fixture->builder, "Gather", x, indices_below(fixture, SHAPE(2), 1));
    struct launch_fault fault;
    assert_true(kernel_try(fixture, y, &fault));
    assert_true(fault.node == y->producer && fault.size == 0);
}

/* ---- Borders and triangles ------------------------------------------------------------------- */

static void pads(struct fixture *fixture, int seed)
{
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap"};
    struct builder *builder = &fixture->builder;
    struct value *x = input_of_rank(fixture, 1, 3, 100), *constant = NULL;
    int rank = value_rank(x);
    int64_t widths[2 * MAX_RANK];
    for (int i = 0; i < rank; i++) {
        int64_t size = x->tensor.shape.dims[i];
        widths[i] = max_i64(sweep_pick(fixture, 0, 0, 1, 2, 9, -1, -2), seed % 4 ? 1 - size : -2);
        int64_t left = size + (seed % 4 ? min_i64(widths[i], 0) : widths[i]);
        widths[rank + i] = max_i64(sweep_pick(fixture, 0, 0, 1, 2, 9, -1, -2), 1 - left);
    }
    if (fixture_random(fixture, 0, 1))
        constant = kernel_input(fixture, x->tensor.dtype, &(struct shape){0}, 1, 9);
    kernel_check(fixture,
                 emit_with(builder, "Pad", ATTRS(ATTR_STRING("mode", modes[seed % 4])), x,
                           emit_ints(builder, widths, 2 * rank), constant),
                 "pad", 0);
}

static void border_from_nothing(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    struct value *widths = emit_ints(builder, INTS(seed ? -3 : 4, seed ? 4 : -3));
    struct value *y = emit_with(builder, "Pad", ATTRS(ATTR_STRING("mode", "edge")),
                                fixture_input(fixture, SHAPE(3)), widths);
    assert_false(kernel_try(fixture, y, &(struct launch_fault){0}));
    assert_int_equal(fixture->error.code, ERROR_INVALID);
}

static void tiles(struct fixture *fixture, int seed)
{
    struct value *x = input_of_rank(fixture, 3, 3, 100);
    struct value *repeats =
        emit_ints(&fixture->builder, INTS(1 + seed % 2, 1 + seed % 3, 1 + seed % 5));
    kernel_check(fixture, emit(&fixture->builder, "Tile", x, repeats), "pad", 0);
}

static void triangles(struct fixture *fixture, int seed)
{
    struct builder *builder = &fixture->builder;
    struct value *x = input_of_rank(fixture, 2, 4, 1000);
    struct value *k = emit_ints(builder, INTS(sweep_pick(fixture, -2, 1, INT64_MIN, INT64_MAX)));
    kernel_check(
        fixture,
        emit_with(builder, "Trilu", ATTRS(ATTR_INT("upper", seed % 2)), x, seed % 3 ? k : NULL),
        "triangle", 0);
}

/* ---- What no node asks for ------------------------------------------------------------------- */

static void zeros_go_only_where_the_strides_lead(void **state)
{
    (void)state;
    _Alignas(16) float y[3][8];
    for (int i = 0; i < 24; i++)
        y[i / 8][i % 8] = 1;
    struct strided_copy copy = {{2, {3, 4}}, sizeof(float), .to = y, {8, 1}};
    assert_int_equal(launch_copy(NULL, &copy), 0);
    kernel_finish_launches();
    for (int i = 0; i < 24; i++)
        assert_true(y[i / 8][i % 8] == (i % 8 >= 4));
}

static void tensors_past_32_bits_are_refused(void **state)
{
    (void)state;
    enum { SIDE = 1 << 16 };
    struct tensor x = {DTYPE_F32, {2, {SIDE, SIDE / 2}}}, row = {DTYPE_F32, {2, {1, SIDE / 2}}};
    struct tensor index = {DTYPE_I64, {1, {SIDE}}};
    struct slide_axis side = {SIDE, 1, SIDE, 1, 1}, far = {4, 1, 1, 1, 1, INT32_MAX};
    const int statuses[] = {
        launch_cast(NULL, &x, &x),
        launch_epilogue(NULL, &(struct epilogue){DTYPE_F32, SIDE, SIDE}),
        launch_softmax(NULL, &x, &x, 0, false),
        launch_masked_softmax(NULL, &(struct masked_softmax){x.shape, SIDE}),
        launch_layer_norm(NULL, &(struct layer_norm){DTYPE_F32, SIDE, SIDE}),
        launch_reduction(NULL, &(struct reduction){REDUCE_SUM, &x, &row, {true}}, NULL),
        launch_running_sum(NULL, &(struct running_sum){&x, &x}),
        launch_slide(NULL, &(struct slide){SLIDE_MAX, DTYPE_F32, 1, 1, side, side}),
        launch_slide(NULL, &(struct slide){SLIDE_MAX, DTYPE_F32, 1, 1, far, far}),
        launch_resampling(NULL, &(struct resampling){x, row}),
        launch_copy(NULL, &(struct strided_copy){x.shape, 4}),
        launch_copy(NULL, &(struct strided_copy){{1, {3}}, 4, .to_strides = {1 << 30}}),
        launch_gather(NULL, &(struct gathering){&row, &index, &x}),
        launch_border(NULL, &(struct bordering){&row, &x}),
        launch_triangle(NULL, &x, &x, 0, true),
    };
    for (int i = 0; i < COUNT_OF(statuses); i++)
        assert_int_equal(statuses[i], LAUNCH_TOO_LARGE);
    assert_int_equal(kernel_forget_launches(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        KERNEL_SWEEP(transposes, 120),
        KERNEL_SWEEP(transposes_of_tiles, 60),
        KERNEL_SWEEP(blocks, 18),
        KERNEL_SWEEP(slices, 200),
        KERNEL_SWEEP(expansions, 60),
        KERNEL_SWEEP(joins_and_splits, 120),
        KERNEL_SWEEP(gathers, 240),
        KERNEL_SWEEP(wrong_indices, 120),
        KERNEL_SWEEP(index_into_nothing, 1),
        KERNEL_SWEEP(pads, 200),
        KERNEL_SWEEP(border_from_nothing, 2),
        KERNEL_SWEEP(tiles, 30),
        KERNEL_SWEEP(triangles, 48),
        cmocka_unit_test(zeros_go_only_where_the_strides_lead),
        cmocka_unit_test(tensors_past_32_bits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
