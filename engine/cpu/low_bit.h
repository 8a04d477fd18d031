/* The inner loops for weights of a few bits, on the terms of routines.h. */
#ifndef INFERD_CPU_LOW_BIT_H
#define INFERD_CPU_LOW_BIT_H

#include "engine/cpu/routines.h"

/*
 * As many columns as a vector has lanes. For each block of the depth it has a vector of scales,
 * then one of offsets if it has any, and then the words of codes, a word to a lane. A weight is its
 * level times the scale, plus the offset. With no offsets, the middle code is 0.
 */
struct strip_form {
    int bits;
    int64_t depth, block_size;
    bool has_offsets;
    const float *codebook;          /* optional: the level of each code of 4 bits */
    int64_t block_vectors, vectors; /* in a block, and in the strip */
};

/* A block of a row of A that is rounded to bytes. */
struct rounded_block {
    float scale, sum; /* of the numbers that the bytes stand for */
};

/* Rows of A times some strips. Each row is whole blocks. */
struct strip_product {
    const struct strip_form *form;
    const float *strips;
    int64_t rows, columns;
    const void *a; /* floats or bytes */
    const struct rounded_block *blocks;
    float *c;
    int64_t c_stride;
    struct epilogue epilogue;
};

struct low_bit_routines {
    /* Writes the weights from `first` to `end` of the depth, a vector for each, `stride` apart. */
    void (*unpack)(const struct strip_form *form, const float *strip, int64_t first, int64_t end,
                   float *to, int64_t stride);
    void (*multiply)(const struct strip_product *product);

    /* The bytes are in the order that multiply_bytes meets the codes in. */
    void (*round_row)(const struct strip_form *form, const float *x, int8_t *bytes,
                      struct rounded_block *blocks);
    void (*multiply_bytes)(const struct strip_product *product);
};

extern const struct low_bit_routines low_bit_generic, low_bit_avx2, low_bit_avx512;
extern const struct low_bit_routines low_bit_vnni_avx2, low_bit_vnni_avx512;

#endif
