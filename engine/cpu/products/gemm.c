/* Packs B, and cuts a product into parts for the cores and into blocks for their caches. */
#include "engine/cpu/products/gemm.h"

#include "engine/cpu/blas.h"
#include "engine/cpu/parallel.h"

#include <string.h>

/* With fewer rows than this, a part spends more time fetching B than multiplying by it. */
enum { LEAST_PART_ROWS = 24 };

/* With so many for each core, each keeps to its own rows, which the next layer finds in its cache.
 */
enum { AMPLE_ROWS = 48 };

struct panels panels_of(const struct routines *routines, int64_t depth, int64_t columns)
{
    /* Panels are of equal width, so that 144 columns are three of 48 and none is left with 16. */
    int64_t count = div_up(columns, routines->panel_columns);
    int64_t width = round_up(div_up(columns, count), routines->lanes);
    return (struct panels){routines, depth, columns,
                           count,    width, depth * round_up(columns, routines->lanes)};
}

void panels_pack(const struct panels *panels, const float *matrix, int64_t stride,
                 bool is_transposed, float *packed)
{
    for (int64_t panel = 0; panel < panels->count; panel++) {
        int64_t first = panel * panels->width, columns = panel_columns(panels, panel);
        int64_t width = panel_stride(panels, panel);
        float *to = packed + panel_offset(panels, panel);
        if (columns < width)
            memset(to, 0, panels->depth * width * sizeof(float));
        if (is_transposed)
            panels->routines->transpose(matrix + first * stride, stride, to, width, columns,
                                        panels->depth);
        else
            panels->routines->copy(matrix + first, stride, to, width, panels->depth, columns);
    }
}

bool gemm_prepare(struct preparation *preparation)
{
    const struct routines *routines = routines_of(preparation->backend);
    if (!preparation->state)
        preparation->state = routines;
    return !routines->needs_blas || blas_load(preparation->error);
}

struct gemm_input gemm_matrix(const float *data, int64_t rows, int64_t stride)
{
    static const int64_t no_offset = 0;
    return (struct gemm_input){data, 1, {rows}, {stride}, 1, &no_offset};
}

int64_t gemm_row_count(const struct gemm_input *a)
{
    int64_t rows = 1;
    for (int axis = 0; axis < a->rank; axis++)
        rows *= a->counts[axis];
    return rows;
}

void gemm_locate_rows(const struct gemm_input *a, int64_t first, int64_t count, int64_t *offsets)
{
    int last = a->rank - 1;
    for (int64_t done = 0; done < count;) {
        int64_t place = first + done, offset = 0, run = 0;
        for (int axis = last; axis >= 0; axis--) {
            int64_t index = axis > 0 ? place % a->counts[axis] : place;
            if (axis == last)
                run = min_i64(a->counts[axis] - index, count - done);
            offset += index * a->strides[axis];
            place = axis > 0 ? place / a->counts[axis] : 0;
        }
        for (int64_t i = 0; i < run; i++)
            offsets[done++] = offset + i * a->strides[last];
    }
}

/* The largest size up to `most` that cuts `count` into equal blocks. */
static int64_t even_block(int64_t count, int64_t most)
{
    return count <= most ? count : div_up(count, div_up(count, most));
}

/* A block is either some whole taps or a piece of one. */
struct blocking {
    int64_t rows, taps, tap_depth;
    int64_t whole_tap_depth;
};

/* In L2 are a block of A, which takes up to half, and the present and next blocks of B. */
static struct blocking blocking_of(const struct gemm *gemm, int64_t rows)
{
    int64_t cache_floats = l2_cache_bytes() / (int64_t)sizeof(float);
    int64_t depth = clamp_i64(cache_floats / 512, 256, GEMM_MAX_BLOCK_DEPTH);
    struct blocking blocking = {.whole_tap_depth = gemm->panels.depth, .taps = 1};
    if (gemm->a.taps > 1) {
        blocking.whole_tap_depth /= gemm->a.taps;
        blocking.taps = even_block(gemm->a.taps, max_i64(depth / blocking.whole_tap_depth, 1));
    }
    blocking.tap_depth = even_block(blocking.whole_tap_depth, depth);
    int64_t most_rows = cache_floats / 2 / (blocking.taps * blocking.tap_depth);
    blocking.rows = even_block(rows, clamp_i64(most_rows, LEAST_PART_ROWS, GEMM_MAX_BLOCK_ROWS));
    return blocking;
}

/* The block of B that follows the one at this panel, which spans the depth from k to k_end. */
static void look_ahead(const struct gemm *gemm, struct gemm_part part, int64_t panel, int64_t k,
                       int64_t k_end, struct gemm_block *block)
{
    const struct panels *panels = &gemm->panels;
    int64_t depth = k_end - k;
    if (++panel == part.panel_end) {
        panel = part.panel;
        k = k_end;
    }
    if (k == panels->depth && part.row + block->rows == part.row_end) {
        block->next = gemm->next;
        block->next_bytes = min_i64(gemm->next_bytes, depth * panels->width * sizeof(float));
        return;
    }
    k = k == panels->depth ? 0 : k;
    int64_t stride = panel_stride(panels, panel);
    block->next = gemm->b + panel_offset(panels, panel) + k * stride;
    block->next_bytes = min_i64(depth, panels->depth - k) * stride * sizeof(float);
}

/*
 * Multiplies one block of A by every panel, or is false if it is cancelled. Sums from earlier
 * blocks come in as the addend.
 */
static bool run_panels(const struct gemm *gemm, struct gemm_part part, int64_t k,
                       struct gemm_block *block)
{
    const struct panels *panels = &gemm->panels;
    int64_t k_end = k + block->taps * block->tap_depth;
    for (int64_t i = part.panel; i < part.panel_end; i++) {
        if (parallel_is_cancelled())
            return false;
        int64_t panel = gemm->is_reversed ? part.panel_end - 1 - (i - part.panel) : i;
        int64_t column = panel * panels->width, offset = part.row * gemm->c_stride + column;
        block->columns = panel_columns(panels, panel);
        block->b = gemm->b + panel_offset(panels, panel) + k * panel_stride(panels, panel);
        block->c = gemm->c + offset;
        block->epilogue = epilogue_at(gemm->epilogue, offset, column);
        if (k > 0)
            block->epilogue = (struct epilogue){NULL, block->c, gemm->epilogue.activation};
        if (k_end < panels->depth)
            block->epilogue.activation.kind = ACTIVATION_NONE;
        block->next_bytes = 0;
        if (block->rows >= LEAST_PREFETCHING_ROWS)
            look_ahead(gemm, part, panel, k, k_end, block);
        panels->routines->gemm(block);
    }
    return true;
}

void gemm_run_part(const struct gemm *gemm, struct gemm_part part)
{
    struct blocking blocking = blocking_of(gemm, part.row_end - part.row);
    int64_t row_offsets[GEMM_MAX_BLOCK_ROWS];
    struct gemm_block block = {.row_offsets = row_offsets, .c_stride = gemm->c_stride};
    for (; part.row < part.row_end; part.row += blocking.rows) {
        block.rows = min_i64(blocking.rows, part.row_end - part.row);
        gemm_locate_rows(&gemm->a, gemm->a.first_row + part.row, block.rows, row_offsets);
        if (gemm->a.live_taps)
            block.live_taps = gemm->a.live_taps + gemm->a.first_row + part.row;
        for (int64_t tap = 0; tap < gemm->a.taps; tap += blocking.taps) {
            block.first_tap = tap;
            block.taps = min_i64(blocking.taps, gemm->a.taps - tap);
            block.tap_offsets = gemm->a.tap_offsets + tap;
            for (int64_t at = 0; at < blocking.whole_tap_depth; at += blocking.tap_depth) {
                block.a = gemm->a.data + at;
                block.tap_depth = min_i64(blocking.tap_depth, blocking.whole_tap_depth - at);
                if (!run_panels(gemm, part, tap * blocking.whole_tap_depth + at, &block))
                    return;
            }
        }
    }
}

void gemm_run_here(const struct gemm *gemm)
{
    gemm_run_part(gemm, (struct gemm_part){0, gemm_row_count(&gemm->a), 0, gemm->panels.count});
}

struct job {
    const struct gemm *gemm;
    int64_t groups, a_step;
    gemm_runner *run;
    const void *context;
    int64_t rows, row_parts, panel_parts;
};

static void run_parts(const void *context, int64_t begin, int64_t end, int lane)
{
    const struct job *job = context;
    for (int64_t index = begin; index < end; index++) {
        int64_t across = index % job->panel_parts, group = index / job->panel_parts % job->groups;
        int64_t down = index / job->panel_parts / job->groups;
        struct gemm gemm = *job->gemm;
        int64_t column = group * gemm.panels.columns;
        gemm.a.data += group * job->a_step;
        gemm.b += group * gemm.panels.floats;
        gemm.c += column;
        gemm.epilogue = epilogue_at(gemm.epilogue, column, column);
        if (group + 1 < job->groups) {
            gemm.next = gemm.b + gemm.panels.floats;
            gemm.next_bytes = gemm.panels.floats * sizeof(float);
        }
        job->run(&gemm,
                 (struct gemm_part){part_start(job->rows, job->row_parts, down),
                                    part_start(job->rows, job->row_parts, down + 1),
                                    part_start(gemm.panels.count, job->panel_parts, across),
                                    part_start(gemm.panels.count, job->panel_parts, across + 1)},
                 lane, job->context);
    }
}

/*
 * Chooses the grid of parts whose slowest core ends first. A part pays for its arithmetic and for
 * fetching its rows of A and its columns of B, so parts come out about square.
 */
static void share_out(struct job *job, int64_t parts, int64_t lanes)
{
    const struct panels *panels = &job->gemm->panels;
    double least = -1;
    for (int64_t across = 1; across <= min_i64(parts, panels->count); across++) {
        int64_t down = clamp_i64(parts / (across * job->groups), 1, job->rows);
        if (across > 1 && down * job->groups < lanes && job->rows >= lanes * AMPLE_ROWS)
            break;
        double rows = (double)div_up(job->rows, down);
        double columns = (double)(div_up(panels->count, across) * panels->width);
        double cost = (double)div_up(down * across * job->groups, lanes) *
                      (rows * columns * MULTIPLY_ADD_COST + rows + 2 * columns);
        if (least < 0 || cost <= least) {
            least = cost;
            job->row_parts = down;
            job->panel_parts = across;
        }
    }
}

static void run_job(struct job job, const struct team *team)
{
    const struct gemm *gemm = job.gemm;
    int64_t groups = job.groups;
    job.rows = gemm_row_count(&gemm->a);
    job.row_parts = job.panel_parts = 1;
    double cost =
        (double)gemm->panels.floats * (double)groups * (1 + (double)job.rows * MULTIPLY_ADD_COST);
    share_out(&job, parallel_parts(team, cost), team_lanes(team));
    /* Groups share cache lines and pages, so they all take their turn at a few rows at a time. */
    if (groups > 1) {
        int64_t row_bytes = groups * (job.a_step + gemm->panels.columns) * (int64_t)sizeof(float);
        int64_t rows = max_i64(l2_cache_bytes() / 4 / row_bytes, 4 * LEAST_PART_ROWS);
        job.row_parts = max_i64(job.row_parts, job.rows / rows);
    }
    int64_t count = job.row_parts * groups * job.panel_parts;
    parallel_arithmetic(team, count, cost / (double)count, run_parts, &job);
}

static void run_plainly(const struct gemm *gemm, struct gemm_part part, int lane,
                        const void *context)
{
    (void)lane;
    (void)context;
    gemm_run_part(gemm, part);
}

void gemm_run(const struct gemm *gemm, int64_t groups, int64_t a_step, const struct team *team)
{
    run_job((struct job){gemm, groups, a_step, run_plainly}, team);
}

void gemm_share(const struct gemm *gemm, const struct team *team, gemm_runner *run,
                const void *context)
{
    run_job((struct job){gemm, 1, 0, run, context}, team);
}
