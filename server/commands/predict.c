/* inferd predict: answers for files and texts, through the server's code but with no socket. */
#include "server/commands/predict.h"

#include "server/commands/command.h"
#include "server/commands/items.h"
#include "server/common/log.h"
#include "server/common/utf8.h"
#include "server/processing/findings/findings.h"
#include "server/processing/results/results.h"
#include "server/transport/local.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum verb {
    VERB_AUTO,
    VERB_TASK,
    VERB_PREDICT,
    VERB_CLASSIFY,
    VERB_REGRESS,
    VERB_PREPROCESS,
    VERB_PROFILE,
    VERB_INFER
};

static const char *const VERBS[] = {"auto",       "task",    "predict", "classify", "regress",
                                    "preprocess", "profile", "infer",   NULL};

struct predict_options {
    int verb;
    bool text, json;
    struct string_list parameter;
};

static const struct option_spec OPTIONS[] = {
    {OPTION(struct predict_options, text), OPTION_BOOL, NULL,
     "Take each INPUT as a text, even if it looks like a file's name"},
    {OPTION(struct predict_options, parameter), OPTION_STRINGS, NULL,
     "A parameter of the route, such as threshold=0.9", .placeholder = "KEY=VALUE"},
    {OPTION(struct predict_options, verb), OPTION_CHOICE, "auto",
     "Route to call; auto does the model's task, if it has one", .choices = VERBS},
    {OPTION(struct predict_options, json), OPTION_BOOL, NULL,
     "Print classes as the server does, and not as a table"},
    {0},
};

struct predictor {
    struct front *front;
    const struct servable *servable;
    const struct predict_options *options;
};

/* ---- Asking ---------------------------------------------------------------------------------- */

static enum verb choose_verb(const struct predictor *predictor, enum item_kind kind)
{
    const struct pipeline *pipeline = &predictor->servable->signatures->pipeline;
    if (predictor->options->verb != VERB_AUTO)
        return predictor->options->verb;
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
}

static void write_path(struct text *path, const struct servable *servable, enum verb verb)
{
    text_printf(path, "%s/models/", verb == VERB_TASK ? "" : verb == VERB_INFER ? "/v2" : "/v1");
    write_escaped(path, span_of(servable->name));
    if (verb != VERB_TASK)
        text_printf(path, "%s%s", verb == VERB_INFER ? "/" : ":", VERBS[verb]);
}

/* `query` has a key and a value for each, with a NUL byte after both. */
static void each_parameter(void *query, parameter_visitor *visit, void *context)
{
    const struct text *text = query;
    for (size_t at = 0; at < text->length; at += strlen(text->data + at) + 1) {
        const char *key = text->data + at;
        at += strlen(key) + 1;
        visit(context, key, text->data + at);
    }
}

static void write_query(struct text *query, const struct string_list *parameters)
{
    for (int i = 0; i < parameters->count; i++) {
        struct span whole = span_of(parameters->items[i]);
        size_t key_bytes = strcspn(whole.data, "=");
        write_escaped(query, (struct span){whole.data, key_bytes});
        text_append(query, "", 1);
        write_escaped(query, span_after(whole, key_bytes + (key_bytes < whole.size)));
        text_append(query, "", 1);
    }
}

static struct exchange *send_body(const struct predictor *predictor, enum verb verb,
                                  const char *name, struct span body, struct error *error)
{
    struct text path = {0}, query = {0};
    write_path(&path, predictor->servable, verb);
    write_query(&query, &predictor->options->parameter);
    struct request_head head = {"POST", text_string(&path), (int64_t)body.size,
                                .each_parameter = each_parameter, .peer = &query};
    struct exchange *exchange =
        path.failed || query.failed ? NULL : local_exchange(predictor->front, &head, body);
    text_free(&path);
    text_free(&query);
    if (exchange && !exchange_reply(exchange)->error)
        return exchange;
    error_set(error, ERROR_INVALID, "%s: %s", name,
              exchange ? exchange_reply(exchange)->error : "out of memory");
    exchange_free(exchange);
    return NULL;
}

static struct exchange *send_item(const struct predictor *predictor, const struct item *item,
                                  struct error *error)
{
    enum verb verb = choose_verb(predictor, item->kind);
    if (item->kind != ITEM_TEXT)
        return send_body(predictor, verb, item->name, item->bytes, error);
    struct text body = {0};
    struct exchange *exchange =
        item_write_text(item, verb == VERB_TASK ? "inputs" : "instances", verb != VERB_TASK, &body,
                        error)
            ? send_body(predictor, verb, item->name, (struct span){body.data, body.length}, error)
            : NULL;
    text_free(&body);
    return exchange;
}

static struct item file_item(const struct predictor *predictor, const char *path,
                             const struct text *contents)
{
    return item_of_file(path, (struct span){text_string(contents), contents->length},
                        &predictor->servable->signatures->pipeline,
                        predictor->front->service->settings);
}

struct exchange *predict_answer(struct front *front, const struct servable *servable,
                                const char *file, const struct text *contents, struct error *error)
{
    struct predictor predictor = {front, servable, &(struct predict_options){VERB_AUTO}};
    struct item item = file_item(&predictor, file, contents);
    return send_item(&predictor, &item, error);
}

/* ---- Printing -------------------------------------------------------------------------------- */

static bool print_classes(const char *file, const struct pipeline *pipeline,
                          const struct tensor *values, struct error *error)
{
    const struct tensor *labels =
        &values[pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_LABELS)];
    const struct span *label = labels->data;
    const float *score = values[pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_SCORES)].data;
    struct text table = {0};
    for (int64_t row = 0; row < labels->shape.dims[0]; row++) {
        text_printf(&table, "%s\n", file);
        for (int64_t i = 0; i < labels->shape.dims[1]; i++, label++)
            text_printf(&table, "  %.4f  %.*s\n", *score++, (int)label->size, label->data);
    }
    return command_print_text(&table, error);
}

/* A task's answer is for a program, unless it goes to a terminal. */
static bool wants_table(const struct predictor *predictor, const struct item *item)
{
    enum verb verb = choose_verb(predictor, item->kind);
    enum task_kind task = predictor->servable->signatures->pipeline.task;
    bool has_classes = task == TASK_IMAGE_CLASSIFICATION || task == TASK_TEXT_CLASSIFICATION;
    return !predictor->options->json &&
           (verb == VERB_CLASSIFY || (verb == VERB_TASK && has_classes && isatty(STDOUT_FILENO)));
}

static bool answer(const struct predictor *predictor, const struct item *item, struct error *error)
{
    struct exchange *exchange = send_item(predictor, item, error);
    if (!exchange)
        return false;
    const struct reply *reply = exchange_reply(exchange);
    for (struct reply_header header = {0}; reply_next_header(reply, &header);)
        if (strcmp(header.name, TRUNCATED_HEADER) == 0)
            log_printf(LOG_WARNING, "%.80s: a text was cut to the model's limit", item->name);
    bool ok = true;
    if (wants_table(predictor, item))
        ok = print_classes(item->name, exchange_pipeline(exchange), exchange_values(exchange),
                           error);
    else
        fwrite(reply->body.data, 1, reply->body.size, stdout);
    exchange_free(exchange);
    return ok;
}

static bool answer_text(const struct predictor *predictor, const char *text, struct error *error)
{
    char name[64];
    snprintf(name, sizeof name, "%s", text);
    utf8_repair(name);
    return answer(predictor, &(struct item){name, ITEM_TEXT, span_of(text)}, error);
}

static bool answer_operand(const struct predictor *predictor, const char *operand,
                           struct error *error)
{
    if (predictor->options->text ||
        item_is_typed_text(operand, &predictor->servable->signatures->pipeline))
        return answer_text(predictor, operand, error);
    struct text contents = {0};
    bool ok = text_read_file(&contents, operand,
                             predictor->front->service->settings->max_body_bytes, error);
    if (ok) {
        struct item item = file_item(predictor, operand, &contents);
        ok = answer(predictor, &item, error);
    }
    text_free(&contents);
    return ok;
}

static bool run(const struct invocation *invocation, struct error *error)
{
    struct service service = {0};
    struct front front = {.service = &service, .is_local = true};
    struct servable *servable = command_open_model(invocation, &service, error);
    struct predictor predictor = {&front, servable, invocation->options};
    bool ok = servable != NULL;
    for (int i = 1; ok && i < invocation->operands.count; i++)
        ok = answer_operand(&predictor, invocation->operands.items[i], error);
    servable_release(servable);
    service_stop(&service);
    return ok;
}

const struct command PREDICT_COMMAND = {
    .name = "predict",
    .operands = "MODEL INPUT...",
    .summary = "Answer for images, texts or JSON files, with no server",
    .min_operands = 2,
    .max_operands = INT_MAX,
    .options = OPTIONS,
    .options_bytes = sizeof(struct predict_options),
    .run = run,
};
