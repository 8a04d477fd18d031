/* Operators that join the strings in each row of a ragged tensor. */
#include "engine/ops/strings/ragged.h"
#include "engine/ops/strings/strings.h"

enum { ITEMS, LENGTHS, SEPARATOR, LEFT_PAD, RIGHT_PAD };

/* A row, which for n-grams goes on at both ends. */
struct row {
    const struct span *items;
    int64_t length;
    struct span separator, left, right;
};

static struct span item_at(const struct row *row, int64_t index)
{
    return index < 0 ? row->left : index < row->length ? row->items[index] : row->right;
}

static bool join(const struct call *call, const struct row *row, int64_t first, int64_t count,
                 struct span *y)
{
    *y = count == 1 ? item_at(row, first) : span_of("");
    if (count <= 1)
        return true;
    size_t size = (count - 1) * row->separator.size;
    for (int64_t i = 0; i < count; i++)
        size += item_at(row, first + i).size;
    char *next = call_goes_on(call) ? string_make(call, size, y) : NULL;
    for (int64_t i = 0; next && i < 2 * count - 1; i++) {
        struct span piece = i % 2 ? row->separator : item_at(row, first + i / 2);
        next = piece.size ? mempcpy(next, piece.data, piece.size) : next;
    }
    return next != NULL;
}

static bool expect_strings(const struct call *call)
{
    for (int i = SEPARATOR; i < call->node->input_count; i++)
        if (!expect_one_element(call, i, "a separator or a padding"))
            return false;
    return expect_rank(call, ITEMS, "the list of items", 1, 1);
}

/* ---- JoinItems ------------------------------------------------------------------------------- */

static bool infer_join(const struct call *call)
{
    call->out[0]->shape = call->in[LENGTHS]->shape;
    return expect_strings(call);
}

static bool run_join(const struct call *call)
{
    const int64_t *lengths = ragged_lengths(call);
    if (!lengths || !call_allocate(call, 0, &call->in[LENGTHS]->shape))
        return false;
    struct row row = {input_strings(call, ITEMS), .separator = *input_strings(call, SEPARATOR)};
    for (int64_t i = 0, rows = tensor_count(call->out[0]); i < rows; row.items += lengths[i++]) {
        row.length = lengths[i];
        if (!join(call, &row, 0, row.length, (struct span *)call->out[0]->data + i))
            return false;
    }
    return true;
}

/* ---- NGrams ---------------------------------------------------------------------------------- */

enum { MAX_WIDTH = 1024 };

struct grams {
    const struct attr *widths;
    int64_t padding;  /* at each end, but always less than a width; -1 for as much as that */
    bool keeps_short; /* a row that is too short for any n-gram becomes one */
};

static int64_t padding_for(const struct grams *grams, int64_t width)
{
    return grams->padding < 0 ? width - 1 : min_i64(grams->padding, width - 1);
}

static int64_t count_of_width(const struct grams *grams, int64_t length, int64_t width)
{
    return max_i64(length + 2 * padding_for(grams, width) - width + 1, 0);
}

static int64_t count_whole(const struct grams *grams, int64_t length)
{
    int64_t count = 0;
    for (int i = 0; i < grams->widths->count; i++)
        count += count_of_width(grams, length, grams->widths->ints[i]);
    return count;
}

static bool is_short(const struct grams *grams, int64_t length)
{
    return grams->keeps_short && length > 0 && count_whole(grams, length) == 0;
}

static bool make_grams(const struct call *call, const struct grams *grams, const struct row *row,
                       struct span *y)
{
    int64_t padding = max_i64(grams->padding, 0);
    if (is_short(grams, row->length))
        return join(call, row, -padding, row->length + 2 * padding, y);
    for (int i = 0; i < grams->widths->count; i++) {
        int64_t width = grams->widths->ints[i];
        for (int64_t k = 0; k < count_of_width(grams, row->length, width); k++)
            if (!join(call, row, k - padding_for(grams, width), width, y++))
                return false;
    }
    return true;
}

static struct grams grams_of(const struct node *node)
{
    return (struct grams){attr_find(node, "widths"), attr_int(node, "padding"),
                          attr_int(node, "keeps_short")};
}

static bool import_grams(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    struct grams grams = grams_of(node);
    builder_expect_range(builder, "the number of widths", grams.widths->count, 0, MAX_WIDTH);
    builder_expect_range(builder, "the padding", grams.padding, -1, MAX_WIDTH);
    for (int i = 0; i < grams.widths->count; i++)
        builder_expect_range(builder, "the width of an n-gram", grams.widths->ints[i], 1,
                             MAX_WIDTH);
    return true;
}

static bool infer_grams(const struct call *call)
{
    call->out[ITEMS]->shape = *SHAPE(DIM_UNKNOWN);
    call->out[LENGTHS]->shape = call->in[LENGTHS]->shape;
    return expect_strings(call);
}

static bool run_grams(const struct call *call)
{
    struct grams grams = grams_of(call->node);
    const int64_t *lengths = ragged_lengths(call), rows = tensor_count(call->in[LENGTHS]);
    if (!lengths || !call_allocate(call, LENGTHS, &call->in[LENGTHS]->shape))
        return false;
    /* TensorFlow makes none of padding alone if the whole batch is empty. */
    bool is_empty = tensor_count(call->in[ITEMS]) == 0;
    int64_t *counts = call->out[LENGTHS]->data, total = 0;
    for (int64_t i = 0; i < rows; i++)
        total += counts[i] =
            is_empty ? 0 : count_whole(&grams, lengths[i]) + is_short(&grams, lengths[i]);
    if (!call_allocate(call, ITEMS, SHAPE(total)))
        return false;
    struct row row = {input_strings(call, ITEMS), 0, *input_strings(call, SEPARATOR),
                      *input_strings(call, LEFT_PAD), *input_strings(call, RIGHT_PAD)};
    struct span *y = call->out[ITEMS]->data;
    for (int64_t i = 0; i < rows && !is_empty; row.items += lengths[i], y += counts[i++]) {
        row.length = lengths[i];
        if (!make_grams(call, &grams, &row, y))
            return false;
    }
    return true;
}

/* By that exception, an empty row's padding depends on the other rows. */
static int batch_grams(const struct node *node, int input, int axis, int output)
{
    struct grams grams = grams_of(node);
    return count_whole(&grams, 0) > 0 ? BATCH_MIXED : batch_in_lengths(node, input, axis, output);
}

#define JOINS (OP_INTERNAL | OP_DYNAMIC | OP_TAKES_ITEMS | OP_MAKES_STRINGS)

const struct op join_ops[] = {
    {"JoinItems", "s l s -> s", .flags = JOINS, .infer = infer_join, .run = run_join,
     .batch_axis = batch_in_lengths},
    {"NGrams", "s l s s s -> s l", .attributes = "widths:I! padding:i=0 keeps_short:i=0",
     .flags = JOINS | OP_MAKES_ITEMS, .import = import_grams, .infer = infer_grams,
     .run = run_grams, .batch_axis = batch_grams},
    {0},
};
