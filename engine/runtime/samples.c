#include "engine/runtime/samples.h"

#include <math.h>
#include <string.h>

/* Made-up inputs may send a loop round for ever. */
#define LOOP_TIME_NS INT64_C(5000000000)

enum { MAX_INPUT_ELEMENTS = 1 << 26 };

static bool make_input(const struct sample *sample, struct tensor *input, struct arena *arena,
                       struct error *error)
{
    /* Serialized Examples often have none declared, and always come as a list. */
    if (input->shape.rank == RANK_UNKNOWN && input->dtype == DTYPE_BYTES)
        input->shape = (struct shape){1, {sample->rows}};
    if (input->shape.rank == RANK_UNKNOWN)
        return error_fail(error, ERROR_INVALID, "an input has no declared shape");
    for (int i = 0; i < input->shape.rank; i++)
        if (!dim_is_constant(input->shape.dims[i]))
            input->shape.dims[i] = i > 0 ? sample->free_size : sample->rows;
    if (!shape_is_valid(&input->shape) || tensor_count(input) > MAX_INPUT_ELEMENTS)
        return error_fail(error, ERROR_LIMIT, "an input is too large");

    /* Floats below 1, and integers that are mostly 1 or else 0, suit pixels, tokens and masks. */
    bool is_float = dtype_in(input->dtype, DTYPES_FLOAT);
    return tensor_make_up(input, is_float ? (struct spread){0, 1} : (struct spread){1.75, 0.75},
                          sample->seed, arena);
}

/* A mask's zeros go last in each line, as padding's do, which a kernel may have a fast path for. */
static void sort_mask(const struct tensor *mask)
{
    int64_t length = mask->shape.dims[mask->shape.rank - 1];
    for (int64_t start = 0; start < tensor_count(mask); start += length) {
        int64_t ones = 0;
        for (int64_t i = 0; i < length; i++)
            ones += tensor_get(mask, start + i) != 0;
        for (int64_t i = 0; i < length; i++)
            tensor_set(mask, start + i, i < max_i64(ones, 1));
    }
}

bool sample_make(struct sample *sample, const struct graph *graph, struct arena *arena,
                 struct error *error)
{
    sample->inputs = arena_new(arena, struct tensor, graph->input_count);
    for (int i = 0; i < graph->input_count; i++) {
        const struct tensor *initial = graph->inputs[i]->initial;
        sample->inputs[i] = initial ? *initial : graph->inputs[i]->tensor;
        if (!initial && !make_input(sample, &sample->inputs[i], arena, error))
            return false;
        if (!initial && strstr(graph->inputs[i]->name ?: "", "mask") &&
            sample->inputs[i].shape.rank == 2 &&
            dtype_in(sample->inputs[i].dtype, DTYPES_INTEGER | DTYPES(BOOL)))
            sort_mask(&sample->inputs[i]);
    }
    return true;
}

static bool has_control_flow(const struct program *program)
{
    for (int i = 0; i < program->stage_count; i++)
        if (!program->stages[i].plans && node_has_subgraph(program->stages[i].units->node))
            return true;
    return false;
}

/* On a GPU, a first run also starts the libraries and times their algorithms. */
static int64_t deadline_ns(const struct program *program)
{
    enum { GPU_FACTOR = 6 };
    if (!program->uses_gpu)
        return program->child_count ? clock_now_ns() + LOOP_TIME_NS : 0;
    return has_control_flow(program) ? clock_now_ns() + GPU_FACTOR * LOOP_TIME_NS : 0;
}

bool sample_run(struct sample *sample, const struct program *program, struct executor *executor,
                struct arena *arena, struct error *error)
{
    struct cancel cancel = {.deadline_ns = deadline_ns(program)};
    struct run_options options = {.team.cancel = &cancel, .repeats_draws = true};
    int count = program->graph->sink.input_count;
    struct tensor *outputs = arena_new(arena, struct tensor, count);
    if (!executor_run_program(executor, program, sample->inputs, outputs, &options, error))
        return false;
    sample->outputs = sample->borrows_outputs ? outputs : arena_new(arena, struct tensor, count);
    for (int i = 0; i < count; i++) {
        if (tensor_string_bytes(&outputs[i]) > program->graph->memory_limit_bytes)
            return error_fail(error, ERROR_LIMIT, "the strings of output %d are too large", i);
        if (!sample->borrows_outputs)
            tensor_copy(&sample->outputs[i], &outputs[i], arena);
    }
    return true;
}

bool sample_find(struct sample *sample, const struct program *program, struct executor *executor,
                 struct arena *arena, struct error *error)
{
    /* Enough for a sentence, for an image after five halvings, and for audio. */
    static const int64_t free_sizes[] = {8, 64, 224, 1024};
    struct error latest = {ERROR_INVALID};
    for (int i = 0; i < COUNT_OF(free_sizes) && latest.code == ERROR_INVALID; i++) {
        sample->free_size = free_sizes[i];
        if (sample_make(sample, program->graph, arena, &latest) &&
            sample_run(sample, program, executor, arena, &latest))
            return true;
        if (i == 0 || latest.code != ERROR_INVALID)
            *error = latest;
    }
    return false;
}

double tensor_tolerance(const struct tensor *tensor, enum precision precision)
{
    static const double by_precision[] = {[PRECISION_FP32] = 1e-3,
                                          [PRECISION_TF32] = 3e-2,
                                          [PRECISION_FP16] = 5e-2,
                                          [PRECISION_BF16] = 5e-2,
                                          [PRECISION_INT8] = 5e-2};
    return fmax(by_precision[precision], dtype_size(tensor->dtype) == 2 ? 1e-2 : 0);
}
