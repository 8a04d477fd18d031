/* All that lies behind the protocols: the models, the workers and the metrics. */
#ifndef INFERD_INFERENCE_SERVICE_H
#define INFERD_INFERENCE_SERVICE_H

#include "server/common/settings.h"
#include "server/metrics/metrics.h"
#include "server/repository/repository.h"
#include "server/scheduler/scheduler.h"
#include "server/tracing/tracing.h"

#include <stdatomic.h>

struct service {
    const struct settings *settings;
    struct metrics *metrics;
    struct scheduler *scheduler;
    struct repository *repository;
    struct queue *lobby;   /* of no model: for requests whose body must be read to find theirs */
    struct tracer *tracer; /* or NULL. A server starts it, and the service stops it */
    atomic_bool is_draining;
    pthread_t tidier;
    bool has_tidier;
};

/* Starts the workers, and loads nothing yet. It borrows its arguments. Stop even after failure. */
bool service_start(struct service *service, const struct settings *settings,
                   struct string_list paths, const struct string_list *overrides,
                   struct error *error);

/* Every task must have ended, and every servable have been released. */
void service_stop(struct service *service);

/* From the end of the first scan until draining begins, or a GPU is lost. */
bool service_is_ready(const struct service *service);

/* Whether it should be sent requests, which also takes models to serve. An ERROR_BUSY says why not.
 */
bool service_check_ready(const struct service *service, struct error *error);

/* The requests that a thread starts between these two reach the workers together. */
static inline void service_begin_burst(void)
{
    scheduler_begin_burst();
}

static inline void service_end_burst(const struct service *service)
{
    scheduler_end_burst(service->scheduler);
}

/* Every metric, in Prometheus's text format 0.0.4. */
void service_write_metrics(const struct service *service, struct text *text);

#endif
