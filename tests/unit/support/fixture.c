#include "tests/unit/support/fixture.h"

#include "engine/graph/verify.h"
#include "engine/runtime/executor.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

void fixture_start(struct fixture *fixture, uint64_t seed)
{
    *fixture = (struct fixture){.random_state = seed};
    fixture->builder =
        (struct builder){graph_create(&fixture->arena, (size_t)4 << 30), .error = &fixture->error};
}

void fixture_end(struct fixture *fixture)
{
    for (int i = 0; i < fixture->builder.graph->input_count; i++)
        free(fixture->allocations[i]);
    graph_release(fixture->builder.graph);
    arena_free(&fixture->arena);
}

/* SplitMix64. */
int64_t fixture_random(struct fixture *fixture, int64_t low, int64_t high)
{
    uint64_t x = fixture->random_state += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return low + (int64_t)((x ^ x >> 31) % (uint64_t)(high - low + 1));
}

static void fill(struct fixture *fixture, const struct tensor *tensor)
{
    float *data = tensor->data;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
        data[i] = (float)fixture_random(fixture, -(1 << 23), (1 << 23) - 1) * 0x1p-23f;
}

struct value *fixture_input(struct fixture *fixture, const struct shape *shape)
{
    int index = fixture->builder.graph->input_count;
    assert_true(index < FIXTURE_MAX_PORTS);
    struct value *value = graph_add_input(fixture->builder.graph, "input");
    value->tensor = (struct tensor){DTYPE_F32, *shape};
    fixture->allocations[index] = malloc(tensor_bytes(&value->tensor));
    fixture->inputs[index] = (struct tensor){DTYPE_F32, *shape, fixture->allocations[index]};
    fill(fixture, &fixture->inputs[index]);
    return value;
}

struct value *fixture_constant(struct fixture *fixture, const struct shape *shape)
{
    struct value *value = graph_add_constant(fixture->builder.graph, DTYPE_F32, shape);
    fill(fixture, &value->tensor);
    return value;
}

struct value *fixture_integers(struct fixture *fixture, enum dtype dtype, const struct shape *shape,
                               int64_t low, int64_t high)
{
    struct value *value = graph_add_constant(fixture->builder.graph, dtype, shape);
    for (int64_t i = 0; i < shape_count(shape); i++)
        tensor_set_int(&value->tensor, i, fixture_random(fixture, low, high));
    return value;
}

static void count_tuned(void *context, const struct step_profile *step)
{
    *(int *)context +=
        strcmp(step->node.kernel, "reference") != 0 && strcmp(step->node.op, "Copy") != 0;
}

struct kept {
    struct value *value;
    void *data;
    struct kept *next;
};

static struct kept *keep_constants(struct arena *arena, const struct graph *graph,
                                   struct kept *list)
{
    for (int i = 0; i < graph->value_count; i++) {
        struct kept kept = {graph->values[i], blob_retain(graph->values[i]->tensor.data), list};
        list = arena_copy(arena, &kept, sizeof kept);
    }
    for (const struct graph *child = graph->first_child; child; child = child->next_sibling)
        list = keep_constants(arena, child, list);
    return list;
}

int fixture_run(struct fixture *fixture, const struct backend *backend, const struct team *team,
                struct tensor *outputs)
{
    struct graph *graph = fixture->builder.graph;
    if (fixture->builder.failed || !graph_verify(graph, &fixture->error))
        fail_msg("%s", fixture->error.message);

    /* A program frees the constants that it has packed, and the graph may be run again. */
    struct kept *constants = keep_constants(&fixture->arena, graph, NULL);

    int tuned = 0;
    struct run_options options = {.on_step = count_tuned, .context = &tuned};
    if (team)
        options.team = *team;
    struct program *program;
    struct executor *executor = executor_create();
    struct gpu gpu = {.memory_bytes = SIZE_MAX, .backend = backend};
    struct model_options load = {.gpu = backend && backend->streams ? &gpu : NULL};
    if (!program_build(graph, backend && !load.gpu ? backend : &reference_backend, &load, &program,
                       &fixture->error) ||
        !executor_run_program(executor, program, fixture->inputs, outputs, &options,
                              &fixture->error))
        fail_msg("%s", fixture->error.message);
    for (int i = 0; i < graph->sink.input_count; i++)
        outputs[i].data = arena_copy(&fixture->arena, outputs[i].data, tensor_bytes(&outputs[i]));
    executor_free(executor);
    program_release(program);

    for (; constants; constants = constants->next) {
        value_release(constants->value);
        constants->value->tensor.data = constants->data;
    }
    return tuned;
}

double relative_error(const struct tensor *actual, const struct tensor *expected)
{
    assert_int_equal(actual->dtype, expected->dtype);
    assert_string_equal(shape_string(&actual->shape), shape_string(&expected->shape));
    double difference = 0, norm = 0;
    for (int64_t i = 0, count = tensor_count(actual); i < count; i++) {
        double x = tensor_get(actual, i), y = tensor_get(expected, i);
        if (x != y && !(isnan(x) && isnan(y)))
            difference += (x - y) * (x - y);
        norm += isfinite(y) ? y * y : 0;
    }
    return isnan(difference) ? INFINITY : difference == 0 ? 0 : sqrt(difference / norm);
}
