/* From token ids or pixels to the first states. */
#include "engine/import/huggingface/architecture.h"

/* ---- Texts ----------------------------------------------------------------------------------- */

static struct value *token_input(struct transformer *transformer, const char *name)
{
    return assembly_input(
        transformer->assembly,
        &(struct port){name, DTYPE_I64, *SIZES(ANY_SIZE, ANY_SIZE), {"batch", "sequence"}});
}

/* The Reshape refuses one of another size, and shows the passes that the two are alike. */
static struct value *input_beside(struct transformer *transformer, const char *name,
                                  struct value *ids)
{
    struct builder *builder = transformer->builder;
    builder->name = name;
    return emit_reshape(builder, token_input(transformer, name),
                        VALUES(emit(builder, "Shape", ids)));
}

static struct value *table_of(struct assembly *assembly, const char *name, const char *rows_key,
                              int64_t width)
{
    layer_name(assembly, name);
    return layer_weight(assembly, name, "weight",
                        SIZES(key_size(assembly, rows_key, ANY_SIZE), width));
}

/* Padding has its own id for a position, and the other tokens count on from there. */
static struct value *positions_past_padding(struct transformer *transformer, struct value *ids)
{
    struct builder *builder = transformer->builder;
    int64_t id =
        key_count(transformer->assembly, transformer->architecture->embedding->padding_key, 1);
    struct value *padding = emit_scalar(builder, DTYPE_I64, (double)id);
    struct value *counts =
        emit_cast(builder, emit(builder, "Not", emit(builder, "Equal", ids, padding)), DTYPE_I64);
    struct value *places = emit(builder, "CumSum", counts, emit_scalar(builder, DTYPE_I64, 1));
    return emit(builder, "Add", emit(builder, "Mul", places, counts), padding);
}

/* A model with one type of token has no input for it, as its tokenizer makes none. */
static struct value *add_types(struct transformer *transformer, struct value *x, struct value *ids)
{
    struct builder *builder = transformer->builder;
    const char *name = transformer->architecture->embedding->types;
    if (!name || key_count(transformer->assembly, "type_vocab_size", 1) == 0)
        return x;
    struct value *table = table_of(transformer->assembly, name, "type_vocab_size", size_of(x, -1));
    if (size_of(table, 0) == 1)
        return emit(builder, "Add", x, table);
    struct value *types = input_beside(transformer, "token_type_ids", ids);
    layer_name(transformer->assembly, name);
    return emit(builder, "Add", x, emit(builder, "Gather", table, types));
}

static struct value *embed_tokens(struct transformer *transformer)
{
    struct assembly *assembly = transformer->assembly;
    struct builder *builder = transformer->builder;
    const struct embedding *embedding = transformer->architecture->embedding;
    int64_t width =
        embedding->projection ? key_size(assembly, "embedding_size", 128) : transformer->width;
    struct value *ids = token_input(transformer, "input_ids");
    transformer->mask = input_beside(transformer, "attention_mask", ids);
    builder->name = "positions";
    transformer->positions = emit_count_to(builder, emit_dim(builder, ids, 1));

    struct value *words = table_of(assembly, embedding->words, "vocab_size", width);
    struct value *x = add_types(transformer, emit(builder, "Gather", words, ids), ids);
    if (embedding->positions) {
        struct value *table =
            table_of(assembly, embedding->positions, "max_position_embeddings", width);
        struct value *places = embedding->kind == EMBED_TOKENS_PAST_PADDING
                                   ? positions_past_padding(transformer, ids)
                                   : transformer->positions;
        x = emit(builder, "Add", x, emit(builder, "Gather", table, places));
    }
    x = layer_norm(assembly, &transformer->architecture->norm, embedding->norm, x);
    if (width == transformer->width)
        return x;
    return layer_linear(assembly, &(struct linear){embedding->projection}, x, transformer->width);
}

/* ---- Pictures -------------------------------------------------------------------------------- */

#define PROJECTION "embeddings.patch_embeddings.projection"

/* From [batch, width, rows, columns] to [batch, patches, width]. */
static struct value *flatten_grid(struct builder *builder, struct value *grid)
{
    return emit_reshape(builder, emit_transpose(builder, grid, INTS(0, 2, 3, 1)),
                        VALUES(emit_dim(builder, grid, 0), emit_span(builder, grid, 2, 4),
                               emit_dim(builder, grid, 1)));
}

/* The models with registers are smoothed as they shrink, as Pillow does it. */
static struct value *resize_positions(struct transformer *transformer, struct value *positions,
                                      const int64_t *sides, struct value *grid)
{
    struct builder *builder = transformer->builder;
    struct value *learnt = emit_reshape(
        builder, positions, VALUES(emit_ints(builder, INTS(1, sides[0], sides[1], -1))));
    bool smooths = transformer->architecture->embedding->registers;
    const struct attr *attrs = ATTRS(ATTR_STRING("mode", "cubic"), ATTR_INT("antialias", smooths),
                                     ATTR_INT("exclude_outside", smooths),
                                     ATTR_FLOAT("cubic_coeff_a", smooths ? -0.5f : -0.75f));
    struct value *sizes = emit_concat(
        builder, 0, VALUES(emit_int(builder, 1), emit_dims(builder, grid, 1, MAX_RANK)));
    return flatten_grid(builder, emit_with(builder, "Resize", attrs,
                                           emit_transpose(builder, learnt, INTS(0, 3, 1, 2)), NULL,
                                           NULL, sizes));
}

/* The class token with its position, and any registers: [1, tokens, width]. */
static struct value *leading_tokens(struct transformer *transformer, struct value *positions)
{
    struct assembly *assembly = transformer->assembly;
    struct builder *builder = transformer->builder;
    struct value *token =
        layer_weight(assembly, "embeddings.cls_token", NULL, SIZES(1, 1, transformer->width));
    token = emit(builder, "Add", token,
                 emit_slice(builder, positions, 1, emit_int(builder, 0), emit_int(builder, 1)));
    const char *name = transformer->architecture->embedding->registers;
    transformer->register_count = name ? key_count(assembly, "num_register_tokens", 4) : 0;
    if (transformer->register_count == 0)
        return token;
    struct value *registers = layer_weight(
        assembly, name, NULL, SIZES(1, transformer->register_count, transformer->width));
    return emit_concat(builder, 1, VALUES(token, registers));
}

static struct value *embed_patches(struct transformer *transformer)
{
    struct assembly *assembly = transformer->assembly;
    struct builder *builder = transformer->builder;
    const struct embedding *embedding = transformer->architecture->embedding;
    bool is_free = embedding->kind == EMBED_PATCHES_OF_ANY_SIZE;
    int64_t width = transformer->width, channels = key_size(assembly, "num_channels", 3);
    int64_t patch[2], image[2], sides[2];
    for (int i = 0; i < 2; i++) {
        patch[i] = key_size_at(assembly, "patch_size", i, embedding->patch_size);
        image[i] = key_size_at(assembly, "image_size", i, 224);
        sides[i] = image[i] / patch[i];
    }
    if (is_free && sides[0] != sides[1])
        key_refuse(assembly, "image_size|patch_size");
    struct value *pixels = assembly_pixels(assembly, channels, is_free ? ANY_SIZE : image[0],
                                           is_free ? ANY_SIZE : image[1]);

    layer_name(assembly, PROJECTION);
    struct value *kernel =
        layer_weight(assembly, PROJECTION, "weight", SIZES(width, channels, patch[0], patch[1]));
    struct value *grid =
        emit_with(builder, "Conv", ATTRS(ATTR_INTS("strides", patch, 2)), pixels, kernel,
                  layer_weight(assembly, PROJECTION, "bias", SIZES(width)));

    layer_name(assembly, "embeddings");
    struct value *positions = layer_weight(assembly, "embeddings.position_embeddings", NULL,
                                           SIZES(1, 1 + sides[0] * sides[1], width));
    struct value *leading = leading_tokens(transformer, positions);
    positions =
        emit_slice(builder, positions, 1, emit_int(builder, 1), emit_int(builder, INT32_MAX));
    if (is_free)
        positions = resize_positions(transformer, positions, sides, grid);
    struct value *patches = emit(builder, "Add", flatten_grid(builder, grid), positions);
    struct value *rows = emit_concat(
        builder, 0, VALUES(emit_dim(builder, pixels, 0), emit_ints(builder, INTS(1, 1))));
    return emit_concat(builder, 1, VALUES(emit(builder, "Expand", leading, rows), patches));
}

struct value *embed(struct transformer *transformer)
{
    return transformer->architecture->embedding->words ? embed_tokens(transformer)
                                                       : embed_patches(transformer);
}
