/* Elementwise functions of two or more broadcast inputs. */
#include "engine/base/span.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/lowering.h"

/* Combines input 0 with each later input that is given, by ops[0] and then ops[1]. */
static bool combine_inputs(const struct call *call, enum wide_kind kind, const enum wide_op ops[2])
{
    union wide x[WIDE_RUN], y[WIDE_RUN];
    struct walk walk;
    walk_start_inputs(&walk, call, WIDE_RUN);
    while (walk_next(&walk)) {
        if (!call_goes_on(call))
            return false;
        wide_read(x, kind, call->in[0], walk.at[0], walk.step[0], walk.length);
        for (int i = 1; i < call->node->input_count; i++) {
            if (!call->in[i])
                continue;
            wide_read(y, kind, call->in[i], walk.at[i], walk.step[i], walk.length);
            wide_combine(ops[i > 1], kind, x, y, walk.length);
        }
        wide_write(call->out[0], walk.position, x, kind, walk.length);
    }
    return true;
}

static bool combine_pair(const struct call *call, enum wide_op op)
{
    /* Only Pow mixes types, and with a float on either side it works in floats. */
    bool has_float = dtype_in(call->in[1]->dtype, DTYPES_FLOAT);
    return combine_inputs(call, has_float ? WIDE_FLOAT : wide_kind_of(call->in[0]->dtype),
                          (enum wide_op[2]){op});
}

static bool run_binary(const struct call *call)
{
    return combine_pair(call, call->node->op->variant);
}

static bool run_equal(const struct call *call)
{
    if (call->in[0]->dtype != DTYPE_BYTES)
        return run_binary(call);
    const struct span *x = call->in[0]->data, *y = call->in[1]->data;
    uint8_t *equal = call->out[0]->data;
    struct walk walk;
    walk_start_inputs(&walk, call, WIDE_RUN);
    while (walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            if (!call_goes_on(call))
                return false;
            equal[walk.position + i] =
                span_equal(x[walk.at[0] + i * walk.step[0]], y[walk.at[1] + i * walk.step[1]]);
        }
    }
    return true;
}

static bool run_division(const struct call *call)
{
    const struct tensor *divisor = call->in[1];
    if (dtype_in(divisor->dtype, DTYPES_INTEGER))
        for (int64_t i = 0, count = tensor_count(divisor); i < count; i++)
            if (tensor_get_int(divisor, i) == 0)
                return call_fail(call, "an integer is divided by zero");
    return combine_pair(call, attr_int(call->node, "fmod") ? WIDE_FMOD : call->node->op->variant);
}

static bool run_shift(const struct call *call)
{
    bool is_right = attr_choice(call->node, "direction");
    return combine_pair(call, is_right ? WIDE_SHIFT_RIGHT : WIDE_SHIFT_LEFT);
}

static bool run_clip(const struct call *call)
{
    return combine_inputs(call, wide_kind_of(call->in[0]->dtype),
                          (enum wide_op[2]){WIDE_MAX, WIDE_MIN});
}

static bool run_where(const struct call *call)
{
    struct walk walk;
    walk_start_inputs(&walk, call, WIDE_RUN);
    while (walk_next(&walk) && !team_is_cancelled(call->team))
        copy_chosen(call->out[0], call->in, &walk);
    return call_goes_on(call);
}

/* Gives its first input, unless the second is false somewhere. */
static bool run_require(const struct call *call)
{
    const struct tensor *x = call->in[0], *holds = call->in[1];
    if (!shape_equal(&x->shape, &holds->shape))
        return call_fail(call, "the condition must have the shape of the input");
    const uint8_t *broken = memchr(holds->data, 0, tensor_bytes(holds));
    if (broken)
        return call_fail(call, "%s, but one is %g", attr_string(call->node, "rule"),
                         tensor_get(x, broken - (const uint8_t *)holds->data));
    memcpy(call->out[0]->data, x->data, tensor_bytes(x));
    return true;
}

static struct value *emit_chain(struct builder *builder, const char *op, const struct node *node)
{
    struct value *result = node->inputs[0];
    for (int i = 1; i < node->input_count; i++)
        result = emit(builder, op, result, node->inputs[i]);
    return result;
}

static bool import_min_max(struct builder *builder, struct node *node, struct value **results)
{
    if (node->input_count != 2)
        results[0] = emit_chain(builder, node->op->name, node);
    return true;
}

static bool import_sum(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = emit_chain(builder, "Add", node);
    return true;
}

static bool import_mean(struct builder *builder, struct node *node, struct value **results)
{
    struct value *sum = emit_chain(builder, "Add", node);
    results[0] = emit_by(builder, "Div", sum, node->input_count);
    return true;
}

enum gate { GATE_GELU, GATE_SWISH };

static bool import_gated(struct builder *builder, struct node *node, struct value **results)
{
    struct value *gate = emit_with(builder, node->op->variant == GATE_GELU ? "Gelu" : "Swish",
                                   attrs_of(builder, node), emit_widened(builder, node->inputs[0]));
    struct value *y = emit(builder, "Mul", gate, emit_widened(builder, node->inputs[1]));
    results[0] = emit_cast_like(builder, y, node->inputs[0]);
    return true;
}

/* Before opset 7 a list of slopes went along the channels, and not along the last axis. */
static bool import_prelu(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    if (node->opset < 7 && value_rank(node->inputs[1]) == 1)
        node_set_input(builder->graph, node, 1,
                       emit_per_channel(builder, node->inputs[1], node->inputs[0]));
    return true;
}

#define BINARY(op_name, op_signature, set, op)                                                   \
    {                                                                                            \
        .name = (op_name), .signature = (op_signature), .types = {set}, .flags = OP_ELEMENTWISE, \
        .variant = (op), .run = run_binary                                                       \
    }

const struct op binary_ops[] = {
    BINARY("Add", "T T -> T", DTYPES_NUMBER, WIDE_ADD),
    BINARY("Sub", "T T -> T", DTYPES_NUMBER, WIDE_SUB),
    BINARY("Mul", "T T -> T", DTYPES_NUMBER, WIDE_MUL),
    {"Equal", "T T -> b", .types = {DTYPES_TENSOR}, .flags = OP_ELEMENTWISE, .variant = WIDE_EQUAL,
     .run = run_equal},
    BINARY("Less", "T T -> b", DTYPES_NUMBER, WIDE_LESS),
    BINARY("LessOrEqual", "T T -> b", DTYPES_NUMBER, WIDE_LESS_EQUAL),
    BINARY("Greater", "T T -> b", DTYPES_NUMBER, WIDE_GREATER),
    BINARY("GreaterOrEqual", "T T -> b", DTYPES_NUMBER, WIDE_GREATER_EQUAL),
    BINARY("And", "T T -> T", DTYPES(BOOL), WIDE_AND),
    BINARY("Or", "T T -> T", DTYPES(BOOL), WIDE_OR),
    BINARY("Xor", "T T -> T", DTYPES(BOOL), WIDE_XOR),
    BINARY("BitwiseAnd", "T T -> T", DTYPES_INTEGER, WIDE_AND),
    BINARY("BitwiseOr", "T T -> T", DTYPES_INTEGER, WIDE_OR),
    BINARY("BitwiseXor", "T T -> T", DTYPES_INTEGER, WIDE_XOR),
    {"BitShift", "T T -> T", .types = {DTYPES_INTEGER}, .attributes = "direction:s=LEFT|RIGHT",
     .flags = OP_ELEMENTWISE, .run = run_shift},
    {"Div", "T T -> T", .types = {DTYPES_NUMBER}, .flags = OP_ELEMENTWISE, .variant = WIDE_DIV,
     .run = run_division},
    {"Mod", "T T -> T", .types = {DTYPES_NUMBER}, .attributes = "fmod:i=0", .flags = OP_ELEMENTWISE,
     .variant = WIDE_MOD, .run = run_division},
    {"Pow", "T U -> T", .types = {DTYPES_FLOAT | DTYPES_SIGNED, DTYPES_NUMBER},
     .flags = OP_ELEMENTWISE, .variant = WIDE_POW, .run = run_binary},
    {"Min", "T* -> T", .types = {DTYPES_NUMBER}, .flags = OP_ELEMENTWISE, .variant = WIDE_MIN,
     .import = import_min_max, .run = run_binary},
    {"Max", "T* -> T", .types = {DTYPES_NUMBER}, .flags = OP_ELEMENTWISE, .variant = WIDE_MAX,
     .import = import_min_max, .run = run_binary},
    {"PRelu", "T T -> T", .types = {DTYPES_NUMBER}, .flags = OP_ELEMENTWISE, .variant = WIDE_PRELU,
     .import = import_prelu, .run = run_binary},
    {"GeGLU", "T T -> T", .types = {DTYPES_FLOAT}, .attributes = "approximate:s=none|tanh",
     .variant = GATE_GELU, .import = import_gated},
    {"SwiGLU", "T T -> T", .types = {DTYPES_FLOAT}, .attributes = "alpha:f=1",
     .variant = GATE_SWISH, .import = import_gated},
    {"Sum", "T* -> T", .types = {DTYPES_FLOAT}, .import = import_sum},
    {"Mean", "T* -> T", .types = {DTYPES_FLOAT}, .import = import_mean},
    {"Clip", "T T? T? -> T", .types = {DTYPES_NUMBER}, .attributes = "min:f>1 max:f>2",
     .flags = OP_ELEMENTWISE, .run = run_clip},
    {"Where", "b T T -> T", .types = {DTYPES_TENSOR}, .moved_inputs = INPUT(1) | INPUT(2),
     .flags = OP_ELEMENTWISE, .run = run_where},
    {"Atan2", "T T -> T", .types = {DTYPES_FLOAT}, .flags = OP_ELEMENTWISE | OP_INTERNAL,
     .variant = WIDE_ATAN2, .run = run_binary},
    {"Require", "T b -> T", .types = {DTYPES_TENSOR}, .attributes = "rule:s!",
     .flags = OP_ELEMENTWISE | OP_INTERNAL, .run = run_require},
    {0},
};
