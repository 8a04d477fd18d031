#include "server/protocol/routes.h"

#include "server/common/header.h"
#include "server/protocol/protocol.h"

#include <stdlib.h>

/* No two rows match the same path, but for /v2/models/stats, which the earlier one takes. */
static const struct route ROUTES[] = {
    {"POST", "/v1/models/{model}:predict", ROUTE_INFERENCE, v1_write_predictions, v1_read},
    {"POST", "/v2/models/{model}/infer", ROUTE_INFERENCE, v2_write_outputs, v2_read},
    {"POST", "/v1/models/{model}:classify", ROUTE_INFERENCE, v1_write_classes, v1_read},
    {"POST", "/v1/models/{model}:regress", ROUTE_INFERENCE, v1_write_regression, v1_read},
    {"POST", "/v1/models/{model}:preprocess", ROUTE_INPUTS, v1_write_inputs, v1_read},
    {"POST", "/v1/models/{model}:profile", ROUTE_INFERENCE, v1_write_profile, v1_read_profile},
    {"GET", "/v1/models", ROUTE_SERVER, v1_write_list},
    {"GET", "/v1/models/{model}", ROUTE_SERVER, v1_write_status},
    {"GET", "/v1/models/{model}/metadata", ROUTE_MODEL, v1_write_metadata},

    {"GET", "/v2", ROUTE_SERVER, v2_write_server},
    {"GET", "/v2/health/live", ROUTE_PUBLIC, write_live},
    {"GET", "/v2/health/ready", ROUTE_PUBLIC, write_ready},
    {"GET", "/v2/models/stats", ROUTE_SERVER, v2_write_statistics},
    {"GET", "/v2/models/{model}", ROUTE_MODEL, v2_write_metadata},
    {"GET", "/v2/models/{model}/ready", ROUTE_MODEL, v2_write_model_ready},
    {"GET", "/v2/models/{model}/config", ROUTE_MODEL, v2_write_config},
    {"GET", "/v2/models/{model}/stats", ROUTE_MODEL, v2_write_statistics},
    {"POST", "/v2/repository/index", ROUTE_SERVER, v2_write_index},
    {"POST", "/v2/repository/models/{name}/load", ROUTE_ORDER, v2_write_order, v2_read_load},
    {"POST", "/v2/repository/models/{name}/unload", ROUTE_ORDER, v2_write_order, v2_read_unload},

    {"GET", "/metrics", ROUTE_SERVER, write_metrics},
    {"GET", "/monitoring/prometheus/metrics", ROUTE_SERVER, write_metrics},
    {"GET", "/openapi.json", ROUTE_SERVER, write_openapi},
    {"GET", "/status.json", ROUTE_SERVER, write_status},
    {"GET", "/page/{name}", ROUTE_PUBLIC, write_page_file},
    {"GET", "/", ROUTE_PUBLIC, write_page},
};

/* Fixed words match in any case, as they do in TensorFlow Serving. */
static bool take_word(const char **text, const char *word, size_t length)
{
    bool found = strncasecmp(*text, word, length) == 0;
    *text += found ? length : 0;
    return found;
}

#define TAKE(text, literal) take_word(text, literal, sizeof(literal) - 1)

static bool take_part(const char **path, struct span *part)
{
    *part = (struct span){*path, strcspn(*path, "/:")};
    *path += part->size;
    return part->size > 0;
}

static bool take_selector(const char **path, struct target *target)
{
    struct span digits;
    if (TAKE(path, "/versions/"))
        return take_part(path, &digits) && (target->version = header_count(digits)) >= 0;
    return !TAKE(path, "/labels/") || take_part(path, &target->label);
}

static bool match(const char *pattern, const char *path, struct target *target)
{
    size_t fixed = strcspn(pattern, "{");
    if (!take_word(&path, pattern, fixed))
        return false;
    pattern += fixed;
    if (*pattern) {
        bool has_selector = TAKE(&pattern, "{model}") || !TAKE(&pattern, "{name}");
        if (!take_part(&path, &target->name) || (has_selector && !take_selector(&path, target)) ||
            !take_word(&path, pattern, strlen(pattern)))
            return false;
    }
    return strcmp(path, "") == 0 || strcmp(path, "/") == 0;
}

struct target route_find(const char *path)
{
    for (int i = 0; i < COUNT_OF(ROUTES); i++) {
        struct target target = {&ROUTES[i], .version = VERSION_LATEST};
        if (match(ROUTES[i].pattern, path, &target))
            return target;
    }
    return (struct target){NULL};
}

bool route_decode(struct call *call, struct span part, const char **name)
{
    char *out = part.data ? call_new(call, char, part.size + 1) : NULL;
    *name = out;
    if (!out)
        return !part.data;
    for (size_t i = 0; i < part.size; i++, out++) {
        *out = part.data[i];
        if (*out == '%' && part.size - i > 2 && isxdigit((unsigned char)part.data[i + 1]) &&
            isxdigit((unsigned char)part.data[i + 2])) {
            *out = (char)strtol((char[]){part.data[i + 1], part.data[i + 2], 0}, NULL, 16);
            i += 2;
        }
        /* A name is one entry of the repository's folder, and never a way out of it. */
        if (*out == '/' || *out == '\0' || **name == '.')
            return error_fail(&call->error, ERROR_NOT_FOUND, "'%.*s' cannot be a model or a label",
                              SPAN_QUOTE(part));
    }
    return true;
}
