/* MatMul, which Gemm has become too, with its bias, residual and activation. */
#include "engine/ops/network/matmul.h"
#include "engine/cuda/libraries/libraries.h"
#include "engine/cuda/libraries/stack.h"

struct geometry {
    struct product product;
    struct stack operands[2];
    size_t copy_offsets[2]; /* for an operand that is broadcast along some axes but not others */
};

static bool accepts(const struct node *node)
{
    return node_is_float(node, "MatMul");
}

static struct stack operand_stack(const struct tensor *operand, const struct shape *batch,
                                  int64_t rows, int64_t columns)
{
    struct stack stack = {operand->dtype, *batch};
    int64_t stride = rows * columns;
    for (int i = batch->rank - 1, own = operand->shape.rank - 3; i >= 0 && own >= 0; i--, own--) {
        stack.strides[i] = operand->shape.dims[own] == 1 ? 0 : stride;
        stride *= operand->shape.dims[own];
    }
    stack.shape.dims[stack.shape.rank] = rows;
    stack.strides[stack.shape.rank++] = columns;
    stack.shape.dims[stack.shape.rank] = columns;
    stack.strides[stack.shape.rank++] = 1;
    return stack;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct geometry *geometry = arena_new(plan->arena, struct geometry, 1);
    struct product *product = &geometry->product;
    product_of(call, product);
    /* Where all of A meets the same matrix, it is one tall matrix. */
    const struct shape *b = &call->in[1]->shape;
    if (b->rank <= 2 || shape_span(b, 0, b->rank - 2) == 1) {
        product->rows *= shape_count(&product->batch);
        product->batch.rank = 0;
    }
    for (int i = 0; i < 2; i++) {
        struct stack *stack = &geometry->operands[i];
        *stack = operand_stack(call->in[i], &product->batch, i ? product->depth : product->rows,
                               i ? product->columns : product->depth);
        if (!stack_as_matrices(stack, &(struct matrices){0}))
            geometry->copy_offsets[i] = scratch_reserve(plan, stack->dtype, &stack->shape);
    }
    plan->params = geometry;
}

static bool run(const struct call *call)
{
    const struct geometry *geometry = call->params;
    const struct product *product = &geometry->product;
    const struct tensor *y = call->out[0];
    struct multiplication work = {
        y->dtype,
        y->dtype,
        call_allows_tf32(call),
        shape_count(&product->batch),
        product->rows,
        product->depth,
        product->columns,
        .y = {y->data, product->columns, 1, product->rows * product->columns},
        .bias = data_or_null(call->in[INPUT_BIAS]),
        .residual = data_or_null(call->in[INPUT_RESIDUAL]),
        .activation = call->node->activation,
    };
    if (!call_is_indexable(call))
        return false;
    for (int i = 0; i < 2; i++) {
        struct stack stack = geometry->operands[i];
        stack.data = call->in[i]->data;
        if (!stack_read(call, &stack, scratch_at(call, geometry->copy_offsets[i]),
                        i ? &work.b : &work.a))
            return false;
    }
    return multiply(call, &work);
}

const struct kernel cublas_matmul = {"cublas-matmul", accepts, prepare_precision, plan, run};
