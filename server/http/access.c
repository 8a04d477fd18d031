#include "server/http/access.h"

#include "server/api/api.h"
#include "server/api/codec/header.h"

static bool take_key(struct bearer_key *key, struct span text)
{
    struct span word = span_trim(span_without_bom(text));
    for (size_t i = 0; i < word.size; i++)
        if (!isgraph((unsigned char)word.data[i]))
            return false;
    if (!word.size || word.size > sizeof key->bytes)
        return false;
    memcpy(key->bytes, word.data, word.size);
    key->length = word.size;
    return true;
}

bool bearer_key_read(struct bearer_key *key, const char *path, struct error *error)
{
    struct text text = {0};
    bool ok = text_read_file(&text, path, 1 << 16, error) &&
              (take_key(key, (struct span){text_string(&text), text.length}) ||
               error_fail(error, ERROR_INVALID,
                          "%s must hold one key of up to %zu ASCII characters, with no spaces, "
                          "and be saved as UTF-8",
                          path, sizeof key->bytes));
    text_free(&text);
    return ok;
}

bool bearer_key_allows(const struct bearer_key *key, const char *authorization)
{
    static const char scheme[] = "Bearer ";
    if (!key->length)
        return true;
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;
    struct span given = span_trim(span_of(authorization + strlen(scheme)));
    if (given.size > sizeof key->bytes)
        return false;
    volatile size_t difference = given.size ^ key->length;
    for (size_t i = 0; i < given.size; i++)
        difference |= (unsigned char)(given.data[i] ^ key->bytes[i]);
    return difference == 0;
}

static bool is_listed(const char *allowed, const char *origin)
{
    for (struct span rest = span_of(allowed), item; header_next(&rest, ',', &item);) {
        item.size -= item.size && item.data[item.size - 1] == '/';
        if (span_is_any_case(item, origin))
            return true;
    }
    return false;
}

void cors_add_headers(struct MHD_Response *response, const char *allowed, const char *origin,
                      bool is_preflight)
{
    bool is_open = strcmp(allowed, "*") == 0;
    if (!is_open)
        MHD_add_response_header(response, "Vary", "Origin");
    if (!is_open && !(origin && is_listed(allowed, origin)))
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", is_open ? "*" : origin);
    if (!is_preflight) {
        MHD_add_response_header(response, "Access-Control-Expose-Headers",
                                JSON_LENGTH_HEADER ", Retry-After, Server-Timing, X-Request-Id");
        return;
    }
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "POST, GET");
    MHD_add_response_header(response, "Access-Control-Allow-Headers",
                            "Authorization, Content-Encoding, Content-Type, " JSON_LENGTH_HEADER
                            ", X-Request-Id");
    MHD_add_response_header(response, "Access-Control-Max-Age", "600");
}
