#include "engine/cpu/products/paired.h"

#include "engine/base/blob.h"
#include "engine/cpu/parallel.h"

struct panels paired_panels_of(const struct routines *routines, int64_t depth, int64_t columns)
{
    int64_t width = PAIRED_VECTORS * routines->lanes;
    return (struct panels){routines, depth,
                           columns,  div_up(columns, width),
                           width,    depth * round_up(columns, routines->lanes)};
}

/* The depth goes in blocks, each of which is scaled and paired by itself. */
static int64_t block_depth(const struct panels *panels)
{
    return round_up(div_up(panels->depth, div_up(panels->depth, PAIRED_MAX_DEPTH)), 3);
}

static struct balance balance_of(const struct panels *panels, const float *packed)
{
    struct balance balance = {panels->depth, panels->columns, block_depth(panels), (float *)packed};
    balance.column_scales = balance.panels + panels->floats;
    balance.products = balance.column_scales + panels->count * panels->width;
    balance.row_scales = balance.products +
                         div_up(panels->depth, balance.block_depth) * panels->count * panels->width;
    return balance;
}

/* After the tables: 1 if the weights are even enough to be paired. */
static int64_t verdict_place(const struct panels *panels)
{
    int64_t tables = 1 + div_up(panels->depth, block_depth(panels));
    return panels->floats + tables * panels->count * panels->width + panels->depth;
}

int64_t paired_floats(const struct panels *panels)
{
    return verdict_place(panels) + 1;
}

bool paired_balance(const struct panels *panels, float *packed, struct error *error)
{
    struct balance balance = balance_of(panels, packed);
    float *scratch = blob_alloc(panels->depth * panels->routines->lanes * sizeof(float));
    if (!scratch)
        return error_no_memory(error);
    packed[verdict_place(panels)] = panels->routines->balance(&balance, scratch) ? 1 : 0;
    blob_release(scratch);
    return true;
}

/* ---- Running --------------------------------------------------------------------------------- */

struct job {
    struct balance balance;
    bool can_pair;
    int64_t most_rows;
    const struct team *team;
    struct paired_row *rows; /* so many for each lane */
};

/* The piece of B that comes after one, or what follows B. */
static const float *next_piece(const struct gemm *gemm, struct gemm_part part, int64_t panel,
                               int64_t k, const struct paired_block *block)
{
    const struct panels *panels = &gemm->panels;
    if (++panel == part.panel_end) {
        panel = part.panel;
        k += block->depth;
    }
    if (k == panels->depth && part.row + block->row_count == part.row_end)
        return gemm->b + paired_floats(panels);
    return gemm->b + panel_offset(panels, panel) + k % panels->depth * panel_stride(panels, panel);
}

static bool run_panels(const struct gemm *gemm, const struct job *job, struct gemm_part part,
                       int64_t k, struct paired_block *block)
{
    const struct panels *panels = &gemm->panels;
    const float *products =
        job->balance.products + k / job->balance.block_depth * panels->count * panels->width;
    for (int64_t panel = part.panel; panel < part.panel_end; panel++) {
        if (parallel_is_cancelled())
            return false;
        int64_t column = panel * panels->width, offset = part.row * gemm->c_stride + column;
        block->columns = panel_columns(panels, panel);
        block->b = gemm->b + panel_offset(panels, panel) + k * panel_stride(panels, panel);
        block->scales = job->balance.column_scales + column;
        block->products = products + column;
        block->c = gemm->c + offset;
        block->epilogue = epilogue_at(gemm->epilogue, offset, column);
        if (k > 0)
            block->epilogue = (struct epilogue){NULL, block->c, gemm->epilogue.activation};
        if (k + block->depth < panels->depth)
            block->epilogue.activation.kind = ACTIVATION_NONE;
        block->next = next_piece(gemm, part, panel, k, block);
        panels->routines->paired(block);
    }
    return true;
}

static void run_part(const struct gemm *gemm, struct gemm_part part, int lane, const void *context)
{
    const struct job *job = context;
    struct paired_row *rows = team_own_memory(job->team, job->most_rows * sizeof *rows)
                                  ?: job->rows + lane * job->most_rows;
    int64_t offsets[GEMM_MAX_BLOCK_ROWS], count = part.row_end - part.row;
    int64_t most = round_up(div_up(count, div_up(count, job->most_rows) ?: 1), PAIRED_TILE_ROWS);
    for (; part.row < part.row_end; part.row += most) {
        struct paired_block block = {rows, min_i64(most, part.row_end - part.row),
                                     .c_stride = gemm->c_stride};
        gemm_locate_rows(&gemm->a, part.row, block.row_count, offsets);
        for (int64_t k = 0; k < gemm->panels.depth; k += block.depth) {
            block.depth = min_i64(job->balance.block_depth, gemm->panels.depth - k);
            const float *a = gemm->a.data + k;
            for (int64_t i = 0; i < block.row_count; i++)
                gemm->panels.routines->scale_row(
                    a + offsets[i], a + offsets[min_i64(i + 2, block.row_count - 1)],
                    job->balance.row_scales + k, block.depth, job->can_pair, &rows[i]);
            if (!run_panels(gemm, job, part, k, &block))
                return;
        }
    }
}

bool paired_run(const struct gemm *gemm, const struct call *call)
{
    /* A block of scaled rows takes up to half of L2. */
    int64_t most_rows = l2_cache_bytes() / 2 / (int64_t)sizeof(struct paired_row);
    most_rows = min_i64(min_i64(most_rows, GEMM_MAX_BLOCK_ROWS), gemm_row_count(&gemm->a));
    struct job job = {balance_of(&gemm->panels, gemm->b), gemm->b[verdict_place(&gemm->panels)] > 0,
                      round_up(most_rows, PAIRED_TILE_ROWS), call->team};
    /* A row or two wait for B, which comes fastest when it is read in order. */
    job.can_pair &= most_rows >= LEAST_PREFETCHING_ROWS;
    job.rows = call_scratch(call, job.most_rows * team_lanes(call->team), sizeof *job.rows);
    if (job.rows)
        gemm_share(gemm, call->team, run_part, &job);
    return job.rows;
}
