/* TfIdfVectorizer, which counts the n-grams of a pool in rows of tokens. */
#include "engine/ops/common/expect.h"
#include "engine/ops/common/order.h"
#include "engine/ops/lowering.h"
#include "engine/ops/strings/lookup.h"
#include "engine/ops/strings/ragged.h"

#include <inttypes.h>
#include <string.h>

enum { MODE_TF, MODE_IDF, MODE_TF_IDF };

/* The n-grams of one length, and the column of the result that counts each. */
struct section {
    int64_t n, count;
    const int64_t *grams, *columns;
};

/* From the section for n - 1, or a zeroed one. False after the last. */
static bool next_section(const struct node *node, struct section *section)
{
    const struct attr *starts = attr_find(node, "ngram_counts"),
                      *pool = attr_find(node, "pool_int64s");
    int64_t n = ++section->n;
    if (n > starts->count)
        return false;
    section->columns =
        n == 1 ? attr_find(node, "ngram_indexes")->ints : section->columns + section->count;
    section->grams = pool->ints + starts->ints[n - 1];
    section->count =
        ((n < starts->count ? starts->ints[n] : pool->count) - starts->ints[n - 1]) / n;
    return true;
}

static int64_t column_count(const struct node *node)
{
    const struct attr *columns = attr_find(node, "ngram_indexes");
    int64_t count = 0;
    for (int i = 0; i < columns->count; i++)
        count = max_i64(count, columns->ints[i] + 1);
    return count;
}

static bool check_pool(struct builder *builder, const struct node *node)
{
    const struct attr *starts = attr_find(node, "ngram_counts"),
                      *weights = attr_find(node, "weights");
    const struct attr *columns = attr_find(node, "ngram_indexes");
    int64_t end = attr_find(node, "pool_int64s")->count, grams = 0;
    for (int n = starts->count; n > 0; end = starts->ints[--n]) {
        if (!expect_range(builder->error, "an entry of ngram_counts", starts->ints[n - 1], 0, end))
            return false;
        if ((end - starts->ints[n - 1]) % n != 0)
            return builder_fail(builder, "the pool ends its %d-grams in the middle of one", n);
        grams += (end - starts->ints[n - 1]) / n;
    }
    if (grams == 0 || grams != columns->count)
        return builder_fail(builder, "the pool has %" PRId64 " n-grams, and ngram_indexes has %d",
                            grams, columns->count);
    int64_t most = weights && weights->count ? weights->count - 1 : MAX_ELEMENTS;
    for (int i = 0; i < columns->count; i++)
        if (!expect_range(builder->error, "an entry of ngram_indexes", columns->ints[i], 0, most))
            return false;
    return true;
}

/* Sorts each section of the pool by its bits, so that a run can search it. */
static void sort_pool(struct graph *graph, struct node *node)
{
    struct attr pool = *attr_find(node, "pool_int64s"), columns = *attr_find(node, "ngram_indexes");
    int64_t *new_pool = arena_new(graph->arena, int64_t, pool.count);
    int64_t *new_columns = arena_new(graph->arena, int64_t, columns.count);
    int64_t *order = arena_new(graph->arena, int64_t, columns.count);
    for (struct section s = {0}; next_section(node, &s);) {
        order_least(order, s.count, (const uint64_t *)s.grams, s.count, s.n, NULL);
        for (int64_t i = 0; i < s.count; i++) {
            memcpy(new_pool + (s.grams - pool.ints) + i * s.n, s.grams + order[i] * s.n,
                   s.n * sizeof *s.grams);
            new_columns[s.columns - columns.ints + i] = s.columns[order[i]];
        }
    }
    attr_set(graph, node, ATTR_INTS("pool_int64s", new_pool, pool.count));
    attr_set(graph, node, ATTR_INTS("ngram_indexes", new_columns, columns.count));
}

/* Each string stands for its first place in the pool. */
static void number_strings(struct builder *builder, struct node *node)
{
    struct graph *graph = builder->graph;
    struct value *keys = emit_strings(builder, attr_find(node, "pool_strings"));
    struct table table =
        table_of(&keys->tensor, &emit_slots(builder, &keys->tensor, false)->tensor);
    int count = (int)tensor_count(&keys->tensor);
    int64_t *pool = arena_new(graph->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        pool[i] = table_find(&table, ((const struct span *)keys->tensor.data)[i]);
    attr_set(graph, node, ATTR_INTS("pool_int64s", pool, count));
    attr_remove(node, "pool_strings");

    /* Padding that is in no n-gram changes no count, and without it requests can be merged. */
    struct value *x = node->inputs[0], *filling = NULL;
    struct ragged tokens = ragged_under_padding(builder, x, &filling);
    if (tokens.items && value_is_constant(filling) &&
        table_find(&table, *(const struct span *)filling->tensor.data) < 0) {
        node_set_input(graph, node, 1, tokens.lengths);
        x = tokens.items;
    }
    node_set_input(graph, node, 0, emit(builder, "Find", x, keys));
}

static bool import_ngrams(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    bool takes_strings = node->inputs[0]->tensor.dtype == DTYPE_BYTES;
    if (!attr_find(node, takes_strings ? "pool_strings" : "pool_int64s"))
        return builder_fail(builder, "it has no pool of its input's type");
    if (takes_strings)
        number_strings(builder, node);
    int64_t shortest = attr_int(node, "min_gram_length");
    if (!expect_range(builder->error, "min_gram_length", shortest, 1, INT32_MAX) ||
        !expect_range(builder->error, "max_gram_length", attr_int(node, "max_gram_length"),
                      shortest, INT32_MAX) ||
        !expect_range(builder->error, "max_skip_count", attr_int(node, "max_skip_count"), 0,
                      INT32_MAX) ||
        !check_pool(builder, node))
        return false;
    sort_pool(builder->graph, node);
    return true;
}

static bool infer_ngrams(const struct call *call)
{
    if (!expect_rank(call, 0, "X", 1, 2))
        return false;
    if (call->in[0]->dtype == DTYPE_BYTES)
        return call_fail(call, "strings are counted only where the type is known at load");
    struct shape *to = &call->out[0]->shape;
    *to = call->in[1] ? *SHAPE(call_length(call, 1), 0) : call->in[0]->shape;
    to->dims[to->rank - 1] = column_count(call->node);
    return true;
}

/* The column for the n-gram whose tokens lie `step` apart from `at` on, or -1. */
static int64_t find_column(const struct section *s, const struct tensor *x, int64_t at,
                           int64_t step)
{
    for (int64_t low = 0, high = s->count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        int sign = 0;
        for (int64_t i = 0; sign == 0 && i < s->n; i++) {
            uint64_t token = tensor_get_int(x, at + i * step), gram = s->grams[middle * s->n + i];
            sign = order_compare(&token, &gram, 1);
        }
        if (sign == 0)
            return s->columns[middle];
        if (sign < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

static bool count_row(const struct call *call, int64_t start, int64_t length, float *counts)
{
    const struct node *node = call->node;
    for (struct section s = {0};
         next_section(node, &s) && s.n <= attr_int(node, "max_gram_length");) {
        if (s.n < attr_int(node, "min_gram_length"))
            continue;
        int64_t widest = s.n == 1 ? 1 : attr_int(node, "max_skip_count") + 1;
        for (int64_t step = 1; step <= widest && (s.n - 1) * step < length; step++) {
            if (!call_goes_on(call))
                return false;
            for (int64_t i = 0; i + (s.n - 1) * step < length; i++) {
                int64_t column = find_column(&s, call->in[0], start + i, step);
                if (column >= 0)
                    counts[column]++;
            }
        }
    }
    return true;
}

static bool run_ngrams(const struct call *call)
{
    const struct tensor *x = call->in[0], *y = call->out[0];
    const struct attr *weights = attr_find(call->node, "weights");
    int last = y->shape.rank - 1, mode = attr_choice(call->node, "mode");
    int64_t columns = y->shape.dims[last], start = 0;
    const int64_t *lengths = call->in[1] ? ragged_lengths(call) : NULL;
    if (call->in[1] && !lengths)
        return false;
    memset(y->data, 0, tensor_bytes(y));
    for (int64_t row = 0; row < shape_span(&y->shape, 0, last); row++) {
        float *counts = (float *)y->data + row * columns;
        int64_t length = lengths ? lengths[row] : x->shape.dims[last];
        if (!count_row(call, start, length, counts))
            return false;
        start += length;
        for (int64_t i = 0; mode != MODE_TF && i < columns; i++) {
            float weight = weights && weights->count ? weights->floats[i] : 1;
            if (counts[i] > 0)
                counts[i] = mode == MODE_IDF ? weight : counts[i] * weight;
        }
    }
    return true;
}

static int batch_ngrams(const struct node *node, int input, int axis, int output)
{
    (void)output;
    return input == 1 || axis < value_rank(node->inputs[input]) - 1 ? axis : BATCH_MIXED;
}

const struct op tf_idf_ops[] = {
    {"TfIdfVectorizer", "T ~l? -> f", .types = {DTYPES(I32) | DTYPES(I64) | DTYPES(BYTES)},
     .attributes = "mode:s=TF|IDF|TFIDF min_gram_length:i! max_gram_length:i! max_skip_count:i! "
                   "ngram_counts:I! ngram_indexes:I! pool_int64s:I pool_strings:S weights:F",
     .flags = OP_TAKES_ITEMS, .import = import_ngrams, .infer = infer_ngrams, .run = run_ngrams,
     .batch_axis = batch_ngrams},
    {0},
};
