/* What the operators of the domain ai.onnx.ml share. */
#ifndef INFERD_OPS_ML_ML_H
#define INFERD_OPS_ML_ML_H

#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#define ML_DOMAIN "ai.onnx.ml"
#define ML ML_DOMAIN "."
enum { ML_OPSET_NEWEST = 5 };

#define DTYPES_FEATURE (DTYPES(F32) | DTYPES(F64) | DTYPES(I32) | DTYPES(I64))

/* The length of a list, which is 0 if the node has none. */
int list_length(const struct node *node, const char *name);

/* Fails unless a list has this length. */
bool expect_list(struct builder *builder, const struct node *node, const char *name,
                 int64_t length);

/* A list of any kind, or a tensor, as a constant. An absent one is empty. */
struct value *emit_attr_list(struct builder *builder, const struct node *node, const char *name);

/* A list of floats, which must fill `rows` rows, as the transpose of that matrix. */
struct value *emit_weights(struct builder *builder, const struct node *node, const char *name,
                           int64_t rows);

/* Input 0 as a matrix of this type, in which a lone list is one row. */
struct value *emit_features(struct builder *builder, const struct node *node, enum dtype dtype);

/* ---- Scores ---------------------------------------------------------------------------------- */

/* Numbered as TreeEnsemble's attribute is. The others name theirs, as POST_TRANSFORM declares. */
enum transform {
    TRANSFORM_NONE,
    TRANSFORM_SOFTMAX,
    TRANSFORM_LOGISTIC,
    TRANSFORM_SOFTMAX_ZERO,
    TRANSFORM_PROBIT
};
#define POST_TRANSFORM "post_transform:s=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT "

static inline enum transform transform_of(const struct node *node)
{
    return (enum transform)attr_int(node, "post_transform");
}

/* Exporters for opsets 1 to 4 count on ONNX Runtime, which applies only PROBIT to a lone score. */
struct value *emit_transformed(struct builder *builder, const struct node *node,
                               struct value *scores, bool is_lone);

/* A column of scores beside that of the other class: [1 - s, s] for shares, and else [-s, s]. */
struct value *emit_both_classes(struct builder *builder, struct value *score, bool is_share);

/* ---- Classes --------------------------------------------------------------------------------- */

/* A node's classlabels_*, as a constant list. NULL, with the error set, if it has none. */
struct value *emit_classes(struct builder *builder, const struct node *node);

/* For each row, the first class with the highest score. */
struct value *emit_best_class(struct builder *builder, struct value *classes, struct value *scores);

/* For each row, the second class if its lone score is above `bar`, and else the first. */
struct value *emit_class_by_bar(struct builder *builder, struct value *classes, struct value *score,
                                double bar);

/* The inputs of OneAgainstOne. The optional last two turn its scores into probabilities. */
enum { SVM_KERNEL, SVM_COEFFICIENTS, SVM_COUNTS, SVM_RHO, SVM_PLATT_A, SVM_PLATT_B };

#endif
