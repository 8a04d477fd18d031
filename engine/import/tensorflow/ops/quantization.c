/* Operators that round floats to a grid, as training for quantization leaves them. */
#include "engine/import/tensorflow/ops/phrases.h"

#include <math.h>

static struct value *emit_round_up(struct builder *builder, struct value *x)
{
    return emit(builder, "Floor", emit_by(builder, "Add", x, 0.5));
}

static struct value *emit_between(struct builder *builder, struct value *x, struct value *low,
                                  struct value *high)
{
    return emit(builder, "Min", emit(builder, "Max", x, low), high);
}

static double count_levels(struct tf_node *node, int64_t bits)
{
    builder_expect_range(node->builder, "num_bits", bits, 1, 62);
    return exp2((double)bits);
}

/* The range is moved a little, so that 0 is on the grid. One of no width gives zeros. */
static bool lower_fake_quantization(struct tf_node *node)
{
    struct builder *builder = node->builder;
    bool has_inputs = node->op->least_inputs > 1;
    struct value *low =
        has_inputs ? node->in[1] : emit_scalar(builder, DTYPE_F32, tf_float(node, "min", -6));
    struct value *high =
        has_inputs ? node->in[2] : emit_scalar(builder, DTYPE_F32, tf_float(node, "max", 6));
    struct value *first = emit_scalar(builder, DTYPE_F32, tf_bool(node, "narrow_range", false));
    struct value *last =
        emit_scalar(builder, DTYPE_F32, count_levels(node, tf_int(node, "num_bits", 8)) - 1);
    struct value *step =
        emit(builder, "Div", emit(builder, "Sub", high, low), emit(builder, "Sub", last, first));
    struct value *divisor = emit(builder, "Where", emit_by(builder, "Equal", step, 0), last, step);
    struct value *zero = emit(builder, "Sub", first, emit(builder, "Div", low, divisor));
    zero = emit_round_up(builder, emit_between(builder, zero, first, last));
    low = emit(builder, "Mul", emit(builder, "Sub", first, zero), step);
    high = emit(builder, "Mul", emit(builder, "Sub", last, zero), step);

    struct value *above = emit(builder, "Sub", emit_between(builder, node->in[0], low, high), low);
    struct value *level = emit_round_up(builder, emit(builder, "Div", above, divisor));
    node->out[0] = emit(builder, "Add", emit(builder, "Mul", level, step), low);
    return true;
}

/* The step at which this end of the range is at this level; 0 if their signs differ. */
static struct value *emit_step_for(struct builder *builder, struct value *end, double level)
{
    return level == 0 ? emit_by(builder, "Mul", end, 0)
                      : emit_by(builder, "Max", emit_by(builder, "Div", end, level), 0);
}

/* The grid has 0 at level 0, and the finest step that holds the whole range. */
static bool lower_round_trip(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0], *low = node->in[1], *high = node->in[2];
    bool has_bits = node->op->least_inputs > 3, is_signed = tf_bool(node, "signed_input", true);
    double levels =
        count_levels(node, has_bits ? tf_number(node, 3, "num_bits") : tf_int(node, "num_bits", 8));
    double first = is_signed ? tf_bool(node, "narrow_range", false) - levels / 2 : 0;
    double last = (is_signed ? levels / 2 : levels) - 1;
    int64_t axis = tf_int(node, "axis", -1), others[MAX_RANK];
    int count = 0;
    for (int i = 0, rank = axis == -1 ? 0 : tf_rank(node, 0); i < rank; i++)
        if (i != axis)
            others[count++] = i;
    if (tf_bool(node, "range_given", has_bits)) {
        low = emit_unsqueeze(builder, low, others, count);
        high = emit_unsqueeze(builder, high, others, count);
    } else {
        const struct attr *attrs = ATTRS(ATTR_INT("noop_with_empty_axes", axis != -1));
        low = emit_with(builder, "ReduceMin", attrs, x, emit_ints(builder, others, count));
        high = emit_with(builder, "ReduceMax", attrs, x, emit_ints(builder, others, count));
    }
    struct value *step = emit(builder, "Max", emit_step_for(builder, low, first),
                              emit_step_for(builder, high, last));
    struct value *level = emit(builder, "Div", x, emit_by(builder, "Max", step, 0x1p-126));
    level = strcmp(tf_string(node, "round_mode", ""), "HALF_UP") == 0
                ? emit_round_up(builder, level)
                : emit(builder, "Round", level);
    if (tf_bool(node, "range_given", has_bits))
        level = emit_by(builder, "Min", emit_by(builder, "Max", level, first), last);
    node->out[0] = emit(builder, "Mul", level, step);
    return true;
}

const struct tf_op tf_quantization_ops[] = {
    {"FakeQuantWithMinMaxArgs", lower_fake_quantization, 1},
    {"FakeQuantWithMinMaxVars", lower_fake_quantization, 3},
    {"FakeQuantWithMinMaxVarsPerChannel", lower_fake_quantization, 3},
    {"QuantizeAndDequantizeV2", lower_round_trip, 3},
    {"QuantizeAndDequantizeV3", lower_round_trip, 4},
    {"QuantizeAndDequantizeV4", lower_round_trip, 3},
    {0},
};
