/* Turns the normalizers and pre-tokenizers of tokenizer.json into rules. */
#include "server/processing/text/tokenizer/loader.h"

/* One component of a file, and the list that its rules go to. */
struct component {
    struct loader *loader;
    struct config_value value;
    struct rules *rules;
    const struct component_type *types; /* that may stand in its place */
};

struct component_type {
    const char *name;
    bool (*read)(const struct component *component); /* or NULL, for one that is just this rule */
    struct rule rule;
};

static bool add(const struct component *component, struct rule rule)
{
    if (component->rules->count == MAX_RULES)
        return config_fail(component->value, component->loader->error,
                           "it comes to more than %d steps", MAX_RULES);
    component->rules->items[component->rules->count++] = rule;
    return true;
}

static bool add_if(const struct component *component, bool is_wanted, rewriter *rewrite)
{
    return !is_wanted || add(component, (struct rule){rewrite});
}

static bool add_split(const struct component *component, matcher *match, enum behavior behavior)
{
    return add(component, (struct rule){.pattern.match = match, .behavior = behavior});
}

static struct config_value member(const struct component *component, const char *key)
{
    return config_get(component->value, key);
}

static bool read_flag(const struct component *component, const char *key, bool *flag)
{
    return config_bool(member(component, key), flag, component->loader->error);
}

static struct letters letters_of(struct loader *loader, struct span string)
{
    struct letter *letters = arena_new(loader->arena, struct letter, string.size);
    int64_t count = 0;
    while (string.size)
        letters[count++].code = take_character(&string);
    return (struct letters){letters, count};
}

static bool read_letters(const struct component *component, struct config_value value,
                         struct letters *letters)
{
    struct span string;
    if (!loader_string(component->loader, value, &string))
        return false;
    *letters = letters_of(component->loader, string);
    return true;
}

static bool read_character(const struct component *component, const char *key,
                           struct letters *letters)
{
    return read_letters(component, member(component, key), letters) &&
           (letters->count == 1 || config_fail(member(component, key), component->loader->error,
                                               "it must be one character"));
}

static bool read_pattern(const struct component *component, struct pattern *pattern)
{
    struct config_value value = member(component, "pattern"), regex = config_get(value, "Regex");
    struct span source;
    if (!regex.json)
        return read_letters(component, config_get(value, "String"), &pattern->literal) &&
               (pattern->literal.count ||
                config_fail(value, component->loader->error, "an empty pattern is not built"));
    return loader_string(component->loader, regex, &source) &&
           ((pattern->match = matcher_of_regex(source.data)) ||
            loader_refuse(component->loader, regex,
                          "only the regular expressions that docs/text.md lists"));
}

static bool read_component(const struct component *component);

static bool read_sequence(const struct component *component)
{
    bool is_normalizer = component->rules == &component->loader->tokenizer->normalizer;
    struct config_value list = member(component, is_normalizer ? "normalizers" : "pretokenizers");
    int count = 0;
    if (!config_list(list, 0, MAX_RULES, &count, component->loader->error))
        return false;
    for (int i = 0; i < count; i++)
        if (!read_component(&(struct component){component->loader, config_at(list, i),
                                                component->rules, component->types}))
            return false;
    return true;
}

/* ---- Normalizers ----------------------------------------------------------------------------- */

/* For BERT's classes, what tokenizer_config.json says or leaves unsaid wins. */
static bool read_bert_normalizer(const struct component *component)
{
    struct loader *loader = component->loader;
    struct config_value settings = config_root(&loader->documents[TOKENIZER_CONFIG]);
    bool is_overridden =
        settings.json && (loader->family == BERT_FAMILY || loader->family == MPNET_FAMILY);
    struct component source = {loader, is_overridden ? settings : component->value};
    bool cleans = true, spaces = true, lowers = true;
    if (!read_flag(component, "clean_text", &cleans) ||
        !read_flag(&source, is_overridden ? "tokenize_chinese_chars" : "handle_chinese_chars",
                   &spaces) ||
        !read_flag(&source, is_overridden ? "do_lower_case" : "lowercase", &lowers))
        return false;
    bool strips = lowers;
    return read_flag(&source, "strip_accents", &strips) &&
           add_if(component, cleans, clean_for_bert) &&
           add_if(component, spaces, space_ideographs) && add_if(component, strips, to_nfd) &&
           add_if(component, strips, drop_nonspacing_marks) &&
           add_if(component, lowers, to_lowercase);
}

static bool read_strip(const struct component *component)
{
    bool left = true, right = true;
    return read_flag(component, "strip_left", &left) &&
           read_flag(component, "strip_right", &right) && add_if(component, left, strip_left) &&
           add_if(component, right, strip_right);
}

static bool read_replace(const struct component *component)
{
    struct rule rule = {replace_matches};
    return read_pattern(component, &rule.pattern) &&
           read_letters(component, member(component, "content"), &rule.content) &&
           add(component, rule);
}

static bool read_prepend(const struct component *component)
{
    struct rule rule = {prepend};
    return read_letters(component, member(component, "prepend"), &rule.content) &&
           add(component, rule);
}

static bool read_precompiled(const struct component *component)
{
    struct loader *loader = component->loader;
    struct config_value value = member(component, "precompiled_charsmap");
    struct span digits, bytes;
    struct rule rule = {apply_charsmap};
    if (!loader_string(loader, value, &digits))
        return false;
    if (!base64_decode(digits, loader->arena, &bytes, loader->error) ||
        !charsmap_open(&rule.charsmap, bytes))
        return config_fail(value, loader->error, "it is not SentencePiece's table in base64");
    return add(component, rule);
}

static const struct component_type NORMALIZERS[] = {
    {"Sequence", read_sequence},
    {"BertNormalizer", read_bert_normalizer},
    {"Precompiled", read_precompiled},
    {"Replace", read_replace},
    {"Prepend", read_prepend},
    {"Strip", read_strip},
    {"StripAccents", .rule = {drop_marks}},
    {"Lowercase", .rule = {to_lowercase}},
    {"Nmt", .rule = {clean_for_nmt}},
    {"NFC", .rule = {to_nfc}},
    {"NFD", .rule = {to_nfd}},
    {"NFKC", .rule = {to_nfkc}},
    {"NFKD", .rule = {to_nfkd}},
    {"ByteLevel", .rule = {spell_bytes}},
    {0},
};

/* ---- Pre-tokenizers -------------------------------------------------------------------------- */

static bool read_bert_pre_tokenizer(const struct component *component)
{
    return add_split(component, match_space, REMOVED) &&
           add_split(component, match_punctuation, ISOLATED);
}

static bool read_byte_level(const struct component *component)
{
    struct loader *loader = component->loader;
    bool adds_space = false, splits = true;
    if (!read_flag(component, "add_prefix_space", &adds_space) ||
        !read_flag(component, "use_regex", &splits))
        return false;
    if ((loader->family == ROBERTA_FAMILY || loader->family == GPT2_FAMILY) &&
        !config_bool(loader_get(loader, TOKENIZER_CONFIG, "add_prefix_space"), &adds_space,
                     loader->error))
        return false;
    return (!adds_space ||
            add(component,
                (struct rule){ensure_prefix, .content = letters_of(loader, span_of(" "))})) &&
           (!splits || add_split(component, match_gpt2, ISOLATED)) &&
           add(component, (struct rule){spell_bytes});
}

static bool read_metaspace(const struct component *component)
{
    static rewriter *const SCHEMES[] = {ensure_prefix, ensure_first_prefix, NULL};
    struct letters mark, space = letters_of(component->loader, span_of(" "));
    bool adds_mark = true, splits = true;
    int scheme = 0;
    return read_character(component, "replacement", &mark) &&
           read_flag(component, "add_prefix_space", &adds_mark) &&
           read_flag(component, "split", &splits) &&
           config_choice(member(component, "prepend_scheme"),
                         CONFIG_NAMES("always", "first", "never"), &scheme,
                         component->loader->error) &&
           add(component, (struct rule){replace_matches, {.literal = space}, .content = mark}) &&
           (!adds_mark || !SCHEMES[scheme] ||
            add(component, (struct rule){SCHEMES[scheme], .content = mark})) &&
           (!splits || add(component, (struct rule){NULL, {.literal = mark}, MERGED_WITH_NEXT}));
}

static bool read_behavior(const struct component *component, enum behavior *behavior)
{
    int choice = ISOLATED;
    bool ok = config_choice(
        member(component, "behavior"),
        CONFIG_NAMES("Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"),
        &choice, component->loader->error);
    *behavior = choice;
    return ok;
}

static bool read_split(const struct component *component)
{
    struct rule rule = {0};
    return read_pattern(component, &rule.pattern) && read_behavior(component, &rule.behavior) &&
           read_flag(component, "invert", &rule.is_inverted) && add(component, rule);
}

static bool read_punctuation(const struct component *component)
{
    enum behavior behavior;
    return read_behavior(component, &behavior) && add_split(component, match_punctuation, behavior);
}

static bool read_digits(const struct component *component)
{
    bool is_each = false;
    return read_flag(component, "individual_digits", &is_each) &&
           add_split(component, match_digit, is_each ? ISOLATED : CONTIGUOUS);
}

static bool read_delimiter(const struct component *component)
{
    struct rule rule = {.behavior = REMOVED};
    return read_character(component, "delimiter", &rule.pattern.literal) && add(component, rule);
}

static const struct component_type PRE_TOKENIZERS[] = {
    {"Sequence", read_sequence},
    {"BertPreTokenizer", read_bert_pre_tokenizer},
    {"ByteLevel", read_byte_level},
    {"Metaspace", read_metaspace},
    {"Split", read_split},
    {"Punctuation", read_punctuation},
    {"Digits", read_digits},
    {"CharDelimiterSplit", read_delimiter},
    {"Whitespace", .rule = {NULL, {match_word_or_symbols}, REMOVED, .is_inverted = true}},
    {"WhitespaceSplit", .rule = {NULL, {match_space}, REMOVED}},
    {0},
};

/* ---- Either ---------------------------------------------------------------------------------- */

static bool read_component(const struct component *component)
{
    struct loader *loader = component->loader;
    struct span name;
    if (!config_object(component->value, NULL, loader->error) ||
        !loader_string(loader, member(component, "type"), &name))
        return false;
    const struct component_type *type = component->types;
    while (type->name && !span_is(name, type->name))
        type++;
    if (type->name)
        return type->read ? type->read(component) : add(component, type->rule);
    const char *built = component->types->name;
    for (type = component->types + 1; type->name; type++)
        built = arena_printf(&loader->scratch, "%s%s%s", built, type[1].name ? ", " : " and ",
                             type->name);
    return loader_refuse(loader, member(component, "type"), built);
}

static struct component normalizer_at(struct loader *loader, struct config_value value)
{
    return (struct component){loader, value, &loader->tokenizer->normalizer, NORMALIZERS};
}

static struct component pre_tokenizer_at(struct loader *loader, struct config_value value)
{
    return (struct component){loader, value, &loader->tokenizer->pre_tokenizer, PRE_TOKENIZERS};
}

/* Lowercasing that is asked for goes first, unless the normalizer has its own. */
static bool ensure_lowercasing(const struct component *component)
{
    struct rules *rules = component->rules;
    bool is_needed = component->loader->lowercase;
    for (int i = 0; i < rules->count; i++)
        is_needed &= rules->items[i].rewrite != to_lowercase;
    if (!is_needed || !add(component, (struct rule){0}))
        return !is_needed;
    memmove(rules->items + 1, rules->items, (rules->count - 1) * sizeof *rules->items);
    rules->items[0] = (struct rule){to_lowercase};
    return true;
}

bool read_normalizer(struct loader *loader, struct config_value value)
{
    struct component component = normalizer_at(loader, value);
    return (!value.json || read_component(&component)) && ensure_lowercasing(&component);
}

bool read_pre_tokenizer(struct loader *loader, struct config_value value)
{
    struct component component = pre_tokenizer_at(loader, value);
    return !value.json || read_component(&component);
}

bool add_usual_rules(struct loader *loader)
{
    struct config_value nothing = config_root(&loader->documents[TOKENIZER_JSON]);
    struct component normalizer = normalizer_at(loader, nothing);
    struct component pre_tokenizer = pre_tokenizer_at(loader, nothing);
    bool ok = loader->tokenizer->vocabulary.kind == BPE
                  ? read_byte_level(&pre_tokenizer)
                  : read_bert_normalizer(&normalizer) && read_bert_pre_tokenizer(&pre_tokenizer);
    return ok && ensure_lowercasing(&normalizer);
}
