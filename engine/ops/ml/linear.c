/* The linear models of ai.onnx.ml. */
#include "engine/ops/ml/ml.h"

static struct value *emit_scores(struct builder *builder, const struct node *node, int64_t width)
{
    struct value *scores = emit(builder, "MatMul", emit_features(builder, node, DTYPE_F32),
                                emit_weights(builder, node, "coefficients", width));
    if (builder->failed || list_length(node, "intercepts") == 0)
        return scores;
    builder->failed = !expect_list(builder, node, "intercepts", width);
    return emit(builder, "Add", scores, emit_attr_list(builder, node, "intercepts"));
}

static bool import_regressor(struct builder *builder, struct node *node, struct value **results)
{
    int64_t targets = attr_int(node, "targets");
    results[0] = emit_transformed(builder, node, emit_scores(builder, node, targets), targets == 1);
    return true;
}

static bool import_classifier(struct builder *builder, struct node *node, struct value **results)
{
    struct value *classes = emit_classes(builder, node);
    if (!classes)
        return false;
    int64_t count = tensor_count(&classes->tensor),
            width = list_length(node, "intercepts") ?: count;
    if ((width != 1 || count != 2) && list_length(node, "intercepts") > 0 &&
        !expect_list(builder, node, "intercepts", count))
        return false;
    struct value *scores = emit_scores(builder, node, width);
    results[0] = width == 1 ? emit_class_by_bar(builder, classes, scores, 0)
                            : emit_best_class(builder, classes, scores);
    results[1] = emit_transformed(builder, node, scores, width == 1);
    if (width < count)
        results[1] = emit_both_classes(builder, results[1], transform_of(node) != TRANSFORM_PROBIT);
    return true;
}

const struct op linear_ops[] = {
    {ML "LinearRegressor", "T -> f", .types = {DTYPES_FEATURE},
     .attributes = POST_TRANSFORM "coefficients:F! intercepts:F targets:i=1",
     .import = import_regressor},
    {ML "LinearClassifier", "T -> t f", .types = {DTYPES_FEATURE},
     .attributes = POST_TRANSFORM "classlabels_ints:I classlabels_strings:S coefficients:F! "
                                  "intercepts:F multi_class:i=0",
     .import = import_classifier},
    {0},
};
