#include "engine/runtime/trial.h"

#include "engine/runtime/executor.h"

#include <math.h>
#include <string.h>

/* Made-up inputs may send a loop round for ever. */
#define LOOP_TIME_NS INT64_C(5000000000)

enum { ROWS = 2, MAX_INPUT_ELEMENTS = 1 << 26 };

struct trial {
    const struct program *program;
    bool compare_rows;
    struct error *error;
    struct arena arena;
    struct executor *executor;
    enum trial_result result;
};

static bool make_input(struct trial *trial, const struct tensor *declared, int64_t free_size,
                       struct tensor *input)
{
    *input = *declared;
    if (input->shape.rank == RANK_UNKNOWN)
        return error_fail(trial->error, ERROR_INVALID, "an input has no declared shape");
    for (int i = 0; i < input->shape.rank; i++)
        if (!dim_is_constant(input->shape.dims[i]))
            input->shape.dims[i] = i > 0 ? free_size : trial->compare_rows ? ROWS : 1;
    if (!shape_is_valid(&input->shape) || tensor_count(input) > MAX_INPUT_ELEMENTS)
        return error_fail(trial->error, ERROR_LIMIT, "an input is too large");
    input->data = arena_alloc(&trial->arena, tensor_bytes(input), 1);

    /* Floats below 1, and integers of 0 or 1, suit most models: as pixels, tokens and masks. */
    bool is_float = dtype_in(input->dtype, DTYPES_FLOAT);
    uint32_t state = 1;
    for (int64_t i = 0, count = tensor_count(input); i < count; i++) {
        state = state * 1664525 + 1013904223;
        double fraction = (state >> 8) / 0x1p24;
        tensor_set(input, i, is_float ? fraction : fraction < 0.75);
    }
    return true;
}

static struct tensor last_row(const struct tensor *tensor)
{
    struct tensor row = *tensor;
    row.shape.dims[0] = 1;
    row.data = (char *)tensor->data + (ROWS - 1) * tensor_bytes(&row);
    return row;
}

/* Kernels may add in another order for another number of rows, so floats need only be close. */
static bool agree(const struct tensor *a, const struct tensor *b)
{
    if (!shape_equal(&a->shape, &b->shape))
        return false;
    if (!dtype_in(a->dtype, DTYPES_FLOAT))
        return memcmp(a->data, b->data, tensor_bytes(a)) == 0;
    double difference = 0, norm = 0;
    for (int64_t i = 0, count = tensor_count(a); i < count; i++) {
        double x = tensor_get(a, i), y = tensor_get(b, i);
        if (x != y && !(isnan(x) && isnan(y)))
            difference += (x - y) * (x - y);
        norm += isfinite(x) ? x * x : 0;
    }
    return sqrt(difference) <= (dtype_size(a->dtype) == 2 ? 1e-2 : 1e-3) * sqrt(norm);
}

static bool run(const struct trial *trial, const struct tensor *inputs, struct tensor *outputs)
{
    struct run_options options = {0};
    if (trial->program->first_child)
        options.deadline_ns = clock_now_ns() + LOOP_TIME_NS;
    return executor_run_program(trial->executor, trial->program, inputs, outputs, &options,
                                trial->error);
}

static enum trial_result attempt(struct trial *trial, int64_t free_size)
{
    const struct graph *graph = trial->program->graph;
    int output_count = graph->sink.input_count;
    struct tensor *inputs = arena_new(&trial->arena, struct tensor, graph->input_count);
    struct tensor *together = arena_new(&trial->arena, struct tensor, output_count);
    struct tensor *alone = arena_new(&trial->arena, struct tensor, output_count);
    for (int i = 0; i < graph->input_count; i++)
        if (!make_input(trial, &graph->inputs[i]->tensor, free_size, &inputs[i]))
            return TRIAL_NOT_RUN;
    if (!run(trial, inputs, together))
        return TRIAL_NOT_RUN;
    if (!trial->compare_rows)
        return TRIAL_PASSED;

    for (int i = 0; i < output_count; i++) {
        if (together[i].shape.rank == 0 || together[i].shape.dims[0] != ROWS) {
            error_set(trial->error, ERROR_INVALID, "output %d does not have a row for each", i);
            return TRIAL_ROWS_DIFFER;
        }
        together[i] = last_row(&together[i]);
        together[i].data = arena_copy(&trial->arena, together[i].data, tensor_bytes(&together[i]));
    }
    for (int i = 0; i < graph->input_count; i++)
        inputs[i] = last_row(&inputs[i]);
    if (!run(trial, inputs, alone))
        return TRIAL_NOT_RUN;
    for (int i = 0; i < output_count; i++) {
        if (!agree(&together[i], &alone[i])) {
            error_set(trial->error, ERROR_INVALID, "output %d of a row changed beside another", i);
            return TRIAL_ROWS_DIFFER;
        }
    }
    return TRIAL_PASSED;
}

static bool attempt_sizes(void *context)
{
    /* Enough for a sentence, for an image after five halvings, and for audio. */
    static const int64_t free_sizes[] = {8, 64, 224, 1024};
    struct trial *trial = context;
    trial->result = attempt(trial, free_sizes[0]);
    struct error first = *trial->error;
    for (int i = 1; i < COUNT_OF(free_sizes) && trial->result == TRIAL_NOT_RUN &&
                    trial->error->code == ERROR_INVALID;
         i++)
        trial->result = attempt(trial, free_sizes[i]);
    if (trial->result == TRIAL_NOT_RUN)
        *trial->error = first;
    return true;
}

enum trial_result trial_run(const struct program *program, bool compare_rows, struct error *error)
{
    *error = (struct error){0};
    struct trial trial = {program, compare_rows, error, .executor = executor_create()};
    bool ok = trial.executor ? arena_guard(&trial.arena, attempt_sizes, &trial, error)
                             : error_no_memory(error);
    executor_free(trial.executor);
    arena_free(&trial.arena);
    return ok ? trial.result : TRIAL_NOT_RUN;
}
