/* When a CPU replica takes work from a GPU's queue, given costs that are made up. */
#include "server/scheduler/mixed.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { ROW_ELEMENTS = 1000, MAX_SIZE = 32, GPU_WORKERS = 2 };

#define NOW_NS (1000 * NS_PER_MS)

static struct worker workers[GPU_WORKERS];
static struct device gpu = {.index = 1, .cores.worker_count = GPU_WORKERS, .workers = workers};
static struct scheduler scheduler = {.devices[1] = &gpu};
static struct batching batching = {.rule = ROWS_MERGED, .max_size = MAX_SIZE};
static struct task last = {.state.work = ROW_ELEMENTS};
static struct queue queue, rival;

static void learn(struct queue *learner, enum device_kind kind, int rows, int64_t cost_ms)
{
    costs_record(&learner->crews[kind].costs, 0, (int64_t)rows * ROW_ELEMENTS, cost_ms * NS_PER_MS);
}

static void fill(struct queue *filled, int count)
{
    filled->runs = (struct task_list){
        .tasks.last = &last.state.link, .count = count, .work = (int64_t)count * ROW_ELEMENTS};
    filled->waiting_rows = count;
}

static bool cpu_helps_with(int count)
{
    fill(&queue, count);
    return mixed_wants_cpu(&queue, NOW_NS);
}

/* A GPU that takes 2 ms for a row, and 8 ms for a full batch. */
static int set_up(void **state)
{
    (void)state;
    queue = (struct queue){&scheduler, &batching, .crews[KIND_GPU] = {1 << 1, GPU_WORKERS}};
    learn(&queue, KIND_GPU, 1, 2);
    learn(&queue, KIND_GPU, MAX_SIZE, 8);
    rival = queue;
    scheduler.active = (struct order){0};
    order_insert(&scheduler.active, &queue.link, NULL);
    scheduler.active_count = 1;
    workers[0].free_at_ns = workers[1].free_at_ns = 0;
    return 0;
}

static void a_slow_cpu_waits_for_a_backlog_longer_than_its_run(void **state)
{
    (void)state;
    learn(&queue, KIND_CPU, 1, 80);
    assert_false(cpu_helps_with(1));
    assert_false(cpu_helps_with(19 * MAX_SIZE));
    assert_true(cpu_helps_with(21 * MAX_SIZE));
}

static void a_quick_cpu_needs_no_backlog(void **state)
{
    (void)state;
    learn(&queue, KIND_CPU, 1, 1);
    assert_true(cpu_helps_with(1));
}

static void a_cpu_is_first_tried_under_a_long_backlog_and_once(void **state)
{
    (void)state;
    assert_false(cpu_helps_with(4 * MAX_SIZE));
    assert_true(cpu_helps_with(16 * MAX_SIZE));
    queue.is_trying_cpu = true;
    assert_false(cpu_helps_with(16 * MAX_SIZE));
}

static void runs_under_way_count_only_if_they_hold_every_worker(void **state)
{
    (void)state;
    learn(&queue, KIND_CPU, 1, 80);
    workers[0].free_at_ns = NOW_NS + 100 * NS_PER_MS;
    assert_false(cpu_helps_with(1));
    workers[1].free_at_ns = NOW_NS + 90 * NS_PER_MS;
    assert_true(cpu_helps_with(1));
}

static void another_model_on_the_gpu_counts_for_its_fair_share(void **state)
{
    (void)state;
    learn(&queue, KIND_CPU, 1, 80);
    order_insert(&scheduler.active, &rival.link, NULL);
    scheduler.active_count++;
    fill(&rival, 1000 * MAX_SIZE);
    assert_false(cpu_helps_with(9 * MAX_SIZE));
    assert_true(cpu_helps_with(11 * MAX_SIZE));
}

static void a_gpu_is_trusted_to_batch_until_it_is_seen_not_to(void **state)
{
    (void)state;
    queue.crews[KIND_GPU].costs = (struct costs){0};
    learn(&queue, KIND_GPU, 1, 2);
    learn(&queue, KIND_CPU, 1, 10);
    assert_false(cpu_helps_with(MAX_SIZE));
    learn(&queue, KIND_GPU, 2, 4);
    assert_true(cpu_helps_with(MAX_SIZE));
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_slow_cpu_waits_for_a_backlog_longer_than_its_run),
        TEST(a_quick_cpu_needs_no_backlog),
        TEST(a_cpu_is_first_tried_under_a_long_backlog_and_once),
        TEST(runs_under_way_count_only_if_they_hold_every_worker),
        TEST(another_model_on_the_gpu_counts_for_its_fair_share),
        TEST(a_gpu_is_trusted_to_batch_until_it_is_seen_not_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
