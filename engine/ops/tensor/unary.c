/* Functions of one element, the activations among them. */
#include "engine/ops/builder.h"
#include "engine/ops/common/wide.h"

#include <math.h>

enum unary {
    /* These have an exact form for integers. */
    ABS,
    NEG,
    SIGN,
    RELU,
    NOT,
    BITWISE_NOT,
    LAST_EXACT = BITWISE_NOT,

    ACTIVATION,
    CELU,
    ELU,
    IS_INF,
    IS_NAN,
    MISH,
    RECIPROCAL,
    SELU,
    SHRINK,
    SOFTPLUS,
    SOFTSIGN,
    THRESHOLDED_RELU,

    /* These are the C library's. */
    ACOS,
    ACOSH,
    ASIN,
    ASINH,
    ATAN,
    ATANH,
    CEIL,
    COS,
    COSH,
    ERF,
    ERFC,
    EXP,
    EXPM1,
    FLOOR,
    LGAMMA,
    LOG,
    LOG1P,
    ROUND,
    SIN,
    SINH,
    SQRT,
    TAN,
};

/* lgamma itself sets a global. */
static double log_gamma(double x)
{
    return lgamma_r(x, &(int){0});
}

static double (*const library[])(double) = {
    [ACOS] = acos,   [ACOSH] = acosh,      [ASIN] = asin,   [ASINH] = asinh, [ATAN] = atan,
    [ATANH] = atanh, [CEIL] = ceil,        [COS] = cos,     [COSH] = cosh,   [ERF] = erf,
    [EXP] = exp,     [EXPM1] = expm1,      [FLOOR] = floor, [LOG] = log,     [LOG1P] = log1p,
    [ROUND] = rint,  [SIN] = sin,          [SINH] = sinh,   [SQRT] = sqrt,   [TAN] = tan,
    [ERFC] = erfc,   [LGAMMA] = log_gamma,
};

/* A node's function, with its attributes looked up once. */
struct function {
    enum unary unary;
    struct activation activation;
    double alpha, gamma, bias, lambda;
    bool detect_positive, detect_negative;
};

static struct function function_of(const struct node *node)
{
    struct function function = {
        .unary = node->op->variant,
        .alpha = attr_float(node, "alpha"),
        .gamma = attr_float(node, "gamma"),
        .bias = attr_float(node, "bias"),
        .lambda = attr_float(node, "lambd"),
        .detect_positive = attr_int(node, "detect_positive"),
        .detect_negative = attr_int(node, "detect_negative"),
    };
    if (function.unary == ACTIVATION)
        activation_of(node, &function.activation);
    return function;
}

/* One case of a switch: replaces each `x` of the run. */
#define MAP(type, member, expression)     \
    for (int64_t i = 0; i < count; i++) { \
        type x = run[i].member;           \
        run[i].member = (expression);     \
    }                                     \
    break
#define FLOATS(expression) MAP(double, f, expression)
#define BITS(expression) MAP(uint64_t, u, expression)

static double softplus(double x)
{
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}

static void map_floats(const struct function *f, union wide *run, int64_t count)
{
    switch (f->unary) {
    case ABS: FLOATS(fabs(x));
    case NEG: FLOATS(-x);
    case SIGN: FLOATS(x > 0 ? 1 : x < 0 ? -1 : x);
    case RELU: FLOATS(x < 0 ? 0 : x);
    case ACTIVATION: FLOATS(activation_apply(&f->activation, x));
    case CELU: FLOATS(x < 0 ? f->alpha * expm1(x / f->alpha) : x);
    case ELU: FLOATS(x < 0 ? f->alpha * expm1(x) : x);
    case IS_INF: FLOATS(isinf(x) && (x > 0 ? f->detect_positive : f->detect_negative));
    case IS_NAN: FLOATS(isnan(x) != 0);
    case MISH: FLOATS(x * tanh(softplus(x)));
    case RECIPROCAL: FLOATS(1 / x);
    case SELU: FLOATS(f->gamma * (x < 0 ? f->alpha * expm1(x) : x));
    case SHRINK: FLOATS(x < -f->lambda ? x + f->bias : x > f->lambda ? x - f->bias : 0);
    case SOFTPLUS: FLOATS(softplus(x));
    case SOFTSIGN: FLOATS(x / (1 + fabs(x)));
    case THRESHOLDED_RELU: FLOATS(x > f->alpha ? x : 0);
    default: FLOATS(library[f->unary](x));
    }
}

/* On the bits, so that negating the least integer wraps. */
static void map_integers(enum unary unary, enum wide_kind kind, union wide *run, int64_t count)
{
    uint64_t sign = kind == WIDE_SIGNED ? UINT64_C(1) << 63 : 0;
    switch (unary) {
    case ABS: BITS(x & sign ? -x : x);
    case NEG: BITS(-x);
    case SIGN: BITS(x & sign ? UINT64_MAX : x != 0);
    case RELU: BITS(x & sign ? 0 : x);
    case NOT: BITS(!x);
    default: BITS(~x);
    }
}

static bool run_unary(const struct call *call)
{
    struct function function = function_of(call->node);
    const struct tensor *x = call->in[0];
    enum wide_kind kind = function.unary <= LAST_EXACT ? wide_kind_of(x->dtype) : WIDE_FLOAT;
    union wide run[WIDE_RUN];
    for (int64_t at = 0, total = tensor_count(x); at < total; at += WIDE_RUN) {
        if (!call_goes_on(call))
            return false;
        int64_t count = min_i64(total - at, WIDE_RUN);
        wide_read(run, kind, x, at, 1, count);
        if (kind == WIDE_FLOAT)
            map_floats(&function, run, count);
        else
            map_integers(function.unary, kind, run, count);
        wide_write(call->out[0], at, run, kind, count);
    }
    return true;
}

#define UNARY(op_name, op_signature, set, unary, attrs)                                        \
    {                                                                                          \
        .name = (op_name), .signature = (op_signature), .types = {set}, .attributes = (attrs), \
        .flags = OP_ELEMENTWISE, .variant = (unary), .run = run_unary                          \
    }
#define OF_FLOATS(name, unary, attrs) UNARY(name, "T -> T", DTYPES_FLOAT, unary, attrs)

const struct op unary_ops[] = {
    UNARY("Abs", "T -> T", DTYPES_NUMBER, ABS, NULL),
    UNARY("BitwiseNot", "T -> T", DTYPES_INTEGER, BITWISE_NOT, NULL),
    UNARY("Erf", "T -> T", DTYPES_NUMBER, ERF, NULL),
    UNARY("IsInf", "T -> b", DTYPES_FLOAT, IS_INF, "detect_negative:i=1 detect_positive:i=1"),
    UNARY("IsNaN", "T -> b", DTYPES_FLOAT, IS_NAN, NULL),
    UNARY("Neg", "T -> T", DTYPES_FLOAT | DTYPES_SIGNED, NEG, NULL),
    UNARY("Not", "T -> T", DTYPES(BOOL), NOT, NULL),
    UNARY("Relu", "T -> T", DTYPES_FLOAT | DTYPES_SIGNED, RELU, NULL),
    UNARY("Shrink", "T -> T", DTYPES_NUMBER, SHRINK, "bias:f=0 lambd:f=0.5"),
    UNARY("Sign", "T -> T", DTYPES_NUMBER, SIGN, NULL),
    OF_FLOATS("Acos", ACOS, NULL),
    OF_FLOATS("Acosh", ACOSH, NULL),
    OF_FLOATS("Asin", ASIN, NULL),
    OF_FLOATS("Asinh", ASINH, NULL),
    OF_FLOATS("Atan", ATAN, NULL),
    OF_FLOATS("Atanh", ATANH, NULL),
    OF_FLOATS("Ceil", CEIL, NULL),
    OF_FLOATS("Celu", CELU, "alpha:f=1"),
    OF_FLOATS("Cos", COS, NULL),
    OF_FLOATS("Cosh", COSH, NULL),
    OF_FLOATS("Elu", ELU, "alpha:f=1"),
    OF_FLOATS("Exp", EXP, NULL),
    OF_FLOATS("Expm1", EXPM1, NULL),
    OF_FLOATS("Floor", FLOOR, NULL),
    OF_FLOATS("Gelu", ACTIVATION, "approximate:s=none|tanh"),
    OF_FLOATS("HardSigmoid", ACTIVATION, "alpha:f=0.2 beta:f=0.5"),
    OF_FLOATS("HardSwish", ACTIVATION, NULL),
    OF_FLOATS("LeakyRelu", ACTIVATION, "alpha:f=0.01"),
    OF_FLOATS("Log", LOG, NULL),
    OF_FLOATS("Log1p", LOG1P, NULL),
    OF_FLOATS("Mish", MISH, NULL),
    OF_FLOATS("Reciprocal", RECIPROCAL, NULL),
    OF_FLOATS("Round", ROUND, NULL),
    OF_FLOATS("Selu", SELU, "alpha:f=1.67326319 gamma:f=1.05070102"),
    OF_FLOATS("Sigmoid", ACTIVATION, NULL),
    OF_FLOATS("Sin", SIN, NULL),
    OF_FLOATS("Sinh", SINH, NULL),
    OF_FLOATS("Softplus", SOFTPLUS, NULL),
    OF_FLOATS("Softsign", SOFTSIGN, NULL),
    OF_FLOATS("Sqrt", SQRT, NULL),
    OF_FLOATS("Swish", ACTIVATION, "alpha:f=1"),
    OF_FLOATS("Tan", TAN, NULL),
    OF_FLOATS("Tanh", ACTIVATION, NULL),
    OF_FLOATS("ThresholdedRelu", THRESHOLDED_RELU, "alpha:f=1"),
    {"Erfc", "T -> T", .types = {DTYPES_FLOAT}, .flags = OP_ELEMENTWISE | OP_INTERNAL,
     .variant = ERFC, .run = run_unary},
    {"Lgamma", "T -> T", .types = {DTYPES_FLOAT}, .flags = OP_ELEMENTWISE | OP_INTERNAL,
     .variant = LGAMMA, .run = run_unary},
    {0},
};
