#include "server/inference/service.h"

bool service_start(struct service *service, const struct settings *settings, const char *path,
                   const struct string_list *overrides, struct error *error)
{
    budget_set_limits((struct budget_limit){INT64_MAX / 2, "no limit"},
                      (struct budget_limit){settings->max_inflight_bytes, "--max-inflight-bytes"});
    *service = (struct service){settings, metrics_create()};
    if (!service->metrics)
        return error_no_memory(error);
    if (!(service->scheduler = scheduler_create(settings, error)))
        return false;
    struct repository_options options = {path, overrides, service->scheduler, service->metrics};
    service->repository = repository_create(&options);
    return service->repository || error_no_memory(error);
}

void service_stop(struct service *service)
{
    repository_free(service->repository);
    scheduler_free(service->scheduler);
    metrics_free(service->metrics);
}

bool service_is_ready(const struct service *service)
{
    return repository_is_ready(service->repository) && !service->is_draining &&
           !scheduler_fatal_error(service->scheduler);
}

bool service_check_ready(const struct service *service, struct error *error)
{
    const struct error *fatal = scheduler_fatal_error(service->scheduler);
    if (fatal)
        return error_fail(error, ERROR_BUSY, "the server must restart: %s", fatal->message);
    if (!service_is_ready(service))
        return error_fail(error, ERROR_BUSY, "the server is %s",
                          service->is_draining ? "shutting down" : "loading its models");
    /* A server that clients load must be reachable while it is empty. */
    if (!repository_serves_any(service->repository) && !service->settings->allow_model_control)
        return error_fail(error, ERROR_BUSY, "the server has no model to serve");
    return !service->settings->strict_readiness ||
           repository_check_all_served(service->repository, error);
}

void service_write_metrics(const struct service *service, struct text *text)
{
    metrics_write(service->metrics, text);
    repository_write_metrics(service->repository, text);
    scheduler_write_metrics(service->scheduler, text);
}
