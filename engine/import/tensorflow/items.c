/* Items, and the graphs that their values belong to. */
#include "engine/import/tensorflow/bundle.h"

struct item *item_new(struct reader *reader, struct item item)
{
    return arena_copy(reader->arena, &item, sizeof item);
}

struct item *item_of(struct reader *reader, struct place *place, struct value *value)
{
    return item_new(reader, (struct item){ITEM_TENSOR, place, value});
}

struct item *item_fault(struct reader *reader)
{
    struct error *fault = arena_copy(reader->arena, reader->error, sizeof *fault);
    return item_new(reader, (struct item){ITEM_FAULT, .fault = fault});
}

static struct value *read_item(struct reader *reader, struct place *place, struct item *item)
{
    static struct item seeded = {ITEM_SEEDED};
    if (is_seed(item) && reader->phase == PHASE_SERVE)
        item = &seeded;
    if (item->resource && !(item = variable_content(reader, item)))
        return NULL;
    if (item->kind == ITEM_FAULT)
        *reader->error = *item->fault;
    else if (item->kind == ITEM_SEEDED)
        reader_refuse(reader, "it depends on a random generator whose state each request writes; "
                              "save the model with training=False");
    else if (item->kind != ITEM_TENSOR)
        reader_refuse(reader, "it is given a list, a handle or a dead branch in place of a tensor");
    if (item->kind != ITEM_TENSOR)
        return NULL;
    if (!item->value) {
        item->place = &reader->top;
        item->value =
            item->literal ? read_literal(reader, item->literal) : bundle_read(reader, item->saved);
    }
    return item->value ? place_capture(reader, place, item->place, item->value) : NULL;
}

struct value *item_tensor(struct reader *reader, struct place *place, struct item *item)
{
    struct builder *builder = &place->frame.builder;
    struct value *value = builder->failed ? NULL : read_item(reader, place, item);
    builder->failed |= !value;
    return value ?: graph_add_value(builder->graph);
}

struct value *visit_tensor(struct visit *visit, int input)
{
    return item_tensor(visit->reader, visit->scope->place, visit->in[input]);
}

const struct tensor *visit_constant(struct visit *visit, int input, const char *name)
{
    struct tf_node node = visit->node;
    node.in = (struct value *[]){visit_tensor(visit, input)};
    return tf_constant(&node, 0, name);
}

bool visit_give(struct visit *visit, int output, struct value *value)
{
    visit->out[output] = item_of(visit->reader, visit->scope->place, value);
    return true;
}

const struct body *visit_function(struct visit *visit, const char *attribute)
{
    const Tf__Attr *attr = tf_attr(visit->step->proto, attribute);
    return find_function(visit->reader, attr && attr->func ? attr->func->name : "");
}

/* ---- Places ---------------------------------------------------------------------------------- */

struct place *place_nested(struct reader *reader, struct place *parent)
{
    struct place *place = arena_new(reader->arena, struct place, 1);
    place->frame = frame_nested(&parent->frame);
    return place;
}

struct value *place_capture(struct reader *reader, struct place *place, const struct place *owner,
                            struct value *value)
{
    for (const struct frame *frame = &place->frame; frame; frame = frame->parent)
        if (frame == &owner->frame)
            return frame_capture(&place->frame, frame, value);
    if (!place->frame.builder.failed)
        reader_fail(reader, "it reads a value from inside a branch or a loop");
    place->frame.builder.failed = true;
    return graph_add_value(place->frame.builder.graph);
}

/* It looks at what is reduced to `truths`, in which a batch's rows are still apart. */
static void check_parts(struct place *place, struct value *truths, const char *message, int depth)
{
    enum { MOST_DEPTH = 4 };
    struct builder *builder = &place->frame.builder;
    const struct node *all = truths->producer;
    if (all && depth < MOST_DEPTH &&
        (node_is(all, "ReduceMin") || (node_is(all, "And") && value_rank(truths) == 0))) {
        for (int i = 0; i < 1 + node_is(all, "And"); i++)
            check_parts(place, all->inputs[i], message, depth + 1);
        return;
    }
    struct value *checked =
        emit_with(builder, "Assert", ATTRS(ATTR_STRING("message", message)), truths);
    if (!builder->failed && !value_is_constant(checked))
        place->checked = place->checked ? emit(builder, "And", place->checked, checked) : checked;
}

void place_check(struct place *place, struct value *truths, const char *message)
{
    check_parts(place, truths, message, 0);
}

int place_close(struct place *place, struct value **captures)
{
    struct frame *frame = &place->frame;
    struct graph *graph = frame->builder.graph;
    graph_prune(graph);
    int count = 0;
    for (int i = 0; i < frame->capture_count; i++)
        count += frame->captures[i].inner->is_input;
    graph->input_count -= count;
    count = 0;
    for (int i = 0; i < frame->capture_count; i++) {
        struct capture capture = frame->captures[i];
        if (capture.inner->is_input && capture.inner->user_count > 0) {
            graph->inputs[graph->input_count++] = capture.inner;
            captures[count++] = capture.outer;
        }
    }
    return count;
}
