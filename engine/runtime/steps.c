#include "engine/runtime/stretch.h"

#include <stdlib.h>

/* ---- One step -------------------------------------------------------------------------------- */

struct call step_call(const struct run *run, const struct unit *unit, struct tensor **operands)
{
    return (struct call){
        .node = unit->node,
        .in = (const struct tensor *const *)operands,
        .out = operands + unit->node->input_count,
        .error = run->error,
        .workspace = &run->executor->workspace,
        .team = &run->options->team,
        .state = unit->state,
        .pack = run->program->graph->parent ? NULL : run->options->pack,
        .repeats_draws = run->options->repeats_draws,
    };
}

/* A lookup in a table of embeddings reads the rows that it copies, and not the table. */
static size_t read_bytes(const struct call *call, int input)
{
    bool picks =
        input == 0 && node_is_any(call->node, "Gather", "GatherND", "GatherElements", "Slice");
    return tensor_bytes(picks ? call->out[0] : call->in[input]);
}

void step_report(const struct run *run, const struct call *call, struct step_profile profile)
{
    const struct node *node = call->node;
    for (int i = 0; i < node->input_count; i++)
        profile.bytes += call->in[i] ? (double)read_bytes(call, i) : 0;
    for (int i = 0; i < node->output_count; i++) {
        profile.bytes += call->out[i] ? (double)tensor_bytes(call->out[i]) : 0;
        profile.flops += call->out[i] ? (double)tensor_count(call->out[i]) : 0;
    }
    if (node->op->flops)
        profile.flops = node->op->flops(call);
    run->options->on_step(run->options->context, &profile);
}

void step_observe(const struct run *run, const struct unit *unit, const struct call *call)
{
    const struct executor *executor = run->executor;
    if (executor->observer && !run->program->graph->parent)
        executor->observer(executor->observer_context, unit, call);
}

bool step_compute(const struct kernel *kernel, const struct call *call)
{
    size_t depth = call->workspace->stack_depth_bytes;
    bool ok = kernel ? kernel->run(call) : call->node->op->run(call);
    workspace_pop(call->workspace, depth);
    /* A cancelled step may have left its outputs unwritten, or have tripped over them. */
    if (team_is_cancelled(call->team))
        return call_goes_on(call);
    return ok || call_blame(call);
}

static bool perform(const struct run *run, const struct unit *unit, const struct kernel *kernel,
                    const struct call *call)
{
    if (!call_goes_on(call))
        return false;
    /* The steps of a subgraph report themselves, unless a kernel runs them all as one. */
    bool profiled = run->options->on_step && (kernel || !node_has_subgraph(unit->node));
    struct step_profile profile = {0};
    if (profiled) {
        int64_t begun_ns = clock_now_ns();
        profile = (struct step_profile){unit_info(unit, kernel), .cpu_ns = team_cpu_ns(call->team)};
        profile.start_ns = clock_now_ns();
        profile.setup_ns = profile.start_ns - begun_ns;
    }
    if (!step_compute(kernel, call))
        return false;
    if (profiled) {
        profile.wall_ns = clock_now_ns() - profile.start_ns;
        profile.cpu_ns = team_cpu_ns(call->team) - profile.cpu_ns;
        step_report(run, call, profile);
    }
    step_observe(run, unit, call);
    return true;
}

static int device_of(const struct run *run, const struct unit *unit)
{
    return run->options->run_on ? unit->device : ANY_DEVICE;
}

struct visit {
    void (*job)(void *argument, const struct team *team);
    void *argument;
    struct cancel *cancel;
};

/* Another device lends its threads, but the flag stays the run's own. */
static void run_visit(void *argument, const struct team *lent)
{
    const struct visit *visit = argument;
    struct team team = *lent;
    team.cancel = visit->cancel;
    visit->job(visit->argument, &team);
}

static void run_job(const struct run *run, int device,
                    void (*job)(void *argument, const struct team *team), void *argument)
{
    if (device == ANY_DEVICE)
        job(argument, &run->options->team);
    else
        run->options->run_on(run->options->devices, device, run_visit,
                             &(struct visit){job, argument, run->options->team.cancel});
}

struct dynamic_job {
    const struct run *run;
    const struct unit *unit;
    struct call *call;
    bool ok;
};

static void run_dynamic(void *argument, const struct team *team)
{
    struct dynamic_job *job = argument;
    struct call call = *job->call;
    call.team = team;
    job->ok = perform(job->run, job->unit, NULL, &call);
}

bool step_run_dynamic(const struct run *run, const struct unit *unit, struct call *call)
{
    struct dynamic_job job = {run, unit, call};
    run_job(run, device_of(run, unit), run_dynamic, &job);
    return job.ok;
}

/* ---- The steps of a plan --------------------------------------------------------------------- */

void *operand_address(const struct run *run, const struct stage *stage,
                      const struct operand *operand)
{
    switch (operand->place) {
    case PLACE_ARENA:
        return (operand->gpu ? channel_find(run->executor->channels, operand->gpu)->arena
                             : run->executor->arena) +
               operand->where;
    case PLACE_INPUT: return run->slots[stage->inputs[operand->where].slot].data;
    case PLACE_OUTPUT: return run->slots[stage->outputs[operand->where].slot].data;
    default: return operand->tensor.data;
    }
}

struct call stretch_bind(const struct stretch *stretch, const struct step *step, int lane)
{
    struct tensor *tensors = stretch->tensors + lane * stretch->plan->max_operands;
    struct tensor **operands = stretch->operands + lane * stretch->plan->max_operands;
    for (int i = 0; i < step->operand_count; i++) {
        tensors[i] = step->operands[i].tensor;
        tensors[i].data = operand_address(stretch->run, stretch->stage, &step->operands[i]);
        operands[i] = step->operands[i].place == PLACE_NONE ? NULL : &tensors[i];
    }
    struct call call = step_call(stretch->run, step->unit, operands);
    call.params = step->params;
    return call;
}

static void run_in_turn(void *argument, const struct team *team)
{
    struct stretch *stretch = argument;
    for (int i = 0; stretch->ok && i < stretch->count; i++) {
        const struct step *step = &stretch->steps[i];
        struct call call = stretch_bind(stretch, step, 0);
        call.team = team;
        stretch->ok = perform(stretch->run, step->unit, step->kernel, &call);
    }
}

static void run_in_lane(void *context, int64_t index, int lane_index)
{
    const struct stretch *stretch = context;
    const struct step *step = &stretch->steps[index];
    struct lane *lane = &stretch->run->executor->lanes[lane_index];
    struct call call = stretch_bind(stretch, step, lane_index);
    call.workspace = &lane->workspace;
    call.error = &lane->error;
    call.team = &(struct team){.cancel = call.team->cancel};
    if (lane->error.code == ERROR_NONE && perform(stretch->run, step->unit, step->kernel, &call))
        lane->error.code = ERROR_NONE;
}

static bool prepare_lanes(const struct run *run, int count)
{
    struct executor *executor = run->executor;
    if (count > executor->lane_count) {
        struct lane *lanes = realloc(executor->lanes, count * sizeof *lanes);
        if (!lanes)
            return error_no_memory(run->error);
        for (executor->lanes = lanes; executor->lane_count < count; executor->lane_count++)
            lanes[executor->lane_count] = (struct lane){0};
    }
    for (int i = 0; i < count; i++) {
        executor->lanes[i].workspace.limit_bytes = executor->workspace.limit_bytes / count;
        executor->lanes[i].error.code = ERROR_NONE;
    }
    return true;
}

static bool run_at_once(struct stretch *stretch, int lanes)
{
    const struct run *run = stretch->run;
    if (!prepare_lanes(run, lanes))
        return false;
    struct team team = run->options->team;
    team.threads = lanes;
    team_for(&team, stretch->count, run_in_lane, stretch);
    for (int i = 0; i < lanes; i++) {
        if (run->executor->lanes[i].error.code != ERROR_NONE) {
            *run->error = run->executor->lanes[i].error;
            return false;
        }
    }
    return team_goes_on(&team, run->error);
}

/* How many steps, from the first on, are on its device and, if that is asked, in its wave. */
static int count_alike(const struct run *run, const struct step *first, const struct step *end,
                       bool by_wave)
{
    const struct step *step = first;
    while (step < end && step->gpu == first->gpu &&
           (step->gpu || device_of(run, step->unit) == device_of(run, first->unit)) &&
           (!by_wave || step->wave == first->wave))
        step++;
    return (int)(step - first);
}

bool steps_run(const struct run *run, const struct stage *stage, const struct plan *plan)
{
    const struct run_options *options = run->options;
    int lanes = options->team.pool && !options->on_step
                    ? (int)clamp_i64(run->program->inter_op_threads, 1,
                                     pool_worker_count(options->team.pool))
                    : 1;
    struct stretch stretch = {run, stage, plan, plan->steps};
    stretch.tensors = run_push(run, lanes * plan->max_operands, sizeof *stretch.tensors);
    stretch.operands = run_push(run, lanes * plan->max_operands, sizeof *stretch.operands);
    stretch.ok = stretch.tensors && stretch.operands;

    const struct step *end = plan->steps + plan->step_count;
    for (; stretch.ok && stretch.steps < end; stretch.steps += stretch.count) {
        int device = device_of(run, stretch.steps->unit);
        bool by_wave = lanes > 1 && device == ANY_DEVICE;
        stretch.count = count_alike(run, stretch.steps, end, by_wave);
        if (stretch.steps->gpu)
            stretch.ok = stretch_run_on_gpu(&stretch);
        else if (by_wave && stretch.count > 1)
            stretch.ok = run_at_once(&stretch, lanes);
        else
            run_job(run, device, run_in_turn, &stretch);
    }
    for (int i = 0; i < plan->footprint_count; i++)
        stretch.ok = channel_finish(channel_find(run->executor->channels, plan->footprints[i].gpu),
                                    stretch.ok, run->error);
    return stretch.ok;
}
