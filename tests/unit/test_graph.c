/* Symbolic dimensions, the verifier, the memory planner and a load's trial. */
#include "tests/unit/support/fixture.h"

#include "engine/graph/conform.h"
#include "engine/graph/verify.h"
#include "engine/ops/table.h"
#include "engine/runtime/memory_plan.h"
#include "engine/runtime/trial.h"

#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define assert_dim(dim, text) \
    assert_string_equal(dim_format(dim, (char[DIM_STRING_BYTES]){0}), text)

static void dims_claim_only_what_is_certain(void **state)
{
    (void)state;
    int64_t n = dim_symbol(1), s = dim_symbol(2);
    assert_dim(dim_mul(dim_mul(s, 12), n), "12*s1*s2");
    assert_dim(dim_div(dim_mul(n, 12), 4), "3*s1");
    assert_dim(dim_sub(dim_add(n, n), n), "s1");
    assert_dim(dim_mul(DIM_UNKNOWN, 0), "0");
    assert_dim(dim_quotient((int64_t[]){n, 12, s, s, s}, 5, (int64_t[]){s, s, 4, n}, 4), "3*s2");

    const int64_t unknown[] = {dim_add(n, 1),
                               dim_add(n, s),
                               dim_div(n, 2),
                               dim_div(n, s),
                               dim_div(7, 2),
                               dim_div(7, 0),
                               dim_mul(n, -1),
                               dim_mul(n, INT64_C(1) << 31),
                               dim_mul(INT64_MAX, 2),
                               dim_add(INT64_MAX, 1),
                               dim_symbol(DIM_MAX_SYMBOL + 1)};
    for (int i = 0; i < COUNT_OF(unknown); i++)
        assert_dim(unknown[i], "?");

    struct shape shape;
    assert_true(shape_broadcast(SHAPE(n, 1, n, n), SHAPE(s, s, 5), &shape));
    assert_true(shape_equal(&shape, SHAPE(n, s, DIM_UNKNOWN, 5)));
    assert_false(shape_broadcast(SHAPE(n, 2), SHAPE(3), &shape));
}

static void shapes_are_followed_through_an_exporters_reshape(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, 1);
    struct builder *builder = &fixture.builder;
    struct value *x = fixture_input(&fixture, SHAPE(1, 1, 384));
    x->tensor.shape =
        *SHAPE(graph_new_symbol(builder->graph), graph_new_symbol(builder->graph), 384);

    struct value *leading =
        emit(builder, "Gather", emit(builder, "Shape", x), emit_ints(builder, INTS(0, 1)));
    struct value *shape = emit_with(builder, "Concat", ATTRS(ATTR_INT("axis", 0)), leading,
                                    emit_ints(builder, INTS(12, -1)));
    struct value *heads = emit(builder, "Reshape", x, shape);
    assert_true(shape_same(&heads->tensor.shape, SHAPE(dim_symbol(1), dim_symbol(2), 12, 32)));
    fixture_end(&fixture);
}

static void an_input_that_was_left_out_can_be_set(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, 1);
    struct graph *graph = fixture.builder.graph;
    struct value *x = fixture_input(&fixture, SHAPE(2, 3));
    struct node *node = graph_add_node(graph, op_find("LSTM"), 1, 0, NULL);
    int *neighbours = arena_new(graph->arena, int, 8);
    assert_true(conform_node(graph, node, true, &fixture.error));
    assert_true(node->input_count >= 8);
    for (int i = 0; i < node->input_count; i++)
        node_set_input(graph, node, i, x);
    assert_memory_equal(neighbours, (int[8]){0}, sizeof(int[8]));
    graph_remove_node(graph, node);
    assert_int_equal(x->user_count, 0);
    fixture_end(&fixture);
}

static void assert_fault(struct fixture *fixture, const char *fault)
{
    assert_false(graph_verify(fixture->builder.graph, &fixture->error));
    assert_non_null(strstr(fixture->error.message, fault));
}

static void the_verifier_catches_a_careless_pass(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, 1);
    struct graph *graph = fixture.builder.graph;
    struct value *a = emit(&fixture.builder, "Relu", fixture_input(&fixture, SHAPE(2, 3)));
    struct value *b = emit(&fixture.builder, "Neg", a);
    graph_add_output(graph, b);
    assert_true(graph_verify(graph, &fixture.error));

    graph_move_node(graph, b->producer, a->producer);
    assert_fault(&fixture, "used before it is made");
    graph_move_node(graph, a->producer, b->producer);

    b->tensor.shape.dims[1] = 4;
    assert_fault(&fixture, "is FP32 [2,3], but is recorded as FP32 [2,4]");
    b->tensor.shape.dims[1] = 3;

    b->producer->inputs[0] = graph->inputs[0];
    assert_fault(&fixture, "has 2 uses, but lists 1");
    fixture_end(&fixture);
}

static size_t rounded_end(const struct lifetime *lifetime)
{
    return lifetime->offset + (lifetime->size_bytes + 63) / 64 * 64;
}

/* By trying every offset, from 0 up. */
static size_t lowest_room(const struct lifetime *all, const struct lifetime *new)
{
    for (size_t offset = 0;; offset += 64) {
        bool is_free = true;
        for (const struct lifetime *old = all; is_free && old < new; old++)
            is_free = old->last_wave < new->first_wave || rounded_end(old) <= offset ||
                      offset + new->size_bytes <= old->offset;
        if (is_free)
            return offset;
    }
}

static void each_buffer_takes_the_lowest_gap(void **state)
{
    (void)state;
    enum { COUNT = 150 };
    struct fixture fixture;
    fixture_start(&fixture, 8);
    for (int longest = 0; longest < 60; longest++) {
        struct lifetime all[COUNT], *order[COUNT];
        for (int i = 0; i < COUNT; i++) {
            all[i] = (struct lifetime){i % 9 ? fixture_random(&fixture, 1, 500) : 0, i / 2,
                                       i / 2 + (int)fixture_random(&fixture, 0, longest)};
            order[i] = &all[i];
        }
        memory_plan(order, COUNT, 64);
        for (int i = 0; i < COUNT; i++)
            assert_int_equal(all[i].offset, lowest_room(all, &all[i]));
    }
    fixture_end(&fixture);
}

static void buffers_that_live_together_never_overlap(void **state)
{
    (void)state;
    enum { COUNT = 60 };
    struct fixture fixture;
    fixture_start(&fixture, 7);
    for (int round = 0; round < 200; round++) {
        struct lifetime all[COUNT], *order[COUNT];
        size_t sum = 0;
        for (int i = 0; i < COUNT; i++) {
            all[i] = (struct lifetime){fixture_random(&fixture, 1, 5000), i / 2,
                                       i / 2 + (int)fixture_random(&fixture, 0, 4)};
            order[i] = &all[i];
            sum += all[i].size_bytes;
        }
        size_t total = memory_plan(order, COUNT, 64);
        assert_true(total < sum / 2);
        for (const struct lifetime *a = all; a < all + COUNT; a++) {
            assert_true(a->offset % 64 == 0 && a->offset + a->size_bytes <= total);
            for (const struct lifetime *b = all; b < a; b++)
                assert_true(b->last_wave < a->first_wave ||
                            b->offset + b->size_bytes <= a->offset ||
                            a->offset + a->size_bytes <= b->offset);
        }
    }
    fixture_end(&fixture);
}

static void ignore_output(void *context, int index, const struct tensor *output)
{
    (void)context, (void)index, (void)output;
}

static void a_trial_sees_rows_that_mix(void **state)
{
    (void)state;
    for (int axis = 0; axis < 2; axis++) {
        struct fixture fixture;
        fixture_start(&fixture, 1);
        struct graph *graph = fixture.builder.graph;
        struct value *x = fixture_input(&fixture, SHAPE(1, 50));
        x->tensor.shape.dims[0] = graph_new_symbol(graph);
        graph_add_output(graph,
                         emit_with(&fixture.builder, "Softmax", ATTRS(ATTR_INT("axis", axis)), x));
        struct program *program;
        assert_true(program_build(graph, &reference_backend, &(struct model_options){0}, &program,
                                  &fixture.error));
        struct trial_options options = {.compare_rows = true, .on_output = ignore_output};
        assert_int_equal(trial_run(program, &options, &fixture.error),
                         axis == 0 ? TRIAL_ROWS_DIFFER : TRIAL_PASSED);
        program_release(program);
        fixture_end(&fixture);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dims_claim_only_what_is_certain),
        cmocka_unit_test(a_trial_sees_rows_that_mix),
        cmocka_unit_test(shapes_are_followed_through_an_exporters_reshape),
        cmocka_unit_test(an_input_that_was_left_out_can_be_set),
        cmocka_unit_test(the_verifier_catches_a_careless_pass),
        cmocka_unit_test(each_buffer_takes_the_lowest_gap),
        cmocka_unit_test(buffers_that_live_together_never_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
