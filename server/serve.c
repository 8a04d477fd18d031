/* inferd serve */
#include "server/command.h"

#include "server/common/log.h"
#include "server/http/http.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* How the loading thread tells the main one that there is nothing to serve. */
struct failure {
    pthread_t main_thread;
    atomic_bool has_happened;
    struct error error;
};

static void on_failure(void *context, const struct error *error)
{
    struct failure *failure = context;
    failure->error = *error;
    failure->has_happened = true;
    pthread_kill(failure->main_thread, SIGINT);
}

static void exit_at_once(int number)
{
    _exit(128 + number);
}

/* Process 1 gets only the signals that it blocks or handles, so both are always one or the other.
 */
static void let_interrupt_exit(void)
{
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    signal(SIGINT, exit_at_once);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
}

static bool serve_until_signal(struct service *service, const sigset_t *signals,
                               struct failure *failure, struct error *error)
{
    const struct settings *settings = service->settings;
    if (!repository_watch(service->repository, settings->poll_ms, on_failure, failure, error))
        return false;
    int number = 0;
    sigwait(signals, &number);
    service->is_draining = true;
    if (failure->has_happened) {
        *error = failure->error;
        return false;
    }
    let_interrupt_exit();
    /* The delay lets a load balancer see the failing readiness. Someone at a terminal has none. */
    int64_t delay_ms = number == SIGTERM ? settings->drain_delay_ms : 0;
    log_printf(LOG_INFO, "stopping: new requests are taken for %lld ms more", (long long)delay_ms);
    struct timespec delay = {delay_ms / 1000, delay_ms % 1000 * 1000000};
    while (nanosleep(&delay, &delay) != 0)
        continue;
    return true;
}

static bool serve(const struct invocation *invocation, struct error *error)
{
    /* Blocked before any thread starts, so that all inherit it. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    const struct settings *settings = &invocation->settings;
    struct service service;
    struct failure failure = {pthread_self()};
    struct http_server *server = NULL;
    bool ok =
        service_start(&service, settings, invocation->operands.items[0], &invocation->set, error) &&
        (server = http_start(&service, error));
    if (ok) {
        bool is_ipv6 = strchr(settings->host, ':');
        log_printf(LOG_INFO, "inferd %s (%s) is listening on %s://%s%s%s:%d", INFERD_VERSION,
                   engine_instruction_set(), settings->tls_cert_file ? "https" : "http",
                   is_ipv6 ? "[" : "", settings->host, is_ipv6 ? "]" : "", http_port(server));
        ok = serve_until_signal(&service, &signals, &failure, error);
    }
    http_stop(server);
    service_stop(&service);
    return ok;
}

const struct command SERVE_COMMAND = {
    .name = "serve",
    .operands = "PATH",
    .summary = "Serve a repository, one model's folder or one .onnx file",
    .min_operands = 1,
    .max_operands = 1,
    .is_server = true,
    .run = serve,
};
