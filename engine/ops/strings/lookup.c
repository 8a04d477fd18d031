/* Find, which looks elements up among constant keys, in a hash table that is built at load. */
#include "engine/ops/strings/lookup.h"

#include "engine/base/map.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/lowering.h"

enum { X, KEYS, SLOTS };
enum { REPEATS_FIRST, REPEATS_LAST };

static uint32_t *find_string(const struct table *table, struct span key)
{
    const struct span *keys = table->keys->data;
    for (uint64_t at = hash_bytes(key.data, key.size);; at++) {
        uint32_t *slot = &table->slots[at & table->mask];
        if (!*slot || span_equal(keys[*slot - 1], key))
            return slot;
    }
}

static uint32_t *find_integer(const struct table *table, int64_t key)
{
    /* Keys are often multiples of one number, or the bits of floats. */
    uint64_t mixed = ((uint64_t)key ^ (uint64_t)key >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    for (uint64_t at = mixed >> 32;; at++) {
        uint32_t *slot = &table->slots[at & table->mask];
        if (!*slot || tensor_get_int(table->keys, *slot - 1) == key)
            return slot;
    }
}

/* The slot that holds an element, or the empty one where it belongs. */
static uint32_t *find_slot(const struct table *table, const struct tensor *x, int64_t index)
{
    return x->dtype == DTYPE_BYTES ? find_string(table, ((const struct span *)x->data)[index])
                                   : find_integer(table, tensor_get_int(x, index));
}

struct value *emit_slots(struct builder *builder, const struct tensor *keys, bool last_counts)
{
    int64_t count = min_i64(tensor_count(keys), INT32_MAX), size = 2;
    builder_expect_range(builder, "the number of keys", tensor_count(keys), 0, count);
    while (size < 2 * count)
        size *= 2;
    struct value *slots = graph_add_constant(builder->graph, DTYPE_U32, SHAPE(size));
    struct table table = table_of(keys, &slots->tensor);
    memset(table.slots, 0, tensor_bytes(&slots->tensor));
    for (int64_t i = 0; i < count; i++) {
        uint32_t *slot = find_slot(&table, keys, i);
        *slot = *slot && !last_counts ? *slot : (uint32_t)i + 1;
    }
    return slots;
}

int64_t table_find(const struct table *table, struct span key)
{
    return (int64_t)*find_string(table, key) - 1;
}

static bool import_find(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const struct value *keys = node->inputs[KEYS];
    if (!value_is_constant(keys))
        return builder_refuse(builder, "the keys of its table are not constants");
    node_set_input(
        builder->graph, node, SLOTS,
        emit_slots(builder, &keys->tensor, attr_choice(node, "repeats") == REPEATS_LAST));
    return true;
}

static bool run_find(const struct call *call)
{
    struct table table = table_of(call->in[KEYS], call->in[SLOTS]);
    int64_t *places = call->out[0]->data;
    for (int64_t i = 0, count = tensor_count(call->in[X]); i < count; i++) {
        if (!call_goes_on(call))
            return false;
        places[i] = (int64_t)*find_slot(&table, call->in[X], i) - 1;
    }
    return true;
}

const struct op lookup_ops[] = {
    {"Find", "T T ~a? -> l", .types = {DTYPES_INTEGER | DTYPES(BYTES)},
     .attributes = "repeats:s=first|last", .flags = OP_INTERNAL, .import = import_find,
     .infer = infer_same_shape, .run = run_find, .batch_axis = batch_with_first_input},
    {0},
};

/* ---- Phrases --------------------------------------------------------------------------------- */

struct value *emit_found(struct builder *builder, struct value *places, struct value *values,
                         struct value *fallback)
{
    const struct tensor *items = &values->tensor;
    if (!value_is_constant(values) || items->shape.rank == 0) {
        builder_refuse(builder, "the values of its table are not a constant list");
        builder->failed = true;
        return places;
    }
    /* One more item at the end, which Gather takes -1 to mean. */
    struct shape shape = items->shape;
    shape.dims[0]++;
    struct value *longer = graph_add_constant(builder->graph, items->dtype, &shape);
    char *last = mempcpy(longer->tensor.data, items->data, tensor_bytes(items));
    size_t item_bytes = tensor_bytes(&longer->tensor) - tensor_bytes(items);
    bool is_one_item = value_is_constant(fallback) && fallback->tensor.dtype == items->dtype &&
                       tensor_bytes(&fallback->tensor) == item_bytes;
    if (is_one_item)
        memcpy(last, fallback->tensor.data, item_bytes);
    else
        memset(last, 0, item_bytes);
    struct value *found = emit(builder, "Gather", longer, places);
    if (is_one_item)
        return found;
    struct value *is_missing = emit(builder, "Less", places, emit_scalar(builder, DTYPE_I64, 0));
    for (int axis = 1; axis < shape.rank; axis++)
        is_missing = emit_unsqueeze(builder, is_missing, INTS(-1));
    return emit(builder, "Where", is_missing, fallback, found);
}

static struct span keep(struct builder *builder, struct span string)
{
    return (struct span){arena_copy(builder->graph->arena, string.data, string.size), string.size};
}

struct value *emit_string(struct builder *builder, struct span string)
{
    struct value *value = graph_add_constant(builder->graph, DTYPE_BYTES, &(struct shape){0});
    *(struct span *)value->tensor.data = keep(builder, string);
    return value;
}

struct value *emit_strings(struct builder *builder, const struct attr *attr)
{
    int count = attr ? attr->count : 0;
    struct value *value = graph_add_constant(builder->graph, DTYPE_BYTES, SHAPE(count));
    for (int i = 0; i < count; i++)
        ((struct span *)value->tensor.data)[i] = keep(builder, span_of(attr->strings[i]));
    return value;
}
