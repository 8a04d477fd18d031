/* Support vector machines, as libsvm defines them, and the distances that their kernel needs. */
#include "engine/ops/ml/ml.h"

#include "engine/ops/common/doubles.h"
#include "engine/ops/common/rules.h"

#include <math.h>
#include <string.h>

/* ---- SquaredDistances: from each row of X to each column of P -------------------------------- */

/* A product would be faster, but loses the distance between points that lie far from 0. */
static bool infer_distances(const struct call *call)
{
    call->out[0]->shape = *SHAPE(input_dim(call, 0, 0), input_dim(call, 1, 1));
    return expect_rank(call, 1, "the points", 2, 2) &&
           expect_shape(call, 0, "X", SHAPE(DIM_UNKNOWN, input_dim(call, 1, 0)));
}

static bool run_distances(const struct call *call)
{
    int64_t features = input_dim(call, 1, 0), points = input_dim(call, 1, 1);
    const double *x = doubles_of(call, 0), *p = doubles_of(call, 1);
    double *sums = doubles_scratch(call, points);
    if (!x || !p || !sums)
        return false;
    for (int64_t row = 0; row < input_dim(call, 0, 0); row++, x += features) {
        if (!call_goes_on(call))
            return false;
        memset(sums, 0, points * sizeof *sums);
        for (int64_t f = 0; f < features; f++)
            for (int64_t i = 0; i < points; i++)
                sums[i] += (x[f] - p[f * points + i]) * (x[f] - p[f * points + i]);
        doubles_write(call->out[0], row * points, 1, points, sums);
    }
    return true;
}

static double distances_flops(const struct call *call)
{
    return 3.0 * (double)tensor_count(call->out[0]) * (double)input_dim(call, 1, 0);
}

static bool import_cdist(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = emit(builder, "SquaredDistances", node->inputs[0],
                      emit_transpose(builder, node->inputs[1], INTS(1, 0)));
    if (attr_choice(node, "metric") == 1)
        results[0] = emit(builder, "Sqrt", results[0]);
    return true;
}

/* ---- OneAgainstOne: the winner, and a score for each pair of classes or their probabilities -- */

static bool infer_pairs(const struct call *call)
{
    int64_t rows = input_dim(call, SVM_KERNEL, 0), classes = input_dim(call, SVM_COUNTS, 0);
    call->out[0]->shape = *SHAPE(rows);
    call->out[1]->shape =
        *SHAPE(rows, call->in[SVM_PLATT_A] ? classes : max_i64(input_dim(call, SVM_RHO, 0), 2));
    return expect_shape(call, SVM_KERNEL, "the kernel",
                        SHAPE(DIM_UNKNOWN, input_dim(call, SVM_COEFFICIENTS, 0)));
}

/*
 * The pairs are in the order (0,1), (0,2), ... (1,2). The vectors go by class, and each has a
 * coefficient against each other class. Their terms all but cancel, so they are added as doubles.
 */
static void score_pairs(const struct call *call, const float *kernel, double *sums, float *scores)
{
    const float *coefficients = call->in[SVM_COEFFICIENTS]->data, *rho = call->in[SVM_RHO]->data;
    const int64_t *counts = call->in[SVM_COUNTS]->data;
    int64_t others = input_dim(call, SVM_COEFFICIENTS, 1);
    for (int64_t own = 0; own <= others;
         kernel += counts[own], coefficients += counts[own++] * others) {
        for (int64_t other = 0; other < others; other++) {
            double sum = 0;
            for (int64_t i = 0; i < counts[own]; i++)
                sum += kernel[i] * coefficients[i * others + other];
            sums[own * others + other] = sum;
        }
    }
    for (int64_t i = 0; i < others; i++)
        for (int64_t j = i + 1; j <= others; j++)
            *scores++ = (float)(sums[i * others + j - 1] + sums[j * others + i] + *rho++);
}

static int64_t find_winner(const float *scores, int64_t classes, double *votes)
{
    memset(votes, 0, classes * sizeof *votes);
    int64_t winner = 0;
    for (int64_t i = 0; i < classes; i++) {
        for (int64_t j = i + 1; j < classes; j++)
            votes[*scores++ > 0 ? i : j]++;
        winner = votes[i] > votes[winner] ? i : winner;
    }
    return winner;
}

/* The matrix Q of Wu, Lin and Weng's second method, whose probabilities p make p'Qp least. */
static void fill_coupling(const struct call *call, const float *scores, int64_t k, double *q)
{
    const float *a = call->in[SVM_PLATT_A]->data, *b = call->in[SVM_PLATT_B]->data;
    memset(q, 0, k * k * sizeof *q);
    for (int64_t i = 0, pair = 0; i < k; i++) {
        for (int64_t j = i + 1; j < k; j++, pair++) {
            double first = 1 / (1 + exp((double)scores[pair] * a[pair] + b[pair]));
            first = first < 1e-7 ? 1e-7 : first > 1 - 1e-7 ? 1 - 1e-7 : first;
            q[i * k + i] += (1 - first) * (1 - first);
            q[j * k + j] += first * first;
            q[i * k + j] = q[j * k + i] = -first * (1 - first);
        }
    }
}

/* It stops early, where libsvm does, as that shows in the third digit. */
static void couple(const double *q, int64_t k, double *p, double *qp)
{
    for (int64_t i = 0; i < k; i++)
        p[i] = 1.0 / (double)k;
    for (int round = 0; round < 100; round++) {
        for (int64_t i = 0; i < k; i++)
            qp[i] = doubles_dot(q + i * k, p, k);
        double total = doubles_dot(p, qp, k);
        bool is_settled = true;
        for (int64_t i = 0; i < k; i++)
            is_settled &= fabs(qp[i] - total) < 0.005 / (double)k;
        if (is_settled)
            return;
        for (int64_t i = 0; i < k; i++) {
            double own = q[i * k + i], step = (total - qp[i]) / own, shrink = 1 / (1 + step);
            total = (total + step * (step * own + 2 * qp[i])) * shrink * shrink;
            p[i] += step;
            for (int64_t j = 0; j < k; j++) {
                qp[j] = (qp[j] + step * q[i * k + j]) * shrink;
                p[j] *= shrink;
            }
        }
    }
}

static bool run_pairs(const struct call *call)
{
    int64_t k = input_dim(call, SVM_COUNTS, 0), pairs = input_dim(call, SVM_RHO, 0);
    double *p = doubles_scratch(call, k * (k + 2));
    float *scores = call_scratch(call, pairs, sizeof *scores), *y = call->out[1]->data;
    if (!p || !scores)
        return false;
    const float *kernel = call->in[SVM_KERNEL]->data;
    for (int64_t row = 0; row < input_dim(call, SVM_KERNEL, 0); row++) {
        if (!call_goes_on(call))
            return false;
        score_pairs(call, kernel + row * input_dim(call, SVM_KERNEL, 1), p, scores);
        ((int64_t *)call->out[0]->data)[row] = find_winner(scores, k, p);
        if (call->in[SVM_PLATT_A]) {
            fill_coupling(call, scores, k, p + 2 * k);
            couple(p + 2 * k, k, p, p + k);
            doubles_write(call->out[1], row * k, 1, k, p);
        } else {
            if (k == 2)
                *y++ = -scores[0];
            y = mempcpy(y, scores, pairs * sizeof *y);
        }
    }
    return true;
}

static int batch_pairs(const struct node *node, int input, int axis, int output)
{
    (void)output;
    return batch_in_first_input(node, input, axis, 0);
}

/* ---- The operators of ai.onnx.ml ------------------------------------------------------------- */

enum { KERNEL_LINEAR, KERNEL_POLY, KERNEL_RBF, KERNEL_SIGMOID };
enum { GAMMA, COEF0, DEGREE };

static struct value *emit_parameter(struct builder *builder, const struct node *node, int index)
{
    bool has_it = index < list_length(node, "kernel_params");
    return emit_scalar(builder, DTYPE_F32,
                       has_it ? attr_find(node, "kernel_params")->floats[index] : 0);
}

/* [rows, vectors] */
static struct value *emit_kernel(struct builder *builder, const struct node *node, int64_t vectors)
{
    int kind = attr_choice(node, "kernel_type");
    struct value *y = emit(builder, kind == KERNEL_RBF ? "SquaredDistances" : "MatMul",
                           emit_features(builder, node, DTYPE_F32),
                           emit_weights(builder, node, "support_vectors", vectors));
    if (kind == KERNEL_LINEAR)
        return y;
    struct value *gamma = emit_parameter(builder, node, GAMMA);
    if (kind == KERNEL_RBF)
        return emit(builder, "Exp", emit(builder, "Mul", y, emit(builder, "Neg", gamma)));
    y = emit(builder, "Add", emit(builder, "Mul", y, gamma), emit_parameter(builder, node, COEF0));
    return kind == KERNEL_SIGMOID ? emit(builder, "Tanh", y)
                                  : emit(builder, "Pow", y, emit_parameter(builder, node, DEGREE));
}

/* `x` times the coefficients, with the first rho for each of the scores. */
static struct value *emit_product(struct builder *builder, const struct node *node, struct value *x,
                                  int64_t width)
{
    struct value *y =
        emit(builder, "MatMul", x, emit_weights(builder, node, "coefficients", width));
    return emit(
        builder, "Add", y,
        emit(builder, "Gather", emit_attr_list(builder, node, "rho"), emit_int(builder, 0)));
}

/* ONNX Runtime applies no post_transform here. */
static bool import_regressor(struct builder *builder, struct node *node, struct value **results)
{
    int64_t vectors = attr_int(node, "n_supports");
    struct value *x =
        vectors > 0 ? emit_kernel(builder, node, vectors) : emit_features(builder, node, DTYPE_F32);
    results[0] = emit_product(builder, node, x, 1);
    if (attr_int(node, "one_class"))
        results[0] = emit(builder, "Where",
                          emit(builder, "Greater", results[0], emit_scalar(builder, DTYPE_F32, 0)),
                          emit_scalar(builder, DTYPE_F32, 1), emit_scalar(builder, DTYPE_F32, -1));
    return true;
}

static bool import_by_pairs(struct builder *builder, const struct node *node, struct value *classes,
                            int64_t vectors, struct value **results)
{
    int64_t k = tensor_count(&classes->tensor), pairs = k * (k - 1) / 2;
    bool has_odds = list_length(node, "prob_a") > 0;
    if (!expect_range(builder->error, "the number of classes", k, 2, INT32_MAX) ||
        !expect_list(builder, node, "vectors_per_class", k) ||
        !expect_list(builder, node, "coefficients", (k - 1) * vectors) ||
        !expect_list(builder, node, "rho", pairs) ||
        !expect_list(builder, node, "prob_a", has_odds * pairs) ||
        !expect_list(builder, node, "prob_b", has_odds * pairs))
        return false;
    struct value **made =
        emit_node(builder, "OneAgainstOne", NULL,
                  VALUES(emit_kernel(builder, node, vectors),
                         emit_weights(builder, node, "coefficients", k - 1),
                         emit_attr_list(builder, node, "vectors_per_class"),
                         emit_attr_list(builder, node, "rho"),
                         has_odds ? emit_attr_list(builder, node, "prob_a") : NULL,
                         has_odds ? emit_attr_list(builder, node, "prob_b") : NULL),
                  2);
    results[0] = emit(builder, "Gather", classes, made[0]);
    if (k > 2 || has_odds || transform_of(node) == TRANSFORM_NONE) {
        results[1] = emit_transformed(builder, node, made[1], false);
        return true;
    }
    /* ONNX Runtime takes a lone score for a share if any transform is named. */
    struct value *score =
        emit_slice(builder, made[1], 1, emit_int(builder, 1), emit_int(builder, 2));
    results[1] = emit_both_classes(builder, emit_transformed(builder, node, score, true),
                                   transform_of(node) != TRANSFORM_PROBIT);
    return true;
}

static bool import_classifier(struct builder *builder, struct node *node, struct value **results)
{
    struct value *classes = emit_classes(builder, node);
    if (!classes)
        return false;
    int64_t vectors = 0, k = tensor_count(&classes->tensor);
    for (int i = 0; i < list_length(node, "vectors_per_class"); i++) {
        int64_t count = attr_find(node, "vectors_per_class")->ints[i];
        if (!expect_range(builder->error, "an entry of vectors_per_class", count, 0,
                          INT32_MAX - vectors))
            return false;
        vectors += count;
    }
    if (vectors > 0)
        return import_by_pairs(builder, node, classes, vectors, results);
    struct value *scores = emit_product(builder, node, emit_features(builder, node, DTYPE_F32), k);
    results[0] = emit_best_class(builder, classes, scores);
    results[1] = emit_transformed(builder, node, scores, k == 1);
    return true;
}

#define SVM_ATTRIBUTES                                                         \
    POST_TRANSFORM "coefficients:F! kernel_params:F rho:F! support_vectors:F " \
                   "kernel_type:s=LINEAR|POLY|RBF|SIGMOID "

const struct op svm_ops[] = {
    {ML "SVMRegressor", "T -> f", .types = {DTYPES_FEATURE},
     .attributes = SVM_ATTRIBUTES "n_supports:i=0 one_class:i=0", .import = import_regressor},
    {ML "SVMClassifier", "T -> t f", .types = {DTYPES_FEATURE},
     .attributes = SVM_ATTRIBUTES "classlabels_ints:I classlabels_strings:S prob_a:F prob_b:F "
                                  "vectors_per_class:I",
     .import = import_classifier},
    {"com.microsoft.CDist", "T T -> T", .types = {DTYPES_FLOAT},
     .attributes = "metric:s=sqeuclidean|euclidean", .import = import_cdist},
    {"SquaredDistances", "T T -> T", .types = {DTYPES_FLOAT}, .flags = OP_INTERNAL,
     .infer = infer_distances, .run = run_distances, .batch_axis = batch_in_first_input,
     .flops = distances_flops},
    {"OneAgainstOne", "f f l f f? f? -> l f", .flags = OP_INTERNAL, .infer = infer_pairs,
     .run = run_pairs, .batch_axis = batch_pairs},
    {0},
};
