/* The bodies of TensorFlow Serving's API: "instances", "inputs" and "examples". */
#include "server/protocol/tfserving/tfserving.h"

#include "server/protocol/texts.h"
#include "server/protocol/tfserving/table.h"
#include "server/protocol/uploads.h"

#include <inttypes.h>

struct v1_body {
    struct exchange *exchange;
    struct inputs *inputs;
    struct scanner scanner;
    struct span form;       /* the key that carried the tensors */
    struct span unknown;    /* the first name of no input, which is an error if one is missing */
    struct span unused_key; /* likewise, the first key of the body that means nothing */
    struct scanner context; /* a bookmark; its `at` is NULL if there is none */
    const struct field *parameters;
    struct table table;
    bool has_named_rows;
};

static int64_t row_count(const struct input *input)
{
    return input_is_given(input) ? input->reader.shape.dims[0] : 0;
}

static bool sees_named_values(struct scanner *scanner)
{
    return scan_peek(scanner) == '{' && !scan_sees_b64(scanner);
}

/* Whether the model takes text, and a string is next, at any depth of lists. */
static bool sees_text(const struct v1_body *body)
{
    if (!body->inputs->texts)
        return false;
    struct scanner ahead = body->scanner;
    while (scan_peek(&ahead) == '[')
        ahead.at++;
    return scan_peek(&ahead) == '"';
}

static struct input *unnamed_input(struct v1_body *body, const char *what)
{
    return sees_text(body) ? body->inputs->texts : inputs_sole(body->inputs, what);
}

static bool read_tensor(struct v1_body *body, struct input *input)
{
    input = sees_text(body) ? inputs_for_strings(body->inputs, input) : input;
    if (input && input_is_given(input))
        return input_fail(body->exchange, input, "it is given twice");
    return input &&
           (tensor_read(&input->reader, &body->scanner) || input_blame(body->exchange, input));
}

static bool read_row(struct v1_body *body, struct input *input, int64_t row)
{
    input = sees_text(body) ? inputs_for_strings(body->inputs, input) : input;
    if (input && row_count(input) > row)
        return input_fail(body->exchange, input, "it is given twice");
    if (input && row_count(input) < row)
        return input_fail(body->exchange, input, "it is missing from row %" PRId64,
                          row_count(input));
    return input &&
           (tensor_read_row(&input->reader, &body->scanner) || input_blame(body->exchange, input));
}

static void skip_unknown(struct v1_body *body, struct span key)
{
    body->unknown = body->unknown.data ? body->unknown : key;
    scan_skip(&body->scanner);
}

/* The value of a key that means nothing is skipped. */
static struct heading find_or_skip(struct v1_body *body, struct span key)
{
    struct heading heading = table_find_heading(&body->table, key, 0, 0);
    if (!heading.input && table_sees_category(&body->table, &body->scanner))
        exchange_fail(body->exchange,
                      "'%.*s' has categories; give them row by row, or as 1 and 0 under names such "
                      "as '%.*s=VALUE'",
                      SPAN_QUOTE(key), SPAN_QUOTE(key));
    else if (!heading.input)
        skip_unknown(body, key);
    return heading;
}

static bool read_columns(struct v1_body *body)
{
    struct scanner *scanner = &body->scanner;
    v1_state(body->exchange)->is_columnar = true;
    if (!sees_named_values(scanner))
        return read_tensor(body, unnamed_input(body, "the tensor in 'inputs'"));
    struct span key;
    for (scan_object(scanner, "'inputs'"); scan_member(scanner, &key);) {
        struct heading heading = find_or_skip(body, key);
        if (heading.column != NO_NAME)
            table_read_column(&body->table, heading, scanner);
        else
            read_tensor(body, heading.input);
    }
    return scan_ok(scanner);
}

/* To any model, null in place of a named number is a missing value. */
static void read_named_value(struct v1_body *body, struct input *input, int64_t row)
{
    bool takes_cells = input->reader.takes_cells;
    input->reader.takes_cells |=
        scan_peek(&body->scanner) == 'n' && dtype_in(input->port->dtype, DTYPES_FLOAT);
    read_row(body, input, row);
    input->reader.takes_cells = takes_cells;
}

/* An example may have features that the model does not use. */
static void read_named_values(struct v1_body *body, int64_t row, bool is_example)
{
    struct scanner *scanner = &body->scanner;
    struct span key;
    scan_object(scanner, is_example ? "an example" : "an instance");
    for (int64_t place = 0; scan_member(scanner, &key); place++) {
        struct heading heading = table_find_heading(&body->table, key, row, place);
        if (heading.column != NO_NAME)
            table_read_cell(&body->table, heading, row, scanner);
        else if (heading.input && heading.input->port->is_sparse && sees_named_values(scanner))
            table_read_map(&body->table, heading.input, row, scanner);
        else if (heading.input)
            read_named_value(body, heading.input, row);
        else if (table_read_category(&body->table, &key, row, scanner))
            continue;
        else if (is_example)
            skip_unknown(body, key);
        else
            table_refuse(&body->table, key);
    }
    body->has_named_rows = scan_ok(scanner) && table_end_row(&body->table, row);
}

static void read_instance(struct v1_body *body, int64_t row)
{
    if (sees_named_values(&body->scanner))
        read_named_values(body, row, false);
    else
        read_row(body, unnamed_input(body, "an instance"), row);
}

static void read_example(struct v1_body *body, int64_t row)
{
    read_named_values(body, row, true);
}

/* Returns the number of rows, or 0 on failure. */
static int64_t read_rows(struct v1_body *body, const char *what,
                         void (*read)(struct v1_body *, int64_t))
{
    int64_t count = 0;
    for (scan_array(&body->scanner, what); scan_item(&body->scanner); count++)
        read(body, count);
    if (!scan_ok(&body->scanner))
        return 0;
    if (count == 0)
        return exchange_fail(body->exchange, "%s is empty", what);
    for (int i = 0; i < body->inputs->count; i++) {
        struct input *input = &body->inputs->items[i];
        if (input_is_given(input) && row_count(input) < count)
            return input_fail(body->exchange, input, "it is missing from row %" PRId64,
                              row_count(input));
        if (input_is_given(input) && body->has_named_rows)
            input_make_column(input, &input->reader.shape);
    }
    return count;
}

/* Each feature of the context belongs to every example. */
static bool read_context(struct v1_body *body, int64_t rows)
{
    body->scanner = body->context;
    struct span key;
    for (scan_object(&body->scanner, "'context'"); scan_member(&body->scanner, &key);) {
        struct heading heading = find_or_skip(body, key);
        if (heading.column != NO_NAME) {
            table_read_shared(&body->table, heading, rows, &body->scanner);
            continue;
        }
        struct input *input =
            sees_text(body) ? inputs_for_strings(body->inputs, heading.input) : heading.input;
        if (read_row(body, input, 0) && input->port->shape.rank != 0 &&
            !tensor_repeat_row(&input->reader, rows, &body->exchange->error))
            input_blame(body->exchange, input);
    }
    return scan_ok(&body->scanner);
}

/* Other forms have no context, and must not seem to take one. */
static bool refuse_context(struct v1_body *body)
{
    body->scanner = body->context;
    struct span key;
    if (scan_peek(&body->scanner) == '{')
        for (scan_object(&body->scanner, "'context'"); scan_member(&body->scanner, &key);)
            if (find_or_skip(body, key).input)
                exchange_fail(body->exchange,
                              "'context' goes with 'examples'; put '%.*s' in '%.*s'",
                              SPAN_QUOTE(key), SPAN_QUOTE(body->form));
    return scan_ok(&body->scanner);
}

/* A feature is a number or a flat list, whatever the shape of its input. */
static bool finish_examples(struct v1_body *body, int64_t rows)
{
    if (body->context.at && !read_context(body, rows))
        return false;
    for (int i = 0; i < body->inputs->count; i++) {
        struct input *input = &body->inputs->items[i];
        struct shape *given = &input->reader.shape, shape;
        if (input_is_given(input) && given->rank <= 2 && !input->reader.holds_files &&
            input->port->shape.rank > 0 &&
            port_shape_for(input->port, rows, shape_count(given), &shape))
            *given = shape;
    }
    return true;
}

static void read_signature(struct exchange *exchange, struct scanner *scanner)
{
    struct span name;
    if (scan_string(scanner, "'signature_name'", &name) && name.size)
        inference_choose(&exchange->inference, name);
}

/* The tensors cannot be read without it, and it may come after them. */
static bool find_signature(struct exchange *exchange, struct scanner scanner)
{
    struct span key;
    for (scan_object(&scanner, "the body"); scan_member(&scanner, &key); scan_skip(&scanner)) {
        if (span_is(key, "signature_name")) {
            if (!scan_null(&scanner))
                read_signature(exchange, &scanner);
            break;
        }
    }
    return scan_ok(&scanner);
}

static bool is_new_form(struct v1_body *body, struct span key, const char *form)
{
    if (!span_is(key, form))
        return false;
    if (body->form.data)
        exchange_fail(body->exchange, "the body has both '%.*s' and '%s'; give only one",
                      SPAN_QUOTE(body->form), form);
    body->form = key;
    return scan_ok(&body->scanner);
}

/* The Open Inference Protocol also has "inputs", but there it is a list of named objects. */
static bool refuse_v2_inputs(struct v1_body *body)
{
    struct scanner ahead = body->scanner;
    return scan_peek(&ahead) == '[' && scan_array(&ahead, "'inputs'") &&
           sees_named_values(&ahead) &&
           !exchange_fail(body->exchange,
                          "a list of objects in 'inputs' belongs to /v2/models/NAME/infer; "
                          "here, give {\"NAME\": tensor} or use 'instances'");
}

/* An input that may be left out would else take its default, and nothing would show it. */
static void refuse_stray_input(struct v1_body *body, struct span key)
{
    struct input *input = inputs_find(body->inputs, key);
    if (input && input->port->is_optional)
        input_fail(
            body->exchange, input,
            "it lies beside the tensors; name it among them, as in {\"inputs\": {\"NAME\": ...}}");
}

/* False if the key is none. */
static bool read_parameter(struct v1_body *body, struct span key)
{
    return (body->inputs->takes_options &&
            fields_read_member(body->exchange, &body->scanner, key, EMBEDDING_FIELDS)) ||
           (!inputs_find(body->inputs, key) &&
            fields_read_member(body->exchange, &body->scanner, key, body->parameters));
}

static bool read_members(struct v1_body *body)
{
    struct scanner *scanner = &body->scanner;
    int64_t example_count = 0;
    struct span key;
    for (scan_object(scanner, "the body"); scan_member(scanner, &key);) {
        if (scan_null(scanner))
            continue;
        if (is_new_form(body, key, "instances")) {
            read_rows(body, "'instances'", read_instance);
        } else if (is_new_form(body, key, "examples")) {
            example_count = read_rows(body, "'examples'", read_example);
        } else if (is_new_form(body, key, "inputs")) {
            if (!refuse_v2_inputs(body))
                read_columns(body);
        } else if (span_is(key, "signature_name")) {
            const struct signature *first = body->exchange->inference.signature;
            read_signature(body->exchange, scanner);
            if (body->exchange->inference.signature != first)
                exchange_fail(body->exchange, "the body names two signatures");
        } else if (!read_parameter(body, key)) {
            if (span_is(key, "context")) {
                body->context = *scanner;
            } else {
                refuse_stray_input(body, key);
                body->unused_key = body->unused_key.data ? body->unused_key : key;
            }
            scan_skip(scanner);
        }
    }
    if (!scan_finish(scanner))
        return false;
    return example_count ? finish_examples(body, example_count)
                         : !body->context.at || !body->form.data || refuse_context(body);
}

static bool check_complete(const struct v1_body *body)
{
    if (!body->form.data && body->unused_key.data)
        return exchange_fail(body->exchange,
                             "the body must have 'instances', 'inputs' or 'examples', but has "
                             "'%.*s'",
                             SPAN_QUOTE(body->unused_key));
    if (!body->form.data)
        return exchange_fail(body->exchange,
                             "the body must have 'instances', 'inputs' or 'examples'");
    int count = inference_pipeline(&body->exchange->inference)->inputs.count;
    for (int i = 0; body->unknown.data && i < count; i++)
        if (!input_is_given(&body->inputs->items[i]))
            return table_refuse(&body->table, body->unknown);
    if (table_check(&body->table))
        return true;
    if (!body->unknown.data)
        return false;
    body->exchange->error.code = ERROR_NONE;
    return table_refuse(&body->table, body->unknown);
}

static bool is_file_name(struct span body)
{
    const char *dot = body.size < 256 ? memrchr(body.data, '.', body.size) : NULL;
    struct span extension = span_after(body, dot ? (size_t)(dot - body.data) : body.size);
    static const char *const known[] = {".json", ".jpg", ".jpeg", ".png", ".webp"};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (span_is_any_case(extension, known[i]))
            return true;
    return false;
}

static bool read_json(struct exchange *exchange, struct inputs *inputs,
                      const struct field *parameters)
{
    struct span json = body_bytes(&exchange->body);
    if (!json.size)
        return exchange_fail(exchange,
                             "the body is empty; send {\"instances\": [...]}, or an image");
    if (is_file_name(json))
        return exchange_fail(exchange, "the body is only a file's name; with curl, write @%.*s",
                             SPAN_QUOTE(json));
    struct v1_body body = {exchange, inputs, exchange_scan(exchange, json),
                           .parameters = parameters, .table = {inputs}};
    if (scan_peek(&body.scanner) == '[')
        return exchange_fail(exchange,
                             "the body is a bare list; send it as {\"instances\": [...]}");
    bool has_a_choice = exchange->inference.servable->signature_names.count > 1;
    if ((has_a_choice && !find_signature(exchange, body.scanner)) ||
        !inputs_start(inputs, exchange))
        return false;
    if (scan_sees_b64(&body.scanner))
        return read_row(&body, inputs_sole(inputs, "the image"), 0) && scan_finish(&body.scanner);
    return read_members(&body) && check_complete(&body);
}

bool v1_read_tensors(struct exchange *exchange, const struct field *parameters)
{
    struct inputs *inputs = &v1_state(exchange)->inputs;
    bool ok = uploads_are_in_body(exchange) ? inputs_start(inputs, exchange) && uploads_read(inputs)
                                            : read_json(exchange, inputs, parameters);
    return ok && inputs_give(inputs);
}
