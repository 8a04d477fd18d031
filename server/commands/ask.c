#include "server/commands/ask.h"

#include "server/processing/findings/findings.h"
#include "server/processing/results/results.h"
#include "server/transport/local.h"

const char *const VERBS[] = {"auto",       "task",    "predict", "classify", "regress",
                             "preprocess", "profile", "infer",   NULL};

/* The request goes to the asker's version, so the name in a path does not count. */
static const char *const PATHS[] = {
    [VERB_TASK] = "/models/-",
    [VERB_PREDICT] = "/v1/models/-:predict",
    [VERB_CLASSIFY] = "/v1/models/-:classify",
    [VERB_REGRESS] = "/v1/models/-:regress",
    [VERB_PREPROCESS] = "/v1/models/-:preprocess",
    [VERB_PROFILE] = "/v1/models/-:profile",
    [VERB_INFER] = "/v2/models/-/infer",
};

enum verb asker_choose_verb(const struct asker *asker, enum item_kind kind)
{
    const struct pipeline *pipeline = &asker->servable->signatures->pipeline;
    if (asker->verb != VERB_AUTO)
        return asker->verb;
    switch (kind) {
    case ITEM_IMAGE:
        if (pipeline->task != TASK_NONE && (pipeline->is_task_said || findings_are_made(pipeline)))
            return VERB_TASK;
        return results_have_named_classes(pipeline) ? VERB_CLASSIFY : VERB_PREDICT;
    case ITEM_TEXT:
    case ITEM_TASK_BODY: return pipeline->task != TASK_NONE ? VERB_TASK : VERB_PREDICT;
    case ITEM_V2_BODY: return VERB_INFER;
    default: return VERB_PREDICT;
    }
}

static void write_escaped(struct text *text, struct span plain)
{
    for (size_t i = 0; i < plain.size; i++) {
        unsigned char byte = plain.data[i];
        text_printf(text, isalnum(byte) ? "%c" : "%%%02x", byte);
    }
    text_append(text, "", 1);
}

bool asker_set_parameters(struct asker *asker, const struct string_list *parameters,
                          struct error *error)
{
    for (int i = 0; i < parameters->count; i++) {
        struct span whole = span_of(parameters->items[i]);
        size_t key_bytes = strcspn(whole.data, "=");
        write_escaped(&asker->query, (struct span){whole.data, key_bytes});
        write_escaped(&asker->query, span_after(whole, key_bytes + (key_bytes < whole.size)));
    }
    return !asker->query.failed || error_no_memory(error);
}

static void each_parameter(void *query, parameter_visitor *visit, void *context)
{
    const struct text *text = query;
    for (size_t at = 0; at < text->length; at += strlen(text->data + at) + 1) {
        const char *key = text->data + at;
        at += strlen(key) + 1;
        visit(context, key, text->data + at);
    }
}

struct exchange *ask_open(struct asker *asker, enum verb verb, const struct item *item,
                          struct error *error)
{
    struct text text = {0};
    struct span body = item->bytes;
    struct exchange *exchange = NULL;
    if (item->kind != ITEM_TEXT || item_write_body(item, verb == VERB_TASK, &text, error)) {
        body = text.data ? (struct span){text.data, text.length} : body;
        struct request_head head = {"POST",
                                    PATHS[verb],
                                    (int64_t)body.size,
                                    .each_parameter = each_parameter,
                                    .peer = &asker->query,
                                    .servable = asker->servable};
        if (!(exchange = local_open(asker->front, &head, body)))
            error_no_memory(error);
    }
    text_free(&text);
    return exchange;
}

struct exchange *ask(struct asker *asker, enum verb verb, const struct item *item,
                     struct error *error)
{
    struct exchange *exchange = ask_open(asker, verb, item, error);
    if (exchange && !local_run(exchange)->error)
        return exchange;
    if (exchange)
        error_set(error, ERROR_INVALID, "%s", exchange_reply(exchange)->error);
    error_prefix(error, "%s", item->name);
    exchange_free(exchange);
    return NULL;
}

bool reply_is_of_cut_text(const struct reply *reply)
{
    for (struct reply_header header = {0}; reply_next_header(reply, &header);)
        if (strcmp(header.name, TRUNCATED_HEADER) == 0)
            return true;
    return false;
}

struct classes classes_of_reply(const struct exchange *exchange)
{
    const struct pipeline *pipeline = exchange_pipeline(exchange);
    const struct tensor *values = exchange_values(exchange);
    int labels = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_LABELS);
    if (labels == NO_VALUE || values[labels].dtype == DTYPE_NONE)
        return (struct classes){0};
    return (struct classes){values[labels].shape.dims[0], values[labels].shape.dims[1],
                            values[labels].data,
                            values[pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_SCORES)].data};
}
