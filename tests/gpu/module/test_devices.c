/* Start-up, streams, the search for algorithms, and what happens when things fail. */
#include "engine/cuda/job.h"
#include "engine/cuda/stream.h"
#include "tests/gpu/module/rig.h"

#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void assert_error(const struct error *error, enum error_code code, const char *pattern)
{
    if (error->code != code || fnmatch(pattern, error->message, 0) != 0)
        fail_msg("error %d: %s", error->code, error->message);
}

/* ---- Start-up -------------------------------------------------------------------------------- */

/* Makes a change to the machine, and takes it back. */
#define ASSERT_REFUSED(field, value, code, pattern)              \
    do {                                                         \
        __typeof__(machine.field) usual = machine.field;         \
        machine.field = (value);                                 \
        assert_false(inferd_gpu_module.start(&survey, &error) && \
                     inferd_gpu_module.open(0, &error));         \
        machine.field = usual;                                   \
        assert_error(&error, code, pattern);                     \
    } while (0)

static void each_refusal_gives_the_cause_and_the_fix(void **state)
{
    (void)state;
    struct gpu_survey survey;
    struct error error;
    const enum error_code no = ERROR_UNSUPPORTED;
    ASSERT_REFUSED(driver_version, 0, no, "no NVIDIA driver*Install*580*");
    ASSERT_REFUSED(driver_version, 12040, no, "*too old*CUDA 12.4*CUDA 13.0*Install*580*");
    ASSERT_REFUSED(start_status, cudaErrorNoDevice, ERROR_NOT_FOUND, "*no GPU*CUDA_VISIBLE*");
    ASSERT_REFUSED(start_status, cudaErrorSystemDriverMismatch, no, "*not start*803*restart*");
    ASSERT_REFUSED(missing_library, "libcudnn_graph.so.9", no, "*cuDNN is missing*Install*");
    assert_non_null(strstr(survey.versions, "no cuDNN"));
    ASSERT_REFUSED(missing_library, "libcudnn_adv.so.9", no, "libcudnn_adv.so.9 is missing*");
    ASSERT_REFUSED(cudnn_version, 91300, no, "*is 9.13.0*wrongly*9.19 or later*");
    ASSERT_REFUSED(start_status, cudaErrorSystemNotReady, ERROR_FATAL, "*802*fabricmanager*");
    ASSERT_REFUSED(start_status, cudaErrorUnknown, no, "*999*nvidia-uvm*");
    ASSERT_REFUSED(cudnn_runtime_version, 12090, no, "*for CUDA 12. Install*for CUDA 13*");
    ASSERT_REFUSED(capability, 70, no, "*Host H100 is too old*7.0*7.5*");
    ASSERT_REFUSED(launch_status, cudaErrorNoKernelImageForDevice, no, "*no code*CUDA_TARGETS*");
    ASSERT_REFUSED(memory_bytes, 1 << 20, ERROR_BUSY, "*out of memory");
    assert_int_equal(machine.used_bytes[0], 0);

    assert_true(inferd_gpu_module.start(&survey, &error));
    assert_int_equal(survey.count, 2);
    assert_int_equal(
        fnmatch("driver 580.1 for CUDA 13.0, CUDA runtime 13.*, cuDNN 9.19.0, cuBLASLt 13.*",
                survey.versions, 0),
        0);
}

/* ---- Streams --------------------------------------------------------------------------------- */

static struct stream *open_stream(int index)
{
    struct error error;
    struct stream *stream = cuda_streams.open(rig_gpu(index)->backend, &error);
    if (!stream)
        fail_msg("%s", error.message);
    return stream;
}

static void copies_of_any_size_arrive_whole(void **state)
{
    (void)state;
    enum { MOST = (STAGE_COUNT + 2) * STAGE_BYTES + 5 };
    static const size_t sizes[] = {1, STAGE_BYTES, 7, STAGE_BYTES + 1, 300, 2, MOST};
    struct stream *stream = open_stream(0), *other = open_stream(1);
    const struct backend *backend = rig_gpu(0)->backend;
    unsigned char *bytes = test_malloc(MOST), *found = test_malloc(MOST);
    void *copies[COUNT_OF(sizes)];
    struct error error;
    for (size_t i = 0; i < MOST; i++)
        bytes[i] = i % 251;
    for (int i = 0; i < COUNT_OF(sizes); i++)
        copies[i] = backend->allocate(backend, sizes[i]);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        bytes[0] = i;
        assert_true(cuda_streams.enter(other, &error));
        assert_true(cuda_streams.upload(stream, copies[i], bytes, sizes[i], &error));
    }
    for (int i = COUNT_OF(sizes) - 1; i >= 0; i--) {
        bytes[0] = i;
        assert_true(cuda_streams.download(stream, found, copies[i], sizes[i], &error));
        assert_int_equal(memcmp(found, bytes, sizes[i]), 0);
        backend->release(backend, copies[i]);
    }
    test_free(bytes);
    test_free(found);
    cuda_streams.close(stream);
    cuda_streams.close(other);
}

static void levels_become_the_values_that_the_host_makes(void **state)
{
    (void)state;
    static const struct {
        int64_t count, run, channels;
        size_t item_bytes;
    } cases[] = {{1, 1, 1, 4}, {3 * 35 * 2, 35, 3, 4}, {999, 1, 3, 2}, {700, 700, 1, 8}};
    uint64_t values[3][256];
    for (int i = 0; i < 3 * 256; i++)
        values[i / 256][i % 256] = UINT64_C(0x9e3779b97f4a7c15) * (i + 1);
    struct stream *stream = open_stream(0);
    const struct backend *backend = rig_gpu(0)->backend;
    struct error error;
    for (int c = 0; c < COUNT_OF(cases); c++) {
        struct level_table table = {values, cases[c].item_bytes, cases[c].run, cases[c].channels};
        size_t size_bytes = cases[c].count * table.item_bytes;
        uint8_t *levels = test_malloc(cases[c].count), *found = test_malloc(size_bytes);
        void *made = backend->allocate(backend, size_bytes);
        for (int64_t i = 0; i < cases[c].count; i++)
            levels[i] = (uint8_t)(i * 37);
        assert_true(
            cuda_streams.upload_levels(stream, made, levels, cases[c].count, &table, &error));
        assert_true(cuda_streams.download(stream, found, made, size_bytes, &error));
        for (int64_t i = 0; i < cases[c].count; i++)
            assert_memory_equal(found + i * table.item_bytes,
                                &values[i / table.run % table.channels][levels[i]],
                                table.item_bytes);
        backend->release(backend, made);
        test_free(levels);
        test_free(found);
    }
    cuda_streams.close(stream);
}

static bool allocate_inside(void *context)
{
    const struct backend *backend = context;
    assert_null(backend->allocate(backend, 1));
    return true;
}

static bool fail_inside(void *context)
{
    return context;
}

static void a_spoiled_recording_leaves_the_stream_as_it_was(void **state)
{
    (void)state;
    struct stream *stream = open_stream(0);
    struct error error;
    assert_null(cuda_streams.record(stream, allocate_inside, (void *)rig_gpu(0)->backend, &error));
    assert_error(&error, ERROR_SYSTEM, "*cudaStreamEndCapture*");
    assert_null(cuda_streams.record(stream, fail_inside, NULL, &error));
    assert_int_equal(cudaGetLastError(), cudaSuccess);
    for (int mark = 0; mark < 3; mark++)
        assert_true(cuda_streams.mark(stream, mark, &error));
    assert_true(cuda_streams.wait(stream, &error));
    assert_in_range(cuda_streams.since_first_ns(stream, 2), 1990, 2010);
    cuda_streams.close(stream);
}

static void usage_is_measured(void **state)
{
    (void)state;
    struct stream *stream = open_stream(0);
    struct error error;
    struct gpu_usage idle = inferd_gpu_module.usage(rig_gpu(0));
    assert_true(idle.utilization == 0.4 && inferd_gpu_module.usage(rig_gpu(1)).utilization < 0);
    assert_int_equal(idle.memory_used_bytes, STREAM_WORKSPACE_BYTES);
    assert_true(inferd_gpu_module.usage(rig_gpu(0)).busy_seconds == idle.busy_seconds);

    assert_true(cuda_streams.enter(stream, &error));
    nanosleep(&(struct timespec){0, 2000000}, NULL);
    assert_true(cuda_streams.wait(stream, &error));
    double busy_seconds = inferd_gpu_module.usage(rig_gpu(0)).busy_seconds;
    assert_true(busy_seconds >= idle.busy_seconds + 0.002);
    assert_true(inferd_gpu_module.usage(rig_gpu(0)).busy_seconds == busy_seconds);
    cuda_streams.close(stream);
}

/* ---- Algorithms ------------------------------------------------------------------------------ */

static void load_conv(struct rig *rig, int64_t batch, int64_t kernel)
{
    rig_start(rig, batch, PRECISION_FP16);
    struct value *y =
        emit_with(&rig->fixture.builder, "Conv", ATTRS(ATTR_INT("channels_last", 1)),
                  rig_input(rig, SHAPE(batch, 4, 4, 8)),
                  rig_constant(rig, SHAPE(8, 8, kernel, kernel)), rig_constant(rig, SHAPE(8)));
    rig_load(rig, y, "cudnn-conv");
}

static void load_product(struct rig *rig, int64_t rows, int64_t depth)
{
    rig_start(rig, rows, PRECISION_FP32);
    struct value *y = emit(&rig->fixture.builder, "MatMul", rig_input(rig, SHAPE(rows, depth)),
                           rig_constant(rig, SHAPE(depth, 2)));
    rig_load(rig, y, "cublas-matmul");
}

/* On a stream of its own. Returns the time of the algorithm that it settled on. */
static int64_t run_once(void (*load)(struct rig *, int64_t, int64_t), int64_t rows, int64_t variant,
                        bool may_search)
{
    struct rig rig;
    load(&rig, rows, variant);
    struct executor *executor = executor_create();
    if (may_search)
        executor_allow_search(executor);
    assert_true(rig_run(&rig, executor));
    executor_free(executor);
    rig_end(&rig);
    return machine.last_algorithm_ns;
}

static void check_search(void (*load)(struct rig *, int64_t, int64_t), int64_t variant)
{
    int64_t recordings = machine.recordings, guess_ns = run_once(load, 4, variant, false);
    assert_int_equal(machine.recordings, recordings);

    machine.least_algorithm_ns = INT64_MAX;
    int64_t best_ns = run_once(load, 4, variant, true), heuristics = machine.heuristics;
    assert_int_equal(best_ns, machine.least_algorithm_ns);
    assert_true(best_ns <= guess_ns && machine.recordings > recordings + 1);

    recordings = machine.recordings;
    assert_int_equal(run_once(load, 4, variant, true), best_ns);
    assert_int_equal(run_once(load, 5, variant, false), best_ns);
    assert_int_equal(machine.heuristics, heuristics);
    assert_int_equal(machine.recordings, recordings);
    assert_int_equal(machine.live_plans, 0);
}

static void what_a_load_finds_serves_other_streams_and_sizes(void **state)
{
    (void)state;
    check_search(load_conv, 3);
    check_search(load_conv, 1);
    check_search(load_product, 6);
}

static void a_stream_keeps_few_methods_but_all_that_are_recorded(void **state)
{
    (void)state;
    struct rig recorded, plain, passing;
    struct executor *executor = executor_create();
    load_conv(&recorded, 4, 3);
    load_conv(&plain, 5, 3);
    assert_true(rig_run(&recorded, executor) && rig_run(&recorded, executor));
    assert_true(rig_run(&plain, executor));
    assert_int_equal(machine.live_plans, 2);

    /* One graph, since a stream keeps the recordings of only so many. */
    rig_start(&passing, 0, PRECISION_FP32);
    struct builder *builder = &passing.fixture.builder;
    struct value *x = rig_input(&passing, SHAPE(1, 1)), *y = x;
    for (int columns = 1; columns <= METHODS_KEPT; columns++)
        y = emit(builder, "MatMul", x, rig_constant(&passing, SHAPE(1, columns)));
    rig_load(&passing, y, "cublas-matmul");
    assert_true(rig_run(&passing, executor));

    assert_int_equal(machine.live_plans, 1);
    assert_true(rig_run(&recorded, executor) && rig_run(&plain, executor));
    executor_free(executor);
    rig_end(&recorded);
    rig_end(&plain);
    rig_end(&passing);
}

/* ---- Failures -------------------------------------------------------------------------------- */

static void *open_and_close(void *is_done)
{
    while (!*(_Atomic bool *)is_done)
        cuda_streams.close(cuda_streams.open(rig_gpu(1)->backend, &(struct error){0}));
    return NULL;
}

static bool dawdle(void *context)
{
    return nanosleep(&(struct timespec){0, 500000}, context) == 0;
}

static void recordings_and_unloads_do_not_meet(void **state)
{
    (void)state;
    struct stream *stream = open_stream(1);
    _Atomic bool is_done = false;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, open_and_close, (void *)&is_done), 0);
    for (int i = 0; i < 10; i++) {
        cuda_streams.forget(stream, cuda_streams.record(stream, dawdle, NULL, &(struct error){0}));
        dawdle(NULL);
    }
    is_done = true;
    pthread_join(thread, NULL);
    cuda_streams.close(stream);
}

static void lack_of_memory_passes_and_a_lost_device_is_fatal(void **state)
{
    (void)state;
    struct rig rig;
    load_conv(&rig, 4, 3);
    struct executor *executor = executor_create(), *late = executor_create();
    size_t usual_bytes = machine.memory_bytes;
    for (size_t room = 0; room <= STREAM_WORKSPACE_BYTES; room += STREAM_WORKSPACE_BYTES) {
        machine.memory_bytes = machine.used_bytes[1] + room;
        assert_false(rig_run(&rig, executor));
        assert_error(&rig.fixture.error, ERROR_BUSY, "*memory*");
        machine.memory_bytes = usual_bytes;
    }
    assert_true(rig_run(&rig, executor));

    machine.lost = cudaErrorIllegalAddress;
    assert_false(rig_run(&rig, executor));
    assert_error(&rig.fixture.error, ERROR_FATAL, "*CUDA error 700*");
    assert_false(rig_run(&rig, late));
    assert_int_equal(rig.fixture.error.code, ERROR_FATAL);
    executor_free(executor);
    executor_free(late);
    rig_end(&rig);
    machine.lost = cudaSuccess;
    cudaGetLastError();
}

static void a_library_that_fails_is_fatal_only_if_the_device_is_lost(void **state)
{
    (void)state;
    struct stream *stream = open_stream(0);
    struct error error;
    for (int is_lost = 0; is_lost < 2; is_lost++) {
        enum error_code code = is_lost ? ERROR_FATAL : ERROR_SYSTEM;
        machine.lost = is_lost ? cudaErrorLaunchFailure : cudaSuccess;
        assert_false(stream_check_cudnn(stream, CUDNN_STATUS_EXECUTION_FAILED, "run", &error));
        assert_error(&error, code,
                     is_lost ? "cuDNN cannot run*CUDA error 719*" : "cuDNN cannot run*");
        assert_false(stream_check_cublas(stream, CUBLAS_STATUS_EXECUTION_FAILED, "run", &error));
        assert_int_equal(error.code, code);
    }
    machine.lost = cudaSuccess;
    cuda_streams.close(stream);
}

static void an_unlisted_error_that_repeats_is_fatal(void **state)
{
    (void)state;
    struct stream *stream = open_stream(0);
    struct error error;
    machine.lost = cudaErrorUnknown;
    assert_false(cuda_streams.wait(stream, &error));
    assert_error(&error, ERROR_FATAL, "*CUDA error 999*");
    machine.lost = cudaSuccess;
    cuda_streams.close(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_refusal_gives_the_cause_and_the_fix),
        cmocka_unit_test(copies_of_any_size_arrive_whole),
        cmocka_unit_test(levels_become_the_values_that_the_host_makes),
        cmocka_unit_test(a_spoiled_recording_leaves_the_stream_as_it_was),
        cmocka_unit_test(usage_is_measured),
        cmocka_unit_test(what_a_load_finds_serves_other_streams_and_sizes),
        cmocka_unit_test(a_stream_keeps_few_methods_but_all_that_are_recorded),
        cmocka_unit_test(recordings_and_unloads_do_not_meet),
        cmocka_unit_test(lack_of_memory_passes_and_a_lost_device_is_fatal),
        cmocka_unit_test(an_unlisted_error_that_repeats_is_fatal),
        cmocka_unit_test(a_library_that_fails_is_fatal_only_if_the_device_is_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
