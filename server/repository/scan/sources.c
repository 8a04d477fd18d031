#include "server/repository/scan/sources.h"

#include "server/repository/peers/tfserving.h"

#include <stdlib.h>

void sources_free(struct sources *sources)
{
    if (!sources)
        return;
    config_free(&sources->list);
    arena_free(&sources->arena);
    free(sources);
}

static struct sources *keep_if(struct sources *sources, bool ok)
{
    if (!ok)
        sources_free(sources);
    return ok ? sources : NULL;
}

static bool make_room(struct sources *sources, int count, struct error *error)
{
    return (sources && (sources->items = arena_new(&sources->arena, struct source, count + 1))) ||
           error_no_memory(error);
}

static bool add_source(struct sources *sources, struct source source, struct error *error)
{
    sources->items[sources->count++] = source;
    size_t scheme = strspn(source.path, "abcdefghijklmnopqrstuvwxyz3");
    return strncmp(source.path + scheme, "://", 3) != 0 ||
           error_fail(error, ERROR_INVALID,
                      "%s: inferd reads models from a file system; mount the store, or copy them "
                      "out of it",
                      source.path);
}

static bool add_paths(struct sources *sources, struct string_list paths, const char *name,
                      enum peer_kind peer, struct error *error)
{
    static const enum folder_kind KINDS[] = {
        [PEER_TFSERVING] = FOLDER_MODEL, [PEER_TRITON] = FOLDER_REPOSITORY};
    if (name && (!*name || strpbrk(name, "/:")))
        return error_fail(error, ERROR_INVALID,
                          "--name must not be empty, or hold '/' or ':', as it is a part of URLs");
    if (name && paths.count > 1)
        return error_fail(error, ERROR_INVALID, "--name is for a lone model; give one path");
    if (!make_room(sources, paths.count, error))
        return false;
    sources->title = paths.count == 1 ? paths.items[0] : "the list of paths";
    for (int i = 0; i < paths.count; i++)
        if (!add_source(sources,
                        (struct source){paths.items[i], name, KINDS[peer], peer == PEER_TFSERVING},
                        error))
            return false;
    return true;
}

struct sources *sources_of_paths(struct string_list paths, const char *name, enum peer_kind peer,
                                 struct error *error)
{
    struct sources *sources = calloc(1, sizeof *sources);
    return keep_if(sources, add_paths(sources, paths, name, peer, error));
}

static bool add_listed(struct sources *sources, const char *title, struct error *error)
{
    struct config_value entries;
    if (!model_list_check(&sources->list, &entries, error) ||
        !make_room(sources, config_count(entries), error))
        return false;
    sources->title = title;
    for (int i = 0; i < config_count(entries); i++) {
        struct config_value entry = config_at(entries, i);
        char *words = json_dumps(entry.json, JSON_SORT_KEYS);
        if (!words)
            return error_no_memory(error);
        struct source source = {string_at(entry.json, "base_path"),
                                string_at(entry.json, "name"),
                                FOLDER_MODEL,
                                true,
                                entry,
                                hash_bytes(words, strlen(words))};
        json_free_string(words);
        if (!add_source(sources, source, error))
            return config_wrap(config_get(entry, "base_path"), error);
    }
    return true;
}

struct sources *sources_of_file(const char *path, struct text *warnings, struct error *error)
{
    struct sources *sources = calloc(1, sizeof *sources);
    return keep_if(sources, (sources || error_no_memory(error)) &&
                                model_list_read(&sources->list, path, warnings, error) &&
                                add_listed(sources, path, error));
}

struct sources *sources_of_list(const json_t *list, struct error *error)
{
    struct sources *sources = calloc(1, sizeof *sources);
    bool ok = (sources && (sources->list.root = json_deep_copy(list))) || error_no_memory(error);
    return keep_if(sources, ok && add_listed(sources, "the list of models", error));
}
