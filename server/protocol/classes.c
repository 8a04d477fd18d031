#include "server/protocol/classes.h"

#include "server/processing/results/results.h"
#include "server/protocol/codec/writer.h"

bool classes_want(struct exchange *exchange)
{
    struct inference *inference = &exchange->inference;
    if (!inference_has_fact(inference, FACT_LABELS))
        return exchange_fail(exchange, "the model gives no scores to classify by; use :predict");
    inference_want_fact(inference, FACT_LABELS);
    inference_want_fact(inference, FACT_SCORES);
    return true;
}

bool classes_write(struct exchange *exchange, bool is_list)
{
    const struct tensor *labels = inference_fact(&exchange->inference, FACT_LABELS);
    const struct span *label = labels->data;
    const float *score = inference_fact(&exchange->inference, FACT_SCORES)->data;
    int64_t rows = labels->shape.dims[0];
    struct text *out = &exchange->out;
    is_list |= rows != 1;
    text_append(out, "[", is_list);
    for (int64_t row = 0; row < rows && !out->failed; row++) {
        text_puts(out, row ? ",[" : "[");
        for (int64_t i = 0; i < labels->shape.dims[1]; i++) {
            text_puts(out, i ? ",{\"label\":" : "{\"label\":");
            write_text(out, *label++);
            text_puts(out, ",\"score\":");
            write_number(out, DTYPE_F32, score++);
            text_puts(out, "}");
        }
        text_puts(out, "]");
    }
    text_puts(out, is_list ? "]\n" : "\n");
    return true;
}
