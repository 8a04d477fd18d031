#include "server/repository/walk.h"

#include "server/common/utf8.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Versions -------------------------------------------------------------------------------- */

static int compare_numbers(const void *a, const void *b)
{
    int64_t first = ((const struct manifest *)a)->version;
    int64_t second = ((const struct manifest *)b)->version;
    return (first < second) - (first > second);
}

static int compare_versions(const void *a, const void *b)
{
    return compare_numbers(a, b)
               ?: strcmp(((const struct manifest *)a)->parts[PART_WEIGHTS].path,
                         ((const struct manifest *)b)->parts[PART_WEIGHTS].path);
}

static void add_version(struct walk *walk, struct model_source *model, struct manifest version)
{
    model->versions =
        arena_grow(&walk->scan->arena, model->versions, model->version_count, sizeof version);
    model->versions[model->version_count++] = version;
}

static const char *explain_choice(struct walk *walk, const struct folder *folder,
                                  struct model_files files)
{
    if (files.count == 0)
        return arena_printf(
            &walk->scan->arena,
            "%s holds no %s file, no " SAVED_MODEL_FILE " and no " SAFETENSORS_FILE "%s",
            folder->path, model_main_format()->suffix, advice_on_folder(walk, folder));
    return arena_printf(&walk->scan->arena,
                        "%s holds %d models, such as %s; rename the one to serve to %s, or give "
                        "each a folder of its own",
                        folder->path, files.count, files.first->name,
                        model_main_format()->usual_file);
}

static struct manifest read_version(struct walk *walk, const struct item *item,
                                    const struct model_source *model)
{
    struct folder folder = folder_enter(walk, item);
    struct model_files files = model_files_in(walk, &folder);
    struct manifest version = {strtoll(item->name, NULL, 10), .folder = folder.path,
                               .problem = folder.problem};
    struct part steps = {0};
    if (files.count == 0 && !(steps = ensemble_file_in(walk, folder.path)).path)
        steps = ensemble_file_in(walk, model->path);
    version.is_ensemble = steps.path;
    if (!folder.problem && !files.chosen && !steps.path)
        version.problem = explain_choice(walk, &folder, files);
    version.parts[PART_WEIGHTS] =
        files.chosen ? part_find(files.chosen->path)
        : steps.path ? steps
                     : folder_part(walk, folder.path, model_main_format()->usual_file);
    version.parts[OWN_CONFIG] = folder_part(walk, folder.path, CONFIG_FILE);
    version.parts[OWN_LABELS] = folder_part(walk, folder.path, LABELS_FILE);
    version.parts[OWN_CHECKS] = folder_part(walk, folder.path, CHECKS_FILE);
    version.parts[MODEL_CONFIG] = model->config;
    if (version.parts[OWN_LABELS].presence == PART_ABSENT)
        version.parts[MODEL_LABELS] = folder_part(walk, model->path, LABELS_FILE);
    if (version.parts[OWN_CHECKS].presence == PART_ABSENT)
        version.parts[MODEL_CHECKS] = folder_part(walk, model->path, CHECKS_FILE);
    huggingface_complete(walk, &folder, &version);
    notice_in_model(walk, &folder, files.chosen, false);
    return version;
}

/* Sorts the versions, and fingerprints them. Of two with one number, as 1 and 01 have, the first by
 * name stays.
 */
static void finish_versions(struct walk *walk, struct model_source *model)
{
    const struct scan *before = walk->options->before;
    const struct model_source *old = before ? scan_find(before, model->name) : NULL;
    if (model->version_count > 1)
        qsort(model->versions, model->version_count, sizeof *model->versions, compare_versions);
    int count = 0;
    for (int i = 0; i < model->version_count; i++) {
        struct manifest version = model->versions[i];
        if (count > 0 && model->versions[count - 1].version == version.version) {
            notice_add(walk, "%s is ignored, as %s has the same version",
                       version.parts[PART_WEIGHTS].path,
                       model->versions[count - 1].parts[PART_WEIGHTS].path);
            continue;
        }
        const struct manifest *last = old && old->version_count
                                          ? bsearch(&version, old->versions, old->version_count,
                                                    sizeof version, compare_numbers)
                                          : NULL;
        manifest_finish(&version, last, !before, &walk->scan->arena);
        model->fingerprint = fingerprint_mix(fingerprint_mix(model->fingerprint, version.version),
                                             version.fingerprint);
        model->versions[count++] = version;
    }
    model->version_count = count;
    model->fingerprint |= 1;
}

/* ---- Models ---------------------------------------------------------------------------------- */

static void add_model(struct walk *walk, struct model_source model)
{
    struct scan *scan = walk->scan;
    char *name = arena_printf(&scan->arena, "%s", walk->options->lone_name ?: model.name);
    utf8_repair(name);
    model.name = name;
    finish_versions(walk, &model);
    scan->models = arena_grow(&scan->arena, scan->models, scan->model_count, sizeof model);
    scan->models[scan->model_count++] = model;
}

/* A folder with no numbered ones is version 1. */
static void add_flat_model(struct walk *walk, const char *name, const struct folder *folder,
                           const char *weights_path, bool is_ensemble)
{
    struct model_source model = {name, folder->path, .problem = folder->problem};
    model.config = folder_part(walk, folder->path, CONFIG_FILE);
    struct manifest version = {1,
                               {[PART_WEIGHTS] = part_find(weights_path),
                                [MODEL_CONFIG] = model.config,
                                [MODEL_LABELS] = folder_part(walk, folder->path, LABELS_FILE),
                                [MODEL_CHECKS] = folder_part(walk, folder->path, CHECKS_FILE)},
                               folder->path,
                               .is_ensemble = is_ensemble};
    huggingface_complete(walk, folder, &version);
    add_version(walk, &model, version);
    add_model(walk, model);
}

static void add_model_folder(struct walk *walk, const char *name, const struct folder *folder)
{
    struct model_source model = {name, folder->path, .problem = folder->problem};
    model.config = folder_part(walk, folder->path, CONFIG_FILE);
    for (int i = 0; i < folder->count; i++)
        if (item_is_version(&folder->items[i]))
            add_version(walk, &model, read_version(walk, &folder->items[i], &model));
    struct model_files files = model_files_in(walk, folder);
    notice_in_model(walk, folder, files.chosen, model.version_count > 0);
    if (model.version_count == 0 && files.count > 0 && !files.chosen)
        model.problem = explain_choice(walk, folder, files);
    const char *steps_path =
        model.version_count + files.count == 0 ? ensemble_file_in(walk, folder->path).path : NULL;
    if (model.version_count == 0 && (files.chosen || steps_path))
        add_flat_model(walk, name, folder, steps_path ?: files.chosen->path, steps_path);
    else if (model.version_count > 0 || model.problem)
        add_model(walk, model);
    else
        notice_add(walk,
                   "%s is skipped: it holds no %s file, no " SAVED_MODEL_FILE
                   ", no " SAFETENSORS_FILE " and no numbered folder%s",
                   folder->path, model_main_format()->suffix, advice_on_folder(walk, folder));
}

static void add_model_file(struct walk *walk, const char *path)
{
    const char *name = basename(path);
    struct model_source model = {arena_copy(&walk->scan->arena, name, model_file_stem(name)), path,
                                 .is_bare = true};
    const char *advice = advice_on_file(&(struct item){name, path});
    add_version(
        walk, &model,
        (struct manifest){
            1,
            {[PART_WEIGHTS] = part_find(path)},
            .problem = advice ? arena_printf(&walk->scan->arena, "%s: %s", path, advice) : NULL});
    add_model(walk, model);
}

static int compare_models(const void *a, const void *b)
{
    const struct model_source *first = a, *second = b;
    int order = strcmp(first->name, second->name) ?: first->is_bare - second->is_bare;
    return order ?: strcmp(first->path, second->path);
}

/* Of two with one name, a folder wins over a file. */
static void finish_models(struct walk *walk)
{
    struct scan *scan = walk->scan;
    if (scan->model_count > 1)
        qsort(scan->models, scan->model_count, sizeof *scan->models, compare_models);
    int count = 0;
    for (int i = 0; i < scan->model_count; i++) {
        if (count > 0 && strcmp(scan->models[count - 1].name, scan->models[i].name) == 0)
            notice_add(walk, "%s is ignored, as %s stands for the same model; rename one of them",
                       scan->models[i].path, scan->models[count - 1].path);
        else
            scan->models[count++] = scan->models[i];
    }
    scan->model_count = count;
}

/* ---- The path -------------------------------------------------------------------------------- */

/* What cannot be read may be a model, unless it is the file system's, or a link named as a file. */
static bool may_be_model(const struct walk *walk, const struct item *item)
{
    const struct scan *before = walk->options->before;
    if (item->is_folder)
        return strcmp(item->name, "lost+found") != 0;
    return !strchr(item->name, '.') || (before && scan_find(before, item->name));
}

static void add_repository(struct walk *walk, const struct folder *root)
{
    /* A '?' may stand for a byte that was not UTF-8. */
    const char *wanted = walk->options->name ?: "";
    size_t length = strcspn(wanted, "?");
    for (int i = 0; i < root->count; i++) {
        const struct item *item = &root->items[i];
        const char *name = hub_entry_model(item->name) ?: item->name;
        if (strncmp(name, wanted, length) != 0)
            continue;
        if (is_model_file(item))
            add_model_file(walk, item->path);
        if (!item_may_be_folder(item))
            continue;
        struct folder folder = folder_enter(walk, item);
        if (may_be_model(walk, item))
            add_model_folder(walk, name, &folder);
        else if (!item->is_folder)
            notice_add(walk, "%s", folder.problem);
    }
    if (!walk->options->name)
        notice_in_repository(walk, root);
}

static const char *folder_name(struct walk *walk, const char *path)
{
    char real[PATH_MAX];
    const char *name = basename(path);
    if (name[strspn(name, ".")] == '\0' && realpath(path, real))
        return arena_printf(&walk->scan->arena, "%s", basename(real));
    return name;
}

/* A name is given only to one model, so the folder is then one model's or is refused. */
static bool choose_kind(struct walk *walk, const struct folder *root, enum folder_kind *kind)
{
    *kind = *walk->options->kind ?: layout_guess(walk, root);
    if (!walk->options->lone_name || *kind == FOLDER_MODEL)
        return true;
    *kind = FOLDER_MODEL;
    for (int i = 0; i < root->count; i++) {
        struct folder inner =
            root->items[i].is_folder ? folder_enter(walk, &root->items[i]) : (struct folder){0};
        if (!huggingface_is_part(walk, root, &root->items[i]) && layout_holds_model(walk, &inner))
            return error_fail(walk->error, ERROR_INVALID,
                              "--name is for a lone model, and %s is a repository; give the path "
                              "of one model, such as %s",
                              root->path, root->items[i].path);
    }
    return true;
}

static bool scan_folder(struct walk *walk, const char *path)
{
    struct folder root = huggingface_enter_cache(walk, folder_read(walk, path));
    enum folder_kind kind;
    if (root.problem)
        return error_fail(walk->error, ERROR_SYSTEM, "%s", root.problem);
    if (!choose_kind(walk, &root, &kind))
        return false;
    const char *name = folder_name(walk, path);
    if (kind == FOLDER_MODEL)
        add_model_folder(walk, huggingface_name(walk, path, name), &root);
    else
        add_repository(walk, &root);
    if (name_is_version(name) || strcmp(name, EXPORT_FOLDER) == 0)
        notice_above(walk, path);
    for (int i = 0; i < walk->scan->model_count; i++)
        if (walk->scan->models[i].version_count > 0)
            *walk->options->kind = kind;
    return true;
}

/* A checkpoint or a SavedModel's graph is nothing without its folder, so it stands for that. */
static void scan_file(struct walk *walk, const char *path)
{
    const char *name = basename(path);
    const char *folder_path =
        name > path ? arena_copy(&walk->scan->arena, path, name - path - 1) : ".";
    struct folder beside = folder_read(walk, *folder_path ? folder_path : "/");
    const char *beside_name = folder_name(walk, beside.path);
    struct item file = {name, path};
    if (is_checkpoint(&file) || is_pickle(&file) || is_saved_model(&file)) {
        add_flat_model(walk, huggingface_name(walk, beside.path, beside_name), &beside, path,
                       false);
    } else {
        add_model_file(walk, path);
        notice_beside_file(walk, &beside);
    }
    if (name_is_version(beside_name) || strcmp(beside_name, EXPORT_FOLDER) == 0)
        notice_above(walk, beside.path);
}

static bool scan_root(void *context)
{
    struct walk *walk = context;
    const char *given = walk->options->path, *name = walk->options->lone_name;
    if (name && (!*name || strpbrk(name, "/:")))
        return error_fail(walk->error, ERROR_INVALID,
                          "--name must not be empty, or hold '/' or ':', as it is a part of URLs");
    size_t length = strlen(given);
    while (length > 1 && given[length - 1] == '/')
        length--;
    const char *path = arena_copy(&walk->scan->arena, given, length);
    struct stat status;
    if (stat(path, &status) != 0)
        return error_fail(walk->error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM,
                          "cannot read %s: %s", path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        scan_file(walk, path);
    else if (!scan_folder(walk, path))
        return false;
    finish_models(walk);
    notices_finish(walk);
    return true;
}

bool scan_path(struct scan *scan, const struct scan_options *options, struct error *error)
{
    struct walk walk = {scan, options, error};
    bool ok = arena_guard(&scan->arena, scan_root, &walk, error);
    if (walk.open_folder)
        closedir(walk.open_folder);
    return ok;
}

static int compare_name(const void *name, const void *model)
{
    return strcmp(name, ((const struct model_source *)model)->name);
}

const struct model_source *scan_find(const struct scan *scan, const char *name)
{
    if (scan->model_count == 0)
        return NULL;
    return bsearch(name, scan->models, scan->model_count, sizeof *scan->models, compare_name);
}

int64_t source_highest_version(const struct model_source *source)
{
    return source->version_count > 0 ? source->versions[0].version : 1;
}
