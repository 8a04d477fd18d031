#include "server/inference/members.h"

#include "server/common/outcome.h"

/* Members run side by side, so each has an arena and an account to itself. */
struct member_run {
    struct members *all;
    const struct member *member;
    bool is_needed;
    atomic_int awaited_count; /* of its inputs, those that are still to be made */

    struct inference inference;
    struct account account;
    struct arena arena;
    struct error error;
};

struct members {
    struct inference *whole;
    const struct ensemble *ensemble;
    struct member_run *runs;
    struct tensor *values;
    bool *is_needed; /* for each value */

    task_callback *callback;
    atomic_int running_count;
    struct member_run *_Atomic failed; /* the first */
};

/* ---- Opening --------------------------------------------------------------------------------- */

static void find_needed(struct members *members)
{
    const struct ensemble *ensemble = members->ensemble;
    for (int m = ensemble->member_count - 1; m >= 0; m--) {
        const struct member *member = &ensemble->members[m];
        struct member_run *run = &members->runs[m];
        for (int i = 0; i < member->outputs.count; i++)
            run->is_needed |= members->is_needed[member->outputs.items[i].value];
        for (int i = 0; run->is_needed && i < member->inputs.count; i++) {
            int value = member->inputs.items[i].value;
            members->is_needed[value] = true;
            run->awaited_count += ensemble->makers[value] != NO_MEMBER;
        }
    }
}

static bool open_member(struct member_run *run)
{
    struct inference *whole = run->all->whole;
    run->arena.account = &run->account;
    inference_init(&run->inference, whole->service, &run->arena, &run->error);
    inference_make_part(&run->inference, whole);
    if (run->inference.depth > MAX_ENSEMBLE_DEPTH)
        return error_fail(&run->error, ERROR_LIMIT, "pipelines are nested more than %d deep",
                          MAX_ENSEMBLE_DEPTH);
    return inference_open(&run->inference,
                          &(struct selector){run->member->model, run->member->version}) &&
           inference_has_room(&run->inference, 0);
}

static void blame(const struct member_run *run)
{
    struct error *error = run->all->whole->error;
    *error = run->error;
    error_prefix(error, "member '%s'", run->member->model);
}

struct members *members_open(struct inference *whole, const struct ensemble *ensemble,
                             const struct tensor *inputs, const bool *is_wanted)
{
    struct arena *arena = whole->arena;
    const struct model_info *info = &ensemble->info;
    struct members *members = arena_new(arena, struct members, 1);
    if (!members ||
        !(members->runs = arena_new(arena, struct member_run, ensemble->member_count)) ||
        !(members->values = arena_new(arena, struct tensor, ensemble->value_count)) ||
        !(members->is_needed = arena_new(arena, bool, ensemble->value_count))) {
        error_no_memory(whole->error);
        return NULL;
    }
    members->whole = whole;
    members->ensemble = ensemble;
    memcpy(members->values, inputs, info->input_count * sizeof *inputs);
    memcpy(members->is_needed + info->input_count, is_wanted, info->output_count * sizeof(bool));
    find_needed(members);
    for (int m = 0; m < ensemble->member_count; m++) {
        struct member_run *run = &members->runs[m];
        run->all = members;
        run->member = &ensemble->members[m];
        if (run->is_needed && !open_member(run)) {
            blame(run);
            members_close(members);
            return NULL;
        }
    }
    return members;
}

/* ---- Running --------------------------------------------------------------------------------- */

static int find_port(struct member_run *run, const struct wiring *wire, bool is_input)
{
    return ensemble_find_port(run->inference.servable, wire->port, is_input, &run->error);
}

static bool give_inputs(void *context)
{
    struct member_run *run = context;
    const struct member *member = run->member;
    for (int i = 0; i < member->inputs.count; i++) {
        const struct wiring *wire = &member->inputs.items[i];
        const struct tensor *tensor = &run->all->values[wire->value];
        int port = find_port(run, wire, true);
        if (port == NO_VALUE ||
            (tensor->dtype != DTYPE_NONE && !inference_give(&run->inference, port, tensor)))
            return false;
    }
    for (int i = 0; i < member->outputs.count; i++) {
        const struct wiring *wire = &member->outputs.items[i];
        int port = find_port(run, wire, false);
        if (port == NO_VALUE)
            return false;
        if (run->all->is_needed[wire->value])
            inference_want(&run->inference, port);
    }
    return true;
}

/* A member that has just been loaded again may no longer fit. */
static bool take_outputs(void *context)
{
    struct member_run *run = context;
    for (int i = 0; i < run->member->outputs.count; i++) {
        const struct wiring *wire = &run->member->outputs.items[i];
        const struct tensor *tensor = &run->inference.values[find_port(run, wire, false)];
        enum dtype dtype = run->all->ensemble->ports[wire->value].dtype;
        if (!run->all->is_needed[wire->value])
            continue;
        if (tensor->dtype != dtype)
            return error_fail(&run->error, ERROR_INVALID,
                              "its output '%s' is %s, and the pipeline needs %s", wire->port,
                              dtype_name(tensor->dtype), dtype_name(dtype));
        run->all->values[wire->value] = *tensor;
    }
    return true;
}

static bool is_unwanted(void *context)
{
    const struct member_run *run = context;
    return run->all->failed || inference_is_abandoned(run->all->whole);
}

static void end_member(void *context, bool ok);

static void start_member(struct member_run *run)
{
    static const struct inference_hooks HOOKS = {
        .read = give_inputs, .write = take_outputs, .done = end_member, .has_left = is_unwanted};
    run->all->running_count++;
    run->inference.first_ns = inference_lap(&run->inference, STAGE_COUNT);
    inference_start(&run->inference, &HOOKS, run, 0, true);
}

/* After the last of these, another thread may free everything. */
static void leave(struct members *members)
{
    if (atomic_fetch_sub(&members->running_count, 1) == 1)
        task_call(&members->whole->state.task, members->callback);
}

static void start_readers(const struct member_run *maker)
{
    struct members *members = maker->all;
    const struct ensemble *ensemble = members->ensemble;
    int made_by = (int)(maker - members->runs);
    for (int m = made_by + 1; m < ensemble->member_count; m++) {
        struct member_run *run = &members->runs[m];
        for (int i = 0; run->is_needed && i < run->member->inputs.count; i++)
            if (ensemble->makers[run->member->inputs.items[i].value] == made_by &&
                atomic_fetch_sub(&run->awaited_count, 1) == 1 && !members->failed)
                start_member(run);
    }
}

static void end_member(void *context, bool ok)
{
    struct member_run *run = context, *none = NULL;
    inference_lap(&run->inference, STAGE_WRITE);
    inference_record(&run->inference, OUTCOMES[ok ? ERROR_NONE : run->error.code].http_status, NULL,
                     false);
    if (ok)
        start_readers(run);
    else
        atomic_compare_exchange_strong(&run->all->failed, &none, run);
    leave(run->all);
}

static bool reads_only_inputs(const struct ensemble *ensemble, const struct member *member)
{
    for (int i = 0; i < member->inputs.count; i++)
        if (ensemble->makers[member->inputs.items[i].value] != NO_MEMBER)
            return false;
    return true;
}

void members_start(struct members *members, task_callback *callback)
{
    members->callback = callback;
    members->running_count = 1;
    for (int m = 0; m < members->ensemble->member_count && !members->failed; m++) {
        struct member_run *run = &members->runs[m];
        if (run->is_needed && reads_only_inputs(members->ensemble, run->member))
            start_member(run);
    }
    leave(members);
}

/* ---- The end --------------------------------------------------------------------------------- */

/* What a model made lies in its member's arena. What a function made may point anywhere. */
static bool keep_output(struct member_run *run, const struct wiring *wire)
{
    struct arena *arena = run->all->whole->arena;
    const struct pipeline *pipeline = inference_pipeline(&run->inference);
    struct tensor *output = &run->all->values[wire->value], copy = {output->dtype, output->shape};
    if (!pipeline->steps[pipeline->links[find_port(run, wire, false)].step].run) {
        arena_adopt(arena, &run->arena);
        return true;
    }
    if (!tensor_copy(&copy, output, arena))
        return error_no_memory(run->all->whole->error);
    *output = copy;
    return true;
}

const struct tensor *members_outputs(struct members *members)
{
    const struct ensemble *ensemble = members->ensemble;
    if (members->failed) {
        blame(members->failed);
        return NULL;
    }
    int first = ensemble->info.input_count, end = first + ensemble->info.output_count;
    for (int m = 0; m < ensemble->member_count; m++) {
        const struct wires *outputs = &ensemble->members[m].outputs;
        for (const struct wiring *wire = outputs->items; wire < outputs->items + outputs->count;
             wire++)
            if (wire->value < end && members->is_needed[wire->value] &&
                !keep_output(&members->runs[m], wire))
                return NULL;
    }
    return members->values + first;
}

void members_close(struct members *members)
{
    for (int m = 0; m < members->ensemble->member_count; m++) {
        inference_close(&members->runs[m].inference);
        arena_free(&members->runs[m].arena);
    }
}
