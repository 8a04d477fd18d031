/* Builds any transformer of the table: its embeddings, its stack of layers and its head. */
#include "engine/import/huggingface/architecture.h"

#define LAYER_COUNT "num_hidden_layers|n_layers|n_layer"

static const struct demand DEMANDS[] = {
    {"is_decoder", "false"},
    {"add_cross_attention", "false"},
    {"pruned_heads", "{}"},
    {"rope_scaling"},
    {"partial_rotary_factor|rope_parameters.partial_rotary_factor", "1"},
    {0},
};

static const struct demand OWN_CODE[] = {
    {"auto_map.AutoModel"},
    {"auto_map.AutoModelForSequenceClassification"},
    {"auto_map.AutoModelForTokenClassification"},
    {"auto_map.AutoModelForQuestionAnswering"},
    {"auto_map.AutoModelForImageClassification"},
    {"auto_map.AutoModelForMaskedLM"},
    {0},
};

/* ---- A layer --------------------------------------------------------------------------------- */

static struct value *feed_forward(struct transformer *transformer, const struct feed_forward *names,
                                  struct value *x)
{
    struct assembly *assembly = transformer->assembly;
    struct value *y = layer_linear(assembly, &names->gate, x, ANY_SIZE);
    y = layer_activation(assembly, names->activation_key, names->activation, y);
    if (names->up.name)
        y = emit(transformer->builder, "Mul", y,
                 layer_linear(assembly, &names->up, x, size_of(y, -1)));
    return layer_linear(assembly, &names->down, y, transformer->width);
}

static struct value *enter_branch(struct transformer *transformer, const char *norm,
                                  struct value *x)
{
    const struct architecture *architecture = transformer->architecture;
    return layer_norm(transformer->assembly, &architecture->norm,
                      architecture->stack->norms_first ? norm : NULL, x);
}

static struct value *join_branch(struct transformer *transformer, const char *norm,
                                 const char *scale, struct value *x, struct value *branch)
{
    const struct architecture *architecture = transformer->architecture;
    if (scale)
        branch = emit(transformer->builder, "Mul", branch,
                      layer_weight(transformer->assembly, scale, NULL, SIZES(transformer->width)));
    return layer_norm(transformer->assembly, &architecture->norm,
                      architecture->stack->norms_first ? NULL : norm,
                      emit(transformer->builder, "Add", branch, x));
}

static struct value *add_layer(struct transformer *transformer, int index,
                               const struct sight *sight, struct value *x)
{
    struct assembly *assembly = transformer->assembly;
    const struct stack *stack = transformer->architecture->stack;
    const struct attention *first = stack->attention;
    const struct feed_forward *second = stack->feed_forward;
    if (key_flag(assembly, second->variant_key, false))
        second = second->variant;

    assembly->scope = arena_printf(&assembly->import->arena, "%s.%d.", stack->name, index);
    const char *norm = index == 0 && stack->skips_first_norm ? NULL : first->norm;
    struct value *branch = attend(transformer, sight, enter_branch(transformer, norm, x));
    x = join_branch(transformer, norm, first->scale, x, branch);
    branch = feed_forward(transformer, second, enter_branch(transformer, second->norm, x));
    x = join_branch(transformer, second->norm, second->scale, x, branch);
    assembly->scope = "";
    return x;
}

/* ---- The stack ------------------------------------------------------------------------------- */

static bool is_local(struct assembly *assembly, int index)
{
    const json_t *types = key_find(assembly, "layer_types");
    if (!types)
        return index % key_size(assembly, "global_attn_every_n_layers", 3) != 0;
    const char *type = json_string_value(json_array_get(types, index)) ?: "";
    bool slides = strcmp(type, "sliding_attention") == 0;
    if (!slides && strcmp(type, "full_attention") != 0)
        key_refuse(assembly, "layer_types");
    return slides;
}

static struct value *add_layers(struct transformer *transformer, struct value *x)
{
    struct assembly *assembly = transformer->assembly;
    const struct stack *stack = transformer->architecture->stack;
    bool has_windows = stack->local_rotation.theta != 0;
    struct sight global = sight_make(transformer, &stack->rotation, SEES_ALL), local = global;
    bool shares_theta = json_is_null(json_object_get(assembly->config, "local_rope_theta"));
    if (has_windows)
        local = sight_make(transformer, shares_theta ? &stack->rotation : &stack->local_rotation,
                           key_size(assembly, "local_attention", 128) / 2);
    int64_t count = key_size(assembly, LAYER_COUNT, 0);
    for (int i = 0; i < count && !transformer->builder->failed; i++)
        x = add_layer(transformer, i, has_windows && is_local(assembly, i) ? &local : &global, x);
    return layer_norm(assembly, &transformer->architecture->norm, stack->final_norm, x);
}

/* Every save has these, and a guess at the number of heads would go unnoticed. */
static int64_t required_size(struct assembly *assembly, const char *key)
{
    if (!key_find(assembly, key))
        assembly_fail(assembly, ERROR_INVALID, "%s has no \"%.*s\"", assembly->config_path,
                      (int)strcspn(key, "|"), key);
    return key_size(assembly, key, 1);
}

static void read_sizes(struct transformer *transformer)
{
    struct assembly *assembly = transformer->assembly;
    required_size(assembly, LAYER_COUNT);
    transformer->width = required_size(assembly, "hidden_size|dim|n_embd");
    transformer->head_count = required_size(assembly, "num_attention_heads|n_heads|n_head");
    if (transformer->width % transformer->head_count != 0 && !key_find(assembly, "head_dim"))
        assembly_fail(assembly, ERROR_INVALID, "%s: the heads do not divide the hidden size",
                      assembly->config_path);
    transformer->head_size =
        key_size(assembly, "head_dim", transformer->width / transformer->head_count);
    const char *key = transformer->architecture->stack->attention->key_heads_key;
    transformer->key_head_count = key_size(assembly, key, transformer->head_count);
    if (transformer->head_count % transformer->key_head_count != 0)
        key_refuse(assembly, key);
}

static bool knows(const char *type)
{
    return architecture_find(type);
}

static void check(struct assembly *assembly, const char *type)
{
    const struct architecture *architecture = architecture_find(type);
    const struct stack *stack = architecture->stack;
    keys_demand(assembly, architecture->demands);
    keys_demand(assembly, DEMANDS);
    keys_demand(assembly, architecture->has_remote_code ? NULL : OWN_CODE);
    rotation_stretch(assembly);
    activation_check(assembly, stack->feed_forward->activation_key);
    if (key_flag(assembly, "is_causal", stack->is_causal) != stack->is_causal)
        key_refuse(assembly, "is_causal");
    if (assembly->head != HEAD_NONE && !architecture->heads[assembly->head])
        key_refuse(assembly, "architectures");
}

static void build(struct assembly *assembly, const char *type)
{
    const struct architecture *architecture = architecture_find(type);
    struct transformer transformer = {assembly, &assembly->builder, architecture};
    memcpy(assembly->prefixes, architecture->prefixes, sizeof assembly->prefixes);
    read_sizes(&transformer);
    if (!assembly->builder.failed)
        conclude(&transformer, add_layers(&transformer, embed(&transformer)));
}

const struct network_builder transformer_builder = {knows, check, build};
