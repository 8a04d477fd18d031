/* Bf16Conv and Bf16MatMul. An FP32 input is rounded as it is padded, and the weights at load. */
#include "engine/cpu/narrow/dots.h"

struct layer {
    const struct narrow_routines *narrow;
    struct dot_matrix matrix;
};

/* With an odd depth, a word would reach into the next row, whose infinity times 0 is NaN. */
static bool accepts(const struct node *node)
{
    bool is_conv = node_is(node, "Bf16Conv");
    return (is_conv || node_is(node, "Bf16MatMul")) && dot_matrix_fits(node) &&
           node->inputs[1]->tensor.shape.dims[is_conv] % 2 == 0;
}

static void round_column(void *context, int64_t column, void *weights, int64_t depth)
{
    (void)column;
    ((const struct layer *)context)->narrow->round_to_bf16(weights, weights, depth);
}

static bool prepare(struct preparation *preparation)
{
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    *layer = (struct layer){narrow_routines_of(preparation->backend),
                            dot_matrix_of(bf16_dots_of(preparation->backend), preparation->node)};
    preparation->state = layer;
    return dot_matrix_pack(&layer->matrix, preparation, "bf16", round_column, layer);
}

static void finish(const void *context, const struct dot_chunk *chunk)
{
    const struct call *call = context;
    const struct layer *layer = call->state;
    struct sum_block whole = {.epilogue = epilogue_of(call), .stride = layer->matrix.columns};
    struct sum_block block = sum_block_of(&whole, chunk, call->out[0]);
    if (call->out[0]->dtype == DTYPE_F32)
        layer->narrow->store_floats(&block);
    else
        layer->narrow->store_bf16(&block);
}

static bool run(const struct call *call)
{
    const struct layer *layer = call->state;
    float *bias = dot_columns_scratch(&layer->matrix, call);
    struct dot_product product = {&layer->matrix, .start = bias, .finish = finish, .context = call,
                                  .result = dot_result_of(call)};
    struct staging staging = {
        sizeof(uint16_t), 0, call->in[0]->dtype == DTYPE_F32 ? layer->narrow->round_to_bf16 : NULL};
    if (!bias || !dot_product_read(&product, call, &staging))
        return false;
    if (call->in[INPUT_BIAS])
        memcpy(bias, call->in[INPUT_BIAS]->data, tensor_bytes(call->in[INPUT_BIAS]));
    dot_product_run(&product, call->team);
    return true;
}

const struct kernel cpu_bf16 = {"bf16", accepts, prepare, dot_plan, run, INPUT(INPUT_RESIDUAL)};
