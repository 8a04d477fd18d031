/* The kernels that call cuDNN and cuBLASLt, against the reference operators. */
#include "engine/cuda/libraries/libraries.h"
#include "tests/gpu/module/rig.h"

#include <math.h>
#include <string.h>

static enum precision precision_of(int seed)
{
    enum precision narrow = seed % 2 ? PRECISION_FP16 : PRECISION_BF16;
    return (enum precision[]){PRECISION_FP32, PRECISION_TF32, narrow}[seed % 3];
}

static void finish_node(struct rig *rig, struct value *y)
{
    struct fixture *f = &rig->fixture;
    assert_non_null(y->producer);
    f->builder.before = y->producer;
    node_set_input(f->builder.graph, y->producer, 3, rig_optional(rig, &y->tensor.shape));
    f->builder.before = NULL;
    sweep_activate(f, y);
    if (fixture_random(f, 0, 2) == 0)
        y->producer->activation = (struct activation){ACTIVATION_CLIP, 0, INFINITY};
}

/* ---- Conv ------------------------------------------------------------------------------------ */

static void convolutions_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 72; seed++) {
        struct rig rig;
        rig_start(&rig, seed, precision_of(seed));
        struct fixture *f = &rig.fixture;
        int rank = 1 + seed / 3 % 3;
        rig.searches = seed % 5 == 0;
        bool is_pointwise = seed / 9 % 4 == 0;
        int64_t groups = sweep_pick(f, 1, 1, 2), channels = sweep_pick(f, 2, 3, 8);
        struct shape x = {rank + 2, {fixture_random(f, 1, 3)}};
        struct shape w = {rank + 2, {groups * sweep_pick(f, 1, 5, 8), channels}};
        int64_t strides[3], dilations[3], pads[6] = {0};
        x.dims[rank + 1] = groups * channels;
        for (int i = 0; i < rank; i++) {
            w.dims[2 + i] = is_pointwise ? 1 : fixture_random(f, 1, 3);
            strides[i] = is_pointwise ? sweep_pick(f, 1, 1, 1, 1, 2) : fixture_random(f, 1, 3);
            dilations[i] = fixture_random(f, 1, 2);
            pads[i] = is_pointwise ? 0 : fixture_random(f, 0, 2);
            pads[rank + i] = is_pointwise || seed % 2 ? pads[i] : fixture_random(f, 0, 2);
            x.dims[1 + i] = (w.dims[2 + i] - 1) * dilations[i] + fixture_random(f, 1, 4);
        }
        struct value *y = emit_with(
            &f->builder, "Conv",
            ATTRS(ATTR_INT("channels_last", 1), ATTR_INT("group", groups),
                  ATTR_INTS("strides", strides, rank), ATTR_INTS("dilations", dilations, rank),
                  ATTR_INTS("pads", pads, 2 * rank)),
            rig_input(&rig, &x), rig_constant(&rig, &w), rig_optional(&rig, SHAPE(w.dims[0])));
        finish_node(&rig, y);
        rig_check(&rig, y, "cudnn-conv");
    }
}

static void an_image_that_is_all_padding_gives_the_bias(void **state)
{
    (void)state;
    struct rig rig;
    rig_start(&rig, 0, PRECISION_FP32);
    struct value *y =
        emit_with(&rig.fixture.builder, "Conv",
                  ATTRS(ATTR_INT("channels_last", 1), ATTR_INTS("pads", ((int64_t[]){2, 2}), 2)),
                  rig_input(&rig, SHAPE(2, 0, 3)), rig_constant(&rig, SHAPE(4, 3, 3)),
                  rig_constant(&rig, SHAPE(4)));
    rig_check(&rig, y, "cudnn-conv");
}

/* ---- MatMul ---------------------------------------------------------------------------------- */

static void check_product(struct rig *rig, const struct shape *a, const struct shape *b)
{
    int64_t columns = b->rank > 1 ? b->dims[b->rank - 1] : 1;
    struct value *y = emit(&rig->fixture.builder, "MatMul", rig_input(rig, a), rig_either(rig, b),
                           rig_optional(rig, SHAPE(columns)));
    finish_node(rig, y);
    rig_check(rig, y, "cublas-matmul");
}

static void products_match(void **state)
{
    (void)state;
    for (int seed = 0; seed < 180; seed++) {
        struct rig rig;
        rig_start(&rig, seed, precision_of(seed));
        struct fixture *f = &rig.fixture;
        machine.refuses_epilogues = seed % 4 == 0;
        rig.searches = seed % 5 < 2;
        int64_t depth = sweep_pick(f, 0, 1, 7, 16, 33), batch[] = {3, 2, 4};
        struct shape shapes[2];
        for (int i = 0; i < 2; i++) {
            struct shape *shape = &shapes[i];
            int rank = shape->rank = (int)sweep_pick(f, 1, 2, 2, 3, 4, 5);
            for (int axis = 0; axis < rank - 2; axis++)
                shape->dims[axis] = fixture_random(f, 0, 2) ? batch[axis + 5 - rank] : 1;
            shape->dims[rank - 1] = depth;
            if (rank > 1) {
                shape->dims[rank - 2] = depth;
                shape->dims[rank - 2 + i] = sweep_pick(f, 1, 5, 8);
            }
        }
        check_product(&rig, &shapes[0], &shapes[1]);
    }
    machine.refuses_epilogues = false;
}

static void more_matrices_than_a_grid_holds(void **state)
{
    (void)state;
    struct rig rig;
    rig_start(&rig, 1, PRECISION_FP32);
    check_product(&rig, SHAPE(66000, 1, 2), SHAPE(66000, 2, 1));
}

/* The stand-in aborts on those that do. */
static void on_capability_12_no_batch_has_matrices_that_overlap(void **state)
{
    (void)state;
    struct rig rig;
    struct gpu *gpu = (struct gpu *)rig_gpu(1);
    gpu->capability = machine.capability = 120;
    rig_start(&rig, 1, PRECISION_FP32);
    check_product(&rig, SHAPE(5, 7), SHAPE(3, 7, 4));
    gpu->capability = machine.capability = 90;
}

/* ---- FusedAttention -------------------------------------------------------------------------- */

/* Half the time it is as models have it, with the heads inside the positions. */
static void shuffle(struct fixture *f, int64_t *perm, int rank, bool is_key)
{
    for (int i = 0; i < rank; i++)
        perm[i] = i;
    if (rank == 4 && fixture_random(f, 0, 1)) {
        memcpy(perm, (int64_t[]){0, 2, is_key ? 3 : 1, is_key ? 1 : 3}, sizeof(int64_t[4]));
        return;
    }
    for (int i = 1; i < rank; i++) {
        int64_t other = fixture_random(f, 0, i), swapped = perm[i];
        perm[i] = perm[other];
        perm[other] = swapped;
    }
}

/* The shapes are those after the Transposes. */
static struct value *emit_attention(struct rig *rig, const struct shape shapes[3],
                                    struct value *mask)
{
    int rank = shapes[0].rank;
    int64_t perms[4][MAX_RANK];
    struct value *operands[3];
    for (int part = 0; part < 4; part++)
        shuffle(&rig->fixture, perms[part], rank, part == 1);
    for (int part = 0; part < 3; part++) {
        struct shape stored = {rank};
        for (int i = 0; i < rank; i++)
            stored.dims[perms[part][i]] = shapes[part].dims[i];
        operands[part] = rig_input(rig, &stored);
    }
    return emit_with(&rig->fixture.builder, "FusedAttention",
                     ATTRS(ATTR_FLOAT("scale", 0.7f), ATTR_INT("nan_to_zero", 1),
                           ATTR_INTS("q_perm", perms[0], rank), ATTR_INTS("k_perm", perms[1], rank),
                           ATTR_INTS("v_perm", perms[2], rank),
                           ATTR_INTS("y_perm", perms[3], rank)),
                     operands[0], operands[1], operands[2], mask);
}

static void check_attention(int seed, int64_t most_scores)
{
    struct rig rig;
    rig_start(&rig, seed, precision_of(seed));
    struct fixture *f = &rig.fixture;
    int rank = (int)sweep_pick(f, 2, 3, 4, 4, 4, 5);
    int64_t queries = sweep_pick(f, 1, 3, 7), depth = sweep_pick(f, 1, 4, 9);
    int64_t keys = sweep_pick(f, 1, 5, 8, 11), width = sweep_pick(f, 1, 6);
    const int64_t matrices[4][2] = {{queries, depth},
                                    {depth, keys},
                                    {keys, width},
                                    {fixture_random(f, 0, 1) ? queries : 1, keys}};
    struct shape shapes[4];
    for (int part = 0; part < 4; part++) {
        shapes[part].rank = rank;
        for (int i = 0; i < rank - 2; i++)
            shapes[part].dims[i] = fixture_random(f, 0, 4) ? 3 - i % 2 : 1;
        memcpy(&shapes[part].dims[rank - 2], matrices[part], sizeof matrices[part]);
    }
    struct value *mask = seed % 4 ? fixture_input(f, &shapes[3]) : NULL;
    for (int64_t i = 0; mask && i < shape_count(&shapes[3]); i++)
        if (i < keys - seed % 2 || fixture_random(f, 0, 5) == 0)
            tensor_set(&f->inputs[0], i, -INFINITY);
    int64_t usual = attention_most_scores;
    attention_most_scores = most_scores ? most_scores : usual;
    rig_check(&rig, emit_attention(&rig, shapes, mask), "cublas-attention");
    attention_most_scores = usual;
}

static void attention_matches(void **state)
{
    (void)state;
    for (int seed = 0; seed < 60; seed++)
        check_attention(seed, 0);
}

static void attention_in_slices_matches(void **state)
{
    (void)state;
    for (int seed = 100; seed < 148; seed++)
        check_attention(seed, 4 << seed % 8);
}

/* ---- RNN, GRU and LSTM ----------------------------------------------------------------------- */

static struct value *lengths_of(struct fixture *f, int64_t batch, int64_t steps)
{
    struct value *lengths = graph_add_constant(f->builder.graph, DTYPE_I32, SHAPE(batch));
    for (int64_t row = 0; row < batch; row++)
        tensor_set_int(&lengths->tensor, row, fixture_random(f, 0, steps));
    return lengths;
}

enum twist { PLAIN, LENGTHS, REVERSE, CLIP, OF_THE_CELL, VARYING_WEIGHTS, TWISTS };

static void check_recurrence(int seed, int cell, enum twist twist)
{
    struct rig rig;
    rig_start(&rig, seed, seed % 5 ? PRECISION_FP32 : PRECISION_TF32);
    struct fixture *f = &rig.fixture;
    int64_t ways = twist == REVERSE ? 1 : fixture_random(f, 1, 2), size = sweep_pick(f, 1, 6);
    int64_t steps = sweep_pick(f, 0, 1, 3, 4, 5), batch = sweep_pick(f, 1, 2, 3);
    int64_t hidden = sweep_pick(f, 1, 5, 8), width = hidden * (int[]){1, 3, 4}[cell];
    bool is_gru = cell == 1, is_lstm = cell == 2, has_own = twist == OF_THE_CELL;
    struct value *in[8] = {rig_input(&rig, SHAPE(steps, batch, size))};
    in[1] = rig_constant(&rig, SHAPE(ways, width, size));
    in[2] = (twist == VARYING_WEIGHTS ? rig_input : rig_constant)(&rig, SHAPE(ways, width, hidden));
    in[3] = fixture_random(f, 0, 3) ? rig_constant(&rig, SHAPE(ways, 2 * width)) : NULL;
    in[4] = twist == LENGTHS || (twist && seed % 2) ? lengths_of(f, batch, steps) : NULL;
    in[5] = rig_optional(&rig, SHAPE(ways, batch, hidden));
    in[6] = rig_optional(&rig, SHAPE(ways, batch, hidden));
    in[7] = has_own && seed % 4 ? rig_constant(&rig, SHAPE(ways, 3 * hidden)) : NULL;

    struct attr attrs[4] = {ATTR_STRING("direction", twist == REVERSE ? "reverse"
                                                     : ways == 2      ? "bidirectional"
                                                                      : "forward")};
    int count = 1;
    if (twist == CLIP || (has_own && cell == 0))
        attrs[count++] = ATTR_FLOAT("clip", 0.3f);
    if (is_gru)
        attrs[count] = ATTR_INT("linear_before_reset", !has_own);
    if (is_lstm)
        attrs[count] = ATTR_INT("input_forget", has_own && seed % 4 < 2);
    struct value **out = emit_node(&f->builder, (const char *[]){"RNN", "GRU", "LSTM"}[cell], attrs,
                                   in, is_lstm ? 8 : 6, 2 + is_lstm);
    if (is_lstm)
        graph_add_output(f->builder.graph, out[2]);
    if (seed % 7)
        graph_add_output(f->builder.graph, out[0]);
    else
        out[1]->producer->outputs[0] = NULL;
    rig_check(&rig, out[1], twist == PLAIN ? "cudnn-recurrent" : "cublas-recurrent");
}

static void recurrent_layers_match_on_cudnn(void **state)
{
    (void)state;
    for (int seed = 0; seed < 45; seed++)
        check_recurrence(seed, seed % 3, PLAIN);
}

static void recurrent_layers_match_on_our_cells(void **state)
{
    (void)state;
    for (int seed = 0; seed < 90; seed++)
        check_recurrence(seed, seed % 3, 1 + seed / 3 % (TWISTS - 1));
}

static struct value **emit_lstm(struct rig *rig, int64_t steps, const struct attr *attrs)
{
    rig_start(rig, steps, PRECISION_FP32);
    struct value *in[] = {rig_input(rig, SHAPE(steps, 2, 3)),
                          rig_constant(rig, SHAPE(1, 8, 3)),
                          rig_constant(rig, SHAPE(1, 8, 2)),
                          NULL,
                          NULL,
                          rig_input(rig, SHAPE(1, 2, 2)),
                          rig_input(rig, SHAPE(1, 2, 2))};
    return emit_node(&rig->fixture.builder, "LSTM", attrs, in, COUNT_OF(in), 3);
}

static void a_loop_of_no_steps_keeps_its_states(void **state)
{
    (void)state;
    for (int on_cudnn = 0; on_cudnn < 2; on_cudnn++) {
        struct rig rig;
        struct value **out =
            emit_lstm(&rig, 0, ATTRS(ATTR_INT("masked", 0), ATTR_INT("input_forget", !on_cudnn)));
        graph_add_output(rig.fixture.builder.graph, out[2]);
        rig_check(&rig, out[1], on_cudnn ? "cudnn-recurrent" : "cublas-recurrent");
    }
}

static void a_layer_that_rounds_its_state_is_left_to_the_cpu(void **state)
{
    (void)state;
    struct rig rig;
    rig_check(&rig, emit_lstm(&rig, 3, ATTRS(ATTR_INT("rounds_state", 1)))[1], "none");
}

static void a_length_out_of_range_fails_that_run_alone(void **state)
{
    (void)state;
    struct rig rig;
    rig_start(&rig, 0, PRECISION_FP32);
    struct fixture *f = &rig.fixture;
    f->builder.name = "layer";
    struct value *lengths = emit_cast(&f->builder, rig_input(&rig, SHAPE(2)), DTYPE_I32);
    tensor_set(&f->inputs[0], 0, 3);
    struct value *y =
        emit(&f->builder, "RNN", rig_input(&rig, SHAPE(3, 2, 4)),
             rig_constant(&rig, SHAPE(1, 5, 4)), rig_constant(&rig, SHAPE(1, 5, 5)), NULL, lengths);
    rig_load(&rig, y, "cublas-recurrent");
    struct executor *executor = executor_create();
    for (int run = 0; run < 6; run++) {
        tensor_set(&f->inputs[0], 0, run % 2 ? 3 : run ? 4 : -1);
        assert_int_equal(rig_run(&rig, executor), run % 2);
    }
    executor_free(executor);
    tensor_set(&f->inputs[0], 0, 4);
    assert_false(rig_run(&rig, executor = executor_create()));
    assert_int_equal(f->error.code, ERROR_INVALID);
    assert_non_null(strstr(f->error.message, "node 'layer' (RNN): 4 is out of range"));
    executor_free(executor);
    rig_end(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_match),
        cmocka_unit_test(an_image_that_is_all_padding_gives_the_bias),
        cmocka_unit_test(products_match),
        cmocka_unit_test(more_matrices_than_a_grid_holds),
        cmocka_unit_test(on_capability_12_no_batch_has_matrices_that_overlap),
        cmocka_unit_test(attention_matches),
        cmocka_unit_test(attention_in_slices_matches),
        cmocka_unit_test(recurrent_layers_match_on_cudnn),
        cmocka_unit_test(recurrent_layers_match_on_our_cells),
        cmocka_unit_test(a_loop_of_no_steps_keeps_its_states),
        cmocka_unit_test(a_layer_that_rounds_its_state_is_left_to_the_cpu),
        cmocka_unit_test(a_length_out_of_range_fails_that_run_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
