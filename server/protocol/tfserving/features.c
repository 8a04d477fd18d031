/* Makes inputs of the features of serialized Examples, as REST does of its "examples". */
#include "server/protocol/tfserving/grpc.h"

#include "server/protocol/tfserving/example_writer.h"

#include <inttypes.h>

/* One feature of one example, in its own type. */
struct feature {
    enum dtype dtype;
    struct wire list;
    int64_t count;
};

static struct feature read_feature(struct wire wire, struct error *error)
{
    struct wire_field kind = {.content = wire};
    while (wire_next(&wire, &kind))
        continue;
    struct feature feature = {kind.key == WIRE_BYTES(BYTES_LIST)   ? DTYPE_BYTES
                              : kind.key == WIRE_BYTES(FLOAT_LIST) ? DTYPE_F32
                                                                   : DTYPE_I64,
                              kind.content};
    feature.count = wire_read_list(feature.list, LIST_VALUES, feature.dtype, NULL, 0, error);
    return feature;
}

/* The first row settles the shape. A feature is a flat list, whatever the shape of its input. */
static bool start_input(struct exchange *exchange, struct input *input, int64_t rows,
                        const struct feature *feature)
{
    bool holds_files = feature->dtype == DTYPE_BYTES && input->port->dtype != DTYPE_BYTES;
    struct tensor tensor = {holds_files ? DTYPE_BYTES : input->port->dtype,
                            {2, {rows, feature->count}}};
    struct shape shape;
    if (!input_check_size(exchange, input, &tensor.shape))
        return false;
    if (holds_files && feature->count != 1)
        return input_fail(exchange, input, "an example has one image, not %" PRId64,
                          feature->count);
    if (holds_files)
        tensor.shape.rank = 1;
    else if (input->port->shape.rank > 0 &&
             port_shape_for(input->port, rows, tensor_count(&tensor), &shape))
        tensor.shape = shape;
    tensor.data = exchange_alloc(exchange, tensor_count(&tensor), dtype_size(tensor.dtype));
    input->tensor = tensor;
    return tensor.data != NULL;
}

static bool convert(struct exchange *exchange, const struct input *input,
                    const struct feature *feature, const struct tensor *row)
{
    struct tensor own = {feature->dtype, row->shape, row->data};
    if (own.dtype != row->dtype &&
        !(own.data = exchange_alloc(exchange, feature->count, dtype_size(own.dtype))))
        return false;
    wire_read_list(feature->list, LIST_VALUES, own.dtype, own.data, feature->count,
                   &exchange->error);
    for (int64_t i = 0; own.dtype != row->dtype && i < feature->count; i++) {
        if (own.dtype == DTYPE_I64)
            tensor_set_int(row, i, tensor_get_int(&own, i));
        else
            tensor_set(row, i, tensor_get(&own, i));
        if (!dtype_in(row->dtype, DTYPES_FLOAT) && tensor_get(row, i) != tensor_get(&own, i))
            return input_fail(exchange, input, "%s cannot hold %g", dtype_name(row->dtype),
                              tensor_get(&own, i));
    }
    return true;
}

struct sheet {
    struct exchange *exchange;
    struct inputs *inputs;
    int64_t rows;
    int64_t *filled_rows; /* of each input */
};

enum { EVERY_ROW = -1 };

static bool store(const struct sheet *sheet, struct input *input, const struct feature *feature,
                  int64_t row)
{
    struct exchange *exchange = sheet->exchange;
    int64_t *filled = &sheet->filled_rows[input - sheet->inputs->items];
    int64_t first = max_i64(row, 0), end = row == EVERY_ROW ? sheet->rows : row + 1;
    if (*filled != first)
        return *filled > first
                   ? input_fail(exchange, input, "it is given twice")
                   : input_fail(exchange, input, "it is missing from row %" PRId64, *filled);
    if (first == 0 && !start_input(exchange, input, sheet->rows, feature))
        return false;
    const struct tensor *all = &input->tensor;
    size_t row_bytes = tensor_bytes(all) / sheet->rows;
    if ((all->dtype == DTYPE_BYTES) != (feature->dtype == DTYPE_BYTES))
        return input_fail(exchange, input, "row %" PRId64 " must be %s", first,
                          all->dtype == DTYPE_BYTES ? "a 'bytes_list'" : "numbers");
    if (feature->count * sheet->rows != tensor_count(all))
        return input_fail(exchange, input,
                          "row %" PRId64 " has %" PRId64 " values, but the first has %" PRId64,
                          first, feature->count, tensor_count(all) / sheet->rows);
    char *start = (char *)all->data + first * row_bytes;
    if (!convert(exchange, input, feature,
                 &(struct tensor){all->dtype, {1, {feature->count}}, start}))
        return false;
    for (*filled = first + 1; *filled < end; ++*filled)
        memcpy((char *)all->data + *filled * row_bytes, start, row_bytes);
    return true;
}

/* A feature that names no input is left, as a model's own parser leaves it. */
static bool read_example(const struct sheet *sheet, struct span example, int64_t row)
{
    struct exchange *exchange = sheet->exchange;
    struct wire features =
        wire_message((struct wire){example, &exchange->is_garbled}, EXAMPLE_FEATURES);
    for (struct wire entry; wire_next_of(&features, FEATURES, &entry);) {
        struct input *input = inputs_find(sheet->inputs, wire_string(entry, MAP_KEY));
        struct feature feature = read_feature(wire_message(entry, MAP_VALUE), &exchange->error);
        if (feature.dtype == DTYPE_BYTES)
            input = inputs_for_strings(sheet->inputs, input);
        if (exchange->error.code || (input && !store(sheet, input, &feature, row)))
            return false;
    }
    return true;
}

bool features_give(struct exchange *exchange, const struct example_list *list)
{
    struct inputs *inputs = &v1_state(exchange)->inputs;
    struct sheet sheet = {exchange, inputs, list->count,
                          exchange_new(exchange, int64_t, inputs->count)};
    bool ok = sheet.filled_rows &&
              inference_may_read(&exchange->inference, list->context.size * list->count) &&
              read_example(&sheet, list->context, EVERY_ROW);
    for (int64_t row = 0; ok && row < list->count; row++)
        ok = read_example(&sheet, list->items[row], row);
    for (int i = 0; ok && i < inputs->count; i++)
        if (sheet.filled_rows[i] > 0 && sheet.filled_rows[i] < list->count)
            return input_fail(exchange, &inputs->items[i], "it is missing from row %" PRId64,
                              sheet.filled_rows[i]);
    return ok && inputs_give(inputs);
}
