/* MatMul, Gemm and Det. */
#include "engine/ops/network/matmul.h"

#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#include <math.h>
#include <string.h>

static struct shape leading_dims(const struct shape *shape)
{
    struct shape leading = *shape;
    leading.rank = shape->rank > 2 ? shape->rank - 2 : 0;
    return leading;
}

bool product_of(const struct call *call, struct product *product)
{
    if (!expect_rank(call, 0, "A", 1, MAX_RANK) || !expect_rank(call, 1, "B", 1, MAX_RANK))
        return false;
    const struct shape *a = &call->in[0]->shape, *b = &call->in[1]->shape;
    struct shape a_batch = leading_dims(a), b_batch = leading_dims(b);
    if (!dim_merge(a->dims[a->rank - 1], b->dims[b_batch.rank], &product->depth) ||
        !shape_broadcast(&a_batch, &b_batch, &product->batch))
        return call_fail(call, "shapes %s and %s cannot be multiplied", shape_string(a),
                         shape_string(b));
    struct shape *output = &product->output;
    *output = product->batch;
    product->rows = product->columns = 1;
    if (a->rank > 1)
        output->dims[output->rank++] = product->rows = a->dims[a->rank - 2];
    if (b->rank > 1)
        output->dims[output->rank++] = product->columns = b->dims[b->rank - 1];
    return true;
}

int64_t product_operand(const struct product *product, const struct shape *operand, int64_t index)
{
    int64_t matrix = 0, step = 1;
    for (int i = operand->rank - 3, j = product->batch.rank - 1; i >= 0; i--, j--) {
        if (operand->dims[i] != 1)
            matrix += index % product->batch.dims[j] * step;
        index /= product->batch.dims[j];
        step *= operand->dims[i];
    }
    return matrix;
}

int product_batch_axis(const struct node *node, int input, int axis, int output)
{
    int rank = value_rank(node->inputs[input]), other = value_rank(node->inputs[1 - input]);
    int output_rank = value_rank(node->outputs[output]);
    if (axis < rank - 2)
        return axis + (other > rank ? other - rank : 0);
    if (rank == 1 || axis != rank - 2 + input)
        return BATCH_MIXED; /* the axis that is summed over */
    return input == 1 || other == 1 ? output_rank - 1 : output_rank - 2;
}

double product_flops(const struct call *call)
{
    const struct shape *a = &call->in[0]->shape;
    return 2.0 * (double)tensor_count(call->out[0]) * (double)a->dims[a->rank - 1];
}

/* ---- MatMul ---------------------------------------------------------------------------------- */

static bool infer_matmul(const struct call *call)
{
    struct product product;
    if (!product_of(call, &product))
        return false;
    call->out[0]->shape = product.output;
    if ((call->in[2] || call->in[3]) && !dtype_in(call->in[0]->dtype, DTYPES_FLOAT))
        return call_fail(call, "only a product of floats takes a bias or a residual");
    return expect_shape(call, 2, "the bias", SHAPE(product.columns)) &&
           expect_shape(call, 3, "the residual", &product.output);
}

static bool multiply_floats(const struct call *call, const struct product *product)
{
    const struct tensor *a = call->in[0], *b = call->in[1];
    int64_t depth = product->depth, columns = product->columns, loaded = -1;
    double *row = doubles_scratch(call, depth), *b_columns = doubles_scratch(call, depth * columns);
    double *sums = doubles_scratch(call, columns), *bias = doubles_or(call, 2, columns, 0);
    if (!row || !b_columns || !sums || !bias)
        return false;
    for (int64_t matrix = 0; matrix < shape_count(&product->batch); matrix++) {
        int64_t a_matrix = product_operand(product, &a->shape, matrix);
        int64_t b_matrix = product_operand(product, &b->shape, matrix);
        for (int64_t j = 0; j < columns && b_matrix != loaded; j++)
            doubles_read(b, b_matrix * depth * columns + j, columns, depth, b_columns + j * depth);
        loaded = b_matrix;
        for (int64_t i = 0; i < product->rows; i++) {
            if (!call_goes_on(call))
                return false;
            doubles_read(a, (a_matrix * product->rows + i) * depth, 1, depth, row);
            for (int64_t j = 0; j < columns; j++)
                sums[j] = bias[j] + doubles_dot(row, b_columns + j * depth, depth);
            doubles_finish(call, (matrix * product->rows + i) * columns, 1, columns, sums);
        }
    }
    return true;
}

/* Unsigned, so that sums wrap. */
static bool multiply_integers(const struct call *call, const struct product *product)
{
    const struct tensor *a = call->in[0], *b = call->in[1];
    int64_t depth = product->depth, columns = product->columns, b_count = tensor_count(b);
    uint64_t *b_values = call_scratch(call, b_count, sizeof *b_values);
    uint64_t *sums = call_scratch(call, columns, sizeof *sums);
    if (!b_values || !sums)
        return false;
    for (int64_t i = 0; i < b_count; i++)
        b_values[i] = tensor_get_int(b, i);
    for (int64_t i = 0; i < shape_count(&product->batch) * product->rows; i++) {
        if (!call_goes_on(call))
            return false;
        int64_t matrix = i / product->rows;
        int64_t row =
            product_operand(product, &a->shape, matrix) * product->rows + i % product->rows;
        const uint64_t *b_row =
            b_values + product_operand(product, &b->shape, matrix) * depth * columns;
        memset(sums, 0, columns * sizeof *sums);
        for (int64_t k = 0; k < depth; k++, b_row += columns) {
            uint64_t factor = tensor_get_int(a, row * depth + k);
            for (int64_t j = 0; j < columns; j++)
                sums[j] += factor * b_row[j];
        }
        for (int64_t j = 0; j < columns; j++)
            tensor_set_int(call->out[0], i * columns + j, (int64_t)sums[j]);
    }
    return true;
}

static bool run_matmul(const struct call *call)
{
    struct product product;
    if (!product_of(call, &product))
        return false;
    return dtype_in(call->in[0]->dtype, DTYPES_FLOAT) ? multiply_floats(call, &product)
                                                      : multiply_integers(call, &product);
}

static int batch_axis_matmul(const struct node *node, int input, int axis, int output)
{
    if (input < 2)
        return product_batch_axis(node, input, axis, output);
    return input == 3 ? axis : BATCH_MIXED;
}

/* ---- Gemm ------------------------------------------------------------------------------------ */

static struct value *scaled(struct builder *builder, struct value *value, float factor)
{
    return factor == 1 ? value : emit_by(builder, "Mul", value, factor);
}

/* Since opset 29, A may have any rank. */
static bool import_gemm(struct builder *builder, struct node *node, struct value **results)
{
    struct value *a = node->inputs[0], *b = node->inputs[1], *c = node->inputs[2];
    float alpha = attr_float(node, "alpha"), beta = attr_float(node, "beta");
    bool transposes_a = attr_int(node, "transA");
    int rank = node->opset < 29 ? 2 : value_rank(a), most = rank == RANK_UNKNOWN ? MAX_RANK : rank;
    if ((rank == RANK_UNKNOWN && transposes_a && !builder_needs_rank(builder, a, "A")) ||
        !builder_expect_rank(builder, a, "A", rank) || !builder_expect_rank(builder, b, "B", 2))
        return false;
    if (c && value_rank(c) > most)
        return builder_fail(builder, "C has shape %s, but must have a rank from 0 to %d",
                            shape_string(&c->tensor.shape), most);
    if (dtype_in(a->tensor.dtype, DTYPES_INTEGER) &&
        (alpha != truncf(alpha) || beta != truncf(beta)))
        return builder_refuse(builder, "on integers, alpha and beta must be whole; cast to FP32");

    if (transposes_a && rank >= 2)
        a = emit_swapped(builder, a, rank, rank - 2, rank - 1);
    if (attr_int(node, "transB"))
        b = emit_swapped(builder, b, 2, 0, 1);
    struct value *y = scaled(builder, emit(builder, "MatMul", a, b), alpha);
    results[0] = c && beta != 0 ? emit(builder, "Add", y, scaled(builder, c, beta)) : y;
    return true;
}

/* ---- Det ------------------------------------------------------------------------------------- */

static bool infer_det(const struct call *call)
{
    const struct shape *x = &call->in[0]->shape;
    if (x->rank < 2 || dim_differ(x->dims[x->rank - 1], x->dims[x->rank - 2]))
        return call_fail(call, "X has shape %s, but must hold square matrices", shape_string(x));
    call->out[0]->shape = leading_dims(x);
    return true;
}

/* One step of Gaussian elimination. Returns the pivot, negated if rows changed places. */
static double eliminate(double *matrix, int64_t size, int64_t k)
{
    double *top = matrix + k * size, *best = top, *end = matrix + size * size;
    for (double *row = top + size; row < end; row += size)
        if (!(fabs(row[k]) <= fabs(best[k])))
            best = row;
    for (int64_t j = k; j < size; j++) {
        double swapped = top[j];
        top[j] = best[j];
        best[j] = swapped;
    }
    for (double *row = top + size; row < end && top[k] != 0; row += size) {
        double factor = row[k] / top[k];
        for (int64_t j = k + 1; j < size; j++)
            row[j] -= factor * top[j];
    }
    return best == top ? top[k] : -top[k];
}

static bool run_det(const struct call *call)
{
    const struct tensor *x = call->in[0];
    int64_t size = x->shape.dims[x->shape.rank - 1];
    double *matrix = doubles_scratch(call, size * size);
    if (!matrix)
        return false;
    for (int64_t i = 0; i < tensor_count(call->out[0]); i++) {
        double determinant = 1;
        doubles_read(x, i * size * size, 1, size * size, matrix);
        for (int64_t k = 0; k < size; k++) {
            if (!call_goes_on(call))
                return false;
            determinant *= eliminate(matrix, size, k);
        }
        tensor_set(call->out[0], i, determinant);
    }
    return true;
}

static int batch_axis_det(const struct node *node, int input, int axis, int output)
{
    (void)input;
    return axis < value_rank(node->outputs[output]) ? axis : BATCH_MIXED;
}

const struct op matmul_ops[] = {
    {"MatMul", "T T ~T? ~T? -> T", .types = {DTYPES_NUMBER}, .attributes = "~paired:i",
     .infer = infer_matmul, .run = run_matmul, .batch_axis = batch_axis_matmul,
     .flops = product_flops},
    {"Gemm", "T T T? -> T", .types = {DTYPES_NUMBER},
     .attributes = "alpha:f=1 beta:f=1 transA:i=0 transB:i=0", .import = import_gemm},
    {"Det", "T -> T", .types = {DTYPES_FLOAT}, .infer = infer_det, .run = run_det,
     .batch_axis = batch_axis_det},
    {0},
};
