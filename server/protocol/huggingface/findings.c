/* Object detection, image segmentation and token classification. */
#include "server/protocol/huggingface/huggingface.h"

#include "server/processing/detect/detect.h"
#include "server/processing/entities/entities.h"
#include "server/processing/segment/segment.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/writer.h"

#include <inttypes.h>

/* Writes the members of one finding. */
typedef void finding_writer(struct text *out, const struct inference *inference, int64_t index);

static bool want_findings(struct exchange *exchange)
{
    inference_want_fact(&exchange->inference, FACT_FOUND_COUNTS);
    return true;
}

static bool write_findings(struct exchange *exchange, finding_writer *write)
{
    const struct tensor *counts = inference_fact(&exchange->inference, FACT_FOUND_COUNTS);
    struct text *out = &exchange->out;
    bool is_list = hf_state(exchange)->is_list;
    text_append(out, "[", is_list);
    for (int64_t item = 0, index = 0; item < tensor_count(counts); item++) {
        text_puts(out, item ? ",[" : "[");
        for (int64_t i = 0; i < tensor_get_int(counts, item) && !out->failed; i++) {
            text_puts(out, i ? ",{" : "{");
            write(out, &exchange->inference, index++);
            text_puts(out, "}");
        }
        text_puts(out, "]");
    }
    text_puts(out, is_list ? "]\n" : "\n");
    return true;
}

static const void *row_of(const struct inference *inference, const char *fact, int64_t index)
{
    const struct tensor *list = inference_fact(inference, fact);
    return (const char *)list->data + index * (tensor_bytes(list) / list->shape.dims[0]);
}

static void write_label_and_score(struct text *out, const char *key,
                                  const struct inference *inference, int64_t index)
{
    write_key(out, key);
    write_text(out, *(const struct span *)row_of(inference, FACT_FOUND_LABELS, index));
    text_puts(out, ",\"score\":");
    if (inference_has_fact(inference, FACT_FOUND_SCORES))
        write_number(out, DTYPE_F32, row_of(inference, FACT_FOUND_SCORES, index));
    else
        text_puts(out, "null");
}

/* The parameter has the name of its fact. */
static bool check_share(struct exchange *exchange, const char *fact)
{
    double share = findings_option_or(inference_fact(&exchange->inference, fact), 0);
    return (share >= 0 && share <= 1) ||
           exchange_fail(exchange, "'%s' must be from 0 to 1, but is %g", fact, share);
}

/* ---- Objects --------------------------------------------------------------------------------- */

bool hf_read_objects(struct exchange *exchange)
{
    static const struct field PARAMETERS[] = {
        {"threshold", FIELD_NUMBER, .fact = FACT_THRESHOLD},
        {"iou", FIELD_NUMBER, .fact = FACT_IOU},
        {"top_k", FIELD_COUNT, .fact = FACT_MAX_BOXES},
        {0},
    };
    return want_findings(exchange) && hf_read_images(exchange, PARAMETERS) &&
           check_share(exchange, FACT_THRESHOLD) && check_share(exchange, FACT_IOU);
}

/* Transformers' pipeline drops the fractions of a pixel too. */
static void write_object(struct text *out, const struct inference *inference, int64_t index)
{
    const float *box = row_of(inference, FACT_BOXES, index);
    write_label_and_score(out, "label", inference, index);
    text_printf(out, ",\"box\":{\"xmin\":%ld,\"ymin\":%ld,\"xmax\":%ld,\"ymax\":%ld}", (long)box[0],
                (long)box[1], (long)box[2], (long)box[3]);
}

bool hf_write_objects(struct exchange *exchange)
{
    return write_findings(exchange, write_object);
}

/* ---- Masks ----------------------------------------------------------------------------------- */

bool hf_read_segments(struct exchange *exchange)
{
    static const char *const SUBTASKS[] = {"semantic", NULL};
    static const struct field PARAMETERS[] = {
        {"subtask", FIELD_CHOICE, .choices = SUBTASKS},
        {"mask_threshold", FIELD_NUMBER, .fact = FACT_MASK_THRESHOLD},
        /* These two are about instances. */
        {"threshold", FIELD_SKIPPED},
        {"overlap_mask_area_threshold", FIELD_SKIPPED},
        {0},
    };
    return want_findings(exchange) && hf_read_images(exchange, PARAMETERS) &&
           check_share(exchange, FACT_MASK_THRESHOLD);
}

static void write_segment(struct text *out, const struct inference *inference, int64_t index)
{
    write_label_and_score(out, "label", inference, index);
    text_puts(out, ",\"mask\":\"");
    base64_encode(*(const struct span *)row_of(inference, FACT_MASKS, index), out);
    text_puts(out, "\"");
}

bool hf_write_segments(struct exchange *exchange)
{
    return write_findings(exchange, write_segment);
}

/* ---- Entities -------------------------------------------------------------------------------- */

static bool give_ignored_labels(struct exchange *exchange, struct scanner *scanner)
{
    struct tensor labels = {DTYPE_BYTES, {1}};
    bool is_list = scan_peek(scanner) == '[' && scan_array(scanner, "'ignore_labels'");
    for (int64_t *count = labels.shape.dims; is_list ? scan_item(scanner) : !*count; ++*count) {
        if (!(labels.data = arena_grow(&exchange->arena, labels.data, *count, sizeof(struct span))))
            return error_no_memory(&exchange->error);
        scan_string(scanner, "each of 'ignore_labels'", (struct span *)labels.data + *count);
    }
    return scan_ok(scanner) &&
           inference_give_fact(&exchange->inference, FACT_IGNORED_LABELS, &labels);
}

/* A cut would lose the last entities, so a long text is read in windows unless one is asked for. */
static bool give_overlap(struct exchange *exchange, struct scanner *stride)
{
    enum { OVERLAP_SHARE = 4 };
    struct inference *inference = &exchange->inference;
    int64_t overlap = text_info_of(inference_pipeline(inference))->max_tokens / OVERLAP_SHARE;
    if (findings_option_or(inference_fact(inference, FACT_TRUNCATE), false))
        return !stride->at || exchange_fail(exchange, "'stride' reads all of a long text, and "
                                                      "'truncate' cuts it; keep one of the two");
    return (!stride->at || scan_count(stride, "'stride'", &overlap)) &&
           inference_give_scalar(inference, FACT_OVERLAP, DTYPE_I64, &overlap);
}

bool hf_read_entities(struct exchange *exchange)
{
    static const char *const STRATEGIES[] = {
        [AGGREGATE_NONE] = "none",       [AGGREGATE_SIMPLE] = "simple", [AGGREGATE_FIRST] = "first",
        [AGGREGATE_AVERAGE] = "average", [AGGREGATE_MAX] = "max",       NULL};
    struct scanner ignored = {NULL}, stride = {NULL};
    const struct field parameters[] = {
        {"aggregation_strategy", FIELD_CHOICE, .fact = FACT_AGGREGATION, .choices = STRATEGIES},
        {"ignore_labels", FIELD_LATER, &ignored},
        {"stride", FIELD_LATER, &stride},
        {NULL, FIELD_MORE, .fields = TEXT_FIELDS},
        {0},
    };
    return want_findings(exchange) && hf_read_texts(exchange, parameters, TEXTS_PLAIN) &&
           (!ignored.at || give_ignored_labels(exchange, &ignored)) &&
           give_overlap(exchange, &stride);
}

static void write_entity(struct text *out, const struct inference *inference, int64_t index)
{
    const int64_t *places = row_of(inference, FACT_ENTITY_PLACES, index);
    bool is_token = findings_option_or(inference_fact(inference, FACT_AGGREGATION),
                                       AGGREGATE_SIMPLE) == AGGREGATE_NONE;
    write_label_and_score(out, is_token ? "entity" : "entity_group", inference, index);
    if (is_token)
        text_printf(out, ",\"index\":%" PRId64, places[ENTITY_INDEX]);
    text_puts(out, ",\"word\":");
    write_text(out, *(const struct span *)row_of(inference, FACT_ENTITY_WORDS, index));
    text_printf(out, ",\"start\":%" PRId64 ",\"end\":%" PRId64, places[ENTITY_START],
                places[ENTITY_END]);
}

bool hf_write_entities(struct exchange *exchange)
{
    return write_findings(exchange, write_entity);
}
