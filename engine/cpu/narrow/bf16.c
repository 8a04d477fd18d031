/* Bf16Conv and Bf16MatMul. An FP32 input is rounded as it is padded, and the weights at load. */
#include "engine/cpu/narrow/dots.h"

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
    ((const struct dot_matrix *)context)->dots->round(weights, weights, depth);
}

static bool prepare(struct preparation *preparation)
{
    struct dot_matrix *matrix = arena_new(preparation->arena, struct dot_matrix, 1);
    *matrix = dot_matrix_of(bf16_dots_of(preparation->backend), preparation);
    preparation->state = matrix;
    return dot_matrix_pack(matrix, preparation, "bf16", round_column, matrix);
}

static bool run(const struct call *call)
{
    const struct dot_matrix *matrix = call->state;
    struct dot_product product = {matrix, .output = dot_output_of(call)};
    struct staging staging = {sizeof(uint16_t), 0,
                              call->in[0]->dtype == DTYPE_F32 ? matrix->dots->round : NULL};
    if (!(product.output.start = dot_column_list(call, call->in[INPUT_BIAS])) ||
        !dot_product_read(&product, call, &staging))
        return false;
    dot_product_run(&product, call->team);
    return true;
}

const struct kernel cpu_bf16 = {"bf16", accepts, prepare, dot_plan, run, INPUT(INPUT_RESIDUAL)};
