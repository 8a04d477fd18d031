/* Operators that read strings as files: Examples, images, lines of CSV and raw numbers. */
#include "engine/import/tensorflow/ops/rows.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/strings/lookup.h"

/* ---- Examples -------------------------------------------------------------------------------- */

enum { KEYS_AS_INPUTS, KEYS_AS_LISTS, KEYS_AS_ATTRIBUTES };

/* They are in this order: sparse, dense, ragged. */
struct features {
    const Tf__AttrList *sparse_types, *dense_shapes, *ragged_types, *split_types;
    int sparse, dense, count;
    struct value *keys;
    int key_count;
    struct value **defaults; /* of the dense ones */
    bool is_single;          /* the input is one Example, and the outputs have no rows */
};

static void add_key(struct features *features, struct arena *arena, struct span key)
{
    if (features->key_count++ < features->count)
        ((struct span *)features->keys->tensor.data)[features->key_count - 1] =
            (struct span){arena_copy(arena, key.data, key.size), key.size};
}

static bool read_keys(struct tf_node *node, struct features *features)
{
    struct graph *graph = node->builder->graph;
    features->keys = graph_add_constant(graph, DTYPE_BYTES, SHAPE(features->count));
    for (int dense = 0; dense < 2 && node->op->variant == KEYS_AS_ATTRIBUTES; dense++) {
        const Tf__AttrList *keys = tf_list(node, dense ? "dense_keys" : "sparse_keys");
        for (size_t i = 0; i < keys->n_s; i++)
            add_key(features, graph->arena, (struct span){(char *)keys->s[i].data, keys->s[i].len});
    }
    /* Input 1 has names, which are only for messages. */
    for (int i = 2; i < node->input_count - features->dense; i++) {
        const struct tensor *keys = tf_constant(node, i, "keys");
        if (!keys)
            return false;
        for (int64_t k = 0; keys->dtype == DTYPE_BYTES && k < tensor_count(keys); k++)
            add_key(features, graph->arena, ((const struct span *)keys->data)[k]);
    }
    return features->key_count == features->count ||
           builder_fail(node->builder, "it does not have a key for each feature");
}

/* A dense feature whose first size is free is a list of such elements, padded with its default. */
static bool is_padded(const struct shape *shape)
{
    return shape->rank > 0 && shape->dims[0] < 0;
}

static struct value *emit_dense(struct builder *builder, struct shape shape, struct ragged read,
                                struct value *fallback)
{
    struct value *rows = emit(builder, "Shape", read.lengths), *x = read.items;
    if (!is_padded(&shape))
        return emit_reshape(builder, x, VALUES(rows, emit_ints(builder, shape.dims, shape.rank)));
    struct value *each = emit_int(builder, shape_span(&shape, 1, shape.rank));
    struct value *is_whole = emit_by(builder, "Equal", emit(builder, "Mod", read.lengths, each), 0);
    x = emit(builder, "PadItems", x,
             emit_required(builder, read.lengths, is_whole,
                           "a feature must have a whole number of its elements"),
             fallback);
    return emit_reshape(builder, x,
                        VALUES(rows, emit(builder, "Div", emit_dim(builder, x, 1), each),
                               emit_ints(builder, shape.dims + 1, shape.rank - 1)));
}

static struct value *emit_empty(struct builder *builder, enum dtype dtype)
{
    return graph_add_constant(builder->graph, dtype, SHAPE(0));
}

/* Returns two values for each feature, or NULL. */
static struct value **emit_parse(struct tf_node *node, const struct features *f)
{
    enum { DEFAULTS = 3 };
    struct builder *builder = node->builder;
    struct value **inputs = arena_new(node->arena, struct value *, DEFAULTS + f->count);
    int64_t *widths = arena_new(node->arena, int64_t, f->count);
    inputs[0] = node->in[0];
    if (value_rank(inputs[0]) != 1)
        inputs[0] = emit(builder, "Reshape", inputs[0], emit_int(builder, -1));
    inputs[1] = f->keys;
    for (int i = 0; i < f->count; i++) {
        int dense = i - f->sparse, ragged = dense - f->dense;
        widths[i] = -1;
        if (dense < 0 || ragged >= 0) {
            int32_t type = dense < 0 ? f->sparse_types->type[i] : f->ragged_types->type[ragged];
            inputs[DEFAULTS + i] = emit_empty(builder, tf_dtype(builder, type));
            continue;
        }
        struct shape shape = tf_shape(builder, f->dense_shapes->shape[dense]), known = shape;
        known.dims[0] = is_padded(&shape) ? 1 : known.dims[0];
        if (shape.rank == RANK_UNKNOWN || !shape_is_valid(&known)) {
            builder_fail(builder, "only the first size of a feature may be unknown");
            return NULL;
        }
        inputs[DEFAULTS + i] = f->defaults[dense];
        if (is_padded(&shape))
            inputs[DEFAULTS + i] = emit_empty(builder, f->defaults[dense]->tensor.dtype);
        else
            widths[i] = shape_count(&shape);
    }
    return emit_node(builder, "ParseExample", ATTRS(ATTR_INTS("widths", widths, f->count)), inputs,
                     DEFAULTS + f->count, 2 * f->count);
}

static void give_feature(struct tf_node *node, const struct features *f, int index,
                         struct ragged read)
{
    struct builder *builder = node->builder;
    struct value **out = node->out + 2 * f->sparse + index;
    int dense = index - f->sparse, ragged = dense - f->dense;
    if (dense < 0) {
        read.lengths = f->is_single ? emit(builder, "Squeeze", read.lengths) : read.lengths;
        struct sparse sparse = emit_sparse(builder, read);
        node->out[index] = sparse.indices;
        node->out[f->sparse + index] = sparse.values;
        *out = sparse.shape;
    } else if (ragged < 0) {
        *out = emit_dense(builder, tf_shape(builder, f->dense_shapes->shape[dense]), read,
                          f->defaults[dense]);
        *out = f->is_single ? emit(builder, "Squeeze", *out, emit_int(builder, 0)) : *out;
    } else {
        *out = read.items;
        out[f->ragged_types->n_type] =
            emit_splits(builder, read.lengths, tf_dtype(builder, f->split_types->type[ragged]));
    }
}

static bool lower_examples(struct tf_node *node)
{
    struct features f = {tf_list(node, "sparse_types"), tf_list(node, "dense_shapes"),
                         tf_list(node, "ragged_value_types"), tf_list(node, "ragged_split_types")};
    int ragged = (int)f.ragged_types->n_type;
    f.sparse = (int)f.sparse_types->n_type;
    f.dense = (int)f.dense_shapes->n_shape;
    f.count = f.sparse + f.dense + ragged;
    if (f.count == 0 || f.dense >= node->input_count || (int)f.split_types->n_type != ragged ||
        node->output_count != 3 * f.sparse + f.dense + 2 * ragged)
        return builder_fail(node->builder, "its lists of features do not agree");
    f.defaults = node->in + node->input_count - f.dense;
    f.is_single = node->op->variant == KEYS_AS_ATTRIBUTES ||
                  (node->op->variant == KEYS_AS_LISTS && value_rank(node->in[0]) == 0);
    struct value **read = read_keys(node, &f) ? emit_parse(node, &f) : NULL;
    for (int i = 0; read && i < f.count; i++)
        give_feature(node, &f, i, (struct ragged){read[2 * i], read[2 * i + 1]});
    return read != NULL;
}

/* ---- Images: each of these operators takes every format -------------------------------------- */

static struct value *emit_image(struct tf_node *node, struct value *columns)
{
    const struct attr *attrs =
        ATTRS(ATTR_INT("to", tf_type(node, "dtype", DTYPE_U8)),
              ATTR_INT("channels", tf_int(node, "channels", node->op->variant)),
              ATTR_INT("fast_dct", !span_is(tf_bytes(node, "dct_method", ""), "INTEGER_ACCURATE")),
              ATTR_INT("fancy", tf_bool(node, "fancy_upscaling", true)),
              ATTR_INT("shrink", tf_int(node, "ratio", 1)));
    return emit_with(node->builder, "DecodeImage", attrs, node->in[0], columns);
}

static bool lower_image(struct tf_node *node)
{
    node->out[0] = emit_image(node, NULL);
    return true;
}

static bool lower_frames(struct tf_node *node)
{
    node->out[0] = emit_unsqueeze(node->builder, emit_image(node, NULL), INTS(0));
    return true;
}

static bool lower_image_shape(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *blank = emit_image(node, emit_ints(builder, INTS(0, 0)));
    node->out[0] =
        emit_cast(builder, emit(builder, "Shape", blank), tf_type(node, "output_type", DTYPE_I32));
    return true;
}

/* The decoder is told the columns, as the colours at their edges depend on where it stops. */
static bool lower_cropped_image(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *window = emit_list(builder, node->in[1]), *two = emit_int(builder, 2);
    struct value *start = emit_slice(builder, window, 0, emit_int(builder, 0), two);
    struct value *end =
        emit(builder, "Add", start, emit_slice(builder, window, 0, two, emit_int(builder, 4)));
    struct value *image = emit_image(
        node, emit_concat(builder, 0,
                          VALUES(emit_element(builder, start, 1), emit_element(builder, end, 1))));
    struct value *is_in = emit(builder, "And", emit_by(builder, "GreaterOrEqual", start, 0),
                               emit(builder, "LessOrEqual", end, emit_dims(builder, image, 0, 2)));
    struct value *fits = emit(builder, "And", emit(builder, "Less", start, end), is_in);
    node->out[0] = emit(builder, "Slice", image, start,
                        emit_required(builder, end, fits, "the crop must lie within the image"));
    return true;
}

/* ---- Numbers --------------------------------------------------------------------------------- */

static bool lower_raw(struct tf_node *node)
{
    enum dtype dtype = tf_type(node, "out_type", DTYPE_U8);
    if (!tf_bool(node, "little_endian", true) && dtype_size(dtype) > 1)
        return builder_refuse(node->builder, "only little-endian numbers are supported");
    int64_t size = node->input_count > 1 ? tf_number(node, 1, "fixed_length") : 0;
    node->out[0] = emit_with(node->builder, "DecodeRaw",
                             ATTRS(ATTR_INT("to", dtype), ATTR_INT("size", size)), node->in[0]);
    return true;
}

/* A field that is empty or `na_value` takes its default, and is an error if there is none. */
static struct value *emit_field(struct tf_node *node, struct value *text, struct value *fallback)
{
    struct builder *builder = node->builder;
    struct value *is_missing =
        emit(builder, "Or", emit(builder, "Equal", text, emit_string(builder, span_of(""))),
             emit(builder, "Equal", text, emit_string(builder, tf_bytes(node, "na_value", ""))));
    bool has_default = known_dim(emit(builder, "Size", fallback)) != 0;
    if (!has_default)
        text = emit_required(builder, text, emit(builder, "Not", is_missing),
                             "a field that has no default must not be empty");
    if (fallback->tensor.dtype != DTYPE_BYTES)
        text =
            emit_with(builder, "ParseNumber", ATTRS(ATTR_INT("to", fallback->tensor.dtype)),
                      emit(builder, "Where", is_missing, emit_string(builder, span_of("0")), text));
    return has_default
               ? emit(builder, "Where", is_missing, emit(builder, "Squeeze", fallback), text)
               : text;
}

static bool lower_csv(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const Tf__AttrList *chosen = tf_list(node, "select_cols");
    struct span delimiter = tf_bytes(node, "field_delim", ",");
    int count = node->input_count - 1;
    if (delimiter.size != 1 || node->output_count != count ||
        (chosen->n_i && (int)chosen->n_i != count))
        return builder_fail(builder,
                            "it needs a delimiter of one byte, and a default for each field");
    int64_t last = chosen->n_i ? chosen->i[count - 1] : count - 1;
    builder_expect_range(builder, "a column", last, 0, INT32_MAX);
    const struct attr *attrs =
        ATTRS(ATTR_INT("count", builder->failed ? 0 : last + 1),
              ATTR_INT("has_more", chosen->n_i > 0), ATTR_INT("delimiter", *delimiter.data),
              ATTR_INT("quotes", tf_bool(node, "use_quote_delim", true)));
    struct value *fields = emit_with(builder, "SplitFields", attrs, node->in[0]);
    for (int i = 0; i < count; i++) {
        struct value *column =
            emit_scalar(builder, DTYPE_I64, chosen->n_i ? (double)chosen->i[i] : i);
        node->out[i] = emit_field(node, emit_gather(builder, fields, column, -1), node->in[1 + i]);
    }
    return true;
}

#define FEATURES                                                                         \
    "sparse_indices*sparse_types sparse_values*sparse_types sparse_shapes*sparse_types " \
    "dense_values*Tdense"

const struct tf_op tf_parsing_ops[] = {
    {"ParseExample", lower_examples, 2, .variant = KEYS_AS_INPUTS, .outputs = FEATURES},
    {"ParseExampleV2", lower_examples, 5, .variant = KEYS_AS_LISTS,
     .outputs = FEATURES " ragged_values*ragged_value_types ragged_row_splits*ragged_split_types"},
    {"ParseSingleExample", lower_examples, 1, .variant = KEYS_AS_ATTRIBUTES, .outputs = FEATURES},
    {"DecodeImage", lower_image, 1},
    {"DecodeJpeg", lower_image, 1},
    {"DecodePng", lower_image, 1},
    {"DecodeBmp", lower_image, 1},
    {"DecodeGif", lower_frames, 1, .variant = 3},
    {"DecodeAndCropJpeg", lower_cropped_image, 2},
    {"ExtractJpegShape", lower_image_shape, 1},
    {"DecodeRaw", lower_raw, 1},
    {"DecodePaddedRaw", lower_raw, 2},
    {"DecodeCSV", lower_csv, 2, .outputs = "output*OUT_TYPE"},
    {0},
};
