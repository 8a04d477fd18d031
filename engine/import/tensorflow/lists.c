/* TensorLists, and TF 1's TensorArrays, whose "flow" is taken for the list. */
#include "engine/import/tensorflow/reader.h"
#include "engine/ops/common/axes.h"

/* ---- Sizes and shapes ------------------------------------------------------------------------ */

static struct value *without_casts(struct value *value)
{
    while (value_made_by(value, "Cast") &&
           dtype_in(value->producer->inputs[0]->tensor.dtype, DTYPES(I32) | DTYPES(I64)))
        value = value->producer->inputs[0];
    return value;
}

static int64_t size_as_dim(const struct value *value)
{
    return value_rank(value) == 0 ? value_element_dim(value, 0) : DIM_UNKNOWN;
}

bool sizes_are_same(struct value *a, struct value *b)
{
    return without_casts(a) == without_casts(b) || dim_same(size_as_dim(a), size_as_dim(b));
}

static struct value *emit_length(struct builder *builder, struct value *stack)
{
    return emit(builder, "Gather", emit(builder, "Shape", stack),
                emit_scalar(builder, DTYPE_I64, 0));
}

/* Whether they are 0, 1, ... up to the length. */
static bool are_all_indices(struct value *indices, struct value *length)
{
    const struct node *range = value_made_by(without_casts(indices), "Range");
    if (range)
        return size_as_dim(range->inputs[0]) == 0 && size_as_dim(range->inputs[2]) == 1 &&
               sizes_are_same(range->inputs[1], length);
    bool all = value_is_constant(indices) && value_rank(indices) == 1 &&
               tensor_count(&indices->tensor) == size_as_dim(length);
    for (int64_t i = 0; all && i < tensor_count(&indices->tensor); i++)
        all = tensor_get_int(&indices->tensor, i) == i;
    return all;
}

/* Its constant dimensions from `first` on. The others are -1. */
static struct shape known_shape(const struct value *value, int first)
{
    struct shape shape = {value_rank(value) < first ? RANK_UNKNOWN : value_rank(value) - first};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = max_i64(value->tensor.shape.dims[first + i], -1);
    return shape;
}

/* What an input that is the shape of an element says. A scalar says nothing. */
static struct shape shape_given(struct visit *visit, int input)
{
    const struct value *value = visit_tensor(visit, input);
    int64_t rank = value_rank(value) == 1 ? value->tensor.shape.dims[0] : -1;
    struct shape shape = {rank >= 0 && rank <= MAX_RANK ? (int)rank : RANK_UNKNOWN};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = max_i64(value_element_dim(value, i), -1);
    return shape;
}

/* Adds to a shape what another, which is true as well, says. */
static void refine(struct shape *shape, struct shape other)
{
    if (shape->rank == RANK_UNKNOWN)
        *shape = other;
    for (int i = 0; shape->rank == other.rank && i < other.rank; i++)
        shape->dims[i] = shape->dims[i] < 0 ? other.dims[i] : shape->dims[i];
}

bool list_generalize(struct list *list, const struct list *other)
{
    struct shape *shape = &list->written, before = *shape;
    if (!other->has_elements)
        return false;
    if (!list->has_elements) {
        *shape = other->written;
        return list->has_elements = true;
    }
    if (shape->rank != other->written.rank)
        shape->rank = RANK_UNKNOWN;
    for (int i = 0; i < shape->rank; i++)
        shape->dims[i] = shape->dims[i] == other->written.dims[i] ? shape->dims[i] : -1;
    return !shape_equal(shape, &before);
}

/* ---- Lists as items -------------------------------------------------------------------------- */

struct item *item_of_list(struct reader *reader, struct place *place, struct list list)
{
    return item_new(reader, (struct item){ITEM_LIST, place,
                                          .list = arena_copy(reader->arena, &list, sizeof list)});
}

static struct list list_in(struct reader *reader, struct place *place, struct item *item)
{
    struct builder *builder = &place->frame.builder;
    if (item->kind != ITEM_LIST) {
        struct value *unknown = item_tensor(reader, place, item);
        tf_refuse(builder, "it needs a list, and is given a tensor");
        return (struct list){unknown, unknown};
    }
    struct list list = *item->list;
    list.elements = place_capture(reader, place, item->place, list.elements);
    list.length = place_capture(reader, place, item->place, list.length);
    return list;
}

static struct list unstacked(struct builder *builder, struct list list)
{
    if (list.is_stacked)
        list.elements =
            emit_with(builder, "SplitToSequence", ATTRS(ATTR_INT("keepdims", 0)), list.elements);
    list.is_stacked = false;
    return list;
}

struct list list_as_sequence(struct reader *reader, struct place *place, struct item *item)
{
    return unstacked(&place->frame.builder, list_in(reader, place, item));
}

static struct list input_list(struct visit *visit, int input)
{
    return list_in(visit->reader, visit->scope->place, visit->in[input]);
}

static bool give_list(struct visit *visit, int output, struct list list)
{
    visit->out[output] = item_of_list(visit->reader, visit->scope->place, list);
    return true;
}

static struct list empty_list(struct builder *builder, enum dtype dtype, struct shape declared,
                              struct value *length)
{
    return (struct list){
        emit_node(builder, "SequenceEmpty", ATTRS(ATTR_INT("dtype", dtype)), NULL, 0, 1)[0],
        emit_cast(builder, length, DTYPE_I64), dtype, declared};
}

static struct list stacked_list(struct builder *builder, struct value *stack, struct shape declared)
{
    return (struct list){stack,
                         emit_length(builder, stack),
                         stack->tensor.dtype,
                         declared,
                         .is_stacked = true,
                         .has_elements = true,
                         known_shape(stack, 1)};
}

/* `said` is the shape of an element as a tensor, for those that were never put in; or NULL. */
static struct value *take(struct builder *builder, struct list list, struct value *indices,
                          struct value *said)
{
    if (list.is_stacked)
        return are_all_indices(indices, list.length)
                   ? list.elements
                   : emit(builder, "Gather", list.elements, emit_indices(builder, indices));
    struct shape shape = list.has_elements ? list.written : list.declared;
    refine(&shape, list.declared);
    struct attr attrs[3] = {ATTR_INT("dtype", list.dtype)};
    if (shape.rank != RANK_UNKNOWN)
        attrs[1] = ATTR_INTS("shape", shape.dims, shape.rank);
    return emit_with(builder, "ListTake", attrs, list.elements, indices, list.length, said);
}

static struct value *take_all(struct builder *builder, struct list list, struct value *said)
{
    if (list.is_stacked)
        return list.elements;
    struct value *all = emit(builder, "Range", emit_scalar(builder, DTYPE_I64, 0), list.length,
                             emit_scalar(builder, DTYPE_I64, 1));
    return take(builder, list, all, said);
}

static struct list put(struct builder *builder, struct list list, struct value *indices,
                       struct value *elements, bool is_stack)
{
    if (is_stack && value_made_by(list.elements, "SequenceEmpty") &&
        are_all_indices(indices, emit_length(builder, elements)) &&
        are_all_indices(indices, list.length)) {
        struct list whole = stacked_list(builder, elements, list.declared);
        whole.grows = list.grows;
        return whole;
    }
    list = unstacked(builder, list);
    if (list.grows) {
        struct value *last = emit_cast(builder, indices, DTYPE_I64);
        if (is_stack)
            last = emit_with(builder, "ReduceMax", ATTRS(ATTR_INT("keepdims", 0)), last);
        list.length = emit(builder, "Max", list.length,
                           emit(builder, "Add", last, emit_scalar(builder, DTYPE_I64, 1)));
    }
    list.elements = emit(builder, "ListPut", list.elements, indices, list.length, elements);
    list_generalize(&list, &(struct list){.has_elements = true, known_shape(elements, is_stack)});
    return list;
}

static struct value *emit_joined(struct builder *builder, struct list list)
{
    struct shape shape = list.has_elements ? list.written : list.declared;
    struct value *joined = emit_with(builder, "ConcatFromSequence", ATTRS(ATTR_INT("axis", 0)),
                                     unstacked(builder, list).elements);
    shape.dims[0] = -1;
    return shape.rank < 1 ? joined
                          : emit_with(builder, "ExpectShape",
                                      ATTRS(ATTR_INTS("shape", shape.dims, shape.rank)), joined);
}

/* ---- TensorLists ----------------------------------------------------------------------------- */

static bool run_reserve(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    bool is_empty = step_is(visit->step, "EmptyTensorList");
    const Tf__Attr *type = tf_attr(visit->step->proto, "element_dtype");
    if (type && type->type == TF_VARIANT) { /* a gradient has these, and is not looked at */
        reader_refuse(visit->reader, "a list of lists is not supported");
        return (visit->out[0] = item_fault(visit->reader));
    }
    return give_list(
        visit, 0,
        empty_list(builder, tf_type(&visit->node, "element_dtype", DTYPE_F32),
                   shape_given(visit, 0),
                   is_empty ? emit_scalar(builder, DTYPE_I64, 0) : visit_tensor(visit, 1)));
}

static bool run_from_tensor(struct visit *visit)
{
    return give_list(
        visit, 0, stacked_list(visit->node.builder, visit_tensor(visit, 0), shape_given(visit, 1)));
}

/* TensorListGetItem and TensorListGather. */
static bool run_get(struct visit *visit)
{
    struct list list = input_list(visit, 0);
    refine(&list.declared, shape_given(visit, 2));
    return visit_give(
        visit, 0, take(visit->node.builder, list, visit_tensor(visit, 1), visit_tensor(visit, 2)));
}

static bool run_stack(struct visit *visit)
{
    struct list list = input_list(visit, 0);
    refine(&list.declared, shape_given(visit, 1));
    return visit_give(visit, 0, take_all(visit->node.builder, list, visit_tensor(visit, 1)));
}

static bool run_set(struct visit *visit)
{
    struct list list = input_list(visit, 0);
    list.grows = tf_bool(&visit->node, "resize_if_index_out_of_bounds", false);
    return give_list(
        visit, 0,
        put(visit->node.builder, list, visit_tensor(visit, 1), visit_tensor(visit, 2), false));
}

static bool run_push(struct visit *visit)
{
    struct list list = input_list(visit, 0);
    list.grows = true;
    return give_list(visit, 0,
                     put(visit->node.builder, list, list.length, visit_tensor(visit, 1), false));
}

static bool run_scatter(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    bool is_new = !step_is(visit->step, "TensorListScatterIntoExistingList");
    struct value *zero = emit_scalar(builder, DTYPE_I32, 0),
                 *elements = visit_tensor(visit, !is_new);
    struct list list = !is_new ? input_list(visit, 0)
                               : empty_list(builder, elements->tensor.dtype, shape_given(visit, 2),
                                            visit->node.input_count > 3
                                                ? emit(builder, "Max", visit_tensor(visit, 3), zero)
                                                : zero);
    list.grows = true;
    return give_list(visit, 0,
                     put(builder, list, visit_tensor(visit, 1 + !is_new), elements, true));
}

/* Of both kinds of list, which is the last input. */
static bool run_length(struct visit *visit)
{
    struct list list = input_list(visit, visit->node.input_count - 1);
    return visit_give(visit, 0, emit_cast(visit->node.builder, list.length, DTYPE_I32));
}

static bool run_concat(struct visit *visit)
{
    struct list list = input_list(visit, step_is(visit->step, "TensorArrayConcatV3"));
    struct builder *builder = visit->node.builder;
    if (!list.is_stacked)
        place_check(
            visit->scope->place,
            emit(builder, "Equal", emit(builder, "SequenceLength", list.elements), list.length),
            "a list is joined before all its elements have been put in");
    return visit_give(visit, 0, emit_joined(builder, list));
}

/* ---- TensorArrays: the first input is a handle, which adds nothing to the flow --------------- */

static bool run_array(struct visit *visit)
{
    const struct tf_node *node = &visit->node;
    const Tf__Attr *shape = tf_attr(node->proto, "element_shape");
    struct list list =
        empty_list(node->builder, tf_type(node, "dtype", DTYPE_F32),
                   tf_shape(node->builder, shape ? shape->shape : NULL), visit_tensor(visit, 0));
    list.grows = tf_bool(node, "dynamic_size", false);
    visit->out[0] = item_new(visit->reader, (struct item){ITEM_RESOURCE});
    return give_list(visit, 1, list);
}

static bool run_array_get(struct visit *visit)
{
    return visit_give(
        visit, 0, take(visit->node.builder, input_list(visit, 2), visit_tensor(visit, 1), NULL));
}

static bool run_array_set(struct visit *visit)
{
    return give_list(visit, 0,
                     put(visit->node.builder, input_list(visit, 3), visit_tensor(visit, 1),
                         visit_tensor(visit, 2), step_is(visit->step, "TensorArrayScatterV3")));
}

const struct builtin LIST_BUILTINS[] = {
    {"TensorListReserve EmptyTensorList", run_reserve, 2},
    {"TensorListFromTensor", run_from_tensor, 2},
    {"TensorListGetItem TensorListGather", run_get, 3},
    {"TensorListStack", run_stack, 2},
    {"TensorListSetItem", run_set, 3},
    {"TensorListPushBack", run_push, 2},
    {"TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList", run_scatter, 3},
    {"TensorListLength TensorArraySizeV3", run_length, 1},
    {"TensorListConcat TensorListConcatV2", run_concat, 1, .outputs = "tensor lengths"},
    {"TensorArrayV3", run_array, 1, .outputs = "handle flow"},
    {"TensorArrayReadV3 TensorArrayGatherV3", run_array_get, 3},
    {"TensorArrayWriteV3 TensorArrayScatterV3", run_array_set, 4},
    {"TensorArrayConcatV3", run_concat, 2, .outputs = "value lengths"},
    {0},
};
