#include "engine/ops/fused/fused_attention.h"

#include "engine/graph/op.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"

#include <math.h>

static const int64_t *perm_of(const struct node *node, enum attention_part part)
{
    static const char *const names[] = {"q_perm", "k_perm", "v_perm", NULL, "y_perm"};
    return attr_find(node, names[part])->ints;
}

static int64_t length_of(const struct call *call, enum attention_part part, int axis)
{
    int64_t length = call->in[part]->shape.dims[axis];
    return axis == attr_int(call->node, "joined_axis") && dim_is_constant(length) ? length / 3
                                                                                  : length;
}

/* The shapes after the inputs' Transposes and before the result's; the mask's is the scores'. */
static bool shapes_of(const struct call *call, struct shape shapes[ATTENTION_PARTS])
{
    int rank = attr_find(call->node, "y_perm")->count, row = rank - 2, column = rank - 1;
    for (int part = ATTENTION_Q; part <= ATTENTION_V; part++) {
        if (!expect_rank(call, part, "an operand", rank, rank))
            return false;
        shapes[part].rank = rank;
        for (int i = 0; i < rank; i++)
            shapes[part].dims[i] = length_of(call, part, (int)perm_of(call->node, part)[i]);
    }
    struct shape q = shapes[ATTENTION_Q], k = shapes[ATTENTION_K], v = shapes[ATTENTION_V];
    struct shape *scores = &shapes[ATTENTION_MASK], *y = &shapes[ATTENTION_Y];
    const struct tensor *mask = call->in[ATTENTION_MASK];
    bool fits = !dim_differ(q.dims[column], k.dims[row]);
    q.dims[column] = k.dims[row] = 1;
    fits = fits && shape_broadcast(&q, &k, scores) &&
           (!mask || (mask->shape.rank <= rank && shape_broadcast(scores, &mask->shape, scores))) &&
           !dim_differ(scores->dims[column], v.dims[row]);
    if (fits) {
        *y = *scores;
        y->dims[column] = v.dims[row] = 1;
    }
    if (!fits || !shape_broadcast(y, &v, y))
        return call_fail(call, "the queries %s, keys %s, values %s and mask %s do not fit together",
                         shape_string(&shapes[ATTENTION_Q]), shape_string(&shapes[ATTENTION_K]),
                         shape_string(&shapes[ATTENTION_V]),
                         mask ? shape_string(&mask->shape) : "[]");
    return true;
}

static bool infer(const struct call *call)
{
    struct shape shapes[ATTENTION_PARTS], *y = &call->out[0]->shape;
    if (!shapes_of(call, shapes))
        return false;
    y->rank = shapes[ATTENTION_Y].rank;
    for (int i = 0; i < y->rank; i++)
        y->dims[i] = shapes[ATTENTION_Y].dims[perm_of(call->node, ATTENTION_Y)[i]];
    return true;
}

struct fused_attention fused_attention_of(const struct call *call)
{
    struct shape shapes[ATTENTION_PARTS] = {0};
    shapes_of(call, shapes);
    int rank = call->out[0]->shape.rank;
    struct fused_attention attention = {
        shapes[ATTENTION_Y],
        shapes[ATTENTION_Y].dims[rank - 2],
        shapes[ATTENTION_Q].dims[rank - 1],
        shapes[ATTENTION_MASK].dims[rank - 1],
        shapes[ATTENTION_Y].dims[rank - 1],
        attr_float(call->node, "scale"),
        attr_int(call->node, "nan_to_zero"),
        attr_int(call->node, "per_text"),
    };
    attention.heads.rank -= 2;
    for (int part = ATTENTION_Q; part <= ATTENTION_V; part++) {
        struct view dense = view_dense(&call->in[part]->shape);
        int joined = (int)attr_int(call->node, "joined_axis");
        if (joined >= 0)
            attention.views[part].start =
                part * length_of(call, part, joined) * dense.strides[joined];
        for (int i = 0; i < rank; i++)
            if (shapes[part].dims[i] != 1)
                attention.views[part].strides[i] = dense.strides[perm_of(call->node, part)[i]];
    }
    if (call->in[ATTENTION_MASK])
        attention.views[ATTENTION_MASK] =
            view_broadcast(&call->in[ATTENTION_MASK]->shape, &shapes[ATTENTION_MASK]);
    struct view dense = view_dense(&call->out[0]->shape);
    for (int i = 0; i < rank; i++)
        attention.views[ATTENTION_Y].strides[perm_of(call->node, ATTENTION_Y)[i]] =
            dense.strides[i];
    return attention;
}

int attention_text_count(const struct fused_attention *attention, const struct call *call)
{
    return attention->is_per_text && call->pack ? call->pack->count : 1;
}

struct attention_text attention_text(const struct fused_attention *attention,
                                     const struct call *call, int index)
{
    if (attention_text_count(attention, call) == 1)
        return (struct attention_text){0, attention->queries, attention->keys};
    int64_t length = pack_length(call->pack, index);
    return (struct attention_text){call->pack->starts[index], length, length};
}

struct attention_matrix attention_text_matrix(const struct fused_attention *attention,
                                              enum attention_part part, struct attention_text text,
                                              int64_t head)
{
    const struct shape *heads = &attention->heads;
    const int64_t *strides = attention->views[part].strides;
    struct attention_matrix matrix = {attention->views[part].start, strides[heads->rank],
                                      strides[heads->rank + 1]};
    if (part != ATTENTION_K)
        matrix.offset += text.start * matrix.row_stride;
    if (part == ATTENTION_K || part == ATTENTION_MASK)
        matrix.offset += text.start * matrix.column_stride;
    for (int i = heads->rank - 1; i >= 0; head /= heads->dims[i--])
        matrix.offset += head % heads->dims[i] * strides[i];
    return matrix;
}

double attention_score_count(const struct fused_attention *attention, const struct call *call)
{
    double count = 0;
    for (int i = 0; i < attention_text_count(attention, call); i++) {
        struct attention_text text = attention_text(attention, call, i);
        count += (double)text.queries * (double)text.keys;
    }
    return count * (double)shape_count(&attention->heads);
}

static int64_t place(const struct attention_matrix *matrix, int64_t row, int64_t column)
{
    return matrix->offset + row * matrix->row_stride + column * matrix->column_stride;
}

/* Each step is rounded as its own node would be: a mask of -1e9 leaves nothing of a small score. */
static void weigh_keys(const struct call *call, const struct fused_attention *attention,
                       const struct attention_matrix *at, int64_t query, int64_t keys,
                       double *weights)
{
    const struct tensor *q = call->in[ATTENTION_Q], *k = call->in[ATTENTION_K];
    const struct tensor *mask = call->in[ATTENTION_MASK];
    double largest = -INFINITY, sum = 0;
    for (int64_t key = 0; key < keys; key++) {
        double score = 0;
        for (int64_t i = 0; i < attention->depth; i++)
            score += tensor_get(q, place(&at[ATTENTION_Q], query, i)) *
                     tensor_get(k, place(&at[ATTENTION_K], i, key));
        score = (float)(score * attention->scale);
        if (mask)
            score += tensor_get(mask, place(&at[ATTENTION_MASK], query, key));
        weights[key] = (float)score;
        largest = fmax(largest, weights[key]);
    }
    for (int64_t key = 0; key < keys; key++)
        sum += weights[key] = exp(weights[key] - largest);
    for (int64_t key = 0; key < keys; key++)
        weights[key] = attention->nan_to_zero && isnan(sum) ? 0 : (float)(weights[key] / sum);
}

static bool run_text(const struct call *call, const struct fused_attention *attention,
                     struct attention_text text, double *weights)
{
    const struct tensor *v = call->in[ATTENTION_V];
    for (int64_t row = 0; row < shape_count(&attention->heads) * text.queries; row++) {
        if (!call_goes_on(call))
            return false;
        struct attention_matrix at[ATTENTION_PARTS];
        for (int part = 0; part < ATTENTION_PARTS; part++)
            at[part] = attention_text_matrix(attention, part, text, row / text.queries);
        weigh_keys(call, attention, at, row % text.queries, text.keys, weights);
        for (int64_t i = 0; i < attention->width; i++) {
            double sum = 0;
            for (int64_t key = 0; key < text.keys; key++)
                sum += weights[key] * tensor_get(v, place(&at[ATTENTION_V], key, i));
            tensor_set(call->out[0], place(&at[ATTENTION_Y], row % text.queries, i), sum);
        }
    }
    return true;
}

static bool run(const struct call *call)
{
    struct fused_attention attention = fused_attention_of(call);
    double *weights = doubles_scratch(call, attention.keys);
    for (int i = 0; weights && i < attention_text_count(&attention, call); i++)
        if (!run_text(call, &attention, attention_text(&attention, call, i), weights))
            return false;
    return weights;
}

static double flops(const struct call *call)
{
    struct fused_attention attention = fused_attention_of(call);
    return 2 * attention_score_count(&attention, call) *
           (double)(attention.depth + attention.width);
}

const struct op fused_attention_ops[] = {
    {"FusedAttention",
     "T T T f? -> T",
     {DTYPES(F32) | DTYPES(F16) | DTYPES(BF16)},
     .attributes = "scale:f=1 nan_to_zero:i=0 per_text:i=0 joined_axis:i=-1 "
                   "q_perm:I! k_perm:I! v_perm:I! y_perm:I!",
     .flags = OP_INTERNAL,
     .infer = infer,
     .run = run,
     .flops = flops},
    {0},
};
