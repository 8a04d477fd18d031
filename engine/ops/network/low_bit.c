#include "engine/ops/network/low_bit.h"

#include "engine/graph/op.h"
#include "engine/ops/common/axes.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/network/matmul.h"

#include <inttypes.h>
#include <math.h>

static const struct tensor *tensor_at(const struct node *node, const struct tensor *const *in,
                                      int input)
{
    return in ? in[input] : node->inputs[input] ? &node->inputs[input]->tensor : NULL;
}

struct low_bit_matrix low_bit_matrix_of(const struct node *node, const struct tensor *const *in)
{
    const struct tensor *codes = tensor_at(node, in, LOW_BIT_CODES);
    const struct attr *codebook = attr_find(node, "codebook");
    int64_t depth = attr_int(node, "depth"), block_size = attr_int(node, "block_size");
    return (struct low_bit_matrix){
        (int)attr_int(node, "bits"),
        codes->shape.dims[0],
        depth,
        dim_product(&codes->shape, 1, codes->shape.rank),
        block_size,
        div_up(depth, block_size),
        codes,
        tensor_at(node, in, LOW_BIT_SCALES),
        tensor_at(node, in, LOW_BIT_ZEROS),
        codebook ? codebook->floats : NULL,
    };
}

bool low_bit_is_constant(const struct node *node)
{
    struct value *const *in = node->inputs;
    return value_is_constant(in[LOW_BIT_CODES]) && value_is_constant(in[LOW_BIT_SCALES]) &&
           (!in[LOW_BIT_ZEROS] || value_is_constant(in[LOW_BIT_ZEROS]));
}

static inline int code_at(const uint8_t *bytes, int bits, int64_t index)
{
    return bytes[index * bits >> 3] >> (index * bits & 7) & ((1 << bits) - 1);
}

static int64_t zero_row_bytes(const struct low_bit_matrix *matrix)
{
    return div_up(matrix->blocks * matrix->bits, 8);
}

float low_bit_zero(const struct low_bit_matrix *matrix, int64_t row, int64_t block)
{
    if (!matrix->zeros)
        return matrix->codebook ? 0 : (float)(1 << (matrix->bits - 1));
    if (matrix->zeros->dtype != DTYPE_U8)
        return (float)tensor_get(matrix->zeros, row * matrix->blocks + block);
    return (float)code_at((const uint8_t *)matrix->zeros->data + row * zero_row_bytes(matrix),
                          matrix->bits, block);
}

void low_bit_read_row(const struct low_bit_matrix *matrix, int64_t row, float *weights)
{
    const uint8_t *codes = (const uint8_t *)matrix->codes->data + row * matrix->row_bytes;
    const float *scales = (const float *)matrix->scales->data + row * matrix->blocks;
    for (int64_t block = 0, k = 0; block < matrix->blocks; block++) {
        float zero = low_bit_zero(matrix, row, block), scale = scales[block];
        for (int64_t end = min_i64(k + matrix->block_size, matrix->depth); k < end; k++) {
            int code = code_at(codes, matrix->bits, k);
            weights[k] = (matrix->codebook ? matrix->codebook[code] : (float)code - zero) * scale;
        }
    }
}

static bool infer_matrix(const struct call *call, struct low_bit_matrix *matrix)
{
    int64_t bits = attr_int(call->node, "bits"), block_size = attr_int(call->node, "block_size");
    if (bits != 2 && bits != 4 && bits != 8)
        return error_fail(call->error, ERROR_UNSUPPORTED,
                          "bits is %" PRId64 "; quantize to 2, 4 or 8", bits);
    if (!expect_range(call->error, "block_size", block_size, LEAST_BLOCK_SIZE, INT32_MAX) ||
        !expect_range(call->error, "the depth", attr_int(call->node, "depth"), 1, INT32_MAX) ||
        !expect_rank(call, LOW_BIT_CODES, "the weights", 2, 3))
        return false;
    if (block_size % LEAST_BLOCK_SIZE != 0)
        return call_fail(call, "block_size must be a multiple of %d", LEAST_BLOCK_SIZE);
    *matrix = low_bit_matrix_of(call->node, call->in);
    bool packs_zeros = matrix->zeros && matrix->zeros->dtype == DTYPE_U8;
    return expect_dim(call, "the size of a row of weights", matrix->row_bytes,
                      div_up(matrix->depth * bits, 8), matrix->blocks * block_size * bits / 8) &&
           expect_length(call, LOW_BIT_SCALES, "scales", dim_mul(matrix->rows, matrix->blocks)) &&
           expect_length(
               call, LOW_BIT_ZEROS, "zero_points",
               dim_mul(matrix->rows, packs_zeros ? zero_row_bytes(matrix) : matrix->blocks));
}

/* ---- LowBitMatMul ---------------------------------------------------------------------------- */

static bool infer_product(const struct call *call)
{
    struct low_bit_matrix matrix;
    if (!infer_matrix(call, &matrix) || !expect_rank(call, LOW_BIT_X, "A", 1, MAX_RANK))
        return false;
    struct shape *y = &call->out[0]->shape;
    *y = call->in[LOW_BIT_X]->shape;
    if (!expect_dim(call, "the last dimension of A", y->dims[y->rank - 1], matrix.depth,
                    matrix.depth))
        return false;
    y->dims[y->rank - 1] = matrix.rows;
    return expect_shape(call, LOW_BIT_BIAS, "the bias", SHAPE(matrix.rows)) &&
           expect_shape(call, LOW_BIT_RESIDUAL, "the residual", y);
}

/* A block that is not finite becomes NaN. */
static void round_block(double *x, int64_t count)
{
    float most = 0;
    for (int64_t i = 0; i < count; i++)
        most = fmaxf(most, fabsf((float)x[i]));
    float scale = most / INT8_MAX, inverse = most > 0x1p-100f ? INT8_MAX / most : 0;
    for (int64_t i = 0; i < count; i++)
        x[i] = (double)rintf((float)x[i] * inverse) * scale;
}

static bool run_product(const struct call *call)
{
    struct low_bit_matrix matrix = low_bit_matrix_of(call->node, call->in);
    int64_t depth = matrix.depth, rows = tensor_count(call->in[LOW_BIT_X]) / depth;
    double *x = doubles_of(call, LOW_BIT_X), *sums = doubles_scratch(call, rows);
    double *bias = doubles_or(call, LOW_BIT_BIAS, matrix.rows, 0);
    float *weights = call_scratch(call, depth, sizeof *weights);
    if (!x || !sums || !bias || !weights)
        return false;
    for (int64_t row = 0; attr_int(call->node, "rounds_input") && row < rows; row++)
        for (int64_t k = 0; k < depth; k += matrix.block_size)
            round_block(x + row * depth + k, min_i64(matrix.block_size, depth - k));
    for (int64_t column = 0; column < matrix.rows; column++) {
        if (!call_goes_on(call))
            return false;
        low_bit_read_row(&matrix, column, weights);
        for (int64_t row = 0; row < rows; row++) {
            double sum = bias[column];
            for (int64_t k = 0; k < depth; k++)
                sum += x[row * depth + k] * weights[k];
            sums[row] = sum;
        }
        doubles_finish(call, column, matrix.rows, rows, sums);
    }
    return true;
}

static int batch_product(const struct node *node, int input, int axis, int output)
{
    bool is_row = input == LOW_BIT_X && axis < value_rank(node->outputs[output]) - 1;
    return is_row || input == LOW_BIT_RESIDUAL ? axis : BATCH_MIXED;
}

/* ---- LowBitGather ---------------------------------------------------------------------------- */

static bool infer_gather(const struct call *call)
{
    struct low_bit_matrix matrix;
    const struct shape *indices = &call->in[LOW_BIT_X]->shape;
    struct shape *y = &call->out[0]->shape;
    if (!infer_matrix(call, &matrix) || !set_rank(call, y, indices->rank + 1))
        return false;
    for (int i = 0; i < y->rank; i++)
        y->dims[i] = i < indices->rank ? indices->dims[i] : matrix.depth;
    return true;
}

static bool run_gather(const struct call *call)
{
    struct low_bit_matrix matrix = low_bit_matrix_of(call->node, call->in);
    for (int64_t i = 0; i < tensor_count(call->in[LOW_BIT_X]); i++) {
        int64_t row = tensor_get_int(call->in[LOW_BIT_X], i);
        if (!call_goes_on(call) ||
            !expect_range(call->error, "an index", row, -matrix.rows, matrix.rows - 1))
            return false;
        low_bit_read_row(&matrix, row < 0 ? row + matrix.rows : row,
                         (float *)call->out[0]->data + i * matrix.depth);
    }
    return true;
}

#define MATRIX                                                             \
    .types = {DTYPES(U8), DTYPES(U8) | DTYPES(F32)}, .flags = OP_INTERNAL, \
    .attributes = "bits:i! depth:i! block_size:i! codebook:F rounds_input:i"

const struct op low_bit_ops[] = {
    {"LowBitMatMul", "f T f? f? f U? -> f", MATRIX, .infer = infer_product, .run = run_product,
     .batch_axis = batch_product, .flops = product_flops},
    {"LowBitGather", "i T f? f? f U? -> f", MATRIX, .infer = infer_gather, .run = run_gather,
     .batch_axis = batch_with_first_input},
    {0},
};
