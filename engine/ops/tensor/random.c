/*
 * Random numbers. Each operator is lowered to a Draw, which differs in every run, or to a
 * SeededDraw, which is a function of its seed and shape like any other operator.
 */
#include "engine/ops/common/axes.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#include <math.h>
#include <sys/random.h>

/* ---- Draw and SeededDraw --------------------------------------------------------------------- */

/*
 * With a seed this is the generator of ONNX Runtime on Linux, so the numbers are those of its first
 * run. That one has only 31 bits of state, so fresh numbers come from SplitMix64.
 */
struct generator {
    uint64_t state;
    bool is_seeded, is_double;
};

enum { LEHMER_MODULUS = INT32_MAX, LEHMER_FACTOR = 16807 };

static double next_lehmer(struct generator *generator)
{
    generator->state = generator->state * LEHMER_FACTOR % LEHMER_MODULUS;
    return (double)(generator->state - 1);
}

/* From 0 up to 1, which rounding to the generator's type does not reach. */
static double next_uniform(struct generator *generator)
{
    if (!generator->is_seeded) {
        uint64_t bits = generator->state += UINT64_C(0x9e3779b97f4a7c15);
        bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
        bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
        bits ^= bits >> 31;
        return generator->is_double ? (double)(bits >> 11) * 0x1p-53
                                    : (double)(bits >> 40) * 0x1p-24;
    }
    double range = LEHMER_MODULUS - 1, low = next_lehmer(generator);
    if (generator->is_double)
        return fmin((low + next_lehmer(generator) * range) / (range * range), 1 - 0x1p-53);
    return fminf((float)low / (float)range, 1 - 0x1p-24f);
}

/* Marsaglia's polar method. */
static void next_normals(struct generator *generator, double pair[2])
{
    double square;
    do {
        for (int i = 1; i >= 0; i--)
            pair[i] = 2 * next_uniform(generator) - 1;
        square = pair[0] * pair[0] + pair[1] * pair[1];
    } while (square > 1 || square == 0);
    double factor = sqrt(-2 * log(square) / square);
    pair[0] *= factor;
    pair[1] *= factor;
}

static bool start_generator(const struct call *call, struct generator *generator)
{
    *generator = (struct generator){.is_seeded = !(call->node->op->flags & OP_RANDOM),
                                    .is_double = call->out[0]->dtype == DTYPE_F64};
    if (generator->is_seeded)
        generator->state = (uint32_t)attr_int(call->node, "seed") % LEHMER_MODULUS ?: 1;
    else if (!call->repeats_draws && getentropy(&generator->state, sizeof generator->state) != 0)
        return error_fail(call->error, ERROR_SYSTEM, "the system gave no random bytes");
    return true;
}

static bool infer_draw(const struct call *call)
{
    return read_shape(call, 0, &call->out[0]->shape);
}

static bool run_draw(const struct call *call)
{
    struct generator generator;
    if (!start_generator(call, &generator))
        return false;
    bool is_normal = attr_int(call->node, "normal");
    double pair[2] = {0};
    for (int64_t i = 0, count = tensor_count(call->out[0]); i < count; i++) {
        if (i % 4096 == 0 && !call_goes_on(call))
            return false;
        if (is_normal && i % 2 == 0)
            next_normals(&generator, pair);
        tensor_set(call->out[0], i, is_normal ? pair[i % 2] : next_uniform(&generator));
    }
    return true;
}

/* FP64 if that is wanted, and otherwise FP32. */
static struct value *emit_draw(struct builder *builder, const struct node *node,
                               struct value *shape, enum dtype dtype, bool is_normal)
{
    bool is_seeded = attr_find(node, "seed");
    if (is_seeded && builder->graph->parent)
        builder->failed = !builder_refuse(
            builder, "a seed inside a loop or a branch is not supported; export without the seed");
    double seed = attr_float(node, "seed");
    const struct attr *attrs = ATTRS(ATTR_INT("dtype", dtype == DTYPE_F64 ? dtype : DTYPE_F32),
                                     ATTR_INT("normal", is_normal),
                                     ATTR_INT("seed", fabs(seed) < 0x1p63 ? (int64_t)seed : 0));
    return emit_with(builder, is_seeded ? "SeededDraw" : "Draw", attrs, shape);
}

/* ---- Distributions --------------------------------------------------------------------------- */

enum { UNIFORM, NORMAL };

static bool import_distribution(struct builder *builder, struct node *node, struct value **results)
{
    struct value *like = node->input_count > 0 ? node->inputs[0] : NULL;
    const struct attr *dims = attr_find(node, "shape");
    enum dtype dtype = attr_int(node, "dtype") ?: like ? like->tensor.dtype : DTYPE_F32;
    if (!dtype_in(dtype, DTYPES_FLOAT))
        return builder_fail(builder, "it needs a dtype that is a float");
    struct value *shape =
        like ? emit(builder, "Shape", like) : emit_ints(builder, dims->ints, dims->count);
    bool is_normal = node->op->variant == NORMAL;
    double offset = attr_float(node, is_normal ? "mean" : "low");
    double scale = is_normal ? attr_float(node, "scale") : attr_float(node, "high") - offset;
    struct value *y = emit_draw(builder, node, shape, dtype, is_normal);
    if (scale != 1)
        y = emit_by(builder, "Mul", y, scale);
    if (offset != 0)
        y = emit_by(builder, "Add", y, offset);
    results[0] = emit_implied_cast(builder, y, dtype);
    return true;
}

static bool import_bernoulli(struct builder *builder, struct node *node, struct value **results)
{
    struct value *p = node->inputs[0];
    struct value *drawn =
        emit_draw(builder, node, emit(builder, "Shape", p), p->tensor.dtype, false);
    struct value *is_one = emit(builder, "Less", drawn, emit_cast_like(builder, p, drawn));
    results[0] = attr_int(node, "dtype") ? emit_cast(builder, is_one, attr_int(node, "dtype"))
                                         : emit_cast_like(builder, is_one, p);
    return true;
}

/* ---- Multinomial ----------------------------------------------------------------------------- */

enum { LOGITS, UNIFORMS };

/* The node stays, and is given the numbers that choose its classes. */
static bool import_multinomial(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    int64_t samples = attr_int(node, "sample_size");
    if (!dtype_in(attr_int(node, "dtype"), DTYPES(I32) | DTYPES(I64)))
        return builder_fail(builder, "dtype must be INT32 or INT64");
    if (!expect_range(builder->error, "sample_size", samples, 0, MAX_ELEMENTS))
        return false;
    struct value *shape = emit_concat(
        builder, 0, VALUES(emit_dim(builder, node->inputs[LOGITS], 0), emit_int(builder, samples)));
    node_set_input(builder->graph, node, UNIFORMS,
                   emit_draw(builder, node, shape, DTYPE_F64, false));
    return true;
}

static bool infer_multinomial(const struct call *call)
{
    if (!expect_rank(call, LOGITS, "the input", 2, 2))
        return false;
    call->out[0]->shape = *SHAPE(input_dim(call, LOGITS, 0), attr_int(call->node, "sample_size"));
    return expect_dim(call, "the number of classes", input_dim(call, LOGITS, 1), 1, MAX_ELEMENTS);
}

/* A class whose logit is not finite is never drawn. */
static void accumulate_weights(const struct tensor *logits, int64_t row, double *sums)
{
    int64_t classes = logits->shape.dims[1];
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        sums[i] = tensor_get(logits, row * classes + i);
        largest = isfinite(sums[i]) ? fmax(largest, sums[i]) : largest;
    }
    for (int64_t i = 0; i < classes; i++)
        sums[i] = sum += isfinite(sums[i]) ? exp(sums[i] - largest) : 0;
}

static bool run_multinomial(const struct call *call)
{
    const struct tensor *y = call->out[0];
    int64_t classes = input_dim(call, LOGITS, 1), samples = y->shape.dims[1];
    double *sums = doubles_scratch(call, classes);
    for (int64_t i = 0; sums && i < tensor_count(y); i++) {
        if (!call_goes_on(call))
            return false;
        if (i % samples == 0)
            accumulate_weights(call->in[LOGITS], i / samples, sums);
        if (sums[classes - 1] == 0)
            return call_fail(call, "a row has no class whose logit is finite");
        double wanted = tensor_get(call->in[UNIFORMS], i) * sums[classes - 1];
        int64_t first = 0;
        for (int64_t last = classes - 1; first < last;) {
            int64_t middle = (first + last) / 2;
            if (sums[middle] > wanted)
                last = middle;
            else
                first = middle + 1;
        }
        tensor_set_int(y, i, first);
    }
    return sums;
}

#define DRAW                                                                           \
    "i -> @dtype", .attributes = "dtype:i! normal:i seed:i", .shape_inputs = INPUT(0), \
                   .infer = infer_draw, .run = run_draw
#define OF_UNIFORM "dtype:i seed:f low:f=0 high:f=1"
#define OF_NORMAL "dtype:i seed:f mean:f=0 scale:f=1"

const struct op random_ops[] = {
    {"Draw", DRAW, .flags = OP_INTERNAL | OP_RANDOM},
    {"SeededDraw", DRAW, .flags = OP_INTERNAL},
    {"RandomUniform", "-> @dtype", .attributes = "shape:I! " OF_UNIFORM,
     .import = import_distribution},
    {"RandomUniformLike", "T -> @dtype", .types = {DTYPES_TENSOR}, .attributes = OF_UNIFORM,
     .import = import_distribution},
    {"RandomNormal", "-> @dtype", .attributes = "shape:I! " OF_NORMAL, .variant = NORMAL,
     .import = import_distribution},
    {"RandomNormalLike", "T -> @dtype", .types = {DTYPES_TENSOR}, .attributes = OF_NORMAL,
     .variant = NORMAL, .import = import_distribution},
    {"Bernoulli", "T -> @dtype", .types = {DTYPES_FLOAT}, .attributes = "dtype:i seed:f",
     .import = import_bernoulli},
    {"Multinomial", "T ~U? -> @dtype", .types = {DTYPES_FLOAT, DTYPES(F64)},
     .attributes = "dtype:i=6 sample_size:i=1 seed:f", .import = import_multinomial,
     .infer = infer_multinomial, .run = run_multinomial},
    {0},
};
