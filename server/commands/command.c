#include "server/commands/command.h"

#include "server/commands/flags.h"
#include "server/commands/vet/vet.h"
#include "server/common/log.h"
#include "server/common/utf8.h"
#include "server/common/variables.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Names come from files, and must not steer the terminal. */
static void print_safely(const char *string, FILE *stream)
{
    for (int length; *string; string += max_i64(length, 1)) {
        ucs4_t character;
        length = u8_strmbtouc(&character, (const uint8_t *)string);
        if (length > 0 && (character == '\n' || !utf8_is_control(character)))
            fwrite(string, 1, length, stream);
        else
            fputc('?', stream);
    }
}

static void print_error(const struct error *error)
{
    fputs("inferd: ", stderr);
    print_safely(error->message, stderr);
    fputc('\n', stderr);
}

/* Process 1 gets only the signals that it handles. What has been downloaded is kept. */
bool command_pull(const char *address, enum hub_freshness freshness, struct arena *arena,
                  const char **folder, struct error *error)
{
    sighandler_t on_interrupt = signal(SIGINT, exit_on_signal);
    sighandler_t on_termination = signal(SIGTERM, exit_on_signal);
    bool ok = hub_pull(address, freshness, arena, folder, error);
    signal(SIGINT, on_interrupt);
    signal(SIGTERM, on_termination);
    return ok;
}

/* The operands that name models. */
static int count_models(const struct command *command, const struct invocation *invocation)
{
    return command->is_server ? invocation->operands.count
                              : !command->is_client && !command->loads_no_model;
}

static bool find_model(const struct command *command, struct invocation *invocation,
                       struct error *error)
{
    for (int i = 0; i < count_models(command, invocation); i++) {
        const char **model = &invocation->operands.items[i];
        if (hub_is_address(*model) &&
            !command_pull(*model, HUB_CACHED, &invocation->arena, model, error))
            return false;
    }
    return true;
}

static int run(const struct command *command, struct invocation *invocation)
{
    const struct settings *settings = &invocation->settings;
    log_configure(command->is_server ? settings->log_level : LOG_WARNING, settings->log_format);
    if (!command->is_client)
        variables_warn_of_unknown();
    log_lines(LOG_WARNING, command->name, text_string(&invocation->warnings));
    struct error error = {0};
    if (find_model(command, invocation, &error) && command->run(invocation, &error) &&
        ((fflush(stdout) == 0 && !ferror(stdout)) ||
         error_fail(&error, ERROR_SYSTEM, "cannot write the output")))
        return EXIT_SUCCESS;
    fflush(stdout);
    if (command->is_server)
        log_printf(LOG_ERROR, "%s", error.message);
    else
        print_error(&error);
    return EXIT_FAILURE;
}

int command_main(const struct command *command, char **words)
{
    struct invocation invocation = {.command = command,
                                    .vet = command->skips_vetting ? NULL : vet_version};
    bool has_helped;
    struct error error;
    int status = EXIT_SUCCESS;
    buffers_take_over();
    json_set_alloc_funcs(budget_malloc, budget_free);
    if (!flags_read(&invocation, words, &has_helped, &error)) {
        print_error(&error);
        fprintf(stderr, "Try 'inferd %s --help'.\n", command->name);
        status = EXIT_USAGE;
    } else if (!has_helped) {
        settings_complete(&invocation.settings);
        status = run(command, &invocation);
    }
    json_decref(invocation.settings.peer.model_keys);
    text_free(&invocation.warnings);
    arena_free(&invocation.arena);
    return status;
}

bool command_start_service(const struct invocation *invocation, struct service *service,
                           struct error *error)
{
    struct string_list paths = {count_models(invocation->command, invocation),
                                invocation->operands.items};
    if (!service_start(service, &invocation->settings, paths, &invocation->set, error))
        return false;
    repository_set_vet(service->repository, invocation->vet, service);
    return true;
}

struct servable *command_load_model(const struct invocation *invocation, struct service *service,
                                    struct load_report *report, struct error *error)
{
    if (!command_start_service(invocation, service, error))
        return NULL;
    return repository_load_one(service->repository, report, error);
}

struct servable *command_open_model(const struct invocation *invocation, struct service *service,
                                    struct error *error)
{
    struct load_report report = {0};
    struct servable *servable = command_load_model(invocation, service, &report, error);
    log_lines(LOG_ERROR, "unsupported", text_string(&report.unsupported));
    log_lines(LOG_WARNING, invocation->operands.items[0], text_string(&report.warnings));
    text_free(&report.unsupported);
    text_free(&report.warnings);
    return servable;
}

struct servable *command_open_graph(const struct invocation *invocation, struct service *service,
                                    struct error *error)
{
    struct servable *servable = command_open_model(invocation, service, error);
    if (!servable || servable->signatures->model)
        return servable;
    error_set(error, ERROR_INVALID, "%s is a pipeline; give the path of one of its members",
              servable->name);
    servable_release(servable);
    return NULL;
}

bool command_print_text(struct text *text, struct error *error)
{
    bool ok = !text->failed || error_no_memory(error);
    if (ok)
        print_safely(text_string(text), stdout);
    text_free(text);
    return ok;
}

bool command_print_json(json_t *json, struct error *error)
{
    bool ok = json && json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) == 0;
    json_decref(json);
    return ok ? putchar('\n') != EOF : error_fail(error, ERROR_SYSTEM, "cannot write the report");
}
