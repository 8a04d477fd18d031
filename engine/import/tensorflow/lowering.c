#include "engine/import/tensorflow/lowering.h"

#include "engine/graph/fold.h"
#include "engine/graph/infer.h"
#include "engine/ops/common/axes.h"

#define FAMILY(name) extern const struct tf_op tf_##name##_ops[];
#include "engine/import/tensorflow/families.def"
#undef FAMILY

const struct tf_op *tf_find_op(const char *name)
{
    static const struct tf_op *const families[] = {
#define FAMILY(name) tf_##name##_ops,
#include "engine/import/tensorflow/families.def"
#undef FAMILY
    };
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const struct tf_op *op = families[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

bool tf_lower_plainly(struct tf_node *node)
{
    node->out[0] =
        emit_node(node->builder, node->op->onto, NULL, node->in, node->input_count, 1)[0];
    return true;
}

/* ---- Attributes ------------------------------------------------------------------------------ */

const Tf__Attr *tf_attr(const Tf__Node *proto, const char *name)
{
    for (size_t i = proto->n_attrs; i-- > 0;)
        if (strcmp(proto->attrs[i]->key, name) == 0)
            return proto->attrs[i]->value;
    return NULL;
}

const Tf__AttrList *tf_list(const struct tf_node *node, const char *name)
{
    static const Tf__AttrList empty = TF__ATTR_LIST__INIT;
    const Tf__Attr *attr = tf_attr(node->proto, name);
    return attr && attr->list ? attr->list : &empty;
}

int64_t tf_int(const struct tf_node *node, const char *name, int64_t otherwise)
{
    const Tf__Attr *attr = tf_attr(node->proto, name);
    return attr ? attr->i : otherwise;
}

float tf_float(const struct tf_node *node, const char *name, float otherwise)
{
    const Tf__Attr *attr = tf_attr(node->proto, name);
    return attr ? attr->f : otherwise;
}

bool tf_bool(const struct tf_node *node, const char *name, bool otherwise)
{
    const Tf__Attr *attr = tf_attr(node->proto, name);
    return attr ? attr->b : otherwise;
}

struct span tf_bytes(const struct tf_node *node, const char *name, const char *otherwise)
{
    const Tf__Attr *attr = tf_attr(node->proto, name);
    if (!attr || !attr->s.len)
        return span_of(attr ? "" : otherwise);
    return (struct span){(const char *)attr->s.data, attr->s.len};
}

const char *tf_string(const struct tf_node *node, const char *name, const char *otherwise)
{
    struct span bytes = tf_bytes(node, name, otherwise);
    return arena_copy(node->arena, bytes.data, bytes.size);
}

enum dtype tf_type(const struct tf_node *node, const char *name, enum dtype otherwise)
{
    const Tf__Attr *attr = tf_attr(node->proto, name);
    return attr ? tf_dtype(node->builder, attr->type) : otherwise;
}

enum dtype tf_dtype(struct builder *builder, int32_t number)
{
    enum { REFERENCE = 100 };
    static const enum dtype ours[] = {
        [1] = DTYPE_F32,  [2] = DTYPE_F64,   [3] = DTYPE_I32,  [4] = DTYPE_U8,    [5] = DTYPE_I16,
        [6] = DTYPE_I8,   [7] = DTYPE_BYTES, [9] = DTYPE_I64,  [10] = DTYPE_BOOL, [14] = DTYPE_BF16,
        [17] = DTYPE_U16, [19] = DTYPE_F16,  [22] = DTYPE_U32, [23] = DTYPE_U64};
    static const char *const foreign[COUNT_OF(ours)] = {
        [8] = "complex64", [11] = "qint8",      [12] = "quint8",   [13] = "qint32", [15] = "qint16",
        [16] = "quint16",  [18] = "complex128", [20] = "resource", [21] = "variant"};
    int32_t plain = number > REFERENCE ? number - REFERENCE : number;
    bool is_listed = plain > 0 && plain < COUNT_OF(ours);
    if (is_listed && ours[plain])
        return ours[plain];
    if (is_listed)
        tf_refuse(builder, "the type %s is not supported", foreign[plain]);
    else
        tf_refuse(builder, "the type numbered %d is not supported", number);
    return DTYPE_F32;
}

struct shape tf_shape(struct builder *builder, const Tf__Shape *proto)
{
    if (proto && proto->n_dims > MAX_RANK)
        tf_refuse(builder, "a rank is %zu, and the limit is %d", proto->n_dims, MAX_RANK);
    if (!proto || proto->unknown_rank || proto->n_dims > MAX_RANK)
        return (struct shape){RANK_UNKNOWN};
    struct shape shape = {(int)proto->n_dims};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = max_i64(proto->dims[i]->size, -1);
    return shape;
}

/* ---- Inputs ---------------------------------------------------------------------------------- */

/* Folds a node and all that leads to it. `steps` bounds the search, and so the recursion. */
static struct value *fold(struct graph *graph, struct value *value, int *steps)
{
    struct node *node = value->producer;
    if (!node || --*steps < 0)
        return value;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        struct value *input = fold(graph, node->inputs[i], steps);
        if (!value_is_constant(input))
            return value;
        node_set_input(graph, node, i, input);
    }
    struct value **results = arena_new(graph->arena, struct value *, node->output_count);
    struct error error;
    if (!infer_node(graph, node, &error) ||
        !fold_node(graph, node, (int64_t)(graph->memory_limit_bytes / sizeof(double)), results))
        return value;
    int place = 0;
    while (node->outputs[place] != value)
        place++;
    return results[place];
}

struct value *tf_fold(struct builder *builder, struct value *value)
{
    return builder->failed ? value : fold(builder->graph, value, &(int){256});
}

const struct tensor *tf_constant(struct tf_node *node, int input, const char *name)
{
    node->in[input] = tf_fold(node->builder, node->in[input]);
    if (value_is_constant(node->in[input]))
        return &node->in[input]->tensor;
    tf_refuse(node->builder, "its %s must be known when the model is loaded", name);
    return NULL;
}

int tf_constant_ints(struct tf_node *node, int input, const char *name, int64_t *ints, int most)
{
    const struct tensor *tensor = tf_constant(node, input, name);
    if (!tensor)
        return -1;
    if (!dtype_in(tensor->dtype, DTYPES_INTEGER) || tensor_count(tensor) > most) {
        builder_fail(node->builder, "its %s must be at most %d integers, but is %s %s", name, most,
                     dtype_name(tensor->dtype), shape_string(&tensor->shape));
        node->builder->failed = true;
        return -1;
    }
    for (int i = 0; i < tensor_count(tensor); i++)
        ints[i] = tensor_get_int(tensor, i);
    return (int)tensor_count(tensor);
}

/* ---- Integers that must not be negative ------------------------------------------------------ */

static bool holds_size_at(const struct value *value, int64_t index)
{
    int64_t dim = value_element_dim(value, index);
    return dim != DIM_UNKNOWN && (dim >= 0 || !dim_is_constant(dim));
}

bool holds_sizes(const struct value *value)
{
    bool is_known = value->content || value_is_constant(value);
    for (int64_t i = 0; is_known && i < tensor_count(&value->tensor); i++)
        is_known = holds_size_at(value, i);
    return is_known;
}

struct value *emit_not_negative(struct builder *builder, struct value *ints, const char *rule)
{
    if (holds_sizes(ints))
        return ints;
    struct value *checked =
        emit_required(builder, ints, emit_by(builder, "GreaterOrEqual", ints, 0), rule);
    if (!ints->content || tensor_count(&ints->tensor) == 1)
        return checked;
    /* Those that are sizes go round the check, through which the load could not follow them. */
    struct value *are_sizes = graph_add_constant(builder->graph, DTYPE_BOOL, &ints->tensor.shape);
    for (int64_t i = 0; i < tensor_count(&ints->tensor); i++)
        tensor_set_int(&are_sizes->tensor, i, holds_size_at(ints, i));
    return emit(builder, "Where", are_sizes, ints, checked);
}

struct value *emit_indices(struct builder *builder, struct value *indices)
{
    if (indices->tensor.dtype != DTYPE_I32)
        indices = emit_cast(builder, indices, DTYPE_I64);
    return emit_not_negative(builder, indices, INDEX_RULE);
}

struct value *emit_amounts(struct builder *builder, struct value *amounts)
{
    return emit_not_negative(builder, amounts, "amounts to pad or crop by must not be negative");
}
