#include "server/repository/servable/triton_ports.h"

#include "server/processing/shapes.h"
#include "server/repository/servable/ensemble.h"
#include "server/repository/servable/labels.h"

/* ---- Reshapes -------------------------------------------------------------------------------- */

static bool keeps_elements(const struct reshape *reshape)
{
    const struct shape *shapes[] = {&reshape->from, &reshape->to};
    int64_t free_counts[2] = {0}, products[2] = {1, 1};
    for (int i = 0; i < 2; i++) {
        for (int axis = 0; axis < shapes[i]->rank; axis++) {
            free_counts[i] += shapes[i]->dims[axis] < 0;
            products[i] *= shapes[i]->dims[axis] < 0 ? 1 : shapes[i]->dims[axis];
        }
    }
    return free_counts[0] == free_counts[1] && products[0] == products[1];
}

bool reshape_apply(const struct reshape *reshape, struct tensor *tensor, struct error *error)
{
    /* A client may know the model's own shape. */
    if (!shapes_may_be_same(&tensor->shape, &reshape->from))
        return tensor->dtype == DTYPE_NONE || shapes_may_be_same(&tensor->shape, &reshape->to) ||
               error_fail(error, ERROR_INVALID, "%s '%s' has shape %s, but " TRITON_FILE " says %s",
                          reshape->is_input ? "input" : "output", reshape->name,
                          shape_string(&tensor->shape), shape_string(&reshape->from));
    struct shape shape = reshape->to;
    for (int axis = 0, source = 0; axis < shape.rank; axis++) {
        while (shape.dims[axis] < 0 && reshape->from.dims[source] >= 0)
            source++;
        if (shape.dims[axis] < 0)
            shape.dims[axis] = tensor->shape.dims[source++];
    }
    tensor->shape = shape;
    return true;
}

static bool run_reshape(const void *state, const struct tensor *in, struct tensor *out,
                        const struct work *work)
{
    *out = *in;
    return reshape_apply(state, out, work->error);
}

/* ---- Matching the file's ports with the model's ---------------------------------------------- */

struct side {
    bool is_input;
    struct config_value list; /* in the file */
    int count;
    const struct port *ports; /* the model's, as are the next two */
    struct names names;
    struct port_match *declared;
};

static struct side side_of(const struct triton_ports *ports, bool is_input)
{
    const struct model_info *info = ports->signature->batching->info;
    struct side side = {
        is_input, config_get(config_root(&ports->config->file), is_input ? "input" : "output"),
        is_input ? info->input_count : info->output_count, is_input ? info->inputs : info->outputs,
        .declared = ports->ports + (is_input ? 0 : info->input_count)};
    if (ports->shown)
        side.names = names_index(side.count ? &side.ports->name : NULL, side.count,
                                 sizeof *side.ports, ports->arena);
    return side;
}

/* With no max_batch_size, Triton still gives rows to a model whose dims leave their axis out. */
static bool leaves_rows_out(const struct side *side)
{
    const json_t *entry = json_array_get(side->list.json, 0);
    int index = names_find(&side->names, span_of(string_at(entry, "name")));
    const struct shape *shape = index == NO_NAME ? NULL : &side->ports[index].shape;
    size_t rank = json_array_size(json_object_get(entry, "dims"));
    return shape && rank && !json_object_get(entry, "reshape") && shape->rank == (int)rank + 1 &&
           shape->dims[0] < 0;
}

static bool match_shape(const struct triton_ports *ports, const struct side *side,
                        struct config_value entry, int index)
{
    const struct port *port = &side->ports[index];
    struct config_value dims = config_get(entry, "dims"), block = config_get(entry, "reshape");
    struct shape outer, inner;
    if (!config_count(dims))
        return true;
    if (!triton_shape(dims, ports->has_rows, &outer, ports->error) ||
        !triton_shape(block.json ? config_get(block, "shape") : dims, ports->has_rows, &inner,
                      ports->error))
        return false;
    /* Triton has no scalars. */
    if (port->shape.rank == 0 && inner.rank == 1 && inner.dims[0] == 1)
        inner.rank = 0;
    if (!shapes_may_be_same(&inner, &port->shape))
        return config_fail(block.json ? block : dims, ports->error,
                           "that makes %s%s, but '%s' has the shape %s", shape_string(&inner),
                           ports->has_rows ? " with the axis that max_batch_size puts in front"
                                           : "",
                           port->name, shape_string(&port->shape));
    struct reshape reshape = {port->name, side->is_input, side->is_input ? outer : inner,
                              side->is_input ? inner : outer};
    if (!keeps_elements(&reshape))
        return config_fail(block, ports->error, "%s cannot have the elements of %s",
                           shape_string(&inner), shape_string(&outer));
    if (!shape_equal(&inner, &outer))
        side->declared[index].reshape = arena_copy(ports->arena, &reshape, sizeof reshape);
    return true;
}

static bool match_entry(const struct triton_ports *ports, const struct side *side, int number)
{
    struct config_value entry = config_at(side->list, number);
    int index = names_require(&side->names, side->is_input ? "input" : "output",
                              span_of(string_at(entry.json, "name")), ports->error);
    if (index == NO_NAME)
        return config_wrap(config_get(entry, "name"), ports->error);
    const struct port *port = &side->ports[index];
    if (side->declared[index].entry >= 0)
        return config_fail(entry, ports->error, "'%s' is listed twice", port->name);
    if (triton_dtype(entry.json) && triton_dtype(entry.json) != port->dtype)
        return config_fail(config_get(entry, "data_type"), ports->error, "'%s' is %s in the model",
                           port->name, dtype_name(port->dtype));
    if (json_is_true(json_object_get(entry.json, "optional")) && !port->is_optional)
        triton_warn_idle(config_get(entry, "optional"),
                         "the model needs the input; if that has an initializer, list it under "
                         "\"overridable\" in config.json",
                         ports->warnings);
    if (!match_shape(ports, side, entry, index))
        return false;
    side->declared[index].entry = number;
    return true;
}

static bool show_side(const struct triton_ports *ports, const struct side *side, bool fits)
{
    const char *key = side->is_input ? "input" : "output";
    json_t *list = json_object_get(ports->shown, key), *entries = json_object();
    bool ok = true;
    for (size_t i = 0; fits && i < json_array_size(list); i++)
        ok &= json_object_set(entries, string_at(json_array_get(list, i), "name"),
                              json_array_get(list, i)) == 0;
    return json_object_set_new(ports->shown, key, entries) == 0 && ok;
}

/* If any entry is wrong, the file is another model's, and none of its shapes is believed. */
static bool match_sides(struct triton_ports *ports, const struct side sides[2])
{
    bool fits = true;
    for (const struct side *side = sides; side < sides + 2; side++) {
        for (int i = 0; i < config_count(side->list); i++) {
            if (match_entry(ports, side, i))
                continue;
            if (!triton_excuse(ports->config, ports->warnings, ports->error))
                return false;
            fits = false;
        }
    }
    for (int i = 0; i < sides[0].count + sides[1].count; i++) {
        ports->ports[i].reshape = fits ? ports->ports[i].reshape : NULL;
        ports->has_reshapes |= ports->ports[i].reshape != NULL;
    }
    ports->is_declared &= fits;
    return (show_side(ports, &sides[0], fits) && show_side(ports, &sides[1], fits)) ||
           error_no_memory(ports->error);
}

static bool match(struct triton_ports *ports, const struct side sides[2])
{
    int64_t most = integer_at(ports->shown, "max_batch_size");
    ports->has_rows = most > 0 || leaves_rows_out(&sides[0]) || leaves_rows_out(&sides[1]);
    for (int i = 0; i < 2; i++)
        ports->is_declared |=
            json_object_get(json_array_get(sides[i].list.json, 0), "dims") != NULL;
    if (!match_sides(ports, sides))
        return false;
    int own_most = signature_max_batch_size(ports->signature);
    if (!ports->is_declared) {
        json_object_del(ports->shown, "max_batch_size");
        return true;
    }
    most = !ports->has_rows ? 0 : own_most ?: max_i64(most, 1);
    return json_object_set_new(ports->shown, "max_batch_size", json_integer(most)) == 0 ||
           error_no_memory(ports->error);
}

/* ---- The pipeline ---------------------------------------------------------------------------- */

/* Triton shows just the outputs that are listed, in their order. */
static int list_outer(struct triton_ports *ports, const struct side *side,
                      const struct port **outer)
{
    bool follows_list = !side->is_input && ports->config->is_strict && config_count(side->list);
    struct port *list = arena_new(ports->arena, struct port, side->count);
    for (int i = 0; i < side->count; i++) {
        struct port_match *declared = &side->declared[i];
        declared->place = follows_list ? declared->entry : i;
        ports->has_moved_outputs |= declared->place != i;
        if (declared->place < 0)
            continue;
        struct port *port = &list[declared->place];
        *port = side->ports[i];
        if (declared->reshape) {
            port->shape = side->is_input ? declared->reshape->from : declared->reshape->to;
            memset(port->dim_names, 0, sizeof port->dim_names);
        }
    }
    *outer = list;
    return follows_list ? config_count(side->list) : side->count;
}

/* The value that the model's step has for one of its ports. */
static int connect_port(const struct triton_ports *ports, const struct side *side, int index,
                        struct pipeline *pipeline)
{
    const struct port_match *declared = &side->declared[index];
    int outer = side->is_input ? declared->place : pipeline_output(pipeline, declared->place);
    if (declared->place >= 0 && !declared->reshape)
        return outer;
    struct port port = side->ports[index];
    port.name = arena_printf(ports->arena, "%s, as the model has it", port.name);
    int inner = pipeline_add_fact(pipeline, ports->arena,
                                  declared->place < 0 ? WHOLE_PIPELINE : outer, port);
    if (declared->reshape)
        pipeline_add_step(pipeline, ports->arena,
                          (struct pipeline_step){1, 1, side->is_input ? &outer : &inner,
                                                 side->is_input ? &inner : &outer,
                                                 .run = run_reshape, declared->reshape,
                                                 side->is_input ? STAGE_DECODE : STAGE_WRITE});
    return inner;
}

bool triton_ports_start(struct triton_ports *ports, struct pipeline *pipeline)
{
    const struct model_info *info = ports->signature->batching->info;
    int count = info->input_count + info->output_count;
    ports->ports = arena_new(ports->arena, struct port_match, count);
    for (int i = 0; i < count; i++)
        ports->ports[i].entry = -1;
    const struct side sides[] = {side_of(ports, true), side_of(ports, false)};
    if (ports->shown && !match(ports, sides))
        return false;
    ports->outer = *info;
    list_outer(ports, &sides[0], &ports->outer.inputs);
    ports->outer.output_count = list_outer(ports, &sides[1], &ports->outer.outputs);
    *pipeline = pipeline_start(&ports->outer, ports->arena);
    int *values = arena_new(ports->arena, int, count), *next = values;
    for (const struct side *side = sides; side < sides + 2; side++)
        for (int i = 0; i < side->count; i++)
            *next++ = connect_port(ports, side, i, pipeline);
    const struct signature *signature = ports->signature;
    pipeline_add_step(pipeline, ports->arena,
                      (struct pipeline_step){
                          info->input_count, info->output_count, values, values + info->input_count,
                          signature->ensemble ? NULL : signature->queue, signature->ensemble});
    return true;
}

/* ---- Labels ---------------------------------------------------------------------------------- */

static bool read_labels(const struct triton_ports *ports, struct config_value name,
                        struct string_list *labels, struct binding *binding)
{
    const struct manifest *manifest = ports->manifest;
    const char *file = json_string_value(name.json), *own_path = manifest_labels_path(manifest);
    const char *path = own_path && strcmp(file, basename(own_path)) == 0
                           ? own_path
                           : arena_printf(ports->arena, "%s/%s", manifest->model_folder, file);
    *labels = (struct string_list){0};
    if (!labels_read(path, labels, ports->arena, ports->error)) {
        *labels = (struct string_list){0};
        config_blame(name, ports->error);
        return triton_excuse(ports->config, ports->warnings, ports->error);
    }
    if (!binding->main_labels && (!own_path || path == own_path)) {
        binding->labels = binding->main_labels = labels;
        binding->labels_path = path;
    }
    return true;
}

bool triton_ports_bind(const struct triton_ports *ports, struct binding *binding)
{
    binding->runs_texts &= !ports->has_reshapes && !ports->has_moved_outputs;
    binding->model = ports->has_reshapes ? NULL : binding->model;
    if (ports->is_declared && (ports->has_rows || ports->has_reshapes))
        binding->has_rows = ports->has_rows;
    binding->ranks_whole = ports->is_declared && !ports->has_rows;
    struct side side = side_of(ports, false);
    struct string_list *labels =
        arena_new(ports->arena, struct string_list, ports->outer.output_count);
    binding->output_labels = labels;
    for (const struct port_match *port = side.declared; port < side.declared + side.count; port++) {
        const struct ensemble *ensemble = ports->signature->ensemble;
        if (ensemble && port->place >= 0 && !manifest_labels_path(ports->manifest))
            labels[port->place] = ensemble->labels[port - side.declared];
        if (port->entry < 0)
            continue;
        struct config_value name = config_get(config_at(side.list, port->entry), "label_filename");
        if (json_string_length(name.json) &&
            !read_labels(ports, name, &labels[port->place], binding))
            return false;
    }
    return true;
}
