/* Image and text classification. */
#include "server/protocol/huggingface/huggingface.h"

#include "server/processing/results/results.h"
#include "server/protocol/classes.h"

static const struct field PARAMETERS[] = {
    {"top_k", FIELD_COUNT, .fact = FACT_TOP_K},
    {"function_to_apply", FIELD_CHOICE, .fact = FACT_ACTIVATION, .choices = ACTIVATION_NAMES},
    {0},
};

bool hf_read_image_classes(struct exchange *exchange)
{
    return hf_read_images(exchange, PARAMETERS) && classes_want(exchange);
}

bool hf_write_image_classes(struct exchange *exchange)
{
    return classes_write(exchange, hf_state(exchange)->is_list);
}

bool hf_read_text_classes(struct exchange *exchange)
{
    static const struct field FIELDS[] = {
        {NULL, FIELD_MORE, .fields = PARAMETERS}, {NULL, FIELD_MORE, .fields = TEXT_FIELDS}, {0}};
    return hf_read_texts(exchange, FIELDS, TEXTS_PAIRS) && classes_want(exchange);
}

/* Even a lone text's classes are inside one more list. */
bool hf_write_text_classes(struct exchange *exchange)
{
    return classes_write(exchange, true);
}
