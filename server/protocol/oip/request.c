/* The body of /v2/models/NAME/infer, with Triton's parameters. */
#include "server/protocol/oip/oip.h"

#include "server/common/header.h"
#include "server/common/utf8.h"
#include "server/protocol/texts.h"
#include "server/protocol/uploads.h"

#include <inttypes.h>

struct v2_body {
    struct exchange *exchange;
    struct scanner scanner;
    struct span binary; /* what is left of the bytes after the JSON */
    bool has_inputs, wants_binary, takes_options;
};

/* One item of "inputs". Its keys may come in any order. */
struct declaration {
    struct span name, datatype;
    struct shape shape;
    int64_t binary_bytes; /* or SIZE_UNSTATED */
    struct scanner data;  /* a bookmark; its `at` is NULL if there is none */
    struct input *input;  /* set once the name and the type have been checked */
};

/* Moves to the next member that is not null. */
static bool next_member(struct scanner *scanner, struct span *key)
{
    while (scan_member(scanner, key))
        if (!scan_null(scanner))
            return true;
    return false;
}

static void skip_parameter(struct v2_body *body, struct span key)
{
    if (span_is(key, "shared_memory_region"))
        exchange_fail(body->exchange,
                      "shared memory is not supported; send the tensors in the body");
    scan_skip(&body->scanner);
}

/* ---- Inputs ---------------------------------------------------------------------------------- */

static void read_shape(struct v2_body *body, struct shape *shape)
{
    shape->rank = 0;
    for (scan_array(&body->scanner, "'shape'"); scan_item(&body->scanner);) {
        if (shape->rank == MAX_RANK)
            exchange_fail(body->exchange, "a shape has at most %d axes", MAX_RANK);
        else
            scan_count(&body->scanner, "each length in 'shape'", &shape->dims[shape->rank++]);
    }
}

static void read_input_parameters(struct v2_body *body, struct declaration *declaration)
{
    struct scanner *scanner = &body->scanner;
    struct span key;
    for (scan_object(scanner, "'parameters'"); next_member(scanner, &key);) {
        if (span_is(key, "binary_data_size"))
            scan_count(scanner, "'binary_data_size'", &declaration->binary_bytes);
        else
            skip_parameter(body, key);
    }
}

static bool bind_input(struct exchange *exchange, struct declaration *declaration)
{
    if (!declaration->name.data)
        return exchange_fail(exchange, "an item of 'inputs' has no 'name'");
    declaration->input = v2_bind_input(exchange, declaration->name, declaration->datatype);
    return declaration->input != NULL;
}

static bool read_data(struct exchange *exchange, struct declaration *declaration,
                      struct scanner *scanner)
{
    return bind_input(exchange, declaration) &&
           (tensor_read(&declaration->input->reader, scanner) ||
            input_blame(exchange, declaration->input));
}

/* Whether `coarse` is `fine` with some neighbouring axes joined. Both have the same count. */
static bool joins_axes_of(const struct shape *coarse, const struct shape *fine)
{
    for (int axis = 1, cut = 0; axis < coarse->rank; axis++) {
        while (cut < fine->rank && shape_span(fine, 0, cut) < shape_span(coarse, 0, axis))
            cut++;
        if (shape_span(fine, 0, cut) != shape_span(coarse, 0, axis))
            return false;
    }
    return true;
}

/* Data is flat or nested. Nesting that cuts across the shape means that it is in another order. */
static bool apply_shape(struct exchange *exchange, struct input *input, const struct shape *shape)
{
    struct shape *nesting = &input->reader.shape;
    if (shape_count(nesting) != shape_count(shape))
        return input_fail(exchange, input,
                          "the shape %s holds %" PRId64 " elements, but 'data' has %" PRId64,
                          shape_string(shape), shape_count(shape), shape_count(nesting));
    if (shape_count(shape) && !joins_axes_of(nesting, shape) && !joins_axes_of(shape, nesting))
        return input_fail(exchange, input,
                          "the shape is %s, but 'data' is nested as %s; transpose it",
                          shape_string(shape), shape_string(nesting));
    *nesting = *shape;
    return true;
}

static bool finish_input(struct v2_body *body, struct declaration *declaration)
{
    struct exchange *exchange = body->exchange;
    bool has_data = declaration->data.at != NULL;
    if (!declaration->input && !(has_data ? read_data(exchange, declaration, &declaration->data)
                                          : bind_input(exchange, declaration)))
        return false;
    struct input *input = declaration->input;
    const struct shape *shape = &declaration->shape;
    if (shape->rank == RANK_UNKNOWN)
        return input_fail(exchange, input, "it has no 'shape'; the model takes %s",
                          shape_string(&input->port->shape));
    if (!input_check_size(exchange, input, shape))
        return false;
    if (input->reader.strings_are_files && shape_count(shape) == 0)
        return input_fail(exchange, input, "the shape %s holds no image", shape_string(shape));
    if (has_data && declaration->binary_bytes != SIZE_UNSTATED)
        return input_fail(exchange, input, "it has both 'data' and 'binary_data_size'");
    if (has_data)
        return apply_shape(exchange, input, shape);
    if (exchange->body.head_bytes < 0 && shape_count(shape) > 0)
        return input_fail(exchange, input, "%s",
                          declaration->binary_bytes == SIZE_UNSTATED
                              ? "it has no 'data'"
                              : "binary data needs the header " JSON_LENGTH_HEADER);
    return binary_read_input(exchange, input, shape, declaration->binary_bytes, &body->binary);
}

static bool read_input(struct v2_body *body)
{
    struct scanner *scanner = &body->scanner;
    struct declaration declaration = {.shape.rank = RANK_UNKNOWN, .binary_bytes = SIZE_UNSTATED};
    struct span key;
    for (scan_object(scanner, "each item of 'inputs'"); next_member(scanner, &key);) {
        if (span_is(key, "name") && !declaration.name.data) {
            scan_string(scanner, "'name'", &declaration.name);
        } else if (span_is(key, "datatype") && !declaration.datatype.data) {
            scan_string(scanner, "'datatype'", &declaration.datatype);
        } else if (span_is(key, "shape") && declaration.shape.rank == RANK_UNKNOWN) {
            read_shape(body, &declaration.shape);
        } else if (span_is(key, "parameters")) {
            read_input_parameters(body, &declaration);
        } else if (span_is(key, "data") && !declaration.data.at) {
            declaration.data = *scanner;
            if (declaration.name.data && declaration.datatype.data)
                read_data(body->exchange, &declaration, scanner);
            else
                scan_skip(scanner);
        } else if (span_is(key, "name") || span_is(key, "datatype") || span_is(key, "shape") ||
                   span_is(key, "data")) {
            exchange_fail(body->exchange, "an item of 'inputs' has '%.*s' twice", SPAN_QUOTE(key));
        } else {
            scan_skip(scanner);
        }
    }
    return scan_ok(scanner) && finish_input(body, &declaration);
}

/* ---- Outputs --------------------------------------------------------------------------------- */

static void read_output_parameters(struct v2_body *body, struct wanted_output *output)
{
    struct scanner *scanner = &body->scanner;
    struct span key;
    for (scan_object(scanner, "'parameters'"); next_member(scanner, &key);) {
        if (span_is(key, "binary_data"))
            scan_bool(scanner, "'binary_data'", &output->is_binary);
        else if (span_is(key, "classification"))
            scan_count(scanner, "'classification'", &output->class_count);
        else
            skip_parameter(body, key);
    }
}

static bool read_output(struct v2_body *body)
{
    struct scanner *scanner = &body->scanner;
    struct exchange *exchange = body->exchange;
    struct wanted_output output = {0};
    struct span key, name = {NULL};
    for (scan_object(scanner, "each item of 'outputs'"); next_member(scanner, &key);) {
        if (span_is(key, "name"))
            scan_string(scanner, "'name'", &name);
        else if (span_is(key, "parameters"))
            read_output_parameters(body, &output);
        else
            scan_skip(scanner);
    }
    if (!scan_ok(scanner))
        return false;
    if (!name.data)
        return exchange_fail(exchange, "an item of 'outputs' has no 'name'");
    return v2_want_output(exchange, name, output);
}

/* ---- The request ----------------------------------------------------------------------------- */

static void read_id(struct v2_body *body)
{
    struct span id;
    if (!scan_string(&body->scanner, "'id'", &id))
        return;
    char *copy = arena_copy(&body->exchange->arena, id.data, id.size);
    if (!copy)
        error_no_memory(&body->exchange->error);
    else if (strlen(copy) != id.size || !utf8_repair(copy))
        exchange_fail(body->exchange, "'id' must be UTF-8 text, with no NUL");
    v2_state(body->exchange)->id = id.size ? copy : NULL;
}

static void refuse_sequence(struct scanner *scanner)
{
    struct span name = {NULL};
    int64_t number = 0;
    if (scan_peek(scanner) == '"')
        scan_string(scanner, "'sequence_id'", &name);
    else
        scan_count(scanner, "'sequence_id'", &number);
    if (scan_ok(scanner) && (name.size || number))
        error_set(scanner->error, ERROR_INVALID,
                  "sequences are not supported; send the state as an input");
}

static void read_parameters(struct v2_body *body)
{
    struct scanner *scanner = &body->scanner;
    int64_t priority = 0, timeout_us = 0;
    struct span key;
    for (scan_object(scanner, "'parameters'"); next_member(scanner, &key);) {
        if (span_is(key, "binary_data_output"))
            scan_bool(scanner, "'binary_data_output'", &body->wants_binary);
        else if (span_is(key, "priority"))
            scan_count(scanner, "'priority'", &priority);
        else if (span_is(key, "timeout"))
            scan_count(scanner, "'timeout'", &timeout_us);
        else if (span_is(key, "sequence_id"))
            refuse_sequence(scanner);
        else if (!body->takes_options ||
                 !fields_read_member(body->exchange, scanner, key, EMBEDDING_FIELDS))
            scan_skip(scanner);
    }
    if (scan_ok(scanner))
        inference_set_schedule(&body->exchange->inference, priority, timeout_us);
}

bool v2_read_parameters(struct exchange *exchange, struct span json, struct wanted_output *output)
{
    struct v2_body body = {exchange, exchange_scan(exchange, json),
                           .takes_options = v2_state(exchange)->inputs.takes_options};
    if (output)
        read_output_parameters(&body, output);
    else
        read_parameters(&body);
    return scan_ok(&body.scanner);
}

void v2_peek_at_schedule(struct exchange *exchange)
{
    enum { MAX_PEEK_BYTES = 64 * 1024 };
    struct span json = body_head(&exchange->body), key;
    json.size = min_i64(json.size, MAX_PEEK_BYTES);
    if (!span_contains(json, "priority") && !span_contains(json, "timeout"))
        return;
    struct v2_body body = {exchange, exchange_scan(exchange, json)};
    for (scan_object(&body.scanner, "the body"); next_member(&body.scanner, &key);) {
        if (span_is(key, "parameters")) {
            read_parameters(&body);
            break;
        }
        scan_skip(&body.scanner);
    }
    exchange->error.code = ERROR_NONE; /* the parse will find it again */
}

static bool read_json(struct v2_body *body)
{
    struct scanner *scanner = &body->scanner;
    struct span key;
    for (scan_object(scanner, "the body"); next_member(scanner, &key);) {
        if (span_is(key, "inputs")) {
            body->has_inputs = true;
            for (scan_array(scanner, "'inputs'"); scan_item(scanner);)
                read_input(body);
        } else if (span_is(key, "outputs")) {
            for (scan_array(scanner, "'outputs'"); scan_item(scanner);)
                read_output(body);
        } else if (span_is(key, "id")) {
            read_id(body);
        } else if (span_is(key, "parameters")) {
            read_parameters(body);
        } else if (span_is(key, "instances")) {
            exchange_fail(body->exchange, "'instances' belongs to /v1/models/NAME:predict");
        } else {
            scan_skip(scanner);
        }
    }
    if (!scan_finish(scanner))
        return false;
    if (body->binary.size)
        return exchange_fail(body->exchange, "%zu bytes of binary data belong to no input",
                             body->binary.size);
    return body->has_inputs || exchange_fail(body->exchange, "the body has no 'inputs'");
}

static bool read_body(struct v2_body *body, const struct inputs *inputs)
{
    struct exchange *exchange = body->exchange;
    struct span bytes = body_bytes(&exchange->body);
    body->takes_options = inputs->takes_options;
    if (exchange->body.head_bytes > (int64_t)bytes.size)
        return exchange_fail(exchange,
                             JSON_LENGTH_HEADER " is %" PRId64 ", but the body has only %zu bytes",
                             exchange->body.head_bytes, bytes.size);
    if (exchange->body.head_bytes == 0) {
        body->wants_binary = true;
        return binary_read_body(inputs);
    }
    if (exchange->body.head_bytes < 0 && uploads_are_in_body(exchange))
        return uploads_read(inputs);
    body->binary = span_after(
        bytes, exchange->body.head_bytes < 0 ? bytes.size : (size_t)exchange->body.head_bytes);
    body->scanner = exchange_scan(exchange, body_head(&exchange->body));
    return read_json(body);
}

bool v2_check_head(struct exchange *exchange)
{
    const char *length = exchange_header(exchange, JSON_LENGTH_HEADER);
    return !length || (exchange->body.head_bytes = header_count(span_trim(span_of(length)))) >= 0 ||
           exchange_fail(exchange, JSON_LENGTH_HEADER " must be a count of bytes, not '%.40s'",
                         length);
}

bool v2_read(struct exchange *exchange)
{
    static const struct field QUERY[] = {
        {"outputs", FIELD_REFUSED, .reason = "goes in the body here"},
        {"top_k", FIELD_REFUSED, .reason = "is the parameter \"classification\" of an output here"},
        {NULL, FIELD_MORE, .fields = EMBEDDING_FIELDS},
        {0},
    };
    struct v2_body body = {exchange};
    return v2_begin_reading(exchange) && read_body(&body, &v2_state(exchange)->inputs) &&
           fields_read_query(exchange, QUERY) && v2_end_reading(exchange, body.wants_binary);
}
