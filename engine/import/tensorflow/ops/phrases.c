#include "engine/import/tensorflow/ops/phrases.h"

#include "engine/ops/common/axes.h"

int tf_rank(struct tf_node *node, int input)
{
    if (!builder_needs_rank(node->builder, node->in[input], "an input"))
        node->builder->failed = true;
    return value_rank(node->in[input]);
}

int64_t tf_number(struct tf_node *node, int input, const char *name)
{
    int64_t number = 0;
    if (tf_constant_ints(node, input, name, &number, 1) == 0)
        node->builder->failed = !builder_fail(node->builder, "its %s is empty", name);
    return number;
}

bool tf_is_channels_last(struct tf_node *node)
{
    const char *format = tf_string(node, "data_format", "NHWC");
    if (strchr(format, '_'))
        tf_refuse(node->builder, "the layout %.20s is not supported", format);
    return strncmp(format, "NC", 2) != 0;
}

static struct value *move_axis(struct builder *builder, struct value *x, int rank, int from, int to)
{
    int64_t perm[MAX_RANK];
    for (int i = 0, next = 0; i < rank; i++) {
        next += next == from;
        perm[i] = i == to ? from : next++;
    }
    return emit_transpose(builder, x, perm, rank);
}

struct value *tf_to_first(struct tf_node *node, struct value *x, int rank)
{
    return tf_is_channels_last(node) ? move_axis(node->builder, x, rank, rank - 1, 1) : x;
}

struct value *tf_from_first(struct tf_node *node, struct value *x, int rank)
{
    return tf_is_channels_last(node) ? move_axis(node->builder, x, rank, 1, rank - 1) : x;
}

struct value *emit_list(struct builder *builder, struct value *ints)
{
    ints = emit_cast(builder, ints, DTYPE_I64);
    return value_rank(ints) == 1 ? ints : emit(builder, "Reshape", ints, emit_int(builder, -1));
}

struct value *emit_element(struct builder *builder, struct value *list, int64_t index)
{
    /* A part that is constant stays so, even beside one that depends on data. */
    const struct node *join = value_rank(list) == 1 ? value_made_by(list, "Concat") : NULL;
    for (int i = 0; join && i <= index && i < join->input_count; i++) {
        if (value_rank(join->inputs[i]) != 1 || join->inputs[i]->tensor.shape.dims[0] != 1)
            break;
        if (i == index)
            return emit_list(builder, join->inputs[i]);
    }
    return emit(builder, "Gather", emit_list(builder, list), emit_int(builder, index));
}

int64_t known_dim(const struct value *size)
{
    if (!shape_is_constant(&size->tensor.shape) || tensor_count(&size->tensor) != 1 ||
        !dtype_in(size->tensor.dtype, DTYPES_INTEGER))
        return DIM_UNKNOWN;
    return value_element_dim(size, 0);
}

struct value *emit_reordered(struct builder *builder, struct value *x, const int64_t *perm,
                             int rank)
{
    bool moves = value_rank(x) != rank;
    for (int i = 0; i < rank; i++)
        moves |= perm[i] != i;
    return moves ? emit_transpose(builder, x, perm, rank) : x;
}

struct value *emit_filled(struct builder *builder, struct value *like, double number,
                          struct value *shape)
{
    return emit(builder, "Expand", emit_scalar_like(builder, like, number), shape);
}

struct value *emit_padded(struct builder *builder, struct value *x, struct value *amounts,
                          int first, struct value *fill)
{
    struct value *pads = emit_list(builder, emit_transpose(builder, amounts, INTS(1, 0)));
    if (first == 0)
        return emit(builder, "Pad", x, pads, fill);
    struct value *axes = emit_count_to(builder, emit_dim(builder, amounts, 0));
    return emit(builder, "Pad", x, pads, fill, emit_by(builder, "Add", axes, first));
}

struct value *emit_padded_to(struct builder *builder, struct value *x, struct value *size)
{
    struct value *missing = emit(builder, "Sub", size, emit_dim(builder, x, -1));
    return emit(builder, "Pad", x, emit_concat(builder, 0, VALUES(emit_int(builder, 0), missing)),
                NULL, emit_int(builder, -1));
}

bool is_filled_with(const struct value *value, double number)
{
    const struct node *fill = value_made_by(value, "Expand");
    value = fill ? fill->inputs[0] : value;
    bool is = value_is_constant(value);
    for (int64_t i = 0; is && i < tensor_count(&value->tensor); i++)
        is = tensor_get(&value->tensor, i) == number;
    return is;
}
