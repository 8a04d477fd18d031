#include "engine/cuda/libraries/stack.h"

#include "engine/cuda/nodes/call.h"

/* Whether lines of `length` elements are contiguous, and `count` of them do not overlap. */
static bool has_lines(int64_t length, int64_t step, int64_t count, int64_t line_stride)
{
    return (length <= 1 || step == 1) && (count <= 1 || line_stride >= length);
}

bool stack_as_matrices(const struct stack *stack, struct matrices *matrices)
{
    int row = stack->shape.rank - 2, column = row + 1;
    const int64_t *dims = stack->shape.dims, *strides = stack->strides;
    *matrices = (struct matrices){stack->data, strides[row], strides[column], 0};
    int64_t count = 1;
    for (int i = row - 1; i >= 0; count *= dims[i--]) {
        if (count == 1)
            matrices->matrix_stride = strides[i];
        else if (dims[i] > 1 && strides[i] != count * matrices->matrix_stride)
            return false;
    }
    if (dims[column] <= 1 || strides[column] == 1)
        return has_lines(dims[column], strides[column], dims[row], strides[row]);
    return has_lines(dims[row], strides[row], dims[column], strides[column]);
}

struct stack stack_dense(const struct stack *like, void *room, bool by_columns)
{
    struct stack dense = {like->dtype, like->shape, room};
    int row = dense.shape.rank - 2;
    shape_strides(&dense.shape, dense.strides);
    if (by_columns) {
        dense.strides[row] = 1;
        dense.strides[row + 1] = dense.shape.dims[row];
    }
    return dense;
}

/* The axis that is contiguous in the result goes last, so that neighbouring threads write it. */
bool stack_copy(const struct call *call, const struct stack *to, const struct stack *from)
{
    int rank = to->shape.rank;
    bool swaps = to->strides[rank - 2] == 1;
    struct strided_copy copy = {{rank}, dtype_size(to->dtype), .from = from->data, .to = to->data};
    for (int i = 0; i < rank; i++) {
        int axis = swaps && i >= rank - 2 ? 2 * rank - 3 - i : i;
        copy.shape.dims[i] = to->shape.dims[axis];
        copy.from_strides[i] = from->strides[axis];
        copy.to_strides[i] = to->strides[axis];
    }
    return cuda_launched(call, launch_copy(cuda_stream(call), &copy));
}

bool stack_read(const struct call *call, const struct stack *stack, void *room,
                struct matrices *matrices)
{
    if (stack_as_matrices(stack, matrices))
        return true;
    struct stack dense = stack_dense(stack, room, stack->strides[stack->shape.rank - 2] == 1);
    stack_as_matrices(&dense, matrices);
    return stack_copy(call, &dense, stack);
}
