/* What the files of the scan share. Its arena is guarded, so nothing here can lack memory. */
#ifndef INFERD_REPOSITORY_SCAN_WALK_H
#define INFERD_REPOSITORY_SCAN_WALK_H

#include "server/hub/files.h"
#include "server/repository/peers/triton.h"
#include "server/repository/scan/scan.h"

#include <dirent.h>

#define LABELS_FILE "labels.txt"

struct walk {
    struct scan *scan;
    const struct scan_options *options;
    struct error *error;
    DIR *open_folder;            /* to close if the walk is abandoned */
    struct source *source;       /* that is being scanned */
    struct triton_config triton; /* of the model that is being scanned */
};

/* ---- folder.c -------------------------------------------------------------------------------- */

struct item {
    const char *name, *path;
    bool is_folder;
    int error_number; /* if it is unknown what it is */
};

/* Without its hidden items, among which are the workings of a Kubernetes volume. */
struct folder {
    const char *path;
    const char *problem; /* why it cannot be read, or NULL */
    int count;
    struct item *items; /* by name */
};

struct folder folder_read(struct walk *walk, const char *path);
const struct item *folder_find(const struct folder *folder, const char *name); /* or NULL */

/* A cache entry stands for its snapshot. */
struct folder folder_enter(struct walk *walk, const struct item *item);
struct part folder_part(struct walk *walk, const char *folder_path, const char *name);

bool item_may_be_folder(const struct item *item);
bool item_is_version(const struct item *item);
bool name_is_version(const char *name);

/* By an extended glob, in any case. */
bool name_is_like(const char *name, const char *pattern);

/* ---- model_file.c: all that the scan knows of formats ---------------------------------------- */

/* A model's file is whole by itself. A checkpoint is weights, for the config.json beside it. */
bool is_model_file(const struct item *item);
bool is_checkpoint(const struct item *item);
bool is_saved_model(const struct item *item);
bool is_pickle(const struct item *item);
bool has_usual_name(const struct item *item);

/* A model in a format that is not served, or under a name that is not quite right. */
bool is_other_model_file(const struct item *item);

/* What to do about such a file, or NULL; and about any in a folder, after a semicolon, or "". */
const char *advice_on_file(const struct item *item);
const char *advice_on_folder(struct walk *walk, const struct folder *folder);

/* The length of a file's name without its format's suffix. */
size_t model_file_stem(const char *name);

struct model_files {
    int count;
    const struct item *first, *chosen; /* the only one, or that of the usual name; or NULL */
    const struct item *holder;         /* the folder that they lie in, if that stands for a file */
};

struct model_files model_files_among(const struct folder *folder);

/* If there is none of those, the weights of a Hugging Face folder count. */
struct model_files model_files_in(struct walk *walk, const struct folder *folder);

/* The config in a folder, if that speaks of steps over other models. Else it is absent. */
struct part ensemble_file_in(struct walk *walk, const char *folder_path);

/* ---- triton_files.c -------------------------------------------------------------------------- */

/* Finds a model's config.pbtxt, which the others then go by until the next model's is opened. */
void triton_files_open(struct walk *walk, const struct folder *folder, struct model_source *model);

bool triton_skips_version(struct walk *walk, const struct folder *folder, const struct item *item);

/* As model_files_in(), but model.onnx and model.savedmodel may be folders. */
struct model_files version_files_in(struct walk *walk, const struct folder *folder);

/* The file that it names, or else `found`. `problem` is set if the one that it names is missing. */
struct model_files triton_files_choose(struct walk *walk, const struct folder *folder,
                                       struct model_files found, const char **problem);

/* Adds it to a manifest, with the labels and samples that it names. */
void triton_files_complete(struct walk *walk, const struct model_source *model,
                           struct manifest *version);

/* Whether it names a file of labels. */
bool triton_files_name(const struct walk *walk, const char *name);

/* ---- huggingface.c --------------------------------------------------------------------------- */

/* The snapshot that a cache entry stands for. Any other folder is returned as it is. */
struct folder huggingface_enter_cache(struct walk *walk, struct folder entry);

/* That of its repository if the folder is the cache's, and otherwise `name`. */
const char *huggingface_name(struct walk *walk, const char *path, const char *name);

/* NULL if there are none. They may be a pickle, which its manifest then refuses. */
const struct item *huggingface_choose_weights(struct walk *walk, const struct folder *folder);

/* Whether a subfolder has weights of the folder's model, and is no model by itself. */
bool huggingface_is_part(struct walk *walk, const struct folder *folder, const struct item *item);
bool is_companion(const struct item *item);

void add_companion(struct walk *walk, struct manifest *version, struct part part);

/* Adds the folder's other files to a manifest that has its weights. */
void huggingface_complete(struct walk *walk, const struct folder *folder, struct manifest *version);

/* The folder whose model a file such as onnx/model_O2.onnx is a variant of. Else it has no path. */
struct folder huggingface_find_home(struct walk *walk, const char *name,
                                    const struct folder *beside, bool is_in_export);

/* ---- layout.c -------------------------------------------------------------------------------- */

enum folder_kind layout_guess(struct walk *walk, const struct folder *root);

/* Whether a folder has a model's file, or a numbered folder that has one. */
bool layout_holds_model(struct walk *walk, const struct folder *folder);

/* ---- notices.c ------------------------------------------------------------------------------- */

void notice_add(struct walk *walk, const char *format, ...) PRINTF_LIKE(2);

/* Each notices what in a folder looks as if it were used, and is not. */
void notice_in_model(struct walk *walk, const struct folder *folder, const struct item *used,
                     bool has_versions);
void notice_in_repository(struct walk *walk, const struct folder *folder);
void notice_in_cache(struct walk *walk, const struct folder *entry);
void notice_beside_file(struct walk *walk, const struct folder *folder);

/* For a variant of an export, which goes by the files of `home`. */
void notice_beside_variant(struct walk *walk, const struct folder *folder,
                           const struct folder *home);

/* For a path that leads into a version's folder, and so past the files of its model. */
void notice_above(struct walk *walk, const char *folder_path);

void notices_finish(struct walk *walk);

#endif
