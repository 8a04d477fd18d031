/*
 * TensorFlow carries everything round its loops: weights, counters, and lists that are filled an
 * element at a time. Here those become captures, the number of the pass, and stacked outputs.
 */
#include "engine/import/tensorflow/loop.h"

enum role { CARRIED, UNCHANGED, COUNTER, STACKED, LAST_ONLY };

/* A value that may change. A list has two: its elements, and then its length. */
struct slot {
    struct value *initial, *final; /* outside the body */
    struct value type;             /* true of it in every pass, for all that is known yet */
    struct value *in, *out;
    enum role role;
};

struct variable {
    struct slot *slot; /* NULL if it is passed on */
    struct list *list;
};

struct building {
    const struct loop *loop;
    struct reader *reader;
    struct place *outer, *body;
    struct variable *variables;
    struct slot *slots;
    int slot_count;
    struct item **in, **out;

    /* What the test says: each of `limits` is above the number of the pass, and perhaps more. */
    struct value *test, **limits, *trips;
    int limit_count;
    bool tests_more;
};

/* ---- The body -------------------------------------------------------------------------------- */

static void add_slot(struct building *building, struct value *initial)
{
    struct slot *slot = &building->slots[building->slot_count++];
    *slot = (struct slot){initial, .type = *initial};
    value_generalize(&slot->type, initial);
}

static void make_slots(struct building *building)
{
    const struct loop *loop = building->loop;
    struct reader *reader = building->reader;
    for (int i = 0; i < loop->count; i++) {
        struct item *item = loop->initial[i];
        bool is_value = item->kind == ITEM_TENSOR || item->kind == ITEM_LIST ||
                        (item->resource && item->resource->is_reference);
        if (loop->is_passed_on[i] || !is_value)
            continue;
        building->variables[i].slot = &building->slots[building->slot_count];
        if (item->kind != ITEM_LIST) {
            add_slot(building, item_tensor(reader, building->outer, item));
            continue;
        }
        struct list list = list_as_sequence(reader, building->outer, item);
        building->variables[i].list = arena_copy(reader->arena, &list, sizeof list);
        add_slot(building, list.elements);
        add_slot(building, list.length);
    }
}

static struct item *item_of_variable(const struct building *building, struct place *place,
                                     struct variable variable, struct value *first,
                                     struct value *second)
{
    if (!variable.list)
        return item_of(building->reader, place, first);
    struct list list = *variable.list;
    list.elements = first;
    list.length = second;
    return item_of_list(building->reader, place, list);
}

static bool run_body(struct building *building)
{
    const struct loop *loop = building->loop;
    struct place *body = building->body = place_nested(building->reader, building->outer);
    struct graph *graph = body->frame.builder.graph;
    graph_add_input(graph, NULL)->tensor = (struct tensor){DTYPE_I64};
    graph_add_input(graph, NULL)->tensor = (struct tensor){DTYPE_BOOL};
    for (int i = 0; i < building->slot_count; i++)
        building->slots[i].in = graph_add_input_like(graph, &building->slots[i].type);
    for (int i = 0; i < loop->count; i++) {
        struct variable variable = building->variables[i];
        building->in[i] = !variable.slot
                              ? loop->initial[i]
                              : item_of_variable(building, body, variable, variable.slot->in,
                                                 variable.list ? variable.slot[1].in : NULL);
    }
    struct item *test;
    if (!loop->test(loop, body, building->in, &test))
        return false;
    building->tests_more = body->checked;
    body->checked = NULL;
    if (!loop->body(loop, body, building->in, building->out))
        return false;
    if (!building->reader->import->problems)
        building->test = item_tensor(building->reader, body, test);
    return !body->frame.builder.failed;
}

/* Takes in what a pass makes of the variables. Sets `is_news` if their types were too narrow. */
static bool learn(struct building *building, bool *is_news)
{
    struct reader *reader = building->reader;
    *is_news = false;
    for (int i = 0; i < building->loop->count; i++) {
        struct variable variable = building->variables[i];
        struct item *out = building->out[i];
        if (variable.list) {
            struct list list = list_as_sequence(reader, building->body, out);
            variable.slot[0].out = list.elements;
            variable.slot[1].out = list.length;
            *is_news |= list_generalize(variable.list, &list);
        } else if (variable.slot) {
            variable.slot->out = item_tensor(reader, building->body, out);
        } else if (!building->loop->is_passed_on[i] && out->resource != building->in[i]->resource) {
            return reader_refuse(reader, "which variable or table it uses changes between passes");
        }
    }
    for (int i = 0; i < building->slot_count; i++)
        *is_news |= carried_generalize(&building->slots[i].type, building->slots[i].out);
    return !building->body->frame.builder.failed;
}

/* ---- Roles ----------------------------------------------------------------------------------- */

static bool is_scalar(const struct value *value, double number)
{
    double found;
    return value_rank(value) == 0 && value_as_scalar(value, &found) && found == number;
}

static bool counts_passes(const struct slot *slot)
{
    const struct node *sum = value_made_by(slot->out, "Add");
    return sum && dtype_in(slot->in->tensor.dtype, DTYPES(I32) | DTYPES(I64)) &&
           is_scalar(slot->initial, 0) &&
           ((sum->inputs[0] == slot->in && is_scalar(sum->inputs[1], 1)) ||
            (sum->inputs[1] == slot->in && is_scalar(sum->inputs[0], 1)));
}

/* The slot whose input a value of the body is, or NULL. Slots' inputs are made one after another.
 */
static const struct slot *slot_of(const struct building *building, const struct value *value)
{
    int place = building->slot_count ? value->id - building->slots[0].in->id : -1;
    return place >= 0 && place < building->slot_count ? &building->slots[place] : NULL;
}

static bool is_counter(const struct building *building, const struct value *value)
{
    const struct slot *slot = slot_of(building, value);
    return slot && counts_passes(slot);
}

/* A counter is never negative, and passes look for the Gathers that it indexes. */
static void drop_checks_of_counters(const struct building *building)
{
    struct graph *graph = building->body->frame.builder.graph;
    graph_each_node(node, graph)
        if (node_is(node, "Require") && is_counter(building, node->inputs[0]) &&
            strcmp(attr_string(node, "rule"), INDEX_RULE) == 0)
            value_replace(graph, node->outputs[0], node->inputs[0]);
}

/* What a value of the body is outside it, if it is the same in every pass; or NULL. */
static struct value *find_outside(const struct building *building, const struct value *value)
{
    const struct frame *frame = &building->body->frame;
    const struct slot *slot = slot_of(building, value);
    if (value_is_constant(value))
        return graph_share_constant(frame->parent->builder.graph, &value->tensor);
    for (int i = 0; i < frame->capture_count; i++)
        if (frame->captures[i].inner == value)
            return frame->captures[i].outer;
    return slot && slot->in == slot->out ? slot->initial : NULL;
}

static void read_test(struct building *building, const struct value *test, int depth)
{
    enum { MOST_DEPTH = 3 };
    struct builder *builder = &building->outer->frame.builder;
    const struct node *both = depth < MOST_DEPTH ? value_made_by(test, "And") : NULL,
                      *less = value_made_by(test, "Less");
    struct value *limit = less && is_counter(building, less->inputs[0])
                              ? find_outside(building, less->inputs[1])
                              : NULL;
    for (int i = 0; both && i < 2; i++)
        read_test(building, both->inputs[i], depth + 1);
    if (!limit || value_rank(limit) != 0) {
        building->tests_more |= !both && !is_scalar(test, 1);
        return;
    }
    limit = emit_cast(builder, limit, DTYPE_I64);
    building->limits =
        arena_grow(building->reader->arena, building->limits, building->limit_count, sizeof limit);
    building->limits[building->limit_count++] = limit;
    if (!building->trips || !sizes_are_same(building->trips, limit))
        building->trips = building->trips ? emit(builder, "Min", building->trips, limit) : limit;
}

/* An empty list that gets one element in each pass, and is not read, need not be carried. */
static enum role role_of_list(const struct building *building, const struct slot *slot)
{
    const struct node *put = value_sole_user(slot->in);
    const struct slot *length = slot + 1;
    if (!node_is(put, "ListPut") || put->outputs[0] != slot->out || slot->out->user_count != 1 ||
        length->in != length->out || !value_made_by(slot->initial, "SequenceEmpty"))
        return CARRIED;
    if (is_scalar(put->inputs[1], 0) && is_scalar(length->initial, 1))
        return LAST_ONLY;
    for (int i = 0; is_counter(building, put->inputs[1]) && i < building->limit_count; i++)
        if (sizes_are_same(building->limits[i], length->initial))
            return STACKED;
    return CARRIED;
}

static void choose_roles(struct building *building)
{
    for (int i = 0; i < building->slot_count; i++) {
        struct slot *slot = &building->slots[i];
        slot->role = slot->in == slot->out                          ? UNCHANGED
                     : counts_passes(slot) && !building->tests_more ? COUNTER
                                                                    : CARRIED;
    }
    for (int i = 0; i < building->loop->count; i++) {
        struct slot *slot = building->variables[i].slot;
        const struct list *list = building->variables[i].list;
        if (!list || slot->role != CARRIED)
            continue;
        bool has_one_shape = list->written.rank != RANK_UNKNOWN && shape_is_valid(&list->written);
        if (has_one_shape || !building->loop->is_taken_apart[i])
            slot->role = role_of_list(building, slot);
    }
}

/* ---- The node -------------------------------------------------------------------------------- */

static struct value *run_test(const struct building *building, struct place *place,
                              struct item **in)
{
    struct item *test;
    if (!building->loop->test(building->loop, place, in, &test)) {
        place->frame.builder.failed = true;
        return graph_add_value(place->frame.builder.graph);
    }
    return emit_cast(&place->frame.builder, item_tensor(building->reader, place, test), DTYPE_BOOL);
}

/* The body's outputs so far are the condition and every slot's. Only those that it needs stay. */
static void rewire_body(struct building *building)
{
    struct place *body = building->body;
    struct builder *builder = &body->frame.builder;
    struct graph *graph = builder->graph;
    struct node *sink = &graph->sink;
    int count = building->slot_count, kept = 2;
    for (int i = 0; i < count; i++) {
        struct slot *slot = &building->slots[i];
        if (slot->role == STACKED || slot->role == LAST_ONLY)
            node_set_input(graph, sink, 1 + i, slot->out->producer->inputs[3]);
        builder->before = graph->first;
        if (slot->role == COUNTER)
            value_replace(graph, slot->in,
                          emit_cast(builder, graph->inputs[0], slot->in->tensor.dtype));
        if (slot->role == UNCHANGED)
            value_replace(graph, slot->in,
                          place_capture(building->reader, body, building->outer, slot->initial));
    }
    for (int i = 2; i < graph->input_count; i++)
        if (i >= 2 + count || building->slots[i - 2].role == CARRIED)
            graph->inputs[kept++] = graph->inputs[i];
    graph->input_count = kept;

    for (int i = 0; i < count; i++) {
        building->slots[i].out = sink->inputs[1 + i];
        node_set_input(graph, sink, 1 + i, NULL);
    }
    sink->input_count = 1;
    for (int i = 0; i < count; i++)
        if (building->slots[i].role == CARRIED)
            graph_add_output(graph, building->slots[i].out);
    for (int i = 0; i < count; i++)
        if (building->slots[i].role >= STACKED)
            graph_add_output(graph, building->slots[i].out);
    if (body->checked)
        graph_add_output(graph, body->checked);
}

/* Elements that no pass has put in are zeros. */
static struct value *finish_stack(const struct building *building, const struct slot *slot,
                                  struct value *stack)
{
    struct builder *builder = &building->outer->frame.builder;
    struct value *length = slot[1].initial, *zero = emit_int(builder, 0);
    double trips;
    if (slot->role == LAST_ONLY)
        stack = emit_slice(builder, stack, 0, emit_int(builder, -1), emit_int(builder, INT64_MAX));
    if (building->trips && !building->tests_more &&
        (slot->role == STACKED ? sizes_are_same(building->trips, length)
                               : value_as_scalar(building->trips, &trips) && trips > 0))
        return stack;
    struct value *missing = emit(builder, "Sub", length, emit_dim(builder, stack, 0));
    return emit(builder, "Pad", stack, emit_concat(builder, 0, VALUES(zero, missing)), NULL, zero);
}

static void emit_node_of_loop(struct building *building, struct value *condition)
{
    struct builder *builder = &building->outer->frame.builder;
    struct frame *frame = &building->body->frame;
    struct value **inputs = arena_new(building->reader->arena, struct value *,
                                      2 + building->slot_count + frame->capture_count);
    int count = 2, output_count = frame->builder.graph->sink.input_count - 1;
    inputs[0] = building->trips;
    inputs[1] = condition;
    for (int i = 0; i < building->slot_count; i++)
        if (building->slots[i].role == CARRIED)
            inputs[count++] = building->slots[i].initial;
    int carried = count - 2;
    count += place_close(building->body, inputs + count);
    if (output_count == 0) {
        graph_release(frame->builder.graph);
        return;
    }
    struct value **next =
                     emit_node(builder, "Loop",
                               ATTRS(frame_as_attr("body", frame), ATTR_INT("carried", carried)),
                               inputs, count, output_count),
                 **next_stack = next + carried;
    for (struct slot *slot = building->slots; slot < building->slots + building->slot_count; slot++)
        slot->final = slot->role == CARRIED   ? *next++
                      : slot->role >= STACKED ? finish_stack(building, slot, *next_stack++)
                                              : NULL;
    if (building->body->checked)
        place_check(building->outer, *next_stack, "");
}

static void give_results(struct building *building, struct item **results)
{
    struct builder *builder = &building->outer->frame.builder;
    for (struct slot *slot = building->slots; slot < building->slots + building->slot_count;
         slot++) {
        if (slot->role == UNCHANGED)
            slot->final = slot->initial;
        if (slot->role == COUNTER)
            slot->final = emit_cast(
                builder, emit(builder, "Max", building->trips, emit_scalar(builder, DTYPE_I64, 0)),
                slot->in->tensor.dtype);
    }
    for (int i = 0; i < building->loop->count; i++) {
        struct variable variable = building->variables[i];
        if (variable.list)
            variable.list->is_stacked = variable.slot->role >= STACKED;
        results[i] =
            !variable.slot
                ? building->loop->initial[i]
                : item_of_variable(building, building->outer, variable, variable.slot->final,
                                   variable.list ? variable.slot[1].final : NULL);
    }
}

static bool finish(struct building *building, struct item **results)
{
    struct builder *inner = &building->body->frame.builder,
                   *outer = &building->outer->frame.builder;
    read_test(building, building->test, 0);
    building->tests_more |= !building->trips;
    struct value *condition =
        building->tests_more ? run_test(building, building->outer, building->loop->initial) : NULL;
    if (outer->failed)
        return false;
    graph_add_output(inner->graph, condition ? run_test(building, building->body, building->out)
                                             : emit_scalar(inner, DTYPE_BOOL, 1));
    for (int i = 0; i < building->slot_count; i++)
        graph_add_output(inner->graph, building->slots[i].out);
    if (inner->failed)
        return false;
    drop_checks_of_counters(building);
    choose_roles(building);
    rewire_body(building);
    emit_node_of_loop(building, condition);
    give_results(building, results);
    return !inner->failed && !outer->failed;
}

/* The body is run for the initial types, and again for as long as that teaches something new. */
bool emit_loop(const struct loop *loop, struct item **results)
{
    struct reader *reader = loop->visit->reader;
    struct arena *arena = reader->arena;
    struct building building = {loop,
                                reader,
                                loop->visit->scope->place,
                                .variables = arena_new(arena, struct variable, loop->count),
                                .slots = arena_new(arena, struct slot, 2 * loop->count),
                                .in = arena_new(arena, struct item *, loop->count),
                                .out = arena_new(arena, struct item *, loop->count)};
    make_slots(&building);
    for (bool again = true; again;) {
        if (building.body)
            graph_release(building.body->frame.builder.graph);
        if (building.outer->frame.builder.failed || !run_body(&building))
            return false;
        if (reader->import->problems) {
            for (int i = 0; i < loop->count; i++)
                results[i] = item_new(reader, (struct item){ITEM_STAND_IN});
            return true;
        }
        if (!learn(&building, &again))
            return false;
    }
    return finish(&building, results);
}
