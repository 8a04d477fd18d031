/* Matrices along any number of leading axes, with any strides, made fit for cuBLASLt. */
#ifndef INFERD_CUDA_LIBRARIES_STACK_H
#define INFERD_CUDA_LIBRARIES_STACK_H

#include "engine/cuda/libraries/multiply.h"

struct stack {
    enum dtype dtype;
    struct shape shape; /* the last two axes are the rows and the columns */
    void *data;
    int64_t strides[MAX_RANK];
};

/* Whether it can be used where it lies, and if so as what. */
bool stack_as_matrices(const struct stack *stack, struct matrices *matrices);

/* The same shape at `room`, with no gaps. Either each row is contiguous, or each column. */
struct stack stack_dense(const struct stack *like, void *room, bool by_columns);

bool stack_copy(const struct call *call, const struct stack *to, const struct stack *from);

/* Gives it as matrices, having copied it to `room` if it cannot be used where it lies. */
bool stack_read(const struct call *call, const struct stack *stack, void *room,
                struct matrices *matrices);

#endif
