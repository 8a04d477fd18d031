/* LinearAttention, which folds each token into a state for each head, and queries that. */
#include "engine/graph/op.h"
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };
enum update_rule { GATED_DELTA, GATED, DELTA, LINEAR };

struct linear_attention {
    int64_t batch, length, key_size, value_size;
    int64_t query_heads, key_heads, heads,
        output_heads; /* `heads` are those of values and states */
    bool gated, delta;
    double *state; /* of one head: [value_size, key_size] */
    double *key, *vector, *output;
};

/* Either queries share a state, or states share a query and a key. */
static bool count_heads(const struct call *call, struct linear_attention *job)
{
    int64_t value_heads = attr_int(call->node, "v_num_heads");
    job->query_heads = attr_int(call->node, "q_num_heads");
    job->key_heads = attr_int(call->node, "kv_num_heads");
    job->heads = value_heads ? value_heads : job->key_heads;
    job->output_heads = value_heads ? value_heads : job->query_heads;
    if (value_heads && job->query_heads != job->key_heads)
        return call_fail(call, "with v_num_heads, q_num_heads must equal kv_num_heads");
    return expect_range(call->error, "kv_num_heads", job->key_heads, 1, INT32_MAX) &&
           expect_range(call->error, "q_num_heads", job->query_heads, 1, INT32_MAX) &&
           expect_range(call->error, "v_num_heads", value_heads, 0, INT32_MAX);
}

static bool expect_divisible(const struct call *call, int64_t size, int64_t heads)
{
    return !dim_is_constant(size) || size % heads == 0 ||
           call_fail(call, "%" PRId64 " does not divide among %" PRId64 " heads", size, heads);
}

static bool expect_given(const struct call *call, int input, const char *name, bool is_used)
{
    return is_used == (call->in[input] != NULL) ||
           call_fail(call, "its update_rule %s the input %s", is_used ? "needs" : "does not use",
                     name);
}

static bool linear_attention_of(const struct call *call, struct linear_attention *job)
{
    enum update_rule rule = attr_choice(call->node, "update_rule");
    *job = (struct linear_attention){.gated = rule == GATED_DELTA || rule == GATED,
                                     .delta = rule == GATED_DELTA || rule == DELTA};
    if (!count_heads(call, job) || !expect_rank(call, KEY, "the key", 3, 3) ||
        !expect_rank(call, VALUE, "the value", 3, 3) ||
        !expect_given(call, DECAY, "decay", job->gated) ||
        !expect_given(call, BETA, "beta", job->delta) ||
        !expect_divisible(call, job->output_heads, job->key_heads) ||
        !expect_divisible(call, input_dim(call, KEY, 2), job->key_heads) ||
        !expect_divisible(call, input_dim(call, VALUE, 2), job->heads))
        return false;
    job->batch = input_dim(call, KEY, 0);
    job->length = input_dim(call, KEY, 1);
    job->key_size = dim_div(input_dim(call, KEY, 2), job->key_heads);
    job->value_size = dim_div(input_dim(call, VALUE, 2), job->heads);
    return true;
}

/* An input of [batch, length, width], where the width is one of two. */
static bool expect_tokens(const struct call *call, const struct linear_attention *job, int input,
                          const char *name, int64_t width, int64_t other_width)
{
    if (call->in[input] && call->in[input]->shape.rank == 3 &&
        !dim_differ(input_dim(call, input, 2), other_width))
        width = other_width;
    return expect_shape(call, input, name, SHAPE(job->batch, job->length, width));
}

static bool infer_linear_attention(const struct call *call)
{
    struct linear_attention job;
    if (!linear_attention_of(call, &job))
        return false;
    if (job.key_size > INT32_MAX || job.value_size > INT32_MAX)
        return error_fail(call->error, ERROR_LIMIT, "its heads are too large");
    call->out[0]->shape = *SHAPE(job.batch, job.length, dim_mul(job.output_heads, job.value_size));
    call->out[1]->shape = *SHAPE(job.batch, job.heads, job.key_size, job.value_size);
    call->out[2]->shape = *SHAPE(job.batch, job.length, job.heads, job.key_size, job.value_size);
    call->out[1]->dtype = call->out[2]->dtype =
        call->in[call->in[PAST_STATE] ? PAST_STATE : QUERY]->dtype;
    return expect_shape(call, QUERY, "the query",
                        SHAPE(job.batch, job.length, dim_mul(job.query_heads, job.key_size))) &&
           expect_shape(call, VALUE, "the value", SHAPE(job.batch, job.length, DIM_UNKNOWN)) &&
           expect_shape(call, PAST_STATE, "past_state", &call->out[1]->shape) &&
           expect_tokens(call, &job, DECAY, "decay", dim_mul(job.heads, job.key_size), job.heads) &&
           expect_tokens(call, &job, BETA, "beta", job.heads, 1);
}

/* Takes one token into the state. `slot` counts through batch, length and heads. */
static void absorb(const struct call *call, const struct linear_attention *job, int64_t slot)
{
    int64_t size = job->key_size;
    double *decay = job->vector, rate = 1;
    doubles_read(call->in[KEY], slot / (job->heads / job->key_heads) * size, 1, size, job->key);
    if (job->gated) {
        bool by_head = input_dim(call, DECAY, 2) == job->heads;
        doubles_read(call->in[DECAY], by_head ? slot : slot * size, !by_head, size, decay);
    }
    for (int64_t k = 0; k < size; k++)
        decay[k] = job->gated ? exp(decay[k]) : 1;
    if (job->delta)
        rate = tensor_get(call->in[BETA], input_dim(call, BETA, 2) == 1 ? slot / job->heads : slot);

    for (int64_t v = 0; v < job->value_size; v++) {
        double *row = job->state + v * size;
        double update = tensor_get(call->in[VALUE], slot * job->value_size + v);
        for (int64_t k = 0; k < size; k++)
            row[k] *= decay[k];
        if (job->delta)
            update = rate * (update - doubles_dot(row, job->key, size));
        for (int64_t k = 0; k < size; k++)
            row[k] += update * job->key[k];
    }
}

static void answer_queries(const struct call *call, const struct linear_attention *job,
                           int64_t slot)
{
    int64_t size = job->key_size, sharing = job->output_heads / job->heads;
    double scale = attr_float(call->node, "scale");
    scale = scale != 0 ? scale : 1 / sqrt((double)size);
    for (int64_t head = slot * sharing; head < (slot + 1) * sharing; head++) {
        int64_t query = head / (job->output_heads / job->query_heads);
        doubles_read(call->in[QUERY], query * size, 1, size, job->vector);
        for (int64_t v = 0; v < job->value_size; v++)
            job->output[v] = scale * doubles_dot(job->state + v * size, job->vector, size);
        doubles_write(call->out[0], head * job->value_size, 1, job->value_size, job->output);
    }
}

/* `to` may be NULL. */
static void write_state(const struct linear_attention *job, const struct tensor *to, int64_t index)
{
    int64_t keys = job->key_size, values = job->value_size;
    for (int64_t v = 0; to && v < values; v++)
        doubles_write(to, index * keys * values + v, values, keys, job->state + v * keys);
}

static bool run_linear_attention(const struct call *call)
{
    struct linear_attention job;
    if (!linear_attention_of(call, &job))
        return false;
    int64_t keys = job.key_size, values = job.value_size;
    if (!(job.state = doubles_scratch(call, keys * values)) ||
        !(job.key = doubles_scratch(call, keys)) || !(job.vector = doubles_scratch(call, keys)) ||
        !(job.output = doubles_scratch(call, values)))
        return false;
    for (int64_t i = 0; i < job.batch * job.heads; i++) {
        memset(job.state, 0, keys * values * sizeof(double));
        for (int64_t v = 0; v < values && call->in[PAST_STATE]; v++)
            doubles_read(call->in[PAST_STATE], i * keys * values + v, values, keys,
                         job.state + v * keys);
        for (int64_t t = 0; t < job.length; t++) {
            int64_t slot = (i / job.heads * job.length + t) * job.heads + i % job.heads;
            if (!call_goes_on(call))
                return false;
            absorb(call, &job, slot);
            answer_queries(call, &job, slot);
            write_state(&job, call->out[2], slot);
        }
        write_state(&job, call->out[1], i);
    }
    return true;
}

const struct op linear_attention_ops[] = {
    {"LinearAttention", "T T T U? T? T? -> T a? a?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = "update_rule:s=gated_delta|gated|delta|linear q_num_heads:i! kv_num_heads:i! "
                   "v_num_heads:i=0 scale:f=0 chunk_size:i=64",
     .flags = OP_ANY_RANK, .infer = infer_linear_attention, .run = run_linear_attention,
     .batch_axis = batch_in_every_input},
    {0},
};
