/*
 * inferd serve. The main thread loads the models. A second thread waits for signals, and follows
 * the secrets' files meanwhile.
 */
#include "server/commands/command.h"

#include "server/common/log.h"
#include "server/common/outlet.h"
#include "server/common/thread.h"
#include "server/transport/grpc/grpc.h"
#include "server/transport/http/http.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct stopper {
    struct service *service;
    struct door door;
    struct crowd crowd;
    struct http_server *server, *monitor; /* any of these three may be NULL */
    struct grpc_server *grpc;
    sigset_t signals;
    pthread_barrier_t all_done;
    atomic_bool has_failed_to_start;
};

static void begin_to_stop(void)
{
    kill(getpid(), SIGTERM);
}

/* Process 1 gets only the signals that it blocks or handles, so each is always one or the other. */
static void let_kill(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, exit_on_signal);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

/* The reason for a failure waits for the log's reader, until a signal says otherwise. */
static void flush_log(bool has_failed)
{
    if (has_failed) {
        let_kill(SIGINT);
        signal(SIGTERM, SIG_IGN); /* drops one that the server has sent itself */
        let_kill(SIGTERM);
    }
    outlet_flush(has_failed);
}

/* Returns the signal that stops the server. */
static int refresh_until_stopped(struct stopper *stopper)
{
    static const struct timespec PERIOD = {.tv_nsec = 250000000};
    for (;;) {
        int number = sigtimedwait(&stopper->signals, NULL, &PERIOD);
        if (number == SIGTERM || number == SIGINT)
            return number;
        secrets_refresh(stopper->door.secrets, number == SIGHUP);
    }
}

static void stop_transports(struct stopper *stopper)
{
    grpc_begin_stop(stopper->grpc);
    http_stop(stopper->server);
    grpc_stop(stopper->grpc);
    http_stop(stopper->monitor);
}

static void *stop_on_signal(void *argument)
{
    struct stopper *stopper = argument;
    struct service *service = stopper->service;
    int number = refresh_until_stopped(stopper);
    service->is_draining = true;
    let_kill(SIGINT);
    const struct error *fatal = scheduler_fatal_error(service->scheduler);
    if (fatal)
        log_printf(LOG_ERROR, "the server must restart: %s", fatal->message);

    /* The delay lets a load balancer see the failing readiness. Someone at a terminal has none. */
    int64_t delay_ms =
        number == SIGTERM && !stopper->has_failed_to_start ? service->settings->drain_delay_ms : 0;
    if (repository_is_ready(service->repository))
        log_printf(LOG_INFO, "stopping: new requests are taken for %" PRId64 " ms more", delay_ms);
    struct timespec delay = {delay_ms / 1000, delay_ms % 1000 * 1000000};
    while (nanosleep(&delay, &delay) != 0)
        continue;
    stop_transports(stopper);
    repository_stop(service->repository);
    /* A load may still be under way, and an interrupt must end that too. */
    pthread_barrier_wait(&stopper->all_done);
    return NULL;
}

static void warn_of_unused_gpus(const struct service *service)
{
    int count = scheduler_count_unused_gpus(service->scheduler, "/dev");
    if (count > 0 && !service->settings->default_devices)
        log_printf(LOG_WARNING,
                   "no model uses %d of this machine's GPUs: give --default-devices gpu, or "
                   "\"devices\" in a model's config. --default-devices cpu ends this warning",
                   count);
}

static bool serve_until_stopped(struct stopper *stopper, struct error *error)
{
    struct service *service = stopper->service;
    pthread_t thread;
    pthread_barrier_init(&stopper->all_done, NULL, 2);
    if (!thread_start(&thread, "stopper", stop_on_signal, stopper, error)) {
        /* Nothing would answer a request to load, so the daemon cannot be drained. */
        log_printf(LOG_ERROR, "%s", error->message);
        flush_log(true);
        _exit(1);
    }
    scheduler_set_alarm(service->scheduler, begin_to_stop);
    bool ok = repository_load_all(service->repository, error);
    stopper->has_failed_to_start = !ok;
    if (ok)
        warn_of_unused_gpus(service);
    else
        begin_to_stop();
    /* Even after a failure, the orders that were accepted must be answered. */
    repository_watch(service->repository, ok ? service->settings->poll_ms : 0);
    pthread_barrier_wait(&stopper->all_done);
    pthread_join(thread, NULL);
    pthread_barrier_destroy(&stopper->all_done);
    const struct error *fatal = scheduler_fatal_error(service->scheduler);
    return fatal ? error_fail(error, ERROR_FATAL, "stopped by a GPU's error: %s", fatal->message)
                 : ok;
}

static void write_url_file(const struct settings *settings, const char *url)
{
    FILE *file = fopen(settings->url_file, "we");
    if (file)
        fprintf(file, "%s\n", url);
    if (!file || fclose(file) != 0)
        log_printf(LOG_WARNING, "--url-file %s: %s", settings->url_file, strerror(errno));
}

static void announce(const struct stopper *stopper)
{
    const struct settings *settings = stopper->service->settings;
    const struct http_server *first = stopper->server ?: stopper->monitor;
    if (stopper->grpc)
        log_printf(LOG_INFO, "gRPC is on port %d", grpc_port(stopper->grpc));
    if (settings->peer.has_metrics_port)
        log_printf(LOG_INFO, "metrics are on port %d", http_port(stopper->monitor));
    log_printf(LOG_INFO, "inferd %s (%s) %s%s", INFERD_VERSION, engine_instruction_set(),
               stopper->server ? "is listening on " : "serves gRPC alone",
               stopper->server ? http_url(stopper->server) : "");
    if (settings->url_file)
        write_url_file(settings, http_url(first));
}

/* With no HTTP, `inferd health` still needs a place to ask. */
static bool start_monitor(struct stopper *stopper, struct error *error)
{
    const struct settings *settings = stopper->service->settings;
    const struct peer_settings *peer = &settings->peer;
    struct http_place place = {"127.0.0.1", 0, "--metrics-port", .only_monitors = true};
    if (peer->has_metrics_port) {
        place.host = peer->metrics_host ?: settings->host;
        place.port = (int)peer->metrics_port;
    }
    return !(peer->has_metrics_port || (peer->lacks_http && settings->url_file)) ||
           (stopper->monitor =
                http_start(stopper->service, &place, &stopper->door, &stopper->crowd, error));
}

static bool start_transports(struct stopper *stopper, struct error *error)
{
    static const char *const PORT_FLAGS[] = {[PEER_NONE] = "--port",
                                             [PEER_TFSERVING] = "--rest_api_port",
                                             [PEER_TRITON] = "--http-port"};
    struct service *service = stopper->service;
    const struct settings *settings = service->settings;
    struct http_place place = {settings->host, (int)settings->port,
                               PORT_FLAGS[settings->peer.kind]};
    bool ok =
        (settings->peer.lacks_http ||
         (stopper->server = http_start(service, &place, &stopper->door, &stopper->crowd, error))) &&
        (settings->grpc_port < 0 ||
         (stopper->grpc = grpc_start(service, &stopper->door, &stopper->crowd, error))) &&
        start_monitor(stopper, error);
    if (!ok)
        stop_transports(stopper);
    return ok;
}

bool serve_models(const struct invocation *invocation, struct error *error)
{
    const struct settings *settings = &invocation->settings;
    struct service service;
    struct stopper stopper = {&service};
    /* Blocked before any thread starts, so that all inherit it. */
    sigemptyset(&stopper.signals);
    sigaddset(&stopper.signals, SIGTERM);
    sigaddset(&stopper.signals, SIGINT);
    sigaddset(&stopper.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stopper.signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    bool ok = command_start_service(invocation, &service, error) && log_detach(error) &&
              tracer_start(&service.tracer, error) && door_open(&stopper.door, settings, error) &&
              crowd_start(&stopper.crowd, settings, error) && start_transports(&stopper, error);
    if (ok) {
        announce(&stopper);
        ok = serve_until_stopped(&stopper, error);
    }
    crowd_stop(&stopper.crowd);
    door_close(&stopper.door);
    service_stop(&service);
    flush_log(!ok);
    return ok;
}

const struct command SERVE_COMMAND = {
    .name = "serve",
    .operands = "PATH...",
    .summary = "Serve repositories, models' folders or files, or hf://ORG/NAME",
    .min_operands = 1,
    .max_operands = INT_MAX,
    .is_server = true,
    .run = serve_models,
};
