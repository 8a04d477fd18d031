/* Operators that move blocks of pixels into the channels or into the batch, and back. */
#include "engine/import/tensorflow/ops/phrases.h"

/* Of the axes that may be cut in blocks, so that each can become two. */
enum { MOST_AXES = (MAX_RANK - 2) / 2 };

/* ---- Channels -------------------------------------------------------------------------------- */

/* With the channels last, either way exchanges two axes of six. */
static bool lower_depth(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    int64_t side = tf_int(node, "block_size", 0);
    builder_expect_range(builder, "block_size", side, 1, INT16_MAX);
    if (builder->failed || !tf_is_channels_last(node)) {
        node->out[0] = emit_with(builder, node->op->name, ATTRS(ATTR_INT("blocksize", side)), x);
        return true;
    }
    bool to_space = node->op->variant;
    struct value *block = emit_int(builder, side), *area = emit_int(builder, side * side);
    struct value *rows = emit_dim(builder, x, 0), *height = emit_dim(builder, x, 1);
    struct value *width = emit_dim(builder, x, 2), *channels = emit_dim(builder, x, 3);
    struct value *new_height = emit(builder, to_space ? "Mul" : "Div", height, block);
    struct value *new_width = emit(builder, to_space ? "Mul" : "Div", width, block);
    struct value *new_channels = emit(builder, to_space ? "Div" : "Mul", channels, area);
    x = to_space
            ? emit_reshape(builder, x, VALUES(rows, height, width, block, block, new_channels))
            : emit_reshape(builder, x, VALUES(rows, new_height, block, new_width, block, channels));
    node->out[0] = emit_reshape(builder, emit_swapped(builder, x, 6, 2, 3),
                                VALUES(rows, new_height, new_width, new_channels));
    return true;
}

/* ---- The batch ------------------------------------------------------------------------------- */

struct blocks {
    int count;
    int64_t sides[MOST_AXES], area;
    struct value *amounts; /* of padding or of cropping */
};

/* The first versions have one side, as an attribute. */
static bool read_blocks(struct tf_node *node, struct blocks *blocks)
{
    int64_t side = tf_int(node, "block_size", 0);
    *blocks = (struct blocks){2, {side, side}, 1};
    blocks->amounts = emit_amounts(node->builder, node->in[node->op->least_inputs - 1]);
    if (node->op->least_inputs > 2)
        blocks->count = tf_constant_ints(node, 1, "block shape", blocks->sides, MOST_AXES);
    for (int i = 0; i < blocks->count; i++) {
        builder_expect_range(node->builder, "a block's side", blocks->sides[i], 1, INT16_MAX);
        blocks->area *= node->builder->failed ? 1 : blocks->sides[i];
    }
    return !node->builder->failed;
}

/* From [rows, (blocks, side)..., rest] to [sides..., rows, blocks..., rest]. */
static void order_into_batch(int count, int64_t perm[MAX_RANK])
{
    for (int i = 0; i < count; i++) {
        perm[i] = 2 + 2 * i;
        perm[count + 1 + i] = 1 + 2 * i;
    }
    perm[count] = 0;
    perm[2 * count + 1] = 2 * count + 1;
}

static bool lower_space_to_batch(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct blocks blocks;
    if (!read_blocks(node, &blocks))
        return false;
    int count = blocks.count;
    struct value *x = emit_padded(builder, node->in[0], blocks.amounts, 1, NULL);
    struct value *parted[MAX_RANK] = {emit_dim(builder, x, 0)}, *joined[MAX_RANK];
    joined[0] = emit_by(builder, "Mul", parted[0], (double)blocks.area);
    for (int i = 0; i < count; i++) {
        parted[2 + 2 * i] = emit_int(builder, blocks.sides[i]);
        parted[1 + 2 * i] = joined[1 + i] =
            emit(builder, "Div", emit_dim(builder, x, 1 + i), parted[2 + 2 * i]);
    }
    parted[2 * count + 1] = emit_span(builder, x, 1 + count, MAX_RANK);
    joined[count + 1] = emit_dims(builder, x, 1 + count, MAX_RANK);
    int64_t perm[MAX_RANK];
    order_into_batch(count, perm);
    x = emit_transpose(builder, emit_reshape(builder, x, parted, 2 * count + 2), perm,
                       2 * count + 2);
    node->out[0] = emit_reshape(builder, x, joined, count + 2);
    return true;
}

/* If lower_space_to_batch made a value with these blocks, its Pad; else NULL. */
static const struct node *pad_before_batch(const struct value *value, const struct blocks *blocks)
{
    const struct node *join = value_made_by(value, "Reshape");
    const struct node *move = join ? value_made_by(join->inputs[0], "Transpose") : NULL;
    const struct node *part = move ? value_made_by(move->inputs[0], "Reshape") : NULL;
    const struct node *pad = part ? value_made_by(part->inputs[0], "Pad") : NULL;
    /* Nodes of one name come from one of the file's, and only that lowering emits these four. */
    if (!pad || pad->name != join->name || value_rank(move->inputs[0]) != 2 * blocks->count + 2)
        return NULL;
    for (int i = 0; i < blocks->count; i++)
        if (move->inputs[0]->tensor.shape.dims[2 + 2 * i] != blocks->sides[i])
            return NULL;
    return pad;
}

/* The side of the blocks along each axis of a value. The rows' axis is marked with 0. */
struct sides {
    int rank;
    int64_t along[MAX_RANK];
};

static bool is_all(const struct attr *list, int64_t number)
{
    for (int i = 0; list && i < list->count; i++)
        if (list->ints[i] != number)
            return false;
    return true;
}

/* Follows the sides through a Transpose, or a Squeeze or Unsqueeze of one axis. */
static bool follow_sides(const struct node *node, struct sides *sides)
{
    struct sides before = *sides;
    sides->rank = value_rank(node->outputs[0]);
    const struct attr *perm = attr_find(node, "perm");
    if (node_is(node, "Transpose") && perm && perm->count == sides->rank) {
        for (int i = 0; i < sides->rank; i++)
            sides->along[i] = before.along[perm->ints[i]];
        return true;
    }
    bool adds = node_is(node, "Unsqueeze");
    double given;
    if ((!adds && !node_is(node, "Squeeze")) || sides->rank < 0 || !node->inputs[1] ||
        !value_as_scalar(node->inputs[1], &given))
        return false;
    int axis = axis_of((int64_t)given, adds ? sides->rank : before.rank);
    for (int i = axis; i < sides->rank; i++)
        sides->along[i] = !adds ? before.along[i + 1] : i == axis ? 1 : before.along[i - 1];
    return adds || before.along[axis] == 1;
}

/*
 * TensorFlow dilates a convolution by moving pixels into the batch before it, and back after. This
 * emits the way from there to `value` again, with the convolution dilated. NULL if it is no such.
 */
static struct value *emit_dilated(struct builder *builder, const struct value *value,
                                  const struct blocks *blocks, struct sides *sides, int steps)
{
    const struct node *pad = pad_before_batch(value, blocks), *node = value->producer;
    if (pad) {
        *sides = (struct sides){value_rank(value)};
        for (int i = 1; i < sides->rank; i++)
            sides->along[i] = i <= blocks->count ? blocks->sides[i - 1] : 1;
        struct value *crops =
            emit_list(builder, emit_transpose(builder, blocks->amounts, INTS(1, 0)));
        return emit(builder, "Pad", pad->inputs[0], emit(builder, "Sub", pad->inputs[1], crops),
                    NULL, pad->inputs[3]);
    }
    struct value *x = node && steps > 0 && node->input_count > 0 && node->inputs[0]
                          ? emit_dilated(builder, node->inputs[0], blocks, sides, steps - 1)
                          : NULL;
    if (!x || builder->failed)
        return NULL;
    if (!node_is(node, "Conv"))
        return follow_sides(node, sides)
                   ? emit_node(builder, node->op->name, attrs_of(builder, node),
                               (struct value *[]){x, node->inputs[node->input_count - 1]},
                               node->input_count, 1)[0]
                   : NULL;
    if (sides->rank < 3 || sides->along[0] != 0 || sides->along[1] != 1 ||
        attr_choice(node, "auto_pad") != 0 || !is_all(attr_find(node, "pads"), 0) ||
        !is_all(attr_find(node, "strides"), 1) || !is_all(attr_find(node, "dilations"), 1))
        return NULL;
    const struct attr *attrs =
        ATTRS(*attr_find(node, "group"), ATTR_INTS("dilations", sides->along + 2, sides->rank - 2));
    return emit_with(builder, "Conv", attrs, x, node->inputs[1]);
}

static bool lower_batch_to_space(struct tf_node *node)
{
    enum { MOST_STEPS = 5 }; /* a convolution of one axis has two views and two Transposes */
    struct builder *builder = node->builder;
    struct blocks blocks;
    if (!read_blocks(node, &blocks))
        return false;
    int count = blocks.count;
    struct sides sides = {0};
    struct value *x = node->in[0];
    node->out[0] = emit_dilated(builder, x, &blocks, &sides, MOST_STEPS);
    if (node->out[0] && sides.rank > count && sides.along[0] == 0 &&
        memcmp(sides.along + 1, blocks.sides, count * sizeof(int64_t)) == 0)
        return true;

    struct value *rows = emit_by(builder, "Div", emit_dim(builder, x, 0), (double)blocks.area);
    struct value *joined[MAX_RANK] = {rows};
    for (int i = 0; i < count; i++)
        joined[1 + i] =
            emit_by(builder, "Mul", emit_dim(builder, x, 1 + i), (double)blocks.sides[i]);
    joined[count + 1] = emit_dims(builder, x, 1 + count, MAX_RANK);
    x = emit_reshape(builder, x,
                     VALUES(emit_ints(builder, blocks.sides, count), rows,
                            emit_dims(builder, x, 1, 1 + count),
                            emit_span(builder, x, 1 + count, MAX_RANK)));
    int64_t perm[MAX_RANK], back[MAX_RANK];
    order_into_batch(count, perm);
    for (int i = 0; i < 2 * count + 2; i++)
        back[perm[i]] = i;
    x = emit_reshape(builder, emit_transpose(builder, x, back, 2 * count + 2), joined, count + 2);
    node->out[0] = emit_padded(builder, x, emit(builder, "Neg", blocks.amounts), 1, NULL);
    return true;
}

const struct tf_op tf_blocks_ops[] = {
    {"DepthToSpace", lower_depth, 1, .variant = true},
    {"SpaceToDepth", lower_depth, 1},
    {"BatchToSpace", lower_batch_to_space, 2},
    {"BatchToSpaceND", lower_batch_to_space, 3},
    {"SpaceToBatch", lower_space_to_batch, 2},
    {"SpaceToBatchND", lower_space_to_batch, 3},
    {0},
};
