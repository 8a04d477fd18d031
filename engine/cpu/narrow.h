/* The inner loops for bytes and BF16, on the terms of routines.h. Offsets count elements. */
#ifndef INFERD_CPU_NARROW_H
#define INFERD_CPU_NARROW_H

#include "engine/cpu/routines.h"
#include "engine/ops/fused/dynamic.h"

/* The depth of a product goes by in words, of four bytes or two BF16. */
enum { WORD_BYTES = 4, DOT_MAX_VECTORS = 4, DOT_MAX_LANES = 16, DOT_MAX_COLUMNS = 64 };

/* Weights that were taken out of a panel, as they would overflow 16 bits there: a vector each. */
struct spills {
    int64_t count;
    struct spill_place {
        int32_t tap, word;
    } * places;
    char *weights;
};

/* Some columns of a packed matrix: `vectors` vectors for each word of the depth. */
struct dot_panel {
    int vectors;
    char *weights;
    bool adds_doubles; /* two words at a time fit in 16 bits */
    struct spills spills[DOT_MAX_VECTORS];
};

/* How bytes stand for whole numbers. With its top bit flipped, an INT8 is a UINT8 128 greater. */
struct levels {
    int flip, zero;
};

static inline struct levels levels_of(enum dtype dtype, int zero_point)
{
    int flip = dtype == DTYPE_I8 ? 0x80 : 0;
    return (struct levels){flip, zero_point + flip};
}

/*
 * What becomes of a product's sums, which are INT32 for bytes and else FP32. Lists by column have
 * DOT_MAX_COLUMNS to spare.
 */
struct dot_output {
    enum dtype dtype; /* INT32 takes the sums as they are. Bytes are as in fused_integer.h */
    void *data;
    int64_t stride;
    const void *start; /* by column: what the sums start from */

    /* Optional. A sum loses row_sums[row] * w_zeros[column]. */
    const int32_t *row_sums, *w_zeros;

    /* Optional, for FP32: a scaling for each row of A, and the sum of each column's weights. */
    const struct scaling *scalings;
    const float *weight_sums;

    const float
        *scales; /* by column, as is the bias; INT32 sums must have both, and FP32 neither */
    struct epilogue epilogue;
    struct levels levels;
};

/*
 * Rows of A, found as in a gemm_block, times a whole panel. The output starts at this block. Of its
 * activations, a microkernel applies only a clip.
 */
struct dot_block {
    int64_t rows, columns, taps, tap_words;
    const char *a;
    const int64_t *row_offsets, *tap_offsets;
    const struct dot_panel *panel;
    struct dot_output output;

    /* Memory to bring into the cache meanwhile, a step for each word of each tile. */
    uintptr_t next, next_step;
};

/* Of a depthwise filter, in all its pieces. */
enum { SLIDE_MAX_LINES = 32 };

/* Some output lines of one image, for up to 4 * lanes of its channels. It is read in whole words.
 */
struct slide_block {
    struct window_axis high, wide;
    int64_t channels, pieces;
    int64_t first_line, end_line, columns;
    const uint8_t *image, *padding; /* the second is as long as a line */
    const void *weights;            /* four vectors for each four lines, and each tap along them */
    struct dot_output output;       /* as in a dot_block */
};

/* A microkernel. Bytes of A are unsigned, and those of B signed. */
struct dots {
    int item_bytes, lanes, panel_columns, tile_rows;
    bool is_short; /* its sums pass through 16 bits, so it needs spills */
    void (*multiply)(const struct dot_block *block);

    void (*slide)(const struct slide_block *block); /* for bytes */

    /* For BF16: rounds floats, for a `struct staging`. It works in place too. */
    void (*round)(const void *from, void *to, int64_t count);
};

/* Emulated, and then with the instructions themselves. */
extern const struct dots byte_dots_generic, byte_dots_avx2, byte_dots_avx512;
extern const struct dots bf16_dots_generic, bf16_dots_avx2, bf16_dots_avx512;
extern const struct dots byte_dots_vnni_avx2, byte_dots_vnni_avx512, bf16_dots_native_avx512;

/* round(a * a_scale + b * b_scale), clipped. */
struct byte_sum {
    struct levels a, b, y;
    float a_scale, b_scale;
    struct activation clip;
};

/* One output row of a MaxPool over channels-last bytes. */
struct byte_pool_row {
    const struct window_axis *axis; /* the one along the row */
    int64_t channels;
    int flip;
    const uint8_t *image;
    const struct window_tap *inputs; /* the rows of the image that lie under the window */
    int64_t input_count;
    uint8_t *output;
};

struct narrow_routines {
    const struct dots *byte_dots, *bf16_dots; /* the emulated ones */

    /* Whether a vector of weights, alone or with another, can take a sum past 16 bits. */
    bool (*may_overflow)(const void *weights, const void *more);

    void (*quantize)(const float *x, uint8_t *y, int64_t count, float scale, struct levels levels);
    void (*dequantize)(const uint8_t *x, float *y, int64_t count, float scale,
                       struct levels levels);
    void (*widen_range)(const float *x, int64_t count, float *least, float *greatest);
    struct extent (*find_extent)(const float *x, int64_t count);
    void (*round_floats)(const float *x, uint8_t *y, int64_t count, struct scaling scaling);
    /* Both, for each row. The rows of `y` are dense. */
    void (*round_rows)(const float *x, const int64_t *offsets, int64_t rows, int64_t columns,
                       uint8_t *y, struct scaling *scalings);
    void (*add_bytes)(const struct byte_sum *sum, const uint8_t *a, const uint8_t *b, uint8_t *y,
                      int64_t count);
    void (*max_bytes)(const struct byte_pool_row *row);

    /* For a `struct staging`. */
    void (*flip_bytes)(const void *from, void *to, int64_t count);
};

extern const struct narrow_routines narrow_routines_generic, narrow_routines_avx2,
    narrow_routines_avx512;

#endif
