/* SearchSorted: where each number would go in a sorted list. */
#include "engine/graph/op.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/common/wide.h"

enum { SORTED, NUMBERS };

/* There is one list for all the numbers, or one for each row of them. */
static bool infer_search(const struct call *call)
{
    call->out[0]->shape = call->in[NUMBERS]->shape;
    return call->in[SORTED]->shape.rank == 1 ||
           (expect_rank(call, NUMBERS, "the numbers", 2, 2) &&
            expect_shape(call, SORTED, "the lists",
                         SHAPE(input_dim(call, NUMBERS, 0), DIM_UNKNOWN)));
}

static bool is_less(const struct tensor *a, int64_t i, const struct tensor *b, int64_t j)
{
    return wide_kind_of(a->dtype) == WIDE_FLOAT ? tensor_get(a, i) < tensor_get(b, j)
                                                : tensor_get_int(a, i) < tensor_get_int(b, j);
}

static bool run_search(const struct call *call)
{
    const struct tensor *sorted = call->in[SORTED], *x = call->in[NUMBERS];
    int64_t length = sorted->shape.dims[sorted->shape.rank - 1], count = tensor_count(x);
    int64_t per_list = sorted->shape.rank == 1 ? count : x->shape.dims[1];
    int64_t *places = call->out[0]->data;
    bool is_right = attr_choice(call->node, "side");
    for (int64_t i = 0; i < count; i++) {
        if (!call_goes_on(call))
            return false;
        int64_t list = i / per_list * length, low = 0, high = length;
        while (low < high) {
            int64_t middle = low + (high - low) / 2;
            if (is_right ? !is_less(x, i, sorted, list + middle)
                         : is_less(sorted, list + middle, x, i))
                low = middle + 1;
            else
                high = middle;
        }
        places[i] = low;
    }
    return true;
}

static int batch_search(const struct node *node, int input, int axis, int output)
{
    if (value_rank(node->inputs[SORTED]) == 1)
        return input == NUMBERS ? axis : BATCH_MIXED;
    const struct shape *lists = &node->inputs[SORTED]->tensor.shape;
    return dim_same(lists->dims[0], node->inputs[NUMBERS]->tensor.shape.dims[0])
               ? batch_in_every_input(node, input, axis, output)
               : BATCH_MIXED;
}

const struct op search_ops[] = {
    {"SearchSorted", "T T -> l", .types = {DTYPES_NUMBER & ~DTYPES(U64)},
     .attributes = "side:s=left|right", .flags = OP_INTERNAL, .infer = infer_search,
     .run = run_search, .batch_axis = batch_search},
    {0},
};
