#include "engine/runtime/plan.h"

#include "engine/graph/infer.h"
#include "engine/runtime/memory_plan.h"

#include <stdio.h>
#include <stdlib.h>

/* A result this small is worked out here if it can be, even when no shape depends on it. */
enum { SMALL_ELEMENTS = 256 };

/* Memory that one value and all views of it share. */
struct buffer {
    enum place place;
    size_t where;
    struct lifetime lifetime;
    const struct unit *last_reader; /* the only one in its last wave; NULL if there are several */
    struct buffer *overwritten;     /* whose memory it takes over */
    void *kept; /* fixed data that lasts: a constant's, or the plan's own copy */
};

/* What the planner knows of a value. The tensor has data if that is known too. */
struct local {
    struct tensor tensor;
    struct buffer *buffer;
};

struct planner {
    const struct plan_request *request;
    struct error *error;

    struct arena memory, scratch; /* the plan's, and the planner's own */
    struct plan *plan;
    struct local *locals;
    struct lifetime **lifetimes;
    int lifetime_count;
};

bool call_blame(const struct call *call)
{
    const struct node *node = call->node;
    char shapes[120] = "";
    size_t length = 0;
    for (int i = 0; i < node->input_count && length < sizeof shapes; i++)
        if (call->in[i])
            length += snprintf(shapes + length, sizeof shapes - length, "%s%s",
                               length ? ", " : " of ", shape_string(&call->in[i]->shape));
    return error_wrap(call->error, "node '%.100s' (%s%s)", node->name, node->op->name, shapes);
}

static struct buffer *new_buffer(struct planner *planner, enum place place, size_t where)
{
    struct buffer *buffer = arena_new(&planner->scratch, struct buffer, 1);
    buffer->place = place;
    buffer->where = where;
    return buffer;
}

static struct local *local_of(const struct planner *planner, const struct unit *unit, int operand)
{
    return unit->locals[operand] == NO_INDEX ? NULL : &planner->locals[unit->locals[operand]];
}

static struct local *output_of(const struct planner *planner, const struct unit *unit, int output)
{
    return local_of(planner, unit, unit->node->input_count + output);
}

/* ---- Shapes ---------------------------------------------------------------------------------- */

static bool infer_unit(struct planner *planner, const struct unit *unit, struct call *call)
{
    const struct node *node = unit->node;
    const struct tensor **in =
        arena_new(&planner->scratch, const struct tensor *, node->input_count);
    struct tensor **out = arena_new(&planner->scratch, struct tensor *, node->output_count);
    for (int i = 0; i < node->input_count; i++) {
        struct local *local = local_of(planner, unit, i);
        in[i] = local ? &local->tensor : node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    }
    for (int i = 0; i < node->output_count; i++) {
        struct local *local = output_of(planner, unit, i);
        out[i] = local ? &local->tensor : arena_new(&planner->scratch, struct tensor, 1);
    }
    static const struct team alone;
    *call = (struct call){node,
                          in,
                          out,
                          planner->error,
                          planner->request->workspace,
                          &alone,
                          planner->request->deadline_ns};
    if (!infer_call(call))
        return false;

    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            out[i] = NULL;
        else if (!dtype_in(out[i]->dtype, DTYPES_ALL) || !shape_is_constant(&out[i]->shape))
            return call_fail(call, "these inputs give output %d no definite shape", i);
    }
    return true;
}

static int64_t count_outputs(const struct call *call)
{
    int64_t count = 0;
    for (int i = 0; i < call->node->output_count; i++)
        count += call->out[i] ? tensor_count(call->out[i]) : 0;
    return count;
}

static bool inputs_are_known(const struct call *call)
{
    for (int i = 0; i < call->node->input_count; i++)
        if (call->in[i] && !call->in[i]->data)
            return call->node->op->flags & OP_READS_SHAPE;
    return true;
}

static bool evaluate(struct planner *planner, const struct unit *unit, const struct call *call)
{
    for (int i = 0; i < unit->node->output_count; i++) {
        struct local *local = output_of(planner, unit, i);
        if (!local)
            continue;
        size_t size_bytes = tensor_bytes(&local->tensor);
        if (!workspace_has_room(call->workspace, planner->scratch.size_bytes + size_bytes,
                                call->error))
            return false;
        local->tensor.data = arena_alloc(&planner->scratch, size_bytes, 1);
        local->buffer = new_buffer(planner, PLACE_FIXED, 0);
    }
    size_t depth = call->workspace->stack_depth_bytes;
    bool ok = count_outputs(call) == 0 || unit->node->op->run(call);
    workspace_pop(call->workspace, depth);
    return ok;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

static int earliest_wave(const struct planner *planner, const struct unit *unit)
{
    int wave = 0;
    for (int i = 0; i < unit->node->input_count; i++) {
        const struct local *local = local_of(planner, unit, i);
        if (local && local->buffer->place == PLACE_ARENA)
            wave = (int)max_i64(wave, local->buffer->lifetime.first_wave + 1);
    }
    return wave;
}

static void note_read(struct buffer *buffer, const struct step *step)
{
    if (step->wave > buffer->lifetime.last_wave) {
        buffer->lifetime.last_wave = step->wave;
        buffer->last_reader = step->unit;
    } else if (step->wave == buffer->lifetime.last_wave && buffer->last_reader != step->unit) {
        buffer->last_reader = NULL;
    }
}

static void add_step(struct planner *planner, const struct unit *unit, struct call *call)
{
    const struct node *node = unit->node;
    int index = planner->plan->step_count++;
    struct step *step = &planner->plan->steps[index];
    *step =
        (struct step){unit, unit->kernel,
                      .wave = planner->request->in_waves ? earliest_wave(planner, unit) : index};
    if (unit->kernel && unit->kernel->plan) {
        struct kernel_plan kernel_plan = {&planner->memory};
        call->state = unit->state;
        unit->kernel->plan(call, &kernel_plan);
        step->params = kernel_plan.params;
        step->kernel = kernel_plan.declined ? NULL : unit->kernel;
    }
    for (int i = 0; i < node->input_count; i++)
        if (local_of(planner, unit, i))
            note_read(local_of(planner, unit, i)->buffer, step);
    for (int i = 0; i < node->output_count; i++) {
        struct local *local = output_of(planner, unit, i);
        if (local) {
            local->buffer = new_buffer(planner, PLACE_ARENA, 0);
            local->buffer->lifetime =
                (struct lifetime){tensor_bytes(&local->tensor), step->wave, step->wave};
        }
    }
}

static bool plan_unit(struct planner *planner, const struct unit *unit)
{
    struct call call;
    if (!infer_unit(planner, unit, &call))
        return call_blame(&call);
    if (unit->node->op->flags & OP_VIEW) {
        const struct local *source = local_of(planner, unit, 0);
        struct local *view = output_of(planner, unit, 0);
        view->tensor.data = call.in[0]->data;
        view->buffer = source ? source->buffer : new_buffer(planner, PLACE_FIXED, 0);
        if (!source)
            view->buffer->kept = view->tensor.data;
        return true;
    }
    int64_t count = count_outputs(&call);
    if (count == 0 || (inputs_are_known(&call) && (unit->decides_shape || count <= SMALL_ELEMENTS)))
        return evaluate(planner, unit, &call) || call_blame(&call);
    add_step(planner, unit, &call);
    return true;
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static bool may_overwrite(const struct planner *planner, const struct step *step, int input)
{
    const struct unit *unit = step->unit;
    const struct local *old = local_of(planner, unit, input), *new = output_of(planner, unit, 0);
    if (!old || old->buffer->place != PLACE_ARENA || old->buffer->last_reader != unit)
        return false;
    /* Every operand in that memory, this one included, must be one that the kernel allows. */
    for (int i = 0; i < unit->node->input_count; i++) {
        const struct local *other = local_of(planner, unit, i);
        if (other && other->buffer == old->buffer &&
            (!(step->kernel->overwrites & INPUT(i)) || other->tensor.dtype != new->tensor.dtype ||
             !shape_equal(&other->tensor.shape, &new->tensor.shape)))
            return false;
    }
    return true;
}

static struct buffer *find_overwritten(const struct planner *planner, const struct step *step)
{
    for (int i = 0; step->kernel && step->kernel->overwrites && i < step->unit->node->input_count;
         i++) {
        if (may_overwrite(planner, step, i)) {
            struct buffer *buffer = local_of(planner, step->unit, i)->buffer;
            return buffer->overwritten ? buffer->overwritten : buffer;
        }
    }
    return NULL;
}

static int compare_steps(const void *left, const void *right)
{
    const struct step *a = left, *b = right;
    return a->wave != b->wave ? a->wave - b->wave : (int)(a->unit - b->unit);
}

static void assign_memory(struct planner *planner)
{
    const struct stage *stage = planner->request->stage;
    struct plan *plan = planner->plan;
    for (int i = 0; i < stage->output_count; i++) {
        struct buffer *buffer = planner->locals[stage->outputs[i].local].buffer;
        if (buffer->place == PLACE_ARENA)
            *buffer = (struct buffer){PLACE_OUTPUT, i};
    }
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (int i = 0; i < step->unit->node->output_count; i++) {
            struct local *local = output_of(planner, step->unit, i);
            if (!local || local->buffer->place != PLACE_ARENA)
                continue;
            struct buffer *buffer = local->buffer;
            buffer->overwritten = i == 0 ? find_overwritten(planner, step) : NULL;
            if (buffer->overwritten)
                buffer->overwritten->lifetime.last_wave = buffer->lifetime.last_wave;
            else
                planner->lifetimes[planner->lifetime_count++] = &buffer->lifetime;
        }
    }
    plan->arena_bytes = memory_plan(planner->lifetimes, planner->lifetime_count);
}

static struct operand locate(struct planner *planner, const struct local *local)
{
    struct buffer *buffer = local->buffer;
    struct operand operand = {local->tensor, buffer->place, buffer->where};
    if (buffer->place == PLACE_ARENA)
        operand.where = (buffer->overwritten ? buffer->overwritten : buffer)->lifetime.offset;
    if (buffer->place == PLACE_FIXED && !buffer->kept)
        buffer->kept =
            arena_copy(&planner->memory, local->tensor.data, tensor_bytes(&local->tensor));
    operand.tensor.data = buffer->kept;
    return operand;
}

static void locate_operands(struct planner *planner, struct step *step)
{
    const struct node *node = step->unit->node;
    int count = node->input_count + node->output_count;
    planner->plan->max_operands = (int)max_i64(planner->plan->max_operands, count);
    step->operands = arena_new(&planner->memory, struct operand, count);
    for (int i = 0; i < count; i++) {
        const struct local *local = local_of(planner, step->unit, i);
        if (local)
            step->operands[i] = locate(planner, local);
        else if (i < node->input_count && node->inputs[i])
            step->operands[i] = (struct operand){node->inputs[i]->tensor, PLACE_FIXED};
    }
}

static bool build(void *context)
{
    struct planner *planner = context;
    const struct stage *stage = planner->request->stage;
    planner->scratch.on_failure = planner->memory.on_failure;
    struct plan *plan = planner->plan = arena_new(&planner->memory, struct plan, 1);
    plan->key = planner->request->key;
    plan->key.bytes = arena_copy(&planner->memory, plan->key.bytes, plan->key.size_bytes);
    plan->steps = arena_new(&planner->memory, struct step, stage->unit_count);
    planner->locals = arena_new(&planner->scratch, struct local, stage->local_count);
    planner->lifetimes = arena_new(&planner->scratch, struct lifetime *, stage->local_count);

    for (int i = 0; i < stage->input_count; i++) {
        struct local *local = &planner->locals[stage->inputs[i].local];
        *local = (struct local){planner->request->inputs[i], new_buffer(planner, PLACE_INPUT, i)};
        if (!stage->inputs[i].decides_shape)
            local->tensor.data = NULL;
        else if (!local->tensor.data)
            local->tensor.data = local; /* an empty tensor is known, whatever its address */
    }
    for (int i = 0; i < stage->unit_count; i++)
        if (!plan_unit(planner, &stage->units[i]))
            return false;

    if (planner->request->in_waves)
        qsort(plan->steps, plan->step_count, sizeof *plan->steps, compare_steps);
    assign_memory(planner);
    for (int i = 0; i < plan->step_count; i++)
        locate_operands(planner, &plan->steps[i]);
    plan->results = arena_new(&planner->memory, struct operand, stage->output_count);
    for (int i = 0; i < stage->output_count; i++)
        plan->results[i] = locate(planner, &planner->locals[stage->outputs[i].local]);
    return true;
}

struct plan *plan_create(const struct plan_request *request, struct error *error)
{
    struct planner planner = {request, error};
    bool ok = arena_guard(&planner.memory, build, &planner, error);
    arena_free(&planner.scratch);
    if (!ok) {
        arena_free(&planner.memory);
        return NULL;
    }
    planner.plan->memory = planner.memory;
    atomic_init(&planner.plan->references, 1);
    return planner.plan;
}

void plan_release(struct plan *plan)
{
    if (atomic_fetch_sub(&plan->references, 1) == 1) {
        struct arena memory = plan->memory;
        arena_free(&memory);
    }
}
