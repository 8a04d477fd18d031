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

/* Rows of A, found as in a gemm_block, times a whole panel. Sums are INT32 for bytes, else FP32. */
struct dot_block {
    int64_t rows, taps, tap_words;
    const char *a;
    const int64_t *row_offsets, *tap_offsets;
    const struct dot_panel *panel;
    const void *start; /* what each row's sums start from, in whole vectors */
    void *sums;        /* DOT_MAX_COLUMNS from row to row */

    /* Memory to bring into the cache meanwhile, a step for each word of each tile. */
    uintptr_t next, next_step;

    /*
     * Also to bring in: the floats that the sums will go to or be added to, unless the step is 0.
     */
    uintptr_t result, result_step;
};

/* A microkernel. Bytes of A are unsigned, and those of B signed. */
struct dots {
    const char *name;
    int item_bytes, lanes, panel_columns, tile_rows;
    bool is_short; /* its sums pass through 16 bits, so it needs spills */
    void (*multiply)(const struct dot_block *block);
};

/* Emulated, and then with the instructions themselves. */
extern const struct dots byte_dots_generic, byte_dots_avx2, byte_dots_avx512;
extern const struct dots bf16_dots_generic, bf16_dots_avx2, bf16_dots_avx512;
extern const struct dots byte_dots_vnni_avx2, byte_dots_vnni_avx512, bf16_dots_native_avx512;

/* How bytes stand for whole numbers. With its top bit flipped, an INT8 is a UINT8 128 greater. */
struct levels {
    int flip, zero;
};

static inline struct levels levels_of(enum dtype dtype, int zero_point)
{
    int flip = dtype == DTYPE_I8 ? 0x80 : 0;
    return (struct levels){flip, zero_point + flip};
}

/* The sums of a dot_block, and what becomes of them. Lists by column have DOT_MAX_COLUMNS. */
struct sum_block {
    void *sums;
    int64_t rows, columns;
    const float *scales; /* NULL if the sums are FP32, and have their bias already */
    struct epilogue epilogue;
    struct levels levels;
    void *output;
    int64_t stride;

    /* If each row of A has a scaling of its own: those, and the sum of each column's weights. */
    const struct scaling *scalings;
    const float *weight_sums;
};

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

    /* Subtracts row_sums[row] * zeros[column] from the sums of a dot_block. */
    void (*subtract_zeros)(void *sums, int64_t rows, int64_t columns, const int32_t *row_sums,
                           const int32_t *zeros);
    void (*store_floats)(const struct sum_block *block);
    void (*store_bf16)(const struct sum_block *block);  /* of FP32 sums, with no addend */
    void (*store_bytes)(const struct sum_block *block); /* no addend, and only a clip */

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

    /* For a `struct staging`. Both work in place too. */
    void (*flip_bytes)(const void *from, void *to, int64_t count);
    void (*round_to_bf16)(const void *from, void *to, int64_t count);
};

extern const struct narrow_routines narrow_routines_generic, narrow_routines_avx2,
    narrow_routines_avx512;

#endif
