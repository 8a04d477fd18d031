/* Cuts a narrow product into blocks for the cores and their L2, and into chunks for L1. */
#include "engine/cpu/narrow/dots.h"

#include "engine/cpu/parallel.h"

#include <stdalign.h>

enum { CHUNK_TILES = 4, MOST_TILE_ROWS = 6, MOST_BLOCK_ROWS = 512 };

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
    const struct tensor *x = call->in[0];
    struct gemm_input a = matrix->is_conv
                              ? ((const struct conv_geometry *)call->params)->input
                              : gemm_matrix(NULL, tensor_count(x) / matrix->depth, matrix->depth);
    a.data = x->data;
    return a;
}

bool dot_product_read(struct dot_product *product, const struct call *call,
                      const struct staging *staging)
{
    const struct dot_matrix *matrix = product->matrix;
    const struct conv_geometry *geometry = matrix->is_conv ? call->params : NULL;
    const struct tensor *x = call->in[0];
    product->a = dot_rows_of(matrix, call);
    if (geometry && geometry->is_padded)
        return (product->a.data = conv_padded_image(call, staging));
    /* The last word of a tap may reach past it, and so past the end of the input. */
    if (!staging->convert && matrix->tap_depth * staging->item_bytes % WORD_BYTES == 0)
        return true;
    struct copy copy = {staging, x, staging_scratch(staging, call, tensor_count(x))};
    if (copy.to)
        parallel_for(call->team, tensor_count(x), 0.5, copy_range, &copy);
    return (product->a.data = (const void *)copy.to);
}

void *dot_columns_scratch(const struct dot_matrix *matrix, const struct call *call)
{
    int64_t count = matrix->columns + DOT_MAX_COLUMNS;
    void *list = call_scratch(call, count, WORD_BYTES);
    return list ? memset(list, 0, count * WORD_BYTES) : NULL;
}

/* ---- The product ----------------------------------------------------------------------------- */

struct sum_block sum_block_of(const struct sum_block *whole, const struct dot_chunk *chunk,
                              const struct tensor *output)
{
    int64_t offset = chunk->row * whole->stride + chunk->column;
    return (struct sum_block){chunk->sums,
                              chunk->rows,
                              chunk->columns,
                              whole->scales ? whole->scales + chunk->column : NULL,
                              epilogue_at(whole->epilogue, offset, chunk->column),
                              whole->levels,
                              (char *)output->data + offset * dtype_size(output->dtype),
                              whole->stride};
}

const float *dot_result_of(const struct call *call)
{
    const struct tensor *result =
        call->in[INPUT_RESIDUAL] ? call->in[INPUT_RESIDUAL] : call->out[0];
    return result->dtype == DTYPE_F32 ? result->data : NULL;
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

/* Each chunk prefetches its share of the panel that comes next. */
static void run_panel(const struct dot_product *product, struct dot_chunk all, int64_t panel,
                      const int64_t *row_offsets)
{
    const struct dot_matrix *matrix = product->matrix;
    const struct dot_panel *next = &matrix->panels[(panel + 1) % matrix->panel_count];
    int64_t chunk_rows = (int64_t)CHUNK_TILES * matrix->dots->tile_rows;
    int64_t tiles = all.rows / matrix->dots->tile_rows, words = matrix->taps * matrix->tap_words;
    int64_t next_bytes = min_i64(panel_bytes(matrix, next), l2_cache_bytes() / 3);
    alignas(64) int32_t sums[CHUNK_TILES * MOST_TILE_ROWS * DOT_MAX_COLUMNS];
    struct dot_block block = {.taps = matrix->taps,
                              .tap_words = matrix->tap_words,
                              .a = (const char *)product->a.data,
                              .tap_offsets = product->a.tap_offsets,
                              .panel = &matrix->panels[panel],
                              .start = (const int32_t *)product->start + all.column,
                              .sums = sums,
                              .result_step = product->result ? matrix->columns * sizeof(float) : 0,
                              .next = (uintptr_t)next->weights,
                              .next_step = tiles ? div_up(next_bytes, tiles * words) : 0};
    for (int64_t row = 0; row < all.rows && !parallel_is_cancelled(); row += chunk_rows) {
        block.rows = min_i64(chunk_rows, all.rows - row);
        block.row_offsets = row_offsets + row;
        block.result = (uintptr_t)product->result + (all.row + row) * block.result_step +
                       all.column * sizeof(float);
        matrix->dots->multiply(&block);
        block.next += CHUNK_TILES * words * block.next_step;
        product->finish(product->context, &(struct dot_chunk){all.row + row, block.rows, all.column,
                                                              all.columns, sums});
    }
}

static void run_items(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct job *job = context;
    const struct dot_matrix *matrix = job->product->matrix;
    int64_t row_offsets[MOST_BLOCK_ROWS];
    for (int64_t item = begin; item < end; item++) {
        int64_t panel = item % matrix->panel_count, column = panel * matrix->panel_width;
        int64_t row = item / matrix->panel_count * job->block_rows;
        struct dot_chunk all = {row, min_i64(job->block_rows, job->rows - row), column,
                                min_i64(matrix->panel_width, matrix->columns - column)};
        if (panel == 0 || item == begin)
            gemm_locate_rows(&job->product->a, row, all.rows, row_offsets);
        run_panel(job->product, all, panel, row_offsets);
    }
}

void dot_product_run(const struct dot_product *product, const struct team *team)
{
    const struct dot_matrix *matrix = product->matrix;
    struct job job = {product, gemm_row_count(&product->a)};
    int64_t tile_rows = matrix->dots->tile_rows, words = matrix->taps * matrix->tap_words;
    double cost = (double)(words * matrix->columns) * (1 + (double)job.rows * MULTIPLY_ADD_COST) +
                  (double)job.rows * (double)matrix->columns;

    /* Windows overlap, so a row adds about one tap to what is in the cache. */
    int64_t most_rows = clamp_i64(l2_cache_bytes() / 4 / (matrix->tap_words * WORD_BYTES),
                                  CHUNK_TILES * tile_rows, MOST_BLOCK_ROWS - tile_rows);
    int64_t parts = parallel_parts(team, cost), blocks = div_up(job.rows, most_rows);
    while (blocks * matrix->panel_count % parts != 0 && blocks * matrix->panel_count < 4 * parts)
        blocks++;
    job.block_rows = round_up(div_up(job.rows, blocks), tile_rows);
    int64_t items = div_up(job.rows, job.block_rows) * matrix->panel_count;
    parallel_arithmetic(team, items, cost / (double)items, run_items, &job);
}
