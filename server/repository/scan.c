#include "server/repository/scan.h"

#include "server/common/utf8.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* How many folders below a model file its external data is watched. */
enum { MAX_DATA_DEPTH = 2, MAX_VERSION_DIGITS = 18 };

struct item {
    const char *name, *path;
    bool is_folder;
    uint64_t signature;
};

/* Without its hidden items, among which are the workings of a Kubernetes volume. */
struct folder {
    const char *path;
    int count;
    struct item *items; /* by name */
};

/* Any failure leaves through the arena's jump, with `error` set. */
struct walk {
    struct scan *scan;
    struct error *error;
    enum folder_kind *kind;
    DIR *open_folder;
};

static _Noreturn void give_up(struct walk *walk, const char *path)
{
    error_set(walk->error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM, "cannot read %s: %s",
              path, strerror(errno));
    longjmp(*walk->scan->arena.on_failure, 1);
}

/* Any other error, such as too many open files, must not be taken for a model's removal. */
static bool means_absent(int number)
{
    return number == ENOENT || number == ENOTDIR || number == ELOOP || number == EACCES;
}

static uint64_t mix(uint64_t signature, uint64_t value)
{
    signature = (signature ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return signature ^ signature >> 29;
}

static bool read_item(struct item *item, const char *name, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    *item = (struct item){name, path, S_ISDIR(status.st_mode)};
    const uint64_t facts[] = {status.st_ino,         status.st_size,
                              status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                              status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    for (int i = 0; i < COUNT_OF(facts); i++)
        item->signature = mix(item->signature, facts[i]);
    return true;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->name, ((const struct item *)b)->name);
}

static struct folder read_folder(struct walk *walk, const char *path, bool is_required)
{
    struct arena *arena = &walk->scan->arena;
    struct folder folder = {path};
    walk->open_folder = opendir(path);
    if (!walk->open_folder && (is_required || !means_absent(errno)))
        give_up(walk, path);
    if (!walk->open_folder)
        return folder;
    for (const struct dirent *entry; errno = 0, (entry = readdir(walk->open_folder));) {
        if (entry->d_name[0] == '.')
            continue;
        const char *item_path = arena_printf(arena, "%s/%s", path, entry->d_name);
        struct item item;
        if (read_item(&item, item_path + strlen(path) + 1, item_path)) {
            folder.items = arena_grow(arena, folder.items, folder.count, sizeof item);
            folder.items[folder.count++] = item;
        } else if (!means_absent(errno)) {
            give_up(walk, item_path);
        }
    }
    if (errno)
        give_up(walk, path);
    closedir(walk->open_folder);
    walk->open_folder = NULL;
    if (folder.count > 1)
        qsort(folder.items, folder.count, sizeof *folder.items, compare_items);
    return folder;
}

static bool is_file_like(const struct item *item, const char *pattern)
{
    return !item->is_folder && fnmatch(pattern, item->name, FNM_EXTMATCH) == 0;
}

/* NULL unless exactly one file matches. */
static const struct item *only_file(const struct folder *folder, const char *pattern)
{
    const struct item *found = NULL;
    for (int i = 0; i < folder->count; i++) {
        if (is_file_like(&folder->items[i], pattern) && found)
            return NULL;
        found = is_file_like(&folder->items[i], pattern) ? &folder->items[i] : found;
    }
    return found;
}

static const struct item *model_file(const struct folder *folder)
{
    return only_file(folder, "model.onnx") ?: only_file(folder, "*.onnx");
}

/* Any file may be external data, except notes and logs, whose edits should reload nothing. */
static uint64_t sign_folder(struct walk *walk, const struct folder *folder, int depth)
{
    uint64_t signature = 0;
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (item->is_folder && depth < MAX_DATA_DEPTH) {
            struct folder inner = read_folder(walk, item->path, false);
            signature = mix(signature, sign_folder(walk, &inner, depth + 1));
        } else if (!item->is_folder && !is_file_like(item, "@(*.log|*.out|*.md|*~)")) {
            signature = mix(signature, item->signature);
        }
    }
    return signature;
}

/* ---- Models ---------------------------------------------------------------------------------- */

static void add_version(struct walk *walk, struct model_source *model,
                        struct version_source version)
{
    int place = 0;
    while (place < model->version_count && model->versions[place].version > version.version)
        place++;
    if (place < model->version_count && model->versions[place].version == version.version) {
        model->shadowed_path = version.path;
        return;
    }
    model->versions =
        arena_grow(&walk->scan->arena, model->versions, model->version_count, sizeof version);
    memmove(&model->versions[place + 1], &model->versions[place],
            (model->version_count++ - place) * sizeof version);
    model->versions[place] = version;
    model->signature = mix(mix(model->signature, version.version), version.signature) | 1;
}

static void add_model(struct walk *walk, struct model_source model)
{
    struct scan *scan = walk->scan;
    if (model.version_count == 0)
        return;
    char *name = arena_printf(&scan->arena, "%s", model.name);
    utf8_repair(name);
    model.name = name;
    struct model_source *namesake = (struct model_source *)scan_find(scan, name);
    if (namesake) {
        namesake->shadowed_path = model.path;
    } else {
        int place = scan->model_count;
        scan->models = arena_grow(&scan->arena, scan->models, scan->model_count++, sizeof model);
        for (; place > 0 && strcmp(scan->models[place - 1].name, name) > 0; place--)
            scan->models[place] = scan->models[place - 1];
        scan->models[place] = model;
    }
}

static bool is_version(const struct item *item)
{
    size_t digits = strspn(item->name, "0123456789");
    return item->is_folder && !item->name[digits] && digits <= MAX_VERSION_DIGITS;
}

static void add_model_folder(struct walk *walk, const char *name, const struct folder *folder)
{
    const struct item *config = only_file(folder, "config.json");
    const struct item *labels = only_file(folder, "labels.txt");
    uint64_t shared = mix(mix(0, config ? config->signature : 0), labels ? labels->signature : 0);
    struct model_source model = {name, folder->path, config ? config->path : NULL,
                                 labels ? labels->path : NULL};
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (!is_version(item))
            continue;
        struct folder inner = read_folder(walk, item->path, false);
        const struct item *file = model_file(&inner);
        const char *path =
            file ? file->path : arena_printf(&walk->scan->arena, "%s/model.onnx", item->path);
        add_version(walk, &model,
                    (struct version_source){strtoll(item->name, NULL, 10), path,
                                            mix(shared, sign_folder(walk, &inner, 0))});
    }
    const struct item *file = model_file(folder);
    if (file && model.version_count > 0)
        model.shadowed_path = file->path;
    else if (file)
        add_version(walk, &model,
                    (struct version_source){1, file->path, sign_folder(walk, folder, 0)});
    add_model(walk, model);
}

/* Its external data is taken to be the files whose names begin with its own: net.onnx.data. */
static void add_model_file(struct walk *walk, const struct item *file, const struct folder *folder)
{
    size_t length = strlen(file->name);
    size_t stem = is_file_like(file, "?*.onnx") ? length - strlen(".onnx") : length;
    struct model_source model = {arena_copy(&walk->scan->arena, file->name, stem), file->path};
    uint64_t signature = file->signature;
    for (int i = 0; i < folder->count; i++)
        if (strncmp(folder->items[i].name, file->name, length) == 0)
            signature = mix(signature, folder->items[i].signature);
    add_version(walk, &model, (struct version_source){1, file->path, signature});
    add_model(walk, model);
}

static const char *folder_name(struct walk *walk, const char *path)
{
    char real[PATH_MAX];
    const char *name = basename(path);
    if (name[strspn(name, ".")] == '\0' && realpath(path, real))
        return arena_printf(&walk->scan->arena, "%s", basename(real));
    return name;
}

static void add_model_folders(struct walk *walk, const struct folder *root)
{
    for (int i = 0; i < root->count; i++) {
        const struct item *item = &root->items[i];
        if (item->is_folder) {
            struct folder folder = read_folder(walk, item->path, false);
            add_model_folder(walk, item->name, &folder);
        }
    }
}

static bool has_a_version(struct walk *walk, const struct folder *folder)
{
    for (int i = 0; i < folder->count; i++) {
        if (!is_version(&folder->items[i]))
            continue;
        struct folder inner = read_folder(walk, folder->items[i].path, false);
        if (model_file(&inner))
            return true;
    }
    return false;
}

static enum folder_kind guess_kind(struct walk *walk, const struct folder *root)
{
    bool has_notes = only_file(root, "config.json") || only_file(root, "labels.txt");
    bool has_usual_file = only_file(root, "model.onnx");
    if (has_a_version(walk, root) || (has_notes && has_usual_file))
        return FOLDER_MODEL;
    add_model_folders(walk, root);
    bool holds_models = walk->scan->model_count > 0;
    walk->scan->model_count = 0;
    return !holds_models && (has_usual_file || (has_notes && model_file(root))) ? FOLDER_MODEL
                                                                                : FOLDER_REPOSITORY;
}

static void scan_folder(struct walk *walk, const char *path)
{
    struct folder root = read_folder(walk, path, true);
    enum folder_kind kind = *walk->kind ?: guess_kind(walk, &root);
    if (kind == FOLDER_MODEL) {
        add_model_folder(walk, folder_name(walk, path), &root);
    } else {
        add_model_folders(walk, &root);
        for (int i = 0; i < root.count; i++)
            if (is_file_like(&root.items[i], "*.onnx"))
                add_model_file(walk, &root.items[i], &root);
    }
    if (walk->scan->model_count > 0)
        *walk->kind = kind;
}

static void scan_root(struct walk *walk, const char *given)
{
    struct arena *arena = &walk->scan->arena;
    size_t length = strlen(given);
    while (length > 1 && given[length - 1] == '/')
        length--;
    const char *path = arena_copy(arena, given, length), *name = basename(path);
    struct item root;
    if (!read_item(&root, name, path))
        give_up(walk, path);
    if (root.is_folder) {
        scan_folder(walk, path);
        return;
    }
    struct folder beside =
        read_folder(walk, arena_printf(arena, "%.*s.", (int)(name - path), path), false);
    add_model_file(walk, &root, &beside);
}

static bool try_scan(struct walk *walk, const char *path)
{
    jmp_buf on_failure;
    walk->scan->arena.on_failure = &on_failure;
    if (setjmp(on_failure) != 0) {
        walk->scan->arena.on_failure = NULL;
        return false;
    }
    scan_root(walk, path);
    walk->scan->arena.on_failure = NULL;
    return true;
}

bool scan_path(struct scan *scan, const char *path, enum folder_kind *kind, struct error *error)
{
    struct error problem;
    error_no_memory(&problem);
    struct walk walk = {scan, &problem, kind};
    if (try_scan(&walk, path))
        return true;
    if (walk.open_folder)
        closedir(walk.open_folder);
    *error = problem;
    return false;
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
