/* The body is {"inputs": ..., "parameters": {...}}, or else an image or a text. */
#include "server/protocol/huggingface/huggingface.h"

#include "server/processing/image/step.h"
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
    struct scanner body = exchange_scan(exchange, body_bytes(&exchange->body));
    bool takes_text = task_takes_text(inference_pipeline(&exchange->inference)->task);
    /* Words with no type may as well be a file's name, or JSON that a shell has mangled. */
    if (takes_text && scan_ok(&body) && scan_peek(&body) != '{')
        return exchange_fail(exchange,
                             "model '%s' takes texts: send {\"inputs\": \"...\"}, or one text with "
                             "Content-Type: text/plain",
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

bool hf_has_plain_text(const struct exchange *exchange)
{
    const char *type = exchange_header(exchange, "Content-Type");
    return type && strncasecmp(type, "text/plain", strlen("text/plain")) == 0 &&
           !span_starts(span_trim(span_without_bom(body_bytes(&exchange->body))), "{");
}

static bool read_plain_text(struct exchange *exchange, const struct field *parameters)
{
    struct span *text = exchange_new(exchange, struct span, 1);
    if (!text)
        return false;
    *text = span_without_bom(body_bytes(&exchange->body));
    return fields_read_query(exchange, parameters) &&
           texts_give(exchange, &(struct texts){1, text});
}

bool hf_read_texts(struct exchange *exchange, const struct field *parameters, enum text_form form)
{
    struct scanner inputs;
    if (hf_has_plain_text(exchange))
        return read_plain_text(exchange, parameters);
    return hf_read_json(exchange, parameters, &inputs) && hf_give_texts(exchange, inputs, form);
}
