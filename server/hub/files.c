#include "server/hub/files.h"

#include "server/common/utf8.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define ENTRY_PREFIX "models--"

enum { MAX_REF_BYTES = 256, MAX_MODULES = 64 };

const struct companion COMPANIONS[] = {
    {"tokenizer.json", ROLE_VOCABULARY},
    {"vocab.txt", ROLE_VOCABULARY, {"tokenizer.json"}},
    {"vocab.json", ROLE_VOCABULARY, {"tokenizer.json", "vocab.txt"}},
    {"merges.txt", ROLE_VOCABULARY, {"tokenizer.json", "vocab.txt"}},
    {"tokenizer_config.json", ROLE_TOKENIZER_SETTINGS},
    {"special_tokens_map.json", ROLE_EXTRA_TOKENS},
    {"added_tokens.json", ROLE_EXTRA_TOKENS},
    {MODULES_FILE, ROLE_MODULES},
    {SENTENCE_LIMITS_FILE, ROLE_LIMITS},
    {SENTENCE_PROMPTS_FILE, ROLE_PROMPTS},
    {PREPROCESSOR_FILE, ROLE_PIXELS},
    {PROCESSOR_FILE, ROLE_PIXELS},
    {0},
};

bool hub_name_is_safe(const char *name)
{
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\\')
            return false;
    for (size_t length;; name += length + 1) {
        length = strcspn(name, "/");
        if (strspn(name, ".") >= length)
            return false;
        if (!name[length])
            return true;
    }
}

/* ---- Sentence transformers ------------------------------------------------------------------- */

struct modules {
    const struct config_file *file;
    struct arena *arena;
    struct string_list *names;
    struct error *error;
};

static void add_module_file(const struct modules *modules, const char *path, const char *name)
{
    struct string_list *names = modules->names;
    names->items = arena_grow(modules->arena, names->items, names->count, sizeof *names->items);
    names->items[names->count++] = arena_printf(modules->arena, "%s/%s", path, name);
}

static bool list_modules(void *context)
{
    const struct modules *modules = context;
    const json_t *list = modules->file->root;
    if (!json_is_array(list) || json_array_size(list) > MAX_MODULES)
        return error_fail(modules->error, ERROR_INVALID, "%s: expected a list of up to %d modules",
                          modules->file->path, MAX_MODULES);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *module = json_array_get(list, i);
        const char *path = json_string_value(json_object_get(module, "path")) ?: "";
        const char *type = json_string_value(json_object_get(module, "type")) ?: "";
        if (*path && !hub_name_is_safe(path))
            return error_fail(modules->error, ERROR_INVALID,
                              "%s: the path \"%.80s\" leads out of the model's folder",
                              modules->file->path, path);
        if (*path && fnmatch("*@(Pooling|Dense)", type, FNM_EXTMATCH) == 0)
            add_module_file(modules, path, CONFIG_FILE);
        if (*path && fnmatch("*Dense", type, 0) == 0)
            add_module_file(modules, path, SAFETENSORS_FILE);
    }
    return true;
}

bool hub_list_module_files(const char *folder, struct arena *arena, struct string_list *names,
                           struct error *error)
{
    struct config_file file;
    *names = (struct string_list){0};
    bool ok =
        config_file_read(&file, arena_printf(arena, "%s/" MODULES_FILE, folder), error) &&
        arena_guard(arena, list_modules, &(struct modules){&file, arena, names, error}, error);
    config_file_free(&file);
    return ok;
}

const char *hub_explain_pickle(const char *what, struct arena *arena)
{
    return arena_printf(
        arena,
        "%s is a pickle, which can run code as it is read, and is not loaded. To convert it to "
        "safetensors, run this in its folder: python -c \"import glob, torch, safetensors.torch as "
        "s; s.save_file({k: v.contiguous().clone() for f in glob.glob('pytorch_model*.bin') for k, "
        "v in torch.load(f, 'cpu', weights_only=True).items()}, 'model.safetensors')\". Or export "
        "it: optimum-cli export onnx --model FOLDER OUT",
        what);
}

/* ---- The cache ------------------------------------------------------------------------------- */

const char *hub_entry_name(const char *repository, struct arena *arena)
{
    const char *slash = strchr(repository, '/');
    return slash ? arena_printf(arena, ENTRY_PREFIX "%.*s--%s", (int)(slash - repository),
                                repository, slash + 1)
                 : arena_printf(arena, ENTRY_PREFIX "%s", repository);
}

const char *hub_entry_model(const char *entry_name)
{
    if (strncmp(entry_name, ENTRY_PREFIX, strlen(ENTRY_PREFIX)) != 0)
        return NULL;
    const char *rest = entry_name + strlen(ENTRY_PREFIX), *dashes = strstr(rest, "--");
    const char *name = dashes ? dashes + 2 : rest;
    return *name ? name : NULL;
}

bool hub_is_hash(const char *string, size_t digits)
{
    return strspn(string, "0123456789abcdef") == digits && !string[digits];
}

const char *hub_read_ref(const char *entry, const char *revision, struct arena *arena)
{
    const char *path = arena_printf(arena, "%s/refs/%s", entry, revision);
    char *commit = arena_new(arena, char, MAX_REF_BYTES + 1);
    struct text text = {0};
    if (utf8_read_file(&text, path, MAX_REF_BYTES, &(struct error){0}))
        memcpy(commit, text_string(&text), strcspn(text_string(&text), " \r\n"));
    text_free(&text);
    return hub_name_is_safe(commit) ? commit : NULL;
}

const char *hub_entry_of(const char *folder, struct arena *arena)
{
    char real[PATH_MAX];
    if (!realpath(folder, real) ||
        fnmatch("*/" ENTRY_PREFIX "+([!/])/snapshots/+([!/])", real, FNM_EXTMATCH) != 0)
        return NULL;
    return arena_copy(arena, real, strrchr(real, '/') - real - strlen("/snapshots"));
}

enum listing hub_look_up(const char *folder, const char *name, struct arena *arena)
{
    const char *entry = hub_entry_of(folder, arena);
    char real[PATH_MAX];
    if (!entry || !realpath(folder, real))
        return NO_LIST;
    struct config_file tree;
    config_file_read(&tree, arena_printf(arena, "%s/trees/%s.json", entry, basename(real)),
                     &(struct error){0});
    const json_t *files = json_object_get(tree.root, "files");
    bool is_known = json_integer_value(json_object_get(tree.root, "format_version")) == 1 && files;
    enum listing listing = !is_known ? NO_LIST : json_object_get(files, name) ? LISTED : NOT_LISTED;
    config_file_free(&tree);
    return listing;
}

const char *hub_imagenet_config(const char *folder, struct arena *arena)
{
    const char *entry = hub_entry_of(folder, arena), *name = entry ? basename(entry) : "";
    if (fnmatch(ENTRY_PREFIX "timm--*", name, 0) != 0)
        return NULL;
    return arena_printf(arena, "%.*s%s/snapshots/" IMAGENET_COMMIT "/" CONFIG_FILE,
                        (int)(name - entry), entry, hub_entry_name(IMAGENET_REPOSITORY, arena));
}
