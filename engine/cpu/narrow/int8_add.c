/* Add of two quantized tensors of one shape, each with one scale. */
#include "engine/cpu/narrow/extensions.h"
#include "engine/cpu/parallel.h"

struct addition {
    const struct call *call;
    struct byte_sum sum;
};

static void add_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct addition *job = context;
    const struct call *call = job->call;
    const struct narrow_routines *routines = call->state;
    routines->add_bytes(&job->sum, (const uint8_t *)call->in[0]->data + begin,
                        (const uint8_t *)call->in[1]->data + begin,
                        (uint8_t *)call->out[0]->data + begin, end - begin);
}

static bool accepts_add(const struct node *node)
{
    return node_is(node, "IntegerAdd");
}

static bool run_add(const struct call *call)
{
    const struct node *node = call->node;
    struct addition job = {call,
                           {levels_of(call->in[0]->dtype, (int)attr_int(node, "a_zero")),
                            levels_of(call->in[1]->dtype, (int)attr_int(node, "b_zero")),
                            levels_of(call->out[0]->dtype, (int)attr_int(node, "y_zero")),
                            attr_float(node, "a_scale"), attr_float(node, "b_scale"),
                            node->activation}};
    parallel_arithmetic(call->team, tensor_count(call->out[0]), 1, add_range, &job);
    return true;
}

const struct kernel cpu_int8_add = {"int8-add", accepts_add, prepare_narrow_routines,
                                    NULL,       run_add,     INPUT(0) | INPUT(1)};
