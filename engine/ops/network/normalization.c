/* LayerNormalization, and the normalizations that are lowered onto it or onto simpler operators. */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#include <inttypes.h>
#include <math.h>

/* ---- LayerNormalization ---------------------------------------------------------------------- */

/* Whether a scale or bias needs no broadcasting along the axes that are normalized. */
static bool covers_row(const struct value *operand, const struct value *x, int64_t axis)
{
    if (!operand)
        return true;
    const struct shape *shape = &operand->tensor.shape;
    int rank = value_rank(x);
    if (shape->rank < 1 || (axis != -shape->rank && (axis < 0 || axis != rank - shape->rank)))
        return false;
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i];
        int64_t row =
            rank >= shape->rank ? x->tensor.shape.dims[rank - shape->rank + i] : DIM_UNKNOWN;
        if (!dim_same(dim, row) && (dim == 1 || !dim_is_constant(dim)))
            return false;
    }
    return true;
}

static struct value *scale_and_shift(struct builder *builder, struct value *x, struct value *scale,
                                     struct value *shift)
{
    x = scale ? emit(builder, "Mul", x, scale) : x;
    return shift ? emit(builder, "Add", x, shift) : x;
}

/* What stays has a scale and a bias that are each left out, or of the shape of one row. */
static bool import_layer_norm(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0], *scale = node->inputs[1], *bias = node->inputs[2];
    int64_t axis = attr_int(node, "axis");
    if (covers_row(scale, x, axis) && covers_row(bias, x, axis))
        return true;
    const struct attr *attrs = ATTRS(*attr_find(node, "axis"), *attr_find(node, "epsilon"),
                                     *attr_find(node, "stash_type"));
    int count = node->outputs[1] || node->outputs[2] ? 3 : 1;
    struct value **plain = emit_node(builder, "LayerNormalization", attrs, &x, 1, count);
    results[0] = scale_and_shift(builder, plain[0], scale, bias);
    for (int i = 1; i < count; i++)
        results[i] = plain[i];
    return true;
}

static bool infer_layer_norm(const struct call *call)
{
    const struct shape *x = &call->in[0]->shape;
    int axis;
    if (!call_axis(call, attr_int(call->node, "axis"), x->rank, &axis))
        return false;
    struct shape row = {x->rank - axis}, statistics = *x;
    for (int i = axis; i < x->rank; i++) {
        row.dims[i - axis] = x->dims[i];
        statistics.dims[i] = 1;
    }
    call->out[0]->shape = *x;
    call->out[1]->shape = call->out[2]->shape = statistics;
    return expect_shape(call, 1, "Scale", &row) && expect_shape(call, 2, "B", &row);
}

/* Returns the mean that it takes off. */
static double centre(double *row, int64_t length)
{
    double mean = 0;
    for (int64_t i = 0; i < length; i++)
        mean += row[i];
    mean /= (double)length;
    for (int64_t i = 0; i < length; i++)
        row[i] -= mean;
    return mean;
}

static bool run_layer_norm(const struct call *call)
{
    const struct shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis"), shape->rank);
    int64_t rows = shape_span(shape, 0, axis), length = shape_span(shape, axis, shape->rank);
    double epsilon = attr_float(call->node, "epsilon"), *row = doubles_scratch(call, length);
    double *scale = doubles_or(call, 1, length, 1), *bias = doubles_or(call, 2, length, 0);
    if (!row || !scale || !bias)
        return false;
    for (int64_t r = 0; r < rows; r++) {
        if (!call_goes_on(call))
            return false;
        doubles_read(call->in[0], r * length, 1, length, row);
        double mean = centre(row, length);
        centre(row, length); /* what rounding left of it */
        double inverse = 1 / sqrt(doubles_dot(row, row, length) / (double)length + epsilon);
        for (int64_t i = 0; i < length; i++)
            row[i] = row[i] * inverse * scale[i] + bias[i];
        doubles_write(call->out[0], r * length, 1, length, row);
        if (call->out[1])
            tensor_set(call->out[1], r, mean);
        if (call->out[2])
            tensor_set(call->out[2], r, inverse);
    }
    return true;
}

static int batch_axis_layer_norm(const struct node *node, int input, int axis, int output)
{
    (void)output;
    return input == 0 && axis < node_axis(node) ? axis : BATCH_MIXED;
}

static double flops_layer_norm(const struct call *call)
{
    return 7.0 * (double)tensor_count(call->in[0]);
}

/* ---- By channel ------------------------------------------------------------------------------ */

/* Broadcasting would accept a parameter, or an X, with a single channel. */
static bool expect_channels(struct builder *builder, const struct node *node, int64_t channels)
{
    for (int i = 1; i < node->input_count; i++) {
        const struct shape *shape = &node->inputs[i]->tensor.shape;
        if (shape->rank != RANK_UNKNOWN &&
            (shape->rank != 1 || dim_differ(shape->dims[0], channels)))
            return builder_fail(builder, "input %d has shape %s, but must have %s", i,
                                shape_string(shape), shape_string(SHAPE(channels)));
    }
    return true;
}

static int64_t channels_of(const struct value *x)
{
    return value_rank(x) >= 2 ? x->tensor.shape.dims[1] : DIM_UNKNOWN;
}

/* X, with the promise that it has a channel for each element of `list`, checked when planning. */
static struct value *with_channels(struct builder *builder, struct value *x, struct value *list)
{
    if (value_rank(x) == 1 || dim_same(channels_of(x), list->tensor.shape.dims[0]))
        return x;
    return emit_reshape(builder, x,
                        VALUES(emit_dim(builder, x, 0), emit_dim(builder, list, 0),
                               emit_dims(builder, x, 2, MAX_RANK)));
}

static struct value *mean_over(struct builder *builder, struct value *x, struct value *axes,
                               bool keep_dims)
{
    return emit_with(builder, "ReduceMean", ATTRS(ATTR_INT("keepdims", keep_dims)), x, axes);
}

/* The second mean is the rounding of the first, which may be large beside the deviations. */
static struct value *centred(struct builder *builder, struct value *x, struct value *axes)
{
    for (int i = 0; i < 2; i++)
        x = emit(builder, "Sub", x, mean_over(builder, x, axes, true));
    return x;
}

static struct value *root_of_sum(struct builder *builder, struct value *x, double epsilon)
{
    return emit(builder, "Sqrt", emit_by(builder, "Add", x, epsilon));
}

/* In training mode the batch's own statistics replace and update the given ones. Centres X. */
static struct value *measure_batch(struct builder *builder, const struct node *node,
                                   struct value *x, struct value *statistics[2],
                                   struct value **results)
{
    struct value *axes =
        emit_concat(builder, 0, VALUES(emit_int(builder, 0), emit_axes_from(builder, x, 2)));
    struct value *deviation = centred(builder, x, axes);
    struct value *terms[2] = {x, emit(builder, "Mul", deviation, deviation)};
    double momentum = attr_float(node, "momentum");
    for (int i = 0; i < 2; i++) {
        struct value *old =
            emit(builder, "Mul", statistics[i], emit_scalar_like(builder, x, momentum));
        statistics[i] = mean_over(builder, terms[i], axes, false);
        struct value *updated = scale_and_shift(builder, statistics[i],
                                                emit_scalar_like(builder, x, 1 - momentum), old);
        results[1 + i] = emit_cast_like(builder, updated, node->inputs[3 + i]);
    }
    return deviation;
}

/* If so, the mean can go into the shift, and save a step, without swamping the result. */
static bool has_small_means(const struct node *node)
{
    const struct value *mean = node->inputs[3], *variance = node->inputs[4];
    bool is_small = value_is_constant(mean) && value_is_constant(variance) &&
                    shape_equal(&mean->tensor.shape, &variance->tensor.shape);
    for (int64_t i = 0; is_small && i < tensor_count(&mean->tensor); i++)
        is_small = fabs(tensor_get(&mean->tensor, i)) <=
                   64 * sqrt(tensor_get(&variance->tensor, i) + attr_float(node, "epsilon"));
    return is_small;
}

static bool import_batch_norm(struct builder *builder, struct node *node, struct value **results)
{
    bool training = attr_int(node, "training_mode"), spatial = attr_int(node, "spatial");
    if (node->outputs[3] || node->outputs[4] ||
        (!training && (node->outputs[1] || node->outputs[2])))
        return builder_refuse(builder, "it gives statistics for training; export for inference");
    if (spatial && !expect_channels(builder, node, channels_of(node->inputs[0])))
        return false;

    struct value *x = emit_widened(builder, node->inputs[0]), *given[4];
    for (int i = 0; i < 4; i++)
        given[i] = emit_cast_like(builder, node->inputs[1 + i], x);
    if (spatial)
        x = with_channels(builder, x, given[0]);
    bool is_centred = training || !has_small_means(node);
    if (training)
        x = measure_batch(builder, node, x, given + 2, results);
    else if (is_centred)
        x = emit(builder, "Sub", x, spatial ? emit_per_channel(builder, given[2], x) : given[2]);
    struct value *scale =
        emit(builder, "Div", given[0], root_of_sum(builder, given[3], attr_float(node, "epsilon")));
    struct value *shift =
        is_centred ? given[1]
                   : emit(builder, "Sub", given[1], emit(builder, "Mul", given[2], scale));
    if (spatial) {
        scale = emit_per_channel(builder, scale, x);
        shift = emit_per_channel(builder, shift, x);
    }
    results[0] =
        emit_cast_like(builder, scale_and_shift(builder, x, scale, shift), node->inputs[0]);
    return true;
}

/* Normalizes all that follows the first two axes. */
static struct value *normalize_planes(struct builder *builder, const struct node *node,
                                      struct value *x)
{
    return emit_with(builder, "LayerNormalization",
                     ATTRS(ATTR_INT("axis", 2), *attr_find(node, "epsilon")), x);
}

static struct value *apply_parameters(struct builder *builder, const struct node *node,
                                      struct value *x)
{
    x = with_channels(builder, x, node->inputs[1]);
    return scale_and_shift(builder, x,
                           emit_per_channel(builder, emit_widened(builder, node->inputs[1]), x),
                           emit_per_channel(builder, emit_widened(builder, node->inputs[2]), x));
}

static bool import_instance_norm(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0];
    if (!expect_channels(builder, node, channels_of(x)))
        return false;
    struct value *y = normalize_planes(builder, node, emit_widened(builder, x));
    results[0] = emit_cast_like(builder, apply_parameters(builder, node, y), x);
    return true;
}

/* The scale and bias are for each group in opset 18, and for each channel since 21. */
static bool import_group_norm(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0];
    int64_t groups = attr_int(node, "num_groups"), channels = channels_of(x);
    bool by_group = node->opset < 21;
    if (!expect_range(builder->error, "num_groups", groups, 1, INT32_MAX) ||
        !expect_channels(builder, node, by_group ? groups : channels))
        return false;
    if (dim_is_constant(channels) && channels % groups != 0)
        return builder_fail(builder, "%" PRId64 " channels do not divide into %" PRId64 " groups",
                            channels, groups);

    struct value *count = emit_int(builder, groups);
    struct value *y = emit_reshape(builder, emit_widened(builder, x),
                                   VALUES(emit_dim(builder, x, 0), count,
                                          emit(builder, "Div", emit_dim(builder, x, 1), count),
                                          emit_dims(builder, x, 2, MAX_RANK)));
    y = normalize_planes(builder, node, y);
    y = by_group ? apply_parameters(builder, node, y) : y;
    y = emit_reshape(builder, y, VALUES(emit(builder, "Shape", x)));
    results[0] = emit_cast_like(builder, by_group ? y : apply_parameters(builder, node, y), x);
    return true;
}

/* ---- Others ---------------------------------------------------------------------------------- */

static bool import_rms_norm(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = emit_widened(builder, node->inputs[0]), *scale = node->inputs[1];
    int64_t axis = attr_int(node, "axis");
    int most = value_rank(x) == RANK_UNKNOWN ? MAX_RANK : value_rank(x);
    if (!expect_range(builder->error, "axis", axis, -most, most - 1))
        return false;
    struct value *power =
        mean_over(builder, emit(builder, "Mul", x, x), emit_axes_from(builder, x, axis), true);
    struct value *y =
        emit(builder, "Div", x, root_of_sum(builder, power, attr_float(node, "epsilon")));
    results[0] = emit(builder, "Mul", emit_cast_like(builder, y, scale), scale);
    return true;
}

static bool import_lp_norm(struct builder *builder, struct node *node, struct value **results)
{
    int64_t p = attr_int(node, "p");
    if (!expect_range(builder->error, "p", p, 1, 2))
        return false;
    struct value *x = emit_widened(builder, node->inputs[0]);
    struct value *norm = emit(builder, p == 1 ? "ReduceL1" : "ReduceL2", x,
                              emit_int(builder, attr_int(node, "axis")));

    /* A row of zeros stays as it is. */
    struct value *is_zero = emit(builder, "Equal", norm, emit_scalar_like(builder, x, 0));
    norm = emit(builder, "Where", is_zero, emit_scalar_like(builder, x, 1), norm);
    results[0] = emit_cast_like(builder, emit(builder, "Div", x, norm), node->inputs[0]);
    return true;
}

static bool import_mean_variance_norm(struct builder *builder, struct node *node,
                                      struct value **results)
{
    const struct attr *given = attr_find(node, "axes");
    struct value *axes =
        given ? emit_ints(builder, given->ints, given->count) : emit_ints(builder, INTS(0, 2, 3));
    struct value *x = emit_widened(builder, node->inputs[0]);
    struct value *deviation = centred(builder, x, axes);
    struct value *variance =
        mean_over(builder, emit(builder, "Mul", deviation, deviation), axes, true);
    struct value *spread = emit(builder, "Add", emit(builder, "Sqrt", variance),
                                emit_scalar_like(builder, x, attr_float(node, "epsilon")));
    results[0] = emit_cast_like(builder, emit(builder, "Div", deviation, spread), node->inputs[0]);
    return true;
}

/* The mean of the squares nearby is a pooling along the channels. */
static bool import_lrn(struct builder *builder, struct node *node, struct value **results)
{
    int64_t size = attr_int(node, "size");
    if (!expect_range(builder->error, "size", size, 1, INT32_MAX))
        return false;
    struct value *x = emit_widened(builder, node->inputs[0]);
    struct value *squares =
        emit_reshape(builder, emit(builder, "Mul", x, x),
                     VALUES(emit_dims(builder, x, 0, 2), emit_span(builder, x, 2, MAX_RANK)));
    const struct attr *attrs =
        ATTRS(ATTR_INTS("kernel_shape", &size, 1),
              ATTR_INTS("pads", ((int64_t[]){(size - 1) / 2, size / 2}), 2),
              ATTR_INT("count_include_pad", 1), ATTR_INT("channels_last", 1));
    struct value *y = emit_reshape(builder, emit_with(builder, "AveragePool", attrs, squares),
                                   VALUES(emit(builder, "Shape", x)));
    y = scale_and_shift(builder, y, emit_scalar_like(builder, x, attr_float(node, "alpha")),
                        emit_scalar_like(builder, x, attr_float(node, "bias")));
    /* Log and Exp have vector code, which Pow lacks, but they fail on a base or power of 0. */
    bool is_positive = attr_float(node, "bias") > 0 && attr_float(node, "alpha") >= 0 &&
                       attr_float(node, "beta") > 0;
    struct value *beta = emit_scalar_like(builder, x, attr_float(node, "beta"));
    y = is_positive ? emit(builder, "Exp", emit(builder, "Mul", emit(builder, "Log", y), beta))
                    : emit(builder, "Pow", y, beta);
    results[0] = emit_cast_like(builder, emit(builder, "Div", x, y), node->inputs[0]);
    return true;
}

#define EPSILON "epsilon:f=1e-5"

const struct op normalization_ops[] = {
    {"LayerNormalization", "T T? T? -> T @stash_type? @stash_type?", .types = {DTYPES_FLOAT},
     .attributes = EPSILON " axis:i=-1 stash_type:i=1", .import = import_layer_norm,
     .infer = infer_layer_norm, .run = run_layer_norm, .batch_axis = batch_axis_layer_norm,
     .flops = flops_layer_norm},
    {"BatchNormalization", "T U U V V -> T V? V? V? V?",
     .types = {DTYPES_FLOAT, DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = EPSILON " momentum:f=0.9 training_mode:i=0 spatial:i=1",
     .import = import_batch_norm},
    {"InstanceNormalization", "T T T -> T", .types = {DTYPES_FLOAT}, .attributes = EPSILON,
     .import = import_instance_norm},
    {"GroupNormalization", "T T T -> T", .types = {DTYPES_FLOAT},
     .attributes = EPSILON " num_groups:i! stash_type:i=1", .import = import_group_norm},
    {"RMSNormalization", "T U -> U", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = EPSILON " axis:i=-1 stash_type:i=1", .import = import_rms_norm},
    {"LpNormalization", "T -> T", .types = {DTYPES_FLOAT}, .attributes = "axis:i=-1 p:i=2",
     .import = import_lp_norm},
    {"MeanVarianceNormalization", "T -> T", .types = {DTYPES_FLOAT},
     .attributes = "axes:I epsilon:f=1e-9", .import = import_mean_variance_norm},
    {"LRN", "T -> T", .types = {DTYPES_FLOAT},
     .attributes = "alpha:f=0.0001 beta:f=0.75 bias:f=1 size:i!", .import = import_lrn},
    {0},
};
