/* Tells one model's folder from a repository. A folder named by a number can belong to either. */
#include "server/repository/scan/walk.h"

#include <stdlib.h>
#include <string.h>

/* Versions are counted from 1, or are dates or times. A number between is a name, as 2024 is. */
enum { LEAST_NAME = 100, LEAST_TIMESTAMP = 100000 };

/* What people leave beside a model's versions. */
static const char LEFTOVERS[] =
    "@(?(v)+([0-9])?([-_.\\ ]*)|*backup*|?(*[-_.])@(old|new|bak|tmp|temp)|"
    "archive*|staging|latest|current)";

struct census {
    int numbered;        /* folders that have a model's file in them */
    bool looks_counted;  /* one of their numbers is like a version's */
    int flat, versioned; /* the models that would stand beside them in a repository */
    int in_folders; /* all the models that a repository would have in folders, but SavedModels */
};

static bool has_version(struct walk *walk, const struct folder *folder)
{
    for (int i = 0; i < folder->count; i++) {
        if (!item_is_version(&folder->items[i]))
            continue;
        struct folder inner = folder_enter(walk, &folder->items[i]);
        if (inner.problem || version_files_in(walk, &inner).count > 0)
            return true;
    }
    return false;
}

bool layout_holds_model(struct walk *walk, const struct folder *folder)
{
    return model_files_in(walk, folder).count > 0 || has_version(walk, folder);
}

/* People keep one beside the file that they converted it to. */
static bool holds_saved_model(struct walk *walk, const struct folder *folder)
{
    bool holds = folder_find(folder, SAVED_MODEL_FILE);
    for (int i = 0; !holds && i < folder->count; i++) {
        if (!item_is_version(&folder->items[i]))
            continue;
        struct folder inner = folder_enter(walk, &folder->items[i]);
        holds = folder_find(&inner, SAVED_MODEL_FILE);
    }
    return holds;
}

static void count_folder(struct walk *walk, const struct item *item, struct census *census)
{
    struct folder folder = folder_enter(walk, item);
    struct model_files files =
        (item_is_version(item) ? version_files_in : model_files_in)(walk, &folder);
    bool is_versioned = has_version(walk, &folder);
    bool is_source = holds_saved_model(walk, &folder);
    census->in_folders += (is_versioned || files.chosen) && !is_source;
    if (item_is_version(item) && (folder.problem || files.count > 0)) {
        int64_t number = strtoll(item->name, NULL, 10);
        census->numbered++;
        census->looks_counted |= number < LEAST_NAME || number >= LEAST_TIMESTAMP;
    } else if (!name_is_like(item->name, LEFTOVERS)) {
        census->versioned += is_versioned;
        census->flat += files.chosen != NULL;
    }
}

/* Training leaves checkpoints in its folder. But beside other models, onnx/ is one more of them. */
static bool is_huggingface_model(struct walk *walk, const struct folder *root,
                                 const struct census *census)
{
    const struct item *weights = huggingface_choose_weights(walk, root);
    if (!weights || model_files_among(root).count > 0)
        return false;
    bool has_checkpoint = false;
    for (int i = 0; i < root->count; i++)
        has_checkpoint |= is_checkpoint(&root->items[i]);
    return census->in_folders == 0 || (has_checkpoint && folder_find(root, CONFIG_FILE));
}

enum folder_kind layout_guess(struct walk *walk, const struct folder *root)
{
    struct census census = {0};
    for (int i = 0; i < root->count; i++)
        if (item_may_be_folder(&root->items[i]) &&
            !huggingface_is_part(walk, root, &root->items[i]))
            count_folder(walk, &root->items[i], &census);
    if (census.in_folders + model_files_among(root).count == 0 &&
        ensemble_file_in(walk, root->path).path)
        return FOLDER_MODEL;
    if (census.numbered == 0 && is_huggingface_model(walk, root, &census))
        return FOLDER_MODEL;
    const struct item *file = model_files_among(root).chosen;
    bool has_usual_file = file && has_usual_name(file);
    bool has_notes = folder_part(walk, root->path, CONFIG_FILE).presence != PART_ABSENT ||
                     folder_part(walk, root->path, LABELS_FILE).presence != PART_ABSENT;
    if (census.numbered == 0) {
        bool is_model =
            census.in_folders ? has_notes && has_usual_file : has_usual_file || (has_notes && file);
        return is_model ? FOLDER_MODEL : FOLDER_REPOSITORY;
    }
    census.flat += has_usual_file ? 0 : model_files_among(root).count;
    if (has_notes || !(census.versioned || (census.flat && !census.looks_counted)))
        return FOLDER_MODEL;
    notice_add(walk,
               "%s is taken for a repository, so a numbered folder in it is a model; if those are "
               "the versions of one model, put a " CONFIG_FILE " that holds {} beside them, and "
               "start again",
               root->path);
    return FOLDER_REPOSITORY;
}
