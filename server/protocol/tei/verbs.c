/* What each route wants of an inference, and how it writes that. */
#include "server/protocol/tei/tei.h"

#include "server/processing/results/results.h"
#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"
#include "server/protocol/classes.h"
#include "server/protocol/codec/writer.h"

static bool read_inputs(struct exchange *exchange, enum text_form form, const struct field *more)
{
    struct scanner inputs = {NULL};
    const struct field fields[] = {
        {"inputs", FIELD_LATER, &inputs}, MODEL_FIELD, {NULL, FIELD_MORE, .fields = more}, {0}};
    struct texts *texts = &tei_state(exchange)->texts;
    return fields_read_request(exchange, fields) &&
           texts_read(exchange, inputs, "inputs", form, texts) && texts_give(exchange, texts);
}

static bool give_flag(struct exchange *exchange, const char *fact)
{
    return inference_give_scalar(&exchange->inference, fact, DTYPE_BOOL, &(bool){true});
}

static bool give_integer(struct exchange *exchange, const char *fact, int64_t value)
{
    return inference_give_scalar(&exchange->inference, fact, DTYPE_I64, &value);
}

/* ---- /embed ---------------------------------------------------------------------------------- */

/* This route normalizes unless it is told not to, whatever the model's own modules do. */
bool tei_read_embed(struct exchange *exchange)
{
    inference_want_fact(&exchange->inference, FACT_EMBEDDING);
    return give_flag(exchange, FACT_NORMALIZE) &&
           read_inputs(exchange, TEXTS_PLAIN, EMBEDDING_FIELDS);
}

bool tei_write_embed(struct exchange *exchange)
{
    write_tensor(&exchange->out, inference_fact(&exchange->inference, FACT_EMBEDDING));
    text_puts(&exchange->out, "\n");
    return true;
}

/* ---- /rerank --------------------------------------------------------------------------------- */

bool tei_read_rerank(struct exchange *exchange)
{
    struct tei_state *state = tei_state(exchange);
    struct span query = {NULL};
    struct scanner texts = {NULL};
    bool is_raw = false;
    const struct field fields[] = {
        {"query", FIELD_STRING, &query},
        {"texts", FIELD_LATER, &texts},
        MODEL_FIELD,
        {"raw_scores", FIELD_BOOL, &is_raw},
        {"top_n", FIELD_COUNT, .fact = FACT_TOP_K},
        {"return_text", FIELD_BOOL, &state->returns_text},
        {NULL, FIELD_MORE, .fields = TEXT_FIELDS},
        {0},
    };
    return fields_read_request(exchange, fields) &&
           texts_read(exchange, texts, "texts", TEXTS_PLAIN, &state->texts) &&
           texts_rank(exchange, query, &state->texts) &&
           (!is_raw || give_integer(exchange, FACT_ACTIVATION, SCORES_AS_THEY_ARE));
}

bool tei_write_rerank(struct exchange *exchange)
{
    const struct tei_state *state = tei_state(exchange);
    const struct tensor *ranking = inference_fact(&exchange->inference, FACT_RANKING);
    const float *relevance = inference_fact(&exchange->inference, FACT_RELEVANCE)->data;
    struct text *out = &exchange->out;
    text_puts(out, "[");
    for (int64_t i = 0; i < tensor_count(ranking) && !out->failed; i++) {
        int64_t index = tensor_get_int(ranking, i);
        write_comma(out, i);
        text_puts(out, "{\"index\":");
        write_integer(out, index);
        text_puts(out, ",\"score\":");
        write_number(out, DTYPE_F32, &relevance[i]);
        if (state->returns_text) {
            text_puts(out, ",\"text\":");
            write_text(out, state->texts.first[index]);
        }
        text_puts(out, "}");
    }
    text_puts(out, "]\n");
    return true;
}

/* ---- /predict -------------------------------------------------------------------------------- */

bool tei_read_predict(struct exchange *exchange)
{
    bool is_raw = false;
    const struct field fields[] = {
        {"raw_scores", FIELD_BOOL, &is_raw},
        {"top_k", FIELD_COUNT, .fact = FACT_TOP_K},
        {NULL, FIELD_MORE, .fields = TEXT_FIELDS},
        {0},
    };
    return read_inputs(exchange, TEXTS_ONE_PAIR, fields) && classes_want(exchange) &&
           (!is_raw || give_integer(exchange, FACT_ACTIVATION, SCORES_AS_THEY_ARE));
}

bool tei_write_predict(struct exchange *exchange)
{
    return classes_write(exchange, tei_state(exchange)->texts.is_list);
}

/* ---- /tokenize ------------------------------------------------------------------------------- */

bool tei_read_tokenize(struct exchange *exchange)
{
    static const struct field FIELDS[] = {
        {"add_special_tokens", FIELD_BOOL, .fact = FACT_SPECIAL_TOKENS},
        {"prompt_name", FIELD_STRING, .fact = FACT_PROMPT_NAME},
        {0},
    };
    static const char *const WANTED[] = {FACT_TOKEN_COUNTS, FACT_TOKEN_IDS, FACT_TOKENS,
                                         FACT_SPECIAL_MASK, FACT_OFFSETS};
    for (int i = 0; i < COUNT_OF(WANTED); i++)
        inference_want_fact(&exchange->inference, WANTED[i]);
    return give_flag(exchange, FACT_UNLIMITED) && read_inputs(exchange, TEXTS_PLAIN, FIELDS);
}

/* One that is no part of the text, as the template's and the prompt's are not, has no offsets. */
static void write_token(struct text *out, struct span text, int32_t id, struct span spelling,
                        bool is_special, const int32_t offsets[2])
{
    bool is_in_text = offsets[1] > 0;
    text_puts(out, "{\"id\":");
    write_integer(out, id);
    text_puts(out, ",\"text\":");
    write_text(out, is_in_text ? (struct span){text.data + offsets[0], offsets[1] - offsets[0]}
                               : spelling);
    text_puts(out, is_special ? ",\"special\":true" : ",\"special\":false");
    if (is_in_text)
        text_printf(out, ",\"start\":%d,\"stop\":%d}", offsets[0], offsets[1]);
    else
        text_puts(out, ",\"start\":null,\"stop\":null}");
}

bool tei_write_tokenize(struct exchange *exchange)
{
    const struct inference *inference = &exchange->inference;
    const struct texts *texts = &tei_state(exchange)->texts;
    const int64_t *counts = inference_fact(inference, FACT_TOKEN_COUNTS)->data;
    const int32_t *ids = inference_fact(inference, FACT_TOKEN_IDS)->data;
    const int32_t *offsets = inference_fact(inference, FACT_OFFSETS)->data;
    const struct span *spellings = inference_fact(inference, FACT_TOKENS)->data;
    const bool *is_special = inference_fact(inference, FACT_SPECIAL_MASK)->data;
    struct text *out = &exchange->out;
    text_puts(out, "[");
    for (int64_t row = 0, at = 0; row < texts->count; row++) {
        text_puts(out, row ? ",[" : "[");
        for (int64_t i = 0; i < counts[row] && !out->failed; i++, at++) {
            write_comma(out, i);
            write_token(out, texts->first[row], ids[at], spellings[at], is_special[at],
                        &offsets[2 * at]);
        }
        text_puts(out, "]");
    }
    text_puts(out, "]\n");
    return true;
}
