/* The batch size that is chosen for simulated models, whose timings are noisy. */
#include "server/scheduler/costs.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include <cmocka.h>

enum { BACKLOG = 32, ROW_ELEMENTS = 300, RUNS = 640 };

struct simulation {
    int64_t fixed_ns, row_ns;
    int64_t cached_rows; /* a larger batch costs twice as much */
    int64_t uneven_rows; /* a batch of so many costs as much as two of half the size */
    int64_t spell_runs;  /* a core is 40% slower in every other spell of about so many runs */
    int64_t slack_ns;
    int share;
    bool has_two_cores;
    uint32_t random;
    bool is_slow[2];
    struct costs costs;
};

static uint32_t draw(struct simulation *model, uint32_t bound)
{
    model->random = model->random * 1664525 + 1013904223;
    return (model->random >> 8) % bound;
}

/* The mean size of so many runs, under a backlog that never ends. */
static double simulate(struct simulation *model, int runs)
{
    struct candidate candidates[BACKLOG];
    for (int i = 0; i < BACKLOG; i++)
        candidates[i] = (struct candidate){(i + 1) * ROW_ELEMENTS, model->slack_ns ?: INT64_MAX};
    double rows = 0;
    for (int run = 0; run < runs; run++) {
        int size = costs_choose(&model->costs, candidates, BACKLOG, model->share ?: BACKLOG);
        assert_in_range(size, 1, BACKLOG);
        int64_t ns = model->fixed_ns * (size == model->uneven_rows ? 2 : 1) + size * model->row_ns;
        ns *= model->cached_rows && size > model->cached_rows ? 2 : 1;
        ns += ns * draw(model, 40) / 1000;
        int core = model->has_two_cores ? run % 2 : 0;
        model->is_slow[core] ^= model->spell_runs && draw(model, model->spell_runs) == 0;
        ns += model->is_slow[core] ? ns * 2 / 5 : 0;
        bool is_cold = costs_estimate_ns(&model->costs, size * ROW_ELEMENTS) == 0;
        ns *= is_cold || draw(model, 50) == 0 ? 5 : 1; /* or preempted */
        costs_record(&model->costs, core, size * ROW_ELEMENTS, ns);
        rows += size;
    }
    return rows / runs;
}

static double settle(struct simulation *model)
{
    simulate(model, RUNS);
    return simulate(model, RUNS);
}

static void merges_all_where_reading_the_weights_is_the_cost(void **state)
{
    (void)state;
    assert_true(settle(&(struct simulation){1500000, 50000}) > 28);
}

static void merges_hardly_at_all_where_it_gains_nothing(void **state)
{
    (void)state;
    assert_true(settle(&(struct simulation){0, 40000000}) < 2);
}

static void stops_where_a_batch_outgrows_the_cache(void **state)
{
    (void)state;
    double size = settle(&(struct simulation){400000, 100000, .cached_rows = 8});
    assert_true(size > 7 && size < 9);
}

static void keeps_to_the_earliest_deadline(void **state)
{
    (void)state;
    double size = settle(&(struct simulation){1000000, 100000, .slack_ns = 2500000});
    assert_true(size > 3 && size <= 8);
}

static void leaves_work_for_other_workers_unless_the_gain_is_large(void **state)
{
    (void)state;
    assert_true(settle(&(struct simulation){200000, 100000, .share = 4}) < 6);
    assert_true(settle(&(struct simulation){9000000, 10000, .share = 4}) > 28);
}

static void follows_a_change_in_the_costs(void **state)
{
    (void)state;
    struct simulation model = {1500000, 50000};
    assert_true(settle(&model) > 28);
    model.cached_rows = 4;
    model.fixed_ns = 100000;
    assert_true(settle(&model) < 6);
    model.cached_rows = 0;
    model.fixed_ns = 1500000;
    assert_true(settle(&model) > 28);
}

static void looks_past_a_doubling_that_gains_nothing(void **state)
{
    (void)state;
    struct simulation model = {4000000, 500000, .uneven_rows = 4};
    simulate(&model, 20);
    assert_true(simulate(&model, 100) > 28);
}

static void is_not_misled_by_a_machine_that_changes_speed(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 20; seed++) {
        struct simulation gains = {4000000, 700000, .spell_runs = 40, .random = seed};
        struct simulation flat = {0, 700000, .spell_runs = 40, .random = seed};
        assert_true(settle(&gains) > 29);
        assert_true(settle(&flat) < 3);
    }
}

/* One that gains nothing never pays for the memory of a large batch. */
static void is_not_misled_by_cores_that_differ_in_speed(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 20; seed++) {
        struct simulation flat = {0, 700000, .spell_runs = 40, .has_two_cores = true,
                                  .random = seed};
        struct simulation gains = flat;
        gains.fixed_ns = 4000000;
        assert_true(settle(&gains) > 24);
        assert_true(settle(&flat) < 1.5);
        assert_true(costs_estimate_ns(&flat.costs, 16 * ROW_ELEMENTS) == 0);
    }
}

static void soon_drops_a_size_that_has_become_costly(void **state)
{
    (void)state;
    struct simulation model = {400000, 100000};
    assert_true(settle(&model) > 28);
    model.cached_rows = 16;
    simulate(&model, 16);
    assert_true(simulate(&model, 100) < 18);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_all_where_reading_the_weights_is_the_cost),
        cmocka_unit_test(merges_hardly_at_all_where_it_gains_nothing),
        cmocka_unit_test(stops_where_a_batch_outgrows_the_cache),
        cmocka_unit_test(keeps_to_the_earliest_deadline),
        cmocka_unit_test(leaves_work_for_other_workers_unless_the_gain_is_large),
        cmocka_unit_test(follows_a_change_in_the_costs),
        cmocka_unit_test(looks_past_a_doubling_that_gains_nothing),
        cmocka_unit_test(is_not_misled_by_a_machine_that_changes_speed),
        cmocka_unit_test(is_not_misled_by_cores_that_differ_in_speed),
        cmocka_unit_test(soon_drops_a_size_that_has_become_costly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
