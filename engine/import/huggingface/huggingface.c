/*
 * A model as Transformers or timm saves it: weights in safetensors, and beside them a config.json
 * that names an architecture. The graph has the ports that an export to ONNX would have.
 */
#include "engine/import/huggingface/assembly.h"

#include <fnmatch.h>
#include <libgen.h>

#define PLATFORM "huggingface_safetensors"

static const struct network_builder *const BUILDERS[] = {&transformer_builder, &resnet_builder};

/* ---- Classes --------------------------------------------------------------------------------- */

enum { NOT_BUILT = -1 };

/* The first that matches counts. A head that predicts words is left off, as AutoModel leaves it. */
static const struct model_class {
    const char *pattern;
    int head;         /* or NOT_BUILT */
    const char *task; /* as the exporter names it */
} CLASSES[] = {
    {"*ForSequenceClassification", HEAD_TEXT, "text-classification"},
    {"*ForTokenClassification", HEAD_TOKENS, "token-classification"},
    {"*ForQuestionAnswering", HEAD_SPAN, "question-answering"},
    {"*ForImageClassification", HEAD_IMAGE, "image-classification"},
    {"*ForMaskedLM", HEAD_NONE, "feature-extraction"},
    {"*ForPreTraining", HEAD_NONE, "feature-extraction"},
    {"Qwen3ForCausalLM", HEAD_NONE, "feature-extraction"}, /* as its embedding models say */
    {"*ForImageClassificationWithTeacher", NOT_BUILT, "image-classification"},
    {"*ForObjectDetection", NOT_BUILT, "object-detection"},
    {"*ForSemanticSegmentation", NOT_BUILT, "semantic-segmentation"},
    {"*ForMultipleChoice", NOT_BUILT, "multiple-choice"},
    {"*ForConditionalGeneration", NOT_BUILT, "text2text-generation"},
    {"*ForCausalLM", NOT_BUILT, "text-generation"},
    {"*LMHeadModel", NOT_BUILT, "text-generation"},
    {"*For[[:upper:]]*", NOT_BUILT, "TASK"},
    {"*", HEAD_NONE, "feature-extraction"},
};

static const struct model_class *class_of(const struct assembly *assembly)
{
    const char *name = json_string_value(json_array_get(key_find(assembly, "architectures"), 0));
    int i = 0;
    while (i < COUNT_OF(CLASSES) - 1 && fnmatch(CLASSES[i].pattern, name ?: "", 0) != 0)
        i++;
    return &CLASSES[i];
}

static bool is_from_timm(const struct assembly *assembly)
{
    return key_find(assembly, "pretrained_cfg");
}

/* ---- What is not built ----------------------------------------------------------------------- */

static const char *shell_word(struct arena *arena, const char *text)
{
    char *word = arena_new(arena, char, 4 * strlen(text) + 3), *end = stpcpy(word, "'");
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}

/* ORG/NAME if the folder is models--ORG--NAME/snapshots/COMMIT, which may lack the weights. */
static const char *cached_name(struct arena *arena, const char *folder)
{
    char *snapshots = dirname(arena_printf(arena, "%s", folder));
    if (fnmatch("*models--?*/snapshots", snapshots, 0) != 0)
        return NULL;
    char *name = strstr(basename(dirname(snapshots)), "models--");
    name = name ? name + strlen("models--") : NULL;
    char *dashes = name ? strstr(name, "--") : NULL;
    return dashes ? arena_printf(arena, "%.*s/%s", (int)(dashes - name), name, dashes + 2) : name;
}

static void add_export_command(const struct assembly *assembly)
{
    struct arena *arena = &assembly->import->arena;
    struct error *error = assembly->import->error;
    const char *folder = dirname(arena_printf(arena, "%s", assembly->config_path));
    const char *name = cached_name(arena, folder);
    const char *target =
        name ? arena_printf(arena, "./%s-onnx", strrchr(name, '/') ? strrchr(name, '/') + 1 : name)
             : arena_printf(arena, "%s/onnx", folder);
    bool is_timm = is_from_timm(assembly);
    error_set(error, ERROR_UNSUPPORTED,
              "%s; export it to ONNX%s: pip install 'optimum-onnx[onnxruntime]' timm && "
              "optimum-cli export onnx --library %s --task %s --model %s %s",
              arena_printf(arena, "%s", error->message), name ? ", and serve the new folder" : "",
              is_timm ? "timm" : "transformers",
              is_timm ? "image-classification" : class_of(assembly)->task,
              shell_word(arena, name ?: folder), shell_word(arena, target));
}

/* False, for an assembly that has failed. */
static bool explain(const struct assembly *assembly)
{
    if (assembly->import->error->code == ERROR_UNSUPPORTED)
        add_export_command(assembly);
    return false;
}

/* ---- Configs --------------------------------------------------------------------------------- */

static const char *type_key(const struct assembly *assembly)
{
    return is_from_timm(assembly) ? "architecture" : "model_type";
}

static bool omits_head(const struct assembly *assembly)
{
    return assembly->import->options && assembly->import->options->omits_head;
}

static int head_of(struct assembly *assembly)
{
    if (omits_head(assembly))
        return HEAD_NONE;
    if (!is_from_timm(assembly))
        return class_of(assembly)->head;
    return key_count(assembly, "num_classes|pretrained_cfg.num_classes", 1) ? HEAD_IMAGE
                                                                            : HEAD_NONE;
}

/* NULL if the assembly has failed. */
static const struct network_builder *choose_builder(struct assembly *assembly)
{
    static const struct demand demands[] = {
        {"quantization_config"}, {"transformers_weights", "\"model.safetensors\""}, {0}};
    const char *type = key_string(assembly, type_key(assembly), NULL);
    if (!type) {
        assembly_fail(assembly, ERROR_INVALID,
                      "%s has no \"%s\", so nothing says what network the weights are for",
                      assembly->config_path, type_key(assembly));
        return NULL;
    }
    const struct network_builder *builder = NULL;
    for (int i = 0; i < COUNT_OF(BUILDERS); i++)
        builder = BUILDERS[i]->knows(type) ? BUILDERS[i] : builder;
    int head = head_of(assembly);
    if (!builder || head == NOT_BUILT) {
        key_refuse(assembly, builder ? "architectures" : type_key(assembly));
        return NULL;
    }
    assembly->head = head;
    keys_demand(assembly, demands);
    builder->check(assembly, type);
    return assembly->builder.failed ? NULL : builder;
}

static bool assembly_start(struct assembly *assembly, struct import *import,
                           const char *config_path)
{
    *assembly = (struct assembly){
        {import->graph, .error = import->error}, import, config_path, .scope = ""};
    return (assembly->config = document_read(import, config_path));
}

static bool check_config(struct import *import, void *context)
{
    (void)context;
    struct assembly assembly;
    return assembly_start(&assembly, import, import->file.path) &&
           (choose_builder(&assembly) || explain(&assembly));
}

bool model_check_architecture(const char *config_path, struct error *error)
{
    return import_read(config_path, check_config, NULL, error);
}

/* ---- Models ---------------------------------------------------------------------------------- */

/* Buffers that PyTorch saves, and parts that play no role in any output. */
static bool is_spare(const char *name)
{
    static const char *const patterns[] = {"*.position_ids", "*.token_type_ids",
                                           "*.mask_token",   "*.num_batches_tracked",
                                           "*.inv_freq",     "*pooler.dense.*"};
    for (int i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static void warn_of_unused(const struct assembly *assembly)
{
    const struct checkpoint *checkpoint = assembly->checkpoint;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct stored *tensor = &checkpoint->tensors[i];
        if (!tensor->is_used && !is_spare(tensor->name) && count++ == 0)
            first = tensor->name;
    }
    if (first)
        text_printf(&assembly->import->report->warnings,
                    "its outputs do not use %zu of the file's tensors, such as '%.*s'%s\n", count,
                    (int)min_i64((int64_t)strcspn(first, "\n"), 200), first,
                    assembly->head == HEAD_NONE ? "; it is served as an encoder, with no head"
                                                : "");
}

static bool import_model(struct import *import, const char *signature)
{
    (void)signature;
    struct assembly assembly;
    if (!assembly_start(&assembly, import, import_external_path(import, "config.json")))
        return false;
    const struct network_builder *builder = choose_builder(&assembly);
    if (!builder)
        return explain(&assembly);
    if (!(assembly.checkpoint = checkpoint_open(import, import->file.path)))
        return false;
    builder->build(&assembly, key_string(&assembly, type_key(&assembly), NULL));
    if (assembly.builder.failed)
        return explain(&assembly);
    if (!omits_head(&assembly))
        warn_of_unused(&assembly);
    return true;
}

const struct format safetensors_format = {{PLATFORM, NULL, "model.safetensors"},
                                          import_model,
                                          NULL,
                                          checkpoint_survey,
                                          checkpoint_read_named};
const struct format sharded_safetensors_format = {
    {PLATFORM, NULL, "model.safetensors.index.json"}, import_model, NULL, checkpoint_survey};
