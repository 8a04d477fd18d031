#include "server/processing/task.h"

#include <string.h>

static const char *const NAMES[] = {
    [TASK_IMAGE_CLASSIFICATION] = "image-classification",
    [TASK_IMAGE_FEATURE_EXTRACTION] = "image-feature-extraction",
    [TASK_OBJECT_DETECTION] = "object-detection",
    [TASK_IMAGE_SEGMENTATION] = "image-segmentation",
    [TASK_TEXT_CLASSIFICATION] = "text-classification",
    [TASK_FEATURE_EXTRACTION] = "feature-extraction",
    [TASK_TOKEN_CLASSIFICATION] = "token-classification",
    NULL,
};

static const struct {
    const char *name;
    enum task_kind task;
} SYNONYMS[] = {
    {"sentence-similarity", TASK_FEATURE_EXTRACTION},
    {"sentiment-analysis", TASK_TEXT_CLASSIFICATION},
    {"text-ranking", TASK_TEXT_CLASSIFICATION},
    {"ner", TASK_TOKEN_CLASSIFICATION},
};

const char *task_name(enum task_kind task)
{
    return NAMES[task];
}

bool task_read(struct config_value value, enum task_kind *task, struct error *error)
{
    for (int i = 0; i < COUNT_OF(SYNONYMS); i++)
        if (strcmp(json_string_value(value.json) ?: "", SYNONYMS[i].name) == 0) {
            *task = SYNONYMS[i].task;
            return true;
        }
    int index = (int)*task - 1;
    if (!config_choice(value, NAMES + 1, &index, error))
        return false;
    *task = index + 1;
    return true;
}
