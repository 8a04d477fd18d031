/* Order, fairness and limits, on one worker that each test holds up while it fills the queues. */
#include "server/scheduler/scheduler.h"

#include "server/common/log.h"
#include "server/scheduler/state.h"

#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { MAX_REQUESTS = 256, MAX_ROWS = 40, MAX_SIZE = 4 };

struct request {
    struct task task;
    struct arena arena;
    struct tensor input;
    int sleep_us;
    atomic_bool has_left;
    int place; /* among the finished ones */
};

static struct world {
    char core[16];
    struct settings settings;
    struct metrics *metrics;
    struct scheduler *scheduler;
    struct model *model;
    struct batching batching;
    struct series *series;
    struct queue *queues[2];

    sem_t entered, released, finished;
    atomic_int finished_count;
    int request_count;
    struct request requests[MAX_REQUESTS];
} world;

static float pixels[MAX_ROWS * 8 * 8];

static cpu_set_t allowed_cores;

/* A state, if there is one, is the number of workers. */
static int set_up(void **state)
{
    struct error error;
    struct load_report report = {0};
    memset(&world, 0, sizeof world);
    log_configure(LOG_WARNING, LOG_TEXT);
    sched_setaffinity(0, sizeof allowed_cores, &allowed_cores);
    for (int core = 0, left = *state ? *(int *)*state : 1; core < CPU_SETSIZE && left > 0; core++) {
        size_t length = strlen(world.core);
        if (CPU_ISSET(core, &allowed_cores) && left--)
            snprintf(world.core + length, sizeof world.core - length, "%s%d", length ? "," : "",
                     core);
    }
    world.settings =
        (struct settings){.cores = world.core, .max_queue_ms = 60000, .max_queue_bytes = 1 << 30};
    world.metrics = metrics_create();
    world.series = metrics_acquire(world.metrics, "digits", 1);
    world.scheduler = scheduler_create(&world.settings, &error);
    world.model =
        model_load("models/digits/model.onnx", &(struct model_options){0}, &report, &error);
    if (!world.scheduler || !world.model)
        fail_msg("%s", error.message);
    world.batching = (struct batching){model_info(world.model), ROWS_MERGED, MAX_SIZE,
                                       .max_output_bytes = SIZE_MAX};
    for (int i = 0; i < COUNT_OF(world.queues); i++)
        world.queues[i] =
            queue_create(world.scheduler,
                         &(struct queue_options){&world.batching, &world.model, 0, world.series});
    sem_init(&world.entered, 0, 0);
    sem_init(&world.released, 0, 0);
    sem_init(&world.finished, 0, 0);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (int i = 0; i < COUNT_OF(world.queues); i++)
        queue_free(world.queues[i]);
    scheduler_free(world.scheduler);
    model_free(world.model);
    metrics_free(world.metrics);
    for (int i = 0; i < world.request_count; i++)
        arena_free(&world.requests[i].arena);
    return 0;
}

static void finish(struct task *task, const struct team *team)
{
    (void)team;
    struct request *request = task->context;
    if (!task->error.code)
        usleep(request->sleep_us);
    request->place = world.finished_count++;
    task_end(task);
    sem_post(&world.finished);
}

static void await(int count)
{
    while (count-- > 0)
        sem_wait(&world.finished);
}

static bool has_left(struct task *task)
{
    return ((struct request *)task->context)->has_left;
}

/* Its error is set if it was refused. */
static struct request *admit(int queue, size_t body_bytes)
{
    assert_true(world.request_count < MAX_REQUESTS);
    struct request *request = &world.requests[world.request_count++];
    request->task = (struct task){.context = request,
                                  .is_abandoned = has_left,
                                  .inputs = &request->input,
                                  .arena = &request->arena};
    task_admit(&request->task, world.queues[queue], body_bytes, &request->task.error);
    return request;
}

static struct request *call(struct request *request, int sleep_us)
{
    request->sleep_us = sleep_us;
    task_call(&request->task, finish);
    return request;
}

static struct request *run(struct request *request, int rows)
{
    request->input = (struct tensor){DTYPE_F32, {4, {rows, 1, 8, 8}}, pixels};
    task_run(&request->task, finish);
    return request;
}

static void wait_at_gate(struct task *task, const struct team *team)
{
    (void)team;
    task_end(task);
    sem_post(&world.entered);
    sem_wait(&world.released);
}

static void hold_worker(void)
{
    task_call(&admit(0, 0)->task, wait_at_gate);
    sem_wait(&world.entered);
}

static void release_worker_and_await(int count)
{
    sem_post(&world.released);
    await(count);
}

static void serves_by_priority_and_then_in_order(void **state)
{
    (void)state;
    const uint64_t priorities[] = {0, 7, 1, 0, 7, 1};
    const int places[] = {4, 2, 0, 5, 3, 1};
    struct request *requests[COUNT_OF(places)];
    hold_worker();
    for (int i = 0; i < COUNT_OF(places); i++) {
        requests[i] = admit(0, 0);
        requests[i]->task.priority = priorities[i];
        run(requests[i], MAX_SIZE);
    }
    release_worker_and_await(COUNT_OF(places));
    for (int i = 0; i < COUNT_OF(places); i++)
        assert_int_equal(requests[i]->place, places[i]);
}

static void a_quick_model_does_not_wait_for_the_backlog_of_a_slow_one(void **state)
{
    (void)state;
    hold_worker();
    for (int i = 0; i < 20; i++)
        call(admit(0, 0), 2000);
    struct request *quick = run(admit(1, 0), 1);
    release_worker_and_await(21);
    assert_in_range(quick->place, 0, 1);
}

static void a_request_that_needs_parsing_keeps_its_place(void **state)
{
    (void)state;
    hold_worker();
    struct request *unparsed = call(admit(0, 0), 0);
    for (int i = 0; i < 5; i++)
        run(admit(0, 0), MAX_SIZE);
    release_worker_and_await(6);
    assert_int_equal(unparsed->place, 0);
}

static void large_requests_after_small_ones_are_not_refused_on_a_guess(void **state)
{
    (void)state;
    call(admit(0, 0), 10000);
    await(1);
    hold_worker();
    for (int i = 0; i < 8; i++) {
        struct request *request = admit(0, 100000000);
        assert_int_equal(request->task.error.code, ERROR_NONE);
        call(request, 0);
    }
    release_worker_and_await(8);
}

static void merges_a_backlog_up_to_the_largest_size(void **state)
{
    (void)state;
    hold_worker();
    for (int i = 0; i < 8; i++)
        run(admit(0, 0), i % 2 ? 1 : 3);
    release_worker_and_await(8);
    struct statistics statistics = series_statistics(world.series);
    assert_int_equal(statistics.row_count, 16);
    assert_int_equal(statistics.run_count, 4);
}

static void a_small_request_does_not_wait_for_all_of_a_large_one(void **state)
{
    (void)state;
    hold_worker();
    struct request *large = run(admit(0, 0), MAX_ROWS), *small = run(admit(0, 0), 1);
    release_worker_and_await(2);
    assert_int_equal(small->place, 0);
    assert_int_equal(large->task.outputs[0].shape.dims[0], MAX_ROWS);
    assert_int_equal(series_statistics(world.series).run_count, MAX_ROWS / MAX_SIZE + 1);
}

static void stale_requests_leave_while_the_worker_is_busy(void **state)
{
    (void)state;
    hold_worker();
    struct request *late = admit(0, 0), *gone = admit(0, 0), *patient = admit(0, 0);
    late->task.deadline_ns = clock_now_ns() + 1000000;
    gone->has_left = true;
    run(patient, 1);
    run(late, 1);
    call(gone, 0);
    await(2);
    assert_int_equal(late->task.error.code, ERROR_DEADLINE);
    assert_int_equal(gone->task.error.code, ERROR_CANCELLED);
    release_worker_and_await(1);
    assert_int_equal(patient->task.error.code, ERROR_NONE);
    assert_int_equal(series_statistics(world.series).row_count, 1);
}

static void work_until_cancelled(struct task *task, const struct team *team)
{
    sem_post(&world.entered);
    while (team_goes_on(team, &task->error))
        usleep(1000);
    finish(task, team);
}

static void a_callback_is_cancelled_by_its_client_or_by_a_deadline_that_it_learns(void **state)
{
    (void)state;
    struct request *gone = admit(0, 0), *late = admit(0, 0);
    task_call(&gone->task, work_until_cancelled);
    sem_wait(&world.entered);
    gone->has_left = true;
    await(1);
    assert_int_equal(gone->task.error.code, ERROR_CANCELLED);

    task_call(&late->task, work_until_cancelled);
    sem_wait(&world.entered);
    late->task.deadline_ns = clock_now_ns();
    await(1);
    assert_int_equal(late->task.error.code, ERROR_DEADLINE);

    struct request *next = run(admit(0, 0), 1);
    await(1);
    assert_int_equal(next->task.error.code, ERROR_NONE);
}

static void one_large_request_is_no_backlog_to_a_small_one(void **state)
{
    (void)state;
    world.settings.max_queue_bytes = 1000000;
    world.settings.max_queue_ms = 10000;
    call(admit(0, 100000), 20000);
    await(1);
    hold_worker();
    struct request *large = admit(0, 100000);
    call(large, 0);
    struct error error;
    pthread_mutex_lock(&world.scheduler->lock);
    world.settings.max_queue_ms = 10;
    large->task.state.queued_ns += 3600000 * NS_PER_MS; /* so that it does not expire */
    pthread_mutex_unlock(&world.scheduler->lock);
    assert_true(queue_has_room(world.queues[0], 0, &error));
    assert_false(queue_has_room(world.queues[0], 100000, &error));
    release_worker_and_await(1);
}

static void nothing_waits_past_twice_the_limit(void **state)
{
    (void)state;
    hold_worker();
    world.settings.max_queue_ms = 5;
    struct request *request = run(admit(1, 0), 1);
    await(1);
    assert_int_equal(request->task.error.code, ERROR_BUSY);
    assert_true(request->task.queue_ns >= 10000000);
    release_worker_and_await(0);
}

static void bounds_the_bytes_of_each_model(void **state)
{
    (void)state;
    world.settings.max_queue_bytes = 1000000;
    struct request *first = admit(0, 5000000); /* however large, one alone gets in */
    assert_int_equal(first->task.error.code, ERROR_NONE);
    assert_int_equal(admit(0, 100000)->task.error.code, ERROR_BUSY);

    /* It does not shut out small ones, which have a quarter of the limit. */
    struct request *small = &world.requests[world.request_count];
    int count = 0;
    while (count < 100 && !admit(0, 10000 - 4096)->task.error.code)
        count++;
    assert_int_equal(count, 25);
    while (count > 0)
        task_end(&small[--count].task);
    struct request *other = admit(1, 1);
    assert_int_equal(other->task.error.code, ERROR_NONE);
    task_end(&first->task);
    task_end(&other->task);
    struct error error;
    assert_true(queue_has_room(world.queues[0], SIZE_MAX, &error));
}

static void refuses_by_the_expected_wait_and_then_keeps_the_queue_short(void **state)
{
    (void)state;
    world.settings.max_queue_ms = 10000;
    call(admit(0, 0), 100000);
    await(1);
    hold_worker();
    struct request *first = &world.requests[world.request_count], *request;
    int count = 0;
    for (; !(request = admit(0, 0))->task.error.code; count++)
        call(request, 0);
    assert_in_range(count, 4, 101);
    assert_non_null(strstr(request->task.error.message, "--max-queue-ms"));
    struct error error;
    assert_true(queue_has_room(world.queues[1], 0, &error));

    /* Half of the limit is still too long a wait, now that the model is overloaded. */
    for (int i = 0; i < count / 2; i++)
        first[i].has_left = true;
    for (; world.finished_count < 1 + count / 2; usleep(1000))
        assert_false(queue_has_room(world.queues[0], 0, &error));
    assert_false(queue_has_room(world.queues[0], 0, &error));
    release_worker_and_await(count);
    assert_true(queue_has_room(world.queues[0], 0, &error));
}

static void count_lanes(struct task *task, const struct team *team)
{
    ((struct request *)task->context)->place = team_lanes(team);
    wait_at_gate(task, team);
}

static void a_task_may_use_every_worker_unless_its_model_has_a_limit(void **state)
{
    (void)state;
    if (CPU_COUNT(&allowed_cores) < 2)
        skip();
    assert_int_equal(scheduler_device_cores(world.scheduler, 0)->worker_count, 2);
    queue_free(world.queues[1]);
    world.queues[1] = queue_create(
        world.scheduler, &(struct queue_options){&world.batching, &world.model, 1, world.series});
    struct request *elastic = admit(0, 0), *limited = admit(1, 0);
    task_call(&elastic->task, count_lanes);
    task_call(&limited->task, count_lanes);
    for (int i = 0; i < 2; i++)
        sem_wait(&world.entered);
    for (int i = 0; i < 2; i++)
        sem_post(&world.released);
    assert_int_equal(elastic->place, 2);
    assert_int_equal(limited->place, 1);
}

static void cards_are_counted_by_their_files_until_one_is_opened(void **state)
{
    (void)state;
    static const char *const names[] = {"nvidia0", "nvidia3", "nvidiactl", "nvidia-uvm"};
    char folder[] = "/tmp/inferd-dev-XXXXXX", paths[COUNT_OF(names)][64];
    assert_non_null(mkdtemp(folder));
    unsetenv("CUDA_VISIBLE_DEVICES");
    assert_int_equal(scheduler_count_unused_gpus(world.scheduler, folder), 0);
    for (int i = 0; i < COUNT_OF(names); i++) {
        snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
        assert_int_equal(symlink("/dev/null", paths[i]), 0);
    }
    assert_int_equal(scheduler_count_unused_gpus(world.scheduler, folder), 2);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_int_equal(scheduler_count_unused_gpus(world.scheduler, folder), 0);
    for (int i = 0; i < COUNT_OF(names); i++)
        unlink(paths[i]);
    rmdir(folder);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(serves_by_priority_and_then_in_order),
        TEST(a_quick_model_does_not_wait_for_the_backlog_of_a_slow_one),
        TEST(a_request_that_needs_parsing_keeps_its_place),
        TEST(large_requests_after_small_ones_are_not_refused_on_a_guess),
        TEST(merges_a_backlog_up_to_the_largest_size),
        TEST(a_small_request_does_not_wait_for_all_of_a_large_one),
        TEST(stale_requests_leave_while_the_worker_is_busy),
        TEST(a_callback_is_cancelled_by_its_client_or_by_a_deadline_that_it_learns),
        TEST(one_large_request_is_no_backlog_to_a_small_one),
        TEST(nothing_waits_past_twice_the_limit),
        TEST(cards_are_counted_by_their_files_until_one_is_opened),
        TEST(bounds_the_bytes_of_each_model),
        TEST(refuses_by_the_expected_wait_and_then_keeps_the_queue_short),
        cmocka_unit_test_prestate_setup_teardown(
            a_task_may_use_every_worker_unless_its_model_has_a_limit, set_up, tear_down, &(int){2}),
    };
    sched_getaffinity(0, sizeof allowed_cores, &allowed_cores);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
