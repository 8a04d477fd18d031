#include "server/protocol/inputs.h"

#include "server/processing/text/text.h"

#include <inttypes.h>
#include <stdio.h>

const struct port TEXT_PORTS[] = {
    {FACT_TEXTS, DTYPE_BYTES, {1, {-1}}, .is_optional = true},
    {FACT_SECOND_TEXTS, DTYPE_BYTES, {1, {-1}}, .is_optional = true},
};

static const struct pipeline *pipeline_of(const struct inputs *inputs)
{
    return inference_pipeline(&inputs->exchange->inference);
}

static void add_input(struct inputs *inputs, const struct port *port, int value)
{
    struct exchange *exchange = inputs->exchange;
    struct input *input = &inputs->items[inputs->count++];
    input->port = port;
    input->value = value;
    input->reader =
        tensor_reader_start(port->dtype, exchange->front->service->settings->max_tensor_bytes);
    input->reader.account = &exchange->account;
    input->reader.takes_cells = pipeline_of(inputs)->is_tabular;
}

bool inputs_start(struct inputs *inputs, struct exchange *exchange)
{
    inputs_free(inputs);
    inputs->exchange = exchange;
    const struct pipeline *pipeline = pipeline_of(inputs);
    int texts = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TEXTS);
    int count = pipeline->inputs.count + (texts == NO_VALUE ? 0 : TEXT_PORT_COUNT);
    if (!(inputs->items = exchange_new(exchange, struct input, count)))
        return false;
    for (int i = 0; i < pipeline->inputs.count; i++)
        add_input(inputs, &pipeline->ports[i], i);
    inputs->texts = texts == NO_VALUE ? NULL : &inputs->items[inputs->count];
    inputs->takes_options = inputs->texts || pipeline->task == TASK_IMAGE_FEATURE_EXTRACTION;
    if (inputs->texts) {
        add_input(inputs, &TEXT_PORTS[0], texts);
        add_input(inputs, &TEXT_PORTS[1],
                  pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_SECOND_TEXTS));
    }
    return true;
}

/* Tokens that are given would win over the texts, or be written over by them. */
static bool check_texts(const struct inputs *inputs)
{
    const struct input *texts = inputs->texts;
    if (!input_is_given(texts))
        return !input_is_given(&texts[1]) ||
               input_fail(inputs->exchange, &texts[1], "it needs '%s' beside it",
                          texts->port->name);
    const struct text_info *info = text_info_of(pipeline_of(inputs));
    const int made[] = {info->ids, info->mask, info->types};
    for (int i = 0; i < COUNT_OF(made); i++)
        if (made[i] != NO_VALUE && input_is_given(&inputs->items[made[i]]))
            return input_fail(inputs->exchange, &inputs->items[made[i]],
                              "it is made from '%s'; give one or the other", texts->port->name);
    return true;
}

/* A text is a row, whether it came bare, in a list or, as Triton's clients send it, in a column. */
static bool make_list(const struct inputs *inputs, const struct input *input, struct shape *shape)
{
    if (shape->rank > 0 && shape_count(shape) != shape->dims[0])
        return input_fail(inputs->exchange, input,
                          "it must be one text for each row, but has the shape %s; the second "
                          "texts of pairs go in '%s'",
                          shape_string(shape), TEXT_PORTS[1].name);
    *shape = (struct shape){1, {shape_count(shape)}};
    return shape->dims[0] > 0 || input_fail(inputs->exchange, input, "it holds no text");
}

void input_make_column(const struct input *input, struct shape *shape)
{
    const struct shape *wanted = &input->port->shape;
    bool is_column = wanted->rank == 1 || (wanted->rank == 2 && wanted->dims[1] == 1);
    bool has_images = input->reader.holds_files && input->port->dtype != DTYPE_BYTES;
    if (is_column && !has_images && shape->rank < wanted->rank)
        *shape = (struct shape){wanted->rank, {shape_count(shape), 1}};
}

bool inputs_give(const struct inputs *inputs)
{
    if (inputs->texts && !check_texts(inputs))
        return false;
    for (const struct input *input = inputs->items; input < inputs->items + inputs->count;
         input++) {
        if (!input_is_given(input))
            continue;
        struct tensor tensor = input->tensor.dtype != DTYPE_NONE
                                   ? input->tensor
                                   : tensor_reader_result(&input->reader);
        if (pipeline_of(inputs)->is_tabular)
            input_make_column(input, &tensor.shape);
        bool is_text = inputs->texts && input >= inputs->texts;
        if ((is_text && !make_list(inputs, input, &tensor.shape)) ||
            !inference_give(&inputs->exchange->inference, input->value, &tensor))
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
    for (int i = 0; index == NO_NAME && inputs->texts && i < TEXT_PORT_COUNT; i++)
        if (span_is(name, TEXT_PORTS[i].name))
            return &inputs->texts[i];
    if (index == NO_NAME && names_find(&pipeline_of(inputs)->fixed_inputs, name) != NO_NAME)
        exchange_fail(inputs->exchange,
                      "input '%.*s' has its value in the model's file; to send another, list it "
                      "under \"overridable\" in the model's config",
                      SPAN_QUOTE(name));
    return index == NO_NAME ? NULL : &inputs->items[index];
}

/* After a message that lists only the model's own inputs. */
static void mention_texts(const struct inputs *inputs)
{
    struct error *error = &inputs->exchange->error, cause = *error;
    if (inputs->texts)
        error_set(error, cause.code, "%s; texts go in '%s' and '%s'", cause.message,
                  TEXT_PORTS[0].name, TEXT_PORTS[1].name);
}

struct input *inputs_named(const struct inputs *inputs, struct span name)
{
    struct error *error = &inputs->exchange->error;
    struct input *input = inputs_find(inputs, name);
    if (!input && error->code == ERROR_NONE) {
        names_require(&pipeline_of(inputs)->inputs, "input", name, error);
        mention_texts(inputs);
    }
    return input;
}

struct input *inputs_for_strings(const struct inputs *inputs, struct input *input)
{
    bool takes_ids =
        input && inputs->texts && input->value == text_info_of(pipeline_of(inputs))->ids;
    return takes_ids ? inputs->texts : input;
}

struct input *inputs_claim(const struct inputs *inputs, struct span name, bool has_strings)
{
    struct input *input = inputs_named(inputs, name);
    input = has_strings ? inputs_for_strings(inputs, input) : input;
    if (input && input_is_given(input)) {
        input_fail(inputs->exchange, input, "it is given twice");
        return NULL;
    }
    if (input)
        input->reader.strings_are_files = has_strings && input->port->dtype != DTYPE_BYTES;
    return input;
}

/* As a detector's pixel_mask is. */
static bool is_made_with_first(const struct pipeline *pipeline, int input)
{
    int step = pipeline->links[input].step;
    return step != NO_STEP &&
           pipeline->steps[step].inputs[0] == pipeline_find_fact(pipeline, 0, FACT_FILES);
}

bool inputs_have_a_sole(const struct inputs *inputs)
{
    const struct input *items = inputs->items;
    int next = 1;
    while (next < inputs->count && is_made_with_first(pipeline_of(inputs), items[next].value))
        next++;
    return inputs->count == 1 || (inputs->count > 1 && !items[0].port->is_optional &&
                                  (next == inputs->count || items[next].port->is_optional));
}

struct input *inputs_sole(const struct inputs *inputs, const char *what)
{
    if (inputs_have_a_sole(inputs))
        return inputs->items;
    exchange_fail(inputs->exchange,
                  "%s has no name, but the model has %d inputs; give each by its name: %s", what,
                  pipeline_of(inputs)->inputs.count, names_string(&pipeline_of(inputs)->inputs));
    mention_texts(inputs);
    return NULL;
}

bool input_borrow(struct exchange *exchange, struct input *input, const struct shape *shape,
                  const char *bytes)
{
    struct tensor tensor = {input->port->dtype, *shape, (void *)bytes};
    size_t size_bytes = tensor_bytes(&tensor);
    bool is_aligned = (uintptr_t)tensor.data % dtype_size(tensor.dtype) == 0;
    if ((!is_aligned || tensor.dtype == DTYPE_BOOL) &&
        !inference_may_read(&exchange->inference, body_bytes(&exchange->body).size))
        return false;
    for (size_t i = 0; tensor.dtype == DTYPE_BOOL && i < size_bytes; i++)
        if ((uint8_t)bytes[i] > 1)
            return input_fail(exchange, input, "element %zu is %d, but a BOOL is 0 or 1", i,
                              (uint8_t)bytes[i]);
    if (!is_aligned)
        tensor.data = arena_copy(&exchange->arena, bytes, size_bytes);
    input->tensor = tensor;
    return tensor.data || error_no_memory(&exchange->error);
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

const struct shape_advice FLAT_SHAPE_ADVICE = {"put a 1 in front of the shape",
                                               "there is one axis too many", "give the shape as"};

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
