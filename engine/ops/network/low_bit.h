/*
 * LowBitMatMul and LowBitGather read a matrix that is kept as codes of 2, 4 or 8 bits, the first in
 * the lowest bits of a byte. Each row is cut into blocks, which have a scale and a zero point:
 *
 *   weight = (code - zero) * scale        or, with a codebook, codebook[code] * scale
 *
 * Zero points are floats, or are packed in rows as the codes are. With none, they are the middle
 * code. LowBitMatMul multiplies by the transpose of the matrix. With `rounds_input`, it first
 * rounds each block of its input to levels from -127 to 127.
 */
#ifndef INFERD_OPS_NETWORK_LOW_BIT_H
#define INFERD_OPS_NETWORK_LOW_BIT_H

#include "engine/graph/graph.h"

/* The first four are as in MatMul. LowBitGather has indices first, and no bias or residual. */
enum {
    LOW_BIT_X,
    LOW_BIT_CODES, /* [rows, bytes], or [rows, blocks, bytes] */
    LOW_BIT_BIAS,
    LOW_BIT_RESIDUAL,
    LOW_BIT_SCALES,
    LOW_BIT_ZEROS,
    LOW_BIT_INPUTS
};

enum { CODEBOOK_SIZE = 16, LEAST_BLOCK_SIZE = 16 };

struct low_bit_matrix {
    int bits;
    int64_t rows, depth, row_bytes;
    int64_t block_size, blocks; /* of a row */
    const struct tensor *codes, *scales, *zeros;
    const float *codebook;
};

/* For a node that `infer` has accepted. With no `in`, the tensors are those of its constants. */
struct low_bit_matrix low_bit_matrix_of(const struct node *node, const struct tensor *const *in);

bool low_bit_is_constant(const struct node *node);
float low_bit_zero(const struct low_bit_matrix *matrix, int64_t row, int64_t block);
void low_bit_read_row(const struct low_bit_matrix *matrix, int64_t row, float *weights);

#endif
