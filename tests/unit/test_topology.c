/* Thread budgets on described machines. */
#include "engine/engine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Numbered as Linux does it: the second thread of core i is CPU i + 128. */
static const char SERVER[] = "package:2 numa:1 core:64 pu:2(indexes=2*128:1*2)";

static struct core_plan plan;
static struct error error;

static bool make_plan(const char *allowed, double quota, const char *cores, enum pinning pinning)
{
    struct topology *topology = topology_describe(SERVER, allowed, quota, &error);
    assert_non_null(topology);
    bool ok = topology_plan(topology, cores, pinning, &plan, &error);
    topology_free(topology);
    return ok;
}

static void takes_one_thread_of_each_physical_core(void **state)
{
    (void)state;
    assert_true(make_plan("0-255", 0, NULL, PIN_AUTO));
    assert_int_equal(plan.worker_count, 128);
    assert_true(plan.is_pinned);
    assert_int_equal(plan.numa_node, -1);
    for (int i = 0; i < 128; i++)
        assert_int_equal(plan.cores[i], i);
    assert_string_equal(plan.reason, "128 workers, pinned to cores 0-127: one to each physical "
                                     "core that is allowed");
}

static void stays_inside_the_affinity_mask(void **state)
{
    (void)state;
    assert_true(make_plan("70-71,198-200", 0, NULL, PIN_AUTO));
    assert_int_equal(plan.worker_count, 3);
    assert_memory_equal(plan.cores, ((int[]){70, 71, 200}), 3 * sizeof(int));
    assert_int_equal(plan.numa_node, 1);

    assert_false(make_plan("70-71,198-200", 0, "69-70", PIN_AUTO));
    assert_non_null(strstr(error.message, "core 69"));
    assert_non_null(strstr(error.message, "70-71,198-200"));
}

static void fits_a_quota_without_pinning(void **state)
{
    (void)state;
    const double quotas[] = {0.5, 1.5, 4};
    const int workers[] = {1, 2, 4};
    for (int i = 0; i < COUNT_OF(quotas); i++) {
        assert_true(make_plan("0-255", quotas[i], NULL, PIN_AUTO));
        assert_int_equal(plan.worker_count, workers[i]);
        assert_false(plan.is_pinned);
        assert_int_equal(CPU_COUNT(&plan.usable), 256);
        assert_non_null(strstr(plan.reason, "quota"));
    }
}

static void pins_under_a_quota_when_asked_or_when_the_cores_are_its_own(void **state)
{
    (void)state;
    assert_true(make_plan("0-255", 4, NULL, PIN_ALWAYS));
    assert_true(plan.is_pinned && plan.worker_count == 4);
    assert_true(make_plan("0-255", 4, "8-11", PIN_AUTO));
    assert_true(plan.is_pinned && plan.cores[0] == 8);
    assert_true(make_plan("4-7", 4, NULL, PIN_AUTO));
    assert_true(plan.is_pinned && plan.worker_count == 4);
    assert_true(make_plan("4-7", 0, NULL, PIN_NEVER));
    assert_false(plan.is_pinned);
}

static void takes_a_list_of_cores_as_it_is_given(void **state)
{
    (void)state;
    assert_true(make_plan("0-255", 0, "0-1, 128", PIN_AUTO));
    assert_int_equal(plan.worker_count, 3);
    assert_int_equal(plan.numa_node, 0);
    const char *const wrong[] = {"", "a", "3-1", "0-", "-1", "0,", "0;1", "99999999999999999999"};
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        assert_false(make_plan("0-255", 0, wrong[i], PIN_AUTO));
        assert_non_null(strstr(error.message, "not a list of cores"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_one_thread_of_each_physical_core),
        cmocka_unit_test(stays_inside_the_affinity_mask),
        cmocka_unit_test(fits_a_quota_without_pinning),
        cmocka_unit_test(pins_under_a_quota_when_asked_or_when_the_cores_are_its_own),
        cmocka_unit_test(takes_a_list_of_cores_as_it_is_given),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
