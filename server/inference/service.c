#include "server/inference/service.h"

#include "server/common/log.h"
#include "server/common/outlet.h"
#include "server/common/thread.h"
#include "server/metrics/exposition.h"
#include "server/metrics/triton.h"
#include "server/repository/config/device_names.h"

static struct queue *create_lobby(const struct service *service)
{
    static const struct model_info NO_MODEL;
    static const struct batching NO_BATCHING = {&NO_MODEL, ROWS_WHOLE, 1};
    static struct model *const NO_REPLICAS[MAX_DEVICES];
    struct queue_options options = {&NO_BATCHING, NO_REPLICAS,
                                    .series = metrics_unmatched(service->metrics)};
    return queue_create(service->scheduler, &options);
}

bool service_start(struct service *service, const struct settings *settings,
                   struct string_list paths, const struct string_list *overrides,
                   struct error *error)
{
    image_set_max_pixels(settings->max_image_pixels);
    budget_set_limits((struct budget_limit){settings->max_memory_bytes, "--max-memory-bytes"},
                      (struct budget_limit){settings->max_inflight_bytes, "--max-inflight-bytes"});
    log_printf(settings->is_memory_unsafe ? LOG_WARNING : LOG_INFO,
               "the memory budget is %.0f MB: %s", (double)settings->max_memory_bytes / 0x1p20,
               settings->memory_reason);
    *service = (struct service){settings, metrics_create()};
    if (!service->metrics)
        return error_no_memory(error);
    service->has_tidier = thread_start(&service->tidier, "tidier", caches_tidy, NULL, error);
    if (!service->has_tidier || !(service->scheduler = scheduler_create(settings, error)))
        return false;
    if (!device_set_read(&(struct device_set){0}, settings->default_devices,
                         scheduler_cpu_count(service->scheduler), error))
        return false;
    struct repository_options options = {
        paths, overrides, service->scheduler, service->metrics, settings->name, &settings->peer};
    if (settings->peer.kind == PEER_TFSERVING)
        metrics_add_tfserving(service->metrics);
    return (service->repository = repository_create(&options, error)) &&
           ((service->lobby = create_lobby(service)) || error_no_memory(error));
}

void service_stop(struct service *service)
{
    if (service->has_tidier) {
        caches_stop_tidying();
        pthread_join(service->tidier, NULL);
    }
    tracer_stop(service->tracer);
    repository_free(service->repository);
    queue_free(service->lobby);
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

static void write_memory(struct text *text)
{
    struct budget_usage usage = budget_usage();
    exposition_family(text, "inferd_memory_budget_bytes", "gauge",
                      "What --max-memory-bytes allows.");
    exposition_sample(text, "inferd_memory_budget_bytes", "", (double)budget_limit().size_bytes);
    const char *name = "inferd_memory_used_bytes";
    exposition_family(text, name, "gauge", "What is taken of the budget, by its use.");
    exposition_sample(text, name, "use=\"models\"", (double)usage.settled_bytes);
    exposition_sample(text, name, "use=\"requests\"", (double)usage.accounts_bytes);
    int64_t rest_bytes = usage.process_bytes - usage.settled_bytes - usage.accounts_bytes;
    exposition_sample(text, name, "use=\"other\"", (double)max_i64(rest_bytes, 0));
}

static void write_tritons(const struct service *service, struct text *text)
{
    const struct gpu *gpus[MAX_DEVICES];
    int count = 0;
    for (int i = 0; i < scheduler_device_count(service->scheduler); i++)
        if (scheduler_device_gpu(service->scheduler, i))
            gpus[count++] = scheduler_device_gpu(service->scheduler, i);
    triton_write_metrics(service->metrics, text);
    triton_write_gpu_metrics(gpus, count, text);
}

void service_write_metrics(const struct service *service, struct text *text)
{
    metrics_write(service->metrics, text);
    if (service->settings->peer.kind == PEER_TRITON)
        write_tritons(service, text);
    write_memory(text);
    repository_write_metrics(service->repository, text);
    scheduler_write_metrics(service->scheduler, text);
    if (service->tracer)
        tracer_write_metrics(service->tracer, text);
    exposition_family(text, "inferd_log_lines_dropped_total", "counter",
                      "Lines that the log could not take.");
    exposition_sample(text, "inferd_log_lines_dropped_total", "", (double)outlet_dropped_count());
}
