/* GroupedMatMul: each row is multiplied by the matrices that it chooses, as in a mixture of
 * experts. */
#include "engine/graph/op.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/network/matmul.h"

enum { X, WEIGHTS, CHOICES, BIAS };

static bool infer(const struct call *call)
{
    if (!expect_rank(call, X, "input", 2, 2) || !expect_rank(call, WEIGHTS, "weights", 3, 3) ||
        !expect_shape(call, CHOICES, "group_indices", SHAPE(input_dim(call, X, 0), DIM_UNKNOWN)))
        return false;
    bool is_transposed = attr_int(call->node, "transB");
    int64_t columns = input_dim(call, WEIGHTS, 2 - is_transposed);
    call->out[0]->shape = *SHAPE(input_dim(call, X, 0), input_dim(call, CHOICES, 1), columns);
    return expect_shape(call, X, "input",
                        SHAPE(DIM_UNKNOWN, input_dim(call, WEIGHTS, 1 + is_transposed))) &&
           expect_shape(call, BIAS, "bias", SHAPE(input_dim(call, WEIGHTS, 0), columns));
}

/* A matrix is read along its own rows, whichever way round it is. */
static void add_product(const struct call *call, int64_t group, const double *x, double *line,
                        double *sums)
{
    int64_t lines = input_dim(call, WEIGHTS, 1), length = input_dim(call, WEIGHTS, 2);
    bool is_transposed = attr_int(call->node, "transB");
    for (int64_t i = 0; i < lines; i++) {
        doubles_read(call->in[WEIGHTS], (group * lines + i) * length, 1, length, line);
        if (is_transposed)
            sums[i] += doubles_dot(x, line, length);
        else
            for (int64_t j = 0; j < length; j++)
                sums[j] += x[i] * line[j];
    }
}

static bool run(const struct call *call)
{
    const struct tensor *y = call->out[0];
    int64_t depth = input_dim(call, X, 1), columns = y->shape.dims[2];
    double *x = doubles_scratch(call, 2 * (depth + columns));
    for (int64_t i = 0; x && i < tensor_count(call->in[CHOICES]); i++) {
        int64_t group = tensor_get_int(call->in[CHOICES], i);
        if (!call_goes_on(call) || !expect_range(call->error, "a group's index", group, 0,
                                                 input_dim(call, WEIGHTS, 0) - 1))
            return false;
        double *sums = x + depth;
        doubles_read(call->in[X], i / y->shape.dims[1] * depth, 1, depth, x);
        for (int64_t j = 0; j < columns; j++)
            sums[j] = call->in[BIAS] ? tensor_get(call->in[BIAS], group * columns + j) : 0;
        add_product(call, group, x, sums + columns, sums);
        doubles_write(y, i * columns, 1, columns, sums);
    }
    return x;
}

static int batch_axis(const struct node *node, int input, int axis, int output)
{
    (void)node, (void)output;
    return (input == X || input == CHOICES) && axis == 0 ? 0 : BATCH_MIXED;
}

const struct op grouped_ops[] = {
    {"GroupedMatMul", "T T i T? -> T", .types = {DTYPES_FLOAT}, .attributes = "transB:i=0",
     .infer = infer, .run = run, .batch_axis = batch_axis, .flops = product_flops},
    {0},
};
