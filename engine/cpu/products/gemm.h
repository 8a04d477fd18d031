/*
 * The one matrix product, C = epilogue(A * B), which MatMul and every convolution are put in terms
 * of. A is read where it lies. B is packed: cut into panels of a few vectors' width, each stored
 * row after row.
 */
#ifndef INFERD_CPU_PRODUCTS_GEMM_H
#define INFERD_CPU_PRODUCTS_GEMM_H

#include "engine/cpu/kernels.h"

enum { GEMM_MAX_BLOCK_ROWS = 512, GEMM_MAX_ROW_RANK = 4 };

/* The layout of a packed matrix. Its depth and columns are above 0. */
struct panels {
    const struct routines *routines;
    int64_t depth, columns;
    int64_t count, width; /* the last panel may be narrower */
    int64_t floats;
};

struct panels panels_of(const struct routines *routines, int64_t depth, int64_t columns);

static inline int64_t panel_columns(const struct panels *panels, int64_t panel)
{
    return min_i64(panels->width, panels->columns - panel * panels->width);
}

/* From one row of a panel to the next. The floats past its columns are 0. */
static inline int64_t panel_stride(const struct panels *panels, int64_t panel)
{
    return (panel_columns(panels, panel) + panels->routines->lanes - 1) & -panels->routines->lanes;
}

static inline int64_t panel_offset(const struct panels *panels, int64_t panel)
{
    return panel * panels->width * panels->depth;
}

/* Packs a matrix that has depth x columns, or if `is_transposed` columns x depth. */
void panels_pack(const struct panels *panels, const float *matrix, int64_t stride,
                 bool is_transposed, float *packed);

/*
 * Ends the `prepare` of any kernel that multiplies. A state that is not set becomes the routines.
 */
bool gemm_prepare(struct preparation *preparation);

/*
 * Where the elements of A are. Its rows are the points of a grid, such as the pixels of a batch.
 * A row is made of `taps` runs of equal length, such as the pixels under a window.
 */
struct gemm_input {
    const float *data;
    int rank;
    int64_t counts[GEMM_MAX_ROW_RANK], strides[GEMM_MAX_ROW_RANK];
    int64_t taps;
    const int64_t *tap_offsets;
    int64_t first_row;         /* the one that makes row 0 of C; for gemm_run_part only */
    const uint32_t *live_taps; /* optional, for each row: a bit for each tap that is not zeros */
};

/* An ordinary matrix. */
struct gemm_input gemm_matrix(const float *data, int64_t rows, int64_t stride);

int64_t gemm_row_count(const struct gemm_input *a);

/* Lists where `count` rows start. */
void gemm_locate_rows(const struct gemm_input *a, int64_t first, int64_t count, int64_t *offsets);

struct gemm {
    struct gemm_input a;
    struct panels panels;
    const float *b;
    float *c;
    int64_t c_stride;
    struct epilogue epilogue;

    /* Optional: what to prefetch during the last block. */
    const void *next;
    int64_t next_bytes;

    bool is_reversed; /* takes the panels from the last, for rows too few to prefetch */
};

/* Prefetches what follows the weights of these groups, which is usually the next layer's. */
static inline void gemm_look_past(struct gemm *gemm, int64_t groups)
{
    gemm->next = gemm->b + groups * gemm->panels.floats;
    gemm->next_bytes = INT32_MAX;
}

/* A rectangle of C, in rows and panels. */
struct gemm_part {
    int64_t row, row_end, panel, panel_end;
};

/* On the calling thread, whose denormals are already flushed. */
void gemm_run_here(const struct gemm *gemm);
void gemm_run_part(const struct gemm *gemm, struct gemm_part part);

/*
 * On a team. Each group after the first has the next packed matrix and the next columns of C, and
 * its A lies `a_step` further on.
 */
void gemm_run(const struct gemm *gemm, int64_t groups, int64_t a_step, const struct team *team);

/* Cuts a product of one group into parts as gemm_run does, for another function to run. */
typedef void gemm_runner(const struct gemm *gemm, struct gemm_part part, int lane,
                         const void *context);
void gemm_share(const struct gemm *gemm, const struct team *team, gemm_runner *run,
                const void *context);

#endif
