/* GET /info. */
#include "server/protocol/tei/tei.h"

#include "server/processing/results/results.h"
#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"

#include <stdio.h>

static json_t *describe_type(const struct pipeline *pipeline)
{
    const char *pooling = embedding_pooling_name(pipeline);
    if (pooling)
        return json_pack("{s{ss}}", "embedding", "pooling", pooling);
    struct string_list labels = results_labels(pipeline);
    json_t *by_id = json_object(), *by_label = json_object();
    for (int i = 0; i < labels.count; i++) {
        char id[16];
        snprintf(id, sizeof id, "%d", i);
        json_object_add(&by_id, id, json_string(labels.items[i]));
        json_object_add(&by_label, labels.items[i], json_integer(i));
    }
    return json_pack("{s{so so}}", RERANKER.fit(pipeline) ? "reranker" : "classifier", "id2label",
                     by_id, "label2id", by_label);
}

/* A request may have any number of texts. What is said here is what makes one run. */
bool tei_write_info(struct exchange *exchange)
{
    const struct signature *signature = exchange->inference.signature;
    const struct servable *servable = exchange->inference.servable;
    const struct text_info *text = text_info_of(&signature->pipeline);
    int rows = signature_max_batch_size(signature) ?: 1;
    const char *dtype = strcmp(servable->precision, "fp32") == 0   ? "float32"
                        : strcmp(servable->precision, "fp16") == 0 ? "float16"
                                                                   : servable->precision;
    return reply_json(
        exchange, json_pack("{ss ss so si sI si sb ss}", "model_id", servable->name, "model_dtype",
                            dtype, "model_type", describe_type(&signature->pipeline),
                            "max_input_length", text->max_tokens, "max_batch_tokens",
                            (json_int_t)max_i64(signature->batching->max_tokens, text->max_tokens),
                            "max_client_batch_size", rows, "auto_truncate", text->truncate,
                            "version", INFERD_VERSION));
}
