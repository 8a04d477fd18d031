/* ResNets: Transformers', whose config gives their sizes, and timm's, whose names imply them. */
#include "engine/import/huggingface/assembly.h"

#include <fnmatch.h>

enum { TIMM_STAGES = 4 };

/* Their widths, and a ResNeXt's groups, are those of the weights. */
static const struct timm_network {
    const char *name;
    bool has_bottlenecks;
    int depths[TIMM_STAGES];
} TIMM_NETWORKS[] = {
    {"resnet18", false, {2, 2, 2, 2}},         {"resnet34", false, {3, 4, 6, 3}},
    {"resnet26", true, {2, 2, 2, 2}},          {"resnet50", true, {3, 4, 6, 3}},
    {"resnet101", true, {3, 4, 23, 3}},        {"resnet152", true, {3, 8, 36, 3}},
    {"wide_resnet50_2", true, {3, 4, 6, 3}},   {"wide_resnet101_2", true, {3, 4, 23, 3}},
    {"resnext50_32x4d", true, {3, 4, 6, 3}},   {"resnext101_32x4d", true, {3, 4, 23, 3}},
    {"resnext101_32x8d", true, {3, 4, 23, 3}}, {"resnext101_64x4d", true, {3, 4, 23, 3}},
};

/* A convolution and the batch normalization after it. */
struct unit {
    const char *convolution, *normalization;
};

struct names {
    struct unit stem, shortcut, block[3];
    const char *classifier;
};

#define UNIT(name)                                 \
    {                                              \
        name ".convolution", name ".normalization" \
    }

static const struct names TRANSFORMERS_NAMES = {
    UNIT("embedder.embedder"),
    UNIT("shortcut"),
    {UNIT("layer.0"), UNIT("layer.1"), UNIT("layer.2")},
    "classifier.1",
};

static const struct names TIMM_NAMES = {
    {"conv1", "bn1"},
    {"downsample.0", "downsample.1"},
    {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    "fc",
};

struct resnet {
    struct assembly *assembly;
    const struct timm_network *timm; /* or NULL */
    const struct names *names;
    const char *activation_key; /* of the stem and of each block's end */
    bool has_bottlenecks, strides_first_stage, strides_first_layer;
};

static const struct timm_network *find_timm(const char *name)
{
    for (int i = 0; i < COUNT_OF(TIMM_NETWORKS); i++)
        if (strcmp(name, TIMM_NETWORKS[i].name) == 0)
            return &TIMM_NETWORKS[i];
    return NULL;
}

/* ---- Layers ---------------------------------------------------------------------------------- */

static struct value *add_unit(struct assembly *assembly, const struct unit *unit, struct value *x,
                              int64_t side, int64_t stride)
{
    struct builder *builder = &assembly->builder;
    layer_name(assembly, unit->convolution);
    struct value *kernel =
        layer_weight(assembly, unit->convolution, "weight", SIZES(ANY_SIZE, ANY_SIZE, side, side));
    int64_t strides[] = {stride, stride}, pads[] = {side / 2, side / 2, side / 2, side / 2};
    int64_t groups = side == 3 ? max_i64(size_of(x, 1) / size_of(kernel, 1), 1) : 1;
    const struct attr *attrs = ATTRS(ATTR_INTS("strides", strides, 2), ATTR_INTS("pads", pads, 4),
                                     ATTR_INT("group", groups));
    struct value *inputs[5] = {emit_with(builder, "Conv", attrs, x, kernel)};

    static const char *const members[] = {"weight", "bias", "running_mean", "running_var"};
    layer_name(assembly, unit->normalization);
    for (int i = 0; i < COUNT_OF(members); i++)
        inputs[1 + i] =
            layer_weight(assembly, unit->normalization, members[i], SIZES(size_of(kernel, 0)));
    return emit_node(builder, "BatchNormalization", NULL, inputs, COUNT_OF(inputs), 1)[0];
}

static struct value *add_stem(const struct resnet *resnet, struct value *pixels)
{
    struct assembly *assembly = resnet->assembly;
    struct value *x = add_unit(assembly, &resnet->names->stem, pixels, 7, 2);
    x = layer_activation(assembly, resnet->activation_key, "relu", x);
    int64_t window[] = {3, 3}, strides[] = {2, 2}, pads[] = {1, 1, 1, 1};
    layer_name(assembly, "maxpool");
    return emit_with(&assembly->builder, "MaxPool",
                     ATTRS(ATTR_INTS("kernel_shape", window, 2), ATTR_INTS("strides", strides, 2),
                           ATTR_INTS("pads", pads, 4)),
                     x);
}

static struct value *add_block(const struct resnet *resnet, struct value *x, int64_t stride)
{
    struct assembly *assembly = resnet->assembly;
    struct builder *builder = &assembly->builder;
    int count = resnet->has_bottlenecks ? 3 : 2;
    int strided = resnet->has_bottlenecks && !resnet->strides_first_layer;
    struct value *y = x;
    for (int i = 0; i < count; i++) {
        int64_t side = resnet->has_bottlenecks && i != 1 ? 1 : 3;
        y = add_unit(assembly, &resnet->names->block[i], i > 0 ? emit(builder, "Relu", y) : y, side,
                     i == strided ? stride : 1);
    }
    if (stride != 1 || size_of(x, 1) != size_of(y, 1))
        x = add_unit(assembly, &resnet->names->shortcut, x, 1, stride);
    return layer_activation(assembly, resnet->activation_key, "relu", emit(builder, "Add", y, x));
}

static struct value *add_stages(const struct resnet *resnet, struct value *x)
{
    static const int64_t usual_depths[] = {3, 4, 6, 3};
    struct assembly *assembly = resnet->assembly;
    struct arena *arena = &assembly->import->arena;
    size_t listed = resnet->timm ? 0 : json_array_size(key_find(assembly, "depths"));
    int count = listed ? (int)listed : COUNT_OF(usual_depths);
    for (int stage = 0; stage < count && !assembly->builder.failed; stage++) {
        int64_t depth =
            resnet->timm ? resnet->timm->depths[stage]
                         : key_size_at(assembly, "depths", stage, listed ? 0 : usual_depths[stage]);
        for (int block = 0; block < depth && !assembly->builder.failed; block++) {
            assembly->scope =
                resnet->timm ? arena_printf(arena, "layer%d.%d.", stage + 1, block)
                             : arena_printf(arena, "encoder.stages.%d.layers.%d.", stage, block);
            bool halves = block == 0 && (stage > 0 || resnet->strides_first_stage);
            x = add_block(resnet, x, halves ? 2 : 1);
        }
    }
    assembly->scope = "";
    return x;
}

static void add_head(const struct resnet *resnet, struct value *features)
{
    struct assembly *assembly = resnet->assembly;
    struct builder *builder = &assembly->builder;
    layer_name(assembly, "pooler");
    struct value *pooled = emit(builder, "GlobalAveragePool", features);
    struct value *vector = emit(builder, "Flatten", pooled);
    if (assembly->head == HEAD_IMAGE) {
        struct linear classifier = {resnet->names->classifier};
        assembly_output(assembly, "logits", layer_linear(assembly, &classifier, vector, ANY_SIZE));
    } else {
        assembly_output(assembly, "last_hidden_state", features);
        assembly_output(assembly, "pooler_output", resnet->timm ? vector : pooled);
    }
}

/* ---- Configs --------------------------------------------------------------------------------- */

/* Of what create_model was given, only these leave the layers as the name implies them. */
static void check_arguments(struct assembly *assembly)
{
    static const char harmless[] = "@(num_classes|in_chans|global_pool|zero_init_last|drop*_rate)";
    json_t *value, *arguments = key_find(assembly, "model_args");
    const char *name;
    json_object_foreach(arguments, name, value)
        if (fnmatch(harmless, name, FNM_EXTMATCH) != 0)
            assembly_fail(assembly, ERROR_UNSUPPORTED,
                          "%s: \"model_args.%.80s\" is set, which inferd does not build",
                          assembly->config_path, name);
}

static struct resnet read_timm(struct assembly *assembly, const struct timm_network *network)
{
    static const struct demand demands[] = {
        {"global_pool", "\"avg\""}, {"model_args.global_pool", "\"avg\""}, {0}};
    keys_demand(assembly, demands);
    check_arguments(assembly);
    assembly->prefixes[0] = "timm_model.";
    return (struct resnet){assembly, network, &TIMM_NAMES, NULL, network->has_bottlenecks};
}

static struct resnet read_transformers(struct assembly *assembly)
{
    const char *type = key_string(assembly, "layer_type", "bottleneck");
    struct resnet resnet = {assembly, NULL, &TRANSFORMERS_NAMES, "hidden_act"};
    resnet.has_bottlenecks = strcmp(type, "bottleneck") == 0;
    resnet.strides_first_stage = key_flag(assembly, "downsample_in_first_stage", false);
    resnet.strides_first_layer = key_flag(assembly, "downsample_in_bottleneck", false);
    if (!resnet.has_bottlenecks && strcmp(type, "basic") != 0)
        key_refuse(assembly, "layer_type");
    if (assembly->head != HEAD_NONE && assembly->head != HEAD_IMAGE)
        key_refuse(assembly, "architectures");
    assembly->prefixes[0] = "resnet.";
    return resnet;
}

static struct resnet read_config(struct assembly *assembly, const char *type)
{
    const struct timm_network *network = find_timm(type);
    return network ? read_timm(assembly, network) : read_transformers(assembly);
}

static bool knows(const char *type)
{
    return strcmp(type, "resnet") == 0 || find_timm(type);
}

static void check(struct assembly *assembly, const char *type)
{
    activation_check(assembly, read_config(assembly, type).activation_key);
}

static void build(struct assembly *assembly, const char *type)
{
    struct resnet resnet = read_config(assembly, type);
    /* timm does not always note that a network was made for other channels than three. */
    const struct stored *stem = layer_find(assembly, resnet.names->stem.convolution, "weight");
    int64_t channels = stem && stem->shape.rank == 4 ? stem->shape.dims[1] : 3;
    struct value *pixels = assembly_pixels(assembly, channels, ANY_SIZE, ANY_SIZE);
    add_head(&resnet, add_stages(&resnet, add_stem(&resnet, pixels)));
}

const struct network_builder resnet_builder = {knows, check, build};
