/* What the scan knows of Hugging Face's folders, and of its cache. */
#include "server/repository/scan/walk.h"

#include <string.h>

/* ---- The cache ------------------------------------------------------------------------------- */

static bool has_subfolder(const struct folder *folder, const char *name)
{
    const struct item *item = folder_find(folder, name);
    return item && item->is_folder;
}

struct folder huggingface_enter_cache(struct walk *walk, struct folder entry)
{
    if (!has_subfolder(&entry, "snapshots") ||
        !(has_subfolder(&entry, "refs") || has_subfolder(&entry, "blobs")))
        return entry;
    struct arena *arena = &walk->scan->arena;
    const char *snapshots_path = folder_find(&entry, "snapshots")->path;
    const char *commit = hub_read_ref(entry.path, "main", arena);
    notice_in_cache(walk, &entry);
    if (commit)
        return folder_read(walk, arena_printf(arena, "%s/%s", snapshots_path, commit));
    struct folder snapshots = folder_read(walk, snapshots_path);
    if (snapshots.count > 1)
        snapshots.problem = arena_printf(
            arena, "%s has no refs/main to choose a snapshot; give the path of one, such as %s",
            entry.path, snapshots.items[0].path);
    return snapshots.count == 1 ? folder_read(walk, snapshots.items[0].path)
                                : (struct folder){entry.path, snapshots.problem};
}

const char *huggingface_name(struct walk *walk, const char *path, const char *name)
{
    struct arena *arena = &walk->scan->arena;
    bool is_export = strcmp(name, EXPORT_FOLDER) == 0;
    const char *entry = hub_entry_of(is_export ? arena_printf(arena, "%s/..", path) : path, arena);
    /* A link to a snapshot has a name that someone chose. */
    bool is_unnamed =
        entry &&
        (is_export || folder_part(walk, arena_printf(arena, "%s/snapshots", entry), name).presence);
    return hub_entry_model(is_unnamed ? basename(entry) : name) ?: name;
}

/* ---- Weights --------------------------------------------------------------------------------- */

/* Anywhere else, onnx/ may be the folder of a model of that name. */
static bool may_have_export(struct walk *walk, const struct folder *folder)
{
    return has_subfolder(folder, EXPORT_FOLDER) &&
           (folder_find(folder, CONFIG_FILE) || hub_entry_of(folder->path, &walk->scan->arena));
}

static const struct item *find_export(struct walk *walk, const struct folder *folder)
{
    if (!may_have_export(walk, folder))
        return NULL;
    struct folder inner = folder_read(walk, folder_find(folder, EXPORT_FOLDER)->path);
    return model_files_among(&inner).chosen;
}

static bool is_refused(const struct item *config)
{
    struct error why;
    return config && !model_check_architecture(config->path, &why) && why.code == ERROR_UNSUPPORTED;
}

/* An export stands in for weights that are missing, or whose architecture is not built. */
const struct item *huggingface_choose_weights(struct walk *walk, const struct folder *folder)
{
    const struct item *export = find_export(walk, folder);
    for (int i = 0; i < folder->count; i++)
        if (is_checkpoint(&folder->items[i]))
            return export && is_refused(folder_find(folder, CONFIG_FILE)) ? export
                                                                          : &folder->items[i];
    for (int i = 0; !export && i < folder->count; i++)
        if (is_pickle(&folder->items[i]))
            return &folder->items[i];
    return export;
}

bool huggingface_is_part(struct walk *walk, const struct folder *folder, const struct item *item)
{
    return name_is_like(item->name, "+([0-9])_Dense") ||
           (strcmp(item->name, EXPORT_FOLDER) == 0 && may_have_export(walk, folder));
}

/* ---- Manifests ------------------------------------------------------------------------------- */

bool is_companion(const struct item *item)
{
    for (const struct companion *companion = COMPANIONS; companion->name; companion++)
        if (strcmp(item->name, companion->name) == 0)
            return true;
    return false;
}

static bool has_companion(const struct folder *folder)
{
    for (int i = 0; i < folder->count; i++)
        if (is_companion(&folder->items[i]))
            return true;
    return false;
}

void add_companion(struct walk *walk, struct manifest *version, struct part part)
{
    version->companions =
        arena_grow(&walk->scan->arena, version->companions, version->companion_count, sizeof part);
    version->companions[version->companion_count++] = part;
}

static void add_modules(struct walk *walk, struct manifest *version)
{
    struct string_list names;
    struct error error;
    if (!hub_list_module_files(version->folder, &walk->scan->arena, &names, &error))
        version->problem = arena_printf(&walk->scan->arena, "%s", error.message);
    for (int i = 0; i < names.count; i++)
        add_companion(walk, version, folder_part(walk, version->folder, names.items[i]));
}

/* Another program may have downloaded only what it needed of a snapshot. */
static void check_snapshot(struct walk *walk, const struct folder *folder, struct manifest *version)
{
    struct arena *arena = &walk->scan->arena;
    for (const struct companion *companion = COMPANIONS; companion->name; companion++)
        if (companion->role & VITAL_ROLES && !folder_find(folder, companion->name) &&
            hub_look_up(folder->path, companion->name, arena) == LISTED)
            version->problem = arena_printf(
                arena,
                "%s lacks the model's %s, which changes its answers; inferd pull fetches the rest",
                folder->path, companion->name);
}

void huggingface_complete(struct walk *walk, const struct folder *folder, struct manifest *version)
{
    struct arena *arena = &walk->scan->arena;
    const char *weights = version->parts[PART_WEIGHTS].path;
    if (is_pickle(&(struct item){basename(weights)}))
        version->problem = hub_explain_pickle(weights, arena);

    if (!folder_find(folder, CONFIG_FILE) && !has_companion(folder))
        return;
    /* Those that are absent are listed too, so that one that comes during a load is noticed. */
    for (const struct companion *companion = COMPANIONS; companion->name; companion++) {
        const char *path = arena_printf(arena, "%s/%s", folder->path, companion->name);
        bool is_there = folder_find(folder, companion->name);
        add_companion(walk, version, is_there ? part_find(path) : (struct part){path});
        version->roles |= is_there ? companion->role : 0;
    }
    if (version->roles & ROLE_VOCABULARY)
        check_snapshot(walk, folder, version);
    if (folder_find(folder, MODULES_FILE))
        add_modules(walk, version);
    const char *labels = hub_imagenet_config(folder->path, arena);
    if (labels)
        add_companion(walk, version, part_find(labels));
}

/* ---- Variants of an export ------------------------------------------------------------------- */

static bool has_their_config(struct walk *walk, const struct folder *folder)
{
    struct part config = folder_part(walk, folder->path, CONFIG_FILE);
    return part_mentions(&config, "\"model_type\"") || part_mentions(&config, "\"pretrained_cfg\"");
}

/* Optimum copies the tokenizer into onnx/, but a sentence transformer's modules lie only above. */
struct folder huggingface_find_home(struct walk *walk, const char *name,
                                    const struct folder *beside, bool is_in_export)
{
    if (!name_is_like(name, is_in_export ? "model?([-_.]*).onnx" : "model[-_.]*.onnx"))
        return (struct folder){0};
    struct folder home = has_their_config(walk, beside) ? *beside : (struct folder){0};
    if (!is_in_export)
        return home;
    struct folder above =
        folder_read(walk, arena_printf(&walk->scan->arena, "%s/..", beside->path));
    return has_their_config(walk, &above) && (!home.path || has_companion(&above)) ? above : home;
}
