#include "server/inference/inference.h"

#include "server/inference/members.h"
#include "server/inference/order.h"

void inference_init(struct inference *inference, struct service *service, struct arena *arena,
                    struct error *error)
{
    int64_t now_ns = clock_now_ns();
    *inference = (struct inference){service,
                                    arena,
                                    error,
                                    .first_ns = now_ns,
                                    .failed_stage = STAGE_COUNT,
                                    .state.lap_ns = now_ns};
}

bool inference_open(struct inference *inference, const struct selector *selector)
{
    struct repository *repository = inference->service->repository;
    inference->servable =
        selector->version == VERSION_LATEST && !selector->label
            ? repository_route(repository, selector->name, &inference->routing, inference->error)
            : repository_acquire(repository, selector->name, selector->version, selector->label,
                                 inference->error);
    inference->signature = inference->servable ? inference->servable->signatures : NULL;
    return inference->servable != NULL;
}

void inference_open_version(struct inference *inference, struct servable *servable, bool is_trial)
{
    inference->servable = servable_retain(servable);
    inference->signature = servable->signatures;
    inference->state.task.is_trial = is_trial;
}

void inference_make_part(struct inference *inference, const struct inference *whole)
{
    struct task *task = &inference->state.task;
    inference->routing = whole->routing;
    inference->depth = whole->depth + 1;
    task->priority = whole->state.task.priority;
    inference->deadline_ns = whole->state.task.deadline_ns;
    task->is_trial = whole->state.task.is_trial;
}

static struct queue *queue_of(const struct inference *inference)
{
    return inference->signature ? inference->signature->queue : inference->service->lobby;
}

bool inference_has_room(struct inference *inference, size_t size_bytes)
{
    return queue_has_room(queue_of(inference), size_bytes, inference->error);
}

void inference_close(struct inference *inference)
{
    profile_free(inference->profile);
    servable_release(inference->servable);
}

void inference_record(const struct inference *inference, int status, const char *route,
                      bool is_grpc)
{
    const struct servable *servable = inference->servable;
    struct request_record record = {status, inference->state.lap_ns - inference->first_ns,
                                    .route = route, .is_grpc = is_grpc};
    memcpy(record.stage_ns, inference->stage_ns, sizeof record.stage_ns);
    if (!inference->state.task.is_trial)
        series_record_request(
            servable ? servable->series : metrics_unmatched(inference->service->metrics), &record);
}

bool inference_is_abandoned(struct inference *inference)
{
    const struct inference_state *state = &inference->state;
    return state->hooks->has_left && state->hooks->has_left(state->context);
}

int64_t inference_lap(struct inference *inference, enum stage stage)
{
    int64_t now_ns = clock_now_ns();
    if (stage < STAGE_COUNT)
        inference->stage_ns[stage] += now_ns - inference->state.lap_ns;
    return inference->state.lap_ns = now_ns;
}

/* ---- What the hooks say ---------------------------------------------------------------------- */

static bool forget_values(struct inference *inference)
{
    const struct pipeline *pipeline = inference_pipeline(inference);
    struct inference_state *state = &inference->state;
    return ((inference->values =
                 arena_new(inference->arena, struct tensor, pipeline->value_count)) &&
            (state->is_wanted = arena_new(inference->arena, bool, pipeline->value_count)) &&
            (state->steps = arena_new(inference->arena, int, 2 * (size_t)pipeline->step_count))) ||
           error_no_memory(inference->error);
}

bool inference_may_read(struct inference *inference, size_t size_bytes)
{
    inference->state.is_deferred |= inference->state.is_hurried && size_bytes > QUICK_READ_BYTES;
    return !inference->state.is_deferred ||
           error_fail(inference->error, ERROR_BUSY, "it must be read on a worker");
}

void inference_set_schedule(struct inference *inference, uint64_t priority, int64_t timeout_us)
{
    struct inference_state *state = &inference->state;
    state->task.priority = priority;
    if (timeout_us > 0 && timeout_us < (state->task.deadline_ns - state->start_ns) / 1000)
        state->task.deadline_ns = state->start_ns + timeout_us * 1000;
}

bool inference_choose(struct inference *inference, struct span name)
{
    const struct servable *servable = inference->servable;
    int index = names_require(&servable->signature_names, "signature", name, inference->error);
    if (index == NO_NAME || inference->signature == &servable->signatures[index])
        return index != NO_NAME;
    inference->signature = &servable->signatures[index];
    return forget_values(inference);
}

/* Clients cannot always say whether they mean a scalar or a list of one. */
static bool is_one_number(const struct shape *shape)
{
    return shape->rank == 0 || (shape->rank == 1 && shape->dims[0] == 1);
}

bool inference_give(struct inference *inference, int value, const struct tensor *tensor)
{
    const struct pipeline *pipeline = inference_pipeline(inference);
    const struct port *port = &pipeline->ports[value];
    if (tensor->dtype == DTYPE_BYTES && port->dtype != DTYPE_BYTES)
        value = pipeline_find_fact(pipeline, value, FACT_FILES);
    if (value == NO_VALUE)
        return error_fail(inference->error, ERROR_INVALID, "input '%s' must be %s, but is BYTES",
                          port->name, dtype_name(port->dtype));
    port = &pipeline->ports[value];
    inference->values[value] = *tensor;
    if (is_one_number(&port->shape) && is_one_number(&tensor->shape))
        inference->values[value].shape = port->shape;
    return true;
}

void inference_want(struct inference *inference, int value)
{
    inference->state.is_wanted[value] = true;
}

static int find_fact(const struct inference *inference, const char *name)
{
    return pipeline_find_fact(inference_pipeline(inference), WHOLE_PIPELINE, name);
}

bool inference_has_fact(const struct inference *inference, const char *name)
{
    return find_fact(inference, name) != NO_VALUE;
}

const struct tensor *inference_fact(const struct inference *inference, const char *name)
{
    int value = find_fact(inference, name);
    const struct tensor *values = inference->values;
    return value != NO_VALUE && values[value].dtype != DTYPE_NONE ? &values[value] : NULL;
}

void inference_want_fact(struct inference *inference, const char *name)
{
    inference_want(inference, find_fact(inference, name));
}

bool inference_give_fact(struct inference *inference, const char *name, const struct tensor *tensor)
{
    return inference_give(inference, find_fact(inference, name), tensor);
}

bool inference_give_scalar(struct inference *inference, const char *name, enum dtype dtype,
                           const void *element)
{
    int value = find_fact(inference, name);
    struct tensor scalar = {inference_pipeline(inference)->ports[value].dtype};
    if (!(scalar.data = arena_alloc(inference->arena, 1, dtype_size(scalar.dtype))))
        return error_no_memory(inference->error);
    if (scalar.dtype == dtype)
        memcpy(scalar.data, element, dtype_size(dtype));
    else
        tensor_set(&scalar, 0, tensor_get(&(struct tensor){dtype, .data = (void *)element}, 0));
    return inference_give(inference, value, &scalar);
}

static void keep_node_time(void *context, const struct step_profile *step)
{
    const struct inference *inference = context;
    profile_step(inference->profile, step);
}

bool inference_profile(struct inference *inference, bool is_traced)
{
    if (inference->signature->ensemble)
        return error_fail(inference->error, ERROR_INVALID,
                          "a pipeline has no graph to profile; profile each of its members");
    profile_free(inference->profile);
    inference->profile = profile_create(inference->service->scheduler, is_traced);
    inference->state.task.on_step = keep_node_time;
    return inference->profile || error_no_memory(inference->error);
}

int64_t inference_item_count(const struct inference *inference)
{
    const struct pipeline *pipeline = inference_pipeline(inference);
    if (pipeline->inputs.count == 0)
        return 1;
    int files = pipeline_find_fact(pipeline, 0, FACT_FILES);
    if (files != NO_VALUE && inference->values[files].dtype != DTYPE_NONE)
        return tensor_count(&inference->values[files]);
    return inference->values->shape.rank > 0 ? inference->values->shape.dims[0] : 1;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

static void finish(struct inference *inference, bool ok)
{
    task_end(&inference->state.task);
    inference->state.hooks->done(inference->state.context, ok);
}

/* Begins each turn on a worker. If it is false, the request has been finished. */
static bool resume(struct inference *inference)
{
    const struct task *task = &inference->state.task;
    inference_lap(inference, STAGE_COUNT);
    inference->stage_ns[STAGE_QUEUE] = task->queue_ns;
    inference->stage_ns[STAGE_COMPUTE] = task->compute_ns;
    if (task->error.code == ERROR_NONE)
        return true;
    *inference->error = task->error;
    finish(inference, false);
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

static void advance(struct inference *inference, const struct team *team);

static void advance_on_worker(struct task *task, const struct team *team)
{
    if (resume(task->context))
        advance(task->context, team);
}

static void after_run(struct task *task, const struct team *team)
{
    struct inference *inference = task->context;
    if (!resume(inference))
        return;
    if (inference->profile)
        profile_end_run(inference->profile, task);
    end_step(inference, task->outputs);
    advance(inference, team);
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
    if (resume(inference))
        advance(inference, team);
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

/* Goes as far as this thread may. `team` is NULL on the thread that started the request. */
static void advance(struct inference *inference, const struct team *team)
{
    struct inference_state *state = &inference->state;
    const struct pipeline_step *step;
    bool ok = true;
    while (ok && (step = next_step(inference)) && step->run && team)
        ok = call_function(inference, step, team);
    bool is_model = ok && step && step->queue;
    if (!ok || (is_model && !prepare_run(inference, step))) {
        finish(inference, false);
    } else if (is_model && !inference->is_dry_run) {
        task_move(&state->task, step->queue);
        task_run(&state->task, after_run);
    } else if (step && step->ensemble && !inference->is_dry_run) {
        if (!start_members(inference, step))
            finish(inference, false);
    } else if (!team) {
        task_call(&state->task, advance_on_worker);
    } else {
        finish(inference, state->hooks->write(state->context));
    }
}

/* ---- Starting -------------------------------------------------------------------------------- */

static void read_later(struct inference *inference);

static void read_and_advance(struct inference *inference, const struct team *team)
{
    struct inference_state *state = &inference->state;
    state->is_hurried = !team;
    state->is_deferred = false;
    bool ok =
        forget_values(inference) && state->hooks->read(state->context) &&
        (state->step_count = order_steps(inference_pipeline(inference), inference->values,
                                         state->is_wanted, state->steps, inference->error)) >= 0;
    inference_lap(inference, STAGE_PARSE);
    if (ok)
        advance(inference, team);
    else if (state->is_deferred)
        read_later(inference);
    else
        finish(inference, false);
}

static void read_on_worker(struct task *task, const struct team *team)
{
    if (resume(task->context))
        read_and_advance(task->context, team);
}

static void read_later(struct inference *inference)
{
    struct inference_state *state = &inference->state;
    inference->error->code = ERROR_NONE;
    if (state->hooks->peek)
        state->hooks->peek(state->context);
    task_call(&state->task, read_on_worker);
}

static bool is_abandoned(struct task *task)
{
    return inference_is_abandoned(task->context);
}

static void open_on_worker(struct task *task, const struct team *team);

static void admit(struct inference *inference, bool is_quick)
{
    struct inference_state *state = &inference->state;
    if (inference->depth > 0)
        task_enter(&state->task, queue_of(inference));
    if (inference->depth == 0 &&
        !task_admit(&state->task, queue_of(inference), state->size_bytes, inference->error))
        finish(inference, false);
    else if (!inference->signature)
        task_call(&state->task, open_on_worker);
    else if (is_quick)
        read_and_advance(inference, NULL);
    else
        read_later(inference);
}

/* The lobby is no way past a full queue: the request leaves it, and is admitted like any other. */
static void open_on_worker(struct task *task, const struct team *team)
{
    (void)team;
    struct inference *inference = task->context;
    if (!resume(inference))
        return;
    bool ok = inference->state.hooks->open(inference->state.context);
    inference_lap(inference, STAGE_PARSE);
    task_end(task);
    if (ok)
        admit(inference, false);
    else
        finish(inference, false);
}

void inference_start(struct inference *inference, const struct inference_hooks *hooks,
                     void *context, size_t size_bytes, bool is_quick)
{
    struct inference_state *state = &inference->state;
    struct task *task = &state->task;
    state->hooks = hooks;
    state->context = context;
    state->size_bytes = size_bytes;
    state->start_ns = state->lap_ns;
    task->context = inference;
    task->arena = inference->arena;
    task->deadline_ns =
        state->start_ns + inference->service->settings->request_timeout_s * 1000000000;
    task->deadline_ns = min_i64(task->deadline_ns, inference->deadline_ns ?: INT64_MAX);
    task->is_abandoned = hooks->has_left ? is_abandoned : NULL;
    admit(inference, is_quick);
}
