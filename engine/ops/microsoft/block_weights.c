/* Weights of a few bits, with a scale for each block. They stay packed. */
#include "engine/ops/common/expect.h"
#include "engine/ops/microsoft/microsoft.h"
#include "engine/ops/network/integer.h"
#include "engine/ops/network/low_bit.h"

/* Weights that are left as they are can be shared by several layers. */
static struct value *as_rows(struct builder *builder, struct value *bytes, int64_t rows)
{
    builder_expect_range(builder, "N", rows, 1, INT32_MAX);
    if (value_rank(bytes) == 3 && bytes->tensor.shape.dims[0] == rows)
        return bytes;
    return emit(builder, "Reshape", bytes, emit_ints(builder, INTS(rows, -1)));
}

/* ---- MatMulNBits ----------------------------------------------------------------------------- */

/* g_idx gives each input's block. GPTQ may write it even if it moved none. */
static bool blocks_are_in_order(const struct value *blocks, int64_t block_size)
{
    bool is_in_order = value_is_constant(blocks) && block_size > 0;
    for (int64_t i = 0; is_in_order && i < tensor_count(&blocks->tensor); i++)
        is_in_order = tensor_get_int(&blocks->tensor, i) == i / block_size;
    return is_in_order;
}

/* accuracy_level is the least that will do. Only 8 bits are faster than FP32. */
static bool import_n_bits(struct builder *builder, struct node *node, struct value **results)
{
    enum { A, B, SCALES, ZEROS, BLOCKS, BIAS, INT8_LEVEL = 4 };
    struct value **in = node->inputs;
    if (in[BLOCKS] && !blocks_are_in_order(in[BLOCKS], attr_int(node, "block_size")))
        return builder_refuse(builder, "g_idx reorders the inputs, which is not supported; "
                                       "quantize without act-order");
    const struct attr *attrs =
        ATTRS(*attr_find(node, "bits"), *attr_find(node, "block_size"),
              ATTR_INT("depth", attr_int(node, "K")),
              ATTR_INT("rounds_input", attr_int(node, "accuracy_level") == INT8_LEVEL));
    struct value *y =
        emit_with(builder, "LowBitMatMul", attrs, emit_widened(builder, in[A]),
                  as_rows(builder, in[B], attr_int(node, "N")), emit_widened(builder, in[BIAS]),
                  NULL, emit_widened(builder, in[SCALES]), emit_widened(builder, in[ZEROS]));
    results[0] = emit_cast_like(builder, y, in[A]);
    return true;
}

/* ---- MatMulBnb4 ------------------------------------------------------------------------------ */

/* FP4 and NF4, as bitsandbytes defines them. */
static const float CODEBOOKS[][CODEBOOK_SIZE] = {
    {0, 1.0f / 192, 2.0f / 3, 1, 1.0f / 3, 0.5f, 1.0f / 6, 0.25f, -0.0f, -1.0f / 192, -2.0f / 3, -1,
     -1.0f / 3, -0.5f, -1.0f / 6, -0.25f},
    {-1, -0.69619280f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.09105004f, 0,
     0.07958030f, 0.16093020f, 0.24611230f, 0.33791524f, 0.44070983f, 0.56261700f, 0.72295684f, 1},
};

static struct value *with_halves_swapped(struct builder *builder, const struct tensor *bytes)
{
    struct value *swapped = graph_add_constant(builder->graph, DTYPE_U8, &bytes->shape);
    const uint8_t *from = bytes->data;
    uint8_t *to = swapped->tensor.data;
    for (int64_t i = 0, count = tensor_count(bytes); i < count; i++)
        to[i] = (uint8_t)(from[i] << 4 | from[i] >> 4);
    return swapped;
}

/*
 * Blocks run on from one row to the next, and the first code of a byte is in its high bits. Where
 * rows have no whole blocks, the matrix is read as one long row, and so is not kept packed.
 */
static bool import_bnb4(struct builder *builder, struct node *node, struct value **results)
{
    struct value *a = emit_widened(builder, node->inputs[0]), *y;
    struct value *scales = emit_widened(builder, node->inputs[2]);
    int64_t type = attr_int(node, "quant_type"), block_size = attr_int(node, "block_size");
    int64_t depth = attr_int(node, "K"), rows = attr_int(node, "N");
    if (!value_is_constant(node->inputs[1]))
        return builder_refuse(builder, "B is computed; export it as a constant");
    if (!expect_range(builder->error, "quant_type", type, 0, COUNT_OF(CODEBOOKS) - 1) ||
        !expect_range(builder->error, "block_size", block_size, 1, INT32_MAX) ||
        !expect_range(builder->error, "K", depth, 1, INT32_MAX) ||
        !expect_range(builder->error, "N", rows, 1, INT32_MAX))
        return false;
    bool is_transposed = attr_int(node, "transB"), stays = is_transposed && depth % block_size == 0;
    struct value *codes =
        as_rows(builder, with_halves_swapped(builder, &node->inputs[1]->tensor), stays ? rows : 1);
    const struct attr *attrs =
        ATTRS(ATTR_INT("bits", 4), ATTR_INT("block_size", block_size),
              ATTR_INT("depth", stays ? depth : rows * depth),
              {"codebook", ATTR_KIND_FLOATS, CODEBOOK_SIZE, .floats = CODEBOOKS[type]});
    if (stays) {
        y = emit_with(builder, "LowBitMatMul", attrs, a, codes, NULL, NULL, scales);
    } else {
        struct value *b = emit_with(builder, "LowBitGather", attrs, emit_int(builder, 0), codes,
                                    NULL, NULL, scales);
        b = as_rows(builder, b, rows);
        y = emit(builder, "MatMul", a, is_transposed ? emit_transpose(builder, b, INTS(1, 0)) : b);
    }
    results[0] = emit_cast_like(builder, y, node->inputs[0]);
    return true;
}

/* ---- GatherBlockQuantized -------------------------------------------------------------------- */

enum { DATA, INDICES, SCALES, ZEROS };

static struct value *emit_unpacked(struct builder *builder, struct value *bytes, int64_t bits,
                                   struct value *count)
{
    return bytes ? emit_with(builder, "Unpack", ATTRS(ATTR_INT("bits", bits)), bytes,
                             emit(builder, "Squeeze", count))
                 : NULL;
}

/* A DequantizeLinear and a Gather, which keep_low_bits makes one node of if that is a table. */
static struct value *gather_plainly(struct builder *builder, const struct node *node)
{
    struct value *const *in = node->inputs, *data = in[DATA], *zeros = in[ZEROS];
    struct value *scales = emit_widened(builder, in[SCALES]);
    int64_t bits = attr_int(node, "bits");
    if (data->tensor.dtype == DTYPE_U8) {
        data = emit_unpacked(
            builder, data, bits,
            emit(builder, "Mul", emit_dim(builder, data, -1), emit_int(builder, 8 / bits)));
        zeros = zeros ? emit_unpacked(builder, zeros, bits, emit_dim(builder, scales, -1))
                      : emit(builder, "Expand", emit_scalar(builder, DTYPE_U8, 1 << (bits - 1)),
                             emit(builder, "Shape", scales));
    }
    struct value *all = emit_with(
        builder, "DequantizeLinear",
        ATTRS(ATTR_INT("axis", attr_int(node, "quantize_axis")), *attr_find(node, "block_size")),
        data, scales, zeros);
    return emit_gather(builder, all, in[INDICES], attr_int(node, "gather_axis"));
}

/* UINT8 data is packed along its last axis. The importer has made INT8 of INT4 and UINT4. */
static bool import_gather(struct builder *builder, struct node *node, struct value **results)
{
    struct value **in = node->inputs, *y;
    const struct tensor *data = &in[DATA]->tensor;
    int64_t bits = attr_int(node, "bits");
    if (bits != 2 && bits != 4 && bits != 8)
        return builder_refuse(builder, "bits must be 2, 4 or 8");
    if (data->dtype == DTYPE_NONE)
        return builder_refuse(builder, "the data is computed; export it as a constant");
    if (data->dtype == DTYPE_U8 && data->shape.rank == 2 && shape_is_constant(&data->shape) &&
        axis_of(attr_int(node, "gather_axis"), 2) == 0 &&
        axis_of(attr_int(node, "quantize_axis"), 2) == 1)
        y = emit_with(builder, "LowBitGather",
                      ATTRS(*attr_find(node, "bits"), *attr_find(node, "block_size"),
                            ATTR_INT("depth", data->shape.dims[1] * 8 / bits)),
                      in[INDICES], in[DATA], NULL, NULL, emit_widened(builder, in[SCALES]),
                      in[ZEROS]);
    else
        y = gather_plainly(builder, node);
    results[0] = emit_cast_like(builder, y, in[SCALES]);
    return true;
}

#define SINGLE_OR_HALF (DTYPES(F32) | DTYPES_HALF)

const struct op block_weights_ops[] = {
    {DOMAIN "MatMulNBits", "T U T V? w? T? -> T",
     .types = {SINGLE_OR_HALF, DTYPES(U8), SINGLE_OR_HALF | DTYPES(U8)},
     .attributes = "K:i! N:i! bits:i=4 block_size:i! accuracy_level:i=0", .import = import_n_bits},
    {DOMAIN "MatMulBnb4", "T U T -> T", .types = {SINGLE_OR_HALF, DTYPES(U8)},
     .attributes = "K:i! N:i! block_size:i! quant_type:i! transB:i=1 training_mode:i=0",
     .import = import_bnb4},
    {DOMAIN "GatherBlockQuantized", "T i U T? -> U", .types = {DTYPES_BYTE, SINGLE_OR_HALF},
     .attributes = "bits:i=4 block_size:i=128 gather_axis:i=0 quantize_axis:i=1",
     .import = import_gather},
    {0},
};
