/*
 * IntegerConv and IntegerMatMul. The microkernel multiplies unsigned x by signed w, so both are
 * shifted to be that, and the sums are corrected for their zero points:
 *
 *   sum (x - x0)(w - w0) = sum x w  -  w0 sum x  -  x0 sum (w - w0)
 */
#include "engine/cpu/narrow/dots.h"
#include "engine/ops/fused/fused_integer.h"

struct layer {
    const struct routines *routines;
    const struct narrow_routines *narrow;
    struct dot_matrix matrix, ones; /* the second has no panels if every w0 is 0 */
    int32_t *w_zeros, *w_sums;      /* by column: w0, and sum (w - w0) */
};

static bool accepts(const struct node *node)
{
    return node_is_integer_layer(node) && dot_matrix_fits(node);
}

struct shifting {
    struct layer *layer;
    const struct node *node;
};

/* Shifts a column by its zero point, or by as much of that as keeps it within a signed byte. */
static void shift_column(void *context, int64_t column, void *weights, int64_t depth)
{
    const struct shifting *shifting = context;
    const struct value *zeros = shifting->node->inputs[LAYER_W_ZERO];
    struct levels levels = levels_of(
        shifting->node->inputs[LAYER_W]->tensor.dtype,
        zeros ? (int)tensor_get_int(&zeros->tensor, column % tensor_count(&zeros->tensor)) : 0);
    uint8_t *bytes = weights, least = UINT8_MAX, greatest = 0, flip = (uint8_t)levels.flip;
    uint32_t sum = 0;
    for (int64_t i = 0; i < depth; i++) {
        uint8_t level = bytes[i] ^ flip;
        least = level < least ? level : least;
        greatest = level > greatest ? level : greatest;
        sum += level;
    }
    int shift = (int)clamp_i64(levels.zero, greatest - INT8_MAX, least - INT8_MIN);
    for (int64_t i = 0; i < depth; i++)
        bytes[i] = (uint8_t)((bytes[i] ^ flip) - shift);
    shifting->layer->w_zeros[column] = levels.zero - shift;
    shifting->layer->w_sums[column] = (int32_t)(sum - (uint32_t)(depth * levels.zero));
}

static bool prepare(struct preparation *preparation)
{
    const struct node *node = preparation->node;
    const struct backend *backend = preparation->backend;
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    *layer = (struct layer){routines_of(backend), narrow_routines_of(backend),
                            dot_matrix_of(byte_dots_of(backend), node)};
    preparation->state = layer;

    const char *layout =
        arena_printf(preparation->arena, "bytes less %p", (void *)node->inputs[LAYER_W_ZERO]);
    int64_t columns = round_up(layer->matrix.columns, DOT_MAX_LANES);
    bool is_new;
    layer->w_zeros = (int32_t *)pack_floats(preparation, LAYER_W, layout, 0, 2 * columns, &is_new);
    if (!layer->w_zeros)
        return false;
    layer->w_sums = layer->w_zeros + columns;
    if (is_new)
        memset(layer->w_zeros, 0, columns * sizeof(int32_t));
    if (!dot_matrix_pack(&layer->matrix, preparation, layout, shift_column,
                         &(struct shifting){layer, node}))
        return false;
    for (int64_t i = 0; i < columns && !layer->ones.panels; i++)
        if (layer->w_zeros[i] != 0)
            layer->ones = dot_matrix_of_ones(&layer->matrix, preparation->arena);
    return true;
}

struct run {
    const struct layer *layer;
    const struct tensor *y;
    struct sum_block whole;
    int32_t *row_sums;
};

static void keep_row_sums(const void *context, const struct dot_chunk *chunk)
{
    const struct run *run = context;
    for (int64_t i = 0; i < chunk->rows; i++)
        run->row_sums[chunk->row + i] = ((const int32_t *)chunk->sums)[i * DOT_MAX_COLUMNS];
}

static bool add_up_rows(struct run *run, struct dot_product product, const struct call *call)
{
    static const int32_t zeros[DOT_MAX_LANES];
    if (!(run->row_sums = call_scratch(call, gemm_row_count(&product.a), sizeof(int32_t))))
        return false;
    dot_product_run(&(struct dot_product){&run->layer->ones, product.a, zeros, keep_row_sums, run},
                    call->team);
    return true;
}

static void finish(const void *context, const struct dot_chunk *chunk)
{
    const struct run *run = context;
    const struct layer *layer = run->layer;
    if (run->row_sums)
        layer->narrow->subtract_zeros(chunk->sums, chunk->rows, chunk->columns,
                                      run->row_sums + chunk->row, layer->w_zeros + chunk->column);
    struct sum_block block = sum_block_of(&run->whole, chunk, run->y);
    if (run->y->dtype == DTYPE_I32)
        layer->routines->copy(chunk->sums, DOT_MAX_COLUMNS, block.output, block.stride, block.rows,
                              block.columns);
    else if (run->y->dtype == DTYPE_F32)
        layer->narrow->store_floats(&block);
    else
        layer->narrow->store_bytes(&block);
}

static int zero_point(const struct call *call, int input)
{
    return call->in[input] ? (int)tensor_get_int(call->in[input], 0) : 0;
}

/* The input's zero point and scale may be new with each run. */
static bool list_columns(const struct call *call, int x_zero, struct run *run, const void **start)
{
    const struct dot_matrix *matrix = &run->layer->matrix;
    uint32_t *sums = dot_columns_scratch(matrix, call);
    float *scales = dot_columns_scratch(matrix, call), *bias = dot_columns_scratch(matrix, call);
    if (!sums || !scales || !bias)
        return false;
    if (call->in[LAYER_OFFSETS])
        memcpy(sums, call->in[LAYER_OFFSETS]->data, matrix->columns * sizeof *sums);
    if (call->in[LAYER_BIAS])
        memcpy(bias, call->in[LAYER_BIAS]->data, matrix->columns * sizeof *bias);
    for (int64_t i = 0; i < matrix->columns; i++)
        sums[i] -= (uint32_t)x_zero * (uint32_t)run->layer->w_sums[i];
    const float *w_scales = input_floats(call, LAYER_SCALES);
    float x_scale = call->in[LAYER_X_SCALE] ? *input_floats(call, LAYER_X_SCALE) : 1;
    for (int64_t i = 0; w_scales && i < matrix->columns; i++)
        scales[i] = x_scale * w_scales[i];
    run->whole.scales = scales;
    run->whole.epilogue.bias = bias;
    *start = sums;
    return true;
}

static bool run_layer(const struct call *call)
{
    const struct layer *layer = call->state;
    struct levels x = levels_of(call->in[LAYER_X]->dtype, zero_point(call, LAYER_X_ZERO));
    struct run run = {layer,
                      call->out[0],
                      {.epilogue = epilogue_of(call),
                       .levels = levels_of(call->out[0]->dtype, zero_point(call, LAYER_Y_ZERO)),
                       .stride = layer->matrix.columns}};
    struct dot_product product = {&layer->matrix, .finish = finish, .context = &run,
                                  .result = dot_result_of(call)};
    struct staging staging = {1, x.zero, x.flip ? layer->narrow->flip_bytes : NULL};
    if (!dot_product_read(&product, call, &staging) ||
        !list_columns(call, x.zero, &run, &product.start) ||
        (layer->ones.panels && !add_up_rows(&run, product, call)))
        return false;
    dot_product_run(&product, call->team);
    return true;
}

const struct kernel cpu_int8 = {"int8",   accepts,   prepare,
                                dot_plan, run_layer, INPUT(LAYER_RESIDUAL)};
