/*
 * The inner loops, of which each instruction set has its own copy. They run on the calling thread,
 * allocate nothing, and need no alignment. Offsets and strides count floats.
 */
#ifndef INFERD_CPU_ROUTINES_H
#define INFERD_CPU_ROUTINES_H

#include "engine/ops/common/window.h"
#include "engine/ops/fused/chain.h"

#include <string.h>

enum { MAX_PANEL_COLUMNS = 256, GEMM_MAX_BLOCK_DEPTH = 512 };

/* Fewer rows of A read B as fast as it comes, and prefetching only gets in their way. */
enum { LEAST_PREFETCHING_ROWS = 3 };

/* What becomes of a sum: activation(sum + bias[column] + addend). Both may be NULL. */
struct epilogue {
    const float *bias;
    const float *addend; /* laid out as the result is, and may be the result's own memory */
    struct activation activation;
};

/*
 * Rows of A times a piece of one panel of B. Row r of A is made of `taps` runs of `tap_depth`
 * floats, which start at a + row_offsets[r] + tap_offsets[t].
 */
struct gemm_block {
    int64_t rows, columns, taps, tap_depth;
    const float *a;
    const int64_t *row_offsets, *tap_offsets;
    const float *b; /* taps * tap_depth rows, each of `columns` rounded up to whole vectors */
    float *c;
    int64_t c_stride;
    struct epilogue epilogue;

    /* Memory to bring into the cache meanwhile: the piece of B that comes next. */
    const void *next;
    int64_t next_bytes;

    /* Optional, for each row: bit `first_tap + t` is clear if tap t is zeros, and lies nowhere. */
    const uint32_t *live_taps;
    int64_t first_tap;
};

static inline bool tap_is_live(const struct gemm_block *block, int64_t row, int64_t tap)
{
    return !block->live_taps || block->live_taps[row] >> (block->first_tap + tap) & 1;
}

/*
 * The weights of a direct convolution: [vector of outputs][row of the window][input of the group]
 * [tap in the row][lane]. A vector has `joined` whole groups or, if that is 1, a piece of one.
 */
struct filter {
    const float *weights;
    int64_t taps, groups, group_inputs, group_outputs, joined;
};

/* For the paired product. Its panels are so many vectors wide. */
enum { PAIRED_VECTORS = 3, PAIRED_TILE_ROWS = 6, PAIRED_MAX_DEPTH = 528 };

/* A packed matrix, and its tables. Those of columns have room for whole panels. */
struct balance {
    int64_t depth, columns, block_depth;
    float *panels;
    float *column_scales;
    float *products; /* for each block of the depth and each column, the sum of b0 b1 */
    float *row_scales;
};

/* A block of the depth of a row of A, which times `scale` is that row times the row scales of B. */
struct paired_row {
    _Alignas(64) float x[PAIRED_MAX_DEPTH];
    float scale, product;
    bool is_paired;
};

/* Such rows times a piece of one panel. */
struct paired_block {
    const struct paired_row *rows;
    int64_t row_count, depth, columns;
    const float *b, *scales, *products;
    float *c;
    int64_t c_stride;
    struct epilogue epilogue;
    const float *next; /* the piece to bring into the cache meanwhile */
};

/* One output row of a window that slides over channels-last pixels. */
struct window_row {
    const struct window_axis *axis;      /* the one along the row */
    int64_t channels;                    /* of the output */
    int64_t input_stride, output_stride; /* from pixel to pixel */
    int64_t input_count;                 /* the rows under the window that are not padding */
    const float **inputs;
    float *output;

    /* Convolution. */
    struct filter filter;
    int64_t *first_taps; /* for each input row */
    struct epilogue epilogue;

    /* Average pooling. */
    int64_t counted_rows;
    bool counts_padding;
};

/*
 * Winograd's F(side x side, 3x3) turns a square of side + 2 pixels into as many points, multiplies
 * point by point, and turns the products into a square of `side` pixels. With a stride of 2, the
 * even pixels of a line of 5 need three products for two outputs, and the odd ones two.
 */
enum winograd_form { WINOGRAD_NONE, WINOGRAD_2, WINOGRAD_4, WINOGRAD_STRIDED };

/* Along one axis. */
struct winograd_sizes {
    int side, stride, points, weights;
};

static inline struct winograd_sizes winograd_sizes(enum winograd_form form)
{
    return form == WINOGRAD_2         ? (struct winograd_sizes){2, 1, 4, 4}
           : form == WINOGRAD_4       ? (struct winograd_sizes){4, 1, 6, 6}
           : form == WINOGRAD_STRIDED ? (struct winograd_sizes){2, 2, 5, 4}
                                      : (struct winograd_sizes){1, 1, 3, 3};
}

struct winograd_tile {
    enum winograd_form form;
    int64_t channels;
    float *points; /* each has all the channels */
    int64_t point_stride;

    /* The square's first pixel is at this offset, though it may be padding. */
    int64_t offset, row_stride, pixel_stride;
    uint32_t rows, columns; /* a bit for each that lies in the image */
    bool is_direct;         /* its first rows and columns of points are the results themselves */
};

/* A panel of transformed weights: for each of their points, a row of `stride` floats for each
 * channel. */
struct winograd_panel {
    const float *weights;
    int64_t point_stride, stride;
};

/* The output is dense. An operand's step from column to column is 1, or 0 to repeat an element. */
struct binary_block {
    enum binary_kind kind;
    int64_t rows, columns;
    struct operand {
        const float *data;
        int64_t stride, step;
    } a, b;
    float *output;
};

enum comparison { COMPARISON_LESS, COMPARISON_LESS_EQUAL, COMPARISON_EQUAL };

/* Places along one axis of an image, and what each counts for. */
struct samples_along {
    int64_t count;
    int64_t *offsets;
    float *weights;
};

/* For resizing rows, where each vector of outputs reads no more than a vector of inputs. */
struct stretching {
    int64_t inputs, outputs, taps;
    int64_t *starts; /* of those inputs */
    int32_t *places; /* [vector][tap][lane], from the start; -1 where an output has no such tap */
    float *weights;  /* the same */
};

enum { INFINITY_BITS = 0x7f800000 };

/* An integer that is greater for a more wanted float. Zeros are equal, and NaN is the greatest. */
static inline int32_t merit_of(float x, bool wants_least)
{
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t magnitude = bits & INT32_MAX;
    int32_t merit = magnitude > INFINITY_BITS ? INT32_MAX : bits < 0 ? -magnitude : magnitude;
    return wants_least ? ~merit : merit;
}

enum reduction_kind {
    REDUCTION_SUM,
    REDUCTION_MEAN, /* a sum whose `scale` is one over its length; equal terms give just that term
                     */
    REDUCTION_SUM_OF_MAGNITUDES,
    REDUCTION_SUM_OF_SQUARES,
    REDUCTION_MAX,
    REDUCTION_MIN,
    REDUCTION_LOG_SUM_EXP
};

/* Makes one result of each row, or of each column, and multiplies it by `scale`. */
struct reduction_block {
    enum reduction_kind kind;
    const float *input;
    int64_t rows, columns, stride;
    float scale;
    float *output;
};

struct strided {
    const float *data;
    int64_t row_stride, column_stride;
};

/* The most vectors of queries in a block, and the most keys whose scores exist at once. */
enum { ATTENTION_VECTORS = 3, ATTENTION_KEYS = 64 };

/* y = Softmax(scale * q k' + mask) v', for some queries of one head. Rows of q and y are dense. */
struct attention_block {
    int64_t queries, keys, depth, width;
    const float *q;
    int64_t q_stride;
    struct strided k, v, mask; /* the mask's column_stride is 0 or 1 */
    float *y;
    int64_t y_stride;
    float scale;
    bool nan_to_zero;
    int64_t near_key; /* one that the mask is likely to show, to begin with */

    /*
     * ATTENTION_VECTORS vectors for each of ATTENTION_KEYS, the depth, and the width in eights; or,
     * if that is more, a float for each key, in whole vectors.
     */
    float *scratch;
};

/*
 * One step of some units of one row of a recurrent layer. Both sets of sums are [gate][unit], with
 * their biases added, and CELL_UNITS from gate to gate.
 */
enum { CELL_UNITS = 64 };

/* Without linear_before_reset, a GRU's last product needs its reset gate: it takes two stages. */
enum cell_stage {
    CELL_STAGE_RNN,
    CELL_STAGE_LSTM,
    CELL_STAGE_GRU,
    CELL_STAGE_GRU_RESET,
    CELL_STAGE_GRU_UPDATE
};

struct cell_form {
    struct activation functions[3]; /* ONNX's f, g and h */
    float clip;
    bool input_forget;
    int64_t peephole_stride; /* from gate to gate */
};

struct cell_step {
    enum cell_stage stage;
    const struct cell_form *form;
    int64_t units;
    const float *input_sums, *hidden_sums;
    const float *last_hidden;
    float *hidden;          /* CELL_STAGE_GRU_RESET writes the last state times the reset gate */
    float *memory;          /* an LSTM's cell state, which is updated in place */
    const float *peepholes; /* may be NULL */
};

/*
 * The top of a tree, every split of which is tried on every row, as in QuickScorer. Its exits are
 * bits, from left to right. A key above a split's threshold closes the exits of its left side, and
 * a row leaves by the first that is open. Each word of bits has the splits that bear on it.
 */
enum { CROWN_WORD_BITS = 32 };

struct crown_split {
    int32_t column, threshold;
    uint32_t closes;
};

struct crown_word {
    int32_t exits[CROWN_WORD_BITS]; /* the result for each */
    const struct crown_split *splits;
    int32_t split_count;
};

struct crown {
    const struct crown_word *words;
    int32_t word_count;
    bool adds_weights; /* the results are floats, which are added to those that are there */
};

/* In those that have `x` and `y`, the two may be the same. */
struct routines {
    int lanes;         /* floats in a vector */
    int panel_columns; /* the most that a gemm_block may have */
    bool needs_blas;

    void (*gemm)(const struct gemm_block *block);
    /*
     * These three exist only with AVX-512. The first says whether the weights can be paired, and
     * its scratch has a vector for each of their rows.
     */
    bool (*balance)(const struct balance *balance, float *scratch);
    void (*scale_row)(const float *x, const float *next, const float *scales, int64_t depth,
                      bool can_pair, struct paired_row *row);
    void (*paired)(const struct paired_block *block);
    void (*direct)(const struct window_row *rows, int count);
    void (*winograd_weights)(const struct winograd_tile *tile, const float *taps);
    /* False if a pixel is so large, or not a number, that it would spoil those around it. */
    bool (*winograd_input)(const struct winograd_tile *tile, const float *image);
    /* For such a tile of the input: puts plain sums in its points, for the columns of a panel. */
    void (*winograd_direct)(const struct winograd_tile *tile, const float *image,
                            const struct winograd_panel *panel);
    /* Of activations, it applies only a clip. */
    void (*winograd_output)(const struct winograd_tile *tile, float *image,
                            const struct epilogue *epilogue);
    void (*max_pool)(const struct window_row *rows, int count);
    void (*average_pool)(const struct window_row *rows, int count);

    void (*cell)(const struct cell_step *step);

    void (*activate)(const struct activation *activation, const float *x, float *y, int64_t rows,
                     int64_t columns, int64_t stride);
    void (*unary)(const struct unary *unary, const float *x, float *y, int64_t count);
    void (*binary)(const struct binary_block *block);

    /* From FP16, BF16, BOOL, UINT8, INT8, INT32 or INT64; and to FP16. Both round as Cast does. */
    void (*to_floats)(enum dtype dtype, const void *x, float *y, int64_t count);
    void (*to_halves)(const float *x, uint16_t *y, int64_t count);

    /* An operand whose step is 0 has one element. `choose` serves any type of four bytes. */
    void (*compare)(enum comparison kind, const float *a, int64_t a_step, const float *b,
                    int64_t b_step, uint8_t *y, int64_t count);
    void (*choose)(const uint8_t *condition, const uint32_t *a, int64_t a_step, const uint32_t *b,
                   int64_t b_step, uint32_t *y, int64_t count);

    /* The weighted sum of the channels-last pixels where some rows and columns cross. */
    void (*sample)(const float *image, const struct samples_along *rows,
                   const struct samples_along *columns, int64_t channels, float *output);

    /* The weighted sum of one or more dense rows. */
    void (*blend)(const float *rows, const float *weights, int64_t count, int64_t columns,
                  float *output);

    void (*stretch)(const struct stretching *table, const float *x, float *y, int64_t rows);

    void (*reduce_rows)(const struct reduction_block *block);
    void (*reduce_columns)(const struct reduction_block *block);
    /* Down each column. The stride may be negative. */
    void (*running_sums)(const float *x, float *y, int64_t rows, int64_t columns, int64_t stride,
                         bool is_exclusive);
    /* Each of some dense rows. `scale` and `shift` may be NULL. */
    void (*normalize)(const float *x, float *y, int64_t rows, int64_t columns, const float *scale,
                      const float *shift, float epsilon);
    void (*softmax_row)(const float *x, float *y, int64_t count, bool is_log);
    void (*softmax_columns)(const float *x, float *y, int64_t rows, int64_t columns, int64_t stride,
                            bool is_log);
    void (*attend)(const struct attention_block *block);

    /* The first place with more than this merit, or `count`; and the best row of each column. */
    int64_t (*find_better)(const float *x, int64_t count, int32_t merit, bool wants_least);
    void (*find_best_rows)(const float *x, int64_t rows, int64_t columns, int64_t stride,
                           bool wants_least, int64_t *places);

    /* These two read and write whole vectors. The first is key_of() of trees/layout.h, in place. */
    void (*order_keys)(int32_t *keys, int64_t count, int32_t missing_key);
    void (*descend)(const struct crown *crown, const int32_t *keys, int64_t stride, int64_t rows,
                    void *results);

    /*
     * These move bits unchanged, so they serve any type of four bytes. `from` has rows x columns.
     */
    void (*copy)(const float *from, int64_t from_stride, float *to, int64_t to_stride, int64_t rows,
                 int64_t columns);
    void (*transpose)(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                      int64_t rows, int64_t columns);
};

extern const struct routines routines_generic, routines_avx2, routines_avx512;

#endif
