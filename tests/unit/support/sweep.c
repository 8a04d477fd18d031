#include "tests/unit/support/sweep.h"

#include "engine/cpu/cpu.h"
#include "engine/passes/passes.h"

#include <fnmatch.h>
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

struct check {
    struct fixture *fixture;
    double tolerance;
    char description[400];
    struct tensor expected[FIXTURE_MAX_PORTS];
};

static void start(struct check *check, struct value *result, const char *format, va_list arguments)
{
    struct fixture *fixture = check->fixture;
    vsnprintf(check->description, sizeof check->description, format, arguments);
    if (fixture->builder.failed)
        fail_msg("%s: %s", check->description, fixture->error.message);
    graph_add_output(fixture->builder.graph, result);
    fixture_run(fixture, NULL, NULL, check->expected);
}

/* Returns how many steps ran on tuned kernels. */
static int compare(const struct check *check, const struct backend *backend, int threads)
{
    struct tensor actual[FIXTURE_MAX_PORTS];
    int tuned = fixture_run(check->fixture, backend, sweep_team(threads), actual);
    for (int i = 0; i < check->fixture->builder.graph->sink.input_count; i++) {
        double error = relative_error(&actual[i], &check->expected[i]);
        if (!(error <= check->tolerance))
            fail_msg("%s: output %d is off by %g on %s with %d threads", check->description, i,
                     error, backend ? backend->name : "the reference", threads);
    }
    return tuned;
}

static void finish(const struct check *check, int least_tuned)
{
    static const char *const sets[] = {"generic", "avx2", "avx512"};
    for (int set = 0; set < COUNT_OF(sets) && cpu_backend(sets[set]); set++)
        for (int threads = 1; threads <= 2; threads++)
            if (compare(check, cpu_backend(sets[set]), threads) < least_tuned)
                fail_msg("%s: a step was left to the reference", check->description);
    fixture_end(check->fixture);
}

void sweep_check(struct fixture *fixture, struct value *result, const char *kernel,
                 double tolerance, const char *format, ...)
{
    struct check check = {fixture, tolerance};
    va_list arguments;
    va_start(arguments, format);
    start(&check, result, format, arguments);
    va_end(arguments);
    const struct backend *backend = cpu_backend(NULL);
    const struct kernel *chosen = backend->select(backend, result->producer);
    if (!chosen || fnmatch(kernel, chosen->name, FNM_EXTMATCH) != 0)
        fail_msg("%s: the kernel is %s", check.description,
                 chosen ? chosen->name : "the reference");
    finish(&check, 1);
}

/* Returns how many steps must be tuned: all but moves that have no kernel, as those of bytes. */
static int optimize(const struct check *check, const char *ops)
{
    struct fixture *fixture = check->fixture;
    struct graph *graph = fixture->builder.graph;
    if (!passes_run(graph, PHASE_CPU | PHASE_WIDE, NULL, &fixture->error))
        fail_msg("%s: %s", check->description, fixture->error.message);
    const struct backend *backend = cpu_backend(NULL);
    const char *left = "";
    int steps = 0;
    graph_each_node(node, graph) {
        if (node->op->flags & OP_VIEW)
            continue;
        left = arena_printf(&fixture->arena, "%s%s%s", left, *left ? " " : "", node->op->name);
        steps += !node->op->moved_inputs || backend->select(backend, node);
    }
    if (fnmatch(ops, left, FNM_EXTMATCH) != 0)
        fail_msg("%s: the graph is now %s", check->description, left);
    compare(check, NULL, 1);
    return steps;
}

void sweep_check_optimized(struct fixture *fixture, struct value *result, const char *ops,
                           double tolerance, const char *format, ...)
{
    struct check check = {fixture, tolerance};
    va_list arguments;
    va_start(arguments, format);
    start(&check, result, format, arguments);
    va_end(arguments);
    finish(&check, optimize(&check, ops));
}

void sweep_check_rewritten(struct fixture *fixture, struct value *result, const char *ops,
                           double tolerance, const char *format, ...)
{
    struct check check = {fixture, tolerance};
    va_list arguments;
    va_start(arguments, format);
    start(&check, result, format, arguments);
    va_end(arguments);
    optimize(&check, ops);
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
