#include "server/scheduler/runner.h"

bool runner_reserve(void **blob, size_t size_bytes, struct error *error)
{
    if (*blob && blob_size(*blob) >= size_bytes)
        return true;
    blob_release(*blob);
    *blob = blob_alloc(size_bytes);
    return *blob || error_no_memory(error);
}

bool runner_has_executor(struct runner *runner, struct error *error)
{
    return runner->executor || (runner->executor = executor_create()) || error_no_memory(error);
}

void runner_shed(struct runner *runner, bool keeps_outputs)
{
    if (runner->executor)
        executor_shed(runner->executor, keeps_outputs);
    /* An output may be a view of a joined input. */
    if (!keeps_outputs) {
        blob_release(runner->staging);
        runner->staging = NULL;
    }
}

static void empty(struct cache *memory)
{
    runner_shed((struct runner *)memory, false);
}

void runner_enter(struct runner *runner)
{
    cache_enter(&runner->memory);
}

void runner_leave(struct runner *runner)
{
    struct executor_usage usage =
        runner->executor ? executor_take_usage(runner->executor) : (struct executor_usage){0};
    usage.held_bytes += runner->staging ? blob_size(runner->staging) : 0;
    usage.needed_bytes += runner->staged_bytes;
    runner->staged_bytes = 0;
    runner->memory.empty = empty;
    cache_leave(&runner->memory, usage.held_bytes, usage.needed_bytes);
}

bool runner_open_stream(struct runner *runner, const struct gpu *gpu, struct error *error)
{
    runner_enter(runner);
    bool ok =
        runner_has_executor(runner, error) && executor_open_stream(runner->executor, gpu, error);
    runner_leave(runner);
    return ok;
}

bool runner_rehearse(struct runner *runner, const struct model *model, const struct tensor *inputs,
                     struct run_options options, int run_count, struct error *error)
{
    /* Made-up inputs may send a loop round for ever. */
    struct cancel cancel = {.deadline_ns = clock_now_ns() + INT64_C(120000000000)};
    options.team.cancel = &cancel;
    options.is_rehearsal = true;
    runner_enter(runner);
    bool ok = runner_has_executor(runner, error) &&
              runner_reserve(&runner->tensors,
                             model_info(model)->output_count * sizeof(struct tensor), error);
    for (int run = 0; ok && run < run_count; run++)
        ok = executor_run(runner->executor, model, inputs, runner->tensors, &options, error);
    runner_leave(runner);
    return ok;
}

void runner_free(struct runner *runner)
{
    cache_close(&runner->memory);
    executor_free(runner->executor);
    blob_release(runner->tensors);
    blob_release(runner->staging);
    *runner = (struct runner){0};
}
