/* The CPU's kernels, and what they share. */
#ifndef INFERD_CPU_KERNELS_H
#define INFERD_CPU_KERNELS_H

#include "engine/cpu/routines.h"
#include "engine/runtime/backend.h"

extern const struct kernel cpu_conv, cpu_winograd, cpu_depthwise, cpu_direct, cpu_pool, cpu_strips;
extern const struct kernel cpu_wide_direct, cpu_paired_conv, cpu_paired_matmul; /* AVX-512 only */
extern const struct kernel cpu_matmul, cpu_batched_matmul, cpu_matmul_f64, cpu_attention,
    cpu_recurrent;
extern const struct kernel cpu_bf16, cpu_int8, cpu_int8_add, cpu_int8_pool, cpu_quantize;
extern const struct kernel cpu_int8_depthwise, cpu_dynamic, cpu_low_bit;
extern const struct kernel cpu_unary, cpu_binary, cpu_chain, cpu_mixed, cpu_shared_reference;
extern const struct kernel cpu_reduce, cpu_cumsum, cpu_extreme, cpu_softmax, cpu_layer_norm;
extern const struct kernel cpu_transpose, cpu_concat, cpu_copy, cpu_gather, cpu_resize, cpu_sample;
extern const struct kernel cpu_forest;

#define DTYPES_OF_FOUR_BYTES (DTYPES(F32) | DTYPES(I32) | DTYPES(U32))

const struct routines *routines_of(const struct backend *backend);

/* The `prepare` of a kernel whose state is just the routines. */
bool prepare_routines(struct preparation *preparation);

/*
 * As preparation_pack, for an input that `run` then never reads. The bytes may depend on the
 * input's shape, the instruction set, and `variant`.
 */
float *pack_floats(struct preparation *preparation, int input, const char *layout, int64_t variant,
                   int64_t count, bool *is_new);

/* One core's share. */
int64_t l2_cache_bytes(void);

/* Whether a node is of this operator, and its first input is FP32. */
static inline bool node_is_f32(const struct node *node, const char *op)
{
    return node_is(node, op) && node->inputs[0]->tensor.dtype == DTYPE_F32;
}

/* NULL if the input is left out. */
static inline const float *input_floats(const struct call *call, int input)
{
    return call->in[input] ? call->in[input]->data : NULL;
}

/* Conv and MatMul take their bias and residual in the same places. */
enum { INPUT_BIAS = 2, INPUT_RESIDUAL = 3 };

static inline struct epilogue epilogue_of(const struct call *call)
{
    return (struct epilogue){input_floats(call, INPUT_BIAS), input_floats(call, INPUT_RESIDUAL),
                             call->node->activation};
}

/* From one row to the next, in input 0 and in output 0. */
struct row_strides {
    int64_t input, output;
};

/* Lets the planner widen a layer's rows; its result's, unless a residual is laid out as they are.
 */
static inline void offer_row_strides(const struct call *call, struct kernel_plan *plan,
                                     struct row_strides *strides)
{
    const struct shape *x = &call->in[0]->shape, *y = &call->out[0]->shape;
    *strides = (struct row_strides){x->dims[x->rank - 1], y->dims[y->rank - 1]};
    bool has_residual = call->node->input_count > INPUT_RESIDUAL && call->in[INPUT_RESIDUAL];
    plan->input_strides = &strides->input;
    plan->strided_input_count = 1;
    plan->output_stride = has_residual ? NULL : &strides->output;
}

/* The epilogue of the part of a result that starts `offset` floats in, at this column. */
static inline struct epilogue epilogue_at(struct epilogue epilogue, int64_t offset, int64_t column)
{
    return (struct epilogue){epilogue.bias ? epilogue.bias + column : NULL,
                             epilogue.addend ? epilogue.addend + offset : NULL,
                             epilogue.activation};
}

#endif
