/* Finds the route of a path, among those of all the protocols. */
#include "server/protocol/protocol.h"

#include "server/common/header.h"

#include <stdlib.h>

static const struct protocol *const PROTOCOLS[] = {
    &TFSERVING_PROTOCOL, &OIP_PROTOCOL, &HUGGINGFACE_PROTOCOL, &OPENAI_PROTOCOL,
    &COHERE_PROTOCOL,    &TEI_PROTOCOL, &ADMIN_PROTOCOL};

/*
 * Moves both past what they share, up to the pattern's end or its next name, and says whether they
 * got there. Fixed words match in any case, as they do in TensorFlow Serving.
 */
static inline bool take_words(const char **path, const char **pattern)
{
    const char *text = *path, *word = *pattern;
    for (; *word && *word != '{'; word++, text++)
        if (*text != *word && (*text < 'A' || *text > 'Z' || *text - 'A' + 'a' != *word))
            return false;
    *path = text;
    *pattern = word;
    return true;
}

#define TAKE(path, literal) take_words(path, &(const char *){literal})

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
    if (!take_words(&path, &pattern))
        return false;
    if (*pattern) {
        bool has_selector = span_starts(span_of(pattern), "{model}");
        pattern += has_selector ? strlen("{model}") : strlen("{name}");
        if (!take_part(&path, &target->name) || (has_selector && !take_selector(&path, target)) ||
            !take_words(&path, &pattern))
            return false;
    }
    return strcmp(path, "") == 0 || strcmp(path, "/") == 0;
}

static struct target find_among_all(const char *path)
{
    /* Most routes are ruled out by the path's third letter, as in /v1 and /v2. */
    int third = strnlen(path, 3) == 3 ? tolower((unsigned char)path[2]) : 0;
    for (int i = 0; i < COUNT_OF(PROTOCOLS); i++) {
        for (const struct route *route = PROTOCOLS[i]->routes; route->pattern; route++) {
            if (route->pattern[1] && route->pattern[2] != third)
                continue;
            struct target target = {PROTOCOLS[i], route, .version = VERSION_LATEST};
            if (match(route->pattern, path, &target))
                return target;
        }
    }
    return (struct target){&ADMIN_PROTOCOL};
}

struct target route_find(const struct front *front, const char *path)
{
    const struct peer_settings *peer = &front->service->settings->peer;
    struct target target = find_among_all(
        peer->metrics_path && strcmp(path, peer->metrics_path) == 0 ? "/metrics" : path);
    if (!target.route || !(peer->hides_metrics || front->only_monitors))
        return target;
    bool is_hidden = strstr(target.route->pattern, "/metrics")
                         ? peer->hides_metrics
                         : front->only_monitors && !strstr(target.route->pattern, "/health/");
    return is_hidden ? (struct target){&ADMIN_PROTOCOL} : target;
}

struct target route_find_method(const char *path)
{
    static const struct protocol *const SERVICES[] = {&OIP_GRPC_PROTOCOL, &TFSERVING_GRPC_PROTOCOL,
                                                      &ADMIN_GRPC_PROTOCOL};
    for (int i = 0; i < COUNT_OF(SERVICES); i++)
        for (const struct route *route = SERVICES[i]->routes; route->pattern; route++)
            if (strcmp(route->pattern, path) == 0)
                return (struct target){SERVICES[i], route, .version = VERSION_LATEST};
    return (struct target){&ADMIN_GRPC_PROTOCOL};
}

struct method_info exchange_find_method(const char *path)
{
    const struct route *route = route_find_method(path).route;
    return route ? (struct method_info){true, route->kind == ROUTE_PUBLIC, route->form}
                 : (struct method_info){false};
}

bool route_unescape(struct exchange *exchange, struct span part, struct span *plain)
{
    char *start = exchange_new(exchange, char, part.size + 1), *out = start;
    if (!start)
        return false;
    for (size_t i = 0; i < part.size; i++, out++) {
        *out = part.data[i];
        if (*out == '%' && !exchange->head.is_grpc && part.size - i > 2 &&
            isxdigit((unsigned char)part.data[i + 1]) &&
            isxdigit((unsigned char)part.data[i + 2])) {
            *out = (char)strtol((char[]){part.data[i + 1], part.data[i + 2], 0}, NULL, 16);
            i += 2;
        }
    }
    *plain = (struct span){start, out - start};
    return true;
}

bool route_decode(struct exchange *exchange, struct span part, const char **name)
{
    struct span plain = {NULL};
    if (part.data && !route_unescape(exchange, part, &plain))
        return false;
    *name = plain.data;
    /* A name is one entry of the repository's folder, and never a way out of it. */
    return !plain.data || (strchrnul(*name, '/') == *name + plain.size && **name != '.') ||
           error_fail(&exchange->error, ERROR_NOT_FOUND, "'%.*s' cannot be a model or a label",
                      SPAN_QUOTE(part));
}
