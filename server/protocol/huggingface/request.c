/* The body is {"inputs": ..., "parameters": {...}}, or else an image. */
#include "server/protocol/huggingface/huggingface.h"

#include "server/processing/results/results.h"
#include "server/protocol/uploads.h"

bool hf_read_json(struct exchange *exchange, const struct field *parameters, struct scanner *inputs)
{
    const struct field fields[] = {
        {"inputs", FIELD_LATER, inputs},
        {"parameters", FIELD_OBJECT, .fields = parameters},
        {NULL, FIELD_MORE, .fields = parameters},
        {"options", FIELD_SKIPPED}, /* for the cache and the queue of a hosted service */
        {0},
    };
    *inputs = (struct scanner){NULL};
    if (uploads_are_in_body(exchange))
        return exchange_fail(exchange,
                             "model '%s' takes texts, as {\"inputs\": \"...\"}, not files",
                             exchange->inference.servable->name);
    return fields_read_request(exchange, fields) &&
           (inputs->at || exchange_fail(exchange, "the body has no 'inputs'"));
}

static bool read_base64(struct exchange *exchange, const struct field *parameters,
                        struct input *input)
{
    struct scanner scanner;
    if (!hf_read_json(exchange, parameters, &scanner))
        return false;
    struct tensor_reader *reader = &input->reader;
    reader->strings_are_files = true;
    bool is_list = hf_state(exchange)->is_list = scan_peek(&scanner) == '[';
    if (!(is_list ? tensor_read(reader, &scanner) : tensor_read_row(reader, &scanner)))
        return error_wrap(&exchange->error, "'inputs'");
    return (reader->shape.rank == 1 && reader->holds_files) ||
           exchange_fail(exchange, "'inputs' must be an image in base64, or a list of them");
}

bool hf_read_images(struct exchange *exchange, const struct field *parameters)
{
    struct inputs *inputs = &hf_state(exchange)->inputs;
    if (!inputs_start(inputs, exchange))
        return false;
    int index = pipeline_image_input(inference_pipeline(&exchange->inference));
    if (index == NO_VALUE)
        return exchange_fail(exchange,
                             "model '%s' takes no images; give its config an \"image\" block",
                             exchange->inference.servable->name);
    struct input *input = &inputs->items[index];
    if (!uploads_are_in_body(exchange))
        return read_base64(exchange, parameters, input) && inputs_give(inputs);
    if (!uploads_read_into(inputs, input) || !fields_read_query(exchange, parameters))
        return false;
    hf_state(exchange)->is_list = input->reader.shape.dims[0] > 1;
    return inputs_give(inputs);
}

bool hf_give_texts(struct exchange *exchange, struct scanner inputs, enum text_form form)
{
    struct texts texts;
    if (!texts_read(exchange, inputs, "inputs", form, &texts))
        return false;
    hf_state(exchange)->is_list = texts.is_list;
    return texts_give(exchange, &texts);
}

bool hf_read_texts(struct exchange *exchange, const struct field *parameters, enum text_form form)
{
    struct scanner inputs;
    return hf_read_json(exchange, parameters, &inputs) && hf_give_texts(exchange, inputs, form);
}
