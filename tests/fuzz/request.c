/*
 * Whole requests, with their binary and multipart framing, to the models that seeds.py makes. The
 * input is a line each for the path and its query, the JSON's length, Content-Type,
 * Content-Encoding and Accept-Encoding, and then the body.
 */
#include "server/common/json/scanner.h"
#include "tests/fuzz/service.h"

static const char *const HEADERS[] = {JSON_LENGTH_HEADER, "Content-Type", "Content-Encoding",
                                      "Accept-Encoding"};

/* NULL for an empty line. */
static char *take_line(struct span *rest)
{
    const char *feed = memchr(rest->data, '\n', rest->size);
    size_t length = feed ? (size_t)(feed - rest->data) : rest->size;
    char *line = length ? strndup(rest->data, length) : NULL;
    *rest = span_after(*rest, length + (feed != NULL));
    return line;
}

static const char *look_up(void *lines, const char *name)
{
    for (int i = 0; i < COUNT_OF(HEADERS); i++)
        if (strcasecmp(name, HEADERS[i]) == 0)
            return ((char **)lines)[1 + i];
    return NULL;
}

static const char *query;

static void each_parameter(void *lines, parameter_visitor *visit, void *context)
{
    (void)lines;
    char *copy = strdup(query), *rest = copy;
    for (char *value; (value = strsep(&rest, "&"));) {
        const char *key = strsep(&value, "=");
        visit(context, key, value ?: "");
    }
    free(copy);
}

static bool claims_json(const struct reply *reply)
{
    for (struct reply_header header = {0}; reply_next_header(reply, &header);)
        if (strcmp(header.name, "Content-Type") == 0)
            return strcmp(header.value, "application/json") == 0;
    return false;
}

static bool starts_with_json(const struct reply *reply)
{
    struct arena strings = {0};
    struct error error;
    struct scanner scanner = scan_start(reply->body, 64, &strings, &error);
    bool ok = scan_skip(&scanner);
    arena_free(&strings);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct span rest = {(const char *)bytes, size_bytes};
    char *lines[1 + COUNT_OF(HEADERS)];
    for (int i = 0; i < COUNT_OF(lines); i++)
        lines[i] = take_line(&rest);
    char *after_path = lines[0];
    const char *path = strsep(&after_path, "?");
    query = after_path;
    struct request_head head = {rest.size ? "POST" : "GET", path ?: "", .header = look_up,
                                query ? each_parameter : NULL, lines};
    struct exchange *exchange = local_exchange(&front, &head, rest);
    const struct reply *reply = exchange_reply(exchange);
    REQUIRE(reply->status >= 200 && reply->status != 500);
    /* Only the metrics and the status page are anything else, and binary tensors follow JSON. */
    bool is_json = claims_json(reply) || reply->status != 200 || rest.size;
    REQUIRE(look_up(lines, "Accept-Encoding") || !is_json || starts_with_json(reply));
    exchange_free(exchange);
    REQUIRE(budget_usage().accounts_bytes == 0);
    for (int i = 0; i < COUNT_OF(lines); i++)
        free(lines[i]);
    return 0;
}
