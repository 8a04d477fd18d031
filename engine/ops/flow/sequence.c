/* Sequences of tensors, and optional values. */
#include "engine/graph/datum.h"
#include "engine/ops/builder.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/common/walk.h"

#include <inttypes.h>
#include <string.h>

enum { CONSTRUCT, EMPTY, DERIVED };

static int64_t length_of(const struct tensor *sequence)
{
    return sequence->shape.dims[0];
}

static const struct tensor *items_of(const struct tensor *sequence)
{
    return ((const struct sequence *)sequence->data)->items;
}

/* Makes output 0 an empty sequence with this much room. */
static bool start_sequence(const struct call *call, int64_t capacity)
{
    struct sequence *sequence = workspace_take(
        call->workspace, sizeof *sequence + capacity * sizeof *sequence->items, call->error);
    if (sequence)
        *sequence = (struct sequence){0, capacity};
    *call->out[0] = (struct tensor){DTYPE_SEQUENCE, {1, {0}}, sequence};
    return sequence != NULL;
}

static void append(const struct call *call, const struct tensor *items, int64_t count)
{
    struct sequence *sequence = call->out[0]->data;
    for (int64_t i = 0; i < count; i++)
        sequence->items[sequence->count++] = datum_share(&items[i]);
    call->out[0]->shape.dims[0] = sequence->count;
}

static bool is_present(const struct call *call, int input)
{
    return call->in[input]->dtype != DTYPE_NONE ||
           call_fail(call, "input %d is an empty optional", input);
}

/* `spare` is 1 where the place after the last item counts. The default is the last place. */
static bool read_position(const struct call *call, int input, int spare, int64_t *position)
{
    if (!is_present(call, 0))
        return false;
    const struct tensor *given = call->in[input];
    if (given && (given->dtype == DTYPE_NONE || tensor_count(given) != 1))
        return call_fail(call, "the position must have one element");
    int64_t length = length_of(call->in[0]);
    int64_t asked = given ? tensor_get_int(given, 0) : length + spare - 1;
    if (asked < -length || asked >= length + spare)
        return call_fail(call, "position %" PRId64 " is out of range for %" PRId64 " items", asked,
                         length);
    *position = asked < 0 ? asked + length : asked;
    return true;
}

/* ---- Making sequences ------------------------------------------------------------------------ */

static bool infer_sequence(const struct call *call)
{
    const struct node *node = call->node;
    enum dtype *item_dtype = &node->outputs[0]->item_dtype;
    if (node->op->variant == EMPTY && !dtype_in(attr_int(node, "dtype"), DTYPES_TENSOR))
        return error_fail(call->error, ERROR_UNSUPPORTED,
                          "the type %s is not supported; export with standard number types",
                          dtype_foreign_name(attr_int(node, "dtype")));
    *item_dtype = node->op->variant == EMPTY       ? (enum dtype)attr_int(node, "dtype")
                  : node->op->variant == CONSTRUCT ? call->in[0]->dtype
                                                   : node->inputs[0]->item_dtype;
    return true;
}

static bool infer_insert(const struct call *call)
{
    /* PyTorch starts every list as one of floats, whatever goes into it. */
    const struct value *sequence = call->node->inputs[0];
    call->node->outputs[0]->item_dtype = call->in[1]->dtype;
    if (!value_made_by(sequence, "SequenceEmpty") && sequence->item_dtype != call->in[1]->dtype)
        call->node->outputs[0]->item_dtype = DTYPE_NONE;
    return true;
}

static bool run_construct(const struct call *call)
{
    if (!start_sequence(call, call->node->input_count))
        return false;
    for (int i = 0; i < call->node->input_count; i++) {
        if (!is_present(call, i))
            return false;
        append(call, call->in[i], 1);
    }
    return true;
}

static bool run_insert(const struct call *call)
{
    int64_t position;
    if (!read_position(call, 2, 1, &position) || !is_present(call, 1))
        return false;
    const struct tensor *items = items_of(call->in[0]);
    const struct sequence *old = call->in[0]->data;
    int64_t length = length_of(call->in[0]);
    if (position == length && length == old->count && length < old->capacity) {
        *call->out[0] = datum_share(call->in[0]);
    } else {
        if (!start_sequence(call, 2 * length + 1))
            return false;
        append(call, items, position);
    }
    append(call, call->in[1], 1);
    append(call, items + position, length - position);
    return true;
}

static bool run_erase(const struct call *call)
{
    int64_t position;
    if (!read_position(call, 1, 0, &position) || !start_sequence(call, length_of(call->in[0])))
        return false;
    append(call, items_of(call->in[0]), position);
    append(call, items_of(call->in[0]) + position + 1, length_of(call->in[0]) - position - 1);
    return true;
}

/* ---- Reading them ---------------------------------------------------------------------------- */

static bool infer_item(const struct call *call)
{
    call->out[0]->dtype = call->node->inputs[0]->item_dtype;
    return true;
}

/* Kernels were chosen for the type that the load inferred. */
static bool check_item(const struct call *call, const struct tensor *item)
{
    enum dtype expected = call->node->outputs[0]->tensor.dtype;
    return expected == DTYPE_NONE || item->dtype == expected ||
           call_fail(call, "an item is %s, not %s", dtype_name(item->dtype), dtype_name(expected));
}

static bool run_at(const struct call *call)
{
    int64_t position;
    if (!read_position(call, 1, 0, &position) ||
        !check_item(call, items_of(call->in[0]) + position))
        return false;
    *call->out[0] = datum_share(items_of(call->in[0]) + position);
    return true;
}

static bool give_scalar(const struct call *call, int64_t scalar)
{
    if (!call_allocate(call, 0, &(struct shape){0}))
        return false;
    tensor_set_int(call->out[0], 0, scalar);
    return true;
}

static bool run_length(const struct call *call)
{
    return is_present(call, 0) && give_scalar(call, length_of(call->in[0]));
}

/* ---- Splitting and joining ------------------------------------------------------------------- */

static void remove_axis(struct shape *shape, int axis)
{
    shape->rank--;
    memmove(shape->dims + axis, shape->dims + axis + 1, (shape->rank - axis) * sizeof *shape->dims);
}

static bool run_split(const struct call *call)
{
    const struct tensor *whole = call->in[0], *split = call->in[1];
    int axis;
    if (!is_present(call, 0) || (split && !is_present(call, 1)) ||
        !call_axis(call, attr_int(call->node, "axis"), whole->shape.rank, &axis))
        return false;
    bool is_list = split && split->shape.rank > 0;
    int64_t left = whole->shape.dims[axis], step = split && !is_list ? tensor_get_int(split, 0) : 1;
    if (step < 1)
        return call_fail(call, "cannot split into parts of %" PRId64, step);
    int64_t count = is_list ? tensor_count(split) : div_up(left, step);
    if (!start_sequence(call, count))
        return false;

    for (int64_t i = 0; i < count; i++) {
        struct tensor part = *whole;
        part.shape.dims[axis] = is_list ? tensor_get_int(split, i) : min_i64(step, left);
        if (part.shape.dims[axis] < 0 || part.shape.dims[axis] > left)
            return call_fail(call, "the parts do not add up to the axis");
        part.data = call_goes_on(call)
                        ? workspace_take(call->workspace, tensor_bytes(&part), call->error)
                        : NULL;
        if (!part.data)
            return false;
        copy_part(whole, &part, axis, whole->shape.dims[axis] - left, false);
        left -= part.shape.dims[axis];
        if (!split && !attr_int(call->node, "keepdims"))
            remove_axis(&part.shape, axis);
        append(call, &part, 1);
        datum_drop(call->workspace, &part);
    }
    return left == 0 || call_fail(call, "the parts do not add up to the axis");
}

static bool joined_shape(const struct call *call, int *axis, struct shape *shape)
{
    const struct tensor *items = items_of(call->in[0]);
    int64_t count = length_of(call->in[0]), total = 0;
    bool is_new = attr_int(call->node, "new_axis");
    if (count <= 0 || items->shape.rank + is_new > MAX_RANK)
        return call_fail(call, "the sequence is empty, or its items' rank is too high");
    if (!call_axis(call, attr_int(call->node, "axis"), items->shape.rank + is_new, axis))
        return false;
    *shape = items->shape;
    for (int64_t i = 0; i < count; i++) {
        if (!is_new && items[i].shape.rank == shape->rank)
            shape->dims[*axis] = items[i].shape.dims[*axis];
        if (items[i].dtype != items->dtype || !shape_equal(shape, &items[i].shape))
            return call_fail(call, "items of %s and %s cannot be joined",
                             shape_string(&items->shape), shape_string(&items[i].shape));
        total = min_i64(total + (is_new ? 1 : shape->dims[*axis]), MAX_ELEMENTS + 1);
    }
    for (int i = shape->rank; is_new && i > *axis; i--)
        shape->dims[i] = shape->dims[i - 1];
    shape->rank += is_new;
    shape->dims[*axis] = total;
    return true;
}

static bool run_join(const struct call *call)
{
    int axis;
    struct shape shape = {0};
    if (!is_present(call, 0) || !joined_shape(call, &axis, &shape))
        return false;
    const struct tensor *items = items_of(call->in[0]);
    call->out[0]->dtype = items->dtype;
    if (!check_item(call, items) || !call_allocate(call, 0, &shape))
        return false;
    for (int64_t i = 0, offset = 0; i < length_of(call->in[0]); i++) {
        copy_part(call->out[0], &items[i], axis, offset, true);
        offset += shape.rank > items->shape.rank ? 1 : items[i].shape.dims[axis];
    }
    return true;
}

/* ---- Optionals: one that holds something is that thing --------------------------------------- */

static bool run_nothing(const struct call *call)
{
    *call->out[0] = (struct tensor){DTYPE_NONE};
    return true;
}

static bool run_has_element(const struct call *call)
{
    return give_scalar(call, call->in[0] && call->in[0]->dtype != DTYPE_NONE);
}

#define SEQUENCE_FLAGS .flags = (OP_DYNAMIC | OP_ANY_RANK)

const struct op sequence_ops[] = {
    {"SequenceEmpty", "-> q", .attributes = "dtype:i=1", SEQUENCE_FLAGS, .variant = EMPTY,
     .infer = infer_sequence, .run = run_construct},
    {"SequenceConstruct", "T* -> q", .types = {DTYPES_TENSOR}, SEQUENCE_FLAGS, .variant = CONSTRUCT,
     .infer = infer_sequence, .run = run_construct},
    {"SequenceInsert", "q t i? -> q", SEQUENCE_FLAGS, .infer = infer_insert, .run = run_insert},
    {"SequenceErase", "q i? -> q", SEQUENCE_FLAGS, .variant = DERIVED, .infer = infer_sequence,
     .run = run_erase},
    {"SequenceAt", "q i -> t", SEQUENCE_FLAGS, .infer = infer_item, .run = run_at},
    {"SequenceLength", "q -> l", SEQUENCE_FLAGS, .infer = infer_scalar, .run = run_length},
    {"SplitToSequence", "t i? -> q", .attributes = "axis:i=0 keepdims:i=1", SEQUENCE_FLAGS,
     .variant = CONSTRUCT, .infer = infer_sequence, .run = run_split},
    {"ConcatFromSequence", "q -> t", .attributes = "axis:i! new_axis:i=0", SEQUENCE_FLAGS,
     .infer = infer_item, .run = run_join},
    {"Optional", "x? -> x", .attributes = "type:i", SEQUENCE_FLAGS, .import = import_identity,
     .run = run_nothing},
    {"OptionalGetElement", "x -> x", .import = import_identity},
    {"OptionalHasElement", "x? -> b", SEQUENCE_FLAGS, .infer = infer_scalar,
     .run = run_has_element},
    {0},
};
