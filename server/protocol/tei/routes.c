#include "server/protocol/tei/tei.h"

#include "server/protocol/codec/writer.h"

static bool write_health(struct exchange *exchange)
{
    return service_check_ready(exchange->front->service, &exchange->error);
}

static const struct route ROUTES[] = {
    {"POST", "/embed", ROUTE_INFERENCE, tei_write_embed, tei_read_embed, .need = &EMBEDDER},
    {"POST", "/rerank", ROUTE_INFERENCE, tei_write_rerank, tei_read_rerank, .need = &RERANKER},
    {"POST", "/predict", ROUTE_INFERENCE, tei_write_predict, tei_read_predict,
     .need = &TEXT_CLASSIFIER},
    {"POST", "/tokenize", ROUTE_INFERENCE, tei_write_tokenize, tei_read_tokenize,
     .need = &TOKENIZER},
    {"GET", "/info", ROUTE_MODEL, tei_write_info, .need = &TOKENIZER},
    {"GET", "/health", ROUTE_PUBLIC, write_health},
    {0},
};

static void write_error(struct exchange *exchange)
{
    int status = exchange->reply.status;
    struct text *out = &exchange->out;
    text_puts(out, "{\"error\":");
    write_string(out, exchange->error.message);
    text_printf(out, ",\"error_type\":\"%s\"}\n",
                status < 500                   ? "Validation"
                : exchange_is_public(exchange) ? "Unhealthy"
                : status == 503                ? "Overloaded"
                                               : "Backend");
}

const struct protocol TEI_PROTOCOL = {ROUTES, sizeof(struct tei_state), NULL, write_error};
