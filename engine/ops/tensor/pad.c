/* Operators that grow a tensor, by a border or by repeating it. */
#include "engine/base/span.h"
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/tensor/moves.h"

#include <inttypes.h>
#include <string.h>

/* ---- Borders --------------------------------------------------------------------------------- */

enum border { BORDER_CONSTANT, BORDER_REFLECT, BORDER_EDGE, BORDER_WRAP };

struct padding {
    enum border border;
    const void *constant;
    int64_t before[MAX_RANK]; /* negative where it crops */

    /* Set by pad(). The axes after `last` are copied whole. */
    const struct shape *shape;
    int last;
    int64_t size_bytes, kept[MAX_RANK];
    struct view from, to;
    const struct team *team;
};

/* Repeats an item. A request may ask for gigabytes of them, so it can stop halfway. */
static void fill(const struct padding *p, char *to, const void *item, int64_t count,
                 int64_t item_bytes)
{
    enum { BYTES_AT_ONCE = 1 << 22 };
    int64_t most = count * item_bytes > BYTES_AT_ONCE ? div_up(BYTES_AT_ONCE, item_bytes) : count;
    for (int64_t at = 0; at < count && !team_is_cancelled(p->team); at += most)
        copy_strided(to + at * item_bytes, item, 0, min_i64(count - at, most), item_bytes);
}

/*
 * Fills `count` slabs that lie in `direction` from `edge`, which is the outermost of the `kept`
 * slabs. Each is a copy of one nearer the middle, which is there by then.
 */
static void extend(const struct padding *p, char *edge, int64_t direction, int64_t count,
                   int64_t kept, int64_t slab_bytes)
{
    enum border border = p->border;
    if (border == BORDER_EDGE || kept == 1) {
        fill(p, edge + (direction > 0 ? 1 : -count) * slab_bytes, edge, count, slab_bytes);
        return;
    }
    while (count > 0 && !team_is_cancelled(p->team)) {
        int64_t length = min_i64(count, border == BORDER_WRAP ? kept : kept - 1);
        int64_t lowest = direction > 0 ? 1 : -length;
        int64_t source = border == BORDER_WRAP ? lowest - direction * kept : -lowest;
        copy_strided(edge + lowest * slab_bytes, edge + source * slab_bytes,
                     border == BORDER_WRAP ? 1 : -1, length, slab_bytes);
        edge += direction * length * slab_bytes;
        count -= length;
    }
}

static void pad_axis(const struct padding *p, int axis, char *to, const char *from)
{
    int64_t size = p->size_bytes, slab = p->to.strides[axis], slab_bytes = slab * size;
    int64_t before = max_i64(p->before[axis], 0), kept = p->kept[axis];
    int64_t after = p->shape->dims[axis] - before - kept;
    char *first = to + before * slab_bytes, *end = first + kept * slab_bytes;
    from += (before - p->before[axis]) * p->from.strides[axis] * size;

    if (axis == p->last)
        memcpy(first, from, kept * slab_bytes);
    else
        for (int64_t i = 0; i < kept && !team_is_cancelled(p->team); i++)
            pad_axis(p, axis + 1, first + i * slab_bytes, from + i * p->from.strides[axis] * size);

    if (p->border == BORDER_CONSTANT) {
        fill(p, to, p->constant, before * slab, size);
        fill(p, end, p->constant, after * slab, size);
    } else {
        extend(p, first, -1, before, kept, slab_bytes);
        extend(p, end - slab_bytes, 1, after, kept, slab_bytes);
    }
}

/* Crops first, and makes the border from what is left. */
static bool pad(const struct call *call, struct padding *p)
{
    static const struct span zero; /* as wide as any element */
    const struct tensor *x = call->in[0], *y = call->out[0];
    p->constant = p->constant ? p->constant : &zero;
    p->shape = &y->shape;
    p->team = call->team;
    p->size_bytes = (int64_t)dtype_size(x->dtype);
    p->from = view_dense(&x->shape);
    p->to = view_dense(&y->shape);
    p->last = -1;
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t before = p->before[i], from = x->shape.dims[i], to = y->shape.dims[i];
        p->kept[i] = min_i64(from + min_i64(before, 0), to - max_i64(before, 0));
        if (before != 0 || from != to)
            p->last = i;
        if (p->kept[i] > 0)
            continue;
        if (p->border != BORDER_CONSTANT)
            return call_fail(call, "axis %d has no elements to make a border from", i);
        fill(p, y->data, p->constant, tensor_count(y), p->size_bytes);
        return call_goes_on(call);
    }
    if (p->last < 0)
        memcpy(y->data, x->data, tensor_bytes(x));
    else
        pad_axis(p, 0, y->data, x->data);
    return call_goes_on(call);
}

/* ---- Pad ------------------------------------------------------------------------------------- */

enum { DATA, PADS, CONSTANT, AXES };

static bool read_pad_axes(const struct call *call, struct axes *axes)
{
    int rank = call->in[DATA]->shape.rank;
    *axes = axes_first(rank);
    return !call->in[AXES] || axes_read(call, AXES, rank, axes);
}

static bool infer_pad(const struct call *call)
{
    const struct shape *from = &call->in[DATA]->shape;
    struct shape *to = &call->out[0]->shape;
    struct axes axes;
    if (!read_pad_axes(call, &axes) || !expect_one_element(call, CONSTANT, "constant_value"))
        return false;
    if (!axes.is_known)
        return set_rank(call, to, from->rank);
    if (!expect_length(call, PADS, "pads", 2 * axes.count))
        return false;
    *to = *from;
    for (int i = 0; i < 2 * axes.count; i++) {
        int64_t amount = call_dim(call, PADS, i), *dim = &to->dims[axes.list[i % axes.count]];
        if (!expect_dim(call, "a pad", amount, -MAX_ELEMENTS, MAX_ELEMENTS))
            return false;
        *dim = dim_add(*dim, amount);
    }
    for (int i = 0; i < to->rank; i++)
        if (dim_is_constant(to->dims[i]) && to->dims[i] < 0)
            return call_fail(call, "the pads crop axis %d of %s to %" PRId64, i, shape_string(from),
                             to->dims[i]);
    return true;
}

void pad_widths_before(const struct call *call, int64_t before[MAX_RANK])
{
    struct axes axes;
    read_pad_axes(call, &axes);
    memset(before, 0, MAX_RANK * sizeof *before);
    for (int i = 0; i < axes.count; i++)
        before[axes.list[i]] = call_dim(call, PADS, i);
}

static bool run_pad(const struct call *call)
{
    struct padding padding = {attr_choice(call->node, "mode"),
                              call->in[CONSTANT] ? call->in[CONSTANT]->data : NULL};
    pad_widths_before(call, padding.before);
    return pad(call, &padding);
}

/* Also the rule of Expand and Tile: rows stay apart along an axis that keeps its size. */
static int batch_same_size(const struct node *node, int input, int axis, int output)
{
    const struct shape *from = &node->inputs[0]->tensor.shape;
    const struct shape *to = &node->outputs[output]->tensor.shape;
    int place = axis + to->rank - from->rank;
    return input == 0 && dim_same(from->dims[axis], to->dims[place]) ? place : BATCH_MIXED;
}

static int batch_pad(const struct node *node, int input, int axis, int output)
{
    if (batch_same_size(node, input, axis, output) == BATCH_MIXED)
        return BATCH_MIXED;

    /* Pads of 1 and -1 keep the size, but shift the rows. */
    int rank = value_rank(node->inputs[DATA]);
    struct axes axes = node->inputs[AXES] ? axes_of(node, AXES, rank) : axes_first(rank);
    for (int i = 0; i < axes.count; i++)
        if (axes.list[i] == axis && node_dim(node, PADS, i) != 0)
            return BATCH_MIXED;
    return axis;
}

/* ---- CenterCropPad --------------------------------------------------------------------------- */

static bool infer_center(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    const struct attr *listed = attr_find(call->node, "axes");
    struct axes axes = axes_first(listed ? 0 : from->rank);
    for (int i = 0; listed && i < listed->count; i++)
        if (!axes_add(call, &axes, listed->ints[i], from->rank))
            return false;
    struct shape sizes, *to = &call->out[0]->shape;
    if (!expect_length(call, 1, "shape", axes.count) || !read_shape(call, 1, &sizes))
        return false;
    *to = *from;
    for (int i = 0; i < axes.count; i++)
        to->dims[axes.list[i]] = i < sizes.rank ? sizes.dims[i] : DIM_UNKNOWN;
    return true;
}

static bool run_center(const struct call *call)
{
    struct padding padding = {BORDER_CONSTANT};
    for (int i = 0; i < call->in[0]->shape.rank; i++)
        padding.before[i] = (call->out[0]->shape.dims[i] - call->in[0]->shape.dims[i]) / 2;
    return pad(call, &padding);
}

/* ---- Tile and Expand ------------------------------------------------------------------------- */

static bool infer_tile(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    if (!expect_length(call, 1, "repeats", from->rank) || !read_shape(call, 1, to))
        return false;
    if (to->rank == RANK_UNKNOWN)
        return set_rank(call, to, from->rank);
    for (int i = 0; i < to->rank; i++)
        to->dims[i] = dim_mul(to->dims[i], from->dims[i]);
    return true;
}

static bool run_tile(const struct call *call)
{
    return pad(call, &(struct padding){BORDER_WRAP});
}

static bool infer_expand(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    struct shape wanted;
    if (!read_shape(call, 1, &wanted))
        return false;
    if (wanted.rank != RANK_UNKNOWN && !shape_broadcast(from, &wanted, &call->out[0]->shape))
        return call_fail(call, "%s cannot be expanded to %s", shape_string(from),
                         shape_string(&wanted));
    return true;
}

static bool run_expand(const struct call *call)
{
    struct view view = view_broadcast(&call->in[0]->shape, &call->out[0]->shape);
    copy_view(call->out[0], call->in[0], &call->out[0]->shape, &view);
    return true;
}

const struct op pad_ops[] = {
    {"Pad", "T i T? i? -> T", .types = {DTYPES_TENSOR},
     .attributes = "mode:s=constant|reflect|edge|wrap pads:I>1 value:f>2",
     .shape_inputs = INPUT(PADS) | INPUT(AXES), .moved_inputs = INPUT(DATA) | INPUT(CONSTANT),
     .infer = infer_pad, .run = run_pad, .batch_axis = batch_pad},
    {"CenterCropPad", "T i -> T", .types = {DTYPES_TENSOR}, .attributes = "axes:I",
     .shape_inputs = INPUT(1), .moved_inputs = INPUT(0), .infer = infer_center, .run = run_center,
     .batch_axis = batch_same_size},
    {"Tile", "T i -> T", .types = {DTYPES_TENSOR}, .shape_inputs = INPUT(1),
     .moved_inputs = INPUT(0), .flags = OP_TAKES_BATCH_SIZE, .infer = infer_tile, .run = run_tile,
     .batch_axis = batch_same_size},
    {"Expand", "T i -> T", .types = {DTYPES_TENSOR}, .shape_inputs = INPUT(1),
     .moved_inputs = INPUT(0), .flags = OP_TAKES_BATCH_SIZE, .infer = infer_expand,
     .run = run_expand, .batch_axis = batch_same_size},
    {0},
};
