/* The tokens that are found in a text as they stand. Of the files that name one, the first wins. */
#include "server/processing/text/tokenizer/loader.h"

#include <stdlib.h>

static const struct {
    const char *key, *usual[GPT2_FAMILY + 1]; /* by family */
} SPECIAL_TOKENS[] = {
    {"unk_token", {NULL, "[UNK]", "[UNK]", "<unk>", "<|endoftext|>"}},
    {"cls_token", {NULL, "[CLS]", "<s>", "<s>"}},
    {"sep_token", {NULL, "[SEP]", "</s>", "</s>"}},
    {"pad_token", {NULL, "[PAD]", "<pad>", "<pad>"}},
    {"mask_token", {NULL, "[MASK]", "<mask>", "<mask>"}},
    {"bos_token", {NULL}},
    {"eos_token", {NULL}},
};

/* Newer saves have everything in tokenizer_config.json, and Transformers then reads no more. */
static bool has_older_files(const struct loader *loader)
{
    return !loader_get(loader, TOKENIZER_CONFIG, "added_tokens_decoder").json;
}

static struct config_value named_value(const struct loader *loader, const char *key)
{
    struct config_value older = loader_get(loader, SPECIAL_TOKENS_MAP, key);
    return older.json && has_older_files(loader) ? older
                                                 : loader_get(loader, TOKENIZER_CONFIG, key);
}

/* A token is a string, or an object that has one. */
static struct span content_of(struct config_value value)
{
    const json_t *content = json_object_get(value.json, "content") ?: value.json;
    return (struct span){json_string_value(content) ?: "", json_string_length(content)};
}

struct span special_token(const struct loader *loader, const char *key)
{
    struct config_value value = named_value(loader, key);
    for (int i = 0; !value.json && i < COUNT_OF(SPECIAL_TOKENS); i++)
        if (strcmp(key, SPECIAL_TOKENS[i].key) == 0)
            return span_of(SPECIAL_TOKENS[i].usual[loader->family] ?: "");
    return content_of(value);
}

int32_t loader_find(const struct loader *loader, struct span token)
{
    int32_t id = trie_get(&loader->added_ids, token);
    return id != ABSENT ? id : trie_get(&loader->tokenizer->vocabulary.ids, token);
}

/* `flags` may be absent. `id` counts only if the vocabulary lacks the token, and may be ABSENT. */
static bool add_token(struct loader *loader, struct span content, int32_t id,
                      struct config_value flags, bool is_special)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    struct error *error = loader->error;
    struct added_token token = {trie_get(&tokenizer->vocabulary.ids, content)};
    token.id = token.id == ABSENT ? id : token.id;
    if (!content.size || token.id == ABSENT || trie_get(&loader->added_ids, content) != ABSENT)
        return true;
    bool splits_specials = false,
         ok = config_bool(config_get(flags, "special"), &is_special, error);
    bool is_normalized = !is_special;
    if (!ok || !config_bool(config_get(flags, "normalized"), &is_normalized, error) ||
        !config_bool(config_get(flags, "single_word"), &token.is_single_word, error) ||
        !config_bool(config_get(flags, "lstrip"), &token.strips_left, error) ||
        !config_bool(config_get(flags, "rstrip"), &token.strips_right, error) ||
        !config_bool(loader_get(loader, TOKENIZER_CONFIG, "split_special_tokens"), &splits_specials,
                     error))
        return false;
    spell_token(loader, token.id, content);
    trie_put(&loader->added_ids, &loader->scratch, content, token.id);
    if (is_normalized) {
        loader->buffer.length = 0;
        if (!encoder_normalize(&loader->encoder, content, &loader->buffer, error))
            return false;
        content = (struct span){loader->buffer.data, loader->buffer.length};
    }
    if (!content.size || (is_special && splits_specials))
        return true;
    int32_t place = tokenizer->added_count++;
    tokenizer->added = arena_grow(loader->arena, tokenizer->added, place, sizeof token);
    tokenizer->added[place] = token;
    trie_put(is_normalized ? &tokenizer->added_as_normalized : &tokenizer->added_as_typed,
             loader->arena, content, place);
    return true;
}

/* Those of tokenizer.json have ids. Those that a list of special tokens names do not. */
static bool read_list(struct loader *loader, struct config_value list, bool are_special)
{
    for (int i = 0; i < (int)json_array_size(list.json); i++) {
        struct config_value item = config_at(list, i);
        int32_t id = ABSENT;
        if (!config_int(config_get(item, "id"), 0, MAX_TOKEN_ID, &id, loader->error) ||
            !add_token(loader, content_of(item), id, item, are_special))
            return false;
    }
    return true;
}

static bool read_by_id(struct loader *loader, struct config_value object)
{
    const char *key;
    json_t *unused;
    json_object_foreach(object.json, key, unused) {
        struct config_value item = config_get(object, key);
        char *end;
        long id = strtol(key, &end, 10);
        if (!*key || *end || id < 0 || id > MAX_TOKEN_ID)
            return config_fail(item, loader->error, "the key must be a token's id");
        if (!add_token(loader, content_of(item), (int32_t)id, item, false))
            return false;
    }
    return true;
}

static const char *const LISTS_OF_SPECIALS[] = {"additional_special_tokens",
                                                "extra_special_tokens"};

static bool is_named_special(const struct loader *loader, struct span content)
{
    bool is_named = false;
    for (int i = 0; i < COUNT_OF(SPECIAL_TOKENS); i++)
        is_named |= span_equal(content, special_token(loader, SPECIAL_TOKENS[i].key));
    for (int i = 0; i < COUNT_OF(LISTS_OF_SPECIALS); i++) {
        struct config_value list = named_value(loader, LISTS_OF_SPECIALS[i]), item = list;
        for (size_t k = 0; (item.json = json_array_get(list.json, k)); k++)
            is_named |= span_equal(content, content_of(item));
    }
    return is_named;
}

static bool read_by_content(struct loader *loader, struct config_value object)
{
    const char *key;
    json_t *unused;
    json_object_foreach(object.json, key, unused) {
        struct config_value item = config_get(object, key);
        int32_t id = ABSENT;
        if (!config_int(item, 0, MAX_TOKEN_ID, &id, loader->error) ||
            !add_token(loader, span_of(key), id, item, is_named_special(loader, span_of(key))))
            return false;
    }
    return true;
}

bool read_added_tokens(struct loader *loader)
{
    struct config_value listed = loader_get(loader, TOKENIZER_JSON, "added_tokens");
    struct config_value by_id = loader_get(loader, TOKENIZER_CONFIG, "added_tokens_decoder");
    bool ok = config_list(listed, 0, MAX_TOKEN_ID, &(int){0}, loader->error) &&
              config_object(by_id, NULL, loader->error) && read_list(loader, listed, false) &&
              (has_older_files(loader)
                   ? read_by_content(loader, config_root(&loader->documents[ADDED_TOKENS_JSON]))
                   : read_by_id(loader, by_id));
    for (int i = 0; ok && i < COUNT_OF(SPECIAL_TOKENS); i++)
        ok = add_token(loader, special_token(loader, SPECIAL_TOKENS[i].key), ABSENT,
                       named_value(loader, SPECIAL_TOKENS[i].key), true);
    for (int i = 0; ok && i < COUNT_OF(LISTS_OF_SPECIALS); i++)
        ok = read_list(loader, named_value(loader, LISTS_OF_SPECIALS[i]), true);
    return ok;
}
