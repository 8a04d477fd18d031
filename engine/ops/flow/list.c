/*
 * Lists of a given length, whose elements may be put in in any order. The sequence ends at the last
 * that has been, and has empty optionals for the gaps. So filling one in order only appends.
 */
#include "engine/graph/datum.h"
#include "engine/ops/builder.h"

#include <inttypes.h>
#include <string.h>

/* Of both operators. With a scalar for the indices, the elements are one and not a stack. */
enum { SEQUENCE, INDICES, LENGTH, ELEMENTS, ELEMENT_SHAPE = ELEMENTS };

static int64_t stored_count(const struct call *call)
{
    return call->in[SEQUENCE]->shape.dims[0];
}

static const struct tensor *stored(const struct call *call, int64_t index)
{
    const struct sequence *sequence = call->in[SEQUENCE]->data;
    return index < stored_count(call) && sequence->items[index].dtype ? &sequence->items[index]
                                                                      : NULL;
}

/* Sets `end` to one past the highest. */
static bool check_indices(const struct call *call, int64_t *end)
{
    const struct tensor *indices = call->in[INDICES], *length = call->in[LENGTH];
    if (indices->shape.rank > 1 || tensor_count(length) != 1)
        return call_fail(call, "the indices are %s, and the length is %s",
                         shape_string(&indices->shape), shape_string(&length->shape));
    *end = 0;
    for (int64_t i = 0; i < tensor_count(indices); i++) {
        int64_t index = tensor_get_int(indices, i);
        if (index < 0 || index >= min_i64(tensor_get_int(length, 0), INT32_MAX))
            return call_fail(call, "index %" PRId64 " is out of range for a list of %" PRId64,
                             index, tensor_get_int(length, 0));
        *end = max_i64(*end, index + 1);
    }
    return true;
}

/* ---- Putting --------------------------------------------------------------------------------- */

static bool infer_put(const struct call *call)
{
    call->node->outputs[0]->item_dtype = call->in[ELEMENTS]->dtype;
    return true;
}

static bool make_room(const struct call *call, int64_t end)
{
    struct sequence *old = call->in[SEQUENCE]->data, *sequence = old;
    int64_t count = stored_count(call);
    bool appends = tensor_count(call->in[INDICES]) == 1 && end > count;
    if (appends && count == old->count && end <= old->capacity) {
        *call->out[0] = datum_share(call->in[SEQUENCE]);
    } else {
        int64_t capacity = appends ? end + count : max_i64(end, count);
        sequence = workspace_take(call->workspace, sizeof *old + capacity * sizeof *old->items,
                                  call->error);
        if (!sequence)
            return false;
        *sequence = (struct sequence){count, capacity};
        *call->out[0] = (struct tensor){DTYPE_SEQUENCE, {1}, sequence};
        for (int64_t i = 0; i < count; i++)
            sequence->items[i] = datum_share(&old->items[i]);
    }
    while (sequence->count < end)
        sequence->items[sequence->count++] = (struct tensor){DTYPE_NONE};
    call->out[0]->shape.dims[0] = sequence->count;
    return true;
}

static bool run_put(const struct call *call)
{
    const struct tensor *indices = call->in[INDICES], *elements = call->in[ELEMENTS];
    bool is_stack = indices->shape.rank == 1;
    int64_t end;
    if (is_stack && (elements->shape.rank < 1 || elements->shape.dims[0] != indices->shape.dims[0]))
        return call_fail(call, "%s cannot be put at indices of %s", shape_string(&elements->shape),
                         shape_string(&indices->shape));
    if (!check_indices(call, &end) || !make_room(call, end))
        return false;
    for (int64_t i = 0; i < tensor_count(indices); i++) {
        struct tensor *item =
            &((struct sequence *)call->out[0]->data)->items[tensor_get_int(indices, i)];
        datum_drop(call->workspace, item);
        *item = is_stack ? (struct tensor){elements->dtype, {elements->shape.rank - 1}}
                         : datum_share(elements);
        if (!is_stack)
            continue;
        memcpy(item->shape.dims, elements->shape.dims + 1, item->shape.rank * sizeof(int64_t));
        size_t size_bytes = tensor_bytes(item);
        if (!call_goes_on(call) ||
            !(item->data = workspace_take(call->workspace, size_bytes, call->error)))
            return false;
        memcpy(item->data, (const char *)elements->data + i * size_bytes, size_bytes);
    }
    return true;
}

/* ---- Taking ---------------------------------------------------------------------------------- */

static struct shape declared_shape(const struct node *node)
{
    const struct attr *declared = attr_find(node, "shape");
    struct shape shape = {declared ? declared->count : RANK_UNKNOWN};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = declared->ints[i] < 0 ? DIM_UNKNOWN : declared->ints[i];
    return shape;
}

static bool stack_shape(const struct call *call, const struct shape *element, struct shape *stack)
{
    *stack = call->in[INDICES]->shape;
    if (stack->rank == RANK_UNKNOWN || element->rank == RANK_UNKNOWN) {
        stack->rank = RANK_UNKNOWN;
        return true;
    }
    if (stack->rank + element->rank > MAX_RANK)
        return call_fail(call, "the elements' rank is too high for them to be stacked");
    memcpy(stack->dims + stack->rank, element->dims, element->rank * sizeof *element->dims);
    stack->rank += element->rank;
    return true;
}

static bool infer_take(const struct call *call)
{
    struct shape element = declared_shape(call->node);
    return stack_shape(call, &element, &call->out[0]->shape);
}

/* That of the first element which is taken, or else of any; or else what has been said of them. */
static struct shape find_shape(const struct call *call)
{
    const struct tensor *indices = call->in[INDICES], *said = call->in[ELEMENT_SHAPE],
                        *found = NULL;
    for (int64_t i = 0; !found && i < tensor_count(indices); i++)
        found = stored(call, tensor_get_int(indices, i));
    for (int64_t i = stored_count(call); !found && i-- > 0;)
        found = stored(call, i);
    if (found)
        return found->shape;
    struct shape shape = declared_shape(call->node);
    bool is_said = said && said->shape.rank == 1 && tensor_count(said) <= MAX_RANK;
    if (is_said && shape.rank == RANK_UNKNOWN)
        shape = (struct shape){(int)tensor_count(said), {-1, -1, -1, -1, -1, -1, -1, -1}};
    for (int i = 0; i < shape.rank; i++) {
        if (is_said && shape.dims[i] < 0 && shape.rank == tensor_count(said))
            shape.dims[i] = tensor_get_int(said, i);
        if (shape.dims[i] < 0 && tensor_count(indices) == 0)
            shape.dims[i] = 0;
    }
    return shape;
}

static bool run_take(const struct call *call)
{
    const struct tensor *indices = call->in[INDICES];
    int64_t end;
    if (!check_indices(call, &end))
        return false;
    enum dtype dtype = (enum dtype)attr_int(call->node, "dtype");
    struct tensor element = {dtype, find_shape(call)};
    struct shape shape;
    if (element.shape.rank == RANK_UNKNOWN || !shape_is_valid(&element.shape))
        return call_fail(call, "an element has not been put in, and its shape is not known");
    if (!tensor_fits(&element, &(struct tensor){dtype, declared_shape(call->node)}))
        return call_fail(call, "an element is %s, unlike its list", shape_string(&element.shape));
    call->out[0]->dtype = dtype;
    if (!stack_shape(call, &element.shape, &shape) || !call_allocate(call, 0, &shape))
        return false;
    size_t size_bytes = tensor_bytes(&element);
    for (int64_t i = 0; i < tensor_count(indices); i++) {
        const struct tensor *item = stored(call, tensor_get_int(indices, i));
        char *to = (char *)call->out[0]->data + i * size_bytes;
        if (item && (item->dtype != dtype || !shape_equal(&item->shape, &element.shape)))
            return call_fail(call, "elements of %s %s and %s %s cannot be stacked",
                             dtype_name(dtype), shape_string(&element.shape),
                             dtype_name(item->dtype), shape_string(&item->shape));
        if (item)
            memcpy(to, item->data, size_bytes);
        else
            memset(to, 0, size_bytes);
    }
    return true;
}

#define LIST_FLAGS .flags = (OP_DYNAMIC | OP_ANY_RANK | OP_INTERNAL)

const struct op list_ops[] = {
    {"ListPut", "q i l t -> q", LIST_FLAGS, .infer = infer_put, .run = run_put},
    {"ListTake", "q i l i? -> @dtype", .attributes = "dtype:i! shape:I", LIST_FLAGS,
     .infer = infer_take, .run = run_take},
    {0},
};
