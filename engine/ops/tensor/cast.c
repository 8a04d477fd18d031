/* Operators that change a tensor's type, or nothing at all. */
#include "engine/ops/common/rules.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/lowering.h"

#include <string.h>

static bool is_absent_or_zero(const struct value *value)
{
    double scalar;
    return !value || (value_as_scalar(value, &scalar) && scalar == 0);
}

static bool import_dropout(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0], *ratio = node->inputs[1];
    if (!is_absent_or_zero(node->inputs[2]) && !(ratio && is_absent_or_zero(ratio)))
        return builder_refuse(builder, "training_mode is on, or is an input; export the model in "
                                       "evaluation mode");
    results[0] = x;
    if (node->outputs[1]) {
        struct value *kept = node->opset < 10 ? emit_scalar_like(builder, x, 1)
                                              : emit_scalar(builder, DTYPE_BOOL, 1);
        results[1] = emit(builder, "Expand", kept, emit(builder, "Shape", x));
    }
    return true;
}

static bool import_cast(struct builder *builder, struct node *node, struct value **results)
{
    if (attr_int(node, "to") == DTYPE_NONE)
        return builder_fail(builder, "the type to cast to is 0, which is no type");
    if (attr_int(node, "to") == node->inputs[0]->tensor.dtype)
        results[0] = node->inputs[0];
    else if (attr_int(node, "to") == DTYPE_BYTES)
        results[0] = emit_with(builder, "Format", ATTRS(ATTR_INT("as_cast", 1)), node->inputs[0]);
    else if (node->inputs[0]->tensor.dtype == DTYPE_BYTES)
        results[0] = emit_with(builder, "ParseNumber",
                               ATTRS(ATTR_INT("to", attr_int(node, "to")), ATTR_INT("as_cast", 1)),
                               node->inputs[0]);
    return true;
}

static bool run_cast(const struct call *call)
{
    const struct tensor *x = call->in[0];
    if (x->dtype == DTYPE_BYTES || call->out[0]->dtype == DTYPE_BYTES)
        return call_fail(call, "strings are cast only where both types are known at load");
    enum wide_kind kind = wide_kind_of(x->dtype);
    union wide run[WIDE_RUN];
    for (int64_t at = 0, total = tensor_count(x); at < total; at += WIDE_RUN) {
        if (!call_goes_on(call))
            return false;
        int64_t count = min_i64(total - at, WIDE_RUN);
        wide_read(run, kind, x, at, 1, count);
        wide_write(call->out[0], at, run, kind, count);
    }
    return true;
}

/* It stays a node only where the type is not known at load. */
static bool import_cast_like(struct builder *builder, struct node *node, struct value **results)
{
    enum dtype dtype = node->inputs[1]->tensor.dtype;
    if (dtype != DTYPE_NONE)
        results[0] = emit_cast(builder, node->inputs[0], dtype);
    return true;
}

static bool infer_bit_cast(const struct call *call)
{
    enum dtype from = call->in[0]->dtype, to = call->out[0]->dtype;
    if (dtype_size(from) != dtype_size(to))
        return call_fail(call, "%s and %s differ in size", dtype_name(from), dtype_name(to));
    return infer_same_shape(call);
}

static bool run_bit_cast(const struct call *call)
{
    if (call->out[0]->dtype == DTYPE_BOOL) /* which must be 0 or 1 */
        return run_cast(call);
    memcpy(call->out[0]->data, call->in[0]->data, tensor_bytes(call->in[0]));
    return true;
}

/* These two bear only on the 8-bit floats, which are refused by type. */
#define FLOAT8_ATTRIBUTES "saturate:i=1 round_mode:s=up|down|nearest"

const struct op cast_ops[] = {
    {"Identity", "x -> x", .import = import_identity},
    {"Dropout", "T U? b? -> T a?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = "ratio:f>1 seed:i", .import = import_dropout},
    {"Cast", "T -> @to", .types = {DTYPES_TENSOR},
     .attributes = "to:i! ~implied:i " FLOAT8_ATTRIBUTES, .flags = OP_ELEMENTWISE,
     .import = import_cast, .run = run_cast},
    {"CastLike", "T U -> U", .types = {DTYPES_TENSOR, DTYPES_TENSOR},
     .attributes = FLOAT8_ATTRIBUTES, .flags = OP_ANY_RANK, .import = import_cast_like,
     .infer = infer_same_shape, .run = run_cast, .batch_axis = batch_with_first_input},
    {"BitCast", "T -> @to", .attributes = "to:i!", .import = import_cast, .infer = infer_bit_cast,
     .run = run_bit_cast, .batch_axis = batch_with_first_input},
    {0},
};
