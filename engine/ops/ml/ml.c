#include "engine/ops/ml/ml.h"

#include "engine/ops/strings/lookup.h"

#include <inttypes.h>
#include <math.h>

int list_length(const struct node *node, const char *name)
{
    const struct attr *attr = attr_find(node, name);
    if (attr && attr->kind == ATTR_KIND_TENSOR)
        return (int)min_i64(tensor_count(attr->tensor), INT32_MAX);
    return attr ? attr->count : 0;
}

bool expect_list(struct builder *builder, const struct node *node, const char *name, int64_t length)
{
    return list_length(node, name) == length ||
           builder_fail(builder, "'%s' has %d entries, but must have %" PRId64, name,
                        list_length(node, name), length);
}

struct value *emit_attr_list(struct builder *builder, const struct node *node, const char *name)
{
    const struct attr *attr = attr_find(node, name);
    if (!attr)
        return graph_add_constant(builder->graph, DTYPE_F32, SHAPE(0));
    if (attr->kind == ATTR_KIND_STRINGS)
        return emit_strings(builder, attr);
    struct value *list = attr_to_constant(builder->graph, attr, DTYPE_F32);
    list->tensor.shape = *SHAPE(tensor_count(&list->tensor));
    return list;
}

struct value *emit_weights(struct builder *builder, const struct node *node, const char *name,
                           int64_t rows)
{
    int64_t count = list_length(node, name), columns = rows > 0 ? count / rows : 0;
    if (!builder->failed && (columns == 0 || columns * rows != count)) {
        builder_fail(builder, "'%s' has %" PRId64 " entries, which do not fill %" PRId64 " rows",
                     name, count, rows);
        builder->failed = true;
    }
    if (builder->failed)
        return graph_add_value(builder->graph);
    struct value *weights = graph_add_constant(builder->graph, DTYPE_F32, SHAPE(columns, rows));
    const float *from = attr_find(node, name)->floats;
    for (int64_t i = 0; i < count; i++)
        ((float *)weights->tensor.data)[i % columns * rows + i / columns] = from[i];
    return weights;
}

struct value *emit_features(struct builder *builder, const struct node *node, enum dtype dtype)
{
    struct value *x = emit_cast(builder, node->inputs[0], dtype);
    return value_rank(x) == 1 ? emit_unsqueeze(builder, x, INTS(0)) : x;
}

/* ---- Scores ---------------------------------------------------------------------------------- */

/* Scores of 0 stay 0, and the rest share the softmax. */
static struct value *emit_softmax_zero(struct builder *builder, struct value *x)
{
    struct value *counts = emit_by(builder, "Greater", emit(builder, "Abs", x), 1e-7);
    struct value *counted =
        emit(builder, "Where", counts, x, emit_scalar_like(builder, x, -INFINITY));
    return emit(builder, "Where", counts, emit(builder, "Softmax", counted),
                emit_scalar_like(builder, x, 0));
}

/* sqrt(2) erfinv(2p - 1), by Winitzki's approximation, which ONNX's own evaluator uses too. */
static struct value *emit_probit(struct builder *builder, struct value *p)
{
    const double a = 0.147;
    struct value *x = emit_by(builder, "Sub", emit(builder, "Add", p, p), 1);
    struct value *rest =
        emit(builder, "Sub", emit_scalar_like(builder, x, 1), emit(builder, "Mul", x, x));
    struct value *log = emit(builder, "Log", rest);
    struct value *v = emit_by(builder, "Add", emit_by(builder, "Mul", log, 0.5), 2 / (M_PI * a));
    struct value *root =
        emit(builder, "Sqrt",
             emit(builder, "Sub", emit(builder, "Mul", v, v), emit_by(builder, "Div", log, a)));
    struct value *size =
        emit(builder, "Sqrt", emit_by(builder, "Mul", emit(builder, "Sub", root, v), 2));
    return emit(builder, "Mul", emit(builder, "Sign", x), size);
}

struct value *emit_transformed(struct builder *builder, const struct node *node,
                               struct value *scores, bool is_lone)
{
    enum transform transform = transform_of(node);
    if (transform == TRANSFORM_PROBIT)
        return emit_probit(builder, scores);
    if (transform == TRANSFORM_NONE || is_lone)
        return scores;
    if (transform == TRANSFORM_SOFTMAX_ZERO)
        return emit_softmax_zero(builder, scores);
    return emit(builder, transform == TRANSFORM_SOFTMAX ? "Softmax" : "Sigmoid", scores);
}

struct value *emit_both_classes(struct builder *builder, struct value *score, bool is_share)
{
    struct value *other = is_share
                              ? emit(builder, "Sub", emit_scalar_like(builder, score, 1), score)
                              : emit(builder, "Neg", score);
    return emit_concat(builder, 1, VALUES(other, score));
}

/* ---- Classes --------------------------------------------------------------------------------- */

struct value *emit_classes(struct builder *builder, const struct node *node)
{
    static const char *const names[] = {"classlabels_strings", "classlabels_int64s",
                                        "classlabels_ints"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (list_length(node, names[i]) > 0)
            return emit_attr_list(builder, node, names[i]);
    builder_fail(builder, "it has no class labels");
    return NULL;
}

struct value *emit_best_class(struct builder *builder, struct value *classes, struct value *scores)
{
    return emit(
        builder, "Gather", classes,
        emit_with(builder, "ArgMax", ATTRS(ATTR_INT("axis", 1), ATTR_INT("keepdims", 0)), scores));
}

struct value *emit_class_by_bar(struct builder *builder, struct value *classes, struct value *score,
                                double bar)
{
    /* A model of one class answers 1 or 0, for whether a row is of it. */
    if (tensor_count(&classes->tensor) != 2 && classes->tensor.dtype == DTYPE_BYTES)
        classes = emit_strings(builder,
                               &(struct attr){.count = 2, .strings = (const char *[]){"0", "1"}});
    else if (tensor_count(&classes->tensor) != 2)
        classes = emit_ints(builder, INTS(0, 1));
    struct value *is_second = emit_by(builder, "Greater", score, bar);
    return emit(
        builder, "Gather", classes,
        emit(builder, "Squeeze", emit_cast(builder, is_second, DTYPE_I64), emit_int(builder, 1)));
}
