#include "server/commands/score/score.h"

#include "server/processing/text/text.h"

static int64_t width_of(const struct shape *shape)
{
    int64_t width = shape->rank == RANK_UNKNOWN ? -1 : 1;
    for (int axis = 1; axis < shape->rank && width >= 0; axis++)
        width = shape->dims[axis] < 0 ? -1 : width * shape->dims[axis];
    return width;
}

struct field_list fields_of_rows(const struct pipeline *pipeline, struct arena *guarded)
{
    int column_count = pipeline->column_names.count;
    struct field_list list = {
        .items = arena_new(guarded, struct row_field, pipeline->inputs.count + column_count + 1),
        .is_text = text_info_of(pipeline),
        .has_columns = column_count > 0};
    if (list.is_text) {
        list.items[list.count++] = (struct row_field){"text", DTYPE_BYTES, false, 1, true};
        return list;
    }
    for (int input = 0; input < pipeline->inputs.count; input++) {
        const struct port *port = &pipeline->ports[input];
        struct row_field *first = &list.items[list.count];
        for (int c = 0; c < column_count; c++) {
            const struct column *column = &pipeline->columns[c];
            if (column->input != input)
                continue;
            first[column->place] =
                (struct row_field){column->name, port->dtype, false, 1, port->is_free_text};
            list.count++;
        }
        if (first == &list.items[list.count])
            list.items[list.count++] =
                (struct row_field){port->name, port->dtype, port->is_optional,
                                   width_of(&port->shape), port->is_free_text};
    }
    return list;
}
