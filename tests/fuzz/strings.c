/*
 * The parsers that are operators, and those that lead to them. The first byte picks one, and the
 * rest is its input. An operator runs because its input is a constant, which the builder folds.
 */
#include "engine/image/file.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"
#include "engine/ops/strings/lookup.h"
#include "engine/ops/strings/ragged.h"
#include "server/commands/vet/replay.h"
#include "server/protocol/tfserving/example_writer.h"
#include "tests/fuzz/fuzz.h"

enum { EXAMPLE, JSON, RECORDS, IMAGE, FIELDS, TEXT, PATTERN, PARSER_COUNT };
enum { LIMIT_BYTES = 4 << 20 };

struct attempt {
    int parser, option;
    struct span input;
    struct builder builder;
    struct arena arena;
};

/* The input is not copied, so that a read past its end shows. */
static struct value *emit_input(struct builder *builder, struct span input)
{
    struct value *list = graph_add_constant(builder->graph, DTYPE_BYTES, SHAPE(1));
    *(struct span *)list->tensor.data = input;
    return list;
}

/* Whether it is an Example with these features, or with none of them. */
static bool parse_example(struct builder *builder, struct span example, const char *const keys[6])
{
    static const enum dtype types[] = {DTYPE_F32, DTYPE_I64, DTYPE_BYTES};
    struct value *inputs[9] = {emit_input(builder, example),
                               emit_strings(builder, &(struct attr){.count = 6, .strings = keys})};
    for (int i = 0; i < 6; i++) {
        inputs[3 + i] = graph_add_constant(builder->graph, types[i % 3], SHAPE(i < 3 ? 2 : 0));
        memset(inputs[3 + i]->tensor.data, 0, tensor_bytes(&inputs[3 + i]->tensor));
    }
    const struct attr *attrs = ATTRS(ATTR_INTS("widths", ((int64_t[]){2, 2, 2, -1, -1, -1}), 6));
    return value_is_constant(emit_node(builder, "ParseExample", attrs, inputs, 9, 12)[0]);
}

static const char *const KEYS[] = {"f", "i", "s", "fs", "is", "ss"};
static const char *const ABSENT[] = {"absent1", "absent2", "absent3",
                                     "absent4", "absent5", "absent6"};

static void write_example(struct attempt *attempt)
{
    struct text text = {0};
    struct arena strings = {0};
    struct scanner scanner = scan_start(attempt->input, 8, &strings, &(struct error){0});
    if (example_write(&text, &scanner, "it", LIMIT_BYTES)) {
        struct span example = {text.data, text.length};
        parse_example(&attempt->builder, example, KEYS);
        REQUIRE(span_contains(example, "absent") ||
                parse_example(&attempt->builder, example, ABSENT));
    }
    text_free(&text);
    arena_free(&strings);
}

static void read_text(struct builder *builder, struct value *x, int option)
{
    static const char *const LETTERS[] = {"ascii", "simple", "full"};
    static const char *const CUTS[] = {"delimiter", "any_byte", "characters"};
    static const enum dtype NUMBERS[] = {DTYPE_F32, DTYPE_I32, DTYPE_U64};
    int way = option % 3;
    emit_with(builder, option % 2 ? "UpperCase" : "LowerCase",
              ATTRS(ATTR_STRING("letters", LETTERS[way])), x);
    emit_with(builder, "ParseNumber",
              ATTRS(ATTR_INT("to", NUMBERS[way]), ATTR_INT("as_cast", option % 2)), x);
    emit_with(builder, "Substring", ATTRS(ATTR_INT("in_characters", option % 2)), x,
              emit_int(builder, way - 2), emit_int(builder, option - 1));
    emit(builder, "DecodeBase64", x);
    struct value *separator = emit_string(builder, span_of(option % 2 ? "" : ", "));
    struct ragged pieces =
        emit_ragged(builder, "SplitText",
                    ATTRS(ATTR_STRING("at", CUTS[way]), ATTR_INT("max_cuts", option / 6 - 1)),
                    VALUES(x, separator));
    emit_with(builder, "CodePoint", ATTRS(ATTR_INT("replacement", '?')), pieces.items);
    emit_ragged(builder, "NGrams",
                ATTRS(ATTR_INTS("widths", ((int64_t[]){2, 5}), 2), ATTR_INT("padding", way - 1),
                      ATTR_INT("keeps_short", 1)),
                VALUES(pieces.items, pieces.lengths, separator, separator, separator));
}

/* A pattern, a rewrite and a text, with a NUL after each of the first two. */
static void use_pattern(struct builder *builder, struct span input, int option)
{
    const char *pattern = input.data, *rewrite = memchr(input.data, 0, input.size);
    const char *end = input.data + input.size;
    const char *text = rewrite ? memchr(rewrite + 1, 0, end - rewrite - 1) : NULL;
    if (!text || rewrite - pattern > 40 || strchr(pattern, '{')) /* or RE2 would take the time */
        return;
    struct value *x = emit_input(builder, (struct span){text + 1, end - text - 1});
    emit_ragged(builder, "SplitText",
                ATTRS(ATTR_STRING("at", option % 2 ? "matches" : "gaps"),
                      {"patterns", ATTR_KIND_STRINGS, 1, .strings = &pattern}),
                &x, 1);
    emit_with(builder, "RegexReplace",
              ATTRS(ATTR_STRING("pattern", pattern), ATTR_STRING("rewrite", rewrite + 1)), x);
}

static bool parse(void *context)
{
    static const enum dtype PIXELS[] = {DTYPE_U8, DTYPE_U16, DTYPE_F32};
    static const int CHANNELS[] = {0, 1, 3, 4};
    struct attempt *attempt = context;
    struct builder *builder = &attempt->builder;
    builder->graph = graph_create(&attempt->arena, LIMIT_BYTES);
    struct value *x = emit_input(builder, attempt->input);
    int option = attempt->option;
    struct logged_request request;
    switch (attempt->parser) {
    case EXAMPLE: parse_example(builder, attempt->input, KEYS); break;
    case JSON: write_example(attempt); break;
    case RECORDS:
        for (struct span rest = attempt->input; replay_take(&rest, &request, builder->error);)
            emit_string(builder, request.message);
        break;
    case IMAGE:
        emit_with(builder, "DecodeImage",
                  ATTRS(ATTR_INT("channels", CHANNELS[option % 4]),
                        ATTR_INT("to", PIXELS[option % 3]),
                        ATTR_INT("shrink", 1 << option / 12 % 3), ATTR_INT("fancy", option % 5)),
                  x);
        break;
    case FIELDS:
        emit_with(builder, "SplitFields",
                  ATTRS(ATTR_INT("count", 3), ATTR_INT("has_more", option % 2),
                        ATTR_INT("delimiter", ','), ATTR_INT("quotes", option % 3)),
                  x);
        break;
    case TEXT: read_text(builder, x, option); break;
    default: use_pattern(builder, attempt->input, option);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    if (size_bytes == 0)
        return 0;
    image_set_max_pixels(1 << 16);
    struct error error = {0};
    struct attempt attempt = {bytes[0] % PARSER_COUNT,
                              bytes[0] / PARSER_COUNT,
                              {(const char *)bytes + 1, size_bytes - 1},
                              {.error = &error}};
    if (attempt.parser == JSON)
        attempt.input.data = arena_copy(&attempt.arena, attempt.input.data, attempt.input.size);
    arena_guard(&attempt.arena, parse, &attempt, &error);
    graph_release(attempt.builder.graph);
    arena_free(&attempt.arena);
    return 0;
}
