#include "engine/cuda/libraries/libraries.h"

#include "engine/cuda/library_kernels.h"

const struct kernel *cuda_library_kernel(const struct node *node)
{
    static const struct kernel *const kernels[] = {&cudnn_conv, &cublas_matmul, &cublas_attention,
                                                   &cudnn_recurrent, &cublas_recurrent};
    for (int i = 0; i < COUNT_OF(kernels); i++)
        if (kernels[i]->accepts(node))
            return kernels[i];
    return NULL;
}

bool prepare_precision(struct preparation *preparation)
{
    static const bool answers[] = {false, true};
    preparation->state = &answers[preparation->precision == PRECISION_TF32];
    return true;
}

bool call_allows_tf32(const struct call *call)
{
    return *(const bool *)call->state;
}

size_t scratch_reserve(struct kernel_plan *plan, enum dtype dtype, const struct shape *shape)
{
    bool fits = shape_is_valid(shape) && shape_count(shape) <= LAUNCH_MAX_ELEMENTS;
    int64_t count = fits ? shape_count(shape) : MAX_ELEMENTS;
    size_t offset = plan->device_scratch_bytes;
    plan->device_scratch_bytes += round_up(count * (int64_t)dtype_size(dtype), 256);
    return offset;
}

bool call_is_indexable(const struct call *call)
{
    int inputs = call->node->input_count;
    for (int i = 0; i < inputs + call->node->output_count; i++) {
        const struct tensor *tensor = i < inputs ? call->in[i] : call->out[i - inputs];
        if (tensor && tensor_count(tensor) > LAUNCH_MAX_ELEMENTS)
            return cuda_launched(call, LAUNCH_TOO_LARGE);
    }
    return true;
}
