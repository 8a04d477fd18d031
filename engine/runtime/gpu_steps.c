/* Runs the steps of a plan that are on a GPU: copies, and kernels, which it replays if it can. */
#include "engine/runtime/gpu_module.h"
#include "engine/runtime/levels.h"
#include "engine/runtime/stretch.h"

/* ---- Copies ---------------------------------------------------------------------------------- */

static bool has_levels(const struct stretch *stretch, const struct operand *operand)
{
    const struct image_levels *levels = stretch->run->options->levels;
    return levels && operand->place == PLACE_INPUT &&
           stretch->stage->inputs[operand->where].slot == levels->input;
}

static bool queue_copy(const struct stretch *stretch, struct channel *channel,
                       const struct step *step, size_t size_bytes)
{
    const struct run *run = stretch->run;
    const struct stream_functions *functions = channel->functions;
    void *from = operand_address(run, stretch->stage, &step->operands[0]);
    void *to = operand_address(run, stretch->stage, &step->operands[1]);
    if (!has_levels(stretch, step->operands))
        return (step->operands[1].gpu ? functions->upload : functions->download)(
            channel->stream, to, from, size_bytes, run->error);
    const struct image_levels *levels = run->options->levels;
    struct level_table table = levels_table(levels, &run->slots[levels->input]);
    return functions->upload_levels(channel->stream, to, from, (int64_t)size_bytes, &table,
                                    run->error);
}

static bool run_copy(const struct stretch *stretch, struct channel *channel,
                     const struct step *step)
{
    const struct run *run = stretch->run;
    const struct stream_functions *functions = channel->functions;
    const struct tensor *tensor = &step->operands[0].tensor;
    size_t size_bytes =
        has_levels(stretch, step->operands) ? (size_t)tensor_count(tensor) : tensor_bytes(tensor);
    bool is_upload = step->operands[1].gpu;
    int64_t start_ns = clock_now_ns();
    if (size_bytes > 0 && !queue_copy(stretch, channel, step, size_bytes))
        return false;
    if (!run->options->on_step)
        return true;
    if (!functions->wait(channel->stream, run->error))
        return false;
    struct node_info node = {step->unit->node->name, "Copy", is_upload ? "upload" : "download",
                             ANY_DEVICE, .gpu = channel->gpu};
    int64_t wall_ns = clock_now_ns() - start_ns;
    run->options->on_step(run->options->context,
                          &(struct step_profile){node, start_ns, wall_ns, .bytes = size_bytes});
    return true;
}

/* ---- Kernels --------------------------------------------------------------------------------- */

struct launch {
    const struct stretch *stretch;
    struct channel *channel;
    const struct step *steps;
    int count;
};

static struct call bind(const struct launch *launch, const struct step *step)
{
    struct call call = stretch_bind(launch->stretch, step, 0);
    call.stream = launch->channel->stream;
    call.device_scratch = launch->channel->arena + step->scratch_offset;
    const struct run *run = launch->stretch->run;
    call.may_search = run->executor->may_search || run->options->is_rehearsal;
    return call;
}

static bool queue_step(const struct launch *launch, const struct step *step)
{
    struct call call = bind(launch, step);
    return step_compute(step->kernel, &call);
}

static bool queue_steps(void *context)
{
    const struct launch *launch = context;
    for (int i = 0; i < launch->count; i++)
        if (!queue_step(launch, &launch->steps[i]))
            return false;
    return true;
}

static void record(struct launch *launch, struct replay *replay)
{
    struct channel *channel = launch->channel;
    struct error *error = launch->stretch->run->error;
    replay->recording = channel->functions->record(channel->stream, queue_steps, launch, error);
    if (replay->recording)
        gpu_note(channel->gpu, GPU_RECORDING);
    else if (team_is_cancelled(&launch->stretch->run->options->team))
        return; /* it was cut short, and is tried again */
    else
        gpu_warn(channel->gpu, GPU_FAILED_RECORDING, "steps run with no CUDA Graph: %s",
                 error->message);
    error->code = ERROR_NONE;
    replay->runs++;
}

/* A shape's first run lets the libraries set themselves up, and its second is recorded. */
static bool run_or_replay(struct launch *launch)
{
    struct channel *channel = launch->channel;
    const struct plan *plan = launch->stretch->plan;
    if (launch->count == 1)
        return queue_steps(launch);
    struct replay *replay =
        channel_replay(channel, plan->serial, (int)(launch->steps - plan->steps));
    if (replay->runs == 1)
        record(launch, replay);
    if (replay->recording) {
        gpu_note(channel->gpu, GPU_REPLAY);
        return channel->functions->replay(channel->stream, replay->recording,
                                          launch->stretch->run->error);
    }
    bool ok = queue_steps(launch);
    if (ok && replay->runs == 0)
        replay->runs++;
    return ok;
}

static bool run_timed(const struct launch *launch)
{
    const struct run *run = launch->stretch->run;
    const struct stream_functions *functions = launch->channel->functions;
    struct stream *stream = launch->channel->stream;
    int64_t *cpu_ns = run_push(run, launch->count + 1, sizeof *cpu_ns), start_ns = clock_now_ns();
    if (!cpu_ns)
        return false;
    for (int i = 0; i <= launch->count; i++) {
        cpu_ns[i] = team_cpu_ns(&run->options->team);
        if (!functions->mark(stream, i, run->error) ||
            (i < launch->count && !queue_step(launch, &launch->steps[i])))
            return false;
    }
    if (!functions->wait(stream, run->error))
        return false;
    for (int i = 0; i < launch->count; i++) {
        const struct step *step = &launch->steps[i];
        struct call call = bind(launch, step);
        int64_t begin_ns = functions->since_first_ns(stream, i);
        step_report(run, &call,
                    (struct step_profile){unit_info(step->unit, step->kernel), start_ns + begin_ns,
                                          functions->since_first_ns(stream, i + 1) - begin_ns,
                                          cpu_ns[i + 1] - cpu_ns[i]});
    }
    return true;
}

/* Points some of a step's operands at copies on the host, which last until the stage ends. */
static bool fetch_operands(const struct launch *launch, const struct step *step, int from, int to,
                           struct tensor *tensors)
{
    const struct run *run = launch->stretch->run;
    for (int i = from; i < to; i++) {
        const struct operand *operand = &step->operands[i];
        const void *address = operand_address(run, launch->stretch->stage, operand);
        size_t size_bytes = tensor_bytes(&operand->tensor);
        tensors[i] = operand->tensor;
        tensors[i].data = operand->gpu ? run_push(run, size_bytes, 1) : (void *)address;
        if (operand->gpu && size_bytes > 0 &&
            (!tensors[i].data ||
             !launch->channel->functions->download(launch->channel->stream, tensors[i].data,
                                                   address, size_bytes, run->error)))
            return false;
    }
    return true;
}

static bool run_observed(const struct launch *launch, const struct step *step)
{
    const struct run *run = launch->stretch->run;
    struct workspace *workspace = &run->executor->workspace;
    size_t depth = workspace->stack_depth_bytes;
    int input_count = step->unit->node->input_count;
    struct tensor *tensors = run_push(run, step->operand_count, sizeof *tensors);
    bool ok = tensors && fetch_operands(launch, step, 0, input_count, tensors) &&
              queue_step(launch, step) &&
              fetch_operands(launch, step, input_count, step->operand_count, tensors);
    if (ok) {
        struct call call = stretch_bind(launch->stretch, step, 0);
        for (int i = 0; i < step->operand_count; i++)
            launch->stretch->tensors[i] = tensors[i];
        step_observe(run, step->unit, &call);
    }
    workspace_pop(workspace, depth);
    return ok;
}

/* How many kernels, from the first on, can be queued as one. */
static int count_launch(const struct run *run, const struct step *first, const struct step *end)
{
    const struct step *step = first + 1;
    while (!run->executor->observer && step < end && !step->is_copy &&
           (run->options->on_step || (first->is_recordable && step->is_recordable)))
        step++;
    return (int)(step - first);
}

bool stretch_run_on_gpu(const struct stretch *stretch)
{
    const struct run *run = stretch->run;
    struct launch launch = {stretch, channel_find(run->executor->channels, stretch->steps->gpu),
                            stretch->steps};
    bool ok = launch.channel->functions->enter(launch.channel->stream, run->error);
    const struct step *end = stretch->steps + stretch->count;
    for (; ok && launch.steps < end; launch.steps += launch.count) {
        if (!team_goes_on(&run->options->team, run->error))
            return false;
        launch.count = launch.steps->is_copy ? 1 : count_launch(run, launch.steps, end);
        ok = launch.steps->is_copy     ? run_copy(stretch, launch.channel, launch.steps)
             : run->executor->observer ? run_observed(&launch, launch.steps)
             : run->options->on_step   ? run_timed(&launch)
                                       : run_or_replay(&launch);
    }
    return ok;
}
