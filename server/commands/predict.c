/* inferd predict: answers for files, through the same code as the server but with no socket. */
#include "server/commands/predict.h"

#include "server/commands/command.h"
#include "server/common/json/scanner.h"
#include "server/processing/image/image.h"
#include "server/processing/results/results.h"
#include "server/transport/local.h"

#include <limits.h>
#include <stdio.h>

enum verb {
    VERB_AUTO,
    VERB_PREDICT,
    VERB_CLASSIFY,
    VERB_REGRESS,
    VERB_PREPROCESS,
    VERB_PROFILE,
    VERB_INFER
};

static const char *const VERBS[] = {"auto",       "predict", "classify", "regress",
                                    "preprocess", "profile", "infer",    NULL};

struct predict_options {
    int verb;
    bool json;
};

static const struct option_spec OPTIONS[] = {
    {OPTION(struct predict_options, verb), OPTION_CHOICE, "auto",
     "Route to call; auto classifies images if the model has labels", .choices = VERBS},
    {OPTION(struct predict_options, json), OPTION_BOOL, NULL,
     "Print classes as the server does, and not as a table"},
    {0},
};

/* Only in the Open Inference Protocol is "inputs" a list of objects that are not files. */
static bool is_v2_body(struct span body, int max_depth)
{
    struct arena arena = {0};
    struct error error;
    struct scanner scanner = scan_start(body, max_depth, &arena, &error);
    struct span key;
    scan_object(&scanner, "the body");
    while (scan_member(&scanner, &key) && !span_is(key, "inputs") && !span_is(key, "instances"))
        scan_skip(&scanner);
    bool is_v2 = scan_ok(&scanner) && span_is(key, "inputs") && scan_array(&scanner, "inputs") &&
                 scan_object(&scanner, "an input") && scan_member(&scanner, &key) &&
                 !span_is(key, "b64");
    arena_free(&arena);
    return is_v2;
}

static enum verb choose_verb(const struct front *front, const struct servable *servable,
                             struct span body)
{
    bool has_classes = results_have_named_classes(&servable->signatures->pipeline);
    if (image_format_name(body.data, body.size))
        return has_classes ? VERB_CLASSIFY : VERB_PREDICT;
    return is_v2_body(body, (int)front->service->settings->max_json_depth) ? VERB_INFER
                                                                           : VERB_PREDICT;
}

static void write_path(struct text *path, const struct servable *servable, enum verb verb)
{
    text_printf(path, "/v%d/models/", verb == VERB_INFER ? 2 : 1);
    for (const char *c = servable->name; *c; c++)
        text_printf(path, isalnum((unsigned char)*c) ? "%c" : "%%%02x", (unsigned char)*c);
    text_printf(path, "%s%s", verb == VERB_INFER ? "/" : ":", VERBS[verb]);
}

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

static struct exchange *send_file(struct front *front, const struct servable *servable,
                                  enum verb verb, const char *file, struct span body,
                                  struct error *error)
{
    struct text path = {0};
    write_path(&path, servable, verb);
    struct request_head head = {"POST", text_string(&path), (int64_t)body.size};
    struct exchange *exchange = path.failed ? NULL : local_exchange(front, &head, body);
    text_free(&path);
    if (exchange && !exchange_reply(exchange)->error)
        return exchange;
    error_set(error, ERROR_INVALID, "%s: %s", file,
              exchange ? exchange_reply(exchange)->error : "out of memory");
    exchange_free(exchange);
    return NULL;
}

struct exchange *predict_answer(struct front *front, const struct servable *servable,
                                const char *file, const struct text *contents, struct error *error)
{
    struct span body = {text_string(contents), contents->length};
    return send_file(front, servable, choose_verb(front, servable, body), file, body, error);
}

static bool answer(const struct invocation *invocation, struct front *front,
                   const struct servable *servable, const char *file, struct span body,
                   struct error *error)
{
    const struct predict_options *options = invocation->options;
    enum verb verb =
        options->verb == VERB_AUTO ? choose_verb(front, servable, body) : (enum verb)options->verb;
    struct exchange *exchange = send_file(front, servable, verb, file, body, error);
    if (!exchange)
        return false;
    struct span reply = exchange_reply(exchange)->body;
    bool ok = true;
    if (verb == VERB_CLASSIFY && !options->json)
        ok = print_classes(file, exchange_pipeline(exchange), exchange_values(exchange), error);
    else
        fwrite(reply.data, 1, reply.size, stdout);
    exchange_free(exchange);
    return ok;
}

static bool run(const struct invocation *invocation, struct error *error)
{
    struct service service = {0};
    struct front front = {.service = &service, .is_local = true};
    struct servable *servable = command_open_model(invocation, &service, error);
    bool ok = servable != NULL;
    for (int i = 1; ok && i < invocation->operands.count; i++) {
        const char *file = invocation->operands.items[i];
        struct text body = {0};
        ok = text_read_file(&body, file, invocation->settings.max_body_bytes, error) &&
             answer(invocation, &front, servable, file,
                    (struct span){text_string(&body), body.length}, error);
        text_free(&body);
    }
    servable_release(servable);
    service_stop(&service);
    return ok;
}

const struct command PREDICT_COMMAND = {
    .name = "predict",
    .operands = "MODEL INPUT...",
    .summary = "Answer for image or JSON files, with no server",
    .min_operands = 2,
    .max_operands = INT_MAX,
    .options = OPTIONS,
    .options_bytes = sizeof(struct predict_options),
    .run = run,
};
