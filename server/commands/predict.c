/* inferd predict: answers for files and texts, through the server's code but with no socket. */
#include "server/commands/ask.h"
#include "server/commands/command.h"
#include "server/commands/vet/checks.h"
#include "server/common/log.h"
#include "server/common/utf8.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

struct predict_options {
    int verb;
    bool text, json, as_checks;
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
    {OPTION(struct predict_options, as_checks), OPTION_BOOL, NULL,
     "Print each request with its reply, as a line for checks.jsonl"},
    {0},
};

struct predictor {
    struct asker asker;
    const struct pipeline *pipeline;
    const struct settings *settings;
    const struct predict_options *options;
};

static bool print_classes(const char *file, struct classes classes, struct error *error)
{
    const struct span *label = classes.labels;
    const float *score = classes.scores;
    struct text table = {0};
    for (int64_t row = 0; row < classes.rows; row++) {
        text_printf(&table, "%s\n", file);
        for (int64_t i = 0; i < classes.count; i++, label++)
            text_printf(&table, "  %.4f  %.*s\n", *score++, (int)label->size, label->data);
    }
    return command_print_text(&table, error);
}

/* A task's answer is for a program, unless it goes to a terminal. */
static bool wants_table(const struct predictor *predictor, enum verb verb)
{
    bool has_classes = task_has_classes(predictor->pipeline->task);
    return !predictor->options->json &&
           (verb == VERB_CLASSIFY || (verb == VERB_TASK && has_classes && isatty(STDOUT_FILENO)));
}

static bool print_check(struct predictor *predictor, const struct item *item, struct error *error)
{
    struct text text = {0}, line = {0};
    struct item body = {item->name, ITEM_V1_BODY, item->bytes};
    bool is_body = item->kind != ITEM_IMAGE && item->kind != ITEM_TEXT;
    bool ok = is_body || item_write_body(item, false, &text, error) ||
              error_wrap(error, "%s", item->name);
    if (!is_body)
        body.bytes = (struct span){text.data, text.length};
    struct exchange *exchange = ok ? ask(&predictor->asker, VERB_PREDICT, &body, error) : NULL;
    if (exchange)
        checks_write(&line, body.bytes, exchange_reply(exchange)->body);
    fputs(text_string(&line), stdout);
    ok = exchange && (!line.failed || error_no_memory(error));
    exchange_free(exchange);
    text_free(&text);
    text_free(&line);
    return ok;
}

static bool answer(struct predictor *predictor, const struct item *item, struct error *error)
{
    if (predictor->options->as_checks)
        return print_check(predictor, item, error);
    enum verb verb = asker_choose_verb(&predictor->asker, item->kind);
    struct exchange *exchange = ask(&predictor->asker, verb, item, error);
    if (!exchange)
        return false;
    const struct reply *reply = exchange_reply(exchange);
    if (reply_is_of_cut_text(reply))
        log_printf(LOG_WARNING, "%.80s: a text was cut to the model's limit", item->name);
    bool ok = true;
    struct classes classes = classes_of_reply(exchange);
    if (classes.rows > 0 && wants_table(predictor, verb))
        ok = print_classes(item->name, classes, error);
    else
        fwrite(reply->body.data, 1, reply->body.size, stdout);
    exchange_free(exchange);
    return ok;
}

static bool answer_text(struct predictor *predictor, const char *text, struct error *error)
{
    char name[64];
    snprintf(name, sizeof name, "%s", text);
    utf8_repair(name);
    return answer(predictor, &(struct item){name, ITEM_TEXT, span_of(text)}, error);
}

static bool answer_operand(struct predictor *predictor, const char *operand, struct error *error)
{
    if (predictor->options->text || item_is_typed_text(operand, predictor->pipeline))
        return answer_text(predictor, operand, error);
    struct text contents = {0};
    bool ok = text_read_file(&contents, operand, predictor->settings->max_body_bytes, error);
    if (ok) {
        struct item item =
            item_of_file(operand, (struct span){text_string(&contents), contents.length},
                         predictor->pipeline, predictor->settings);
        ok = (item_check(&item, error) || error_wrap(error, "%s", operand)) &&
             answer(predictor, &item, error);
    }
    text_free(&contents);
    return ok;
}

static bool run(const struct invocation *given, struct error *error)
{
    const struct predict_options *options = given->options;
    if (options->as_checks &&
        (options->parameter.count || (options->verb != VERB_AUTO && options->verb != VERB_PREDICT)))
        return error_fail(
            error, ERROR_INVALID,
            "a check is a plain :predict, so --as-checks takes no --verb or --parameter");
    /* The checks that are there are about to be replaced. */
    struct invocation changed = *given, *invocation = &changed;
    invocation->vet = options->as_checks ? NULL : given->vet;
    struct service service = {0};
    struct front front = {.service = &service, .is_local = true};
    struct servable *servable = command_open_model(invocation, &service, error);
    struct predictor predictor = {{&front, servable, options->verb},
                                  servable ? &servable->signatures->pipeline : NULL,
                                  &invocation->settings,
                                  options};
    bool ok = servable && asker_set_parameters(&predictor.asker, &options->parameter, error);
    for (int i = 1; ok && i < invocation->operands.count; i++)
        ok = answer_operand(&predictor, invocation->operands.items[i], error);
    text_free(&predictor.asker.query);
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
