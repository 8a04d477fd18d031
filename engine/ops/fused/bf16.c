/*
 * Conv and MatMul with both operands rounded to BF16. The sums, bias, residual and activation are
 * FP32. Without a residual, the result may be BF16.
 */
#include "engine/ops/network/conv.h"
#include "engine/ops/network/matmul.h"
#include "engine/ops/table.h"

#include <string.h>

static const struct op *plain_op(const struct call *call)
{
    return op_find(call->node->op->name + strlen("Bf16"));
}

static bool infer(const struct call *call)
{
    return plain_op(call)->infer(call);
}

static bool run(const struct call *call)
{
    struct tensor rounded[2];
    for (int i = 0; i < 2; i++) {
        int64_t count = tensor_count(call->in[i]);
        rounded[i] = (struct tensor){DTYPE_BF16, call->in[i]->shape,
                                     call_scratch(call, count, sizeof(uint16_t))};
        if (!rounded[i].data)
            return false;
        for (int64_t j = 0; j < count; j++)
            tensor_set(&rounded[i], j, tensor_get(call->in[i], j));
    }
    struct call plain = *call;
    plain.in = (const struct tensor *[]){&rounded[0], &rounded[1], call->in[2], call->in[3]};
    return plain_op(call)->run(&plain);
}

const struct op bf16_ops[] = {
    {"Bf16Conv", "T f f? f? -> @to", .types = {DTYPES(F32) | DTYPES(BF16)},
     .attributes = CONV_ATTRIBUTES "channels_last:i=0 to:i=1", .flags = OP_INTERNAL | OP_ANY_RANK,
     .infer = infer, .run = run, .flops = conv_flops},
    {"Bf16MatMul", "T f f? f? -> @to", .types = {DTYPES(F32) | DTYPES(BF16)},
     .attributes = "to:i=1", .flags = OP_INTERNAL, .infer = infer, .run = run,
     .flops = product_flops},
    {0},
};
