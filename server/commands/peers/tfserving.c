/* inferd tfserving: serve, with TensorFlow Serving's flags and defaults. */
#include "server/repository/peers/tfserving.h"
#include "server/commands/peer_flags.h"
#include "server/common/variables.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HOUR_S = 3600, DAY_MS = 24 * HOUR_S * 1000, USUAL_POLL_S = 1 };

struct options {
    const char *model_base_path, *model_config_file;
    int64_t model_config_file_poll_wait_seconds, file_system_poll_wait_seconds;
    bool allow_version_labels_for_unavailable_models, enable_model_warmup;
    bool enable_batching, rest_api_enable_cors_support, enable_serialization_as_tensor_content;
    const char *batching_parameters_file, *monitoring_config_file, *ssl_config_file;
    int64_t rest_api_timeout_in_ms, tensorflow_intra_op_parallelism, tensorflow_session_parallelism;
    const char *mixed_precision;
};

#define FLAG(member) OPTION(struct options, member)

static const struct option_spec OPTIONS[] = {
    {FLAG(model_base_path), OPTION_STRING, NULL,
     "The folder of a model's versions ($MODEL_BASE_PATH/$MODEL_NAME)", .placeholder = "PATH"},
    {FLAG(model_config_file), OPTION_STRING, NULL, "Serve the models that this file lists instead",
     .placeholder = "FILE"},
    {FLAG(model_config_file_poll_wait_seconds), OPTION_INT, "0",
     "How often to read that again; 0 is never", INT32_MIN, INT32_MAX},
    {FLAG(file_system_poll_wait_seconds), OPTION_INT, "1",
     "How soon new versions are found; 0 is never", INT32_MIN, INT32_MAX},
    {FLAG(allow_version_labels_for_unavailable_models), OPTION_BOOL, NULL,
     "Let a label wait for its version"},
    {FLAG(enable_model_warmup), OPTION_BOOL, "true", "Replay warm-up records, unless it is =false"},
    {FLAG(enable_batching), OPTION_BOOL, NULL,
     "Use the next file; requests are merged in any case"},
    {FLAG(batching_parameters_file), OPTION_STRING, NULL, "Sizes and waits of batches",
     .placeholder = "FILE"},
    {FLAG(monitoring_config_file), OPTION_STRING, NULL, "Where metrics are served",
     .placeholder = "FILE"},
    {FLAG(ssl_config_file), OPTION_STRING, NULL, "A key and a certificate for gRPC",
     .placeholder = "FILE"},
    {FLAG(rest_api_timeout_in_ms), OPTION_INT, NULL, "How long a request may wait and run", 0,
     INT32_MAX},
    {FLAG(rest_api_enable_cors_support), OPTION_BOOL, NULL, "Let any web page call"},
    {FLAG(enable_serialization_as_tensor_content), OPTION_BOOL, NULL,
     "Reply to gRPC's Predict in tensor_content"},
    {FLAG(tensorflow_intra_op_parallelism), OPTION_INT, NULL, "Most workers that share a run", 0,
     INT32_MAX},
    {FLAG(tensorflow_session_parallelism), OPTION_INT, NULL, "The same", 0, INT32_MAX},
    {FLAG(mixed_precision), OPTION_STRING, NULL, "Compute products in BF16",
     .placeholder = "bfloat16"},
    {0},
};

static const char WORKERS[] = "all models share a worker for each core";
static const char LOADS[] = "models are loaded one at a time, beside those that serve";
static const char RETRIES[] = "a load is tried again when its files change, or if it may pass";
static const char ENGINE[] = "inferd has an engine of its own";

static const struct peer_flag FLAGS[] = {
    {"port", .setting = "grpc_port"},
    {"rest_api_port", .setting = "port"},
    {"model_name", .setting = "name"},

    {"rest_api_num_threads", .idle = "requests hold no thread; see --http-threads"},
    {"grpc_max_threads", .idle = "calls hold no thread"},
    {"grpc_channel_arguments", .idle = "see --max-body-bytes and --idle-timeout-s"},
    {"enable_grpc_healthcheck_service", TAKES_TRUTH, .idle = "it is always on"},
    {"tensorflow_inter_op_parallelism", .idle = WORKERS},
    {"thread_pool_factory_config_file", .idle = WORKERS},
    {"enable_per_model_batching_parameters", TAKES_TRUTH,
     .idle = "see \"batching\" in a model's config.json"},
    {"num_load_threads", .idle = LOADS},
    {"num_unload_threads", .idle = LOADS},
    {"max_num_load_retries", .idle = RETRIES},
    {"load_retry_interval_micros", .idle = RETRIES},
    {"num_request_iterations_for_warmup", .idle = "each record is replayed once"},
    {"per_process_gpu_memory_fraction", .idle = "a GPU's memory is taken as it is needed"},
    {"enable_signature_method_name_check", TAKES_TRUTH,
     .idle = "a signature answers any method that fits it"},
    {"enable_profiler", TAKES_TRUTH, .idle = "see :profile, and inferd bench --profile"},
    {"flush_filesystem_caches", TAKES_TRUTH, .idle = ENGINE},
    {"remove_unused_fields_from_bundle_metagraph", TAKES_TRUTH, .idle = ENGINE},
    {"tensorflow_session_config_file", .idle = ENGINE},
    {"xla_cpu_compilation_enabled", TAKES_TRUTH, .idle = ENGINE},
    {"xla_gpu_compilation_enabled", TAKES_TRUTH, .idle = ENGINE},
    {"skip_initialize_tpu", TAKES_TRUTH, .idle = ENGINE},
    {"num_tflite_pools", .idle = ENGINE},
    {"num_tflite_interpreters", .idle = ENGINE},
    {"num_tflite_interpreters_per_pool", .idle = ENGINE},

    {"saved_model_tags", .refusal = "inferd loads the graph with the tag \"serve\"",
     .usual = "serve"},
    {"platform_config_file", .refusal = "it may choose tags and loaders that inferd lacks"},
    {"prefer_tflite_model", TAKES_TRUTH, .refusal = "inferd does not read TensorFlow Lite"},
    {"use_tflite_model", TAKES_TRUTH, .refusal = "inferd does not read TensorFlow Lite"},
    {"use_alts_credentials", TAKES_TRUTH, .refusal = "use --ssl_config_file and --api-key-file"},
    {"grpc_socket_path", .refusal = "inferd listens on TCP alone; use --port"},
    {0},
};

/* ---- Models ---------------------------------------------------------------------------------- */

static bool is_given(const char *string)
{
    return string && *string;
}

bool tfserving_has_variables(void)
{
    return variable_get("MODEL_NAME") || variable_get("MODEL_BASE_PATH");
}

static bool find_models(struct invocation *invocation, bool uses_variables, struct error *error)
{
    const struct options *options = invocation->options;
    struct settings *settings = &invocation->settings;
    if (is_given(options->model_config_file)) {
        settings->peer.model_config_file = options->model_config_file;
        settings->peer.list_poll_ms =
            max_i64(options->model_config_file_poll_wait_seconds, 0) * 1000;
        return true;
    }
    const char *path = options->model_base_path, *name = variable_get("MODEL_NAME") ?: "model";
    uses_variables |= !is_given(path) && tfserving_has_variables();
    if (!is_given(path) && !uses_variables)
        return error_fail(error, ERROR_INVALID, "give --model_base_path or --model_config_file");
    if (!is_given(path))
        path = arena_printf(&invocation->arena, "%s/%s",
                            variable_get("MODEL_BASE_PATH") ?: "/models", name);
    settings->name = settings->name ?: uses_variables ? name : "default";
    const char **paths = path ? arena_copy(&invocation->arena, &path, sizeof path) : NULL;
    invocation->operands = (struct string_list){1, paths};
    return paths || error_no_memory(error);
}

static bool set_keys(struct invocation *invocation, struct error *error)
{
    const struct options *options = invocation->options;
    const char *path = options->batching_parameters_file;
    int64_t threads =
        options->tensorflow_intra_op_parallelism ?: options->tensorflow_session_parallelism;
    if (is_given(path) && !options->enable_batching)
        return error_fail(error, ERROR_INVALID,
                          "--batching_parameters_file needs --enable_batching");
    if (is_given(options->mixed_precision) && strcmp(options->mixed_precision, "bfloat16") != 0)
        return error_fail(error, ERROR_INVALID, "--mixed_precision: expected bfloat16");
    json_t *batching = NULL;
    return (!is_given(path) || (batching_file_read(path, &batching, &invocation->warnings, error) &&
                                peer_set_key(invocation, "batching", batching, error))) &&
           (!threads || peer_set_key(invocation, "intra_op_threads",
                                     json_integer(min_i64(threads, CPU_SETSIZE)), error)) &&
           (!is_given(options->mixed_precision) ||
            peer_set_key(invocation, "precision", json_string("bf16"), error));
}

/* ---- The files of monitoring and TLS --------------------------------------------------------- */

static bool use_monitoring(struct invocation *invocation, struct config_value root,
                           struct error *error)
{
    struct peer_settings *peer = &invocation->settings.peer;
    struct config_value block = config_get(root, "prometheus_config");
    const char *path = string_at(block.json, "path");
    peer->hides_metrics = !json_is_true(config_get(block, "enable").json);
    if (*path && *path != '/')
        return config_fail(config_get(block, "path"), error, "it must start with /");
    return !*path || (peer->metrics_path = arena_printf(&invocation->arena, "%s", path)) ||
           error_no_memory(error);
}

/* The secrets are read from files, and this one lies in memory until the process ends. */
static bool make_file(struct config_value pem, struct arena *arena, const char **path,
                      struct error *error)
{
    size_t length = json_string_length(pem.json);
    if (!strstr(json_string_value(pem.json) ?: "", "-----BEGIN"))
        return config_fail(pem, error, "it must hold the PEM text itself, with \\n for line ends");
    int fd = memfd_create("pem", MFD_CLOEXEC);
    if (fd < 0 || write(fd, json_string_value(pem.json), length) != (ssize_t)length)
        return error_fail(error, ERROR_SYSTEM, "cannot keep %s: %s", pem.path, strerror(errno));
    return (*path = arena_printf(arena, "/proc/self/fd/%d", fd)) || error_no_memory(error);
}

static bool use_tls(struct invocation *invocation, struct config_value root, struct error *error)
{
    struct settings *settings = &invocation->settings;
    if (json_is_true(config_get(root, "client_verify").json))
        return config_fail(config_get(root, "client_verify"), error,
                           "inferd does not check clients' certificates; use --api-key-file");
    if (settings->tls_cert_file || settings->tls_key_file)
        return error_fail(error, ERROR_INVALID,
                          "give --ssl_config_file or --tls-cert-file, and not both");
    settings->peer.has_plain_http = true;
    return make_file(config_get(root, "server_key"), &invocation->arena, &settings->tls_key_file,
                     error) &&
           make_file(config_get(root, "server_cert"), &invocation->arena, &settings->tls_cert_file,
                     error);
}

static const struct text_field MONITORING_FIELDS[] = {
    {"prometheus_config", FIELD_BLOCK, 0,
     TEXT_FIELDS({"enable", FIELD_BOOL}, {"path", FIELD_STRING})},
    {0},
};

static const struct text_field TLS_FIELDS[] = {
    {"server_key", FIELD_STRING},
    {"server_cert", FIELD_STRING},
    {"client_verify", FIELD_BOOL},
    {"custom_ca", FIELD_ANY, .idle = "clients' certificates are not checked"},
    {0},
};

static bool use_file(struct invocation *invocation, const char *path,
                     const struct text_field *fields,
                     bool (*use)(struct invocation *, struct config_value, struct error *),
                     struct error *error)
{
    struct config file = {0};
    bool ok =
        !is_given(path) ||
        (prototext_read(&file, path, &(struct text_schema){fields, &invocation->warnings}, error) &&
         use(invocation, config_root(&file), error));
    config_free(&file);
    return ok;
}

/* ---- The command ----------------------------------------------------------------------------- */

static bool adapt_with(struct invocation *invocation, bool uses_variables, struct error *error)
{
    const struct options *options = invocation->options;
    struct settings *settings = &invocation->settings;
    settings->peer = (struct peer_settings){
        PEER_TFSERVING,
        .allows_early_labels = options->allow_version_labels_for_unavailable_models,
        .exits_on_error = true,
        .skips_warmup = !options->enable_model_warmup,
        .lacks_http = settings->port == 0,
        .sends_tensor_content = options->enable_serialization_as_tensor_content};
    settings->grpc_port = settings->grpc_port ?: -1;
    if (settings->peer.lacks_http && settings->grpc_port < 0)
        return error_fail(error, ERROR_INVALID, "give --port or --rest_api_port a port");
    if (options->file_system_poll_wait_seconds != USUAL_POLL_S)
        settings->poll_ms = peer_poll_ms(options->file_system_poll_wait_seconds);
    if (options->rest_api_timeout_in_ms)
        settings->request_timeout_s =
            (min_i64(options->rest_api_timeout_in_ms, DAY_MS) + 999) / 1000;
    if (options->rest_api_enable_cors_support)
        settings->cors_origin = settings->cors_origin ?: "*";
    return find_models(invocation, uses_variables, error) && set_keys(invocation, error) &&
           use_file(invocation, options->monitoring_config_file, MONITORING_FIELDS, use_monitoring,
                    error) &&
           use_file(invocation, options->ssl_config_file, TLS_FIELDS, use_tls, error);
}

static bool adapt(struct invocation *invocation, struct error *error)
{
    return adapt_with(invocation, false, error);
}

static bool adapt_in_image(struct invocation *invocation, struct error *error)
{
    return adapt_with(invocation, true, error);
}

#define COMMAND(rest_port, adapter)                                                             \
    {                                                                                           \
        .name = "tfserving", .operands = "",                                                    \
        .summary = "Serve, with the flags and files of TensorFlow Serving", .options = OPTIONS, \
        .options_bytes = sizeof(struct options), .is_server = true, .run = serve_models,        \
        .peer = &(const struct peer_command)                                                    \
        {                                                                                       \
            FLAGS,                                                                              \
                (const char *const[][2]){                                                       \
                    {"grpc_port", "8500"}, {"port", rest_port}, {"poll_ms", "500"}, {NULL}},    \
                .has_underscores = true, .skips_unknown = true, .adapt = (adapter)              \
        }                                                                                       \
    }

const struct command TFSERVING_COMMAND = COMMAND("0", adapt);
const struct command TFSERVING_IMAGE_COMMAND = COMMAND("8501", adapt_in_image);
