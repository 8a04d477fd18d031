/* A search keeps only what gives a known answer, and a fast path gives way to the plain one. */
#include "engine/cuda/stream.h"
#include "tests/gpu/module/rig.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

static void assert_warned(const char *pattern)
{
    struct text warnings = {0};
    gpu_take_warnings(rig_gpu(1), &warnings);
    if (fnmatch(pattern, text_string(&warnings), 0) != 0)
        fail_msg("the warnings are: %s", text_string(&warnings));
    text_free(&warnings);
}

/* Each test meets a device that has chosen nothing, on a sound machine. */
static int start_afresh(void **state)
{
    (void)state;
    struct choices *choices = &device_of(rig_gpu(1)->backend)->choices;
    choices->chosen.added = choices->dropped.added = choices->ban_count = 0;
    machine.faults = (struct faults){0};
    machine.refuses_graphs = machine.loses_nans = false;
    machine.attention_ns = 0;
    assert_warned("*");
    return 0;
}

/* Ends the rig. A wrong answer fails the test. */
static bool run_once(struct rig *rig, bool may_search)
{
    struct executor *executor = executor_create();
    if (may_search)
        executor_allow_search(executor);
    bool ok = rig_run(rig, executor);
    executor_free(executor);
    rig_end(rig);
    return ok;
}

/* ---- Convolutions and products --------------------------------------------------------------- */

static const struct activation RELU = {ACTIVATION_CLIP, 0, INFINITY};

static struct value *emit_layer(struct rig *rig, bool is_conv, int64_t rows,
                                struct activation activation)
{
    rig_start(rig, rows, PRECISION_FP16);
    struct builder *builder = &rig->fixture.builder;
    builder->name = "layer";
    struct value *bias = rig_constant(rig, SHAPE(8));
    struct value *y = is_conv ? emit_with(builder, "Conv", ATTRS(ATTR_INT("channels_last", 1)),
                                          rig_input(rig, SHAPE(rows, 3, 3, 8)),
                                          rig_constant(rig, SHAPE(8, 8, 2, 2)), bias)
                              : emit(builder, "MatMul", rig_input(rig, SHAPE(rows, 8)),
                                     rig_constant(rig, SHAPE(8, 8)), bias);
    y->producer->activation = activation;
    return y;
}

static bool run_layer(bool is_conv, int64_t rows, struct activation activation, bool may_search)
{
    struct rig rig;
    rig_load(&rig, emit_layer(&rig, is_conv, rows, activation),
             is_conv ? "cudnn-conv" : "cublas-matmul");
    return run_once(&rig, may_search);
}

static void an_engine_that_is_wrong_at_one_size_is_dropped(void **state)
{
    (void)state;
    machine.faults = (struct faults){4, 4, .spares_slow = true};
    for (int is_conv = 0; is_conv < 2; is_conv++) {
        int64_t dropped = rig_events(GPU_DROPPED_ENGINE);
        assert_true(run_layer(is_conv, 2, (struct activation){0}, true));
        assert_int_equal(rig_events(GPU_DROPPED_ENGINE), dropped);
        assert_true(run_layer(is_conv, 4, (struct activation){0}, true));
        assert_true(rig_events(GPU_DROPPED_ENGINE) > dropped);
        assert_warned(is_conv ? "on gpu:1, engine cudnn:*'layer' (Conv) at 4 rows*"
                              : "on gpu:1, engine cublas:*'layer' (MatMul) at 4 rows*");
        assert_true(run_layer(is_conv, 5, (struct activation){0}, false));
    }
}

static void if_all_engines_are_wrong_nothing_runs(void **state)
{
    (void)state;
    machine.faults.product = 1;
    int64_t failed = rig_events(GPU_FAILED_SEARCH);
    assert_false(run_layer(false, 2, RELU, true));
    assert_false(run_layer(false, 40, RELU, false));
    assert_int_equal(rig_events(GPU_FAILED_SEARCH), failed + 1);
}

static void without_graphs_engines_are_still_checked(void **state)
{
    (void)state;
    machine.refuses_graphs = true;
    machine.faults = (struct faults){1, 1, .spares_slow = true};
    int64_t searches = rig_events(GPU_SEARCH);
    assert_true(run_layer(true, 2, RELU, true));
    assert_int_equal(rig_events(GPU_SEARCH), searches);
    assert_warned("*without being timed*");
}

static void a_banned_engine_is_never_used(void **state)
{
    (void)state;
    struct choices *choices = &device_of(rig_gpu(1)->backend)->choices;
    struct error error;
    assert_false(choices_ban(choices, "cudnn:1,cudnn", &error) ||
                 choices_ban(choices, "cuda:1", &error) ||
                 choices_ban(choices, "cublas:1x", &error));
    assert_true(choices_ban(choices, "cublas:1, cublas:2,cublas:3", &error));
    assert_true(run_layer(false, 2, RELU, true));
    assert_int_equal(choices->chosen.items[0].algorithm.number, 66);
    assert_true(choices_ban(choices, "cublas:66", &error));
    assert_false(run_layer(false, 2, RELU, false));
}

/* The rig compares NaNs too. */
static void no_activation_loses_a_nan(void **state)
{
    const struct activation activations[] = {RELU, {ACTIVATION_GELU}};
    for (int i = 0; i < 16; i++) {
        start_afresh(state);
        machine.loses_nans = i & 1;
        bool is_conv = i & 2;
        struct rig rig;
        struct value *y = emit_layer(&rig, is_conv, 2, activations[i >> 3]);
        tensor_set(&rig.fixture.inputs[0], 1, NAN);
        rig_load(&rig, y, is_conv ? "cudnn-conv" : "cublas-matmul");
        assert_true(isnan(tensor_get(&rig.expected[0], 0)));
        assert_true(run_once(&rig, i & 4));
        assert_warned(i == 13 ? "*GELU*gives way*loses a NaN\n" : "");
    }
}

static void the_gelu_goes_in_the_epilogue(void **state)
{
    (void)state;
    assert_true(run_layer(false, 16, (struct activation){ACTIVATION_GELU}, true));
    assert_int_equal(device_of(rig_gpu(1)->backend)->choices.chosen.items[0].form, 0);
    assert_warned("");
}

/* ---- Attention ------------------------------------------------------------------------------- */

enum { ROWS = 3, TOKENS = 9, HEADS = 2, DEPTH = 8 };

enum mask { NO_MASK, PADDING, LEFT_PADDING, CAUSAL, BIASED, ALL_HIDDEN, MASKS };

/* Only the last row has more than padding, unless the mask is causal. */
static float mask_at(enum mask mask, int row, int query, int key)
{
    static const float hidings[ROWS] = {-INFINITY, -1e4f, -3.4e38f};
    bool is_last = row == ROWS - 1;
    bool is_shown = mask == CAUSAL                    ? key <= query
                    : mask == LEFT_PADDING && is_last ? key > 3
                                                      : key < TOKENS - 4 * row;
    if (is_last && mask == ALL_HIDDEN)
        return -INFINITY;
    return !is_shown ? hidings[row] : is_last && mask == BIASED && query == 5 ? 2 : 0;
}

/* Returns whether cuDNN's kernel ran last. */
static bool attend(enum mask mask, bool may_search)
{
    struct rig rig;
    rig_start(&rig, mask, PRECISION_FP16);
    struct fixture *f = &rig.fixture;
    struct value *added = mask ? fixture_input(f, SHAPE(ROWS, 1, TOKENS, TOKENS)) : NULL;
    for (int i = 0; mask && i < ROWS * TOKENS * TOKENS; i++)
        tensor_set(&f->inputs[0], i,
                   mask_at(mask, i / TOKENS / TOKENS, i / TOKENS % TOKENS, i % TOKENS));
    struct value *all = rig_input(&rig, SHAPE(ROWS, TOKENS, 3 * HEADS, DEPTH));
    const int64_t by_head[] = {0, 2, 1, 3}, by_column[] = {0, 2, 3, 1};
    const struct attr *attrs =
        ATTRS(ATTR_FLOAT("scale", 0.7f), ATTR_INT("nan_to_zero", 1), ATTR_INT("joined_axis", 2),
              ATTR_INTS("q_perm", by_head, 4), ATTR_INTS("k_perm", by_column, 4),
              ATTR_INTS("v_perm", by_head, 4), ATTR_INTS("y_perm", by_head, 4));
    rig_load(&rig, emit_with(&f->builder, "FusedAttention", attrs, all, all, all, added),
             "cublas-attention");
    struct executor *executor = executor_create();
    if (may_search)
        executor_allow_search(executor);
    assert_true(rig_run(&rig, executor));
    int64_t before = machine.attentions;
    assert_true(rig_run(&rig, executor));
    executor_free(executor);
    rig_end(&rig);
    return machine.attentions > before;
}

static void attention_is_fused_once_a_search_has_chosen_it_and_takes_any_mask(void **state)
{
    (void)state;
    assert_false(attend(PADDING, false));
    assert_true(attend(PADDING, true) && attend(NO_MASK, true));
    for (int mask = 0; mask < MASKS; mask++)
        assert_true(attend(mask, false));
    assert_warned("");
}

static void a_causal_model_keeps_the_plain_attention(void **state)
{
    (void)state;
    assert_false(attend(CAUSAL, true));
    assert_warned("");
}

static void attention_gives_way_if_it_is_wrong_or_slower(void **state)
{
    int64_t fallbacks = rig_events(GPU_FALLBACK);
    machine.faults.attention = ROWS;
    assert_false(attend(PADDING, true));
    assert_warned("*fused attention gives way*its answer differs\n");
    start_afresh(state);
    machine.attention_ns = 1000000000;
    assert_false(attend(PADDING, true));
    assert_warned("*fused attention gives way*it is slower\n");
    assert_int_equal(rig_events(GPU_FALLBACK), fallbacks + 2);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup(name, start_afresh)
    const struct CMUnitTest tests[] = {
        TEST(an_engine_that_is_wrong_at_one_size_is_dropped),
        TEST(if_all_engines_are_wrong_nothing_runs),
        TEST(without_graphs_engines_are_still_checked),
        TEST(a_banned_engine_is_never_used),
        TEST(no_activation_loses_a_nan),
        TEST(the_gelu_goes_in_the_epilogue),
        TEST(attention_is_fused_once_a_search_has_chosen_it_and_takes_any_mask),
        TEST(a_causal_model_keeps_the_plain_attention),
        TEST(attention_gives_way_if_it_is_wrong_or_slower),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
