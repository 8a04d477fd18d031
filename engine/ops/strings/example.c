/*
 * ParseExample, which reads features out of serialized tf.Examples where they lie.
 *
 * Its inputs are a list of those, the features' keys, and a default for each, which gives its type
 * and is empty if there is none. Each feature has two outputs. One with a `width` is [rows, width].
 * One whose width is -1 is a ragged tensor.
 */
#include "engine/base/wire.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/common/walk.h"
#include "engine/ops/strings/lookup.h"
#include "engine/ops/strings/strings.h"

#include <inttypes.h>

enum { EXAMPLES, KEYS, SLOTS, DEFAULTS };

/* ---- Examples -------------------------------------------------------------------------------- */

enum { EXAMPLE_FEATURES = 1, FEATURE_ENTRIES = 1, LIST_VALUES = 1 };
enum kind { KIND_NONE, KIND_BYTES, KIND_FLOATS, KIND_INTEGERS }; /* the fields of a Feature */
static const char *const KIND_NAMES[] = {"nothing", "strings", "floats", "integers"};

static enum kind kind_of(enum dtype dtype)
{
    return dtype == DTYPE_BYTES ? KIND_BYTES : dtype == DTYPE_F32 ? KIND_FLOATS : KIND_INTEGERS;
}

struct list {
    struct span bytes;
    enum kind kind;
};

struct parser {
    const struct call *call;
    const struct attr *widths;
    struct table keys;
    int64_t rows;
    struct list *lists; /* [rows, features] */
};

static void note_entry(const struct parser *parser, struct wire entry, struct list *row)
{
    int64_t place = table_find(&parser->keys, wire_string(entry, MAP_KEY));
    if (place < 0)
        return;
    struct wire feature = wire_message(entry, MAP_VALUE);
    struct list list = {0};
    for (struct wire_field field; wire_next(&feature, &field);)
        for (enum kind kind = KIND_BYTES; kind <= KIND_INTEGERS; kind++)
            list = field.key == WIRE_BYTES(kind) ? (struct list){field.content.rest, kind} : list;
    /* The later of two entries wins; but for a dense feature, one of no kind is no entry. */
    if (list.kind != KIND_NONE || parser->widths->ints[place] < 0)
        row[place] = list;
}

static bool note_example(const struct parser *parser, struct span bytes, struct list *row)
{
    bool is_garbled = false;
    struct wire example = {bytes, &is_garbled}, features, entry;
    while (wire_next_of(&example, EXAMPLE_FEATURES, &features))
        while (wire_next_of(&features, FEATURE_ENTRIES, &entry))
            note_entry(parser, entry, row);
    return !is_garbled;
}

/* ---- Features -------------------------------------------------------------------------------- */

#define feature_fail(parser, feature, row, format, ...)                          \
    call_fail((parser)->call, "the feature '%s' of example %" PRId64 " " format, \
              string_shown(input_strings((parser)->call, KEYS)[feature]), row, ##__VA_ARGS__)

static struct list list_at(const struct parser *parser, int feature, int64_t row)
{
    return parser->lists[row * parser->widths->count + feature];
}

/* Counts the values, and writes the first `most`. */
static bool read_values(const struct parser *parser, int feature, int64_t row, void *to,
                        int64_t most, int64_t *count)
{
    struct list list = list_at(parser, feature, row);
    enum dtype dtype = parser->call->out[2 * feature]->dtype;
    enum kind kind = kind_of(dtype);
    if (list.kind != KIND_NONE && list.kind != kind)
        return feature_fail(parser, feature, row, "has %s, but must have %s%s",
                            KIND_NAMES[list.kind], KIND_NAMES[kind],
                            kind == KIND_FLOATS && list.kind == KIND_INTEGERS
                                ? "; in JSON, write 1.0 rather than 1"
                                : "");
    bool is_garbled = false;
    *count = wire_read_list((struct wire){list.bytes, &is_garbled}, LIST_VALUES, dtype, to, most,
                            parser->call->error);
    return call_goes_on(parser->call) &&
           (!is_garbled || feature_fail(parser, feature, row, "is broken"));
}

static bool is_made_up(const struct parser *parser, int64_t row)
{
    return string_is_made_up(input_strings(parser->call, EXAMPLES)[row].data);
}

/* Made-up features are the digit that stands for their Example, or else 0 or 1 as it is. */
static void make_up(const struct parser *parser, int64_t row, const struct tensor *y, int64_t at)
{
    struct span digit = input_strings(parser->call, EXAMPLES)[row];
    if (y->dtype == DTYPE_BYTES)
        ((struct span *)y->data)[at] = digit;
    else
        tensor_set_int(y, at, *digit.data != '0');
}

static bool read_dense(const struct parser *parser, int feature, int64_t *lengths)
{
    const struct tensor *y = parser->call->out[2 * feature];
    const struct tensor *fallback = parser->call->in[DEFAULTS + feature];
    int64_t width = parser->widths->ints[feature];
    if (!call_allocate(parser->call, 2 * feature, SHAPE(parser->rows, width)))
        return false;
    for (int64_t row = 0; row < parser->rows; row++) {
        void *to = element_at(y, row * width);
        lengths[row] = width;
        if (is_made_up(parser, row)) {
            for (int64_t i = 0; i < width; i++)
                make_up(parser, row, y, row * width + i);
        } else if (list_at(parser, feature, row).kind != KIND_NONE) {
            if (!read_values(parser, feature, row, to, width, &lengths[row]))
                return false;
        } else if (tensor_count(fallback) > 0) {
            memcpy(to, fallback->data, tensor_bytes(fallback));
        } else {
            return feature_fail(parser, feature, row, "is missing, and has no default");
        }
        if (lengths[row] != width)
            return feature_fail(parser, feature, row,
                                "has %" PRId64 " values, but must have %" PRId64, lengths[row],
                                width);
    }
    return true;
}

static bool read_ragged(const struct parser *parser, int feature, int64_t *lengths)
{
    const struct tensor *y = parser->call->out[2 * feature];
    int64_t total = 0;
    for (int64_t row = 0; row < parser->rows; total += lengths[row++]) {
        if (!read_values(parser, feature, row, NULL, 0, &lengths[row]))
            return false;
        lengths[row] += is_made_up(parser, row);
    }
    if (!call_allocate(parser->call, 2 * feature, SHAPE(total)))
        return false;
    for (int64_t row = 0, at = 0; row < parser->rows; at += lengths[row++]) {
        if (is_made_up(parser, row))
            make_up(parser, row, y, at);
        else if (!read_values(parser, feature, row, element_at(y, at), lengths[row], &lengths[row]))
            return false;
    }
    return true;
}

static bool run_parse(const struct call *call)
{
    struct parser parser = {call, attr_find(call->node, "widths"),
                            table_of(call->in[KEYS], call->in[SLOTS]),
                            tensor_count(call->in[EXAMPLES])};
    int features = parser.widths->count;
    parser.lists = call_scratch(call, parser.rows, features * sizeof *parser.lists);
    if (!parser.lists)
        return false;
    for (int64_t row = 0; row < parser.rows; row++) {
        struct list *lists = memset(parser.lists + row * features, 0, features * sizeof *lists);
        if (!call_goes_on(call))
            return false;
        if (!is_made_up(&parser, row) &&
            !note_example(&parser, input_strings(call, EXAMPLES)[row], lists))
            return call_fail(call, "string %" PRId64 " is not a serialized tf.Example", row);
    }
    for (int i = 0; i < features; i++) {
        if (!call_allocate(call, 2 * i + 1, SHAPE(parser.rows)) ||
            !(parser.widths->ints[i] < 0 ? read_ragged : read_dense)(&parser, i,
                                                                     call->out[2 * i + 1]->data))
            return false;
    }
    return true;
}

static bool infer_parse(const struct call *call)
{
    const struct attr *widths = attr_find(call->node, "widths");
    if (!expect_rank(call, EXAMPLES, "the list of Examples", 1, 1))
        return false;
    int64_t rows = input_dim(call, EXAMPLES, 0);
    for (int i = 0; i < widths->count; i++) {
        int64_t width = widths->ints[i], given = call_length(call, DEFAULTS + i);
        if (dim_differ(given, 0) && dim_differ(given, width))
            return call_fail(call, "the default of feature %d does not have its shape", i);
        *call->out[2 * i] = (struct tensor){call->in[DEFAULTS + i]->dtype,
                                            width < 0 ? *SHAPE(DIM_UNKNOWN) : *SHAPE(rows, width)};
        *call->out[2 * i + 1] = (struct tensor){DTYPE_I64, *SHAPE(rows)};
    }
    return true;
}

static bool import_parse(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const struct tensor *keys = &node->inputs[KEYS]->tensor;
    struct value *slots = emit_slots(builder, keys, false);
    struct table table = table_of(keys, &slots->tensor);
    for (int i = 0; i < tensor_count(keys); i++) {
        struct span key = ((const struct span *)keys->data)[i];
        if (table_find(&table, key) != i)
            return builder_fail(builder, "it names the feature '%s' twice", string_shown(key));
        if (!dtype_in(node->inputs[DEFAULTS + i]->tensor.dtype,
                      DTYPES(F32) | DTYPES(I64) | DTYPES(BYTES)))
            return builder_fail(builder, "no Example has the type of '%s'", string_shown(key));
    }
    node_set_input(builder->graph, node, SLOTS, slots);
    return true;
}

const struct op example_ops[] = {
    {"ParseExample", "s s a? t* -> t*", .attributes = "widths:I!",
     .flags = OP_INTERNAL | OP_DYNAMIC | OP_MAKES_ITEMS, .import = import_parse,
     .infer = infer_parse, .run = run_parse, .batch_axis = batch_with_first_input},
    {0},
};
