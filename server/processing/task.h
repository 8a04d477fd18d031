/* What a model is for. The names are Hugging Face's. */
#ifndef INFERD_PROCESSING_TASK_H
#define INFERD_PROCESSING_TASK_H

#include "server/common/config.h"

enum task_kind {
    TASK_NONE, /* neither the config nor the model's own files say */
    TASK_IMAGE_CLASSIFICATION,
    TASK_IMAGE_FEATURE_EXTRACTION,
    TASK_OBJECT_DETECTION,
    TASK_IMAGE_SEGMENTATION,
    TASK_TEXT_CLASSIFICATION, /* with one label, it is also a reranker */
    TASK_FEATURE_EXTRACTION,
    TASK_TOKEN_CLASSIFICATION,
};

const char *task_name(enum task_kind task); /* NULL for TASK_NONE */

/* Also takes the other names that Hugging Face has for these, such as "ner". */
bool task_read(struct config_value value, enum task_kind *task, struct error *error);

static inline bool task_takes_text(enum task_kind task)
{
    return task >= TASK_TEXT_CLASSIFICATION;
}

static inline bool task_has_classes(enum task_kind task)
{
    return task == TASK_IMAGE_CLASSIFICATION || task == TASK_TEXT_CLASSIFICATION;
}

/* Its answer is any number of things, whose classes the labels name. */
static inline bool task_has_findings(enum task_kind task)
{
    return task == TASK_OBJECT_DETECTION || task == TASK_IMAGE_SEGMENTATION ||
           task == TASK_TOKEN_CLASSIFICATION;
}

static inline bool task_takes_images(enum task_kind task)
{
    return task != TASK_NONE && !task_takes_text(task);
}

#endif
