/* The trial that shows a config's padding to leave answers unchanged. */
#include "server/scheduler/trials.h"

#include "server/scheduler/batch.h"

enum { LONG_LENGTH = 8, OTHER_FREE_SIZE = 4 };

/* A maximum or a minimum takes no notice of the padding unless the real values lie to one side. */
static const struct attempt {
    int length, sign;
} ATTEMPTS[] = {{3, 1}, {3, -1}, {1, 1}, {1, -1}};

/*
 * An integer may be an index, so it stays small. It is never the pad value that the config gives.
 */
static bool make_data(struct tensor *input, const struct padding *padding, int index, int sign,
                      struct arena *arena)
{
    if (index == padding->mask)
        return tensor_make_up(input, (struct spread){1, 1}, 0, arena);
    if (dtype_in(input->dtype, DTYPES_FLOAT))
        return tensor_make_up(input, (struct spread){sign * 0.1, sign * 1.1}, index, arena);
    if (!padding->is_listed[index] && input->dtype != DTYPE_BYTES)
        return tensor_make_up(input, (struct spread){0, 0}, 0, arena);
    if (!tensor_make_up(input, (struct spread){1 - sign, 1 + sign}, 0, arena))
        return false;
    for (int64_t e = 0; input->dtype != DTYPE_BYTES && e < tensor_count(input); e++)
        if (tensor_get(input, e) == padding->values[index])
            tensor_set(input, e, 2);
    return true;
}

static bool make_task(struct task *task, const struct batching *batching, int64_t length, int sign,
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
        if (!shape_is_valid(&input->shape) || !make_data(input, batching->padding, i, sign, arena))
            return false;
    }
    *task = (struct task){.inputs = inputs, .arena = arena, .state.rows = 1};
    return inputs;
}

static bool compare(const struct batch *pair, struct task *alone, double tolerance,
                    struct runner *runner, struct error *error)
{
    struct batch single = {pair->batching, pair->model, .tasks = &alone, .count = 1};
    if (!batch_run(&single, runner)) {
        *error = alone->error;
        return error_wrap(error,
                          "it cannot be confirmed, as the model refuses made-up inputs (those in "
                          "\"values\" get integers up to 2)");
    }
    if (!batch_run(pair, runner)) {
        *error = pair->tasks[1]->error;
        return error->code != ERROR_FATAL &&
               error_fail(error, ERROR_INVALID,
                          "a padded batch cannot be run and trimmed; check "
                          "the pad values and the axes in \"trim\"");
    }
    const struct model_info *info = pair->batching->info;
    for (int i = 0; i < info->output_count; i++)
        if (tensor_difference(&pair->tasks[0]->outputs[i], &alone->outputs[i]) > tolerance)
            return error_fail(error, ERROR_INVALID,
                              "padding changes output '%s', so the mask does not hide it",
                              info->outputs[i].name);
    return true;
}

bool batching_confirm_padding(const struct batching *batching, const struct model *model,
                              enum precision precision, struct error *error)
{
    double tolerance = batching_tolerance(precision);
    struct arena arena = {0};
    struct runner runner = {0};
    struct task alone, padded, longer;
    struct batch pair = {batching, model, .tasks = (struct task *[]){&padded, &longer}, .count = 2};
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(ATTEMPTS); i++) {
        int length = ATTEMPTS[i].length, sign = ATTEMPTS[i].sign;
        ok = make_task(&alone, batching, length, sign, &arena) &&
                     make_task(&padded, batching, length, sign, &arena) &&
                     make_task(&longer, batching, LONG_LENGTH, sign, &arena)
                 ? compare(&pair, &alone, tolerance, &runner, error)
                 : error_no_memory(error);
    }
    runner_free(&runner);
    arena_free(&arena);
    return ok;
}
