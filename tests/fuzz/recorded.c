/* A reply and a recorded one, with a NUL between; and the same bytes as a traceparent header. */
#include "server/commands/vet/difference.h"
#include "server/tracing/tracing.h"
#include "tests/fuzz/fuzz.h"

static bool is_json(struct span text)
{
    struct arena arena = {0};
    struct error error;
    struct scanner scanner = scan_start(text, 60, &arena, &error);
    bool ok = scan_skip(&scanner) && scan_finish(&scanner);
    arena_free(&arena);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct text text = {0};
    text_append(&text, bytes, size_bytes);
    text_append(&text, "", 1);
    struct span reply = span_of(text.data), recorded = span_of(text.data + reply.size + 1);
    struct error error;
    if (is_json(reply) && is_json(recorded)) {
        REQUIRE(json_largest_float(recorded) >= 0);
        REQUIRE(json_matches(reply, recorded, 1e-4, &error) || error.code == ERROR_WRONG_ANSWER);
    }
    struct trace trace = trace_read(reply.data);
    const char *id = trace_format_id(&trace, (char[TRACE_ID_STRING_BYTES]){0});
    REQUIRE(!id || strstr(reply.data, id));
    text_free(&text);
    return 0;
}
