/* Takes a model through import, the passes and the planner, and then a brief run on zeros. */
#ifndef INFERD_TESTS_FUZZ_MODEL_H
#define INFERD_TESTS_FUZZ_MODEL_H

#include "tests/fuzz/fuzz.h"

#include "engine/engine.h"

#include <string.h>

enum { MAX_INPUT_BYTES = 1 << 16, MEMORY_LIMIT_BYTES = 1 << 20, RUN_NS = 20000000 };

static bool make_input(struct arena *arena, const struct port *port, struct tensor *input)
{
    *input = (struct tensor){port->dtype, port->shape};
    input->shape.rank = (int)max_i64(input->shape.rank, 0);
    for (int i = 0; i < input->shape.rank; i++)
        if (input->shape.dims[i] < 0)
            input->shape.dims[i] = 2 + i;
    if (!shape_is_valid(&input->shape) || tensor_bytes(input) > MAX_INPUT_BYTES)
        return false;
    input->data = arena_alloc_zeroed(arena, tensor_bytes(input), 1);
    return input->data != NULL;
}

static void run(const struct model *model, struct arena *arena)
{
    const struct model_info *info = model_info(model);
    struct tensor *inputs = arena_new(arena, struct tensor, info->input_count);
    struct tensor *outputs = arena_new(arena, struct tensor, info->output_count);
    for (int i = 0; i < info->input_count; i++)
        if (!make_input(arena, &info->inputs[i], &inputs[i]))
            return;
    struct error error;
    struct executor *executor = executor_create();
    struct cancel cancel = {.deadline_ns = clock_now_ns() + RUN_NS};
    struct run_options options = {.team.cancel = &cancel};
    bool ok = executor_run(executor, model, inputs, outputs, &options, &error);
    REQUIRE(ok || error.code != ERROR_SYSTEM);
    for (int i = 0; ok && i < info->output_count; i++) {
        REQUIRE(outputs[i].dtype == info->outputs[i].dtype && shape_is_valid(&outputs[i].shape));
        /* This reads every string, wherever it points. */
        if (tensor_string_bytes(&outputs[i]) <= MEMORY_LIMIT_BYTES)
            REQUIRE(tensor_copy(&(struct tensor){0}, &outputs[i], arena));
    }
    executor_free(executor);
}

static void try_model(const char *path)
{
    struct model_options options = {.memory_limit_bytes = MEMORY_LIMIT_BYTES, .skip_trial = true};
    struct load_report report = {0};
    struct error error;
    struct model *model = model_load(path, &options, &report, &error);
    /* That would be the verifier, finding a fault of ours. */
    REQUIRE(model || error.code != ERROR_SYSTEM || !strstr(error.message, "after the pass"));
    if (model) {
        struct arena arena = {0};
        model_print(model, &report.warnings);
        run(model, &arena);
        arena_free(&arena);
    }
    struct zeros zeros;
    model_list_data_files(path, &report.warnings, &error);
    REQUIRE(!model_measure_zeros(path, &zeros, &error) || zeros.gap_share <= 1);
    model_free(model);
    text_free(&report.unsupported);
    text_free(&report.warnings);
}

#endif
