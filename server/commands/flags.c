#include "server/commands/flags.h"

#include "server/commands/peer_flags.h"
#include "server/common/variables.h"

#include <stdio.h>

enum { MAX_NAME_BYTES = 64, HELP_COLUMN = 30 };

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
    struct flag *flags;
    const char **names; /* room for all of theirs, one more, and NULL */
    bool wants_help;
};

static int count_options(const struct option_spec *table)
{
    int count = 0;
    while (table && table[count].name)
        count++;
    return count;
}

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
    const char **names = parser->names;
    names[0] = "--help";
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
    const char **keys =
        arena_new(&parser->invocation->arena, const char *, count_options(SETTINGS) + 1);
    if (!keys)
        return error_no_memory(error);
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

/* ---- The whole ------------------------------------------------------------------------------- */

static bool parse(struct parser *parser, char **words, struct error *error)
{
    const struct command *command = parser->command;
    struct invocation *invocation = parser->invocation;
    struct arena *arena = &invocation->arena;
    int word_count = 0;
    while (words[word_count])
        word_count++;
    int most_flags =
        count_options(command->options) + count_options(MODEL_OPTIONS) + count_options(SETTINGS);
    parser->flags = arena_new(arena, struct flag, most_flags);
    parser->names = arena_new(arena, const char *, most_flags + 2);
    invocation->options = arena_alloc_zeroed(arena, 1, command->options_bytes);
    invocation->operands.items = arena_new(arena, const char *, word_count);
    if (!parser->flags || !parser->names || !invocation->options || !invocation->operands.items)
        return error_no_memory(error);
    add_flags(parser, command->options, invocation->options);
    if (!command->is_client && !command->loads_no_model)
        add_flags(parser, MODEL_OPTIONS, invocation);
    if (!command->is_client)
        add_flags(parser, SETTINGS, &invocation->settings);

    if (!read_defaults(command->options, invocation->options, arena, error) ||
        !read_defaults(SETTINGS, &invocation->settings, arena, error) ||
        (command->peer && !peer_read_words(command, invocation, &words, error)) ||
        !read_words(parser, words, error))
        return false;
    return parser->wants_help ||
           (check_words(parser, error) && (!command->is_server || variables_check_guards(error)) &&
            read_variables(parser, error) &&
            (!invocation->settings.config || read_file(parser, error)) &&
            (!command->peer || command->peer->adapt(invocation, error)));
}

bool flags_read(struct invocation *invocation, char **words, bool *has_helped, struct error *error)
{
    struct parser parser = {invocation->command, invocation};
    if (!parse(&parser, words, error))
        return false;
    if ((*has_helped = parser.wants_help))
        print_help(&parser);
    return true;
}
