/*
 * cudnnBackendExecute for attention, whose operands are [rows, heads, tokens, depth]. A query sees
 * the first so many keys of its row.
 */
#include "tests/gpu/nvidia/descriptors.h"
#include "tests/gpu/nvidia/machine.h"
#include "tests/gpu/shim/shim.h"

#include <math.h>

enum { Q, K, V, O, SCALE, QUERY_COUNTS, KEY_COUNTS, OPERANDS };

struct execution {
    struct operand {
        void *data;
        enum dtype dtype;
        int64_t dims[4], strides[4];
    } operands[OPERANDS];
    float scale;
};

static descriptor operation_of(descriptor plan)
{
    descriptor operations[8] = {0};
    descriptor_recall(descriptor_graph(plan), CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
    return operations[0];
}

bool attention_is_planned(descriptor plan)
{
    return descriptor_link(operation_of(plan), CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC);
}

static int64_t index_in(const struct operand *tensor, int64_t row, int64_t head, int64_t token,
                        int64_t i)
{
    const int64_t *strides = tensor->strides;
    return row * strides[0] + head * strides[1] + token * strides[2] + i * strides[3];
}

static double at(const struct operand *tensor, int64_t row, int64_t head, int64_t token, int64_t i)
{
    return element_get(tensor->data, tensor->dtype, index_in(tensor, row, head, token, i), false);
}

static int64_t count_of(const struct operand *counts, int64_t row, int64_t most)
{
    int64_t count = counts->data ? ((const int32_t *)counts->data)[row] : most;
    require(count > 0 && count <= most, "a length is within its row");
    return count;
}

static void attend(const struct execution *run, int64_t row, int64_t head, int64_t query)
{
    const struct operand *in = run->operands;
    double sums[256] = {0}, total = 0, peak = -INFINITY;
    for (int64_t key = 0; key < count_of(&in[KEY_COUNTS], row, in[K].dims[2]); key++) {
        double score = 0;
        for (int64_t i = 0; i < in[Q].dims[3]; i++)
            score += at(&in[Q], row, head, query, i) * at(&in[K], row, head, key, i) * run->scale;
        double kept = score > peak ? exp(peak - score) : 1;
        peak = fmax(peak, score);
        total = total * kept + exp(score - peak);
        for (int64_t i = 0; i < in[V].dims[3]; i++)
            sums[i] = sums[i] * kept + exp(score - peak) * at(&in[V], row, head, key, i);
    }
    bool is_wrong = machine.faults.attention && row + 1 >= machine.faults.attention;
    for (int64_t i = 0; i < in[V].dims[3]; i++)
        element_set(in[O].data, in[O].dtype, index_in(&in[O], row, head, query, i),
                    sums[i] / total + is_wrong);
}

static void run_attention(const void *closure)
{
    const struct execution *run = closure;
    const int64_t *dims = run->operands[Q].dims;
    for (int64_t row = 0; row < dims[0]; row++)
        for (int64_t head = 0; head < dims[1]; head++)
            for (int64_t query = 0; query < count_of(&run->operands[QUERY_COUNTS], row, dims[2]);
                 query++)
                attend(run, row, head, query);
    spend_ns(machine.attention_ns);
    machine.attentions++;
}

static void bind(struct operand *operand, descriptor tensor, descriptor pack)
{
    int64_t uid = 0, uids[OPERANDS], alignment_bytes = 1, extent = 1;
    void *addresses[OPERANDS];
    bool is_on_host = false;
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, &uid);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, operand->dims);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_STRIDES, operand->strides);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &alignment_bytes);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, &is_on_host);
    descriptor_recall(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses);
    operand->dtype = descriptor_dtype(tensor);
    for (int64_t i = descriptor_recall(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids); i-- > 0;)
        if (uids[i] == uid)
            operand->data = addresses[i];
    require(operand->data && (uintptr_t)operand->data % alignment_bytes == 0,
            "a tensor is given, and aligned as it was described");
    for (int axis = 0; axis < 4; axis++)
        extent += (operand->dims[axis] - 1) * operand->strides[axis];
    if (!is_on_host)
        require_on_device(operand->data, extent * dtype_size(operand->dtype));
}

cudnnStatus_t attention_execute(cudnnHandle_t handle, descriptor plan, descriptor pack)
{
    static const cudnnBackendAttributeName_t names[OPERANDS] = {
        CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,         CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,         CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,     CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC};
    struct execution run = {0};
    for (int i = 0; i < OPERANDS; i++) {
        descriptor tensor = descriptor_link(operation_of(plan), names[i]);
        if (tensor)
            bind(&run.operands[i], tensor, pack);
    }
    run.scale = run.operands[SCALE].data ? *(const float *)run.operands[SCALE].data : 1;
    return host_enqueue(handle->stream, run_attention, &run, sizeof run)
               ? CUDNN_STATUS_EXECUTION_FAILED
               : CUDNN_STATUS_SUCCESS;
}
