/*
 * The server's settings. One table, in settings.c, makes each of them a flag (--max-queue-ms), a
 * variable (INFERD_MAX_QUEUE_MS), a key of the --config file (max_queue_ms) and a line of --help.
 * Flags win over variables, and variables over the file.
 */
#ifndef INFERD_COMMON_SETTINGS_H
#define INFERD_COMMON_SETTINGS_H

#include "server/common/options.h"

#define DEFAULT_PORT "8501"

enum { MAX_HTTP_THREADS = 64 };

enum peer_kind { PEER_NONE, PEER_TFSERVING, PEER_TRITON };

/* What `inferd tfserving` and `inferd triton` ask for beyond the settings. Else it is zeroed. */
struct peer_settings {
    enum peer_kind kind;

    const char *model_config_file; /* if set, it lists the models, in place of paths */
    int64_t list_poll_ms;          /* how often that is looked at; 0 is never */
    bool allows_early_labels;      /* in that list, for versions that are not served */
    const char *config_name;       /* if set, configs/NAME.pbtxt comes before config.pbtxt */
    json_t *model_keys;            /* for every model, under those of its files; may be NULL */
    bool exits_on_error, skips_warmup;

    /* Only orders change the models. At the start it loads all, or those that are listed. */
    bool is_explicit, loads_all;
    struct string_list first_models;

    bool lacks_http, has_plain_http; /* with the second, TLS is for gRPC alone */
    bool sends_tensor_content;       /* in the replies of gRPC's Predict */
    bool hides_metrics, has_metrics_port;
    int64_t metrics_port;
    const char *metrics_path;             /* one more for /metrics, or NULL */
    const char *grpc_host, *metrics_host; /* NULL is `host` */
};

struct settings {
    const char *config; /* the file, or NULL */
    const char *name;   /* of a lone model, or NULL */

    const char *host;
    int64_t port;         /* 0 takes any free one */
    int64_t grpc_port;    /* the same; negative for no gRPC */
    const char *url_file; /* may be NULL */
    int64_t drain_delay_ms;

    const char *cores;              /* NULL is all that are usable */
    struct string_list cpu_devices; /* the cores of each */
    const char *default_devices;    /* names, with commas between; NULL is "cpu" */
    int pin_threads;                /* enum pinning */

    int64_t max_memory_bytes;
    char memory_reason[128]; /* these two are worked out, and are no settings */
    bool is_memory_unsafe;

    int64_t max_queue_ms, max_queue_bytes;
    int64_t poll_ms;
    bool strict_readiness;

    int64_t http_threads; /* 0 is automatic */
    int64_t max_connections, max_inflight_bytes;
    int64_t max_body_bytes, max_tensor_bytes, max_image_pixels, max_json_depth;
    int64_t idle_timeout_s, read_timeout_s, request_timeout_s;

    const char *api_key_file, *tls_cert_file, *tls_key_file, *cors_origin; /* each may be NULL */
    const char *allowed_hosts;                                             /* may be NULL */
    bool allow_model_control;

    int log_level, log_format;
    bool access_log;

    struct peer_settings peer;
};

/* The table. It ends with a row that has no name. */
extern const struct option_spec SETTINGS[];

/* Gives the limits on memory that were not set their defaults, which depend on the machine. */
void settings_complete(struct settings *settings);

#endif
