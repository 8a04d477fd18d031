#include "engine/runtime/executor.h"

#include "engine/graph/conform.h"
#include "engine/graph/datum.h"
#include "engine/graph/infer.h"
#include "engine/runtime/levels.h"
#include "engine/runtime/steps.h"

#include <stdlib.h>
#include <string.h>

static bool run_program(struct run *run, const struct tensor *inputs, struct tensor *outputs);

static bool run_subgraph(const struct call *call, const struct graph *graph,
                         const struct tensor *in, struct tensor *out)
{
    /* Kernels were chosen for what the load inferred. */
    for (int i = 0; i < graph->input_count; i++)
        if (in[i].dtype != DTYPE_NONE && !tensor_fits(&in[i], &graph->inputs[i]->tensor))
            return call_fail(call, "input %d of its subgraph cannot be %s %s", i,
                             dtype_name(in[i].dtype), shape_string(&in[i].shape));
    struct run run = *(const struct run *)call->runner;
    run.program = program_child(run.program, graph);
    return run_program(&run, in, out);
}

/* ---- Dynamic stages -------------------------------------------------------------------------- */

/* The operator's rule checks the inputs and gives the output types, as it does for the planner. */
static bool check_dynamic(const struct call *call)
{
    const struct node *node = call->node;
    if (node->op->flags & OP_ANY_RANK)
        return conform_types(call);
    for (int i = 0; i < node->input_count; i++)
        if (call->in[i] && call->in[i]->dtype == DTYPE_NONE)
            return call_fail(call, "input %d is an empty optional", i);
    return infer_call(call);
}

static bool run_dynamic_stage(struct run *run, const struct stage *stage)
{
    const struct unit *unit = stage->units;
    const struct node *node = unit->node;
    struct tensor **by_local = run_push(run, stage->local_count, sizeof *by_local);
    struct tensor **operands =
        run_push(run, node->input_count + node->output_count, sizeof *operands);
    struct tensor **outputs = operands + node->input_count, unused;
    if (!by_local || !operands)
        return false;
    for (int i = 0; i < stage->input_count; i++)
        by_local[stage->inputs[i].local] = &run->slots[stage->inputs[i].slot];
    for (int i = 0; i < stage->output_count; i++)
        by_local[stage->outputs[i].local] = &run->slots[stage->outputs[i].slot];
    for (int i = 0; i < node->input_count; i++)
        operands[i] = unit->locals[i] != NO_INDEX ? by_local[unit->locals[i]]
                      : node->inputs[i]           ? &node->inputs[i]->tensor
                                                  : NULL;
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = node->outputs[i] ? by_local[unit->locals[node->input_count + i]] : &unused;

    struct call call = step_call(run, unit, operands);
    call.run_graph = run_subgraph;
    call.runner = run;
    if (!check_dynamic(&call))
        return call_blame(&call);
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = node->outputs[i] ? outputs[i] : NULL;
    return step_run_dynamic(run, unit, &call);
}

/* ---- Programs -------------------------------------------------------------------------------- */

static void drop_finished(const struct run *run, const struct crossing *crossings, int count)
{
    for (int i = 0; i < count; i++)
        if (crossings[i].is_last_use && crossings[i].slot >= run->program->graph->input_count)
            datum_drop(&run->executor->workspace, &run->slots[crossings[i].slot]);
}

static bool run_stages(struct run *run)
{
    struct workspace *workspace = &run->executor->workspace;
    for (int i = 0; i < run->program->stage_count; i++) {
        const struct stage *stage = &run->program->stages[i];
        size_t depth = workspace->stack_depth_bytes;
        bool ok = stage->plans ? stage_run_planned(run, stage) : run_dynamic_stage(run, stage);
        workspace_pop(workspace, depth);
        if (!ok)
            return false;
        drop_finished(run, stage->inputs, stage->input_count);
        drop_finished(run, stage->outputs, stage->output_count);
    }
    return true;
}

static const struct tensor *input_or_initial(const struct graph *graph, const struct tensor *inputs,
                                             int index)
{
    const struct tensor *initial = graph->inputs[index]->initial;
    return initial && inputs[index].dtype == DTYPE_NONE ? initial : &inputs[index];
}

/* On success the outputs are datums. */
static bool run_program(struct run *run, const struct tensor *inputs, struct tensor *outputs)
{
    const struct program *program = run->program;
    const struct graph *graph = program->graph;
    struct workspace *workspace = &run->executor->workspace;
    size_t depth = workspace->stack_depth_bytes;
    run->slots = run_push(run, program->slot_count, sizeof *run->slots);
    if (!run->slots)
        return false;
    for (int i = 0; i < program->slot_count; i++)
        run->slots[i] =
            i < graph->input_count ? *input_or_initial(graph, inputs, i) : (struct tensor){0};

    bool ok = run_stages(run);
    for (int i = 0; ok && i < graph->sink.input_count; i++) {
        int slot = program->output_slots[i];
        outputs[i] =
            datum_share(slot == NO_INDEX ? &graph->sink.inputs[i]->tensor : &run->slots[slot]);
    }
    for (int i = graph->input_count; i < program->slot_count; i++)
        datum_drop(workspace, &run->slots[i]);
    workspace_pop(workspace, depth);
    return ok;
}

static bool copy_to_datum(const struct run *run, const struct tensor *tensor, struct tensor *datum)
{
    *datum = *tensor;
    datum->data = workspace_take(&run->executor->workspace, tensor_bytes(tensor), run->error);
    if (datum->data && tensor_bytes(tensor) > 0)
        memcpy(datum->data, tensor->data, tensor_bytes(tensor));
    return datum->data != NULL;
}

static bool run_on_copies(struct run *run, const struct tensor *inputs, struct tensor *outputs)
{
    struct workspace *workspace = &run->executor->workspace;
    const struct graph *graph = run->program->graph;
    int count = graph->input_count, copied = 0;
    struct tensor *copies = run_push(run, count, sizeof *copies);
    if (!copies)
        return false;
    while (copied < count &&
           copy_to_datum(run, input_or_initial(graph, inputs, copied), &copies[copied]))
        copied++;
    bool ok = copied == count && run_program(run, copies, outputs);
    while (copied > 0)
        datum_drop(workspace, &copies[--copied]);
    workspace_pop(workspace, 0);
    return ok;
}

/* The executor outlives models, so what it keeps until its next run must not be their constants. */
static bool keep_outputs(const struct run *run, struct tensor *outputs, int count)
{
    struct executor *executor = run->executor;
    bool ok = true;
    for (int i = 0; i < count; i++) {
        struct tensor *kept = &executor->outputs[executor->output_count++];
        *kept = outputs[i];
        if (ok && !dtype_in(kept->dtype, DTYPES_TENSOR))
            ok = error_fail(run->error, ERROR_INVALID, "output %d is not a tensor", i);
        if (!ok) {
            datum_drop(&executor->workspace, kept);
        } else if (blob_is_shared(kept->data)) {
            ok = copy_to_datum(run, &outputs[i], kept);
            datum_drop(&executor->workspace, &outputs[i]);
            outputs[i] = *kept;
        }
    }
    return ok;
}

static void drop_outputs(struct executor *executor)
{
    while (executor->output_count > 0)
        datum_drop(&executor->workspace, &executor->outputs[--executor->output_count]);
    workspace_drop(&executor->workspace, executor->outputs);
    executor->outputs = NULL;
    workspace_forget(&executor->workspace);
    for (int i = 0; i < executor->lane_count; i++)
        workspace_forget(&executor->lanes[i].workspace);
}

bool executor_run_program(struct executor *executor, const struct program *program,
                          const struct tensor *inputs, struct tensor *outputs,
                          const struct run_options *options, struct error *error)
{
    struct run run = {executor, program, options, error};
    int count = program->graph->sink.input_count;
    drop_outputs(executor);
    executor->workspace.limit_bytes = program->graph->memory_limit_bytes;
    executor->outputs = workspace_take(&executor->workspace, count * sizeof *outputs, error);
    return executor->outputs &&
           (program->shares_inputs ? run_on_copies : run_program)(&run, inputs, outputs) &&
           keep_outputs(&run, outputs, count);
}

bool executor_run_on_levels(struct executor *executor, const struct program *program,
                            const struct tensor *inputs, struct tensor *outputs,
                            const struct run_options *options, struct error *error)
{
    const struct image_levels *levels = options->levels;
    struct workspace *workspace = &executor->workspace;
    size_t list_bytes = round_up(program->graph->input_count * (int64_t)sizeof *inputs, 64);
    struct tensor input = inputs[levels->input];
    input.dtype = program->graph->inputs[levels->input]->tensor.dtype;
    bool is_for_gpu = levels_reach_gpu(program, levels);
    workspace->limit_bytes = program->graph->memory_limit_bytes;
    struct tensor *given =
        workspace_take(workspace, list_bytes + (is_for_gpu ? 0 : tensor_bytes(&input)), error);
    if (!given)
        return false;
    memcpy(given, inputs, program->graph->input_count * sizeof *inputs);
    given[levels->input] = input; /* whose upload knows that it has levels for data */
    struct run_options used = *options;
    if (!is_for_gpu) {
        struct level_table table = levels_table(levels, &input);
        levels_widen(given[levels->input].data = (char *)given + list_bytes, input.data,
                     tensor_count(&input), &table);
        used.levels = NULL;
    }
    bool ok = executor_run_program(executor, program, given, outputs, &used, error);
    workspace_drop(workspace, given);
    return ok;
}

bool executor_give_output(struct executor *executor, int index, struct arena *arena)
{
    struct tensor *output = &executor->outputs[index];
    if (!arena_hold_blob(arena, output->data, tensor_bytes(output)))
        return false;
    workspace_lend(&executor->workspace, output->data);
    output->data = NULL;
    return true;
}

struct executor_usage executor_take_usage(struct executor *executor)
{
    struct executor_usage usage = {executor->arena_bytes};
    for (int i = -1; i < executor->lane_count; i++) {
        struct workspace *workspace = i < 0 ? &executor->workspace : &executor->lanes[i].workspace;
        usage.held_bytes += workspace_held_bytes(workspace);
        usage.needed_bytes += workspace->peak_bytes;
        workspace->peak_bytes = 0;
    }
    for (struct channel *channel = executor->channels; channel; channel = channel->next) {
        size_t spare_bytes = channel_spare_bytes(channel);
        usage.held_bytes += spare_bytes;
        usage.needed_bytes += spare_bytes ? channel->needed_bytes : 0;
        channel->needed_bytes = 0;
    }
    return usage;
}

void executor_shed(struct executor *executor, bool keeps_outputs)
{
    if (!keeps_outputs)
        drop_outputs(executor);
    workspace_shed(&executor->workspace);
    executor_release_arena(executor);
    for (int i = 0; i < executor->lane_count; i++)
        workspace_shed(&executor->lanes[i].workspace);
    for (struct channel *channel = executor->channels; channel; channel = channel->next)
        channel_trim(channel);
}

struct executor *executor_create(void)
{
    return calloc(1, sizeof(struct executor));
}

/* New or not, the stream is asked for the time, which a lost or hung GPU does not give. */
bool executor_open_stream(struct executor *executor, const struct gpu *gpu, struct error *error)
{
    struct channel *channel = channel_open(&executor->channels, gpu, error);
    return channel &&
           channel_finish(channel, channel->functions->mark(channel->stream, 0, error), error);
}

void executor_allow_search(struct executor *executor)
{
    executor->may_search = true;
}

void executor_observe(struct executor *executor, step_observer *observer, void *context)
{
    executor->observer = observer;
    executor->observer_context = context;
}

void executor_free(struct executor *executor)
{
    if (!executor)
        return;
    drop_outputs(executor);
    workspace_free(&executor->workspace);
    executor_release_arena(executor);
    channels_close(&executor->channels);
    for (int i = 0; i < executor->lane_count; i++)
        workspace_free(&executor->lanes[i].workspace);
    free(executor->lanes);
    free(executor);
}
