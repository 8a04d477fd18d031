/* The body of /v2/models/NAME/infer, with Triton's parameters. */
#include "server/common/utf8.h"
#include "server/protocol/inputs.h"
#include "server/protocol/oip/binary.h"
#include "server/protocol/uploads.h"

#include <inttypes.h>

struct v2_body {
    struct call *call;
    struct scanner scanner;
    struct span binary; /* what is left of the bytes after the JSON */
    bool has_inputs, wants_binary;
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
        call_fail(body->call, "shared memory is not supported; send the tensors in the body");
    scan_skip(&body->scanner);
}

/* ---- Inputs ---------------------------------------------------------------------------------- */

static void read_shape(struct v2_body *body, struct shape *shape)
{
    shape->rank = 0;
    for (scan_array(&body->scanner, "'shape'"); scan_item(&body->scanner);) {
        if (shape->rank == MAX_RANK)
            call_fail(body->call, "a shape has at most %d axes", MAX_RANK);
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

static bool bind_input(struct call *call, struct declaration *declaration)
{
    if (!declaration->name.data)
        return call_fail(call, "an item of 'inputs' has no 'name'");
    struct input *input = input_named(call, declaration->name);
    if (!input)
        return false;
    if (input_is_given(input))
        return input_fail(call, input, "it is given twice");
    const char *datatype = dtype_name(input->port->dtype);
    if (!declaration->datatype.data)
        return input_fail(call, input, "it has no 'datatype'; the model takes %s", datatype);
    input->reader.strings_are_files = span_is(declaration->datatype, "BYTES");
    if (!input->reader.strings_are_files && !span_is(declaration->datatype, datatype))
        return input_fail(call, input, "the model takes %s, but the datatype is %.*s; convert it",
                          datatype, SPAN_QUOTE(declaration->datatype));
    declaration->input = input;
    return true;
}

static bool read_data(struct call *call, struct declaration *declaration, struct scanner *scanner)
{
    return bind_input(call, declaration) && (tensor_read(&declaration->input->reader, scanner) ||
                                             input_blame(call, declaration->input));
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
static bool apply_shape(struct call *call, struct input *input, const struct shape *shape)
{
    struct shape *nesting = &input->reader.shape;
    if (shape_count(nesting) != shape_count(shape))
        return input_fail(call, input,
                          "the shape %s holds %" PRId64 " elements, but 'data' has %" PRId64,
                          shape_string(shape), shape_count(shape), shape_count(nesting));
    if (shape_count(shape) && !joins_axes_of(nesting, shape) && !joins_axes_of(shape, nesting))
        return input_fail(call, input, "the shape is %s, but 'data' is nested as %s; transpose it",
                          shape_string(shape), shape_string(nesting));
    *nesting = *shape;
    return true;
}

static bool finish_input(struct v2_body *body, struct declaration *declaration)
{
    struct call *call = body->call;
    bool has_data = declaration->data.at != NULL;
    if (!declaration->input && !(has_data ? read_data(call, declaration, &declaration->data)
                                          : bind_input(call, declaration)))
        return false;
    struct input *input = declaration->input;
    const struct shape *shape = &declaration->shape;
    if (shape->rank == RANK_UNKNOWN)
        return input_fail(call, input, "it has no 'shape'; the model takes %s",
                          shape_string(&input->port->shape));
    if (!input_check_size(call, input, shape))
        return false;
    if (input->reader.strings_are_files && shape_count(shape) == 0)
        return input_fail(call, input, "the shape %s holds no image", shape_string(shape));
    if (has_data && declaration->binary_bytes != SIZE_UNSTATED)
        return input_fail(call, input, "it has both 'data' and 'binary_data_size'");
    if (has_data)
        return apply_shape(call, input, shape);
    if (call->json_bytes < 0 && shape_count(shape) > 0)
        return input_fail(call, input, "%s",
                          declaration->binary_bytes == SIZE_UNSTATED
                              ? "it has no 'data'"
                              : "binary data needs the header " JSON_LENGTH_HEADER);
    return binary_read_input(call, input, shape, declaration->binary_bytes, &body->binary);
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
                read_data(body->call, &declaration, scanner);
            else
                scan_skip(scanner);
        } else if (span_is(key, "name") || span_is(key, "datatype") || span_is(key, "shape") ||
                   span_is(key, "data")) {
            call_fail(body->call, "an item of 'inputs' has '%.*s' twice", SPAN_QUOTE(key));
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
    struct call *call = body->call;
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
        return call_fail(call, "an item of 'outputs' has no 'name'");
    const struct model_info *info = call->servable->info;
    output.index = port_named(call, "output", info->outputs, info->output_count, name);
    if (output.index < 0)
        return false;
    for (int i = 0; i < call->wanted_count; i++)
        if (call->wanted[i].index == output.index)
            return call_fail(call, "output '%.*s' is asked for twice", SPAN_QUOTE(name));
    call->wanted[call->wanted_count++] = output;
    return true;
}

/* ---- The request ----------------------------------------------------------------------------- */

static void read_id(struct v2_body *body)
{
    struct span id;
    if (!scan_string(&body->scanner, "'id'", &id))
        return;
    char *copy = arena_copy(&body->call->arena, id.data, id.size);
    if (!copy)
        error_no_memory(&body->call->error);
    else if (strlen(copy) != id.size || !utf8_repair(copy))
        call_fail(body->call, "'id' must be UTF-8 text, with no NUL");
    body->call->id = id.size ? copy : NULL;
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
    struct task *task = &body->call->task;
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
        else
            scan_skip(scanner);
    }
    if (!scan_ok(scanner))
        return;
    task->priority = priority;
    int64_t arrived_ns = body->call->created_ns + body->call->record.stage_ns[STAGE_READ];
    if (timeout_us > 0 && timeout_us < (task->deadline_ns - arrived_ns) / 1000)
        task->deadline_ns = arrived_ns + timeout_us * 1000;
}

void v2_peek_at_schedule(struct call *call)
{
    enum { MAX_PEEK_BYTES = 64 * 1024 };
    struct span json = call_json(call), key;
    json.size = min_i64(json.size, MAX_PEEK_BYTES);
    if (!span_contains(json, "priority") && !span_contains(json, "timeout"))
        return;
    struct error left_to_the_parse;
    struct v2_body body = {call, scan_start(json, (int)call->settings->max_json_depth, &call->arena,
                                            &left_to_the_parse)};
    for (scan_object(&body.scanner, "the body"); next_member(&body.scanner, &key);) {
        if (span_is(key, "parameters")) {
            read_parameters(&body);
            return;
        }
        scan_skip(&body.scanner);
    }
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
            call_fail(body->call, "'instances' belongs to /v1/models/NAME:predict");
        } else {
            scan_skip(scanner);
        }
    }
    if (!scan_finish(scanner))
        return false;
    if (body->binary.size)
        return call_fail(body->call, "%zu bytes of binary data belong to no input",
                         body->binary.size);
    return body->has_inputs || call_fail(body->call, "the body has no 'inputs'");
}

static bool read_body(struct v2_body *body)
{
    struct call *call = body->call;
    struct span bytes = call_body(call);
    if (call->json_bytes > (int64_t)bytes.size)
        return call_fail(call,
                         JSON_LENGTH_HEADER " is %" PRId64 ", but the body has only %zu bytes",
                         call->json_bytes, bytes.size);
    if (call->json_bytes == 0) {
        body->wants_binary = true;
        return binary_read_body(call);
    }
    if (call->json_bytes < 0 && body_holds_images(call))
        return images_read_body(call);
    body->binary = span_after(bytes, call->json_bytes < 0 ? bytes.size : (size_t)call->json_bytes);
    body->scanner = call_scan(call);
    return read_json(body);
}

bool v2_read(struct call *call)
{
    int output_count = call->servable->info->output_count;
    struct v2_body body = {call};
    call->wanted = call_new(call, struct wanted_output, output_count);
    if (!call->wanted || !read_body(&body))
        return false;
    if (call->wanted_count == 0)
        for (; call->wanted_count < output_count; call->wanted_count++)
            call->wanted[call->wanted_count] =
                (struct wanted_output){call->wanted_count, body.wants_binary};
    return true;
}
