/* Loads a tokenizer from a model's folder, and settles what its several files say. */
#include "server/processing/text/tokenizer/loader.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* Transformers writes 1e30 for a length that nobody has set. */
enum { LONGEST_LENGTH = 1 << 24 };

static const char *const DOCUMENT_NAMES[DOCUMENT_COUNT] = {
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "config.json"};

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return access(path, F_OK) == 0;
}

bool tokenizer_is_in(const char *folder)
{
    return has_file(folder, DOCUMENT_NAMES[TOKENIZER_JSON]) || has_file(folder, "vocab.txt") ||
           has_file(folder, "merges.txt");
}

/* ---- Kinds of model -------------------------------------------------------------------------- */

/* A name is a model's type, and in any case the start of the name of its tokenizer's class. */
static const struct model_type {
    const char *name;
    enum family family;
    bool skips_positions; /* up to and including that of the padding's id */
} MODEL_TYPES[] = {
    {"bert", BERT_FAMILY},
    {"convbert", BERT_FAMILY},
    {"distilbert", BERT_FAMILY},
    {"electra", BERT_FAMILY},
    {"ernie", BERT_FAMILY},
    {"mobilebert", BERT_FAMILY},
    {"squeezebert", BERT_FAMILY},
    {"mpnet", MPNET_FAMILY, true},
    {"roberta", ROBERTA_FAMILY, true},
    {"longformer", ROBERTA_FAMILY, true},
    {"bart", ROBERTA_FAMILY},
    {"gpt2", GPT2_FAMILY},
    {"xlm-roberta", OTHER_FAMILY, true},
    {"xlm-roberta-xl", OTHER_FAMILY, true},
    {"camembert", OTHER_FAMILY, true},
};

static struct model_type type_named(struct config_value value)
{
    const char *name = json_string_value(value.json) ?: "", *end = strstr(name, "Tokenizer");
    struct span stem = {name, end ? (size_t)(end - name) : strlen(name)};
    for (int i = 0; i < COUNT_OF(MODEL_TYPES); i++)
        if (span_is_any_case(stem, MODEL_TYPES[i].name))
            return MODEL_TYPES[i];
    return (struct model_type){0};
}

static struct config_value class_of(const struct loader *loader)
{
    struct config_value class = loader_get(loader, TOKENIZER_CONFIG, "tokenizer_class");
    return class.json ? class : loader_get(loader, MODEL_CONFIG, "tokenizer_class");
}

/* ---- The two forms --------------------------------------------------------------------------- */

static bool read_tokenizer_json(struct loader *loader)
{
    return read_normalizer(loader, loader_get(loader, TOKENIZER_JSON, "normalizer")) &&
           read_pre_tokenizer(loader, loader_get(loader, TOKENIZER_JSON, "pre_tokenizer")) &&
           read_post_processor(loader, loader_get(loader, TOKENIZER_JSON, "post_processor")) &&
           read_json_vocabulary(loader) && read_added_tokens(loader);
}

static bool find_special(struct loader *loader, const char *key, int32_t *id)
{
    struct span token = special_token(loader, key);
    return (*id = loader_find(loader, token)) != ABSENT ||
           error_fail(loader->error, ERROR_INVALID, "%s: the vocabulary lacks its %s, '%.*s'",
                      loader->folder, key, SPAN_QUOTE(token));
}

/* With no tokenizer.json, all but the vocabulary follows from the class. */
static bool read_older_files(struct loader *loader)
{
    bool has_lines = has_file(loader->folder, "vocab.txt");
    struct config_value class = class_of(loader);
    if (!class.json && has_lines && loader->family == OTHER_FAMILY)
        loader->family = BERT_FAMILY;
    bool is_wordpiece = loader->family == BERT_FAMILY || loader->family == MPNET_FAMILY;
    if (loader->family == OTHER_FAMILY || is_wordpiece != has_lines)
        return error_fail(loader->error, ERROR_UNSUPPORTED,
                          "%s: %s is not built; it needs a tokenizer.json, which Transformers' "
                          "AutoTokenizer writes with save_pretrained()",
                          loader->folder,
                          json_string_value(class.json) ?: "the tokenizer of this model's type");
    if (!(has_lines ? read_vocab_txt(loader, special_token(loader, "unk_token"))
                    : read_vocab_json_and_merges(loader)) ||
        !add_usual_rules(loader) || !read_added_tokens(loader))
        return false;
    if (loader->family == GPT2_FAMILY)
        return true;
    int32_t first_id, separator_id;
    if (!find_special(loader, "cls_token", &first_id) ||
        !find_special(loader, "sep_token", &separator_id))
        return false;
    set_usual_templates(loader, first_id, separator_id, loader->family == BERT_FAMILY);
    loader->tokenizer->trims_offsets = loader->family != BERT_FAMILY;
    return true;
}

/* ---- Settings -------------------------------------------------------------------------------- */

/* It leaves `length` alone if the key is absent or vast, or negative, as some ids are. */
static bool read_length(struct loader *loader, enum document document, const char *key, int *length)
{
    struct config_value value = loader_get(loader, document, key);
    double number = -1;
    if (value.json && !config_number(value, &number, loader->error))
        return false;
    *length = number >= 0 && number <= LONGEST_LENGTH ? (int)number : *length;
    return true;
}

static bool read_lengths(struct loader *loader)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    int positions = 0, skipped = 1;
    tokenizer->pad_id = (int)max_i64(loader_find(loader, special_token(loader, "pad_token")), 0);
    if (!read_length(loader, MODEL_CONFIG, "pad_token_id", &tokenizer->pad_id) ||
        !read_length(loader, MODEL_CONFIG, "pad_token_id", &skipped) ||
        !read_length(loader, MODEL_CONFIG, "n_positions", &positions) ||
        !read_length(loader, MODEL_CONFIG, "max_position_embeddings", &positions) ||
        !read_length(loader, TOKENIZER_CONFIG, "max_len", &tokenizer->max_tokens) ||
        !read_length(loader, TOKENIZER_CONFIG, "model_max_length", &tokenizer->max_tokens))
        return false;
    if (type_named(loader_get(loader, MODEL_CONFIG, "model_type")).skips_positions)
        tokenizer->first_position = skipped + 1;
    tokenizer->position_count = (int)max_i64(positions - tokenizer->first_position, 0);
    return true;
}

static bool read_settings(struct loader *loader)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    struct error *error = loader->error;
    int side = 0;
    if (!read_lengths(loader) ||
        !config_choice(loader_get(loader, TOKENIZER_CONFIG, "truncation_side"),
                       CONFIG_NAMES("right", "left"), &side, error))
        return false;
    tokenizer->truncates_left = side;
    return loader->family != ROBERTA_FAMILY ||
           (config_bool(loader_get(loader, TOKENIZER_CONFIG, "add_prefix_space"),
                        &tokenizer->keeps_first_space, error) &&
            config_bool(loader_get(loader, TOKENIZER_CONFIG, "trim_offsets"),
                        &tokenizer->trims_offsets, error));
}

/* ---- The whole ------------------------------------------------------------------------------- */

/* The large tables have grown in the scratch arena. */
static void keep_tables(struct loader *loader)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    vocabulary->continuation_node =
        trie_walk(&vocabulary->ids, TRIE_ROOT, vocabulary->continuation);
    trie_move(&vocabulary->ids, loader->arena);
    pair_map_move(&vocabulary->ranks, loader->arena);
    tokenizer->spellings = arena_copy(loader->arena, tokenizer->spellings,
                                      tokenizer->id_count * sizeof *tokenizer->spellings);
}

static bool load(void *context)
{
    struct loader *loader = context;
    loader->scratch.on_failure = loader->arena->on_failure;
    struct tokenizer *tokenizer = loader->tokenizer = arena_new(loader->arena, struct tokenizer, 1);
    loader->encoder.tokenizer = tokenizer;
    tokenizer->vocabulary.unknown_id = ABSENT;
    set_bare_templates(loader);
    for (int i = 0; i < DOCUMENT_COUNT; i++)
        if (!loader_read_document(loader, i, DOCUMENT_NAMES[i]))
            return false;
    struct config_value class = class_of(loader);
    loader->family =
        type_named(class.json ? class : loader_get(loader, MODEL_CONFIG, "model_type")).family;
    if (!(loader->documents[TOKENIZER_JSON].root ? read_tokenizer_json(loader)
                                                 : read_older_files(loader)) ||
        !read_settings(loader))
        return false;
    keep_tables(loader);
    return true;
}

const struct tokenizer *tokenizer_load(const char *folder, bool lowercase, struct arena *arena,
                                       struct error *error)
{
    static const struct team ALONE;
    struct loader loader = {.folder = folder,
                            .lowercase = lowercase,
                            .arena = arena,
                            .encoder = encoder_start(NULL, &ALONE, NULL),
                            .error = error};
    bool ok = arena_guard(arena, load, &loader, error);
    for (int i = 0; i < DOCUMENT_COUNT; i++)
        config_free(&loader.documents[i]);
    encoder_free(&loader.encoder);
    text_free(&loader.buffer);
    arena_free(&loader.scratch);
    return ok ? loader.tokenizer : NULL;
}
