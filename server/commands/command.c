#include "server/commands/command.h"

#include "server/commands/peer_flags.h"
#include "server/commands/vet.h"
#include "server/common/log.h"
#include "server/common/utf8.h"
#include "server/common/variables.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FLAGS = 96, MAX_NAME_BYTES = 64, HELP_COLUMN = 30 };

static const struct option_spec MODEL_OPTIONS[] = {
    {OPTION(struct invocation, set), OPTION_STRINGS, NULL,
     "Override a key of a model's config.json; may be repeated", .placeholder = "KEY=VALUE"},
    {0},
};

/* An option that this command takes, and the struct that it fills. */
struct flag {
    const struct option_spec *spec;
    void *values;
    char name[MAX_NAME_BYTES]; /* "--max-queue-ms" */
    bool is_setting, is_given;
};

struct parser {
    const struct command *command;
    struct invocation *invocation;
    int flag_count;
    struct flag flags[MAX_FLAGS];
    bool wants_help;
};

static void add_flags(struct parser *parser, const struct option_spec *table, void *values)
{
    for (const struct option_spec *spec = table; spec && spec->name; spec++) {
        if (table == SETTINGS && !spec->is_for_all && !parser->command->is_server)
            continue;
        struct flag *flag = &parser->flags[parser->flag_count++];
        *flag = (struct flag){spec, values, .is_setting = table == SETTINGS};
        snprintf(flag->name, sizeof flag->name, "--%s", spec->name);
        const struct peer_command *peer = parser->command->peer;
        bool has_underscores = table == parser->command->options && peer && peer->has_underscores;
        for (char *c = flag->name; !has_underscores && (c = strchr(c, '_'));)
            *c = '-';
    }
}

/* ---- Help ------------------------------------------------------------------------------------ */

static void print_flag(const struct flag *flag)
{
    static const char *const PLACEHOLDERS[] = {
        [OPTION_BOOL] = "",         [OPTION_INT] = "N",   [OPTION_BYTES] = "SIZE",
        [OPTION_STRING] = "TEXT",   [OPTION_CHOICE] = "", [OPTION_STRINGS] = "TEXT",
        [OPTION_DEVICES] = "LISTS",
    };
    const struct option_spec *spec = flag->spec;
    int width = printf("  %s %s", flag->name, spec->placeholder ?: PLACEHOLDERS[spec->type]);
    for (int i = 0; spec->choices && spec->choices[i]; i++)
        width += printf("%s%s", i ? "|" : "", spec->choices[i]);
    if (width >= HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s", HELP_COLUMN - width, "", spec->help);
    if (spec->initial && spec->type != OPTION_BOOL)
        printf(" (%s)", spec->initial);
    putchar('\n');
}

/* Accepts NULL. */
static void print_peer_flags(const struct peer_command *peer)
{
    for (int i = 0; peer && peer->flags[i].name; i++) {
        char help[PEER_HELP_BYTES];
        struct option_spec spec = peer_describe(peer, &peer->flags[i], help);
        struct flag flag = {&spec};
        snprintf(flag.name, sizeof flag.name, "--%s", spec.name);
        print_flag(&flag);
    }
}

static void print_help(const struct parser *parser)
{
    const struct command *command = parser->command;
    printf("Usage: inferd %s [OPTION]... %s\n%s.\n\nOptions:\n", command->name, command->operands,
           command->summary);
    for (int i = 0; i < parser->flag_count; i++) {
        const struct flag *flag = &parser->flags[i];
        if (i > 0 && flag->is_setting && !flag[-1].is_setting) {
            print_peer_flags(command->peer);
            puts("\nSettings, each also a variable (INFERD_PIN_THREADS) and a key of the --config\n"
                 "file (pin_threads), in that order of precedence:");
        }
        if (!flag->is_setting || !command->peer || !peer_hides_setting(command, flag->spec->name))
            print_flag(flag);
    }
}

/* ---- The command line ------------------------------------------------------------------------ */

static struct flag *find_flag(struct parser *parser, const char *word, struct error *error)
{
    const char *names[MAX_FLAGS + 2] = {"--help"};
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (int i = 0; i < parser->flag_count; i++) {
        names[i + 1] = parser->flags[i].name;
        if (strcmp(name, parser->flags[i].name) == 0)
            return &parser->flags[i];
    }
    error_set(error, ERROR_INVALID, "unknown option %s; the nearest is %s", name,
              nearest_name(name, names));
    return NULL;
}

/* Moves `words` on, if the value is a word of its own. */
static bool read_flag(struct parser *parser, char ***words, struct error *error)
{
    const char *word = **words, *equals = strchr(word, '=');
    struct flag *flag = find_flag(parser, word, error);
    if (!flag)
        return false;
    const char *value = equals ? equals + 1 : flag->spec->type == OPTION_BOOL ? "true" : *++*words;
    if (!value)
        return error_fail(error, ERROR_INVALID, "%s needs a value", flag->name);
    flag->is_given = true;
    return option_read_text(flag->spec, value, flag->values, &parser->invocation->arena, error) ||
           error_wrap(error, "%s", flag->name);
}

static bool read_words(struct parser *parser, char **words, struct error *error)
{
    struct string_list *operands = &parser->invocation->operands;
    for (bool flags_ended = false; *words && !parser->wants_help; words++) {
        if (flags_ended || **words != '-' || strcmp(*words, "-") == 0)
            operands->items[operands->count++] = *words;
        else if (strcmp(*words, "--") == 0)
            flags_ended = true;
        else if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            parser->wants_help = true;
        else if (!read_flag(parser, &words, error))
            return false;
    }
    return true;
}

static bool check_words(const struct parser *parser, struct error *error)
{
    const struct invocation *invocation = parser->invocation;
    int count = invocation->operands.count;
    if (count < parser->command->min_operands || count > parser->command->max_operands)
        return error_fail(error, ERROR_INVALID, "expected %s",
                          *parser->command->operands ? parser->command->operands : "only options");
    for (int i = 0; i < invocation->set.count; i++)
        if (!strchr(invocation->set.items[i], '='))
            return error_fail(error, ERROR_INVALID, "--set %s: expected KEY=VALUE",
                              invocation->set.items[i]);
    return true;
}

/* ---- Defaults, variables and the file -------------------------------------------------------- */

static bool read_defaults(const struct option_spec *table, void *values, struct arena *arena,
                          struct error *error)
{
    for (const struct option_spec *spec = table; spec && spec->name; spec++)
        if (spec->initial && !option_read_text(spec, spec->initial, values, arena, error))
            return error_wrap(error, "the default of %s", spec->name);
    return true;
}

static bool read_variables(struct parser *parser, struct error *error)
{
    for (int i = 0; i < parser->flag_count; i++) {
        struct flag *flag = &parser->flags[i];
        char name[MAX_VARIABLE_BYTES];
        const char *value =
            flag->is_setting && !flag->is_given ? variable_read(flag->spec, name) : NULL;
        if (!value)
            continue;
        flag->is_given = true;
        if (!option_read_text(flag->spec, value, flag->values, &parser->invocation->arena, error))
            return error_wrap(error, "%s", name);
    }
    return true;
}

static bool read_file(struct parser *parser, struct error *error)
{
    const char *keys[MAX_FLAGS + 1] = {0};
    for (int i = 0, count = 0; SETTINGS[i].name; i++)
        if (SETTINGS[i].offset != offsetof(struct settings, config))
            keys[count++] = SETTINGS[i].name;

    struct config config = {0};
    bool ok = config_read_file(&config, parser->invocation->settings.config, error) &&
              config_object(config_root(&config), keys, error);
    for (int i = 0; ok && i < parser->flag_count; i++) {
        const struct flag *flag = &parser->flags[i];
        if (flag->is_setting && !flag->is_given)
            ok = option_read_json(flag->spec, config_get(config_root(&config), flag->spec->name),
                                  flag->values, &parser->invocation->arena, error);
    }
    config_free(&config);
    return ok;
}

/* ---- Running --------------------------------------------------------------------------------- */

static bool parse(struct parser *parser, int argc, char **argv, struct error *error)
{
    const struct command *command = parser->command;
    struct invocation *invocation = parser->invocation;
    struct arena *arena = &invocation->arena;
    invocation->options = arena_alloc_zeroed(arena, 1, command->options_bytes);
    invocation->operands.items = arena_new(arena, const char *, argc);
    if (!invocation->options || !invocation->operands.items)
        return error_no_memory(error);
    add_flags(parser, command->options, invocation->options);
    if (!command->is_client && !command->loads_no_model)
        add_flags(parser, MODEL_OPTIONS, invocation);
    if (!command->is_client)
        add_flags(parser, SETTINGS, &invocation->settings);

    if (!read_defaults(command->options, invocation->options, arena, error) ||
        !read_defaults(SETTINGS, &invocation->settings, arena, error) ||
        (command->peer && !peer_read_words(command, invocation, &argv, error)) ||
        !read_words(parser, argv, error))
        return false;
    return parser->wants_help ||
           (check_words(parser, error) && (!command->is_server || variables_check_guards(error)) &&
            read_variables(parser, error) &&
            (!invocation->settings.config || read_file(parser, error)) &&
            (!command->peer || command->peer->adapt(invocation, error)));
}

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

static void exit_at_once(int number)
{
    _exit(128 + number);
}

/* Process 1 gets only the signals that it handles. What has been downloaded is kept. */
bool command_pull(const char *address, enum hub_freshness freshness, struct arena *arena,
                  const char **folder, struct error *error)
{
    sighandler_t on_interrupt = signal(SIGINT, exit_at_once);
    sighandler_t on_termination = signal(SIGTERM, exit_at_once);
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

int command_main(const struct command *command, int argc, char **argv)
{
    struct invocation invocation = {.command = command,
                                    .vet = command->skips_vetting ? NULL : vet_version};
    struct parser parser = {command, &invocation};
    struct error error;
    int status = EXIT_SUCCESS;
    buffers_take_over();
    json_set_alloc_funcs(budget_malloc, budget_free);
    if (!parse(&parser, argc, argv, &error)) {
        print_error(&error);
        fprintf(stderr, "Try 'inferd %s --help'.\n", command->name);
        status = EXIT_USAGE;
    } else if (parser.wants_help) {
        print_help(&parser);
    } else {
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
