/* What a pipeline is for, as its facts show. */
#include "server/processing/image/step.h"
#include "server/processing/results/results.h"
#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"

static bool has(const struct pipeline *pipeline, const char *fact)
{
    return pipeline_find_fact(pipeline, WHOLE_PIPELINE, fact) != NO_VALUE;
}

enum task_kind results_find_task(const struct pipeline *pipeline)
{
    if (task_has_findings(pipeline->task) &&
        (task_takes_images(pipeline->task) || has(pipeline, FACT_TEXTS)))
        return pipeline->task;
    if (has(pipeline, FACT_TEXTS))
        return has(pipeline, FACT_EMBEDDING)    ? TASK_FEATURE_EXTRACTION
               : results_have_classes(pipeline) ? TASK_TEXT_CLASSIFICATION
                                                : TASK_NONE;
    if (pipeline_image_input(pipeline) == NO_VALUE)
        return TASK_NONE;
    return has(pipeline, FACT_EMBEDDING)    ? TASK_IMAGE_FEATURE_EXTRACTION
           : results_have_classes(pipeline) ? TASK_IMAGE_CLASSIFICATION
                                            : TASK_NONE;
}
