/*
 * The input is a tokenizer.json, a tokenizer_config.json, a vocab.txt and a text, with a NUL after
 * each file. An empty file is not there.
 */
#include "server/processing/text/tokenizer/tokenizer.h"
#include "server/common/utf8.h"
#include "server/processing/text/rows.h"
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <unistd.h>

enum { LIMIT = 9, REPEATS = 16, MEMORY_BYTES = 256 << 20 };

static const char *const FILES[] = {"tokenizer.json", "tokenizer_config.json", "vocab.txt"};
static char folder[] = "/tmp/inferd-fuzz-XXXXXX";

static void put_file(const char *name, struct span content)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    unlink(path);
    FILE *file = content.size ? fopen(path, "wb") : NULL;
    REQUIRE(!content.size ||
            (file && fwrite(content.data, content.size, 1, file) && !fclose(file)));
}

static void remove_folder(void)
{
    for (int i = 0; i < COUNT_OF(FILES); i++)
        put_file(FILES[i], span_of(""));
    rmdir(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    struct budget_limit limit = {MEMORY_BYTES, "the fuzzer's limit"};
    budget_set_limits(limit, limit);
    REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    return 0;
}

static bool is_boundary(struct span text, int32_t offset)
{
    return offset >= 0 && (size_t)offset <= text.size &&
           ((size_t)offset == text.size || !is_trailing_byte(text.data[offset]));
}

static void check_rows(const struct text_state *state, struct span text, const struct tensor *out,
                       const struct work *work)
{
    const int32_t *offsets = out[OUT_OFFSETS].data;
    int64_t total = 0;
    for (int64_t row = 0; row < tensor_count(&out[OUT_TOKEN_COUNTS]); row++) {
        REQUIRE(tensor_get_int(&out[OUT_TOKEN_COUNTS], row) <= LIMIT);
        total += tensor_get_int(&out[OUT_TOKEN_COUNTS], row);
    }
    REQUIRE(total == tensor_count(&out[OUT_TOKEN_IDS]));
    for (int64_t i = 0; i < total; i++)
        REQUIRE(tensor_get_int(&out[OUT_TOKEN_IDS], i) >= 0 && is_boundary(text, offsets[2 * i]) &&
                is_boundary(text, offsets[2 * i + 1]) && offsets[2 * i] <= offsets[2 * i + 1]);
    struct tensor spellings;
    struct text joined = {0};
    if (spell_tokens(state, &out[OUT_TOKEN_IDS], &spellings, work))
        tokenizer_join(state->info.tokenizer, spellings.data, total, &joined);
    REQUIRE(utf8_is_valid((struct span){joined.data, joined.length}));
    text_free(&joined);
}

/* Cut, as a pair, and in windows. */
static void encode(const struct tokenizer *tokenizer, struct span text, struct arena *arena)
{
    struct text_state state = {.info = {tokenizer, LIMIT, .truncate = true}, span_of("a ")};
    struct tensor texts = {DTYPE_BYTES, {1, {1}}, &text};
    struct tensor ways[][IN_COUNT] = {
        {texts},
        {texts, [IN_SECOND_TEXTS] = texts},
        {texts, [IN_OVERLAP] = {DTYPE_I64, .data = &(int64_t){2}}},
    };
    for (int i = 0; i < COUNT_OF(ways); i++) {
        struct error error = {0};
        struct work work = {&(struct team){0}, arena, .error = &error};
        struct tensor out[OUT_COUNT];
        if (make_rows(&state, ways[i], out, &work))
            check_rows(&state, text, out, &work);
        else
            REQUIRE(error.message[0]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct span rest = {(const char *)bytes, size_bytes};
    for (int i = 0; i < COUNT_OF(FILES); i++)
        put_file(FILES[i], take_part(&rest));
    struct arena arena = {0};
    struct error error = {0};
    struct text repeated = {0};
    const struct tokenizer *tokenizer = tokenizer_load(folder, size_bytes % 2, &arena, &error);
    REQUIRE(tokenizer || error.message[0]);
    for (int i = 0; i < REPEATS; i++)
        text_append(&repeated, rest.data, rest.size);
    if (tokenizer) {
        encode(tokenizer, rest, &arena);
        encode(tokenizer, (struct span){text_string(&repeated), repeated.length}, &arena);
    }
    text_free(&repeated);
    arena_free(&arena);
    return 0;
}
