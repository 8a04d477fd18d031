#include "engine/import/frame.h"

#include <stdio.h>

struct frame frame_nested(struct frame *parent)
{
    const struct builder *outer = &parent->builder;
    return (struct frame){{graph_create_child(outer->graph), NULL, outer->name, outer->error},
                          parent};
}

struct value *frame_capture(struct frame *frame, const struct frame *owner, struct value *value)
{
    if (frame == owner)
        return value;
    struct value *outer = frame_capture(frame->parent, owner, value);
    char key[16];
    int length = snprintf(key, sizeof key, "%d", outer->id);
    struct value *inner = map_get(&frame->inner_by_id, key);
    if (inner)
        return inner;

    struct graph *graph = frame->builder.graph;
    inner = value_is_constant(outer) ? graph_share_constant(graph, &outer->tensor)
                                     : graph_add_input_like(graph, outer);
    frame->captures =
        arena_grow(graph->arena, frame->captures, frame->capture_count, sizeof *frame->captures);
    frame->captures[frame->capture_count++] = (struct capture){outer, inner};
    map_put(&frame->inner_by_id, graph->arena, arena_copy(graph->arena, key, length), inner);
    return inner;
}

int frame_list_captures(const struct frame *frame, struct value **values)
{
    int count = 0;
    for (int i = 0; i < frame->capture_count; i++)
        if (!value_is_constant(frame->captures[i].inner))
            values[count++] = frame->captures[i].outer;
    return count;
}

bool carried_generalize(struct value *type, const struct value *next)
{
    struct value old = *type;
    value_generalize(type, next);
    return old.tensor.dtype != type->tensor.dtype || old.item_dtype != type->item_dtype ||
           !shape_equal(&old.tensor.shape, &type->tensor.shape);
}

struct attr frame_as_attr(const char *name, const struct frame *frame)
{
    return (struct attr){name, ATTR_KIND_GRAPH, .graph = frame->builder.graph};
}
