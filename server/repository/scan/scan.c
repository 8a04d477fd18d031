#include "server/repository/scan/walk.h"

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

static struct part find_steps(struct walk *walk, const struct model_source *model)
{
    return triton_is_ensemble(&walk->triton) ? model->triton : ensemble_file_in(walk, model->path);
}

static struct manifest read_version(struct walk *walk, const struct item *item,
                                    const struct model_source *model)
{
    struct folder folder = folder_enter(walk, item);
    struct manifest version = {strtoll(item->name, NULL, 10), .folder = folder.path};
    struct model_files files =
        triton_files_choose(walk, &folder, version_files_in(walk, &folder), &version.problem);
    version.problem = folder.problem ?: version.problem;
    struct part steps = {0};
    if (files.count == 0 && !(steps = ensemble_file_in(walk, folder.path)).path)
        steps = find_steps(walk, model);
    version.is_ensemble = steps.path;
    if (!version.problem && !files.chosen && !steps.path)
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
    triton_files_complete(walk, model, &version);
    notice_in_model(walk, &folder, files.holder ?: files.chosen, false);
    return version;
}

/* Sorts and fingerprints them. Of two with one number, as 1 and 01, the first by name stays. */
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
    char *name = arena_printf(&scan->arena, "%s", walk->source->name ?: model.name);
    utf8_repair(name);
    model.name = name;
    model.origin = walk->source;
    model.fingerprint = fingerprint_mix(walk->source->stamp, model.triton_problem != NULL);
    finish_versions(walk, &model);
    scan->models = arena_grow(&scan->arena, scan->models, scan->model_count, sizeof model);
    scan->models[scan->model_count++] = model;
}

static struct model_source open_model(struct walk *walk, const char *name,
                                      const struct folder *folder)
{
    struct model_source model = {walk->source->name ?: name, folder->path,
                                 .config = folder_part(walk, folder->path, CONFIG_FILE),
                                 .problem = folder->problem};
    triton_files_open(walk, folder, &model);
    return model;
}

/* A folder with no numbered ones is version 1. */
static void add_flat_model(struct walk *walk, struct model_source model,
                           const struct folder *folder, const char *weights_path, bool is_ensemble)
{
    struct manifest version = {1,
                               {[PART_WEIGHTS] = part_find(weights_path),
                                [MODEL_CONFIG] = model.config,
                                [MODEL_LABELS] = folder_part(walk, folder->path, LABELS_FILE),
                                [MODEL_CHECKS] = folder_part(walk, folder->path, CHECKS_FILE)},
                               folder->path,
                               .is_ensemble = is_ensemble};
    huggingface_complete(walk, folder, &version);
    triton_files_complete(walk, &model, &version);
    add_version(walk, &model, version);
    add_model(walk, model);
}

static void add_model_folder(struct walk *walk, const char *name, const struct folder *folder)
{
    struct model_source model = open_model(walk, name, folder);
    for (const struct item *item = folder->items; item < folder->items + folder->count; item++)
        if (item_is_version(item) && !triton_skips_version(walk, folder, item))
            add_version(walk, &model, read_version(walk, item, &model));
    struct model_files files = model_files_in(walk, folder);
    if (model.version_count == 0 && files.count > 0)
        files = triton_files_choose(walk, folder, files, &model.problem);
    notice_in_model(walk, folder, files.holder ?: files.chosen, model.version_count > 0);
    if (model.version_count == 0 && files.count > 0 && !files.chosen)
        model.problem = model.problem ?: explain_choice(walk, folder, files);
    const char *steps_path =
        model.version_count + files.count == 0 ? find_steps(walk, &model).path : NULL;
    if (model.version_count + files.count == 0 && !steps_path && model.triton.presence &&
        walk->options->peer->kind == PEER_TRITON)
        model.problem = arena_printf(&walk->scan->arena, "%s has no numbered folder", folder->path);
    if (model.version_count == 0 && (files.chosen || steps_path))
        add_flat_model(walk, model, folder, steps_path ?: files.chosen->path, steps_path);
    else if (model.version_count > 0 || model.problem)
        add_model(walk, model);
    else
        notice_add(walk,
                   "%s is skipped: it holds no %s file, no " SAVED_MODEL_FILE
                   ", no " SAFETENSORS_FILE " and no numbered folder%s",
                   folder->path, model_main_format()->suffix, advice_on_folder(walk, folder));
    config_free(&walk->triton.file);
}

static const char *stem_of(struct walk *walk, const char *name)
{
    return arena_copy(&walk->scan->arena, name, model_file_stem(name));
}

static void add_model_file(struct walk *walk, const char *path)
{
    const char *name = basename(path);
    struct model_source model = {stem_of(walk, name), path, .is_bare = true};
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

/* Of two with one name, a folder wins over a file. Two paths leave it open which is meant. */
static void finish_models(struct walk *walk)
{
    struct scan *scan = walk->scan;
    if (scan->model_count > 1)
        qsort(scan->models, scan->model_count, sizeof *scan->models, compare_models);
    int count = 0;
    for (int i = 0; i < scan->model_count; i++) {
        struct model_source *model = &scan->models[i],
                            *last = count ? &scan->models[count - 1] : NULL;
        if (!last || strcmp(last->name, model->name) != 0) {
            scan->models[count++] = *model;
        } else if (last->origin == model->origin) {
            notice_add(walk, "%s is ignored, as %s stands for the same model; rename one of them",
                       model->path, last->path);
        } else if (strcmp(last->path, model->path) != 0) {
            last->problem = arena_printf(&scan->arena, "both %s and %s have its name; rename one",
                                         last->path, model->path);
            last->fingerprint = fingerprint_mix(last->fingerprint, 0) | 1;
        }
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
        if (walk->options->lists_names) {
            if (item->is_folder && may_be_model(walk, item))
                add_model(walk, (struct model_source){name, item->path});
            continue;
        }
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
    if (!walk->options->name && !walk->options->lists_names)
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
    *kind = walk->source->kind ?: layout_guess(walk, root);
    if (!walk->source->name || *kind == FOLDER_MODEL)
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
    int first = walk->scan->model_count;
    if (kind == FOLDER_MODEL)
        add_model_folder(walk, huggingface_name(walk, path, name), &root);
    else
        add_repository(walk, &root);
    if (name_is_version(name) || strcmp(name, EXPORT_FOLDER) == 0)
        notice_above(walk, path);
    for (int i = first; i < walk->scan->model_count; i++)
        if (walk->scan->models[i].version_count > 0)
            walk->source->kind = kind;
    return true;
}

/* A checkpoint, a SavedModel's graph or a variant of an export comes with its folder's files. */
static void scan_file(struct walk *walk, const char *path)
{
    const char *name = basename(path);
    const char *folder_path =
        name > path ? arena_copy(&walk->scan->arena, path, name - path - 1) : ".";
    struct folder beside = folder_read(walk, *folder_path ? folder_path : "/");
    const char *beside_name = folder_name(walk, beside.path);
    struct item file = {name, path};
    bool is_in_export = strcmp(beside_name, EXPORT_FOLDER) == 0;
    struct folder home = huggingface_find_home(walk, name, &beside, is_in_export);
    if (home.path) {
        add_flat_model(walk, open_model(walk, stem_of(walk, name), &home), &home, path, false);
        notice_beside_variant(walk, &beside, &home);
    } else if (is_checkpoint(&file) || is_pickle(&file) || is_saved_model(&file)) {
        add_flat_model(walk,
                       open_model(walk, huggingface_name(walk, beside.path, beside_name), &beside),
                       &beside, path, false);
    } else {
        add_model_file(walk, path);
        notice_beside_file(walk, &beside);
    }
    if (name_is_version(beside_name) || (is_in_export && (!home.path || home.path == beside.path)))
        notice_above(walk, beside.path);
}

static bool scan_source(struct walk *walk)
{
    const char *given = walk->source->path;
    size_t length = strlen(given);
    while (length > 1 && given[length - 1] == '/')
        length--;
    const char *path = arena_copy(&walk->scan->arena, given, length);
    struct stat status;
    if (stat(path, &status) != 0)
        return error_fail(walk->error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM,
                          "cannot read %s: %s", path, strerror(errno));
    if (S_ISDIR(status.st_mode))
        return scan_folder(walk, path);
    scan_file(walk, path);
    return true;
}

static bool scan_all(void *context)
{
    struct walk *walk = context;
    const struct sources *sources = walk->options->sources;
    for (walk->source = sources->items; walk->source < sources->items + sources->count;
         walk->source++) {
        if (scan_source(walk))
            continue;
        if (!walk->source->may_be_absent)
            return false;
        add_model(walk,
                  (struct model_source){
                      .path = arena_printf(&walk->scan->arena, "%s", walk->source->path),
                      .problem = arena_printf(&walk->scan->arena, "%s", walk->error->message)});
        *walk->error = (struct error){0};
    }
    finish_models(walk);
    notices_finish(walk);
    return true;
}

bool scan_sources(struct scan *scan, const struct scan_options *options, struct error *error)
{
    struct walk walk = {scan, options, error};
    bool ok = arena_guard(&scan->arena, scan_all, &walk, error);
    if (walk.open_folder)
        closedir(walk.open_folder);
    config_free(&walk.triton.file);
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
