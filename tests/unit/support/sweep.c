#include "tests/unit/support/sweep.h"

#include "engine/cpu/cpu.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static struct pool *pool;

int sweep_setup(void **state)
{
    (void)state;
    pool = pool_create(&(struct pool_options){.worker_count = 1}, &(struct error){0});
    return pool ? 0 : -1;
}

int sweep_teardown(void **state)
{
    (void)state;
    pool_destroy(pool);
    return 0;
}

const struct team *sweep_team(int threads)
{
    static struct team team;
    team = (struct team){pool, 1, threads};
    return &team;
}

static double error_of(const struct tensor *actual, const struct tensor *expected)
{
    assert_true(actual->dtype == expected->dtype && shape_equal(&actual->shape, &expected->shape));
    double difference = 0, norm = 0;
    for (int64_t i = 0, count = tensor_count(expected); i < count; i++) {
        double x = tensor_get(actual, i), y = tensor_get(expected, i);
        if (isfinite(y)) {
            difference += (x - y) * (x - y);
            norm += y * y;
        } else if (isnan(y) ? !isnan(x) : x != y) {
            return INFINITY;
        }
    }
    return difference == 0 ? 0 : sqrt(difference / norm);
}

void sweep_check(struct fixture *fixture, struct value *result, const char *kernel,
                 double tolerance, const char *format, ...)
{
    char description[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
    if (fixture->builder.failed)
        fail_msg("%s: %s", description, fixture->error.message);

    struct graph *graph = fixture->builder.graph;
    graph_add_output(graph, result);
    struct tensor expected[FIXTURE_MAX_PORTS], actual[FIXTURE_MAX_PORTS];
    fixture_run(fixture, NULL, NULL, expected);
    static const char *const sets[] = {"generic", "avx2", "avx512"};
    for (int set = 0; set < COUNT_OF(sets) && cpu_backend(sets[set]); set++) {
        const struct backend *backend = cpu_backend(sets[set]);
        const struct kernel *chosen = backend->select(backend, result->producer);
        if (!chosen || strcmp(chosen->name, kernel) != 0)
            fail_msg("%s: the kernel is %s", description, chosen ? chosen->name : "the reference");
        for (int threads = 1; threads <= 2; threads++) {
            if (fixture_run(fixture, backend, sweep_team(threads), actual) == 0)
                fail_msg("%s: the kernel declined", description);
            for (int i = 0; i < graph->sink.input_count; i++) {
                double error = error_of(&actual[i], &expected[i]);
                if (!(error <= tolerance))
                    fail_msg("%s: output %d is off by %g on %s with %d threads", description, i,
                             error, sets[set], threads);
            }
        }
    }
    fixture_end(fixture);
}

int64_t sweep_pick_from(struct fixture *fixture, const int64_t *choices, int count)
{
    return choices[fixture_random(fixture, 0, count - 1)];
}

void sweep_activate(struct fixture *fixture, struct value *result)
{
    static const struct activation activations[] = {
        {ACTIVATION_NONE},
        {ACTIVATION_NONE},
        {ACTIVATION_CLIP, -0.25f, INFINITY},
        {ACTIVATION_CLIP, -1, 0.5f},
        {ACTIVATION_LEAKY_RELU, 0.1f},
        {ACTIVATION_SWISH, 1},
    };
    if (result->producer)
        result->producer->activation =
            activations[fixture_random(fixture, 0, COUNT_OF(activations) - 1)];
}

struct value *sweep_optional(struct fixture *fixture, const struct shape *shape)
{
    int64_t choice = fixture_random(fixture, 0, 2);
    return choice == 0   ? NULL
           : choice == 1 ? fixture_input(fixture, shape)
                         : fixture_constant(fixture, shape);
}
