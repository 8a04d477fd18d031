/* Triton's binary tensors. A string is its length, in 4 little-endian bytes, and then itself. */
#include "server/protocol/oip/oip.h"

#include "server/processing/image/image.h"

#include <inttypes.h>

static bool may_go_through(struct exchange *exchange)
{
    return inference_may_read(&exchange->inference, body_bytes(&exchange->body).size);
}

static bool take_tensor(struct exchange *exchange, struct input *input, const struct shape *shape,
                        struct span *rest)
{
    struct tensor tensor = {input->port->dtype, *shape, (void *)rest->data};
    size_t size_bytes = tensor_bytes(&tensor);
    if (size_bytes > rest->size)
        return input_fail(exchange, input,
                          "%s %s takes %zu bytes, but only %zu are left in the body",
                          dtype_name(tensor.dtype), shape_string(shape), size_bytes, rest->size);
    *rest = span_after(*rest, size_bytes);
    return input_borrow(exchange, input, shape, tensor.data);
}

/* Takes a string with its length in the four bytes before it. */
static bool take_prefixed(struct span *rest, struct span *file)
{
    uint32_t length;
    if (rest->size < sizeof length)
        return false;
    memcpy(&length, rest->data, sizeof length);
    if (length > rest->size - sizeof length)
        return false;
    *file = (struct span){rest->data + sizeof length, length};
    *rest = span_after(*rest, sizeof length + length);
    return true;
}

static bool is_readable_image(struct span bytes)
{
    struct image_file file;
    struct error error;
    return image_probe(&file, bytes.data, bytes.size, INT64_MAX, &error);
}

static bool take_files(struct exchange *exchange, struct input *input, int64_t count,
                       int64_t size_bytes, struct span *rest)
{
    struct span start = *rest, file;
    for (int64_t i = 0; i < count; i++) {
        if (!take_prefixed(rest, &file)) {
            /* OpenVINO's server takes a lone file with no length before it. */
            file = (struct span){rest->data, size_bytes < 0 ? rest->size : (size_t)size_bytes};
            if (count > 1 || file.size > rest->size || !image_format_name(file.data, file.size))
                return input_fail(exchange, input,
                                  "the binary data ends within file %" PRId64 " of %" PRId64
                                  "; each follows its length, in 4 little-endian bytes",
                                  i + 1, count);
            *rest = span_after(*rest, file.size);
        }
        if (!file.size)
            return input_fail(exchange, input, "file %" PRId64 " of %" PRId64 " is empty", i + 1,
                              count);
        if (!tensor_add_file(&input->reader, file, &exchange->error))
            return input_blame(exchange, input);
    }
    /* Triton's clients count those lengths in the size, and OpenVINO's manual does not. */
    int64_t taken = start.size - rest->size;
    return size_bytes == SIZE_UNSTATED || size_bytes == taken || size_bytes == taken - 4 * count ||
           input_fail(exchange, input,
                      "'binary_data_size' is %" PRId64 ", but %" PRId64 " files take %" PRId64,
                      size_bytes, count, taken);
}

static bool take_strings(struct exchange *exchange, struct input *input, const struct shape *shape,
                         int64_t size_bytes, struct span *rest)
{
    struct span start = *rest, string;
    for (int64_t i = 0, count = shape_count(shape); i < count; i++) {
        if (!take_prefixed(rest, &string))
            return input_fail(exchange, input,
                              "the binary data ends within string %" PRId64 " of %" PRId64
                              "; each follows its length, in 4 little-endian bytes",
                              i + 1, count);
        if (!tensor_add_file(&input->reader, string, &exchange->error))
            return input_blame(exchange, input);
    }
    input->reader.shape = *shape;
    int64_t taken = (int64_t)(start.size - rest->size);
    return size_bytes == SIZE_UNSTATED || size_bytes == taken ||
           input_fail(exchange, input,
                      "'binary_data_size' is %" PRId64 ", but the strings take %" PRId64,
                      size_bytes, taken);
}

bool binary_read_input(struct exchange *exchange, struct input *input, const struct shape *shape,
                       int64_t size_bytes, struct span *rest)
{
    if (input->reader.strings_are_files)
        return may_go_through(exchange) &&
               take_files(exchange, input, shape_count(shape), size_bytes, rest);
    enum dtype dtype = input->port->dtype;
    if (dtype == DTYPE_BYTES)
        return may_go_through(exchange) && take_strings(exchange, input, shape, size_bytes, rest);
    int64_t needed = shape_count(shape) * (int64_t)dtype_size(dtype);
    if (size_bytes != SIZE_UNSTATED && size_bytes != needed)
        return input_fail(exchange, input,
                          "%s %s takes %" PRId64 " bytes, but 'binary_data_size' is %" PRId64,
                          dtype_name(dtype), shape_string(shape), needed, size_bytes);
    return take_tensor(exchange, input, shape, rest);
}

bool binary_read_body(const struct inputs *inputs)
{
    struct exchange *exchange = inputs->exchange;
    struct input *input = inputs_sole(inputs, "a body with no JSON");
    if (!input)
        return false;
    const struct port *port = input->port;
    struct span body = body_bytes(&exchange->body);
    size_t element_bytes = dtype_size(port->dtype);
    struct shape shape;
    bool fits = body.size > 0 && body.size % element_bytes == 0 &&
                port_shape_for(port, ANY_ROWS, body.size / element_bytes, &shape);
    /* A tensor can begin like an image by chance, but hardly with a whole valid header. */
    bool may_be_image =
        image_layout_of(port) != IMAGE_AUTO && image_format_name(body.data, body.size);
    if (may_be_image && !may_go_through(exchange))
        return false;
    if (port->dtype == DTYPE_BYTES || (may_be_image && (!fits || is_readable_image(body))))
        return tensor_add_file(&input->reader, body, &exchange->error);
    if (!fits)
        return input_fail(exchange, input,
                          "a body of %zu bytes does not settle one shape for %s %s", body.size,
                          dtype_name(port->dtype), shape_string(&port->shape));
    return input_check_size(exchange, input, &shape) && take_tensor(exchange, input, &shape, &body);
}

size_t binary_size(const struct tensor *tensor)
{
    if (tensor->dtype != DTYPE_BYTES)
        return tensor_bytes(tensor);
    size_t size_bytes = 0;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
        size_bytes += sizeof(uint32_t) + ((const struct span *)tensor->data)[i].size;
    return size_bytes;
}

static void append_tensor(struct text *out, const struct tensor *tensor)
{
    if (tensor->dtype != DTYPE_BYTES) {
        text_append(out, tensor->data, tensor_bytes(tensor));
        return;
    }
    const struct span *strings = tensor->data;
    for (int64_t i = 0, count = tensor_count(tensor); i < count && !out->failed; i++) {
        out->failed = strings[i].size > UINT32_MAX;
        text_append(out, &(uint32_t){strings[i].size}, sizeof(uint32_t));
        text_append(out, strings[i].data, strings[i].size);
    }
}

static bool suit_tails(const struct exchange *exchange, const struct tensor *tensors, int count,
                       size_t size_bytes)
{
    bool suits = count <= MAX_REPLY_TAILS && reply_suits_tails(exchange, size_bytes);
    for (int i = 0; suits && i < count; i++)
        suits = tensors[i].dtype != DTYPE_BYTES;
    return suits;
}

bool binary_write(struct exchange *exchange, const struct tensor *tensors, int count,
                  bool must_copy)
{
    size_t size_bytes = 0;
    for (int i = 0; i < count; i++)
        size_bytes += binary_size(&tensors[i]);
    if (must_copy || !suit_tails(exchange, tensors, count, size_bytes)) {
        text_reserve(&exchange->out, size_bytes);
        for (int i = 0; i < count; i++)
            append_tensor(&exchange->out, &tensors[i]);
        return true;
    }
    struct span *tails = exchange_new(exchange, struct span, count);
    if (!tails)
        return false;
    for (int i = 0; i < count; i++)
        tails[i] = (struct span){tensors[i].data, tensor_bytes(&tensors[i])};
    exchange->reply.tails = tails;
    exchange->reply.tail_count = count;
    return true;
}
