/* Works out a plan's shapes, and whatever else depends on shapes alone. */
#include "engine/runtime/planner.h"

#include "engine/graph/infer.h"

#include <stdio.h>

/* A result this small is worked out here if it can be, even when no shape depends on it. */
enum { SMALL_ELEMENTS = 256 };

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

static struct local *output_of(const struct planner *planner, const struct unit *unit, int output)
{
    return local_of(planner, unit, unit->node->input_count + output);
}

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
    *call = (struct call){
        node, in, out, planner->error, planner->request->workspace, &planner->request->team};
    if (!infer_call(call))
        return false;

    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            out[i] = NULL;
        else if (!dtype_in(out[i]->dtype, DTYPES_TENSOR) || !shape_is_constant(&out[i]->shape))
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
    if (call->node->op->flags & OP_MAKES_STRINGS)
        return false;
    for (int i = 0; i < call->node->input_count; i++)
        if (call->in[i] && !call->in[i]->data)
            return call->node->op->flags & OP_READS_SHAPE;
    return !(call->node->op->flags & OP_RANDOM);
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
    return call_goes_on(call) && ok; /* a plan is kept, so it must hold no half-made value */
}

static bool plan_unit(struct planner *planner, const struct unit *unit)
{
    struct call call;
    if (!infer_unit(planner, unit, &call))
        return call_blame(&call);
    enum op_flags flags = unit->node->op->flags;
    if (flags & OP_VIEW || (flags & OP_VIEW_IF_EMPTY && tensor_count(call.in[1]) == 0)) {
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
    planner_add_step(planner, unit, &call);
    return true;
}

static bool build(void *context)
{
    struct planner *planner = context;
    const struct stage *stage = planner->request->stage;
    planner->scratch.on_failure = planner->memory.on_failure;
    struct plan *plan = planner->plan = arena_new(&planner->memory, struct plan, 1);
    plan->key = planner->request->key;
    plan->key.bytes = arena_copy(&planner->memory, plan->key.bytes, plan->key.size_bytes);
    planner->locals = arena_new(&planner->scratch, struct local, stage->local_count);

    for (int i = 0; i < stage->input_count; i++) {
        struct local *local = &planner->locals[stage->inputs[i].local];
        *local = (struct local){planner->request->inputs[i], new_buffer(planner, PLACE_INPUT, i)};
        if (!stage->inputs[i].decides_shape)
            local->tensor.data = NULL;
        else if (!local->tensor.data)
            local->tensor.data = local; /* an empty tensor is known, whatever its address */
    }
    for (int i = 0; i < stage->unit_count; i++)
        if (!team_goes_on(&planner->request->team, planner->error) ||
            !plan_unit(planner, &stage->units[i]))
            return false;

    planner_fetch_outputs(planner);
    planner_lay_out(planner);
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
    static _Atomic uint64_t last_serial;
    planner.plan->serial = ++last_serial;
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
