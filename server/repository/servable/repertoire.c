#include "server/repository/servable/repertoire.h"

#include "server/processing/image/step.h"
#include "server/processing/text/text.h"

#include <limits.h>
#include <string.h>

enum { MOST_KINDS = 32 };

/* False if a size is left open. */
static bool settle_shape(const struct signature *signature, int input, struct shape *shape)
{
    const struct image_transform *transform = image_transform_of(&signature->pipeline, input);
    const struct port *port = &signature->batching->info->inputs[input];
    bool is_reshaped = !shape_equal(&port->shape, &signature->pipeline.ports[input].shape);
    if (transform && !is_reshaped && image_usual_shape(transform, shape))
        return true;
    *shape = port->shape;
    if (shape->rank > 0 && signature->batching->rule == ROWS_MERGED)
        shape->dims[0] = 1;
    bool is_settled = shape->rank != RANK_UNKNOWN;
    for (int axis = 0; axis < shape->rank; axis++)
        is_settled &= shape->dims[axis] >= 0;
    return is_settled || port->is_optional;
}

static bool read_shape(const struct signature *signature, int input, struct config_value value,
                       struct shape *shape, struct error *error)
{
    const struct port *port = &signature->batching->info->inputs[input];
    if (!value.json)
        return settle_shape(signature, input, shape) ||
               config_fail(value, error, "it is needed, as the input's shape is %s",
                           shape_string(&port->shape));
    if (!config_list(value, 0, MAX_RANK, &shape->rank, error))
        return false;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!config_int64(config_at(value, axis), 1, INT_MAX, &shape->dims[axis], error))
            return false;
    if (model_check_input(signature->model, input, &(struct tensor){port->dtype, *shape}, error))
        return true;
    return config_wrap(value, error);
}

bool repertoire_find(struct repertoire *repertoire, const struct signature *signature,
                     struct config_value list, struct arena *arena, struct error *error)
{
    const struct model_info *info = signature->batching->info;
    const struct text_info *text = text_info_of(&signature->pipeline);
    *repertoire = (struct repertoire){.longest_text = text ? text->max_tokens : 0};
    if (!config_list(list, 0, MOST_KINDS, &repertoire->count, error))
        return false;
    const char **names = arena_new(arena, const char *, info->input_count + 1);
    struct shape *shapes =
        arena_new(arena, struct shape, (repertoire->count + 1) * info->input_count + 1);
    if (!names || !(repertoire->shapes = shapes))
        return error_no_memory(error);
    for (int i = 0; i < info->input_count; i++)
        names[i] = info->inputs[i].name;
    for (int kind = 0; kind < repertoire->count; kind++) {
        struct config_value item = config_at(list, kind);
        if (!config_object(item, names, error))
            return false;
        for (int i = 0; i < info->input_count; i++)
            if (!read_shape(signature, i, config_get(item, names[i]), shapes++, error))
                return false;
    }
    bool is_settled = true;
    for (int i = 0; i < info->input_count; i++)
        is_settled &= settle_shape(signature, i, shapes++);
    repertoire->count += is_settled;
    return true;
}
