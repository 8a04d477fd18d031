/* Gives each buffer of a plan its place, and turns the drafts into steps. */
#include "engine/runtime/planner.h"

#include <stdlib.h>

enum { HOST_ALIGNMENT = 64, GPU_ALIGNMENT = 256 };

static bool may_overwrite(const struct draft *draft, int input)
{
    const struct buffer *old = draft->operands[input].buffer;
    const struct tensor *new = &draft->operands[draft->input_count].tensor;
    if (!old || old->place != PLACE_ARENA || old->gpu != draft->step.gpu ||
        old->last_reader != draft->index || !(draft->step.kernel->overwrites & INPUT(input)))
        return false;
    /* Every operand in that memory, this one included, must be one that the kernel allows. */
    for (int i = 0; i < draft->input_count; i++) {
        const struct local *other = &draft->operands[i];
        if (other->buffer == old &&
            (!(draft->step.kernel->overwrites & INPUT(i)) || other->tensor.dtype != new->dtype ||
             !shape_equal(&other->tensor.shape, &new->shape)))
            return false;
    }
    return true;
}

static struct buffer *find_overwritten(const struct draft *draft)
{
    const struct kernel *kernel = draft->step.kernel;
    for (int i = 0; kernel && kernel->overwrites && i < draft->input_count; i++) {
        if (may_overwrite(draft, i)) {
            struct buffer *buffer = draft->operands[i].buffer;
            return buffer->overwritten ? buffer->overwritten : buffer;
        }
    }
    return NULL;
}

/* Returns the size of one device's arena. `lifetimes` has room for every buffer. */
static size_t lay_out_arena(const struct planner *planner, const struct gpu *gpu,
                            struct lifetime **lifetimes)
{
    int count = 0;
    for (int d = 0; d < planner->draft_count; d++) {
        const struct draft *draft = planner->drafts[d];
        for (int i = draft->input_count; i < draft->step.operand_count; i++) {
            struct buffer *buffer = draft->operands[i].buffer;
            if (!buffer || buffer->place != PLACE_ARENA || buffer->gpu != gpu)
                continue;
            if (buffer->whole)
                buffer = buffer->whole;
            else if (i == draft->input_count)
                buffer->overwritten = find_overwritten(draft);
            if (buffer->overwritten)
                buffer->overwritten->lifetime.last_wave = buffer->lifetime.last_wave;
            else if (!buffer->has_place)
                lifetimes[count++] = &buffer->lifetime;
            buffer->has_place = true;
        }
        if (draft->scratch && draft->scratch->gpu == gpu)
            lifetimes[count++] = &draft->scratch->lifetime;
    }
    return memory_plan(lifetimes, count, gpu ? GPU_ALIGNMENT : HOST_ALIGNMENT);
}

static bool has_footprint(const struct plan *plan, const struct gpu *gpu)
{
    for (int i = 0; i < plan->footprint_count; i++)
        if (plan->footprints[i].gpu == gpu)
            return true;
    return false;
}

static void lay_out_arenas(struct planner *planner)
{
    struct plan *plan = planner->plan;
    struct lifetime **lifetimes = arena_new(&planner->scratch, struct lifetime *,
                                            planner->request->stage->local_count +
                                                planner->draft_count); /* a copy or scratch each */
    plan->arena_bytes = lay_out_arena(planner, NULL, lifetimes);
    for (int d = 0; d < planner->draft_count; d++) {
        const struct gpu *gpu = planner->drafts[d]->step.gpu;
        if (!gpu || has_footprint(plan, gpu))
            continue;
        plan->footprints = arena_grow(&planner->memory, plan->footprints, plan->footprint_count,
                                      sizeof *plan->footprints);
        plan->footprints[plan->footprint_count++] =
            (struct footprint){gpu, lay_out_arena(planner, gpu, lifetimes)};
    }
}

static struct operand locate(struct planner *planner, const struct local *local)
{
    struct buffer *buffer = local->buffer;
    struct operand operand = {local->tensor, buffer->place, buffer->where, buffer->gpu};
    const struct buffer *owner = buffer->whole ? buffer->whole : buffer;
    if (buffer->place == PLACE_ARENA)
        operand.where += (owner->overwritten ? owner->overwritten : owner)->lifetime.offset;
    if (buffer->place == PLACE_FIXED && !buffer->kept)
        buffer->kept =
            arena_copy(&planner->memory, local->tensor.data, tensor_bytes(&local->tensor));
    operand.tensor.data = buffer->kept;
    return operand;
}

static struct operand locate_constant(const struct unit *unit, int input)
{
    struct operand operand = {unit->node->inputs[input]->tensor, PLACE_FIXED};
    if (unit->uploads && unit->uploads[input]) {
        operand.tensor.data = (void *)unit->uploads[input];
        operand.gpu = unit->gpu;
    }
    return operand;
}

static struct step finish_step(struct planner *planner, const struct draft *draft)
{
    struct step step = draft->step;
    step.operands = arena_new(&planner->memory, struct operand, step.operand_count);
    for (int i = 0; i < step.operand_count; i++) {
        if (draft->operands[i].buffer)
            step.operands[i] = locate(planner, &draft->operands[i]);
        else if (i < draft->input_count && step.unit->node->inputs[i])
            step.operands[i] = locate_constant(step.unit, i);
    }
    step.scratch_offset = draft->scratch ? draft->scratch->lifetime.offset : 0;
    return step;
}

static int compare_drafts(const void *left, const void *right)
{
    const struct draft *a = *(struct draft *const *)left, *b = *(struct draft *const *)right;
    return a->step.wave != b->step.wave ? a->step.wave - b->step.wave : a->index - b->index;
}

void planner_lay_out(struct planner *planner)
{
    const struct stage *stage = planner->request->stage;
    struct plan *plan = planner->plan;
    for (int i = 0; i < stage->output_count; i++) {
        struct buffer *buffer = planner->locals[stage->outputs[i].local].buffer;
        if (buffer->place == PLACE_ARENA)
            *buffer = (struct buffer){PLACE_OUTPUT, i};
    }
    for (int i = 0; i < planner->draft_count; i++)
        if (planner->drafts[i]->offers.parts)
            planner_place_parts(planner->drafts[i]);
    if (planner->draft_count > 0)
        qsort(planner->drafts, planner->draft_count, sizeof(struct draft *), compare_drafts);
    lay_out_arenas(planner);

    plan->step_count = planner->draft_count;
    plan->steps = arena_new(&planner->memory, struct step, plan->step_count);
    for (int i = 0; i < plan->step_count; i++) {
        plan->steps[i] = finish_step(planner, planner->drafts[i]);
        plan->max_operands = (int)max_i64(plan->max_operands, plan->steps[i].operand_count);
    }
    plan->results = arena_new(&planner->memory, struct operand, stage->output_count);
    for (int i = 0; i < stage->output_count; i++)
        plan->results[i] = locate(planner, &planner->locals[stage->outputs[i].local]);
}
