#include "server/commands/peer_flags.h"

#include <stdio.h>

enum { MAX_NAME_BYTES = 64 };

struct translator {
    const struct command *command;
    struct invocation *invocation;
    char **next; /* of the words that are given */
    char **made;
    struct error *error;
};

/* A row of one of the tables. */
struct match {
    const char *name; /* NULL if there is none */
    const struct peer_flag *flag;
    const struct option_spec *spec;
    bool is_setting;
};

static const struct option_spec SHARED[] = {{"set", .type = OPTION_STRINGS}, {0}};

/* Whether `name` starts with `start`, where a hyphen is as good as an underscore. */
static bool starts_with(const char *name, const char *start)
{
    for (; *start; start++, name++)
        if (*start != *name && !(strchr("-_", *start) && *name && strchr("-_", *name)))
            return false;
    return true;
}

struct search {
    const char *name;
    struct match exact, prefixed;
    int prefixed_count, least_distance;
};

static void consider(struct search *search, struct match match)
{
    search->least_distance =
        (int)min_i64(search->least_distance, edit_distance(search->name, match.name));
    if (!starts_with(match.name, search->name))
        return;
    if (!search->exact.name && strlen(match.name) == strlen(search->name))
        search->exact = match;
    if (!match.is_setting && search->prefixed_count++ == 0)
        search->prefixed = match;
}

/* Their flags come before ours. */
static struct search find(const struct command *command, const char *name)
{
    struct search search = {name, .least_distance = MAX_NAME_BYTES};
    for (const struct peer_flag *flag = command->peer->flags; flag->name; flag++)
        consider(&search, (struct match){flag->name, flag});
    const struct option_spec *const tables[] = {command->options, SHARED, SETTINGS};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const struct option_spec *spec = tables[i]; spec->name; spec++)
            consider(&search, (struct match){spec->name, NULL, spec, i > 0});
    if (!search.exact.name && command->peer->takes_prefixes && search.prefixed_count == 1)
        search.exact = search.prefixed;
    return search;
}

static const struct option_spec *find_setting(const char *name)
{
    const struct option_spec *spec = SETTINGS;
    while (strcmp(spec->name, name) != 0)
        spec++;
    return spec;
}

const char *peer_truth_of(const char *word)
{
    static const char *const WORDS[] = {"false", "true", "0", "1", "off", "on"};
    for (int i = 0; word && i < COUNT_OF(WORDS); i++)
        if (strcasecmp(word, WORDS[i]) == 0)
            return WORDS[i % 2];
    return NULL;
}

static bool add_word(struct translator *translator, const char *name, bool keeps_underscores,
                     const char *value)
{
    char *word = arena_printf(&translator->invocation->arena, "--%s=%s", name, value);
    for (char *c = word; c && *c != '=' && !keeps_underscores; c++)
        *c = *c == '_' ? '-' : *c;
    return (*translator->made++ = word) || error_no_memory(translator->error);
}

static bool follow_flag(struct translator *translator, const struct peer_flag *flag,
                        const char *value)
{
    struct invocation *invocation = translator->invocation;
    if (flag->setting)
        return option_read_text(find_setting(flag->setting), value, &(struct settings){0},
                                &invocation->arena, translator->error) &&
               add_word(translator, flag->setting, false, value);
    if (flag->refusal)
        return !*value || strcmp(value, flag->usual ?: "false") == 0 ||
               error_fail(translator->error, ERROR_UNSUPPORTED, "not supported: %s", flag->refusal);
    char line[512];
    snprintf(line, sizeof line, "--%s has no effect: %s\n", flag->name, flag->idle);
    if (!strstr(text_string(&invocation->warnings), line))
        text_puts(&invocation->warnings, line);
    return true;
}

static bool take_flag(struct translator *translator, struct match match, const char *equals)
{
    bool is_truth = match.flag ? match.flag->form == TAKES_TRUTH : match.spec->type == OPTION_BOOL;
    const char *value = equals ? equals + 1 : *translator->next;
    if (!equals && is_truth && !peer_truth_of(value))
        value = "true";
    else if (!equals && value)
        translator->next++;
    if (!value)
        return error_fail(translator->error, ERROR_INVALID, "it needs a value");
    if (is_truth && !peer_truth_of(value))
        return error_fail(translator->error, ERROR_INVALID,
                          "expected true or false, but got \"%.80s\"", value);
    value = is_truth ? peer_truth_of(value) : value;
    for (const char *const *choice = match.spec ? match.spec->choices : NULL; choice && *choice;
         choice++)
        value = strcasecmp(value, *choice) == 0 ? *choice : value;
    bool keeps_underscores = !match.is_setting && translator->command->peer->has_underscores;
    return match.flag ? follow_flag(translator, match.flag, value)
                      : add_word(translator, match.name, keeps_underscores, value);
}

/* Its value is not shown, as that may be a secret. */
static bool take_unknown(struct translator *translator, char *word, const struct search *search)
{
    const struct peer_command *peer = translator->command->peer;
    int length = (int)strcspn(word, "=");
    bool is_flag = strncmp(word, "--", 2) == 0;
    if (peer->skips_unknown &&
        (!is_flag || (search->least_distance > 2 && !strchr(search->name, '-')))) {
        text_printf(&translator->invocation->warnings, "%.*s is unknown, and is ignored\n", length,
                    word);
        return true;
    }
    for (const struct peer_flag *flag = peer->flags; is_flag && flag->name; flag++)
        if (edit_distance(search->name, flag->name) == search->least_distance)
            return error_fail(translator->error, ERROR_INVALID,
                              "unknown option %.*s; the nearest is --%s", length, word, flag->name);
    *translator->made++ = word; /* for the parser to refuse */
    return true;
}

static bool take_word(struct translator *translator)
{
    char *word = *translator->next++, name[MAX_NAME_BYTES] = "";
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        *translator->made++ = word;
        return true;
    }
    if (strncmp(word, "--", 2) == 0)
        snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    struct search search = find(translator->command, name);
    if (!search.exact.name)
        return take_unknown(translator, word, &search);
    return take_flag(translator, search.exact, strchr(word, '=')) ||
           error_wrap(translator->error, "--%s", name);
}

bool peer_read_words(const struct command *command, struct invocation *invocation, char ***words,
                     struct error *error)
{
    for (const char *const(*pair)[2] = command->peer->defaults; **pair; pair++)
        if (!option_read_text(find_setting((*pair)[0]), (*pair)[1], &invocation->settings,
                              &invocation->arena, error))
            return false;
    int count = 0;
    while ((*words)[count])
        count++;
    struct translator translator = {command, invocation, *words,
                                    arena_new(&invocation->arena, char *, count + 1), error};
    if (!(*words = translator.made))
        return error_no_memory(error);
    while (*translator.next)
        if (!take_word(&translator))
            return false;
    return true;
}

static const char *default_of(const struct peer_command *peer, const char *setting)
{
    for (const char *const(*pair)[2] = peer->defaults; **pair; pair++)
        if (strcmp(**pair, setting) == 0)
            return (*pair)[1];
    return NULL;
}

struct option_spec peer_describe(const struct peer_command *peer, const struct peer_flag *flag,
                                 char help[PEER_HELP_BYTES])
{
    const struct option_spec *setting = flag->setting ? find_setting(flag->setting) : NULL;
    const char *usual = setting ? default_of(peer, flag->setting) : NULL;
    if (setting)
        snprintf(help, PEER_HELP_BYTES, "The setting %s%s", flag->setting,
                 usual && flag->form == TAKES_TRUTH ? ", which is on unless it is =false" : "");
    else
        snprintf(help, PEER_HELP_BYTES, "%s: %s", flag->idle ? "No effect" : "Stops the start",
                 flag->idle ?: flag->refusal);
    enum option_type type = flag->form == TAKES_TRUTH ? OPTION_BOOL : OPTION_STRING;
    return (struct option_spec){flag->name, .type = setting ? setting->type : type, usual, help};
}

bool peer_hides_setting(const struct command *command, const char *setting)
{
    return default_of(command->peer, setting) || !find(command, setting).exact.is_setting;
}

bool peer_set_key(struct invocation *invocation, const char *key, json_t *value,
                  struct error *error)
{
    json_t **keys = &invocation->settings.peer.model_keys;
    return json_object_set_new(*keys = *keys ?: json_object(), key, value) == 0 ||
           error_no_memory(error);
}
