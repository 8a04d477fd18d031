/* Products of 8-bit integers: MatMulInteger, ConvInteger, and the QLinear operators around them. */
#include "engine/ops/network/integer.h"

#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/conv.h"
#include "engine/ops/network/matmul.h"

#include <string.h>

enum { A_ZERO = 2, B_ZERO };

/*
 * Both operands are copied to rows of 16-bit integers, less their zero points and padded with zeros
 * to whole chunks. Compilers vectorize the dot product of such rows at any level of optimization.
 */
enum { CHUNK = 16, TILE_ROWS = 4, BLOCK_ROWS = 32 };

static int16_t *rows_scratch(const struct call *call, int64_t rows, int64_t depth)
{
    int64_t count = round_up(rows, TILE_ROWS) * round_up(depth, CHUNK);
    int16_t *values = call_scratch(call, count, sizeof *values);
    return values ? memset(values, 0, count * sizeof *values) : NULL;
}

static void read_row(const struct tensor *tensor, int64_t first, int64_t stride, int64_t count,
                     int zero, int16_t *row)
{
    /* With its top bit flipped, an INT8 reads as a UINT8 that is 128 greater. */
    int flip = tensor->dtype == DTYPE_I8 ? 0x80 : 0;
    const uint8_t *bytes = tensor->data;
    for (int64_t i = 0; i < count; i++)
        row[i] = (int16_t)((bytes[first + i * stride] ^ flip) - flip - zero);
}

/* Unsigned, so that a sum wraps. */
static void dot_tile(const int16_t *rows, const int16_t *other, int64_t chunks,
                     uint32_t sums[TILE_ROWS])
{
    int64_t width = chunks * CHUNK;
    uint32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    for (int64_t k = 0; k < width; k++) {
        s0 += (uint32_t)(rows[k] * other[k]);
        s1 += (uint32_t)(rows[width + k] * other[k]);
        s2 += (uint32_t)(rows[2 * width + k] * other[k]);
        s3 += (uint32_t)(rows[3 * width + k] * other[k]);
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}

struct block {
    const int16_t *rows, *columns;
    int64_t row_count, column_count, depth;
    int32_t *sums; /* of row i and column j at i * row_step + j * column_step */
    int64_t row_step, column_step;
};

static void multiply_block(const struct block *block)
{
    int64_t chunks = div_up(block->depth, CHUNK), width = chunks * CHUNK;
    for (int64_t j = 0; j < block->column_count; j++)
        for (int64_t i = 0; i < block->row_count; i += TILE_ROWS) {
            uint32_t sums[TILE_ROWS];
            dot_tile(block->rows + i * width, block->columns + j * width, chunks, sums);
            for (int64_t t = 0; t < min_i64(TILE_ROWS, block->row_count - i); t++)
                block->sums[(i + t) * block->row_step + j * block->column_step] = (int32_t)sums[t];
        }
}

/* A zero point is left out, or one number, or a list that repeats, or one for every line. */
static int zero_point(const struct tensor *zeros, int64_t line)
{
    return zeros ? (int)tensor_get_int(zeros, line % tensor_count(zeros)) : 0;
}

static bool may_be_one_number(const struct call *call, int input)
{
    return !call->in[input] || !dim_differ(call_length(call, input), 1);
}

/* ---- MatMulInteger --------------------------------------------------------------------------- */

/* One for each row of A or column of B: a list, or the operand's shape with a depth of 1. */
static bool expect_zero_points(const struct call *call, int operand, int64_t lines)
{
    int input = A_ZERO + operand;
    if (may_be_one_number(call, input))
        return true;
    struct shape shape = call->in[operand]->shape;
    if (call->in[input]->shape.rank == 1 || shape.rank == 1)
        shape = *SHAPE(lines);
    else
        shape.dims[shape.rank - 1 - operand] = 1;
    return expect_shape(call, input, operand ? "b_zero_point" : "a_zero_point", &shape);
}

static bool infer_matmul_integer(const struct call *call)
{
    struct product product;
    if (!product_of(call, &product))
        return false;
    call->out[0]->shape = product.output;
    return expect_zero_points(call, 0, product.rows) &&
           expect_zero_points(call, 1, product.columns);
}

static bool run_matmul_integer(const struct call *call)
{
    struct product product;
    if (!product_of(call, &product))
        return false;
    const struct tensor *a = call->in[0], *b = call->in[1];
    int64_t depth = product.depth, width = round_up(depth, CHUNK), count = product.columns;
    int16_t *rows = rows_scratch(call, BLOCK_ROWS, depth),
            *columns = rows_scratch(call, count, depth);
    if (!rows || !columns)
        return false;

    struct block block = {rows, columns, 0, count, depth, call->out[0]->data, count, 1};
    for (int64_t matrix = 0, loaded = -1; matrix < shape_count(&product.batch); matrix++) {
        int64_t row = product_operand(&product, &a->shape, matrix) * product.rows;
        int64_t b_matrix = product_operand(&product, &b->shape, matrix);
        for (int64_t j = 0; j < count && b_matrix != loaded; j++)
            read_row(b, b_matrix * depth * count + j, count, depth,
                     zero_point(call->in[B_ZERO], b_matrix * count + j), columns + j * width);
        loaded = b_matrix;
        for (int64_t left = product.rows; left > 0; left -= BLOCK_ROWS) {
            if (!call_goes_on(call))
                return false;
            block.row_count = min_i64(left, BLOCK_ROWS);
            for (int64_t i = 0; i < block.row_count; i++, row++)
                read_row(a, row * depth, 1, depth, zero_point(call->in[A_ZERO], row),
                         rows + i * width);
            multiply_block(&block);
            block.sums += block.row_count * count;
        }
    }
    return true;
}

static int batch_axis_matmul_integer(const struct node *node, int input, int axis, int output)
{
    if (input < A_ZERO)
        return product_batch_axis(node, input, axis, output);
    int operand = input - A_ZERO, rank = value_rank(node->inputs[input]);
    if (rank > 1 && rank == value_rank(node->inputs[operand]))
        return product_batch_axis(node, operand, axis, output);
    return BATCH_MIXED;
}

/* ---- ConvInteger ----------------------------------------------------------------------------- */

static bool infer_conv_integer(const struct call *call)
{
    struct window window;
    if (!window_of_conv(call, &window))
        return false;
    call->out[0]->shape = window_output_shape(&window);
    return expect_one_element(call, A_ZERO, "x_zero_point") &&
           (may_be_one_number(call, B_ZERO) ||
            expect_shape(call, B_ZERO, "w_zero_point", SHAPE(window.out_channels)));
}

struct integer_conv {
    struct window window;
    int64_t in_size, out_size, kernel_size, group_channels, depth, width;
    int16_t *image;   /* channels last */
    int16_t *filters; /* each is [kernel_size, group_channels] */
    int16_t *patches; /* BLOCK_ROWS for each group, laid out as the filters are */
    struct window_tap *taps;
};

static void gather_patches(const struct integer_conv *conv, int64_t pixel, int64_t row)
{
    int64_t count = window_taps(&conv->window, pixel, conv->taps), channels = conv->group_channels;
    for (int64_t group = 0; group < conv->window.groups; group++) {
        int16_t *patch = conv->patches + (group * BLOCK_ROWS + row) * conv->width;
        if (count < conv->kernel_size)
            memset(patch, 0, conv->depth * sizeof *patch);
        for (const struct window_tap *tap = conv->taps; tap < conv->taps + count; tap++)
            memcpy(patch + tap->kernel * channels,
                   conv->image + tap->pixel * conv->window.in_channels + group * channels,
                   channels * sizeof *patch);
    }
}

static bool convolve_image(const struct call *call, const struct integer_conv *conv, int32_t *sums)
{
    int64_t filters = conv->window.out_channels / conv->window.groups;
    struct window_steps steps =
        window_steps(&conv->window, conv->window.out_channels, conv->out_size);
    for (int64_t pixel = 0; pixel < conv->out_size; pixel += BLOCK_ROWS) {
        if (!call_goes_on(call))
            return false;
        int64_t count = min_i64(conv->out_size - pixel, BLOCK_ROWS);
        for (int64_t i = 0; i < count; i++)
            gather_patches(conv, pixel + i, i);
        for (int64_t group = 0; group < conv->window.groups; group++)
            multiply_block(&(struct block){
                conv->patches + group * BLOCK_ROWS * conv->width,
                conv->filters + group * filters * conv->width, count, filters, conv->depth,
                sums + group * filters * steps.channel + pixel * steps.pixel, steps.pixel,
                steps.channel});
    }
    return true;
}

static bool run_conv_integer(const struct call *call)
{
    struct integer_conv conv;
    const struct window *window = &conv.window;
    if (!window_of_conv(call, &conv.window))
        return false;
    int64_t channels = window->in_channels, filters = window->out_channels;
    conv.in_size = window_input_size(window);
    conv.out_size = window_output_size(window);
    conv.kernel_size = window_kernel_size(window);
    conv.group_channels = channels / window->groups;
    conv.depth = conv.kernel_size * conv.group_channels;
    conv.width = round_up(conv.depth, CHUNK);
    if (!(conv.image = call_scratch(call, conv.in_size * channels, sizeof(int16_t))) ||
        !(conv.filters = rows_scratch(call, filters, conv.depth)) ||
        !(conv.patches = rows_scratch(call, window->groups * BLOCK_ROWS, conv.depth)) ||
        !(conv.taps = window_taps_scratch(call, window)))
        return false;

    for (int64_t m = 0; m < filters; m++)
        for (int64_t k = 0; k < conv.kernel_size; k++)
            read_row(call->in[1], m * conv.depth + k, conv.kernel_size, conv.group_channels,
                     zero_point(call->in[B_ZERO], m),
                     conv.filters + m * conv.width + k * conv.group_channels);
    int zero = zero_point(call->in[A_ZERO], 0);
    struct window_steps steps = window_steps(window, channels, conv.in_size);
    for (int64_t n = 0; n < window->batch; n++) {
        for (int64_t pixel = 0; pixel < conv.in_size; pixel++)
            read_row(call->in[0], n * channels * conv.in_size + pixel * steps.pixel, steps.channel,
                     channels, zero, conv.image + pixel * channels);
        if (!convolve_image(call, &conv,
                            (int32_t *)call->out[0]->data + n * filters * conv.out_size))
            return false;
    }
    return true;
}

/* ---- QLinear --------------------------------------------------------------------------------- */

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

/* The scales become one factor first, as in ONNX Runtime, which decides the last bit. */
struct value *emit_requantized(struct builder *builder, struct value *sums, struct value *scale,
                               struct value *y_scale, struct value *y_zero_point)
{
    struct value *factor = emit(builder, "Div", scale, emit_widened(builder, y_scale));
    return emit(builder, "QuantizeLinear",
                emit(builder, "Mul", emit_cast(builder, sums, DTYPE_F32), factor),
                emit_scalar(builder, DTYPE_F32, 1), y_zero_point);
}

static bool is_list(const struct value *value)
{
    return value_rank(value) == 1 && value->tensor.shape.dims[0] != 1;
}

static bool import_qlinear_matmul(struct builder *builder, struct node *node,
                                  struct value **results)
{
    struct value **in = node->inputs, *row_scale = in[X_SCALE];
    if (is_list(row_scale))
        row_scale = emit_unsqueeze(builder, row_scale, INTS(1));
    struct value *sums = emit(builder, "MatMulInteger", in[X], in[W], in[X_ZERO], in[W_ZERO]);
    struct value *scale =
        emit(builder, "Mul", emit_widened(builder, row_scale), emit_widened(builder, in[W_SCALE]));
    results[0] = emit_requantized(builder, sums, scale, in[Y_SCALE], in[Y_ZERO]);
    return true;
}

static bool import_qlinear_conv(struct builder *builder, struct node *node, struct value **results)
{
    struct value **in = node->inputs, *filter_scale = in[W_SCALE];
    if (!builder_expect_rank(builder, in[BIAS], "B", 1))
        return false;
    struct value *sums = emit_with(builder, "ConvInteger", attrs_of(builder, node), in[X], in[W],
                                   in[X_ZERO], in[W_ZERO]);
    if (in[BIAS])
        sums = emit(builder, "Add", sums, emit_per_channel(builder, in[BIAS], in[W]));
    if (is_list(filter_scale))
        filter_scale = emit_per_channel(builder, filter_scale, in[W]);
    struct value *scale = emit(builder, "Mul", in[X_SCALE], filter_scale);
    results[0] = emit_requantized(builder, sums, scale, in[Y_SCALE], in[Y_ZERO]);
    return true;
}

const struct op integer_ops[] = {
    {"MatMulInteger", "T U T? U? -> w", .types = {DTYPES_BYTE, DTYPES_BYTE},
     .infer = infer_matmul_integer, .run = run_matmul_integer,
     .batch_axis = batch_axis_matmul_integer, .flops = product_flops},
    {"ConvInteger", "T U T? U? -> w", .types = {DTYPES_BYTE, DTYPES_BYTE},
     .attributes = CONV_ATTRIBUTES, .infer = infer_conv_integer, .run = run_conv_integer,
     .batch_axis = batch_in_first_input, .flops = conv_flops},
    {"QLinearMatMul", "T a T U a U a V -> V", .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_BYTE},
     .import = import_qlinear_matmul},
    {"QLinearConv", "T f T U f U f V w? -> V", .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_BYTE},
     .attributes = CONV_ATTRIBUTES, .import = import_qlinear_conv},
    {0},
};
