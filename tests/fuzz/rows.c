/*
 * What `inferd score` reads as CSV or JSON Lines. The first byte picks the model's inputs, the
 * format and the flags. Every row that is passed on must be one JSON value.
 */
#include "server/commands/score/score.h"
#include "server/common/json/scanner.h"
#include "server/common/log.h"
#include "tests/fuzz/fuzz.h"

/* The first four are each a model by itself, and the last four are one together. */
static const struct port *const PORTS[] = {
    &(struct port){"x", DTYPE_F32, {2, {-1, 3}}},
    &(struct port){"y", DTYPE_F32, {2, {-1, -1}}},
    &(struct port){"a", DTYPE_F32, {2, {-1, 1}}},
    &(struct port){"s", DTYPE_BYTES, {1, {-1}}},
    &(struct port){"n", DTYPE_I64, {1, {-1}}},
    &(struct port){"flag", DTYPE_BOOL, {1, {-1}}, .is_optional = true},
};

static bool take(void *last_line, const struct found *found)
{
    REQUIRE(found->line > *(int64_t *)last_line);
    *(int64_t *)last_line = found->line;
    struct arena arena = {0};
    struct error error;
    if (!found->problem) {
        struct scanner scanner = scan_start(found->item.bytes, 100, &arena, &error);
        REQUIRE(scan_skip(&scanner) && scan_finish(&scanner));
    }
    arena_free(&arena);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    if (size_bytes == 0)
        return 0;
    log_configure(LOG_ERROR, LOG_TEXT);
    int choice = *bytes, first = choice % 5;
    struct arena arena = {0};
    struct port *inputs = arena_new(&arena, struct port, 4);
    struct model_info info = {.input_count = first < 4 ? 1 : 4, .inputs = inputs};
    for (int i = 0; i < info.input_count; i++)
        inputs[i] = *PORTS[first < 4 ? first : 2 + i];
    struct pipeline pipeline = pipeline_start(&info, &arena);
    struct score_options options = {.columns = choice >= 180 ? "a,b,c" : NULL,
                                    .header = choice / 10 % 3,
                                    .decimal = choice / 30 % 3};
    struct error error;
    int64_t last_line = 0;
    struct finder finder = {&options, &pipeline, &(struct settings){.max_json_depth = 64},
                            take,     NULL,      &last_line,
                            &error};
    struct lines lines = {-1, "rows", 1 << 16, &error, .has_ended = true};
    text_append(&lines.buffer, bytes + 1, size_bytes - 1);
    (choice / 5 % 2 ? json_lines_read : table_read)(&finder, &lines);
    text_free(&lines.buffer);
    arena_free(&arena);
    return 0;
}
