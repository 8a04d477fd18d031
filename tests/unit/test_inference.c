/* The request core, on a pipeline that no format builds: two models, with functions around them. */
#include "server/common/log.h"
#include "server/inference/inference.h"

#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

enum { PIXELS = 64, CLASSES = 10, X = 0, Y = 1 };

/* x -> model -> first -> spread -> picture -> model -> y, and first -> fail -> nothing. */
static struct world {
    struct arena arena;
    struct settings settings;
    struct service service;
    struct model *model;
    struct batching batching;
    struct queue *queues[2];
    struct signature signature;
    struct servable servable;
    int first, picture, nothing;
    atomic_int spread_count;
} world;

struct request {
    struct inference inference;
    struct arena arena;
    struct error error;
    struct tensor given;
    int wanted, read_count;
    size_t read_bytes;
    bool ok;
    sem_t done;
};

static float pixels[PIXELS];
static const struct tensor IMAGE = {DTYPE_F32, {4, {1, 1, 8, 8}}, pixels};

static bool spread(const void *state, const struct tensor *in, struct tensor *out,
                   const struct work *work)
{
    (void)state;
    *out = IMAGE;
    out->data = arena_new(work->arena, float, PIXELS);
    for (int i = 0; i < PIXELS; i++)
        tensor_set(out, i, tensor_get(in, i % CLASSES) / 10);
    world.spread_count++;
    return true;
}

static bool give_up(const void *state, const struct tensor *in, struct tensor *out,
                    const struct work *work)
{
    (void)in;
    (void)out;
    return error_fail(work->error, ERROR_INVALID, "%s", (const char *)state);
}

/* Last first, since a request must find the order for itself. */
static bool build(void *context)
{
    (void)context;
    struct arena *arena = &world.arena;
    struct pipeline *pipeline = &world.signature.pipeline;
    *pipeline = pipeline_start(model_info(world.model), arena);
    int *facts[] = {&world.first, &world.picture, &world.nothing};
    for (int i = 0; i < COUNT_OF(facts); i++)
        *facts[i] = pipeline_add_fact(pipeline, arena, WHOLE_PIPELINE,
                                      (struct port){"fact", DTYPE_F32, {RANK_UNKNOWN}});
    const struct pipeline_step steps[] = {
        {1, 1, &world.picture, &(int){Y}, world.queues[1]},
        {1, 1, &world.first, &world.picture, .run = spread, .stage = STAGE_DECODE},
        {1, 1, &world.first, &world.nothing, .run = give_up, "no", STAGE_WRITE},
        {1, 1, &(int){X}, &world.first, world.queues[0]},
    };
    for (int i = 0; i < COUNT_OF(steps); i++)
        pipeline_add_step(pipeline, arena, steps[i]);
    return true;
}

static int set_up(void **state)
{
    (void)state;
    struct error error;
    struct load_report report = {0};
    log_configure(LOG_WARNING, LOG_TEXT);
    for (const struct option_spec *option = SETTINGS; option->name; option++)
        if (option->initial)
            option_read_text(option, option->initial, &world.settings, &world.arena, &error);
    world.settings.max_queue_bytes = 1 << 20;
    settings_complete(&world.settings);
    if (!service_start(&world.service, &world.settings,
                       (struct string_list){1, (const char *[]){"models"}}, NULL, &error) ||
        !(world.model =
              model_load("models/digits/model.onnx", &(struct model_options){0}, &report, &error)))
        fail_msg("%s", error.message);
    world.servable.series = metrics_unmatched(world.service.metrics);
    world.batching =
        (struct batching){model_info(world.model), ROWS_MERGED, 4, .max_output_bytes = SIZE_MAX};
    for (int i = 0; i < COUNT_OF(world.queues); i++)
        world.queues[i] = queue_create(
            world.service.scheduler,
            &(struct queue_options){&world.batching, &world.model, 0, world.servable.series});
    world.signature = (struct signature){.queue = world.queues[0], .batching = &world.batching};
    for (int i = 0; i < PIXELS; i++)
        pixels[i] = (float)(i % 7) / 7;
    return !arena_guard(&world.arena, build, NULL, &error);
}

static int tear_down(void **state)
{
    (void)state;
    for (int i = 0; i < COUNT_OF(world.queues); i++)
        queue_free(world.queues[i]);
    service_stop(&world.service);
    model_free(world.model);
    arena_free(&world.arena);
    return 0;
}

static bool read_request(void *context)
{
    struct request *request = context;
    request->read_count++;
    inference_want(&request->inference, request->wanted);
    return inference_may_read(&request->inference, request->read_bytes) &&
           (request->given.dtype == DTYPE_NONE ||
            inference_give(&request->inference, X, &request->given));
}

static bool write_nothing(void *context)
{
    (void)context;
    return true;
}

static void finish(void *context, bool ok)
{
    struct request *request = context;
    request->ok = ok;
    sem_post(&request->done);
}

/* Returns what was wanted, or NULL. Free the request's arena. */
static const struct tensor *ask(struct request *request)
{
    static const struct inference_hooks hooks = {NULL, read_request, write_nothing, finish};
    struct inference *inference = &request->inference;
    world.spread_count = 0;
    sem_init(&request->done, 0, 0);
    inference_init(inference, &world.service, &request->arena, &request->error);
    inference->servable = &world.servable;
    inference->signature = &world.signature;
    inference_start(inference, &hooks, request, 0, true);
    sem_wait(&request->done);
    return request->ok ? &inference->values[request->wanted] : NULL;
}

static void the_steps_between_what_is_given_and_wanted_run(void **state)
{
    (void)state;
    struct request whole = {.given = IMAGE, .wanted = Y};
    const struct tensor *y = ask(&whole);
    assert_non_null(y);
    assert_int_equal(world.spread_count, 1);

    /* The second model alone, on what the first one and the function made. */
    struct request half = {.given = whole.inference.values[world.picture], .wanted = world.first};
    const struct tensor *expected = ask(&half);
    assert_non_null(expected);
    assert_int_equal(world.spread_count, 0);
    assert_int_equal(half.inference.values[Y].dtype, DTYPE_NONE);
    assert_memory_equal(y->data, expected->data, CLASSES * sizeof(float));
    assert_memory_not_equal(y->data, whole.inference.values[world.first].data, sizeof(float));
    arena_free(&half.arena);
    arena_free(&whole.arena);
}

static void a_later_step_is_never_refused_a_place(void **state)
{
    (void)state;
    enum { HOGS = 1000 };
    static struct task hogs[HOGS];
    struct error error;
    int count = 0;
    while (count < HOGS && task_admit(&hogs[count], world.queues[1], 0, &error))
        count++;
    assert_true(count < HOGS);
    struct request request = {.given = IMAGE, .wanted = Y};
    assert_non_null(ask(&request));
    while (count > 0)
        task_end(&hogs[--count]);
    arena_free(&request.arena);
}

static void a_long_read_starts_again_on_a_worker(void **state)
{
    (void)state;
    for (int is_long = 0; is_long <= 1; is_long++) {
        struct request request = {.given = IMAGE, .wanted = Y};
        request.read_bytes = QUICK_READ_BYTES + is_long;
        assert_non_null(ask(&request));
        assert_int_equal(request.read_count, 1 + is_long);
        arena_free(&request.arena);
    }
}

static void a_failure_says_where_it_arose(void **state)
{
    (void)state;
    struct span word = span_of("word");
    const struct {
        struct tensor given;
        int wanted;
        const char *words;
        enum stage stage;
        enum hint_kind hint;
    } cases[] = {
        {{DTYPE_NONE}, Y, "is missing", STAGE_COUNT},
        {{DTYPE_BYTES, .data = &word}, Y, "but is BYTES", STAGE_COUNT},
        {{DTYPE_F32, {3, {1, 8, 8}}, pixels}, Y, "must be", STAGE_COUNT, HINT_NO_BATCH_AXIS},
        {IMAGE, world.nothing, "no", STAGE_WRITE},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct request request = {.given = cases[i].given, .wanted = cases[i].wanted};
        assert_null(ask(&request));
        assert_non_null(strstr(request.error.message, cases[i].words));
        assert_int_equal(request.inference.failed_stage, cases[i].stage);
        assert_int_equal(request.inference.hint.kind, cases[i].hint);
        arena_free(&request.arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_steps_between_what_is_given_and_wanted_run),
        cmocka_unit_test(a_later_step_is_never_refused_a_place),
        cmocka_unit_test(a_long_read_starts_again_on_a_worker),
        cmocka_unit_test(a_failure_says_where_it_arose),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
