/* Predict, and the TensorProto. Its `tensor_content` is used where it lies in the message. */
#include "server/protocol/outputs.h"
#include "server/protocol/tfserving/grpc.h"
#include "server/protocol/tfserving/tensors.pb-c.h"

#include <inttypes.h>

/* The numbers of fields. */
enum { REQUEST_INPUTS = 2, REQUEST_FILTER, RESPONSE_OUTPUTS = 1 };
enum { TENSOR_DTYPE = 1, TENSOR_SHAPE, TENSOR_CONTENT = 4 };
enum { SHAPE_DIMS = 2, SHAPE_UNKNOWN_RANK, DIM_SIZE = 1 };

/* ---- The request ----------------------------------------------------------------------------- */

static bool read_shape(struct exchange *exchange, const struct input *input, struct wire dims,
                       struct shape *shape)
{
    if (wire_find(dims, WIRE_VARINT(SHAPE_UNKNOWN_RANK)).integer)
        return input_fail(exchange, input, "its shape has an unknown rank");
    int rank = 0;
    for (struct wire dim; rank <= MAX_RANK && wire_next_of(&dims, SHAPE_DIMS, &dim); rank++)
        if (rank < MAX_RANK)
            shape->dims[rank] = (int64_t)wire_find(dim, WIRE_VARINT(DIM_SIZE)).integer;
    return message_check_shape(exchange, input, rank, shape);
}

/* All the lengths, and then all the bytes. */
static bool read_packed_strings(struct exchange *exchange, struct input *input,
                                const struct shape *shape, struct span content)
{
    bool is_cut = shape_count(shape) > (int64_t)content.size;
    int64_t count = is_cut ? 0 : shape_count(shape);
    struct span *strings = exchange_new(exchange, struct span, count);
    if (!strings || !inference_may_read(&exchange->inference, count))
        return false;
    struct wire lengths = {content, &is_cut};
    for (int64_t i = 0; i < count; i++)
        wire_take_varint(&lengths, &strings[i].size);
    content = lengths.rest;
    for (int64_t i = 0; i < count && !(is_cut |= strings[i].size > content.size); i++) {
        strings[i].data = content.data;
        content = span_after(content, strings[i].size);
    }
    input->tensor = (struct tensor){
        DTYPE_BYTES, input->reader.strings_are_files ? (struct shape){1, {count}} : *shape,
        strings};
    return (!is_cut && !content.size) ||
           input_fail(exchange, input, "'tensor_content' does not hold %" PRId64 " strings",
                      shape_count(shape));
}

static bool read_content(struct exchange *exchange, struct input *input, const struct shape *shape,
                         struct span content)
{
    enum dtype dtype = input->port->dtype;
    if (dtype == DTYPE_BYTES || input->reader.strings_are_files)
        return read_packed_strings(exchange, input, shape, content);
    size_t size_bytes = shape_count(shape) * dtype_size(dtype);
    if (content.size != size_bytes)
        return input_fail(exchange, input, "%s %s takes %zu bytes, but 'tensor_content' has %zu",
                          v1_type_name(V1_TYPES[dtype].number), shape_string(shape), size_bytes,
                          content.size);
    return input_borrow(exchange, input, shape, content.data);
}

/* Or values in the wrong one would be taken for an empty list, and so for zeros. */
static bool check_list(struct exchange *exchange, const struct input *input, struct wire tensor,
                       enum dtype dtype)
{
    for (struct wire_field field; wire_next(&tensor, &field);) {
        const ProtobufCFieldDescriptor *list = protobuf_c_message_descriptor_get_field(
            &tensorflow__tensor_proto__descriptor, field.key >> 3);
        if (list && list->id > TENSOR_CONTENT && list->id != V1_TYPES[dtype].list)
            return input_fail(exchange, input, "'%s' is not the list for %s", list->name,
                              v1_type_name(V1_TYPES[dtype].number));
    }
    return true;
}

static bool read_input(struct exchange *exchange, struct span name, struct wire tensor)
{
    uint64_t number = wire_find(tensor, WIRE_VARINT(TENSOR_DTYPE)).integer;
    struct input *input =
        inputs_claim(&v1_state(exchange)->inputs, name, number == V1_TYPES[DTYPE_BYTES].number);
    if (!input)
        return false;
    enum dtype dtype = input->reader.strings_are_files ? DTYPE_BYTES : input->port->dtype;
    if (number != V1_TYPES[dtype].number)
        return input_fail(exchange, input, "the model takes %s, but the dtype is %s; convert it",
                          v1_type_name(V1_TYPES[dtype].number), v1_type_name(number));
    struct shape shape;
    if (!read_shape(exchange, input, wire_message(tensor, TENSOR_SHAPE), &shape))
        return false;
    struct span content = wire_string(tensor, TENSOR_CONTENT);
    if (content.size)
        return read_content(exchange, input, &shape, content);
    return check_list(exchange, input, tensor, dtype) &&
           message_read_input(exchange, input, &shape, tensor, V1_TYPES[dtype].list, true);
}

/* The size of what must be parsed, as far as it matters. */
static size_t measure(struct wire request)
{
    size_t size_bytes = 0;
    for (struct wire_field field; size_bytes <= QUICK_READ_BYTES && wire_next(&request, &field);) {
        size_bytes += field.content.rest.size;
        if (field.key != WIRE_BYTES(REQUEST_INPUTS) || !wire_is_brief(field.content.rest))
            continue;
        struct wire tensor = wire_message(field.content, MAP_VALUE);
        if (wire_is_brief(tensor.rest))
            size_bytes -= wire_string(tensor, TENSOR_CONTENT).size;
    }
    return size_bytes;
}

static bool want_outputs(struct exchange *exchange, struct wire request)
{
    struct v1_state *state = v1_state(exchange);
    if (!(state->outputs = exchange_new(exchange, int, outputs_max_count(exchange))))
        return false;
    state->output_count = 0;
    for (struct wire name; wire_next_of(&request, REQUEST_FILTER, &name);) {
        int value = outputs_want(exchange, name.rest);
        if (value == NO_VALUE)
            return false;
        state->outputs[state->output_count++] = value;
    }
    state->output_count = state->output_count ?: outputs_usual(exchange, state->outputs);
    for (int i = 0; i < state->output_count; i++)
        inference_want(&exchange->inference, state->outputs[i]);
    return true;
}

bool v1_grpc_read_predict(struct exchange *exchange)
{
    struct inputs *inputs = &v1_state(exchange)->inputs;
    struct wire request = message_of(exchange), entry;
    if (!inference_may_read(&exchange->inference, measure(request)) ||
        !v1_grpc_choose(exchange, request))
        return false;
    for (struct wire rest = request; wire_next_of(&rest, REQUEST_INPUTS, &entry);)
        if (!read_input(exchange, wire_string(entry, MAP_KEY), wire_message(entry, MAP_VALUE)))
            return false;
    return inputs_give(inputs) && want_outputs(exchange, request) &&
           outputs_check(exchange, inputs);
}

/* ---- The response ---------------------------------------------------------------------------- */

/* In a list, as TensorFlow Serving does by default: its clients read `float_val` themselves. */
static void put_tensor(struct wire_writer *writer, const struct tensor *tensor, bool as_content)
{
    wire_put_integer(writer, TENSOR_DTYPE, V1_TYPES[tensor->dtype].number);
    struct wire_mark shape = wire_open(writer, TENSOR_SHAPE);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        struct wire_mark dim = wire_open(writer, SHAPE_DIMS);
        wire_put_integer(writer, DIM_SIZE, tensor->shape.dims[axis]);
        wire_close(writer, dim);
    }
    wire_close(writer, shape);
    if (as_content && tensor->dtype != DTYPE_BYTES)
        wire_lend_bytes(writer, TENSOR_CONTENT, (struct span){tensor->data, tensor_bytes(tensor)});
    else
        wire_put_list(writer, V1_TYPES[tensor->dtype].list, tensor->dtype, tensor->data,
                      tensor_count(tensor));
}

bool v1_grpc_write_predictions(struct exchange *exchange)
{
    const struct v1_state *state = v1_state(exchange);
    const struct port *ports = inference_pipeline(&exchange->inference)->ports;
    const struct tensor *values = exchange->inference.values;
    size_t float_bytes = 0;
    for (int i = 0; i < state->output_count; i++)
        if (dtype_in(values[state->outputs[i]].dtype, DTYPES(F32) | DTYPES(F64)))
            float_bytes += tensor_bytes(&values[state->outputs[i]]);
    struct wire_writer writer = message_begin_reply(exchange, float_bytes);
    for (int i = 0; i < state->output_count; i++) {
        struct wire_mark entry = wire_open(&writer, RESPONSE_OUTPUTS);
        wire_put_text(&writer, MAP_KEY, span_of(ports[state->outputs[i]].name));
        struct wire_mark tensor = wire_open(&writer, MAP_VALUE);
        put_tensor(&writer, &values[state->outputs[i]],
                   exchange->front->service->settings->peer.sends_tensor_content);
        wire_close(&writer, tensor);
        wire_close(&writer, entry);
    }
    v1_grpc_put_spec(exchange, &writer, RESPONSE_SPEC);
    return message_end_reply(exchange, &writer);
}
