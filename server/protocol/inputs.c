#include "server/protocol/inputs.h"

#include <inttypes.h>
#include <stdio.h>

static const struct pipeline *pipeline_of(const struct inputs *inputs)
{
    return inference_pipeline(&inputs->exchange->inference);
}

bool inputs_start(struct inputs *inputs, struct exchange *exchange)
{
    inputs_free(inputs);
    inputs->exchange = exchange;
    const struct pipeline *pipeline = pipeline_of(inputs);
    if (!(inputs->items = exchange_new(exchange, struct input, pipeline->inputs.count)))
        return false;
    for (; inputs->count < pipeline->inputs.count; inputs->count++) {
        struct input *input = &inputs->items[inputs->count];
        input->port = &pipeline->ports[inputs->count];
        input->reader = tensor_reader_start(input->port->dtype,
                                            exchange->front->service->settings->max_tensor_bytes);
        input->reader.account = &exchange->account;
    }
    return true;
}

bool inputs_give(const struct inputs *inputs)
{
    for (int i = 0; i < inputs->count; i++) {
        const struct input *input = &inputs->items[i];
        struct tensor tensor = input->tensor.dtype != DTYPE_NONE
                                   ? input->tensor
                                   : tensor_reader_result(&input->reader);
        if (input_is_given(input) && !inference_give(&inputs->exchange->inference, i, &tensor))
            return false;
    }
    return true;
}

void inputs_free(struct inputs *inputs)
{
    while (inputs->count > 0)
        tensor_reader_free(&inputs->items[--inputs->count].reader);
}

/* ---- Names ----------------------------------------------------------------------------------- */

struct input *inputs_find(const struct inputs *inputs, struct span name)
{
    int index = names_find(&pipeline_of(inputs)->inputs, name);
    if (index == NO_NAME && names_find(&pipeline_of(inputs)->fixed_inputs, name) != NO_NAME)
        exchange_fail(inputs->exchange,
                      "input '%.*s' has its value in the model's file; to send another, list it "
                      "under \"overridable\" in the model's config",
                      SPAN_QUOTE(name));
    return index == NO_NAME ? NULL : &inputs->items[index];
}

struct input *inputs_named(const struct inputs *inputs, struct span name)
{
    struct error *error = &inputs->exchange->error;
    struct input *input = inputs_find(inputs, name);
    if (!input && error->code == ERROR_NONE)
        names_require(&pipeline_of(inputs)->inputs, "input", name, error);
    return input;
}

bool inputs_have_a_sole(const struct inputs *inputs)
{
    const struct input *items = inputs->items;
    return inputs->count == 1 ||
           (inputs->count > 1 && !items[0].port->is_optional && items[1].port->is_optional);
}

struct input *inputs_sole(const struct inputs *inputs, const char *what)
{
    if (inputs_have_a_sole(inputs))
        return inputs->items;
    exchange_fail(inputs->exchange,
                  "%s has no name, but the model has %d inputs; give each by its name: %s", what,
                  inputs->count, names_string(&pipeline_of(inputs)->inputs));
    return NULL;
}

/* ---- What is wrong with one ------------------------------------------------------------------ */

bool input_is_given(const struct input *input)
{
    return input->tensor.dtype != DTYPE_NONE || input->reader.shape.rank != RANK_UNKNOWN;
}

bool input_blame(struct exchange *exchange, const struct input *input)
{
    return error_wrap(&exchange->error, "input '%s'", input->port->name);
}

bool input_check_size(struct exchange *exchange, const struct input *input,
                      const struct shape *shape)
{
    int64_t limit = exchange->front->service->settings->max_tensor_bytes;
    if (shape_is_valid(shape) &&
        shape_count(shape) * (int64_t)dtype_size(input->port->dtype) <= limit)
        return true;
    error_set(&exchange->error, ERROR_LIMIT,
              "the shape %s is larger than %" PRId64 " bytes (--max-tensor-bytes)",
              shape_string(shape), limit);
    return input_blame(exchange, input);
}

void inputs_advise(struct exchange *exchange, const struct shape_advice *advice)
{
    const struct hint *hint = &exchange->inference.hint;
    struct error *error = &exchange->error;
    size_t length = strlen(error->message), room = sizeof error->message - length;
    char *end = error->message + length;
    bool has_them_last = hint->kind == HINT_CHANNELS_LAST;
    switch (hint->kind) {
    case HINT_NONE: break;
    case HINT_CHANNELS_LAST:
    case HINT_CHANNELS_FIRST:
        snprintf(end, room,
                 ": the data has its channels %s, but the model wants them %s; transpose it%s",
                 has_them_last ? "last (NHWC)" : "first (NCHW)",
                 has_them_last ? "first (NCHW)" : "last (NHWC)",
                 hint->lacks_batch_axis_too ? ", and add the batch axis" : "");
        break;
    case HINT_NO_BATCH_AXIS:
        snprintf(end, room, ": the batch axis is missing; %s", advice->add_batch_axis);
        break;
    case HINT_NO_LAST_AXIS:
        snprintf(end, room, ": the last axis, of length 1, is missing; wrap each value in a list");
        break;
    case HINT_EXTRA_AXIS: snprintf(end, room, ": %s", advice->drop_axis); break;
    case HINT_WRONG_LENGTH:
        snprintf(end, room, ": axis %d has length %" PRId64 ", and must have %" PRId64, hint->axis,
                 hint->given_length, hint->wanted.dims[hint->axis]);
        break;
    case HINT_WRONG_SHAPE:
        snprintf(end, room, ": the number of values is right; %s %s", advice->reshape_to,
                 shape_string(&hint->wanted));
        break;
    }
}
