#include "server/common/settings.h"

#include "server/common/log.h"

#define SETTING(member) OPTION(struct settings, member)

enum { HOUR_MS = 3600 * 1000 };

static const char *const PINNINGS[] = {"auto", "always", "never", NULL};

const struct option_spec SETTINGS[] = {
    {SETTING(config), OPTION_STRING, NULL, "JSON file of settings", .placeholder = "FILE",
     .is_for_all = true},

    {SETTING(host), OPTION_STRING, "127.0.0.1", "Address to listen on", .placeholder = "ADDRESS"},
    {SETTING(port), OPTION_INT, "8501", "Port to listen on; 0 takes any free one", 0, 65535},
    {SETTING(drain_delay_ms), OPTION_INT, "0", "How long to go on serving after SIGTERM", 0,
     HOUR_MS},

    {SETTING(cores), OPTION_STRING, NULL, "Cores to run on, such as 0-3,8 (all that are usable)",
     .placeholder = "LIST", .is_for_all = true},
    {SETTING(cpu_devices), OPTION_DEVICES, NULL, "Cores of cpu:0, cpu:1 and so on, such as 0-3:4-7",
     .is_for_all = true},
    {SETTING(pin_threads), OPTION_CHOICE, "auto", "Whether each worker is tied to one core",
     .choices = PINNINGS, .is_for_all = true},

    {SETTING(max_queue_ms), OPTION_INT, "5000", "Longest expected wait before requests are refused",
     1, HOUR_MS},
    {SETTING(max_queue_bytes), OPTION_BYTES, "256M", "Most bytes of requests that a model may hold",
     1, INT64_MAX / 4},
    {SETTING(poll_ms), OPTION_INT, "1000", "How often to look for changed models; 0 is never", 0,
     HOUR_MS},

    {SETTING(log_level), OPTION_CHOICE, "info", "Least severe level to log", .choices = LOG_LEVELS},
    {SETTING(log_format), OPTION_CHOICE, "text", "Form of the log", .choices = LOG_FORMATS},
    {0},
};
