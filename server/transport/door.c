#include "server/transport/door.h"

#include "server/common/header.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>

PRINTF_LIKE(3) static bool deny(struct denial *denial, enum refusal reason, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(denial->message, sizeof denial->message, format, args);
    va_end(args);
    denial->reason = reason;
    return false;
}

static const char *header(const struct visitor *visitor, const char *name)
{
    return visitor->header(visitor->context, name);
}

/* ---- Names ----------------------------------------------------------------------------------- */

/* NAME or NAME:PORT. */
struct authority {
    struct span name; /* without a final dot or brackets; empty if the text is malformed */
    int64_t port;     /* -1 if there is none */
    bool is_address;
};

static bool is_address(int family, struct span name)
{
    char text[INET6_ADDRSTRLEN + 1] = "";
    if (name.size == 0 || name.size >= sizeof text)
        return false;
    memcpy(text, name.data, name.size);
    return inet_pton(family, text, &(struct in6_addr){0}) == 1;
}

static bool is_name(struct span name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!isalnum((unsigned char)name.data[i]) && !strchr(i ? "-_." : "-_", name.data[i]))
            return false;
    return true;
}

static struct authority parse_authority(struct span text)
{
    struct authority result = {span_trim(text), -1}, malformed = {span_of(""), -1};
    struct span *name = &result.name;
    const char *colon = memrchr(name->data, ':', name->size);
    if (colon && name->data[name->size - 1] != ']') {
        struct span digits = span_after(*name, colon + 1 - name->data);
        if (digits.size && (result.port = header_count(digits)) < 0)
            return malformed;
        name->size -= digits.size + 1;
    }
    if (span_starts(*name, "[") && name->data[name->size - 1] == ']') {
        *name = (struct span){name->data + 1, name->size - 2};
        result.is_address = true;
        return is_address(AF_INET6, *name) ? result : malformed;
    }
    name->size -= name->size && name->data[name->size - 1] == '.';
    result.is_address = is_address(AF_INET, *name);
    return result.is_address || is_name(*name) ? result : malformed;
}

static bool is_same_name(struct span a, struct span b)
{
    return a.size && a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

/* ---- The host -------------------------------------------------------------------------------- */

static bool is_localhost(struct span name)
{
    const char *dot = memrchr(name.data, '.', name.size);
    return span_is_any_case(span_after(name, dot ? dot + 1 - name.data : 0), "localhost");
}

static bool is_known_host(const struct settings *settings, const char *text)
{
    struct authority host = parse_authority(span_of(text));
    if (host.is_address || is_localhost(host.name) ||
        is_same_name(host.name, parse_authority(span_of(settings->host)).name))
        return true;
    for (struct span rest = span_of(settings->allowed_hosts ?: ""), item;
         header_next(&rest, ',', &item);)
        if (span_is(item, "*") || is_same_name(host.name, parse_authority(item).name))
            return true;
    return false;
}

/*
 * A web page can point its own name at 127.0.0.1, and then read from it as from its own site. It
 * cannot leave that name out of the request, so a request with none is let in.
 */
static bool check_host(const struct door *door, const struct visitor *visitor, const char *host,
                       struct denial *denial)
{
    return !visitor->is_on_loopback || door->settings->api_key_file || !host || !*host ||
           is_known_host(door->settings, host) ||
           deny(denial, REFUSAL_FORBIDDEN,
                "this server is not known as '%.100s'; if that name is yours, add it to "
                "--allowed-hosts",
                host);
}

static bool check_allowed_hosts(const char *list, struct error *error)
{
    for (struct span rest = span_of(list ?: ""), item; header_next(&rest, ',', &item);)
        if (item.size && !span_is(item, "*") && !parse_authority(item).name.size &&
            !is_address(AF_INET6, item))
            return error_fail(error, ERROR_INVALID,
                              "--allowed-hosts: expected whole names with commas between, such as "
                              "a.example,b.example, or *, but got \"%.*s\"",
                              SPAN_QUOTE(item));
    return true;
}

/* ---- The origin ------------------------------------------------------------------------------ */

bool door_allows_origin(const struct door *door, const char *origin)
{
    for (struct span rest = span_of(door->settings->cors_origin ?: ""), item;
         header_next(&rest, ',', &item);) {
        item.size -= item.size && item.data[item.size - 1] == '/';
        if (span_is(item, "*") || (item.size && span_is_any_case(item, origin)))
            return true;
    }
    return false;
}

/* The scheme is not compared, as a proxy may have ended TLS. Of a list of hosts, the first counts.
 */
static bool is_origin_of(const char *origin, const char *hosts)
{
    const char *slashes = strstr(origin, "://");
    if (!slashes || !hosts)
        return false;
    int64_t usual_port = strncasecmp(origin, "https:", 6) == 0 ? 443 : 80;
    struct authority page = parse_authority(span_of(slashes + 3)),
                     host = parse_authority((struct span){hosts, strcspn(hosts, ",")});
    return is_same_name(page.name, host.name) &&
           (page.port < 0 ? usual_port : page.port) == (host.port < 0 ? usual_port : host.port);
}

/*
 * Any page may POST to any site without asking first, but it can set none of these headers.
 * Sec-Fetch-Site holds whatever a proxy does to Host, but comes only over HTTPS and to loopback.
 */
static bool is_from_another_site(const struct visitor *visitor, const char *origin)
{
    const char *site = header(visitor, "sec-fetch-site");
    if (site)
        return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
    return origin && !is_origin_of(origin, header(visitor, "x-forwarded-host") ?: visitor->authority ?: header(visitor, "host"));
}

static bool check_origin(const struct door *door, const struct visitor *visitor,
                         struct denial *denial)
{
    const char *origin = header(visitor, "origin");
    return visitor->only_reads || !is_from_another_site(visitor, origin) ||
           door_allows_origin(door, origin ?: "null") ||
           deny(denial, REFUSAL_FORBIDDEN,
                "web pages from '%.100s' may not call this server; if that origin is yours, add it "
                "to --cors-origin",
                origin ?: "null");
}

/* ---- The key --------------------------------------------------------------------------------- */

static bool check_key(const struct door *door, const struct visitor *visitor, struct denial *denial)
{
    static const char scheme[] = "Bearer ";
    if (!door->settings->api_key_file || visitor->is_public)
        return true;
    const char *given = header(visitor, "authorization");
    return (given && strncasecmp(given, scheme, strlen(scheme)) == 0 &&
            secrets_have_key(door->secrets, span_trim(span_of(given + strlen(scheme))))) ||
           deny(denial, REFUSAL_UNAUTHORIZED, "%s; send it as Authorization: Bearer KEY",
                given ? "the key is wrong" : "a key is needed");
}

/* ---- The door -------------------------------------------------------------------------------- */

bool door_admits(const struct door *door, const struct visitor *visitor, struct denial *denial)
{
    return check_host(door, visitor, header(visitor, "host"), denial) &&
           check_host(door, visitor, visitor->authority, denial) &&
           check_origin(door, visitor, denial) && check_key(door, visitor, denial);
}

bool door_open(struct door *door, const struct settings *settings, struct error *error)
{
    *door = (struct door){settings};
    return check_allowed_hosts(settings->allowed_hosts, error) &&
           (door->secrets = secrets_read(settings, error));
}

void door_close(struct door *door)
{
    secrets_free(door->secrets);
}
