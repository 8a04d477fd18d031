/* SplitText, which cuts strings into the items of a ragged tensor, and what ONNX makes of it. */
#include "engine/ops/strings/lookup.h"
#include "engine/ops/strings/patterns.h"
#include "engine/ops/strings/ragged.h"

#include <unistr.h>

/* Its attribute `at`. */
enum {
    AT_DELIMITER,  /* the whole of it; or if it is empty, at runs of white space, as Python does */
    AT_ANY_BYTE,   /* of the delimiter; or if it is empty, between all bytes */
    AT_CHARACTERS, /* between all of them */
    AT_MATCHES,    /* of each of the patterns in turn */
    AT_GAPS,       /* between the matches of a pattern, which are the items */
};

enum { MAX_PATTERNS = 256 };

struct splitter {
    const struct call *call;
    struct span delimiter;
    int64_t max_cuts;
    int64_t least_characters; /* of an item; a shorter one is dropped */
    bool skips_empty;
    bool is_onnx; /* its StringSplit differs from TensorFlow's at the ends of a text */
    const struct regex *const *patterns;
    int pattern_count;

    struct text items; /* spans */
    bool failed;
};

static bool goes_on(struct splitter *s)
{
    s->failed = s->failed || !call_goes_on(s->call) ||
                (s->items.failed && !error_no_memory(s->call->error));
    return !s->failed;
}

static bool is_long_enough(const struct splitter *s, struct span item)
{
    return (item.size > 0 || !s->skips_empty) &&
           (s->least_characters == 0 || span_count_characters(item) >= s->least_characters);
}

static void add(struct splitter *s, const char *data, size_t size)
{
    struct span item = {data, size};
    if (is_long_enough(s, item))
        text_append(&s->items, &item, sizeof item);
}

static size_t count_spaces(struct span text, bool are_spaces)
{
    size_t count = 0;
    while (count < text.size && !!isspace((unsigned char)text.data[count]) == are_spaces)
        count++;
    return count;
}

static void split_at_spaces(struct splitter *s, struct span text)
{
    for (int64_t cuts = 0; goes_on(s); cuts++) {
        text = span_after(text, count_spaces(text, true));
        if (text.size == 0 && (s->is_onnx || cuts != s->max_cuts))
            return;
        size_t size = cuts != s->max_cuts ? count_spaces(text, false) : text.size;
        add(s, text.data, s->is_onnx ? span_trim((struct span){text.data, size}).size : size);
        if (cuts == s->max_cuts)
            return;
        text = span_after(text, size);
    }
}

static void split_at_delimiter(struct splitter *s, struct span text)
{
    for (int64_t cuts = 0; cuts != s->max_cuts && goes_on(s); cuts++) {
        const char *found = memmem(text.data, text.size, s->delimiter.data, s->delimiter.size);
        if (!found)
            break;
        add(s, text.data, found - text.data);
        text = span_after(text, found - text.data + s->delimiter.size);
    }
    add(s, text.data, text.size);
}

static void split_at_any_byte(struct splitter *s, struct span text)
{
    size_t start = 0;
    for (size_t i = 0; text.size > 0 && i <= text.size && goes_on(s); i++) {
        if (s->delimiter.size == 0) {
            if (i < text.size)
                add(s, text.data + i, 1);
        } else if (i == text.size || memchr(s->delimiter.data, text.data[i], s->delimiter.size)) {
            add(s, text.data + start, i - start);
            start = i + 1;
        }
    }
}

static size_t character_bytes(struct span text, size_t at)
{
    return at < text.size ? string_next(span_after(text, at), &(int32_t){0}) : 1;
}

static void split_at_characters(struct splitter *s, struct span text)
{
    for (size_t at = 0, size; at < text.size && goes_on(s); at += size)
        add(s, text.data + at, size = character_bytes(text, at));
}

static void split_at_matches(struct splitter *s, struct span text, int pattern)
{
    if (pattern == s->pattern_count || !is_long_enough(s, text)) {
        add(s, text.data, text.size);
        return;
    }
    size_t start = 0;
    struct span match;
    while (goes_on(s) &&
           pattern_next(s->call, s->patterns[pattern], text, start, &match, 1, &s->failed)) {
        size_t begin = match.data - text.data;
        split_at_matches(s, (struct span){text.data + start, begin - start}, pattern + 1);
        start = begin + (match.size ?: character_bytes(text, begin));
    }
    if (start <= text.size && !s->failed)
        split_at_matches(s, span_after(text, start), pattern + 1);
}

static void split_at_gaps(struct splitter *s, struct span text, const struct regex *pattern)
{
    struct span match;
    for (size_t start = 0;
         goes_on(s) && pattern_next(s->call, pattern, text, start, &match, 1, &s->failed);) {
        size_t begin = match.data - text.data;
        add(s, match.data, match.size);
        start = begin + (match.size && is_long_enough(s, match) ? match.size
                                                                : character_bytes(text, begin));
    }
}

static void split(struct splitter *s, int at, struct span text)
{
    if (s->is_onnx && text.size == 0)
        return;
    if (!s->is_onnx && s->max_cuts == 0) {
        add(s, text.data, text.size);
        return;
    }
    switch (at) {
    case AT_DELIMITER: (s->delimiter.size ? split_at_delimiter : split_at_spaces)(s, text); break;
    case AT_ANY_BYTE: split_at_any_byte(s, text); break;
    case AT_CHARACTERS: split_at_characters(s, text); break;
    case AT_MATCHES: split_at_matches(s, text, 0); break;
    default:
        for (int i = 0; i < s->pattern_count; i++)
            split_at_gaps(s, text, s->patterns[i]);
    }
}

static int64_t item_count(const struct splitter *s)
{
    return (int64_t)(s->items.length / sizeof(struct span));
}

/* With `marks`, each row lies between STX and ETX, unless all rows are empty. */
static bool write_items(const struct splitter *s, int64_t *lengths, int64_t rows)
{
    const struct call *call = s->call;
    const struct span *items = (const struct span *)s->items.data;
    bool marks = attr_int(call->node, "marks") && item_count(s) > 0;
    if (!call_allocate(call, 0, SHAPE(item_count(s) + (marks ? 2 * rows : 0))))
        return false;
    struct span *y = call->out[0]->data;
    if (!marks && item_count(s) > 0)
        memcpy(y, items, s->items.length);
    for (int64_t row = 0; marks && row < rows; items += lengths[row], lengths[row++] += 2) {
        *y++ = span_of("\x02");
        y = mempcpy(y, items, lengths[row] * sizeof *y);
        *y++ = span_of("\x03");
    }
    return true;
}

static bool run_split(const struct call *call)
{
    const struct node *node = call->node;
    const struct attr *patterns = attr_find(node, "patterns");
    struct splitter s = {call,
                         call->in[1] ? *input_strings(call, 1) : span_of(""),
                         attr_int(node, "max_cuts"),
                         attr_int(node, "least_characters"),
                         attr_int(node, "skips_empty"),
                         attr_int(node, "is_onnx"),
                         patterns ? patterns_of(node) : NULL,
                         patterns ? patterns->count : 0};
    if (!call_allocate(call, 1, &call->in[0]->shape))
        return false;
    int at = attr_choice(node, "at");
    int64_t *lengths = call->out[1]->data, rows = tensor_count(call->in[0]);
    for (int64_t row = 0; row < rows && goes_on(&s); row++) {
        struct span text = input_strings(call, 0)[row];
        int64_t before = item_count(&s);
        if (s.least_characters > 0 && text.size && u8_check((const uint8_t *)text.data, text.size))
            s.failed = !call_fail(call, "a string is not UTF-8");
        else
            split(&s, at, text.data ? text : span_of(""));
        lengths[row] = item_count(&s) - before;
    }
    bool ok = goes_on(&s) && write_items(&s, lengths, rows);
    text_free(&s.items);
    return ok;
}

static bool import_split(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const struct attr *patterns = attr_find(node, "patterns");
    if (!patterns)
        return attr_choice(node, "at") < AT_MATCHES || builder_fail(builder, "it has no pattern");
    return expect_range(builder->error, "the number of patterns", patterns->count, 1,
                        MAX_PATTERNS) &&
           patterns_compile(builder, node, patterns->strings, patterns->count, true);
}

static bool infer_split(const struct call *call)
{
    call->out[0]->shape = *SHAPE(DIM_UNKNOWN);
    call->out[1]->shape = call->in[0]->shape;
    return expect_one_element(call, 1, "the delimiter");
}

static int batch_split(const struct node *node, int input, int axis, int output)
{
    (void)output;
    return input == 0 && !attr_int(node, "marks") ? axis : BATCH_MIXED;
}

/* ---- ONNX's, which pad their rows ------------------------------------------------------------ */

static struct value *emit_matrix(struct builder *builder, struct ragged ragged, const char *filling)
{
    return emit(builder, "PadItems", ragged.items, ragged.lengths,
                emit_string(builder, span_of(filling)));
}

static bool import_string_split(struct builder *builder, struct node *node, struct value **results)
{
    const struct attr *most = attr_find(node, "maxsplit");
    struct value *delimiter = emit_string(builder, span_of(attr_string(node, "delimiter")));
    struct ragged pieces =
        emit_ragged(builder, "SplitText",
                    ATTRS(ATTR_INT("max_cuts", most ? most->i : -1), ATTR_INT("is_onnx", 1)),
                    VALUES(node->inputs[0], delimiter));
    results[0] = emit_matrix(builder, pieces, "");
    results[1] = pieces.lengths;
    return true;
}

static bool import_tokenizer(struct builder *builder, struct node *node, struct value **results)
{
    const struct attr *separators = attr_find(node, "separators");
    const char *token = attr_string(node, "tokenexp");
    if (separators ? separators->count == 0 : !*token)
        return builder_fail(builder, "it needs either 'separators' or 'tokenexp'");
    builder_expect_range(builder, "mincharnum", attr_int(node, "mincharnum"), 1, INT64_MAX);
    struct attr patterns = {"patterns", ATTR_KIND_STRINGS, separators ? separators->count : 1,
                            .strings = separators ? separators->strings : &token};
    bool is_by_character = patterns.count == 1 && !strcmp(*patterns.strings, separators ? "" : ".");
    const struct attr *attrs = ATTRS(ATTR_STRING("at", is_by_character ? "characters"
                                                       : separators    ? "matches"
                                                                       : "gaps"),
                                     ATTR_INT("least_characters", attr_int(node, "mincharnum")),
                                     ATTR_INT("marks", attr_int(node, "mark")),
                                     is_by_character ? (struct attr){0} : patterns);
    results[0] = emit_matrix(builder, emit_ragged(builder, "SplitText", attrs, node->inputs, 1),
                             attr_string(node, "pad_value"));
    return true;
}

const struct op split_ops[] = {
    {"SplitText", "s s? -> s l",
     .attributes = "at:s=delimiter|any_byte|characters|matches|gaps patterns:S max_cuts:i=-1 "
                   "least_characters:i=0 skips_empty:i=0 is_onnx:i=0 marks:i=0 ~compiled:t",
     .flags = OP_INTERNAL | OP_DYNAMIC | OP_MAKES_ITEMS, .import = import_split,
     .infer = infer_split, .run = run_split, .batch_axis = batch_split},
    {"StringSplit", "s -> s l", .attributes = "delimiter:s maxsplit:i",
     .import = import_string_split},
    {"com.microsoft.Tokenizer", "s -> s",
     .attributes = "mark:i! mincharnum:i! pad_value:s! separators:S tokenexp:s",
     .import = import_tokenizer},
    {0},
};
