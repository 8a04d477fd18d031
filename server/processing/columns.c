/* Names the columns of inputs that are matrices, so that a row may be given as an object. */
#include "server/processing/columns.h"

#include "server/processing/processor.h"

#include <limits.h>

struct span column_identifier(struct span column, char name[MAX_IDENTIFIER_BYTES])
{
    if (column.size >= MAX_IDENTIFIER_BYTES)
        return column;
    size_t size = column.size > 0 && isdigit((unsigned char)column.data[0]);
    *name = '_';
    for (size_t i = 0; i < column.size; i++) {
        unsigned char byte = column.data[i];
        name[size++] = byte > 0x7f || byte == '+' || isalnum(byte) ? column.data[i] : '_';
    }
    return (struct span){name, size};
}

static bool check_names(struct config_value list, struct error *error)
{
    int count = 0;
    bool ok = config_list(list, 1, INT_MAX, &count, error);
    for (int i = 0; ok && i < count; i++)
        ok = config_string(config_at(list, i), &(const char *){NULL}, error);
    return ok;
}

/* A list of names, or for a model with several inputs an object of such lists. */
static bool check(struct config_value block, struct error *error)
{
    if (!json_is_object(block.json))
        return check_names(block, error);
    for (void *at = json_object_iter(block.json); at; at = json_object_iter_next(block.json, at))
        if (!check_names(config_get(block, json_object_iter_key(at)), error))
            return false;
    return true;
}

static bool name_columns(struct config_value list, struct port *port, const struct binding *binding)
{
    int count = (int)json_array_size(list.json);
    const struct shape *shape = &port->shape;
    if (shape->rank != RANK_UNKNOWN &&
        (shape->rank != 2 || (shape->dims[1] >= 0 && shape->dims[1] != count)))
        return config_fail(list, binding->error,
                           "it has %d names, but input '%s' has the shape %s, not [rows,%d]", count,
                           port->name, shape_string(shape), count);
    const char **names = arena_new(binding->arena, const char *, count);
    for (int i = 0; i < count; i++)
        names[i] =
            arena_printf(binding->arena, "%s", json_string_value(json_array_get(list.json, i)));
    port->labels = names;
    port->label_count = count;
    binding->pipeline->is_tabular = true;
    return true;
}

static bool read_block(struct config_value block, const struct binding *binding)
{
    const struct pipeline *pipeline = binding->pipeline;
    if (json_is_array(block.json))
        return pipeline->inputs.count == 1
                   ? name_columns(block, pipeline->ports, binding)
                   : config_fail(block, binding->error,
                                 "the model has %d inputs, %s; give a list for each that is a "
                                 "matrix, as in {\"INPUT\": [\"age\", \"income\"]}",
                                 pipeline->inputs.count, names_string(&pipeline->inputs));
    if (!config_object(block, pipeline->inputs.items, binding->error))
        return false;
    for (int i = 0; i < pipeline->inputs.count; i++) {
        struct config_value list = config_get(block, pipeline->ports[i].name);
        if (list.json && !name_columns(list, &pipeline->ports[i], binding))
            return false;
    }
    return true;
}

static bool bind(struct config_value block, const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    if (!read_block(block, binding))
        return false;
    int count = 0;
    for (int i = 0; i < pipeline->inputs.count; i++)
        count += pipeline->ports[i].label_count;
    struct column *columns = arena_new(binding->arena, struct column, count), *next = columns;
    for (int i = 0; i < pipeline->inputs.count; i++)
        for (int place = 0; place < pipeline->ports[i].label_count; place++)
            *next++ = (struct column){pipeline->ports[i].labels[place], i, place};
    pipeline->columns = columns;
    pipeline->column_names = names_index(&columns->name, count, sizeof *columns, binding->arena);
    for (int i = 0; block.json && i < count; i++)
        if (names_find(&pipeline->column_names, span_of(columns[i].name)) != i)
            return config_fail(block, binding->error, "two columns are named '%s'",
                               columns[i].name);
    return true;
}

const struct processor COLUMNS_PROCESSOR = {"columns", check, bind};
