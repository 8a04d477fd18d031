/* OpenTelemetry's variables. */
#include "server/tracing/tracer.h"

#include "server/common/curl.h"
#include "server/common/header.h"
#include "server/common/log.h"
#include "server/common/utf8.h"
#include "server/common/variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define ENDPOINT "OTEL_EXPORTER_OTLP_ENDPOINT"
#define TRACES_ENDPOINT "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"

/* That for traces wins over that for every signal. */
#define exporter_name(key)                                                             \
    (variable_get("OTEL_EXPORTER_OTLP_TRACES_" key) ? "OTEL_EXPORTER_OTLP_TRACES_" key \
                                                    : "OTEL_EXPORTER_OTLP_" key)

static bool says(const char *name, const char *value)
{
    return strcasecmp(variable_get(name) ?: "", value) == 0;
}

static void pass_over(const char *name, const char *expected)
{
    log_printf(LOG_WARNING, "%s is ignored, as it is not %s", name, expected);
}

bool traces_are_wanted(void)
{
    if (!(variable_get(ENDPOINT) || variable_get(TRACES_ENDPOINT)) ||
        says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none"))
        return false;
    const char *protocol = exporter_name("PROTOCOL");
    if (says(protocol, "grpc")) {
        log_printf(LOG_WARNING,
                   "no traces are sent, as %s is grpc; set it to http/protobuf, and give the "
                   "collector's port for HTTP, which is usually 4318",
                   protocol);
        return false;
    }
    const char *endpoint = exporter_name("ENDPOINT"), *url = variable_get(endpoint);
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0) {
        log_printf(LOG_WARNING, "no traces are sent, as %s must begin with http:// or https://",
                   endpoint);
        return false;
    }
    if (variable_get(protocol) && !says(protocol, "http/protobuf"))
        pass_over(protocol, "http/protobuf, which is what is sent");
    if (!strcasestr(variable_get("OTEL_TRACES_EXPORTER") ?: "otlp", "otlp"))
        pass_over("OTEL_TRACES_EXPORTER", "otlp or none");
    return true;
}

static int64_t read_count(const char *name, int64_t usual, int64_t most)
{
    int64_t count =
        variable_get(name) ? header_count(span_trim(span_of(variable_get(name)))) : usual;
    if (count > 0)
        return min_i64(count, most);
    pass_over(name, "a whole number above 0");
    return usual;
}

static void read_sampler(struct trace_settings *settings)
{
    const char *name = variable_get("OTEL_TRACES_SAMPLER") ?: "parentbased_always_on";
    const char *prefix = "parentbased_", *argument = variable_get("OTEL_TRACES_SAMPLER_ARG");
    settings->follows_parent = strncasecmp(name, prefix, strlen(prefix)) == 0;
    name += settings->follows_parent ? strlen(prefix) : 0;
    settings->ratio = strcasecmp(name, "always_off") != 0;
    if (strcasecmp(name, "traceidratio") == 0) {
        char *end;
        double ratio = strtod(argument ?: "1", &end);
        if (!*end && ratio >= 0 && ratio <= 1)
            settings->ratio = ratio;
        else
            pass_over("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1");
    } else if (strcasecmp(name, "always_on") != 0 && strcasecmp(name, "always_off") != 0) {
        pass_over("OTEL_TRACES_SAMPLER",
                  "always_on, always_off or traceidratio, perhaps after parentbased_");
        settings->follows_parent = true;
    }
}

static void put_pair(struct pairs *pairs, struct pair pair, struct arena *arena)
{
    int i = 0;
    while (i < pairs->count && strcmp(pairs->items[i].key, pair.key) != 0)
        i++;
    if (i == pairs->count)
        pairs->items = arena_grow(arena, pairs->items, pairs->count++, sizeof pair);
    pairs->items[i] = pair;
}

static char *unescape(struct span text, struct arena *arena)
{
    text = span_trim(text);
    char *copy = arena_copy(arena, text.data, text.size);
    char *plain = curl.easy_unescape(NULL, copy, 0, NULL);
    snprintf(copy, text.size + 1, "%s", plain ?: "");
    curl.free(plain);
    utf8_repair(copy);
    return copy;
}

/* KEY=VALUE,KEY=VALUE. No message quotes them, as headers hold secrets. */
static void read_pairs(struct pairs *pairs, const char *name, struct arena *arena)
{
    struct span rest = span_of(variable_get(name) ?: ""), item;
    while (header_next(&rest, ',', &item)) {
        const char *equals = memchr(item.data, '=', item.size);
        size_t key_bytes = equals ? (size_t)(equals - item.data) : 0;
        struct pair pair = {unescape((struct span){item.data, key_bytes}, arena),
                            unescape(span_after(item, key_bytes + (equals != NULL)), arena)};
        if (*pair.key && !strpbrk(pair.key, "\r\n") && !strpbrk(pair.value, "\r\n"))
            put_pair(pairs, pair, arena);
        else if (item.size)
            log_printf(LOG_WARNING, "an item of %s is ignored, as it is not KEY=VALUE", name);
    }
}

void trace_settings_read(struct trace_settings *settings, struct arena *guarded)
{
    enum { HOUR_MS = 3600 * 1000, MAX_QUEUE_SIZE = 1 << 16 };
    const char *base = variable_get(ENDPOINT) ?: "/", *compression = exporter_name("COMPRESSION");
    const char *slash = base[strlen(base) - 1] == '/' ? "" : "/";
    *settings = (struct trace_settings){
        .url = variable_get(TRACES_ENDPOINT) ?: arena_printf(guarded, "%s%sv1/traces", base, slash),
        .certificate = variable_get(exporter_name("CERTIFICATE")),
        .client_certificate = variable_get(exporter_name("CLIENT_CERTIFICATE")),
        .client_key = variable_get(exporter_name("CLIENT_KEY")),
        .compresses = says(compression, "gzip"),
        .timeout_ms = read_count(exporter_name("TIMEOUT"), 10000, HOUR_MS),
        .delay_ms = read_count("OTEL_BSP_SCHEDULE_DELAY", 5000, HOUR_MS),
        .queue_size = (int)read_count("OTEL_BSP_MAX_QUEUE_SIZE", 2048, MAX_QUEUE_SIZE),
        .batch_size = (int)read_count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512, MAX_QUEUE_SIZE),
    };
    settings->batch_size = (int)min_i64(settings->batch_size, settings->queue_size);
    if (variable_get(compression) && !settings->compresses && !says(compression, "none"))
        pass_over(compression, "gzip or none");
    read_sampler(settings);
    read_pairs(&settings->headers, exporter_name("HEADERS"), guarded);

    struct pairs *resource = &settings->resource;
    put_pair(resource, (struct pair){"service.name", "inferd"}, guarded);
    put_pair(resource, (struct pair){"service.version", INFERD_VERSION}, guarded);
    read_pairs(resource, "OTEL_RESOURCE_ATTRIBUTES", guarded);
    if (variable_get("OTEL_SERVICE_NAME")) {
        char *name = arena_printf(guarded, "%s", variable_get("OTEL_SERVICE_NAME"));
        utf8_repair(name);
        put_pair(resource, (struct pair){"service.name", name}, guarded);
    }
}
