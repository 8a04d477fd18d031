/* The CPU's kernel for weights of a few bits, against the reference. */
#include "tests/unit/support/sweep.h"

#include "engine/cpu/cpu.h"
#include "engine/ops/network/low_bit.h"
#include "engine/passes/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct value *random_bytes(struct fixture *f, const struct shape *shape)
{
    return fixture_integers(f, DTYPE_U8, shape, 0, UINT8_MAX);
}

static struct value *emit_layer(struct fixture *f, int64_t rows, bool rounds_input, bool is_fused)
{
    int64_t bits = sweep_pick(f, 2, 4, 4, 8), block_size = sweep_pick(f, 16, 32, 48, 128, 512);
    int64_t depth = sweep_pick(f, 1, 40, 96, 384, 600), blocks = div_up(depth, block_size);
    int64_t columns = sweep_pick(f, 1, 15, 16, 70, 144, 300), zeros = fixture_random(f, 0, 3);
    struct attr attrs[6] = {ATTR_INT("bits", bits), ATTR_INT("block_size", block_size),
                            ATTR_INT("depth", depth), ATTR_INT("rounds_input", rounds_input)};
    if (zeros == 3 && bits == 4 && !rounds_input)
        attrs[4] = (struct attr){"codebook", ATTR_KIND_FLOATS, CODEBOOK_SIZE,
                                 .floats = fixture_constant(f, SHAPE(CODEBOOK_SIZE))->tensor.data};
    struct value *in[LOW_BIT_INPUTS] = {fixture_input(f, SHAPE(rows, depth))};
    in[LOW_BIT_CODES] = random_bytes(f, SHAPE(columns, blocks * block_size * bits / 8));
    in[LOW_BIT_BIAS] = sweep_optional(f, SHAPE(columns));
    in[LOW_BIT_RESIDUAL] = is_fused ? sweep_optional(f, SHAPE(rows, columns)) : NULL;
    in[LOW_BIT_SCALES] = fixture_constant(f, SHAPE(columns, blocks));
    in[LOW_BIT_ZEROS] = zeros == 1   ? random_bytes(f, SHAPE(columns, div_up(blocks * bits, 8)))
                        : zeros == 2 ? fixture_constant(f, SHAPE(columns, blocks))
                                     : NULL;
    struct value *y = emit_node(&f->builder, "LowBitMatMul", attrs, in, LOW_BIT_INPUTS, 1)[0];
    if (is_fused && fixture_random(f, 0, 1))
        y->producer->activation = (struct activation){ACTIVATION_LEAKY_RELU, 0.25f};
    return y;
}

static void products_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 150; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct value *y = emit_layer(&f, sweep_pick(&f, 1, 1, 2, 5, 8, 9, 31, seed % 8 ? 3 : 300),
                                     seed % 2, true);
        sweep_check(&f, y, "low-bit-matmul", 2e-5, "seed %d", seed);
    }
}

static void a_float_that_is_not_finite_is_not_hidden(void **state)
{
    (void)state;
    for (int seed = 0; seed < 12; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        graph_add_output(f.builder.graph, emit_layer(&f, 2, true, false));
        *(float *)f.inputs[0].data = seed % 2 ? NAN : INFINITY;
        struct tensor y;
        fixture_run(&f, cpu_backend(NULL), NULL, &y);
        for (int64_t i = 0; i < tensor_count(&y); i++)
            assert_int_equal(isfinite(tensor_get(&y, i)) != 0, i >= y.shape.dims[1]);
        fixture_end(&f);
    }
}

static void a_gpu_gets_plain_products(void **state)
{
    (void)state;
    for (int seed = 0; seed < 10; seed++) {
        struct fixture f;
        fixture_start(&f, seed);
        struct graph *graph = f.builder.graph;
        graph_add_output(graph, emit_layer(&f, 3, false, false));
        struct tensor packed, plain;
        fixture_run(&f, NULL, NULL, &packed);
        assert_true(passes_run(graph, PHASE_GPU, NULL, &f.error));
        assert_true(node_is(graph->first, "MatMul") && graph->first == graph->last);
        fixture_run(&f, NULL, NULL, &plain);
        assert_true(relative_error(&plain, &packed) < 1e-6);
        fixture_end(&f);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match),
        cmocka_unit_test(a_float_that_is_not_finite_is_not_hidden),
        cmocka_unit_test(a_gpu_gets_plain_products),
    };
    int failed = cmocka_run_group_tests_name("native", tests, sweep_setup, sweep_teardown);
    setenv("INFERD_EMULATE", "1", 1);
    return failed + cmocka_run_group_tests_name("emulated", tests, sweep_setup, sweep_teardown);
}
