/* A model's inputs and outputs. */
#include "engine/import/format.h"

static struct port *append(struct arena *arena, const struct port **ports, int *count,
                           const struct port *port)
{
    struct port *grown = arena_grow(arena, (struct port *)*ports, *count, sizeof *port);
    struct port *copy = &grown[(*count)++];
    *ports = grown;
    *copy = *port;
    copy->name = arena_printf(arena, "%s", port->name);
    for (int i = 0; i < MAX_RANK; i++)
        copy->dim_names[i] =
            port->dim_names[i] ? arena_printf(arena, "%s", port->dim_names[i]) : NULL;
    return copy;
}

static bool check_input(const struct port *port, struct error *error)
{
    if (port->dtype == DTYPE_NONE)
        return error_fail(error, ERROR_INVALID, "it has no type");
    struct shape smallest = port->shape;
    for (int i = 0; i < smallest.rank; i++)
        smallest.dims[i] = max_i64(smallest.dims[i], 0);
    return smallest.rank == RANK_UNKNOWN || shape_is_valid(&smallest) ||
           error_fail(error, ERROR_INVALID, "its shape is too large");
}

struct value *import_add_input(struct import *import, const struct port *port)
{
    if (!check_input(port, import->error))
        return NULL;
    struct graph *graph = import->graph;
    append(graph->arena, &import->info->inputs, &import->info->input_count, port);
    struct value *value = graph_add_input(graph, port->name);
    value->tensor = (struct tensor){port->dtype, port->shape};
    for (int i = 0; i < port->shape.rank; i++)
        if (port->shape.dims[i] < 0)
            value->tensor.shape.dims[i] = graph_new_symbol(graph);
    return value;
}

/* The constant itself is freed once nothing uses it, so the input keeps a copy. */
bool import_set_initial(struct import *import, struct value *input, const struct value *constant,
                        const char *what)
{
    if (!constant)
        return false;
    if (!tensor_fits(&constant->tensor, &input->tensor))
        return error_fail(
            import->error, ERROR_INVALID, "its %s is %s %s, which it is not declared to be", what,
            dtype_name(constant->tensor.dtype), shape_string(&constant->tensor.shape));
    struct tensor *initial = arena_new(import->graph->arena, struct tensor, 1);
    tensor_copy(initial, &constant->tensor, import->graph->arena);
    input->initial = initial;
    return true;
}

bool import_add_output(struct import *import, const struct port *port, struct value *value)
{
    enum dtype dtype = value->tensor.dtype ?: port->dtype;
    if (!dtype_in(dtype, DTYPES_TENSOR))
        return error_fail(import->error, ERROR_UNSUPPORTED, "it is not a tensor of a known type");
    struct model_info *info = import->info;
    struct port *added = append(import->graph->arena, &info->outputs, &info->output_count, port);
    added->dtype = dtype;
    added->is_optional = false;
    graph_add_output(import->graph, value);
    return true;
}
