/* The trial that shows a config's padding to leave answers unchanged. */
#include "server/scheduler/batch.h"

#include <math.h>

enum { SHORT_LENGTH = 3, LONG_LENGTH = 8, OTHER_FREE_SIZE = 4 };

/* Far above what another order of summation gives, and far below the effect of ignoring a mask. */
#define TOLERANCE 2e-3

/* An integer may be an index, so it stays small, and is 0 unless the config gives it a pad value.
 */
static double made_up_value(const struct padding *padding, int input, enum dtype dtype,
                            int64_t index)
{
    if (input == padding->mask)
        return 1;
    if (dtype_in(dtype, DTYPES_FLOAT))
        return 0.6 + 0.5 * sin((double)(index + input));
    return padding->is_padded[input] && padding->values[input] == 0 ? (double)(index % 2) : 0;
}

static bool make_task(struct task *task, const struct batching *batching, int64_t length,
                      struct arena *arena)
{
    const struct model_info *info = batching->info;
    struct tensor *inputs = arena_new(arena, struct tensor, info->input_count);
    for (int i = 0; inputs && i < info->input_count; i++) {
        struct tensor *input = &inputs[i];
        *input = (struct tensor){info->inputs[i].dtype, info->inputs[i].shape};
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (input->shape.dims[axis] < 0)
                input->shape.dims[axis] = axis == 0 ? 1 : OTHER_FREE_SIZE;
        if (batching->padding->is_padded[i])
            input->shape.dims[PADDED_AXIS] = length;
        if (!shape_is_valid(&input->shape) ||
            !(input->data = arena_alloc(arena, tensor_bytes(input), 1)))
            return false;
        for (int64_t e = 0; e < tensor_count(input); e++)
            tensor_set(input, e, made_up_value(batching->padding, i, input->dtype, e));
    }
    *task = (struct task){.inputs = inputs, .arena = arena, .state.rows = 1};
    return inputs;
}

static bool agrees(const struct tensor *alone, const struct tensor *padded)
{
    if (!shape_equal(&alone->shape, &padded->shape))
        return false;
    double difference = 0, size = 0;
    for (int64_t e = 0; e < tensor_count(alone); e++) {
        double x = tensor_get(alone, e), y = tensor_get(padded, e);
        if (x != y && !(isnan(x) && isnan(y)))
            difference += (x - y) * (x - y);
        size += isfinite(x) ? x * x : 0;
    }
    return difference <= TOLERANCE * TOLERANCE * size;
}

static bool compare(const struct batch *pair, struct task *alone, struct runner *runner,
                    struct text *warnings, struct error *error)
{
    struct batch single = {pair->batching, pair->model, .tasks = &alone, .count = 1};
    if (!batch_run(&single, runner)) {
        text_printf(warnings, "the padding could not be tried on made-up inputs: %s\n",
                    alone->error.message);
        return true;
    }
    if (!batch_run(pair, runner))
        return error_fail(error, ERROR_INVALID,
                          "a padded batch cannot be run and trimmed; check "
                          "the pad values and the axes in \"trim\"");
    const struct model_info *info = pair->batching->info;
    for (int i = 0; i < info->output_count; i++)
        if (!agrees(&alone->outputs[i], &pair->tasks[0]->outputs[i]))
            return error_fail(error, ERROR_INVALID,
                              "padding changes output '%s', so the mask does not hide it",
                              info->outputs[i].name);
    return true;
}

bool batching_confirm_padding(const struct batching *batching, const struct model *model,
                              struct text *warnings, struct error *error)
{
    struct arena arena = {0};
    struct runner runner = {0};
    struct task alone, padded, longer;
    struct batch pair = {batching, model, .tasks = (struct task *[]){&padded, &longer}, .count = 2};
    bool ok = make_task(&alone, batching, SHORT_LENGTH, &arena) &&
                      make_task(&padded, batching, SHORT_LENGTH, &arena) &&
                      make_task(&longer, batching, LONG_LENGTH, &arena)
                  ? compare(&pair, &alone, &runner, warnings, error)
                  : error_no_memory(error);
    runner_free(&runner);
    arena_free(&arena);
    return ok;
}
