#include "server/common/settings.h"

#include "server/common/log.h"

#include <stdio.h>

#define SETTING(member) OPTION(struct settings, member)

enum { HOUR_MS = 3600 * 1000, DAY_S = 24 * 3600 };

static const char *const PINNINGS[] = {"auto", "always", "never", NULL};

const struct option_spec SETTINGS[] = {
    {SETTING(config), OPTION_STRING, NULL, "JSON file of settings", .placeholder = "FILE",
     .is_for_all = true},
    {SETTING(name), OPTION_STRING, NULL, "Name of a lone model (that of its folder or file)",
     .placeholder = "NAME", .is_for_all = true},

    {SETTING(host), OPTION_STRING, "127.0.0.1", "Address to listen on", .placeholder = "ADDRESS"},
    {SETTING(port), OPTION_INT, DEFAULT_PORT, "Port to listen on; 0 takes any free one", 0, 65535},
    {SETTING(grpc_port), OPTION_INT, "-1", "Port for gRPC; 0 takes any free one, and -1 none", -1,
     65535},
    {SETTING(url_file), OPTION_STRING, NULL, "Write the URL that is listened on to this file",
     .placeholder = "FILE"},
    {SETTING(drain_delay_ms), OPTION_INT, "0", "How long to go on serving after SIGTERM", 0,
     HOUR_MS},

    {SETTING(cores), OPTION_STRING, NULL, "Cores to run on, such as 0-3,8 (all that are usable)",
     .placeholder = "LIST", .is_for_all = true},
    {SETTING(cpu_devices), OPTION_DEVICES, NULL, "Cores of cpu:0, cpu:1 and so on, such as 0-3:4-7",
     .is_for_all = true},
    {SETTING(default_devices), OPTION_STRING, NULL,
     "For models that name none: cpu, gpu, or such as gpu:0,cpu (cpu)", .placeholder = "LIST",
     .is_for_all = true},
    {SETTING(pin_threads), OPTION_CHOICE, "auto", "Whether each worker is tied to one core",
     .choices = PINNINGS, .is_for_all = true},

    {SETTING(max_memory_bytes), OPTION_BYTES, NULL,
     "Memory for models and requests (what the limits allow)", 1 << 20, INT64_MAX / 8,
     .is_for_all = true},
    {SETTING(max_queue_ms), OPTION_INT, "5000", "Longest expected wait before requests are refused",
     1, HOUR_MS},
    {SETTING(max_queue_bytes), OPTION_BYTES, NULL,
     "Most bytes of requests that a model may hold (up to 256M)", 1, INT64_MAX / 4},
    {SETTING(poll_ms), OPTION_INT, "1000", "How often to look for changed models; 0 is never", 0,
     HOUR_MS},
    {SETTING(strict_readiness), OPTION_BOOL, NULL, "Be ready only while every model is served"},

    {SETTING(http_threads), OPTION_INT, "0", "Network threads; 0 is one for every 8 cores", 0,
     MAX_HTTP_THREADS},
    {SETTING(max_connections), OPTION_INT, NULL, "Most open connections (up to 4096)", 1, 1000000},
    {SETTING(max_inflight_bytes), OPTION_BYTES, NULL,
     "Most bytes that all requests may hold (3/4 of the memory)", 1, INT64_MAX / 4,
     .is_for_all = true},
    {SETTING(max_body_bytes), OPTION_BYTES, NULL,
     "Largest body, as sent and once inflated (up to 256M)", 1, INT64_MAX / 4, .is_for_all = true},
    {SETTING(max_tensor_bytes), OPTION_BYTES, NULL, "Largest input tensor (up to 1G)", 1,
     INT64_MAX / 4, .is_for_all = true},
    {SETTING(max_image_pixels), OPTION_INT, "250000000", "Most pixels in an image", 1,
     INT64_C(1) << 40, .is_for_all = true},
    {SETTING(max_json_depth), OPTION_INT, "64", "Deepest nesting in a body", 16, 1000},
    {SETTING(idle_timeout_s), OPTION_INT, "75", "Longest silence, or wait for headers", 1, DAY_S},
    {SETTING(read_timeout_s), OPTION_INT, "300", "How long a body may take to arrive", 1, DAY_S},
    {SETTING(request_timeout_s), OPTION_INT, "300", "How long a request may then wait and run", 1,
     DAY_S, .is_for_all = true},

    {SETTING(api_key_file), OPTION_STRING, NULL, "Ask for one of the bearer keys in this file",
     .placeholder = "FILE", .is_guard = true},
    {SETTING(tls_cert_file), OPTION_STRING, NULL, "Serve HTTPS with this PEM certificate chain",
     .placeholder = "FILE", .is_guard = true},
    {SETTING(tls_key_file), OPTION_STRING, NULL, "The PEM private key of that certificate",
     .placeholder = "FILE", .is_guard = true},
    {SETTING(cors_origin), OPTION_STRING, NULL, "Origins whose web pages may call, or * for all",
     .placeholder = "LIST"},
    {SETTING(allowed_hosts), OPTION_STRING, NULL, "More names for the Host header, or * for all",
     .placeholder = "LIST"},
    {SETTING(allow_model_control), OPTION_BOOL, NULL, "Let clients load and unload models"},

    {SETTING(access_log), OPTION_BOOL, NULL, "Log every request"},
    {SETTING(log_level), OPTION_CHOICE, "info", "Least severe level to log", .choices = LOG_LEVELS},
    {SETTING(log_format), OPTION_CHOICE, "text", "Form of the log", .choices = LOG_FORMATS},
    {0},
};

static void choose_budget(struct settings *settings)
{
    struct memory_bound bound = quota_read_memory("");
    bool is_asked = settings->max_memory_bytes > 0;
    settings->is_memory_unsafe = settings->max_memory_bytes > bound.budget_bytes;
    snprintf(settings->memory_reason, sizeof settings->memory_reason, "%s%s of %.0f MB%s",
             is_asked ? "as asked, with " : "", bound.source, (double)bound.limit_bytes / 0x1p20,
             settings->is_memory_unsafe ? ", which is too little for it"
             : is_asked                 ? ""
                                        : ", less what cannot be counted");
    settings->max_memory_bytes = settings->max_memory_bytes ?: bound.budget_bytes;
}

void settings_complete(struct settings *settings)
{
    choose_budget(settings);
    /* Each has a buffer of 32 KB, and all of those may take a sixteenth. */
    settings->max_connections =
        settings->max_connections ?: clamp_i64(settings->max_memory_bytes >> 19, 64, 4096);
    int64_t quarter = settings->max_memory_bytes / 4;
    settings->max_inflight_bytes = settings->max_inflight_bytes ?: 3 * quarter;
    settings->max_queue_bytes = settings->max_queue_bytes ?: min_i64(2 * quarter, 256 << 20);
    settings->max_body_bytes = settings->max_body_bytes ?: min_i64(2 * quarter, 256 << 20);
    settings->max_tensor_bytes = settings->max_tensor_bytes ?: min_i64(3 * quarter, 1 << 30);
}
