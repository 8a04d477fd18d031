#include "server/scheduler/batch.h"

#include "server/scheduler/buckets.h"
#include "server/scheduler/texts.h"

#include <inttypes.h>
#include <string.h>

enum { SMALL_LEFTOVER_BYTES = 1 << 20, STAGING_ALIGNMENT = 64 };

/* ---- Rows ------------------------------------------------------------------------------------ */

static size_t span_bytes(const struct tensor *tensor, int from_axis)
{
    return shape_span(&tensor->shape, from_axis, tensor->shape.rank) * dtype_size(tensor->dtype);
}

static struct tensor slice_rows(const struct tensor *tensor, int64_t first, int64_t count)
{
    struct tensor slice = *tensor;
    slice.shape.dims[0] = count;
    if (slice.data)
        slice.data = (char *)slice.data + first * span_bytes(tensor, 1);
    return slice;
}

/* Copies the corner that two tensors of one rank have in common. */
static void copy_corner(const struct tensor *to, const struct tensor *from)
{
    struct shape corner = to->shape;
    int last = -1; /* past this axis the shapes agree, so their elements are contiguous */
    for (int axis = 0; axis < corner.rank; axis++) {
        corner.dims[axis] = min_i64(corner.dims[axis], from->shape.dims[axis]);
        last = to->shape.dims[axis] != from->shape.dims[axis] ? axis : last;
    }
    if (shape_count(&corner) == 0)
        return;
    int outer_rank = last > 0 ? last : 0;
    size_t run_bytes = shape_span(&corner, outer_rank, corner.rank) * dtype_size(to->dtype);
    for (int64_t run = 0, runs = shape_span(&corner, 0, outer_rank); run < runs; run++) {
        size_t to_offset = 0, from_offset = 0;
        int64_t rest = run;
        for (int axis = outer_rank - 1; axis >= 0; rest /= corner.dims[axis--]) {
            to_offset += rest % corner.dims[axis] * span_bytes(to, axis + 1);
            from_offset += rest % corner.dims[axis] * span_bytes(from, axis + 1);
        }
        memcpy((char *)to->data + to_offset, (char *)from->data + from_offset, run_bytes);
    }
}

/* ---- Runs ------------------------------------------------------------------------------------ */

/* One call of the model. */
struct run {
    const struct batch *batch;
    struct runner *runner;
    struct tensor *inputs, *outputs;
    int64_t rows;          /* 0 for a task that runs as it came */
    int64_t filled_rows;   /* those, and the copies of the first that fill a bucket */
    int64_t length;        /* that it is padded to */
    struct text_run texts; /* if its tasks have lengths */
};

/* Gives the inputs, whose shapes are set, room after so many bytes of the staging area. */
static bool stage_inputs(const struct run *run, size_t first_bytes, struct error *error)
{
    int count = run->batch->batching->info->input_count;
    size_t size_bytes = first_bytes = round_up(first_bytes, STAGING_ALIGNMENT);
    for (int i = 0; i < count; i++) {
        if (!shape_is_valid(&run->inputs[i].shape))
            return error_fail(error, ERROR_LIMIT, "the batch is too large");
        size_bytes += round_up(tensor_bytes(&run->inputs[i]), STAGING_ALIGNMENT);
    }
    run->runner->staged_bytes = size_bytes;
    if (!runner_reserve(&run->runner->staging, size_bytes, error))
        return false;
    char *next = (char *)run->runner->staging + first_bytes;
    for (int i = 0; i < count; i++) {
        run->inputs[i].data = next;
        next += round_up(tensor_bytes(&run->inputs[i]), STAGING_ALIGNMENT);
    }
    return true;
}

static bool join_texts(struct run *run, struct error *error)
{
    const struct batch *batch = run->batch;
    run->texts = (struct text_run){batch->batching, batch->tasks, batch->count, batch->is_on_gpu};
    texts_measure(&run->texts);
    run->rows = run->texts.text_count;
    for (int i = 0; i < batch->batching->info->input_count; i++)
        run->inputs[i] = (struct tensor){batch->tasks[0]->inputs[i].dtype, run->texts.shape};
    if (!stage_inputs(run, texts_start_count(&run->texts) * sizeof(int64_t), error))
        return false;
    texts_join(&run->texts, run->inputs, run->runner->staging);
    return true;
}

static bool join_inputs(struct run *run, struct error *error)
{
    const struct batch *batch = run->batch;
    const struct batching *batching = batch->batching;
    for (int i = 0; i < batching->info->input_count; i++) {
        run->inputs[i] = slice_rows(&batch->tasks[0]->inputs[i], 0, run->filled_rows);
        if (batching_is_padded(batching, i))
            run->inputs[i].shape.dims[PADDED_AXIS] = run->length;
    }
    if (!stage_inputs(run, 0, error))
        return false;
    for (int i = 0; i < batching->info->input_count; i++) {
        for (int64_t t = 0, row = 0; t < batch->count; row += batch->tasks[t++]->state.rows) {
            const struct task *task = batch->tasks[t];
            struct tensor given = slice_rows(&task->inputs[i], task->state.rows_done,
                                             batching_next_rows(batching, task));
            struct tensor part = slice_rows(&run->inputs[i], row, given.shape.dims[0]);
            if (!shape_equal(&part.shape, &given.shape))
                for (int64_t e = 0, count = tensor_count(&part); e < count; e++)
                    tensor_set(&part, e, batching->padding->values[i]);
            copy_corner(&part, &given);
        }
        for (int64_t row = run->rows; row < run->filled_rows; row++)
            memcpy(slice_rows(&run->inputs[i], row, 1).data, run->inputs[i].data,
                   span_bytes(&run->inputs[i], 1));
    }
    return true;
}

static bool gather_inputs(struct run *run, struct error *error)
{
    const struct batch *batch = run->batch;
    const struct task *first = batch->tasks[0];
    if (first->texts.lengths)
        return join_texts(run, error);
    for (int t = 0; t < batch->count; t++) {
        const struct task *task = batch->tasks[t];
        run->rows += batching_next_rows(batch->batching, task);
        if (task->state.rows)
            run->length = max_i64(run->length, batching_length_of(batch->batching, task->inputs));
    }
    run->filled_rows =
        batch->is_on_gpu && run->rows ? bucket_of_rows(batch->batching, run->rows) : run->rows;
    if (batch->count > 1 || run->filled_rows > run->rows)
        return join_inputs(run, error);
    for (int i = 0; i < batch->batching->info->input_count; i++)
        run->inputs[i] = run->rows
                             ? slice_rows(&first->inputs[i], first->state.rows_done, run->rows)
                             : first->inputs[i];
    return true;
}

static bool execute(struct run *run, struct error *error)
{
    const struct batch *batch = run->batch;
    struct run_options options = {.team = batch->team,
                                  .on_step = batch->tasks[0]->on_step,
                                  .context = batch->tasks[0]->context,
                                  .run_on = batch->run_on,
                                  .devices = batch->devices,
                                  .levels = batch->tasks[0]->levels};
    if (run->texts.batching && batch->batching->texts->layout == TEXTS_PACKED)
        options.pack = &run->texts.pack;
    else if (run->texts.computed.count && model_info(batch->model)->skips_padding)
        options.pack = &run->texts.computed;

    int64_t start_ns = clock_now_ns();
    bool ok = executor_run(run->runner->executor, batch->model, run->inputs, run->outputs, &options,
                           error);
    int64_t elapsed_ns = clock_now_ns() - start_ns;
    for (int i = 0; ok && run->filled_rows > run->rows && i < batch->batching->info->output_count;
         i++)
        if (run->outputs[i].shape.rank > 0 && run->outputs[i].shape.dims[0] == run->filled_rows)
            run->outputs[i].shape.dims[0] = run->rows;
    for (int t = 0; t < batch->count; t++) {
        batch->tasks[t]->compute_ns += elapsed_ns;
        batch->tasks[t]->batch_rows = run->rows ?: 1;
    }
    if (ok && batch->series && !batch->tasks[0]->is_trial)
        series_record_run(batch->series, run->rows ?: 1, elapsed_ns);
    return ok;
}

/* The shape of a task's whole output. False if the run's is not what the rule promised. */
static bool output_shape(const struct run *run, const struct task *task, int index,
                         struct shape *shape)
{
    const struct batching *batching = run->batch->batching;
    *shape = run->outputs[index].shape;
    if (run->batch->count == 1 && run->rows == task->state.rows)
        return true;
    if (shape->rank == 0 || shape->dims[0] != run->rows)
        return false;
    shape->dims[0] = task->state.rows;
    for (int axis = 1; batching->padding && axis < shape->rank; axis++) {
        if (!(batching->padding->trimmed_axes[index] >> axis & 1))
            continue;
        if (shape->dims[axis] != run->length)
            return false;
        shape->dims[axis] = batching_length_of(batching, task->inputs);
    }
    return task->state.rows_done == 0 || shape_equal(shape, &task->outputs[index].shape);
}

static bool allocate_output(const struct run *run, struct task *task, int index,
                            struct error *error)
{
    const struct batching *batching = run->batch->batching;
    struct tensor *output = &task->outputs[index];
    if (task->state.rows > run->rows &&
        (!shape_is_valid(&output->shape) || tensor_bytes(output) > batching->max_output_bytes))
        return error_fail(error, ERROR_LIMIT,
                          "output '%s' of shape %s is over the model's memory_limit_bytes of %zu",
                          batching->info->outputs[index].name, shape_string(&output->shape),
                          batching->max_output_bytes);
    if (tensor_bytes(output) > (size_t)budget_process_room_bytes())
        runner_shed(run->runner, true);
    output->data = arena_alloc(task->arena, tensor_bytes(output), 1);
    return output->data || error_no_memory(error);
}

/* Until now they point into the model, the run, or any request of the batch. */
static bool own_strings(const struct run *run, struct task *task, int index, struct tensor *part,
                        struct error *error)
{
    const struct batching *batching = run->batch->batching;
    if (tensor_string_bytes(part) > batching->max_output_bytes)
        return error_fail(
            error, ERROR_LIMIT,
            "the strings of output '%s' are over the model's memory_limit_bytes of %zu",
            batching->info->outputs[index].name, batching->max_output_bytes);
    return tensor_copy(part, part, task->arena) || error_no_memory(error);
}

/* Such an output counts as the run's and as the request's, so there must be room to spare. */
static bool is_worth_handing_over(const struct tensor *output)
{
    enum { LEAST_BYTES = 128 << 10, ROOM_SHARE = 16 };
    int64_t size_bytes = (int64_t)tensor_bytes(output);
    return output->dtype != DTYPE_BYTES && size_bytes >= LEAST_BYTES &&
           size_bytes <= budget_room_bytes() / ROOM_SHARE;
}

static bool deliver(const struct run *run, struct task *task, int64_t first_row,
                    struct error *error)
{
    if (task->texts.lengths)
        return texts_deliver(&run->texts, run->outputs, task, first_row, error);
    const struct model_info *info = run->batch->batching->info;
    int64_t rows = batching_next_rows(run->batch->batching, task), done = task->state.rows_done;
    if (done == 0 && !(task->outputs = arena_new(task->arena, struct tensor, info->output_count)))
        return error_no_memory(error);
    for (int i = 0; i < info->output_count; i++) {
        struct tensor from = run->outputs[i], *output = &task->outputs[i];
        struct shape shape;
        if (!output_shape(run, task, i, &shape))
            return error_fail(error, ERROR_INVALID,
                              "output '%s' has shape %s for %" PRId64 " of the rows, which does "
                              "not join with the rest; send fewer rows at a time",
                              info->outputs[i].name, shape_string(&from.shape), run->rows);
        *output = (struct tensor){from.dtype, shape, output->data};
        bool is_whole = run->batch->count == 1 && rows == task->state.rows;
        if (is_whole && is_worth_handing_over(&from)) {
            output->data = from.data;
            if (!executor_give_output(run->runner->executor, i, task->arena))
                return error_no_memory(error);
            continue;
        }
        if (done == 0 && !allocate_output(run, task, i, error))
            return false;
        struct tensor to = *output;
        if (!is_whole) {
            to = slice_rows(&to, done, rows);
            from = slice_rows(&from, first_row, rows);
        }
        copy_corner(&to, &from);
        if (to.dtype == DTYPE_BYTES && !own_strings(run, task, i, &to, error))
            return false;
    }
    return true;
}

static bool is_for_lack_of_room(const struct error *error)
{
    return error->code == ERROR_BUSY || error->code == ERROR_LIMIT;
}

static bool deliver_all(const struct run *run, struct error *error)
{
    const struct batch *batch = run->batch;
    for (int64_t t = 0, row = 0; t < batch->count; row += batch->tasks[t++]->state.rows) {
        if (deliver(run, batch->tasks[t], row, error))
            continue;
        if (batch->count == 1 || !is_for_lack_of_room(error))
            return false;
        batch->tasks[t]->error = *error;
    }
    for (int t = 0; t < batch->count; t++) {
        struct task *task = batch->tasks[t];
        task->state.rows_done += batching_next_rows(batch->batching, task);
        if (task->texts.lengths && task->state.rows_done < task->state.rows)
            texts_plan_run(batch->batching, task);
    }
    return true;
}

/* Begins `job` anew. */
static bool compute(struct run *run, struct budget_job *job, struct error *error)
{
    const struct batch *batch = run->batch;
    const struct model_info *info = batch->batching->info;
    const struct account *account = batch->tasks[0]->arena->account;
    struct runner *runner = run->runner;
    *job = (struct budget_job){batch->count == 1 && account ? account->held_bytes : 0};
    if (!runner_has_executor(runner, error) ||
        !runner_reserve(&runner->tensors,
                        (info->input_count + info->output_count) * sizeof(struct tensor), error))
        return false;
    struct tensor *tensors = runner->tensors;
    *run = (struct run){batch, runner, tensors, tensors + info->input_count};
    return gather_inputs(run, error) && execute(run, error);
}

static bool run_together(const struct batch *batch, struct runner *runner, struct budget_job *job,
                         struct error *error)
{
    struct run run = {batch, runner};
    bool ok = compute(&run, job, error);
    /* What earlier runs left may be in the way, and hides how much this one needs. */
    if (!ok && job->was_refused && runner->memory.kept_bytes > SMALL_LEFTOVER_BYTES) {
        runner_shed(runner, false);
        ok = compute(&run, job, error);
    }
    /* None of several is too large because of what the others added to the run. */
    job->held_bytes = batch->count == 1 ? job->held_bytes : 0;
    ok = ok && deliver_all(&run, error);
    if (!ok && is_for_lack_of_room(error))
        runner_shed(runner, false);
    return ok;
}

bool batch_run(const struct batch *batch, struct runner *runner)
{
    struct error error;
    struct budget_job job = {0};
    /* A run that is part of a load draws on the load's room. */
    bool is_own_job = !budget_is_loading();
    if (is_own_job)
        budget_switch(&job);
    runner_enter(runner);
    bool ok = run_together(batch, runner, &job, &error);
    if (is_own_job)
        budget_switch(NULL);
    runner_leave(runner);
    for (int t = 0; !ok && t < batch->count; t++) {
        struct task *task = batch->tasks[t];
        task->error = error;
        if (task->arena->account)
            task->arena->account->was_refused = job.was_refused;
    }
    return ok;
}
