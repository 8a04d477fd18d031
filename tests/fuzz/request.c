/*
 * Whole requests, with their binary and multipart framing, to the models that seeds.py makes. The
 * input is a line each for the path, the JSON's length, Content-Type, Content-Encoding and
 * Accept-Encoding, and then the body.
 */
#include "server/common/log.h"
#include "server/protocol/codec/scanner.h"
#include "server/protocol/exchange.h"
#include "tests/fuzz/fuzz.h"

static struct arena arena;
static struct settings settings;
static struct service service;
static struct api api = {.service = &service, .is_quiet = true};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    struct error error;
    for (const struct option_spec *option = SETTINGS; option->name; option++)
        REQUIRE(!option->initial ||
                option_read_text(option, option->initial, &settings, &arena, &error));
    settings.max_body_bytes = settings.max_tensor_bytes = settings.max_image_pixels = 1 << 16;
    settings.max_inflight_bytes = 1 << 20;
    log_configure(LOG_WARNING, LOG_TEXT);
    static const struct string_list no_overrides;
    REQUIRE(service_start(&service, &settings, "models", &no_overrides, &error));
    REQUIRE(repository_load_all(service.repository, &error));
    return 0;
}

/* NULL for an empty line. */
static char *take_line(struct span *rest)
{
    const char *feed = memchr(rest->data, '\n', rest->size);
    size_t length = feed ? (size_t)(feed - rest->data) : rest->size;
    char *line = length ? strndup(rest->data, length) : NULL;
    *rest = span_after(*rest, length + (feed != NULL));
    return line;
}

static bool claims_json(const struct api_reply *reply)
{
    for (int i = 0; i < reply->header_count; i++)
        if (strcmp(reply->headers[i].name, "Content-Type") == 0)
            return strcmp(reply->headers[i].value, "application/json") == 0;
    return false;
}

static bool starts_with_json(const struct api_reply *reply)
{
    struct arena strings = {0};
    struct error error;
    struct scanner scanner =
        scan_start((struct span){reply->body, reply->body_bytes}, 64, &strings, &error);
    bool ok = scan_skip(&scanner);
    arena_free(&strings);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct span rest = {(const char *)bytes, size_bytes};
    char *lines[5];
    for (int i = 0; i < COUNT_OF(lines); i++)
        lines[i] = take_line(&rest);
    struct api_request request = {
        .method = rest.size ? "POST" : "GET",
        .path = lines[0] ? lines[0] : "",
        .json_length = lines[1],
        .content_type = lines[2],
        .content_encoding = lines[3],
        .accept_encoding = lines[4],
    };
    struct call *call = api_answer(&api, &request, rest.data, rest.size);
    const struct api_reply *reply = call_reply(call);
    REQUIRE(reply->status >= 200 && reply->status != 500);
    /* Only the metrics and the status page are anything else, and binary tensors follow JSON. */
    bool is_json = claims_json(reply) || reply->status != 200 || rest.size;
    REQUIRE(request.accept_encoding || !is_json || starts_with_json(reply));
    call_free(call);
    REQUIRE(api.inflight_bytes == 0);
    for (int i = 0; i < COUNT_OF(lines); i++)
        free(lines[i]);
    return 0;
}
