/* ModelInfer and ModelStreamInfer. A raw tensor is used where it lies in the message. */
#include "server/protocol/oip/oip.h"

#include "server/common/header.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/writer.h"
#include "server/protocol/message.h"

#include <inttypes.h>

/* The numbers of fields. The first five are the same in the request and the response. */
enum { MODEL_NAME = 1, MODEL_VERSION, ID, PARAMETERS, TENSORS };
enum { REQUESTED_OUTPUTS = 6, RAW_INPUTS = 7, RAW_OUTPUTS = 6 };
enum { TENSOR_NAME = 1, TENSOR_DATATYPE, TENSOR_SHAPE, TENSOR_PARAMETERS, TENSOR_CONTENTS };
enum { OUTPUT_PARAMETERS = 2 };
enum { PARAMETER_BOOL = 1, PARAMETER_INT64, PARAMETER_STRING, PARAMETER_DOUBLE, PARAMETER_UINT64 };
enum { STREAM_ERROR = 1, STREAM_RESPONSE };

/* The list of InferTensorContents that each type has, if any. */
static const uint8_t CONTENTS[DTYPE_BF16 + 1] = {
    [DTYPE_BOOL] = 1, [DTYPE_I8] = 2,  [DTYPE_I16] = 2, [DTYPE_I32] = 2,
    [DTYPE_I64] = 3,  [DTYPE_U8] = 4,  [DTYPE_U16] = 4, [DTYPE_U32] = 4,
    [DTYPE_U64] = 5,  [DTYPE_F32] = 6, [DTYPE_F64] = 7, [DTYPE_BYTES] = 8,
};

bool v2_grpc_select(struct exchange *exchange)
{
    struct span version = wire_string(message_of(exchange), MODEL_VERSION);
    exchange->target.name = wire_string(message_of(exchange), MODEL_NAME);
    return !version.size || (exchange->target.version = header_count(version)) >= 0 ||
           exchange_fail(exchange, "a version is a number, or empty for the usual one, not '%.*s'",
                         SPAN_QUOTE(version));
}

/* ---- Parameters ------------------------------------------------------------------------------ */

static void write_parameter(struct text *json, struct wire parameter)
{
    struct wire_field value = {0};
    while (wire_next(&parameter, &value))
        continue;
    switch (value.key) {
    case WIRE_VARINT(PARAMETER_BOOL): text_puts(json, value.integer ? "true" : "false"); break;
    case WIRE_VARINT(PARAMETER_INT64): write_number(json, DTYPE_I64, &value.integer); break;
    case WIRE_VARINT(PARAMETER_UINT64): write_number(json, DTYPE_U64, &value.integer); break;
    case WIRE_FIXED64(PARAMETER_DOUBLE): write_number(json, DTYPE_F64, &value.integer); break;
    case WIRE_BYTES(PARAMETER_STRING): write_text(json, value.content.rest); break;
    default: text_puts(json, "null");
    }
}

/* They mean what they do in REST, so they are put into its words. Most requests have none. */
static bool read_parameters(struct exchange *exchange, struct wire wire, int number,
                            struct wanted_output *output)
{
    struct text json = {.account = &exchange->account};
    for (struct wire entry; !json.failed && wire_next_of(&wire, number, &entry);) {
        text_puts(&json, json.length ? "," : "{");
        write_text(&json, wire_string(entry, MAP_KEY));
        text_puts(&json, ":");
        write_parameter(&json, wire_message(entry, MAP_VALUE));
    }
    if (!json.length && !json.failed)
        return true;
    text_puts(&json, "}");
    struct span kept;
    return exchange_keep(exchange, &json, &kept) && v2_read_parameters(exchange, kept, output);
}

/* The size of one repeated field or, given 0, of all that must be parsed. */
static size_t measure(struct wire request, int number)
{
    size_t size_bytes = 0;
    for (struct wire_field field; wire_next(&request, &field);)
        if (number ? field.key == WIRE_BYTES(number) : field.key != WIRE_BYTES(RAW_INPUTS))
            size_bytes += field.content.rest.size;
    return size_bytes;
}

void v2_grpc_peek_at_schedule(struct exchange *exchange)
{
    struct wire request = message_of(exchange);
    if (wire_is_brief(request.rest) && measure(request, PARAMETERS) <= QUICK_READ_BYTES)
        read_parameters(exchange, request, PARAMETERS, NULL);
    exchange->error.code = ERROR_NONE; /* the parse will find it again */
}

/* ---- The request ----------------------------------------------------------------------------- */

static bool read_shape(struct exchange *exchange, const struct input *input, struct wire tensor,
                       struct shape *shape)
{
    int64_t rank =
        wire_read_list(tensor, TENSOR_SHAPE, DTYPE_I64, shape->dims, MAX_RANK, &exchange->error);
    return message_check_shape(exchange, input, rank, shape);
}

static bool read_raw(struct exchange *exchange, struct input *input, const struct shape *shape,
                     struct span raw)
{
    enum dtype dtype = input->port->dtype;
    size_t size_bytes = shape_count(shape) * dtype_size(dtype);
    if (dtype != DTYPE_BYTES && !input->reader.strings_are_files && raw.size != size_bytes)
        return input_fail(exchange, input, "%s %s takes %zu bytes, but its raw contents have %zu",
                          dtype_name(dtype), shape_string(shape), size_bytes, raw.size);
    return binary_read_input(exchange, input, shape, SIZE_UNSTATED, &raw) &&
           (!raw.size ||
            input_fail(exchange, input,
                       "%zu bytes of its raw contents are left after %" PRId64 " strings", raw.size,
                       shape_count(shape)));
}

/* Raw contents pair with the inputs by their order. `raws` is NULL if the request has none. */
static bool read_input(struct exchange *exchange, struct wire tensor, struct wire *raws)
{
    struct input *input = v2_bind_input(exchange, wire_string(tensor, TENSOR_NAME),
                                        wire_string(tensor, TENSOR_DATATYPE));
    struct shape shape;
    if (!input || !read_shape(exchange, input, tensor, &shape) ||
        !read_parameters(exchange, tensor, TENSOR_PARAMETERS, &(struct wanted_output){0}))
        return false;
    struct wire contents = wire_message(tensor, TENSOR_CONTENTS), raw;
    if (raws && contents.rest.size)
        return input_fail(exchange, input, "it has 'contents', beside 'raw_input_contents'");
    if (raws)
        return wire_next_of(raws, RAW_INPUTS, &raw)
                   ? read_raw(exchange, input, &shape, raw.rest)
                   : input_fail(exchange, input, "'raw_input_contents' has no item for it");
    int list = CONTENTS[input->reader.strings_are_files ? DTYPE_BYTES : input->port->dtype];
    if (!list && shape_count(&shape) > 0)
        return input_fail(exchange, input, "%s goes in 'raw_input_contents'",
                          dtype_name(input->port->dtype));
    return message_read_input(exchange, input, &shape, contents, list, false);
}

static bool read_output(struct exchange *exchange, struct wire tensor)
{
    struct wanted_output output = {0};
    if (!read_parameters(exchange, tensor, OUTPUT_PARAMETERS, &output))
        return false;
    output.is_binary = true;
    return v2_want_output(exchange, wire_string(tensor, TENSOR_NAME), output);
}

bool v2_grpc_read(struct exchange *exchange)
{
    struct wire request = message_of(exchange), raws = request, tensor;
    if (!inference_may_read(&exchange->inference, measure(request, 0)) ||
        !v2_begin_reading(exchange) || !read_parameters(exchange, request, PARAMETERS, NULL))
        return false;
    bool has_raws = wire_find(request, WIRE_BYTES(RAW_INPUTS)).key;
    for (struct wire rest = request; wire_next_of(&rest, TENSORS, &tensor);)
        if (!read_input(exchange, tensor, has_raws ? &raws : NULL))
            return false;
    if (has_raws && wire_next_of(&raws, RAW_INPUTS, &tensor))
        return exchange_fail(exchange, "'raw_input_contents' has more items than 'inputs'");
    for (struct wire rest = request; wire_next_of(&rest, REQUESTED_OUTPUTS, &tensor);)
        if (!read_output(exchange, tensor))
            return false;
    return v2_end_reading(exchange, true);
}

/* ---- The response ---------------------------------------------------------------------------- */

static bool is_stream(const struct exchange *exchange)
{
    return exchange->target.route->form == CALL_STREAM;
}

static void put_parameter(struct wire_writer *writer, const char *key, int kind, uint64_t value)
{
    struct wire_mark entry = wire_open(writer, PARAMETERS);
    wire_put_string(writer, MAP_KEY, key);
    struct wire_mark parameter = wire_open(writer, MAP_VALUE);
    wire_put_integer(writer, kind, value);
    wire_close(writer, parameter);
    wire_close(writer, entry);
}

static void put_head(struct exchange *exchange, struct wire_writer *writer, struct wire request)
{
    const struct servable *servable = exchange->inference.servable;
    if (servable) {
        wire_put_string(writer, MODEL_NAME, servable->name);
        struct wire_mark version = wire_open(writer, MODEL_VERSION);
        write_integer(writer->out, servable->version);
        wire_close(writer, version);
    }
    struct span id = wire_string(request, ID);
    if (id.size)
        wire_put_text(writer, ID, id);
    if (is_stream(exchange))
        put_parameter(writer, "triton_final_response", PARAMETER_BOOL, true);
}

static void put_outputs(struct exchange *exchange, struct wire_writer *writer,
                        const struct tensor *sent)
{
    const struct v2_state *state = v2_state(exchange);
    const struct port *ports = inference_pipeline(&exchange->inference)->ports;
    for (int i = 0; i < state->wanted_count; i++) {
        struct wire_mark tensor = wire_open(writer, TENSORS);
        wire_put_text(writer, TENSOR_NAME, span_of(ports[state->wanted[i].value].name));
        wire_put_string(writer, TENSOR_DATATYPE, dtype_name(sent[i].dtype));
        wire_put_list(writer, TENSOR_SHAPE, DTYPE_I64, sent[i].shape.dims, sent[i].shape.rank);
        wire_close(writer, tensor);
    }
    for (const struct tensor *each = sent; each < sent + state->wanted_count; each++) {
        if (each->dtype != DTYPE_BYTES) {
            wire_lend_bytes(writer, RAW_OUTPUTS, (struct span){each->data, tensor_bytes(each)});
            continue;
        }
        struct wire_mark strings = wire_open(writer, RAW_OUTPUTS);
        binary_write(exchange, each, 1, true);
        wire_close(writer, strings);
    }
}

/* Outputs are always raw, as Triton's clients read no others. */
bool v2_grpc_write_outputs(struct exchange *exchange)
{
    size_t size_bytes;
    const struct tensor *sent = v2_gather_outputs(exchange, &size_bytes);
    if (!sent)
        return false;
    struct wire_writer writer = message_begin_reply(exchange, size_bytes);
    struct wire_mark response = {0};
    if (is_stream(exchange))
        response = wire_open(&writer, STREAM_RESPONSE);
    put_head(exchange, &writer, message_of(exchange));
    /* A stream has no headers for each response. */
    const struct tensor *truncated = inference_fact(&exchange->inference, FACT_TRUNCATED);
    if (truncated && tensor_get_int(truncated, 0) > 0)
        put_parameter(&writer, "truncated", PARAMETER_INT64, tensor_get_int(truncated, 0));
    put_outputs(exchange, &writer, sent);
    if (is_stream(exchange))
        wire_close(&writer, response);
    return message_end_reply(exchange, &writer);
}

/* In a stream an error is a message, unless the client has asked for a status. */
void v2_grpc_write_error(struct exchange *exchange)
{
    enum { MAX_ID_BYTES = 4096 };
    inputs_advise(exchange, &FLAT_SHAPE_ADVICE);
    const char *wants_status = exchange_header(exchange, "triton_grpc_error");
    if (!is_stream(exchange) || (wants_status && strcasecmp(wants_status, "true") == 0))
        return;
    /* This may be a network thread, and the reply is charged to nobody. */
    struct wire request = {body_bytes(&exchange->body), &(bool){false}};
    if (exchange->body.coding != CODING_IDENTITY || !wire_is_brief(request.rest) ||
        wire_string(request, ID).size > MAX_ID_BYTES)
        request.rest.size = 0;
    struct wire_writer writer = {&exchange->out};
    wire_put_text(&writer, STREAM_ERROR, span_of(exchange->error.message));
    struct wire_mark response = wire_open(&writer, STREAM_RESPONSE);
    put_head(exchange, &writer, request);
    wire_close(&writer, response);
}
