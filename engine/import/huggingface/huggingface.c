/*
 * A model as Transformers or timm saves it: weights in safetensors, and beside them a config.json
 * that names an architecture. The graph has the ports that an export to ONNX would have.
 */
#include "engine/import/huggingface/assembly.h"

#include <fnmatch.h>

#define CONFIG_FILE "config.json"
#define PLATFORM "huggingface_safetensors"

static const struct {
    bool (*is_built)(const char *type);
    void (*build)(struct assembly *assembly, const char *type);
} BUILDERS[] = {{transformer_is_built, transformer_build}, {resnet_is_built, resnet_build}};

/* The first that matches counts. A head that predicts words is left off, as AutoModel leaves it. */
static const struct class
{
    const char *pattern;
    int head;         /* or NOT_BUILT */
    const char *task; /* as the exporter names it */
} CLASSES[] = {
#define NOT_BUILT (-1)
    {"*ForSequenceClassification", HEAD_TEXT, "text-classification"},
    {"*ForTokenClassification", HEAD_TOKENS, "token-classification"},
    {"*ForQuestionAnswering", HEAD_SPAN, "question-answering"},
    {"*ForImageClassification", HEAD_IMAGE, "image-classification"},
    {"*ForMaskedLM", HEAD_NONE, "feature-extraction"},
    {"*ForPreTraining", HEAD_NONE, "feature-extraction"},
    {"*ForObjectDetection", NOT_BUILT, "object-detection"},
    {"*ForSemanticSegmentation", NOT_BUILT, "semantic-segmentation"},
    {"*ForMultipleChoice", NOT_BUILT, "multiple-choice"},
    {"*For[A-Z]*", NOT_BUILT, "TASK"},
    {"*LMHeadModel", NOT_BUILT, "text-generation"},
    {"*", HEAD_NONE, "feature-extraction"},
};

static const struct class *class_of(const struct assembly *assembly)
{
    const char *name = json_string_value(json_array_get(key_find(assembly, "architectures"), 0));
    const struct class *class = CLASSES;
    while (class < CLASSES + COUNT_OF(CLASSES) - 1 && fnmatch(class->pattern, name ?: "", 0) != 0)
        class ++;
    return class;
}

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

static bool build(struct assembly *assembly)
{
    struct import *import = assembly->import;
    const char *type_key = key_find(assembly, "pretrained_cfg") ? "architecture" : "model_type";
    const char *type = key_string(assembly, type_key, NULL);
    if (!type)
        return !assembly->builder.failed &&
               error_fail(import->error, ERROR_INVALID,
                          "%s has no \"%s\", so nothing says what network the weights are for",
                          assembly->config_path, type_key);
    int found = 0;
    while (found < COUNT_OF(BUILDERS) && !BUILDERS[found].is_built(type))
        found++;
    if (found == COUNT_OF(BUILDERS))
        key_refuse(assembly, type_key);
    if (class_of(assembly)->head == NOT_BUILT)
        key_refuse(assembly, "architectures");
    keys_demand(assembly, (const struct demand[]){{"quantization_config"}, {0}});
    if (assembly->builder.failed ||
        !(assembly->checkpoint = checkpoint_open(import, import->file.path)))
        return false;
    assembly->head = class_of(assembly)->head;
    BUILDERS[found].build(assembly, type);
    if (!assembly->builder.failed)
        warn_of_unused(assembly);
    return !assembly->builder.failed;
}

static bool import_model(struct import *import, const char *signature)
{
    (void)signature;
    struct assembly assembly = {{import->graph, .error = import->error}, import, .scope = ""};
    assembly.config_path = import_external_path(import, CONFIG_FILE);
    if (!(assembly.config = document_read(import, assembly.config_path)))
        return false;
    return build(&assembly);
}

const struct format safetensors_format = {
    {PLATFORM, NULL, "model.safetensors"}, import_model, NULL, checkpoint_survey};
const struct format sharded_safetensors_format = {
    {PLATFORM, NULL, "model.safetensors.index.json"}, import_model, NULL, checkpoint_survey};
