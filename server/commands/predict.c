/* inferd predict: answers for files, through the same code as the server but with no socket. */
#include "server/commands/predict.h"

#include "server/commands/command.h"
#include "server/processing/image/image.h"
#include "server/protocol/codec/scanner.h"
#include "server/protocol/ranking.h"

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

static enum verb choose_verb(const struct api *api, const struct servable *servable,
                             struct span body)
{
    bool has_classes =
        servable->labels.count &&
        has_one_class_axis(&servable->info->outputs[servable->classify.output].shape);
    if (image_format_name(body.data, body.size))
        return has_classes ? VERB_CLASSIFY : VERB_PREDICT;
    return is_v2_body(body, (int)api->service->settings->max_json_depth) ? VERB_INFER
                                                                         : VERB_PREDICT;
}

static void write_path(struct text *path, const struct servable *servable, enum verb verb)
{
    text_printf(path, "/v%d/models/", verb == VERB_INFER ? 2 : 1);
    for (const char *c = servable->name; *c; c++)
        text_printf(path, isalnum((unsigned char)*c) ? "%c" : "%%%02x", (unsigned char)*c);
    text_printf(path, "%s%s", verb == VERB_INFER ? "/" : ":", VERBS[verb]);
}

/* False if the reply is not plain JSON, as it is not with a score that is NaN. */
static bool print_classes(const char *file, const struct api_reply *reply)
{
    json_t *root = json_loadb(reply->body, reply->body_bytes, 0, NULL), *row, *class;
    size_t row_index, class_index;
    struct text table = {0};
    json_array_foreach(json_object_get(root, "results"), row_index, row) {
        text_printf(&table, "%s\n", file);
        json_array_foreach(row, class_index, class)
            text_printf(&table, "  %.4f  %s\n", json_number_value(json_array_get(class, 1)),
                        json_string_value(json_array_get(class, 0)));
    }
    json_decref(root);
    struct error unused;
    return root && command_print_text(&table, &unused);
}

static struct call *send_file(struct api *api, const struct servable *servable, enum verb verb,
                              const char *file, struct span body, struct error *error)
{
    struct text path = {0};
    write_path(&path, servable, verb);
    struct api_request request = {"POST", text_string(&path), .announced_bytes = body.size};
    struct call *call = path.failed ? NULL : api_answer(api, &request, body.data, body.size);
    text_free(&path);
    if (call && call_reply(call)->status == 200)
        return call;
    error_set(error, ERROR_INVALID, "%s: %s", file,
              call ? call_reply(call)->error : "out of memory");
    call_free(call);
    return NULL;
}

struct call *predict_answer(struct api *api, const struct servable *servable, const char *file,
                            const struct text *contents, struct error *error)
{
    struct span body = {text_string(contents), contents->length};
    return send_file(api, servable, choose_verb(api, servable, body), file, body, error);
}

static bool answer(const struct invocation *invocation, struct api *api,
                   const struct servable *servable, const char *file, struct span body,
                   struct error *error)
{
    const struct predict_options *options = invocation->options;
    enum verb verb =
        options->verb == VERB_AUTO ? choose_verb(api, servable, body) : (enum verb)options->verb;
    struct call *call = send_file(api, servable, verb, file, body, error);
    if (!call)
        return false;
    const struct api_reply *reply = call_reply(call);
    if (verb != VERB_CLASSIFY || options->json || !print_classes(file, reply))
        fwrite(reply->body, 1, reply->body_bytes, stdout);
    call_free(call);
    return true;
}

static bool run(const struct invocation *invocation, struct error *error)
{
    struct service service = {0};
    struct api api = {.service = &service, .is_quiet = true};
    struct servable *servable = command_open_model(invocation, &service, error);
    bool ok = servable != NULL;
    for (int i = 1; ok && i < invocation->operands.count; i++) {
        const char *file = invocation->operands.items[i];
        struct text body = {0};
        ok = text_read_file(&body, file, invocation->settings.max_body_bytes, error) &&
             answer(invocation, &api, servable, file,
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
