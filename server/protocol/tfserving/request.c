/* The bodies of TensorFlow Serving's API: "instances", "inputs" and "examples". */
#include "server/protocol/inputs.h"
#include "server/protocol/uploads.h"

#include <inttypes.h>

struct v1_body {
    struct call *call;
    struct scanner scanner;
    struct span form;       /* the key that carried the tensors */
    struct span unknown;    /* the first name of no input, which is an error if one is missing */
    struct span unused_key; /* likewise, the first key of the body that means nothing */
    struct scanner context; /* a bookmark; its `at` is NULL if there is none */
};

static int input_count(const struct v1_body *body)
{
    return body->call->servable->info->input_count;
}

static int64_t row_count(const struct input *input)
{
    return input_is_given(input) ? input->reader.shape.dims[0] : 0;
}

static bool sees_named_values(struct scanner *scanner)
{
    return scan_peek(scanner) == '{' && !scan_sees_b64(scanner);
}

static bool read_tensor(struct v1_body *body, struct input *input)
{
    if (input && input_is_given(input))
        return input_fail(body->call, input, "it is given twice");
    return input && (tensor_read(&input->reader, &body->scanner) || input_blame(body->call, input));
}

static bool read_row(struct v1_body *body, struct input *input, int64_t row)
{
    if (input && row_count(input) > row)
        return input_fail(body->call, input, "it is given twice");
    if (input && row_count(input) < row)
        return input_fail(body->call, input, "it is missing from row %" PRId64, row_count(input));
    return input &&
           (tensor_read_row(&input->reader, &body->scanner) || input_blame(body->call, input));
}

/* The input that a key names. For any other key, the value is skipped and the result is NULL. */
static struct input *input_or_skip(struct v1_body *body, struct span key)
{
    struct input *input = input_find(body->call, key);
    if (!input && !body->unknown.data)
        body->unknown = key;
    if (!input && input_check_not_fixed(body->call, key))
        scan_skip(&body->scanner);
    return input;
}

static bool read_columns(struct v1_body *body)
{
    struct scanner *scanner = &body->scanner;
    body->call->is_columnar = true;
    if (!sees_named_values(scanner))
        return read_tensor(body, input_sole(body->call, "the tensor in 'inputs'"));
    struct span key;
    for (scan_object(scanner, "'inputs'"); scan_member(scanner, &key);)
        read_tensor(body, input_or_skip(body, key));
    return scan_ok(scanner);
}

static void read_instance(struct v1_body *body, int64_t row)
{
    struct scanner *scanner = &body->scanner;
    if (!sees_named_values(scanner)) {
        read_row(body, input_sole(body->call, "an instance"), row);
        return;
    }
    struct span key;
    for (scan_object(scanner, "an instance"); scan_member(scanner, &key);)
        read_row(body, input_named(body->call, key), row);
}

static void read_example(struct v1_body *body, int64_t row)
{
    struct scanner *scanner = &body->scanner;
    struct span key;
    for (scan_object(scanner, "an example"); scan_member(scanner, &key);)
        read_row(body, input_or_skip(body, key), row);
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
        return call_fail(body->call, "%s is empty", what);
    for (int i = 0; i < input_count(body); i++) {
        struct input *input = &body->call->inputs[i];
        if (input_is_given(input) && row_count(input) < count)
            return input_fail(body->call, input, "it is missing from row %" PRId64,
                              row_count(input));
    }
    return count;
}

/* Each feature of the context belongs to every example. */
static bool read_context(struct v1_body *body, int64_t rows)
{
    body->scanner = body->context;
    struct span key;
    for (scan_object(&body->scanner, "'context'"); scan_member(&body->scanner, &key);) {
        struct input *input = input_or_skip(body, key);
        if (read_row(body, input, 0) && input->port->shape.rank != 0 &&
            !tensor_repeat_row(&input->reader, rows, &body->call->error))
            input_blame(body->call, input);
    }
    return scan_ok(&body->scanner);
}

/* A feature is a number or a flat list, whatever the shape of its input. */
static bool finish_examples(struct v1_body *body, int64_t rows)
{
    if (body->context.at && !read_context(body, rows))
        return false;
    for (int i = 0; i < input_count(body); i++) {
        struct input *input = &body->call->inputs[i];
        struct shape *given = &input->reader.shape, shape;
        if (input_is_given(input) && given->rank <= 2 && !input->reader.holds_files &&
            input->port->shape.rank > 0 &&
            port_shape_for(input->port, rows, shape_count(given), &shape))
            *given = shape;
    }
    return true;
}

static void read_signature(struct v1_body *body)
{
    struct span name;
    if (scan_string(&body->scanner, "'signature_name'", &name) && name.size &&
        !span_is(name, "serving_default"))
        call_fail(body->call,
                  "the model has no signature '%.*s'; an ONNX model has only 'serving_default'",
                  SPAN_QUOTE(name));
}

static bool is_new_form(struct v1_body *body, struct span key, const char *form)
{
    if (!span_is(key, form))
        return false;
    if (body->form.data)
        call_fail(body->call, "the body has both '%.*s' and '%s'; give only one",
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
           !call_fail(body->call, "a list of objects in 'inputs' belongs to /v2/models/NAME/infer; "
                                  "here, give {\"NAME\": tensor} or use 'instances'");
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
            read_signature(body);
        } else {
            if (span_is(key, "context"))
                body->context = *scanner;
            else if (!body->unused_key.data)
                body->unused_key = key;
            scan_skip(scanner);
        }
    }
    return scan_finish(scanner) && (!example_count || finish_examples(body, example_count));
}

static bool check_complete(const struct v1_body *body)
{
    if (!body->form.data && body->unused_key.data)
        return call_fail(body->call,
                         "the body must have 'instances', 'inputs' or 'examples', but has "
                         "'%.*s'",
                         SPAN_QUOTE(body->unused_key));
    if (!body->form.data)
        return call_fail(body->call, "the body must have 'instances', 'inputs' or 'examples'");
    for (int i = 0; body->unknown.data && i < input_count(body); i++)
        if (!input_is_given(&body->call->inputs[i]))
            return input_named(body->call, body->unknown) != NULL;
    return true;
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

bool v1_read(struct call *call)
{
    if (body_holds_images(call))
        return images_read_body(call);
    if (!call_body(call).size)
        return call_fail(call, "the body is empty; send {\"instances\": [...]}, or an image");
    if (is_file_name(call_body(call)))
        return call_fail(call, "the body is only a file's name; with curl, write @%.*s",
                         SPAN_QUOTE(call_body(call)));
    struct v1_body body = {call, call_scan(call)};
    if (scan_sees_b64(&body.scanner))
        return read_row(&body, input_sole(call, "the image"), 0) && scan_finish(&body.scanner);
    if (scan_peek(&body.scanner) == '[')
        return call_fail(call, "the body is a bare list; send it as {\"instances\": [...]}");
    return read_members(&body) && check_complete(&body);
}
