/* SplitFields, which cuts each line of CSV into the `count` fields of a new last axis. */
#include "engine/ops/common/rules.h"
#include "engine/ops/strings/strings.h"

#include <inttypes.h>

struct line {
    const struct call *call;
    struct span rest;
    char delimiter;
    bool has_quotes;
};

/* Two quotes stand for one. */
static bool take_quoted(struct line *line, struct span *field)
{
    struct span text = line->rest;
    size_t end = 1, pairs = 0;
    for (; end < text.size; end++) {
        bool is_pair = text.data[end] == '"' && end + 1 < text.size && text.data[end + 1] == '"';
        if (text.data[end] == '"' && !is_pair)
            break;
        pairs += is_pair;
        end += is_pair;
    }
    if (end == text.size || (end + 1 < text.size && text.data[end + 1] != line->delimiter))
        return call_fail(line->call, "a quoted field must end with a quote");
    line->rest = span_after(text, end + 1);
    char *to = string_make(line->call, end - 1 - pairs, field);
    for (size_t i = 1; to && i < end; i += 1 + (text.data[i] == '"'))
        *to++ = text.data[i];
    return to != NULL;
}

/* Leaves the delimiter that follows it. */
static bool take_field(struct line *line, struct span *field)
{
    if (line->has_quotes && span_starts(line->rest, "\""))
        return take_quoted(line, field);
    *field = (struct span){line->rest.data, 0};
    for (; field->size < line->rest.size; field->size++) {
        char c = field->data[field->size];
        if (c == line->delimiter)
            break;
        if (c == '\n' || c == '\r' || (c == '"' && line->has_quotes))
            return call_fail(line->call, "a field with a quote or a line break must be quoted");
    }
    line->rest = span_after(line->rest, field->size);
    return true;
}

static bool split_line(struct line *line, struct span *fields, int64_t count)
{
    int64_t found = 0;
    while (line->rest.size > 0 && strchr("\r\n", *line->rest.data) && *line->rest.data)
        line->rest = span_after(line->rest, 1);
    for (bool has_more = line->rest.size > 0; has_more && found < count; found++) {
        if (!take_field(line, &fields[found]))
            return false;
        has_more = line->rest.size > 0;
        if (has_more && found + 1 == count && !attr_int(line->call->node, "has_more"))
            return call_fail(line->call, "it has more than %" PRId64 " fields", count);
        line->rest = span_after(line->rest, has_more);
    }
    return found == count ||
           call_fail(line->call, "it has %" PRId64 " fields, but must have %" PRId64, found, count);
}

static bool run_fields(const struct call *call)
{
    const struct node *node = call->node;
    int64_t count = attr_int(node, "count");
    struct line line = {call, {0}, (char)attr_int(node, "delimiter"), attr_int(node, "quotes")};
    for (int64_t i = 0, lines = tensor_count(call->in[0]); i < lines; i++) {
        struct span *fields = (struct span *)call->out[0]->data + i * count;
        line.rest = input_strings(call, 0)[i];
        if (!call_goes_on(call))
            return false;
        for (int64_t k = 0; k < count && string_is_made_up(line.rest.data); k++)
            fields[k] = line.rest;
        if (!string_is_made_up(line.rest.data) && !split_line(&line, fields, count))
            return error_wrap(call->error, "line %" PRId64, i);
    }
    return true;
}

static bool infer_fields(const struct call *call)
{
    struct shape *shape = &call->out[0]->shape;
    if (!expect_rank(call, 0, "the input", 0, MAX_RANK - 1))
        return false;
    *shape = call->in[0]->shape;
    shape->dims[shape->rank++] = attr_int(call->node, "count");
    return true;
}

const struct op fields_ops[] = {
    {"SplitFields", "s -> s", .attributes = "count:i! has_more:i! delimiter:i! quotes:i!",
     .flags = OP_INTERNAL | OP_MAKES_STRINGS, .infer = infer_fields, .run = run_fields,
     .batch_axis = batch_in_first_input},
    {0},
};
