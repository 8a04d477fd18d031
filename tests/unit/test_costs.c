/* The batch size that is chosen for simulated models, whose timings are noisy. */
#include "server/scheduler/costs.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { BACKLOG = 32, ROW_ELEMENTS = 300, RUNS = 640 };

/* A run costs `fixed_ns` and `row_ns` for each row, and twice that a row past `cached_rows`. */
struct simulation {
    int64_t fixed_ns, row_ns, cached_rows;
    int64_t slack_ns;
    int share;
    struct costs costs;
};

/* The mean size of the later runs, under a backlog that never ends. */
static double settle(struct simulation *model)
{
    struct candidate candidates[BACKLOG];
    for (int i = 0; i < BACKLOG; i++)
        candidates[i] = (struct candidate){(i + 1) * ROW_ELEMENTS, model->slack_ns ?: INT64_MAX};
    uint32_t random = 1;
    double rows = 0;
    for (int run = 0; run < 2 * RUNS; run++) {
        int size = costs_choose(&model->costs, candidates, BACKLOG, model->share ?: BACKLOG);
        assert_in_range(size, 1, BACKLOG);
        int64_t ns = model->fixed_ns + size * model->row_ns;
        ns *= model->cached_rows && size > model->cached_rows ? 2 : 1;
        random = random * 1664525 + 1013904223;
        ns += ns * (random >> 24) / 256 / 25;
        ns *= run == 0 || (random >> 8) % 50 == 0 ? 5 : 1; /* cold, or preempted */
        costs_record(&model->costs, size * ROW_ELEMENTS, ns);
        rows += run >= RUNS ? size : 0;
    }
    return rows / RUNS;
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_all_where_reading_the_weights_is_the_cost),
        cmocka_unit_test(merges_hardly_at_all_where_it_gains_nothing),
        cmocka_unit_test(stops_where_a_batch_outgrows_the_cache),
        cmocka_unit_test(keeps_to_the_earliest_deadline),
        cmocka_unit_test(leaves_work_for_other_workers_unless_the_gain_is_large),
        cmocka_unit_test(follows_a_change_in_the_costs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
