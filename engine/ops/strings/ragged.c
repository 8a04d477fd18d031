/* Operators that take ragged tensors of any type. */
#include "engine/ops/strings/ragged.h"

#include "engine/ops/common/expect.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/lowering.h"

#include <inttypes.h>
#include <string.h>

enum { ITEMS, LENGTHS };

struct ragged emit_ragged(struct builder *builder, const char *op, const struct attr *attrs,
                          struct value *const *inputs, int input_count)
{
    struct value **outputs = emit_node(builder, op, attrs, inputs, input_count, 2);
    return (struct ragged){outputs[ITEMS], outputs[LENGTHS]};
}

struct ragged ragged_under_padding(struct builder *builder, struct value *matrix,
                                   struct value **filling)
{
    const struct value *padded = value_under_views(matrix);
    const struct node *pad = value_made_by(padded, "PadItems");
    if (!pad || attr_int(pad, "width") >= 0 || value_rank(pad->inputs[ITEMS]) != 1 ||
        value_rank(matrix) != 2 || value_rank(padded) < 1 ||
        !dim_same(matrix->tensor.shape.dims[1], padded->tensor.shape.dims[value_rank(padded) - 1]))
        return (struct ragged){0};
    *filling = pad->inputs[2];
    struct value *lengths = pad->inputs[LENGTHS];
    return (struct ragged){
        pad->inputs[ITEMS],
        emit_reshape(builder, lengths, VALUES(emit_span(builder, lengths, 0, MAX_RANK)))};
}

/* -1 if one is negative, or the sum is too large. */
static int64_t sum_of(const struct tensor *lengths)
{
    int64_t sum = 0;
    for (int64_t i = 0, count = tensor_count(lengths); i < count; i++) {
        int64_t length = ((const int64_t *)lengths->data)[i];
        if (length < 0 || length > MAX_ELEMENTS - sum)
            return -1;
        sum += length;
    }
    return sum;
}

const int64_t *ragged_lengths(const struct call *call)
{
    static const int64_t none;
    const struct shape *items = &call->in[ITEMS]->shape;
    if (items->rank > 0 && sum_of(call->in[LENGTHS]) == items->dims[0])
        return call->in[LENGTHS]->data ?: &none;
    call_fail(call, "the rows of a ragged tensor are out of order, or do not add up to its items");
    return NULL;
}

int batch_in_lengths(const struct node *node, int input, int axis, int output)
{
    (void)node, (void)output;
    return input == LENGTHS ? axis : BATCH_MIXED;
}

/* The lengths' shape, one more axis, and the shape of an item. */
static bool shape_rows(const struct call *call, int64_t width, struct shape *shape)
{
    const struct shape *items = &call->in[ITEMS]->shape;
    *shape = call->in[LENGTHS]->shape;
    if (!expect_rank(call, ITEMS, "the list of items", 1, MAX_RANK - shape->rank))
        return false;
    shape->dims[shape->rank++] = width;
    for (int axis = 1; axis < items->rank; axis++)
        shape->dims[shape->rank++] = items->dims[axis];
    return true;
}

/* ---- PadItems -------------------------------------------------------------------------------- */

static bool infer_pad(const struct call *call)
{
    int64_t width = attr_int(call->node, "width");
    return expect_one_element(call, 2, "the filling") &&
           shape_rows(call, width < 0 ? DIM_UNKNOWN : min_i64(width, MAX_ELEMENTS),
                      &call->out[0]->shape);
}

static bool run_pad(const struct call *call)
{
    const struct tensor *items = call->in[ITEMS], *y = call->out[0];
    const int64_t *lengths = ragged_lengths(call), fixed = attr_int(call->node, "width");
    int64_t rows = tensor_count(call->in[LENGTHS]), width = max_i64(fixed, 0);
    for (int64_t row = 0; lengths && fixed < 0 && row < rows; row++)
        width = max_i64(width, lengths[row]);
    struct shape shape;
    if (!lengths || !shape_rows(call, width, &shape) || !call_allocate(call, 0, &shape))
        return false;
    int64_t each = shape_span(&items->shape, 1, items->shape.rank);
    size_t item_bytes = dtype_size(y->dtype);
    for (int64_t row = 0, at = 0; row < rows && width * each > 0; at += lengths[row++]) {
        int64_t kept = min_i64(lengths[row], width) * each;
        if (!call_goes_on(call))
            return false;
        if (kept > 0)
            memcpy(element_at(y, row * width * each), element_at(items, at * each),
                   kept * item_bytes);
        copy_strided(element_at(y, row * width * each + kept), call->in[2]->data, 0,
                     width * each - kept, item_bytes);
    }
    return true;
}

/* The longest row is that of the whole batch. */
static int batch_pad(const struct node *node, int input, int axis, int output)
{
    return attr_int(node, "width") < 0 ? BATCH_MIXED : batch_in_lengths(node, input, axis, output);
}

/* ---- CountItems ------------------------------------------------------------------------------ */

static bool infer_count(const struct call *call)
{
    return expect_rank(call, ITEMS, "the list of items", 1, 1) &&
           expect_shape(call, 2, "the weights", &call->in[ITEMS]->shape) &&
           expect_dim(call, "the size", call_dim(call, 3, 0), 0, MAX_ELEMENTS) &&
           shape_rows(call, call_dim(call, 3, 0), &call->out[0]->shape);
}

static bool run_count(const struct call *call)
{
    const struct tensor *y = call->out[0], *weights = call->in[2];
    const int64_t *lengths = ragged_lengths(call), size = call_dim(call, 3, 0);
    if (!lengths || !call_allocate(call, 0, &y->shape))
        return false;
    memset(y->data, 0, tensor_bytes(y));
    bool is_binary = attr_int(call->node, "binary");
    for (int64_t row = 0, at = 0, rows = tensor_count(call->in[LENGTHS]); row < rows; row++) {
        if (!call_goes_on(call))
            return false;
        for (int64_t end = at + lengths[row]; at < end; at++) {
            int64_t bin = tensor_get_int(call->in[ITEMS], at);
            if (bin < 0)
                return call_fail(call, "%" PRId64 " cannot be counted, as it is negative", bin);
            if (bin >= size)
                continue;
            double sum = tensor_get(y, row * size + bin) + (weights ? tensor_get(weights, at) : 1);
            tensor_set(y, row * size + bin, is_binary ? 1 : sum);
        }
    }
    return true;
}

static bool import_count(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    return (value_rank(node->inputs[3]) == 0 && attr_int(node, "to") != DTYPE_NONE) ||
           builder_fail(builder, "the size must be a scalar");
}

/* ---- ItemPlaces and PairItems ---------------------------------------------------------------- */

static bool infer_places(const struct call *call)
{
    call->out[0]->shape = *SHAPE(DIM_UNKNOWN, call->in[0]->shape.rank + 1);
    return true;
}

static bool run_places(const struct call *call)
{
    const struct tensor *lengths = call->in[0];
    int rank = lengths->shape.rank;
    int64_t count = sum_of(lengths), place[MAX_RANK + 1] = {0};
    if (count < 0)
        return call_fail(call, "the rows of a ragged tensor are out of order");
    if (!call_allocate(call, 0, SHAPE(count, rank + 1)))
        return false;
    int64_t *next = call->out[0]->data;
    for (int64_t row = 0, rows = tensor_count(lengths); row < rows; row++) {
        for (place[rank] = 0; place[rank] < ((const int64_t *)lengths->data)[row]; place[rank]++)
            next = mempcpy(next, place, (rank + 1) * sizeof *place);
        for (int axis = rank - 1; axis >= 0 && ++place[axis] == lengths->shape.dims[axis]; axis--)
            place[axis] = 0;
    }
    return true;
}

static bool infer_pairs(const struct call *call)
{
    call->out[0]->shape = call->out[1]->shape = *SHAPE(DIM_UNKNOWN);
    call->out[2]->shape = call->in[0]->shape;
    return expect_shape(call, 1, "another feature's list of rows", &call->in[0]->shape);
}

static bool run_pairs(const struct call *call)
{
    const int64_t *a = call->in[0]->data, *b = call->in[1]->data;
    if (sum_of(call->in[0]) < 0 || sum_of(call->in[1]) < 0)
        return call_fail(call, "the rows of a ragged tensor are out of order");
    if (!call_allocate(call, 2, &call->in[0]->shape))
        return false;
    int64_t *lengths = call->out[2]->data, rows = tensor_count(call->in[0]);
    for (int64_t row = 0; row < rows; row++)
        if (__builtin_mul_overflow(a[row], b[row], &lengths[row]))
            lengths[row] = -1;
    int64_t count = sum_of(call->out[2]);
    count = count < 0 ? INT64_MAX : count;
    if (!call_allocate(call, 0, SHAPE(count)) || !call_allocate(call, 1, SHAPE(count)))
        return false;
    int64_t *firsts = call->out[0]->data, *seconds = call->out[1]->data;
    for (int64_t row = 0, i = 0, j = 0; row < rows; i += a[row], j += b[row++]) {
        for (int64_t pair = 0; pair < lengths[row]; pair++) {
            *firsts++ = i + pair / b[row];
            *seconds++ = j + pair % b[row];
        }
    }
    return true;
}

/* As stages of their own, they keep the number of items out of the plans of all that follows. */
#define TAKES (OP_INTERNAL | OP_DYNAMIC | OP_TAKES_ITEMS)

const struct op ragged_ops[] = {
    {"PadItems", "T l T -> T", .types = {DTYPES_TENSOR}, .attributes = "width:i=-1", .flags = TAKES,
     .infer = infer_pad, .run = run_pad, .batch_axis = batch_pad},
    {"CountItems", "i l a? i -> @to", .attributes = "to:i! binary:i=0", .shape_inputs = INPUT(3),
     .flags = TAKES, .import = import_count, .infer = infer_count, .run = run_count,
     .batch_axis = batch_in_lengths},
    {"ItemPlaces", "l -> l", .flags = OP_INTERNAL | OP_DYNAMIC, .infer = infer_places,
     .run = run_places},
    {"PairItems", "l l -> l l l", .flags = OP_INTERNAL | OP_DYNAMIC, .infer = infer_pairs,
     .run = run_pairs},
    {0},
};
