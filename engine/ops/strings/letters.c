/* Operators that know of letters: case, white space, stop words and code points. */
#include "engine/ops/strings/lookup.h"
#include "engine/ops/strings/strings.h"

#include <stdlib.h>
#include <unicase.h>
#include <unistr.h>

/* ---- Case ------------------------------------------------------------------------------------ */

/* Which letters change: a character for a character, as towlower does it; or as ICU does. */
enum { LETTERS_ASCII, LETTERS_SIMPLE, LETTERS_FULL };

struct casing {
    bool is_upper;
    int letters;
};

static bool is_ascii(struct span text)
{
    uint8_t bits = 0;
    for (size_t i = 0; i < text.size; i++)
        bits |= text.data[i];
    return bits < 0x80;
}

static bool change_ascii(const struct call *call, bool is_upper, struct span x, struct span *y)
{
    char *to = string_make(call, x.size, y), first = is_upper ? 'a' : 'A';
    for (size_t i = 0; to && i < x.size; i++)
        to[i] = (char)(x.data[i] ^ ((uint8_t)(x.data[i] - first) < 26 ? 'a' ^ 'A' : 0));
    return to != NULL;
}

static bool change_simply(const struct call *call, bool is_upper, struct span x, struct span *y)
{
    /* The most that a character grows by is from two bytes to three. */
    uint8_t *to = (uint8_t *)string_make(call, x.size + x.size / 2, y);
    for (y->size = 0; to && x.size > 0;) {
        int32_t character;
        x = span_after(x, string_next(x, &character));
        if (character == NO_CHARACTER)
            return call_fail(call, "a string is not UTF-8");
        y->size += u8_uctomb(to + y->size, (is_upper ? uc_toupper : uc_tolower)(character), 4);
    }
    return to != NULL;
}

/* The library would replace what is no character too, but fewer times than ICU. */
static size_t repair(struct span x, uint8_t *to)
{
    size_t size = 0;
    for (int32_t character; x.size > 0;) {
        x = span_after(x, string_next(x, &character));
        size +=
            u8_uctomb(to + size, character == NO_CHARACTER ? REPLACEMENT_CHARACTER : character, 4);
    }
    return size;
}

static bool change_fully(const struct call *call, bool is_upper, struct span x, struct span *y)
{
    /* No byte becomes more than three, whether it is replaced or changed. */
    size_t depth = call->workspace->stack_depth_bytes, size = 3 * x.size + 4;
    uint8_t *room = call_scratch(call, (int64_t)size, 2);
    if (!room)
        return false;
    uint8_t *valid = room + size;
    uint8_t *changed =
        (is_upper ? u8_toupper : u8_tolower)(valid, repair(x, valid), NULL, NULL, room, &size);
    bool ok = changed ? string_keep(call, (struct span){(char *)changed, size}, y)
                      : error_no_memory(call->error);
    if (changed != room) /* it takes memory of its own only if the result does not fit */
        free(changed);
    workspace_pop(call->workspace, depth);
    return ok;
}

static bool change_case(const struct call *call, const void *context, struct span x, void *y)
{
    const struct casing *casing = context;
    if (casing->letters == LETTERS_FULL) /* TensorFlow gives ICU a C string */
        x.size = strnlen(x.data, x.size);
    if (casing->letters == LETTERS_ASCII || is_ascii(x))
        return change_ascii(call, casing->is_upper, x, y);
    return (casing->letters == LETTERS_SIMPLE ? change_simply
                                              : change_fully)(call, casing->is_upper, x, y);
}

static bool run_case(const struct call *call)
{
    const struct node *node = call->node;
    return strings_map(call, change_case,
                       &(struct casing){node->op->variant, attr_choice(node, "letters")});
}

/* ---- StringNormalizer ------------------------------------------------------------------------ */

enum { ACTION_NONE, ACTION_LOWER, ACTION_UPPER };

/* What is left of the last axis; where nothing is, one empty string. */
static struct value *emit_kept(struct builder *builder, struct value *x, struct value *is_dropped)
{
    struct value *all = emit_int(builder, -1);
    struct value *is_kept = emit(builder, "Not", emit(builder, "Reshape", is_dropped, all));
    struct value *is_none = emit(builder, "Not", emit(builder, "ReduceMax", is_kept));
    struct value *blank = emit(builder, "Reshape", emit_string(builder, span_of("")), all);
    struct value *list = emit(builder, "Reshape", x, emit_dim(builder, x, -1)); /* of one row */
    struct value *kept = emit(builder, "Compress", emit_concat(builder, 0, VALUES(list, blank)),
                              emit_concat(builder, 0, VALUES(is_kept, is_none)));
    return value_rank(x) == 2 ? emit_unsqueeze(builder, kept, INTS(0)) : kept;
}

static bool import_normalizer(struct builder *builder, struct node *node, struct value **results)
{
    struct span locale = span_of(attr_string(node, "locale"));
    if (span_starts(locale, "tr") || span_starts(locale, "az"))
        return builder_refuse(builder, "the locale '%.*s' is not supported; export with another",
                              SPAN_QUOTE(locale));
    bool is_c = span_is(locale, "C") || span_is(locale, "POSIX");
    const struct attr *letters = ATTRS(ATTR_STRING("letters", is_c ? "ascii" : "simple"));
    struct value *x = node->inputs[0];
    int action = attr_choice(node, "case_change_action");
    const char *change = action == ACTION_UPPER ? "UpperCase" : "LowerCase";
    results[0] = action == ACTION_NONE ? x : emit_with(builder, change, letters, x);

    const struct attr *stops = attr_find(node, "stopwords");
    if (!stops || stops->count == 0)
        return true;
    if (!builder_needs_rank(builder, x, "X"))
        return false;
    struct value *keys = emit_strings(builder, stops);
    if (!attr_int(node, "is_case_sensitive")) {
        x = emit_with(builder, "LowerCase", letters, x);
        for (int i = 0; i < stops->count && !builder->failed; i++) { /* each is folded at once */
            struct span *key = (struct span *)keys->tensor.data + i;
            struct value *changed =
                emit_with(builder, "LowerCase", letters, emit_string(builder, *key));
            if (!value_is_constant(changed))
                return builder_refuse(builder, "stop word %d is too long, or is not UTF-8", i);
            *key = *(const struct span *)changed->tensor.data;
        }
    }
    struct value *is_stop = emit(builder, "GreaterOrEqual", emit(builder, "Find", x, keys),
                                 emit_scalar(builder, DTYPE_I64, 0));
    results[0] = emit_kept(builder, results[0], is_stop);
    return true;
}

/* ---- White space and code points ------------------------------------------------------------- */

static bool strip(const struct call *call, const void *context, struct span x, void *y)
{
    (void)call, (void)context;
    *(struct span *)y = span_trim(x);
    return true;
}

static bool run_strip(const struct call *call)
{
    return strings_map(call, strip, NULL);
}

/* A `replacement` below 0 makes an error of what is no character. */
static bool replace(const struct call *call, int32_t *character)
{
    *character = (int32_t)attr_int(call->node, "replacement");
    return *character >= 0 || call_fail(call, "a string is not valid Unicode");
}

static bool read_code_point(const struct call *call, const void *context, struct span x, void *y)
{
    int32_t *character = y;
    *character = NO_CHARACTER;
    if (x.size > 0)
        string_next(x, character);
    bool is_control = *(const bool *)context && *character < ' ';
    return (*character != NO_CHARACTER && !is_control) || replace(call, character);
}

static bool run_code_point(const struct call *call)
{
    return strings_map(call, read_code_point, &(bool){attr_int(call->node, "replaces_controls")});
}

static bool is_character(int32_t code)
{
    bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    bool is_reserved = (code >= 0xFDD0 && code <= 0xFDEF) || (code & 0xFFFE) == 0xFFFE;
    return code >= 0 && code <= 0x10FFFF && !is_surrogate && !is_reserved;
}

static bool run_character(const struct call *call)
{
    struct span *y = call->out[0]->data;
    for (int64_t i = 0, count = tensor_count(call->in[0]); i < count; i++) {
        int32_t code = ((const int32_t *)call->in[0]->data)[i];
        uint8_t bytes[4];
        if (!call_goes_on(call) || (!is_character(code) && !replace(call, &code)))
            return false;
        size_t size = max_i64(u8_uctomb(bytes, code, sizeof bytes), 0);
        if (!string_keep(call, (struct span){(char *)bytes, size}, &y[i]))
            return false;
    }
    return true;
}

#define CASE(name, is_upper)                                                                \
    {                                                                                       \
        name, "s -> s", .attributes = "letters:s=ascii|simple|full", .variant = (is_upper), \
                        .flags = MAPS | OP_MAKES_STRINGS, .run = run_case                   \
    }

const struct op letters_ops[] = {
    {"StringNormalizer", "s -> s",
     .attributes = "case_change_action:s=NONE|LOWER|UPPER is_case_sensitive:i=0 locale:s "
                   "stopwords:S",
     .import = import_normalizer},
    CASE("LowerCase", false),
    CASE("UpperCase", true),
    {"Strip", "s -> s", .flags = MAPS, .run = run_strip},
    {"CodePoint", "s -> w", .attributes = "replacement:i! replaces_controls:i=0", .flags = MAPS,
     .run = run_code_point},
    {"Character", "w -> s", .attributes = "replacement:i!", .flags = MAPS | OP_MAKES_STRINGS,
     .run = run_character},
    {0},
};
