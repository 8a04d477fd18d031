/* Finds the route of a path, among those of all the protocols. */
#include "server/protocol/protocol.h"

#include "server/common/header.h"

#include <stdlib.h>

static const struct protocol *const PROTOCOLS[] = {
    &TFSERVING_PROTOCOL, &OIP_PROTOCOL, &HUGGINGFACE_PROTOCOL, &OPENAI_PROTOCOL,
    &COHERE_PROTOCOL,    &TEI_PROTOCOL, &ADMIN_PROTOCOL};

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
    /* Most routes are ruled out within a few letters. */
    for (; *pattern && *pattern != '{'; pattern++, path++)
        if (*path != *pattern && (*path < 'A' || *path > 'Z' || *path - 'A' + 'a' != *pattern))
            return false;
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
    for (int i = 0; i < COUNT_OF(PROTOCOLS); i++) {
        for (const struct route *route = PROTOCOLS[i]->routes; route->pattern; route++) {
            struct target target = {PROTOCOLS[i], route, .version = VERSION_LATEST};
            if (match(route->pattern, path, &target))
                return target;
        }
    }
    return (struct target){&ADMIN_PROTOCOL};
}

bool route_unescape(struct exchange *exchange, struct span part, struct span *plain)
{
    char *start = exchange_new(exchange, char, part.size + 1), *out = start;
    if (!start)
        return false;
    for (size_t i = 0; i < part.size; i++, out++) {
        *out = part.data[i];
        if (*out == '%' && part.size - i > 2 && isxdigit((unsigned char)part.data[i + 1]) &&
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
