/*
 * LowBitMatMul. The weights stay packed, in strips. A few rows are multiplied as the codes are
 * decoded. For more, a piece of a panel is decoded into the cache, and the FP32 product takes over.
 */
#include "engine/cpu/low_bit.h"
#include "engine/cpu/narrow/extensions.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/gemm.h"
#include "engine/ops/network/low_bit.h"

enum { MOST_DIRECT_ROWS = 8, PIECE_DEPTH = 256, MOST_BYTE_ROWS = 192 };

struct layer {
    const struct low_bit_routines *low_bit;
    struct strip_form form; /* its depth is filled out to whole blocks */
    struct panels panels;
    const float *strips;
    bool rounds_input;
};

static const struct low_bit_routines *low_bit_routines_of(const struct backend *backend)
{
#if defined(__x86_64__)
    const struct dots *dots = byte_dots_of(backend);
    if (dots->lanes == 16)
        return dots == &byte_dots_vnni_avx512 ? &low_bit_vnni_avx512 : &low_bit_avx512;
    if (dots->lanes == 8)
        return dots == &byte_dots_vnni_avx2 ? &low_bit_vnni_avx2 : &low_bit_avx2;
#endif
    (void)backend;
    return &low_bit_generic;
}

static bool accepts(const struct node *node)
{
    if (!node_is(node, "LowBitMatMul") || !low_bit_is_constant(node) ||
        value_rank(node->outputs[0]) == RANK_UNKNOWN)
        return false;
    struct low_bit_matrix matrix = low_bit_matrix_of(node, NULL);
    /* In a longer block, a sum of products of bytes could overflow. */
    return matrix.rows > 0 && matrix.block_size <= INT32_MAX / (UINT8_MAX * INT8_MAX) &&
           matrix.row_bytes * 8 == matrix.blocks * matrix.block_size * matrix.bits;
}

static void pack_column(const struct low_bit_matrix *matrix, const struct strip_form *form,
                        int64_t column, int64_t lanes, float *to)
{
    const uint8_t *codes = (const uint8_t *)matrix->codes->data + column * matrix->row_bytes;
    const float *scales = (const float *)matrix->scales->data + column * matrix->blocks;
    for (int64_t block = 0; block < matrix->blocks; block++) {
        *to = scales[block];
        to += lanes;
        if (form->has_offsets) {
            *to = -scales[block] * low_bit_zero(matrix, column, block);
            to += lanes;
        }
        for (int64_t i = 1 + form->has_offsets; i < form->block_vectors; i++, to += lanes) {
            memcpy(to, codes, sizeof *to);
            codes += sizeof *to;
        }
    }
}

/* The scales and zero points go into the strips too, so the layout names them. */
static float *find_strips(struct preparation *preparation, const struct layer *layer, bool *is_new)
{
    struct value *const *in = preparation->node->inputs;
    const char *layout =
        arena_printf(preparation->arena, "strips %d %d %d", layer->form.bits,
                     in[LOW_BIT_SCALES]->id, in[LOW_BIT_ZEROS] ? in[LOW_BIT_ZEROS]->id : -1);
    preparation->packed_inputs |= INPUT(LOW_BIT_SCALES) | INPUT(LOW_BIT_ZEROS);
    return pack_floats(preparation, LOW_BIT_CODES, layout, layer->form.block_size,
                       round_up(layer->panels.columns, layer->panels.routines->lanes) *
                           layer->form.vectors,
                       is_new);
}

static bool prepare(struct preparation *preparation)
{
    struct low_bit_matrix matrix = low_bit_matrix_of(preparation->node, NULL);
    const struct routines *routines = routines_of(preparation->backend);
    int64_t lanes = routines->lanes, depth = matrix.blocks * matrix.block_size;
    int64_t block_vectors = 1 + (matrix.zeros != NULL) + matrix.block_size * matrix.bits / 32;
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    *layer = (struct layer){low_bit_routines_of(preparation->backend),
                            {matrix.bits, depth, matrix.block_size, matrix.zeros != NULL,
                             matrix.codebook, block_vectors, matrix.blocks * block_vectors},
                            panels_of(routines, depth, matrix.rows),
                            .rounds_input = attr_int(preparation->node, "rounds_input")};
    preparation->state = layer;
    bool is_new;
    float *strips = find_strips(preparation, layer, &is_new);
    if (!(layer->strips = strips))
        return false;
    for (int64_t column = 0; is_new && column < matrix.rows; column++) {
        float *strip = strips + column / lanes * lanes * layer->form.vectors;
        if (column % lanes == 0)
            memset(strip, 0, lanes * layer->form.vectors * sizeof *strip);
        pack_column(&matrix, &layer->form, column, lanes, strip + column % lanes);
    }
    return layer->rounds_input || gemm_prepare(preparation);
}

struct run {
    const struct layer *layer;
    const float *a;
    int8_t *bytes;
    struct rounded_block *blocks;
    float *pieces; /* one for each lane */
};

static void multiply_directly(const struct gemm *gemm, struct gemm_part part, int lane,
                              const void *context)
{
    (void)lane;
    const struct run *run = context;
    const struct layer *layer = run->layer;
    const struct strip_form *form = &layer->form;
    for (int64_t row = part.row; row < part.row_end; row += MOST_BYTE_ROWS) {
        for (int64_t panel = part.panel; panel < part.panel_end && !parallel_is_cancelled();
             panel++) {
            int64_t column = panel * layer->panels.width, at = row * gemm->c_stride + column;
            (run->bytes ? layer->low_bit->multiply_bytes
                        : layer->low_bit->multiply)(&(struct strip_product){
                form, layer->strips + column * form->vectors,
                min_i64(MOST_BYTE_ROWS, part.row_end - row), panel_columns(&layer->panels, panel),
                run->bytes ? (const void *)(run->bytes + row * form->depth)
                           : run->a + row * form->depth,
                run->bytes ? run->blocks + row * (form->depth / form->block_size) : NULL,
                gemm->c + at, gemm->c_stride, epilogue_at(gemm->epilogue, at, column)});
        }
    }
}

/* Some rows by a piece of a panel, from `k` on. The sums of earlier pieces are the addend. */
static void multiply_piece(const struct gemm *whole, const struct layer *layer,
                           struct gemm_part part, int64_t k, float *piece)
{
    const struct panels *panels = &layer->panels;
    int64_t end = min_i64(k + PIECE_DEPTH, panels->depth), column = part.panel * panels->width;
    int64_t stride = panel_stride(panels, part.panel), at = part.row * whole->c_stride + column;
    for (int64_t i = 0; i < stride; i += panels->routines->lanes)
        layer->low_bit->unpack(&layer->form, layer->strips + (column + i) * layer->form.vectors, k,
                               end, piece + i, stride);
    struct gemm gemm = {gemm_matrix(whole->a.data + part.row * panels->depth + k,
                                    part.row_end - part.row, panels->depth),
                        panels_of(panels->routines, end - k, panel_columns(panels, part.panel)),
                        piece,
                        whole->c + at,
                        whole->c_stride,
                        epilogue_at(whole->epilogue, at, column)};
    if (k > 0)
        gemm.epilogue = (struct epilogue){NULL, gemm.c, gemm.epilogue.activation};
    if (end < panels->depth)
        gemm.epilogue.activation.kind = ACTIVATION_NONE;
    gemm_run_here(&gemm);
}

static void multiply_in_pieces(const struct gemm *gemm, struct gemm_part part, int lane,
                               const void *context)
{
    const struct run *run = context;
    float *piece = run->pieces + lane * PIECE_DEPTH * gemm->panels.width;
    int64_t rows = part.row_end - part.row, count = div_up(rows, l2_cache_bytes() / 4096);
    for (int64_t i = 0; i < count; i++)
        for (int64_t k = 0; k < gemm->panels.depth; k += PIECE_DEPTH)
            for (int64_t panel = part.panel; panel < part.panel_end && !parallel_is_cancelled();
                 panel++)
                multiply_piece(gemm, run->layer,
                               (struct gemm_part){part.row + part_start(rows, count, i),
                                                  part.row + part_start(rows, count, i + 1), panel},
                               k, piece);
}

static void round_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct run *run = context;
    const struct strip_form *form = &run->layer->form;
    for (int64_t row = begin; row < end; row++)
        run->layer->low_bit->round_row(form, run->a + row * form->depth,
                                       run->bytes + row * form->depth,
                                       run->blocks + row * (form->depth / form->block_size));
}

/* X, with zeros to fill out the last block of each row. */
static const float *whole_blocks(const struct call *call, int64_t rows, int64_t depth)
{
    const struct layer *layer = call->state;
    int64_t stride = layer->form.depth;
    if (depth == stride)
        return input_floats(call, LOW_BIT_X);
    float *a = call_scratch(call, rows, stride * sizeof *a);
    if (a)
        layer->panels.routines->copy(input_floats(call, LOW_BIT_X), depth,
                                     memset(a, 0, rows * stride * sizeof *a), stride, rows, depth);
    return a;
}

static bool run_layer(const struct call *call)
{
    const struct layer *layer = call->state;
    const struct shape *x = &call->in[LOW_BIT_X]->shape;
    int64_t rows = shape_span(x, 0, x->rank - 1), depth = layer->form.depth;
    struct run run = {layer, whole_blocks(call, rows, x->dims[x->rank - 1])};
    if (!run.a)
        return false;
    if (layer->rounds_input) {
        if (!(run.bytes = call_scratch(call, rows, depth)) ||
            !(run.blocks =
                  call_scratch(call, rows * (depth / layer->form.block_size), sizeof *run.blocks)))
            return false;
        parallel_arithmetic(call->team, rows, 2 * (double)depth, round_rows, &run);
    } else if (rows > MOST_DIRECT_ROWS &&
               !(run.pieces = call_scratch(call, PIECE_DEPTH * layer->panels.width,
                                           team_lanes(call->team) * sizeof(float)))) {
        return false;
    }
    struct gemm gemm = {
        gemm_matrix(run.a, rows, depth), layer->panels,    layer->strips, call->out[0]->data,
        layer->panels.columns,           epilogue_of(call)};
    gemm_share(&gemm, call->team, run.pieces ? multiply_in_pieces : multiply_directly, &run);
    return true;
}

const struct kernel cpu_low_bit = {"low-bit-matmul",     accepts, prepare, NULL, run_layer,
                                   INPUT(INPUT_RESIDUAL)};
