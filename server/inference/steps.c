/* Takes a request through its steps: functions on a worker, models in their queues, and members. */
#include "server/inference/core.h"
#include "server/inference/members.h"
#include "server/inference/order.h"

void inference_finish(struct inference *inference, bool ok)
{
    task_end(&inference->state.task);
    inference->state.hooks->done(inference->state.context, ok);
}

bool inference_resume(struct inference *inference)
{
    const struct task *task = &inference->state.task;
    inference_lap(inference, STAGE_COUNT);
    inference->stage_ns[STAGE_QUEUE] = task->queue_ns;
    inference->stage_ns[STAGE_COMPUTE] = task->compute_ns;
    if (task->error.code == ERROR_NONE)
        return true;
    *inference->error = task->error;
    inference_finish(inference, false);
    return false;
}

static const struct pipeline_step *next_step(const struct inference *inference)
{
    const struct inference_state *state = &inference->state;
    return state->next_step < state->step_count
               ? &inference_pipeline(inference)->steps[state->steps[state->next_step]]
               : NULL;
}

/* A step's inputs, and after them room for so many more tensors. */
static struct tensor *gather(struct inference *inference, const struct pipeline_step *step,
                             int more)
{
    struct tensor *tensors =
        arena_alloc(inference->arena, step->input_count + more, sizeof *tensors);
    for (int i = 0; tensors && i < step->input_count; i++)
        tensors[i] = inference->values[step->inputs[i]];
    if (!tensors)
        error_no_memory(inference->error);
    return tensors;
}

static void end_step(struct inference *inference, const struct tensor *outputs)
{
    const struct pipeline_step *step = next_step(inference);
    for (int i = 0; i < step->output_count; i++)
        inference->values[step->outputs[i]] = outputs[i];
    inference->state.next_step++;
}

static bool call_function(struct inference *inference, const struct pipeline_step *step,
                          const struct team *team)
{
    struct work work = {team,
                        inference->arena,
                        inference_item_count(inference),
                        inference->service->settings,
                        inference->servable->series,
                        inference->error,
                        step->levels && !inference->is_dry_run &&
                            !inference->state.is_wanted[step->outputs[0]]};
    struct tensor *tensors = gather(inference, step, step->output_count);
    bool ok = tensors && step->run(step->state, tensors, tensors + step->input_count, &work);
    inference_lap(inference, step->stage);
    if (ok && work.may_give_levels && tensors[step->input_count].dtype == DTYPE_U8)
        inference->state.task.levels = step->levels;
    if (ok)
        end_step(inference, tensors + step->input_count);
    else
        inference->failed_stage = step->stage;
    return ok;
}

static struct task_texts texts_of(const struct pipeline_step *step, const struct tensor *inputs)
{
    const struct tensor *last = &inputs[step->input_count - 1];
    if (step->pooler)
        return (struct task_texts){last[-1].data, last->data, step->pooler};
    return (struct task_texts){step->has_lengths ? last->data : NULL};
}

static bool prepare_run(struct inference *inference, const struct pipeline_step *step)
{
    struct task *task = &inference->state.task;
    int wrong;
    if (!(task->inputs = gather(inference, step, 0)))
        return false;
    if (queue_check_inputs(step->queue, task->inputs, task->levels, &wrong, inference->error))
        return task_set_texts(task, step->queue, texts_of(step, task->inputs), inference->error);
    /* The outputs may then have other shapes too, which no later step would expect. */
    if (inference->state.next_step + 1 == inference->state.step_count &&
        inference->signature->model && !texts_of(step, task->inputs).lengths &&
        model_takes_other_shapes(inference->signature->model, task->inputs)) {
        *inference->error = (struct error){0};
        return task_set_texts(task, step->queue, (struct task_texts){0}, inference->error);
    }
    /* Only the client's own tensor can have the client's mistake in it. */
    const struct pipeline *pipeline = inference_pipeline(inference);
    int value = wrong < 0 ? NO_VALUE : step->inputs[wrong];
    int maker = value == NO_VALUE ? NO_STEP : pipeline->links[value].step;
    bool was_made = false;
    for (int i = 0; i < inference->state.next_step; i++)
        was_made |= inference->state.steps[i] == maker;
    if (value != NO_VALUE && !was_made)
        inference->hint = hint_find(&inference->values[value].shape, &pipeline->ports[value],
                                    inference->signature->batching->rule == ROWS_ONE_BY_ONE);
    return false;
}

static void advance_on_worker(struct task *task, const struct team *team)
{
    if (inference_resume(task->context))
        inference_advance(task->context, team);
}

static void after_run(struct task *task, const struct team *team)
{
    struct inference *inference = task->context;
    if (!inference_resume(inference))
        return;
    if (inference->profile)
        profile_end_run(inference->profile, task);
    end_step(inference, task->outputs);
    inference_advance(inference, team);
}

/* The members' waiting and computing overlap, so to the whole it is all computing. */
static void after_members(struct task *task, const struct team *team)
{
    struct inference *inference = task->context;
    struct members *members = inference->state.members;
    int64_t elapsed_ns = clock_now_ns() - inference->state.lap_ns;
    task->compute_ns += elapsed_ns;
    const struct tensor *outputs = members_outputs(members);
    if (outputs && !task->is_trial) {
        task->batch_rows = signature_max_batch_size(inference->signature)
                               ? max_i64(inference_item_count(inference), 1)
                               : 1;
        series_record_run(inference->servable->series, task->batch_rows, elapsed_ns);
    }
    if (outputs)
        end_step(inference, outputs);
    else
        task->error = *inference->error;
    members_close(members);
    if (inference_resume(inference))
        inference_advance(inference, team);
}

static bool start_members(struct inference *inference, const struct pipeline_step *step)
{
    struct inference_state *state = &inference->state;
    const struct tensor *inputs = gather(inference, step, 0);
    bool *is_wanted = arena_new(inference->arena, bool, step->output_count);
    if (!inputs || !is_wanted)
        return error_no_memory(inference->error);
    for (int i = 0; i < step->output_count; i++)
        is_wanted[i] = state->is_wanted[step->outputs[i]] ||
                       steps_read(inference_pipeline(inference), state->steps, state->step_count,
                                  step->outputs[i]);
    struct members *members = members_open(inference, step->ensemble, inputs, is_wanted);
    if ((state->members = members))
        members_start(members, after_members);
    return members;
}

void inference_advance(struct inference *inference, const struct team *team)
{
    struct inference_state *state = &inference->state;
    const struct pipeline_step *step;
    bool ok = true;
    while (ok && (step = next_step(inference)) && step->run && team)
        ok = call_function(inference, step, team);
    bool is_model = ok && step && step->queue;
    if (!ok || (is_model && !prepare_run(inference, step))) {
        inference_finish(inference, false);
    } else if (is_model && !inference->is_dry_run) {
        task_move(&state->task, step->queue);
        task_run(&state->task, after_run);
    } else if (step && step->ensemble && !inference->is_dry_run) {
        if (!start_members(inference, step))
            inference_finish(inference, false);
    } else if (!team) {
        task_call(&state->task, advance_on_worker);
    } else {
        inference_finish(inference, state->hooks->write(state->context));
    }
}
