#include "server/commands/measure/samples.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_IMAGE_SIDE = 224, USUAL_LENGTH = 128 };

static bool parse_shape(const char *text, struct shape *shape)
{
    for (shape->rank = 0; *text && shape->rank < MAX_RANK; shape->rank++) {
        char *end;
        if (!isdigit((unsigned char)*text))
            return false;
        shape->dims[shape->rank] = strtoll(text, &end, 10);
        text = end + ((*end == 'x' || *end == ',') && end[1]);
    }
    return !*text;
}

static bool apply_shape(const char *item, const struct model_info *info, struct tensor *inputs,
                        struct error *error)
{
    const char *equals = strrchr(item, '=');
    struct shape shape;
    if (!equals || !parse_shape(equals + 1, &shape))
        return error_fail(error, ERROR_INVALID, "--shape %s: expected NAME=1x3x224x224", item);
    size_t length = equals - item;
    for (int i = 0; i < info->input_count; i++) {
        if (strncmp(info->inputs[i].name, item, length) == 0 && !info->inputs[i].name[length]) {
            inputs[i].shape = shape;
            return true;
        }
    }
    return error_fail(error, ERROR_INVALID, "--shape %s: the model has no such input", item);
}

static struct shape usual_shape(const struct port *port, const struct sample_sizes *sizes)
{
    struct shape shape = port->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axis == 0 && (shape.dims[0] < 0 || shape.dims[0] == 1))
            shape.dims[0] = sizes->batch;
        else if (shape.dims[axis] < 0)
            shape.dims[axis] = sizes->length ?: shape.rank == 4 ? USUAL_IMAGE_SIDE : USUAL_LENGTH;
    }
    return shape;
}

/* An integer may be an index, of which only 0 is sure to be in range; a mask hides nothing. */
static struct spread usual_spread(enum dtype dtype, const char *name)
{
    if (strcasestr(name, "mask") || dtype == DTYPE_BOOL)
        return (struct spread){1, 1};
    if (dtype_in(dtype, DTYPES_FLOAT))
        return (struct spread){-1, 1};
    return (struct spread){0, dtype == DTYPE_U8 ? 256 : 0};
}

static bool make_data(struct tensor *input, const char *name, struct arena *arena,
                      struct error *error)
{
    if (!shape_is_valid(&input->shape))
        return error_fail(error, ERROR_INVALID,
                          "input '%s' cannot have shape %s; give one with --shape", name,
                          shape_string(&input->shape));
    return tensor_make_up(input, usual_spread(input->dtype, name), 0, arena) ||
           error_no_memory(error);
}

struct tensor *samples_make(const struct model_info *info, const struct sample_sizes *sizes,
                            struct arena *arena, struct error *error)
{
    struct tensor *inputs = arena_new(arena, struct tensor, info->input_count);
    if (!inputs) {
        error_no_memory(error);
        return NULL;
    }
    for (int i = 0; i < info->input_count; i++)
        inputs[i] = (struct tensor){info->inputs[i].dtype, usual_shape(&info->inputs[i], sizes)};
    for (int i = 0; i < sizes->shapes.count; i++)
        if (!apply_shape(sizes->shapes.items[i], info, inputs, error))
            return NULL;
    for (int i = 0; i < info->input_count; i++)
        if (!make_data(&inputs[i], info->inputs[i].name, arena, error))
            return NULL;
    return inputs;
}
