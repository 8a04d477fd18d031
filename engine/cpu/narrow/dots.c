/* Cuts a narrow product into blocks for the cores and their L2, and into chunks for L1. */
#include "engine/cpu/narrow/dots.h"

#include "engine/cpu/parallel.h"

#include <stdalign.h>

/* A chunk is whole tiles of any height. */
enum { CHUNK_ROWS = 60, MOST_BLOCK_ROWS = 512 };

/* ---- The input ------------------------------------------------------------------------------- */

struct copy {
    const struct staging *staging;
    const struct tensor *from;
    char *to;
};

static void copy_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct copy *copy = context;
    staging_copy(copy->staging, copy->from, begin, end - begin,
                 copy->to + begin * copy->staging->item_bytes);
}

void dot_plan(const struct call *call, struct kernel_plan *plan)
{
    if (attr_find(call->node, "group"))
        conv_plan(call, plan);
}

struct gemm_input dot_rows_of(const struct dot_matrix *matrix, const struct call *call)
{
    const struct conv_geometry *geometry = matrix->is_conv ? call->params : NULL;
    const struct tensor *x = call->in[0];
    int64_t rows = tensor_count(call->out[0]) / matrix->columns;
    bool is_pointwise = geometry && !geometry->is_padded &&
                        window_kernel_size(&geometry->window) == 1 &&
                        rows * matrix->depth == tensor_count(x);
    struct gemm_input a =
        geometry && !is_pointwise ? geometry->input : gemm_matrix(NULL, rows, matrix->depth);
    a.data = x->data;
    return a;
}

const void *dot_staged_input(const struct call *call, const struct staging *staging)
{
    const struct tensor *x = call->in[0];
    struct copy copy = {staging, x, staging_scratch(staging, call, tensor_count(x))};
    if (copy.to)
        parallel_for(call->team, tensor_count(x), 0.5, copy_range, &copy);
    return copy.to;
}

bool dot_product_read(struct dot_product *product, const struct call *call,
                      const struct staging *staging)
{
    const struct dot_matrix *matrix = product->matrix;
    product->a = dot_rows_of(matrix, call);
    if (matrix->is_conv && ((const struct conv_geometry *)call->params)->is_padded)
        return (product->a.data = conv_padded_image(call, staging));
    /* The last word of a tap may reach past it, and so past the end of the input. */
    if (!staging->convert && matrix->tap_depth * staging->item_bytes % WORD_BYTES == 0)
        return true;
    return (product->a.data = dot_staged_input(call, staging));
}

/* ---- The output ------------------------------------------------------------------------------ */

struct dot_output dot_output_of(const struct call *call)
{
    const struct tensor *y = call->out[0];
    return (struct dot_output){
        y->dtype, y->data, y->shape.dims[y->shape.rank - 1],
        .epilogue = {NULL, input_floats(call, INPUT_RESIDUAL), call->node->activation}};
}

void *dot_column_list(const struct call *call, const struct tensor *input)
{
    const struct shape *shape = &call->out[0]->shape;
    int64_t columns = shape->dims[shape->rank - 1];
    int64_t count = columns + DOT_MAX_COLUMNS, given = input ? columns : 0;
    int32_t *list = call_scratch(call, count, sizeof *list);
    if (list && input)
        memcpy(list, input->data, given * sizeof *list);
    if (list)
        memset(list + given, 0, (count - given) * sizeof *list);
    return list;
}

#define PAST(list, count) ((list) ? (list) + (count) : NULL)

void dot_output_at(struct dot_output *part, const struct dot_output *whole, int64_t row,
                   int64_t column)
{
    int64_t offset = row * whole->stride + column;
    *part = *whole;
    part->data = (char *)whole->data + offset * dtype_size(whole->dtype);
    part->start = (const int32_t *)whole->start + column;
    part->row_sums = PAST(whole->row_sums, row);
    part->w_zeros = PAST(whole->w_zeros, column);
    part->scalings = PAST(whole->scalings, row);
    part->weight_sums = PAST(whole->weight_sums, column);
    part->scales = PAST(whole->scales, column);
    part->epilogue.bias = PAST(whole->epilogue.bias, column);
    part->epilogue.addend = PAST(whole->epilogue.addend, offset);
}

/* ---- The product ----------------------------------------------------------------------------- */

/* What a microkernel leaves undone is done a chunk at a time, while the floats are in L1. */
static bool needs_chunks(const struct dot_output *y)
{
    return y->dtype == DTYPE_BF16 || y->epilogue.activation.kind > ACTIVATION_CLIP;
}

static void run_chunk(const struct dot_matrix *matrix, struct dot_block *block)
{
    alignas(64) float floats[CHUNK_ROWS * DOT_MAX_COLUMNS];
    struct dot_output *y = &block->output;
    uint16_t *halves = y->dtype == DTYPE_BF16 ? y->data : NULL;
    int64_t stride = y->stride;
    if (halves)
        y->dtype = DTYPE_F32, y->data = floats, y->stride = DOT_MAX_COLUMNS;
    matrix->dots->multiply(block);
    dot_output_activate(y, matrix->routines, block->rows, block->columns);
    for (int64_t row = 0; halves && row < block->rows; row++)
        matrix->dots->round(floats + row * DOT_MAX_COLUMNS, halves + row * stride, block->columns);
}

/* An item is a block of rows times a panel. */
struct job {
    const struct dot_product *product;
    int64_t rows, block_rows;
};

static int64_t panel_bytes(const struct dot_matrix *matrix, const struct dot_panel *panel)
{
    return matrix->taps * matrix->tap_words * panel->vectors * matrix->dots->lanes * WORD_BYTES;
}

/* For a block that has its rows. Each chunk prefetches its share of the panel that comes next. */
static void run_panel(const struct dot_product *product, struct dot_block *block, int64_t first,
                      int64_t rows, int64_t panel)
{
    const struct dot_matrix *matrix = product->matrix;
    const struct dot_panel *next = &matrix->panels[panel + 1 < matrix->panel_count ? panel + 1 : 0];
    const int64_t *row_offsets = block->row_offsets;
    int64_t tile_rows = matrix->dots->tile_rows, column = panel * matrix->panel_width;
    int64_t words = matrix->taps * matrix->tap_words, steps = rows / tile_rows * words;
    int64_t next_bytes = min_i64(panel_bytes(matrix, next), l2_cache_bytes() / 3);
    int64_t chunk_rows = needs_chunks(&product->output) ? CHUNK_ROWS : rows;
    block->columns = min_i64(matrix->panel_width, matrix->columns - column);
    block->panel = &matrix->panels[panel];
    block->next = (uintptr_t)next->weights;
    block->next_step = steps ? div_up(next_bytes, steps) : 0;
    for (int64_t row = 0; row < rows; row += chunk_rows) {
        block->rows = min_i64(chunk_rows, rows - row);
        block->row_offsets = row_offsets + row;
        dot_output_at(&block->output, &product->output, first + row, column);
        run_chunk(matrix, block);
        block->next += CHUNK_ROWS / tile_rows * words * block->next_step;
    }
    block->row_offsets = row_offsets;
}

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    const struct dot_matrix *matrix = job->product->matrix;
    const struct gemm_input *a = &job->product->a;
    int64_t row_offsets[MOST_BLOCK_ROWS];
    struct dot_block block = {.taps = matrix->taps,
                              .tap_words = matrix->tap_words,
                              .a = (const char *)a->data,
                              .row_offsets = row_offsets,
                              .tap_offsets = a->tap_offsets};
    /* The rows of a matrix lie alike in every block. */
    if (a->rank == 1)
        gemm_locate_rows(a, 0, min_i64(job->block_rows, job->rows), row_offsets);
    for (int64_t item = begin; item < end && !parallel_is_cancelled(); item++) {
        int64_t panel = item % matrix->panel_count;
        int64_t row = item / matrix->panel_count * job->block_rows;
        int64_t rows = min_i64(job->block_rows, job->rows - row);
        if (a->rank == 1)
            block.a = (const char *)a->data + row * a->strides[0] * matrix->dots->item_bytes;
        else if (panel == 0 || item == begin)
            gemm_locate_rows(a, row, rows, row_offsets);
        run_panel(job->product, &block, row, rows, panel);
    }
}

static int64_t most_block_rows(const struct dot_matrix *matrix)
{
    /* Windows overlap, so a row adds about one tap to what is in the cache. */
    return clamp_i64(l2_cache_bytes() / 4 / (matrix->tap_words * WORD_BYTES), CHUNK_ROWS,
                     MOST_BLOCK_ROWS - matrix->dots->tile_rows);
}

void dot_product_run(const struct dot_product *product, const struct team *team)
{
    const struct dot_matrix *matrix = product->matrix;
    struct job job = {product, gemm_row_count(&product->a)};
    int64_t words = matrix->taps * matrix->tap_words;
    double cost = (double)(words * matrix->columns) * (1 + (double)job.rows * MULTIPLY_ADD_COST) +
                  (double)job.rows * (double)matrix->columns;
    int64_t parts = parallel_parts(team, cost), blocks = div_up(job.rows, most_block_rows(matrix));
    while (blocks * matrix->panel_count % parts != 0 && blocks * matrix->panel_count < 4 * parts)
        blocks++;
    job.block_rows = round_up(div_up(job.rows, blocks), matrix->dots->tile_rows);
    int64_t items = div_up(job.rows, job.block_rows) * matrix->panel_count;
    parallel_arithmetic(team, items, cost / (double)items, run_items, &job);
}
