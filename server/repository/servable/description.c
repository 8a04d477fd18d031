#include "server/repository/servable/description.h"

#include "server/common/utf8.h"
#include "server/repository/servable/ensemble.h"

/* A free dimension is its name, or -1 if it has none. */
static json_t *ports_json(const struct port *ports, int count)
{
    json_t *list = json_array();
    for (const struct port *port = ports; port < ports + count; port++) {
        json_t *shape = port->shape.rank == RANK_UNKNOWN ? json_null() : json_array();
        for (int axis = 0; axis < port->shape.rank; axis++) {
            const char *name = port->shape.dims[axis] < 0 ? port->dim_names[axis] : NULL;
            json_array_append_new(shape,
                                  name ? utf8_json(name) : json_integer(port->shape.dims[axis]));
        }
        json_array_append_new(list, json_pack("{s:o, s:s, s:o}", "name", utf8_json(port->name),
                                              "datatype", dtype_name(port->dtype), "shape", shape));
    }
    return list;
}

json_t *servable_describe(const struct servable *servable, const struct scheduler *scheduler)
{
    static const char *const RULES[] = {
        [ROWS_WHOLE] = "none", [ROWS_MERGED] = "merged", [ROWS_ONE_BY_ONE] = "row_by_row"};
    const struct signature *signature = servable->signatures;
    const struct model_info *info = signature->batching->info;
    json_t *devices = json_array();
    for (int i = 0; i < MAX_DEVICES; i++)
        if (signature->devices >> i & 1)
            json_array_append_new(devices, json_string(scheduler_device_name(scheduler, i)));
    const struct ensemble *ensemble = signature->ensemble;
    json_t *members = ensemble ? json_array() : NULL;
    for (int m = 0; ensemble && m < ensemble->member_count; m++)
        json_array_append_new(members, json_string(ensemble->members[m].model));
    return json_pack("{s:s, s:I, s:o, s:o, s:I, s:i, s:o, s:s, s:{s:s, s:i, s:o}, s:o*}", "name",
                     servable->name, "version", (json_int_t)servable->version, "inputs",
                     ports_json(info->inputs, info->input_count), "outputs",
                     ports_json(info->outputs, info->output_count), "weight_bytes",
                     (json_int_t)info->weight_bytes, "label_count", servable->label_count,
                     "devices", devices, "precision", servable->precision, "batching", "mode",
                     RULES[signature->batching->rule], "max_size", signature->batching->max_size,
                     "reason", utf8_json(info->batching_reason), "members", members);
}
