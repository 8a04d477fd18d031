/* Transformers' config.json, and what sentence-transformers adds to it. */
#include "server/repository/own/translation.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

static const struct {
    const char *architecture;
    enum task_kind task;
} HEADS[] = {
    {"*ForImageClassification*", TASK_IMAGE_CLASSIFICATION},
    {"*ForObjectDetection", TASK_OBJECT_DETECTION},
    {"*ForSemanticSegmentation", TASK_IMAGE_SEGMENTATION},
    {"*ForSequenceClassification", TASK_TEXT_CLASSIFICATION},
    {"*ForTokenClassification", TASK_TOKEN_CLASSIFICATION},
};

static const struct {
    const char *model_types, *format;
} DETECTORS[] = {
    {"@(detr|yolos|table-transformer)", "detr"},
    {"@(conditional_detr|deformable_detr|dab-detr|rt_detr|rt_detr_v2|d_fine)", "detr_sigmoid"},
};

static const struct port *find_port(const struct port *ports, int count, const char *pattern)
{
    for (int i = 0; i < count; i++)
        if (fnmatch(pattern, ports[i].name, FNM_EXTMATCH) == 0)
            return &ports[i];
    return NULL;
}

/* The outputs count first, since an export may have left out the head that the config names. */
static enum task_kind find_task(const struct model_info *info, const char *architecture)
{
    if (!find_port(info->outputs, info->output_count, "*logits") &&
        find_port(info->outputs, info->output_count,
                  "@(last_hidden_state|token_embeddings|sentence_embedding)")) {
        bool has_text = find_port(info->inputs, info->input_count, "input_ids");
        bool has_images = find_port(info->inputs, info->input_count, "pixel_values");
        return has_text == has_images ? TASK_NONE
               : has_text             ? TASK_FEATURE_EXTRACTION
                                      : TASK_IMAGE_FEATURE_EXTRACTION;
    }
    for (int i = 0; i < COUNT_OF(HEADS); i++)
        if (fnmatch(HEADS[i].architecture, architecture, 0) == 0)
            return HEADS[i].task;
    return TASK_NONE;
}

/* ---- Classes --------------------------------------------------------------------------------- */

static int64_t count_classes(const struct port *logits)
{
    return logits && logits->shape.rank > 1 ? logits->shape.dims[logits->shape.rank - 1] : 0;
}

/* Transformers leaves out of its config the two labels that it gives a model by default. */
static void name_two_classes(struct translation *translation, struct config_value config)
{
    struct own_layer *layer = translation->layer;
    if (layer->labels || !translation->source->wants_labels)
        return;
    layer->labels = json_pack("[ss]", "LABEL_0", "LABEL_1");
    layer->labels_path = own_path(config);
    translation->lacks_memory |= !layer->labels;
}

static void choose_activation(struct translation *translation, struct config_value config,
                              const struct port *logits)
{
    const char *problem = own_string(config, "problem_type");
    bool has_one =
        count_classes(logits) == 1 || json_object_size(own_get(config, "id2label").json) == 1;
    if (strcmp(problem, "regression") == 0)
        own_set(translation, "classify", "activation", json_string("none"));
    else if ((has_one || strcmp(problem, "multi_label_classification") == 0) &&
             !(logits && logits->is_probability))
        own_set(translation, "classify", "activation", json_string("sigmoid"));
}

static bool read_head(struct translation *translation, struct config_value config)
{
    const struct model_info *info = translation->source->info;
    const struct port *logits = find_port(info->outputs, info->output_count, "logits");
    enum task_kind task = translation->task;
    if (!own_read_labels(translation, own_get(config, "id2label")))
        return false;
    if (task && count_classes(logits) == 2)
        name_two_classes(translation, config);
    if (task == TASK_IMAGE_CLASSIFICATION || task == TASK_TEXT_CLASSIFICATION)
        choose_activation(translation, config, logits ?: info->outputs);
    for (int i = 0; task == TASK_OBJECT_DETECTION && i < COUNT_OF(DETECTORS); i++)
        if (fnmatch(DETECTORS[i].model_types, own_string(config, "model_type"), FNM_EXTMATCH) == 0)
            own_set(translation, "detect", "format", json_string(DETECTORS[i].format));
    return true;
}

/* ---- Sentence transformers ------------------------------------------------------------------- */

static bool says_something(struct config_value value)
{
    return value.json && !(json_is_object(value.json) && json_object_size(value.json) == 0);
}

/* The first kind changes every answer. The second may, and is often harmless. */
static bool check_unbuilt_keys(struct translation *translation, struct config_value limits)
{
    const struct config_value refused[] = {own_get(limits, "processing_kwargs"),
                                           own_get(own_get(limits, "modality_config"), "message")};
    for (int i = 0; i < COUNT_OF(refused); i++)
        if (says_something(refused[i]))
            return config_fail(refused[i], translation->error,
                               "this changes the model's answers, and is not supported");
    for (const char *const *key = CONFIG_NAMES("query_length", "document_length", "query_expansion",
                                               "model_args", "model_kwargs", "tokenizer_args",
                                               "processor_kwargs", "config_args", "config_kwargs");
         *key; key++)
        if (says_something(own_get(limits, *key)))
            text_printf(translation->warnings, "%s: \"%s\" is not used\n", own_path(limits), *key);
    return config_choice(own_get(limits, "transformer_task"),
                         CONFIG_NAMES("feature-extraction", "sequence-classification"), &(int){0},
                         translation->error);
}

static bool read_limits(struct translation *translation)
{
    struct config_value limits;
    int max_tokens = 0;
    bool lowers = false;
    if (!own_open(translation, SENTENCE_LIMITS_FILE, &limits) ||
        !check_unbuilt_keys(translation, limits) ||
        !config_int(own_get(limits, "max_seq_length"), 1, INT_MAX, &max_tokens,
                    translation->error) ||
        !config_bool(own_get(limits, "do_lower_case"), &lowers, translation->error))
        return false;
    if (max_tokens)
        own_set(translation, "text", "max_tokens", json_integer(max_tokens));
    if (lowers)
        own_set(translation, "text", "lowercase", json_true());
    return true;
}

static bool read_prompts(struct translation *translation)
{
    struct config_value file;
    const char *name = NULL, *key;
    if (!own_open(translation, SENTENCE_PROMPTS_FILE, &file))
        return false;
    struct config_value prompts = own_get(file, "prompts");
    struct config_value usual = own_get(file, "default_prompt_name");
    if (!config_object(prompts, NULL, translation->error) ||
        !config_string(usual, &name, translation->error))
        return false;
    json_t *prompt;
    json_object_foreach(prompts.json, key, prompt) {
        if (json_is_null(prompt))
            translation->lacks_memory |=
                json_object_set_new(prompts.json, key, json_string("")) != 0;
        else if (!config_string(own_get(prompts, key), &(const char *){NULL}, translation->error))
            return false;
    }
    if (json_object_size(prompts.json) > 0)
        own_set(translation, "text", "prompts", json_incref(prompts.json));
    if (name && !json_object_get(prompts.json, name))
        return config_fail(usual, translation->error, "there is no such prompt");
    if (name)
        own_set(translation, "text", "prompt", json_incref(json_object_get(prompts.json, name)));
    return true;
}

bool transformers_translate(struct translation *translation, struct config_value config)
{
    const struct model_info *info = translation->source->info;
    struct config_value architectures = own_get(config, "architectures");
    const char *architecture = json_string_value(json_array_get(architectures.json, 0)) ?: "";
    if (architectures.json || own_get(config, "model_type").json) {
        translation->task = translation->task ?: find_task(info, architecture);
        bool has_no_head = translation->task == TASK_FEATURE_EXTRACTION ||
                           translation->task == TASK_IMAGE_FEATURE_EXTRACTION ||
                           (!translation->task && *architecture);
        if (!has_no_head && !read_head(translation, config))
            return false;
    }
    return !find_port(info->inputs, info->input_count, "input_ids") ||
           (read_limits(translation) && read_prompts(translation));
}
