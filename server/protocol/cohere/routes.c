/* Cohere's rerank, in both its versions. Jina's is the first of those. */
#include "server/processing/results/results.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/writer.h"
#include "server/protocol/texts.h"

struct cohere_state {
    struct texts documents;
    bool returns_documents;
};

static struct cohere_state *state_of(struct exchange *exchange)
{
    return (struct cohere_state *)exchange->state;
}

static bool read_rerank(struct exchange *exchange)
{
    struct cohere_state *state = state_of(exchange);
    struct span query = {NULL};
    struct scanner documents = {NULL};
    const struct field fields[] = {
        {"query", FIELD_STRING, &query},
        {"documents", FIELD_LATER, &documents},
        MODEL_FIELD,
        {"top_n", FIELD_COUNT, .fact = FACT_TOP_K},
        {"return_documents", FIELD_BOOL, &state->returns_documents},
        {"max_tokens_per_doc", FIELD_COUNT, .fact = FACT_SECOND_MAX_TOKENS},
        {NULL, FIELD_MORE, .fields = TEXT_FIELDS},
        {"priority", FIELD_SKIPPED},
        {"max_chunks_per_doc", FIELD_REFUSED,
         .reason = "is not supported, as a long document is cut; send its chunks as documents"},
        {"rank_fields", FIELD_REFUSED, .reason = "is not supported; join the fields into 'text'"},
        {0},
    };
    inference_want_fact(&exchange->inference, FACT_TOKEN_COUNTS);
    return fields_read_request(exchange, fields) &&
           texts_read(exchange, documents, "documents", TEXTS_DOCUMENTS, &state->documents) &&
           texts_rank(exchange, query, &state->documents);
}

/* Jina's clients expect the documents back, and Cohere's do not mind them. */
static bool read_first_version(struct exchange *exchange)
{
    state_of(exchange)->returns_documents = true;
    return read_rerank(exchange);
}

static bool write_rerank(struct exchange *exchange)
{
    const struct cohere_state *state = state_of(exchange);
    const struct tensor *ranking = inference_fact(&exchange->inference, FACT_RANKING);
    const float *relevance = inference_fact(&exchange->inference, FACT_RELEVANCE)->data;
    struct text *out = &exchange->out;
    text_puts(out, "{\"results\":[");
    for (int64_t i = 0; i < tensor_count(ranking) && !out->failed; i++) {
        int64_t index = tensor_get_int(ranking, i);
        write_comma(out, i);
        text_puts(out, "{\"index\":");
        write_integer(out, index);
        text_puts(out, ",\"relevance_score\":");
        write_number(out, DTYPE_F32, &relevance[i]);
        if (state->returns_documents) {
            text_puts(out, ",\"document\":{\"text\":");
            write_text(out, state->documents.first[index]);
            text_puts(out, "}");
        }
        text_puts(out, "}");
    }
    text_puts(out, "],\"model\":");
    write_string(out, exchange->inference.servable->name);
    text_puts(out, ",\"usage\":{\"total_tokens\":");
    write_integer(out, texts_token_count(exchange));
    text_puts(out, "}}\n");
    return true;
}

static const struct route ROUTES[] = {
    {"POST", "/v1/rerank", ROUTE_INFERENCE, write_rerank, read_first_version, .need = &RERANKER},
    {"POST", "/v2/rerank", ROUTE_INFERENCE, write_rerank, read_rerank, .need = &RERANKER},
    {0},
};

/* Cohere's own key is "message". */
static void write_error(struct exchange *exchange)
{
    struct text *out = &exchange->out;
    text_puts(out, "{\"error\":");
    write_string(out, exchange->error.message);
    text_puts(out, ",\"message\":");
    write_string(out, exchange->error.message);
    text_puts(out, "}\n");
}

const struct protocol COHERE_PROTOCOL = {ROUTES, sizeof(struct cohere_state), NULL, write_error};
