/* Self-attention, spelt as the pass fuse_attention finds it. */
#include "engine/import/huggingface/architecture.h"

#include <float.h>
#include <math.h>

/* ---- What is added to the scores ------------------------------------------------------------- */

/* [queries, keys]: how far each key lies after each query. */
static struct value *distances_of(struct transformer *transformer, enum dtype dtype)
{
    struct builder *builder = transformer->builder;
    struct value *places = emit_cast(builder, transformer->positions, dtype);
    return emit(builder, "Sub", places, emit_unsqueeze(builder, places, INTS(1)));
}

/* Buckets hold one distance each up to NEAR, then ever more of them up to FAR. */
enum { BUCKETS = 32, NEAR = 8, FAR = 128 };

/* Past NEAR it is the floor of 2 + log2(distance ^ 2), which integers give exactly. */
static int64_t bucket_of(int64_t distance)
{
    int64_t length = distance < 0 ? -distance : distance;
    int64_t bucket = length < NEAR ? length : 2 + ilogb((double)(length * length));
    return min_i64(bucket, BUCKETS / 2 - 1) + (distance > 0 ? BUCKETS / 2 : 0);
}

/* [heads, queries, keys] */
static struct value *relative_bias(struct transformer *transformer, const char *name)
{
    struct builder *builder = transformer->builder;
    layer_name(transformer->assembly, name);
    struct value *table = layer_weight(transformer->assembly, name, "weight",
                                       SIZES(BUCKETS, transformer->head_count));
    int64_t buckets[2 * FAR + 1];
    for (int i = 0; i < COUNT_OF(buckets); i++)
        buckets[i] = bucket_of(i - FAR);
    table = emit(builder, "Gather", table, emit_ints(builder, buckets, COUNT_OF(buckets)));

    struct value *far = emit_scalar(builder, DTYPE_I64, FAR);
    struct value *near = emit(builder, "Clip", distances_of(transformer, DTYPE_I64),
                              emit_scalar(builder, DTYPE_I64, -FAR), far);
    return emit_gather(builder, emit_transpose(builder, table, INTS(1, 0)),
                       emit(builder, "Add", near, far), 1);
}

/* A finite number hides a key, so that a query which sees none still gets finite states. */
static struct value *hide_if_positive(struct builder *builder, struct value *excess)
{
    struct value *flag = emit(builder, "Clip", excess, emit_scalar(builder, DTYPE_F32, 0),
                              emit_scalar(builder, DTYPE_F32, 1));
    return emit(builder, "Mul", flag, emit_scalar(builder, DTYPE_F32, -FLT_MAX));
}

/* What has an element for each query and key is arithmetic, so that it fuses into one pass. */
static struct value *bias_of(struct transformer *transformer, int64_t reach)
{
    struct builder *builder = transformer->builder;
    const struct stack *stack = transformer->architecture->stack;
    builder->name = "attention_mask";
    struct value *is_padding =
        emit(builder, "Equal", emit_unsqueeze(builder, transformer->mask, INTS(1, 2)),
             emit_scalar(builder, DTYPE_I64, 0));
    struct value *bias =
        emit(builder, "Where", is_padding, emit_scalar(builder, DTYPE_F32, -FLT_MAX),
             emit_scalar(builder, DTYPE_F32, 0));
    if (stack->is_causal)
        bias = emit(builder, "Min", bias,
                    hide_if_positive(builder, distances_of(transformer, DTYPE_F32)));
    if (reach != SEES_ALL) {
        struct value *lengths = emit(builder, "Abs", distances_of(transformer, DTYPE_F32));
        struct value *excess =
            emit(builder, "Sub", lengths, emit_scalar(builder, DTYPE_F32, (double)reach));
        bias = emit(builder, "Min", bias, hide_if_positive(builder, excess));
    }
    if (stack->relative_bias)
        bias = emit(builder, "Add", bias, relative_bias(transformer, stack->relative_bias));
    return bias;
}

/* ---- Rotary positions ------------------------------------------------------------------------ */

/*
 * [sequence, 1, head size], in FP32 at each step as Transformers has it. The first half is negated,
 * which leaves its cosines alone and gives its sines the sign that a rotation needs.
 */
static struct value *angles_of(struct transformer *transformer, double theta, double stretch)
{
    struct builder *builder = transformer->builder;
    int64_t size = transformer->head_size, half = size / 2;
    struct value *speeds = graph_add_constant(builder->graph, DTYPE_F32, SIZES(size));
    float *speed = speeds->tensor.data;
    for (int64_t i = 0; i < half; i++) {
        speed[half + i] = 1 / (float)pow((float)theta, (float)i / (float)half) / (float)stretch;
        speed[i] = -speed[half + i];
    }
    struct value *places = emit_cast(builder, transformer->positions, DTYPE_F32);
    return emit(builder, "Mul", emit_unsqueeze(builder, places, INTS(1, 2)), speeds);
}

static struct value *rotate(struct builder *builder, const struct sight *sight, struct value *heads)
{
    if (!sight->cosines)
        return heads;
    struct value *halves = emit_reshape(builder, heads,
                                        VALUES(emit_dims(builder, heads, 0, 3),
                                               emit_ints(builder, INTS(2, size_of(heads, 3) / 2))));
    struct value *swapped = emit_gather(builder, halves, emit_ints(builder, INTS(1, 0)), 3);
    swapped = emit_reshape(builder, swapped, VALUES(emit(builder, "Shape", heads)));
    return emit(builder, "Add", emit(builder, "Mul", heads, sight->cosines),
                emit(builder, "Mul", swapped, sight->sines));
}

double rotation_stretch(struct assembly *assembly)
{
    const char *key = "rope_parameters.rope_type|rope_parameters.type";
    const char *type = key_string(assembly, key, "default");
    if (strcmp(type, "default") == 0)
        return 1;
    double factor = key_number(assembly, "rope_parameters.factor", 0);
    if (strcmp(type, "linear") != 0 || factor < 1)
        key_refuse(assembly, key);
    return factor;
}

struct sight sight_make(struct transformer *transformer, const struct rotation *rotation,
                        int64_t reach)
{
    struct assembly *assembly = transformer->assembly;
    struct builder *builder = transformer->builder;
    struct sight sight = {transformer->mask ? bias_of(transformer, reach) : NULL};
    if (rotation->theta == 0)
        return sight;
    double theta = key_number(assembly, rotation->theta_key, rotation->theta);
    if (theta < 1)
        key_refuse(assembly, rotation->theta_key);
    double stretch = rotation_stretch(assembly);
    if (transformer->head_size % 2 != 0)
        assembly_fail(assembly, ERROR_INVALID, "%s: heads of an odd size cannot be rotated",
                      assembly->config_path);
    if (builder->failed)
        return sight;
    builder->name = "rotary_emb";
    struct value *angles = angles_of(transformer, theta, stretch);
    sight.cosines = emit(builder, "Cos", angles);
    sight.sines = emit(builder, "Sin", angles);
    return sight;
}

/* ---- The layer ------------------------------------------------------------------------------- */

/* [batch, sequence, count, head size] */
static struct value *project(struct transformer *transformer, const struct linear *linear,
                             const char *norm, struct value *x, int64_t count)
{
    struct builder *builder = transformer->builder;
    int64_t size = transformer->head_size;
    struct value *y = layer_linear(transformer->assembly, linear, x, count * size);
    y = emit_reshape(builder, y,
                     VALUES(emit_dims(builder, x, 0, 2), emit_ints(builder, INTS(count, size))));
    return layer_norm(transformer->assembly, &transformer->architecture->norm, norm, y);
}

/* Where there are fewer keys and values than queries, neighbouring heads share one. */
static struct value *share_heads(struct transformer *transformer, struct value *heads)
{
    struct builder *builder = transformer->builder;
    int64_t count = transformer->head_count, sharers = count / transformer->key_head_count;
    if (sharers == 1 || builder->failed)
        return heads;
    struct value *sources = graph_add_constant(builder->graph, DTYPE_I64, SIZES(count));
    for (int64_t i = 0; i < count; i++)
        tensor_set_int(&sources->tensor, i, i / sharers);
    return emit_gather(builder, heads, sources, 2);
}

struct value *attend(struct transformer *transformer, const struct sight *sight, struct value *x)
{
    struct builder *builder = transformer->builder;
    const struct attention *names = transformer->architecture->stack->attention;
    int64_t count = transformer->head_count, size = transformer->head_size;
    struct value *queries = project(transformer, &names->query, names->query_norm, x, count);
    queries = rotate(builder, sight, queries);
    struct value *keys =
        project(transformer, &names->key, names->key_norm, x, transformer->key_head_count);
    keys = share_heads(transformer, rotate(builder, sight, keys));
    struct value *values =
        project(transformer, &names->value, NULL, x, transformer->key_head_count);
    values = share_heads(transformer, values);

    layer_name(transformer->assembly, "attention");
    queries = emit_transpose(builder, queries, INTS(0, 2, 1, 3));
    keys = emit_transpose(builder, keys, INTS(0, 2, 3, 1));
    values = emit_transpose(builder, values, INTS(0, 2, 1, 3));
    struct value *scores = emit(builder, "MatMul", queries, keys);
    scores = emit(builder, "Mul", scores, emit_scalar(builder, DTYPE_F32, 1 / sqrt((double)size)));
    scores = sight->bias ? emit(builder, "Add", scores, sight->bias) : scores;
    struct value *y = emit(builder, "MatMul", emit(builder, "Softmax", scores), values);
    y = emit_transpose(builder, y, INTS(0, 2, 1, 3));
    y = emit_reshape(builder, y,
                     VALUES(emit_dims(builder, x, 0, 2), emit_int(builder, count * size)));
    return layer_linear(transformer->assembly, &names->output, y, transformer->width);
}
