#include "server/hub/client.h"

#include "server/common/curl.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_REDIRECTS = 10,
    CONNECT_TIMEOUT_S = 10,
    BUFFER_BYTES = 512 << 10,
    MAX_SKIPPED_BYTES = 1 << 20
};

/* Scheme, host and port, by libcurl's own reading. NULL unless it is a URL of HTTP or HTTPS. */
static const char *origin_of(const char *url, struct arena *arena)
{
    char origin[512] = "", *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parsed = curl.url();
    if (parsed && !curl.url_set(parsed, CURLUPART_URL, url, 0) &&
        !curl.url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
        !curl.url_get(parsed, CURLUPART_HOST, &host, 0) &&
        !curl.url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
        (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) && strlen(host) < 256)
        snprintf(origin, sizeof origin, "%s://%s:%s", scheme, host, port);
    curl.free(scheme);
    curl.free(host);
    curl.free(port);
    curl.url_cleanup(parsed);
    return *origin ? arena_printf(arena, "%s", origin) : NULL;
}

/* ---- One exchange ---------------------------------------------------------------------------- */

struct transfer {
    struct hub_client *client;
    struct hub_reply *reply;
    struct error *error;
    hub_sink *sink; /* NULL for a HEAD */
    void *context;
    int64_t offset;

    bool is_linked; /* the hub has described the file, and the headers of its store do not count */
    size_t skipped_bytes;
    bool has_begun, was_stopped;
};

static bool take_field(struct span line, const char *name, char value[MAX_FIELD_BYTES])
{
    const char *at = line.data, *end = at + line.size;
    size_t length = strlen(name);
    if (line.size <= length || strncasecmp(at, name, length) != 0 || at[length] != ':')
        return false;
    for (at += length + 1; at < end && strchr(" \t", *at);)
        at++;
    while (end > at && isspace((unsigned char)end[-1]))
        end--;
    snprintf(value, MAX_FIELD_BYTES, "%.*s", (int)(end - at), at);
    return true;
}

static size_t on_header(char *bytes, size_t one, size_t size_bytes, void *context)
{
    struct transfer *transfer = context;
    struct hub_reply *reply = transfer->reply;
    struct span line = {bytes, one * size_bytes};
    char size[MAX_FIELD_BYTES];
    if (take_field(line, "X-Linked-Etag", reply->etag))
        transfer->is_linked = true;
    else if (!transfer->is_linked)
        take_field(line, "ETag", reply->etag);
    if (take_field(line, "X-Linked-Size", size))
        reply->size_bytes = strtoll(size, NULL, 10);
    take_field(line, "X-Repo-Commit", reply->commit);
    take_field(line, "X-Error-Code", reply->error_code);
    take_field(line, "X-Error-Message", reply->error_message);
    return size_bytes;
}

static size_t on_body(char *bytes, size_t one, size_t size_bytes, void *context)
{
    struct transfer *transfer = context;
    long status = 0;
    curl.easy_getinfo(transfer->client->handle, CURLINFO_RESPONSE_CODE, &status);
    /* libcurl tells where a redirect leads only once it has read its body. */
    if (status != 200 && status != 206)
        return (transfer->skipped_bytes += size_bytes) > MAX_SKIPPED_BYTES ? 0 : size_bytes;
    if (status == 200 && !transfer->has_begun)
        transfer->offset = 0;
    transfer->has_begun = true;
    transfer->was_stopped =
        !transfer->sink(transfer->context, transfer->offset, (struct span){bytes, one * size_bytes},
                        transfer->error);
    transfer->offset += (int64_t)size_bytes;
    return transfer->was_stopped ? 0 : size_bytes;
}

static bool exchange(struct transfer *transfer, const char *url, const char *origin,
                     bool is_trusted)
{
    struct hub_client *client = transfer->client;
    CURL *handle = client->handle;
    struct curl_slist header = {(char *)client->authorization};
    char range[32], why[CURL_ERROR_SIZE] = "";
    snprintf(range, sizeof range, "%" PRId64 "-", transfer->offset);
    curl.easy_setopt(handle, CURLOPT_URL, url);
    curl.easy_setopt(handle, transfer->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl.easy_setopt(handle, CURLOPT_RANGE, transfer->offset ? range : NULL);
    curl.easy_setopt(handle, CURLOPT_HTTPHEADER, is_trusted && header.data ? &header : NULL);
    curl.easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, why);
    CURLcode code = curl.easy_perform(handle);
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, NULL);
    curl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &transfer->reply->status);
    /* If an endless page about an error was cut short, its status says enough. */
    return !transfer->was_stopped && (code == CURLE_OK || code == CURLE_WRITE_ERROR ||
                                      error_fail(transfer->error, ERROR_BUSY, "%s: %s", origin,
                                                 *why ? why : curl.easy_strerror(code)));
}

/* ---- Requests -------------------------------------------------------------------------------- */

static bool open_client(struct hub_client *client, struct error *error)
{
    const struct hub_environment *environment = client->environment;
    if (!curl_load("downloads", error) ||
        !hub_read_authorization(environment, client->arena, &client->authorization, error))
        return false;
    if (!(client->origin = origin_of(environment->endpoint, client->arena)))
        return error_fail(error, ERROR_INVALID, "HF_ENDPOINT must begin with https:// or http://");
    CURL *handle = client->handle = curl.easy_init();
    if (!handle)
        return error_no_memory(error);
    curl.easy_setopt(handle, CURLOPT_USERAGENT, "inferd/" INFERD_VERSION);
    curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl.easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl.easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, environment->timeout_s);
    if (environment->certificates)
        curl.easy_setopt(handle, CURLOPT_CAINFO, environment->certificates);
    return true;
}

static bool is_secure(const char *origin)
{
    return strncmp(origin, "https:", 6) == 0;
}

/* Redirects are followed here, so that the rule about the token is ours in every libcurl. */
static bool request(struct transfer *transfer, const char *path)
{
    struct hub_client *client = transfer->client;
    if (!client->handle && !open_client(client, transfer->error))
        return false;
    *transfer->reply = (struct hub_reply){.size_bytes = -1};
    const char *url = arena_printf(client->arena, "%s%s", client->environment->endpoint, path);
    bool is_trusted = true;
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        const char *origin = origin_of(url, client->arena), *next = NULL;
        if (!origin || (is_secure(client->origin) && !is_secure(origin)))
            return error_fail(transfer->error, ERROR_INVALID,
                              "the hub redirects to an address that is not %s",
                              is_secure(client->origin) ? "HTTPS" : "HTTP");
        is_trusted &= strcasecmp(origin, client->origin) == 0;
        if (!exchange(transfer, url, origin, is_trusted))
            return false;
        curl.easy_getinfo(client->handle, CURLINFO_REDIRECT_URL, &next);
        if (!next || (!transfer->sink && transfer->is_linked && transfer->reply->size_bytes >= 0))
            return true;
        url = arena_printf(client->arena, "%s", next);
    }
    return error_fail(transfer->error, ERROR_INVALID, "the hub redirects more than %d times",
                      MAX_REDIRECTS);
}

bool hub_head(struct hub_client *client, const char *path, struct hub_reply *reply,
              struct error *error)
{
    struct transfer transfer = {client, reply, error};
    if (!request(&transfer, path))
        return false;
    curl_off_t length = -1;
    if (reply->status == 200 && reply->size_bytes < 0 &&
        !curl.easy_getinfo(client->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length))
        reply->size_bytes = length;
    if (transfer.is_linked && reply->status / 100 == 3)
        reply->status = 200;
    return true;
}

bool hub_get(struct hub_client *client, const char *path, int64_t offset, hub_sink *sink,
             void *context, struct hub_reply *reply, struct error *error)
{
    return request(&(struct transfer){client, reply, error, sink, context, offset}, path);
}

bool hub_explain_status(const struct hub_client *client, const struct hub_reply *reply,
                        struct error *error)
{
    const char *advice =
        strcmp(reply->error_code, "GatedRepo") == 0
            ? "; accept the model's terms on its page, and set HF_TOKEN"
        : strcmp(reply->error_code, "RevisionNotFound") == 0 ? "; there is no such revision"
        : reply->status != 401 && reply->status != 403 && reply->status != 404 ? ""
        : client->authorization ? "; check the model's name, and that the token may read it"
                                : "; check the model's name, or set HF_TOKEN if it is private";
    bool may_pass = reply->status == 429 || reply->status >= 500;
    return error_fail(error, may_pass ? ERROR_BUSY : ERROR_NOT_FOUND, "%s answers %ld%s%s%s%s",
                      client->origin, reply->status, *reply->error_message ? " (" : "",
                      reply->error_message, *reply->error_message ? ")" : "", advice);
}

const char *hub_escape(const char *string, const char *kept, struct arena *arena)
{
    char *escaped = arena_new(arena, char, 3 * strlen(string) + 1), *end = escaped;
    for (const unsigned char *c = (const unsigned char *)string; *c; c++)
        end += snprintf(end, 4,
                        isalnum(*c) || strchr("-._", *c) || strchr(kept, *c) ? "%c" : "%%%02X", *c);
    return escaped;
}

void hub_client_close(struct hub_client *client)
{
    if (client->handle)
        curl.easy_cleanup(client->handle);
}
