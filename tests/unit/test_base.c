/* Arenas, workspaces, the 16-bit floats and the thread pool. */
#include "tests/unit/support/fixture.h"

#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>

#include <cmocka.h>

static bool ask_too_much(void *arena)
{
    arena_alloc(arena, 100, 1);
    arena_alloc(arena, SIZE_MAX / 2, 4);
    return true;
}

static void an_arena_fails_cleanly(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct error error;
    assert_false(arena_guard(&arena, ask_too_much, &arena, &error));
    assert_int_equal(error.code, ERROR_BUSY);
    assert_null(arena_alloc(&arena, SIZE_MAX / 2, 4));
    assert_string_equal(arena_printf(&arena, "%d left", 3), "3 left");
    arena_free(&arena);
}

static void a_workspace_reuses_memory_and_keeps_to_its_limit(void **state)
{
    (void)state;
    struct workspace workspace = {.limit_bytes = 10000};
    struct error error;
    void *first = workspace_take(&workspace, 6000, &error);
    assert_null(workspace_take(&workspace, 6000, &error));
    assert_null(workspace_push(&workspace, 6000, &error));
    assert_int_equal(error.code, ERROR_LIMIT);
    workspace_drop(&workspace, first);
    assert_ptr_equal(workspace_take(&workspace, 5000, &error), first);
    workspace_drop(&workspace, first);

    for (int round = 0; round < 2; round++) {
        char *a = memset(workspace_push(&workspace, 1000, &error), 'a', 1000);
        memset(workspace_push(&workspace, 3000, &error), 'b', 3000);
        assert_int_equal(a[999], 'a');
        assert_int_equal(workspace.overflows != NULL, round == 0);
        workspace_pop(&workspace, 0);
    }
    workspace_free(&workspace);
}

static void check_narrowing(float (*widen)(uint16_t), uint16_t (*narrow)(double), int infinity)
{
    for (int bits = 0; bits < infinity; bits++) {
        double low = widen(bits);
        double high = bits + 1 < infinity ? widen(bits + 1) : 2 * low - widen(bits - 1);
        double middle = (low + high) / 2;
        assert_int_equal(narrow(low), bits);
        assert_int_equal(narrow(-low), bits | 0x8000);
        assert_int_equal(narrow(middle), bits + bits % 2);
        assert_int_equal(narrow(nextafter(middle, low)), bits);
        assert_int_equal(narrow(nextafter(middle, high)), bits + 1);
    }
    assert_int_equal(narrow(INFINITY), infinity);
    assert_true(isnan(widen(narrow(NAN))));
}

static void every_half_rounds_to_nearest_even(void **state)
{
    (void)state;
    assert_true(f16_to_float(0x7bff) == 65504 && f16_to_float(1) == 0x1p-24f);
    check_narrowing(f16_to_float, f16_from_double, 0x7c00);
    check_narrowing(bf16_to_float, bf16_from_double, 0x7f80);
}

enum { WORKERS = 4, JOBS = 300, INDICES = 37 };

struct load {
    struct pool *_Atomic pool;
    atomic_int offered, done, faults;
};

struct job {
    struct load *load;
    int visits[INDICES];
    atomic_bool in_lane[WORKERS];
};

static void visit(void *context, int64_t index, int lane)
{
    struct job *job = context;
    job->load->faults += atomic_exchange(&job->in_lane[lane], true);
    job->visits[index]++;
    job->in_lane[lane] = false;
}

static bool work(void *context, int worker)
{
    struct load *load = context;
    int offered = load->offered;
    while (offered > 0 && !atomic_compare_exchange_weak(&load->offered, &offered, offered - 1))
        continue;
    if (offered == 0)
        return false;
    struct job job = {load};
    team_for(&(struct team){load->pool, worker, WORKERS}, INDICES, visit, &job);
    for (int i = 0; i < INDICES; i++)
        load->faults += job.visits[i] != 1;
    load->done++;
    return true;
}

struct countdown {
    struct cancel cancel;
    atomic_int visits;
};

static void cancel_at_the_tenth(void *context, int64_t index, int lane)
{
    (void)index, (void)lane;
    struct countdown *countdown = context;
    if (++countdown->visits >= 10)
        cancel_set(&countdown->cancel, ERROR_CANCELLED);
}

static void a_cancelled_team_begins_no_further_index(void **state)
{
    (void)state;
    struct error error;
    struct pool *pool = pool_create(&(struct pool_options){WORKERS}, &error);
    for (int threads = 1; threads <= WORKERS; threads++) {
        struct countdown countdown = {0};
        struct team team = {pool, WORKERS, threads, &countdown.cancel};
        assert_true(team_goes_on(&team, &error));
        team_for(&team, 1000000, cancel_at_the_tenth, &countdown);
        assert_in_range(countdown.visits, 10, 9 + threads);
        assert_false(cancel_set(&countdown.cancel, ERROR_DEADLINE));
        assert_false(team_goes_on(&team, &error));
        assert_int_equal(error.code, ERROR_CANCELLED);
    }
    pool_destroy(pool);
    assert_false(
        team_goes_on(&(struct team){.cancel = &(struct cancel){.deadline_ns = 1}}, &error));
    assert_int_equal(error.code, ERROR_DEADLINE);
}

static void a_pool_does_each_job_and_each_index_once(void **state)
{
    (void)state;
    struct load load = {0};
    struct error error;
    load.pool = pool_create(&(struct pool_options){WORKERS, NULL, work, &load}, &error);
    for (int i = 1; i <= JOBS; i++) {
        load.offered++;
        pool_notify(load.pool, 1);
        /* Bursts, and then jobs alone: a lost wake-up would hang here. */
        while ((i > JOBS / 2 || i % 50 == 0) && load.done < i)
            sched_yield();
    }
    pool_destroy(load.pool);
    assert_int_equal(load.faults, 0);
}

static bool note_cores(void *context, int worker)
{
    (void)worker;
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    *(atomic_int *)context = CPU_COUNT(&set) == 1 ? sched_getcpu() : -2;
    return false;
}

static void a_worker_is_pinned(void **state)
{
    (void)state;
    int core = sched_getcpu();
    atomic_int seen = -1;
    struct error error;
    struct pool *pool = pool_create(&(struct pool_options){1, &core, note_cores, &seen}, &error);
    while (seen == -1)
        sched_yield();
    pool_destroy(pool);
    assert_int_equal(seen, core);
}

static void a_copy_owns_its_strings(void **state)
{
    (void)state;
    char bytes[] = "a\0b";
    struct tensor original = {DTYPE_BYTES, {1, {2}}, (struct span[]){{bytes, 3}, {NULL, 0}}};
    struct tensor copy = {0};
    struct arena arena = {0};
    assert_true(tensor_copy(&copy, &original, &arena));
    assert_true(tensor_difference(&copy, &original) == 0);
    bytes[2] = 'c';
    assert_true(isinf(tensor_difference(&copy, &original)));
    assert_int_equal(tensor_string_bytes(&copy), 3);
    assert_memory_equal(((struct span *)copy.data)->data, "a\0b", 3);
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_arena_fails_cleanly),
        cmocka_unit_test(a_workspace_reuses_memory_and_keeps_to_its_limit),
        cmocka_unit_test(a_copy_owns_its_strings),
        cmocka_unit_test(every_half_rounds_to_nearest_even),
        cmocka_unit_test(a_pool_does_each_job_and_each_index_once),
        cmocka_unit_test(a_cancelled_team_begins_no_further_index),
        cmocka_unit_test(a_worker_is_pinned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
