#include "server/protocol/huggingface/huggingface.h"

#include "server/protocol/uploads.h"

static const struct {
    enum task_kind task;
    handler *read, *write;
} TASKS[] = {
    {TASK_IMAGE_CLASSIFICATION, hf_read_image_classes, hf_write_image_classes},
    {TASK_TEXT_CLASSIFICATION, hf_read_text_classes, hf_write_text_classes},
    {TASK_IMAGE_FEATURE_EXTRACTION, hf_read_image_features, hf_write_features},
    {TASK_FEATURE_EXTRACTION, hf_read_text_features, hf_write_features},
    {TASK_OBJECT_DETECTION, hf_read_objects, hf_write_objects},
    {TASK_IMAGE_SEGMENTATION, hf_read_segments, hf_write_segments},
    {TASK_TOKEN_CLASSIFICATION, hf_read_entities, hf_write_entities},
};

static bool read_task(struct exchange *exchange)
{
    enum task_kind task = inference_pipeline(&exchange->inference)->task;
    for (int i = 0; i < COUNT_OF(TASKS); i++) {
        if (TASKS[i].task == task) {
            hf_state(exchange)->write = TASKS[i].write;
            return TASKS[i].read(exchange);
        }
    }
    const char *name = exchange->inference.servable->name;
    return exchange_fail(exchange,
                         "model '%s' has no task; give it one with \"task\" in its config, or "
                         "send tensors to /v1/models/%s:predict",
                         name, name);
}

static bool write_task(struct exchange *exchange)
{
    return hf_state(exchange)->write(exchange);
}

static const struct route ROUTES[] = {
    {"POST", "/models/{model}", ROUTE_INFERENCE, write_task, read_task},
    {0},
};

static void release(struct exchange *exchange)
{
    inputs_free(&hf_state(exchange)->inputs);
}

static void write_error(struct exchange *exchange)
{
    uploads_advise(exchange);
    reply_write_error(exchange);
}

const struct protocol HUGGINGFACE_PROTOCOL = {ROUTES, sizeof(struct hf_state), release,
                                              write_error};
