/* Drafts the steps of a plan, with a copy wherever a value crosses devices. */
#include "engine/runtime/planner.h"

static struct draft *new_draft(struct planner *planner, struct step step, struct local *operands,
                               int input_count)
{
    struct draft *draft = arena_new(&planner->scratch, struct draft, 1);
    *draft = (struct draft){step, planner->draft_count, operands, input_count};
    planner->drafts = arena_grow(&planner->scratch, planner->drafts, planner->draft_count,
                                 sizeof(struct draft *));
    planner->drafts[planner->draft_count++] = draft;
    return draft;
}

/* Wave 0 is for uploads that need no step's result, so that they do not interrupt a replay. */
static int choose_wave(const struct planner *planner, const struct draft *draft)
{
    int wave = 0;
    for (int i = 0; i < draft->input_count; i++) {
        const struct buffer *buffer = draft->operands[i].buffer;
        if (buffer && buffer->place == PLACE_ARENA)
            wave = (int)max_i64(wave, buffer->lifetime.first_wave + 1);
    }
    bool may_be_early = planner->request->in_waves || (draft->step.is_copy && wave == 0);
    return may_be_early ? wave : draft->index + 1;
}

static void note_read(struct planner *planner, const struct draft *draft, int input)
{
    struct buffer *buffer = draft->operands[input].buffer;
    struct reading *reading = arena_new(&planner->scratch, struct reading, 1);
    *reading = (struct reading){draft, input, buffer->readings};
    buffer->readings = reading;
    if (draft->step.wave > buffer->lifetime.last_wave) {
        buffer->lifetime.last_wave = draft->step.wave;
        buffer->last_reader = draft->index;
    } else if (draft->step.wave == buffer->lifetime.last_wave &&
               buffer->last_reader != draft->index) {
        buffer->last_reader = NO_INDEX;
    }
}

static void schedule(struct planner *planner, struct draft *draft)
{
    draft->step.wave = choose_wave(planner, draft);
    for (int i = 0; i < draft->input_count; i++)
        if (draft->operands[i].buffer)
            note_read(planner, draft, i);
}

static struct buffer *new_result(struct planner *planner, const struct draft *draft,
                                 const struct gpu *gpu, size_t size_bytes)
{
    struct buffer *buffer = new_buffer(planner, PLACE_ARENA, 0);
    buffer->gpu = gpu;
    buffer->lifetime = (struct lifetime){size_bytes, draft->step.wave, draft->step.wave};
    buffer->last_reader = NO_INDEX;
    buffer->maker = draft;
    return buffer;
}

/* A value on a device, copied there once. From one GPU to another it goes by the host. */
static struct local local_on(struct planner *planner, const struct local *local,
                             const struct gpu *gpu, const struct unit *unit)
{
    if (local->buffer->gpu == gpu)
        return *local;
    for (struct buffer *copy = local->buffer->next_copy; copy; copy = copy->next_copy)
        if (copy->gpu == gpu)
            return (struct local){local->tensor, copy};

    struct local *operands = arena_new(&planner->scratch, struct local, 2);
    operands[0] = gpu ? local_on(planner, local, NULL, unit) : *local;
    struct step step = {unit, .gpu = gpu ? gpu : local->buffer->gpu, .is_copy = true,
                        .operand_count = 2};
    struct draft *draft = new_draft(planner, step, operands, 1);
    schedule(planner, draft);
    struct buffer *copy = new_result(planner, draft, gpu, tensor_bytes(&local->tensor));
    copy->next_copy = local->buffer->next_copy;
    local->buffer->next_copy = copy;
    return operands[1] = (struct local){local->tensor, copy};
}

static void plan_kernel(struct planner *planner, struct draft *draft, struct call *call)
{
    const struct unit *unit = draft->step.unit;
    struct kernel_plan kernel_plan = {&planner->memory};
    call->state = unit->state;
    unit->kernel->plan(call, &kernel_plan);
    draft->step.params = kernel_plan.params;
    if (kernel_plan.declined)
        draft->step.kernel = NULL;
    else
        draft->offers = kernel_plan;
    if (kernel_plan.device_scratch_bytes)
        draft->scratch = new_result(planner, draft, unit->gpu, kernel_plan.device_scratch_bytes);
}

void planner_add_step(struct planner *planner, const struct unit *unit, struct call *call)
{
    const struct node *node = unit->node;
    struct step step = {unit, unit->kernel, .gpu = unit->gpu,
                        .is_recordable = unit->gpu && !unit->kernel->is_unrecordable,
                        .operand_count = node->input_count + node->output_count};
    struct local *operands = arena_new(&planner->scratch, struct local, step.operand_count);
    for (int i = 0; i < node->input_count; i++) {
        const struct local *local = local_of(planner, unit, i);
        if (!local)
            continue;
        const struct gpu *gpu = unit_input_gpu(unit, i);
        operands[i] = local_on(planner, local, gpu, unit);
        if (!gpu && !local->tensor.data)
            step.is_recordable = false; /* a replay would keep the first run's value */
    }
    struct draft *draft = new_draft(planner, step, operands, node->input_count);
    schedule(planner, draft);
    if (unit->kernel && unit->kernel->plan)
        plan_kernel(planner, draft, call);
    for (int i = node->input_count; i < step.operand_count; i++) {
        struct local *local = local_of(planner, unit, i);
        if (local) {
            local->buffer = new_result(planner, draft, unit->gpu, tensor_bytes(&local->tensor));
            operands[i] = *local;
        }
    }
}

void planner_fetch_outputs(struct planner *planner)
{
    const struct stage *stage = planner->request->stage;
    for (int i = 0; i < stage->output_count; i++) {
        struct local *local = &planner->locals[stage->outputs[i].local];
        *local = local_on(planner, local, NULL, &stage->units[stage->unit_count - 1]);
    }
}
