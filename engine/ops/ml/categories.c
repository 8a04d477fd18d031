/* The operators of ai.onnx.ml that look categories up, and those that take or give maps. */
#include "engine/ops/ml/ml.h"

#include "engine/ops/common/rules.h"
#include "engine/ops/strings/lookup.h"

#include <inttypes.h>
#include <math.h>

/* The first of a node's lists that has entries, among those whose names start so; or NULL. */
static const char *find_list(const struct node *node, const char *prefix)
{
    for (int i = 0; i < node->attr_count; i++)
        if (span_starts(span_of(node->attrs[i].name), prefix) &&
            list_length(node, node->attrs[i].name) > 0)
            return node->attrs[i].name;
    return NULL;
}

/* Floats as integers that are equal where they are. Every NaN becomes `nan_key`. */
static struct value *emit_keys(struct builder *builder, struct value *x, int64_t nan_key)
{
    if (!dtype_in(x->tensor.dtype, DTYPES_FLOAT))
        return x;
    struct value *zero = emit_scalar(builder, DTYPE_F64, 0);
    x = emit_cast(builder, x, DTYPE_F64);
    struct value *one_zero = emit(builder, "Where", emit(builder, "Equal", x, zero), zero, x);
    return emit(builder, "Where", emit(builder, "IsNaN", x),
                emit_scalar(builder, DTYPE_I64, (double)nan_key),
                emit_with(builder, "BitCast", ATTRS(ATTR_INT("to", DTYPE_I64)), one_zero));
}

/* The same for a constant, whose NaNs become -1. */
static struct value *constant_keys(struct builder *builder, struct value *list)
{
    if (!dtype_in(list->tensor.dtype, DTYPES_FLOAT))
        return list;
    struct value *keys = graph_add_constant(builder->graph, DTYPE_I64, &list->tensor.shape);
    int64_t *bits = keys->tensor.data;
    for (int64_t i = 0; i < tensor_count(&keys->tensor); i++) {
        double key = tensor_get(&list->tensor, i) + 0.0;
        memcpy(&bits[i], &key, sizeof key);
        bits[i] = isnan(key) ? -1 : bits[i];
    }
    return keys;
}

static struct value *emit_default(struct builder *builder, const struct node *node,
                                  enum dtype dtype)
{
    if (list_length(node, "default_tensor") > 0)
        return emit(builder, "Squeeze", emit_attr_list(builder, node, "default_tensor"));
    const struct attr *string = attr_find(node, "default_string");
    if (dtype == DTYPE_BYTES)
        return emit_string(builder, span_of(string ? string->s : "_Unused"));
    const char *name = dtype_in(dtype, DTYPES_FLOAT) ? "default_float" : "default_int64";
    return emit_cast(builder, attr_to_constant(builder->graph, attr_find(node, name), DTYPE_F32),
                     dtype);
}

/*
 * A missing string comes as "". An encoder that was trained with some has them as its last
 * category, which skl2onnx spells as Python does.
 */
static struct value *emit_spelt_missing(struct builder *builder, struct value *x,
                                        const struct tensor *keys)
{
    if (keys->dtype != DTYPE_BYTES || tensor_count(keys) == 0)
        return x;
    const struct span *first = keys->data, *end = first + tensor_count(keys);
    if (!span_is(end[-1], "nan") && !span_is(end[-1], "None"))
        return x;
    for (const struct span *key = first; key < end; key++)
        if (key->size == 0)
            return x;
    return emit(builder, "Where", emit(builder, "Equal", x, emit_string(builder, span_of(""))),
                emit_string(builder, end[-1]), x);
}

/* `repeats` says which of equal keys counts, in which ONNX Runtime's operators differ. */
static bool emit_mapping(struct builder *builder, const struct node *node, struct value *keys,
                         struct value *values, const char *repeats, struct value **result)
{
    struct value *x = node->inputs[0];
    if (tensor_count(&keys->tensor) != tensor_count(&values->tensor))
        return builder_fail(builder, "it has %" PRId64 " keys, but %" PRId64 " values",
                            tensor_count(&keys->tensor), tensor_count(&values->tensor));
    if (x->tensor.dtype != keys->tensor.dtype)
        return builder_fail(builder, "its keys are %s, but its input is %s",
                            dtype_name(keys->tensor.dtype), dtype_name(x->tensor.dtype));
    x = emit_spelt_missing(builder, x, &keys->tensor);
    bool finds_nan = node->opset >= 4;
    struct value *places =
        emit_with(builder, "Find", ATTRS(ATTR_STRING("repeats", repeats)),
                  emit_keys(builder, x, finds_nan ? -1 : -2), constant_keys(builder, keys));
    *result =
        emit_found(builder, places, values, emit_default(builder, node, values->tensor.dtype));
    return true;
}

/* From strings to integers, or back, by the type of the input. */
static bool map_either_way(struct builder *builder, const struct node *node, struct value *strings,
                           struct value *integers, struct value **results)
{
    return node->inputs[0]->tensor.dtype == DTYPE_BYTES
               ? emit_mapping(builder, node, strings, integers, "last", results)
               : emit_mapping(builder, node, integers, strings, "last", results);
}

static bool import_label_encoder(struct builder *builder, struct node *node, struct value **results)
{
    if (attr_find(node, "classes_strings")) { /* opset 1 */
        struct value *classes = emit_attr_list(builder, node, "classes_strings");
        struct value *places =
            graph_add_constant(builder->graph, DTYPE_I64, &classes->tensor.shape);
        for (int64_t i = 0; i < tensor_count(&places->tensor); i++)
            tensor_set_int(&places->tensor, i, i);
        return map_either_way(builder, node, classes, places, results);
    }
    const char *keys = find_list(node, "keys_"), *values = find_list(node, "values_");
    if (!keys || !values)
        return builder_fail(builder, "it has no keys, or no values");
    return emit_mapping(builder, node, emit_attr_list(builder, node, keys),
                        emit_attr_list(builder, node, values), "first", results);
}

static bool import_mapper(struct builder *builder, struct node *node, struct value **results)
{
    return map_either_way(builder, node, emit_attr_list(builder, node, "cats_strings"),
                          emit_attr_list(builder, node, "cats_int64s"), results);
}

/* ---- OneHotEncoder --------------------------------------------------------------------------- */

/* Its second input becomes the place of each element among the categories. */
static bool import_one_hot(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    struct value *x = node->inputs[0], *keys = x;
    const char *categories = x->tensor.dtype == DTYPE_BYTES ? "cats_strings" : "cats_int64s";
    if (list_length(node, categories) == 0)
        return builder_fail(builder, "its input is %s, but it has no '%s'",
                            dtype_name(x->tensor.dtype), categories);
    if (x->tensor.dtype != DTYPE_BYTES)
        keys = emit_cast(builder, x, DTYPE_I64);
    if (dtype_in(x->tensor.dtype, DTYPES_FLOAT))
        keys = emit(builder, "Where", emit(builder, "IsNaN", x),
                    emit_scalar(builder, DTYPE_I64, (double)INT64_MIN), keys);
    struct value *known = emit_attr_list(builder, node, categories);
    keys = emit_spelt_missing(builder, keys, &known->tensor);
    node_set_input(builder->graph, node, 1,
                   emit_with(builder, "Find", ATTRS(ATTR_STRING("repeats", "last")), keys, known));
    attr_set(builder->graph, node, ATTR_INT("width", list_length(node, categories)));
    return true;
}

static bool infer_one_hot(const struct call *call)
{
    if (!expect_rank(call, 0, "X", 0, MAX_RANK - 1))
        return false;
    struct shape *shape = &call->out[0]->shape;
    *shape = call->in[0]->shape;
    shape->dims[shape->rank++] = attr_int(call->node, "width");
    return true;
}

static bool refuse_category(const struct call *call, int64_t index)
{
#define ADVICE " is not a category that the model was trained with"
    const struct tensor *x = call->in[0];
    if (x->dtype == DTYPE_BYTES)
        return call_fail(call, "'%.*s'" ADVICE, SPAN_QUOTE(((const struct span *)x->data)[index]));
    return call_fail(call, "%.15g" ADVICE, tensor_get(x, index));
#undef ADVICE
}

static bool run_one_hot(const struct call *call)
{
    const int64_t *places = call->in[1]->data;
    int64_t width = attr_int(call->node, "width");
    /* The runs that repeat draws are checks at load, whose made-up inputs are no categories. */
    bool allows_others = attr_int(call->node, "zeros") || call->repeats_draws;
    float *y = memset(call->out[0]->data, 0, tensor_bytes(call->out[0]));
    for (int64_t i = 0, count = tensor_count(call->in[1]); i < count; i++) {
        if (places[i] >= 0)
            y[i * width + places[i]] = 1;
        else if (!allows_others)
            return refuse_category(call, i);
    }
    return true;
}

static int batch_along_same_axis(const struct node *node, int input, int axis, int output)
{
    (void)node, (void)input, (void)output;
    return axis;
}

/* ---- Maps, which import/onnx/tabular.c makes matrices with named columns --------------------- */

static bool import_cast_map(struct builder *builder, struct node *node, struct value **results)
{
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_BYTES, DTYPE_I64};
    results[0] = emit_cast(builder, node->inputs[0], dtypes[attr_choice(node, "cast_to")]);
    return true;
}

static bool infer_zip_map(const struct call *call)
{
    const struct shape *shape = &call->in[0]->shape;
    int keys = list_length(call->node, "classlabels_strings")
                   ?: list_length(call->node, "classlabels_int64s");
    call->out[0]->shape = *shape;
    return expect_rank(call, 0, "X", 1, 2) &&
           expect_dim(call, "the number of scores", shape->dims[shape->rank - 1], keys, keys);
}

#define DEFAULTS "default_int64:i=-1 default_string:s "

const struct op categories_ops[] = {
    {ML "LabelEncoder", "t -> t",
     .attributes = DEFAULTS "default_float:f=-0 default_tensor:t classes_strings:S keys_floats:F "
                            "keys_int64s:I keys_strings:S keys_tensor:t values_floats:F "
                            "values_int64s:I values_strings:S values_tensor:t",
     .import = import_label_encoder},
    {ML "CategoryMapper", "T -> t", .types = {DTYPES(BYTES) | DTYPES(I64)},
     .attributes = DEFAULTS "cats_int64s:I! cats_strings:S!", .import = import_mapper},
    {ML "OneHotEncoder", "T ~l? -> f", .types = {DTYPES_FEATURE | DTYPES(BYTES)},
     .attributes = "cats_int64s:I cats_strings:S zeros:i=1 ~width:i", .import = import_one_hot,
     .infer = infer_one_hot, .run = run_one_hot, .batch_axis = batch_along_same_axis},
    {ML "DictVectorizer", "T -> T", .types = {DTYPES_TENSOR},
     .attributes = "int64_vocabulary:I string_vocabulary:S", .import = import_identity},
    {ML "CastMap", "t -> t",
     .attributes = "cast_to:s=TO_FLOAT|TO_STRING|TO_INT64 map_form:s=DENSE|SPARSE max_map:i=1",
     .import = import_cast_map},
    {ML "ZipMap", "T -> T", .types = {DTYPES_FLOAT},
     .attributes = "classlabels_int64s:I classlabels_strings:S", .flags = OP_VIEW,
     .infer = infer_zip_map},
    {0},
};
