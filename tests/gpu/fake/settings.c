#include "tests/gpu/fake/fake.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What follows the first word that starts so, or NULL. */
static const char *find(const char *key, const char *value, const char *end)
{
    static _Thread_local char words[1024];
    char start[128];
    snprintf(words, sizeof words, " %s ", getenv("INFERD_FAKE_GPU") ?: "");
    snprintf(start, sizeof start, " %s=%s%s", key, value, end);
    const char *found = strstr(words, start);
    return found ? found + strlen(start) : NULL;
}

double setting(const char *key, double otherwise)
{
    const char *value = find(key, "", "");
    return value ? strtod(value, NULL) : otherwise;
}

bool setting_names(const char *key, const char *op)
{
    return find(key, op, " ") != NULL;
}

bool setting_file_exists(const char *key)
{
    const char *value = find(key, "", "");
    char path[1024];
    return value && snprintf(path, sizeof path, "%.*s", (int)strcspn(value, " "), value) > 0 &&
           access(path, F_OK) == 0;
}

void log_event(const struct device *device, const char *format, ...)
{
    const char *value = find("log", "", "");
    if (!value)
        return;
    char path[1024], event[256];
    snprintf(path, sizeof path, "%.*s", (int)strcspn(value, " "), value);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(event, sizeof event, format, arguments);
    va_end(arguments);
    FILE *log = fopen(path, "a");
    require(log, "the log can be written");
    fprintf(log, "gpu:%d %s\n", device->gpu.index, event);
    fclose(log);
}

void fail_rule(const char *rule)
{
    fprintf(stderr, "the fake GPU requires that %s\n", rule);
    abort();
}
