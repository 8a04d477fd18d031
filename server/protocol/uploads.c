#include "server/protocol/uploads.h"

#include "server/processing/image/image.h"
#include "server/protocol/codec/multipart.h"

static bool is_image(struct span bytes)
{
    return image_format_name(bytes.data, bytes.size) != NULL;
}

bool uploads_are_in_body(const struct exchange *exchange)
{
    struct span body = body_bytes(&exchange->body), text = span_trim(span_without_bom(body));
    if (!body.size || span_starts(text, "{"))
        return false;
    const char *type = exchange_header(exchange, "Content-Type");
    return is_multipart(type) || is_image(body) || base64_starts_image(text) ||
           (type && strncasecmp(type, "image/", strlen("image/")) == 0);
}

static bool add_file(struct exchange *exchange, struct input *input, struct span file)
{
    return input && (tensor_add_file(&input->reader, file, &exchange->error) ||
                     input_blame(exchange, input));
}

static bool keep_value(struct exchange *exchange, const struct part *part)
{
    struct form_value *kept = exchange_new(exchange, struct form_value, 1);
    if (!kept)
        return false;
    *kept = (struct form_value){part->name, part->content, exchange->form_values};
    exchange->form_values = kept;
    return true;
}

static bool read_form(const struct inputs *inputs, struct input *usual, const char *type)
{
    struct exchange *exchange = inputs->exchange;
    struct error *error = &exchange->error;
    struct multipart form;
    if (!multipart_start(&form, type, body_bytes(&exchange->body), error))
        return false;
    bool has_file = false;
    exchange->form_values = NULL;
    for (struct part part; multipart_next(&form, &part, error);) {
        /* A browser's form also sends its buttons, and its file pickers that were left empty. */
        bool is_file = part.filename.size || is_image(part.content);
        struct input *input = inputs_find(inputs, part.name);
        if (error->code != ERROR_NONE)
            return false;
        if (!is_file && input && input->port->is_optional)
            return input_fail(exchange, input, "a form carries only files; send JSON instead");
        if (!is_file && part.content.size && !keep_value(exchange, &part))
            return false;
        if (!is_file)
            continue;
        if (!input)
            input = usual ?: inputs_named(inputs, part.name);
        if (!add_file(exchange, input, part.content))
            return false;
        has_file = true;
    }
    return error->code == ERROR_NONE &&
           (has_file ||
            exchange_fail(exchange, "the form has no file; with curl, write -F image=@FILE"));
}

bool uploads_read_into(const struct inputs *inputs, struct input *usual)
{
    struct exchange *exchange = inputs->exchange;
    const char *type = exchange_header(exchange, "Content-Type");
    struct span file = body_bytes(&exchange->body), text = span_trim(span_without_bom(file));
    if (is_multipart(type) && !is_image(file))
        return read_form(inputs, usual, type);
    if (base64_starts_image(text) &&
        !base64_decode(text, &exchange->arena, &file, &exchange->error))
        return false;
    return add_file(exchange, usual ?: inputs_sole(inputs, "an image sent as the body"), file);
}

bool uploads_read(const struct inputs *inputs)
{
    return uploads_read_into(inputs, inputs_have_a_sole(inputs) ? inputs->items : NULL);
}

/* With -d rather than --data-binary, curl takes a file for text and drops its line breaks. */
void uploads_advise(struct exchange *exchange)
{
    if (exchange->inference.failed_stage != STAGE_DECODE || exchange->error.code != ERROR_INVALID)
        return;
    const char *type = exchange_header(exchange, "Content-Type");
    struct span body = body_bytes(&exchange->body);
    struct error cause = exchange->error;
    if (type && strcmp(type, "application/x-www-form-urlencoded") == 0 && is_image(body) &&
        !memchr(body.data, '\n', body.size))
        exchange_fail(exchange, "%s; with curl, use --data-binary and not -d", cause.message);
}
