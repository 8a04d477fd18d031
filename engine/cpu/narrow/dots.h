/*
 * A convolution or a product by constant weights, in bytes or BF16. The weights are narrow enough
 * for a panel of the whole depth to stay in L2, so each sum is finished in one go.
 */
#ifndef INFERD_CPU_NARROW_DOTS_H
#define INFERD_CPU_NARROW_DOTS_H

#include "engine/cpu/narrow/extensions.h"
#include "engine/cpu/products/geometry.h"

struct dot_matrix {
    const struct dots *dots;
    bool is_conv;
    int64_t depth, columns;
    int64_t taps, tap_depth, tap_words; /* each tap is filled out with zeros to whole words */
    int64_t panel_count, panel_width;
    struct dot_panel *panels;
};

/* The layout for a node's input 1: the filters of a convolution with one group, or a matrix. */
struct dot_matrix dot_matrix_of(const struct dots *dots, const struct node *node);

/* Whether there is one. The node is a convolution if it has `group`. */
bool dot_matrix_fits(const struct node *node);

/* Narrows the weights of one column, in place. */
typedef void dot_narrower(void *context, int64_t column, void *weights, int64_t depth);

/* As preparation_pack, with the same need for `layout`. `narrow` is called only for a new one. */
bool dot_matrix_pack(struct dot_matrix *matrix, struct preparation *preparation, const char *layout,
                     dot_narrower *narrow, void *context);

/* A column of bytes that adds up the rows which `like` multiplies. */
struct dot_matrix dot_matrix_of_ones(const struct dot_matrix *like, struct arena *arena);

/* A rectangle of the result, whose sums may be changed. */
struct dot_chunk {
    int64_t row, rows, column, columns;
    void *sums;
};

/* The part of `whole` that a chunk makes, in an output that has `whole->stride` columns. */
struct sum_block sum_block_of(const struct sum_block *whole, const struct dot_chunk *chunk,
                              const struct tensor *output);

struct dot_product {
    const struct dot_matrix *matrix;
    struct gemm_input a; /* its data is of the narrow type */
    const void *start;   /* as in a dot_block, for all columns */
    void (*finish)(const void *context, const struct dot_chunk *chunk);
    const void *context;
    const float *result; /* optional: a matrix of the result's shape that `finish` will touch */
};

/* The `plan` of a kernel that multiplies by a dot_matrix. */
void dot_plan(const struct call *call, struct kernel_plan *plan);

/* For a call so planned: the rows of input 0, which must be staged if it lacks its padding. */
struct gemm_input dot_rows_of(const struct dot_matrix *matrix, const struct call *call);

/* Finds those, and stages the input if it must. */
bool dot_product_read(struct dot_product *product, const struct call *call,
                      const struct staging *staging);

/* For a product's `result`: a layer's residual, else its output if that is FP32. */
const float *dot_result_of(const struct call *call);

void dot_product_run(const struct dot_product *product, const struct team *team);

/* Scratch for four bytes a column, zeroed, with room for a panel more. */
void *dot_columns_scratch(const struct dot_matrix *matrix, const struct call *call);

#endif
