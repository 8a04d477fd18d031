/* What the `pipeline` key says by itself: its values, its members, and their order. */
#include "server/repository/servable/ensemble.h"

enum { MAX_PORTS = 4096 };

struct reader {
    struct ensemble *ensemble;
    struct arena *arena;
    struct error *error;
    struct map values; /* their places, by name */
};

static int find_value(const struct reader *reader, const char *name)
{
    const int *place = map_get(&reader->values, name);
    return place ? *place : NO_VALUE;
}

static int add_value(struct reader *reader, struct port port)
{
    struct ensemble *ensemble = reader->ensemble;
    int value = ensemble->value_count++;
    port.name = arena_printf(reader->arena, "%s", port.name);
    ensemble->ports = arena_grow(reader->arena, ensemble->ports, value, sizeof port);
    ensemble->makers = arena_grow(reader->arena, ensemble->makers, value, sizeof(int));
    ensemble->ports[value] = port;
    ensemble->makers[value] = NO_MEMBER;
    map_put(&reader->values, reader->arena, port.name,
            arena_copy(reader->arena, &value, sizeof value));
    return value;
}

/* ---- Inputs and outputs ---------------------------------------------------------------------- */

static bool read_type(struct config_value entry, struct port *port, struct error *error)
{
    const char *names[DTYPE_SEQUENCE] = {0};
    enum dtype dtypes[DTYPE_SEQUENCE];
    for (int number = 0, count = 0; number < DTYPE_SEQUENCE; number++)
        if (dtype_in(number, DTYPES_TENSOR))
            names[count] = dtype_name(dtypes[count] = number), count++;
    int choice = -1;
    struct config_value shape = config_get(entry, "shape");
    if (!config_choice(config_get(entry, "datatype"), names, &choice, error) ||
        !config_list(shape, 0, MAX_RANK, &port->shape.rank, error))
        return false;
    port->dtype = choice < 0 ? DTYPE_NONE : dtypes[choice];
    if (!shape.json)
        port->shape.rank = RANK_UNKNOWN;
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (!config_int64(config_at(shape, axis), -1, INT32_MAX, &port->shape.dims[axis], error))
            return false;
    return config_bool(config_get(entry, "optional"), &port->is_optional, error);
}

static bool read_port(struct reader *reader, struct config_value entry, bool is_input)
{
    struct error *error = reader->error;
    struct port port = {"", .shape.rank = RANK_UNKNOWN};
    const char *const *keys = is_input ? CONFIG_NAMES("name", "datatype", "shape", "optional")
                                       : CONFIG_NAMES("name", "datatype", "shape");
    bool is_name = json_is_string(entry.json);
    if ((!is_name && (!config_object(entry, keys, error) || !read_type(entry, &port, error))) ||
        !config_string(is_name ? entry : config_get(entry, "name"), &port.name, error))
        return false;
    if (!*port.name)
        return config_fail(entry, error, "it needs a name");
    if (find_value(reader, port.name) != NO_VALUE)
        return config_fail(entry, error, "'%s' is listed twice", port.name);
    add_value(reader, port);
    return true;
}

static bool read_ports(struct reader *reader, struct config_value list, bool are_inputs, int *count)
{
    if (!list.json)
        return config_fail(list, reader->error, "it is needed, as a list of names");
    if (!config_list(list, are_inputs ? 0 : 1, MAX_PORTS, count, reader->error))
        return false;
    for (int i = 0; i < *count; i++)
        if (!read_port(reader, config_at(list, i), are_inputs))
            return false;
    return true;
}

/* ---- Members --------------------------------------------------------------------------------- */

static bool read_wires(struct reader *reader, struct config_value map, struct wires *wires)
{
    if (!config_object(map, NULL, reader->error))
        return false;
    wires->items = arena_new(reader->arena, struct wiring, json_object_size(map.json));
    const char *port;
    json_t *unused;
    json_object_foreach(map.json, port, unused) {
        const char *name = "";
        if (!config_string(config_get(map, port), &name, reader->error))
            return false;
        int value = find_value(reader, name);
        if (value == NO_VALUE)
            value = add_value(reader, (struct port){name, .shape.rank = RANK_UNKNOWN});
        wires->items[wires->count++] =
            (struct wiring){arena_printf(reader->arena, "%s", port), value};
    }
    return true;
}

static bool read_member(struct reader *reader, struct config_value step, int index)
{
    struct ensemble *ensemble = reader->ensemble;
    struct member *member = &ensemble->members[index];
    struct error *error = reader->error;
    *member = (struct member){"", VERSION_LATEST};
    if (!config_object(step, CONFIG_NAMES("model", "version", "inputs", "outputs"), error) ||
        !config_string(config_get(step, "model"), &member->model, error) ||
        !config_int64(config_get(step, "version"), VERSION_LATEST, INT64_MAX, &member->version,
                      error) ||
        !read_wires(reader, config_get(step, "inputs"), &member->inputs) ||
        !read_wires(reader, config_get(step, "outputs"), &member->outputs))
        return false;
    if (!*member->model || member->outputs.count == 0)
        return config_fail(step, error,
                           "a step needs \"model\" and \"outputs\", such as {\"model\": \"net\", "
                           "\"inputs\": {\"x\": \"image\"}, \"outputs\": {\"y\": \"scores\"}}");
    member->model = arena_printf(reader->arena, "%s", member->model);
    for (int i = 0; i < member->outputs.count; i++) {
        int value = member->outputs.items[i].value;
        const char *name = ensemble->ports[value].name;
        if (value < ensemble->info.input_count)
            return config_fail(step, error, "'%s' is an input, so no step may make it", name);
        if (ensemble->makers[value] != NO_MEMBER)
            return config_fail(step, error, "'%s' is made twice: here, and by model '%s'", name,
                               ensemble->members[ensemble->makers[value]].model);
        ensemble->makers[value] = index;
    }
    return true;
}

static bool check_values(const struct reader *reader, struct config_value block)
{
    const struct ensemble *ensemble = reader->ensemble;
    bool *is_read = arena_new(reader->arena, bool, ensemble->value_count);
    for (int m = 0; m < ensemble->member_count; m++)
        for (int i = 0; i < ensemble->members[m].inputs.count; i++)
            is_read[ensemble->members[m].inputs.items[i].value] = true;
    for (int value = ensemble->value_count - 1; value >= 0; value--) {
        const char *name = ensemble->ports[value].name;
        if (value >= ensemble->info.input_count && ensemble->makers[value] == NO_MEMBER)
            return config_fail(block, reader->error, "no step makes '%s', and it is no input",
                               name);
        if (value < ensemble->info.input_count && !is_read[value])
            return config_fail(block, reader->error, "no step reads input '%s'", name);
    }
    return true;
}

/* ---- Their order ----------------------------------------------------------------------------- */

enum { UNSEEN = -1, ON_PATH = -2 };

struct sorter {
    const struct ensemble *ensemble;
    int *places; /* for each member: where it goes, or one of the above */
    int count;
    struct error *error;
};

static bool place_member(struct sorter *sorter, int index)
{
    const struct ensemble *ensemble = sorter->ensemble;
    const struct member *member = &ensemble->members[index];
    sorter->places[index] = ON_PATH;
    for (int i = 0; i < member->inputs.count; i++) {
        int value = member->inputs.items[i].value, maker = ensemble->makers[value];
        if (maker != NO_MEMBER && sorter->places[maker] == ON_PATH)
            return error_fail(sorter->error, ERROR_INVALID,
                              "the steps make a cycle: model '%s' reads '%s', which model '%s' can "
                              "make only after it",
                              member->model, ensemble->ports[value].name,
                              ensemble->members[maker].model);
        if (maker != NO_MEMBER && sorter->places[maker] == UNSEEN && !place_member(sorter, maker))
            return false;
    }
    sorter->places[index] = sorter->count++;
    return true;
}

static bool sort_members(struct reader *reader, struct config_value steps)
{
    struct ensemble *ensemble = reader->ensemble;
    int count = ensemble->member_count;
    struct sorter sorter = {ensemble, arena_new(reader->arena, int, count), .error = reader->error};
    for (int m = 0; m < count; m++)
        sorter.places[m] = UNSEEN;
    for (int m = 0; m < count; m++) {
        if (sorter.places[m] == UNSEEN && !place_member(&sorter, m))
            return config_wrap(steps, reader->error);
    }
    struct member *sorted = arena_new(reader->arena, struct member, count);
    for (int m = 0; m < count; m++)
        sorted[sorter.places[m]] = ensemble->members[m];
    ensemble->members = sorted;
    for (int value = ensemble->info.input_count; value < ensemble->value_count; value++)
        ensemble->makers[value] = sorter.places[ensemble->makers[value]];
    return true;
}

bool ensemble_read(struct ensemble *ensemble, struct config_value block, struct arena *arena,
                   struct error *error)
{
    *ensemble = (struct ensemble){.info.platform = "ensemble"};
    struct reader reader = {ensemble, arena, error};
    struct model_info *info = &ensemble->info;
    struct config_value steps = config_get(block, "steps");
    if (!config_object(block, CONFIG_NAMES("inputs", "outputs", "steps"), error) ||
        !read_ports(&reader, config_get(block, "inputs"), true, &info->input_count) ||
        !read_ports(&reader, config_get(block, "outputs"), false, &info->output_count) ||
        !config_list(steps, 1, MAX_MEMBERS, &ensemble->member_count, error))
        return false;
    ensemble->members = arena_new(arena, struct member, ensemble->member_count);
    for (int m = 0; m < ensemble->member_count; m++)
        if (!read_member(&reader, config_at(steps, m), m))
            return false;
    info->inputs = ensemble->ports;
    info->outputs = ensemble->ports + info->input_count;
    return check_values(&reader, block) && sort_members(&reader, steps);
}

void ensemble_warn_of_keys(struct config_value root, struct text *warnings)
{
    for (const char *const *key =
             CONFIG_NAMES("devices", "placement", "precision", "overridable", "intra_op_threads",
                          "inter_op_threads", "disabled_passes", "memory_limit_bytes");
         *key; key++)
        if (config_get(root, *key).json)
            text_printf(warnings, "\"%s\" has no effect on a pipeline; give it to the members\n",
                        *key);
}
