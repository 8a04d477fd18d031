/*
 * FusedAttention as two batched products with a masked softmax between them. The scores are FP32
 * whatever the operands are. They grow with the square of the length, so long inputs go in slices.
 * Where cuDNN can do it all in one kernel, a search chooses between the two.
 */
#include "engine/cuda/libraries/compiled_attention.h"
#include "engine/cuda/libraries/libraries.h"
#include "engine/cuda/libraries/stack.h"
#include "engine/ops/fused/fused_attention.h"

#include <string.h>

int64_t attention_most_scores = 32 << 20;

/*
 * The rows of scores lie along the heads' axes and the queries'. A slice has one place on each axis
 * before `axis`, up to `length` places on it, and all of the rest.
 */
struct geometry {
    struct fused_attention attention;
    struct shape rows;
    int axis;
    int64_t length;
    int64_t row_stride; /* tensor cores need rows on 16 bytes */
    size_t copy_offsets[ATTENTION_PARTS], scores_offset, weights_offset;

    bool may_be_compiled;
    size_t counts_offset;
};

static bool accepts(const struct node *node)
{
    return node_is_float(node, "FusedAttention");
}

/* Without its data. The mask's shape is that of the scores. */
static struct stack slice_of(const struct call *call, const struct geometry *geometry,
                             enum attention_part part, int64_t length)
{
    const struct fused_attention *attention = &geometry->attention;
    struct stack stack = {part == ATTENTION_MASK ? DTYPE_F32 : call->out[0]->dtype, geometry->rows};
    memcpy(stack.strides, attention->views[part].strides, sizeof stack.strides);
    for (int i = 0; i <= geometry->axis; i++)
        stack.shape.dims[i] = i == geometry->axis ? length : 1;
    int64_t *matrix = &stack.shape.dims[stack.shape.rank++ - 1];
    if (part == ATTENTION_K || part == ATTENTION_V)
        matrix[0] = part == ATTENTION_K ? attention->depth : attention->keys;
    matrix[1] = part == ATTENTION_Q                             ? attention->depth
                : part == ATTENTION_K || part == ATTENTION_MASK ? attention->keys
                                                                : attention->width;
    return stack;
}

/* cuBLASLt cannot transpose its result. */
static bool is_writable(const struct stack *y, struct matrices *matrices)
{
    return stack_as_matrices(y, matrices) &&
           (matrices->column_stride == 1 || y->shape.dims[y->shape.rank - 1] == 1);
}

static void choose_slices(struct geometry *geometry)
{
    const struct shape *rows = &geometry->rows;
    int64_t most_rows = max_i64(attention_most_scores / max_i64(geometry->row_stride, 1), 1);
    while (shape_span(rows, geometry->axis + 1, rows->rank) > most_rows)
        geometry->axis++;
    int64_t inner = max_i64(shape_span(rows, geometry->axis + 1, rows->rank), 1);
    geometry->length = min_i64(most_rows / inner, rows->dims[geometry->axis]);
}

/* A shorter slice needs no copy that a full one does not. */
static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct geometry *geometry = arena_new(plan->arena, struct geometry, 1);
    geometry->attention = fused_attention_of(call);
    geometry->rows = geometry->attention.heads;
    geometry->rows.dims[geometry->rows.rank++] = geometry->attention.queries;
    geometry->row_stride = round_up(geometry->attention.keys, 8);
    choose_slices(geometry);
    for (int part = 0; part < ATTENTION_PARTS; part++) {
        struct stack stack = slice_of(call, geometry, part, geometry->length);
        struct matrices matrices;
        if (part == ATTENTION_MASK) {
            stack.shape.dims[stack.shape.rank - 1] = geometry->row_stride;
            geometry->scores_offset = scratch_reserve(plan, DTYPE_F32, &stack.shape);
            geometry->weights_offset =
                call->out[0]->dtype == DTYPE_F32
                    ? geometry->scores_offset
                    : scratch_reserve(plan, call->out[0]->dtype, &stack.shape);
        } else if (!(part == ATTENTION_Y ? is_writable : stack_as_matrices)(&stack, &matrices)) {
            geometry->copy_offsets[part] = scratch_reserve(plan, stack.dtype, &stack.shape);
        }
    }
    geometry->may_be_compiled = compiled_attention_applies(call, &geometry->attention);
    if (geometry->may_be_compiled)
        geometry->counts_offset = compiled_attention_reserve(&geometry->attention, plan);
    plan->params = geometry;
}

static bool weigh(const struct call *call, const struct stack *mask, void *scores, void *weights)
{
    const struct geometry *geometry = call->params;
    struct masked_softmax softmax = {
        .shape = mask->shape,
        .row_stride = geometry->row_stride,
        .scores_dtype = DTYPE_F32,
        .weights_dtype = call->out[0]->dtype,
        .mask_dtype = mask->dtype,
        .scores = scores,
        .weights = weights,
        .mask = mask->data,
        .scale = geometry->attention.scale,
        .nan_to_zero = geometry->attention.nan_to_zero,
    };
    memcpy(softmax.mask_strides, mask->strides, sizeof softmax.mask_strides);
    return cuda_launched(call, launch_masked_softmax(cuda_stream(call), &softmax));
}

static bool attend(const struct call *call, const struct stack stacks[ATTENTION_PARTS])
{
    const struct geometry *geometry = call->params;
    const struct fused_attention *attention = &geometry->attention;
    struct matrices in[ATTENTION_MASK];
    for (int part = ATTENTION_Q; part <= ATTENTION_V; part++)
        if (!stack_read(call, &stacks[part], scratch_at(call, geometry->copy_offsets[part]),
                        &in[part]))
            return false;

    const struct stack *y = &stacks[ATTENTION_Y];
    int64_t count = shape_span(&y->shape, 0, y->shape.rank - 2);
    int64_t queries = y->shape.dims[y->shape.rank - 2];
    struct matrices scores = {scratch_at(call, geometry->scores_offset), geometry->row_stride, 1,
                              queries * geometry->row_stride};
    struct matrices weights = scores;
    weights.data = scratch_at(call, geometry->weights_offset);
    bool tf32 = call_allows_tf32(call);
    struct multiplication compare = {
        y->dtype,        DTYPE_F32,       tf32,  count, queries, attention->depth, attention->keys,
        in[ATTENTION_Q], in[ATTENTION_K], scores};
    struct multiplication mix = {
        y->dtype,        y->dtype,         tf32,    count,          queries,
        attention->keys, attention->width, weights, in[ATTENTION_V]};
    if (!multiply(call, &compare) ||
        !weigh(call, &stacks[ATTENTION_MASK], scores.data, weights.data))
        return false;
    if (is_writable(y, &mix.y))
        return multiply(call, &mix);
    struct stack dense =
        stack_dense(y, scratch_at(call, geometry->copy_offsets[ATTENTION_Y]), false);
    stack_as_matrices(&dense, &mix.y);
    return multiply(call, &mix) && stack_copy(call, y, &dense);
}

/* `place` counts along the axes up to and including the one that is sliced. */
static void *slice_data(const struct call *call, enum attention_part part, int64_t place)
{
    const struct geometry *geometry = call->params;
    const struct tensor *tensor = part == ATTENTION_Y ? call->out[0] : call->in[part];
    if (!tensor || tensor_count(tensor) == 0)
        return NULL;
    const struct shape *rows = &geometry->rows;
    int64_t offset = geometry->attention.views[part].start;
    for (int i = geometry->axis; i >= 0; place /= rows->dims[i--])
        if (i < rows->rank - 1 || (part != ATTENTION_K && part != ATTENTION_V))
            offset += place % rows->dims[i] * geometry->attention.views[part].strides[i];
    return element_at(tensor, offset);
}

static bool run_plainly(const struct call *call)
{
    const struct geometry *geometry = call->params;
    int64_t along = geometry->rows.dims[geometry->axis];
    int64_t places = shape_span(&geometry->rows, 0, geometry->axis + 1);
    for (int64_t place = 0, length; place < places; place += length) {
        length = min_i64(geometry->length, along - place % along);
        struct stack stacks[ATTENTION_PARTS];
        for (int part = 0; part < ATTENTION_PARTS; part++) {
            stacks[part] = slice_of(call, geometry, part, length);
            stacks[part].data = slice_data(call, part, place);
        }
        if (!call_goes_on(call) || !attend(call, stacks))
            return false;
    }
    return true;
}

static bool run(const struct call *call)
{
    const struct geometry *geometry = call->params;
    if (!call_is_indexable(call))
        return false;
    return geometry->may_be_compiled
               ? compiled_attention_run(call, &geometry->attention,
                                        scratch_at(call, geometry->counts_offset), run_plainly)
               : run_plainly(call);
}

const struct kernel cublas_attention = {"cublas-attention", accepts, prepare_precision, plan, run};
