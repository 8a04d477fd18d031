/* Operators that cut tensors apart, join them, pad them and turn them round. */
#include "engine/import/tensorflow/ops/phrases.h"

/* Past either end of any axis. */
#define FAR MAX_ELEMENTS

/* The ranges of one Slice. Axes that stay whole are left out, which keeps their symbols. */
struct ranges {
    int count;
    int64_t axes[MAX_RANK];
    struct value *starts[MAX_RANK], *ends[MAX_RANK], *steps[MAX_RANK];
};

static void add_range(struct ranges *ranges, int64_t axis, struct value *start, struct value *end,
                      struct value *step)
{
    if (known_dim(start) == 0 && known_dim(end) == FAR && known_dim(step) == 1)
        return;
    int at = ranges->count++;
    ranges->axes[at] = axis;
    ranges->starts[at] = start;
    ranges->ends[at] = end;
    ranges->steps[at] = step;
}

static struct value *emit_ranges(struct builder *builder, struct value *x,
                                 const struct ranges *ranges)
{
    int count = ranges->count;
    if (count == 0)
        return x;
    return emit(builder, "Slice", x, emit_concat(builder, 0, ranges->starts, count),
                emit_concat(builder, 0, ranges->ends, count),
                emit_ints(builder, ranges->axes, count),
                emit_concat(builder, 0, ranges->steps, count));
}

/* The length of a list of bounds, or -1. */
static int count_bounds(struct tf_node *node, int most)
{
    const struct shape *shape = &node->in[1]->tensor.shape;
    if (shape->rank == 1 && shape->dims[0] >= 0 && shape->dims[0] <= most)
        return (int)shape->dims[0];
    builder_refuse(node->builder, "its bounds must be a list of known length, at most %d", most);
    return -1;
}

/* ---- Slice and StridedSlice ------------------------------------------------------------------ */

/* A size of -1 stands for the rest of an axis. */
static struct value *emit_unless_rest(struct builder *builder, struct value *size,
                                      struct value *usual, struct value *for_rest)
{
    if (known_dim(size) != DIM_UNKNOWN)
        return known_dim(size) == -1 ? for_rest : usual;
    return emit(builder, "Where", emit_by(builder, "Equal", size, -1), for_rest, usual);
}

/* Our Slice stops at the end of an axis. A Reshape to the sizes fails then, as TensorFlow does. */
static bool lower_slice(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct ranges ranges = {0};
    struct value *sizes[MAX_RANK], *far = emit_int(builder, FAR);
    int count = count_bounds(node, MAX_RANK);
    if (count < 0)
        return false;
    for (int i = 0; i < count; i++) {
        struct value *start = emit_indices(builder, emit_element(builder, node->in[1], i));
        sizes[i] = emit_element(builder, node->in[2], i);
        if (!holds_sizes(sizes[i]))
            sizes[i] = emit_required(builder, sizes[i], emit_by(builder, "Greater", sizes[i], -2),
                                     "a slice's sizes must be -1 or more");
        struct value *end =
            emit_unless_rest(builder, sizes[i], emit(builder, "Add", start, sizes[i]), far);
        add_range(&ranges, i, start, end, emit_int(builder, 1));
    }
    struct value *y = emit_ranges(builder, node->in[0], &ranges);
    for (int i = 0; i < count; i++)
        sizes[i] = emit_unless_rest(builder, sizes[i], sizes[i], emit_dim(builder, y, i));
    struct value *sized = emit_reshape(builder, y, sizes, count);
    node->out[0] = shape_same(&sized->tensor.shape, &y->tensor.shape) ? y : sized;
    return true;
}

static bool has_bit(const struct tf_node *node, const char *mask, int entry)
{
    return (uint64_t)tf_int(node, mask, 0) >> entry & 1;
}

static void add_entry(struct tf_node *node, struct ranges *ranges, int entry, int axis)
{
    struct builder *builder = node->builder;
    struct value *step = emit_element(builder, node->in[3], entry);
    struct value *rises = emit_by(builder, "Greater", step, 0), *zero = emit_int(builder, 0);
    struct value *far = emit_int(builder, FAR);
    struct value *start = has_bit(node, "begin_mask", entry)
                              ? emit(builder, "Where", rises, zero, far)
                              : emit_element(builder, node->in[1], entry);
    struct value *end = has_bit(node, "end_mask", entry)
                            ? emit(builder, "Where", rises, far, emit_int(builder, -FAR))
                            : emit_element(builder, node->in[2], entry);

    /* Going down from before the first element gives nothing, where Slice would give that one. */
    if (known_dim(step) < 0 && known_dim(start) < -1) {
        struct value *place = emit(builder, "Add", start, emit_dim(builder, node->in[0], axis));
        struct value *misses =
            emit(builder, "And", emit_by(builder, "Less", place, 0), emit(builder, "Not", rises));
        end = emit(builder, "Where", misses, zero, end);
    }
    add_range(ranges, axis, start, end, step);
}

/*
 * The entries before the ellipsis count their axes from the first, and those after it from the
 * last, so the rank need not be known. Both are read from the outside in.
 */
static bool lower_strided_slice(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int count = count_bounds(node, 2 * MAX_RANK), ellipsis = 0;
    if (count < 0)
        return false;
    while (ellipsis < count && !has_bit(node, "ellipsis_mask", ellipsis))
        ellipsis++;

    struct ranges ranges = {0};
    struct {
        int entry, axis;
    } picks[MAX_RANK];
    int64_t added[2 * MAX_RANK];
    int pick_count = 0, added_count = 0, used = 0;
    for (int way = 1; way >= -1; way -= 2) {
        int axis = way > 0 ? 0 : -1, place = axis;
        for (int i = way > 0 ? 0 : count - 1; (ellipsis - i) * way > 0; i += way) {
            if (has_bit(node, "new_axis_mask", i)) {
                added[added_count++] = place;
                place += way;
                continue;
            }
            if (++used > (value_rank(node->in[0]) < 0 ? MAX_RANK : value_rank(node->in[0])))
                return builder_fail(builder, "it has more bounds than its input has axes");
            if (has_bit(node, "shrink_axis_mask", i)) {
                picks[pick_count].entry = i;
                picks[pick_count++].axis = axis;
            } else {
                add_entry(node, &ranges, i, axis);
                place += way;
            }
            axis += way;
        }
    }

    /* Inner axes go first, which leaves the numbers of the outer ones as they were. */
    struct value *y = emit_ranges(builder, node->in[0], &ranges);
    while (pick_count-- > 0) {
        struct value *index = emit_element(builder, node->in[1], picks[pick_count].entry);
        y = emit_gather(builder, y, emit(builder, "Squeeze", index), picks[pick_count].axis);
    }
    node->out[0] = emit_unsqueeze(builder, y, added, added_count);
    return true;
}

/* ---- Joining and parting --------------------------------------------------------------------- */

static struct value *join(struct builder *builder, int64_t axis, struct value **parts, int count)
{
    builder_expect_range(builder, "axis", axis, -MAX_RANK, MAX_RANK);
    return emit_concat(builder, (int)axis, parts, count);
}

/* The variant says whether the axis comes first. */
static bool lower_concat(struct tf_node *node)
{
    int count = node->input_count - 1, first = node->op->variant;
    node->out[0] =
        join(node->builder, tf_number(node, first ? 0 : count, "axis"), node->in + first, count);
    return true;
}

static bool lower_pack(struct tf_node *node)
{
    int64_t axis = tf_int(node, "axis", 0);
    for (int i = 0; i < node->input_count; i++)
        node->in[i] = emit_unsqueeze(node->builder, node->in[i], &axis, 1);
    node->out[0] = join(node->builder, axis, node->in, node->input_count);
    return true;
}

static void split(struct tf_node *node, struct value *x, struct value *sizes, int64_t axis)
{
    int count = node->output_count;
    struct value **parts = count == 1
                               ? &x
                               : emit_node(node->builder, "Split", ATTRS(ATTR_INT("axis", axis)),
                                           VALUES(x, sizes), count);
    for (int i = 0; i < count; i++)
        node->out[i] = parts[i];
}

static bool lower_split(struct tf_node *node)
{
    split(node, node->in[1], NULL, tf_number(node, 0, "axis"));
    return true;
}

/* A size of -1 takes what the others leave. */
static bool lower_split_by_sizes(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int64_t axis = tf_number(node, 2, "axis");
    struct value *sizes = emit_list(builder, node->in[1]);
    struct value *is_rest = emit_by(builder, "Equal", sizes, -1);
    double has_rest = 1;
    value_as_scalar(emit(builder, "ReduceMax", is_rest), &has_rest);
    if (has_rest) {
        struct value *whole = emit_element(builder, emit(builder, "Shape", node->in[0]), axis);
        struct value *taken = emit_by(builder, "Add", emit(builder, "ReduceSum", sizes), 1);
        sizes = emit(builder, "Where", is_rest, emit(builder, "Sub", whole, taken), sizes);
    }
    split(node, node->in[0], sizes, axis);
    return true;
}

static bool lower_unpack(struct tf_node *node)
{
    int64_t axis = tf_int(node, "axis", 0);
    split(node, node->in[0], NULL, axis);
    for (int i = 0; i < node->output_count; i++)
        node->out[i] = emit(node->builder, "Squeeze", node->out[i], emit_int(node->builder, axis));
    return true;
}

/* ---- Padding --------------------------------------------------------------------------------- */

static bool lower_pad(struct tf_node *node)
{
    node->out[0] = emit_padded(node->builder, node->in[0], emit_amounts(node->builder, node->in[1]),
                               0, node->input_count > 2 ? node->in[2] : NULL);
    return true;
}

/* Elements `from` to `to` of an axis, as Slice reads those, going down. */
static struct value *emit_backwards(struct builder *builder, struct value *x, int64_t axis,
                                    struct value *from, struct value *to)
{
    return emit(builder, "Slice", x, from, to, emit_int(builder, axis), emit_int(builder, -1));
}

static struct value *emit_border(struct builder *builder, struct value *x, int axis,
                                 struct value *amounts, int side)
{
    struct value *width = emit_element(builder, amounts, 2 * axis + side);
    if (known_dim(width) == 0)
        return width;
    return emit_required(builder, width,
                         emit(builder, "LessOrEqual", width, emit_dim(builder, x, axis)),
                         "a mirrored border must be no wider than its input");
}

/* SYMMETRIC repeats the edge: a border is the first or the last elements, backwards. */
static bool lower_mirror_pad(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *amounts = emit_amounts(builder, node->in[1]);
    if (strcmp(tf_string(node, "mode", ""), "REFLECT") == 0) {
        struct value *pads = emit_list(builder, emit_transpose(builder, amounts, INTS(1, 0)));
        node->out[0] = emit_with(builder, "Pad", ATTRS(ATTR_STRING("mode", "reflect")), x, pads);
        return true;
    }
    struct value *last = emit_int(builder, -1);
    for (int axis = 0, rank = tf_rank(node, 0); axis < rank; axis++) {
        struct value *before = emit_border(builder, x, axis, amounts, 0);
        struct value *after = emit_border(builder, x, axis, amounts, 1);
        if (known_dim(before) == 0 && known_dim(after) == 0)
            continue;
        struct value *head = emit_slice(builder, x, axis, emit_int(builder, 0), before);
        head = emit_backwards(builder, head, axis, last, emit_int(builder, -FAR));
        struct value *tail =
            emit_backwards(builder, x, axis, last, emit(builder, "Sub", last, after));
        x = emit_concat(builder, axis, VALUES(head, x, tail));
    }
    node->out[0] = x;
    return true;
}

/* ---- Turning --------------------------------------------------------------------------------- */

static bool lower_reverse(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct ranges ranges = {0};
    int64_t axes[MAX_RANK];
    for (int i = 0, count = tf_constant_ints(node, 1, "axes", axes, MAX_RANK); i < count; i++)
        add_range(&ranges, axes[i], emit_int(builder, -1), emit_int(builder, -FAR),
                  emit_int(builder, -1));
    node->out[0] = emit_ranges(builder, node->in[0], &ranges);
    return true;
}

/* Ours takes the rows and the steps as its first two axes. */
static bool lower_reverse_sequence(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int rank = tf_rank(node, 0);
    int64_t perm[MAX_RANK] = {tf_int(node, "batch_dim", 0), tf_int(node, "seq_dim", 0)};
    builder_expect_range(builder, "batch_dim", perm[0], 0, rank - 1);
    builder_expect_range(builder, "seq_dim", perm[1], 0, rank - 1);
    if (builder->failed || perm[0] == perm[1])
        return !builder->failed && builder_fail(builder, "batch_dim and seq_dim are the same");
    int64_t back[MAX_RANK] = {0};
    for (int axis = 0, next = 2; axis < rank; axis++) {
        back[axis] = axis == perm[0] ? 0 : axis == perm[1] ? 1 : next++;
        perm[back[axis]] = axis;
    }
    struct value *y = emit_with(builder, "ReverseSequence",
                                ATTRS(ATTR_INT("batch_axis", 0), ATTR_INT("time_axis", 1)),
                                emit_transpose(builder, node->in[0], perm, rank), node->in[1]);
    node->out[0] = emit_transpose(builder, y, back, rank);
    return true;
}

static bool lower_roll(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    int64_t axes[MAX_RANK];
    for (int i = 0, count = tf_constant_ints(node, 2, "axes", axes, MAX_RANK); i < count; i++) {
        struct value *size = emit_element(builder, emit(builder, "Shape", x), axes[i]);
        struct value *places = emit(builder, "Sub", emit_count_to(builder, size),
                                    emit_element(builder, node->in[1], i));
        x = emit_gather(builder, x, emit(builder, "Mod", places, size), axes[i]);
    }
    node->out[0] = x;
    return true;
}

const struct tf_op tf_slices_ops[] = {
    {"Slice", lower_slice, 3},
    {"StridedSlice", lower_strided_slice, 4},
    {"Concat", lower_concat, 2, .variant = true},
    {"ConcatV2", lower_concat, 2},
    {"Pack", lower_pack, 1},
    {"Split", lower_split, 2, .outputs = "output*num_split"},
    {"SplitV", lower_split_by_sizes, 3, .outputs = "output*num_split"},
    {"Unpack", lower_unpack, 1, .outputs = "output*num"},
    {"MirrorPad", lower_mirror_pad, 2},
    {"Pad", lower_pad, 2},
    {"PadV2", lower_pad, 3},
    {"ReverseSequence", lower_reverse_sequence, 2},
    {"ReverseV2", lower_reverse, 2},
    {"Roll", lower_roll, 3},
    {0},
};
