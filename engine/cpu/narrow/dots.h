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
    const struct routines *routines;
    bool is_conv;
    int64_t depth, columns;
    int64_t taps, tap_depth, tap_words; /* each tap is filled out with zeros to whole words */
    int64_t panel_count, panel_width;
    struct dot_panel *panels;
};

/* The layout for a node's input 1: the filters of a convolution with one group, or a matrix. */
struct dot_matrix dot_matrix_of(const struct dots *dots, const struct preparation *preparation);

/* Whether there is one. The node is a convolution if it has `group`. */
bool dot_matrix_fits(const struct node *node);

/* Narrows the weights of one column, in place. */
typedef void dot_narrower(void *context, int64_t column, void *weights, int64_t depth);

/* As preparation_pack, with the same need for `layout`. `narrow` is called only for a new one. */
bool dot_matrix_pack(struct dot_matrix *matrix, struct preparation *preparation, const char *layout,
                     dot_narrower *narrow, void *context);

/* A column of bytes that adds up the rows which `like` multiplies. */
struct dot_matrix dot_matrix_of_ones(const struct dot_matrix *like, struct arena *arena);

/* ---- Outputs --------------------------------------------------------------------------------- */

/* That of a layer, which has yet to get its lists by column. */
struct dot_output dot_output_of(const struct call *call);

/* Scratch for such a list: a copy of an input of four bytes a column, or zeros for NULL. */
void *dot_column_list(const struct call *call, const struct tensor *input);

void dot_output_at(struct dot_output *part, const struct dot_output *whole, int64_t row,
                   int64_t column);

/* Applies an activation that a microkernel has not. */
static inline void dot_output_activate(const struct dot_output *y, const struct routines *routines,
                                       int64_t rows, int64_t columns)
{
    if (y->epilogue.activation.kind > ACTIVATION_CLIP)
        routines->activate(&y->epilogue.activation, y->data, y->data, rows, columns, y->stride);
}

/* ---- Products -------------------------------------------------------------------------------- */

struct dot_product {
    const struct dot_matrix *matrix;
    struct gemm_input a;      /* its data is of the narrow type */
    struct dot_output output; /* with any activation. It may be BF16 too, with no addend */
};

/* The `plan` of a kernel that multiplies by a dot_matrix. */
void dot_plan(const struct call *call, struct kernel_plan *plan);

/* For a call so planned: the rows of input 0, which is yet to be staged if it needs that. */
struct gemm_input dot_rows_of(const struct dot_matrix *matrix, const struct call *call);

/* Input 0 in scratch, with no padding. NULL, with the error set, if that is refused. */
const void *dot_staged_input(const struct call *call, const struct staging *staging);

/* Finds a product's rows, and stages them if they lack their padding or the type. */
bool dot_product_read(struct dot_product *product, const struct call *call,
                      const struct staging *staging);

void dot_product_run(const struct dot_product *product, const struct team *team);

#endif
