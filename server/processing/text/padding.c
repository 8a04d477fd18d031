/* Lays rows of tokens out as the inputs of a model. */
#include "server/processing/text/rows.h"
#include "server/processing/text/tokenizer/tokenizer.h"

#include <inttypes.h>

/* `token` is its place among all of the request's, or -1 for padding. */
static int64_t element(const struct text_state *state, enum token_role role,
                       const struct tensor *in, int64_t token, int64_t position)
{
    const struct tokenizer *tokenizer = state->info.tokenizer;
    switch (role) {
    case ROLE_IDS:
        return token < 0 ? tokenizer->pad_id : ((int32_t *)in[OUT_TOKEN_IDS].data)[token];
    case ROLE_TYPES: return token < 0 ? 0 : ((int32_t *)in[OUT_TOKEN_TYPES].data)[token];
    case ROLE_POSITIONS: return tokenizer->first_position + (token < 0 ? 0 : position);
    default: return token >= 0;
    }
}

static bool find_length(const struct text_state *state, const struct tensor *counts,
                        int64_t *length, struct error *error)
{
    int64_t shortest = INT64_MAX, longest = 0;
    for (int64_t row = 0; row < tensor_count(counts); row++) {
        int64_t count = ((const int64_t *)counts->data)[row];
        if (count == 0)
            return error_fail(error, ERROR_INVALID,
                              "text %" PRId64 " has no tokens, and the model needs one", row);
        shortest = min_i64(shortest, count);
        longest = max_i64(longest, count);
    }
    *length = state->fixed_length ?: longest;
    if (longest > state->info.max_tokens)
        return error_fail(error, ERROR_INVALID, "a text has more than the model's %d tokens",
                          state->info.max_tokens);
    return shortest >= longest || state->fixed_length || state->info.mask != NO_VALUE ||
           error_fail(error, ERROR_INVALID,
                      "the model has no attention_mask, so padding would change its answers; send "
                      "texts of unequal length in separate requests");
}

bool pad_rows(const void *context, const struct tensor *in, struct tensor *out,
              const struct work *work)
{
    const struct text_state *state = context;
    const int64_t *counts = in[OUT_TOKEN_COUNTS].data;
    int64_t row_count = tensor_count(&in[OUT_TOKEN_COUNTS]), length;
    if (!find_length(state, &in[OUT_TOKEN_COUNTS], &length, work->error))
        return false;
    for (int i = 0; i < state->input_count; i++) {
        const struct token_input *input = &state->inputs[i];
        if (!work_allocate(work, &out[i], input->port.dtype,
                           (struct shape){2, {row_count, length}}))
            return false;
        for (int64_t row = 0, first = 0; row < row_count; first += counts[row++])
            for (int64_t at = 0; at < length; at++)
                tensor_set_int(
                    &out[i], row * length + at,
                    element(state, input->role, in, at < counts[row] ? first + at : -1, at));
    }
    return true;
}
