/*
 * Weights that a DequantizeLinear makes of 4-bit integers, or of blocks of bytes, are packed for
 * the MatMul or Gather that reads them. This has to come before folding, which would make them
 * floats. A GPU multiplies floats much faster, so for one expand_low_bits does the opposite.
 */
#include "engine/base/map.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/integer.h"
#include "engine/ops/network/low_bit.h"
#include "engine/passes/passes.h"
#include "engine/passes/transposes.h"

#include <string.h>

enum { SCALE = 1, ZERO_POINT };

struct source {
    const struct node *node; /* the DequantizeLinear */
    const struct tensor *codes, *scales, *zeros;
    int depth_axis; /* of the codes: the one that a row of the packed matrix lies along */
    int64_t rows, depth, block_size;
    int64_t row_step, block_step; /* among the scales */
    int least, bits;
};

static int code_at(const struct source *source, int64_t row, int64_t k)
{
    int64_t at = source->depth_axis ? row * source->depth + k : k * source->rows + row;
    return source->codes->dtype == DTYPE_I8 ? ((const int8_t *)source->codes->data)[at]
                                            : ((const uint8_t *)source->codes->data)[at];
}

static void find_width(struct source *source)
{
    const uint8_t *bytes = source->codes->data;
    bool is_signed = source->codes->dtype == DTYPE_I8;
    uint8_t as_unsigned = 0, as_signed = 0;
    for (int64_t i = 0, count = tensor_count(source->codes); i < count; i++) {
        as_unsigned |= bytes[i];
        as_signed |= (uint8_t)(bytes[i] + 8);
    }
    bool is_int4 = is_signed && as_signed < 16;
    source->bits = is_int4 || as_unsigned < 16 ? 4 : 8;
    source->least = is_int4 ? -8 : source->bits == 8 && is_signed ? INT8_MIN : 0;
}

/* The scales must be for blocks of a row, for rows, or for all. */
static bool find_source(const struct value *weights, int depth_axis, struct source *source)
{
    const struct node *node = weights->producer;
    if (node_is(node, "Cast") && attr_int(node, "to") == DTYPE_F32)
        return find_source(node->inputs[0], depth_axis, source);
    if (transpose_perm(node) && value_rank(weights) == 2)
        return find_source(node->inputs[0], (int)transpose_perm(node)[depth_axis], source);
    if (!node_is(node, "DequantizeLinear") || value_rank(weights) != 2 || node->is_misshapen)
        return false;
    struct value *const *in = node->inputs;
    if (!value_is_constant(in[0]) || !dtype_in(in[0]->tensor.dtype, DTYPES_BYTE) ||
        tensor_count(&in[0]->tensor) == 0 || !value_is_constant(in[SCALE]) ||
        (in[ZERO_POINT] && !value_is_constant(in[ZERO_POINT])))
        return false;
    const int64_t *dims = in[0]->tensor.shape.dims;
    *source = (struct source){node,
                              &in[0]->tensor,
                              &in[SCALE]->tensor,
                              in[ZERO_POINT] ? &in[ZERO_POINT]->tensor : NULL,
                              depth_axis,
                              dims[1 - depth_axis],
                              dims[depth_axis],
                              round_up(dims[depth_axis], 32)};
    bool is_whole = tensor_count(source->scales) == 1;
    int64_t block_size = is_whole ? 0 : attr_int(node, "block_size");
    if (!is_whole && (axis_of(attr_int(node, "axis"), 2) == depth_axis) != (block_size > 0))
        return false;
    source->block_size = min_i64(source->block_size, block_size ?: INT64_MAX);
    source->row_step = is_whole ? 0 : depth_axis ? div_up(source->depth, source->block_size) : 1;
    source->block_step = depth_axis ? 1 : source->rows;
    find_width(source);
    return source->block_size % LEAST_BLOCK_SIZE == 0 && source->depth < INT32_MAX / 2 &&
           (block_size > 0 || source->bits == 4);
}

static struct value *pack_codes(struct graph *graph, const struct source *source)
{
    int64_t row_bytes = round_up(source->depth, source->block_size) * source->bits / 8;
    struct value *packed = graph_add_constant(graph, DTYPE_U8, SHAPE(source->rows, row_bytes));
    uint8_t *to = memset(packed->tensor.data, 0, tensor_bytes(&packed->tensor));
    for (int64_t row = 0; row < source->rows; row++, to += row_bytes)
        for (int64_t k = 0, bit = 0; k < source->depth; k++, bit += source->bits)
            to[bit >> 3] |= (uint8_t)((code_at(source, row, k) - source->least) << (bit & 7));
    return packed;
}

/* [rows, blocks] of `list` plus `shift`. No list is zeros. */
static struct value *by_block(struct graph *graph, const struct source *source,
                              const struct tensor *list, int shift)
{
    int64_t blocks = div_up(source->depth, source->block_size);
    struct value *value = graph_add_constant(graph, DTYPE_F32, SHAPE(source->rows, blocks));
    float *to = value->tensor.data;
    for (int64_t row = 0; row < source->rows; row++)
        for (int64_t block = 0; block < blocks; block++)
            *to++ = (float)(shift + (list ? tensor_get(list, row * source->row_step +
                                                                 block * source->block_step)
                                          : 0));
    return value;
}

/* The inputs of a low-bit node, but for the first. Layers that share weights go on sharing them. */
static struct value **packed_inputs(struct graph *graph, const struct source *source,
                                    struct map *made)
{
    const char *key =
        arena_printf(graph->arena, "%p %d", (const void *)source->node, source->depth_axis);
    struct value **inputs = map_get(made, key);
    if (inputs)
        return inputs;
    inputs = arena_new(graph->arena, struct value *, LOW_BIT_INPUTS);
    map_put(made, graph->arena, key, inputs);
    inputs[LOW_BIT_CODES] = pack_codes(graph, source);
    inputs[LOW_BIT_SCALES] = by_block(graph, source, source->scales, 0);
    if (source->zeros || source->least == 0)
        inputs[LOW_BIT_ZEROS] = by_block(graph, source, source->zeros, -source->least);
    return inputs;
}

static void pack(struct builder *builder, struct node *node, const struct source *source,
                 struct map *made)
{
    bool is_gather = node_is(node, "Gather");
    struct value **inputs = packed_inputs(builder->graph, source, made);
    const struct attr *attrs =
        ATTRS(ATTR_INT("bits", source->bits), ATTR_INT("depth", source->depth),
              ATTR_INT("block_size", source->block_size));
    inputs[LOW_BIT_X] = node->inputs[is_gather];
    builder_aim(builder, node);
    value_replace(builder->graph, node->outputs[0],
                  emit_node(builder, is_gather ? "LowBitGather" : "LowBitMatMul", attrs, inputs,
                            LOW_BIT_INPUTS, 1)[0]);
}

void keep_low_bits(struct builder *builder)
{
    struct map made = {0};
    graph_each_node(node, builder->graph) {
        bool is_gather = node_is(node, "Gather") && attr_int(node, "axis") % 2 == 0;
        bool is_product = node_is(node, "MatMul") && !node->inputs[LOW_BIT_BIAS] &&
                          !node->inputs[LOW_BIT_RESIDUAL];
        struct source source;
        if ((is_gather || is_product) && node->outputs[0]->tensor.dtype == DTYPE_F32 &&
            find_source(node->inputs[is_product], is_gather, &source))
            pack(builder, node, &source, &made);
    }
}

void expand_low_bits(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        /* Until the result has a rank, nothing has checked the sizes of the weights. */
        if (!node_is(node, "LowBitMatMul") || value_rank(node->outputs[0]) == RANK_UNKNOWN ||
            !low_bit_is_constant(node))
            continue;
        struct low_bit_matrix matrix = low_bit_matrix_of(node, NULL);
        struct value *weights =
            graph_add_constant(builder->graph, DTYPE_F32, SHAPE(matrix.rows, matrix.depth));
        for (int64_t row = 0; row < matrix.rows; row++)
            low_bit_read_row(&matrix, row, (float *)weights->tensor.data + row * matrix.depth);
        builder_aim(builder, node);
        value_replace(builder->graph, node->outputs[0],
                      emit(builder, "MatMul", node->inputs[LOW_BIT_X],
                           emit_transpose(builder, weights, INTS(1, 0)),
                           node->inputs[LOW_BIT_BIAS]));
    }
}
