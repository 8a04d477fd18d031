/*
 * The input is the lines of a reply's head. They go to the functions that parse them, which are
 * static, so that there is no network.
 */
#include "server/hub/client.c"   /* NOLINT(bugprone-suspicious-include) */
#include "server/hub/snapshot.c" /* NOLINT(bugprone-suspicious-include) */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct arena arena = {0};
    struct error error = {0};
    struct hub_client client = {&(struct hub_environment){.cache = "cache"}, &arena,
                                .origin = "origin"};
    struct hub_reply reply = {404, -1};
    struct transfer transfer = {&client, &reply, &error};
    for (struct span rest = {(const char *)bytes, size_bytes}; rest.size;) {
        const char *feed = memchr(rest.data, '\n', rest.size);
        size_t length = feed ? (size_t)(feed + 1 - rest.data) : rest.size;
        REQUIRE(on_header((char *)rest.data, 1, length, &transfer) == length);
        rest = span_after(rest, length);
    }
    struct hub_blob blob = {"file"};
    if (describe(&(struct snapshot){&client, .entry = "entry"}, &reply, &blob, &error))
        REQUIRE(!strpbrk(blob.checksum, "./") && *blob.checksum);
    else
        REQUIRE(error.message[0]);
    error = (struct error){0};
    REQUIRE(!hub_explain_status(&client, &reply, &error) && error.message[0]);
    arena_free(&arena);
    return 0;
}
