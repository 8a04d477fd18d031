/* inferd triton: serve, with Triton's flags and defaults. */
#include "server/commands/peer_flags.h"
#include "server/common/log.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum control_mode { MODE_NONE, MODE_POLL, MODE_EXPLICIT };
enum { FORMAT_TEXT = 1, FORMAT_JSON };

struct options {
    struct string_list model_repository, model_store, load_model;
    int model_control_mode, log_format;
    int64_t repository_poll_secs, metrics_port;
    const char *model_config_name, *grpc_address, *metrics_address, *log_file, *log_verbose;
    const char *grpc_server_cert, *grpc_server_key;
    bool exit_on_error, allow_http, allow_grpc, allow_metrics, grpc_use_ssl, log_info, log_warning;
};

#define FLAG(member) OPTION(struct options, member)

static const struct option_spec OPTIONS[] = {
    {FLAG(model_repository), OPTION_STRINGS, NULL, "A folder of models; may be repeated",
     .placeholder = "PATH"},
    {FLAG(model_store), OPTION_STRINGS, NULL, "The same", .placeholder = "PATH"},
    {FLAG(model_control_mode), OPTION_CHOICE, "none", "Whether files or clients change the models",
     .choices = CONFIG_NAMES("none", "poll", "explicit")},
    {FLAG(repository_poll_secs), OPTION_INT, "15", "How soon a change is found, under poll", 0,
     INT32_MAX},
    {FLAG(load_model), OPTION_STRINGS, NULL, "Under explicit, load this at once, or * for all",
     .placeholder = "NAME"},
    {FLAG(model_config_name), OPTION_STRING, NULL, "Prefer configs/NAME.pbtxt to config.pbtxt",
     .placeholder = "NAME"},
    {FLAG(exit_on_error), OPTION_BOOL, "true", "Exit if a model fails at the start, unless =false"},
    {FLAG(allow_http), OPTION_BOOL, "true", "Listen for HTTP, unless it is =false"},
    {FLAG(allow_grpc), OPTION_BOOL, "true", "The same for gRPC"},
    {FLAG(allow_metrics), OPTION_BOOL, "true", "The same for metrics"},
    {FLAG(metrics_port), OPTION_INT, "8002", "Port for metrics", 0, 65535},
    {FLAG(metrics_address), OPTION_STRING, NULL, "Address for metrics (that of HTTP)",
     .placeholder = "ADDRESS"},
    {FLAG(grpc_address), OPTION_STRING, NULL, "Address for gRPC (that of HTTP)",
     .placeholder = "ADDRESS"},
    {FLAG(grpc_use_ssl), OPTION_BOOL, NULL, "Serve gRPC over TLS, with the next two"},
    {FLAG(grpc_server_cert), OPTION_STRING, NULL, "A PEM certificate chain", .placeholder = "FILE"},
    {FLAG(grpc_server_key), OPTION_STRING, NULL, "Its key", .placeholder = "FILE"},
    {FLAG(log_verbose), OPTION_STRING, "0", "Above 0, log at the level debug", .placeholder = "N"},
    {FLAG(log_info), OPTION_BOOL, "true", "With =false, log at the level warning"},
    {FLAG(log_warning), OPTION_BOOL, "true", "With =false, log at the level error"},
    {FLAG(log_format), OPTION_CHOICE, NULL, "Form of the log; all but json are text",
     .choices = CONFIG_NAMES("default", "text", "json", "ISO8601")},
    {FLAG(log_file), OPTION_STRING, NULL, "Append the log to this file", .placeholder = "FILE"},
    {0},
};

static const char COMPLETE[] = "what a config leaves out is taken from the model";
static const char LOADS[] = "models are loaded one at a time, and again if a failure may pass";
static const char THREADS[] = "requests hold no thread; see --http-threads";
static const char WORKERS[] = "all models share a worker for each core; see --cpu-devices";
static const char MEMORY[] = "memory is taken as it is needed; see --max-memory-bytes";
static const char PINGS[] = "clients may ping as they like; see --idle-timeout-s";
static const char HEADERS[] = "no model reads a request's parameters";
static const char REUSE[] = "one process uses all cores";
static const char METRICS[] = "metrics are read when they are asked for";
static const char TRACES[] = "traces go where OTEL_EXPORTER_OTLP_ENDPOINT says";
static const char CACHE[] = "every request is run";
static const char ENGINE[] = "inferd has an engine of its own";
static const char NO_CLOUD[] = "inferd does not speak that cloud's protocol";
static const char RESTRICTED[] = "use --api-key-file, which guards all but the health checks";

static const struct peer_flag FLAGS[] = {
    {"http-port", .setting = "port"},
    {"http-address", .setting = "host"},
    {"grpc-port", .setting = "grpc_port"},
    {"http-max-input-size", .setting = "max_body_bytes"},
    {"strict-readiness", TAKES_TRUTH, .setting = "strict_readiness"},

    {"id", .idle = "the server's name is inferd"},
    {"exit-timeout-secs", .idle = "requests under way are answered; see --request-timeout-s"},
    {"disable-auto-complete-config", TAKES_TRUTH, .idle = COMPLETE},
    {"strict-model-config", TAKES_TRUTH, .idle = COMPLETE},
    {"model-load-thread-count", .idle = LOADS},
    {"model-load-retry-count", .idle = LOADS},
    {"log-error", TAKES_TRUTH, .idle = "errors are always logged"},
    {"allow-client-shm", TAKES_TRUTH, .idle = "calls for shared memory are refused"},
    {"http-thread-count", .idle = THREADS},
    {"grpc-infer-thread-count", .idle = THREADS},
    {"buffer-manager-thread-count", .idle = THREADS},
    {"reuse-http-port", TAKES_TRUTH, .idle = REUSE},
    {"reuse-grpc-port", TAKES_TRUTH, .idle = REUSE},
    {"http-header-forward-pattern", .idle = HEADERS},
    {"grpc-header-forward-pattern", .idle = HEADERS},
    {"grpc-root-cert", .idle = "clients' certificates are not checked"},
    {"grpc-infer-response-compression-level", .idle = "gRPC's replies are not compressed"},
    {"grpc-infer-allocation-pool-size", .idle = MEMORY},
    {"grpc-max-response-pool-size", .idle = MEMORY},
    {"grpc-keepalive-time", .idle = PINGS},
    {"grpc-keepalive-timeout", .idle = PINGS},
    {"grpc-keepalive-permit-without-calls", TAKES_TRUTH, .idle = PINGS},
    {"grpc-http2-max-pings-without-data", .idle = PINGS},
    {"grpc-http2-min-recv-ping-interval-without-data", .idle = PINGS},
    {"grpc-http2-max-ping-strikes", .idle = PINGS},
    {"grpc-max-connection-age", .idle = "a connection in use is not closed"},
    {"grpc-max-connection-age-grace", .idle = "a connection in use is not closed"},
    {"allow-gpu-metrics", TAKES_TRUTH, .idle = METRICS},
    {"allow-cpu-metrics", TAKES_TRUTH, .idle = METRICS},
    {"metrics-interval-ms", .idle = METRICS},
    {"metrics-config", .idle = "for percentiles, see inferd_request_duration_seconds"},
    {"trace-config", .idle = TRACES},
    {"trace-file", .idle = TRACES},
    {"trace-level", .idle = TRACES},
    {"trace-rate", .idle = TRACES},
    {"trace-count", .idle = TRACES},
    {"trace-log-frequency", .idle = TRACES},
    {"cache-config", .idle = CACHE},
    {"cache-directory", .idle = CACHE},
    {"response-cache-byte-size", .idle = CACHE},
    {"rate-limit", .idle = WORKERS},
    {"rate-limit-resource", .idle = WORKERS},
    {"host-policy", .idle = WORKERS},
    {"pinned-memory-pool-byte-size", .idle = MEMORY},
    {"cuda-memory-pool-byte-size", .idle = MEMORY},
    {"cuda-virtual-address-size", .idle = MEMORY},
    {"model-load-gpu-limit", .idle = MEMORY},
    {"enable-peer-access", TAKES_TRUTH, .idle = ENGINE},
    {"min-supported-compute-capability", .idle = ENGINE},
    {"backend-directory", .idle = ENGINE},
    {"backend-config", .idle = ENGINE},
    {"repoagent-directory", .idle = ENGINE},
    {"sagemaker-port", .idle = NO_CLOUD},
    {"sagemaker-safe-port-range", .idle = NO_CLOUD},
    {"sagemaker-thread-count", .idle = NO_CLOUD},
    {"vertex-ai-port", .idle = NO_CLOUD},
    {"vertex-ai-thread-count", .idle = NO_CLOUD},
    {"vertex-ai-default-model", .idle = NO_CLOUD},

    {"http-restricted-api", .refusal = RESTRICTED},
    {"grpc-restricted-protocol", .refusal = RESTRICTED},
    {"grpc-use-ssl-mutual", TAKES_TRUTH,
     .refusal = "inferd does not check clients' certificates; use --api-key-file"},
    {"model-namespacing", TAKES_TRUTH, .refusal = "give each model a name of its own"},
    {"allow-sagemaker", TAKES_TRUTH, .refusal = NO_CLOUD},
    {"allow-vertex-ai", TAKES_TRUTH, .refusal = NO_CLOUD},
    {0},
};

static bool find_models(struct invocation *invocation, struct error *error)
{
    const struct options *options = invocation->options;
    const struct string_list lists[] = {options->model_repository, options->model_store};
    struct string_list *paths = &invocation->operands;
    paths->items = arena_new(&invocation->arena, const char *, lists[0].count + lists[1].count + 1);
    if (!paths->items)
        return error_no_memory(error);
    for (const struct string_list *list = lists; list < lists + COUNT_OF(lists); list++)
        for (int i = 0; i < list->count; i++)
            paths->items[paths->count++] = list->items[i];
    return paths->count > 0 || error_fail(error, ERROR_INVALID, "give --model-repository");
}

static bool choose_control(struct invocation *invocation, struct error *error)
{
    const struct options *options = invocation->options;
    struct settings *settings = &invocation->settings;
    struct peer_settings *peer = &settings->peer;
    if (options->model_control_mode == MODE_POLL)
        settings->poll_ms = peer_poll_ms(options->repository_poll_secs);
    if (options->model_control_mode != MODE_EXPLICIT) {
        if (options->load_model.count)
            text_puts(&invocation->warnings,
                      "--load-model has no effect without --model-control-mode=explicit\n");
        return true;
    }
    peer->is_explicit = settings->allow_model_control = true;
    settings->poll_ms = settings->poll_ms ?: 1000; /* for the index */
    for (int i = 0; i < options->load_model.count; i++)
        peer->loads_all |= strcmp(options->load_model.items[i], "*") == 0;
    peer->first_models = options->load_model;
    return !peer->loads_all || options->load_model.count == 1 ||
           error_fail(error, ERROR_INVALID, "--load-model=* must be the only --load-model");
}

static bool choose_ports(struct invocation *invocation, struct error *error)
{
    const struct options *options = invocation->options;
    struct settings *settings = &invocation->settings;
    if (!options->allow_grpc)
        settings->grpc_port = -1;
    if (!options->allow_http && settings->grpc_port < 0)
        return error_fail(error, ERROR_INVALID, "allow HTTP or gRPC, or nothing can be served");
    if (!options->grpc_use_ssl) {
        if (options->grpc_server_cert || options->grpc_server_key)
            text_puts(&invocation->warnings, "--grpc-server-cert and --grpc-server-key have no "
                                             "effect without --grpc-use-ssl\n");
        return true;
    }
    if (settings->tls_cert_file || settings->tls_key_file)
        return error_fail(error, ERROR_INVALID, "give --grpc-use-ssl or --tls-cert-file, not both");
    settings->peer.has_plain_http = true;
    settings->tls_cert_file = options->grpc_server_cert;
    settings->tls_key_file = options->grpc_server_key;
    return (settings->tls_cert_file && settings->tls_key_file) ||
           error_fail(error, ERROR_INVALID,
                      "--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key");
}

static bool choose_log(const struct options *options, struct settings *settings,
                       struct error *error)
{
    bool is_verbose = strcmp(peer_truth_of(options->log_verbose) ?: "true", "true") == 0;
    settings->log_level = is_verbose              ? LOG_DEBUG
                          : !options->log_warning ? LOG_ERROR
                          : !options->log_info    ? LOG_WARNING
                                                  : settings->log_level;
    if (options->log_format)
        settings->log_format = options->log_format == FORMAT_JSON ? LOG_JSON : LOG_TEXT;
    if (!options->log_file || !*options->log_file)
        return true;
    int fd = open(options->log_file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (fd < 0)
        return error_fail(error, ERROR_SYSTEM, "--log-file %s: %s", options->log_file,
                          strerror(errno));
    dup2(fd, STDERR_FILENO);
    close(fd);
    return true;
}

static bool adapt(struct invocation *invocation, struct error *error)
{
    const struct options *options = invocation->options;
    struct settings *settings = &invocation->settings;
    const char *config_name = options->model_config_name;
    settings->peer =
        (struct peer_settings){PEER_TRITON,
                               .config_name = config_name && *config_name ? config_name : NULL,
                               .exits_on_error = options->exit_on_error,
                               .lacks_http = !options->allow_http,
                               .hides_metrics = !options->allow_metrics,
                               .has_metrics_port = options->allow_metrics,
                               .metrics_port = options->metrics_port,
                               .metrics_host = options->metrics_address,
                               .grpc_host = options->grpc_address};
    return find_models(invocation, error) && choose_control(invocation, error) &&
           choose_ports(invocation, error) && choose_log(options, settings, error);
}

static const char *const DEFAULTS[][2] = {
    {"port", "8000"}, {"grpc_port", "8001"}, {"poll_ms", "0"}, {"strict_readiness", "true"}, {NULL},
};

const struct command TRITON_COMMAND = {
    .name = "triton",
    .operands = "",
    .summary = "Serve, with the flags and files of Triton",
    .options = OPTIONS,
    .options_bytes = sizeof(struct options),
    .peer = &(const struct peer_command){FLAGS, DEFAULTS, .takes_prefixes = true, .adapt = adapt},
    .is_server = true,
    .run = serve_models,
};
