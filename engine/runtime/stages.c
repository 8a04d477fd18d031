/*
 * The planner can work out a value if it depends on shapes and constants alone. Where an operator
 * needs any other value to know its output shapes, a stage ends, and the next is planned for the
 * value that the run has by then produced.
 */
#include "engine/runtime/stages.h"

struct usage {
    bool depends_on_data;
    int made_in, last_used_in; /* stages; NO_INDEX is before the first */
    int slot;

    /* These hold for one stage at a time. */
    int numbered_in, local;
    int decides_shape_in;
};

struct cutter {
    struct program *program;
    struct arena *arena;
    struct usage *usages; /* by value id */
};

static struct usage *usage_of(const struct cutter *cutter, const struct value *value)
{
    return value && (value->producer || value->is_input) ? &cutter->usages[value->id] : NULL;
}

static bool is_dynamic(const struct unit *unit)
{
    return unit->node->op->flags & OP_DYNAMIC;
}

/* Whether a shape of the unit depends on data that is made in stage `since` or later. */
static bool is_shaped_by_data(const struct cutter *cutter, const struct unit *unit, int since)
{
    for (int i = 0; i < unit->node->input_count; i++) {
        const struct usage *usage = usage_of(cutter, unit->node->inputs[i]);
        if (usage && unit->node->op->shape_inputs & INPUT(i) && usage->depends_on_data &&
            usage->made_in >= since)
            return true;
    }
    return false;
}

static bool must_cut_before(const struct cutter *cutter, const struct unit *unit)
{
    int stage = cutter->program->stage_count - 1;
    if (stage < 0 || is_dynamic(unit) || is_dynamic(unit - 1) ||
        is_shaped_by_data(cutter, unit, stage))
        return true;
    /* A body that slices by its counter needs a plan per iteration, but only for the slice. */
    return cutter->program->graph->parent && is_shaped_by_data(cutter, unit - 1, NO_INDEX);
}

static void place_unit(const struct cutter *cutter, struct unit *unit)
{
    struct program *program = cutter->program;
    if (must_cut_before(cutter, unit)) {
        program->stages = arena_grow(cutter->arena, program->stages, program->stage_count,
                                     sizeof *program->stages);
        program->stages[program->stage_count++] = (struct stage){unit};
    }
    int stage = program->stage_count - 1;
    program->stages[stage].unit_count++;

    const struct node *node = unit->node;
    bool depends_on_data = is_dynamic(unit) || node->op->flags & (OP_MAKES_STRINGS | OP_RANDOM);
    for (int i = 0; i < node->input_count; i++) {
        struct usage *usage = usage_of(cutter, node->inputs[i]);
        if (usage) {
            usage->last_used_in = stage;
            depends_on_data |= usage->depends_on_data && !(node->op->flags & OP_READS_SHAPE);
        }
    }
    for (int i = 0; i < node->output_count; i++) {
        struct usage *usage = usage_of(cutter, node->outputs[i]);
        if (usage) {
            usage->depends_on_data = depends_on_data;
            usage->made_in = usage->last_used_in = stage;
        }
    }
}

static void mark_shape_deciders(const struct cutter *cutter, int index)
{
    const struct stage *stage = &cutter->program->stages[index];
    for (struct unit *unit = stage->units + stage->unit_count; unit-- > stage->units;) {
        const struct node *node = unit->node;
        for (int i = 0; i < node->output_count; i++)
            unit->decides_shape |=
                node->outputs[i] && usage_of(cutter, node->outputs[i])->decides_shape_in == index;
        bool needs_all = unit->decides_shape && !(node->op->flags & OP_READS_SHAPE);
        for (int i = 0; i < node->input_count; i++) {
            struct usage *usage = usage_of(cutter, node->inputs[i]);
            if (usage && (needs_all || node->op->shape_inputs & INPUT(i)))
                usage->decides_shape_in = index;
        }
    }
}

static void add_crossing(const struct cutter *cutter, int index, struct usage *usage,
                         struct crossing **crossings, int *count)
{
    if (usage->slot == NO_INDEX)
        usage->slot = cutter->program->slot_count++;
    *crossings = arena_grow(cutter->arena, *crossings, *count, sizeof **crossings);
    (*crossings)[(*count)++] = (struct crossing){
        usage->local, usage->slot, usage->decides_shape_in == index, usage->last_used_in == index};
}

static int number_value(const struct cutter *cutter, int index, const struct value *value)
{
    struct stage *stage = &cutter->program->stages[index];
    struct usage *usage = usage_of(cutter, value);
    if (!usage)
        return NO_INDEX;
    if (usage->numbered_in != index) {
        usage->numbered_in = index;
        usage->local = stage->local_count++;
        if (usage->made_in != index)
            add_crossing(cutter, index, usage, &stage->inputs, &stage->input_count);
        else if (usage->last_used_in != index || is_dynamic(stage->units))
            add_crossing(cutter, index, usage, &stage->outputs, &stage->output_count);
    }
    return usage->local;
}

static void number_stage(const struct cutter *cutter, int index)
{
    const struct stage *stage = &cutter->program->stages[index];
    for (struct unit *unit = stage->units; unit < stage->units + stage->unit_count; unit++) {
        const struct node *node = unit->node;
        int *local = unit->locals =
            arena_new(cutter->arena, int, node->input_count + node->output_count);
        for (int i = 0; i < node->input_count; i++)
            *local++ = number_value(cutter, index, node->inputs[i]);
        for (int i = 0; i < node->output_count; i++)
            *local++ = number_value(cutter, index, node->outputs[i]);
    }
}

void stages_cut(struct program *program)
{
    const struct graph *graph = program->graph;
    struct cutter cutter = {program, graph->arena,
                            arena_new(graph->arena, struct usage, graph->value_count)};
    for (int i = 0; i < graph->value_count; i++)
        cutter.usages[i] =
            (struct usage){true, NO_INDEX, NO_INDEX, NO_INDEX, NO_INDEX, 0, NO_INDEX};
    for (int i = 0; i < graph->input_count; i++)
        cutter.usages[graph->inputs[i]->id].slot = program->slot_count++;

    for (int i = 0; i < program->unit_count; i++) {
        place_unit(&cutter, &program->units[i]);
        program->shares_inputs |= is_dynamic(&program->units[i]);
    }
    const struct node *sink = &graph->sink;
    for (int i = 0; i < sink->input_count; i++) {
        cutter.usages[sink->inputs[i]->id].last_used_in = program->stage_count;
        program->shares_inputs |= sink->inputs[i]->is_input;
    }

    for (int i = 0; i < program->stage_count; i++) {
        if (!is_dynamic(program->stages[i].units)) {
            program->stages[i].plans = plan_cache_create(graph->arena, program->uses_gpu);
            mark_shape_deciders(&cutter, i);
        }
        number_stage(&cutter, i);
    }
    program->output_slots = arena_new(graph->arena, int, sink->input_count);
    for (int i = 0; i < sink->input_count; i++)
        program->output_slots[i] = cutter.usages[sink->inputs[i]->id].slot;
}
