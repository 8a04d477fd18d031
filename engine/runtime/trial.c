#include "engine/runtime/trial.h"

#include "engine/runtime/samples.h"

enum { ROWS = 2 };

struct trial {
    const struct program *program;
    struct trial_options options;
    struct error *error;
    struct arena arena;
    struct executor *executor;
    enum trial_result result;
};

static struct tensor last_row(const struct tensor *tensor)
{
    struct tensor row = *tensor;
    row.shape.dims[0] = 1;
    row.data = (char *)tensor->data + (ROWS - 1) * tensor_bytes(&row);
    return row;
}

static enum trial_result compare_with_lone_row(struct trial *trial, const struct sample *together)
{
    const struct program *program = trial->program;
    struct tensor *rows = arena_new(&trial->arena, struct tensor, program->graph->sink.input_count);
    for (int i = 0; i < program->graph->sink.input_count; i++) {
        const struct tensor *output = &together->outputs[i];
        if (output->shape.rank == 0 || output->shape.dims[0] != ROWS) {
            error_set(trial->error, ERROR_INVALID, "output %d does not have a row for each", i);
            return TRIAL_ROWS_DIFFER;
        }
        struct tensor row = last_row(output);
        tensor_copy(&rows[i], &row, &trial->arena);
    }
    struct sample alone = *together;
    for (int i = 0; i < program->graph->input_count; i++)
        alone.inputs[i] = last_row(&together->inputs[i]);
    if (!sample_run(&alone, program, trial->executor, &trial->arena, trial->error))
        return TRIAL_NOT_RUN;
    for (int i = 0; i < program->graph->sink.input_count; i++) {
        if (tensor_difference(&alone.outputs[i], &rows[i]) >
            tensor_tolerance(&rows[i], program->precision)) {
            error_set(trial->error, ERROR_INVALID, "output %d of a row changed beside another", i);
            return TRIAL_ROWS_DIFFER;
        }
    }
    return TRIAL_PASSED;
}

static bool attempt(void *context)
{
    struct trial *trial = context;
    struct sample sample = {trial->options.compare_rows ? ROWS : 1, .borrows_outputs = true};
    executor_allow_search(trial->executor);
    if (!sample_find(&sample, trial->program, trial->executor, &trial->arena, trial->error))
        return false;
    for (int i = 0; i < trial->program->graph->sink.input_count; i++)
        trial->options.on_output(trial->options.context, i, &sample.outputs[i]);
    trial->result =
        trial->options.compare_rows ? compare_with_lone_row(trial, &sample) : TRIAL_PASSED;
    return true;
}

enum trial_result trial_run(const struct program *program, const struct trial_options *options,
                            struct error *error)
{
    *error = (struct error){0};
    struct trial trial = {program, *options, error, .executor = executor_create()};
    bool ok =
        trial.executor ? arena_guard(&trial.arena, attempt, &trial, error) : error_no_memory(error);
    executor_free(trial.executor);
    arena_free(&trial.arena);
    return ok ? trial.result : TRIAL_NOT_RUN;
}
