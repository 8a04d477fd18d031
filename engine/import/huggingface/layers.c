/* PyTorch's modules, as operators with weights from the checkpoint. */
#include "engine/import/huggingface/assembly.h"

int64_t size_of(const struct value *value, int axis)
{
    int rank = value_rank(value);
    axis += axis < 0 ? rank : 0;
    return axis >= 0 && axis < rank && dim_is_constant(value->tensor.shape.dims[axis])
               ? value->tensor.shape.dims[axis]
               : ANY_SIZE;
}

struct value *assembly_input(struct assembly *assembly, const struct port *port)
{
    struct value *value =
        assembly->builder.failed ? NULL : import_add_input(assembly->import, port);
    assembly->builder.failed = !value;
    return value ?: graph_add_value(assembly->builder.graph);
}

struct value *assembly_pixels(struct assembly *assembly, int64_t channels, int64_t height,
                              int64_t width)
{
    struct port port = {"pixel_values", DTYPE_F32, *SIZES(ANY_SIZE, channels, height, width)};
    port.dim_names[0] = "batch";
    port.dim_names[2] = height == ANY_SIZE ? "height" : NULL;
    port.dim_names[3] = width == ANY_SIZE ? "width" : NULL;
    return assembly_input(assembly, &port);
}

void assembly_output(struct assembly *assembly, const char *name, struct value *value)
{
    struct port port = {
        name, DTYPE_F32, value->tensor.shape, {"batch", value_rank(value) < 4 ? "sequence" : NULL}};
    value->name = name;
    assembly->builder.failed =
        assembly->builder.failed || !import_add_output(assembly->import, &port, value);
}

void layer_name(struct assembly *assembly, const char *name)
{
    assembly->builder.name =
        arena_printf(assembly->builder.graph->arena, "%s%s", assembly->scope, name);
}

/* ---- Weights --------------------------------------------------------------------------------- */

static const char *full_name(struct assembly *assembly, const char *prefix, const char *name,
                             const char *member)
{
    return arena_printf(&assembly->import->arena, "%s%s%s%s%s", prefix, assembly->scope, name,
                        member ? "." : "", member ?: "");
}

struct stored *layer_find(struct assembly *assembly, const char *name, const char *member)
{
    const struct map *tensors = &assembly->checkpoint->by_name;
    struct stored *tensor = NULL;
    for (int i = 0; !tensor && i < MAX_PREFIXES && assembly->prefixes[i]; i++)
        tensor = map_get(tensors, full_name(assembly, assembly->prefixes[i], name, member));
    return tensor ?: map_get(tensors, full_name(assembly, "", name, member));
}

static bool has_shape(const struct stored *tensor, const struct shape *shape, int parts)
{
    bool fits = tensor->shape.rank == shape->rank && shape_count(&tensor->shape) > 0 &&
                tensor->shape.dims[0] % parts == 0;
    for (int i = 0; fits && i < shape->rank; i++)
        fits = shape->dims[i] == ANY_SIZE || shape->dims[i] == tensor->shape.dims[i];
    return fits;
}

static struct value *read_weight(struct assembly *assembly, const char *name, const char *member,
                                 struct shape shape, struct slice slice, bool transposes)
{
    struct stored *tensor = layer_find(assembly, name, member);
    int parts = slice.count ?: 1;
    shape.dims[0] *= shape.dims[0] == ANY_SIZE ? 1 : parts;
    if (!tensor)
        assembly_fail(assembly, ERROR_INVALID,
                      "%s has no tensor '%s', which the model in config.json needs",
                      assembly->checkpoint->path, full_name(assembly, "", name, member));
    else if (!has_shape(tensor, &shape, parts))
        assembly_fail(assembly, ERROR_INVALID,
                      "%s: tensor '%s' has shape %s, but the model in config.json needs %s",
                      tensor->path, tensor->name, shape_string(&tensor->shape),
                      shape_string(&shape));
    struct value *value = assembly->builder.failed
                              ? NULL
                              : checkpoint_read(assembly->checkpoint, tensor, slice, transposes);
    assembly->builder.failed = !value;
    return value ?: graph_add_value(assembly->builder.graph);
}

struct value *layer_weight(struct assembly *assembly, const char *name, const char *member,
                           const struct shape *shape)
{
    return read_weight(assembly, name, member, *shape, (struct slice){0}, false);
}

/* ---- Layers ---------------------------------------------------------------------------------- */

static bool has_bias(struct assembly *assembly, const struct bias *bias)
{
    return key_flag(assembly, bias->key, !bias->is_absent);
}

struct value *layer_linear(struct assembly *assembly, const struct linear *linear, struct value *x,
                           int64_t outputs)
{
    struct builder *builder = &assembly->builder;
    layer_name(assembly, linear->name);
    struct value *weight = read_weight(assembly, linear->name, "weight",
                                       *SIZES(outputs, size_of(x, -1)), linear->slice, true);
    struct value *y = emit(builder, "MatMul", x, weight);
    if (!has_bias(assembly, &linear->bias))
        return y;
    return emit(builder, "Add", y,
                read_weight(assembly, linear->name, "bias", *SIZES(size_of(weight, 1)),
                            linear->slice, false));
}

struct value *layer_norm(struct assembly *assembly, const struct norm *norm, const char *name,
                         struct value *x)
{
    if (!name)
        return x;
    layer_name(assembly, name);
    /* The first checkpoints of BERT have TensorFlow's names. */
    bool is_old = layer_find(assembly, name, "gamma");
    const struct shape *row = SIZES(size_of(x, -1));
    const struct attr *attrs =
        ATTRS(ATTR_FLOAT("epsilon", key_number(assembly, norm->epsilon_key, norm->epsilon)));
    struct value *scale = layer_weight(assembly, name, is_old ? "gamma" : "weight", row);
    if (norm->is_rms)
        return emit_with(&assembly->builder, "RMSNormalization", attrs, x, scale);
    struct value *shift = has_bias(assembly, &norm->bias)
                              ? layer_weight(assembly, name, is_old ? "beta" : "bias", row)
                              : NULL;
    return emit_with(&assembly->builder, "LayerNormalization", attrs, x, scale, shift);
}

#define TANH_FORM                                    \
    {                                                \
        "approximate", ATTR_KIND_STRING, .s = "tanh" \
    }

static const struct named_activation {
    const char *name, *op;
    struct attr attrs[2];
} ACTIVATIONS[] = {
    {"gelu", "Gelu"},
    {"gelu_python", "Gelu"},
    {"gelu_accurate", "Gelu", {TANH_FORM}},
    {"gelu_fast", "Gelu", {TANH_FORM}},
    {"gelu_new", "Gelu", {TANH_FORM}},
    {"gelu_python_tanh", "Gelu", {TANH_FORM}},
    {"gelu_pytorch_tanh", "Gelu", {TANH_FORM}},
    {"quick_gelu", "Swish", {{"alpha", ATTR_KIND_FLOAT, .f = 1.702f}}},
    {"silu", "Swish"},
    {"swish", "Swish"},
    {"hardswish", "HardSwish"},
    {"leaky_relu", "LeakyRelu"},
    {"linear", "Identity"},
    {"mish", "Mish"},
    {"relu", "Relu"},
    {"sigmoid", "Sigmoid"},
    {"tanh", "Tanh"},
};

static const struct named_activation *find_activation(struct assembly *assembly, const char *key,
                                                      const char *fallback)
{
    const char *name = key_string(assembly, key, fallback);
    for (int i = 0; i < COUNT_OF(ACTIVATIONS); i++)
        if (strcmp(name, ACTIVATIONS[i].name) == 0)
            return &ACTIVATIONS[i];
    key_refuse(assembly, key);
    return NULL;
}

void activation_check(struct assembly *assembly, const char *key)
{
    find_activation(assembly, key, ACTIVATIONS[0].name);
}

struct value *layer_activation(struct assembly *assembly, const char *key, const char *fallback,
                               struct value *x)
{
    const struct named_activation *found = find_activation(assembly, key, fallback);
    return found ? emit_with(&assembly->builder, found->op, found->attrs, x) : x;
}
