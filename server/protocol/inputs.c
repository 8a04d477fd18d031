#include "server/protocol/inputs.h"

#include "server/protocol/hints.h"

#include <inttypes.h>
#include <stdio.h>

static int input_count(const struct call *call)
{
    return call->servable->info->input_count;
}

bool inputs_start(struct call *call)
{
    call->task.inputs = call->tensors = call_new(call, struct tensor, input_count(call));
    call->inputs = call->tensors ? call_new(call, struct input, input_count(call)) : NULL;
    for (int i = 0; call->inputs && i < input_count(call); i++) {
        const struct port *port = &call->servable->info->inputs[i];
        call->inputs[i] = (struct input){
            port,
            &call->tensors[i],
            tensor_reader_start(port->dtype,
                                min_i64(call->settings->max_tensor_bytes, call_room(call))),
        };
    }
    return call->inputs != NULL;
}

bool inputs_explain_limit(struct call *call)
{
    for (int i = 0; i < input_count(call); i++) {
        const struct tensor_reader *reader = &call->inputs[i].reader;
        if (reader->is_full && (int64_t)reader->max_bytes < call->settings->max_tensor_bytes)
            return call_fail_no_room(call);
    }
    return false;
}

bool input_is_given(const struct input *input)
{
    return input->tensor->dtype != DTYPE_NONE || input->reader.shape.rank != RANK_UNKNOWN;
}

bool input_blame(struct call *call, const struct input *input)
{
    return error_wrap(&call->error, "input '%s'", input->port->name);
}

bool input_check_size(struct call *call, const struct input *input, const struct shape *shape)
{
    int64_t limit = call->settings->max_tensor_bytes;
    if (shape_is_valid(shape) &&
        shape_count(shape) * (int64_t)dtype_size(input->port->dtype) <= limit)
        return true;
    error_set(&call->error, ERROR_LIMIT,
              "the shape %s is larger than %" PRId64 " bytes (--max-tensor-bytes)",
              shape_string(shape), limit);
    return input_blame(call, input);
}

/* Clients cannot always say whether they mean a scalar or a list of one. */
static bool is_one_number(const struct shape *shape)
{
    return shape->rank == 0 || (shape->rank == 1 && shape->dims[0] == 1);
}

bool inputs_finish(struct call *call)
{
    static max_align_t nothing;
    for (int i = 0; i < input_count(call); i++) {
        struct input *input = &call->inputs[i];
        const struct tensor_reader *reader = &input->reader;
        if (!input_is_given(input) && input->port->is_optional)
            continue;
        if (!input_is_given(input))
            return call_fail(call, "input '%s' is missing; it is %s %s", input->port->name,
                             dtype_name(input->port->dtype), shape_string(&input->port->shape));
        if (!call_hold(call, reader->size_bytes))
            return false;
        if (input->tensor->dtype == DTYPE_NONE && !reader->holds_files)
            *input->tensor =
                (struct tensor){reader->dtype, reader->shape,
                                reader->elements ? (void *)reader->elements : &nothing};
        if (!reader->holds_files && is_one_number(&input->port->shape) &&
            is_one_number(&input->tensor->shape))
            input->tensor->shape = input->port->shape;
    }
    /* By now the arena has the decoded base64, and any tensor that had to be aligned. */
    return call_hold(call, call->arena.size_bytes);
}

bool inputs_check(struct call *call)
{
    int wrong;
    if (queue_check_inputs(call->servable->queue, call->tensors, &wrong, &call->error))
        return true;
    if (wrong >= 0)
        hint_at_shape(call, &call->inputs[wrong]);
    return false;
}

bool inputs_are_read_in_place(const struct call *call)
{
    return input_count(call) == 1 && call->servable->info->inputs[0].dtype != DTYPE_BOOL;
}

static int port_find(const struct port *ports, int count, struct span name)
{
    for (int i = 0; i < count; i++)
        if (span_is(name, ports[i].name))
            return i;
    return -1;
}

/* 'a', 'b' and 'c', in the arena. */
static const char *list_ports(struct call *call, const struct port *ports, int count)
{
    enum { MOST = 8 };
    struct text text = {0};
    for (int i = 0; i < count && i < MOST; i++)
        text_printf(&text, "%s'%s'", !i ? "" : i + 1 < count ? ", " : " and ", ports[i].name);
    if (count > MOST)
        text_printf(&text, " and %d more", count - MOST);
    const char *list = text.length ? arena_copy(&call->arena, text.data, text.length) : NULL;
    text_free(&text);
    return list ? list : "none";
}

int port_named(struct call *call, const char *kind, const struct port *ports, int count,
               struct span name)
{
    int index = port_find(ports, count, name);
    const char **names = index < 0 ? call_new(call, const char *, count + 1) : NULL;
    if (!names)
        return index;
    for (int i = 0; i < count; i++)
        names[i] = ports[i].name;
    char given[96];
    snprintf(given, sizeof given, "%.*s", SPAN_QUOTE(name));
    const char *list = list_ports(call, ports, count);
    if (count > 1)
        call_fail(call, "the model has no %s '%s'; the nearest is '%s', of %s", kind, given,
                  nearest_name(given, names), list);
    else
        call_fail(call, "the model has no %s '%s'; it has %s", kind, given, list);
    return -1;
}

struct input *input_find(const struct call *call, struct span name)
{
    int index = port_find(call->servable->info->inputs, input_count(call), name);
    return index < 0 ? NULL : &call->inputs[index];
}

bool input_check_not_fixed(struct call *call, struct span name)
{
    const struct model_info *info = call->servable->info;
    for (int i = 0; i < info->fixed_input_count; i++)
        if (span_is(name, info->fixed_inputs[i]))
            return call_fail(call,
                             "input '%.*s' has its value in the model's file; to send another, "
                             "list it under \"overridable\" in the model's config",
                             SPAN_QUOTE(name));
    return true;
}

struct input *input_named(struct call *call, struct span name)
{
    if (!input_find(call, name) && !input_check_not_fixed(call, name))
        return NULL;
    int index = port_named(call, "input", call->servable->info->inputs, input_count(call), name);
    return index < 0 ? NULL : &call->inputs[index];
}

bool inputs_have_a_sole(const struct call *call)
{
    const struct port *ports = call->servable->info->inputs;
    return input_count(call) == 1 ||
           (input_count(call) > 1 && !ports[0].is_optional && ports[1].is_optional);
}

struct input *input_sole(struct call *call, const char *what)
{
    if (inputs_have_a_sole(call))
        return &call->inputs[0];
    call_fail(call, "%s has no name, but the model has %d inputs; give each by its name: %s", what,
              input_count(call), list_ports(call, call->servable->info->inputs, input_count(call)));
    return NULL;
}

bool port_shape_for(const struct port *port, int64_t rows, int64_t count, struct shape *shape)
{
    *shape = port->shape;
    if (shape->rank == RANK_UNKNOWN)
        return false;
    if (rows != ANY_ROWS)
        shape->dims[0] = rows;
    int free_axis = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0)
            continue;
        if (free_axis > 0)
            return false;
        free_axis = axis;
        shape->dims[axis] = 1;
    }
    if (!shape_is_valid(shape))
        return false;
    if (free_axis >= 0 && shape_count(shape) > 0)
        shape->dims[free_axis] = count / shape_count(shape);
    return shape_count(shape) == count;
}
