#include "server/inference/inference.h"

#include "server/inference/core.h"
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

/* ---- Starting -------------------------------------------------------------------------------- */

static void read_later(struct inference *inference);

static void read_and_advance(struct inference *inference, const struct team *team)
{
    struct inference_state *state = &inference->state;
    state->is_hurried = !team;
    state->is_deferred = false;
    bool ok =
        inference_forget_values(inference) && state->hooks->read(state->context) &&
        (state->step_count = order_steps(inference_pipeline(inference), inference->values,
                                         state->is_wanted, state->steps, inference->error)) >= 0;
    inference_lap(inference, STAGE_PARSE);
    if (ok)
        inference_advance(inference, team);
    else if (state->is_deferred)
        read_later(inference);
    else
        inference_finish(inference, false);
}

static void read_on_worker(struct task *task, const struct team *team)
{
    if (inference_resume(task->context))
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
        inference_finish(inference, false);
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
    if (!inference_resume(inference))
        return;
    bool ok = inference->state.hooks->open(inference->state.context);
    inference_lap(inference, STAGE_PARSE);
    task_end(task);
    if (ok)
        admit(inference, false);
    else
        inference_finish(inference, false);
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
