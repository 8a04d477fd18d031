/* /status.json, which is what the status page shows. */
#include "server/protocol/admin/admin.h"

#include "server/common/utf8.h"
#include "server/processing/image/step.h"
#include "server/processing/text/text.h"
#include "server/repository/servable/description.h"

/* What it takes to turn the tensor back into a picture. */
static json_t *describe_image(const struct port *input, const struct image_transform *transform)
{
    static const char *const LAYOUTS[] = {[IMAGE_NCHW] = "nchw",
                                          [IMAGE_NHWC] = "nhwc",
                                          [IMAGE_NHW] = "nhw",
                                          [IMAGE_CHW] = "chw",
                                          [IMAGE_HWC] = "hwc"};
    static const struct image_config LEVELS = {.scale = 1, .std = {1, 1, 1}};
    const struct image_config *config = &transform->config,
                              *values = input->dtype == DTYPE_U8 ? &LEVELS : config;
    return json_pack("{so ss sb sf s[fff] s[fff]}", "input", utf8_json(input->name), "layout",
                     LAYOUTS[config->layout], "bgr", config->bgr, "scale", values->scale, "mean",
                     values->mean[0], values->mean[1], values->mean[2], "std", values->std[0],
                     values->std[1], values->std[2]);
}

static json_t *describe_servable(const struct service *service, const struct servable *servable)
{
    json_t *json = servable_describe(servable, service->scheduler);
    const struct pipeline *pipeline = &servable->signatures->pipeline;
    if (pipeline->task != TASK_NONE)
        json_object_add(&json, "task", json_string(task_name(pipeline->task)));
    json_object_add(&json, "takes_text", json_boolean(text_info_of(pipeline)));
    for (int i = 0; i < pipeline->inputs.count; i++) {
        const struct image_transform *transform = image_transform_of(pipeline, i);
        if (transform) {
            json_object_add(&json, "image", describe_image(&pipeline->ports[i], transform));
            break;
        }
    }
    return json;
}

static json_t *describe_version(const struct service *service, const struct version_status *status)
{
    static const char *const STATES[] = {[VERSION_LOADING] = "loading",
                                         [VERSION_READY] = "ready",
                                         [VERSION_FAILED] = "failed",
                                         [VERSION_UNLOADED] = "unloaded"};
    struct error not_ready;
    struct servable *servable =
        repository_acquire(service->repository, status->name, status->version, NULL, &not_ready);
    /* It may have come or gone since the list was made. */
    enum version_state state = servable                         ? VERSION_READY
                               : status->state == VERSION_READY ? VERSION_UNLOADED
                                                                : status->state;
    json_t *json = servable ? describe_servable(service, servable)
                            : json_pack("{ss sI}", "name", status->name, "version",
                                        (json_int_t)status->version);
    servable_release(servable);
    json_object_add(&json, "state", json_string(STATES[state]));
    json_object_add(&json, "share", json_real(status->share));
    json_object_add(&json, "error", json_string(status->error_message));
    return json;
}

bool write_status(struct exchange *exchange)
{
    const struct service *service = exchange->front->service;
    struct repository_index index;
    if (!repository_list(service->repository, NULL, &exchange->arena, &index, &exchange->error))
        return false;
    json_t *models = json_array();
    for (int i = 0; i < index.count; i++)
        json_list_add(&models, describe_version(service, &index.versions[i]));
    struct error why_not;
    const char *state = service_check_ready(service, &why_not)     ? "ready"
                        : service_is_ready(service)                ? "lacking"
                        : repository_is_ready(service->repository) ? "draining"
                                                                   : "loading";
    return reply_json(exchange,
                      json_pack("{ss ss ss so}", "version", INFERD_VERSION, "instruction_set",
                                engine_instruction_set(), "state", state, "models", models));
}
