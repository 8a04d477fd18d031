#include "server/processing/text/pooling.h"

#include <math.h>

const char *const POOLING_NAMES[] = {"cls",          "max",       "mean", "mean_sqrt_len_tokens",
                                     "weightedmean", "lasttoken", NULL};

bool pooling_read(struct config_value value, struct pooling *pooling, struct error *error)
{
    if (!value.json)
        return true;
    bool is_list = json_is_array(value.json);
    pooling->count = 1;
    if (is_list && !config_list(value, 1, POOLING_MODES, &pooling->count, error))
        return false;
    for (int i = 0; i < pooling->count; i++) {
        int mode = POOLING_MODES;
        if (!config_choice(is_list ? config_at(value, i) : value, POOLING_NAMES, &mode, error))
            return false;
        if (mode == POOLING_MODES)
            return config_fail(value, error, "null is no way to pool");
        pooling->modes[i] = mode;
    }
    return true;
}

/* Columns go a block at a time, of a size that the compiler makes vectors of. */
enum { BLOCK = 64 };

static void read_block(const struct tensor *states, int64_t first, int64_t count, float *block)
{
    if (states->dtype == DTYPE_F32 && count == BLOCK)
        memcpy(block, (const float *)states->data + first, BLOCK * sizeof *block);
    else
        for (int64_t i = 0; i < BLOCK; i++)
            block[i] = i < count ? (float)tensor_get(states, first + i) : 0;
}

/* Over the tokens from `first` to `end - 1`, of which there is at least one. */
static void pool_block(enum pooling_mode mode, const struct tensor *states, int64_t width,
                       int64_t column, int64_t first, int64_t end, float *vector)
{
    int64_t count = min_i64(BLOCK, width - column);
    float result[BLOCK] = {0}, state[BLOCK];
    double total = 0;
    for (int64_t token = first; token < end; token++) {
        read_block(states, token * width + column, count, state);
        float weight = mode == POOLING_WEIGHTED_MEAN ? (float)(token + 1) : 1;
        total += weight;
        if (mode == POOLING_MAX && token > first)
            for (int i = 0; i < BLOCK; i++)
                result[i] = state[i] > result[i] || isnan(state[i]) ? state[i] : result[i];
        else
            for (int i = 0; i < BLOCK; i++)
                result[i] += weight * state[i];
    }
    float divisor =
        mode == POOLING_MAX ? 1 : (float)(mode == POOLING_MEAN_SQRT_LEN ? sqrt(total) : total);
    for (int64_t i = 0; i < count; i++)
        vector[column + i] = result[i] / divisor;
}

void pooling_apply(const struct pooling *pooling, const struct tensor *states, int64_t width,
                   int64_t prompt_count, float *vector)
{
    int64_t length = tensor_count(states) / width;
    for (int i = 0; i < pooling->count; i++, vector += width) {
        enum pooling_mode mode = pooling->modes[i];
        int64_t first = pooling->skips_prompt ? prompt_count : 0, end = length;
        if (first >= end) {
            memset(vector, 0, width * sizeof *vector);
            continue;
        }
        first = mode == POOLING_LAST_TOKEN ? end - 1 : first;
        end = mode == POOLING_CLS ? first + 1 : end;
        for (int64_t column = 0; column < width; column += BLOCK)
            pool_block(mode, states, width, column, first, end, vector);
    }
}
