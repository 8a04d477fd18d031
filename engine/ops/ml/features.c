/* The operators of ai.onnx.ml that choose, fill in, scale and join columns of numbers. */
#include "engine/ops/ml/ml.h"

#include <math.h>

/* From the last axis. A list gives one row. */
static bool import_extractor(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0];
    if (!builder_needs_rank(builder, x, "X"))
        return false;
    struct value *places = emit(builder, "Reshape", node->inputs[1], emit_int(builder, -1));
    struct value *y = emit_gather(builder, x, places, -1);
    results[0] = value_rank(x) == 1 ? emit_unsqueeze(builder, y, INTS(0)) : y;
    return true;
}

static bool import_binarizer(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0];
    enum dtype dtype = x->tensor.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    struct value *is_above = emit(builder, "Greater", emit_cast(builder, x, dtype),
                                  emit_scalar(builder, dtype, attr_float(node, "threshold")));
    results[0] = emit_cast_like(builder, is_above, x);
    return true;
}

/* A list must not widen a lone column, as it would by broadcasting. */
static bool fits_columns(struct builder *builder, const struct node *node, const char *name)
{
    const struct shape *shape = &node->inputs[0]->tensor.shape;
    int64_t columns = shape->rank > 0 ? shape->dims[shape->rank - 1] : DIM_UNKNOWN;
    return list_length(node, name) == 1 ||
           expect_list(builder, node, name,
                       dim_is_constant(columns) ? columns : max_i64(list_length(node, name), 1));
}

static bool import_imputer(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0], *is_missing;
    bool has_floats = list_length(node, "imputed_value_floats") > 0;
    const char *fills = has_floats ? "imputed_value_floats" : "imputed_value_int64s";
    if (!fits_columns(builder, node, fills))
        return false;
    if (has_floats && isnan(attr_float(node, "replaced_value_float"))) {
        is_missing = emit(builder, "IsNaN", x);
    } else {
        struct value *missing =
            has_floats ? emit_scalar(builder, DTYPE_F32, attr_float(node, "replaced_value_float"))
                       : emit_int(builder, attr_int(node, "replaced_value_int64"));
        is_missing = emit(builder, "Equal", x, emit_cast_like(builder, missing, x));
    }
    results[0] = emit(builder, "Where", is_missing,
                      emit_cast_like(builder, emit_attr_list(builder, node, fills), x), x);
    return true;
}

/* Doubles are rounded only at the end. */
static bool import_scaler(struct builder *builder, struct node *node, struct value **results)
{
    static const char *const steps[][2] = {{"offset", "Sub"}, {"scale", "Mul"}};
    enum dtype dtype = node->inputs[0]->tensor.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    struct value *y = emit_cast(builder, node->inputs[0], dtype);
    for (int i = 0; i < COUNT_OF(steps); i++) {
        if (list_length(node, steps[i][0]) == 0)
            continue;
        if (!fits_columns(builder, node, steps[i][0]))
            return false;
        y = emit(builder, steps[i][1], y,
                 emit_cast(builder, emit_attr_list(builder, node, steps[i][0]), dtype));
    }
    results[0] = emit_cast(builder, y, DTYPE_F32);
    return true;
}

/* A row whose norm is 0 stays as it is. */
static bool import_normalizer(struct builder *builder, struct node *node, struct value **results)
{
    static const char *const norms[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
    struct value *x = emit_cast(builder, node->inputs[0], DTYPE_F32);
    struct value *norm = emit(builder, norms[attr_choice(node, "norm")], x, emit_int(builder, -1));
    struct value *is_zero = emit(builder, "Equal", norm, emit_scalar(builder, DTYPE_F32, 0));
    results[0] = emit(builder, "Div", x,
                      emit(builder, "Where", is_zero, emit_scalar(builder, DTYPE_F32, 1), norm));
    return true;
}

/* Each input's rows are cut or padded to the width that is stated for it. */
static bool import_vectorizer(struct builder *builder, struct node *node, struct value **results)
{
    if (!expect_list(builder, node, "inputdimensions", node->input_count))
        return false;
    struct value **parts = arena_new(builder->graph->arena, struct value *, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        int64_t width = attr_find(node, "inputdimensions")->ints[i];
        builder_expect_range(builder, "an entry of inputdimensions", width, 0, INT32_MAX);
        struct value *x = emit_cast(builder, node->inputs[i], DTYPE_F32);
        x = emit_with(builder, "Flatten", ATTRS(ATTR_INT("axis", value_rank(x) != 1)), x);
        struct value *lacking =
            emit(builder, "Sub", emit_int(builder, width), emit_dim(builder, x, 1));
        bool fits = value_rank(x) == 2 && x->tensor.shape.dims[1] == width;
        parts[i] =
            fits
                ? x
                : emit(builder, "Pad", x,
                       emit_concat(builder, 0, VALUES(emit_ints(builder, INTS(0, 0, 0)), lacking)));
    }
    results[0] = emit_concat(builder, 1, parts, node->input_count);
    return true;
}

const struct op features_ops[] = {
    {ML "ArrayFeatureExtractor", "T i -> T", .types = {DTYPES_TENSOR}, .import = import_extractor},
    {ML "Binarizer", "T -> T", .types = {DTYPES_FEATURE}, .attributes = "threshold:f=0",
     .import = import_binarizer},
    {ML "Imputer", "T -> T", .types = {DTYPES_FEATURE},
     .attributes = "imputed_value_floats:F imputed_value_int64s:I replaced_value_float:f=0 "
                   "replaced_value_int64:i=0",
     .import = import_imputer},
    {ML "Scaler", "T -> f", .types = {DTYPES_FEATURE}, .attributes = "offset:F scale:F",
     .import = import_scaler},
    {ML "Normalizer", "T -> f", .types = {DTYPES_FEATURE}, .attributes = "norm:s=MAX|L1|L2",
     .import = import_normalizer},
    {ML "FeatureVectorizer", "a* -> f", .attributes = "inputdimensions:I!",
     .import = import_vectorizer},
    {0},
};
