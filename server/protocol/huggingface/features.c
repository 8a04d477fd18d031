/* Feature extraction, of texts and of images, and sentence similarity. */
#include "server/protocol/huggingface/huggingface.h"

#include "server/processing/results/results.h"
#include "server/processing/text/embedding.h"
#include "server/protocol/codec/writer.h"

static bool write_similarities(struct exchange *exchange)
{
    write_tensor(&exchange->out, inference_fact(&exchange->inference, FACT_SIMILARITIES));
    text_puts(&exchange->out, "\n");
    return true;
}

/* The source goes first, and the others are compared with it. */
static bool read_sentences(struct exchange *exchange, struct scanner inputs)
{
    struct span source = {NULL};
    struct scanner sentences = {NULL};
    const struct field fields[] = {
        {"source_sentence", FIELD_STRING, &source}, {"sentences", FIELD_LATER, &sentences}, {0}};
    struct texts texts;
    if (!fields_read(exchange, &inputs, "'inputs'", fields) ||
        !texts_read(exchange, sentences, "sentences", TEXTS_PLAIN, &texts))
        return false;
    if (!source.data)
        return exchange_fail(exchange, "'inputs' has no 'source_sentence'");
    struct span *all = exchange_new(exchange, struct span, texts.count + 1);
    if (!all)
        return false;
    all[0] = source;
    memcpy(all + 1, texts.first, texts.count * sizeof *all);
    hf_state(exchange)->write = write_similarities;
    inference_want_fact(&exchange->inference, FACT_SIMILARITIES);
    return texts_give(exchange, &(struct texts){texts.count + 1, all});
}

bool hf_read_text_features(struct exchange *exchange)
{
    struct scanner inputs;
    inference_want_fact(&exchange->inference, FACT_EMBEDDING);
    if (hf_has_plain_text(exchange))
        return hf_read_texts(exchange, EMBEDDING_FIELDS, TEXTS_PLAIN);
    return hf_read_json(exchange, EMBEDDING_FIELDS, &inputs) &&
           (scan_peek(&inputs) == '{' ? read_sentences(exchange, inputs)
                                      : hf_give_texts(exchange, inputs, TEXTS_PLAIN));
}

bool hf_read_image_features(struct exchange *exchange)
{
    inference_want_fact(&exchange->inference, FACT_EMBEDDING);
    return hf_read_images(exchange, EMBEDDING_FIELDS);
}

bool hf_write_features(struct exchange *exchange)
{
    write_row(&exchange->out, inference_fact(&exchange->inference, FACT_EMBEDDING),
              hf_state(exchange)->is_list ? WHOLE_TENSOR : 0, false);
    text_puts(&exchange->out, "\n");
    return true;
}
