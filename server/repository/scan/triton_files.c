/* The files of a version that config.pbtxt names, and the folders that Triton takes for files. */
#include "server/repository/scan/walk.h"

#include <errno.h>

static struct part find_file(struct walk *walk, const struct folder *folder)
{
    const char *name = walk->options->peer->config_name;
    struct part custom = {0};
    if (name)
        custom = folder_part(walk, folder->path,
                             arena_printf(&walk->scan->arena, "configs/%s.pbtxt", name));
    if (custom.presence != PART_ABSENT)
        return custom;
    const struct item *item = folder_find(folder, TRITON_FILE);
    return item ? part_find(item->path) : (struct part){0};
}

void triton_files_open(struct walk *walk, const struct folder *folder, struct model_source *model)
{
    config_free(&walk->triton.file);
    model->triton = walk->options->omits_triton ? (struct part){0} : find_file(walk, folder);
    bool is_strict = walk->options->peer->kind == PEER_TRITON;
    struct error error;
    if (model->triton.presence == PART_ABSENT ||
        (part_check(&model->triton, &error) &&
         triton_read(&walk->triton, model->triton.path, is_strict, NULL, &error)))
        return;
    model->triton_problem = arena_printf(&walk->scan->arena, "%s", error.message);
    config_free(&walk->triton.file);
}

bool triton_skips_version(struct walk *walk, const struct folder *folder, const struct item *item)
{
    if (item->name[0] != '0' || !item->name[1] ||
        !(walk->triton.file.root || walk->options->peer->kind == PEER_TRITON))
        return false;
    for (const struct item *other = folder->items; other < folder->items + folder->count; other++) {
        if (item_is_version(other) && (other->name[0] != '0' || !other->name[1])) {
            notice_add(walk, "%s is skipped, as Triton skips a version with a 0 in front",
                       item->path);
            return true;
        }
    }
    return false;
}

/* ---- The model's file ------------------------------------------------------------------------ */

static struct model_files files_at(struct walk *walk, const struct item *item)
{
    if (!item || !item->is_folder)
        return (struct model_files){item != NULL, item, item};
    struct folder inner = folder_enter(walk, item);
    struct model_files files = model_files_among(&inner);
    files.holder = item;
    return files;
}

struct model_files version_files_in(struct walk *walk, const struct folder *folder)
{
    struct model_files files = model_files_in(walk, folder);
    for (const char *const *name = CONFIG_NAMES("model.onnx", "model.savedmodel");
         *name && !(files.chosen && has_usual_name(files.chosen)); name++) {
        struct model_files inner = files_at(walk, folder_find(folder, *name));
        files = inner.count ? inner : files;
    }
    return files;
}

struct model_files triton_files_choose(struct walk *walk, const struct folder *folder,
                                       struct model_files found, const char **problem)
{
    const char *name = triton_named_file(&walk->triton);
    if (!name) {
        name = walk->options->peer->kind == PEER_TFSERVING ? SAVED_MODEL_FILE
                                                           : triton_usual_file(&walk->triton);
        struct model_files usual = files_at(walk, name ? folder_find(folder, name) : NULL);
        return usual.chosen ? usual : found;
    }
    struct arena *arena = &walk->scan->arena;
    struct part part = folder_part(walk, folder->path, name);
    struct item *item = arena_new(arena, struct item, 1);
    *item = (struct item){basename(part.path), part.path, part.error_number == EISDIR};
    struct model_files files = files_at(walk, folder_find(folder, name) ?: item);
    if (part.presence != PART_ABSENT && files.chosen)
        return files;
    *problem = arena_printf(
        arena, "%s:%d: default_model_filename: there is no model at %s",
        walk->triton.file.files->path,
        config_line(config_get(config_root(&walk->triton.file), "default_model_filename")),
        part.path);
    return found.chosen ? found : files;
}

/* ---- Labels and samples ---------------------------------------------------------------------- */

/* One that cannot be read is left to the load, which may do without it. */
static void watch(struct walk *walk, struct manifest *version, const char *folder_path,
                  const char *prefix, const char *name)
{
    struct arena *arena = &walk->scan->arena;
    if (!*name)
        return;
    struct part part = part_find(arena_printf(arena, "%s/%s%s", folder_path, prefix, name));
    part.presence = part.presence == PART_UNKNOWN ? PART_ABSENT : part.presence;
    add_companion(walk, version, part);
}

void triton_files_complete(struct walk *walk, const struct model_source *model,
                           struct manifest *version)
{
    version->parts[MODEL_TRITON] = model->triton;
    version->model_folder = model->path;
    size_t i;
    json_t *item, *input;
    const char *name;
    json_array_foreach(json_object_get(walk->triton.file.root, "output"), i, item) {
        watch(walk, version, model->path, "", string_at(item, "label_filename"));
    }
    json_array_foreach(json_object_get(walk->triton.file.root, "model_warmup"), i, item) {
        json_object_foreach(json_object_get(item, "inputs"), name, input) {
            watch(walk, version, model->path, "warmup/", string_at(input, "input_data_file"));
        }
    }
}

bool triton_files_name(const struct walk *walk, const char *name)
{
    size_t i;
    json_t *output;
    json_array_foreach(json_object_get(walk->triton.file.root, "output"), i, output) {
        if (strcmp(string_at(output, "label_filename"), name) == 0)
            return true;
    }
    return false;
}
