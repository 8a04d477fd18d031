/* Operators whose result is as long as the data makes it. */
#include "engine/ops/common/expect.h"
#include "engine/ops/common/order.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/lowering.h"

/* ---- NonZero and Compress -------------------------------------------------------------------- */

/* A scalar counts as a list of one, as in ONNX Runtime. */
static int64_t coordinate_count(const struct shape *shape)
{
    return max_i64(shape->rank, 1);
}

static bool infer_non_zero(const struct call *call)
{
    call->out[0]->shape = *SHAPE(coordinate_count(&call->in[0]->shape), DIM_UNKNOWN);
    return true;
}

/* Counts the elements that are not zero, and lists their places if there is a list. */
static int64_t find_non_zero(const struct tensor *x, int64_t *places)
{
    int64_t found = 0;
    union wide run[WIDE_RUN];
    enum wide_kind kind = wide_kind_of(x->dtype);
    for (int64_t at = 0, total = tensor_count(x); at < total; at += WIDE_RUN) {
        int64_t count = min_i64(total - at, WIDE_RUN);
        wide_read(run, kind, x, at, 1, count);
        for (int64_t i = 0; i < count; i++) {
            bool is_found = kind == WIDE_FLOAT ? run[i].f != 0 : run[i].i != 0;
            if (is_found && places)
                places[found] = at + i;
            found += is_found;
        }
    }
    return found;
}

static bool run_non_zero(const struct call *call)
{
    const struct tensor *x = call->in[0];
    int64_t found = find_non_zero(x, NULL);
    if (!call_allocate(call, 0, SHAPE(coordinate_count(&x->shape), found)))
        return false;

    /* Each place is divided down until only its first coordinate is left. */
    int64_t *rows = call->out[0]->data;
    find_non_zero(x, rows);
    for (int axis = x->shape.rank - 1; axis > 0; axis--) {
        for (int64_t i = 0; i < found; i++) {
            rows[axis * found + i] = rows[i] % x->shape.dims[axis];
            rows[i] /= x->shape.dims[axis];
        }
    }
    return true;
}

static struct value *emit_flat(struct builder *builder, struct value *x)
{
    return emit(builder, "Reshape", x, emit_int(builder, -1));
}

static bool import_compress(struct builder *builder, struct node *node, struct value **results)
{
    if (!builder_expect_rank(builder, node->inputs[1], "condition", 1))
        return false;
    struct value *x =
        attr_find(node, "axis") ? node->inputs[0] : emit_flat(builder, node->inputs[0]);
    struct value *chosen = emit_flat(builder, emit(builder, "NonZero", node->inputs[1]));
    results[0] = emit_gather(builder, x, chosen, attr_int(node, "axis"));
    return true;
}

/* ---- Unique ---------------------------------------------------------------------------------- */

enum { UNIQUE_VALUES, FIRSTS, INVERSE, COUNTS };

/* With no axis, it works along the one axis of the flattened input. */
static bool import_unique(struct builder *builder, struct node *node, struct value **results)
{
    if (attr_find(node, "axis"))
        return true;
    const struct attr *attrs =
        ATTRS(ATTR_INT("axis", 0), ATTR_INT("sorted", attr_int(node, "sorted")));
    struct value **outputs = emit_node(builder, "Unique", attrs,
                                       VALUES(emit_flat(builder, node->inputs[0])), COUNTS + 1);
    for (int i = 0; i <= COUNTS; i++)
        results[i] = outputs[i];
    return true;
}

static struct shape unique_shape(const struct shape *from, int axis, int output, int64_t distinct)
{
    struct shape shape = *from;
    shape.dims[axis] = distinct;
    return output == UNIQUE_VALUES ? shape
                                   : *SHAPE(output == INVERSE ? from->dims[axis] : distinct);
}

static bool infer_unique(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), from->rank, &axis))
        return false;
    for (int i = 0; i <= COUNTS; i++)
        call->out[i]->shape = unique_shape(from, axis, i, DIM_UNKNOWN);
    return true;
}

/* The input as [outer, count, inner]: `count` slices to compare. */
struct slices {
    int64_t outer, count, inner, distinct;
    int64_t *order;
    int64_t *lists[COUNTS + 1]; /* the integer outputs */
};

/* Sorts the slices, and sets each one's inverse to the first slice that equals it. */
static bool find_equals(const struct call *call, struct slices *s)
{
    int64_t width = s->outer * s->inner, *first = s->lists[INVERSE];
    uint64_t *keys = call_scratch(call, s->count * width, sizeof *keys);
    if (!keys)
        return false;
    for (int64_t o = 0; width > 0 && o < s->outer; o++)
        for (int64_t i = 0; i < s->count; i++)
            order_keys(keys + i * width + o * s->inner, call->in[0], (o * s->count + i) * s->inner,
                       1, s->inner, false);
    if (!order_least(s->order, s->count, keys, s->count, width, call->team->cancel))
        return call_goes_on(call);
    for (int64_t i = 0; i < s->count; i++) {
        if (!call_goes_on(call))
            return false;
        int64_t slice = s->order[i], previous = s->order[i - (i > 0)];
        bool is_new =
            i == 0 || order_compare(keys + slice * width, keys + previous * width, width) != 0;
        first[slice] = is_new ? slice : first[previous];
    }
    return true;
}

/* In either order the first of equal slices comes before the rest, so it is numbered by then. */
static void number_slices(struct slices *s, bool sorted)
{
    int64_t *inverse = s->lists[INVERSE];
    for (int64_t i = 0; i < s->count; i++) {
        int64_t slice = sorted ? s->order[i] : i;
        if (inverse[slice] == slice) {
            s->lists[FIRSTS][s->distinct] = slice;
            s->lists[COUNTS][s->distinct] = 0;
            inverse[slice] = s->distinct++;
        } else {
            inverse[slice] = inverse[inverse[slice]];
        }
        s->lists[COUNTS][inverse[slice]]++;
    }
}

static bool run_unique(const struct call *call)
{
    const struct tensor *x = call->in[0];
    int axis = axis_of(attr_int(call->node, "axis"), x->shape.rank);
    struct slices s = {shape_span(&x->shape, 0, axis), x->shape.dims[axis],
                       shape_span(&x->shape, axis + 1, x->shape.rank)};
    s.order = call_scratch(call, s.count, (1 + COUNTS) * sizeof *s.order);
    if (!s.order)
        return false;
    for (int i = FIRSTS; i <= COUNTS; i++)
        s.lists[i] = s.order + i * s.count;
    if (!find_equals(call, &s))
        return false;
    number_slices(&s, attr_int(call->node, "sorted"));

    for (int i = 0; i <= COUNTS; i++) {
        struct shape shape = unique_shape(&x->shape, axis, i, s.distinct);
        if (call->out[i] && !call_allocate(call, i, &shape))
            return false;
        if (call->out[i] && i != UNIQUE_VALUES)
            copy_strided(call->out[i]->data, s.lists[i], 1, shape.dims[0], sizeof(int64_t));
    }
    const struct tensor *y = call->out[UNIQUE_VALUES];
    for (int64_t o = 0; y && tensor_count(y) > 0 && o < s.outer; o++)
        copy_indexed(element_at(y, o * s.distinct * s.inner), element_at(x, o * s.count * s.inner),
                     s.lists[FIRSTS], s.distinct, s.inner * dtype_size(x->dtype));
    return true;
}

const struct op select_ops[] = {
    {"NonZero", "T -> l", .flags = OP_DYNAMIC, .infer = infer_non_zero, .run = run_non_zero},
    {"Compress", "T b -> T", .types = {DTYPES_TENSOR}, .attributes = "axis:i",
     .import = import_compress},
    {"Unique", "T -> T l? l? l?", .attributes = "axis:i sorted:i=1", .flags = OP_DYNAMIC,
     .import = import_unique, .infer = infer_unique, .run = run_unique},
    {0},
};
