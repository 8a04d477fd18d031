/*
 * IntegerConv and IntegerMatMul. The microkernel multiplies unsigned x by signed w, so both are
 * shifted to be that, and the sums are corrected for their zero points:
 *
 *   sum (x - x0)(w - w0) = sum x w  -  w0 sum x  -  x0 sum (w - w0)
 */
#include "engine/cpu/narrow/int8.h"

struct layer {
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
    *layer = (struct layer){narrow_routines_of(backend),
                            dot_matrix_of(byte_dots_of(backend), preparation)};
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
        memset(layer->w_zeros, 0, 2 * columns * sizeof(int32_t));
    if (!dot_matrix_pack(&layer->matrix, preparation, layout, shift_column,
                         &(struct shifting){layer, node}))
        return false;
    for (int64_t i = 0; i < columns && !layer->ones.panels; i++)
        if (layer->w_zeros[i] != 0)
            layer->ones = dot_matrix_of_ones(&layer->matrix, preparation->arena);
    return true;
}

static bool add_up_rows(struct dot_product *product, const struct call *call)
{
    static const int32_t zeros[DOT_MAX_COLUMNS];
    const struct layer *layer = call->state;
    int32_t *sums = call_scratch(call, gemm_row_count(&product->a), sizeof *sums);
    if (!sums)
        return false;
    dot_product_run(&(struct dot_product){&layer->ones, product->a, {DTYPE_I32, sums, 1, zeros}},
                    call->team);
    product->output.row_sums = sums;
    product->output.w_zeros = layer->w_zeros;
    return true;
}

static int zero_point(const struct call *call, int input)
{
    return call->in[input] ? (int)tensor_get_int(call->in[input], 0) : 0;
}

static struct levels x_levels(const struct call *call)
{
    return levels_of(call->in[LAYER_X]->dtype, zero_point(call, LAYER_X_ZERO));
}

struct staging integer_staging(const struct call *call, const struct narrow_routines *narrow)
{
    struct levels x = x_levels(call);
    return (struct staging){1, x.zero, x.flip ? narrow->flip_bytes : NULL};
}

/* The input's zero point and scale may be new with each run. */
bool integer_output(const struct call *call, const int32_t *w_sums, struct dot_output *y)
{
    *y = dot_output_of(call);
    y->levels = levels_of(y->dtype, zero_point(call, LAYER_Y_ZERO));
    uint32_t *sums = dot_column_list(call, call->in[LAYER_OFFSETS]);
    float *scales = dot_column_list(call, call->in[LAYER_SCALES]);
    if (!(y->start = sums) || !(y->scales = scales) ||
        !(y->epilogue.bias = dot_column_list(call, call->in[LAYER_BIAS])))
        return false;
    int64_t columns = y->stride;
    uint32_t x_zero = x_levels(call).zero;
    for (int64_t i = 0; x_zero != 0 && i < columns; i++)
        sums[i] -= x_zero * (uint32_t)w_sums[i];
    float x_scale = call->in[LAYER_X_SCALE] ? *input_floats(call, LAYER_X_SCALE) : 1;
    for (int64_t i = 0; x_scale != 1 && i < columns; i++)
        scales[i] *= x_scale;
    return true;
}

static bool run_layer(const struct call *call)
{
    const struct layer *layer = call->state;
    struct dot_product product = {&layer->matrix};
    struct staging staging = integer_staging(call, layer->narrow);
    if (!dot_product_read(&product, call, &staging) ||
        !integer_output(call, layer->w_sums, &product.output) ||
        (layer->ones.panels && !add_up_rows(&product, call)))
        return false;
    dot_product_run(&product, call->team);
    return true;
}

const struct kernel cpu_int8 = {"int8",   accepts,   prepare,
                                dot_plan, run_layer, INPUT(LAYER_RESIDUAL)};
