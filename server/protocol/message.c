#include "server/protocol/message.h"

#include "server/protocol/codec/wire_json.h"

#include <inttypes.h>
#include <stdalign.h>

/* ---- The request ----------------------------------------------------------------------------- */

void message_prepare_body(struct exchange *exchange)
{
    struct body *body = &exchange->body;
    /* A tensor is the last field of its message, and so is aligned if the end is. */
    body->head_bytes = body->announced_bytes % (int64_t)alignof(max_align_t);
    if (exchange_is_public(exchange)) {
        body->max_bytes = MAX_PUBLIC_MESSAGE_BYTES;
        body->stored.account = NULL;
    }
}

struct wire message_of(struct exchange *exchange)
{
    return (struct wire){body_bytes(&exchange->body), &exchange->is_garbled};
}

bool message_is_sound(struct exchange *exchange)
{
    if (!exchange->is_garbled)
        return true;
    exchange->reply.grpc_status = GRPC_INTERNAL;
    return exchange_fail(exchange, "the message is cut off, or is no protobuf");
}

bool message_check_shape(struct exchange *exchange, const struct input *input, int64_t rank,
                         struct shape *shape)
{
    if (rank > MAX_RANK)
        return input_fail(exchange, input, "a shape has at most %d axes", MAX_RANK);
    shape->rank = (int)rank;
    for (int axis = 0; axis < rank; axis++)
        if (shape->dims[axis] < 0)
            return input_fail(exchange, input, "axis %d of its shape has the length %" PRId64, axis,
                              shape->dims[axis]);
    return input_check_size(exchange, input, shape) &&
           (!input->reader.strings_are_files || shape_count(shape) > 0 ||
            input_fail(exchange, input, "the shape %s holds no image", shape_string(shape)));
}

/* One string may stand for any number of them. */
static bool fill(struct exchange *exchange, const struct tensor *tensor, int64_t given)
{
    size_t element_bytes = dtype_size(tensor->dtype);
    char *end = (char *)tensor->data + tensor_bytes(tensor);
    char *next = (char *)tensor->data + given * element_bytes;
    if (given == 0)
        memset(next, 0, end - next);
    for (; given > 0 && next < end; next += element_bytes)
        memcpy(next, next - element_bytes, element_bytes);
    int64_t limit = exchange->front->service->settings->max_tensor_bytes;
    return tensor_string_bytes(tensor) <= (size_t)limit ||
           error_fail(&exchange->error, ERROR_LIMIT,
                      "its strings are longer than %" PRId64 " bytes (--max-tensor-bytes)", limit);
}

bool message_read_input(struct exchange *exchange, struct input *input, const struct shape *shape,
                        struct wire wire, int number, bool fills)
{
    int64_t count = shape_count(shape);
    struct tensor tensor = {input->port->dtype, *shape};
    if (input->reader.strings_are_files)
        tensor = (struct tensor){DTYPE_BYTES, {1, {count}}};
    /* Each element takes a byte, so a shape that is only claimed takes no memory. */
    int64_t capacity = fills || count <= (int64_t)wire.rest.size ? count : 0;
    if (!inference_may_read(&exchange->inference, fills ? tensor_bytes(&tensor) / 8 : 0))
        return false;
    if (!(tensor.data = arena_alloc(&exchange->arena, capacity, dtype_size(tensor.dtype))))
        return error_no_memory(&exchange->error);
    int64_t given =
        wire_read_list(wire, number, tensor.dtype, tensor.data, capacity, &exchange->error);
    if (given < 0 || (fills && given < count && !fill(exchange, &tensor, given)))
        return input_blame(exchange, input);
    if (given > count || (given < count && !fills))
        return input_fail(exchange, input,
                          "the shape %s holds %" PRId64
                          " elements, but the list for %s has %" PRId64,
                          shape_string(shape), count, dtype_name(tensor.dtype), given);
    input->tensor = tensor;
    return true;
}

/* ---- The reply ------------------------------------------------------------------------------- */

struct wire_writer message_begin_reply(struct exchange *exchange, size_t tensor_bytes)
{
    enum { OTHER_BYTES = 200 };
    bool may_borrow = reply_suits_tails(exchange, tensor_bytes);
    text_reserve(&exchange->out, OTHER_BYTES + (may_borrow ? 0 : tensor_bytes));
    return (struct wire_writer){&exchange->out, may_borrow};
}

bool message_end_reply(struct exchange *exchange, const struct wire_writer *writer)
{
    _Static_assert(2 * MAX_LOANS <= MAX_REPLY_TAILS, "a loan and what follows it are a tail each");
    const struct text *out = &exchange->out;
    struct reply *reply = &exchange->reply;
    if (out->length + writer->borrowed_bytes > INT32_MAX)
        return error_fail(&exchange->error, ERROR_LIMIT,
                          "the reply is larger than 2 GB, which no protobuf may be");
    if (writer->loan_count == 0 || out->failed)
        return true;
    struct span *tails = exchange_new(exchange, struct span, 2 * (size_t)writer->loan_count);
    if (!tails)
        return false;
    reply->body = (struct span){out->data, writer->loans[0].offset};
    reply->tails = tails;
    for (int i = 0; i < writer->loan_count; i++) {
        const struct wire_loan *loan = &writer->loans[i];
        size_t end = i + 1 < writer->loan_count ? loan[1].offset : out->length;
        tails[reply->tail_count++] = loan->bytes;
        tails[reply->tail_count++] = (struct span){out->data + loan->offset, end - loan->offset};
    }
    return true;
}

bool message_reply_json(struct exchange *exchange, const ProtobufCMessageDescriptor *type,
                        json_t *json)
{
    if (!json)
        return !exchange->error.code && error_no_memory(&exchange->error);
    wire_put_json(&(struct wire_writer){&exchange->out}, type, json);
    json_decref(json);
    return true;
}
