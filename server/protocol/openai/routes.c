/* OpenAI's embeddings. Its list of models is part of TensorFlow Serving's, at the same path. */
#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/writer.h"
#include "server/protocol/texts.h"

enum encoding { AS_FLOATS, AS_BASE64 };

struct openai_state {
    int64_t encoding;
};

static struct openai_state *state_of(struct exchange *exchange)
{
    return (struct openai_state *)exchange->state;
}

static bool read_embeddings(struct exchange *exchange)
{
    struct scanner input = {NULL};
    const struct field fields[] = {
        {"input", FIELD_LATER, &input},
        MODEL_FIELD,
        {"encoding_format", FIELD_CHOICE, &state_of(exchange)->encoding,
         .choices = CONFIG_NAMES("float", "base64")},
        {NULL, FIELD_MORE, .fields = EMBEDDING_FIELDS},
        {"user", FIELD_SKIPPED},
        {0},
    };
    struct texts texts;
    inference_want_fact(&exchange->inference, FACT_EMBEDDING);
    inference_want_fact(&exchange->inference, FACT_TOKEN_COUNTS);
    return fields_read_request(exchange, fields) &&
           texts_read(exchange, input, "input", TEXTS_PLAIN, &texts) &&
           texts_give(exchange, &texts);
}

static void write_base64(struct text *out, const struct tensor *vectors, int64_t row)
{
    size_t row_bytes = vectors->shape.dims[1] * sizeof(float);
    text_puts(out, "\"");
    base64_encode((struct span){(const char *)vectors->data + row * row_bytes, row_bytes}, out);
    text_puts(out, "\"");
}

static bool write_embeddings(struct exchange *exchange)
{
    const struct tensor *vectors = inference_fact(&exchange->inference, FACT_EMBEDDING);
    struct text *out = &exchange->out;
    text_puts(out, "{\"object\":\"list\",\"data\":[");
    for (int64_t row = 0; row < vectors->shape.dims[0] && !out->failed; row++) {
        write_comma(out, row);
        text_puts(out, "{\"object\":\"embedding\",\"index\":");
        write_integer(out, row);
        text_puts(out, ",\"embedding\":");
        if (state_of(exchange)->encoding == AS_BASE64)
            write_base64(out, vectors, row);
        else
            write_row(out, vectors, row, false);
        text_puts(out, "}");
    }
    int64_t token_count = texts_token_count(exchange);
    text_puts(out, "],\"model\":");
    write_string(out, exchange->inference.servable->name);
    text_puts(out, ",\"usage\":{\"prompt_tokens\":");
    write_integer(out, token_count);
    text_puts(out, ",\"total_tokens\":");
    write_integer(out, token_count);
    text_puts(out, "}}\n");
    return true;
}

static const struct route ROUTES[] = {
    {"POST", "/v1/embeddings", ROUTE_INFERENCE, write_embeddings, read_embeddings,
     .need = &EMBEDDER},
    {0},
};

/* Given any other form, the client shows only the status. */
static void write_error(struct exchange *exchange)
{
    enum error_code code = exchange->error.code;
    struct text *out = &exchange->out;
    text_puts(out, "{\"error\":{\"message\":");
    write_string(out, exchange->error.message);
    text_printf(out, ",\"type\":\"%s\",\"param\":null,\"code\":%s}}\n",
                exchange->reply.status < 500 ? "invalid_request_error" : "server_error",
                code == ERROR_NOT_FOUND         ? "\"model_not_found\""
                : code == ERROR_UNAUTHENTICATED ? "\"invalid_api_key\""
                                                : "null");
}

const struct protocol OPENAI_PROTOCOL = {ROUTES, sizeof(struct openai_state), NULL, write_error};
