/* Runs a stage whose shapes follow from its inputs: finds its plan, and gives that its memory. */
#include "engine/base/map.h"
#include "engine/runtime/steps.h"

#include <string.h>

static size_t put(char *key, size_t at, const void *bytes, size_t size_bytes)
{
    if (key && size_bytes)
        memcpy(key + at, bytes, size_bytes);
    return at + size_bytes;
}

/*
 * Returns the key's size. `key` may be NULL. A string that decides a shape is one of the graph's,
 * as a stage ends after any step that reads a request's, and so its span stands for it.
 */
static size_t write_key(const struct stage *stage, const struct tensor *inputs, char *key)
{
    size_t at = 0;
    for (int i = 0; i < stage->input_count; i++) {
        const struct tensor *input = &inputs[i];
        at = put(key, at, (uint8_t[]){input->dtype, input->shape.rank}, 2);
        at = put(key, at, input->shape.dims, input->shape.rank * sizeof(int64_t));
        if (stage->inputs[i].decides_shape)
            at = put(key, at, input->data, tensor_bytes(input));
    }
    return at;
}

static struct plan *find_plan(const struct run *run, const struct stage *stage,
                              const struct tensor *inputs)
{
    size_t size_bytes = write_key(stage, inputs, NULL);
    char *bytes = run_push(run, size_bytes, 1);
    if (!bytes)
        return NULL;
    write_key(stage, inputs, bytes);
    struct plan_key key = {bytes, size_bytes, hash_bytes(bytes, size_bytes)};
    struct plan *plan = plan_cache_find(stage->plans, &key);
    if (!plan) {
        struct plan_request request = {stage,
                                       inputs,
                                       key,
                                       run->program->inter_op_threads > 1,
                                       &run->executor->workspace,
                                       {.cancel = run->options->team.cancel}};
        plan = plan_create(&request, run->error);
        if (plan)
            plan_cache_add(stage->plans, plan);
    }
    return plan;
}

void executor_release_arena(struct executor *executor)
{
    blob_release(executor->arena);
    executor->arena = NULL;
    executor->arena_bytes = 0;
}

static bool reserve_arenas(const struct run *run, const struct plan *plan)
{
    struct executor *executor = run->executor;
    for (int i = 0; i < plan->footprint_count; i++) {
        const struct footprint *footprint = &plan->footprints[i];
        struct channel *channel = channel_open(&executor->channels, footprint->gpu, run->error);
        if (!channel || !channel_reserve(channel, footprint->arena_bytes,
                                         run->options->is_rehearsal, run->error))
            return false;
    }
    if (!workspace_has_room(&executor->workspace, plan->arena_bytes, run->error))
        return false;
    if (executor->arena && executor->arena_bytes >= plan->arena_bytes)
        return true;
    executor_release_arena(executor);
    /* With room for inputs that grow a little at a time, if there is plenty. */
    size_t size_bytes = plan->arena_bytes;
    size_bytes += size_bytes < (size_t)budget_process_room_bytes() / 4 ? size_bytes / 4 : 0;
    executor->arena = workspace_allocate(&executor->workspace, size_bytes, run->error);
    executor->arena_bytes = executor->arena ? size_bytes : 0;
    return executor->arena != NULL;
}

static bool take_outputs(struct run *run, const struct stage *stage, const struct plan *plan)
{
    struct workspace *workspace = &run->executor->workspace;
    for (int i = 0; i < stage->output_count; i++) {
        struct tensor *output = &run->slots[stage->outputs[i].slot];
        *output = plan->results[i].tensor;
        output->data = workspace_take(workspace, tensor_bytes(output), run->error);
        if (!output->data)
            return error_wrap(run->error, "a result of shape %s", shape_string(&output->shape));
    }
    return true;
}

static bool run_plan(struct run *run, const struct stage *stage, const struct plan *plan)
{
    struct workspace *workspace = &run->executor->workspace;
    if (!reserve_arenas(run, plan))
        return false;
    workspace->used_bytes += plan->arena_bytes;
    bool ok = steps_run(run, stage, plan);
    workspace->used_bytes -= plan->arena_bytes;

    for (int i = 0; ok && i < stage->output_count; i++) {
        const struct tensor *output = &run->slots[stage->outputs[i].slot];
        const void *result = operand_address(run, stage, &plan->results[i]);
        if (result != output->data)
            put(output->data, 0, result, tensor_bytes(output));
    }
    return ok;
}

/* ---- Slices of a batch ----------------------------------------------------------------------- */

/* About one core's share of the caches. */
enum { CACHE_BYTES = 4 << 20 };

static bool has_rows(const struct tensor *tensor, int64_t rows)
{
    return tensor->shape.rank > 0 && tensor->shape.dims[0] == rows && tensor->dtype != DTYPE_BYTES;
}

/*
 * A batch whose values outgrow the cache is faster a few rows at a time. But each slice reads all
 * the weights again, so it has rows enough to repay that.
 */
static int64_t count_slices(const struct run *run, const struct stage *stage,
                            const struct tensor *inputs, const struct plan *plan)
{
    if (plan->arena_bytes < 2 * CACHE_BYTES || !run->program->rows_stay_apart ||
        run->program->stage_count > 1 || run->options->pack || plan->footprint_count > 0 ||
        stage->input_count == 0 || inputs->shape.rank == 0)
        return 1;
    int64_t rows = inputs->shape.dims[0];
    for (int i = 0; i < stage->input_count; i++)
        if (!has_rows(&inputs[i], rows) || stage->inputs[i].decides_shape)
            return 1;
    for (int i = 0; i < stage->output_count; i++)
        if (!has_rows(&plan->results[i].tensor, rows))
            return 1;
    int64_t slice_bytes = max_i64(CACHE_BYTES * team_lanes(&run->options->team),
                                  (int64_t)program_weight_bytes(run->program) / 2);
    return clamp_i64((int64_t)plan->arena_bytes / slice_bytes, 1, max_i64(rows, 1));
}

static struct tensor slice_of(const struct tensor *whole, int64_t first, int64_t end)
{
    struct tensor slice = *whole;
    slice.shape.dims[0] = end - first;
    slice.data = (char *)whole->data + tensor_bytes(whole) / whole->shape.dims[0] * first;
    return slice;
}

static bool run_slices(struct run *run, const struct stage *stage, struct tensor *inputs,
                       int64_t slices)
{
    struct run part = *run;
    if (!(part.slots = run_push(run, run->program->slot_count, sizeof *part.slots)))
        return false;
    int64_t rows = inputs->shape.dims[0];
    size_t depth = run->executor->workspace.stack_depth_bytes;
    for (int64_t first = 0, end; slices > 0; first = end, slices--) {
        end = first + (rows - first) / slices;
        for (int i = 0; i < stage->input_count; i++) {
            int slot = stage->inputs[i].slot;
            inputs[i] = part.slots[slot] = slice_of(&run->slots[slot], first, end);
        }
        for (int i = 0; i < stage->output_count; i++) {
            int slot = stage->outputs[i].slot;
            part.slots[slot] = slice_of(&run->slots[slot], first, end);
        }
        struct plan *plan = find_plan(&part, stage, inputs);
        if (!plan)
            return false;
        bool ok = true;
        for (int i = 0; ok && i < stage->output_count; i++)
            ok = shape_equal(&plan->results[i].tensor.shape,
                             &part.slots[stage->outputs[i].slot].shape) ||
                 error_fail(run->error, ERROR_SYSTEM, "a row's shape depends on its batch");
        ok = ok && run_plan(&part, stage, plan);
        plan_release(plan);
        workspace_pop(&run->executor->workspace, depth);
        if (!ok)
            return false;
    }
    return true;
}

bool stage_run_planned(struct run *run, const struct stage *stage)
{
    struct tensor *inputs = run_push(run, stage->input_count, sizeof *inputs);
    if (!inputs)
        return false;
    for (int i = 0; i < stage->input_count; i++) {
        inputs[i] = run->slots[stage->inputs[i].slot];
        if (!dtype_in(inputs[i].dtype, DTYPES_TENSOR))
            return error_fail(
                run->error, ERROR_INVALID,
                "a sequence or an empty optional is used as a tensor, after node '%s'",
                stage->units->node->name);
    }
    struct plan *plan = find_plan(run, stage, inputs);
    if (!plan)
        return false;
    int64_t slices = count_slices(run, stage, inputs, plan);
    bool ok = take_outputs(run, stage, plan) &&
              (slices > 1 ? run_slices(run, stage, inputs, slices) : run_plan(run, stage, plan));
    plan_release(plan);
    return ok;
}
