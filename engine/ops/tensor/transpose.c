/* Operators that put a tensor's elements in another order. */
#include "engine/ops/builder.h"
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/tensor/moves.h"

#include <inttypes.h>

/* A dense tensor, seen as `from`, with axis perm[i] in place i. */
static struct view permute(const struct shape *from, const int *perm, struct shape *to)
{
    struct view dense = view_dense(from), view = {0};
    *to = (struct shape){from->rank};
    for (int i = 0; i < from->rank; i++) {
        to->dims[i] = from->dims[perm[i]];
        view.strides[i] = dense.strides[perm[i]];
    }
    return view;
}

static bool run_permutation(const struct call *call)
{
    struct shape shape;
    struct view view = view_of_permutation(call, &shape);
    copy_view(call->out[0], call->in[0], &shape, &view);
    return true;
}

/* ---- Transpose ------------------------------------------------------------------------------- */

static int source_axis(const struct node *node, int rank, int axis)
{
    const struct attr *perm = attr_find(node, "perm");
    return perm ? (int)perm->ints[axis] : rank - 1 - axis;
}

/* Spells out the default, so that perm is absent only where the rank is not known. */
static bool import_transpose(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    int rank = value_rank(node->inputs[0]);
    if (rank == RANK_UNKNOWN || attr_find(node, "perm"))
        return true;
    int64_t perm[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        perm[i] = source_axis(node, rank, i);
    attr_set(builder->graph, node, ATTR_INTS("perm", perm, rank));
    return true;
}

static bool infer_transpose(const struct call *call)
{
    const struct shape *from = &call->in[0]->shape;
    const struct attr *perm = attr_find(call->node, "perm");
    if (perm && perm->count != from->rank)
        return call_fail(call, "perm has %d axes, but the input has rank %d", perm->count,
                         from->rank);
    struct axes seen = {0};
    for (int i = 0; perm && i < perm->count; i++) {
        if (!expect_range(call->error, "an entry of perm", perm->ints[i], 0, from->rank - 1) ||
            !axes_add(call, &seen, perm->ints[i], from->rank))
            return false;
    }
    call->out[0]->shape.rank = from->rank;
    for (int i = 0; i < from->rank; i++)
        call->out[0]->shape.dims[i] = from->dims[source_axis(call->node, from->rank, i)];
    return true;
}

static struct view view_of_transpose(const struct call *call, struct shape *shape)
{
    const struct shape *from = &call->in[0]->shape;
    int perm[MAX_RANK] = {0};
    for (int i = 0; i < from->rank; i++)
        perm[i] = source_axis(call->node, from->rank, i);
    return permute(from, perm, shape);
}

static int batch_transpose(const struct node *node, int input, int axis, int output)
{
    (void)input, (void)output;
    int place = 0;
    while (source_axis(node, value_rank(node->inputs[0]), place) != axis)
        place++;
    return place;
}

/* ---- DepthToSpace and SpaceToDepth ----------------------------------------------------------- */

enum { TO_SPACE, TO_DEPTH };

static bool infer_blocks(const struct call *call)
{
    enum { MAX_BLOCK = 1 << 20 };
    int64_t block = attr_int(call->node, "blocksize");
    if (!expect_range(call->error, "blocksize", block, 1, MAX_BLOCK) ||
        !expect_rank(call, 0, "the input", 4, 4))
        return false;
    const struct shape *from = &call->in[0]->shape;
    struct shape *to = &call->out[0]->shape;
    *to = *from;
    for (int i = 1; i < 4; i++) {
        int64_t factor = i == 1 ? block * block : block;
        bool shrinks = (i == 1) == (call->node->op->variant == TO_SPACE);
        if (shrinks && dim_is_constant(from->dims[i]) && from->dims[i] % factor != 0)
            return call_fail(call, "axis %d of %s is not a multiple of %" PRId64, i,
                             shape_string(from), factor);
        to->dims[i] = shrinks ? dim_div(from->dims[i], factor) : dim_mul(from->dims[i], factor);
    }
    return true;
}

static struct view view_of_depth_to_space(const struct call *call, struct shape *shape)
{
    const int64_t *dims = call->in[0]->shape.dims;
    int64_t block = attr_int(call->node, "blocksize"), channels = call->out[0]->shape.dims[1];
    struct shape depth_first = {6, {dims[0], block, block, channels, dims[2], dims[3]}};
    struct shape channels_first = {6, {dims[0], channels, block, block, dims[2], dims[3]}};
    if (attr_choice(call->node, "mode") == 0)
        return permute(&depth_first, (const int[]){0, 3, 4, 1, 5, 2}, shape);
    return permute(&channels_first, (const int[]){0, 1, 4, 2, 5, 3}, shape);
}

static struct view view_of_space_to_depth(const struct call *call, struct shape *shape)
{
    const int64_t *dims = call->in[0]->shape.dims;
    int64_t block = attr_int(call->node, "blocksize");
    struct shape blocks = {6, {dims[0], dims[1], dims[2] / block, block, dims[3] / block, block}};
    if (attr_choice(call->node, "mode") == 0)
        return permute(&blocks, (const int[]){0, 3, 5, 1, 2, 4}, shape);
    return permute(&blocks, (const int[]){0, 1, 3, 5, 2, 4}, shape);
}

struct view view_of_permutation(const struct call *call, struct shape *shape)
{
    if (node_is(call->node, "Transpose"))
        return view_of_transpose(call, shape);
    return call->node->op->variant == TO_SPACE ? view_of_depth_to_space(call, shape)
                                               : view_of_space_to_depth(call, shape);
}

/* ---- ReverseSequence ------------------------------------------------------------------------- */

static bool infer_reverse(const struct call *call)
{
    int64_t batch = attr_int(call->node, "batch_axis"), time = attr_int(call->node, "time_axis");
    if (!(batch == 0 && time == 1) && !(batch == 1 && time == 0))
        return call_fail(call,
                         "batch_axis and time_axis are %" PRId64 " and %" PRId64
                         ", but must be 0 and 1 in some order",
                         batch, time);
    call->out[0]->shape = call->in[0]->shape;
    return expect_rank(call, 0, "the input", 2, MAX_RANK) &&
           expect_length(call, 1, "sequence_lens", call->in[0]->shape.dims[batch]);
}

static bool run_reverse(const struct call *call)
{
    const struct tensor *x = call->in[0];
    int time = (int)attr_int(call->node, "time_axis"), batch = 1 - time;
    int64_t steps = x->shape.dims[time];
    struct view view = view_dense(&x->shape);
    for (int64_t row = 0; row < x->shape.dims[batch]; row++) {
        int64_t length = tensor_get_int(call->in[1], row), start = row * view.strides[batch];
        if (!expect_range(call->error, "a sequence length", length, 0, steps))
            return false;
        for (int64_t step = 0; step < steps; step++) {
            int64_t source = step < length ? length - 1 - step : step;
            copy_strided(element_at(call->out[0], start + step * view.strides[time]),
                         element_at(x, start + source * view.strides[time]), 1, view.strides[1],
                         dtype_size(x->dtype));
        }
    }
    return true;
}

static int batch_reverse(const struct node *node, int input, int axis, int output)
{
    (void)output;
    if (input == 1)
        return (int)attr_int(node, "batch_axis");
    return axis == attr_int(node, "time_axis") ? BATCH_MIXED : axis;
}

const struct op transpose_ops[] = {
    {"Transpose", "T -> T", .types = {DTYPES_TENSOR}, .attributes = "perm:I",
     .moved_inputs = INPUT(0), .import = import_transpose, .infer = infer_transpose,
     .run = run_permutation, .batch_axis = batch_transpose},
    {"DepthToSpace", "T -> T", .types = {DTYPES_TENSOR},
     .attributes = "blocksize:i! mode:s=DCR|CRD", .moved_inputs = INPUT(0), .variant = TO_SPACE,
     .infer = infer_blocks, .run = run_permutation, .batch_axis = batch_in_first_input},
    {"SpaceToDepth", "T -> T", .types = {DTYPES_TENSOR},
     .attributes = "blocksize:i! mode:s=DCR|CRD", .moved_inputs = INPUT(0), .variant = TO_DEPTH,
     .infer = infer_blocks, .run = run_permutation, .batch_axis = batch_in_first_input},
    {"ReverseSequence", "T i -> T", .types = {DTYPES_TENSOR},
     .attributes = "batch_axis:i=1 time_axis:i=0", .moved_inputs = INPUT(0), .infer = infer_reverse,
     .run = run_reverse, .batch_axis = batch_reverse},
    {0},
};
