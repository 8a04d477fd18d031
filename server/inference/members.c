#include "server/inference/members.h"

#include "server/common/outcome.h"

/* Members run side by side, so each has an arena and an account to itself. */
struct member_run {
    struct members *all;
    const struct member *member;
    bool is_needed;
    atomic_int awaited_count; /* of its inputs, those that are still to be made */
    atomic_int use_count;     /* of its outputs: by members yet to end, and by the whole */

    struct inference inference;
    struct account account;
    struct arena arena;
    struct error error;
};

/* The version that all of a request's steps over one model use, at any depth. */
struct pin {
    const struct member *member;
    struct servable *servable;
};

struct members {
    struct inference *whole;
    struct members *outermost; /* which has the pins */
    int pin_count;
    struct pin *pins;

    const struct ensemble *ensemble;
    struct member_run *runs;
    struct tensor *values;
    const bool *is_wanted; /* for each output */
    bool *is_needed;       /* for each value */

    task_callback *callback;
    atomic_int running_count;
    struct member_run *_Atomic failed; /* the first */
};

/* ---- Opening --------------------------------------------------------------------------------- */

static void find_needed(struct members *members)
{
    const struct ensemble *ensemble = members->ensemble;
    for (int i = 0; i < ensemble->info.output_count; i++) {
        int value = ensemble->info.input_count + i;
        members->is_needed[value] = members->is_wanted[i];
        members->runs[ensemble->makers[value]].use_count += members->is_wanted[i];
    }
    for (int m = ensemble->member_count - 1; m >= 0; m--) {
        const struct member *member = &ensemble->members[m];
        struct member_run *run = &members->runs[m];
        run->is_needed = run->use_count > 0;
        for (int i = 0; run->is_needed && i < member->inputs.count; i++) {
            int value = member->inputs.items[i].value;
            members->is_needed[value] = true;
            if (ensemble->makers[value] == NO_MEMBER)
                continue;
            run->awaited_count++;
            members->runs[ensemble->makers[value]].use_count++;
        }
    }
}

static struct servable *find_pinned(const struct members *outermost, const struct member *member)
{
    for (int i = 0; i < outermost->pin_count; i++) {
        const struct pin *pin = &outermost->pins[i];
        if (pin->member->version == member->version &&
            strcmp(pin->member->model, member->model) == 0)
            return pin->servable;
    }
    return NULL;
}

static bool pin_member(struct members *outermost, const struct member *member)
{
    struct inference *whole = outermost->whole, part;
    if (find_pinned(outermost, member))
        return true;
    struct pin *pins =
        arena_grow(whole->arena, outermost->pins, outermost->pin_count, sizeof *pins);
    if (!pins)
        return error_no_memory(whole->error);
    outermost->pins = pins;
    inference_init(&part, whole->service, whole->arena, whole->error);
    inference_make_part(&part, whole);
    bool ok = inference_open(&part, &(struct selector){member->model, member->version});
    if (ok)
        pins[outermost->pin_count++] = (struct pin){member, part.servable};
    ok = ok && inference_has_room(&part, 0);
    const struct ensemble *inner = ok ? part.signature->ensemble : NULL;
    for (int m = 0; ok && inner && m < inner->member_count; m++)
        ok = pin_member(outermost, &inner->members[m]);
    return ok || error_wrap(whole->error, "member '%s'", member->model);
}

static bool open_member(struct member_run *run)
{
    struct inference *whole = run->all->whole;
    if (whole->depth >= MAX_ENSEMBLE_DEPTH)
        return error_fail(whole->error, ERROR_LIMIT, "pipelines are nested more than %d deep",
                          MAX_ENSEMBLE_DEPTH);
    if (whole->depth == 0 && !pin_member(run->all, run->member))
        return false;
    run->arena.account = &run->account;
    inference_init(&run->inference, whole->service, &run->arena, &run->error);
    inference_make_part(&run->inference, whole);
    inference_open_version(&run->inference, find_pinned(run->all->outermost, run->member),
                           whole->state.task.is_trial);
    return true;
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
    const struct member_run *outer = whole->depth > 0 ? whole->state.context : NULL;
    members->outermost = outer ? outer->all->outermost : members;
    members->whole = whole;
    members->ensemble = ensemble;
    memcpy(members->values, inputs, info->input_count * sizeof *inputs);
    members->is_wanted = is_wanted;
    find_needed(members);
    for (int m = 0; m < ensemble->member_count; m++) {
        struct member_run *run = &members->runs[m];
        run->all = members;
        run->member = &ensemble->members[m];
        if (run->is_needed && !open_member(run)) {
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

/* A member's own checks see to the shapes of what it is given. Nothing else does for a client. */
static bool fits(const struct ensemble *ensemble, int value, const struct tensor *tensor)
{
    const struct port *port = &ensemble->ports[value];
    bool is_inner = value >= ensemble->info.input_count + ensemble->info.output_count;
    bool is_one_number =
        port->shape.rank + tensor->shape.rank == 1 && tensor_count(tensor) == 1; /* either way */
    return tensor->dtype == port->dtype &&
           (is_inner || is_one_number || port->shape.rank == RANK_UNKNOWN ||
            port->shape.rank == tensor->shape.rank);
}

/* What a model made lies in its member's arena. What a function made may point anywhere. */
static bool own_output(struct member_run *run, int port, struct tensor *output)
{
    const struct pipeline *pipeline = inference_pipeline(&run->inference);
    const struct tensor *made = &run->inference.values[port];
    *output = *made;
    if (!pipeline->steps[pipeline->links[port].step].run)
        return true;
    output->data = NULL;
    return tensor_copy(output, made, &run->arena) || error_no_memory(&run->error);
}

/* A canary of a member, or one that has just been loaded again, may not fit. */
static bool take_outputs(void *context)
{
    struct member_run *run = context;
    for (int i = 0; i < run->member->outputs.count; i++) {
        const struct wiring *wire = &run->member->outputs.items[i];
        int own = find_port(run, wire, false);
        const struct tensor *tensor = &run->inference.values[own];
        const struct port *port = &run->all->ensemble->ports[wire->value];
        if (!run->all->is_needed[wire->value])
            continue;
        if (!fits(run->all->ensemble, wire->value, tensor))
            return error_fail(&run->error, ERROR_INVALID,
                              "its output '%s' is %s %s, and the pipeline needs %s %s", wire->port,
                              dtype_name(tensor->dtype), shape_string(&tensor->shape),
                              dtype_name(port->dtype), shape_string(&port->shape));
        if (!own_output(run, own, &run->all->values[wire->value]))
            return false;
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

/* Frees the members whose outputs this one was the last to read. */
static void release_inputs(const struct member_run *run)
{
    struct members *members = run->all;
    for (int i = 0; i < run->member->inputs.count; i++) {
        int maker = members->ensemble->makers[run->member->inputs.items[i].value];
        if (maker != NO_MEMBER && atomic_fetch_sub(&members->runs[maker].use_count, 1) == 1)
            arena_free(&members->runs[maker].arena);
    }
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
    release_inputs(run);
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

const struct tensor *members_outputs(struct members *members)
{
    const struct ensemble *ensemble = members->ensemble;
    const struct member_run *failed = members->failed;
    if (failed) {
        *members->whole->error = failed->error;
        error_prefix(members->whole->error, "member '%s'", failed->member->model);
        return NULL;
    }
    for (int m = 0; m < ensemble->member_count; m++)
        if (members->runs[m].use_count > 0)
            arena_adopt(members->whole->arena, &members->runs[m].arena);
    struct tensor *outputs = members->values + ensemble->info.input_count;
    for (int i = 0; i < ensemble->info.output_count; i++)
        if (!members->is_wanted[i])
            outputs[i] = (struct tensor){DTYPE_NONE};
    return outputs;
}

void members_close(struct members *members)
{
    for (int m = 0; m < members->ensemble->member_count; m++) {
        inference_close(&members->runs[m].inference);
        arena_free(&members->runs[m].arena);
    }
    for (int i = 0; i < members->pin_count; i++)
        servable_release(members->pins[i].servable);
}
