#include "tests/gpu/module/rig.h"

#include <inttypes.h>

static uint64_t current_seed;

const struct gpu *rig_gpu(int index)
{
    static const struct gpu *gpus[2];
    struct error error;
    if (!gpus[index] && (!inferd_gpu_module.start(&(struct gpu_survey){0}, &error) ||
                         !(gpus[index] = inferd_gpu_module.open(index, &error))))
        fail_msg("%s", error.message);
    return gpus[index];
}

int64_t rig_events(enum gpu_event event)
{
    return gpu_event_count(rig_gpu(1), event);
}

void rig_start(struct rig *rig, uint64_t seed, enum precision precision)
{
    *rig = (struct rig){.precision = precision};
    fixture_start(&rig->fixture, current_seed = seed);
}

enum dtype rig_dtype(enum precision precision)
{
    return precision == PRECISION_FP16   ? DTYPE_F16
           : precision == PRECISION_BF16 ? DTYPE_BF16
                                         : DTYPE_F32;
}

struct value *rig_input(struct rig *rig, const struct shape *shape)
{
    struct value *value = fixture_input(&rig->fixture, shape);
    return rig_dtype(rig->precision) == DTYPE_F32
               ? value
               : emit_cast(&rig->fixture.builder, value, rig_dtype(rig->precision));
}

struct value *rig_constant(struct rig *rig, const struct shape *shape)
{
    struct value *value =
        graph_add_constant(rig->fixture.builder.graph, rig_dtype(rig->precision), shape);
    for (int64_t i = 0; i < shape_count(shape); i++)
        tensor_set(&value->tensor, i, (double)fixture_random(&rig->fixture, -99999, 99999) / 2e5);
    return value;
}

struct value *rig_either(struct rig *rig, const struct shape *shape)
{
    return (fixture_random(&rig->fixture, 0, 1) ? rig_input : rig_constant)(rig, shape);
}

struct value *rig_optional(struct rig *rig, const struct shape *shape)
{
    return fixture_random(&rig->fixture, 0, 2) ? rig_either(rig, shape) : NULL;
}

void rig_load(struct rig *rig, struct value *result, const char *kernel)
{
    struct fixture *f = &rig->fixture;
    if (f->builder.failed)
        fail_msg("seed %" PRIu64 ": %s", current_seed, f->error.message);
    const struct gpu *gpu = rig_gpu(1);
    const struct kernel *chosen = gpu->backend->select(gpu->backend, result->producer);
    assert_string_equal(chosen ? chosen->name : "none", kernel);

    /* One step alone would not be recorded. */
    graph_add_output(f->builder.graph, emit(&f->builder, "Neg", result));
    fixture_run(f, NULL, NULL, rig->expected);
    struct model_options options = {.gpu = gpu, .precision = rig->precision};
    if (!program_build(f->builder.graph, &reference_backend, &options, &rig->program, &f->error))
        fail_msg("seed %" PRIu64 ": %s", current_seed, f->error.message);
}

bool rig_run(struct rig *rig, struct executor *executor)
{
    struct fixture *f = &rig->fixture;
    struct tensor outputs[FIXTURE_MAX_PORTS];
    if (!executor_run_program(executor, rig->program, f->inputs, outputs, &(struct run_options){0},
                              &f->error))
        return false;
    /* The first is far below what TF32 gives. BF16 has three bits fewer than FP16. */
    double tolerance = rig->precision == PRECISION_FP32   ? 3e-6
                       : rig->precision == PRECISION_BF16 ? 4e-2
                                                          : 5e-3;
    for (int i = 0; i < f->builder.graph->sink.input_count; i++) {
        double error = relative_error(&outputs[i], &rig->expected[i]);
        if (!(error <= tolerance))
            fail_msg("seed %" PRIu64 ": output %d is off by %g", current_seed, i, error);
    }
    return true;
}

void rig_end(struct rig *rig)
{
    program_release(rig->program);
    fixture_end(&rig->fixture);
}

void rig_check(struct rig *rig, struct value *result, const char *kernel)
{
    rig_load(rig, result, kernel);
    struct executor *executor = executor_create();
    int64_t dropped = rig_events(GPU_DROPPED_ENGINE);
    if (rig->searches)
        executor_allow_search(executor);
    for (int run = 0; run < 2; run++)
        if (!rig_run(rig, executor))
            fail_msg("seed %" PRIu64 ": %s", current_seed, rig->fixture.error.message);
    executor_free(executor);
    rig_end(rig);
    assert_int_equal(rig_events(GPU_DROPPED_ENGINE), dropped);
    assert_int_equal(machine.used_bytes[1], 0);
    assert_int_equal(machine.live_plans, 0);
}
