/* MatMul: by a constant matrix, by a batch of any matrices, and in FP64. */
#include "engine/ops/network/matmul.h"
#include "engine/cpu/blas.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/paired.h"

/* ---- By a constant matrix -------------------------------------------------------------------- */

static bool accepts_constant(const struct node *node)
{
    return node_is_f32(node, "MatMul") && value_is_constant(node->inputs[1]) &&
           value_rank(node->inputs[1]) == 2 && tensor_count(&node->inputs[1]->tensor) > 0;
}

static bool accepts_paired(const struct node *node)
{
    return accepts_constant(node) && attr_int(node, "paired");
}

static bool prepare_constant(struct preparation *preparation)
{
    const struct tensor *b = &preparation->node->inputs[1]->tensor;
    bool is_paired = paired_applies(preparation), is_new;
    struct gemm *gemm = arena_new(preparation->arena, struct gemm, 1);
    struct panels *panels = &gemm->panels;
    *panels = (is_paired ? paired_panels_of : panels_of)(routines_of(preparation->backend),
                                                         b->shape.dims[0], b->shape.dims[1]);
    gemm->c_stride = panels->columns;
    float *packed = pack_floats(preparation, 1, "matrix", is_paired,
                                is_paired ? paired_floats(panels) : panels->floats, &is_new);
    if (!packed)
        return false;
    if (is_new)
        panels_pack(panels, b->data, panels->columns, false, packed);
    gemm->b = packed;
    preparation->state = gemm;
    return is_paired ? !is_new || paired_balance(panels, packed, preparation->error)
                     : gemm_prepare(preparation);
}

static struct gemm product_by_constant(const struct call *call)
{
    struct gemm gemm = *(const struct gemm *)call->state;
    gemm.a = gemm_matrix(call->in[0]->data, tensor_count(call->in[0]) / gemm.panels.depth,
                         gemm.panels.depth);
    gemm.c = call->out[0]->data;
    gemm.epilogue = epilogue_of(call);
    return gemm;
}

static bool run_constant(const struct call *call)
{
    struct gemm gemm = product_by_constant(call);
    gemm_look_past(&gemm, 1);
    gemm_run(&gemm, 1, 0, call->team);
    return true;
}

static bool run_paired(const struct call *call)
{
    struct gemm gemm = product_by_constant(call);
    return paired_run(&gemm, call);
}

const struct kernel cpu_matmul = {"matmul", accepts_constant, prepare_constant,
                                  NULL,     run_constant,     INPUT(INPUT_RESIDUAL)};
const struct kernel cpu_paired_matmul = {
    "paired-matmul", accepts_paired, prepare_constant, NULL, run_paired, INPUT(INPUT_RESIDUAL)};

/* ---- Batched --------------------------------------------------------------------------------- */

static void plan_product(const struct call *call, struct kernel_plan *plan)
{
    struct product *product = arena_new(plan->arena, struct product, 1);
    product_of(call, product);
    /* Where all of A meets the same matrix, it is one tall matrix. */
    if (call->in[1]->shape.rank <= 2) {
        product->rows *= shape_count(&product->batch);
        product->batch.rank = 0;
    }
    plan->params = product;
    plan->declined = product->depth == 0 || product->depth > INT32_MAX ||
                     product->columns > INT32_MAX || product->rows > INT32_MAX;
}

/* Where the matrix of an operand starts that goes into matrix `index` of the output. */
static int64_t operand_offset(const struct call *call, int input, int64_t index)
{
    const struct product *product = call->params;
    if (product->batch.rank == 0)
        return 0;
    return product_operand(product, &call->in[input]->shape, index) * product->depth *
           (input == 0 ? product->rows : product->columns);
}

/* An item packs one panel of one matrix of B, and multiplies some rows of A by it. */
struct batch {
    const struct call *call;
    struct panels panels;
    int64_t row_parts;
    float *packed; /* a panel for each lane */
};

static void run_panels(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct batch *batch = context;
    const struct call *call = batch->call;
    const struct product *product = call->params;
    const struct panels *all = &batch->panels;
    float *packed = batch->packed + lane * all->depth * all->width;
    for (int64_t item = begin; item < end; item++) {
        int64_t panel = item % all->count, part = item / all->count % batch->row_parts;
        int64_t matrix = item / all->count / batch->row_parts, column = panel * all->width;
        int64_t row = part_start(product->rows, batch->row_parts, part);
        int64_t rows = part_start(product->rows, batch->row_parts, part + 1) - row;
        int64_t offset = (matrix * product->rows + row) * all->columns + column;
        struct gemm gemm = {
            gemm_matrix(input_floats(call, 0) + operand_offset(call, 0, matrix) + row * all->depth,
                        rows, all->depth),
            panels_of(all->routines, all->depth, panel_columns(all, panel)),
            packed,
            (float *)call->out[0]->data + offset,
            all->columns,
            epilogue_at(epilogue_of(call), offset, column),
        };
        panels_pack(&gemm.panels, input_floats(call, 1) + operand_offset(call, 1, matrix) + column,
                    all->columns, false, packed);
        gemm_run_here(&gemm);
    }
}

static bool accepts_batched(const struct node *node)
{
    return node_is_f32(node, "MatMul");
}

static bool run_batched(const struct call *call)
{
    const struct product *product = call->params;
    struct batch batch = {call, panels_of(call->state, product->depth, product->columns)};
    int64_t panels = shape_count(&product->batch) * batch.panels.count,
            floats = product->depth * batch.panels.width;
    double cost = (double)floats * (1 + (double)product->rows * MULTIPLY_ADD_COST);
    batch.row_parts =
        clamp_i64(parallel_parts(call->team, cost * (double)panels) / panels, 1, product->rows);
    batch.packed = call_scratch(call, floats, team_lanes(call->team) * sizeof(float));
    if (batch.packed)
        parallel_arithmetic(call->team, panels * batch.row_parts, cost / (double)batch.row_parts,
                            run_panels, &batch);
    return batch.packed;
}

const struct kernel cpu_batched_matmul = {"batched-matmul", accepts_batched, gemm_prepare,
                                          plan_product,     run_batched,     INPUT(INPUT_RESIDUAL)};

/* ---- FP64 ------------------------------------------------------------------------------------ */

static void run_rows_f64(const struct call *call, int64_t begin, int64_t end)
{
    const struct product *product = call->params;
    const double *a = call->in[0]->data, *b = call->in[1]->data;
    const struct tensor *bias = call->in[INPUT_BIAS], *residual = call->in[INPUT_RESIDUAL];
    double *c = call->out[0]->data;
    int64_t columns = product->columns;
    for (int64_t i = begin * columns; i < end * columns; i++)
        c[i] =
            (bias ? tensor_get(bias, i % columns) : 0) + (residual ? tensor_get(residual, i) : 0);
    for (int64_t at = begin, rows; at < end; at += rows) {
        int64_t matrix = at / product->rows, row = at % product->rows;
        rows = min_i64(end - at, product->rows - row);
        blas_add_product_f64((int)rows, (int)columns, (int)product->depth,
                             a + operand_offset(call, 0, matrix) + row * product->depth,
                             b + operand_offset(call, 1, matrix), c + at * columns);
    }
    const struct activation *activation = &call->node->activation;
    for (int64_t i = begin * columns; activation->kind != ACTIVATION_NONE && i < end * columns; i++)
        c[i] = activation_apply(activation, c[i]);
}

/* OpenBLAS packs B anew in each call, so an item has enough rows to repay that. */
enum { MOST_BLOCK_ROWS_F64 = 256 };

struct blocks {
    const struct call *call;
    int64_t rows, count;
};

static void run_blocks_f64(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct blocks *blocks = context;
    run_rows_f64(blocks->call, part_start(blocks->rows, blocks->count, begin),
                 part_start(blocks->rows, blocks->count, end));
}

static bool accepts_f64(const struct node *node)
{
    return node_is(node, "MatMul") && node->inputs[0]->tensor.dtype == DTYPE_F64;
}

static bool prepare_f64(struct preparation *preparation)
{
    return blas_load(preparation->error);
}

static bool run_f64(const struct call *call)
{
    const struct product *product = call->params;
    int64_t rows = shape_count(&product->batch) * product->rows;
    double cost =
        2 * MULTIPLY_ADD_COST * (double)rows * (double)(product->depth * product->columns);
    int64_t count = min_i64(
        rows, round_up(div_up(rows, MOST_BLOCK_ROWS_F64), parallel_parts(call->team, cost)));
    parallel_arithmetic(call->team, count, cost / (double)count, run_blocks_f64,
                        &(struct blocks){call, rows, count});
    return true;
}

const struct kernel cpu_matmul_f64 = {"openblas-matmul", accepts_f64, prepare_f64, plan_product,
                                      run_f64};
